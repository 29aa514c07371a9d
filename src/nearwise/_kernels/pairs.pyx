# The distance of one pair of dense rows, accurate at any magnitude.
from libc.math cimport (
    INFINITY, M_PI, NAN, asin, frexp, hypot, isfinite, isnan, ldexp, log, sin, sqrt
)
from libc.math cimport fma as exact_fma
from libc.string cimport memcmp, memset

from nearwise._kernels.simd cimport real

# Below this, 1 - cos has lost too many digits to rank by, and half the squared chord is used.
cdef double CLOSE_COSINE = 1.0 / 64


cdef int rescale(const real* row, Py_ssize_t d, double peak, real* out) noexcept nogil:
    """Divide exactly by the power of two that brings `peak` near 1, and return its exponent."""
    cdef int exponent
    cdef Py_ssize_t f
    frexp(peak, &exponent)
    # Two factors, since one would overflow for subnormal rows.
    cdef real first = <real>ldexp(1, -(exponent // 2))
    cdef real second = <real>ldexp(1, exponent // 2 - exponent)
    for f in range(d):
        out[f] = row[f] * first * second
    return exponent


cdef inline bint squares_are_safe(double total, real* kind) noexcept nogil:
    """Whether a row's sum of squares is accurate, and can be multiplied by another's."""
    if real is float:
        return 1e-30 < total < 1e30
    else:
        return 1e-150 < total < 1e150


cdef inline void shorten(const real* row, Py_ssize_t d, double squares, real* out) noexcept nogil:
    cdef real factor = <real>(1 / sqrt(squares))
    cdef Py_ssize_t f
    for f in range(d):
        out[f] = row[f] * factor


cdef double to_unit(const real* row, Py_ssize_t d, real* out) noexcept nogil:
    """Scale to length 1. Returns the new length: 1, or 0 for a zero row, or NaN if not finite."""
    cdef double peak, squares = dot(row, row, d)
    if not squares_are_safe(squares, out):
        peak = magnitudes(row, d).peak
        if not peak > 0:
            memset(out, 0, d * sizeof(real))
            return peak
        rescale(row, d, peak, out)
        row = out
        squares = dot(row, row, d)
    shorten(row, d, squares, out)
    return 1


cdef double rescaled_squares(
    const real* x, const real* y, Py_ssize_t d, bint root, real* spare
) noexcept nogil:
    """The Euclidean distance, or its square, where the plain sum overflowed or underflowed."""
    cdef double peak = fold(<Largest*>NULL, x, y, d)
    cdef Py_ssize_t f
    if peak == 0 or peak == INFINITY:
        return peak
    for f in range(d):
        spare[f] = x[f] - y[f]
    cdef int exponent = rescale(spare, d, peak, spare)
    cdef double total = dot(spare, spare, d)
    return ldexp(sqrt(total), exponent) if root else ldexp(total, 2 * exponent)


cdef double rescaled_dot(const real* x, const real* y, Py_ssize_t d, real* spare) noexcept nogil:
    """The dot product where a term overflowed, though the sum may not."""
    cdef int exponent = rescale(x, d, magnitudes(x, d).peak, spare)
    exponent += rescale(y, d, magnitudes(y, d).peak, spare + d)
    # Scaled back, even one rounding error would overflow, so each is carried along exactly.
    cdef double total = 0, errors = 0, term
    cdef Py_ssize_t f
    for f in range(d):
        term = <double>spare[f] * spare[d + f]
        errors += exact_fma(spare[f], spare[d + f], -term) + addition_error(total, term)
        total += term
    return ldexp(total + errors, exponent)


cdef inline double far_cosine(double xx, double xy, double yy) noexcept nogil:
    """NaN for rows that are too close for this form."""
    cdef double distance = 1 - xy / sqrt(xx * yy)
    return min(distance, 2.0) if distance >= CLOSE_COSINE else NAN


cdef double cosine(
    const real* x, double xx, const real* y, Py_ssize_t d, double blank, real* spare
) noexcept nogil:
    """NaN only if a row is not finite, or is zero and `blank` is NaN."""
    cdef double distance, lengths, yy = dot(y, y, d)
    if squares_are_safe(xx, spare) and squares_are_safe(yy, spare):
        distance = far_cosine(xx, dot(x, y, d), yy)
        if not isnan(distance):
            return distance
        if xx == yy and memcmp(x, y, d * sizeof(real)) == 0:
            return 0
        shorten(x, d, xx, spare)
        shorten(y, d, yy, spare + d)
    else:
        lengths = to_unit(x, d, spare) * to_unit(y, d, spare + d)
        if lengths != 1:
            return blank + lengths
        distance = far_cosine(1, dot(spare, spare + d, d), 1)
        if not isnan(distance):
            return distance
    return fold(<Square*>NULL, spare, spare + d, d) / 2


cdef double short_arc(Formula formula, const real* x, const real* y) noexcept nogil:
    """From the haversine formula, on the coordinates that follow two unit vectors."""
    cdef double east = sin((<double>x[4] - y[4]) * formula.sphere / 2) * sqrt(<double>x[5] * y[5])
    cdef double north = sin((<double>x[3] - y[3]) * formula.sphere / 2)
    cdef double chord = sqrt(north * north + east * east)
    return 2 * formula.gain * asin(chord if chord > 1e-150 else hypot(north, east))


cdef double linked_cosine(
    Formula formula, const real* x, double xx, const real* y, Py_ssize_t d, real* spare
) noexcept nogil:
    """Where 1 - cos has lost what the link would magnify, the distance is found another way."""
    if formula.sphere and <double>x[0] * y[0] + <double>x[1] * y[1] + <double>x[2] * y[2] > 0.9:
        return short_arc(formula, x, y)
    cdef double value = cosine(x, xx, y, d, formula.blank, spare)
    cdef Py_ssize_t f
    if isnan(value):
        return value
    if formula.link == MINUS_LOG and value > 0.5:  # the rows are near length 1 and not negative
        return -log(dot(x, y, d) / sqrt(xx * dot(y, y, d)))
    if formula.link == ARC and value > 2 - CLOSE_COSINE:
        to_unit(x, d, spare)
        to_unit(y, d, spare + d)
        for f in range(d):
            spare[f] += spare[d + f]
        return formula.gain * (M_PI - 2 * asin(sqrt(dot(spare, spare, d)) / 2))
    return linked_key(formula.link, formula.gain, value)


cdef double mapped_distance(
    Formula formula, const real* x, const real* y, Py_ssize_t d, real* spare
) noexcept nogil:
    """`spare` has room for four rows, and a fifth of zeros."""
    cdef real* difference = spare + 2 * d
    cdef Py_ssize_t f
    map_difference(formula.linear, x, y, d, difference)
    cdef double distance = dense_distance(formula, difference, 0, spare + 4 * d, d, spare)
    if not (isnan(distance) and all_finite(x, d) and all_finite(y, d)):
        return distance
    for f in range(d):  # the difference overflowed, but its image may not
        spare[f] = x[f] / 2
        spare[d + f] = y[f] / 2
    map_difference(formula.linear, spare, spare + d, d, difference)
    distance = dense_distance(formula, difference, 0, spare + 4 * d, d, spare)
    if isnan(distance):
        return INFINITY
    return distance * (4 if formula.step == SQUARE and not formula.root else 2)


cdef inline double dense_distance(
    Formula formula, const real* x, double xx, const real* y, Py_ssize_t d, real* spare
) noexcept nogil:
    """NaN as for `cosine`, which needs `xx` = x.x. `spare` has room for two rows."""
    if formula.step != SQUARE:
        return other_distance(formula, x, xx, y, d, spare)
    cdef double total = fold(<Square*>NULL, x, y, d)
    if precision_of(spare).safe_sum <= total < INFINITY:
        return sqrt(total) if formula.root else total
    if isfinite(total) or (all_finite(x, d) and all_finite(y, d)):
        return rescaled_squares(x, y, d, formula.root, spare)
    return NAN


cdef double other_distance(
    Formula formula, const real* x, double xx, const real* y, Py_ssize_t d, real* spare
) noexcept nogil:
    cdef StepName name = formula.step
    cdef double total
    if name == ABSOLUTE:
        total = fold(<Absolute*>NULL, x, y, d)
    elif name == LARGEST:
        total = fold(<Largest*>NULL, x, y, d)
        if not isfinite(dot(x, y, d)):  # a maximum swallows NaN; a sum shows it
            return total if all_finite(x, d) and all_finite(y, d) else NAN
    elif formula.link != NO_LINK:
        return linked_cosine(formula, x, xx, y, d, spare)
    elif formula.unit_rows:
        return cosine(x, xx, y, d, formula.blank, spare)
    else:
        total = 0.0 - dot(x, y, d)

    if not (isfinite(total) or (all_finite(x, d) and all_finite(y, d))):
        return NAN
    if name == PRODUCT and not isfinite(total):
        return 0.0 - rescaled_dot(x, y, d, spare)
    return total


def unit_rows(real[:, ::1] rows):
    """Scale rows to length 1 in place, as the kernels do."""
    cdef Py_ssize_t i
    for i in range(rows.shape[0]):
        to_unit(&rows[i, 0], rows.shape[1], &rows[i, 0])
