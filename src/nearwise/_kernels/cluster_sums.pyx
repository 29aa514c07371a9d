# The sum of each cluster's rows, kept up to date as rows change cluster.
#
# Every sum carries its rounding errors, so a row that leaves takes away what it brought.
# Rows are summed in parts that do not depend on the number of threads, each part in row order.
cimport cython
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcmp, memcpy, memset

from nearwise._kernels.simd cimport LANES64, doubles, load, prefetch, splat, vabs

import numpy as np

cdef enum:
    PART_ROWS_PER_CLUSTER = 64  # so that adding up the parts is cheap beside filling them
    PART_ROWS = 4096
    MOST_PARTS = 64
    SUM_STEP_ROWS = 4096
    SUM_STEP_VALUES = 1 << 20
    SUM_BATCH_VALUES = 256
    SAME_RUN = 64  # labels compared at once

# The errors are themselves rounded, by about eps^2 of the largest sum so far. A sum that has fallen
# below this share of that is made afresh, long before its digits are at risk.
cdef double WORN_SHARE = 2.0 ** -30


@cython.final
cdef class ClusterSums:
    """Of dense or sparse rows. `members` counts each cluster's rows of positive weight."""
    cdef Rows rows
    cdef Py_ssize_t columns
    cdef const double[::1] weights
    cdef int32_t[::1] counted  # the labels that the sums reflect; -1 at first
    cdef double[:, :, :, ::1] sums  # part, cluster, sum or error, column; then the weight
    cdef int64_t[:, ::1] counts
    cdef double[:, ::1] peaks  # by cluster: the largest sum of any column so far, and of weights
    cdef Py_ssize_t part_rows, step_rows
    cdef int64_t[::1] sizes
    cdef readonly object members

    def __init__(self, Rows rows, Py_ssize_t columns, weights, Py_ssize_t k):
        cdef Py_ssize_t n = len(weights), parts = 1
        cdef Py_ssize_t values = columns if rows.entries is None else rows.row_entries + 1
        cdef Py_ssize_t least = PART_ROWS_PER_CLUSTER * k * columns // values
        least = max(least, <Py_ssize_t>PART_ROWS)
        while parts < MOST_PARTS and 2 * parts * least <= n:
            parts *= 2
        self.rows = rows
        self.columns = columns
        self.weights = weights
        self.part_rows = ceil_div(n, parts)
        self.step_rows = min(ceil_div(SUM_STEP_VALUES, values), <Py_ssize_t>SUM_STEP_ROWS)
        self.counted = np.full(n, -1, np.int32)
        self.sums = np.zeros((parts, k, 2, round_up(columns + 1, LANES64)))
        self.counts = np.zeros((parts, k + CACHE_LINE // 8), np.int64)
        self.peaks = np.zeros((k, 2))
        self.sizes = self.members = np.zeros(k, np.int64)

    def update(self, const int32_t[::1] labels, Py_ssize_t threads):
        cdef Schedule schedule = Schedule.__new__(Schedule)
        cdef Py_ssize_t n = labels.shape[0], k = self.sums.shape[1], part, cluster
        cdef Py_ssize_t clusters = ceil_div(k, ceil_div(threads, self.sums.shape[0]))
        cdef Summer summer
        cdef list summers = []
        schedule.add(Task(0, n, 0, k, 0), self.part_rows, clusters)
        for _ in range(schedule.crew(threads)):
            summer = (DenseSummer if self.rows.entries is None else SparseSummer)(self)
            summer.labels = &labels[0]
            summers.append(summer)
        schedule.run(summers, None)
        memcpy(&self.counted[0], &labels[0], n * sizeof(int32_t))
        self.sizes[:] = 0
        for part in range(self.counts.shape[0]):
            for cluster in range(k):
                self.sizes[cluster] += self.counts[part, cluster]

    cdef void add_parts(self, Py_ssize_t cluster, double* total) noexcept nogil:
        """The columns' sums, then the weight."""
        cdef Py_ssize_t width = self.sums.shape[3], part, f
        cdef const double* sums
        memset(total, 0, width * sizeof(double))
        for part in range(self.sums.shape[0]):
            sums = &self.sums[part, cluster, 0, 0]
            for f in range(width if self.counts[part, cluster] else 0):
                total[f] += sums[f] + sums[width + f]

    cdef bint is_worn(self, Py_ssize_t cluster, const double* total) noexcept nogil:
        """Whether far larger rows or weights have passed through this total."""
        cdef double size = magnitudes(total, self.columns).peak, weight = total[self.columns]
        cdef double* peaks = &self.peaks[cluster, 0]
        peaks[0] = max(peaks[0], size)
        peaks[1] = max(peaks[1], weight)
        return size < WORN_SHARE * peaks[0] or weight < WORN_SHARE * peaks[1]

    cdef int renew(self, list clusters, Py_ssize_t threads) except -1:
        labels = np.array(self.counted)
        np.asarray(self.counted)[np.isin(labels, clusters)] = -1
        np.asarray(self.sums)[:, clusters] = 0
        np.asarray(self.counts)[:, clusters] = 0
        np.asarray(self.peaks)[clusters] = 0
        self.update(labels, threads)
        return 0


@cython.internal
cdef class Summer(Worker):
    """Its task is one part of the rows, and a range of clusters."""
    cdef ClusterSums totals
    cdef const int32_t* labels
    cdef Py_ssize_t part, width
    cdef int64_t moved[SUM_STEP_ROWS]

    def __cinit__(self, ClusterSums totals):
        self.totals = totals
        self.width = totals.sums.shape[3]

    cdef bint advance(self) noexcept nogil:
        cdef Py_ssize_t start = self.task.i0 + self.step * self.totals.step_rows
        cdef Py_ssize_t stop = min(start + self.totals.step_rows, self.task.i1)
        self.part = self.task.i0 // self.totals.part_rows
        self.move_all(self.find_moved(start, stop))
        return stop == self.task.i1

    cdef void move_all(self, Py_ssize_t count) noexcept nogil:
        pass

    @cython.final
    cdef inline Py_ssize_t find_moved(self, Py_ssize_t row, Py_ssize_t stop) noexcept nogil:
        cdef const int32_t* counted = &self.totals.counted[0]
        cdef const int32_t* labels = self.labels
        cdef Py_ssize_t count = 0, end
        cdef size_t first = self.task.j0, clusters = self.task.j1 - first
        while row < stop:
            end = min(row + SAME_RUN, stop)
            if memcmp(labels + row, counted + row, (end - row) * sizeof(int32_t)) == 0:
                row = end
            while row < end:
                self.moved[count] = row
                count += <int>(labels[row] != counted[row]) & (
                    <int>(labels[row] - first < clusters) | <int>(counted[row] - first < clusters)
                )
                row += 1
        return count

    @cython.final
    cdef inline double* tally(self, Py_ssize_t cluster, int change, double weight) noexcept nogil:
        """Count a row in or out. Returns the sums that it changes, or NULL if none of these."""
        if not (weight and self.task.j0 <= cluster < self.task.j1):
            return NULL
        self.totals.counts[self.part, cluster] += change
        return &self.totals.sums[self.part, cluster, 0, 0]


@cython.final
@cython.internal
cdef class SparseSummer(Summer):
    cdef EntryArrays entries

    def __cinit__(self, ClusterSums totals):
        self.entries = (<Entries?>totals.rows.entries).arrays

    cdef void move_all(self, Py_ssize_t count) noexcept nogil:
        cdef int64_t row
        cdef double weight
        for row in self.moved[:count]:
            weight = self.totals.weights[row]
            self.add(-weight, row, self.tally(self.totals.counted[row], -1, weight))
            self.add(weight, row, self.tally(self.labels[row], 1, weight))

    cdef inline void add(self, double weight, Py_ssize_t row, double* sums) noexcept nogil:
        cdef EntryArrays entries = self.entries
        cdef const Span* span = span_at(self.totals.rows, row)
        cdef Py_ssize_t at, width = self.width
        cdef double term
        if sums == NULL:
            return
        add_with_error(sums + self.totals.columns, width, weight)
        for at in range(span.start, span.stop):
            term = weight * value_at(&entries, at)
            add_with_error(sums + column_at(&entries, at), width, term)


cdef inline void add_with_error(double* total, Py_ssize_t width, double term) noexcept nogil:
    total[width] += addition_error(total[0], term)
    total[0] += term


@cython.final
@cython.internal
cdef class DenseSummer(Summer):
    cdef Rows rows
    cdef double* terms  # for a batch of rows: each, then a 1 and zeros
    cdef Py_ssize_t batch_rows

    def __cinit__(self, ClusterSums totals):
        cdef Py_ssize_t row
        self.rows = totals.rows
        self.batch_rows = ceil_div(SUM_BATCH_VALUES, self.width)
        self.terms = <double*>self.zeros(self.batch_rows * self.width * sizeof(double))
        for row in range(self.batch_rows):
            self.terms[row * self.width + totals.columns] = 1

    cdef void move_all(self, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t first = 0, last, at
        for at in range(min(count, self.batch_rows)):
            self.fetch(self.moved[at])
        while first < count:  # in batches, as a row that was just written is slow to load
            last = min(first + self.batch_rows, count)
            for at in range(first, last):
                convert_row(
                    self.rows, self.rows.address(self.moved[at]),
                    self.terms + (at - first) * self.width
                )
            for at in range(first, last):
                self.fetch(self.moved[min(at + self.batch_rows, count - 1)])
                self.move(self.moved[at], self.terms + (at - first) * self.width)
            first = last

    cdef inline void fetch(self, Py_ssize_t row) noexcept nogil:
        self.rows.fetch(row)
        prefetch(&self.totals.weights[row])

    cdef void move(self, Py_ssize_t row, const double* terms) noexcept nogil:
        cdef double weight = self.totals.weights[row]
        self.add(-weight, terms, self.tally(self.totals.counted[row], -1, weight))
        self.add(weight, terms, self.tally(self.labels[row], 1, weight))

    cdef inline void add(self, double weight, const double* terms, double* sums) noexcept nogil:
        cdef Py_ssize_t width = 0 if sums == NULL else self.width, f = 0
        cdef doubles term, before, after, taken, error
        while f < width:  # Knuth's two-sum
            term = splat(weight) * load(terms + f)
            before = load(sums + f)
            after = before + term
            taken = after - before
            after.store(sums + f)
            error = (before - (after - taken)) + (term - taken)
            if (splat(<double>0) < vabs(error)).mask():  # seldom, for float32 values
                (load(sums + width + f) + error).store(sums + width + f)
            f += LANES64
