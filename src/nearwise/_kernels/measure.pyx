# What collectors and filters know of a metric and a kind of data: pairs, and tiles of them.
cimport cython
from libc.float cimport DBL_EPSILON, DBL_MAX, DBL_MIN, FLT_EPSILON, FLT_MAX, FLT_MIN
from libc.math cimport INFINITY, fabs

from nearwise._kernels.simd cimport VECTOR_BYTES, real


cdef struct Precision:
    bint single
    Py_ssize_t size
    double epsilon, smallest, largest
    double safe_sum  # a sum of squares this large lost nothing that matters to underflow

cdef Precision FLOAT32 = Precision(True, 4, FLT_EPSILON, FLT_MIN, FLT_MAX, 2.0 ** -100)
cdef Precision FLOAT64 = Precision(False, 8, DBL_EPSILON, DBL_MIN, DBL_MAX, 2.0 ** -960)


cdef inline Precision precision_of(const real* kind) noexcept nogil:
    return FLOAT32 if sizeof(real) == 4 else FLOAT64


cdef enum:
    # Filters allow for these errors, in epsilons. docs/bounds.md derives them.
    RELATIVE_SLACK = 512  # of a computed distance
    COSINE_ERROR = 128  # of 1 - cos, absolutely
    UNIT_ROW_SLACK = 64  # of the chord between two rows, from scaling them to length 1

cpdef enum:
    MOST_THIN = 3  # rows on a side, of dense jobs that go pair by pair

cdef enum:
    TILE_QUERIES = 6  # 12 accumulators, 2 data vectors and 2 temporaries fill 16 registers
    CHECK_ROWS = 1 << 16  # between looks for Ctrl-C, in loops that hold the GIL
    PANEL_BYTES = 2 * VECTOR_BYTES
    DATA_BLOCK_BYTES = 256 * 1024  # half of a small level-2 cache
    QUERY_BLOCK_BYTES = 4 * 1024 * 1024
    QUERY_BLOCK_ROWS = 1024
    TASKS_PER_THREAD = 12  # so that a slow core does not hold up the others
    CREW_BYTES = 24 * 1024 * 1024  # for the queries of all workers together


@cython.no_gc
cdef class Measure:
    """A formula between two sets of rows, and the precision of its results."""
    cdef Formula formula
    cdef Rows queries, data
    cdef Py_ssize_t columns  # that a typical pair takes steps over
    cdef Precision precision
    cdef bint narrowed  # a search rounds its float64 distances to float32 before ranking them

    def __cinit__(self, Formula formula, Rows queries, Rows data, bint single, *form):
        self.formula = formula
        self.queries = queries
        self.data = data
        self.columns = data.columns
        self.precision = FLOAT32 if single else FLOAT64

    cdef Pairs pairs(self, Worker worker):
        raise NotImplementedError

    cdef Tiles tiles(self, Worker worker, Py_ssize_t query_rows, Py_ssize_t data_rows):
        cdef Tiles tiles = Tiles.__new__(Tiles)
        tiles.pairs = self.pairs(worker)
        return tiles

    cdef Py_ssize_t query_block_rows(self, Py_ssize_t threads) noexcept:
        return 1

    cdef Py_ssize_t data_block_rows(self, Py_ssize_t most) noexcept:
        """At most about `most`, and a whole number of vectors."""
        return 1

    cdef Py_ssize_t fewest_queries(self) noexcept:
        """With fewer in a task of a search, loading the data would cost more than comparing it."""
        return 512 if self.data.count > 16384 else 48

    cdef Task matrix_task(self, Py_ssize_t threads) noexcept:
        """The first task of a matrix. Each packs the data that it meets, so they are tall."""
        cdef Py_ssize_t n = self.queries.count, m = self.data.count
        cdef Py_ssize_t wanted = 1 if threads == 1 else threads * TASKS_PER_THREAD
        cdef Py_ssize_t queries = max(ceil_div(n, wanted), 3 * self.columns + 128)
        queries = even_share(n, min(queries, self.query_block_rows(threads)), TILE_QUERIES)
        cdef Py_ssize_t rows = ceil_div(m, ceil_div(wanted, ceil_div(n, queries)))
        return Task(0, queries, 0, round_up(rows, PANEL_BYTES // self.precision.size), 0)

    cdef bint too_thin(self, Py_ssize_t queries, Py_ssize_t rows) noexcept nogil:
        """Whether loading tiles would cost more than taking the pairs one by one."""
        cdef Py_ssize_t d = self.columns
        if d <= SERIAL_COLUMNS:
            return False
        return min(queries, rows) <= (MOST_THIN if d >= 128 else 2 if d >= 32 else 1)

    @cython.final
    cdef Py_ssize_t rows_in_query_block(self, Py_ssize_t row_bytes, Py_ssize_t threads) noexcept:
        cdef Py_ssize_t budget = min(<Py_ssize_t>QUERY_BLOCK_BYTES, CREW_BYTES // threads)
        return max(<Py_ssize_t>TILE_QUERIES, min(budget // row_bytes, <Py_ssize_t>QUERY_BLOCK_ROWS))

    @cython.final
    cdef Py_ssize_t rows_in_panels(self, Py_ssize_t most) noexcept:
        cdef Py_ssize_t rows = DATA_BLOCK_BYTES // (self.columns * self.precision.size)
        return round_up(
            max(1, min(rows, most, self.data.count)), PANEL_BYTES // self.precision.size
        )

    @cython.final
    cdef inline double widen(self, double limit) noexcept nogil:
        """The largest key from `Pairs` that a search can report as `limit`."""
        if not self.narrowed:
            return limit
        limit = max(limit, <double>-FLT_MAX)
        return limit + fabs(limit) * FLT_EPSILON + FLT_MIN

    @cython.final
    cdef inline double with_slack(self, double limit) noexcept nogil:
        cdef double slack = RELATIVE_SLACK * self.precision.epsilon
        if self.formula.linear is not None and self.formula.linear.matrix != NULL:
            slack = self.formula.linear.slack
            if slack == INFINITY:
                return slack
        limit = max(limit, -self.precision.largest)
        limit = limit + fabs(limit) * slack + self.precision.smallest
        return limit if limit < self.precision.largest else INFINITY

    @cython.final
    cdef inline double relative_slack(self) noexcept nogil:
        """What `loosen` adds to a distance near 1."""
        cdef double cosine_error = self.formula.unit_rows * COSINE_ERROR * self.precision.epsilon
        return self.with_slack(self.widen(1)) - 1 + cosine_error

    @cython.final
    cdef inline double loosen(self, double limit) noexcept nogil:
        """No pair whose reported key is at most `limit` has a true or filtered key above this.

        Filters work on the distance before any link, so that is what it bounds.
        """
        limit = self.widen(limit)
        if self.formula.link != NO_LINK:
            limit = unlinked_key(self.formula.link, self.formula.gain, self.with_slack(limit))
        if self.formula.unit_rows:  # 1 - cos, which is used from 1/64 up, has an absolute error
            limit = max(limit, -self.precision.largest)
            limit += min(fabs(limit) * 64, 1.0) * COSINE_ERROR * self.precision.epsilon
        return self.with_slack(limit)


@cython.internal
@cython.no_gc
cdef class Pairs(Owner):
    """One worker's exact distances. Every search result comes from here."""
    cdef Measure measure
    cdef Formula formula
    cdef Fault* fault
    cdef bint likes_runs  # `distances` is faster than `distance_within`, and may see any pair

    @cython.final
    cdef void serve(self, Measure measure, Worker worker) noexcept:
        self.measure = measure
        self.formula = measure.formula
        self.fault = &worker.fault

    cdef double distance(self, Py_ssize_t query, Py_ssize_t position) noexcept nogil:
        """Rounded to the measure's precision, since ties are judged on what the user sees."""
        return 0

    cdef void distances(self, Py_ssize_t query, Run run, void* out) noexcept nogil:
        """In the measure's precision."""
        cdef Py_ssize_t at
        for at in range(run.count):
            fetch_ahead(self.measure.data, run, at)
            set_real(
                out, at, self.distance(query, position_in(run, at)), self.measure.precision.single
            )

    cdef double distance_within(
        self, Py_ssize_t query, Py_ssize_t position, double limit
    ) noexcept nogil:
        """Or some value above `limit`, if the distance is."""
        return self.distance(query, position)

    @cython.final
    cdef inline double rounded(self, double value) noexcept nogil:
        return <double><float>value if self.measure.precision.single else value


@cython.internal
@cython.no_gc
cdef class Tiles(Owner):
    """One worker's blocks of distances: load queries, load data rows, then fill strips."""
    cdef Pairs pairs
    cdef bint by_pairs  # nothing is loaded: every value comes from `pairs`
    cdef bint exact  # values equal those of `pairs` to the bit
    cdef Py_ssize_t i0, i1, j0, j1  # the loaded positions

    @cython.final
    cdef void load_queries(self, Py_ssize_t start, Py_ssize_t stop, bint by_pairs) noexcept nogil:
        self.by_pairs = by_pairs
        self.i0 = start
        self.i1 = stop
        if not by_pairs:
            self.prepare_queries()

    @cython.final
    cdef void load_data(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        self.j0 = start
        self.j1 = stop
        if not self.by_pairs:
            self.prepare_data()

    @cython.final
    cdef void fill(
        self, Py_ssize_t i, Py_ssize_t count, Py_ssize_t wanted, void* out, Py_ssize_t stride
    ) noexcept nogil:
        """Write `count` <= TILE_QUERIES rows, for the queries from position `i`.

        Column 0 is position j0. Positions before `wanted` may be left out.
        """
        if self.by_pairs:
            self.compute_by_pairs(i, count, max(0, wanted - self.j0), out, stride)
        else:
            self.compute(i, count, max(0, wanted - self.j0), out, stride)

    @cython.final
    cdef void compute_by_pairs(
        self, Py_ssize_t i, Py_ssize_t count, Py_ssize_t first, void* out, Py_ssize_t stride
    ) noexcept nogil:
        cdef Py_ssize_t q, size = self.pairs.measure.precision.size
        cdef Run run = run_of(self.pairs.measure.data, NULL, self.j0 + first, self.j1)
        for q in range(count):
            self.pairs.distances(i + q, run, <char*>out + (q * stride + first) * size)

    cdef void prepare_queries(self) noexcept nogil:
        pass

    cdef void prepare_data(self) noexcept nogil:
        pass

    cdef void compute(
        self, Py_ssize_t i, Py_ssize_t count, Py_ssize_t first, void* out, Py_ssize_t stride
    ) noexcept nogil:
        pass

    cdef double reach(self, double limit) noexcept nogil:
        """The largest key that inexact tiles can give a loaded pair whose exact key is `limit`."""
        return self.pairs.measure.loosen(limit)
