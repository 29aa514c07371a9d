# Rising functions that turn 1 - cos, which the kernels compute on unit rows, into a distance.
from libc.math cimport INFINITY, M_PI, copysign, expm1, fabs, sin

from nearwise._kernels.simd cimport batch, real, splat, vasin, vlog1p, vmin, vsqrt

cdef enum Link:
    NO_LINK
    ARC  # the angle, times a gain
    ROOT
    MINUS_LOG  # of the cosine

LINKS = {None: NO_LINK, "arc": ARC, "root": ROOT, "minus_log": MINUS_LOG}


cdef batch[real] linked(Link link, double gain, batch[real] values) noexcept nogil:
    cdef batch[real] zero = splat(<real>0), one = splat(<real>1)
    if link == ARC:
        return splat(<real>(2 * gain)) * vasin(vsqrt(vmin(values * splat(<real>0.5), one)))
    if link == ROOT:
        return vsqrt(vmin(values, one))
    return zero - vlog1p(zero - vmin(values, one))


cdef double linked_key(Link link, double gain, double key) noexcept nogil:
    """Keys are negated distances in a search for the farthest, so this is an odd function."""
    if link == NO_LINK or fabs(key) == INFINITY:
        return key
    return copysign(linked(link, gain, splat(fabs(key))).get(0), key)


cdef double unlinked_key(Link link, double gain, double key) noexcept nogil:
    if link == NO_LINK or key == INFINITY:
        return key
    if link == ARC:
        return copysign(2 * sin(min(fabs(key) / gain, M_PI) / 2) ** 2, key)
    return copysign(key * key if link == ROOT else expm1(-fabs(key)), key)


cdef inline double safe_from(Link link, bint single) noexcept nogil:
    """Below this, a link would magnify the absolute error of 1 - cos too much."""
    if link == ARC or link == ROOT:
        return 1.0 / 64 if single else 1.0 / 4096
    return 0


cdef inline double safe_below(Link link, bint single) noexcept nogil:
    if link == ARC:
        return 2 - safe_from(link, single)
    if link == MINUS_LOG:
        return 1 - (1.0 / 8 if single else 1.0 / 64)
    return INFINITY
