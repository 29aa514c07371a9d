# Putting neighbours in order. Comparing them mispredicts a branch at every other step, so they are
# first ordered by a code that says where their key lies in the range.
cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset
from libcpp.algorithm cimport sort
from libcpp.utility cimport pair

from nearwise._kernels.simd cimport LANES32, as_words, load_words, words

ctypedef pair[double, int64_t] Neighbor  # key and id, ordered by both

cdef enum:
    FEW_NEIGHBORS = 6  # insertion orders so many fastest
    COUNTED_BITS = 7  # up to 2 ** this many, counting each one's lower codes is fastest
    CODE_BITS = 30 - COUNTED_BITS
    DIGIT_BITS = 11  # at most; two digits make a code
    MOST_CODED = 1 << 30  # places have 32 bits


cdef inline void insert(Neighbor* ordered, Py_ssize_t at, Neighbor found) noexcept nogil:
    """Into the first `at`, which move up as needed."""
    while at > 0 and found < ordered[at - 1]:
        ordered[at] = ordered[at - 1]
        at -= 1
    ordered[at] = found


cdef struct Ruler:
    # A neighbour's code is its place from `low` on, by key or else by id.
    double low, scale
    bint by_id


cdef inline int32_t code_of(Ruler* ruler, Neighbor* found) noexcept nogil:
    cdef double value = <double>found.second if ruler.by_id else found.first
    return <int32_t>((value - ruler.low) * ruler.scale)


cdef inline Ruler ruler_for(Neighbor* found, Py_ssize_t count, int bits) noexcept nogil:
    cdef double low = INFINITY, high = -INFINITY
    cdef Py_ssize_t at
    for at in range(count):
        low = min(low, found[at].first)
        high = max(high, found[at].first)
    cdef bint by_id = low == high
    if by_id:
        low = INFINITY
        high = -INFINITY
        for at in range(count):
            low = min(low, <double>found[at].second)
            high = max(high, <double>found[at].second)
    return Ruler(low, ((1 << bits) - 1) / (high - low), by_id)


@cython.final
@cython.internal
cdef class Ranker(Owner):
    cdef Neighbor* spare
    cdef int32_t* codes  # and as many again, for them in another order
    cdef int32_t* starts  # of each value of the low digit, and of the high one

    @staticmethod
    cdef Ranker create(Py_ssize_t most):
        cdef Ranker self = Ranker.__new__(Ranker)
        most = min(most, <Py_ssize_t>MOST_CODED)
        self.spare = <Neighbor*>self.allocate(most * sizeof(Neighbor))
        self.codes = <int32_t*>self.zeros(2 * (most + PADDING) * sizeof(int32_t))
        self.starts = <int32_t*>self.allocate((2 << DIGIT_BITS) * sizeof(int32_t))
        return self

    cdef void order(self, Neighbor* found, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t at
        if count <= FEW_NEIGHBORS:
            for at in range(1, count):
                insert(found, at, found[at])
            return
        cdef bint counted = count <= 1 << COUNTED_BITS
        cdef int digit = 8 if count < 1024 else <int>DIGIT_BITS
        cdef Ruler ruler = ruler_for(found, count, <int>CODE_BITS if counted else 2 * digit)
        if count > MOST_CODED or not 0 < ruler.scale < INFINITY:
            sort(found, found + count)
            return
        for at in range(count):
            self.codes[at] = code_of(&ruler, found + at)
        if counted:
            self.order_by_counting(found, count)
        else:
            self.order_by_digits(found, count, digit)
        self.order_equal_codes(found, count, &ruler)

    cdef inline void order_by_counting(self, Neighbor* found, Py_ssize_t count) noexcept nogil:
        cdef int32_t* codes = self.codes
        cdef int32_t* ranks = codes + count + PADDING
        cdef words first, second, below_first, below_second
        cdef Py_ssize_t at, v
        memcpy(self.spare, found, count * sizeof(Neighbor))
        for at in range(count):
            codes[at] = codes[at] << COUNTED_BITS | <int32_t>at
        for v in range(ceil_div(count, 2 * LANES32)):
            first = load_words(codes + 2 * v * LANES32)
            second = load_words(codes + (2 * v + 1) * LANES32)
            below_first = below_second = words(0)
            for at in range(count):
                below_first = below_first - as_words(words(codes[at]) < first)
                below_second = below_second - as_words(words(codes[at]) < second)
            below_first.store(ranks + 2 * v * LANES32)
            below_second.store(ranks + (2 * v + 1) * LANES32)
        for at in range(count):
            found[ranks[at]] = self.spare[at]

    cdef inline void order_by_digits(
        self, Neighbor* found, Py_ssize_t count, int digit
    ) noexcept nogil:
        """A radix sort."""
        cdef int32_t base = 1 << digit, lower = 0, higher = 0, place
        cdef int32_t* codes = self.codes
        cdef int32_t* high_digits = codes + count
        cdef int32_t* lows = self.starts
        cdef int32_t* highs = lows + base
        cdef Neighbor* spare = self.spare
        cdef Py_ssize_t at
        memset(lows, 0, 2 * base * sizeof(int32_t))
        for at in range(count):
            lows[codes[at] & base - 1] += 1
            highs[codes[at] >> digit] += 1
        for at in range(base):
            lows[at], lower = lower, lower + lows[at]
            highs[at], higher = higher, higher + highs[at]
        for at in range(count):
            place = lows[codes[at] & base - 1]
            lows[codes[at] & base - 1] = place + 1
            high_digits[place] = codes[at] >> digit
            spare[place] = found[at]
        for at in range(count):
            place = highs[high_digits[at]]
            highs[high_digits[at]] = place + 1
            found[place] = spare[at]

    cdef inline void order_equal_codes(
        self, Neighbor* found, Py_ssize_t count, Ruler* ruler
    ) noexcept nogil:
        """They have kept the order that they came in, which is mostly right."""
        cdef Py_ssize_t at = first_disorder(found, 1, count), start
        cdef int32_t code
        while at < count:
            code = code_of(ruler, found + at)
            start = at - 1
            while start > 0 and code_of(ruler, found + start - 1) == code:
                start -= 1
            while at < count and code_of(ruler, found + at) == code:
                at += 1
            self.order(found + start, at - start)
            at = first_disorder(found, at + 1, count)


cdef inline Py_ssize_t first_disorder(
    Neighbor* found, Py_ssize_t at, Py_ssize_t count
) noexcept nogil:
    """The first neighbour from `at` on that belongs before the one before it, or else the end."""
    while at < count and not (  # ties would make short-circuit tests unpredictable
        <int>(found[at].first < found[at - 1].first)
        | <int>(found[at].first <= found[at - 1].first)
        & <int>(found[at].second < found[at - 1].second)
    ):
        at += 1
    return at
