# The range of an array's values, in one pass.
from libc.math cimport INFINITY

from nearwise._kernels.simd cimport (
    VECTOR_BYTES, batch, load, real, reduce_add, reduce_max, reduce_min, splat, vmax, vmin
)


def extremes(Rows rows):
    """The least and the greatest value. Both are NaN if any is not finite. Rows must be floats."""
    if rows.view.itemsize == 4:
        return find_extremes(rows, <const float*>rows.address(0))
    return find_extremes(rows, <const double*>rows.address(0))


cdef tuple find_extremes(Rows rows, const real* values):
    cdef bint packed = rows.stride == rows.columns * <Py_ssize_t>sizeof(real)
    cdef Py_ssize_t length = rows.columns * (rows.count if packed else 1), _, f
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real)
    cdef batch[real] low = splat(<real>INFINITY), high = splat(<real>-INFINITY), one, other
    cdef batch[real] poison = splat(<real>0)
    with nogil:
        for _ in range(1 if packed else rows.count):
            f = 0
            while f < length:
                if length < lanes:
                    one = other = splat(values[f])
                    f += 1
                else:
                    one = load(values + min(f, length - lanes))
                    other = load(values + min(f + lanes, length - lanes))
                    f += 2 * lanes
                low = vmin(low, vmin(one, other))
                high = vmax(high, vmax(one, other))
                poison = poison + ((one - one) + (other - other))
            values = <const real*>(<const char*>values + rows.stride)
    return reduce_min(low) + reduce_add(poison), reduce_max(high) + reduce_add(poison)
