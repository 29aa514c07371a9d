# Places as unit vectors. xsimd's sine picks its method by all its lanes, and so would let a row's
# bits depend on its neighbours.
from libc.math cimport M_PI, NAN, fabs

from nearwise._kernels.simd cimport LANES64, doubles, fnma, load, splat, vabs

import numpy as np

cdef enum:
    TAYLOR_TERMS = 8  # up to pi / 4, the next is under 1e-17

cdef double REST_OF_RIGHT_ANGLE = 6.123233995736766e-17  # pi / 2, less its float64


cdef struct Direction:
    doubles sine, cosine


cdef inline doubles nearest_whole(doubles values) noexcept nogil:
    return (values + splat(1.5 * 2.0 ** 52)) - splat(1.5 * 2.0 ** 52)


cdef inline Direction direction(doubles angle) noexcept nogil:
    """Up to a whole turn either way, where multiples of the float64 pi / 2 are exact."""
    cdef doubles one = splat(<double>1), sine = one, cosine = one
    cdef doubles quarters = nearest_whole(angle * splat(2 / M_PI))
    angle = (angle - quarters * splat(M_PI / 2)) - quarters * splat(REST_OF_RIGHT_ANGLE)
    cdef int term
    for term in range(TAYLOR_TERMS, 0, -1):
        sine = fnma(sine, angle * angle * splat(1.0 / (2 * term * (2 * term + 1))), one)
        cosine = fnma(cosine, angle * angle * splat(1.0 / (2 * term * (2 * term - 1))), one)
    sine = sine * angle
    quarters = quarters - splat(<double>4) * nearest_whole(quarters * splat(<double>0.25))
    cdef doubles along = one - vabs(quarters), across = quarters * (one + along)  # each 0, 1 or -1
    return Direction(sine * along + cosine * across, cosine * along - sine * across)


def sphere_rows(double turn, double pole, const double[:, ::1] places):
    """As `Formula` describes them, for longitudes within a turn. NaN for latitudes over `pole`."""
    cdef Py_ssize_t n = places.shape[0], v, i, lane, f
    cdef double[:, ::1] rows = np.empty((round_up(n, LANES64), 6))
    cdef double columns[6][LANES64]
    cdef doubles radians = splat(2 * M_PI / turn), latitudes, ring
    cdef Direction up, around
    with nogil:
        for v in range(ceil_div(n, LANES64)):
            for lane in range(LANES64):
                i = min(v * LANES64 + lane, n - 1)
                columns[3][lane] = (
                    max(-turn / 4, min(places[i, 0], turn / 4)) if fabs(places[i, 0]) <= pole
                    else NAN
                )
                columns[4][lane] = places[i, 1]
            latitudes = load(&columns[3][0])
            up = direction(latitudes * radians)
            around = direction(load(&columns[4][0]) * radians)
            ring = up.cosine
            if turn == 360:  # degrees from the pole are exact, and radians from the equator are not
                ring = direction((splat(<double>90) - vabs(latitudes)) * radians).sine
            (ring * around.cosine).store(&columns[0][0])
            (ring * around.sine).store(&columns[1][0])
            up.sine.store(&columns[2][0])
            ring.store(&columns[5][0])
            for lane in range(LANES64):
                for f in range(6):
                    rows[v * LANES64 + lane, f] = columns[f][lane]
    return rows.base[:n]
