# The sums of a step over one register tile.
#
# Data rows are packed into panels, column by column, so that vector lanes hold different rows.
# A tile is TILE_QUERIES queries by one panel of two vectors. Edge tiles are computed whole.
from nearwise._kernels.simd cimport LANES32, VECTOR_BYTES, batch, load, real, splat, zip_hi, zip_lo

cdef enum:
    TILE_VECTORS = 12
    PANEL_FLOATS = PANEL_BYTES // 4
    # One running float32 sum would lose 4e-5 over 4,096 equal terms. So columns are summed in
    # chunks, chunks in spans, and spans with compensation.
    CHUNK32 = 64
    CHUNK64 = 128
    SPAN_CHUNKS = 8


cdef inline void step_query(
    Step* tag, batch[real]* totals, real x, batch[real] y0, batch[real] y1
) noexcept nogil:
    totals[0] = step(tag, totals[0], splat(x), y0)
    totals[1] = step(tag, totals[1], splat(x), y1)


cdef inline void step_column(
    Step* tag, batch[real]* totals, const real* x, Py_ssize_t stride, const real* column
) noexcept nogil:
    cdef batch[real] y0 = load(column), y1 = load(column + VECTOR_BYTES // sizeof(real))
    # As a loop, gcc unrolls this too late to keep the totals in registers.
    step_query(tag, totals, x[0], y0, y1)
    step_query(tag, totals + 2, x[stride], y0, y1)
    step_query(tag, totals + 4, x[2 * stride], y0, y1)
    step_query(tag, totals + 6, x[3 * stride], y0, y1)
    step_query(tag, totals + 8, x[4 * stride], y0, y1)
    step_query(tag, totals + 10, x[5 * stride], y0, y1)


cdef void sum_span(
    Step* tag, const real* x, Py_ssize_t stride, const real* panel, Py_ssize_t d, Py_ssize_t chunk,
    batch[real]* sums
) noexcept nogil:
    """sums[2 * q + v] = the totals over `d` columns of query q against the panel's vector v."""
    cdef Py_ssize_t width = PANEL_BYTES // sizeof(real), f = 0, stop, v
    cdef batch[real] totals[TILE_VECTORS]
    while f < d:
        stop = min(d, f + chunk)
        for v in range(TILE_VECTORS):
            totals[v] = splat(<real>0)
        if Step is Product:  # the other steps have no registers to spare for unrolling
            while f + 2 <= stop:
                step_column(tag, totals, x + f, stride, panel + f * width)
                step_column(tag, totals, x + f + 1, stride, panel + (f + 1) * width)
                f += 2
        while f < stop:
            step_column(tag, totals, x + f, stride, panel + f * width)
            f += 1
        for v in range(TILE_VECTORS):
            sums[v] = totals[v] if stop <= chunk else merge(tag, sums[v], totals[v])


cdef inline void sum_tile(
    Step* tag, const real* x, Py_ssize_t stride, const real* panel, Py_ssize_t d, Py_ssize_t chunk,
    batch[real]* sums
) noexcept nogil:
    cdef Py_ssize_t width = PANEL_BYTES // sizeof(real), span = SPAN_CHUNKS * chunk, v
    cdef Py_ssize_t start = span
    cdef batch[real] more[TILE_VECTORS]
    cdef batch[real] excess[TILE_VECTORS]
    cdef batch[real] addend, total
    sum_span(tag, x, stride, panel, min(d, span), chunk, sums)
    while start < d:
        sum_span(tag, x + start, stride, panel + start * width, min(d - start, span), chunk, more)
        for v in range(TILE_VECTORS):
            addend = more[v]
            if Step is not Largest and start > span:
                addend = addend - excess[v]
            total = merge(tag, sums[v], addend)
            excess[v] = (total - sums[v]) - addend
            sums[v] = total
        start += span


cdef inline void transpose(const real** rows, Py_ssize_t d, real* panel) noexcept nogil:
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), first = 0, lane, f
    while d >= lanes and first < d:
        f = min(first, d - lanes)  # the last square may overlap the one before
        transpose_square(rows, f, panel + 2 * lanes * f, 2 * lanes)
        transpose_square(rows + lanes, f, panel + 2 * lanes * f + lanes, 2 * lanes)
        first += lanes
    for f in range(first, d):
        for lane in range(2 * lanes):
            panel[2 * lanes * f + lane] = rows[lane][f]


cdef inline void transpose_square(
    const real** rows, Py_ssize_t first, real* out, Py_ssize_t stride
) noexcept nogil:
    """Riffling n vectors log2(n) times transposes them."""
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), v
    cdef batch[real] square[LANES32]
    for v in range(lanes):
        square[v] = load(rows[v] + first)
    riffle(square)
    if lanes > 2:
        riffle(square)
    if lanes > 4:
        riffle(square)
    if lanes > 8:
        riffle(square)
    for v in range(lanes):
        square[v].store(out + stride * v)


cdef inline void riffle(batch[real]* square) noexcept nogil:
    cdef Py_ssize_t half = VECTOR_BYTES // sizeof(real) // 2, v
    cdef batch[real] mixed[LANES32]
    for v in range(half):
        mixed[2 * v] = zip_lo(square[v], square[half + v])
        mixed[2 * v + 1] = zip_hi(square[v], square[half + v])
    for v in range(2 * half):
        square[v] = mixed[v]
