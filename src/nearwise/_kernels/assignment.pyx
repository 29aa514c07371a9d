# k-means' assignment step: each dense row's nearest centre, as a search with k = 1 would find it.
#
# Bounds only skip. When a centre moves by its drift, the triangle inequality lets a distance to it
# change by no more. Near ties go to `Pairs`, and exact ones to the lower centre.
cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from nearwise._kernels.simd cimport (
    VECTOR_BYTES, batch, prefetch, real, select, splat, vmax, vmin, vsqrt
)

import numpy as np

cdef enum:
    ASSIGNED_ROWS = 512  # in one block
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
        return round_up(max(1, min(rows, <Py_ssize_t>ASSIGNED_ROWS)), PANEL_FLOATS)


@cython.final
cdef class TileAssignment(Assignment):
    """Keeps one bound a row, on how much nearer its centre is than any other (Hamerly, 2010)."""
    cdef double[::1] leads, losses
    cdef Rows centres  # in whole tiles

    def __init__(self, Measure measure):
        Assignment.__init__(self, measure)
        self.leads = np.zeros(measure.queries.count)
        self.losses = np.empty(measure.data.count)
        shape = round_up(measure.data.count, TILE_QUERIES), measure.columns
        self.centres = Rows(np.zeros(shape, measure.data.array.dtype))

    def update(self, const double[::1] drifts, Py_ssize_t threads):
        """`drifts`, float64, says how far each centre has moved since the last call."""
        cdef Py_ssize_t k = drifts.shape[0], centre
        cdef double most = 0, second = 0, rival
        for centre in range(k):
            second = max(second, min(most, drifts[centre]))
            most = max(most, drifts[centre])
        for centre in range(k):
            rival = second if drifts[centre] == most else most
            self.losses[centre] = (drifts[centre] + rival) * (1 + DRIFT_SLACK)
        memcpy(
            self.centres.view.buf, self.measure.data.address(0),
            k * self.measure.columns * self.measure.precision.size
        )
        self.assign(threads)

    cdef Worker hire(self):
        cdef TileAssigner worker = TileAssigner.__new__(TileAssigner)
        worker.assignment = self
        worker.block_rows = self.block_rows()
        worker.doubts = <int64_t*>worker.allocate(8 * (worker.block_rows + 3 * PANEL_FLOATS))
        worker.pairs = self.measure.pairs(worker)
        worker.panel = worker.allocate(2 * self.measure.columns * PANEL_BYTES)
        return worker


@cython.final
@cython.internal
cdef class TileAssigner(Worker):
    """Rows in doubt take the lanes of a panel, so ranking the centres needs no shuffles."""
    cdef TileAssignment assignment
    cdef Pairs pairs
    cdef int64_t* doubts
    cdef Py_ssize_t block_rows, row
    cdef void* panel  # then room for its rows, converted

    cdef bint advance(self) noexcept nogil:
        cdef double* leads = &self.assignment.leads[0]
        cdef const double* losses = &self.assignment.losses[0]
        cdef const int32_t* labels = &self.assignment.nearest[0]
        cdef Py_ssize_t row = self.row if self.step else self.task.i0, count = 0
        cdef Py_ssize_t stop = self.task.i1, room = self.block_rows
        cdef int64_t* doubts = self.doubts
        cdef double lead
        while row < stop and count < room:
            lead = leads[row] - losses[labels[row]]
            leads[row] = lead
            doubts[count] = row
            count += not lead > 0
            row += 1
        self.row = row
        if self.pairs.measure.precision.single:
            settle_doubts(self, count, <float*>self.panel)
        else:
            settle_doubts(self, count, <double*>self.panel)
        return row == stop

    cdef int32_t break_tie(self, Py_ssize_t row) noexcept nogil:
        cdef Py_ssize_t centre, nearest = 0
        cdef double distance, least = INFINITY
        for centre in range(self.pairs.measure.data.count):
            distance = self.pairs.distance(row, centre)
            if distance < least:
                least = distance
                nearest = centre
        return <int32_t>nearest


cdef void settle_doubts(TileAssigner worker, Py_ssize_t count, real* panel) noexcept nogil:
    cdef Py_ssize_t width = PANEL_BYTES // sizeof(real), d = worker.pairs.measure.columns
    cdef Py_ssize_t first = 0, lane
    cdef double* leads = &worker.assignment.leads[0]
    cdef int32_t* labels = &worker.assignment.nearest[0]
    cdef int64_t* doubts = worker.doubts
    cdef const char* base = worker.pairs.measure.queries.address(0)
    cdef Py_ssize_t stride = worker.pairs.measure.queries.stride
    cdef Py_ssize_t line, lines = d * worker.pairs.measure.queries.view.itemsize // CACHE_LINE + 1
    cdef bint in_place = <const char*>read_row(worker.pairs.measure.queries, 0, panel) == base
    cdef const real* rows[PANEL_FLOATS]
    cdef real new_leads[PANEL_FLOATS]
    cdef real nearest[PANEL_FLOATS]
    for lane in range(3 * width):
        doubts[count + lane] = 0
    while first < count:
        for lane in range(width):
            rows[lane] = <const real*>(base + stride * doubts[first + lane])
        for lane in range(0 if in_place else width):
            rows[lane] = read_row(
                worker.pairs.measure.queries, doubts[first + lane], panel + (width + lane) * d
            )
        for line in range(lines):
            for lane in range(width):
                prefetch(base + stride * doubts[first + 2 * width + lane] + line * CACHE_LINE)
        transpose(&rows[0], d, panel)
        rank_centres(worker.assignment, panel, &new_leads[0], &nearest[0])
        for lane in range(min(width, count - first)):
            leads[doubts[first + lane]] = new_leads[lane]
            labels[doubts[first + lane]] = (
                <int32_t>nearest[lane] if new_leads[lane] > 0
                else worker.break_tie(doubts[first + lane])
            )
        first += width


cdef inline void rank_centres(
    TileAssignment assignment, const real* panel, real* leads, real* labels
) noexcept nogil:
    """Where squares overflow or underflow, no lead is positive."""
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), d = assignment.measure.columns
    cdef Py_ssize_t k = assignment.measure.data.count, first = 0, q, v
    cdef Py_ssize_t chunk = <Py_ssize_t>CHUNK32 if sizeof(real) == 4 else <Py_ssize_t>CHUNK64
    cdef batch[real] squares[TILE_VECTORS]
    cdef batch[real] least[2]
    cdef batch[real] second[2]
    cdef batch[real] nearest[2]
    cdef batch[real] centre = splat(<real>0), square, upper
    for v in range(2):
        least[v] = second[v] = splat(<real>assignment.measure.precision.largest)
        nearest[v] = centre
    while first < k:
        sum_tile(
            <Square*>NULL, <const real*>assignment.centres.address(first), d, panel, d, chunk,
            squares
        )
        for q in range(min(k - first, <Py_ssize_t>TILE_QUERIES)):
            for v in range(2):
                square = squares[2 * q + v]
                nearest[v] = select(square < least[v], centre, nearest[v])
                second[v] = vmin(vmax(square, least[v]), second[v])
                least[v] = vmin(square, least[v])
            centre = centre + splat(<real>1)
        first += TILE_QUERIES
    for v in range(2):
        upper = vsqrt(least[v] + splat(<real>assignment.measure.precision.safe_sum))
        upper = upper * splat(<real>(1 + DRIFT_SLACK))
        (vsqrt(second[v]) * splat(<real>(1 - DRIFT_SLACK)) - upper).store(leads + v * lanes)
        nearest[v].store(labels + v * lanes)
