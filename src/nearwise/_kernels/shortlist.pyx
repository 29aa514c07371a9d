# A query's candidates, kept with their bounds until it is clear which deserve an exact distance.
from libc.math cimport fabs
from libc.stdint cimport int32_t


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


cdef inline float rounded_up(double value) noexcept nogil:
    if value < -3e38:
        return -3e38
    return <float>(value + fabs(value) * 3e-7 + 1e-37)
