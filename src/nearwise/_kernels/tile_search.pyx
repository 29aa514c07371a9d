# The filter that skips rows by their distance from the tiles. It suits any data.
#
# Most rows that are among the k best so far will not be in the end. So they wait in a pool, whose
# k-th value gives a guess at the final limit. As behind the screen, the guess is checked.
cimport cython
from libc.math cimport INFINITY, NAN
from libc.stdint cimport int32_t, uint64_t

from nearwise._kernels.simd cimport VECTOR_BYTES, batch, load, lowest_bit, real, splat

cdef enum:
    SCANNED_ROWS = 1024  # in a block
    POOL_SPARE = 64  # a pool holds twice k, and so many more
    FETCH_AHEAD = 3  # rows


@cython.final
cdef class FloatTiles(Filter):
    cdef Py_ssize_t most_queries(self, Search search, Py_ssize_t threads) noexcept:
        return search.measure.query_block_rows(threads)

    cdef Py_ssize_t fewest_queries(self, Search search) noexcept:
        return 512 if search.measure.data.count > 16384 else 48

    cdef Searcher searcher(self, Search search, Py_ssize_t slots):
        return TileSearcher.create(search, slots)


cdef struct Pool:
    Py_ssize_t count
    void* values  # keys from the tiles
    int32_t* positions
    double guess  # of the collector's final limit


@cython.final
@cython.internal
cdef class TileSearcher(Searcher):
    cdef Tiles tiles
    cdef void* strip
    cdef Py_ssize_t stride  # of the strip
    cdef Pool* pools
    cdef Py_ssize_t rank  # so many rows hold k that are admitted; 0 in a radius search
    cdef Py_ssize_t capacity  # of a pool
    cdef double leeway  # the most by which an earlier block's reach exceeds this one's
    cdef bint fetches  # the data is too large for the cache
    cdef Neighbor* found
    cdef Ranker ranker

    @staticmethod
    cdef TileSearcher create(Search search, Py_ssize_t slots):
        cdef TileSearcher self = TileSearcher.__new__(TileSearcher)
        cdef Measure measure = search.measure
        cdef Py_ssize_t size = measure.precision.size, k = search.results.k, slot
        self.block_rows = measure.data_block_rows(SCANNED_ROWS)
        self.tiles = measure.tiles(self, slots, self.block_rows)
        self.pairs = self.tiles.pairs
        self.stride = self.block_rows + PADDING
        self.strip = self.allocate(TILE_QUERIES * self.stride * size)
        self.fetches = measure.data.count * measure.data.stride > 4 * DATA_BLOCK_BYTES
        self.rank = k + search.among_themselves if k else 0
        self.capacity = min(2 * k, measure.data.count) + POOL_SPARE
        cdef Py_ssize_t room = round_up(self.capacity + 2 * PADDING, PADDING)
        cdef char* values = <char*>self.allocate(slots * room * size)
        cdef int32_t* positions = <int32_t*>self.allocate(slots * room * sizeof(int32_t))
        self.pools = <Pool*>self.allocate(slots * sizeof(Pool))
        for slot in range(slots):
            self.pools[slot] = Pool(0, values + slot * room * size, positions + slot * room, 0)
        self.found = <Neighbor*>self.allocate(room * sizeof(Neighbor))
        self.ranker = Ranker.create(room if k <= SORTED_LIST_LIMIT else 0)
        return self

    cdef void begin(self) noexcept nogil:
        cdef Task task = self.task
        cdef bint thin = self.pairs.measure.too_thin(task.i1 - task.i0, task.j1 - task.j0)
        cdef Py_ssize_t slot
        self.tiles.load_queries(task.i0, task.i1, thin)
        self.leeway = 0
        for slot in range(self.collector.count):
            self.pools[slot].guess = INFINITY

    cdef void scan(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        if self.resume_slot == 0:
            self.pairs_done += self.collector.count * (stop - start)
            self.tiles.load_data(start, stop)
        if self.tiles.by_pairs:
            self.scan_pairs(start, stop)
            return
        if self.pairs.formula.signed_values:  # only there does the reach depend on the block
            self.leeway = max(self.leeway, self.tiles.reach(0))
        if self.pairs.measure.precision.single:
            scan_tiles(self, start, stop - start, <float*>self.strip)
        else:
            scan_tiles(self, start, stop - start, <double*>self.strip)

    cdef void scan_pairs(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t slot, position, first = self.resume_slot
        self.resume_slot = 0
        for slot in range(first, self.collector.count):
            if slot > first + 2 and self.is_late():
                self.resume_slot = slot
                return
            for position in range(start, stop):
                if self.data.order != NULL and position + 4 < stop:
                    self.data.fetch(position + 4)
                if self.admits(slot, position):
                    self.offer(slot, position, self.sign * self.pairs.distance_within(
                        self.collector.start + slot, position,
                        self.limit(slot) if self.sign > 0 else INFINITY
                    ))

    cdef void end(self) noexcept nogil:
        cdef Py_ssize_t slot, first = self.resume_slot
        self.resume_slot = 0
        for slot in range(first, self.collector.count):
            if slot > first and slot % TILE_QUERIES == 0 and self.is_late():
                self.resume_slot = slot
                return
            if self.pairs.measure.precision.single:
                close_pool(self, slot, <float*>self.pools[slot].values)
            else:
                close_pool(self, slot, <double*>self.pools[slot].values)

    cdef inline double bound(self, Py_ssize_t slot) noexcept nogil:
        """The largest key from the loaded tiles that the query still wants."""
        return self.tiles.reach(min(self.limit(slot), self.pools[slot].guess))


cdef void scan_tiles(
    TileSearcher searcher, Py_ssize_t start, Py_ssize_t count, real* strip
) noexcept nogil:
    cdef Py_ssize_t slot, in_tile, j, first = searcher.resume_slot, slots = searcher.collector.count
    cdef real* values
    searcher.resume_slot = 0
    for slot in range(first, slots):
        in_tile = slot % TILE_QUERIES
        if in_tile == 0:
            if searcher.fault != NO_FAULT or (slot > first and searcher.is_late()):
                searcher.resume_slot = slot
                return
            searcher.tiles.fill(
                searcher.collector.start + slot, min(slots - slot, <Py_ssize_t>TILE_QUERIES), start,
                strip, searcher.stride
            )
        values = strip + in_tile * searcher.stride
        for j in range(count if searcher.sign < 0 else 0):
            values[j] = -values[j]
        for j in range(count if searcher.search.allowed != NULL else 0):
            values[j] = values[j] if searcher.search.allowed[start + j] else NAN
        if not searcher.loses_tie(slot, start):  # as all later rows would
            pool_values(searcher, slot, start, count, values)


cdef inline void pool_values(
    TileSearcher searcher, Py_ssize_t slot, Py_ssize_t start, Py_ssize_t count, real* values
) noexcept nogil:
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), first = 0, j
    cdef Pool* pool = searcher.pools + slot
    cdef real* pooled = <real*>pool.values
    cdef Neighbor last = searcher.collector.limits[slot]
    if min(last.first, pool.guess) == INFINITY:
        make_guess(searcher, pool, values, count)
    cdef batch[real] bound = splat(<real>searcher.bound(slot)), value
    cdef batch[real] lost_tie = splat(<real>(
        last.first if searcher.tiles.exact and searcher.data.id(start) > last.second else NAN
    ))
    cdef Py_ssize_t size = pool.count
    cdef uint64_t hits
    splat(<real>NAN).store(values + count)
    while first < count:
        value = load(values + first)
        hits = ((value <= bound) & (value != lost_tie)).mask()
        if hits:
            while hits:
                j = first + lowest_bit(hits)
                hits &= hits - 1
                pooled[size] = values[j]
                pool.positions[size] = <int32_t>(start + j)
                size += 1
            if size >= searcher.capacity:
                pool.count = size
                thin_pool(searcher, slot, pooled)
                if pool.count > searcher.capacity * 3 // 4 or not searcher.search.may_guess:
                    empty_pool(searcher, slot, pooled)
                size = pool.count
                bound = splat(<real>searcher.bound(slot))
        first += lanes
    pool.count = size
    if size and searcher.rank == 0:  # while the rows are in the cache
        empty_pool(searcher, slot, pooled)


cdef inline bint make_guess(
    TileSearcher searcher, Pool* pool, real* values, Py_ssize_t count
) noexcept nogil:
    """Says whether there were enough values to spare some."""
    cdef Py_ssize_t rank = searcher.rank
    if not (searcher.search.may_guess and rank and count > rank + rank // 8 + 2):
        return False
    cdef double key = searcher.tiles.reach(value_at_rank(values, count, rank)) + searcher.leeway
    pool.guess = min(pool.guess, key)
    return True


cdef void thin_pool(TileSearcher searcher, Py_ssize_t slot, real* values) noexcept nogil:
    cdef Pool* pool = searcher.pools + slot
    cdef int32_t* positions = pool.positions
    cdef Py_ssize_t at, kept = 0
    if not make_guess(searcher, pool, values, pool.count):
        return
    cdef real bound = <real>(searcher.bound(slot) + searcher.leeway), value
    for at in range(pool.count):  # without a branch, which would be a coin toss
        value = values[at]
        values[kept] = value
        positions[kept] = positions[at]
        kept += value <= bound
    pool.count = kept


cdef void empty_pool(TileSearcher searcher, Py_ssize_t slot, const real* values) noexcept nogil:
    cdef Pool* pool = searcher.pools + slot
    cdef Py_ssize_t at, position, count = 0
    cdef Neighbor* found = searcher.found
    cdef bint exact = searcher.tiles.exact
    cdef bint fetches = searcher.fetches and searcher.rank and not exact
    cdef double key
    for at in range(pool.count):
        position = pool.positions[at]
        if fetches and at + FETCH_AHEAD < pool.count:
            searcher.data.fetch(pool.positions[at + FETCH_AHEAD])
        if searcher.admits(slot, position) and not searcher.loses_tie(slot, position):
            key = values[at] if exact else searcher.key(slot, position)
            found[count] = Neighbor(key, position)
            count += key == key
    pool.count = 0
    if 0 < searcher.search.results.k <= SORTED_LIST_LIMIT:  # to spare the collector's insertions
        searcher.ranker.order(found, count)
    for at in range(count):
        searcher.offer(slot, found[at].second, found[at].first)
    searcher.collector.settle(slot)


cdef inline void close_pool(TileSearcher searcher, Py_ssize_t slot, real* values) noexcept nogil:
    thin_pool(searcher, slot, values)
    empty_pool(searcher, slot, values)
    if searcher.limit(slot) > searcher.pools[slot].guess:
        searcher.search.outcomes[searcher.collector.start + slot] = BAD_GUESS
