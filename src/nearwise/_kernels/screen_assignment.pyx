# The assignment step for many columns and centres, behind the 8-bit screen.
#
# Rows are coded once, as queries, and centres on every step. A row keeps an upper bound on the
# distance to its centre, and a lower bound for the others in each group of centres (as Yinyang
# k-means: Ding and others, 2015). Only groups whose bound fails are screened again.
#
# The screen's inequality (docs/bounds.md) holds for pairs within some t, so a distance is at least
# the lesser of t and the root of its low. Bounds are float32, and scaled as the codes are.
cimport cython
from libc.float cimport FLT_EPSILON, FLT_MAX
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from nearwise._kernels.simd cimport (
    LANES32, floats, fma, fnma, load, load_words, lowest_bit, prefetch, reduce_min, select, splat,
    to_float, vmin, words
)

import numpy as np

cdef enum:
    MOST_GROUPS = 64
    HORIZON = 2  # t, in distances to the row's own centre
    ROWS_AHEAD = 2

cdef double TINY_BOUND = 1e-15  # its square does not underflow


cdef struct CodedRow:
    float gain, norm, error  # 2 s_x, |x| and e_x
    float own  # |x|^2, less the row's part of the allowance for rounding
    float upper


cdef struct Doubt:
    # A row whose label may change. low = own + term - s_y (gain D + doubt) - spread min(|y|, t).
    int64_t row
    double distance  # exact, to the nearest centre so far
    float doubt, spread, horizon


@cython.final
cdef class ScreenAssignment(Assignment):
    cdef Screen screen
    cdef bint coded
    cdef Py_ssize_t group_rows, groups
    cdef int32_t[:, ::1] codes
    cdef float[:, ::1] coded_rows, lowers
    cdef float[::1] drifts, group_drifts, terms, norms
    cdef double error  # E

    def __init__(self, Measure measure):
        Assignment.__init__(self, measure)
        cdef Py_ssize_t n = measure.queries.count, k = measure.data.count
        self.group_rows = round_up(ceil_div(k, MOST_GROUPS), SCREEN_ROWS)
        self.groups = ceil_div(k, self.group_rows)
        self.coded_rows = np.zeros((n, sizeof(CodedRow) // sizeof(float)), "f")
        self.lowers = np.zeros((n, round_up(self.groups, LANES32)), "f")
        np.asarray(self.lowers)[:, self.groups:] = INFINITY

    def update(self, Screen screen, drifts, Py_ssize_t threads):
        """`screen` codes the centres, always in one frame. Returns how many pairs it let through.

        `drifts`, float64, says how far each centre has moved since the last call.
        """
        self.take_centres(screen)
        widened = np.zeros(self.lowers.shape[1] * self.group_rows, "f")
        with np.errstate(over="ignore"):
            widened[:len(drifts)] = np.minimum(
                drifts * screen.frame.scale * (1 + DRIFT_SLACK), FLT_MAX
            )
        self.drifts = widened
        self.group_drifts = widened.reshape(-1, self.group_rows).max(axis=1)
        if not self.coded:
            self.codes = np.empty((self.measure.queries.count, screen.frame.words), np.int32)
        refined = sum([(<ScreenAssigner>worker).refined for worker in self.assign(threads)])
        self.coded = True
        return refined

    cdef void take_centres(self, Screen screen):
        cdef Py_ssize_t k = self.measure.data.count, centre
        cdef BlockBounds block
        self.screen = screen
        self.terms = np.full(round_up(k, SCREEN_ROWS), INFINITY, "f")
        self.norms = np.zeros(round_up(k, SCREEN_ROWS), "f")
        self.error = 0
        for centre in range(k):
            block = screen.blocks[centre // screen.block_rows]
            self.error = max(self.error, block.error)
            self.terms[centre] = -FLT_MAX  # some centre in the block has no code
            if block.norm < INFINITY:
                self.terms[centre] = <float>self.less_rounding(screen.scale(centre)[SCREEN_ROWS])
                self.norms[centre] = sqrt(screen.scale(centre)[SCREEN_ROWS])

    cdef inline double less_rounding(self, double squares) noexcept nogil:
        """One row's share of the margin s (x + y)^2 + a (2 (x + y) + a), by 2 p q <= p^2 + q^2."""
        return squares * (1 - 3 * CODE_SLACK) - 2 * self.screen.blur ** 2 / CODE_SLACK

    cdef Worker hire(self):
        cdef ScreenAssigner worker = ScreenAssigner.__new__(ScreenAssigner)
        cdef Py_ssize_t rows = self.block_rows()
        worker.assignment = self
        worker.block_rows = rows
        worker.scale = self.screen.frame.scale
        worker.pairs = self.measure.pairs(worker)
        worker.coder = Coder.create(self.screen.frame, self.measure.precision.single, worker)
        worker.doubts = <Doubt*>worker.allocate(rows * sizeof(Doubt))
        worker.lists = <int32_t*>worker.allocate(self.groups * rows * sizeof(int32_t))
        worker.tile = <int32_t*>worker.zeros(
            SCREEN_QUERIES * self.screen.frame.words * sizeof(int32_t)
        )
        return worker


@cython.final
@cython.internal
cdef class ScreenAssigner(Worker):
    cdef ScreenAssignment assignment
    cdef Pairs pairs
    cdef Coder coder
    cdef double scale
    cdef Py_ssize_t block_rows, refined
    cdef Doubt* doubts
    cdef int32_t* lists  # for each group, the doubts that it may settle
    cdef Py_ssize_t lengths[MOST_GROUPS]
    cdef int32_t* tile  # the codes of a register tile's rows

    cdef bint advance(self) noexcept nogil:
        cdef Py_ssize_t start = self.task.i0 + self.step * self.block_rows, count = 0, at, group
        cdef Py_ssize_t stop = min(start + self.block_rows, self.task.i1)
        for at in range(start, stop):
            self.doubts[count].row = at
            count += not self.assignment.coded or self.loosen_bounds(at)
        for group in range(self.assignment.groups):
            self.lengths[group] = 0
        for at in range(count):
            self.pairs.measure.queries.fetch(self.doubts[min(at + ROWS_AHEAD, count - 1)].row)
            if not self.assignment.coded:
                self.encode(self.doubts[at].row)
            self.enlist(at)
        for group in range(self.assignment.groups):
            at = 0
            while at < self.lengths[group]:
                count = min(self.lengths[group] - at, <Py_ssize_t>SCREEN_QUERIES)
                self.screen_group(group, self.lists + group * self.block_rows + at, count)
                at += count
        return stop == self.task.i1

    cdef inline CodedRow* coded(self, Py_ssize_t row) noexcept nogil:
        return <CodedRow*>&self.assignment.coded_rows[row, 0]

    cdef void encode(self, Py_ssize_t row) noexcept nogil:
        cdef Code code = self.coder.encode(self.pairs.measure.queries, row, &QUERY_RANGE, True)
        memcpy(&self.assignment.codes[row, 0], self.coder.codes, 4 * self.coder.frame.words)
        self.coded(row)[0] = CodedRow(
            <float>(2 * code.scale), <float>sqrt(code.squares), <float>code.error,
            -FLT_MAX if code.wild else <float>self.assignment.less_rounding(code.squares), 0
        )

    cdef inline bint loosen_bounds(self, Py_ssize_t row) noexcept nogil:
        """Allow for the drifts, rounding outwards, and say whether any bound fails."""
        cdef float* lowers = &self.assignment.lowers[row, 0]
        cdef const float* drifts = &self.assignment.group_drifts[0]
        cdef floats shrink = splat(<float>(1 - 2 * FLT_EPSILON))
        cdef Py_ssize_t v
        self.coded(row).upper += self.assignment.drifts[self.assignment.nearest[row]]
        self.coded(row).upper *= <float>(1 + 2 * FLT_EPSILON)
        for v in range(self.assignment.lowers.shape[1] // LANES32):
            ((load(lowers + v * LANES32) - load(drifts + v * LANES32)) * shrink).store(
                lowers + v * LANES32
            )
        return self.failing_groups(row) != 0

    cdef inline uint64_t failing_groups(self, Py_ssize_t row) noexcept nogil:
        cdef const float* lowers = &self.assignment.lowers[row, 0]
        cdef floats upper = splat(self.coded(row).upper)
        cdef uint64_t failing = 0
        cdef Py_ssize_t v
        for v in range(self.assignment.lowers.shape[1] // LANES32):
            failing |= (load(lowers + v * LANES32) <= upper).mask() << v * LANES32
        return failing & ~<uint64_t>0 >> (MOST_GROUPS - self.assignment.groups)

    cdef inline void take(self, Doubt* doubt, Py_ssize_t centre, double distance) noexcept nogil:
        distance += self.pairs.measure.precision.smallest
        self.assignment.nearest[doubt.row] = <int32_t>centre
        self.coded(doubt.row).upper = <float>(
            distance * self.scale * (1 + DRIFT_SLACK) + TINY_BOUND
        )

    cdef inline void enlist(self, Py_ssize_t slot) noexcept nogil:
        """Tighten the upper bound, and list the row for the groups that still fail."""
        cdef Doubt* doubt = self.doubts + slot
        cdef CodedRow* coded = self.coded(doubt.row)
        cdef Py_ssize_t centre = self.assignment.nearest[doubt.row], group, line
        doubt.distance = self.pairs.distance(doubt.row, centre)
        self.take(doubt, centre, doubt.distance)
        doubt.horizon = HORIZON * coded.upper
        doubt.spread = 2 * coded.error
        doubt.doubt = <float>(
            2 * (min(coded.norm, doubt.horizon) + coded.error) * self.assignment.error
        )
        cdef uint64_t failing = self.failing_groups(doubt.row)
        for line in range(4 * self.coder.frame.words // CACHE_LINE + 1 if failing else 0):
            prefetch(<char*>&self.assignment.codes[doubt.row, 0] + line * CACHE_LINE)
        while failing:
            group = lowest_bit(failing)
            failing &= failing - 1
            self.assignment.lowers[doubt.row, group] = min(doubt.horizon, FLT_MAX)
            self.lists[group * self.block_rows + self.lengths[group]] = <int32_t>slot
            self.lengths[group] += 1

    cdef inline void screen_group(
        self, Py_ssize_t group, const int32_t* slots, Py_ssize_t count
    ) noexcept nogil:
        cdef Py_ssize_t width = self.coder.frame.words, first = group * self.assignment.group_rows
        cdef Py_ssize_t stop = min(
            first + self.assignment.group_rows, self.pairs.measure.data.count
        )
        cdef words sums[SCREEN_VECTORS]
        cdef Py_ssize_t q
        for q in range(count):
            memcpy(
                self.tile + q * width, &self.assignment.codes[self.doubts[slots[q]].row, 0],
                width * sizeof(int32_t)
            )
        while first < stop:
            sum_products(<Four*>NULL, self.tile, self.assignment.screen.panel(first), width, sums)
            for q in range(count):
                self.screen_panel(self.doubts + slots[q], group, first, sums + 2 * q)
            first += SCREEN_ROWS

    cdef inline void screen_panel(
        self, Doubt* doubt, Py_ssize_t group, Py_ssize_t first, const words* sums
    ) noexcept nogil:
        cdef CodedRow* coded = self.coded(doubt.row)
        cdef const float* scales = self.assignment.screen.scale(first)
        cdef float lows[SCREEN_ROWS]
        cdef floats low, least = splat(<float>INFINITY)
        cdef floats own_lane = splat(<float>(self.assignment.nearest[doubt.row] - first))
        cdef Py_ssize_t v, lane
        for v in range(2):
            lane = v * LANES32
            low = fnma(
                load(scales + lane), fma(to_float(sums[v]), splat(coded.gain), splat(doubt.doubt)),
                load(&self.assignment.terms[first + lane]) + splat(coded.own)
            )
            low = fnma(
                vmin(load(&self.assignment.norms[first + lane]), splat(doubt.horizon)),
                splat(doubt.spread), low
            )
            low = select(
                to_float(load_words(&LANE_NUMBERS[lane])) == own_lane, splat(<float>INFINITY), low
            )
            low.store(&lows[lane])
            least = vmin(least, low)
        cdef float lowest = reduce_min(least)
        if lowest <= coded.upper * coded.upper:
            lowest = self.refine(doubt, first, lows)
        self.lower_to(doubt.row, group, sqrt(lowest))

    cdef inline void lower_to(
        self, Py_ssize_t row, Py_ssize_t group, double distance
    ) noexcept nogil:
        cdef float* lower = &self.assignment.lowers[row, group]
        lower[0] = <float>min(<double>lower[0], distance * (1 - DRIFT_SLACK))

    cdef float refine(self, Doubt* doubt, Py_ssize_t first, float* lows) noexcept nogil:
        """Decide the centres that may be nearest, likeliest first. Returns the least low left."""
        cdef CodedRow* coded = self.coded(doubt.row)
        cdef Py_ssize_t lane, centre, held
        cdef double distance
        while True:
            lane = first_least(lows, SCREEN_ROWS)
            if lows[lane] == INFINITY or lows[lane] > coded.upper * coded.upper:
                return lows[lane]
            lows[lane] = INFINITY
            centre = first + lane
            held = self.assignment.nearest[doubt.row]
            distance = self.pairs.distance(doubt.row, centre)
            self.refined += 1
            if distance < doubt.distance or (distance == doubt.distance and centre < held):
                self.take(doubt, centre, distance)
                centre = held
                distance, doubt.distance = doubt.distance, distance
            self.lower_to(doubt.row, centre // self.assignment.group_rows, distance * self.scale)
