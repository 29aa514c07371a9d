# A worker's search behind the screen. docs/bounds.md derives the bounds.
#
# Keys are scaled as the codes are. The part that all of a query's keys share, `Probe.own`, is left
# out of lows, estimates and bounds.
cimport cython
from libc.math cimport INFINITY, NAN, fabs, isfinite, sqrt
from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memcpy

from nearwise._kernels.simd cimport (
    LANES32, batch_bool, floats, fma, fnma, load, lowest_bit, prefetch, splat, to_float, vmin, words
)

cdef enum:
    QUEUE_LENGTH = 16
    FALLBACK_COST = 512  # of searching again for a query, in pairs of float tiles
    DOT_SLACK = 64  # epsilons of |x| |y| that two exact dot products can be wrong by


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
    Py_ssize_t taken, wasted  # exact distances that the collector took, and did not
    bint retired


@cython.final
@cython.internal
cdef class ScreenSearcher(Searcher):
    cdef Screen screen
    cdef Coder coder
    cdef Py_ssize_t k, capacity
    cdef Py_ssize_t waste_cost  # of an exact distance, in pairs of float tiles
    cdef double guess_share, rounding_share
    cdef const char* upcoming  # the next block, fetched while this one is screened
    cdef Py_ssize_t upcoming_lines  # for each register tile
    cdef Py_ssize_t seen, active  # rows scanned so far; queries not retired
    cdef bint hopeless  # nearly every query of an earlier task retired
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
        probe.gain = <float>(
            self.sign * (1 if self.screen.frame.by_differences else 2 * code.scale)
        )
        probe.norm = sqrt(code.squares)
        probe.error = code.error
        probe.own = self.sign * code.squares
        if self.screen.is_dot:
            probe.own = -2 * self.sign * self.coder.dot_centre(
                self.queries, position
            ) * scale * scale
        probe.guess = INFINITY
        probe.clipped = code.clipped
        probe.taken = probe.wasted = 0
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
        cdef double guess = probe.clipped + value_at_rank(
            probe.shortlist.estimates, probe.shortlist.count, self.k
        )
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
        cdef Py_ssize_t at, rows = self.task.j1 - self.task.j0
        self.narrow(slot)
        cdef bint crowded = probe.shortlist.count > self.capacity * 3 // 4
        # Matches within a radius may only be bunched in these blocks, unless the data is short.
        cdef Py_ssize_t sampled = self.seen + self.block_rows if self.k else rows
        if self.is_wasteful(probe, crowded) or (crowded and probe.shortlist.count > sampled // 5):
            self.retire(slot)
        elif crowded or not self.search.may_guess:
            for at in range(probe.shortlist.count):
                self.enqueue(slot, probe.shortlist.positions[at])
            self.refine_queue(0)
            probe.shortlist.count = 0
            self.tighten(slot)
        probe.review_at = self.next_review(probe.shortlist.count)

    cdef inline bint is_wasteful(self, Probe* probe, bint crowded) noexcept nogil:
        """Whether its needless exact distances, past and to come, cost more than float tiles."""
        cdef Py_ssize_t rows = self.task.j1 - self.task.j0, count = probe.shortlist.count, at
        if self.k == 0 and probe.taken > self.capacity:  # they would be found and stored again
            return probe.wasted > rows // 10
        # The screen itself costs a third of the tiles. Early blocks get an allowance, as their
        # bounds are loose. Distances taken before the end miss the cache, and cost double.
        cdef Py_ssize_t spare = (2 * self.seen // 3 + rows // 5 + FALLBACK_COST) // self.waste_cost
        spare = (spare - 2 * probe.wasted) // (2 if crowded else 1)
        if self.k or count <= spare:
            return count - 4 * self.k > spare
        for at in range(count):
            spare -= probe.shortlist.estimates[at] > probe.bound
        return spare < 0

    cdef inline void enqueue(self, Py_ssize_t slot, Py_ssize_t position) noexcept nogil:
        self.data.fetch(position)
        if slot != self.queue[(self.queued + QUEUE_LENGTH - 1) % QUEUE_LENGTH].slot:
            self.queries.fetch(self.collector.start + slot)
        self.queue[self.queued % QUEUE_LENGTH] = Candidate(slot, position)
        self.queued += 1
        self.refine_queue(self.lookahead)

    cdef inline void refine_queue(self, Py_ssize_t leave) noexcept nogil:
        cdef Py_ssize_t slot, position
        cdef double key, unlinked
        while self.queued - self.refined > leave:
            slot = self.queue[self.refined % QUEUE_LENGTH].slot
            position = self.queue[self.refined % QUEUE_LENGTH].position
            self.refined += 1
            if not self.loses_tie(slot, position):
                key = self.key(slot, position)
                unlinked = unlinked_key(self.pairs.formula.link, self.pairs.formula.gain, key)
                if not self.scaled(slot, unlinked) > self.probes[slot].guess:
                    if self.offer(slot, position, key):
                        self.probes[slot].taken += 1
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
                if not probe.retired and self.is_wasteful(probe, False):
                    self.retire(slot)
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
            self.collector.settle(slot)
            outcome = self.search.outcomes + self.collector.start + slot
            # A guess was right if k exact distances are within it.
            if self.certain_bound(slot) > self.probes[slot].guess and outcome[0] == ANSWERED:
                outcome[0] = BAD_GUESS
        self.hopeless |= 8 * self.active <= self.collector.count >= 32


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
    cdef uint64_t hits = (load(lows) <= cut).mask() | (
        load(lows + LANES32) <= cut
    ).mask() << LANES32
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


cdef void screen_block(
    Coding* coding, Height* height, ScreenSearcher searcher, Py_ssize_t slot
) noexcept nogil:
    """Screen the current block for one register tile of queries."""
    cdef Py_ssize_t queries = 1, width = searcher.screen.frame.words, q, v
    cdef Py_ssize_t first = searcher.start - searcher.start % SCREEN_ROWS
    cdef const int32_t* codes[SCREEN_QUERIES]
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
        codes[q] = searcher.codes + (slot + q) * width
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
