# The filter that skips rows by their distance from the tiles. It suits any data.
#
# Most rows that are among the k best so far will not be in the end. So they wait in a pool, whose
# k-th value gives a guess at the final limit. As behind the screen, the guess is checked.
cimport cython
from libc.math cimport INFINITY, NAN
from libc.stdint cimport int32_t, uint64_t

from nearwise._kernels.simd cimport LANES32, VECTOR_BYTES, batch, load, lowest_bit, real, splat

cdef enum:
    SCANNED_ROWS = 1024  # in a block
    SCANNED_VECTORS = 4  # at a time
    POOLED_STEPS = 30_000_000  # at most, as refining a pool cannot be interrupted
    OVERFILL = SCANNED_VECTORS * LANES32


@cython.final
cdef class FloatTiles(Filter):
    cdef Py_ssize_t most_queries(self, Search search, Py_ssize_t threads) noexcept:
        return search.measure.query_block_rows(threads)

    cdef Py_ssize_t fewest_queries(self, Search search) noexcept:
        return search.measure.fewest_queries()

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
    cdef Py_ssize_t pair_steps
    cdef bint exact  # the strip's values are those of the pairs
    cdef double leeway  # the most by which an earlier block's reach exceeds this one's
    cdef Neighbor* found

    @staticmethod
    cdef TileSearcher create(Search search, Py_ssize_t slots):
        cdef TileSearcher self = TileSearcher.__new__(TileSearcher)
        cdef Measure measure = search.measure
        cdef Py_ssize_t size = measure.precision.size, k = search.results.k, slot
        self.block_rows = measure.data_block_rows(SCANNED_ROWS)
        self.tiles = measure.tiles(self, slots, self.block_rows)
        self.pairs = self.tiles.pairs
        self.stride = self.block_rows + OVERFILL
        self.strip = self.allocate(TILE_QUERIES * self.stride * size)
        self.pair_steps = measure.columns + 8
        if measure.formula.linear is not None and measure.formula.linear.matrix != NULL:
            self.pair_steps *= measure.columns
        self.rank = k + search.among_themselves if k else 0
        cdef Py_ssize_t room = most_offered(min(k, measure.data.count))
        self.capacity = room - OVERFILL - PADDING
        if not self.tiles.exact:
            self.capacity = min(self.capacity, POOLED_STEPS // self.pair_steps + 1)
        cdef char* values = <char*>self.allocate(slots * room * size)
        cdef int32_t* positions = <int32_t*>self.allocate(slots * room * sizeof(int32_t))
        self.pools = <Pool*>self.allocate(slots * sizeof(Pool))
        for slot in range(slots):
            self.pools[slot] = Pool(0, values + slot * room * size, positions + slot * room, 0)
        self.found = <Neighbor*>self.allocate(room * sizeof(Neighbor))
        return self

    cdef void begin(self) noexcept nogil:
        cdef Task task = self.task
        cdef bint thin = self.pairs.measure.too_thin(task.i1 - task.i0, task.j1 - task.j0)
        cdef Py_ssize_t slot
        self.tiles.load_queries(task.i0, task.i1, thin)
        self.exact = thin or self.tiles.exact
        self.leeway = 0
        for slot in range(self.collector.count):
            self.pools[slot].guess = INFINITY

    cdef void scan(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        if self.resume_slot == 0:
            self.pairs_done += self.collector.count * (stop - start)
            self.tiles.load_data(start, stop)
        if self.tiles.by_pairs and not self.pairs.likes_runs:
            self.scan_pairs(start, stop)
            return
        if self.pairs.formula.signed_values:  # only there does the reach depend on the block
            self.leeway = max(self.leeway, self.reach(0))
        if self.pairs.measure.precision.single:
            scan_tiles(self, start, stop - start, <float*>self.strip)
        else:
            scan_tiles(self, start, stop - start, <double*>self.strip)

    cdef void scan_pairs(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t slot, position, first = self.resume_slot
        self.resume_slot = 0
        for slot in range(first, self.collector.count):
            if slot > first + 2 and self.is_late_after((stop - start) * self.pair_steps):
                self.resume_slot = slot
                return
            for position in range(start, stop):
                if self.admits(slot, position):
                    self.offer(slot, position, self.sign * self.pairs.distance_within(
                        self.collector.start + slot, position,
                        self.limit(slot) if self.sign > 0 else INFINITY
                    ))

    cdef void end(self) noexcept nogil:
        cdef Py_ssize_t slot, first = self.resume_slot
        self.resume_slot = 0
        for slot in range(first, self.collector.count):
            if slot > first and self.is_late_after(self.pools[slot].count * self.pair_steps):
                self.resume_slot = slot
                return
            if self.pairs.measure.precision.single:
                close_pool(self, slot, <float*>self.pools[slot].values)
            else:
                close_pool(self, slot, <double*>self.pools[slot].values)

    cdef inline double reach(self, double limit) noexcept nogil:
        return self.pairs.measure.widen(limit) if self.exact else self.tiles.reach(limit)

    cdef inline double bound(self, Py_ssize_t slot) noexcept nogil:
        """The largest key from the loaded tiles that the query still wants."""
        return self.reach(min(self.limit(slot), self.pools[slot].guess))


cdef void scan_tiles(
    TileSearcher searcher, Py_ssize_t start, Py_ssize_t count, real* strip
) noexcept nogil:
    cdef Py_ssize_t slot, in_tile, j, first = searcher.resume_slot, slots = searcher.collector.count
    cdef Py_ssize_t steps = TILE_QUERIES * count * searcher.pair_steps
    cdef real* values
    searcher.resume_slot = 0
    for slot in range(first, slots):
        in_tile = slot % TILE_QUERIES
        if in_tile == 0:
            if searcher.fault != NO_FAULT or (slot > first and searcher.is_late_after(steps)):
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
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), first = 0, j, v
    cdef Py_ssize_t capacity = searcher.capacity
    cdef Pool* pool = searcher.pools + slot
    cdef real* pooled = <real*>pool.values
    cdef int32_t* positions = pool.positions
    cdef Neighbor last = searcher.collector.limits[slot]
    if min(last.first, pool.guess) == INFINITY:
        make_guess(searcher, pool, values, count)
    cdef batch[real] bound = splat(<real>searcher.bound(slot)), value
    cdef batch[real] lost_tie = splat(<real>(
        last.first if searcher.exact and searcher.data.id(start) > last.second else NAN
    ))
    cdef Py_ssize_t size = pool.count
    cdef uint64_t hits
    for v in range(SCANNED_VECTORS):
        splat(<real>NAN).store(values + count + v * lanes)
    while first < count:
        hits = 0
        for v in range(SCANNED_VECTORS):
            value = load(values + first + v * lanes)
            hits |= ((value <= bound) & (value != lost_tie)).mask() << v * lanes
        while hits:
            j = first + lowest_bit(hits)
            hits &= hits - 1
            pooled[size] = values[j]
            positions[size] = <int32_t>(start + j)
            size += 1
        if size >= capacity:
            pool.count = size
            thin_pool(searcher, slot, pooled)
            if pool.count > capacity * 3 // 4 or not searcher.search.may_guess:
                empty_pool(searcher, slot, pooled)
            size = pool.count
            bound = splat(<real>searcher.bound(slot))
        first += SCANNED_VECTORS * lanes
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
    cdef double key = searcher.reach(value_at_rank(values, count, rank)) + searcher.leeway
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


cdef void empty_pool(TileSearcher searcher, Py_ssize_t slot, real* values) noexcept nogil:
    cdef Pool* pool = searcher.pools + slot
    cdef int32_t* positions = pool.positions
    cdef Py_ssize_t at, count = pool.count, kept = 0
    cdef Neighbor* found = searcher.found
    cdef double sign = 1 if searcher.exact else searcher.sign, limit = searcher.limit(slot), key
    if searcher.search.among_themselves or limit == 0:
        count = 0
        for at in range(pool.count):
            if searcher.admits(slot, positions[at]) and not searcher.loses_tie(slot, positions[at]):
                values[count] = values[at]
                positions[count] = positions[at]
                count += 1
    if not searcher.exact:
        searcher.pairs.distances(
            searcher.collector.start + slot, run_of(searcher.data, positions, 0, count), values
        )
    for at in range(count):
        key = sign * (<float>values[at] if searcher.narrowed else values[at])
        found[kept] = Neighbor(key, searcher.data.id(positions[at]))
        kept += key <= limit
    pool.count = 0
    if kept:
        searcher.collector.add_all(slot, found, kept)


cdef inline void close_pool(TileSearcher searcher, Py_ssize_t slot, real* values) noexcept nogil:
    thin_pool(searcher, slot, values)
    empty_pool(searcher, slot, values)
    if searcher.limit(slot) > searcher.pools[slot].guess:
        searcher.search.outcomes[searcher.collector.start + slot] = BAD_GUESS
