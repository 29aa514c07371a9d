# Distances between rows of packed bits.
cimport cython
from libc.stdint cimport int32_t, uint32_t

from nearwise._kernels.simd cimport LANES64, VECTOR_BYTES, pinned, prefetch, real, splat, words

cdef enum:
    # With fewer on either side, a panel would cost more than counting bits pair by pair.
    BIT_PANEL_QUERIES = 8
    BIT_PANEL_ROWS = BIT_ROWS // 2
    LONG_BIT_ROW = 4096  # bytes; tiles for a few longer ones are not worth their memory


@cython.final
cdef class BitMeasure(Measure):
    """The rows are bytes, with any spare bits zero."""
    cdef Py_ssize_t row_bytes

    def __cinit__(self, *arguments):
        self.row_bytes = self.data.columns
        self.columns = ceil_div(self.row_bytes, 2)

    cdef Pairs pairs(self, Worker worker):
        cdef BitPairs pairs = BitPairs.__new__(BitPairs)
        pairs.serve(self, worker)
        pairs.query = -1
        return pairs

    cdef Tiles tiles(self, Worker worker, Py_ssize_t query_rows, Py_ssize_t data_rows):
        cdef BitTiles tiles = BitTiles.__new__(BitTiles)
        tiles.pairs = self.pairs(worker)
        tiles.exact = True
        tiles.queries = BitQueries.create(self.queries, query_rows)
        tiles.panel_words = bit_panel_words(self.row_bytes)
        tiles.panels = <int32_t*>tiles.allocate(4 * tiles.panel_words * (data_rows // BIT_ROWS))
        tiles.sizes = <double*>tiles.zeros(data_rows * sizeof(double))
        tiles.rows = <const char**>tiles.allocate(data_rows * sizeof(char*))
        return tiles

    cdef Py_ssize_t query_block_rows(self, Py_ssize_t threads) noexcept:
        return self.rows_in_query_block(4 * column_list_length(self.row_bytes), threads)

    cdef Py_ssize_t data_block_rows(self, Py_ssize_t most) noexcept:
        cdef Py_ssize_t rows = DATA_BLOCK_BYTES // 2 // self.row_bytes
        return round_up(max(1, min(rows, most, self.data.count)), BIT_ROWS)

    cdef bint too_thin(self, Py_ssize_t queries, Py_ssize_t rows) noexcept nogil:
        return self.row_bytes > LONG_BIT_ROW and (queries < 6 or rows < BIT_ROWS // 8)


cdef inline Py_ssize_t bit_count(Rows rows, Py_ssize_t position) noexcept nogil:
    return shared_bits(rows.address(position), rows.address(position), rows.columns)


@cython.final
@cython.internal
cdef class BitPairs(Pairs):
    cdef Py_ssize_t query  # the position whose size is known
    cdef double query_size

    cdef double distance(self, Py_ssize_t query, Py_ssize_t position) noexcept nogil:
        if query != self.query:
            self.query = query
            self.query_size = bit_count(self.measure.queries, query)
        cdef double both = shared_bits(
            self.measure.queries.address(query), self.measure.data.address(position),
            self.measure.data.columns
        )
        cdef double size = bit_count(self.measure.data, position)
        return self.rounded(self.formula.coefficient.from_sizes(
            splat(both), splat(self.query_size), splat(size)
        ).get(0))


@cython.final
@cython.internal
cdef class BitQueries(Owner):
    """A task's queries, as lists of their true columns."""
    cdef Rows rows
    cdef Py_ssize_t* sizes
    cdef uint32_t** lists
    cdef uint32_t* columns

    @staticmethod
    cdef BitQueries create(Rows rows, Py_ssize_t slots):
        cdef BitQueries self = BitQueries.__new__(BitQueries)
        self.rows = rows
        self.sizes = <Py_ssize_t*>self.allocate(slots * sizeof(Py_ssize_t))
        self.lists = <uint32_t**>self.allocate(slots * sizeof(uint32_t*))
        self.columns = <uint32_t*>self.allocate(4 * slots * column_list_length(rows.columns))
        return self

    cdef void load(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef uint32_t* columns = self.columns
        cdef Py_ssize_t slot
        for slot in range(stop - start):
            self.lists[slot] = columns
            self.sizes[slot] = list_columns(
                self.rows.address(start + slot), self.rows.columns, columns
            )
            columns += round_up(self.sizes[slot], ADDER_INPUTS)


@cython.final
@cython.internal
cdef class BitTiles(Tiles):
    cdef BitQueries queries
    cdef Py_ssize_t panel_words
    cdef int32_t* panels
    cdef double* sizes
    cdef const char** rows
    cdef bint listed  # `queries` holds the loaded ones

    cdef void prepare_queries(self) noexcept nogil:
        self.listed = False

    cdef inline bint uses_panels(self) noexcept nogil:
        return self.i1 - self.i0 >= BIT_PANEL_QUERIES and self.j1 - self.j0 >= BIT_PANEL_ROWS

    cdef void prepare_data(self) noexcept nogil:
        cdef Py_ssize_t count = self.j1 - self.j0, size = self.pairs.measure.data.columns, j
        for j in range(count):
            self.rows[j] = self.pairs.measure.data.address(self.j0 + j)
        count_bits_of_rows(NULL, self.rows, count, size, self.sizes)
        if not self.uses_panels():
            return
        for j in range(ceil_div(count, BIT_ROWS)):
            pack_bits(
                self.rows + j * BIT_ROWS, min(count - j * BIT_ROWS, <Py_ssize_t>BIT_ROWS), size,
                self.panels + j * self.panel_words
            )
        if not self.listed:
            self.queries.load(self.i0, self.i1)
            self.listed = True

    cdef void compute(
        self, Py_ssize_t i, Py_ssize_t count, Py_ssize_t first, void* out, Py_ssize_t stride
    ) noexcept nogil:
        cdef Py_ssize_t j = first - first % BIT_ROWS, q
        while j < self.j1 - self.j0:
            for q in range(count):
                if self.pairs.measure.precision.single:
                    fill_bit_run(self, i + q, j, <float*>out + q * stride + j)
                else:
                    fill_bit_run(self, i + q, j, <double*>out + q * stride + j)
            j += BIT_ROWS


cdef void fill_bit_run(BitTiles tiles, Py_ssize_t query, Py_ssize_t j, real* out) noexcept nogil:
    """One query's distances to the rows of one panel."""
    cdef double values[BIT_ROWS]
    cdef Py_ssize_t used = min(tiles.j1 - tiles.j0 - j, <Py_ssize_t>BIT_ROWS), size, v
    cdef Py_ssize_t row_bytes = tiles.pairs.measure.data.columns
    for v in range(used * <Py_ssize_t>sizeof(real) // VECTOR_BYTES // 2):
        prefetch(<char*>out + 2 * VECTOR_BYTES * v)
    if tiles.uses_panels():
        size = tiles.queries.sizes[query - tiles.i0]
        read_out_counts(
            tiles.panels + j // BIT_ROWS * tiles.panel_words,
            tiles.queries.lists[query - tiles.i0], size, values
        )
    else:
        size = bit_count(tiles.pairs.measure.queries, query)
        splat(<double>0).store(&values[(used - 1) // LANES64 * LANES64])
        count_bits_of_rows(
            tiles.pairs.measure.queries.address(query), tiles.rows + j, used, row_bytes, values
        )
    cdef bint in_place = sizeof(real) == 8 and used == BIT_ROWS
    tiles.pairs.formula.coefficient.from_all_sizes(
        values, size, tiles.sizes + j, used, <double*>out if in_place else &values[0]
    )
    if not in_place:
        convert(&values[0], used, out)


cdef inline void read_out_counts(
    const int32_t* panel, const uint32_t* columns, Py_ssize_t count, double* out
) noexcept nogil:
    cdef words planes[32]
    cdef Py_ssize_t v
    for v in range(count_shared(panel, columns, count, planes), 32):
        planes[v] = pinned(words(0))  # or this becomes a slow call of memset
    transpose_bits(planes)
    convert(<const int32_t*><void*>planes, BIT_ROWS, out)


cdef void count_bits_of_rows(
    const char* mask, const char** rows, Py_ssize_t count, Py_ssize_t size, double* out
) noexcept nogil:
    """Those that are also in `mask`, unless it is NULL. Constant sizes unroll the short loops."""
    if size == 8:
        count_sized_rows(mask, rows, count, 8, out)
    elif size == 16:
        count_sized_rows(mask, rows, count, 16, out)
    elif size == 32:
        count_sized_rows(mask, rows, count, 32, out)
    else:
        count_sized_rows(mask, rows, count, size, out)


cdef inline void count_sized_rows(
    const char* mask, const char** rows, Py_ssize_t count, Py_ssize_t size, double* out
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        out[j] = shared_bits(rows[j] if mask == NULL else mask, rows[j], size)
