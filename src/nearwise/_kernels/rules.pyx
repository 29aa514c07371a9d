# Metrics that are a function of up to three weighted sums of per-column terms.
#
# A rule is a tag, a branch in `column_terms` and one in `finish_sums`, and a line in `apply_rule`.
cimport cython
from libc.math cimport INFINITY, M_LN2, NAN

from nearwise._kernels.simd cimport (
    batch, batch_bool, fnma, real, select, splat, vabs, vmax, vmin, vsqrt, where
)

ctypedef struct Canberra:
    char tag
ctypedef struct ChiSquare:
    char tag
ctypedef struct BrayCurtis:
    char tag
ctypedef struct Ruzicka:
    char tag
ctypedef struct Tanimoto:
    char tag
ctypedef struct Power:
    char tag
ctypedef struct HalfPowers:
    char tag
ctypedef struct Hamming:
    char tag
ctypedef struct Mismatch:
    char tag
ctypedef struct KnownSquares:
    char tag
ctypedef struct Mixture:
    char tag
ctypedef struct Bregman:
    char tag
ctypedef struct Counts:
    char tag
ctypedef struct Gower:
    char tag

ctypedef fused Tag:
    Canberra
    ChiSquare
    BrayCurtis
    Ruzicka
    Tanimoto
    Power
    HalfPowers
    Hamming
    Mismatch
    KnownSquares
    Mixture
    Bregman
    Counts
    Gower

cdef enum RuleName:
    CANBERRA
    CHI_SQUARE
    BRAY_CURTIS
    RUZICKA
    TANIMOTO
    POWER
    HAMMING
    MISMATCH
    KNOWN_SQUARES
    JENSEN_SHANNON
    KL
    ITAKURA_SAITO
    BREGMAN
    COUNTS
    GOWER

RULES = (
    "canberra chisquare braycurtis ruzicka tanimoto power hamming mismatch known_squares "
    "jensenshannon kl itakura_saito bregman counts gower"
).split()

cdef enum:  # a column's settings
    WEIGHT
    FACTOR  # on its difference
    CAP  # a Gower term is at most CAP - SLOPE * difference,
    SLOPE
    FLOOR  # and is used if the two values add up to more than this,
    UNIT  # and then counts as 1 / WEIGHT columns
    SETTINGS

cdef enum:
    SUMS = 3
    ROW_TERMS = 3  # what a divergence's row adds as a query, as data, and the size of that
    MOST_HALF_POWERS = 24


@cython.final
cdef class Rule:
    """`settings` has a row, or None for ones, for each of the settings above that it uses.

    A divergence's dense rows are followed by their gradient, unless it is Jensen-Shannon's, and
    then by their ROW_TERMS. `total` divides a Hamming count or a Jensen-Shannon sum, multiplies a
    mean of known squares, and is the least number of columns that a Gower pair must use.
    """
    cdef RuleName name
    cdef const double* settings[SETTINGS]
    cdef double power, total
    cdef int half_powers  # 2 * power, if multiplications and a root can make it
    cdef double lowest  # of the values that it takes
    cdef bint takes_missing, has_row_terms, has_gradient
    cdef readonly list arrays

    def __init__(self, name, settings=(), double power=1, double total=1):
        cdef const double[::1] values
        self.name = RULES.index(name)
        self.arrays = list(settings)
        for number, setting in enumerate(self.arrays):
            if setting is not None:
                values = setting
                self.settings[number] = &values[0]
        self.power = power
        self.total = total
        if 2 * power <= MOST_HALF_POWERS and 2 * power == <int>(2 * power):
            self.half_powers = <int>(2 * power)
        self.lowest = 0 if self.name in (CHI_SQUARE, RUZICKA, KL, ITAKURA_SAITO) else -INFINITY
        self.takes_missing = self.name in (KNOWN_SQUARES, GOWER)
        self.has_gradient = self.name in (KL, ITAKURA_SAITO, BREGMAN)
        self.has_row_terms = self.has_gradient or self.name == JENSEN_SHANNON

    cdef inline Py_ssize_t value_columns(self, Py_ssize_t stored) noexcept nogil:
        return (stored - ROW_TERMS * self.has_row_terms) // (1 + self.has_gradient)

    cdef inline double setting(self, Py_ssize_t number, Py_ssize_t column) noexcept nogil:
        return 1 if self.settings[number] == NULL else self.settings[number][column]


cdef inline int sums_of(Tag* tag) noexcept nogil:
    if Tag is Counts or Tag is Gower:
        return 3
    elif Tag is Canberra or Tag is ChiSquare or Tag is Power or Tag is HalfPowers:
        return 1
    elif Tag is Hamming or Tag is Mixture:
        return 1
    else:
        return 2


cdef inline void column_terms(
    Tag* tag, Rule rule, batch[real] x, batch[real] y, batch[real]* column, batch[real]* terms
) noexcept nogil:
    """Lane by lane, so that lanes may hold rows or columns. `column` has the SETTINGS."""
    cdef batch[real] zero = splat(<real>0), one = splat(<real>1), gap = vabs(x - y), size
    cdef batch_bool[real] used
    cdef int _
    if Tag is Canberra:
        size = vabs(x) + vabs(y)
        terms[0] = where(zero < size, gap / size)
    elif Tag is ChiSquare:
        terms[0] = where(zero < x + y, gap * (gap / (x + y)))
    elif Tag is BrayCurtis:
        terms[0] = gap
        terms[1] = vabs(x + y)
    elif Tag is Ruzicka:
        terms[0] = gap
        terms[1] = vmax(x, y)
    elif Tag is Tanimoto:
        terms[0] = (x - y) * (x - y)
        terms[1] = x * y
    elif Tag is Power:
        terms[0] = quick_power(gap * column[FACTOR], rule.power)
    elif Tag is HalfPowers:
        gap = gap * column[FACTOR]
        size = vsqrt(gap) if rule.half_powers & 1 else gap
        for _ in range((rule.half_powers - 1) // 2):
            size = size * gap
        terms[0] = size
    elif Tag is Hamming:
        terms[0] = where(x != y, one)
    elif Tag is Mismatch:
        terms[0] = where(x != y, one)
        terms[1] = where((x != zero) | (y != zero), one)
    elif Tag is KnownSquares:
        used = gap == gap
        gap = gap * column[FACTOR]
        terms[0] = where(used, gap * gap)
        terms[1] = where(used, one)
    elif Tag is Mixture:  # of halved rows, which have no zeros
        terms[0] = (x + y) * quick_log2(x + y)
    elif Tag is Bregman:  # y is a gradient, which can be infinite
        terms[0] = where(x != zero, x * y)
        terms[1] = vabs(terms[0])
    elif Tag is Counts:
        x = where(x != zero, one)
        y = where(y != zero, one)
        terms[0] = x * y
        terms[1] = x - terms[0]
        terms[2] = y - terms[0]
    else:
        used = column[FLOOR] < x + y
        gap = gap * column[FACTOR]
        terms[0] = where(used, vmin(gap, fnma(gap, column[SLOPE], column[CAP])))
        terms[1] = where(used, one)
        terms[2] = where(used, column[UNIT])


cdef inline batch[real] finish_sums(
    Tag* tag, Formula formula, batch[real]* sums, batch[real] row_terms, batch[real] bulks,
    bint trusted
) noexcept nogil:
    """Distances, with NaN where they are undefined or, unless `trusted`, may be inaccurate."""
    cdef batch[real] zero = splat(<real>0), endless = splat(<real>INFINITY), value, size
    cdef batch[real] top = sums[0]
    cdef batch[real] total = splat(<real>formula.rule.total)
    cdef double safe_sum = precision_of(<real*>NULL).safe_sum
    cdef batch_bool[real] safe = (splat(<real>safe_sum) <= top) & (top < endless)
    if Tag is Canberra or Tag is ChiSquare:
        value = top + row_terms
        safe = top < endless
    elif Tag is Hamming:
        value = top / total
        trusted = True
    elif Tag is BrayCurtis or Tag is Ruzicka or Tag is Mismatch:
        value = where(zero < top, top / sums[1]) + row_terms
        safe = splat(<real>safe_sum) <= top + sums[1]
    elif Tag is Counts:
        if real is double:
            value = formula.coefficient.distances(top, sums[1], sums[2])
        trusted = True
    elif Tag is Gower:
        value = select(total < sums[2], top / sums[1], splat(<real>NAN))
        trusted = True
    elif Tag is Tanimoto:
        value = where(zero < top, top / (top + sums[1])) + row_terms
    elif Tag is Power or Tag is HalfPowers:
        value = quick_power(top, 1 / formula.rule.power) + row_terms
        size = splat(<real>(1e12 if sizeof(real) == 4 else 1e200))  # beyond, logs cost digits
        safe = safe & (value < size) & (splat(<real>1) < value * size)
    elif Tag is KnownSquares:
        value = vsqrt(top / sums[1] * total)
        safe = (safe & (value < endless)) | (sums[1] == zero)
    elif Tag is Mixture:
        value = row_terms - top
        safe = bulks <= value * splat(<real>(256 if sizeof(real) == 4 else 8192))
        value = vsqrt(value * splat(<real>(M_LN2 / formula.rule.total)))
    else:
        value = row_terms - top
        safe = (bulks + sums[1]) * splat(<real>(1.0 / 1024)) + splat(<real>safe_sum) <= value
    return value if trusted else select(safe, value, splat(<real>NAN))
