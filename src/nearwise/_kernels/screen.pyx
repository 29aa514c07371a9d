# The certified 8-bit screen's side of the data: panels of codes, each ended by its rows' scales
# and terms. docs/bounds.md derives the bounds, and its symbols are used here.
cimport cython
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy

from nearwise._kernels.simd cimport LANES32, add_products, load_words, words

import math

import numpy as np

cdef enum:
    SCREEN_BLOCK_BYTES = 128 * 1024
    SCREEN_BLOCK_ROWS = 1024
    SCREEN_TASK_QUERIES = 512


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
        self.centre_norm = scale * math.hypot(*centre) if self.is_dot else 0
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
        schedule.add_range(m, min(ceil_div(m, 4 * threads * self.block_rows), 16) * self.block_rows)
        for _ in range(schedule.crew(threads)):
            packer = Packer.__new__(Packer)
            packer.screen = self
            packer.data = measure.data
            packer.coder = Coder.create(self.frame, measure, packer)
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
        searcher.coder = Coder.create(self.frame, search.measure, searcher)
        searcher.block_rows = self.block_rows
        searcher.k = search.results.k
        searcher.lookahead = min(
            <Py_ssize_t>QUEUE_LENGTH - 1,
            1 + PREFETCH_BYTES // (self.frame.columns * search.measure.data.view.itemsize),
        )
        searcher.capacity = capacity
        searcher.waste_cost = 6 + (4000 + 4000 * search.measure.formula.unit_rows) // (
            self.frame.columns * search.measure.precision.size + 40
        )
        # An estimate's errors add up at random, and the k-th estimate averages over its neighbours.
        searcher.guess_share = min(1.0, 2.5 / sqrt(self.frame.columns * sqrt(1 + searcher.k / 4.0)))
        searcher.rounding_share = 3 * search.measure.relative_slack() + CODE_SLACK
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
                self.data.fetch(j + 2)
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
                total = words(-1)  # in lanes of any width, ~(sum - 1) = -sum
                for g in range(1, count + 1):
                    total = add_products(total, offsets, load_words(panel + (2 * g + v) * LANES32))
                (total ^ words(-1)).store(panel + v * LANES32)
            panel += (count + 1) * SCREEN_ROWS
            left -= count

    cdef inline void place_differences(self, Py_ssize_t position) noexcept nogil:
        cdef Py_ssize_t width = self.screen.frame.words, row = position % LANES32, g
        cdef int32_t* lane = self.screen.panel(position) + (position % SCREEN_ROWS - row) * width
        lane += row % 2 * LANES32 + row - row % 2
        for g in range(width // 2):
            memcpy(lane + g * SCREEN_ROWS, self.coder.codes + 2 * g, 8)
