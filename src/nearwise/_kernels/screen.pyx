# The certified 8-bit screen. docs/bounds.md derives the bounds; its symbols are used here.
#
# A panel holds SCREEN_ROWS rows as two vectors per word of code. For products, each chunk starts
# with two vectors that cancel the queries' offset. The rows' scales and terms end it.
# Keys are scaled as the codes are, and the part
# that all of a query's keys share, `Probe.own`, is left out of lows, estimates and bounds.
cimport cython
from libc.math cimport INFINITY, NAN, fabs, isfinite, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from nearwise._kernels.simd cimport (
    LANES32, add_halves, batch_bool, broadcast_long, byte_distances, byte_products, floats, fma, fnma,
    interleave, load, load_words, lowest_bit, pinned, prefetch, splat, sum_halves, to_float, vmin, words
)

from math import hypot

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
    SCREEN_TILE = SCREEN_QUERIES * SCREEN_ROWS
    SCREEN_BLOCK_BYTES = 128 * 1024
    SCREEN_BLOCK_ROWS = 1024
    SCREEN_TASK_QUERIES = 512
    PREFETCH_BYTES = 2048  # how far ahead of refinement rows are fetched
    QUEUE_LENGTH = 16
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
    cdef BlockBounds* blocks
    cdef object arrays

    def __init__(self, Measure measure, centre, double scale, Py_ssize_t threads):
        cdef Py_ssize_t d = measure.columns, m = measure.data.count
        cdef bint by_differences = measure.formula.step == ABSOLUTE
        cdef Py_ssize_t width = 2 * ceil_div(d, 8)
        cdef Py_ssize_t biases = 0 if by_differences else ceil_div(width, CHUNK_WORDS)
        cdef Py_ssize_t padded = round_up(m, SCREEN_ROWS)
        cdef double[::1] centre64 = centre
        cdef float[::1] centre32 = centre.clip(-FLOAT32.largest, FLOAT32.largest).astype("f")
        self.frame = Frame(
            &centre32[0], &centre64[0], scale, d, width, measure.formula.unit_rows, by_differences
        )
        self.is_dot = measure.formula.signed_values
        self.centre_norm = scale * hypot(*centre) if self.is_dot else 0
        self.blur = 2 * NEGLIGIBLE * sqrt(d)
        if measure.formula.unit_rows:
            self.blur += UNIT_ROW_SLACK * measure.precision.epsilon * scale
        self.panel_words = (width + biases + 2) * SCREEN_ROWS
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
        self.blocks = <BlockBounds*>self.panel(padded)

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

    cdef inline float* scale(self, Py_ssize_t position) noexcept nogil:
        """A row's s_y, or its e_y for differences. Its term is SCREEN_ROWS further on."""
        return <float*>self.panel(position + SCREEN_ROWS) - 2 * SCREEN_ROWS + position % SCREEN_ROWS

    cdef Py_ssize_t most_queries(self, Search search, Py_ssize_t threads) noexcept:
        cdef Py_ssize_t each = 4 * self.frame.words + 12 * shortlist_capacity(search.results.k)
        return max(1, min(CREW_BYTES // threads // each, <Py_ssize_t>SCREEN_TASK_QUERIES))

    cdef Py_ssize_t fewest_queries(self, Search search) noexcept:
        return 48

    cdef Searcher searcher(self, Search search, Py_ssize_t slots):
        cdef ScreenSearcher searcher = ScreenSearcher.__new__(ScreenSearcher)
        cdef Py_ssize_t capacity = shortlist_capacity(search.results.k), slot
        searcher.screen = self
        searcher.pairs = search.measure.pairs(searcher)
        searcher.coder = Coder.create(self.frame, search.measure.precision.single, searcher)
        searcher.block_rows = self.block_rows
        searcher.k = search.results.k
        searcher.lookahead = min(
            <Py_ssize_t>QUEUE_LENGTH - 1,
            1 + PREFETCH_BYTES // (self.frame.columns * search.measure.data.view.itemsize),
        )
        searcher.capacity = capacity
        # An estimate's errors add up at random, and the k-th estimate averages over its neighbours.
        searcher.guess_share = min(1.0, 2.5 / sqrt(self.frame.columns * sqrt(1 + searcher.k / 4.0)))
        searcher.rounding_share = 3 * (search.measure.loosen(1) - 1) + CODE_SLACK
        searcher.revisits = True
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
    return round_up(512 + 16 * k, 32) + 16  # an odd number of cache lines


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
                self.screen.scale(j)[0] = <float>code.error
                self.screen.scale(j)[SCREEN_ROWS] = <float>code.clipped
                continue
            self.place_products(j)
            self.screen.scale(j)[0] = <float>code.scale
            # Under cosine a zero row is at 1, which is 1/2 more than its chord says.
            self.screen.scale(j)[SCREEN_ROWS] = <float>(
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
        cdef int32_t* lane = self.screen.panel(position) + (position % SCREEN_ROWS - row) * width
        lane += row % 2 * LANES32 + row - row % 2
        for g in range(width // 2):
            memcpy(lane + g * SCREEN_ROWS, self.coder.codes + 2 * g, 8)


cdef struct Candidate:
    Py_ssize_t slot, position


cdef struct Probe:
    # What a register tile reads: hit if weight * term - s_y * (gain * D + doubt) <= cut.
    float gain, doubt, cut
    float margin  # the rest of the error: low = left-hand side - margin
    Py_ssize_t review_at  # the shortlist's length at its next review
    Shortlist shortlist
    Py_ssize_t cursor  # the shortlist's next candidate to refine
    double own, norm, error  # A, |x| and e_x
    double bound  # rows with a low above this are skipped; it may rest on `guess`
    double radius  # t: rows within the bound are at most this far away
    double guess, clipped
    Py_ssize_t wasted  # exact distances that the collector did not take
    bint retired


@cython.final
@cython.internal
cdef class ScreenSearcher(Searcher):
    cdef Screen screen
    cdef Coder coder
    cdef Py_ssize_t k, capacity
    cdef double guess_share, rounding_share
    cdef const char* upcoming  # the next block, fetched while this one is screened
    cdef Py_ssize_t upcoming_lines  # for each register tile
    cdef Py_ssize_t seen, active  # rows scanned so far; queries not retired
    cdef bint hopeless  # every query of an earlier task retired
    cdef BlockBounds block
    cdef Py_ssize_t start, stop
    cdef int32_t* codes
    cdef Candidate queue[QUEUE_LENGTH]  # being fetched from memory
    cdef Py_ssize_t queued, refined, lookahead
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
        probe.gain = <float>(self.sign * (1 if self.screen.frame.by_differences else 2 * code.scale))
        probe.norm = sqrt(code.squares)
        probe.error = code.error
        probe.own = self.sign * code.squares
        if self.screen.is_dot:
            probe.own = -2 * self.sign * self.coder.dot_centre(self.queries, position) * scale * scale
        probe.guess = INFINITY
        probe.clipped = code.clipped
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

    cdef inline double scaled(self, Py_ssize_t slot, double key) noexcept nogil:
        cdef StepName name = self.pairs.formula.step
        cdef double scale = self.screen.frame.scale
        key *= scale
        if self.pairs.formula.root:
            key *= fabs(key)
        elif name != ABSOLUTE:
            key = key * scale * (2 if name == PRODUCT else 1)
        return key - self.probes[slot].own

    cdef inline double certain_bound(self, Py_ssize_t slot) noexcept nogil:
        """The largest scaled key of a row that the collector could still take."""
        return self.scaled(slot, self.pairs.measure.loosen(self.limit(slot)))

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

    cdef void narrow(self, Py_ssize_t slot) noexcept nogil:
        """Guess the final bound from the k-th estimate, and drop what lies beyond it."""
        cdef Probe* probe = self.probes + slot
        if not (self.search.may_guess and 0 < self.k < probe.shortlist.count):
            return
        cdef double guess = estimate_at_rank(&probe.shortlist, self.k) + probe.clipped
        cdef double spread = 2 * probe.error
        if not self.screen.frame.by_differences:
            spread *= 2 * (min(probe.norm, probe.radius) + probe.error)
        guess += spread * self.guess_share + fabs(guess + probe.own) * self.rounding_share
        probe.guess = min(probe.guess, guess)
        self.tighten(slot)
        keep(&probe.shortlist, rounded_up(probe.bound))

    cdef void review(self, Py_ssize_t slot) noexcept nogil:
        """Make room in a shortlist: by a tighter guess, or else by exact distances."""
        cdef Probe* probe = self.probes + slot
        cdef Py_ssize_t at
        self.narrow(slot)
        if probe.shortlist.count > self.capacity * 3 // 4 or not self.search.may_guess:
            for at in range(probe.shortlist.count):
                self.enqueue(slot, probe.shortlist.positions[at])
            self.refine_queue(0)
            probe.shortlist.count = 0
            self.tighten(slot)
            # A wasted distance costs as much as ten pairs of float tiles.
            if probe.wasted > (self.task.j1 - self.task.j0) // 64 + self.seen // 10 + 4 * self.k:
                self.retire(slot)
        probe.review_at = self.next_review(probe.shortlist.count)

    cdef inline void enqueue(self, Py_ssize_t slot, Py_ssize_t position) noexcept nogil:
        self.data.prefetch(position)
        if slot != self.queue[(self.queued + QUEUE_LENGTH - 1) % QUEUE_LENGTH].slot:
            self.queries.prefetch(self.collector.start + slot)
        self.queue[self.queued % QUEUE_LENGTH] = Candidate(slot, position)
        self.queued += 1
        self.refine_queue(self.lookahead)

    cdef inline void refine_queue(self, Py_ssize_t leave) noexcept nogil:
        cdef Py_ssize_t slot, position
        cdef double key
        while self.queued - self.refined > leave:
            slot = self.queue[self.refined % QUEUE_LENGTH].slot
            position = self.queue[self.refined % QUEUE_LENGTH].position
            self.refined += 1
            if not self.loses_tie(slot, position):
                key = self.key(slot, position)
                if not self.scaled(slot, key) > self.probes[slot].guess:
                    if self.offer(slot, position, key):
                        continue
            self.probes[slot].wasted += 1

    cdef void revisit(self, Py_ssize_t start, Py_ssize_t stop, bint first) noexcept nogil:
        """Refine block by block, so that a row that many queries want is fetched once."""
        cdef Py_ssize_t slot, position
        cdef Probe* probe
        for slot in range(self.collector.count if self.active else 0):
            probe = self.probes + slot
            if first:
                self.narrow(slot)
                probe.cursor = 0
            while probe.cursor < probe.shortlist.count:
                position = probe.shortlist.positions[probe.cursor]
                if not start <= position < stop:
                    break
                self.enqueue(slot, position)
                probe.cursor += 1

    cdef void scan(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t slot = 0, slots = self.collector.count
        if self.active == 0:
            return
        self.start = start
        self.stop = stop
        self.block = self.screen.blocks[start // self.block_rows]
        self.upcoming = <const char*>self.screen.panel(self.next_start)
        self.upcoming_lines = 0
        if slots >= 8 * SCREEN_QUERIES:
            self.upcoming_lines = ceil_div(
                4 * self.screen.panel_words, CACHE_LINE * (slots // SCREEN_QUERIES)
            )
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
        self.refine_queue(0)
        for slot in range(self.collector.count):
            if self.probes[slot].retired:
                continue
            outcome = self.search.outcomes + self.collector.start + slot
            # A guess was right if k exact distances are within it.
            if self.certain_bound(slot) > self.probes[slot].guess and outcome[0] == ANSWERED:
                outcome[0] = BAD_GUESS
        self.hopeless |= self.active == 0 and self.collector.count >= 32


cdef inline floats lower_bounds(
    Coding* coding, Probe* probe, words sums, floats scales, floats terms
) noexcept nogil:
    """The lows of a vector of rows, but for the probe's margin."""
    if Coding is Product:
        return fnma(scales, fma(to_float(sums), splat(probe.gain), splat(probe.doubt)), terms)
    else:
        return to_float(sums) * splat(probe.gain) - scales


cdef void take_hits(
    Coding* coding, ScreenSearcher searcher, Py_ssize_t slot, Py_ssize_t first,
    const int32_t* sums, const float* lows, const float* scales
) noexcept nogil:
    cdef Probe* probe = searcher.probes + slot
    cdef Py_ssize_t lane, position
    cdef float estimate
    cdef floats cut = splat(probe.cut)
    cdef uint64_t hits = (load(lows) <= cut).mask() | (load(lows + LANES32) <= cut).mask() << LANES32
    while hits:
        lane = lowest_bit(hits)
        hits &= hits - 1
        position = first + lane
        if searcher.start <= position < searcher.stop and searcher.admits(slot, position):
            if Coding is Product:
                estimate = lows[lane] + scales[lane] * probe.doubt
            else:
                estimate = sums[lane] * probe.gain + (probe.gain > 0) * scales[SCREEN_ROWS + lane]
            push(&probe.shortlist, lows[lane] - probe.margin, estimate, position)
    if probe.shortlist.count >= probe.review_at:
        searcher.review(slot)


cdef inline float rounded_up(double value) noexcept nogil:
    if value < -3e38:
        return -3e38
    return <float>(value + fabs(value) * 3e-7 + 1e-37)


cdef inline void add_query(
    Coding* coding, words* totals, const int32_t* code, words y0, words y1
) noexcept nogil:
    cdef words x
    if Coding is Product:
        x = words(code[0])
        totals[0] = add_halves(totals[0], byte_products(x, y0))
        totals[1] = add_halves(totals[1], byte_products(x, y1))
    else:
        x = broadcast_long((<const int64_t*>code)[0])
        totals[0] = pinned(totals[0] + byte_distances(x, y0))
        totals[1] = pinned(totals[1] + byte_distances(x, y1))


cdef inline void add_vectors(
    Coding* coding, Height* height, words* totals, const int32_t* codes, Py_ssize_t width,
    const int32_t* panel
) noexcept nogil:
    cdef words y0 = load_words(panel), y1 = load_words(panel + LANES32)
    add_query(coding, totals, codes, y0, y1)
    if Height is Four:
        add_query(coding, totals + 2, codes + width, y0, y1)
        add_query(coding, totals + 4, codes + 2 * width, y0, y1)
        add_query(coding, totals + 6, codes + 3 * width, y0, y1)


cdef inline void sum_products(
    Height* height, const int32_t* codes, const int32_t* panel, Py_ssize_t width, words* sums
) noexcept nogil:
    """sums[2 * q + v] = the exact dot products of query q's code with the panel's vector v."""
    cdef Py_ssize_t queries = 1, g = 0, stop, v
    cdef words totals[SCREEN_VECTORS]
    if Height is Four:
        queries = SCREEN_QUERIES
    while True:
        stop = min(width, g + CHUNK_WORDS)
        for v in range(2 * queries):
            totals[v] = load_words(panel + v % 2 * LANES32)
        panel += SCREEN_ROWS
        while True:  # two words a turn: the width is even
            add_vectors(<Product*>NULL, height, totals, codes + g, width, panel)
            add_vectors(<Product*>NULL, height, totals, codes + g + 1, width, panel + SCREEN_ROWS)
            panel += 2 * SCREEN_ROWS
            g += 2
            if g == stop:
                break
        if g <= CHUNK_WORDS:
            for v in range(2 * queries):
                sums[v] = sum_halves(totals[v])
        else:
            for v in range(2 * queries):
                sums[v] = sums[v] + sum_halves(totals[v])
        if g == width:
            return


cdef inline void sum_differences(
    Height* height, const int32_t* codes, const int32_t* panel, Py_ssize_t width, words* sums
) noexcept nogil:
    """As `sum_products`, for the cityblock distances between codes."""
    cdef Py_ssize_t queries = 1, v, g, q
    cdef words totals[SCREEN_VECTORS]
    if Height is Four:
        queries = SCREEN_QUERIES
    for v in range(2):
        for q in range(2 * queries):
            totals[q] = words(0)
        for g in range(width // 2):
            add_vectors(<Absolute*>NULL, height, totals, codes + 2 * g, width, panel)
            panel += SCREEN_ROWS
        for q in range(queries):
            sums[2 * q + v] = interleave(totals[2 * q], totals[2 * q + 1])


cdef void screen_block(
    Coding* coding, Height* height, ScreenSearcher searcher, Py_ssize_t slot
) noexcept nogil:
    """Screen the current block for one register tile of queries."""
    cdef Py_ssize_t queries = 1, width = searcher.screen.frame.words, q, v
    cdef Py_ssize_t first = searcher.start - searcher.start % SCREEN_ROWS
    cdef const int32_t* codes = searcher.codes + slot * width
    cdef const int32_t* panel = searcher.screen.panel(first)
    cdef Probe* probes = searcher.probes + slot
    cdef floats weight = splat(<float>(0 if searcher.screen.is_dot else searcher.sign))
    cdef words sums[SCREEN_VECTORS]
    cdef floats lows[SCREEN_VECTORS]
    cdef floats scales[2]
    cdef floats terms[2]
    cdef int32_t kept_sums[SCREEN_TILE]
    cdef float kept_lows[SCREEN_TILE]
    cdef uint64_t hits, live = 0
    cdef const char* upcoming = searcher.upcoming
    cdef Py_ssize_t lines = searcher.upcoming_lines, panel_words = searcher.screen.panel_words
    cdef const float* tail
    cdef batch_bool[float] hit[SCREEN_QUERIES]
    cdef batch_bool[float] any_hit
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
        for v in range(lines):
            prefetch(upcoming + v * CACHE_LINE)
        upcoming += lines * CACHE_LINE
        panel += panel_words
        tail = <const float*>panel - 2 * SCREEN_ROWS
        for v in range(2):
            scales[v] = load(tail + v * LANES32)
            terms[v] = weight * load(tail + SCREEN_ROWS + v * LANES32)
        for q in range(queries):
            for v in range(2):
                lows[2 * q + v] = lower_bounds(
                    coding, probes + q, sums[2 * q + v], scales[v], terms[v]
                )
            hit[q] = vmin(lows[2 * q], lows[2 * q + 1]) <= splat(probes[q].cut)
            any_hit = hit[q] if q == 0 else any_hit | hit[q]
        if any_hit.mask():
            hits = 0
            for q in range(queries):
                hits |= <uint64_t>(hit[q].mask() != 0) << q
            for v in range(2 * queries):
                lows[v].store(&kept_lows[v * LANES32])
                if Coding is Absolute:
                    sums[v].store(&kept_sums[v * LANES32])
            while hits:
                q = lowest_bit(hits)
                hits &= hits - 1
                take_hits(
                    coding, searcher, slot + q, first, &kept_sums[q * SCREEN_ROWS],
                    &kept_lows[q * SCREEN_ROWS], tail
                )
        first += SCREEN_ROWS
    searcher.upcoming = upcoming
