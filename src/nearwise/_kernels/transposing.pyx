# Makes rows from columns, which is how frames and Fortran arrays lie in memory.
from nearwise._kernels.simd cimport LANES32, VECTOR_BYTES, real

cdef enum:
    BAND_BYTES = 64 * 1024  # of rows, written together
    LEAST_BAND = 64  # rows, so that each column gives whole cache lines


def rows_from_columns(const real[:, :] columns, real[:, ::1] rows):
    """rows[:] = columns.T, bit for bit. Each column is contiguous."""
    cdef Py_ssize_t n = rows.shape[0], d = rows.shape[1], lanes = VECTOR_BYTES // sizeof(real)
    cdef Py_ssize_t band = round_up(BAND_BYTES // (d * sizeof(real)) + 1, LEAST_BAND)
    cdef Py_ssize_t number, start, stop, across, down, first, i, f
    cdef const real* sources[LANES32]
    with nogil:
        for number in range(ceil_div(n, band)):
            start = number * band
            stop = min(start + band, n)
            if min(n, d) < lanes:
                for f in range(d):
                    for i in range(start, stop):
                        rows[i, f] = columns[f, i]
                continue
            for across in range(ceil_div(d, lanes)):
                first = min(across * lanes, d - lanes)  # the last square may overlap the one before
                for f in range(lanes):
                    sources[f] = &columns[first + f, 0]
                for down in range(ceil_div(stop - start, lanes)):
                    i = min(start + down * lanes, n - lanes)
                    transpose_square(&sources[0], i, &rows[i, first], d)
