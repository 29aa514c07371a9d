# The filter for sparse rows. docs/bounds.md derives its tests.
#
# A query walks the lists of its rare terms first, and each posting's bound decides whether its row
# is worth an exact distance. Where that lets too many through, as for long rows, it sweeps: it
# adds up its rarer lists and bounds only the commonest terms.
cimport cython
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from nearwise._kernels.simd cimport (
    LANES32, as_floats, as_words, floats, fma, fnma, load, load_words, lowest_bit, prefetch, splat,
    to_float, vsqrt, words
)

cdef enum:
    CANDIDATES = 64  # gathered before their rows are fetched
    SIGNATURE_TERMS = 40  # against more, every signature matches some
    # Rough nanoseconds, to choose between walking and sweeping.
    SKETCH_COST = 20  # and one for each of the row's entries
    SWEPT_ROWS_PER_NS = 5

# The share of a sweep's cost that a query may spend walking. Among long rows a walk seldom ends
# soon, and serves mainly to find a threshold.
cdef double SHORT_WALK_SHARE = 2
cdef double LONG_WALK_SHARE = 0.15
cdef double TAIL_SHARE = 0.4  # of the needed cosine, that a sweep's bounded terms typically reach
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

    # The current query.
    cdef Py_ssize_t count
    cdef Weight* weights  # of its terms that the data has, rarest first
    cdef double norm
    cdef bint is_empty
    cdef double spent
    # A row can qualify only if norm * its norm * cosine >= alpha * its norm^2 + cut,
    cdef double alpha, cut
    cdef float needed  # and so only if the cosine is at least this

    cdef void answer(self) noexcept nogil:
        cdef Py_ssize_t e
        if not self.load_query():
            return
        if not (self.walk() and (self.needed > 0 or self.take_strangers())):
            self.sweep()
        for e in range(self.count):
            self.table[sketch_key(self.weights[e].number)] = 0
        for e in range(self.listed):
            self.seen[self.candidates[e] >> 5] = 0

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
        self.spent = 0
        for at in range(span.start, span.stop):
            number = self.postings.vocabulary.find(
                column_at(&self.sparse.queries, at), self.task.group
            )
            if number != ABSENT:
                value = magnitude(self.sparse.absolute, value_at(&self.sparse.queries, at))
                value = value * lengths.first * lengths.second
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
        return (
            self.admits(self.slot, position)
            and not self.loses_tie(self.slot, position)
            and self.refine(self.slot, position)
        )

    cdef bint walk(self) noexcept nogil:
        """Find every row that shares a term and qualifies, or give up as too costly."""
        cdef Remainder rest
        cdef Py_ssize_t e, first_common = 0
        cdef double allowance = 0
        while first_common < self.count and (
            self.weights[first_common].term.count <= self.postings.common_count
        ):
            first_common += 1
        rest = Remainder(
            self.weights, first_common, squared_length(self.weights, first_common),
            squared_length(self.weights + first_common, self.count - first_common)
        )
        for e in range(self.count):
            if e == first_common:
                rest = Remainder(self.weights + e, self.count - e, rest.common, 0)
            if rest.rare + rest.common < <double>self.needed * self.needed * (1 - BOUND_SLACK):
                break
            rest.rare_terms += 1
            rest.rare_count -= 1
            rest.rare -= <double>self.weights[e].weight * self.weights[e].weight
            if not self.walk_list(self.weights + e, &rest, &allowance):
                return False
        self.settle_candidates()
        return True

    cdef bint walk_list(self, Weight* own, Remainder* rest, double* allowance) noexcept nogil:
        cdef Term term = own.term
        cdef const int32_t* positions = self.postings.list_of(term)
        cdef const int32_t* bounds = positions + term.count
        cdef const int32_t* signatures = bounds + term.count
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
            stop = min(first + (CANDIDATES if self.needed > 0 else CANDIDATES // 4), term.count)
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
                if rest.rare_count <= SIGNATURE_TERMS:
                    known = fma(rare, shared_length(rest, load_words(signatures + p)), known)
                else:
                    known = fma(rare, rare_length, known)
                hits = (needed <= known).mask() & (<uint64_t>1 << min(stop - p, 32)) - 1
                while hits:
                    self.consider(positions[p + lowest_bit(hits)])
                    hits &= hits - 1
            self.spent += (stop - first) // 2
            first = stop
            if self.listed - self.settled >= CANDIDATES // 4:
                self.settle_candidates()
            if self.spent > allowance[0]:
                allowance[0] = self.plan_sweep().cost * (
                    SHORT_WALK_SHARE if self.postings.short_rows else LONG_WALK_SHARE
                )
                if self.spent > allowance[0]:
                    return False
                allowance[0] = min(allowance[0], 2 * self.spent + 1000)
        return True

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
            if self.admits(self.slot, position) and not self.refine(self.slot, position):
                break
        return True

    cdef SweepPlan plan_sweep(self) noexcept nogil:
        """Leave out the deepest tier of common terms that a bound can stand in for."""
        cdef SweepPlan plan = SweepPlan(self.count, 0, 0, 0)
        cdef Py_ssize_t tier, e = self.count
        cdef double squares = 0, share
        for tier in range(TIERS):
            while e and self.weights[e - 1].term.count > self.postings.rows >> (tier + 1):
                e -= 1
                squares += <double>self.weights[e].weight * self.weights[e].weight
            # Bounds cost sketches, so longer lists deserve a looser one.
            share = TAIL_SHARE * (1.5 if tier < 2 else 1.0)
            if sqrt(squares) * self.postings.typical_tails[tier] > share * self.needed:
                break
            plan = SweepPlan(e, tier, sqrt(squares), 0)
        plan.cost = (self.task.j1 - self.task.j0) // SWEPT_ROWS_PER_NS + 20 * SKETCH_COST
        for e in range(plan.terms):
            plan.cost += self.weights[e].term.count
        return plan

    cdef void sweep(self) noexcept nogil:
        self.settle_candidates()
        cdef SweepPlan plan = self.plan_sweep()
        cdef Py_ssize_t e, p, v, position, first = self.task.j0 - self.task.j0 % (4 * LANES32)
        cdef float* sums = self.sums
        cdef const int32_t* positions
        cdef Term term
        cdef float weight
        for e in range(plan.terms):
            term = self.weights[e].term
            positions = self.postings.list_of(term)
            weight = self.weights[e].weight / WEIGHT_STEPS
            for p in range(term.count):
                sums[positions[p]] += weight * (positions[term.count + p] >> 16)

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
                score = fma(
                    to_float(load_words(tails + p) >> shift & words(255)), tail, load(sums + p)
                )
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
                if self.listed - self.settled >= CANDIDATES // 4:
                    self.settle_candidates()
                    alpha = splat(<float>self.alpha)
                    cut = splat(-rounded_up(-self.cut))
            first += 4 * LANES32
        self.settle_candidates()


cdef struct Promise:
    float cosine  # at most
    int32_t position


cdef struct SweepPlan:
    Py_ssize_t terms, tier  # the query's first terms are added up; the others are all in the tier
    double tail  # their length
    double cost


cdef struct Remainder:
    # A query's terms after the current one, split as the postings split theirs.
    const Weight* rare_terms
    Py_ssize_t rare_count
    double rare, common  # squared lengths


cdef inline double squared_length(const Weight* weights, Py_ssize_t count) noexcept nogil:
    cdef double total = 1e-12  # covers the cancellation in taking terms away again
    cdef Py_ssize_t e
    for e in range(count):
        total += <double>weights[e].weight * weights[e].weight
    return total


cdef inline floats shared_length(Remainder* rest, words signatures) noexcept nogil:
    """The query's length, in steps, in the rare terms that each signature may hold."""
    cdef floats squares = splat(<float>0)
    cdef words bits
    cdef Py_ssize_t e
    for e in range(rest.rare_count):
        bits = words(rest.rare_terms[e].signature)
        squares = squares + (
            as_floats(as_words((signatures & bits) == bits)) & splat(rest.rare_terms[e].square)
        )
    return vsqrt(squares) * splat(<float>(1.0 / NORM_STEPS))
