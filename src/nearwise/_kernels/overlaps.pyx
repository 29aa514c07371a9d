# Distances between Python's sets, from counts of their shared elements.
cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t

from nearwise._kernels.simd cimport splat

import numpy as np


@cython.boundscheck(True)  # an element's __eq__ could shorten a list
def count_overlaps(list x, list y, bint paired):
    """For each pair, row by row; or None, unless all are built-in sets, which keep their hashes."""
    cdef Py_ssize_t m = 1 if paired else len(y), i, j
    cdef double[::1] overlaps = np.empty(len(x) * m)
    for i in range(len(x)):
        u = x[i]
        for j in range(m):
            v = y[i if paired else j]
            if not (is_built_in(u) and is_built_in(v)):
                return None
            overlaps[i * m + j] = len(u & v)
            PyErr_CheckSignals()
    return overlaps.base


cdef inline bint is_built_in(items) noexcept:
    return type(items) is set or type(items) is frozenset


@cython.final
cdef class OverlapMeasure(Measure):
    """Rows are (size, offset). A pair's place in `overlaps` is the sum of its offsets."""
    cdef const double[::1] overlaps

    def __cinit__(self, formula, queries, data, single, overlaps):
        self.overlaps = overlaps

    cdef Pairs pairs(self, Worker worker):
        cdef OverlapPairs pairs = OverlapPairs.__new__(OverlapPairs)
        pairs.serve(self, worker)
        pairs.overlaps = &self.overlaps[0]
        return pairs

    cdef Py_ssize_t query_block_rows(self, Py_ssize_t threads) noexcept:
        return QUERY_BLOCK_ROWS

    cdef Py_ssize_t data_block_rows(self, Py_ssize_t most) noexcept:
        return self.rows_in_panels(most)

    cdef bint too_thin(self, Py_ssize_t queries, Py_ssize_t rows) noexcept nogil:
        return True


@cython.final
@cython.internal
cdef class OverlapPairs(Pairs):
    cdef const double* overlaps

    cdef double distance(self, Py_ssize_t query, Py_ssize_t position) noexcept nogil:
        cdef const int64_t* x = <const int64_t*>self.measure.queries.address(query)
        cdef const int64_t* y = <const int64_t*>self.measure.data.address(position)
        return self.rounded(self.formula.coefficient.from_sizes(
            splat(self.overlaps[x[1] + y[1]]), splat(<double>x[0]), splat(<double>y[0])
        ).get(0))
