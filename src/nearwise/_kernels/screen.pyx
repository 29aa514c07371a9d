# The certified 8-bit screen. docs/bounds.md derives the bounds; its symbols are used here.
#
# A panel holds SCREEN_ROWS rows as two vectors per word of code. For products, each chunk starts
# with two vectors that cancel the queries' offset. Keys are scaled as the codes are, and the part
# that all of a query's keys share, `Probe.own`, is left out of lows, estimates and bounds.
cimport cython
from libc.math cimport INFINITY, NAN, fabs, isfinite, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from nearwise._kernels.simd cimport (
    LANES32, add_halves, broadcast_long, byte_distances, byte_products, floats, fma, fnma,
    interleave, load, load_words, lowest_bit, prefetch, splat, sum_halves, to_float, vmin, words
)

import numpy as np

ctypedef struct One:
    char tag
ctypedef struct Four:
    char tag

ctypedef fused Height:  # queries in a register tile
    One
    Four

ctypedef fused Coding:
    Product
    Absolute

cdef enum:
    SCREEN_QUERIES = 4
    SCREEN_VECTORS = 8
    SCREEN_ROWS = 2 * LANES32
    SCREEN_BLOCK_BYTES = 128 * 1024
    SCREEN_BLOCK_ROWS = 1024
    SCREEN_QUERY_BYTES = 4 * 1024 * 1024  # of a task's codes and shortlists
    PREFETCH_BYTES = 2048  # how far ahead of refinement rows are fetched
    DOT_SLACK = 64  # epsilons of |x| |y| that two exact dot products can be wrong by


cdef struct BlockBounds:
    double norm  # Y, the largest row norm; infinite if a row is wild
    double error  # E, the largest error over scale


@cython.final
cdef class Screen(Filter):
    """The codes of a measure's data rows, around `centre` (float64) and times `scale`."""
    cdef Frame frame
    cdef bint is_dot
    cdef double centre_norm
    cdef double blur  # a, how far a scaled row may be from where its metric puts it
    cdef Py_ssize_t panel_words, block_rows
    cdef int32_t* panels
    cdef float* scales  # s_y, or e_y for differences
    cdef float* terms
    cdef BlockBounds* blocks
    cdef object arrays

    def __init__(self, Measure measure, centre, double scale, Py_ssize_t threads):
        cdef Py_ssize_t d = measure.columns, m = measure.data.count
        cdef bint by_differences = measure.formula.step == ABSOLUTE
        cdef Py_ssize_t width = 2 * ceil_div(d, 8) if by_differences else ceil_div(d, 4)
        cdef Py_ssize_t biases = 0 if by_differences else ceil_div(width, CHUNK_WORDS)
        cdef Py_ssize_t padded = round_up(m, SCREEN_ROWS)
        cdef double[::1] centre64 = centre
        cdef float[::1] centre32 = centre.clip(-FLOAT32.largest, FLOAT32.largest).astype("f")
        self.frame = Frame(
            &centre32[0], &centre64[0], scale, d, width, measure.formula.unit_rows, by_differences
        )
        self.is_dot = measure.formula.signed_values
        self.centre_norm = np.linalg.norm(centre * scale) if self.is_dot else 0
        self.blur = 2 * NEGLIGIBLE * sqrt(d)
        if measure.formula.unit_rows:
            self.blur += UNIT_ROW_SLACK * measure.precision.epsilon * scale
        self.panel_words = (width + biases) * SCREEN_ROWS
        self.block_rows = min(
            <Py_ssize_t>SCREEN_BLOCK_ROWS, round_up(SCREEN_BLOCK_BYTES // (4 * width), SCREEN_ROWS)
        )
        # NumPy asks for huge pages.
        cdef uint8_t[::1] storage = np.empty(
            4 * padded * (width + biases + 2) + CACHE_LINE
            + sizeof(BlockBounds) * ceil_div(m, self.block_rows), np.uint8
        )
        self.arrays = centre32, centre64, storage
        self.panels = <int32_t*>align(&storage[0])
        self.scales = <float*>(self.panels + padded * (width + biases))
        self.terms = self.scales + padded
        self.blocks = <BlockBounds*>(self.terms + padded)

        cdef Schedule schedule = Schedule.__new__(Schedule)
        cdef Packer packer
        cdef list packers = []
        schedule.add_range(m, 16 * self.block_rows)
        for _ in range(schedule.crew(threads)):
            packer = Packer.__new__(Packer)
            packer.screen = self
            packer.data = measure.data
            packer.coder = Coder.create(self.frame, measure.precision.single, packer)
            packers.append(packer)
        schedule.run(packers, None)

    cdef inline int32_t* panel(self, Py_ssize_t position) noexcept nogil:
        return self.panels + position // SCREEN_ROWS * self.panel_words

    cdef Py_ssize_t most_queries(self, Search search, Py_ssize_t threads) noexcept:
        cdef Py_ssize_t budget = min(<Py_ssize_t>SCREEN_QUERY_BYTES, CREW_BYTES // threads)
        cdef Py_ssize_t each = 4 * self.frame.words + 12 * shortlist_capacity(search.results.k)
        return max(<Py_ssize_t>SCREEN_QUERIES, min(budget // each, 384))

    cdef Py_ssize_t fewest_queries(self, Search search) noexcept:
        return 32

    cdef Searcher searcher(self, Search search, Py_ssize_t slots):
        cdef ScreenSearcher searcher = ScreenSearcher.__new__(ScreenSearcher)
        cdef Py_ssize_t capacity = shortlist_capacity(search.results.k), slot
        searcher.screen = self
        searcher.pairs = Pairs.create(search.measure, searcher)
        searcher.coder = Coder.create(self.frame, search.measure.precision.single, searcher)
        searcher.block_rows = self.block_rows
        searcher.k = search.results.k
        searcher.capacity = capacity
        searcher.queue = <int32_t*>searcher.allocate(capacity * sizeof(int32_t))
        searcher.codes = <int32_t*>searcher.allocate(slots * self.frame.words * sizeof(int32_t))
        searcher.probes = <Probe*>searcher.allocate(slots * sizeof(Probe))
        cdef float* lists = <float*>searcher.allocate(slots * 3 * capacity * sizeof(float))
        for slot in range(slots):
            searcher.probes[slot].shortlist = Shortlist(
                0, lists, lists + capacity, <int32_t*>(lists + 2 * capacity)
            )
            lists += 3 * capacity
        return searcher


cdef inline Py_ssize_t shortlist_capacity(Py_ssize_t k) noexcept:
    return round_up(384 + 6 * k, 32) + 16  # an odd number of cache lines


@cython.final
@cython.internal
cdef class Packer(Worker):
    cdef Screen screen
    cdef Rows data
    cdef Coder coder

    cdef bint advance(self) noexcept nogil:
        cdef Py_ssize_t rows = self.screen.block_rows, start = self.task.i0 + self.step * rows
        cdef Py_ssize_t stop = min(start + rows, self.task.i1), j
        cdef BlockBounds bounds = BlockBounds(0, 0)
        cdef Code code
        for j in range(start, round_up(stop, SCREEN_ROWS)):
            if j + 2 < self.data.count:
                self.data.prefetch(j + 2)
            if j < stop:  # the last row fills its panel
                code = self.coder.encode(self.data, j, &DATA_RANGE, True)
            if self.screen.frame.by_differences:
                self.place_differences(j)
                self.screen.scales[j] = <float>code.error
                continue
            self.place_products(j)
            self.screen.scales[j] = <float>code.scale
            # Under cosine a zero row is at 1, which is 1/2 more than its chord says.
            self.screen.terms[j] = <float>(
                code.squares + (self.screen.frame.scale ** 2 if code.blank else 0)
            )
            bounds.norm = max(bounds.norm, INFINITY if code.wild else code.squares)
            if code.scale > 0:
                bounds.error = max(bounds.error, code.error / code.scale)
            if j % SCREEN_ROWS == SCREEN_ROWS - 1:
                self.add_biases(self.screen.panel(j))
        bounds.norm = sqrt(bounds.norm)
        self.screen.blocks[start // rows] = bounds
        return stop == self.task.i1

    cdef inline void place_products(self, Py_ssize_t position) noexcept nogil:
        cdef int32_t* lane = self.screen.panel(position) + position % SCREEN_ROWS
        cdef const int32_t* codes = self.coder.codes
        cdef Py_ssize_t width = self.screen.frame.words, first = 0, g
        while first < width:
            lane += SCREEN_ROWS
            for g in range(first, min(width, first + CHUNK_WORDS)):
                lane[g * SCREEN_ROWS] = codes[g] ^ SIGN_BITS
            first += CHUNK_WORDS

    cdef inline void add_biases(self, int32_t* panel) noexcept nogil:
        cdef Py_ssize_t left = self.screen.frame.words, count, v, g
        cdef words total, offsets = words(QUERY_OFFSET * 0x01010101)
        while left > 0:
            count = min(left, <Py_ssize_t>CHUNK_WORDS)
            for v in range(2):
                total = words(-1)  # in 16 bits, ~(sum - 1) = -sum
                for g in range(1, count + 1):
                    total = add_halves(
                        total, byte_products(offsets, load_words(panel + (2 * g + v) * LANES32))
                    )
                (total ^ words(-1)).store(panel + v * LANES32)
            panel += (count + 1) * SCREEN_ROWS
            left -= count

    cdef inline void place_differences(self, Py_ssize_t position) noexcept nogil:
        """Each half of a panel is two vectors per pair of words: even rows, then odd rows."""
        cdef Py_ssize_t width = self.screen.frame.words, row = position % LANES32, g
        cdef int32_t* lane = self.screen.panels + (position - row) * width
        lane += row % 2 * LANES32 + row - row % 2
        for g in range(width // 2):
            memcpy(lane + g * SCREEN_ROWS, self.coder.codes + 2 * g, 8)


cdef struct Probe:
    # What a register tile reads: hit if weight * term - s_y * (gain * D + doubt) <= cut.
    float gain, doubt, cut
    float margin  # the rest of the error: low = left-hand side - margin
    Py_ssize_t review_at  # the shortlist's length at its next review
    Shortlist shortlist
    double own, norm, error  # A, |x| and e_x
    double bound  # rows with a low above this are skipped; it may rest on `guess`
    double radius  # t: rows within the bound are at most this far away
    double guess
    Py_ssize_t wasted  # exact distances that the collector did not take
    bint retired


@cython.final
@cython.internal
cdef class ScreenSearcher(Searcher):
    cdef Screen screen
    cdef Coder coder
    cdef Py_ssize_t k, capacity
    cdef Py_ssize_t seen, active  # rows scanned so far; queries not retired
    cdef bint hopeless  # every query of an earlier task retired
    cdef BlockBounds block
    cdef Py_ssize_t start, stop
    cdef int32_t* codes
    cdef int32_t* queue
    cdef Probe* probes

    cdef void begin(self) noexcept nogil:
        cdef Py_ssize_t slot
        self.seen = 0
        self.active = self.collector.count
        self.block = BlockBounds(0, 0)
        for slot in range(self.collector.count):
            self.probes[slot].retired = False
            self.probes[slot].shortlist.count = 0
            if self.hopeless or not self.load_query(slot):
                self.retire(slot)

    cdef bint load_query(self, Py_ssize_t slot) noexcept nogil:
        """Says whether the query has a code."""
        cdef Py_ssize_t width = self.screen.frame.words, position = self.collector.start + slot
        cdef Probe* probe = self.probes + slot
        cdef double scale = self.screen.frame.scale
        cdef Code code = self.coder.encode(
            self.queries, position, &QUERY_RANGE, not self.screen.is_dot
        )
        memcpy(self.codes + slot * width, self.coder.codes, width * sizeof(int32_t))
        probe.gain = <float>(self.sign * 2 * code.scale)
        probe.norm = sqrt(code.squares)
        probe.error = code.error
        probe.own = self.sign * code.squares
        if self.screen.is_dot:
            probe.own = -2 * self.sign * self.coder.dot_centre(self.queries, position) * scale * scale
        probe.guess = INFINITY
        probe.wasted = 0
        probe.review_at = self.next_review(0)
        self.tighten(slot)
        return not (code.wild or code.blank) and isfinite(probe.own)

    cdef void retire(self, Py_ssize_t slot) noexcept nogil:
        self.probes[slot].retired = True
        self.probes[slot].shortlist.count = 0
        self.search.outcomes[self.collector.start + slot] = UNFILTERED
        self.active -= 1
        self.aim(self.probes + slot)

    cdef double certain_bound(self, Py_ssize_t slot) noexcept nogil:
        """The largest scaled key of a row that the collector could still take."""
        cdef StepName name = self.pairs.formula.step
        cdef double scale = self.screen.frame.scale
        cdef double key = self.pairs.measure.loosen(self.limit(slot)) * scale
        if self.pairs.formula.root:
            key = key * fabs(key)
        elif name != ABSOLUTE:
            key = key * scale * (2 if name == PRODUCT else 1)
        return key - self.probes[slot].own

    cdef void tighten(self, Py_ssize_t slot) noexcept nogil:
        cdef Probe* probe = self.probes + slot
        probe.bound = min(probe.guess, self.certain_bound(slot))
        probe.radius = INFINITY
        if self.zero_is_best:
            probe.radius = sqrt(max(probe.bound + probe.own, 0.0))
            probe.radius += CODE_SLACK * (probe.radius + probe.norm) + self.screen.blur
        self.aim(probe)

    cdef inline void aim(self, Probe* probe) noexcept nogil:
        """Set what the tiles read, for the current block."""
        cdef double t = probe.radius, x = probe.norm, y = min(self.block.norm, x + t)
        cdef double blur = self.screen.blur, margin = probe.error
        if probe.retired:
            probe.cut = NAN
            return
        if not self.screen.frame.by_differences:
            probe.doubt = <float>(2 * (min(x, t) + probe.error) * self.block.error)
            margin = 2 * probe.error * min(y, t) + blur * (2 * (x + y) + blur)
            if self.screen.is_dot:
                margin += 4 * CODE_SLACK * x * y + (
                    x * (y + self.screen.centre_norm)
                    * (2 * DOT_SLACK * self.pairs.measure.precision.epsilon)
                )
            else:
                margin += CODE_SLACK * (x + y) * (x + y)
            if self.block.norm == INFINITY:
                margin = INFINITY
        probe.margin = rounded_up(margin)
        probe.cut = rounded_up(probe.bound + margin) if margin < INFINITY else INFINITY

    cdef inline Py_ssize_t next_review(self, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t full = self.capacity - 2 * SCREEN_ROWS
        return min(full, count + count // 2 + self.k + 16) if self.k else full

    cdef void review(self, Py_ssize_t slot) noexcept nogil:
        """Guess the final bound from the k-th estimate, and drop what lies beyond it."""
        cdef Probe* probe = self.probes + slot
        cdef double guess, spread
        if self.k and self.search.may_guess:
            guess = estimate_at_rank(&probe.shortlist, self.k)
            # Errors add up at random, so an estimate is off by about margin / sqrt(columns).
            spread = 2 * probe.error
            if not self.screen.frame.by_differences:
                spread *= 2 * (min(probe.norm, probe.radius) + probe.error)
            guess += spread * min(1.0, 3 / sqrt(self.data.columns)) + 2e-3 * fabs(guess + probe.own)
            probe.guess = min(probe.guess, guess)
            self.tighten(slot)
            keep(&probe.shortlist, rounded_up(probe.bound), -INFINITY)
        if probe.shortlist.count > self.capacity * 3 // 4 or not self.search.may_guess:
            self.settle(slot)
            # A wasted distance costs as much as eight pairs of float tiles.
            if probe.wasted > (self.task.j1 - self.task.j0) // 64 + self.seen // 10 + 4 * self.k:
                self.retire(slot)
        probe.review_at = self.next_review(probe.shortlist.count)

    cdef void settle(self, Py_ssize_t slot) noexcept nogil:
        """Empty the shortlist: the k likeliest first, as their distances rule out most others."""
        cdef Shortlist* shortlist = &self.probes[slot].shortlist
        cdef Py_ssize_t at, count = 0
        cdef float pivot
        if 0 < self.k < shortlist.count:
            pivot = estimate_at_rank(shortlist, self.k)
            for at in range(shortlist.count):
                self.queue[count] = shortlist.positions[at]
                count += shortlist.estimates[at] <= pivot
            self.refine_all(slot, self.queue, count)
            keep(shortlist, rounded_up(self.probes[slot].bound), pivot)
        self.refine_all(slot, shortlist.positions, shortlist.count)
        shortlist.count = 0

    cdef void refine_all(self, Py_ssize_t slot, int32_t* positions, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t at, ahead = 0
        cdef Py_ssize_t distance = 1 + PREFETCH_BYTES // (self.data.columns * self.data.view.itemsize)
        for at in range(count):
            while ahead < min(count, at + 1 + distance):
                self.data.prefetch(positions[ahead])
                ahead += 1
            if self.loses_tie(slot, positions[at]) or not self.refine(slot, positions[at]):
                self.probes[slot].wasted += 1
        self.tighten(slot)

    cdef void scan(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t slot = 0, slots = self.collector.count
        if self.active == 0:
            return
        self.start = start
        self.stop = stop
        self.block = self.screen.blocks[start // self.block_rows]
        while slot + SCREEN_QUERIES <= slots:
            if self.screen.frame.by_differences:
                screen_block(<Absolute*>NULL, <Four*>NULL, self, slot)
            else:
                screen_block(<Product*>NULL, <Four*>NULL, self, slot)
            slot += SCREEN_QUERIES
        for slot in range(slot, slots):
            if self.screen.frame.by_differences:
                screen_block(<Absolute*>NULL, <One*>NULL, self, slot)
            else:
                screen_block(<Product*>NULL, <One*>NULL, self, slot)
        self.seen += stop - start
        self.pairs_done += self.active * (stop - start)

    cdef void end(self) noexcept nogil:
        cdef Py_ssize_t slot
        cdef uint8_t* outcome
        for slot in range(self.collector.count):
            if self.probes[slot].retired:
                continue
            self.settle(slot)
            outcome = self.search.outcomes + self.collector.start + slot
            # A guess was right if k exact distances are within it.
            if self.certain_bound(slot) > self.probes[slot].guess and outcome[0] == ANSWERED:
                outcome[0] = BAD_GUESS
        self.hopeless |= self.active == 0 and self.collector.count >= 32

    cdef void take_hits(
        self, Py_ssize_t slot, Py_ssize_t first, const floats* lows, const floats* estimates
    ) noexcept nogil:
        cdef Probe* probe = self.probes + slot
        cdef floats cut = splat(probe.cut)
        cdef uint64_t hits = (lows[0] <= cut).mask() | (lows[1] <= cut).mask() << LANES32
        cdef Py_ssize_t lane
        while hits:
            lane = lowest_bit(hits)
            hits &= hits - 1
            if self.start <= first + lane < self.stop and self.admits(slot, first + lane):
                push(
                    &probe.shortlist, (<const float*>lows)[lane] - probe.margin,
                    (<const float*>estimates)[lane], first + lane
                )
        if probe.shortlist.count >= probe.review_at:
            self.review(slot)


cdef inline float rounded_up(double value) noexcept nogil:
    if value < -3e38:
        return -3e38
    return <float>(value + fabs(value) * 3e-7 + 1e-37)


cdef inline void sum_products(
    Height* height, const int32_t* codes, const int32_t* panel, Py_ssize_t width, words* sums
) noexcept nogil:
    """sums[2 * q + v] = the exact dot products of query q's code with the panel's vector v."""
    cdef Py_ssize_t queries = 1, first = 0, stop, g, q
    cdef words totals[SCREEN_VECTORS]
    cdef words x, y0, y1
    if Height is Four:
        queries = SCREEN_QUERIES
    for q in range(2 * queries):
        sums[q] = words(0)
    while first < width:
        stop = min(width, first + CHUNK_WORDS)
        for q in range(2 * queries):
            totals[q] = load_words(panel + q % 2 * LANES32)
        panel += SCREEN_ROWS
        for g in range(first, stop):
            y0 = load_words(panel)
            y1 = load_words(panel + LANES32)
            panel += SCREEN_ROWS
            for q in range(queries):
                x = words(codes[q * width + g])
                totals[2 * q] = add_halves(totals[2 * q], byte_products(x, y0))
                totals[2 * q + 1] = add_halves(totals[2 * q + 1], byte_products(x, y1))
        for q in range(2 * queries):
            sums[q] = sums[q] + sum_halves(totals[q])
        first = stop


cdef inline void sum_differences(
    Height* height, const int32_t* codes, const int32_t* panel, Py_ssize_t width, words* sums
) noexcept nogil:
    """As `sum_products`, for the cityblock distances between codes."""
    cdef Py_ssize_t queries = 1, v, g, q
    cdef words totals[SCREEN_VECTORS]
    cdef words x, y0, y1
    if Height is Four:
        queries = SCREEN_QUERIES
    for v in range(2):
        for q in range(2 * queries):
            totals[q] = words(0)
        for g in range(width // 2):
            y0 = load_words(panel)
            y1 = load_words(panel + LANES32)
            panel += SCREEN_ROWS
            for q in range(queries):
                x = broadcast_long((<const int64_t*>(codes + q * width))[g])
                totals[2 * q] = totals[2 * q] + byte_distances(x, y0)
                totals[2 * q + 1] = totals[2 * q + 1] + byte_distances(x, y1)
        for q in range(queries):
            sums[2 * q + v] = interleave(totals[2 * q], totals[2 * q + 1])


cdef void screen_block(
    Coding* coding, Height* height, ScreenSearcher searcher, Py_ssize_t slot
) noexcept nogil:
    """Screen the current block for one register tile of queries."""
    cdef Py_ssize_t queries = 1, width = searcher.screen.frame.words, q, v, live = 0
    cdef Py_ssize_t first = searcher.start - searcher.start % SCREEN_ROWS
    cdef const int32_t* codes = searcher.codes + slot * width
    cdef const int32_t* panel = searcher.screen.panel(first)
    cdef Probe* probes = searcher.probes + slot
    cdef floats sign = splat(<float>searcher.sign), scale
    cdef floats weight = splat(<float>(0 if searcher.screen.is_dot else searcher.sign))
    cdef words sums[SCREEN_VECTORS]
    cdef floats lows[2]
    cdef floats estimates[2]
    if Height is Four:
        queries = SCREEN_QUERIES
    for q in range(queries):
        searcher.aim(probes + q)
        live += not probes[q].retired
    while live and first < searcher.stop:
        if Coding is Product:
            sum_products(height, codes, panel, width, sums)
        else:
            sum_differences(height, codes, panel, width, sums)
        for q in range(queries):
            for v in range(2):
                scale = load(searcher.screen.scales + first + v * LANES32)
                if Coding is Product:
                    estimates[v] = fnma(
                        scale * splat(probes[q].gain), to_float(sums[2 * q + v]),
                        weight * load(searcher.screen.terms + first + v * LANES32)
                    )
                    lows[v] = fnma(scale, splat(probes[q].doubt), estimates[v])
                else:
                    estimates[v] = sign * to_float(sums[2 * q + v])
                    lows[v] = estimates[v] - scale
            if (vmin(lows[0], lows[1]) <= splat(probes[q].cut)).mask():
                searcher.take_hits(slot + q, first, lows, estimates)
        first += SCREEN_ROWS
        panel += searcher.screen.panel_words
