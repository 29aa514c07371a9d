# Loads dense rows for the tiles: transformed, sized up, and on the data's side packed in panels.
from libc.math cimport isnan
from libc.string cimport memcpy, memset

from nearwise._kernels.simd cimport real

cdef double BLANK_TERM = 8  # marks a zero row among unit rows


cdef inline const real* tile_row(
    DenseTiles tiles, Rows rows, Py_ssize_t position, real* buffer, real* term, real* bulk
) noexcept nogil:
    """A row as the tiles take it, and its term and bulk for the finish."""
    cdef Py_ssize_t f, d = rows.columns
    cdef bint mapped = tiles.measure.formula.linear is not None
    cdef const real* row = read_row(rows, position, <real*>tiles.unmapped if mapped else buffer)
    cdef const real* centre = <const real*>tiles.centre
    cdef double length
    if not tiles.transformed:
        return row
    if tiles.centred:
        if mapped:
            map_difference(tiles.measure.formula.linear, row, centre, d, buffer)
        else:
            for f in range(d):
                buffer[f] = row[f] - centre[f]
        if tiles.measure.formula.step == SQUARE:
            bulk[0] = <real>dot(buffer, buffer, d)
        elif tiles.measure.formula.step == LARGEST:
            bulk[0] = <real>magnitudes(buffer, d).peak
        else:
            bulk[0] = <real>fold(<Size*>NULL, buffer, buffer, d)
        if tiles.step == HIGHER:
            term[0] = <real>-fold(<Higher*>NULL, buffer, buffer, d)
        elif tiles.step == PRODUCT:
            term[0] = bulk[0]
        return buffer
    length = to_unit(row, d, buffer)
    if isnan(length):
        tiles.pairs.fault[0] = BAD_VALUE
    if length == 0 and not (tiles.step == PRODUCT and tiles.measure.formula.blank == 1):
        term[0] = BLANK_TERM  # a zero row is not where its sum says
        tiles.has_blanks = True
    elif tiles.step == PRODUCT:
        term[0] = 0.5
    return buffer


cdef void size_up(
    DenseTiles tiles, Block* block, const real* values, Py_ssize_t count
) noexcept nogil:
    if not tiles.transformed:
        block.sizes = magnitudes(values, count)
        if isnan(block.sizes.peak):
            tiles.pairs.fault[0] = BAD_VALUE


cdef void copy_queries(DenseTiles tiles, Rows queries, real* values) noexcept nogil:
    """Where they can be read in place, only those from which a tile would run off the end."""
    cdef Py_ssize_t q, f, d = tiles.measure.columns, count = tiles.i1 - tiles.i0
    cdef real* terms = <real*>tiles.queries.terms
    cdef real* bulks = <real*>tiles.queries.bulks
    cdef bint in_place = not tiles.transformed and tiles.stride == d and is_one_run(queries, values)
    cdef Py_ssize_t first = max(0, count - TILE_QUERIES + 1) if in_place else 0
    cdef const real* row
    cdef real* target
    tiles.first_copied = first
    memset(terms, 0, (count + TILE_QUERIES) * sizeof(real))
    memset(bulks, 0, (count + TILE_QUERIES) * sizeof(real))
    for q in range(first, count):
        target = values + (q - first) * tiles.stride
        row = tile_row(tiles, queries, tiles.i0 + q, target, terms + q, bulks + q)
        if row != target:
            memcpy(target, row, d * sizeof(real))
        for f in range(d, tiles.stride):
            target[f] = 0
    memset(
        values + (count - first) * tiles.stride, 0, (TILE_QUERIES - 1) * tiles.stride * sizeof(real)
    )
    row = <const real*>queries.address(tiles.i0) if in_place else values
    size_up(tiles, &tiles.queries, row, count * tiles.stride)


cdef void pack_panels(DenseTiles tiles, real* panels) noexcept nogil:
    cdef Py_ssize_t width = PANEL_BYTES // sizeof(real), d = tiles.measure.columns, j, lane
    cdef Py_ssize_t count = tiles.j1 - tiles.j0, padded = round_up(count, width)
    cdef real* terms = <real*>tiles.data.terms
    cdef real* bulks = <real*>tiles.data.bulks
    cdef const real* rows[PANEL_FLOATS]
    cdef bint in_place = not tiles.transformed and has_type(tiles.measure.data, panels)
    memset(terms, 0, padded * sizeof(real))
    memset(bulks, 0, padded * sizeof(real))
    for j in range(padded):
        lane = j % width
        if j < count and in_place:
            rows[lane] = <const real*>tiles.measure.data.address(tiles.j0 + j)
        elif j < count:
            rows[lane] = tile_row(
                tiles, tiles.measure.data, tiles.j0 + j, <real*>tiles.staged + lane * d,
                terms + j, bulks + j
            )
        else:  # the last row fills its panel
            rows[lane] = rows[lane - 1]
            terms[j] = terms[j - 1]
            bulks[j] = bulks[j - 1]
        if lane == width - 1:
            transpose(&rows[0], d, panels + (j - lane) * d)
    size_up(tiles, &tiles.data, panels, padded * d)
