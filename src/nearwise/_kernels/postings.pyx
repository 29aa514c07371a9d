# An inverted index of sparse rows whose postings carry upper bounds (docs/bounds.md).
#
# Rows are taken as non-negative weights of length 1, and terms in order of rarity. A posting tells
# how much of its row's length lies in commoner terms, and roughly which terms those are.
cimport cython
from libc.math cimport INFINITY, NAN, fabs, sqrt
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset
from libcpp.algorithm cimport sort

from nearwise._kernels.simd cimport LANES32

import numpy as np

cdef enum:
    COMMON_SHARE = 32  # a term in more than one of this many rows is common
    TIERS = 8  # tier t holds the terms in more than one of 2^(t + 1) rows
    SORTED_LIST = 64  # longer lists are sorted, so that a search can stop early
    WEIGHT_STEPS = 32766
    NORM_STEPS = 254
    BUILD_ROWS = 2048
    BUILD_TERMS = 256


cdef struct Weight:
    uint64_t rank  # the term's count, then its number: rare terms sort first
    float weight
    int32_t place


cdef bint is_rarer(const Weight& a, const Weight& b) noexcept nogil:
    return a.rank < b.rank


cdef inline Weight ranked(Term* terms, int32_t number, float weight, int32_t place) noexcept nogil:
    return Weight(<uint64_t>terms[number].count << 32 | <uint64_t>number, weight, place)


cdef inline int signature_bit(uint64_t rank) noexcept nogil:
    return <uint32_t>(<uint32_t>rank * 0x9E3779B9U) >> 27


cdef struct Lengths:
    # weight = magnitude(value) * first * second
    double first, second
    float norm  # of the magnitudes, but 1 for cosine; NaN if float32 cannot square it


cdef inline double magnitude(bint absolute, double value) noexcept nogil:
    """No term of an overlap exceeds the product of two of these."""
    return sqrt(fabs(value)) if absolute else fabs(value)


cdef Lengths row_lengths(Formula formula, const EntryArrays* entries, const Span* span) noexcept nogil:
    cdef bint absolute = formula.step == ABSOLUTE
    cdef double peak = 0, total = 0, first, norm
    cdef Py_ssize_t at
    if span.start == span.stop:
        return Lengths(0, 0, formula.unit_rows)
    for at in range(span.start, span.stop):
        peak = max(peak, fabs(value_at(entries, at)))
    first = 1 / max(magnitude(absolute, peak), FLOAT64.smallest)
    for at in range(span.start, span.stop):
        total += (magnitude(absolute, value_at(entries, at)) * first) ** 2
    norm = 1 if formula.unit_rows else sqrt(total) / first
    return Lengths(first, 1 / sqrt(total), <float>(norm if 1e-15 < norm < 1e15 else NAN))


cdef inline int32_t steps_above(double value, int steps) noexcept nogil:
    """A whole number of steps that is more than `value`, which is at most 1."""
    return <int32_t>(value * steps + 1.01)


cdef inline float remaining_squares(int32_t bounds) noexcept nogil:
    """The squared length of a posting's row in its term and all commoner ones, or more."""
    cdef float weight = (bounds >> 16) * <float>(1.0 / WEIGHT_STEPS)
    cdef int rare = bounds >> 8 & 255, common = bounds & 255
    return weight * weight + (rare * rare + common * common) * <float>(1.0 / NORM_STEPS ** 2)


@cython.final
cdef class Postings:
    """The index of a measure's data rows, in groups between `edges`, or in one if that is None."""
    cdef Vocabulary vocabulary
    cdef Py_ssize_t rows, padded, common_count
    cdef int64_t* offsets  # where each position's term numbers start
    cdef int32_t* numbers
    cdef int32_t* positions  # postings, by term
    cdef int32_t* bounds  # 16 bits of weight, then 8 each for the rare and common remainder
    cdef int32_t* signatures  # a bit for each term of the rare remainder
    cdef int32_t* tails  # tails[tier // 4 * padded + position]: a byte per tier, the length in it
    cdef float* norms
    cdef double least_norm, greatest_norm
    cdef double typical_tails[TIERS]
    cdef list arrays

    def __init__(self, Measure measure, edges, Py_ssize_t threads):
        cdef Py_ssize_t m = measure.data.count, j, tier
        cdef const Span* span
        self.rows = m
        self.padded = round_up(m, 4 * LANES32)
        self.common_count = m // COMMON_SHARE
        self.arrays = []
        self.offsets = <int64_t*>self.new_words(2 * (m + 1))
        for j in range(m):
            span = span_at(measure.data, j)
            self.offsets[j + 1] = self.offsets[j] + span.stop - span.start
        self.numbers = self.new_words(self.offsets[m])
        self.positions = self.new_words(self.offsets[m])
        self.bounds = self.new_words(self.offsets[m])
        self.signatures = self.new_words(self.offsets[m])
        self.tails = self.new_words(TIERS // 4 * self.padded)
        self.norms = <float*>self.new_words(self.padded)
        self.vocabulary = Vocabulary()

        cdef const int64_t[::1] ends = np.array([0, m]) if edges is None else edges
        cdef int32_t[::1] places = np.empty(self.offsets[m] + 1, np.int32)
        self.build(COUNT, m, BUILD_ROWS, measure, &ends[0], &places[0], 1)
        self.vocabulary.lay_out()
        self.build(POST, m, BUILD_ROWS, measure, NULL, &places[0], threads)
        self.build(SORT, self.vocabulary.count, BUILD_TERMS, measure, NULL, NULL, threads)

        self.least_norm = INFINITY
        for j in range(m):
            self.least_norm = min(self.least_norm, self.norms[j] if self.norms[j] >= 0 else 0)
            self.greatest_norm = max(
                self.greatest_norm, self.norms[j] if self.norms[j] >= 0 else INFINITY
            )
        cdef Py_ssize_t sample = min(m, 256)
        for tier in range(TIERS):
            for j in range(sample):
                self.typical_tails[tier] += <double>(
                    self.tails[tier // 4 * self.padded + j * m // sample] >> tier % 4 * 8 & 255
                ) / (NORM_STEPS * sample)

    cdef int32_t* new_words(self, Py_ssize_t count) except NULL:
        """Zeros, with a vector's room to read past the end."""
        cdef int32_t[::1] array = np.zeros(count + LANES32, np.int32)
        self.arrays.append(array)
        return &array[0]

    cdef int build(
        self, Stage stage, Py_ssize_t count, Py_ssize_t task_size, Measure measure,
        const int64_t* ends, int32_t* places, Py_ssize_t threads
    ) except -1:
        cdef Schedule schedule = Schedule.__new__(Schedule)
        cdef Indexer indexer
        cdef list indexers = []
        schedule.add_range(count, task_size)
        for _ in range(schedule.crew(threads)):
            indexer = Indexer.__new__(Indexer)
            indexer.postings = self
            indexer.stage = stage
            indexer.measure = measure
            indexer.entries = (<Entries?>measure.data.entries).arrays
            indexer.ends = ends
            indexer.places = places
            indexer.memory = Growing()
            indexers.append(indexer)
        return schedule.run(indexers, None)


cdef enum Stage:
    COUNT  # on one thread
    POST
    SORT


@cython.final
@cython.internal
cdef class Indexer(Worker):
    cdef Postings postings
    cdef Stage stage
    cdef Measure measure
    cdef EntryArrays entries
    cdef const int64_t* ends
    cdef Py_ssize_t group
    cdef int32_t* places
    cdef Growing memory

    cdef bint advance(self) noexcept nogil:
        cdef Py_ssize_t i
        if self.stage == COUNT and self.task.i0 == 0:
            self.postings.vocabulary.clear(&self.fault)
        for i in range(self.task.i0, self.task.i1):
            if self.fault != NO_FAULT:
                break
            if self.stage == COUNT:
                self.count_row(i)
            elif self.stage == POST:
                self.post_row(i)
            elif self.postings.vocabulary.terms[i].count > SORTED_LIST:
                self.sort_list(self.postings.vocabulary.terms[i])
        return True

    cdef void count_row(self, Py_ssize_t position) noexcept nogil:
        cdef Py_ssize_t offset = self.postings.offsets[position]
        self.group += position == self.ends[self.group + 1]
        self.postings.vocabulary.add_row(
            &self.entries, span_at(self.measure.data, position), self.group,
            self.postings.numbers + offset, self.places + offset, &self.fault
        )

    cdef void post_row(self, Py_ssize_t position) noexcept nogil:
        cdef const Span* span = span_at(self.measure.data, position)
        cdef Py_ssize_t count = span.stop - span.start, offset = self.postings.offsets[position], e
        cdef Lengths lengths = row_lengths(self.measure.formula, &self.entries, span)
        cdef Weight* weights = <Weight*>self.memory.reserve((count + 1) * sizeof(Weight), &self.fault)
        cdef double size
        if weights == NULL:
            return
        self.postings.norms[position] = lengths.norm
        for e in range(count):
            size = magnitude(
                self.measure.formula.step == ABSOLUTE, value_at(&self.entries, span.start + e)
            )
            weights[e] = ranked(
                self.postings.vocabulary.terms, self.postings.numbers[offset + e],
                <float>(size * lengths.first * lengths.second), self.places[offset + e]
            )
        sort_by_rarity(weights, count)
        self.post_weights(position, weights, count)

    cdef void post_weights(self, Py_ssize_t position, Weight* weights, Py_ssize_t count) noexcept nogil:
        """From the commonest term down, so that the sums so far are each term's remainder."""
        cdef double rare = 0, common = 0
        cdef uint32_t signature = 0
        cdef Py_ssize_t e, tier = 0, at
        cdef Term* term
        cdef bint among_common = True
        for e in reversed(range(count)):
            term = self.postings.vocabulary.terms + <uint32_t>weights[e].rank
            while tier < TIERS and term.count <= self.postings.rows >> (tier + 1):
                self.set_tail(position, tier, rare + common)
                tier += 1
            # Among common terms the remainder counts as rare, so that it has a signature.
            if among_common and term.count <= self.postings.common_count:
                among_common = False
                common = rare
                rare = 0
                signature = 0
            at = term.start + weights[e].place
            self.postings.positions[at] = <int32_t>position
            self.postings.signatures[at] = <int32_t>signature
            self.postings.bounds[at] = (
                steps_above(weights[e].weight, WEIGHT_STEPS) << 16
                | steps_above(sqrt(<float>rare), NORM_STEPS) << 8
                | steps_above(sqrt(<float>common), NORM_STEPS)
            )
            rare += <double>weights[e].weight * weights[e].weight
            signature |= <uint32_t>1 << signature_bit(weights[e].rank)
        while tier < TIERS:
            self.set_tail(position, tier, rare + common)
            tier += 1

    cdef inline void set_tail(self, Py_ssize_t position, Py_ssize_t tier, double squares) noexcept nogil:
        cdef int32_t* word = self.postings.tails + tier // 4 * self.postings.padded + position
        word[0] |= <int32_t>(<uint32_t>steps_above(sqrt(squares), NORM_STEPS) << tier % 4 * 8)

    cdef void sort_list(self, Term term) noexcept nogil:
        """A counting sort, by falling remaining length in steps of 1 / SORTED_LIST."""
        cdef int32_t starts[2 * SORTED_LIST]
        cdef int32_t* targets = <int32_t*>self.memory.reserve(8 * <Py_ssize_t>term.count, &self.fault)
        cdef const int32_t* bounds = self.postings.bounds + term.start
        cdef Py_ssize_t p, total = 0
        if targets == NULL:
            return
        memset(starts, 0, sizeof(starts))
        for p in range(term.count):
            targets[p] = <int32_t>(sqrt(remaining_squares(bounds[p])) * SORTED_LIST)
        for p in range(term.count):
            starts[targets[p]] += 1
        for p in reversed(range(2 * SORTED_LIST)):
            total += starts[p]
            starts[p] = <int32_t>(total - starts[p])
        for p in range(term.count):
            starts[targets[p]] += 1
            targets[p] = starts[targets[p]] - 1
        permute(self.postings.positions + term.start, targets, term.count)
        permute(self.postings.bounds + term.start, targets, term.count)
        permute(self.postings.signatures + term.start, targets, term.count)


cdef void permute(int32_t* values, int32_t* targets, Py_ssize_t count) noexcept nogil:
    """`targets` is followed by room for `count` more."""
    cdef Py_ssize_t p
    for p in range(count):
        targets[count + targets[p]] = values[p]
    memcpy(values, targets + count, count * sizeof(int32_t))


cdef void sort_by_rarity(Weight* weights, Py_ssize_t count) noexcept nogil:
    cdef Weight given[32]
    cdef uint64_t ranks[32]
    cdef Py_ssize_t e, other, before
    if count > 32:
        sort(weights, weights + count, is_rarer)
        return
    for e in range(count):
        given[e] = weights[e]
        ranks[e] = weights[e].rank
    for e in range(count):  # ranks differ, and counting the lower ones has no branch to mispredict
        before = 0
        for other in range(count):
            before += <int64_t>ranks[other] < <int64_t>ranks[e]
        weights[before] = given[e]
