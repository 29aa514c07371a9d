# Totals over the columns of one or two dense rows.
from libc.math cimport INFINITY, isfinite
from libc.stdint cimport int32_t

from nearwise._kernels.simd cimport (
    LANES32, VECTOR_BYTES, batch, load, real, reduce_add, reduce_max, reduce_min, select, splat,
    vabs, vmax, vmin
)

cdef enum:
    SERIAL_COLUMNS = 8  # so few are summed in the order that tiles use
    CHAIN_VECTORS = 16  # up to so many go in one accumulator; beyond,
    FOLD_VECTORS = 64  # 16 terms in each of four accumulators, then on in a compensated double


cdef inline double addition_error(double a, double b) noexcept nogil:
    """Exactly what rounding takes from a + b (Knuth's two-sum)."""
    cdef double b_taken = (a + b) - a
    return (a - ((a + b) - b_taken)) + (b - b_taken)


cdef inline batch[real] keep_last(const real* values, Py_ssize_t count) noexcept nogil:
    """A vector of values, with zeros in place of all but the last `count`."""
    cdef const int32_t* mask = &ZEROS_THEN_ONES[16 - LANES32 + count * (sizeof(real) // 4)]
    return load(values) & load(<const real*>mask)


cdef int32_t[32] ZEROS_THEN_ONES = [0] * 16 + [-1] * 16


cdef inline batch[real] fold_lanes(
    Step* tag, const real* x, const real* y, Py_ssize_t d
) noexcept nogil:
    """For at most FOLD_VECTORS. There must be a whole vector of values that ends at `d`."""
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), f = 0
    cdef batch[real] a = splat(<real>0), b = a, c = a, e = a
    while f + 4 * lanes <= d:
        a = step(tag, a, load(x + f), load(y + f))
        b = step(tag, b, load(x + f + lanes), load(y + f + lanes))
        c = step(tag, c, load(x + f + 2 * lanes), load(y + f + 2 * lanes))
        e = step(tag, e, load(x + f + 3 * lanes), load(y + f + 3 * lanes))
        f += 4 * lanes
    if f + 2 * lanes <= d:
        a = step(tag, a, load(x + f), load(y + f))
        b = step(tag, b, load(x + f + lanes), load(y + f + lanes))
        f += 2 * lanes
    if f + lanes <= d:
        c = step(tag, c, load(x + f), load(y + f))
        f += lanes
    if f < d:
        e = step(tag, e, keep_last(x + d - lanes, d - f), keep_last(y + d - lanes, d - f))
    return merge(tag, merge(tag, a, b), merge(tag, c, e))


cdef double fold_spans(Step* tag, const real* x, const real* y, Py_ssize_t d) noexcept nogil:
    cdef Py_ssize_t span = FOLD_VECTORS * VECTOR_BYTES // sizeof(real), f = 0
    cdef double total = 0, part, errors = 0
    while f < d:
        part = merge_lanes(tag, fold_lanes(tag, x + f, y + f, min(d - f, span)))
        if Step is Largest:
            total = max(total, part)
        else:
            errors += addition_error(total, part)
            total += part
        f += span
    return total + errors if isfinite(errors) else total


cdef inline bint is_one_chain(Py_ssize_t d, const real* kind) noexcept nogil:
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real)
    return d > SERIAL_COLUMNS and lanes <= d <= CHAIN_VECTORS * lanes


cdef inline void fold_chains(
    Step* tag, const real** xs, const real** ys, Py_ssize_t count, Py_ssize_t d, batch[real]* totals
) noexcept nogil:
    """`count` pairs side by side, each in one accumulator."""
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), last = d - lanes, pair, v
    cdef Py_ssize_t rest = (d - 1) % lanes + 1
    for pair in range(count):
        totals[pair] = step(
            tag, splat(<real>0), keep_last(xs[pair] + last, rest), keep_last(ys[pair] + last, rest)
        )
    for v in range((d - 1) // lanes):
        for pair in range(count):
            totals[pair] = step(
                tag, totals[pair], load(xs[pair] + v * lanes), load(ys[pair] + v * lanes)
            )


cdef inline double fold(Step* tag, const real* x, const real* y, Py_ssize_t d) noexcept nogil:
    """The total of a step over two rows, in an order that depends on `d` alone."""
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), f
    cdef batch[real] total[1]
    if is_one_chain(d, x):
        fold_chains(tag, &x, &y, 1, d, total)
        return merge_lanes(tag, total[0])
    if d > FOLD_VECTORS * lanes:
        return fold_spans(tag, x, y, d)
    if d > CHAIN_VECTORS * lanes:
        return merge_lanes(tag, fold_lanes(tag, x, y, d))
    total[0] = splat(<real>0)
    for f in range(d):
        total[0] = step(tag, total[0], splat(x[f]), splat(y[f]))
    return total[0].get(0)


cdef double dot(const real* x, const real* y, Py_ssize_t d) noexcept nogil:
    return fold(<Product*>NULL, x, y, d)


cdef struct Magnitudes:
    double least  # of the values that are not 0
    double peak  # NaN if any value is NaN or infinite


cdef inline void take_size(batch[real]* found, batch[real] value) noexcept nogil:
    """Into the least size, the peak, and bits that are NaN unless all were finite."""
    cdef batch[real] size = vabs(value), zero = splat(<real>0)
    found[0] = vmin(found[0], select(zero < size, size, splat(<real>INFINITY)))
    found[1] = vmax(found[1], size)
    found[2] = found[2] | size * zero


cdef Magnitudes magnitudes(const real* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), f
    cdef batch[real] found[3]
    found[0] = splat(<real>INFINITY)
    found[1] = found[2] = splat(<real>0)
    if count < lanes:
        for f in range(count):
            take_size(found, splat(values[f]))
    else:
        for f in range(count // lanes):
            take_size(found, load(values + f * lanes))
        take_size(found, load(values + count - lanes))
    return Magnitudes(reduce_min(found[0]), reduce_max(found[1]) + reduce_add(found[2]))


cdef inline bint all_finite(const real* values, Py_ssize_t count) noexcept nogil:
    return isfinite(magnitudes(values, count).peak)
