# A sparse query walks the lists of its rare terms first, and each posting's bound decides whether
# its row is a candidate (docs/bounds.md).
from libc.math cimport sqrt
from libc.stdint cimport int32_t, uint64_t

from nearwise._kernels.simd cimport (
    LANES32, as_floats, as_words, floats, fma, load_words, lowest_bit, splat, to_float, vsqrt, words
)

cdef enum:
    SIGNATURE_TERMS = 40  # against more, every signature matches some

# The share of a sweep's cost that a query may spend walking. Among long rows a walk seldom ends
# soon, and serves mainly to find a threshold.
cdef double SHORT_WALK_SHARE = 2
cdef double LONG_WALK_SHARE = 0.15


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


cdef bint walk(SparseSearcher searcher) noexcept nogil:
    """Find every row that shares a term and qualifies, or give up as too costly."""
    cdef Remainder rest
    cdef Py_ssize_t e, first_common = 0
    cdef double allowance = 0
    while first_common < searcher.count and (
        searcher.weights[first_common].term.count <= searcher.postings.common_count
    ):
        first_common += 1
    rest = Remainder(
        searcher.weights, first_common, squared_length(searcher.weights, first_common),
        squared_length(searcher.weights + first_common, searcher.count - first_common)
    )
    for e in range(searcher.count):
        if e == first_common:
            rest = Remainder(searcher.weights + e, searcher.count - e, rest.common, 0)
        if rest.rare + rest.common < <double>searcher.needed * searcher.needed * (1 - BOUND_SLACK):
            break
        rest.rare_terms += 1
        rest.rare_count -= 1
        rest.rare -= <double>searcher.weights[e].weight * searcher.weights[e].weight
        if not walk_list(searcher, searcher.weights + e, &rest, &allowance):
            return False
    searcher.settle_candidates()
    return True


cdef bint walk_list(
    SparseSearcher searcher, Weight* own, Remainder* rest, double* allowance
) noexcept nogil:
    cdef Term term = own.term
    cdef const int32_t* positions = searcher.postings.list_of(term)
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
        if term.count > SORTED_LIST and searcher.needed > length * (
            sqrt(remaining_squares(bounds[first])) + 1.01 / SORTED_LIST
        ):
            break
        stop = min(first + (CANDIDATES if searcher.needed > 0 else CANDIDATES // 4), term.count)
        needed = splat(searcher.needed)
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
                searcher.consider(positions[p + lowest_bit(hits)])
                hits &= hits - 1
        searcher.spent += (stop - first) // 2
        first = stop
        if searcher.listed - searcher.settled >= CANDIDATES // 4:
            searcher.settle_candidates()
        if searcher.spent > allowance[0]:
            allowance[0] = plan_sweep(searcher).cost * (
                SHORT_WALK_SHARE if searcher.postings.short_rows else LONG_WALK_SHARE
            )
            if searcher.spent > allowance[0]:
                return False
            allowance[0] = min(allowance[0], 2 * searcher.spent + 1000)
    return True
