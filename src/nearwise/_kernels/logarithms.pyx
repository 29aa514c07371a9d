# Logarithms and powers for inner loops. They leave out the special cases that make xsimd's several
# times slower. The polynomials are Chebyshev fits, good to about an epsilon.
from libc.math cimport INFINITY, M_SQRT1_2

from nearwise._kernels.simd cimport (
    add_as_integers, and_not, batch, batch_bool, fma, real, shift_bits_down, shift_bits_up,
    splat, subtract_as_integers, vmax, vmin, where
)


cdef inline batch[real] horner(batch[real] higher, batch[real] x, double next) noexcept nogil:
    return fma(higher, x, splat(<real>next))


cdef inline batch[real] quick_log2(batch[real] x) noexcept nogil:
    """For normal positive x = 2^e m, with m within a factor √2 of 1: e + 2 atanh(s) / ln 2."""
    cdef bint single = sizeof(real) == 4
    cdef batch[real] one = splat(<real>1), least = splat(<real>M_SQRT1_2), s, z, series
    cdef batch[real] whole = splat(<real>(2.0 ** 23 if single else 2.0 ** 52))
    cdef batch[real] moved = add_as_integers(x, subtract_as_integers(one, least))
    cdef batch[real] exponent = shift_bits_down(moved, 23 if single else 52) | whole
    x = add_as_integers(and_not(moved, splat(<real>INFINITY)), least)
    s = (x - one) / (x + one)
    z = s * s
    if single:
        series = horner(splat(<real>0.43171958185991416), z, 0.5767151167610645)
        series = horner(horner(series, z, 0.9617988394126488), z, 2.8853900798025895)
    else:  # in two short chains
        series = horner(splat(<real>0.24291815437461847), z, 0.26144408195618823)
        series = fma(
            horner(series, z, 0.3206163931685336), z * z,
            horner(splat(<real>0.4121984019791472), z, 0.5770780172467521),
        )
        series = fma(series, z * z, horner(splat(<real>0.9617966939243336), z, 2.885390081777927))
    return fma(s, series, exponent - (whole + splat(<real>(127 if single else 1023))))


cdef inline batch[real] quick_exp2(batch[real] x) noexcept nogil:
    """0 where the result would be subnormal, and infinity a little before it has to be."""
    cdef bint single = sizeof(real) == 4
    cdef double bias = 127 if single else 1023
    # Adding this rounds x, and leaves its biased exponent in the lowest bits.
    cdef batch[real] rounder = splat(<real>(1.5 * (2.0 ** 23 if single else 2.0 ** 52) + bias))
    x = vmin(vmax(x, splat(<real>-bias)), splat(<real>(bias + 1)))
    cdef batch[real] rounded = x + rounder, f = x - (rounded - rounder), series
    if single:
        series = horner(splat(<real>0.0001545316294512069), f, 0.0013390863364671234)
        series = horner(horner(series, f, 0.009618082557277852), f, 0.05550357114219078)
        series = horner(horner(series, f, 0.24022650760568126), f, 0.6931471880262288)
    else:
        series = horner(splat(<real>7.070977866508138e-09), f, 1.0205905413765595e-07)
        series = horner(horner(series, f, 1.3215451633221434e-06), f, 1.5252672924850737e-05)
        series = horner(horner(series, f, 0.00015403530424776529), f, 0.0013333558200794592)
        series = horner(horner(series, f, 0.009618129107618665), f, 0.05550410866465167)
        series = horner(horner(series, f, 0.24022650695910075), f, 0.6931471805599462)
    return horner(series, f, 1) * shift_bits_up(rounded, 23 if single else 52)


cdef inline batch[real] quick_power(batch[real] x, double exponent) noexcept nogil:
    """For x >= 0. Small values are scaled up first, so that subnormal ones become normal."""
    cdef batch_bool[real] small = x < splat(<real>1e-30)
    cdef batch[real] logs = quick_log2(fma(x, where(small, splat(<real>(2.0 ** 64))), x))
    logs = logs - where(small, splat(<real>64))
    return where(splat(<real>0) < x, quick_exp2(logs * splat(<real>exponent)))
