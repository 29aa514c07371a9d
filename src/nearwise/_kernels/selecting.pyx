# Finding about the k-th least of some values, by counting a vector at a time. NaN is never counted.
from libc.math cimport INFINITY, NAN

from nearwise._kernels.simd cimport (
    LANES32, VECTOR_BYTES, batch, load, real, reduce_add, reduce_max, reduce_min, select, splat,
    vmax, vmin, where
)

cdef enum:
    PADDING = 2 * LANES32  # the room that `value_at_rank` needs after the values
    GROUP_VECTORS = 4
    NARROWINGS = 6
    BISECTIONS = 5  # between narrowings


cdef struct Range:
    double least, most


cdef inline Range range_between(
    const real* values, Py_ssize_t vectors, real low, real high
) noexcept nogil:
    """Of the values above `low` and up to `high`."""
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), v
    cdef batch[real] top = splat(<real>INFINITY), bottom = splat(<real>-INFINITY), value
    cdef batch[real] least = top, most = bottom
    for v in range(vectors):
        value = load(values + v * lanes)
        least = vmin(least, select(splat(low) < value, value, top))
        most = vmax(most, select(value <= splat(high), value, bottom))
    return Range(reduce_min(least), reduce_max(most))


cdef inline real count_up_to(const real* values, Py_ssize_t vectors, real limit) noexcept nogil:
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), v
    cdef batch[real] one = splat(<real>1), even = splat(<real>0), odd = even
    for v in range(vectors // 2):
        even = even + where(load(values + 2 * v * lanes) <= splat(limit), one)
        odd = odd + where(load(values + (2 * v + 1) * lanes) <= splat(limit), one)
    return reduce_add(even + odd)


cdef inline real value_at_low_rank(
    const real* values, Py_ssize_t vectors, Py_ssize_t rank
) noexcept nogil:
    """The value at that rank among the least of each of some groups. Few low ones share one."""
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), v, group
    cdef batch[real] top = splat(<real>INFINITY), one = splat(<real>1), a = top, b = top
    cdef batch[real] c = top, d = top, value
    cdef batch[real] lower[GROUP_VECTORS]
    cdef real least[GROUP_VECTORS * LANES32]
    for v in range(vectors // 2):
        a, c = c, vmin(load(values + 2 * v * lanes), a)
        b, d = d, vmin(load(values + (2 * v + 1) * lanes), b)
    if rank == 1:
        return reduce_min(vmin(vmin(a, b), vmin(c, d)))
    a.store(&least[0])
    b.store(&least[lanes])
    c.store(&least[2 * lanes])
    d.store(&least[3 * lanes])
    for v in range(GROUP_VECTORS):
        lower[v] = splat(<real>0)
    for group in range(GROUP_VECTORS * lanes):
        for v in range(GROUP_VECTORS):
            lower[v] = lower[v] + where(splat(least[group]) <= load(&least[v * lanes]), one)
    value = top
    for v in range(GROUP_VECTORS):
        value = vmin(value, select(lower[v] < splat(<real>rank), top, load(&least[v * lanes])))
    return reduce_min(value)


cdef real value_at_rank(real* values, Py_ssize_t count, Py_ssize_t rank) noexcept nogil:
    """One that `rank` values, or a few more, do not exceed. Infinite if too few are finite."""
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), _
    cdef Py_ssize_t vectors = 2 * ceil_div(count, 2 * lanes)
    cdef real low = -INFINITY, high = <real>precision_of(values).largest
    cdef real enough = <real>(rank + rank // 16 + 1), found = INFINITY, middle, within, start
    cdef Range ends
    splat(<real>NAN).store(values + count)
    splat(<real>NAN).store(values + count + lanes)
    if rank <= lanes:
        return value_at_low_rank(values, vectors, rank)
    for _ in range(NARROWINGS):
        # Moving the ends onto values gets past outliers, and stops at ties.
        ends = range_between(values, vectors, low, high)
        start = <real>ends.least
        high = <real>ends.most
        if not start < high:
            return high if count_up_to(values, vectors, high) >= rank else found
        for _ in range(BISECTIONS):
            middle = start / 2 + high / 2
            within = count_up_to(values, vectors, middle)
            if rank <= within <= enough:
                return middle
            if within < rank:
                start = low = middle
            else:
                found = high = middle
    return found
