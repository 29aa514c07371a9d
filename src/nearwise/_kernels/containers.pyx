# Reads Python's lists and sets in one pass, where NumPy and `map` would take several.
cimport cython
from cpython.dict cimport PyDict_GetItemWithError
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t

import numpy as np

cdef double EXACT_INTEGERS = 2.0 ** 53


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
    cdef double number
    for i in range(values.shape[0]):
        row = rows[i]
        for f in range(width):
            value = (<list?>row)[f]
            if type(value) is not float and type(value) is not int:
                return None
            try:
                number = value
            except OverflowError:
                return None
            if fabs(number) >= EXACT_INTEGERS and type(value) is int:
                return None
            values[i, f] = number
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
