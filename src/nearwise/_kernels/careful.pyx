# A rule's distance where its plain sum would overflow, underflow or cancel.
from libc.math cimport INFINITY, M_LN2, fabs, frexp, ldexp, log, sqrt

from nearwise._kernels.simd cimport (
    LANES64, batch_bool, doubles, reduce_add, select, splat, vmax
)

cdef double VAST = 1e290, HEADROOM = 2.0 ** 50  # larger values are divided, or sums may overflow


cdef inline double log_ratio(double x, double y) noexcept nogil:
    return log(x / y) if 1e-300 < x / y < 1e300 else log(x) - log(y)


cdef double kl_term(double x, double y) noexcept nogil:
    """x log(x / y) - x + y. With t = (x - y) / (x + y), it is (x + y) ((1 + t) atanh t - t)."""
    if x == 0 or y == 0:
        return y if x == 0 else INFINITY
    cdef double gap = x - y, t = gap / (x + y) if x < 1e300 else gap / 2 / (x / 2 + y / 2)
    cdef double series = 0, ratio = x / y
    cdef int odd
    if not 0.8 < ratio < 1.25:
        return x * (log_ratio(x, y) - 1) + y
    for odd in range(19, 1, -2):
        series = series * (t * t) + 1.0 / odd
    return gap * t * (1 + (1 + t) * t * series)


cdef double divergence(Rule rule, const double* x, const double* y, Py_ssize_t d) noexcept nogil:
    """Term by term, none of them negative."""
    cdef double total = 0, size
    cdef Py_ssize_t f
    cdef int exponent = 0
    for f in range(d):
        if x[f] == y[f]:
            continue
        if rule.name == KL:
            total += kl_term(x[f], y[f])
        elif 0.5 * y[f] < x[f] < 2 * y[f]:
            size = frexp(y[f], &exponent)
            total += kl_term(size, ldexp(x[f], -exponent)) / size
        elif x[f] and y[f]:
            total += x[f] / y[f] - log_ratio(x[f], y[f]) - 1
        else:
            return INFINITY
        if total == INFINITY:
            break
    return total


cdef double mixture_divergence(const double* x, const double* y, Py_ssize_t d) noexcept nogil:
    """Of halved rows. With t = (x - y) / (x + y), a term is (x + y) Σ t^2k / 2k (2k - 1)."""
    cdef doubles total = splat(<double>0), tiny = splat(FLOAT64.smallest), a, b, both, t, term
    cdef batch_bool[double] far
    cdef double terms[LANES64]
    cdef double last = 0
    cdef Py_ssize_t f = 0, lane
    cdef int k
    while f < d:
        a = load_some(x + f, d - f)
        b = load_some(y + f, d - f)
        both = vmax(a + b, tiny)
        t = (a - b) / both
        t = t * t
        term = splat(<double>0)
        for k in range(10, 0, -1):
            term = horner(term, t, 0.5 / (k * (2 * k - 1)))
        term = term * t * both
        far = splat(1.0 / 25) < t
        if far.mask():
            t = splat(<double>2) / both
            b = a * quick_log2(vmax(a * t, tiny)) + b * quick_log2(vmax(b * t, tiny))
            term = select(far, b * splat(M_LN2), term)
        if f + LANES64 <= d:
            total = total + term
        else:
            term.store(terms)
            for lane in range(d - f):
                last += terms[lane]
        f += LANES64
    return reduce_add(total) + last


cdef double to_relative_gaps(double* x, double* y, double* settings, Py_ssize_t d) noexcept nogil:
    """Replace x by the differences over the largest, which is returned, and y by zeros."""
    cdef double peak = 0
    cdef Py_ssize_t f
    for f in range(d):
        x[f] = scaled_gap(x[f], y[f], settings[FACTOR * d + f])
        if settings[WEIGHT * d + f] == 0:
            x[f] = 0
        if x[f] > peak:
            peak = x[f]
        settings[FACTOR * d + f] = 1
        y[f] = 0
    for f in range(d if 0 < peak else 0):
        x[f] /= peak
    return peak


cdef double careful_distance(
    Formula formula, double* x, double* y, double* settings, Py_ssize_t d
) noexcept nogil:
    """For rows of any magnitude and closeness. It overwrites them and their settings."""
    cdef RuleName name = formula.rule.name
    cdef double scale = 1, peak
    cdef Py_ssize_t f
    if name == JENSEN_SHANNON:
        return sqrt(mixture_divergence(x, y, d) / formula.rule.total)
    if formula.rule.has_gradient:
        return divergence(formula.rule, x, y, d)
    if name == POWER or name == KNOWN_SQUARES:
        scale = to_relative_gaps(x, y, settings, d)
        if scale == INFINITY:
            return scale
    elif name == CANBERRA:
        for f in range(d):
            if max(fabs(x[f]), fabs(y[f])) > VAST:
                x[f] /= HEADROOM
                y[f] /= HEADROOM
    elif name == TANIMOTO or name == BRAY_CURTIS or name == RUZICKA or name == CHI_SQUARE:
        peak = max(magnitudes(x, d).peak, magnitudes(y, d).peak)
        if name == TANIMOTO or (peak < 1 and name != CHI_SQUARE):
            rescale(x, d, peak, x)
            rescale(y, d, peak, y)
        elif peak > VAST:
            scale = HEADROOM if name == CHI_SQUARE else 1
            for f in range(d):
                x[f] /= HEADROOM
                y[f] /= HEADROOM
    cdef RuleWork work = pair_work(settings, d, True)
    work.x.values = x
    work.y.values = y
    return scale * apply_rule(formula, &work, x)


cdef double custom_bregman(const double* x, const double* y, Py_ssize_t d) noexcept nogil:
    """phi(x) - phi(y) - gradient(y) . (x - y), which is exactly 0 for equal rows."""
    cdef double total = 0
    cdef Py_ssize_t f
    for f in range(d):
        total += y[d + f] * (x[f] - y[f])
    return max(x[2 * d] - y[2 * d] - total, 0.0)
