# Distances from a Python function.
cimport cython
from libc.math cimport NAN


@cython.final
cdef class CallableMeasure(Measure):
    """`function` takes a query's and a data row's numbers. Use one thread."""
    cdef object function

    def __cinit__(self, formula, queries, data, single, function):
        self.function = function
        self.columns = 4096  # so that tasks are short

    cdef Pairs pairs(self, Worker worker):
        cdef CallablePairs pairs = CallablePairs.__new__(CallablePairs)
        pairs.serve(self, worker)
        pairs.errors = worker.errors = []
        return pairs

    cdef Py_ssize_t query_block_rows(self, Py_ssize_t threads) noexcept:
        return 60

    cdef Py_ssize_t data_block_rows(self, Py_ssize_t most) noexcept:
        return 64

    cdef bint too_thin(self, Py_ssize_t queries, Py_ssize_t rows) noexcept nogil:
        return True


@cython.final
@cython.internal
cdef class CallablePairs(Pairs):
    cdef list errors

    cdef double distance(self, Py_ssize_t query, Py_ssize_t position) noexcept nogil:
        if self.fault[0] == NO_FAULT:
            with gil:
                try:
                    return self.rounded((<CallableMeasure>self.measure).function(
                        self.measure.queries.row_number(query),
                        self.measure.data.row_number(position),
                    ))
                except BaseException as error:
                    self.errors.append(error)
                    self.fault[0] = RAISED
        return NAN
