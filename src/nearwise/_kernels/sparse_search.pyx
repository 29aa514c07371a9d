# The filter for sparse rows. docs/bounds.md derives its tests.
#
# A query walks the lists of its rare terms first, and each posting's bound decides whether its row
# is worth an exact distance. Where that lets too many through, as for long rows, it sweeps: it
# adds up its rarer lists and bounds only the commonest terms.
cimport cython
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.string cimport memset

from nearwise._kernels.simd cimport (
    LANES32, floats, fma, fnma, load, load_words, lowest_bit, prefetch, splat, to_float,
    vsqrt, where_any, words
)

cdef enum:
    SPARSE_QUERIES = 8  # in one step
    CANDIDATES = 64  # gathered before their rows are fetched
    # Rough nanoseconds, to choose between walking and sweeping.
    VERIFY_COST = 20  # and one for each of the row's entries
    SWEPT_ROWS_PER_NS = 10

cdef double WALK_SHARE = 0.5  # of a sweep's cost, that a query may spend before it sweeps
cdef double TAIL_SHARE = 0.5  # of the needed cosine, that a sweep's bounded terms typically reach
cdef double BOUND_SLACK = 2.0 ** -16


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
        searcher.values = <double*>searcher.zeros(self.postings.vocabulary.count * sizeof(double))
        searcher.sums = <float*>searcher.zeros(self.postings.padded * sizeof(float))
        searcher.visits = <int32_t*>searcher.zeros(self.postings.padded * sizeof(int32_t))
        return searcher


@cython.final
@cython.internal
cdef class SparseSearcher(Searcher):
    cdef Postings postings
    cdef SparsePairs sparse
    cdef Growing memory
    cdef double* values  # the query's, by term number; zero between queries
    cdef float* sums  # by position; zero between sweeps
    cdef int32_t* visits  # by position, the last query to take its exact distance
    cdef int32_t visit
    cdef int32_t candidates[2 * CANDIDATES]
    cdef Py_ssize_t candidate_count

    # The current query.
    cdef Py_ssize_t slot, count
    cdef const Span* span
    cdef Weight* weights  # of its terms that the data has, rarest first
    cdef double norm
    cdef double spent
    # A row can qualify only if norm * its norm * cosine >= alpha * its norm^2 + cut,
    cdef double alpha, cut
    cdef float needed  # and so only if the cosine is at least this

    cdef bint advance(self) noexcept nogil:
        cdef Py_ssize_t start = self.task.i0 + self.step * SPARSE_QUERIES, slot, e
        cdef Py_ssize_t stop = min(start + SPARSE_QUERIES, self.task.i1)
        self.open_collector(start, stop)
        for slot in range(stop - start):
            if not self.load_query(slot):
                return True
            if not (self.walk() and (self.needed > 0 or self.take_strangers())):
                self.sweep()
            for e in range(self.count):
                self.values[<uint32_t>self.weights[e].rank] = 0
        self.collector.end()
        self.pairs_done += (stop - start) * (self.task.j1 - self.task.j0)
        return stop == self.task.i1

    cdef bint load_query(self, Py_ssize_t slot) noexcept nogil:
        cdef const Span* span = span_at(self.queries, self.collector.start + slot)
        cdef Py_ssize_t entries = span.stop - span.start, at
        cdef Lengths lengths = row_lengths(self.pairs.formula, &self.sparse.queries, span)
        # Enlarged weights cover the rounding of float32 sums over them.
        cdef double scale = lengths.second * (1 + BOUND_SLACK + entries * FLOAT32.epsilon), value
        cdef int32_t number
        self.weights = <Weight*>self.memory.reserve((entries + 1) * sizeof(Weight), &self.fault)
        if self.weights == NULL:
            return False
        self.slot = slot
        self.span = span
        self.norm = lengths.norm
        self.count = 0
        self.spent = 0
        self.visit += 1
        for at in range(span.start, span.stop):
            number = self.postings.vocabulary.slot(
                column_at(&self.sparse.queries, at), self.task.group
            )[0]
            if number != ABSENT:
                value = value_at(&self.sparse.queries, at)
                self.values[number] = value
                value = magnitude(self.sparse.absolute, value) * lengths.first * scale
                self.weights[self.count] = ranked(
                    self.postings.vocabulary.terms, number, <float>max(value, 1e-15), 0
                )
                self.count += 1
        sort_by_rarity(self.weights, self.count)
        self.tighten()
        return True

    cdef void tighten(self) noexcept nogil:
        cdef double limit = self.pairs.measure.loosen(self.limit(self.slot)), beta, norm
        self.alpha = 0
        if self.pairs.formula.step != PRODUCT:
            self.alpha = 0.5
            beta = -(limit * limit if self.pairs.formula.root else limit) / 2
        elif self.pairs.formula.is_ratio:
            limit = 1 - min(limit + BOUND_SLACK, 1.5)
            self.alpha = limit / (2 - self.pairs.formula.ratio * (1 - limit))
            beta = 0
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
        """List a row for its exact distance, unless it has been."""
        self.candidates[self.candidate_count] = position
        self.candidate_count += self.visits[position] != self.visit
        self.visits[position] = self.visit
        prefetch(self.postings.offsets + position)
        prefetch(span_at(self.data, position))

    cdef void verify_candidates(self) noexcept nogil:
        cdef Py_ssize_t c, position, size = 4 if self.sparse.data.single else 8
        cdef bint improved = False
        for c in range(self.candidate_count):
            position = self.candidates[c]
            prefetch(self.postings.numbers + self.postings.offsets[position])
            prefetch(<const char*>self.sparse.data.values + size * span_at(self.data, position).start)
        for c in range(self.candidate_count):
            improved |= self.verify(self.candidates[c])
        self.candidate_count = 0
        if improved:
            self.tighten()

    cdef inline bint verify(self, Py_ssize_t position) noexcept nogil:
        cdef const Span* y = span_at(self.data, position)
        cdef const int32_t* numbers = self.postings.numbers + self.postings.offsets[position]
        cdef EntryArrays entries = self.sparse.data
        cdef bint absolute = self.sparse.absolute
        cdef double overlap = 0, mass = 0, term
        cdef Py_ssize_t e
        if not self.admits(self.slot, position) or self.loses_tie(self.slot, position):
            return False
        for e in range(y.stop - y.start):
            term = overlap_term(absolute, self.values[numbers[e]], value_at(&entries, y.start + e))
            overlap += term
            mass += fabs(term)
        self.spent += VERIFY_COST + y.stop - y.start
        return self.offer(self.slot, position, self.sparse.finish(self.span, y, overlap, mass))

    cdef bint walk(self) noexcept nogil:
        """Find every row that shares a term and qualifies, or give up as too costly."""
        cdef Remainder rest
        cdef Py_ssize_t e, first_common = 0
        cdef double squares, allowance = 0
        while first_common < self.count and (
            self.weights[first_common].rank >> 32 <= <uint64_t>self.postings.common_count
        ):
            first_common += 1
        gather_remainder(&rest, self.weights, 0, first_common, self.count)
        for e in range(self.count):
            if e == first_common:
                gather_remainder(&rest, self.weights, e, self.count, self.count)
            if rest.rare + rest.common < <double>self.needed * self.needed * (1 - BOUND_SLACK):
                break
            drop_term(&rest, self.weights + e)
            if not self.walk_list(self.weights + e, &rest, &allowance):
                return False
        return True

    cdef bint walk_list(self, Weight* own, Remainder* rest, double* allowance) noexcept nogil:
        cdef Term term = self.postings.vocabulary.terms[<uint32_t>own.rank]
        cdef const int32_t* bounds = self.postings.bounds + term.start
        cdef const int32_t* signatures = self.postings.signatures + term.start
        cdef const int32_t* positions = self.postings.positions + term.start
        cdef float length = <float>sqrt(own.weight * own.weight + rest.rare + rest.common)
        cdef floats weight = splat(own.weight / WEIGHT_STEPS), known, rare, needed
        cdef floats rare_length = splat(<float>(sqrt(rest.rare) / NORM_STEPS))
        cdef floats common_length = splat(<float>(sqrt(rest.common) / NORM_STEPS))
        cdef words packed
        cdef Py_ssize_t first = 0, v, p, stop
        cdef uint64_t hits
        while first < term.count:
            if term.count > SORTED_LIST and self.needed > length * (
                sqrt(remaining_squares(bounds[first])) + 1.01 / SORTED_LIST
            ):
                break
            stop = min(first + CANDIDATES, term.count)
            needed = splat(self.needed)
            for v in range(ceil_div(stop - first, LANES32)):
                p = first + v * LANES32
                packed = load_words(bounds + p)
                rare = to_float(packed >> 8 & words(255))
                known = fma(
                    to_float(packed >> 16), weight, to_float(packed & words(255)) * common_length
                )
                if not (needed <= fma(rare, rare_length, known)).mask():
                    continue
                known = fma(rare, shared_length(rest, load_words(signatures + p)), known)
                hits = (needed <= known).mask() & (<uint64_t>1 << min(stop - p, 32)) - 1
                while hits:
                    self.consider(positions[p + lowest_bit(hits)])
                    hits &= hits - 1
            self.spent += (stop - first) // 2
            first = stop
            if self.candidate_count >= CANDIDATES // 4:
                self.verify_candidates()
            if self.spent > allowance[0]:
                allowance[0] = WALK_SHARE * self.plan_sweep().cost
                if self.spent > allowance[0]:
                    return False
                allowance[0] = min(allowance[0], 2 * self.spent + 1000)
        self.verify_candidates()
        return True

    cdef bint take_strangers(self) noexcept nogil:
        """Offer the rows that share no term, if they are all equally far. Says whether they are."""
        cdef Py_ssize_t position
        if self.pairs.formula.step != PRODUCT or (self.pairs.formula.is_ratio and self.norm == 0):
            return False
        for position in range(self.task.j0, self.task.j1):
            if self.visits[position] != self.visit and self.admits(self.slot, position):
                if not self.verify(position):
                    break
        return True

    cdef SweepPlan plan_sweep(self) noexcept nogil:
        """Leave out the deepest tier of common terms that a bound can stand in for."""
        cdef SweepPlan plan = SweepPlan(self.count, 0, 0, 0)
        cdef Py_ssize_t tier, e = self.count
        cdef double squares = 0
        for tier in range(TIERS):
            while e and self.weights[e - 1].rank >> 32 > <uint64_t>self.postings.rows >> (tier + 1):
                e -= 1
                squares += <double>self.weights[e].weight * self.weights[e].weight
            if sqrt(squares) * self.postings.typical_tails[tier] > TAIL_SHARE * self.needed:
                break
            plan = SweepPlan(e, tier, sqrt(squares), 0)
        plan.cost = (self.task.j1 - self.task.j0) // SWEPT_ROWS_PER_NS + 20 * VERIFY_COST
        for e in range(plan.terms):
            plan.cost += self.weights[e].rank >> 32
        return plan

    cdef void sweep(self) noexcept nogil:
        self.verify_candidates()
        cdef SweepPlan plan = self.plan_sweep()
        cdef Py_ssize_t e, p, v, position, first = self.task.j0 - self.task.j0 % (4 * LANES32)
        cdef float* sums = self.sums
        cdef const int32_t* positions = self.postings.positions
        cdef const int32_t* bounds = self.postings.bounds
        cdef Term term
        cdef float weight
        for e in range(plan.terms):
            term = self.postings.vocabulary.terms[<uint32_t>self.weights[e].rank]
            weight = self.weights[e].weight / WEIGHT_STEPS
            for p in range(term.start, term.start + term.count):
                sums[positions[p]] += weight * (bounds[p] >> 16)

        cdef const int32_t* tails = self.postings.tails + plan.tier // 4 * self.postings.padded
        cdef const float* norms = self.postings.norms
        cdef int shift = plan.tier % 4 * 8
        cdef bint unit_rows = self.pairs.formula.unit_rows
        cdef floats tail = splat(<float>(plan.tail / NORM_STEPS)), norm = splat(<float>self.norm)
        cdef floats alpha = splat(<float>self.alpha), cut = splat(-rounded_up(-self.cut)), score
        cdef uint64_t losers, hits
        while first < self.task.j1:
            losers = 0
            for v in range(4):
                p = first + v * LANES32
                score = fma(to_float(load_words(tails + p) >> shift & words(255)), tail, load(sums + p))
                splat(<float>0).store(sums + p)
                if not unit_rows:
                    score = load(norms + p) * fnma(alpha, load(norms + p), norm * score)
                losers |= (score < cut).mask() << v * LANES32  # NaN never loses
            hits = losers ^ (<uint64_t>-1 >> (64 - 4 * LANES32))
            if hits:
                while hits:
                    position = first + lowest_bit(hits)
                    hits &= hits - 1
                    if self.task.j0 <= position < self.task.j1:
                        self.consider(<int32_t>position)
                if self.candidate_count >= CANDIDATES // 8:
                    self.verify_candidates()
                    alpha = splat(<float>self.alpha)
                    cut = splat(-rounded_up(-self.cut))
            first += 4 * LANES32
        self.verify_candidates()


cdef struct SweepPlan:
    Py_ssize_t terms, tier  # the query's first terms are added up; the others are all in the tier
    double tail  # their length
    double cost


cdef struct Remainder:
    # Squared lengths of a query in the terms still to come, split as the postings split theirs.
    double rare, common
    double by_bit[32]  # of the rare terms, by their bit of a signature
    int32_t terms_by_bit[32]
    uint32_t signature


cdef void gather_remainder(
    Remainder* rest, Weight* weights, Py_ssize_t start, Py_ssize_t first_common, Py_ssize_t stop
) noexcept nogil:
    cdef Py_ssize_t e, bit
    cdef double squares
    memset(rest, 0, sizeof(Remainder))
    rest.rare = 1e-12  # covers the cancellation in dropping terms again
    for e in range(start, stop):
        squares = <double>weights[e].weight * weights[e].weight
        if e >= first_common:
            rest.common += squares
            continue
        bit = signature_bit(weights[e].rank)
        rest.rare += squares
        rest.by_bit[bit] += squares + 1e-12
        rest.terms_by_bit[bit] += 1
        rest.signature |= <uint32_t>1 << bit


cdef inline void drop_term(Remainder* rest, Weight* own) noexcept nogil:
    cdef int bit = signature_bit(own.rank)
    cdef double squares = <double>own.weight * own.weight
    rest.rare = max(rest.rare - squares, 1e-12)
    rest.by_bit[bit] -= squares
    rest.terms_by_bit[bit] -= 1
    rest.signature ^= <uint32_t>(rest.terms_by_bit[bit] == 0) << bit


cdef inline floats shared_length(Remainder* rest, words signatures) noexcept nogil:
    """The query's length, in steps, in the rare terms that each signature may hold."""
    cdef floats squares = splat(<float>0)
    cdef uint32_t bits = rest.signature
    cdef int bit
    while bits:
        bit = lowest_bit(bits)
        bits &= bits - 1
        squares = squares + where_any(
            signatures & words(<int32_t>(<uint32_t>1 << bit)), splat(<float>rest.by_bit[bit])
        )
    return vsqrt(squares) * splat(<float>(1.0 / NORM_STEPS))
