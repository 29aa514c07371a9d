# The binary metrics, as functions of how many columns are true in both rows, or in only one.
cimport cython
from libc.math cimport INFINITY, fabs, sqrt

from nearwise._kernels.simd cimport (
    LANES64, doubles, fma, load, select, splat, vmax, vmin, vsqrt, where
)

cdef enum Shape:
    FRACTION  # of two linear forms
    GEOMETRIC  # 1 - both / sqrt(size of x * size of y)
    SMALLER  # 1 - both / the smaller size
    YULE

SHAPES = {"fraction": FRACTION, "geometric": GEOMETRIC, "smaller": SMALLER, "yule": YULE}

cdef double ROUNDED_TOTAL = 2e-15  # what is left of a sum of weights, after taking them all away
cdef double OVERLAP_SLACK = 1e-9  # far above the rounding in a coefficient or a bound on one


cdef struct LinearForm:
    double both, only_x, only_y, constant


cdef struct Demand:
    # A qualifying pair has at least per_x * size of x + per_y * size of y + constant in both.
    double per_x, per_y, constant


@cython.final
cdef class Coefficient:
    """`top` and `bottom` multiply (both, only x, only y, 1). Two empty rows are at `empty`.

    Yule's has the number of columns as the constant of `bottom`.
    """
    cdef Shape shape
    cdef LinearForm top, bottom
    cdef double empty

    def __init__(self, shape, top=(0, 0, 0, 0), bottom=(0, 0, 0, 0), empty=0):
        self.shape = SHAPES[shape]
        self.top = LinearForm(top[0], top[1], top[2], top[3])
        self.bottom = LinearForm(bottom[0], bottom[1], bottom[2], bottom[3])
        self.empty = empty

    cdef inline doubles distances(
        self, doubles both, doubles only_x, doubles only_y
    ) noexcept nogil:
        cdef doubles zero = splat(<double>0), one = splat(<double>1), top, bottom
        if self.shape == FRACTION:
            return fraction(self.top, self.bottom, both, only_x, only_y)
        if self.shape == GEOMETRIC:
            bottom = vsqrt((both + only_x) * (both + only_y))
            top = bottom - both
        elif self.shape == SMALLER:
            top = vmin(only_x, only_y)
            bottom = both + top
        else:
            top = only_x * only_y
            bottom = splat(self.bottom.constant) - both - (only_x + only_y)  # in neither
            bottom = where(splat(self.bottom.constant * ROUNDED_TOTAL) < bottom, bottom)
            bottom = both * bottom + top
            return select(zero < top, (top + top) / bottom, zero)
        return select(
            zero < bottom, top / bottom, select(zero < only_x + only_y, one, splat(self.empty))
        )

    cdef inline doubles from_sizes(self, doubles both, doubles x, doubles y) noexcept nogil:
        return self.distances(both, x - both, y - both)

    cdef void from_all_sizes(
        self, const double* counts, double x, const double* y, Py_ssize_t count, double* out
    ) noexcept nogil:
        """Turn counts of shared columns into distances, in whole vectors."""
        cdef LinearForm top = self.top, bottom = self.bottom  # which then stay in registers
        cdef bint is_fraction = self.shape == FRACTION
        cdef doubles both, size
        cdef Py_ssize_t v
        for v in range(ceil_div(count, LANES64)):
            both = load(counts + v * LANES64)
            size = load(y + v * LANES64)
            if is_fraction:
                both = fraction(top, bottom, both, splat(x) - both, size - both)
            else:
                both = self.from_sizes(both, splat(x), size)
            both.store(out + v * LANES64)

    cdef Demand demand(self, double limit) noexcept nogil:
        """Solve top <= limit * bottom, with only_x = size of x - both, and likewise for y."""
        limit += OVERLAP_SLACK * (1 + fabs(limit))
        cdef double per_x = self.top.only_x - limit * self.bottom.only_x
        cdef double per_y = self.top.only_y - limit * self.bottom.only_y
        cdef double gain = per_x + per_y - (self.top.both - limit * self.bottom.both)
        if not (gain > 0 and per_x >= 0 and per_y >= 0) or (limit >= 1 and self.is_ratio()):
            return Demand(0, 0, -INFINITY)
        return Demand(
            per_x / gain, per_y / gain, (self.top.constant - limit * self.bottom.constant) / gain
        )

    @property
    def bounds_overlap(self):
        """Whether `least_overlap` holds."""
        return self.shape != YULE

    @property
    def bounds_cosine(self):
        """Whether postings can bound it."""
        return self.shape == FRACTION or self.shape == GEOMETRIC

    cdef inline bint is_ratio(self) noexcept nogil:
        """Whether rows that share nothing are at 1, unless both are empty."""
        return self.shape != YULE and self.bottom.constant == 0

    cdef inline double least_overlap(
        self, double limit, Demand demand, double x, double y
    ) noexcept nogil:
        """What a row of size `x` must share with one of size `y` or more to be within `limit`."""
        if self.shape == FRACTION:
            return demand.per_x * x + demand.per_y * y + demand.constant
        if limit >= 1:
            return 0
        return (1 - limit - OVERLAP_SLACK) * (sqrt(x * y) if self.shape == GEOMETRIC else min(x, y))


cdef inline doubles evaluate(
    LinearForm form, doubles both, doubles only_x, doubles only_y
) noexcept nogil:
    """In an order that gives a symmetric form the same bits both ways round."""
    return (splat(form.only_x) * only_x + splat(form.only_y) * only_y) + fma(
        splat(form.both), both, splat(form.constant)
    )


cdef inline doubles fraction(
    LinearForm top, LinearForm bottom, doubles both, doubles only_x, doubles only_y
) noexcept nogil:
    """0/0 is 1 if the rows differ at all, and otherwise 0."""
    cdef doubles zero = splat(<double>0), whole = evaluate(bottom, both, only_x, only_y)
    cdef doubles value = vmax(evaluate(top, both, only_x, only_y), zero) / whole
    if (whole <= zero).mask():
        return select(zero < whole, value, where(zero < only_x + only_y, splat(<double>1)))
    return value
