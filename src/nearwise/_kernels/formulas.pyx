# A metric as the kernels see it: a row transform, a step per column, and a finish.
cimport cython
from libc.float cimport DBL_EPSILON, DBL_MAX, DBL_MIN, FLT_EPSILON, FLT_MAX, FLT_MIN
from libc.math cimport INFINITY, fabs

from nearwise._kernels.simd cimport batch, fma, real, reduce_add, reduce_max, vabs, vmax

# Tag types pick a step at compile time.
ctypedef struct Square:
    char tag
ctypedef struct Absolute:
    char tag
ctypedef struct Largest:
    char tag
ctypedef struct Product:
    char tag

ctypedef fused Step:
    Square
    Absolute
    Largest
    Product

cdef enum StepName:
    SQUARE
    ABSOLUTE
    LARGEST
    PRODUCT

STEPS = {"square": SQUARE, "absolute": ABSOLUTE, "largest": LARGEST, "product": PRODUCT}


cdef inline batch[real] step(
    Step* tag, batch[real] total, batch[real] x, batch[real] y
) noexcept nogil:
    """Take one more column into `total`, which starts at 0. Two zeros must change nothing."""
    if Step is Square:  # ((x - y) ** 2).sum()
        return fma(x - y, x - y, total)
    elif Step is Absolute:  # abs(x - y).sum()
        return total + vabs(x - y)
    elif Step is Largest:  # abs(x - y).max()
        return vmax(total, vabs(x - y))
    else:  # (x * y).sum()
        return fma(x, y, total)


cdef inline batch[real] merge(Step* tag, batch[real] a, batch[real] b) noexcept nogil:
    """Join the totals of two sets of columns."""
    if Step is Largest:
        return vmax(a, b)
    else:
        return a + b


cdef inline real merge_lanes(Step* tag, batch[real] totals) noexcept nogil:
    if Step is Largest:
        return reduce_max(totals)
    else:
        return reduce_add(totals)


@cython.final
cdef class Formula:
    """distance = total of `step`, negated for products; then its root, or 1 more on unit rows."""
    cdef StepName step
    cdef bint root, unit_rows
    cdef bint signed_values  # distances can be negative, and a row is not at 0 from itself

    def __init__(self, step, root, unit_rows):
        self.step = STEPS[step]
        self.root = root
        self.unit_rows = unit_rows
        self.signed_values = self.step == PRODUCT and not unit_rows


cdef struct Precision:
    bint single
    Py_ssize_t size
    double epsilon, smallest, largest
    double safe_sum  # a sum of squares this large lost nothing that matters to underflow

cdef Precision FLOAT32 = Precision(True, 4, FLT_EPSILON, FLT_MIN, FLT_MAX, 2.0 ** -100)
cdef Precision FLOAT64 = Precision(False, 8, DBL_EPSILON, DBL_MIN, DBL_MAX, 2.0 ** -960)

cdef enum:
    # Filters allow for these errors, in epsilons. docs/bounds.md derives them.
    RELATIVE_SLACK = 512  # of a computed distance
    COSINE_ERROR = 128  # of 1 - cos, absolutely
    UNIT_ROW_SLACK = 64  # of the chord between two rows, from scaling them to length 1


@cython.final
cdef class Measure:
    """A formula between two sets of rows, and the arithmetic to use.

    `by_products` makes tiles use dot products where the formula allows both forms. Euclidean
    tiles then subtract `centre`, a one-row array of the arithmetic's type.
    """
    cdef Formula formula
    cdef Rows queries, data, centre
    cdef Py_ssize_t columns
    cdef Precision precision
    cdef bint by_products

    def __cinit__(self, Formula formula, Rows queries, Rows data, bint single,
                  bint by_products=False, Rows centre=None):
        self.formula = formula
        self.queries = queries
        self.data = data
        self.centre = centre
        self.columns = data.columns
        self.precision = FLOAT32 if single else FLOAT64
        self.by_products = by_products

    cdef inline double loosen(self, double limit) noexcept nogil:
        """No pair whose reported key is at most `limit` has a true or filtered key above this."""
        cdef double slack = RELATIVE_SLACK * self.precision.epsilon * (1 + (self.columns >> 17))
        limit = max(limit, -self.precision.largest)
        if self.formula.unit_rows:  # 1 - cos, which is used from 1/64 up, has an absolute error
            limit += min(fabs(limit) * 64, 1.0) * COSINE_ERROR * self.precision.epsilon
        limit = limit + fabs(limit) * slack + self.precision.smallest
        return limit if limit < self.precision.largest else INFINITY
