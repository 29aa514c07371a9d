# The filter for packed bits: panels of rows of about one size, in which a row must share a least
# number of bits with the query. That is tested on the planes, without reading out any count.
cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t

from nearwise._kernels.simd cimport words

import numpy as np

cdef enum:
    PACKED_PANELS = 16  # in one task


cdef order_by_size(sizes, edges):
    keys = [sizes.astype(np.min_scalar_type(sizes.max()))]  # short keys sort by radix
    if edges is not None:
        keys.append(np.repeat(np.arange(len(edges) - 1), np.diff(edges)))
    return np.lexsort(keys)


@cython.final
cdef class BitPanels(Filter):
    """The rows in order of size within each of the ranges between `edges`, if there are any."""
    cdef Py_ssize_t panel_words
    cdef int32_t* panels
    cdef const int64_t[::1] positions  # of the row at each place
    cdef const int32_t[::1] least, most  # the sizes in each panel
    cdef object storage

    def __init__(self, Rows rows, edges, Py_ssize_t threads):
        cdef int32_t[::1] counts = np.empty(rows.count, np.int32)
        cdef Py_ssize_t j, panels = ceil_div(rows.count, BIT_ROWS)
        with nogil:
            for j in range(rows.count):
                counts[j] = <int32_t>bit_count(rows, j)
        sizes = np.asarray(counts)
        self.positions = order = order_by_size(sizes, edges)
        sizes = sizes[order]
        self.least = np.minimum.reduceat(sizes, np.arange(0, rows.count, BIT_ROWS))
        self.most = np.maximum.reduceat(sizes, np.arange(0, rows.count, BIT_ROWS))
        self.panel_words = bit_panel_words(rows.columns)
        cdef uint8_t[::1] storage = np.empty(4 * self.panel_words * panels + CACHE_LINE, np.uint8)
        self.storage = storage
        self.panels = <int32_t*>align(&storage[0])

        cdef Schedule schedule = Schedule.__new__(Schedule)
        schedule.add_range(rows.count, PACKED_PANELS * BIT_ROWS)
        schedule.run([BitPacker(self, rows) for _ in range(schedule.crew(threads))], None)

    cdef Py_ssize_t most_queries(self, Search search, Py_ssize_t threads) noexcept:
        return min(256, search.measure.query_block_rows(threads))

    cdef Py_ssize_t fewest_queries(self, Search search) noexcept:
        return 16

    cdef Searcher searcher(self, Search search, Py_ssize_t slots):
        cdef BitSearcher searcher = BitSearcher.__new__(BitSearcher)
        searcher.panels = self
        searcher.pairs = search.measure.pairs(searcher)
        searcher.lists = BitQueries.create(search.measure.queries, slots)
        searcher.demands = <Demand*>searcher.allocate(slots * sizeof(Demand))
        searcher.block_rows = BIT_ROWS
        return searcher


@cython.final
@cython.internal
cdef class BitPacker(Worker):
    cdef BitPanels panels
    cdef Rows rows

    def __init__(self, BitPanels panels, Rows rows):
        self.panels = panels
        self.rows = rows

    cdef bint advance(self) noexcept nogil:
        cdef const char* rows[BIT_ROWS]
        cdef Py_ssize_t first = self.task.i0 + self.step * BIT_ROWS, j
        cdef Py_ssize_t count = min(self.task.i1 - first, <Py_ssize_t>BIT_ROWS)
        for j in range(count):
            rows[j] = self.rows.address(self.panels.positions[first + j])
            self.rows.fetch(self.panels.positions[first + j])
        pack_bits(
            rows, count, self.rows.columns,
            self.panels.panels + first // BIT_ROWS * self.panels.panel_words
        )
        return first + count == self.task.i1


@cython.final
@cython.internal
cdef class BitSearcher(Searcher):
    """Its blocks are panels, and their ranges count places."""
    cdef BitPanels panels
    cdef BitQueries lists
    cdef Demand* demands

    cdef void begin(self) noexcept nogil:
        cdef Py_ssize_t slot
        self.lists.load(self.task.i0, self.task.i1)
        for slot in range(self.collector.count):
            self.tighten(slot)

    cdef inline void tighten(self, Py_ssize_t slot) noexcept nogil:
        self.demands[slot] = self.pairs.formula.coefficient.demand(self.reach(slot))

    cdef inline double reach(self, Py_ssize_t slot) noexcept nogil:
        cdef double limit = self.limit(slot)
        return limit + limit * self.pairs.measure.precision.epsilon

    cdef void scan(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t panel = start // BIT_ROWS, slot, size, needed
        cdef const int32_t* columns = self.panels.panels + panel * self.panels.panel_words
        cdef words planes[32]
        cdef words hits
        cdef double least
        cdef int used
        for slot in range(self.collector.count):
            size = self.lists.sizes[slot]
            least = self.pairs.formula.coefficient.least_overlap(
                self.reach(slot), self.demands[slot], size, self.panels.least[panel]
            )
            if least > min(size, self.panels.most[panel]):
                continue
            hits = words(-1)
            if least > 0:
                needed = <Py_ssize_t>least
                used = count_shared(columns, self.lists.lists[slot], size, planes)
                hits = at_least(planes, used, needed + (needed < least))
            if any_row(hits):
                self.take_hits(slot, hits, start, stop)
        self.pairs_done += self.collector.count * (stop - start)

    cdef void take_hits(
        self, Py_ssize_t slot, words hits, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        cdef int32_t places[BIT_ROWS]
        cdef Py_ssize_t first = start - start % BIT_ROWS, at, position
        for at in range(list_hits(hits, start - first, stop - first, places)):
            position = self.panels.positions[first + places[at]]
            if self.admits(slot, position) and not self.loses_tie(slot, position):
                self.refine(slot, position)
        self.tighten(slot)
