# A metric as the kernels see it: a row transform, a step per column, and a finish.
cimport cython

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
ctypedef struct Higher:
    char tag

ctypedef fused Step:
    Square
    Absolute
    Largest
    Product
    Higher

cdef enum StepName:
    SQUARE
    ABSOLUTE
    LARGEST
    PRODUCT
    HIGHER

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
    elif Step is Higher:  # maximum(x, y).sum()
        return total + vmax(x, y)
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
    """distance = total of `step`, negated for products; then its root, or 1 more on unit rows.

    With a `ratio` r, it is 1 - (2 - r) x.y / (x.x + y.y - r x.y): Tanimoto's for 1, Dice's for 0.
    """
    cdef StepName step
    cdef bint root, unit_rows, is_ratio, binary
    cdef double ratio
    cdef bint signed_values  # distances can be negative, and a row is not at 0 from itself

    def __init__(self, step, root, unit_rows, ratio, binary):
        self.binary = binary
        self.step = STEPS[step]
        self.root = root
        self.unit_rows = unit_rows
        self.is_ratio = ratio is not None
        self.ratio = ratio or 0
        self.signed_values = self.step == PRODUCT and not (unit_rows or self.is_ratio)
