# A sparse query adds up its rarer lists, and bounds only the commonest terms (docs/bounds.md).
from libc.math cimport sqrt
from libc.stdint cimport int32_t, uint64_t

from nearwise._kernels.simd cimport (
    LANES32, floats, fma, fnma, load, load_words, lowest_bit, splat, to_float, words
)

cdef double TAIL_SHARE = 0.4  # of the needed cosine, that a sweep's bounded terms typically reach


cdef struct SweepPlan:
    Py_ssize_t terms, tier  # the query's first terms are added up; the others are all in the tier
    double tail  # their length
    double cost


cdef SweepPlan plan_sweep(SparseSearcher searcher) noexcept nogil:
    """Leave out the deepest tier of common terms that a bound can stand in for."""
    cdef SweepPlan plan = SweepPlan(searcher.count, 0, 0, 0)
    cdef Py_ssize_t tier, e = searcher.count
    cdef double squares = 0, share
    for tier in range(TIERS):
        while e and searcher.weights[e - 1].term.count > searcher.postings.rows >> (tier + 1):
            e -= 1
            squares += <double>searcher.weights[e].weight * searcher.weights[e].weight
        # Bounds cost sketches, so longer lists deserve a looser one.
        share = TAIL_SHARE * (1.5 if tier < 2 else 1.0)
        if sqrt(squares) * searcher.postings.typical_tails[tier] > share * searcher.needed:
            break
        plan = SweepPlan(e, tier, sqrt(squares), 0)
    plan.cost = (searcher.task.j1 - searcher.task.j0) // SWEPT_ROWS_PER_NS + 20 * SKETCH_COST
    for e in range(plan.terms):
        plan.cost += searcher.weights[e].term.count
    return plan


cdef void sweep(SparseSearcher searcher) noexcept nogil:
    searcher.settle_candidates()
    cdef SweepPlan plan = plan_sweep(searcher)
    cdef Py_ssize_t e, p, v, position, first = searcher.task.j0 - searcher.task.j0 % (4 * LANES32)
    cdef float* sums = searcher.sums
    cdef const int32_t* positions
    cdef Term term
    cdef float weight
    searcher.spent += plan.cost
    for e in range(plan.terms):
        term = searcher.weights[e].term
        positions = searcher.postings.list_of(term)
        weight = searcher.weights[e].weight / WEIGHT_STEPS
        for p in range(term.count):
            sums[positions[p]] += weight * (positions[term.count + p] >> 16)

    cdef const int32_t* tails = searcher.postings.tails + plan.tier // 4 * searcher.postings.padded
    cdef const float* norms = searcher.postings.norms
    cdef int shift = plan.tier % 4 * 8
    cdef bint unit_rows = searcher.pairs.formula.unit_rows
    cdef floats tail = splat(<float>(plan.tail / NORM_STEPS)), norm = splat(<float>searcher.norm)
    cdef floats alpha = splat(<float>searcher.alpha), cut = splat(-rounded_up(-searcher.cut)), score
    cdef uint64_t losers, hits
    while first < searcher.task.j1:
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
                if searcher.task.j0 <= position < searcher.task.j1:
                    searcher.consider(<int32_t>position)
            if searcher.listed - searcher.settled >= CANDIDATES // 4:
                searcher.settle_candidates()
                alpha = splat(<float>searcher.alpha)
                cut = splat(-rounded_up(-searcher.cut))
        first += 4 * LANES32
    searcher.settle_candidates()
