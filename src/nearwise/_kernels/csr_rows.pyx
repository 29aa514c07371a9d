# Sparse rows as k-means reads them.
cimport cython
from libc.stdint cimport int32_t, int64_t

import numpy as np


cdef struct Csr:
    const int64_t* starts
    const void* columns
    const void* values
    bint wide, single  # 64-bit columns; float32 values


@cython.final
cdef class CsrRows:
    """Holds the arrays of a tidy CSR matrix."""
    cdef Csr csr
    cdef Py_ssize_t count, row_entries
    cdef Rows starts, columns, values

    def __init__(self, matrix):
        self.starts = Rows(matrix.indptr.astype(np.int64)[None])
        self.columns = Rows(matrix.indices[None])
        self.values = Rows(matrix.data[None])
        self.count = matrix.shape[0]
        self.row_entries = self.values.columns // self.count + 1
        self.csr = Csr(
            <const int64_t*>self.starts.view.buf, self.columns.view.buf, self.values.view.buf,
            self.columns.view.itemsize == 8, self.values.view.itemsize == 4
        )


cdef inline int64_t csr_column(Csr csr, Py_ssize_t at) noexcept nogil:
    return (<const int64_t*>csr.columns)[at] if csr.wide else (<const int32_t*>csr.columns)[at]
