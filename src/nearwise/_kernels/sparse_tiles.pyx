# Blocks of distances between sparse rows: invert a block of data rows, and scatter each query.
#
# Only the columns that the loaded queries may have are inverted, so few queries cost one look at
# each of the data's entries.
cimport cython
from libc.math cimport fabs, isnan, sqrt
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memset

from nearwise._kernels.simd cimport (
    LANES32, LANES64, doubles, load, real, reduce_add, splat
)

cdef enum:
    SPARSE_BLOCK_ENTRIES = 3 << 15
    SPARSE_BLOCK_QUERIES = 2048
    SPARSE_STEP_PRODUCTS = 100_000_000  # at worst, in one step
    SPARSE_TASKS_PER_THREAD = 3
    LONG_SPARSE_ROW = 4096  # entries; the smallest block of longer ones outgrows the cache
    MERGED_ROWS = 12  # in a block; rows that fill one sooner have overlaps that drift too far
    FULL_SHARE = 6  # a term in more than one of this many rows is kept with its zeros
    FINISH_ROWS = 64  # finished together, and looked over together if one is at risk
    WANTED_KEYS = 1 << 15
    COLUMNS_PER_HASHING = 8  # clearing so many terms costs as much as hashing one
    MOST_TERMS = 1 << 18  # beyond, a term for every column takes too much memory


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
        tiles.wanted = <uint8_t*>tiles.allocate(WANTED_KEYS)
        tiles.vocabulary = Vocabulary()
        tiles.memory = Growing()
        tiles.full_memory = Growing()
        data_rows = round_up(data_rows, FINISH_ROWS)
        tiles.ends = <Py_ssize_t*>tiles.allocate((data_rows + 1) * sizeof(Py_ssize_t))
        tiles.overlaps = <double*>tiles.zeros(3 * data_rows * sizeof(double))
        tiles.masses = tiles.overlaps + data_rows
        tiles.sizes = tiles.masses + data_rows
        return tiles

    cdef Py_ssize_t query_block_rows(self, Py_ssize_t threads) noexcept:
        cdef Py_ssize_t rows = SPARSE_STEP_PRODUCTS // (self.data_block_rows(4096) * self.columns)
        return max(<Py_ssize_t>TILE_QUERIES, min(rows, <Py_ssize_t>SPARSE_BLOCK_QUERIES))

    cdef Py_ssize_t data_block_rows(self, Py_ssize_t most) noexcept:
        cdef Py_ssize_t rows = SPARSE_BLOCK_ENTRIES // (self.data.row_entries + 1)
        cdef bint seldom_merged = follows_from_overlap(self.formula) and (
            self.formula.coefficient is not None
            or (self.precision.single and self.formula.step != LARGEST)
        )
        # A strip cannot be interrupted, and merging whole vectors of very long rows takes seconds.
        cdef Py_ssize_t unit = 2 * LANES32 if seldom_merged or rows > MERGED_ROWS else 1
        return round_up(max(1, min(rows, most, self.data.count)), unit)

    cdef Py_ssize_t fewest_queries(self) noexcept:
        return 256

    cdef Task matrix_task(self, Py_ssize_t threads) noexcept:
        """Each looks up its queries' entries and inverts its data's, so near squares cost least."""
        cdef Py_ssize_t n = self.queries.count, m = self.data.count
        cdef Py_ssize_t wanted = 1 if threads == 1 else threads * SPARSE_TASKS_PER_THREAD
        cdef Py_ssize_t bands = min(wanted, <Py_ssize_t>sqrt(2.0 * wanted * n / m))
        cdef Py_ssize_t queries = min(ceil_div(n, max(bands, 1)), self.query_block_rows(threads))
        queries = even_share(n, queries, TILE_QUERIES)
        cdef Py_ssize_t rows = ceil_div(m, ceil_div(wanted, ceil_div(n, queries)))
        return Task(0, queries, 0, round_up(rows, 2 * LANES32), 0)

    cdef bint too_thin(self, Py_ssize_t queries, Py_ssize_t rows) noexcept nogil:
        if self.data.row_entries > LONG_SPARSE_ROW and Measure.too_thin(self, queries, rows):
            return True
        return not follows_from_overlap(self.formula)


cdef inline bint is_full(Term term, Py_ssize_t rows) noexcept nogil:
    return term.count * FULL_SHARE > rows


@cython.final
@cython.internal
cdef class SparseTiles(Tiles):
    cdef SparsePairs sparse
    cdef uint8_t* wanted  # whether a loaded query has a column with these low bits
    cdef Py_ssize_t query_entries
    cdef Vocabulary vocabulary
    cdef Growing memory, full_memory
    cdef Py_ssize_t* ends  # of each row's wanted entries, after a 0
    cdef double* full  # the commonest terms' values for every row; their `start` points here
    cdef double* values  # the block's postings
    cdef int32_t* rows
    cdef bint has_negatives
    cdef double* overlaps  # zero between queries
    cdef double* masses  # likewise
    cdef double* sizes

    cdef void prepare_queries(self) noexcept nogil:
        cdef EntryArrays entries = self.sparse.queries
        cdef uint8_t* wanted = self.wanted
        cdef const Span* span
        cdef Py_ssize_t i, at
        cdef bint all_wanted = False
        self.query_entries = 0
        memset(wanted, 0, WANTED_KEYS)
        for i in range(self.i0, self.i1):
            span = span_at(self.pairs.measure.queries, i)
            self.query_entries += span.stop - span.start
            # Marking would cost more than it could save.
            all_wanted = self.query_entries > 4 * self.data_entries()
            for at in range(span.start, span.start if all_wanted else span.stop):
                wanted[column_at(&entries, at) & (WANTED_KEYS - 1)] = 1
        if all_wanted:
            memset(wanted, 1, WANTED_KEYS)

    cdef inline Py_ssize_t data_entries(self) noexcept nogil:
        return self.pairs.measure.data.count * (self.pairs.measure.data.row_entries + 1)

    cdef void prepare_data(self) noexcept nogil:
        cdef Py_ssize_t j, room = 1
        cdef const Span* span
        for j in range(self.j0, self.j1):
            span = span_at(self.pairs.measure.data, j)
            self.sizes[j - self.j0] = span.size
            room += span.stop - span.start
        self.values = <double*>self.memory.reserve(
            room * (sizeof(double) + 4 * sizeof(int32_t)), self.pairs.fault
        )
        if self.values == NULL:
            return
        self.rows = <int32_t*>(self.values + room)
        cdef int32_t* picks = self.rows + room
        self.pick_entries(picks)
        if self.count_terms(picks, picks + room, picks + 2 * room) and self.lay_out_full_terms():
            self.post_entries(picks, picks + room, picks + 2 * room)

    cdef void pick_entries(self, int32_t* picks) noexcept nogil:
        """List the wanted ones by their places in their rows."""
        cdef EntryArrays entries = self.sparse.data
        cdef const uint8_t* wanted = self.wanted
        cdef Py_ssize_t j, e, count = 0
        cdef Span span
        self.ends[0] = 0
        for j in range(self.j1 - self.j0):
            span = span_at(self.pairs.measure.data, self.j0 + j)[0]
            for e in range(span.stop - span.start):
                picks[count] = <int32_t>e
                count += wanted[column_at(&entries, span.start + e) & (WANTED_KEYS - 1)]
            self.ends[j + 1] = count

    cdef bint count_terms(
        self, const int32_t* picks, int32_t* numbers, int32_t* places
    ) noexcept nogil:
        cdef EntryArrays entries = self.sparse.data
        cdef Py_ssize_t j, p, start, lookups = self.ends[self.j1 - self.j0] + self.query_entries
        if not self.vocabulary.clear(
            entries.width, min(COLUMNS_PER_HASHING * lookups, <Py_ssize_t>MOST_TERMS),
            self.pairs.fault
        ):
            return False
        for j in range(self.j1 - self.j0):
            start = span_at(self.pairs.measure.data, self.j0 + j).start
            for p in range(self.ends[j], self.ends[j + 1]):
                if not self.vocabulary.add(
                    column_at(&entries, start + picks[p]), 0, numbers + p, places + p,
                    self.pairs.fault
                ):
                    return False
        self.vocabulary.lay_out()
        return True

    cdef void post_entries(
        self, const int32_t* picks, const int32_t* numbers, const int32_t* places
    ) noexcept nogil:
        cdef EntryArrays entries = self.sparse.data
        cdef const Term* terms = self.vocabulary.terms
        cdef double* stores[2]
        cdef int32_t* rows = self.rows
        cdef Py_ssize_t count = self.j1 - self.j0, spare = self.ends[count], j, p, full, place
        cdef Span span
        cdef Term term
        cdef double value
        cdef bint has_negatives = False
        stores[0] = self.values
        stores[1] = self.full
        for j in range(count):
            span = span_at(self.pairs.measure.data, self.j0 + j)[0]
            for p in range(self.ends[j], self.ends[j + 1]):
                term = terms[numbers[p]]
                value = operand_at(&entries, &span, span.start + picks[p])
                has_negatives |= value < 0
                full = is_full(term, count)  # in text a coin toss, so nothing branches on it
                place = term.start + places[p] + full * (j - places[p])
                stores[full][place] = value
                rows[place + full * (spare - place)] = <int32_t>j
        self.has_negatives = has_negatives

    cdef bint lay_out_full_terms(self) noexcept nogil:
        cdef Term* terms = self.vocabulary.terms
        cdef Py_ssize_t count = self.j1 - self.j0, number, used = 0
        for number in range(self.vocabulary.count):
            if is_full(terms[number], count):
                terms[number].start = <int32_t>used
                used += count
        self.full = <double*>self.full_memory.reserve((used + 1) * sizeof(double), self.pairs.fault)
        if self.full != NULL:
            memset(self.full, 0, used * sizeof(double))
        return self.full != NULL

    cdef void compute(
        self, Py_ssize_t i, Py_ssize_t count, Py_ssize_t first, void* out, Py_ssize_t stride
    ) noexcept nogil:
        cdef Py_ssize_t q
        cdef const Span* x
        cdef bint weigh
        for q in range(count if self.pairs.fault[0] == NO_FAULT else 0):
            x = span_at(self.pairs.measure.queries, i + q)
            weigh = self.has_own_masses(x)
            self.scatter(x, weigh)
            if self.pairs.measure.precision.single:
                finish_overlaps(self, x, weigh, <float*>out + q * stride)
            else:
                finish_overlaps(self, x, weigh, <double*>out + q * stride)

    cdef inline bint has_own_masses(self, const Span* x) noexcept nogil:
        """Without negative terms, a mass is the overlap itself."""
        cdef bint has_negatives = self.has_negatives
        cdef Py_ssize_t at
        if not self.sparse.needs_mass(x):
            return False
        for at in range(x.start, x.stop):
            has_negatives |= value_at(&self.sparse.queries, at) < 0
        return has_negatives

    cdef void scatter(self, const Span* x, bint weigh) noexcept nogil:
        cdef Py_ssize_t at, p, count = self.j1 - self.j0
        cdef const double* full
        cdef int32_t number
        cdef Term term
        cdef double value
        cdef StepName step = self.sparse.data.step
        cdef double* masses = self.masses
        cdef double* overlaps = self.overlaps
        cdef const double* values = self.values
        cdef const int32_t* rows = self.rows
        for at in range(x.start, x.stop):
            number = self.vocabulary.find(column_at(&self.sparse.queries, at), 0)
            if number == ABSENT:
                continue
            term = self.vocabulary.terms[number]
            value = operand_at(&self.sparse.queries, x, at)
            if is_full(term, count):  # adding its zeros changes no bit
                full = self.full + term.start
                for p in range(count):
                    overlaps[p] += overlap_term(step, value, full[p])
                for p in range(count if weigh else 0):
                    masses[p] += fabs(value * full[p])
                continue
            for p in range(term.start, term.start + term.count):
                overlaps[rows[p]] += overlap_term(step, value, values[p])
            for p in range(term.start, term.start + term.count * weigh):
                masses[rows[p]] += fabs(value * values[p])


cdef inline bint finish_run(
    OverlapForm form, Formula formula, const double* overlaps, const double* masses, double size,
    const double* sizes, double drift, Py_ssize_t count, double* values
) noexcept nogil:
    """In whole vectors. Says whether any pair is at risk."""
    cdef doubles total = splat(<double>0), value
    cdef Py_ssize_t j = 0
    while j < count:
        value = from_overlaps(
            form, formula, load(overlaps + j), load(masses + j), splat(size), load(sizes + j), drift
        )
        value.store(values + j)
        total = total + value
        j += LANES64
    return isnan(reduce_add(total))


cdef void finish_overlaps(SparseTiles tiles, const Span* x, bint weighed, real* out) noexcept nogil:
    cdef Py_ssize_t rows = tiles.j1 - tiles.j0, first = 0, used, j
    cdef OverlapForm form = overlap_form(tiles.pairs.formula)
    cdef double drift = drift_of(x.stop - x.start, sizeof(real) == 4)
    cdef double values[FINISH_ROWS]
    cdef double* overlaps
    cdef double* masses
    cdef const double* sizes
    cdef bint at_risk
    while first < rows:
        used = min(rows - first, <Py_ssize_t>FINISH_ROWS)
        overlaps = tiles.overlaps + first
        masses = tiles.masses + first if weighed else overlaps
        sizes = tiles.sizes + first
        if form == COSINE_FORM:  # a constant, so that the loop is compiled for it alone
            at_risk = finish_run(
                COSINE_FORM, tiles.pairs.formula, overlaps, masses, x.size, sizes, drift, used,
                values
            )
        elif form == DOT_FORM:
            at_risk = finish_run(
                DOT_FORM, tiles.pairs.formula, overlaps, masses, x.size, sizes, drift, used, values
            )
        else:
            at_risk = finish_run(
                form, tiles.pairs.formula, overlaps, masses, x.size, sizes, drift, used, values
            )
        for j in range(used if at_risk else 0):
            if isnan(values[j]):
                values[j] = tiles.sparse.finish(
                    x, span_at(tiles.pairs.measure.data, tiles.j0 + first + j), overlaps[j],
                    masses[j]
                )
        convert(&values[0], used, out + first)
        first += FINISH_ROWS
    memset(tiles.overlaps, 0, rows * sizeof(double))
    if weighed:
        memset(tiles.masses, 0, rows * sizeof(double))
