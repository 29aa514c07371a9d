# The filter for sparse rows. docs/bounds.md derives its tests.
#
# A query finds candidates by a walk or, where that lets too many through, as for long rows, by a
# sweep. A candidate's sketch then decides whether it is worth an exact distance.
cimport cython
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from nearwise._kernels.simd cimport prefetch

cdef enum:
    CANDIDATES = 64  # gathered before their rows are fetched
    # Rough nanoseconds, to choose between walking, sweeping and tiles.
    SKETCH_COST = 20  # and one for each of the row's entries
    EXACT_COST = 60  # and one for each of both rows' entries
    SWEPT_ROWS_PER_NS = 5
    TILED_ROWS_PER_NS = 2
    INVERTING_COST = 4  # of each of the data's entries, which tiles pay
    TILED_QUERIES = 1024  # once for about so many queries

cdef double BOUND_SLACK = 2.0 ** -16


cdef struct Promise:
    float cosine  # at most
    int32_t position


@cython.final
cdef class SparseFilter(Filter):
    cdef Postings postings

    def __init__(self, Postings postings):
        self.postings = postings

    cdef bint splits_data(self) noexcept:
        return False

    cdef Searcher searcher(self, Search search, Py_ssize_t slots):
        cdef SparseSearcher searcher = SparseSearcher.__new__(SparseSearcher)
        searcher.postings = self.postings
        searcher.pairs = searcher.sparse = SparsePairs.create(search.measure, searcher)
        searcher.memory = Growing()
        searcher.table = <uint8_t*>searcher.zeros(SKETCH_KEYS)
        searcher.sums = <float*>searcher.zeros(self.postings.padded * sizeof(float))
        searcher.seen = <uint32_t*>searcher.zeros(self.postings.padded // 8 + 4)
        searcher.candidates = <int32_t*>searcher.allocate(
            (self.postings.rows + 1) * sizeof(int32_t)
        )
        return searcher


@cython.final
@cython.internal
cdef class SparseSearcher(QuerySearcher):
    cdef Postings postings
    cdef SparsePairs sparse
    cdef Growing memory
    cdef uint8_t* table  # the query's weights, by key; zero between queries
    cdef float* sums  # by position; zero between sweeps
    cdef uint32_t* seen  # a bit for each candidate's position
    cdef int32_t* candidates
    cdef Py_ssize_t listed, settled  # of the candidates
    cdef double overspent  # so far, beyond what tiles would have taken

    # The current query.
    cdef Py_ssize_t count
    cdef Weight* weights  # of its terms that the data has, rarest first
    cdef double norm
    cdef bint is_empty
    cdef double spent, spent_exactly
    # A row can qualify only if norm * its norm * cosine >= alpha * its norm^2 + cut,
    cdef double alpha, cut
    cdef float needed  # and so only if the cosine is at least this

    cdef void answer(self) noexcept nogil:
        cdef Py_ssize_t e
        if self.overspent > <double>INVERTING_COST * self.postings.offsets[self.postings.rows]:
            self.search.outcomes[self.collector.start + self.slot] = UNFILTERED
            return
        if not self.load_query():
            return
        if not (walk(self) and (self.needed > 0 or self.take_strangers())):
            sweep(self)
        self.overspent += self.spent + self.spent_exactly - self.tile_cost()
        for e in range(self.count):
            self.table[sketch_key(self.weights[e].number)] = 0
        for e in range(self.listed):
            self.seen[self.candidates[e] >> 5] = 0

    cdef double tile_cost(self) noexcept nogil:
        cdef Py_ssize_t rows = self.task.j1 - self.task.j0, e
        cdef double cost = self.postings.offsets[self.task.j1] - self.postings.offsets[self.task.j0]
        cost = cost * INVERTING_COST / TILED_QUERIES + rows // TILED_ROWS_PER_NS
        for e in range(self.count):
            cost += min(<Py_ssize_t>self.weights[e].term.count, rows // FULL_SHARE)
        return cost

    cdef bint load_query(self) noexcept nogil:
        cdef const Span* span = span_at(self.queries, self.collector.start + self.slot)
        cdef Py_ssize_t entries = span.stop - span.start, at
        cdef Lengths lengths = row_lengths(self.pairs.formula, &self.sparse.queries, span)
        # Enlarged weights cover the rounding of float32 sums over them.
        cdef double scale = 1 + BOUND_SLACK + entries * FLOAT32.epsilon, value
        cdef int32_t number
        cdef uint8_t* steps
        cdef Weight* weights = reserve_weights(self.memory, entries, &self.fault)
        if weights == NULL:
            return False
        self.norm = lengths.norm
        self.is_empty = entries == 0
        self.count = self.listed = self.settled = 0
        self.spent = self.spent_exactly = 0
        for at in range(span.start, span.stop):
            number = self.postings.vocabulary.find(
                column_at(&self.sparse.queries, at), self.task.group
            )
            if number != ABSENT:
                value = magnitude_at(&self.sparse.queries, at) * lengths.first * lengths.second
                steps = self.table + sketch_key(number)
                steps[0] = max(steps[0], <uint8_t>steps_above(value, NORM_STEPS))
                value = max(value * scale, 1e-15)
                weights[self.count] = Weight(
                    self.postings.vocabulary.terms[number], number, <float>value,
                    <float>(value * value), signature_of(number)
                )
                self.fetch_list(weights[self.count].term)
                self.count += 1
        self.weights = by_rarity(weights, self.count)
        self.tighten()
        return True

    cdef inline void fetch_list(self, Term term) noexcept nogil:
        cdef Py_ssize_t part, line
        for line in range(min(term.count // 16 + 2, 5) if term.count < 4096 else 1):
            for part in range(3):
                prefetch(self.postings.list_of(term) + part * term.count + 16 * line)

    cdef void tighten(self) noexcept nogil:
        cdef double limit = self.pairs.measure.loosen(self.limit(self.slot)), beta, norm
        self.alpha = 0
        if self.pairs.formula.step != PRODUCT:
            self.alpha = 0.5
            beta = -(limit * limit if self.pairs.formula.root else limit) / 2
        elif self.pairs.formula.is_tanimoto:
            limit = 1 - min(limit + BOUND_SLACK, 1.5)
            self.alpha = limit / (1 + limit)
            beta = 0
        elif self.pairs.formula.coefficient is not None and not self.pairs.formula.unit_rows:
            demand = self.pairs.formula.coefficient.demand(limit)
            self.alpha = min(demand.per_x, demand.per_y)
            beta = demand.constant
        elif self.pairs.formula.coefficient is not None and self.is_empty:
            beta = -INFINITY  # two empty rows may be at 0
        else:
            beta = self.pairs.formula.unit_rows - limit
        self.alpha -= fabs(self.alpha) * BOUND_SLACK
        self.cut = self.alpha * self.norm * self.norm + beta - fabs(beta) * BOUND_SLACK
        # The row norm that asks least of the cosine.
        norm = 0
        if self.cut > 0:
            norm = sqrt(self.cut / self.alpha) if self.alpha > 0 else INFINITY
        norm = min(max(norm, self.postings.least_norm), self.postings.greatest_norm)
        limit = (self.alpha * norm * norm + self.cut) / (self.norm * norm)
        self.needed = <float>limit if limit > 1e-12 and self.alpha >= 0 else 0

    cdef inline void consider(self, int32_t position) noexcept nogil:
        """List a row as a candidate, unless it has been."""
        cdef uint32_t bit = <uint32_t>1 << (position & 31)
        self.candidates[self.listed] = position
        self.listed += not self.seen[position >> 5] & bit
        self.seen[position >> 5] |= bit
        prefetch(self.postings.offsets + position)

    cdef void settle_candidates(self) noexcept nogil:
        """Bound each by its sketch, then take exact distances from the most promising down."""
        cdef Promise promises[3 * CANDIDATES]
        cdef Promise promise
        cdef Py_ssize_t c, count = 0, at
        cdef const Span* span
        cdef const int32_t* offsets = self.postings.offsets
        for c in range(self.settled, self.listed):
            prefetch(self.postings.sketches + offsets[self.candidates[c]])
            prefetch(self.postings.sketches + offsets[self.candidates[c] + 1] - 1)
        for c in range(self.settled, self.listed):
            promises[count] = Promise(self.sketch_cosine(self.candidates[c]), self.candidates[c])
            count += self.may_qualify(promises[count])
        self.settled = self.listed
        for c in range(count):
            promise = promises[c]
            prefetch(span_at(self.data, promise.position))
            at = c
            while at and promises[at - 1].cosine < promise.cosine:
                promises[at] = promises[at - 1]
                at -= 1
            promises[at] = promise
        for c in range(min(count, self.search.results.k + 4)):
            span = span_at(self.data, promises[c].position)
            prefetch(
                <const char*>self.sparse.data.columns + span.start * (4 << self.sparse.data.wide)
            )
            prefetch(
                <const char*>self.sparse.data.values + span.start * (8 >> self.sparse.data.single)
            )
        for c in range(count):
            if self.may_qualify(promises[c]) and self.verify(promises[c].position):
                self.tighten()

    cdef inline float sketch_cosine(self, Py_ssize_t position) noexcept nogil:
        """An upper bound, in which terms that share a key count as one."""
        cdef Py_ssize_t start = self.postings.offsets[position], e
        cdef Py_ssize_t stop = self.postings.offsets[position + 1]
        cdef const int32_t* sketches = self.postings.sketches
        cdef int64_t total = 0
        for e in range(start, stop):
            total += self.table[sketch_key(sketches[e])] * (sketches[e] >> 16)
        self.spent += SKETCH_COST + stop - start
        return total * <float>((1 + BOUND_SLACK) / NORM_STEPS / WEIGHT_STEPS)

    cdef inline bint may_qualify(self, Promise promise) noexcept nogil:
        cdef double norm = 1
        if not self.pairs.formula.unit_rows:
            norm = self.postings.norms[promise.position]
        return not norm * (self.norm * promise.cosine - self.alpha * norm) < self.cut

    cdef inline bint verify(self, Py_ssize_t position) noexcept nogil:
        if not self.admits(self.slot, position) or self.loses_tie(self.slot, position):
            return False
        return self.take(position)

    cdef inline bint take(self, Py_ssize_t position) noexcept nogil:
        self.spent_exactly += EXACT_COST + self.count + self.data.row_entries
        return self.refine(self.slot, position)

    cdef bint take_strangers(self) noexcept nogil:
        """Offer the rows that share no term, if they are all equally far. Says whether they are."""
        cdef Py_ssize_t position
        if self.pairs.formula.step != PRODUCT:
            return False
        if self.pairs.formula.is_tanimoto or self.pairs.formula.coefficient is not None:
            if self.is_empty or not (
                self.pairs.formula.is_tanimoto or self.pairs.formula.coefficient.is_ratio()
            ):
                return False
        for position in range(self.task.j0, self.task.j1):
            if self.seen[position >> 5] >> (position & 31) & 1:
                continue
            if self.admits(self.slot, position) and not self.take(position):
                break
        return True
