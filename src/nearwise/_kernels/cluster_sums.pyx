# The sum of each cluster's rows, kept up to date as rows change cluster.
#
# Every sum carries its rounding errors, so a row that leaves takes away exactly what it brought.
# Rows are summed in parts that do not depend on the number of threads, each part in row order.
cimport cython
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcmp, memcpy

from nearwise._kernels.simd cimport LANES64, doubles, load, prefetch, splat, vabs

import numpy as np

cdef enum:
    PART_ROWS_PER_CLUSTER = 64  # so that adding up the parts is cheap beside filling them
    PART_ROWS = 4096
    MOST_PARTS = 64
    SUM_STEP_ROWS = 4096
    SUM_BATCH_VALUES = 256
    SAME_RUN = 64  # labels compared at once


@cython.final
cdef class DenseSums(Sums):
    cdef Rows rows
    cdef int32_t[::1] counted  # the labels that the sums reflect; -1 at first
    cdef double[:, :, :, ::1] sums  # part, cluster, sum or error, column; then the weight
    cdef int64_t[:, ::1] counts
    cdef Py_ssize_t part_rows

    def __init__(self, Rows rows, weights, Py_ssize_t k):
        cdef Py_ssize_t parts = 1, least = max(PART_ROWS_PER_CLUSTER * k, <Py_ssize_t>PART_ROWS)
        while parts < MOST_PARTS and 2 * parts * least <= rows.count:
            parts *= 2
        Sums.__init__(self, weights, k)
        self.rows = rows
        self.part_rows = ceil_div(rows.count, parts)
        self.counted = np.full(rows.count, -1, np.int32)
        self.sums = np.zeros((parts, k, 2, round_up(rows.columns + 1, LANES64)))
        self.counts = np.zeros((parts, k + CACHE_LINE // 8), np.int64)

    def update(self, const int32_t[::1] labels, Py_ssize_t threads):
        cdef Schedule schedule = Schedule.__new__(Schedule)
        cdef Py_ssize_t k = self.sums.shape[1], width = self.sums.shape[3], row, part, cluster
        cdef Summer summer
        cdef list summers = []
        cdef Py_ssize_t clusters = ceil_div(k, ceil_div(threads, self.sums.shape[0]))
        schedule.add(Task(0, self.rows.count, 0, k, 0), self.part_rows, clusters)
        for _ in range(schedule.crew(threads)):
            summer = Summer.__new__(Summer)
            summer.totals = self
            summer.labels = &labels[0]
            summer.batch_rows = ceil_div(SUM_BATCH_VALUES, width)
            summer.terms = <double*>summer.zeros(summer.batch_rows * width * sizeof(double))
            for row in range(summer.batch_rows):
                summer.terms[row * width + self.rows.columns] = 1
            summers.append(summer)
        schedule.run(summers, None)
        memcpy(&self.counted[0], &labels[0], self.rows.count * sizeof(int32_t))
        self.sizes[:] = 0
        for part in range(self.counts.shape[0]):
            for cluster in range(k):
                self.sizes[cluster] += self.counts[part, cluster]

    cdef bint add_up(self, Py_ssize_t cluster, Py_ssize_t step, double* total) noexcept nogil:
        cdef Py_ssize_t width = self.sums.shape[3], part, f
        cdef const double* sums
        for part in range(self.sums.shape[0]):
            sums = &self.sums[part, cluster, 0, 0]
            for f in range(self.rows.columns + 1 if self.counts[part, cluster] else 0):
                total[f] += sums[f] + sums[width + f]
        return True


@cython.final
@cython.internal
cdef class Summer(Worker):
    """Its task is one part of the rows, and a range of clusters."""
    cdef DenseSums totals
    cdef const int32_t* labels
    cdef double* terms  # for a batch of rows: each, then a 1 and zeros
    cdef Py_ssize_t batch_rows
    cdef int64_t moved[SUM_STEP_ROWS]

    cdef bint advance(self) noexcept nogil:
        cdef Py_ssize_t start = self.task.i0 + self.step * SUM_STEP_ROWS, first = 0, last, at
        cdef Py_ssize_t stop = min(start + SUM_STEP_ROWS, self.task.i1)
        cdef Py_ssize_t count = self.find_moved(start, stop), width = self.totals.sums.shape[3]
        cdef Py_ssize_t part = self.task.i0 // self.totals.part_rows
        for at in range(min(count, self.batch_rows)):
            self.fetch(self.moved[at])
        while first < count:  # in batches, as a row that was just written is slow to load
            last = min(first + self.batch_rows, count)
            for at in range(first, last):
                convert_row(
                    self.totals.rows, self.totals.rows.address(self.moved[at]),
                    self.terms + (at - first) * width
                )
            for at in range(first, last):
                self.fetch(self.moved[min(at + self.batch_rows, count - 1)])
                self.move(self.moved[at], part, self.terms + (at - first) * width)
            first = last
        return stop == self.task.i1

    cdef inline Py_ssize_t find_moved(self, Py_ssize_t row, Py_ssize_t stop) noexcept nogil:
        cdef const int32_t* counted = &self.totals.counted[0]
        cdef const int32_t* labels = self.labels
        cdef Py_ssize_t count = 0, end
        while row < stop:
            end = min(row + SAME_RUN, stop)
            if memcmp(labels + row, counted + row, (end - row) * sizeof(int32_t)) == 0:
                row = end
            while row < end:
                self.moved[count] = row
                count += labels[row] != counted[row]
                row += 1
        return count

    cdef inline void fetch(self, Py_ssize_t row) noexcept nogil:
        self.totals.rows.fetch(row)
        prefetch(&self.totals.weights[row])

    cdef void move(self, Py_ssize_t row, Py_ssize_t part, const double* terms) noexcept nogil:
        cdef Py_ssize_t old = self.totals.counted[row], new = self.labels[row]
        cdef double weight = self.totals.weights[row]
        if weight and self.task.j0 <= old < self.task.j1:
            self.add(-weight, terms, &self.totals.sums[part, old, 0, 0])
            self.totals.counts[part, old] -= 1
        if weight and self.task.j0 <= new < self.task.j1:
            self.add(weight, terms, &self.totals.sums[part, new, 0, 0])
            self.totals.counts[part, new] += 1

    cdef inline void add(self, double weight, const double* terms, double* sums) noexcept nogil:
        cdef Py_ssize_t width = self.totals.sums.shape[3], f = 0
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
