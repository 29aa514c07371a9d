# Reading Python's strings. Each pass over a list of them misses the cache once a string.
from cpython.exc cimport PyErr_CheckSignals
from cpython.unicode cimport PyUnicode_Check
from libc.stdint cimport int64_t, uint32_t

import numpy as np

cdef extern from "Python.h":
    Py_ssize_t PyUnicode_GetLength(object text) except -1
    uint32_t* copy_letters "PyUnicode_AsUCS4"(object, uint32_t*, Py_ssize_t, int) except NULL

cdef enum:
    FIRST_COMBINING = 0x300  # text with no code point from here up is in NFC


def pack_letters(list texts):
    """Where each text starts and the last one ends, the code points, and the rows that may not be
    in NFC. A TypeError says that some item is no string.
    """
    cdef int64_t[::1] ends = np.zeros(len(texts) + 1, np.int64)
    cdef uint32_t[::1] letters = np.empty(16 * len(texts) + 1, np.uint32)
    cdef Py_ssize_t row, at, used = 0, length
    cdef uint32_t highest
    cdef list doubtful = []
    for row in range(ends.shape[0] - 1):
        text = texts[row]
        if not PyUnicode_Check(text):
            raise TypeError
        length = PyUnicode_GetLength(text)
        if used + length >= letters.shape[0]:
            letters = np.concatenate([letters, np.empty(used + length, np.uint32)])
        copy_letters(text, &letters[used], length, False)
        highest = 0
        for at in range(used, used + length):
            highest = max(highest, letters[at])
        if highest >= FIRST_COMBINING:
            doubtful.append(row)
        used += length
        ends[row + 1] = used
        if row % CHECK_ROWS == 0:
            PyErr_CheckSignals()
    return np.asarray(ends), np.asarray(letters[: used + 1]), doubtful
