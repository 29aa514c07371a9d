# Strings laid out so that one query can bound its matching letters with a whole panel at once.
#
# Letters fall into LETTER_CLASSES, and taking a class for one letter can only add matches. A panel
# has, for each class and place in a string, a bit for each row, ordered as in bit_planes.pyx.
cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memset

from nearwise._kernels.simd cimport LANES32, and_not, words

import numpy as np

cdef enum:
    LETTER_CLASSES = 64
    LETTER_CODES = 1 << 16  # code points are folded into this many
    PANEL_HALVES = 2  # vectors side by side, so that two chains of carries overlap
    STRING_ROWS = PANEL_HALVES * BIT_ROWS
    LONGEST_PACKED = 256  # a longer string is bounded by its length alone


@cython.final
cdef class StringPanels(Filter):
    """The rows in order of length within each of the ranges between `edges`, if there are any."""
    cdef const int64_t[::1] positions, lengths  # of the row at each place
    cdef const int64_t[::1] widths, offsets  # of each panel, in letters
    cdef const uint8_t[::1] classes
    cdef words* panels
    cdef object storage

    def __init__(self, Rows rows, edges, Py_ssize_t threads):
        spans = rows.array if rows.row_numbers is None else rows.array[rows.row_numbers]
        lengths = spans[:, 1] - spans[:, 0]
        self.positions = order = order_by_size(lengths, edges)
        self.lengths = lengths = lengths[order]
        widths = np.maximum.reduceat(
            np.where(lengths <= LONGEST_PACKED, lengths, 0), np.arange(0, rows.count, STRING_ROWS)
        )
        self.widths = widths
        self.offsets = widths.cumsum() - widths
        self.classes = letter_classes(rows.entries.letters)
        cdef uint8_t[::1] storage = np.empty(
            widths.sum() * LETTER_CLASSES * PANEL_HALVES * sizeof(words) + CACHE_LINE, np.uint8
        )
        self.storage = storage
        self.panels = <words*>align(&storage[0])
        cdef Schedule schedule = Schedule.__new__(Schedule)
        schedule.add_range(rows.count, STRING_ROWS)
        schedule.run([StringPacker(self, rows) for _ in range(schedule.crew(threads))], None)

    cdef inline words* panel(self, Py_ssize_t number) noexcept nogil:
        return self.panels + self.offsets[number] * LETTER_CLASSES * PANEL_HALVES

    cdef bint splits_data(self) noexcept:
        return False

    cdef Searcher searcher(self, Search search, Py_ssize_t slots):
        return StringSearcher.create(self, search.measure, slots)


cdef letter_classes(letters):
    """The commonest letters of a sample get a class each, and the rest share the other half."""
    sample = letters[:: len(letters) // 50_000 + 1] % LETTER_CODES
    seen, counts = np.unique(sample, return_counts=True)
    half = LETTER_CLASSES // 2
    classes = np.tile(np.arange(half, 2 * half, dtype=np.uint8), LETTER_CODES // half)
    ranks = np.arange(len(seen))
    classes[seen[np.argsort(-counts)]] = np.where(ranks < half, ranks, half + ranks % half)
    return classes


@cython.final
@cython.internal
cdef class StringPacker(Worker):
    cdef StringPanels panels
    cdef Rows rows
    cdef const uint32_t* letters

    def __init__(self, StringPanels panels, Rows rows):
        self.panels = panels
        self.rows = rows
        self.letters = letters_of(rows)

    cdef bint advance(self) noexcept nogil:
        cdef Py_ssize_t number = self.task.i0 // STRING_ROWS, width = self.panels.widths[number]
        cdef uint32_t* panel = <uint32_t*>self.panels.panel(number)
        cdef Py_ssize_t row, at, cell
        cdef RF_String text
        memset(panel, 0, width * LETTER_CLASSES * PANEL_HALVES * sizeof(words))
        for row in range(self.task.i1 - self.task.i0):
            text = string_at(self.rows, self.letters, self.panels.positions[self.task.i0 + row])
            for at in range(text.length if text.length <= width else 0):
                cell = self.panels.classes[(<uint32_t*>text.data)[at] % LETTER_CODES] * width + at
                panel[(cell * PANEL_HALVES + row // BIT_ROWS) * LANES32 + row % LANES32] |= (
                    <uint32_t>1 << row % BIT_ROWS // LANES32
                )
        return True


cdef inline void extend_subsequences(
    const words* matches, words* unused, Py_ssize_t first, Py_ssize_t stop, words* grew
) noexcept nogil:
    """Take one more query letter into the rows' longest common subsequences with the query.

    This is a row of the classic table, in differences: `unused` is set at the places where it does
    not step up. The letter may match only from `first` to `stop`, which must never fall.
    """
    cdef words carries[PANEL_HALVES]
    cdef words was
    cdef Py_ssize_t at, half
    for half in range(PANEL_HALVES):
        carries[half] = words(0)
    for at in range(first, stop):
        for half in range(PANEL_HALVES):
            was = unused[PANEL_HALVES * at + half]
            unused[PANEL_HALVES * at + half] = (
                carries[half] | and_not(was, matches[PANEL_HALVES * at + half])
            )
            carries[half] = was & (matches[PANEL_HALVES * at + half] | carries[half])
    for half in range(PANEL_HALVES):
        grew[half] = carries[half]


cdef inline void find_anywhere(
    const words* matches, Py_ssize_t first, Py_ssize_t stop, words* found
) noexcept nogil:
    cdef Py_ssize_t at, half
    cdef words seen
    for half in range(PANEL_HALVES):
        seen = words(0)
        for at in range(first, stop):
            seen = seen | matches[PANEL_HALVES * at + half]
        found[half] = seen
