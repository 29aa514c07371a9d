# Reading Python's strings. Each pass over a list of them misses the cache once a string.
from cpython.exc cimport PyErr_CheckSignals
from cpython.list cimport PyList_GetItem
from libc.stdint cimport int32_t, int64_t, uint32_t

from nearwise._kernels.simd cimport LANES32, load_words, prefetch, words

import numpy as np

cdef extern from "Python.h":
    Py_ssize_t PyUnicode_GetLength(object text) except -1
    uint32_t* copy_letters "PyUnicode_AsUCS4"(object, uint32_t*, Py_ssize_t, int) except NULL

cdef enum:
    FIRST_COMBINING = 0x300  # text with no code point from here up is in NFC
    TEXTS_AHEAD = 12  # are fetched


def pack_letters(list texts):
    """Where each text starts and stops, the code points, and the rows that may not be in NFC.

    A TypeError says that some item is no string.
    """
    cdef Py_ssize_t count = len(texts), row, used = 0, length
    cdef int64_t[:, ::1] spans = np.empty((count, 2), np.int64)
    cdef uint32_t[::1] letters = np.empty(16 * count + 1, np.uint32)
    for row in range(count):
        prefetch(PyList_GetItem(texts, min(row + TEXTS_AHEAD, count - 1)))
        text = <object>PyList_GetItem(texts, row)
        length = PyUnicode_GetLength(text)
        if used + length >= letters.shape[0]:
            letters = np.concatenate([letters, np.empty(used + length, np.uint32)])
        copy_letters(text, &letters[used], length, False)
        spans[row, 0] = used
        spans[row, 1] = used = used + length
        if row % CHECK_ROWS == 0:
            PyErr_CheckSignals()
    return spans.base, letters.base[: used + 1], rows_that_may_combine(spans, letters[: used + 1])


cdef list rows_that_may_combine(const int64_t[:, ::1] spans, const uint32_t[::1] letters):
    cdef Py_ssize_t used = letters.shape[0] - 1, at = 0, row = 0
    cdef list rows = []
    while at < used:
        if at + LANES32 <= used and not (
            words(FIRST_COMBINING) <= load_words(<const int32_t*>&letters[at])
        ).mask():
            at += LANES32
        elif letters[at] < FIRST_COMBINING:
            at += 1
        else:
            while spans[row, 1] <= at:
                row += 1
            rows.append(row)
            at = spans[row, 1]
    return rows
