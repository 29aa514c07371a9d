# Each cluster's cheapest merge under Ward's criterion, from centroids and sizes alone.
#
# Merging a and b adds |c_a - c_b|^2 / (1 / n_a + 1 / n_b) to the sum of squares.
cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint64_t

from nearwise._kernels.simd cimport LANES64, doubles, fma, load, lowest_bit, splat

cdef enum:
    WARD_BLOCK_ROWS = 512
    WARD_TASK_QUERIES = 384


@cython.final
@cython.internal
cdef class WardSearcher(Worker):
    cdef Measure measure
    cdef Tiles tiles
    cdef Py_ssize_t block_rows
    cdef const double* sizes  # by id, as are the next two
    cdef double* costs
    cdef int64_t* partners
    cdef double* strip
    cdef double* inverses  # of the sizes in the block

    cdef bint advance(self) noexcept nogil:
        cdef Py_ssize_t start = self.step * self.block_rows, i = self.task.i0, j, count
        cdef Py_ssize_t stop = min(start + self.block_rows, self.task.j1)
        if self.step == 0:
            self.tiles.load_queries(self.task.i0, self.task.i1, False)
        self.tiles.load_data(start, stop)
        for j in range(start, stop):
            self.inverses[j - start] = 1 / self.sizes[self.measure.data.id(j)]
        while i < self.task.i1:
            count = min(self.task.i1 - i, <Py_ssize_t>TILE_QUERIES)
            self.tiles.fill(i, count, start, self.strip, self.block_rows)
            for j in range(count):
                self.scan(i + j, start, stop - start, self.strip + j * self.block_rows)
            i += count
        return stop == self.task.j1

    cdef inline void scan(
        self, Py_ssize_t query, Py_ssize_t start, Py_ssize_t count, const double* squares
    ) noexcept nogil:
        cdef int64_t own = self.measure.queries.id(query)
        cdef double inverse = 1 / self.sizes[own]
        cdef double reach = self.tiles.reach(self.measure.loosen(self.costs[own]))
        cdef const double* inverses = self.inverses
        cdef Py_ssize_t first = 0, j
        cdef uint64_t hits
        cdef doubles limits
        while first < count:
            limits = fma(load(inverses + first), splat(reach), splat(reach * inverse))
            hits = (load(squares + first) <= limits).mask()
            while hits:
                j = first + lowest_bit(hits)
                hits &= hits - 1
                if j < count and self.offer(query, start + j, inverse + inverses[j]):
                    reach = self.tiles.reach(self.measure.loosen(self.costs[own]))
            first += LANES64

    cdef bint offer(self, Py_ssize_t query, Py_ssize_t position, double inverses) noexcept nogil:
        cdef int64_t own = self.measure.queries.id(query), other = self.measure.data.id(position)
        # Ties by lowest id would send all duplicates to one partner. This rule pairs them off.
        cdef bint wins_tie = own ^ other < own ^ self.partners[own]
        if other == own or (self.costs[own] == 0 and not wins_tie):
            return False
        cdef double cost = self.tiles.pairs.distance(query, position) / inverses
        if not (cost < self.costs[own] or (cost == self.costs[own] and wins_tie)):
            return False
        self.costs[own] = cost
        self.partners[own] = other
        return True


def cheapest_merges(
    Measure measure, const double[::1] sizes, double[::1] costs, int64_t[::1] partners,
    Py_ssize_t threads
):
    """Set the queries' costs and partners. The measure gives float64 squared distances."""
    cdef Py_ssize_t n = measure.queries.count, rows = measure.data_block_rows(WARD_BLOCK_ROWS), i
    cdef Py_ssize_t most = min(measure.query_block_rows(threads), <Py_ssize_t>WARD_TASK_QUERIES)
    cdef Py_ssize_t queries = round_up(
        ceil_div(n, round_up(ceil_div(n, most), threads)), TILE_QUERIES
    )
    cdef Schedule schedule = Schedule.__new__(Schedule)
    cdef WardSearcher searcher
    cdef list searchers = []
    for i in range(n):
        costs[measure.queries.id(i)] = INFINITY
    schedule.add(Task(0, n, 0, measure.data.count, 0), queries, measure.data.count)
    for _ in range(schedule.crew(threads)):
        searcher = WardSearcher.__new__(WardSearcher)
        searcher.measure = measure
        searcher.tiles = measure.tiles(searcher, queries, rows)
        searcher.block_rows = rows
        searcher.sizes = &sizes[0]
        searcher.costs = &costs[0]
        searcher.partners = &partners[0]
        searcher.strip = <double*>searcher.zeros((TILE_QUERIES + 1) * rows * sizeof(double))
        searcher.inverses = searcher.strip + TILE_QUERIES * rows
        searchers.append(searcher)
    schedule.run(searchers, None)
