# Sorting the entries of sparse rows, which are mostly too short for a comparison sort to pay.
cimport cython
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from nearwise._kernels.simd cimport LANES32, as_words, load_words, select, words

cdef enum:
    COUNTED_KEYS = 128  # up to here, counting each key's lower ones is faster
    KEY_DIGIT_BITS = 8
    KEY_DIGITS = 1 << KEY_DIGIT_BITS
    ORDER_ROWS = 2048  # in one task
    ORDER_BYTES = 12  # of room for each key, and for a vector more


cdef inline words count_lower(const int32_t* keys, Py_ssize_t count, words limits) noexcept nogil:
    cdef words lower = words(0)
    cdef Py_ssize_t e
    for e in range(count):
        lower = lower - as_words(words(keys[e]) < limits)
    return lower


cdef void radix_order(int32_t* keys, Py_ssize_t count) noexcept nogil:
    cdef int32_t* order = keys + count
    cdef int32_t* spare = order + count
    cdef int32_t starts[KEY_DIGITS]
    cdef int32_t bits = 0, total, digit
    cdef int shift = 0
    cdef Py_ssize_t e
    for e in range(count):
        order[e] = <int32_t>e
        bits |= keys[e]
    while shift < 32 and bits >> shift:
        memset(starts, 0, sizeof(starts))
        for e in range(count):
            starts[keys[e] >> shift & (KEY_DIGITS - 1)] += 1
        total = 0
        for digit in range(min(bits >> shift, <int32_t>KEY_DIGITS - 1) + 1):
            total += starts[digit]
            starts[digit] = total - starts[digit]
        for e in range(count):
            digit = keys[order[e]] >> shift & (KEY_DIGITS - 1)
            spare[starts[digit]] = order[e]
            starts[digit] += 1
        order, spare = spare, order
        shift += KEY_DIGIT_BITS
    memcpy(keys, order, count * sizeof(int32_t))


cdef void stable_order(int32_t* keys, Py_ssize_t count) noexcept nogil:
    """Replace keys, from 0 to below the largest int32, with their indices in order of key."""
    cdef Py_ssize_t padded = round_up(count, LANES32), v, e, first
    cdef int32_t* ranks = keys + padded
    cdef words own, ties, lower, zero = words(0), one = words(1)
    if count > COUNTED_KEYS:
        radix_order(keys, count)
        return
    for v in range(padded // LANES32):
        own = load_words(keys + v * LANES32)
        first = v * LANES32
        lower = count_lower(keys, first, own + one) + count_lower(
            keys + first + LANES32, count - first - LANES32, own
        )
        for e in range(min(count - first, <Py_ssize_t>LANES32)):  # equal keys keep their order
            ties = select(words(<int32_t>e) < load_words(&LANE_NUMBERS[0]), one, zero)
            lower = lower + select(words(keys[first + e]) < own + ties, one, zero)
        lower.store(ranks + v * LANES32)
    for e in range(count):
        keys[ranks[e]] = <int32_t>e


cdef int32_t[16] LANE_NUMBERS = list(range(16))


cdef inline void gather(
    const stored* items, const int32_t* order, Py_ssize_t count, stored* out
) noexcept nogil:
    cdef Py_ssize_t e
    for e in range(count):
        out[e] = items[order[e]]


@cython.final
@cython.internal
cdef class EntrySorter(Worker):
    cdef const int64_t* starts
    cdef EntryArrays given
    cdef int32_t* columns
    cdef void* values
    cdef Growing memory

    cdef bint advance(self) noexcept nogil:
        cdef Py_ssize_t row, start, count
        cdef int32_t* order
        for row in range(self.task.i0, self.task.i1):
            start = self.starts[row]
            count = self.starts[row + 1] - start
            order = <int32_t*>self.memory.reserve((count + LANES32) * ORDER_BYTES, &self.fault)
            if order == NULL:
                break
            memcpy(order, <const int32_t*>self.given.columns + start, count * sizeof(int32_t))
            stable_order(order, count)
            gather(<const int32_t*>self.given.columns + start, order, count, self.columns + start)
            if self.given.single:
                gather(
                    <const float*>self.given.values + start, order, count,
                    <float*>self.values + start
                )
            else:
                gather(
                    <const double*>self.given.values + start, order, count,
                    <double*>self.values + start
                )
        return True


def sort_entries(Entries given, const int64_t[::1] starts, Entries target):
    """Copy each row's entries in order of column. Both sides have 32-bit columns."""
    cdef Schedule schedule = Schedule.__new__(Schedule)
    cdef EntrySorter sorter = EntrySorter.__new__(EntrySorter)
    sorter.starts = &starts[0]
    sorter.given = given.arrays
    sorter.columns = <int32_t*>target.arrays.columns
    sorter.values = <void*>target.arrays.values
    sorter.memory = Growing()
    schedule.add_range(starts.shape[0] - 1, ORDER_ROWS)
    schedule.run([sorter], None)
