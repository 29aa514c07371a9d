# An inverted index of sparse rows whose postings carry upper bounds (docs/bounds.md).
#
# Rows are taken as non-negative weights of length 1, and terms in order of rarity. A posting tells
# how much of its row's length lies in commoner terms, and roughly which terms those are.
cimport cython
from libc.math cimport INFINITY, NAN, fabs, sqrt, sqrtf
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memcpy, memset

from nearwise._kernels.simd cimport LANES32, prefetch

import numpy as np

cdef enum:
    COMMON_SHARE = 32  # a term in more than one of this many rows is common
    SHORT_ROW = 16  # entries that a signature can still tell apart
    TIERS = 8  # tier t holds the terms in more than one of 2^(t + 1) rows
    SORTED_LIST = 64  # longer lists are sorted, so that a search can stop early
    WEIGHT_STEPS = 32766
    NORM_STEPS = 254
    SKETCH_KEYS = 1 << 15
    BUILD_ROWS = 2048
    BUILD_TERMS = 256


cdef struct Weight:
    Term term
    int32_t number
    float weight
    float square  # these two for queries only
    int32_t signature


cdef inline int32_t signature_of(int32_t number) noexcept nogil:
    """One bit in each half: a Bloom filter, which short rows leave mostly empty."""
    cdef uint32_t mixed = <uint32_t>number * 0x9E3779B9U
    return <int32_t>(<uint32_t>1 << (mixed >> 28) | <uint32_t>1 << (16 + (mixed >> 24 & 15)))


cdef inline Py_ssize_t sketch_key(int32_t number) noexcept nogil:
    return number & (SKETCH_KEYS - 1)


cdef struct Lengths:
    # weight = magnitude * first * second
    double first, second
    float norm  # of the magnitudes, but 1 for cosine; NaN if float32 cannot square it


cdef inline double magnitude_at(const EntryArrays* entries, Py_ssize_t at) noexcept nogil:
    """No term of an overlap exceeds the product of two of these."""
    cdef double size = fabs(value_at(entries, at))
    return sqrt(size) if entries.step == ABSOLUTE else size


cdef Lengths row_lengths(
    Formula formula, const EntryArrays* entries, const Span* span
) noexcept nogil:
    cdef double peak = 0, total = 0, first, norm
    cdef Py_ssize_t at
    if span.start == span.stop:
        return Lengths(0, 0, formula.unit_rows)
    if formula.unit_rows and formula.coefficient is None and span.size > 0:
        return Lengths(span.size, 1, 1)
    for at in range(span.start, span.stop):
        peak = max(peak, magnitude_at(entries, at))
    first = 1 / max(peak, FLOAT64.smallest)
    for at in range(span.start, span.stop):
        total += (magnitude_at(entries, at) * first) ** 2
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
    cdef int32_t* offsets  # where each position's sketch starts
    cdef int32_t* sketches  # for each entry of a row, 16 bits of weight and then its term's key
    # A term's list is three arrays in a row: positions; bounds, which are 16 bits of weight and 8
    # each for the rare and common remainder; and signatures, of the rare remainder's terms.
    cdef int32_t* lists
    cdef int32_t* tails  # tails[tier // 4 * padded + position]: a byte per tier, the length in it
    cdef float* norms
    cdef bint short_rows
    cdef double least_norm, greatest_norm
    cdef double typical_tails[TIERS]
    cdef object storage

    def __init__(self, Measure measure, edges, Py_ssize_t threads):
        cdef Py_ssize_t m = measure.data.count, j, tier
        cdef const Span* span
        self.rows = m
        self.padded = round_up(m, 4 * LANES32)
        self.common_count = m // COMMON_SHARE
        cdef Py_ssize_t entries = 0
        for j in range(m):
            span = span_at(measure.data, j)
            entries += span.stop - span.start
        self.short_rows = entries <= SHORT_ROW * m
        # One block, for which NumPy asks for huge pages: a search is bound by address translation.
        cdef int32_t[::1] storage = np.empty(4 * (entries + self.padded + LANES32), np.int32)
        self.storage = storage
        self.tails = &storage[0]
        self.norms = <float*>(self.tails + TIERS // 4 * self.padded)
        self.offsets = <int32_t*>(self.norms + self.padded)
        self.lists = self.offsets + self.padded + 1
        self.sketches = self.lists + 3 * entries
        memset(self.tails, 0, 4 * self.padded * sizeof(int32_t))
        self.vocabulary = Vocabulary()

        cdef const int64_t[::1] ends = np.array([0, m]) if edges is None else edges
        cdef int32_t[::1] places = np.empty(entries + 1, np.int32)
        cdef Fault fault = NO_FAULT
        cdef Py_ssize_t width = (<Entries?>measure.data.entries).arrays.width
        if not self.vocabulary.clear(width, entries if ends.shape[0] == 2 else 0, &fault):
            raise MemoryError("nearwise ran out of memory")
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

    cdef inline int32_t* list_of(self, Term term) noexcept nogil:
        return self.lists + 3 * <Py_ssize_t>term.start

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
            indexer.entries = (<Entries?>measure.data.entries).under(measure.formula)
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
        for i in range(self.task.i0, self.task.i1):
            if self.fault != NO_FAULT:
                break
            if self.stage == COUNT:
                self.count_row(i)
            elif self.stage == POST:
                self.post_row(i)
            elif self.postings.vocabulary.terms[i].count > 1:
                self.sort_list(self.postings.vocabulary.terms[i])
        return True

    cdef void count_row(self, Py_ssize_t position) noexcept nogil:
        """Leaves term numbers where the sketch will be."""
        cdef const Span* span = span_at(self.measure.data, position)
        cdef Py_ssize_t offset = self.postings.offsets[position], e
        self.postings.offsets[position + 1] = <int32_t>(offset + span.stop - span.start)
        self.group += position == self.ends[self.group + 1]
        for e in range(span.stop - span.start):
            if not self.postings.vocabulary.add(
                column_at(&self.entries, span.start + e), self.group,
                self.postings.sketches + offset + e, self.places + offset + e, &self.fault
            ):
                return

    cdef void post_row(self, Py_ssize_t position) noexcept nogil:
        cdef const Span* span = span_at(self.measure.data, position)
        cdef Py_ssize_t count = span.stop - span.start, offset = self.postings.offsets[position], e
        cdef Lengths lengths = row_lengths(self.measure.formula, &self.entries, span)
        cdef Weight* weights = reserve_weights(self.memory, count, &self.fault)
        cdef int32_t* sketch = self.postings.sketches + offset
        if weights == NULL:
            return
        self.postings.norms[position] = lengths.norm
        for e in range(count):
            weights[e] = Weight(
                self.postings.vocabulary.terms[sketch[e]], sketch[e],
                <float>(
                    magnitude_at(&self.entries, span.start + e) * lengths.first * lengths.second
                ),
                0, 0,
            )
            weights[e].term.start += self.places[offset + e]  # this entry's own posting
            prefetch(self.postings.list_of(weights[e].term))
            sketch[e] = steps_above(weights[e].weight, WEIGHT_STEPS) << 16 | sketch_key(sketch[e])
        self.post_weights(position, by_rarity(weights, count), count)

    cdef void post_weights(
        self, Py_ssize_t position, Weight* weights, Py_ssize_t count
    ) noexcept nogil:
        """From the commonest term down, so that the sums so far are each term's remainder."""
        cdef double rare = 0, common = 0
        cdef int32_t signature = 0
        cdef Py_ssize_t e, tier = 0
        cdef Term term
        cdef int32_t* posting
        cdef bint among_common = True
        for e in reversed(range(count)):
            term = weights[e].term
            while tier < TIERS and term.count <= self.postings.rows >> (tier + 1):
                self.set_tail(position, tier, rare + common)
                tier += 1
            # Among common terms the remainder counts as rare, so that it has a signature.
            if among_common and term.count <= self.postings.common_count:
                among_common = False
                common = rare
                rare = 0
                signature = 0
            posting = self.postings.list_of(term)  # side by side for now: one cache miss, not three
            posting[0] = <int32_t>position
            posting[2] = signature
            posting[1] = (
                steps_above(weights[e].weight, WEIGHT_STEPS) << 16
                | steps_above(sqrtf(<float>rare), NORM_STEPS) << 8
                | steps_above(sqrtf(<float>common), NORM_STEPS)
            )
            rare += <double>weights[e].weight * weights[e].weight
            signature |= signature_of(weights[e].number)
        while tier < TIERS:
            self.set_tail(position, tier, rare + common)
            tier += 1

    cdef inline void set_tail(
        self, Py_ssize_t position, Py_ssize_t tier, double squares
    ) noexcept nogil:
        cdef int32_t* word = self.postings.tails + tier // 4 * self.postings.padded + position
        word[0] |= <int32_t>(
            <uint32_t>steps_above(sqrtf(<float>squares), NORM_STEPS) << tier % 4 * 8
        )

    cdef void sort_list(self, Term term) noexcept nogil:
        """Part the postings into three arrays, long ones by falling remaining length."""
        cdef Py_ssize_t count = term.count, p
        cdef int32_t* postings = self.postings.list_of(term)
        cdef int32_t* given = <int32_t*>self.memory.reserve(
            4 * count * sizeof(int32_t), &self.fault
        )
        if given == NULL:
            return
        cdef int32_t* targets = given + 3 * count
        memcpy(given, postings, 3 * count * sizeof(int32_t))
        if count > SORTED_LIST:
            rank_by_remainder(given, count, targets)
        for p in range(count):
            if count <= SORTED_LIST:
                targets[p] = <int32_t>p
            postings[targets[p]] = given[3 * p]
            postings[count + targets[p]] = given[3 * p + 1]
            postings[2 * count + targets[p]] = given[3 * p + 2]


cdef void rank_by_remainder(
    const int32_t* postings, Py_ssize_t count, int32_t* ranks
) noexcept nogil:
    """A counting sort, in steps of 1 / SORTED_LIST."""
    cdef int32_t starts[SORTED_LIST + 4]
    cdef Py_ssize_t p, total = 0
    memset(starts, 0, sizeof(starts))
    for p in range(count):
        ranks[p] = <int32_t>(sqrtf(remaining_squares(postings[3 * p + 1])) * SORTED_LIST)
    for p in range(count):
        starts[ranks[p]] += 1
    for p in reversed(range(SORTED_LIST + 4)):
        total += starts[p]
        starts[p] = <int32_t>(total - starts[p])
    for p in range(count):
        starts[ranks[p]] += 1
        ranks[p] = starts[ranks[p]] - 1


cdef inline Weight* reserve_weights(Growing memory, Py_ssize_t count, Fault* fault) noexcept nogil:
    """With the room that `by_rarity` needs."""
    return <Weight*>memory.reserve((count + LANES32) * (2 * sizeof(Weight) + ORDER_BYTES), fault)


cdef Weight* by_rarity(Weight* weights, Py_ssize_t count) noexcept nogil:
    """A sorted copy. Equally rare terms stay in column order, so all rows agree on the order."""
    cdef int32_t* order = <int32_t*>(weights + 2 * count)
    cdef Py_ssize_t e
    for e in range(count):
        order[e] = weights[e].term.count
    stable_order(order, count)
    for e in range(count):
        weights[count + e] = weights[order[e]]
    return weights + count
