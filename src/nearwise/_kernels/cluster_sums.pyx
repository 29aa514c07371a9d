# The sum of each cluster's rows, kept up to date as rows change cluster.
#
# Every sum carries its rounding errors, so a row that leaves takes away exactly what it brought.
# Rows are summed in parts that do not depend on the number of threads, each part in row order.
cimport cython
from libc.stdint cimport int32_t, int64_t

from nearwise._kernels.simd cimport real

import numpy as np

cdef enum:
    PART_ROWS_PER_CLUSTER = 64  # so that adding up the parts is cheap beside filling them
    PART_ROWS = 4096
    MOST_PARTS = 64
    SUM_STEP_ROWS = 1024


cdef inline void add_exactly(
    const real* row, Py_ssize_t d, double weight, double* sums, double* errors
) noexcept nogil:
    cdef Py_ssize_t f
    cdef double term, total
    for f in range(d):
        term = weight * row[f]
        total = sums[f]
        errors[f] += addition_error(total, term)
        sums[f] = total + term


@cython.final
cdef class ClusterSums:
    """`weights` may be None. `members` counts each cluster's rows of positive weight."""
    cdef Rows rows
    cdef const double[::1] weights
    cdef int32_t[::1] counted  # the labels that the sums reflect; -1 at first
    cdef double[:, :, :, ::1] sums  # part, cluster, sum or error, column; then the weight
    cdef int64_t[:, ::1] counts
    cdef Py_ssize_t part_rows

    def __init__(self, Rows rows, weights, Py_ssize_t k):
        cdef Py_ssize_t parts = 1, least = max(PART_ROWS_PER_CLUSTER * k, <Py_ssize_t>PART_ROWS)
        while parts < MOST_PARTS and 2 * parts * least <= rows.count:
            parts *= 2
        self.rows = rows
        self.weights = weights
        self.part_rows = ceil_div(rows.count, parts)
        self.counted = np.full(rows.count, -1, np.int32)
        self.sums = np.zeros((parts, k, 2, rows.columns + 1))
        self.counts = np.zeros((parts, k + CACHE_LINE // 8), np.int64)

    @property
    def members(self):
        return np.sum(self.counts, axis=0)[:self.sums.shape[1]]

    def update(self, const int32_t[::1] labels, Py_ssize_t threads):
        cdef Schedule schedule = Schedule.__new__(Schedule)
        cdef Py_ssize_t k = self.sums.shape[1]
        cdef Summer summer
        cdef list summers = []
        cdef Py_ssize_t clusters = ceil_div(k, ceil_div(threads, self.sums.shape[0]))
        schedule.add(Task(0, self.rows.count, 0, k, 0), self.part_rows, clusters)
        for _ in range(schedule.crew(threads)):
            summer = Summer.__new__(Summer)
            summer.totals = self
            summer.labels = &labels[0]
            summer.buffer = <double*>summer.allocate(self.rows.columns * sizeof(double))
            summers.append(summer)
        schedule.run(summers, None)
        np.copyto(np.asarray(self.counted), labels)

    def write_means(self, real[:, ::1] centres):
        """Leaves the centres of empty clusters as they are."""
        cdef const int64_t[::1] members = self.members
        cdef double[::1] total = np.empty(self.rows.columns + 1)
        cdef Py_ssize_t d = self.rows.columns, cluster, part, f
        with nogil:
            for cluster in range(members.shape[0]):
                total[:] = 0
                for part in range(self.sums.shape[0]):
                    for f in range(d + 1 if self.counts[part, cluster] else 0):
                        total[f] += self.sums[part, cluster, 0, f] + self.sums[part, cluster, 1, f]
                for f in range(d if members[cluster] else 0):
                    centres[cluster, f] = <real>(total[f] / total[d])


@cython.final
@cython.internal
cdef class Summer(Worker):
    """Its task is one part of the rows, and a range of clusters."""
    cdef ClusterSums totals
    cdef const int32_t* labels
    cdef double* buffer
    cdef int64_t moved[SUM_STEP_ROWS]

    cdef bint advance(self) noexcept nogil:
        cdef Py_ssize_t start = self.task.i0 + self.step * SUM_STEP_ROWS, count = 0, row, at
        cdef Py_ssize_t stop = min(start + SUM_STEP_ROWS, self.task.i1)
        cdef Py_ssize_t part = self.task.i0 // self.totals.part_rows
        cdef const int32_t* counted = &self.totals.counted[0]
        for row in range(start, stop):
            self.moved[count] = row
            count += self.labels[row] != counted[row]
        for at in range(count):
            row = self.moved[at]
            self.totals.rows.fetch(self.moved[min(at + 4, count - 1)])
            self.add(row, part, counted[row], -1)
            self.add(row, part, self.labels[row], 1)
        return stop == self.task.i1

    cdef inline void add(
        self, Py_ssize_t row, Py_ssize_t part, Py_ssize_t cluster, int sign
    ) noexcept nogil:
        cdef Py_ssize_t d = self.totals.rows.columns
        cdef double weight = 1 if self.totals.weights is None else self.totals.weights[row]
        if weight == 0 or not self.task.j0 <= cluster < self.task.j1:
            return
        cdef double* sums = &self.totals.sums[part, cluster, 0, 0]
        cdef double* errors = sums + d + 1
        if self.totals.rows.kind == c"f":
            add_exactly(<const float*>self.totals.rows.address(row), d, sign * weight, sums, errors)
        else:
            add_exactly(
                read_row(self.totals.rows, row, self.buffer), d, sign * weight, sums, errors
            )
        add_exactly(&weight, 1, sign, sums + d, errors + d)
        self.totals.counts[part, cluster] += sign
