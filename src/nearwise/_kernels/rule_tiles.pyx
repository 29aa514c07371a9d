# Blocks of distances under a rule: two queries by one panel, as register_tiles.pyx lays them out.
cimport cython
from libc.string cimport memcpy

from nearwise._kernels.simd cimport VECTOR_BYTES, batch, fma, load, real, splat


@cython.final
cdef class RuleMeasure(Measure):
    def __cinit__(self, *arguments):
        self.columns = self.formula.rule.value_columns(self.data.columns)

    cdef Pairs pairs(self, Worker worker):
        return RulePairs.create(self, worker)

    cdef Tiles tiles(self, Worker worker, Py_ssize_t query_rows, Py_ssize_t data_rows):
        cdef RuleTiles tiles = RuleTiles.__new__(RuleTiles)
        cdef Py_ssize_t d = self.columns, size = self.precision.size
        tiles.pairs = self.pairs(worker)
        tiles.exact = True
        tiles.queries = <RuleRow*>tiles.allocate(query_rows * sizeof(RuleRow))
        tiles.query_values = tiles.allocate(query_rows * d * size)
        tiles.panels = tiles.allocate(data_rows * (d + 2) * size)
        tiles.terms = <char*>tiles.panels + data_rows * d * size
        tiles.bulks = <char*>tiles.terms + data_rows * size
        tiles.staged = tiles.allocate(self.data.columns * PANEL_BYTES)
        return tiles

    cdef Py_ssize_t query_block_rows(self, Py_ssize_t threads) noexcept:
        return self.rows_in_query_block(self.columns * self.precision.size, threads)

    cdef Py_ssize_t data_block_rows(self, Py_ssize_t most) noexcept:
        return self.rows_in_panels(most)

    cdef bint too_thin(self, Py_ssize_t queries, Py_ssize_t rows) noexcept nogil:
        return rows <= 1


@cython.final
@cython.internal
cdef class RuleTiles(Tiles):
    cdef RuleRow* queries
    cdef void* query_values
    cdef void* panels
    cdef void* terms
    cdef void* bulks
    cdef void* staged  # a panel's rows, if they need converting

    cdef void prepare_queries(self) noexcept nogil:
        if self.pairs.measure.precision.single:
            copy_rule_queries(self, <float*>self.query_values)
        else:
            copy_rule_queries(self, <double*>self.query_values)

    cdef void prepare_data(self) noexcept nogil:
        if self.pairs.measure.precision.single:
            pack_rule_panels(self, <float*>self.panels)
        else:
            pack_rule_panels(self, <double*>self.panels)

    cdef void compute(
        self, Py_ssize_t i, Py_ssize_t count, Py_ssize_t first, void* out, Py_ssize_t stride
    ) noexcept nogil:
        cdef RuleWork work = (<RulePairs>self.pairs).work
        work.tiles = <void*>self
        work.slot = i - self.i0
        work.count = count
        work.first = first
        work.out = out
        work.stride = stride
        if self.pairs.measure.precision.single:
            apply_rule(self.pairs.formula, &work, <float*>NULL)
        else:
            apply_rule(self.pairs.formula, &work, <double*>NULL)


cdef void copy_rule_queries(RuleTiles tiles, real* values) noexcept nogil:
    cdef Py_ssize_t d = tiles.pairs.measure.columns, slot
    cdef const real* row
    for slot in range(tiles.i1 - tiles.i0):
        row = read_row(tiles.pairs.measure.queries, tiles.i0 + slot, <real*>tiles.staged)
        tiles.queries[slot] = rule_row(tiles.pairs, row, d, False)
        tiles.queries[slot].values = memcpy(values + slot * d, row, d * sizeof(real))


cdef void pack_rule_panels(RuleTiles tiles, real* panels) noexcept nogil:
    cdef Py_ssize_t width = PANEL_BYTES // sizeof(real), d = tiles.pairs.measure.columns, j
    cdef Py_ssize_t count = tiles.j1 - tiles.j0, stored = tiles.pairs.measure.data.columns
    cdef const real* rows[PANEL_FLOATS]
    cdef const real* row
    cdef RuleRow found
    for j in range(round_up(count, width)):
        if j < count:  # the last row fills its panel
            row = read_row(
                tiles.pairs.measure.data, tiles.j0 + j, <real*>tiles.staged + j % width * stored
            )
            found = rule_row(tiles.pairs, row, d, True)
        rows[j % width] = <const real*>found.values
        (<real*>tiles.terms)[j] = <real>found.term
        (<real*>tiles.bulks)[j] = <real>found.bulk
        if j % width == width - 1:
            transpose(&rows[0], d, panels + (j + 1 - width) * d)


cdef inline void add_terms(
    Tag* tag, Rule rule, batch[real]* sums, batch[real] x, batch[real] y, batch[real]* column
) noexcept nogil:
    cdef batch[real] terms[SUMS]
    column_terms(tag, rule, x, y, column, terms)
    sums[0] = fma(column[WEIGHT], terms[0], sums[0])
    if sums_of(tag) > 1:
        sums[1] = fma(column[WEIGHT], terms[1], sums[1])
    if sums_of(tag) > 2:
        sums[2] = fma(column[WEIGHT], terms[2], sums[2])


cdef inline Py_ssize_t add_column_pairs(
    const real* x0, const real* x1, const real* panel, const real* weights, Py_ssize_t f,
    Py_ssize_t stop, batch[real]* sums
) noexcept nogil:
    """Returns the first column left."""
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), v
    cdef batch[real] y0, y1
    while f + 2 <= stop:
        for v in range(2):
            y0 = load(panel + (2 * f + v) * lanes)
            y1 = load(panel + (2 * f + v + 2) * lanes)
            sums[SUMS * v] = sums[SUMS * v] + two_fractions(x0 + f, weights + f, y0, y1)
            sums[SUMS * (2 + v)] = sums[SUMS * (2 + v)] + two_fractions(x1 + f, weights + f, y0, y1)
        f += 2
    return f


cdef inline void sum_rule_tile(
    Tag* tag, Rule rule, const real* x0, const real* x1, const real* panel, const real* settings,
    Py_ssize_t d, batch[real]* sums
) noexcept nogil:
    """sums[SUMS * (2 * q + v) + s] = sum s of query q against the panel's vector v."""
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), f = 0, stop, s
    cdef batch[real] chunk[4 * SUMS]
    cdef batch[real] column[SETTINGS]
    cdef batch[real] y0, y1
    while True:
        stop = min(d, f + RULE_CHUNK)
        for s in range(4 * SUMS):
            chunk[s] = splat(<real>0)
        if Tag is Canberra:
            f = add_column_pairs(x0, x1, panel, settings, f, stop, chunk)
        while f < stop:
            for s in range(SETTINGS):
                column[s] = splat(settings[s * d + f])
            y0 = load(panel + 2 * lanes * f)
            y1 = load(panel + 2 * lanes * f + lanes)
            add_terms(tag, rule, chunk, splat(x0[f]), y0, column)
            add_terms(tag, rule, chunk + SUMS, splat(x0[f]), y1, column)
            add_terms(tag, rule, chunk + 2 * SUMS, splat(x1[f]), y0, column)
            add_terms(tag, rule, chunk + 3 * SUMS, splat(x1[f]), y1, column)
            f += 1
        for s in range(4 * SUMS):
            sums[s] = chunk[s] if stop <= RULE_CHUNK else sums[s] + chunk[s]
        if f == d:
            return


cdef void fill_strip(Tag* tag, RuleTiles tiles, RuleWork* work, real* out) noexcept nogil:
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), d = work.columns, q, v, used
    cdef Py_ssize_t j = work.first - work.first % (2 * lanes)
    cdef RuleRow* x = tiles.queries + work.slot
    cdef batch[real] sums[4 * SUMS]
    cdef batch[real] values[2]
    while j < tiles.j1 - tiles.j0:
        used = min(2 * lanes, tiles.j1 - tiles.j0 - j)
        for q in range(work.count):
            if q % 2 == 0:
                sum_rule_tile(
                    tag, tiles.pairs.formula.rule, <const real*>x[q].values,
                    <const real*>x[min(q + 1, work.count - 1)].values,
                    <const real*>tiles.panels + j * d, <const real*>work.settings, d, sums
                )
            for v in range(2):
                values[v] = finish_sums(
                    tag, tiles.pairs.formula, sums + SUMS * (q % 2 * 2 + v),
                    splat(<real>x[q].term) + load(<const real*>tiles.terms + j + v * lanes),
                    splat(<real>x[q].bulk) + load(<const real*>tiles.bulks + j + v * lanes), False
                )
            store_tile(values, False, 1, used, out + q * work.stride + j, 0)
            if Tag is not Gower and ((values[0] != values[0]) | (values[1] != values[1])).mask():
                (<RulePairs>tiles.pairs).at_risk = True
                recompute(
                    tiles.pairs, tiles.i0 + work.slot + q, tiles.j0 + j, used,
                    out + q * work.stride + j
                )
                (<RulePairs>tiles.pairs).at_risk = False
        j += 2 * lanes
