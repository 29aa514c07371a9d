# Numbers the columns that occur in some sparse rows, so that unused columns cost nothing.
cimport cython
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

cdef enum:
    FIRST_TABLE_BITS = 10
    ABSENT = -1


cdef struct Term:
    # A column within one group of rows.
    int64_t column
    int64_t start  # of its postings
    int32_t group, count


@cython.final
@cython.internal
cdef class Vocabulary:
    cdef Growing table_memory, term_memory
    cdef int32_t* table  # open addressing, at most half full
    cdef Term* terms
    cdef Py_ssize_t count
    cdef int bits

    def __cinit__(self):
        self.table_memory = Growing()
        self.term_memory = Growing()

    cdef bint clear(self, Fault* fault) noexcept nogil:
        self.count = 0
        return self.resize(max(self.bits, <int>FIRST_TABLE_BITS), fault)

    cdef bint resize(self, int bits, Fault* fault) noexcept nogil:
        cdef Py_ssize_t slots = <Py_ssize_t>1 << bits, term
        self.table = <int32_t*>self.table_memory.reserve(slots * sizeof(int32_t), fault)
        self.terms = <Term*>self.term_memory.reserve(slots // 2 * sizeof(Term), fault)
        if self.table == NULL or self.terms == NULL:
            return False
        self.bits = bits
        memset(self.table, ABSENT, slots * sizeof(int32_t))
        for term in range(self.count):
            self.slot(self.terms[term].column, self.terms[term].group)[0] = <int32_t>term
        return True

    cdef inline int32_t* slot(self, int64_t column, Py_ssize_t group) noexcept nogil:
        """Where the term's number is, or would be: ABSENT is there if the term is not known."""
        cdef uint64_t golden = 0x9E3779B97F4A7C15ULL, mask = (<uint64_t>1 << self.bits) - 1
        cdef uint64_t at = (<uint64_t>column + <uint64_t>group * golden) * golden >> (64 - self.bits)
        while self.table[at] != ABSENT and (
            self.terms[self.table[at]].column != column or self.terms[self.table[at]].group != group
        ):
            at = (at + 1) & mask
        return self.table + at

    cdef bint add_row(
        self, const EntryArrays* entries, const Span* span, Py_ssize_t group, int32_t* numbers,
        int32_t* places, Fault* fault
    ) noexcept nogil:
        """Count a row's entries. Each gets its term's number, and its place in that term's list."""
        cdef Py_ssize_t at
        cdef int64_t column
        cdef int32_t* slot
        for at in range(span.stop - span.start):
            if 2 * self.count == <Py_ssize_t>1 << self.bits and not self.resize(self.bits + 1, fault):
                return False
            column = column_at(entries, span.start + at)
            slot = self.slot(column, group)
            if slot[0] == ABSENT:
                slot[0] = <int32_t>self.count
                self.terms[self.count] = Term(column, 0, <int32_t>group, 0)
                self.count += 1
            numbers[at] = slot[0]
            places[at] = self.terms[slot[0]].count
            self.terms[slot[0]].count += 1
        return True

    cdef void lay_out(self) noexcept nogil:
        """Put the terms' lists end to end."""
        cdef Py_ssize_t term, start = 0
        for term in range(self.count):
            self.terms[term].start = start
            start += self.terms[term].count
