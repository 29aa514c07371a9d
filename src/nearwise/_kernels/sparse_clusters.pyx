# k-means' two steps for sparse rows and dense centres.
cimport cython
from libc.float cimport DBL_EPSILON, FLT_EPSILON
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t

from nearwise._kernels.simd cimport (
    LANES64, doubles, fma, load, prefetch, real, reduce_min, select, splat, vmax, vmin
)

import numpy as np

cpdef enum:
    # How far a row's label and distance can be trusted.
    CERTAIN = 0
    ROUNDED = 1  # a search may prefer an equally near centre, or give the distance more digits
    CANCELLED = 2  # another centre may be much nearer


cdef enum:
    CENTRE_VECTORS = 4  # summed in one pass over a row
    CENTRE_BLOCK = CENTRE_VECTORS * LANES64
    SPARSE_STEP_WORK = 1 << 20  # entries times centres
    SPARSE_SUM_ROWS = 256
    TABLE_TASK_VALUES = 1 << 15

cdef double TOLERATED_ERROR = 1e-12  # of a square
cdef double[8] LANE_PLACES = [0, 1, 2, 3, 4, 5, 6, 7]


cdef struct Csr:
    const int64_t* starts
    const void* columns
    const void* values
    bint wide, single  # 64-bit columns; float32 values


@cython.final
cdef class CsrRows:
    """Holds the arrays of a tidy CSR matrix."""
    cdef Csr csr
    cdef Py_ssize_t count
    cdef Rows starts, columns, values

    def __init__(self, matrix):
        self.starts = Rows(matrix.indptr.astype(np.int64)[None])
        self.columns = Rows(matrix.indices[None])
        self.values = Rows(matrix.data[None])
        self.count = self.starts.columns - 1
        self.csr = Csr(
            <const int64_t*>self.starts.view.buf, self.columns.view.buf, self.values.view.buf,
            self.columns.view.itemsize == 8, self.values.view.itemsize == 4
        )


cdef inline int64_t csr_column(Csr csr, Py_ssize_t at) noexcept nogil:
    return (<const int64_t*>csr.columns)[at] if csr.wide else (<const int32_t*>csr.columns)[at]


@cython.final
cdef class SparseAssignment:
    """Labels from |x|^2 + |c|^2 - 2 x.c in float64, with each row's `distances` and `doubts`.

    With m entries in x, the terms are off by at most (m + 40) eps (|x|^2 + |c|^2) together:
    m eps / 2 of |x|^2 and of 2 |x.c| <= |x|^2 + |c|^2, and under 32 eps of |c|^2 from `dot`.
    """
    cdef CsrRows rows
    cdef Rows centres
    cdef double[::1] table  # the centres, column by column
    cdef double[::1] lengths  # squared; infinite after the last centre
    cdef double longest
    cdef int32_t[::1] nearest
    cdef double[::1] least
    cdef uint8_t[::1] trust
    cdef readonly object labels, distances, doubts

    def __init__(self, CsrRows rows, Rows centres):
        self.rows = rows
        self.centres = centres
        self.table = np.zeros(centres.count * centres.columns + CENTRE_BLOCK)
        self.lengths = np.full(round_up(centres.count, CENTRE_BLOCK), INFINITY)
        self.nearest = self.labels = np.empty(rows.count, np.int32)
        self.least = self.distances = np.empty(rows.count)
        self.trust = self.doubts = np.empty(rows.count, np.uint8)

    def update(self, Py_ssize_t threads):
        """For the centres as they now are."""
        cdef Py_ssize_t k = self.centres.count, centre
        self.run(CentreTabler, self.centres.columns, ceil_div(TABLE_TASK_VALUES, k) + 16, threads)
        self.run(CentreSizer, k, 1, threads)
        self.longest = 0
        for centre in range(k):
            self.longest = max(self.longest, self.lengths[centre])
        self.run(SparseAssigner, self.rows.count, ceil_div(self.rows.count, 16 * threads), threads)

    cdef int run(self, kind, Py_ssize_t count, Py_ssize_t size, Py_ssize_t threads) except -1:
        cdef Schedule schedule = Schedule.__new__(Schedule)
        schedule.add_range(count, size)
        return schedule.run([kind(self) for _ in range(schedule.crew(threads))], None)


@cython.internal
cdef class SparseAssignmentWorker(Worker):
    cdef SparseAssignment assignment

    def __init__(self, SparseAssignment assignment):
        self.assignment = assignment


@cython.final
@cython.internal
cdef class CentreTabler(SparseAssignmentWorker):
    cdef bint advance(self) noexcept nogil:
        cdef Py_ssize_t k = self.assignment.centres.count, centre, f
        cdef bint single = self.assignment.centres.view.itemsize == 4
        cdef double* table = &self.assignment.table[0]
        cdef const char* row
        for centre in range(k):
            row = self.assignment.centres.address(centre)
            for f in range(self.task.i0, self.task.i1):
                table[f * k + centre] = get_real(row, f, single)
        return True


@cython.final
@cython.internal
cdef class CentreSizer(SparseAssignmentWorker):
    cdef double* buffer

    def __cinit__(self, SparseAssignment assignment):
        self.buffer = <double*>self.allocate(assignment.centres.columns * sizeof(double))

    cdef bint advance(self) noexcept nogil:
        cdef const double* row = read_row(self.assignment.centres, self.task.i0, self.buffer)
        self.assignment.lengths[self.task.i0] = dot(row, row, self.assignment.centres.columns)
        return True


@cython.final
@cython.internal
cdef class SparseAssigner(SparseAssignmentWorker):
    cdef Py_ssize_t row

    cdef bint advance(self) noexcept nogil:
        cdef Csr csr = self.assignment.rows.csr
        cdef Py_ssize_t row = self.row if self.step else self.task.i0, work = 0
        while row < self.task.i1 and work < SPARSE_STEP_WORK:
            if csr.single:
                assign_sparse_row(self.assignment, csr, <const float*>csr.values, row)
            else:
                assign_sparse_row(self.assignment, csr, <const double*>csr.values, row)
            work += (csr.starts[row + 1] - csr.starts[row] + 1) * self.assignment.lengths.shape[0]
            row += 1
        self.row = row
        return row == self.task.i1


cdef inline void assign_sparse_row(
    SparseAssignment assignment, Csr csr, const real* values, Py_ssize_t row
) noexcept nogil:
    cdef Py_ssize_t k = assignment.centres.count, first = 0, at, v
    cdef Py_ssize_t start = csr.starts[row], stop = csr.starts[row + 1]
    cdef const double* table = &assignment.table[0]
    cdef const double* column
    cdef doubles products[CENTRE_VECTORS]
    cdef doubles endless = splat(<double>INFINITY), least = endless, second = endless, score
    cdef doubles nearest = splat(<double>0), centres = load(&LANE_PLACES[0])
    cdef double value, own = 0
    while first < k:
        own = 0
        for v in range(CENTRE_VECTORS):
            products[v] = splat(<double>0)
        for at in range(start, stop):
            value = values[at]
            own += value * value
            column = table + csr_column(csr, at) * k + first
            for v in range(CENTRE_VECTORS):
                products[v] = fma(splat(value), load(column + v * LANES64), products[v])
        for v in range(CENTRE_VECTORS):
            score = load(&assignment.lengths[first + v * LANES64]) - (products[v] + products[v])
            nearest = select(score < least, centres, nearest)
            second = vmin(vmax(score, least), second)
            least = vmin(score, least)
            centres = centres + splat(<double>LANES64)
        first += CENTRE_BLOCK
    cdef double best = reduce_min(least)
    cdef double label = reduce_min(select(least == splat(best), nearest, splat(<double>(k - 1))))
    cdef double lead = reduce_min(select(nearest == splat(label), second, least)) - best
    assignment.nearest[row] = <int32_t>label
    assignment.least[row] = sqrt(own + best)
    assignment.trust[row] = judge_label(own + assignment.longest, stop - start, own + best, lead)


cdef inline uint8_t judge_label(
    double sizes, Py_ssize_t entries, double square, double lead
) noexcept nogil:
    cdef double error = (entries + 40) * DBL_EPSILON * sizes
    if not squares_are_safe(sizes, &sizes):
        return CANCELLED
    if error > TOLERATED_ERROR * square:
        return ROUNDED if lead > 2 * error else CANCELLED
    # A search may round to float32, after allowing itself an error of that order.
    return CERTAIN if lead > 16 * FLT_EPSILON * square else ROUNDED


@cython.final
cdef class SparseSums(Sums):
    """Each cluster's rows are added afresh, in row order."""
    cdef CsrRows rows
    cdef Py_ssize_t columns
    cdef int64_t[::1] listed, ends  # the rows of one cluster after another, and where each ends

    def __init__(self, CsrRows rows, Py_ssize_t columns, weights, Py_ssize_t k):
        Sums.__init__(self, weights, k)
        self.rows = rows
        self.columns = columns
        self.listed = np.empty(rows.count, np.int64)
        self.ends = np.empty(k, np.int64)

    def update(self, const int32_t[::1] labels, Py_ssize_t threads):
        cdef Py_ssize_t row, cluster, start = 0
        with nogil:
            self.sizes[:] = 0
            for row in range(labels.shape[0]):
                heed_signals(row)
                self.sizes[labels[row]] += self.weights[row] > 0
            for cluster in range(self.sizes.shape[0]):
                self.ends[cluster] = start
                start += self.sizes[cluster]
            for row in range(labels.shape[0]):
                heed_signals(row)
                if self.weights[row] > 0:
                    self.listed[self.ends[labels[row]]] = row
                    self.ends[labels[row]] += 1

    cdef bint add_up(self, Py_ssize_t cluster, Py_ssize_t step, double* total) noexcept nogil:
        cdef Csr csr = self.rows.csr
        cdef Py_ssize_t end = self.ends[cluster], place, row, at
        cdef Py_ssize_t first = end - self.sizes[cluster] + step * SPARSE_SUM_ROWS
        cdef double weight
        for place in range(first, min(first + SPARSE_SUM_ROWS, end)):
            at = csr.starts[self.listed[min(place + 4, end - 1)]]
            prefetch(<const char*>csr.columns + at * (8 if csr.wide else 4))
            prefetch(<const char*>csr.values + at * (4 if csr.single else 8))
            row = self.listed[place]
            weight = self.weights[row]
            total[self.columns] += weight
            for at in range(csr.starts[row], csr.starts[row + 1]):
                total[csr_column(csr, at)] += weight * get_real(csr.values, at, csr.single)
        return first + SPARSE_SUM_ROWS >= end
