# Numbers the columns that occur in some sparse rows, so that unused columns cost nothing.
cimport cython
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

cdef enum:
    FIRST_TABLE_BITS = 10
    ABSENT = -1


cdef struct Term:
    # A column within one group of rows: where its postings start, and their number.
    int32_t start, count


cdef struct Slot:
    int64_t column
    int32_t group, number


@cython.final
@cython.internal
cdef class Vocabulary:
    cdef Growing table_memory, term_memory
    cdef Slot* table  # open addressing, at most half full; NULL if a column is its own number
    cdef Term* terms
    cdef Py_ssize_t count
    cdef int bits

    def __cinit__(self):
        self.table_memory = Growing()
        self.term_memory = Growing()

    cdef bint clear(self, Py_ssize_t width, Py_ssize_t entries, Fault* fault) noexcept nogil:
        """Start anew, for so many entries. Pass them as 0 if there is more than one group."""
        self.table = NULL
        self.count = 0
        if width > entries:
            return self.resize(max(self.bits, <int>FIRST_TABLE_BITS), fault)
        self.terms = <Term*>self.term_memory.reserve(width * sizeof(Term), fault)
        if self.terms == NULL:
            return False
        memset(self.terms, 0, width * sizeof(Term))
        self.count = width
        return True

    cdef bint resize(self, int bits, Fault* fault) noexcept nogil:
        cdef Py_ssize_t slots = <Py_ssize_t>1 << bits, kept = 0, at
        cdef Slot* table = <Slot*>self.table_memory.reserve(
            (slots + self.count) * sizeof(Slot), fault
        )
        self.terms = <Term*>self.term_memory.reserve(slots // 2 * sizeof(Term), fault)
        if table == NULL or self.terms == NULL:
            return False
        for at in range(slots // 2 if self.count else 0):  # set the old table aside
            if table[at].number != ABSENT:
                table[slots + kept] = table[at]
                kept += 1
        self.table = table
        self.bits = bits
        memset(table, ABSENT, slots * sizeof(Slot))
        for at in range(slots, slots + kept):
            self.slot(table[at].column, table[at].group)[0] = table[at]
        return True

    cdef inline Slot* slot(self, int64_t column, Py_ssize_t group) noexcept nogil:
        """Where the term is, or would be."""
        cdef uint64_t golden = 0x9E3779B97F4A7C15ULL, mask = (<uint64_t>1 << self.bits) - 1
        cdef uint64_t at = (
            <uint64_t>column + <uint64_t>group * golden
        ) * golden >> (64 - self.bits)
        while self.table[at].number != ABSENT and (
            self.table[at].column != column or self.table[at].group != group
        ):
            at = (at + 1) & mask
        return self.table + at

    cdef inline int32_t find(self, int64_t column, Py_ssize_t group) noexcept nogil:
        """The term's number, or ABSENT."""
        if self.table != NULL:
            return self.slot(column, group).number
        return <int32_t>column if self.terms[column].count else <int32_t>ABSENT

    cdef inline bint add(
        self, int64_t column, Py_ssize_t group, int32_t* number, int32_t* place, Fault* fault
    ) noexcept nogil:
        """Count an entry. It gets its term's number, and its place in that term's list."""
        cdef int32_t term = <int32_t>column
        if self.table != NULL:
            term = self.enter(column, group, fault)
        if term == ABSENT:
            return False
        number[0] = term
        place[0] = self.terms[term].count
        self.terms[term].count += 1
        return True

    cdef inline int32_t enter(self, int64_t column, Py_ssize_t group, Fault* fault) noexcept nogil:
        if 2 * self.count == <Py_ssize_t>1 << self.bits and not self.resize(self.bits + 1, fault):
            return ABSENT
        cdef Slot* slot = self.slot(column, group)
        if slot.number == ABSENT:
            slot[0] = Slot(column, <int32_t>group, <int32_t>self.count)
            self.terms[self.count] = Term(0, 0)
            self.count += 1
        return slot.number

    cdef void lay_out(self) noexcept nogil:
        """Put the terms' lists end to end."""
        cdef Py_ssize_t term
        cdef int32_t start = 0
        for term in range(self.count):
            self.terms[term].start = start
            start += self.terms[term].count
