# A metric as the kernels see it: a row transform, a step per column, and a finish.
cimport cython

from nearwise._kernels.simd cimport VECTOR_BYTES, batch, fma, real, vabs, vmax, zip_hi, zip_lo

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
ctypedef struct Size:
    char tag

ctypedef fused Step:
    Square
    Absolute
    Largest
    Product
    Higher
    Size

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
    elif Step is Size:  # abs(x).sum()
        return total + vabs(x)
    else:  # (x * y).sum()
        return fma(x, y, total)


cdef inline batch[real] merge(Step* tag, batch[real] a, batch[real] b) noexcept nogil:
    """Join the totals of two sets of columns."""
    if Step is Largest:
        return vmax(a, b)
    else:
        return a + b


cdef inline batch[real] merge_halves(Step* tag, batch[real] a, batch[real] b) noexcept nogil:
    """Each vector's low half joined with its high half, the two taking lanes in turn."""
    return merge(tag, zip_lo(a, b), zip_hi(a, b))


cdef inline real merge_lanes(Step* tag, batch[real] totals) noexcept nogil:
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real)
    while lanes > 1:
        totals = merge_halves(tag, totals, totals)
        lanes //= 2
    return totals.get(0)


cdef inline batch[real] merge_each(Step* tag, batch[real]* totals) noexcept nogil:
    """Lane v is `merge_lanes` of totals[v], to the bit. It overwrites them."""
    cdef Py_ssize_t half = VECTOR_BYTES // sizeof(real) // 2, v
    while half:
        for v in range(half):
            totals[v] = merge_halves(tag, totals[v], totals[half + v])
        half //= 2
    return totals[0]


@cython.final
cdef class Formula:
    """distance = total of `step`, negated for products; then its root, or 1 more on unit rows.

    Parameters
    ----------
    linear : applied to the difference of the rows first.
    link, gain : applied to the distance between unit rows.
    blank : that distance, before the link, from a row of zeros.
    sphere : the rows are unit vectors, each followed in memory by its latitude, longitude and the
        latitude's cosine, in units of this many radians.
    rule, coefficient : these replace the step, which is then only what filters know of them.
    """
    cdef StepName step
    cdef readonly bint root, unit_rows
    cdef readonly bint signed_values  # distances can be negative
    cdef bint is_plain  # the total of the steps decides the distance
    cdef bint is_tanimoto
    cdef readonly LinearMap linear
    cdef Link link
    cdef double gain, blank
    cdef readonly double sphere
    cdef readonly Rule rule
    cdef readonly Coefficient coefficient

    def __init__(
        self, step="product", *, root=False, unit_rows=False, LinearMap linear=None, link=None,
        gain=1, blank=1, sphere=0, Rule rule=None, Coefficient coefficient=None
    ):
        self.step = STEPS[step]
        self.root = root
        self.unit_rows = unit_rows
        self.linear = linear
        self.link = LINKS[link]
        self.gain = gain
        self.blank = blank
        self.sphere = sphere
        self.rule = rule
        self.coefficient = coefficient
        self.is_plain = not unit_rows and linear is None and rule is None and coefficient is None
        self.is_tanimoto = rule is not None and rule.name == TANIMOTO
        self.signed_values = self.step == PRODUCT and self.is_plain

    @property
    def is_plain_metric(self):
        """Whether the distance or its root obeys the triangle inequality, and rounds little."""
        if self.rule is not None or self.coefficient is not None or self.link != NO_LINK:
            return False
        if self.step == PRODUCT:
            return self.unit_rows
        return self.linear is None or self.linear.matrix == NULL

    @property
    def step_name(self):
        return list(STEPS)[self.step]
