# One thread's part of a `ScreenAssignment`: it settles the rows whose bounds fail.
cimport cython
from libc.float cimport FLT_EPSILON, FLT_MAX
from libc.math cimport INFINITY, NAN, isnan, sqrt, sqrtf
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from nearwise._kernels.simd cimport (
    LANES32, add_products, floats, fma, fnma, load, load_words, lowest_bit, prefetch, product_sums,
    reduce_add, select, splat, to_float, vmax, vmin, vsqrt, words, zip_hi, zip_lo
)

cdef enum:
    HORIZON = 2  # t, in distances to the row's own centre
    ROWS_AHEAD = 4
    SUSPECT_QUEUE = 4

cdef double TINY_BOUND = 1e-15  # its square does not underflow


cdef struct Doubt:
    # A row whose label may change. low = own + term - s_y (gain D + doubt) - spread min(|y|, t).
    int64_t row
    CodedRow* coded
    const int32_t* code
    float* lowers
    double distance  # to its centre; NaN until it is measured
    float own, gain, doubt, spread, horizon
    int32_t centre


cdef struct Suspects:
    # A panel in which some centre may be nearer than the row's own.
    Doubt* doubt
    Py_ssize_t first
    float lows[SCREEN_ROWS]


@cython.final
@cython.internal
cdef class ScreenAssigner(Worker):
    cdef ScreenAssignment assignment
    cdef Pairs pairs
    cdef Coder coder
    cdef double scale
    cdef Py_ssize_t k, block_rows, list_room, row, refined
    cdef Doubt* doubts
    cdef Doubt** lists  # for each group, the doubts that it may settle
    cdef Py_ssize_t lengths[MOST_GROUPS]
    cdef Suspects queue[SUSPECT_QUEUE]  # whose rows are being fetched
    cdef Py_ssize_t queued, decided

    cdef bint advance(self) noexcept nogil:
        cdef Py_ssize_t count = 0, group, at
        if self.step == 0:
            self.row = self.task.i0
        while self.row < self.task.i1 and count < self.block_rows:
            count += self.loosen_bounds(self.doubts + count, self.row)
            self.row += 1
        for at in range(count):
            self.fetch(self.doubts + min(at + ROWS_AHEAD, count - 1))
            self.enlist(self.doubts + at)
        for group in range(self.assignment.groups):
            self.screen_group(group)
        self.decide_queue(0)
        return self.row == self.task.i1

    cdef inline bint loosen_bounds(self, Doubt* doubt, Py_ssize_t row) noexcept nogil:
        """Allow for the drifts, rounding outwards, and say whether any bound fails."""
        cdef const float* drifts = &self.assignment.group_drifts[0]
        cdef float* lowers = &self.assignment.lowers[row, 0]
        cdef floats shrink = splat(<float>(1 - 2 * FLT_EPSILON))
        cdef Py_ssize_t v
        doubt.row = row
        doubt.coded = <CodedRow*>&self.assignment.coded_rows[row, 0]
        doubt.code = &self.assignment.codes[row, 0]
        doubt.lowers = lowers
        doubt.centre = self.assignment.nearest[row]
        doubt.distance = NAN
        doubt.coded.upper += self.assignment.drifts[doubt.centre]
        doubt.coded.upper *= <float>(1 + 2 * FLT_EPSILON)
        for v in range(self.assignment.lowers.shape[1] // LANES32):
            ((load(lowers + v * LANES32) - load(drifts + v * LANES32)) * shrink).store(
                lowers + v * LANES32
            )
        return self.failing_groups(doubt) != 0

    cdef inline uint64_t failing_groups(self, Doubt* doubt) noexcept nogil:
        cdef floats upper = splat(doubt.coded.upper)
        cdef uint64_t groups = 0
        cdef Py_ssize_t v
        for v in range(self.assignment.lowers.shape[1] // LANES32):
            groups |= (load(doubt.lowers + v * LANES32) <= upper).mask() << v * LANES32
        return groups & ~<uint64_t>0 >> (MOST_GROUPS - self.assignment.groups)

    cdef inline void fetch(self, Doubt* doubt) noexcept nogil:
        cdef Py_ssize_t line
        if not self.assignment.coded:
            self.pairs.measure.queries.fetch(doubt.row)
        for line in range(4 * self.assignment.codes.shape[1] // CACHE_LINE + 1):
            prefetch(<const char*>doubt.code + line * CACHE_LINE)

    cdef inline void enlist(self, Doubt* doubt) noexcept nogil:
        """Tighten a doubt's upper bound, and list it for the groups whose bounds still fail."""
        cdef CodedRow* coded = doubt.coded
        cdef Py_ssize_t group
        if self.assignment.coded:
            self.tighten(doubt)
        else:
            self.encode(doubt)
            self.measure(doubt)
        doubt.own = -FLT_MAX
        if coded.squares < INFINITY:
            doubt.own = coded.squares - self.assignment.rounding(coded.squares)
        doubt.gain = coded.gain
        doubt.spread = 2 * coded.error
        doubt.horizon = min(HORIZON * coded.upper, FLT_MAX)
        doubt.doubt = 2 * (min(coded.norm, doubt.horizon) + coded.error) * self.assignment.error
        cdef uint64_t failing = self.failing_groups(doubt)
        while failing:
            group = lowest_bit(failing)
            failing &= failing - 1
            doubt.lowers[group] = doubt.horizon
            self.lists[group * self.list_room + self.lengths[group]] = doubt
            self.lengths[group] += 1

    cdef void encode(self, Doubt* doubt) noexcept nogil:
        cdef Code code = self.coder.encode(
            self.pairs.measure.queries, doubt.row, &QUERY_RANGE, True
        )
        memcpy(<void*>doubt.code, self.coder.codes, self.coder.padded * sizeof(int32_t))
        doubt.coded[0] = CodedRow(
            <float>(2 * code.scale), <float>sqrt(code.squares), <float>code.error,
            <float>(INFINITY if code.wild else code.squares), 0
        )

    cdef inline void tighten(self, Doubt* doubt) noexcept nogil:
        """By the screen's inequality the other way round, which spares fetching the row."""
        cdef Py_ssize_t width = self.assignment.codes.shape[1], centre = doubt.centre, v
        cdef const int32_t* code = &self.assignment.centre_codes[centre, 0]
        cdef CodedRow* coded = doubt.coded
        cdef words products = words(0)
        for v in range(width // LANES32):
            products = products + product_sums(add_products(
                words(0), load_words(doubt.code + v * LANES32), load_words(code + v * LANES32)
            ))
        cdef float product = reduce_add(products) - code[width]
        cdef float norm = self.assignment.norms[centre], high = coded.squares + norm * norm
        cdef float error = 2 * (min(coded.norm, coded.upper) + coded.error) * self.assignment.error
        high += 2 * self.assignment.rounding(high) + 2 * coded.error * min(norm, coded.upper)
        high -= self.assignment.scales[centre] * (coded.gain * product - error)
        if high < coded.upper * coded.upper:
            coded.upper = sqrtf(high) * <float>(1 + DRIFT_SLACK) + <float>TINY_BOUND

    cdef inline void measure(self, Doubt* doubt) noexcept nogil:
        self.take(doubt, doubt.centre, self.pairs.distance(doubt.row, doubt.centre))

    cdef inline void take(self, Doubt* doubt, Py_ssize_t centre, double distance) noexcept nogil:
        doubt.distance = distance
        doubt.centre = self.assignment.nearest[doubt.row] = <int32_t>centre
        distance = (distance + self.pairs.measure.precision.smallest) * self.scale
        doubt.coded.upper = <float>(distance * (1 + DRIFT_SLACK) + TINY_BOUND)

    cdef void screen_group(self, Py_ssize_t group) noexcept nogil:
        cdef Doubt** doubts = self.lists + group * self.list_room
        cdef Py_ssize_t left = self.lengths[group], first, q, line
        cdef Py_ssize_t stop = min((group + 1) * self.assignment.group_rows, self.k)
        cdef Py_ssize_t lines = 4 * self.coder.frame.words // CACHE_LINE + 1
        for q in range(2 * SCREEN_QUERIES):  # so that every tile is whole, and has a next one
            doubts[left + q] = self.doubts
        while left > 0:
            for q in range(SCREEN_QUERIES):
                for line in range(lines):
                    prefetch(<const char*>doubts[SCREEN_QUERIES + q].code + line * CACHE_LINE)
            first = group * self.assignment.group_rows
            while first < stop:
                self.screen_tile(doubts, min(left, <Py_ssize_t>SCREEN_QUERIES), group, first)
                first += SCREEN_ROWS
            doubts += SCREEN_QUERIES
            left -= SCREEN_QUERIES
        self.lengths[group] = 0

    cdef inline void screen_tile(
        self, Doubt** doubts, Py_ssize_t count, Py_ssize_t group, Py_ssize_t first
    ) noexcept nogil:
        cdef const int32_t* codes[SCREEN_QUERIES]
        cdef words sums[SCREEN_VECTORS]
        cdef floats lows[SCREEN_VECTORS]
        cdef float least[LANES32]
        cdef Py_ssize_t q
        for q in range(SCREEN_QUERIES):
            codes[q] = doubts[q].code
        sum_products(
            <Four*>NULL, codes, self.assignment.screen.panel(first), self.coder.frame.words, sums
        )
        for q in range(2):
            half_panel_lows(self.assignment, doubts, first + q * LANES32, sums + q, lows + q)
        vsqrt(vmax(least_by_query(lows), splat(<float>0))).store(least)
        for q in range(SCREEN_QUERIES, LANES32):
            least[q % SCREEN_QUERIES] = min(least[q % SCREEN_QUERIES], least[q])
        for q in range(count):
            if least[q] > doubts[q].coded.upper:
                lower_to(doubts[q].lowers + group, least[q])
            else:
                self.suspect(doubts[q], first, lows + 2 * q)

    cdef void suspect(self, Doubt* doubt, Py_ssize_t first, const floats* lows) noexcept nogil:
        cdef Suspects* suspects = &self.queue[self.queued % SUSPECT_QUEUE]
        suspects.doubt = doubt
        suspects.first = first
        memcpy(suspects.lows, lows, sizeof(suspects.lows))
        self.queued += 1
        if isnan(doubt.distance):
            self.pairs.measure.queries.fetch(doubt.row)
        self.decide_queue(SUSPECT_QUEUE - 1)

    cdef inline void decide_queue(self, Py_ssize_t leave) noexcept nogil:
        cdef Suspects* suspects
        cdef float least
        while self.queued - self.decided > leave:
            suspects = &self.queue[self.decided % SUSPECT_QUEUE]
            least = self.refine(suspects.doubt, suspects.first, suspects.lows)
            lower_to(
                suspects.doubt.lowers + suspects.first // self.assignment.group_rows, sqrtf(least)
            )
            self.decided += 1

    cdef float refine(self, Doubt* doubt, Py_ssize_t first, float* lows) noexcept nogil:
        """Decide the centres that may be nearest, likeliest first. Returns the least low left."""
        cdef Py_ssize_t lane, loser, held
        cdef double distance, held_distance
        if isnan(doubt.distance):
            self.measure(doubt)
        while True:
            lane = first_least(lows, SCREEN_ROWS)
            if lows[lane] == INFINITY or lows[lane] > doubt.coded.upper * doubt.coded.upper:
                return lows[lane]
            lows[lane] = INFINITY
            loser, held, held_distance = first + lane, doubt.centre, doubt.distance
            distance = self.pairs.distance(doubt.row, loser)
            self.refined += 1
            if distance < held_distance or (
                distance == held_distance
                and self.pairs.measure.data.id(loser) < self.pairs.measure.data.id(held)
            ):
                self.take(doubt, loser, distance)
                loser, distance = held, held_distance
            distance = min(distance, self.pairs.measure.precision.largest) * self.scale
            lower_to(doubt.lowers + loser // self.assignment.group_rows, <float>distance)


cdef inline void lower_to(float* lower, float distance) noexcept nogil:
    lower[0] = min(lower[0], min(distance, FLT_MAX) * <float>(1 - DRIFT_SLACK))


cdef inline void half_panel_lows(
    ScreenAssignment assignment, Doubt** doubts, Py_ssize_t first, const words* sums, floats* lows
) noexcept nogil:
    """Of a tile's rows, for one vector of centres. A row's own centre gets infinity."""
    cdef floats terms = load(&assignment.terms[first]), scales = load(&assignment.scales[first])
    cdef floats norms = load(&assignment.norms[first]), endless = splat(<float>INFINITY), low
    cdef words centres = load_words(&LANE_NUMBERS[0]) + words(<int32_t>first)
    cdef const Doubt* doubt
    cdef Py_ssize_t q
    for q in range(SCREEN_QUERIES):
        doubt = doubts[q]
        low = fma(to_float(sums[2 * q]), splat(doubt.gain), splat(doubt.doubt))
        low = fnma(scales, low, terms + splat(doubt.own))
        low = fnma(vmin(norms, splat(doubt.horizon)), splat(doubt.spread), low)
        lows[2 * q] = select(
            to_float(centres - words(doubt.centre)) == splat(<float>0), endless, low
        )


cdef inline floats least_by_query(const floats* lows) noexcept nogil:
    """Every fourth lane from q on holds the least of some of query q's lows."""
    return zip_least(
        zip_least(vmin(lows[0], lows[1]), vmin(lows[4], lows[5])),
        zip_least(vmin(lows[2], lows[3]), vmin(lows[6], lows[7])),
    )


cdef inline floats zip_least(floats a, floats b) noexcept nogil:
    return vmin(zip_lo(a, b), zip_hi(a, b))
