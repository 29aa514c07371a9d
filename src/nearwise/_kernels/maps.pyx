# Linear maps of the difference between two rows: column weights and scales, or whitening.
#
# Mapping rows before subtracting them cancels on close pairs. So only filters and tiles do that,
# with an allowance for it, and the pair routine maps the difference.
cimport cython
from libc.float cimport DBL_EPSILON, FLT_EPSILON
from libc.math cimport INFINITY, fabs

from nearwise._kernels.simd cimport LANES64, doubles, fma, load, real, splat

import numpy as np

cdef enum:
    WHITENED_VECTORS = 4  # of the result, summed at a time
    WHITENED_STRIP = WHITENED_VECTORS * LANES64


@cython.final
cdef class LinearMap:
    """`row * array` for a vector of factors; `row @ array` for a square matrix, in float64 only."""
    cdef readonly object array
    cdef const double* factors  # for a matrix, the lengths of its rows
    cdef const float* factors32
    cdef const double* matrix
    cdef Py_ssize_t stride
    cdef readonly double slack  # for a matrix, the relative error that filters must allow
    cdef object storage

    def __init__(self, array, double slack=0):
        cdef const double[:, ::1] matrix = None
        self.array = array
        self.slack = slack
        if array.ndim == 2:
            self.stride = round_up(len(array), WHITENED_STRIP)
            matrix = np.ascontiguousarray(np.pad(array, ((0, 0), (0, self.stride - len(array)))))
            self.matrix = &matrix[0, 0]
            array = abs(array).sum(axis=1)
        cdef const double[::1] factors = array
        cdef const float[::1] factors32 = array.clip(max=1e38).astype("f")
        self.factors = &factors[0]
        self.factors32 = &factors32[0]
        self.storage = matrix, factors, factors32


cdef inline void map_difference(
    LinearMap linear, const real* x, const real* y, Py_ssize_t d, real* out
) noexcept nogil:
    """`out` must not be `x` or `y` for a matrix."""
    cdef Py_ssize_t f
    if real is float:
        for f in range(d):
            out[f] = (x[f] - y[f]) * linear.factors32[f]
    elif linear.matrix == NULL:
        for f in range(d):
            out[f] = (x[f] - y[f]) * linear.factors[f]
    else:
        whiten(linear, x, y, d, out)


cdef void whiten(
    LinearMap linear, const double* x, const double* y, Py_ssize_t d, double* out
) noexcept nogil:
    cdef doubles totals[WHITENED_VECTORS]
    cdef double strip[WHITENED_STRIP]
    cdef const double* entries
    cdef Py_ssize_t first = 0, f, v
    while first < d:
        for v in range(WHITENED_VECTORS):
            totals[v] = splat(<double>0)
        for f in range(d):
            entries = linear.matrix + f * linear.stride + first
            for v in range(WHITENED_VECTORS):
                totals[v] = fma(splat(x[f] - y[f]), load(entries + v * LANES64), totals[v])
        for v in range(WHITENED_VECTORS):
            totals[v].store(&strip[v * LANES64])
        convert(&strip[0], min(d - first, <Py_ssize_t>WHITENED_STRIP), out + first)
        first += WHITENED_STRIP


cdef inline double scaled_gap(double x, double y, double factor) noexcept nogil:
    return fabs(x - y) * factor if fabs(x - y) != INFINITY else fabs(x / 2 - y / 2) * factor * 2


cdef double mapping_error(LinearMap linear, const real* row, Py_ssize_t d) noexcept nogil:
    """A bound, in any norm, on what rounding does to the images of this row and one close to it."""
    cdef double total = 0, epsilon = FLT_EPSILON if sizeof(real) == 4 else DBL_EPSILON
    cdef Py_ssize_t f
    for f in range(d):
        total += fabs(row[f]) * linear.factors[f]
    return total * epsilon * (2 if linear.matrix == NULL else 2 * d)
