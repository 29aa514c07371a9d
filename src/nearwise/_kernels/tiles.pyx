# Blocks of distances between dense rows: the form that a formula takes in tiles, and its finish.
cimport cython
from libc.math cimport INFINITY, NAN, fabs, isfinite, isnan, sqrt
from libc.stdint cimport uint64_t

from nearwise._kernels.simd cimport (
    VECTOR_BYTES, batch, batch_bool, fma, load, prefetch, real, select, splat, vmin, vsqrt
)

cdef enum:
    FEW_DIRECTIONS = 12  # in so few columns, unit rows are too often close for 1 - u.v to pay
    WRITE_AHEAD = 6  # panels; with few columns, waiting for output lines is most of the time

cdef double CLOSE_PLACES = 1e-7  # 1 - cos, about 3 km; closer unit vectors keep under 12 digits


cpdef double cancellation_share(Formula formula, bint single) noexcept:
    """An expanded distance is recomputed if it is under this share of its rows' bulk."""
    if not single:
        return 1.0 / 16
    return 1.0 / 4 if formula.step == SQUARE else 1.0 / 2  # docs/bounds.md


cdef double mapped_share(Formula formula, bint single) noexcept:
    """The same for the direct form on mapped rows, which are each off by an epsilon."""
    cdef double share = 1.0 / 32 if single else 1.0 / 512
    return 4 * share * share if formula.step == SQUARE else share


cpdef double cosine_floor(Formula formula, bint single) noexcept:
    """Expanded, 1 - cos is recomputed below this."""
    return max(
        safe_from(formula.link, single),
        COSINE_ERROR * (FLOAT32.epsilon if single else FLOAT64.epsilon),
    )


cdef struct Finish:
    # value = gain * sum + both rows' terms.
    # Unless floor + share * both rows' bulks <= value < roof, the pair is recomputed.
    double gain, floor, share, ceiling
    bint root
    double roof
    double blank  # the value for a zero row, before any link


cdef struct Block:
    void* values
    void* terms
    void* bulks
    Magnitudes sizes  # known only where rows are not transformed


@cython.final
@cython.no_gc
cdef class DenseMeasure(Measure):
    """`expanded` makes tiles use a form with a cheaper step, which close pairs cancel in.

    Squares become |x|^2 + |y|^2 - 2 x.y and cityblock (2 maximum(x, y) - x - y).sum(), both after
    subtracting `centre`, one row of the measure's precision. Cosine becomes 1 - u.v.
    Rows under a linear map are centred in either form, by default on the first data row.
    """
    cdef bint expanded
    cdef Rows centre

    def __cinit__(self, formula, queries, data, single, bint expanded=False, Rows centre=None):
        self.expanded = expanded and (self.columns > FEW_DIRECTIONS or not self.formula.unit_rows)
        self.centre = centre

    cdef Pairs pairs(self, Worker worker):
        return DensePairs.create(self, worker)

    cdef Tiles tiles(self, Worker worker, Py_ssize_t query_rows, Py_ssize_t data_rows):
        return DenseTiles.create(self, worker, query_rows, data_rows)

    cdef Py_ssize_t query_block_rows(self, Py_ssize_t threads) noexcept:
        return self.rows_in_query_block(self.columns * self.precision.size, threads)

    cdef Py_ssize_t data_block_rows(self, Py_ssize_t most) noexcept:
        return self.rows_in_panels(most)


@cython.final
@cython.internal
@cython.no_gc
cdef class DenseTiles(Tiles):
    cdef DenseMeasure measure
    cdef StepName step
    cdef Py_ssize_t chunk
    cdef Finish finish
    cdef bint centred
    cdef const void* centre
    cdef bint transformed, has_blanks
    cdef Block queries, data
    cdef Py_ssize_t stride  # between loaded queries
    cdef Py_ssize_t first_copied  # the slots before it are read where they lie
    cdef void* staged  # a panel's rows, converted or transformed
    cdef void* unmapped  # one converted row, then the centre

    @staticmethod
    cdef DenseTiles create(
        DenseMeasure measure, Worker worker, Py_ssize_t query_rows, Py_ssize_t data_rows
    ):
        cdef DenseTiles self = DenseTiles.__new__(DenseTiles)
        cdef Py_ssize_t d = measure.columns, size = measure.precision.size
        self.measure = measure
        self.pairs = DensePairs.create(measure, worker)
        self.choose_form()
        # A stride of a power of two would put a tile's queries in one cache set.
        self.stride = d + (CACHE_LINE // size if d % 256 == 0 else 0)
        query_rows += TILE_QUERIES
        self.queries.values = self.allocate(query_rows * (self.stride + 2) * size)
        self.queries.terms = <char*>self.queries.values + query_rows * self.stride * size
        self.queries.bulks = <char*>self.queries.terms + query_rows * size
        self.data.values = self.allocate((data_rows * (d + 2) + 2 * d) * size + d * PANEL_BYTES)
        self.data.terms = <char*>self.data.values + data_rows * d * size
        self.data.bulks = <char*>self.data.terms + data_rows * size
        self.staged = <char*>self.data.bulks + data_rows * size
        self.unmapped = <char*>self.staged + d * PANEL_BYTES
        if measure.centre is not None:
            self.centre = measure.centre.view.buf
        elif self.centred and measure.precision.single:
            self.centre = read_row(measure.data, 0, <float*>self.unmapped + d)
        elif self.centred:
            self.centre = read_row(measure.data, 0, <double*>self.unmapped + d)
        return self

    cdef void choose_form(self) noexcept:
        cdef Formula formula = self.measure.formula
        cdef Precision precision = self.measure.precision
        self.step = formula.step
        self.chunk = <Py_ssize_t>CHUNK32 if precision.single else <Py_ssize_t>CHUNK64
        self.finish = Finish(1, 0, 0, INFINITY, formula.root, INFINITY, formula.blank)
        if formula.step == SQUARE or formula.linear is not None:
            self.finish.floor = precision.safe_sum
        if self.measure.expanded and not formula.unit_rows:
            self.centred = True
            self.step = PRODUCT if formula.step == SQUARE else HIGHER
            self.finish.gain = -2 if formula.step == SQUARE else 2
            self.finish.share = cancellation_share(formula, precision.single)
        elif formula.linear is not None:
            self.centred = True
            self.finish.share = mapped_share(formula, precision.single)
        elif formula.unit_rows:
            self.finish.ceiling = 2
            self.finish.roof = safe_below(formula.link, precision.single)
            if self.measure.expanded:
                self.finish.gain = -1
                self.finish.floor = cosine_floor(formula, precision.single)
            else:
                self.step = SQUARE
                self.chunk //= 4  # this sum reaches 4, where the sum of products stays within 1
                self.finish.gain = 0.5
                self.finish.floor = CLOSE_PLACES if formula.sphere else 0
        elif formula.step == PRODUCT:
            self.finish.gain = -1
            self.finish.floor = -precision.largest
        if self.measure.expanded and self.step != SQUARE and not formula.root:
            self.chunk //= 2  # after one large term, a chunk can lose all its others to rounding
        self.transformed = self.centred or formula.unit_rows
        self.exact = self.sums_as_pairs_do()

    cdef inline bint sums_as_pairs_do(self) noexcept:
        if self.transformed:
            return False
        return (
            self.step == LARGEST
            or self.measure.columns <= SERIAL_COLUMNS
            or (sums_exactly(self.measure.queries) and sums_exactly(self.measure.data))
        )

    cdef void prepare_queries(self) noexcept nogil:
        if self.measure.precision.single:
            copy_queries(self, self.measure.queries, <float*>self.queries.values)
        else:
            copy_queries(self, self.measure.queries, <double*>self.queries.values)

    cdef void prepare_data(self) noexcept nogil:
        if self.measure.precision.single:
            pack_panels(self, <float*>self.data.values)
        else:
            pack_panels(self, <double*>self.data.values)

    cdef void compute(
        self, Py_ssize_t i, Py_ssize_t count, Py_ssize_t first, void* out, Py_ssize_t stride
    ) noexcept nogil:
        if self.measure.precision.single:
            fill_by_step(self, i, count, first, <float*>out, stride)
        else:
            fill_by_step(self, i, count, first, <double*>out, stride)

    cdef inline bint is_plain(self) noexcept nogil:
        """Whether every sum is final: the blocks' values rule out overflow and underflow."""
        cdef bint single = self.measure.precision.single
        if self.transformed or self.step == PRODUCT:
            return False
        # Unequal values of at least 2^-27 differ by 2^-50, whose square is a safe float32 sum.
        return (
            min(self.queries.sizes.least, self.data.sizes.least) >= (7.5e-9 if single else 1e-120)
            and max(self.queries.sizes.peak, self.data.sizes.peak) <= (1e12 if single else 1e140)
        )

    cdef double reach(self, double limit) noexcept nogil:
        cdef double epsilon = self.measure.precision.epsilon, error = 0, chord
        limit = self.measure.loosen(limit)
        if self.measure.formula.signed_values:  # |x| |y| <= columns * peak * peak
            error = self.queries.sizes.peak * self.data.sizes.peak * self.measure.columns
            error = self.measure.with_slack(error) - error if isfinite(error) else INFINITY
        elif self.measure.formula.unit_rows and self.measure.expanded:
            error = COSINE_ERROR * epsilon
        elif self.measure.formula.unit_rows:
            chord = UNIT_ROW_SLACK * epsilon
            error = chord * (sqrt(2 * fabs(limit)) + chord)
        elif self.centred:  # cancellation magnifies the error, by less than three times the slack
            limit = self.measure.with_slack(self.measure.with_slack(limit))
        if self.measure.formula.link == NO_LINK:
            return limit + error
        return self.measure.with_slack(
            linked_key(self.measure.formula.link, self.measure.formula.gain, limit + error)
        )


cdef inline bint sums_exactly(Rows rows) noexcept:
    """Whether they are integers so small that no sum of their squares is rounded."""
    return rows.view.itemsize <= 2 and rows.columns <= 1 << 18


cdef inline void fill_by_step(
    DenseTiles tiles, Py_ssize_t i, Py_ssize_t count, Py_ssize_t first, real* out, Py_ssize_t stride
) noexcept nogil:
    cdef Py_ssize_t width = PANEL_BYTES // sizeof(real), d = tiles.measure.columns
    cdef Py_ssize_t j = first - first % width, slot = i - tiles.i0, q, used
    cdef const real* x = <const real*>tiles.measure.queries.address(i)
    if slot >= tiles.first_copied:
        x = <const real*>tiles.queries.values + (slot - tiles.first_copied) * tiles.stride
    cdef const real* panel
    cdef bint plain = tiles.is_plain(), root = tiles.finish.root, at_risk
    cdef batch[real] sums[TILE_VECTORS]
    while j < tiles.j1 - tiles.j0:
        panel = <const real*>tiles.data.values + j * d
        if tiles.step == SQUARE:
            sum_tile(<Square*>NULL, x, tiles.stride, panel, d, tiles.chunk, sums)
        elif tiles.step == ABSOLUTE:
            sum_tile(<Absolute*>NULL, x, tiles.stride, panel, d, tiles.chunk, sums)
        elif tiles.step == LARGEST:
            sum_tile(<Largest*>NULL, x, tiles.stride, panel, d, tiles.chunk, sums)
        elif tiles.step == HIGHER:
            sum_tile(<Higher*>NULL, x, tiles.stride, panel, d, tiles.chunk, sums)
        else:
            sum_tile(<Product*>NULL, x, tiles.stride, panel, d, tiles.chunk, sums)
        used = min(width, tiles.j1 - tiles.j0 - j)
        if plain and count == TILE_QUERIES and used == width:  # the common case, unrolled
            store_tile(sums, root, TILE_QUERIES, width, out + j, stride)
        else:
            at_risk = not plain and finish_tile(tiles, slot, j, sums)
            store_tile(sums, root, count, used, out + j, stride)
            for q in range(count if at_risk else 0):
                recompute(tiles.pairs, i + q, tiles.j0 + j, used, out + q * stride + j)
        j += width


cdef inline bint finish_tile(
    DenseTiles tiles, Py_ssize_t slot, Py_ssize_t j, batch[real]* sums
) noexcept nogil:
    """Turn sums into values in place, with NaN for those at risk. Says whether there are any."""
    cdef Finish* finish = &tiles.finish
    cdef const real* query_terms = <const real*>tiles.queries.terms + slot
    cdef const real* query_bulks = <const real*>tiles.queries.bulks + slot
    cdef const real* data_terms = <const real*>tiles.data.terms + j
    cdef const real* data_bulks = <const real*>tiles.data.bulks + j
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), q, v
    cdef batch[real] gain = splat(<real>finish.gain), floor = splat(<real>finish.floor)
    cdef batch[real] share = splat(<real>finish.share), ceiling = splat(<real>finish.ceiling)
    cdef batch[real] terms, bulks, value
    cdef batch_bool[real] safe
    cdef uint64_t every_lane = (1 << lanes) - 1, safe_lanes = every_lane
    for q in range(TILE_QUERIES):
        for v in range(2):
            terms = splat(query_terms[q]) + load(data_terms + v * lanes)
            bulks = splat(query_bulks[q]) + load(data_bulks + v * lanes)
            value = fma(gain, sums[2 * q + v], terms)
            safe = (fma(share, bulks, floor) <= value) & (value < splat(<real>finish.roof))
            safe_lanes &= safe.mask()
            sums[2 * q + v] = select(safe, vmin(value, ceiling), splat(<real>NAN))
    for v in range(TILE_VECTORS if tiles.has_blanks else 0):
        terms = splat(query_terms[v // 2]) + load(data_terms + v % 2 * lanes)
        sums[v] = select(terms < splat(<real>BLANK_TERM), sums[v], splat(<real>finish.blank))
    for v in range(TILE_VECTORS if tiles.measure.formula.link != NO_LINK else 0):
        value = linked(tiles.measure.formula.link, tiles.measure.formula.gain, sums[v])
        sums[v] = select(sums[v] == sums[v], value, sums[v])
    return safe_lanes != every_lane


cdef inline void store_tile(
    batch[real]* values, bint root, Py_ssize_t count, Py_ssize_t used, real* out, Py_ssize_t stride
) noexcept nogil:
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), q
    cdef real edge[PANEL_FLOATS]
    cdef real* target
    for q in range(count):
        prefetch(out + q * stride + WRITE_AHEAD * 2 * lanes)
        target = out + q * stride if used == 2 * lanes else &edge[0]
        (vsqrt(values[2 * q]) if root else values[2 * q]).store(target)
        (vsqrt(values[2 * q + 1]) if root else values[2 * q + 1]).store(target + lanes)
        if used < 2 * lanes:
            convert(target, used, out + q * stride)


cdef void recompute(
    Pairs pairs, Py_ssize_t query, Py_ssize_t start, Py_ssize_t count, real* out
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        if isnan(out[j]):
            out[j] = <real>pairs.distance(query, start + j)
