# A query's candidates, kept with their bounds until it is clear which deserve an exact distance.
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t

from nearwise._kernels.simd cimport (
    LANES32, floats, load, reduce_add, reduce_max, reduce_min, select, splat, vmax, vmin
)

cdef enum:
    BISECTIONS = 24


cdef struct Shortlist:
    Py_ssize_t count
    float* lows  # certified lower bounds on the keys
    float* estimates  # the likeliest keys
    int32_t* positions


cdef inline void push(
    Shortlist* shortlist, float low, float estimate, Py_ssize_t position
) noexcept nogil:
    shortlist.lows[shortlist.count] = low
    shortlist.estimates[shortlist.count] = estimate
    shortlist.positions[shortlist.count] = <int32_t>position
    shortlist.count += 1


cdef void keep(Shortlist* shortlist, float bound) noexcept nogil:
    """Keep the candidates whose low is within `bound`, in their order."""
    cdef Py_ssize_t at, kept = 0
    cdef float low
    for at in range(shortlist.count):  # without a branch, which would be a coin toss
        low = shortlist.lows[at]
        shortlist.lows[kept] = low
        shortlist.estimates[kept] = shortlist.estimates[at]
        shortlist.positions[kept] = shortlist.positions[at]
        kept += low <= bound
    shortlist.count = kept


cdef float estimate_at_rank(Shortlist* shortlist, Py_ssize_t rank) noexcept nogil:
    """A value that `rank` estimates, or a few more, do not exceed. There must be that many."""
    cdef Py_ssize_t vectors = ceil_div(shortlist.count, LANES32), v, _
    cdef float* values = shortlist.estimates
    cdef floats zero = splat(<float>0), one = splat(<float>1), counts
    cdef floats least = splat(values[0]), most = least
    for v in range(shortlist.count, vectors * LANES32):
        values[v] = values[0]
    for v in range(vectors):
        least = vmin(least, load(values + v * LANES32))
        most = vmax(most, load(values + v * LANES32))
    for v in range(shortlist.count, vectors * LANES32):
        values[v] = INFINITY
    cdef float low = reduce_min(least), high = reduce_max(most), middle, count
    for _ in range(BISECTIONS):
        middle = low / 2 + high / 2
        counts = zero
        for v in range(vectors):
            counts = counts + select(load(values + v * LANES32) <= splat(middle), one, zero)
        count = reduce_add(counts)
        if count < rank:
            low = middle
        else:
            high = middle
            if count <= rank + rank // 16 + 1:
                break
    return high


cdef inline float rounded_up(double value) noexcept nogil:
    if value < -3e38:
        return -3e38
    return <float>(value + fabs(value) * 3e-7 + 1e-37)
