# One pair's distance under a rule, with the bits that the tiles give it.
cimport cython
from libc.math cimport INFINITY, NAN, isnan

from nearwise._kernels.simd cimport (
    LANES32, VECTOR_BYTES, batch, batch_bool, fma, load, real, reduce_max, splat, vabs, vmax, where
)

cdef enum:
    RULE_CHUNK = 64  # columns in a running sum; float32 is used only up to this many chunks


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


cdef inline batch[real] two_fractions(
    const real* x, const real* weights, batch[real] y0, batch[real] y1
) noexcept nogil:
    """Canberra's terms for two columns, over one denominator: dividing is most of its time.

    `rule_row` keeps these products in range.
    """
    cdef batch[real] nonzero = splat(<real>(2.0 ** -62 if sizeof(real) == 4 else 2.0 ** -400))
    cdef batch[real] first = vabs(splat(x[0])) + vmax(vabs(y0), nonzero)
    cdef batch[real] second = vabs(splat(x[1])) + vmax(vabs(y1), nonzero)
    cdef batch[real] a = vabs(splat(x[0]) - y0) * splat(weights[0])
    cdef batch[real] b = vabs(splat(x[1]) - y1) * splat(weights[1])
    return (a * second + b * first) / (first * second)


cdef double sum_pair(Tag* tag, Formula formula, RuleWork* work, real* kind) noexcept nogil:
    """Terms are computed a vector of columns at a time, but added one by one, as in a tile."""
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), d = work.columns, f = 0, lane, s
    cdef const real* settings = <const real*>work.settings
    cdef const real* x = <const real*>work.x.values
    cdef const real* y = <const real*>work.y.values
    cdef batch[real] column[SETTINGS]
    cdef batch[real] terms[SUMS]
    cdef batch[real] chunk[SUMS]
    cdef batch[real] sums[SUMS]
    cdef real values[SUMS * LANES32]
    for s in range(SUMS):
        sums[s] = chunk[s] = splat(<real>0)
    while Tag is Canberra and not work.trusted and f + 2 <= d:
        chunk[0] = chunk[0] + two_fractions(x + f, settings + f, splat(y[f]), splat(y[f + 1]))
        f += 2
        if f % RULE_CHUNK == 0 or f == d:
            sums[0] = sums[0] + chunk[0]
            chunk[0] = splat(<real>0)
    while f < d:
        for s in range(SETTINGS):
            column[s] = load(settings + s * d + f)
        column_terms(
            tag, formula.rule, load_some(x + f, d - f), load_some(y + f, d - f), column, terms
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


cdef inline RuleWork pair_work(const void* settings, Py_ssize_t d, bint trusted) noexcept nogil:
    cdef RuleRow nothing = RuleRow(NULL, 0, 0)
    return RuleWork(nothing, nothing, settings, d, trusted, NULL, 0, 0, 0, 0, NULL)


@cython.final
@cython.internal
cdef class RulePairs(Pairs):
    cdef RuleWork work
    cdef void* buffers  # the converted query and data row
    cdef double* spare  # the same in float64, and their settings
    cdef Py_ssize_t query  # the position of `work.x`
    cdef bint at_risk  # a tile has found that the plain sum will not do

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
    cdef double value = NAN if pairs.at_risk else apply_rule(pairs.formula, &pairs.work, buffers)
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
