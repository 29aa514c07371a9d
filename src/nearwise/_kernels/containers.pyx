# Reads Python's lists and sets in one pass, where NumPy and `map` would take several.
cimport cython
from cpython.dict cimport PyDict_GetItemWithError
from cpython.exc cimport PyErr_CheckSignals
from cpython.list cimport PyList_GetItem
from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport int32_t, int64_t

import numpy as np

cdef extern from "Python.h":  # on borrowed references, as counting them takes most of the time
    PyTypeObject* Py_TYPE(PyObject*)
    double float_of "PyFloat_AsDouble"(PyObject*)
    long long integer_of "PyLong_AsLongLongAndOverflow"(PyObject*, int*)

cdef long long EXACT_INTEGERS = 1LL << 53


@cython.boundscheck(True)  # a signal's handler could shorten a list
def read_lists(list rows):
    """Lists of one length, of floats and of integers that float64 holds; otherwise None."""
    if not (rows and type(rows[0]) is list and rows[0]):
        return None
    cdef Py_ssize_t width = len(rows[0]), i, f
    for row in rows:
        if type(row) is not list or len(row) != width:
            return None
    array = np.empty((len(rows), width))
    cdef double[:, ::1] values = array
    cdef PyObject* value
    cdef long long whole
    cdef int overflow
    for i in range(values.shape[0]):
        row = rows[i]
        for f in range(width):
            value = PyList_GetItem(row, f)
            if Py_TYPE(value) == <PyTypeObject*>float:
                values[i, f] = float_of(value)
            elif Py_TYPE(value) == <PyTypeObject*>int:
                whole = integer_of(value, &overflow)
                if overflow or not -EXACT_INTEGERS < whole < EXACT_INTEGERS:
                    return None
                values[i, f] = whole
            else:
                return None
        PyErr_CheckSignals()
    return array


@cython.boundscheck(True)  # a set may yield more than its length
def number_items(list groups, dict known, int32_t first, int32_t step):
    """Where each group starts, its items' numbers, and a dict of the items that are not `known`.

    Those are numbered as they come, from `first` by `step`.
    """
    cdef int64_t[::1] starts = np.zeros(len(groups) + 1, np.int64)
    cdef int32_t[::1] numbers = np.empty(sum(map(len, groups)), np.int32)
    cdef Py_ssize_t count = 0, row
    cdef dict new = {}
    cdef bint knows_any = len(known) > 0
    cdef PyObject* found
    for row, group in enumerate(groups):
        for item in group:
            found = PyDict_GetItemWithError(known, item) if knows_any else NULL
            if found == NULL:
                found = PyDict_GetItemWithError(new, item)
            if found == NULL:
                numbers[count] = new[item] = first + step * len(new)
            else:
                numbers[count] = <object>found
            count += 1
            if count % CHECK_ROWS == 0:
                PyErr_CheckSignals()
        starts[row + 1] = count
    return np.asarray(starts), np.asarray(numbers)[:count], new
