# Rows as 8-bit codes, each with a certified bound on what the rounding lost (docs/bounds.md).
#
# A row is centred, scaled to sizes near 1 and cut into quarters. Word g of its code holds the
# g-th value of each quarter, so one 16-bit lane of a byte product sums two of the quarters.
cimport cython
from libc.math cimport INFINITY, isfinite, isnan, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memset

from nearwise._kernels.simd cimport (
    LANES32, floats, fma, load, nearbyint_as_int, real, reduce_add, reduce_max, splat, to_float,
    vabs, vmax, vmin, words
)

cdef enum:
    CHUNK_WORDS = 32  # summed in 16 bits, 64 products to a lane, before widening
    QUERY_OFFSET = 64  # makes query codes unsigned
    SIGN_BITS = -0x7F7F7F80  # 0x80 in each byte


cdef struct CodeRange:
    int offset  # added to each code
    double peak  # the largest code
    double norm  # of a lane's 64 values in a chunk; rounding adds at most sqrt(64) / 2 = 4

# By Cauchy-Schwarz a lane's sum is at most (152 + 4) * (206 + 4) = 32,760 in size: it may wrap on
# the way, but it ends exact. Two products, at most 2 * 127 * 127, never saturate.
cdef CodeRange QUERY_RANGE = CodeRange(QUERY_OFFSET, 63, 151.9)
cdef CodeRange DATA_RANGE = CodeRange(128, 127, 205.9)

cdef double CODE_SLACK = 2.0 ** -16  # covers all float32 rounding in the screen, relatively
cdef double NEGLIGIBLE = 1e-12  # a scaled row with no larger value is coded as zero
cdef double WILD = 1e14  # a scaled row with a larger value has no code, and is never skipped


cdef struct Code:
    # The scaled row is `scale * codes`, but for a remainder of norm at most `error`.
    double scale, error
    double squares  # of the scaled row
    double clipped  # the part of a cityblock error that lies outside the range of a byte
    bint wild
    bint blank  # a zero row, which cannot be given length 1


cdef struct Frame:
    # Scaled row = (row - centre) * scale.
    const float* centre32
    const double* centre64
    double scale
    Py_ssize_t columns, words
    bint unit_rows
    bint by_differences  # codes for cityblock: one step for all rows, and errors in the 1-norm


@cython.final
@cython.internal
cdef class Coder(Owner):
    """One worker's buffers. After `encode`, `codes` holds the row's words."""
    cdef Frame frame
    cdef LinearMap linear  # applied after centring
    cdef Fault* fault
    cdef bint single
    cdef Py_ssize_t padded  # words, in whole vectors
    cdef void* row
    cdef float* quarters
    cdef int32_t* codes

    @staticmethod
    cdef Coder create(Frame frame, Measure measure, Worker worker):
        cdef Coder self = Coder.__new__(Coder)
        self.frame = frame
        self.fault = &worker.fault
        self.single = measure.precision.single
        self.linear = measure.formula.linear
        self.padded = round_up(frame.words, LANES32)
        self.row = self.allocate(2 * frame.columns * sizeof(double))
        self.quarters = <float*>self.allocate(4 * self.padded * sizeof(float))
        self.codes = <int32_t*>self.allocate(self.padded * sizeof(int32_t))
        memset(self.quarters, 0, 4 * self.padded * sizeof(float))
        return self

    cdef Code encode(
        self, Rows rows, Py_ssize_t position, CodeRange* codes, bint centred
    ) noexcept nogil:
        if self.single:
            return encode_row(self, rows, position, codes, centred, self.frame.centre32)
        return encode_row(self, rows, position, codes, centred, self.frame.centre64)

    cdef double dot_centre(self, Rows rows, Py_ssize_t position) noexcept nogil:
        cdef Py_ssize_t d = rows.columns
        if self.single:
            return dot(read_row(rows, position, <float*>self.row), self.frame.centre32, d)
        return dot(read_row(rows, position, <double*>self.row), self.frame.centre64, d)


cdef Code encode_row(
    Coder coder, Rows rows, Py_ssize_t position, CodeRange* codes, bint centred, const real* centre
) noexcept nogil:
    cdef Py_ssize_t d = rows.columns, width = coder.frame.words, quarter, f, first
    cdef const real* row = read_row(rows, position, <real*>coder.row)
    cdef real scale = <real>coder.frame.scale, weight = centred
    cdef double length = 1
    cdef float* target
    if coder.frame.unit_rows:
        length = to_unit(row, d, <real*>coder.row)
        row = <real*>coder.row
    cdef const real* image = row
    if coder.linear is not None:
        map_difference(coder.linear, row, centre, d, <real*>coder.row + d)
        image = <real*>coder.row + d
        weight = 0
    for quarter in range(4):
        target = coder.quarters + quarter * coder.padded
        first = quarter * width
        for f in range(min(width, d - first)):
            target[f] = <float>((image[first + f] - weight * centre[first + f]) * scale)
    cdef Code code
    if coder.frame.by_differences:
        code = code_differences(coder)
    else:
        code = code_products(coder, codes)
    code.blank = length == 0
    if isnan(length) or (code.wild and not all_finite(row, d)):
        coder.fault[0] = BAD_VALUE
    return code


cdef Code code_products(Coder coder, CodeRange* codes) noexcept nogil:
    cdef Py_ssize_t padded = coder.padded, g, stop, quarter
    cdef const float* values = coder.quarters
    cdef floats zero = splat(<float>0), peaks = zero, low, high, a, b, c, e
    cdef double squares = 0, widest = 0, low_sum, high_sum
    g = 0
    while g < padded:
        stop = min(padded, g + CHUNK_WORDS)
        low = high = zero
        while g < stop:
            a = load(values + g)
            b = load(values + padded + g)
            c = load(values + 2 * padded + g)
            e = load(values + 3 * padded + g)
            low = low + fma(a, a, b * b)
            high = high + fma(c, c, e * e)
            peaks = vmax(peaks, vmax(vmax(vabs(a), vabs(b)), vmax(vabs(c), vabs(e))))
            g += LANES32
        low_sum = reduce_add(low)
        high_sum = reduce_add(high)
        squares += low_sum + high_sum
        widest = max(widest, low_sum, high_sum)
    cdef double peak = reduce_max(peaks)
    cdef bint wild = not (peak < WILD and isfinite(squares))
    if wild or peak < NEGLIGIBLE:
        memset(coder.codes, codes.offset, padded * sizeof(int32_t))
        return Code(0, 0, 0, 0, wild, False)

    cdef float gain = <float>min(codes.peak / peak, codes.norm / sqrt(widest))
    cdef double lost = 0, overlap = 0
    cdef floats losses, overlaps
    cdef words rounded, packed
    g = 0
    while g < padded:
        stop = min(padded, g + CHUNK_WORDS)
        losses = overlaps = zero
        while g < stop:
            packed = words(0)
            for quarter in range(4):
                a = load(values + quarter * padded + g) * splat(gain)
                rounded = nearbyint_as_int(a)
                b = to_float(rounded)
                overlaps = fma(a, b, overlaps)
                losses = fma(a - b, a - b, losses)
                packed = packed | ((rounded + words(codes.offset)) << <int>(8 * quarter))
            packed.store(coder.codes + g)
            g += LANES32
        lost += reduce_add(losses)
        overlap += reduce_add(overlaps)
    # This scale, not 1 / gain, leaves a remainder at right angles to the row.
    cdef double scale = squares * gain / overlap
    return Code(scale, scale * sqrt(lost) + CODE_SLACK * sqrt(squares), squares, 0, False, False)


cdef Code code_differences(Coder coder) noexcept nogil:
    cdef Py_ssize_t padded = coder.padded, g = 0, stop, quarter
    cdef floats lowest = splat(<float>-128), highest = splat(<float>127)
    cdef floats losses, value, inside, outside = splat(<float>0)
    cdef words rounded, packed
    cdef double lost = 0
    while g < padded:
        stop = min(padded, g + CHUNK_WORDS)
        losses = splat(<float>0)
        while g < stop:
            packed = words(0)
            for quarter in range(4):
                value = load(coder.quarters + quarter * padded + g)
                inside = vmin(vmax(value, lowest), highest)
                outside = outside + vabs(value - inside)
                rounded = nearbyint_as_int(inside)
                losses = losses + vabs(value - to_float(rounded))
                packed = packed | ((rounded + words(128)) << <int>(8 * quarter))
            packed.store(coder.codes + g)
            g += LANES32
        lost += reduce_add(losses)
    cdef double clipped = reduce_add(outside)
    if not lost < WILD:
        return Code(1, INFINITY, 0, 0, True, False)
    return Code(1, lost + CODE_SLACK * (lost + 128 * coder.frame.columns), 0, clipped, False, False)
