# Sparse rows: their entries, and the one size that a metric needs of each.
cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport NAN, copysign, fabs, sqrt
from libc.stdint cimport int32_t, int64_t

ctypedef fused column_number:
    int32_t
    int64_t


cdef struct Span:
    # One sparse row: its entries are sorted by column, and none is zero.
    int64_t start, stop
    double size  # see `row_size`


cdef struct EntryArrays:
    const void* columns
    const void* values
    Py_ssize_t width  # the matrix's number of columns
    bint wide, single  # 64-bit columns; float32 values
    StepName step  # these two are a formula's
    const double* factors  # by column, or NULL


@cython.final
cdef class Entries:
    """The columns (int32 or int64) and values (float32 or float64) that spans point into."""
    cdef EntryArrays arrays
    cdef Rows columns, values

    def __init__(self, columns, values, Py_ssize_t width):
        self.columns = Rows(columns[None])
        self.values = Rows(values[None])
        self.arrays = EntryArrays(
            self.columns.view.buf, self.values.view.buf, width, columns.itemsize == 8,
            values.itemsize == 4, PRODUCT, NULL
        )

    cdef EntryArrays under(self, Formula formula) noexcept:
        cdef EntryArrays arrays = self.arrays
        arrays.step = formula.step
        if formula.linear is not None:
            arrays.factors = formula.linear.factors
        return arrays

    def are_sorted(self, const int64_t[::1] starts):
        """Whether each row's columns rise."""
        cdef Py_ssize_t first = 0, count
        cdef bint rising = True
        while rising and first < starts.shape[0] - 1:
            count = min(starts.shape[0] - 1 - first, <Py_ssize_t>CHECK_ROWS)
            if self.arrays.wide:
                rising = rows_rise(<const int64_t*>self.arrays.columns, &starts[first], count)
            else:
                rising = rows_rise(<const int32_t*>self.arrays.columns, &starts[first], count)
            first += count
            PyErr_CheckSignals()
        return rising

    def fill_sizes(self, Formula formula, int64_t[:, ::1] spans):
        cdef EntryArrays entries = self.under(formula)
        cdef Py_ssize_t row
        cdef Span* span
        for row in range(spans.shape[0] if follows_from_overlap(formula) else 0):
            span = <Span*>&spans[row, 0]
            span.size = row_size(formula, &entries, span)
            if row % CHECK_ROWS == 0:
                PyErr_CheckSignals()


cdef bint rows_rise(const column_number* columns, const int64_t* starts, Py_ssize_t rows) noexcept:
    """Columns may fall only where a row starts. One loop over all the rows can use vectors."""
    cdef Py_ssize_t falls = 0, at, row
    for at in range(starts[0] + 1, starts[rows]):
        falls += columns[at] <= columns[at - 1]
    for row in range(1, rows):
        at = starts[row]
        if starts[0] < at < starts[row + 1]:
            falls -= columns[at] <= columns[at - 1]
    return falls == 0


cdef inline int64_t column_at(const EntryArrays* entries, Py_ssize_t at) noexcept nogil:
    if entries.wide:
        return (<const int64_t*>entries.columns)[at]
    return (<const int32_t*>entries.columns)[at]


cdef inline double value_at(const EntryArrays* entries, Py_ssize_t at) noexcept nogil:
    return get_real(entries.values, at, entries.single)


cdef inline double scaled_at(const EntryArrays* entries, Py_ssize_t at) noexcept nogil:
    if entries.factors == NULL:
        return value_at(entries, at)
    return value_at(entries, at) * entries.factors[column_at(entries, at)]


cdef inline const Span* span_at(Rows rows, Py_ssize_t position) noexcept nogil:
    return <const Span*>rows.address(position)


cpdef bint follows_from_overlap(Formula formula) noexcept nogil:
    return formula.rule is None or formula.is_tanimoto


cdef inline double operand_at(
    const EntryArrays* entries, const Span* span, Py_ssize_t at
) noexcept nogil:
    """What `overlap_term` takes. For chebyshev that is the sign, doubled at the row's peaks."""
    cdef double value = scaled_at(entries, at)
    if entries.step == LARGEST:
        return copysign(1.0 + (fabs(value) == span.size), value)
    return value


cdef inline double overlap_term(StepName step, double x, double y) noexcept nogil:
    """x y, or for cityblock (|x| + |y| - |x - y|) / 2. It is 0 if either is.

    Chebyshev's distance is the higher of the rows' peaks, unless a shared column holds a peak or
    opposite signs. Its term is positive for such a column, and otherwise 0.
    """
    if step == ABSOLUTE:
        return max(min(x, y), 0.0) - min(max(x, y), 0.0)
    if step == LARGEST:
        return x * y * (x * y - 1)
    return x * y


cdef inline double own_term(const EntryArrays* entries, Py_ssize_t at) noexcept nogil:
    cdef double value = scaled_at(entries, at)
    return fabs(value) if entries.step == ABSOLUTE else value * value


cdef inline double self_overlap(const EntryArrays* entries, const Span* span) noexcept nogil:
    """Kahan's sum, of four terms at a time since each of its steps waits for the last."""
    cdef Py_ssize_t at = span.start + (span.stop - span.start) % 4, first
    cdef double total = 0, excess = 0, term
    for first in range(span.start, at):
        total += own_term(entries, first)
    while at < span.stop:
        term = own_term(entries, at) + own_term(entries, at + 1)
        term = term + (own_term(entries, at + 2) + own_term(entries, at + 3)) - excess
        excess = ((total + term) - total) - term
        total += term
        at += 4
    return total


cdef inline bint is_weightless(const EntryArrays* entries, const Span* span) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(span.start, span.stop):
        if entries.factors == NULL or entries.factors[column_at(entries, at)] != 0:
            return False
    return True


cdef inline double row_size(
    Formula formula, const EntryArrays* entries, const Span* span
) noexcept nogil:
    """1 / length for cosine, 1 for dot, the peak for chebyshev, else the overlap with itself.

    NaN if the row is extreme.
    """
    cdef double size = 0
    cdef Py_ssize_t at
    if formula.coefficient is not None or span.start == span.stop:
        return span.stop - span.start
    if entries.step == LARGEST:
        for at in range(span.start, span.stop):
            size = max(size, fabs(scaled_at(entries, at)))
        return size
    size = self_overlap(entries, span)
    if not squares_are_safe(size, &size):
        return 0 if is_weightless(entries, span) else NAN
    if formula.unit_rows:
        return 1 / sqrt(size)
    return 1 if formula.signed_values else size
