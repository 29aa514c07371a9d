# The row transforms that NumPy would be slow at, since it reduces short rows one call at a time.
# Each gives a row the same bits in any band, and NaN for a row that it cannot take.
from libc.math cimport NAN

from nearwise._kernels.simd cimport LANES64, doubles, load, splat, vmax

import numpy as np

cdef double NEAR_ONE = 2.0 ** 40  # rows within this factor of 1 in size are left as they are
cdef double LEAST_HALF = 2.0 ** -126  # stands in for 0, so every logarithm is finite in float32


cdef inline double row_sum(const double* row, Py_ssize_t d) noexcept nogil:
    return fold(<Higher*>NULL, row, row, d)


cdef inline const double* near_one(const double* row, Py_ssize_t d, double* out) noexcept nogil:
    """The row or a copy in `out`, scaled exactly so that sums neither overflow nor underflow."""
    cdef double size = fold(<Size*>NULL, row, row, d), peak
    if not d / NEAR_ONE < size < NEAR_ONE:
        peak = magnitudes(row, d).peak
        if peak > 0:
            rescale(row, d, peak, out)
            return out
    return row


def rows_near_one(const double[:, ::1] rows):
    cdef double[:, ::1] out = np.array(rows)
    cdef Py_ssize_t i
    with nogil:
        for i in range(rows.shape[0]):
            near_one(&rows[i, 0], rows.shape[1], &out[i, 0])
    return out.base


def weighted_rows(const double[::1] roots, const double[:, ::1] rows):
    """rows * roots, in directions only. Columns of no weight have no say in a row's scale."""
    cdef Py_ssize_t d = rows.shape[1], i, f
    cdef double[:, ::1] out = np.empty((rows.shape[0], d))
    with nogil:
        for i in range(rows.shape[0]):
            for f in range(d):
                out[i, f] = rows[i, f] * (1.0 if roots[f] > 0 else 0.0)
        for i in range(rows.shape[0]):
            near_one(&out[i, 0], d, &out[i, 0])
            for f in range(d):
                out[i, f] *= roots[f]
        for i in range(rows.shape[0]):
            near_one(&out[i, 0], d, &out[i, 0])
    return out.base


def centred_rows(const double[:, ::1] rows):
    """Taking off one of the values first makes the mean accurate, and constant rows exactly 0."""
    cdef Py_ssize_t d = rows.shape[1], i, f
    cdef double[:, ::1] out = np.empty((rows.shape[0], d))
    cdef const double* row
    cdef double first, mean
    with nogil:
        for i in range(rows.shape[0]):
            row = near_one(&rows[i, 0], d, &out[i, 0])
            first = row[0]
            for f in range(d):
                out[i, f] = row[f] - first
        for i in range(rows.shape[0]):  # apart, as loading what was just stored in pieces stalls
            mean = row_sum(&out[i, 0], d) / d
            for f in range(d):
                out[i, f] -= mean
    return out.base


cdef inline void to_shares(const double* row, Py_ssize_t d, double* out) noexcept nogil:
    cdef Py_ssize_t f
    row = near_one(row, d, out)
    cdef double total = row_sum(row, d)
    cdef int negative = 0
    for f in range(d):
        negative |= row[f] < 0
    total = NAN if negative else total
    for f in range(d):
        out[f] = row[f] / total


def share_rows(const double[:, ::1] rows):
    cdef double[:, ::1] out = np.empty((rows.shape[0], rows.shape[1]))
    cdef Py_ssize_t i
    with nogil:
        for i in range(rows.shape[0]):
            to_shares(&rows[i, 0], rows.shape[1], &out[i, 0])
    return out.base


def halved_rows(double mass, const double[:, ::1] rows):
    """Half of each row's distribution of `mass`, and its terms as `Rule` takes them."""
    cdef Py_ssize_t n = rows.shape[0], d = rows.shape[1], width = d + ROW_TERMS, i
    cdef double[::1] values = np.zeros(n * width + LANES64), terms = np.empty(n * width + LANES64)
    cdef doubles half
    with nogil:
        for i in range(n):
            to_shares(&rows[i, 0], d, &values[i * width])
        for i in range(ceil_div(n * width, LANES64)):
            half = vmax(splat(LEAST_HALF), load(&values[i * LANES64]) * splat(mass / 2))
            half.store(&values[i * LANES64])
            (half * quick_log2(half + half)).store(&terms[i * LANES64])
        for i in range(n):
            values[i * width + d] = values[i * width + d + 1] = row_sum(&terms[i * width], d)
            values[i * width + d + 2] = mass / 2 + fold(
                <Size*>NULL, &terms[i * width], &terms[i * width], d
            )
    return values.base[: n * width].reshape(n, width)
