# k-means' assignment step for sparse rows and dense centres.
cimport cython
from libc.float cimport DBL_EPSILON, FLT_EPSILON
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, uint8_t

from nearwise._kernels.simd cimport (
    LANES64, doubles, fma, load, real, reduce_min, select, splat, vmax, vmin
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
    TABLE_TASK_VALUES = 1 << 15

cdef double TOLERATED_ERROR = 1e-12  # of a square
cdef double[8] LANE_PLACES = [0, 1, 2, 3, 4, 5, 6, 7]


@cython.final
cdef class SparseAssignment:
    """Labels from |x|^2 + |c|^2 - 2 x.c in float64, with each row's `distances` and `doubts`.

    With m entries in x, the terms are off by at most (m + 40) eps (|x|^2 + |c|^2) together:
    m eps / 2 of |x|^2 and of 2 |x.c| <= |x|^2 + |c|^2, and under 32 eps of |c|^2 from `dot`.
    """
    cdef Rows rows, centres
    cdef EntryArrays entries
    cdef double[::1] table  # the centres, column by column
    cdef double[::1] lengths  # squared; infinite after the last centre
    cdef double longest
    cdef int32_t[::1] nearest
    cdef double[::1] least
    cdef uint8_t[::1] trust
    cdef readonly object labels, distances, doubts

    def __init__(self, Rows rows, Rows centres):
        self.rows = rows
        self.entries = (<Entries?>rows.entries).arrays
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
        cdef const EntryArrays* entries = &self.assignment.entries
        cdef const Span* span
        cdef Py_ssize_t row = self.row if self.step else self.task.i0, work = 0
        while row < self.task.i1 and work < SPARSE_STEP_WORK:
            span = span_at(self.assignment.rows, row)
            if entries.single:
                assign_sparse_row(self.assignment, span, <const float*>entries.values, row)
            else:
                assign_sparse_row(self.assignment, span, <const double*>entries.values, row)
            work += (span.stop - span.start + 1) * self.assignment.lengths.shape[0]
            row += 1
        self.row = row
        return row == self.task.i1


cdef inline void assign_sparse_row(
    SparseAssignment assignment, const Span* span, const real* values, Py_ssize_t row
) noexcept nogil:
    cdef Py_ssize_t k = assignment.centres.count, first = 0, v
    cdef EntryArrays entries = assignment.entries
    cdef const double* table = &assignment.table[0]
    cdef doubles products[CENTRE_VECTORS]
    cdef doubles endless = splat(<double>INFINITY), least = endless, second = endless, score
    cdef doubles nearest = splat(<double>0), centres = load(&LANE_PLACES[0])
    cdef double own = 0
    while first < k:
        if k - first <= LANES64:  # a constant count keeps the sums in registers
            own = sum_entries(&entries, span, values, table + first, k, 1, products)
        elif k - first <= 2 * LANES64:
            own = sum_entries(&entries, span, values, table + first, k, 2, products)
        else:
            own = sum_entries(&entries, span, values, table + first, k, CENTRE_VECTORS, products)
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
    assignment.trust[row] = judge_label(
        own + assignment.longest, span.stop - span.start, own + best, lead
    )


cdef inline double sum_entries(
    const EntryArrays* entries, const Span* span, const real* values, const double* table,
    Py_ssize_t k, Py_ssize_t vectors, doubles* products
) noexcept nogil:
    """A row's products with so many vectors of centres. Returns that with itself."""
    cdef doubles sums[CENTRE_VECTORS]
    cdef const double* column
    cdef double value, own = 0
    cdef Py_ssize_t at, v
    for v in range(CENTRE_VECTORS):
        sums[v] = splat(<double>0)
    for at in range(span.start, span.stop):
        value = values[at]
        own += value * value
        column = table + column_at(entries, at) * k
        for v in range(vectors):
            sums[v] = fma(splat(value), load(column + v * LANES64), sums[v])
    for v in range(CENTRE_VECTORS):
        products[v] = sums[v]
    return own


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
