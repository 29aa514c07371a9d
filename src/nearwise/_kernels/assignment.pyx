# k-means' assignment step: each dense row's nearest centre, as a search with k = 1 would find it.
#
# Bounds only skip. When a centre moves by its drift, the triangle inequality lets a distance to it
# change by no more. Near ties go to `Pairs`, and exact ones to the lower centre.
cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t

from nearwise._kernels.simd cimport (
    VECTOR_BYTES, batch, load, prefetch, real, select, splat, vmax, vmin, vsqrt
)

import numpy as np

cdef enum:
    ASSIGNED_ROWS = 256  # in one block
    ASSIGNED_WORK = 1 << 27  # column steps in one block
    ASSIGNMENT_TASK_ROWS = 8192

# Distances and drifts are widened by this share: twice the RELATIVE_SLACK of float32, for tiles
# and for pairs.
cdef double DRIFT_SLACK = 2.0 ** -12


cdef class Assignment:
    """The labels of a measure's queries among its data, the centres, which change in place."""
    cdef Measure measure
    cdef int32_t[::1] nearest
    cdef readonly object labels

    def __init__(self, Measure measure):
        self.measure = measure
        self.nearest = self.labels = np.zeros(measure.queries.count, np.int32)

    cdef Worker hire(self):
        raise NotImplementedError

    cdef list assign(self, Py_ssize_t threads):
        cdef Schedule schedule = Schedule.__new__(Schedule)
        cdef Py_ssize_t n = self.measure.queries.count
        schedule.add_range(n, min(ceil_div(n, 16 * threads) + 64, <Py_ssize_t>ASSIGNMENT_TASK_ROWS))
        cdef list workers = [self.hire() for _ in range(schedule.crew(threads))]
        schedule.run(workers, None)
        return workers

    @cython.final
    cdef Py_ssize_t block_rows(self) noexcept:
        cdef Py_ssize_t rows = ASSIGNED_WORK // (self.measure.data.count * self.measure.columns)
        rows = min(rows, DATA_BLOCK_BYTES // (self.measure.columns * self.measure.precision.size))
        return round_up(max(1, min(rows, <Py_ssize_t>ASSIGNED_ROWS)), PANEL_FLOATS)


@cython.final
cdef class TileAssignment(Assignment):
    """Keeps one bound a row, on how much nearer its centre is than any other (Hamerly, 2010).

    `squares_to(order)` makes a measure of squared distances from the centres to those rows.
    """
    cdef object squares_to
    cdef double[::1] leads, losses

    def __init__(self, Measure measure, squares_to):
        Assignment.__init__(self, measure)
        self.squares_to = squares_to
        self.leads = np.zeros(measure.queries.count)

    def update(self, drifts, Py_ssize_t threads):
        """`drifts`, float64, says how far each centre has moved since the last call."""
        farthest = drifts.argmax()
        rivals = np.full_like(drifts, drifts[farthest])
        rivals[farthest] = np.delete(drifts, farthest).max(initial=0)
        self.losses = (drifts + rivals) * (1 + DRIFT_SLACK)
        self.assign(threads)

    cdef Worker hire(self):
        cdef TileAssigner worker = TileAssigner.__new__(TileAssigner)
        cdef Py_ssize_t rows = self.block_rows()
        cdef int64_t[::1] order = np.zeros(rows, np.int64)
        worker.assignment = self
        worker.block_rows = rows
        worker.order = &order[0]
        worker.pairs = self.measure.pairs(worker)
        worker.tiles = (<Measure?>self.squares_to(order.base)).tiles(
            worker, self.measure.data.count, rows
        )
        worker.strip = worker.zeros((TILE_QUERIES + 3) * rows * self.measure.precision.size)
        return worker


@cython.final
@cython.internal
cdef class TileAssigner(Worker):
    """Rows in doubt take the lanes of the tiles, so ranking the centres needs no shuffles."""
    cdef TileAssignment assignment
    cdef Pairs pairs
    cdef Tiles tiles
    cdef int64_t* order
    cdef Py_ssize_t block_rows, row
    cdef void* strip  # then three lines: the least square, the second least, and the least's centre

    cdef bint advance(self) noexcept nogil:
        cdef double* leads = &self.assignment.leads[0]
        cdef const double* losses = &self.assignment.losses[0]
        cdef const int32_t* labels = &self.assignment.nearest[0]
        cdef Py_ssize_t row = self.row if self.step else self.task.i0, count = 0
        cdef Py_ssize_t stop = self.task.i1, room = self.block_rows
        cdef int64_t* order = self.order
        cdef double lead
        if self.tiles.i1 == 0:
            self.tiles.load_queries(0, self.pairs.measure.data.count, False)
        while row < stop and count < room:
            lead = leads[row] - losses[labels[row]]
            leads[row] = lead
            order[count] = row
            count += not lead > 0
            row += 1
        self.row = row
        if count and self.pairs.measure.precision.single:
            rank_centres(self, count, <float*>self.strip)
        elif count:
            rank_centres(self, count, <double*>self.strip)
        return row == self.task.i1

    cdef int32_t break_tie(self, Py_ssize_t row) noexcept nogil:
        cdef Py_ssize_t centre, nearest = 0
        cdef double distance, least = INFINITY
        for centre in range(self.pairs.measure.data.count):
            distance = self.pairs.distance(row, centre)
            if distance < least:
                least = distance
                nearest = centre
        return <int32_t>nearest


cdef void rank_centres(TileAssigner worker, Py_ssize_t count, real* strip) noexcept nogil:
    cdef Py_ssize_t k = worker.pairs.measure.data.count, stride = worker.block_rows, first = 0, j
    cdef Precision precision = worker.pairs.measure.precision
    cdef real* ranks = strip + TILE_QUERIES * stride
    cdef double* leads = &worker.assignment.leads[0]
    cdef int32_t* labels = &worker.assignment.nearest[0]
    cdef const int64_t* order = worker.order
    for j in range(count):
        prefetch(worker.pairs.measure.queries.address(order[j]))
    worker.tiles.load_data(0, count)
    for j in range(2 * stride):
        ranks[j] = <real>precision.largest
    while first < k:
        j = min(k - first, <Py_ssize_t>TILE_QUERIES)
        worker.tiles.fill(first, j, 0, strip, stride)
        rank_strip(strip, stride, first, j, count, ranks)
        first += j
    j = 0
    while j < count:
        (
            vsqrt(load(ranks + stride + j)) * splat(<real>(1 - DRIFT_SLACK))
            - vsqrt(load(ranks + j) + splat(<real>precision.smallest))
            * splat(<real>(1 + DRIFT_SLACK))
        ).store(ranks + j)
        j += VECTOR_BYTES // sizeof(real)
    for j in range(count):
        leads[order[j]] = ranks[j]
        labels[order[j]] = (
            <int32_t>ranks[2 * stride + j] if ranks[j] > 0 else worker.break_tie(order[j])
        )


cdef inline void rank_strip(
    const real* strip, Py_ssize_t stride, Py_ssize_t first, Py_ssize_t centres, Py_ssize_t count,
    real* ranks
) noexcept nogil:
    cdef Py_ssize_t j = 0, q
    cdef batch[real] least, second, nearest, centre, square
    while j < count:
        least = load(ranks + j)
        second = load(ranks + stride + j)
        nearest = load(ranks + 2 * stride + j)
        centre = splat(<real>first)
        for q in range(centres):
            square = load(strip + q * stride + j)
            nearest = select(square < least, centre, nearest)
            second = vmin(second, vmax(least, square))
            least = vmin(least, square)
            centre = centre + splat(<real>1)
        least.store(ranks + j)
        second.store(ranks + stride + j)
        nearest.store(ranks + 2 * stride + j)
        j += VECTOR_BYTES // sizeof(real)
