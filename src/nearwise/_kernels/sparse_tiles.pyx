# Blocks of distances between sparse rows: invert a block of data rows, and scatter each query.
cimport cython
from libc.math cimport fabs, isnan
from libc.stdint cimport int32_t
from libc.string cimport memset

from nearwise._kernels.simd cimport (
    LANES32, LANES64, doubles, load, real, reduce_add, splat
)

cdef enum:
    SPARSE_BLOCK_ENTRIES = 1 << 16
    SPARSE_BLOCK_QUERIES = 2048
    SPARSE_STEP_PRODUCTS = 100_000_000  # at worst, in one step
    FULL_SHARE = 6  # a term in more than one of this many rows is kept with its zeros
    FINISH_ROWS = 64  # finished together, and looked over together if one is at risk


@cython.final
cdef class SparseMeasure(Measure):
    def __cinit__(self, *arguments):
        self.columns = min(self.queries.row_entries, self.data.row_entries) + 1
        if not follows_from_overlap(self.formula):  # a merge, at several times the cost a step
            self.columns = 8 * (self.queries.row_entries + self.data.row_entries + 1)

    cdef Pairs pairs(self, Worker worker):
        return SparsePairs.create(self, worker)

    cdef Tiles tiles(self, Worker worker, Py_ssize_t query_rows, Py_ssize_t data_rows):
        cdef SparseTiles tiles = SparseTiles.__new__(SparseTiles)
        tiles.pairs = tiles.sparse = SparsePairs.create(self, worker)
        tiles.exact = True
        tiles.vocabulary = Vocabulary()
        tiles.memory = Growing()
        tiles.full_memory = Growing()
        data_rows = round_up(data_rows, FINISH_ROWS)
        tiles.overlaps = <double*>tiles.zeros(3 * data_rows * sizeof(double))
        tiles.masses = tiles.overlaps + data_rows
        tiles.sizes = tiles.masses + data_rows
        return tiles

    cdef Py_ssize_t query_block_rows(self, Py_ssize_t threads) noexcept:
        cdef Py_ssize_t rows = SPARSE_STEP_PRODUCTS // (self.data_block_rows(4096) * self.columns)
        return max(<Py_ssize_t>TILE_QUERIES, min(rows, <Py_ssize_t>SPARSE_BLOCK_QUERIES))

    cdef Py_ssize_t data_block_rows(self, Py_ssize_t most) noexcept:
        cdef Py_ssize_t rows = SPARSE_BLOCK_ENTRIES // (self.data.row_entries + 1)
        return round_up(max(1, min(rows, most, self.data.count)), 2 * LANES32)


@cython.final
@cython.internal
cdef class SparseTiles(Tiles):
    cdef SparsePairs sparse
    cdef Vocabulary vocabulary
    cdef Growing memory, full_memory
    cdef double* full  # the commonest terms' values for every row; their `start` points here
    cdef double* values  # the block's postings
    cdef int32_t* rows
    cdef double* overlaps  # zero between queries
    cdef double* masses  # likewise
    cdef double* sizes

    cdef void prepare_data(self) noexcept nogil:
        cdef Py_ssize_t j, at, total = 0, entry = 0
        cdef Term term
        cdef const Span* span
        if not follows_from_overlap(self.pairs.formula):
            return
        for j in range(self.j0, self.j1):
            span = span_at(self.pairs.measure.data, j)
            self.sizes[j - self.j0] = span.size
            total += span.stop - span.start
        self.values = <double*>self.memory.reserve(20 * total + 8, self.pairs.fault)
        if self.values == NULL or not self.vocabulary.clear(
            self.sparse.data.width, 4 * total, self.pairs.fault
        ):
            return
        self.rows = <int32_t*>(self.values + total)
        cdef int32_t* numbers = self.rows + total
        cdef int32_t* places = numbers + total
        for j in range(self.j0, self.j1):
            span = span_at(self.pairs.measure.data, j)
            if not self.vocabulary.add_row(
                &self.sparse.data, span, 0, numbers + entry, places + entry, self.pairs.fault
            ):
                return
            entry += span.stop - span.start
        self.vocabulary.lay_out()
        if not self.lay_out_full_terms():
            return
        entry = 0
        for j in range(self.j0, self.j1):
            span = span_at(self.pairs.measure.data, j)
            for at in range(span.start, span.stop):
                term = self.vocabulary.terms[numbers[entry]]
                if self.is_full(term):
                    self.full[term.start + j - self.j0] = value_at(&self.sparse.data, at)
                else:
                    self.rows[term.start + places[entry]] = <int32_t>(j - self.j0)
                    self.values[term.start + places[entry]] = value_at(&self.sparse.data, at)
                entry += 1

    cdef inline bint is_full(self, Term term) noexcept nogil:
        return term.count * FULL_SHARE > self.j1 - self.j0

    cdef bint lay_out_full_terms(self) noexcept nogil:
        cdef Py_ssize_t number, used = 0
        for number in range(self.vocabulary.count):
            if self.is_full(self.vocabulary.terms[number]):
                self.vocabulary.terms[number].start = <int32_t>used
                used += self.j1 - self.j0
        self.full = <double*>self.full_memory.reserve((used + 1) * sizeof(double), self.pairs.fault)
        if self.full != NULL:
            memset(self.full, 0, used * sizeof(double))
        return self.full != NULL

    cdef void compute(
        self, Py_ssize_t i, Py_ssize_t count, Py_ssize_t first, void* out, Py_ssize_t stride
    ) noexcept nogil:
        cdef Py_ssize_t q
        cdef const Span* x
        if not follows_from_overlap(self.pairs.formula):
            self.compute_by_pairs(i, count, first, out, stride)
            return
        for q in range(count if self.pairs.fault[0] == NO_FAULT else 0):
            x = span_at(self.pairs.measure.queries, i + q)
            self.scatter(x)
            if self.pairs.measure.precision.single:
                finish_overlaps(self, x, <float*>out + q * stride)
            else:
                finish_overlaps(self, x, <double*>out + q * stride)

    cdef void scatter(self, const Span* x) noexcept nogil:
        cdef Py_ssize_t at, p, count = self.j1 - self.j0
        cdef const double* full
        cdef int32_t number
        cdef Term term
        cdef double value
        cdef bint absolute = self.sparse.absolute, weigh = self.sparse.needs_mass(x)
        cdef double* masses = self.masses
        cdef double* overlaps = self.overlaps
        cdef const double* values = self.values
        cdef const int32_t* rows = self.rows
        for at in range(x.start, x.stop):
            number = self.vocabulary.find(column_at(&self.sparse.queries, at), 0)
            if number == ABSENT:
                continue
            term = self.vocabulary.terms[number]
            value = value_at(&self.sparse.queries, at)
            if self.is_full(term):  # adding its zeros changes no bit
                full = self.full + term.start
                for p in range(count):
                    overlaps[p] += overlap_term(absolute, value, full[p])
                for p in range(count if weigh else 0):
                    masses[p] += fabs(value * full[p])
                continue
            for p in range(term.start, term.start + term.count):
                overlaps[rows[p]] += overlap_term(absolute, value, values[p])
                if weigh:
                    masses[rows[p]] += fabs(value * values[p])


cdef void finish_overlaps(SparseTiles tiles, const Span* x, real* out) noexcept nogil:
    cdef Py_ssize_t rows = tiles.j1 - tiles.j0, first = 0, used, j
    cdef double values[FINISH_ROWS]
    cdef double* overlaps
    cdef double* masses
    cdef bint weighed = tiles.sparse.needs_mass(x)
    cdef doubles size = splat(x.size), total, value
    while first < rows:
        overlaps = tiles.overlaps + first
        masses = tiles.masses + (first if weighed else 0)
        total = splat(<double>0)
        for j in range(FINISH_ROWS // LANES64):
            value = from_overlaps(
                tiles.pairs.formula, sizeof(real) == 4, load(overlaps + j * LANES64),
                load(masses + j * LANES64), size, load(
                    tiles.sizes + first + j * LANES64
                ), x.stop - x.start
            )
            value.store(&values[j * LANES64])
            total = total + value
        used = min(rows - first, <Py_ssize_t>FINISH_ROWS)
        for j in range(used if isnan(reduce_add(total)) else 0):
            if isnan(values[j]):
                values[j] = tiles.sparse.finish(
                    x, span_at(tiles.pairs.measure.data, tiles.j0 + first + j), overlaps[j],
                    masses[j]
                )
        convert(&values[0], used, out + first)
        memset(overlaps, 0, sizeof(values))
        if weighed:
            memset(masses, 0, sizeof(values))
        first += FINISH_ROWS
