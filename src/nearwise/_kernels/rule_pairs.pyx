# One pair's distance under a rule, with the bits that the tiles give it.
cimport cython
from libc.math cimport INFINITY, NAN, fabs, frexp, isnan, ldexp, log, sqrt

from nearwise._kernels.simd cimport (
    LANES32, VECTOR_BYTES, batch, batch_bool, fma, load, real, reduce_max, splat, vabs, vmax, where
)

cdef enum:
    RULE_CHUNK = 64  # columns in a running sum; float32 is used only up to this many chunks

cdef double VAST = 1e290, HEADROOM = 2.0 ** 50  # larger values are divided, or sums may overflow


cdef struct RuleRow:
    const void* values  # or, on the data's side, its gradient
    double term, bulk  # the term is NaN if the row is so extreme that a sum may go out of range


cdef struct RuleWork:
    # One pair of rows, or with `tiles`, a strip of them.
    RuleRow x, y
    const void* settings  # [SETTINGS][columns]
    Py_ssize_t columns
    bint trusted
    void* tiles
    Py_ssize_t slot, count, first, stride
    void* out


cdef double apply_rule(Formula formula, RuleWork* work, real* kind) noexcept nogil:
    cdef RuleName name = formula.rule.name
    if name == CANBERRA:
        return do_work(<Canberra*>NULL, formula, work, kind)
    if name == CHI_SQUARE:
        return do_work(<ChiSquare*>NULL, formula, work, kind)
    if name == BRAY_CURTIS:
        return do_work(<BrayCurtis*>NULL, formula, work, kind)
    if name == RUZICKA:
        return do_work(<Ruzicka*>NULL, formula, work, kind)
    if name == TANIMOTO:
        return do_work(<Tanimoto*>NULL, formula, work, kind)
    if name == POWER and formula.rule.half_powers:
        return do_work(<HalfPowers*>NULL, formula, work, kind)
    if name == POWER:
        return do_work(<Power*>NULL, formula, work, kind)
    if name == HAMMING:
        return do_work(<Hamming*>NULL, formula, work, kind)
    if name == MISMATCH:
        return do_work(<Mismatch*>NULL, formula, work, kind)
    if name == KNOWN_SQUARES:
        return do_work(<KnownSquares*>NULL, formula, work, kind)
    if name == JENSEN_SHANNON:
        return do_work(<Mixture*>NULL, formula, work, kind)
    if real is double:  # the rest always compute in float64
        if name == COUNTS:
            return do_work(<Counts*>NULL, formula, work, kind)
        if name == GOWER:
            return do_work(<Gower*>NULL, formula, work, kind)
        return do_work(<Bregman*>NULL, formula, work, kind)
    else:
        return NAN


cdef inline double do_work(Tag* tag, Formula formula, RuleWork* work, real* kind) noexcept nogil:
    if work.tiles == NULL:
        return sum_pair(tag, formula, work, kind)
    fill_strip(tag, <RuleTiles>work.tiles, work, <real*>work.out)
    return 0


cdef inline batch[real] load_some(const real* values, Py_ssize_t count) noexcept nogil:
    """A vector that starts with `count` values, and repeats the last if they do not fill it."""
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), f
    cdef real padded[LANES32]
    if count >= lanes:
        return load(values)
    for f in range(lanes):
        padded[f] = values[min(f, count - 1)]
    return load(&padded[0])


cdef double sum_pair(Tag* tag, Formula formula, RuleWork* work, real* kind) noexcept nogil:
    """Terms are computed a vector of columns at a time, but added one by one, as in a tile."""
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), d = work.columns, f = 0, lane, s
    cdef const real* settings = <const real*>work.settings
    cdef batch[real] column[SETTINGS]
    cdef batch[real] terms[SUMS]
    cdef batch[real] chunk[SUMS]
    cdef batch[real] sums[SUMS]
    cdef real values[SUMS * LANES32]
    for s in range(SUMS):
        sums[s] = chunk[s] = splat(<real>0)
    while f < d:
        for s in range(SETTINGS):
            column[s] = load(settings + s * d + f)
        column_terms(
            tag, formula.rule, load_some(<const real*>work.x.values + f, d - f),
            load_some(<const real*>work.y.values + f, d - f), column, terms
        )
        for s in range(sums_of(tag)):
            terms[s].store(&values[s * lanes])
        for lane in range(min(lanes, d - f)):
            for s in range(sums_of(tag)):
                chunk[s] = fma(splat(settings[f + lane]), splat(values[s * lanes + lane]), chunk[s])
        f += lanes
        if f % RULE_CHUNK == 0 or f >= d:
            for s in range(sums_of(tag)):
                sums[s] = sums[s] + chunk[s]
                chunk[s] = splat(<real>0)
    return finish_sums(
        tag, formula, sums, splat(<real>work.x.term + <real>work.y.term),
        splat(<real>work.x.bulk + <real>work.y.bulk), work.trusted
    ).get(0)


cdef inline Py_ssize_t settings_length(Py_ssize_t d) noexcept nogil:
    return SETTINGS * d + LANES32  # the last vector may run over


cdef void lay_out_settings(Rule rule, Py_ssize_t d, real* out) noexcept nogil:
    cdef Py_ssize_t s, f
    for s in range(SETTINGS):
        for f in range(d):
            out[s * d + f] = <real>rule.setting(s, f)


cdef inline bint is_moderate(Magnitudes sizes, const real* kind) noexcept nogil:
    """Whether two of these values and a weight can be multiplied, and none is nearly zero."""
    if sizeof(real) == 4:
        return 2.0 ** -36 <= sizes.least and sizes.peak <= 1e12
    return 1e-70 <= sizes.least and sizes.peak <= 1e70


cdef RuleRow rule_row(Pairs pairs, const real* row, Py_ssize_t d, bint as_data) noexcept nogil:
    """Check a row's values, and find its terms."""
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), f = 0
    cdef batch[real] value, peak = splat(<real>0), lowest = splat(<real>pairs.formula.rule.lowest)
    cdef batch_bool[real] valid
    cdef bint takes_missing = pairs.formula.rule.takes_missing
    while f < d:
        value = load_some(row + f, d - f)
        if takes_missing:
            value = where(value == value, value)
        valid = (lowest <= value) & (vabs(value) < splat(<real>INFINITY))
        if valid.mask() != (1 << lanes) - 1:
            pairs.fault[0] = BAD_VALUE
        peak = vmax(peak, vabs(value))
        f += lanes
    cdef RuleRow found = RuleRow(row, 0, 0)
    if pairs.formula.rule.has_gradient:
        found.values = row + d * as_data
        row += d
    if pairs.formula.rule.has_row_terms:
        found.term = row[d + as_data]
        found.bulk = row[d + 2]
    if reduce_max(peak) > (1e15 if sizeof(real) == 4 else 1e140):
        found.term = NAN
    elif pairs.formula.rule.name == CANBERRA and not is_moderate(magnitudes(row, d), row):
        found.term = NAN
    return found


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
        if rule.name == JENSEN_SHANNON:
            total += (kl_term(2 * x[f], x[f] + y[f]) + kl_term(2 * y[f], x[f] + y[f])) / 2
        elif rule.name == KL:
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
    return sqrt(total / rule.total) if rule.name == JENSEN_SHANNON else total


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
    if formula.rule.has_row_terms:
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


cdef inline RuleWork pair_work(const void* settings, Py_ssize_t d, bint trusted) noexcept nogil:
    cdef RuleRow nothing = RuleRow(NULL, 0, 0)
    return RuleWork(nothing, nothing, settings, d, trusted, NULL, 0, 0, 0, 0, NULL)


cdef double custom_bregman(const double* x, const double* y, Py_ssize_t d) noexcept nogil:
    """phi(x) - phi(y) - gradient(y) . (x - y), which is exactly 0 for equal rows."""
    cdef double total = 0
    cdef Py_ssize_t f
    for f in range(d):
        total += y[d + f] * (x[f] - y[f])
    return max(x[2 * d] - y[2 * d] - total, 0.0)


@cython.final
@cython.internal
cdef class RulePairs(Pairs):
    cdef RuleWork work
    cdef void* buffers  # the converted query and data row
    cdef double* spare  # the same in float64, and their settings
    cdef Py_ssize_t query  # the position of `work.x`

    @staticmethod
    cdef RulePairs create(Measure measure, Worker worker):
        cdef RulePairs self = RulePairs.__new__(RulePairs)
        cdef Py_ssize_t d = measure.columns, size = measure.precision.size
        cdef void* settings = self.zeros(settings_length(d) * size)
        self.serve(measure, worker)
        if measure.precision.single:
            lay_out_settings(self.formula.rule, d, <float*>settings)
        else:
            lay_out_settings(self.formula.rule, d, <double*>settings)
        self.work = pair_work(settings, d, False)
        self.buffers = self.allocate(2 * measure.data.columns * size)
        self.spare = <double*>self.zeros((2 * d + settings_length(d)) * sizeof(double))
        self.query = -1
        return self

    cdef double distance(self, Py_ssize_t query, Py_ssize_t position) noexcept nogil:
        if self.measure.precision.single:
            return rule_distance(self, query, position, <float*>self.buffers)
        return rule_distance(self, query, position, <double*>self.buffers)


cdef inline real rule_distance(
    RulePairs pairs, Py_ssize_t query, Py_ssize_t position, real* buffers
) noexcept nogil:
    cdef Py_ssize_t d = pairs.work.columns
    if query != pairs.query:
        pairs.query = query
        pairs.work.x = rule_row(pairs, read_row(pairs.measure.queries, query, buffers), d, False)
    cdef const real* x = <const real*>pairs.work.x.values
    cdef const real* y = read_row(
        pairs.measure.data, position, buffers + pairs.measure.data.columns
    )
    pairs.work.y = rule_row(pairs, y, d, True)
    cdef double value = apply_rule(pairs.formula, &pairs.work, buffers)
    if not isnan(value) or pairs.formula.rule.name == GOWER:
        return <real>value
    if real is double:
        if pairs.formula.rule.name == BREGMAN:
            return custom_bregman(x, y, d)
    convert(x, d, pairs.spare)
    convert(y, d, pairs.spare + d)
    convert(<const real*>pairs.work.settings, (FACTOR + 1) * d, pairs.spare + 2 * d)
    return <real>careful_distance(
        pairs.formula, pairs.spare, pairs.spare + d, pairs.spare + 2 * d, d
    )
