# What learning a metric's parameters takes from a band of rows. NaN is an unknown value.
import numpy as np

cdef enum:
    SUMMED_ROWS = 128  # in a running sum


def widen_ranges(const double[:, ::1] band, double[::1] low, double[::1] high):
    cdef Py_ssize_t i, f
    with nogil:
        for i in range(band.shape[0]):
            for f in range(band.shape[1]):
                low[f] = band[i, f] if band[i, f] < low[f] else low[f]
                high[f] = band[i, f] if band[i, f] > high[f] else high[f]


cdef inline void add_known(
    const double* row, Py_ssize_t d, double* sums, double* counts
) noexcept nogil:
    cdef Py_ssize_t f
    cdef double value, known
    for f in range(d):
        known = 1.0 if row[f] == row[f] else 0.0
        value = row[f] if row[f] == row[f] else 0.0
        sums[f] += value
        counts[f] += known


cdef inline void add_squared_offsets(
    double* row, Py_ssize_t d, const double* means, double* squares
) noexcept nogil:
    """Leaves the offsets in the row."""
    cdef Py_ssize_t f
    cdef double value
    for f in range(d):
        value = row[f] - means[f]
        row[f] = value if value == value else 0.0
    for f in range(d):
        squares[f] += row[f] * row[f]


def centre_columns(const double[:, ::1] band, const double[::1] low, const double[::1] factors):
    """Of (band - low) * factors, which are powers of two: the offsets from each column's mean,
    with 0 where unknown; and the columns' counts, means and sums of squared offsets.
    """
    cdef Py_ssize_t n = band.shape[0], d = band.shape[1], chunks = ceil_div(n, SUMMED_ROWS), i, f
    cdef double[:, ::1] offsets = np.empty((n, d))
    cdef double[:, ::1] sums = np.zeros((chunks, d)), squares = np.zeros((chunks, d))
    cdef double[::1] counts = np.zeros(d)
    with nogil:
        for i in range(n):
            for f in range(d):
                offsets[i, f] = band[i, f] * factors[f] - low[f] * factors[f]
            add_known(&offsets[i, 0], d, &sums[i // SUMMED_ROWS, 0], &counts[0])
    cdef double[::1] means = sums.base.sum(axis=0) / counts.base.clip(1)
    with nogil:
        for i in range(n):
            add_squared_offsets(&offsets[i, 0], d, &means[0], &squares[i // SUMMED_ROWS, 0])
    return offsets.base, counts.base, means.base, squares.base.sum(axis=0)
