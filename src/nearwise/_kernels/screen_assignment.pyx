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
from libc.math cimport INFINITY, NAN, isnan, sqrt, sqrtf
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
    float measured  # the upper bound before any drift


cdef struct Doubt:
    # A row whose label may change. low = own + term - s_y (gain D + doubt) - 2 e_x min(|y|, t).
    int64_t row
    CodedRow* coded
    const int32_t* code
    float* lowers
    uint64_t failing  # a bit for each group
    double distance  # to its centre; NaN until it is measured
    float doubt, horizon
    int32_t centre
    bint stale  # whether measuring that distance at once is likely to pay


cdef struct DoubtBlock:
    Doubt* doubts
    Py_ssize_t count, enlisted
    int32_t* lists  # for each group, the doubts that it may settle
    Py_ssize_t lengths[MOST_GROUPS]


@cython.final
cdef class ScreenAssignment(Assignment):
    cdef Screen screen
    cdef bint coded
    cdef Py_ssize_t group_rows, groups
    cdef int32_t[:, ::1] codes
    cdef float[:, ::1] coded_rows, lowers
    cdef float[::1] drifts, group_drifts, terms, norms
    cdef float error  # E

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
            self.error = max(self.error, <float>block.error)
            self.terms[centre] = -FLT_MAX  # some centre in the block has no code
            if block.norm < INFINITY:
                self.terms[centre] = <float>self.less_rounding(screen.scale(centre)[SCREEN_ROWS])
                self.norms[centre] = sqrt(screen.scale(centre)[SCREEN_ROWS])

    cdef inline double less_rounding(self, double squares) noexcept nogil:
        """One row's share of the margin s (x + y)^2 + a (2 (x + y) + a), by 2 p q <= p^2 + q^2."""
        return squares * (1 - 3 * CODE_SLACK) - 2 * self.screen.blur ** 2 / CODE_SLACK

    cdef Worker hire(self):
        cdef ScreenAssigner worker = ScreenAssigner.__new__(ScreenAssigner)
        cdef Py_ssize_t rows = self.block_rows(), turn
        worker.assignment = self
        worker.k = self.measure.data.count
        worker.block_rows = rows
        worker.scale = self.screen.frame.scale
        worker.pairs = self.measure.pairs(worker)
        worker.coder = Coder.create(self.screen.frame, self.measure, worker)
        for turn in range(2):
            worker.blocks[turn].doubts = <Doubt*>worker.allocate(rows * sizeof(Doubt))
            worker.blocks[turn].lists = <int32_t*>worker.allocate(4 * self.groups * rows)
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
    cdef Py_ssize_t k, block_rows, row, refined
    cdef DoubtBlock blocks[2]
    cdef int32_t* tile  # the codes of a register tile's rows

    cdef bint advance(self) noexcept nogil:
        """Screen one block and enlist the next by turns, so that arithmetic hides the fetching."""
        cdef DoubtBlock* ready = &self.blocks[self.step % 2]
        cdef DoubtBlock* coming = &self.blocks[1 - self.step % 2]
        cdef Py_ssize_t group, at, count, listed = 0, screened = 0
        if self.step == 0:
            self.row = self.task.i0
        self.find_doubts(coming)
        for group in range(self.assignment.groups):
            listed += ready.lengths[group]
        for group in range(self.assignment.groups):
            at = 0
            while at < ready.lengths[group]:
                count = min(ready.lengths[group] - at, <Py_ssize_t>SCREEN_QUERIES)
                self.screen_group(
                    group, ready.doubts, ready.lists + group * self.block_rows + at, count
                )
                at += count
                screened += count
                while coming.enlisted * listed < coming.count * screened:
                    self.enlist(coming)
            ready.lengths[group] = 0
        while coming.enlisted < coming.count:
            self.enlist(coming)
        return coming.count == 0

    cdef void find_doubts(self, DoubtBlock* block) noexcept nogil:
        cdef Doubt* doubt
        block.count = block.enlisted = 0
        while self.row < self.task.i1 and block.count < self.block_rows:
            doubt = block.doubts + block.count
            doubt.row = self.row
            doubt.coded = <CodedRow*>&self.assignment.coded_rows[self.row, 0]
            doubt.code = &self.assignment.codes[self.row, 0]
            doubt.lowers = &self.assignment.lowers[self.row, 0]
            doubt.centre = self.assignment.nearest[self.row]
            doubt.distance = NAN
            self.loosen_bounds(doubt)
            block.count += doubt.failing != 0
            self.row += 1

    cdef inline void loosen_bounds(self, Doubt* doubt) noexcept nogil:
        """Allow for the drifts, rounding outwards."""
        cdef const float* drifts = &self.assignment.group_drifts[0]
        cdef float* lowers = doubt.lowers
        cdef floats shrink = splat(<float>(1 - 2 * FLT_EPSILON))
        cdef Py_ssize_t v
        doubt.coded.upper += self.assignment.drifts[doubt.centre]
        doubt.coded.upper *= <float>(1 + 2 * FLT_EPSILON)
        for v in range(self.assignment.lowers.shape[1] // LANES32):
            ((load(lowers + v * LANES32) - load(drifts + v * LANES32)) * shrink).store(
                lowers + v * LANES32
            )
        doubt.failing = self.groups_within(lowers, doubt.coded.upper)
        # An exact distance costs as much as screening two groups.
        cdef uint64_t spared = doubt.failing & ~self.groups_within(lowers, doubt.coded.measured)
        doubt.stale = spared & (spared - 1) != 0 or not self.assignment.coded

    cdef inline uint64_t groups_within(self, const float* lowers, float upper) noexcept nogil:
        cdef uint64_t groups = 0
        cdef Py_ssize_t v
        for v in range(self.assignment.lowers.shape[1] // LANES32):
            groups |= (load(lowers + v * LANES32) <= splat(upper)).mask() << v * LANES32
        return groups & ~<uint64_t>0 >> (MOST_GROUPS - self.assignment.groups)

    cdef void enlist(self, DoubtBlock* block) noexcept nogil:
        """List the next doubt for the groups whose bounds fail."""
        cdef Doubt* doubt = block.doubts + block.enlisted
        cdef Doubt* later = block.doubts + min(block.enlisted + ROWS_AHEAD, block.count - 1)
        cdef CodedRow* coded = doubt.coded
        cdef Py_ssize_t group, line
        if not self.assignment.coded:
            self.encode(doubt)
        if doubt.stale:
            self.take(doubt, doubt.centre, self.pairs.distance(doubt.row, doubt.centre))
            doubt.failing = self.groups_within(doubt.lowers, coded.upper)
        doubt.horizon = min(HORIZON * coded.upper, FLT_MAX)
        doubt.doubt = 2 * (min(coded.norm, doubt.horizon) + coded.error) * self.assignment.error
        while doubt.failing:
            group = lowest_bit(doubt.failing)
            doubt.failing &= doubt.failing - 1
            doubt.lowers[group] = doubt.horizon
            block.lists[group * self.block_rows + block.lengths[group]] = <int32_t>block.enlisted
            block.lengths[group] += 1
        for line in range(4 * self.coder.frame.words // CACHE_LINE + 1):
            prefetch(<const char*>doubt.code + line * CACHE_LINE)
        if later.stale:
            self.pairs.measure.queries.fetch(later.row)
        block.enlisted += 1

    cdef void encode(self, Doubt* doubt) noexcept nogil:
        cdef Code code = self.coder.encode(self.pairs.measure.queries, doubt.row, &QUERY_RANGE, True)
        memcpy(<void*>doubt.code, self.coder.codes, self.coder.frame.words * sizeof(int32_t))
        doubt.coded[0] = CodedRow(
            <float>(2 * code.scale), <float>sqrt(code.squares), <float>code.error,
            -FLT_MAX if code.wild else <float>self.assignment.less_rounding(code.squares), 0, 0
        )

    cdef inline void take(self, Doubt* doubt, Py_ssize_t centre, double distance) noexcept nogil:
        doubt.distance = distance
        doubt.centre = self.assignment.nearest[doubt.row] = <int32_t>centre
        distance = (distance + self.pairs.measure.precision.smallest) * self.scale
        doubt.coded.upper = doubt.coded.measured = <float>(
            distance * (1 + DRIFT_SLACK) + TINY_BOUND
        )

    cdef inline void screen_group(
        self, Py_ssize_t group, Doubt* doubts, const int32_t* slots, Py_ssize_t count
    ) noexcept nogil:
        cdef Py_ssize_t width = self.coder.frame.words, first = group * self.assignment.group_rows
        cdef Py_ssize_t stop = min(first + self.assignment.group_rows, self.k), q
        cdef words sums[SCREEN_VECTORS]
        cdef float lows[SCREEN_TILE]
        cdef float least[SCREEN_QUERIES]
        cdef const int32_t* panel
        cdef const float* scales
        cdef Doubt* doubt
        for q in range(count):
            memcpy(self.tile + q * width, doubts[slots[q]].code, width * sizeof(int32_t))
        while first < stop:
            panel = self.assignment.screen.panel(first)
            scales = <const float*>panel + self.assignment.screen.panel_words - 2 * SCREEN_ROWS
            sum_products(<Four*>NULL, self.tile, panel, width, sums)
            for q in range(count):
                least[q] = panel_lows(
                    doubts + slots[q], sums + 2 * q, first, scales, &self.assignment.terms[first],
                    &self.assignment.norms[first], &lows[q * SCREEN_ROWS]
                )
            for q in range(count):
                doubt = doubts + slots[q]
                if least[q] <= doubt.coded.upper * doubt.coded.upper:
                    least[q] = self.refine(doubt, first, &lows[q * SCREEN_ROWS])
                lower_to(doubt.lowers + group, sqrtf(least[q]))
            first += SCREEN_ROWS

    cdef float refine(self, Doubt* doubt, Py_ssize_t first, float* lows) noexcept nogil:
        """Decide the centres that may be nearest, likeliest first. Returns the least low left."""
        cdef Py_ssize_t lane, loser, held
        cdef double distance, held_distance
        if isnan(doubt.distance):
            self.take(doubt, doubt.centre, self.pairs.distance(doubt.row, doubt.centre))
        while True:
            lane = first_least(lows, SCREEN_ROWS)
            if lows[lane] == INFINITY or lows[lane] > doubt.coded.upper * doubt.coded.upper:
                return lows[lane]
            lows[lane] = INFINITY
            loser, held, held_distance = first + lane, doubt.centre, doubt.distance
            distance = self.pairs.distance(doubt.row, loser)
            self.refined += 1
            if distance < held_distance or (distance == held_distance and loser < held):
                self.take(doubt, loser, distance)
                loser, distance = held, held_distance
            distance = min(distance, self.pairs.measure.precision.largest) * self.scale
            lower_to(doubt.lowers + loser // self.assignment.group_rows, <float>distance)


cdef inline void lower_to(float* lower, float distance) noexcept nogil:
    lower[0] = min(lower[0], min(distance, FLT_MAX) * <float>(1 - DRIFT_SLACK))


cdef inline float panel_lows(
    const Doubt* doubt, const words* sums, Py_ssize_t first, const float* scales,
    const float* terms, const float* norms, float* lows
) noexcept nogil:
    """Write a row's lows for a panel, infinite for its own centre, and return the least."""
    cdef floats gain = splat(doubt.coded.gain), spread = splat(2 * doubt.coded.error)
    cdef floats own_lane = splat(<float>(doubt.centre - first)), endless = splat(<float>INFINITY)
    cdef floats low, least = endless
    cdef Py_ssize_t v, lane
    for v in range(2):
        lane = v * LANES32
        low = load(terms + lane) + splat(doubt.coded.own)
        low = fnma(load(scales + lane), fma(to_float(sums[v]), gain, splat(doubt.doubt)), low)
        low = fnma(vmin(load(norms + lane), splat(doubt.horizon)), spread, low)
        low = select(to_float(load_words(&LANE_NUMBERS[lane])) == own_lane, endless, low)
        low.store(lows + lane)
        least = vmin(least, low)
    return reduce_min(least)
