# The distance of one pair of sparse rows.
#
# The commonest metrics are a function of the rows' overlap, a sum over their shared
# columns, and of one size per row. Overlaps are summed in double precision in column order, so
# merging, scattering and looking up all give the same bits. Where that function would lose
# digits, and for the other metrics, the dense routine takes the columns that either row occupies.
cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, NAN, fabs, isnan, sqrt
from libc.stdint cimport INT64_MAX, int32_t, int64_t

from nearwise._kernels.simd cimport batch_bool, doubles, select, splat, vlog, vmax, vsqrt

cdef enum:
    SAFE_DRIFT = 80  # terms in an overlap of mass 1 that stay within 1e-14

cdef double NEAR_DUPLICATE = 2.0 ** -20  # closer pairs are recomputed, to keep their digits


cdef struct Span:
    # One sparse row: its entries are sorted by column, and none is zero.
    int64_t start, stop
    double size  # see `row_size`


cdef struct EntryArrays:
    const void* columns
    const void* values
    Py_ssize_t width  # the matrix's number of columns
    bint wide, single  # 64-bit columns; float32 values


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
            values.itemsize == 4
        )

    def are_tidy(self, const int64_t[::1] starts):
        """Whether each row's columns rise, and no value is zero."""
        cdef Py_ssize_t row, at
        cdef bint tidy = True
        for row in range(starts.shape[0] - 1):
            for at in range(starts[row], starts[row + 1]):
                tidy &= value_at(&self.arrays, at) != 0
                tidy &= at == starts[row] or (
                    column_at(&self.arrays, at - 1) < column_at(&self.arrays, at)
                )
            if not tidy:
                break
            if row % CHECK_ROWS == 0:
                PyErr_CheckSignals()
        return tidy

    def fill_sizes(self, Formula formula, int64_t[:, ::1] spans):
        cdef Py_ssize_t row
        cdef Span* span
        for row in range(spans.shape[0]):
            span = <Span*>&spans[row, 0]
            span.size = row_size(formula, &self.arrays, span)
            if row % CHECK_ROWS == 0:
                PyErr_CheckSignals()


cdef inline int64_t column_at(const EntryArrays* entries, Py_ssize_t at) noexcept nogil:
    if entries.wide:
        return (<const int64_t*>entries.columns)[at]
    return (<const int32_t*>entries.columns)[at]


cdef inline double value_at(const EntryArrays* entries, Py_ssize_t at) noexcept nogil:
    return get_real(entries.values, at, entries.single)


cdef inline const Span* span_at(Rows rows, Py_ssize_t position) noexcept nogil:
    return <const Span*>rows.address(position)


cdef inline double overlap_term(bint absolute, double x, double y) noexcept nogil:
    """x y, or for cityblock (|x| + |y| - |x - y|) / 2. It is 0 if either is."""
    if absolute:
        return max(min(x, y), 0.0) - min(max(x, y), 0.0)
    return x * y


cdef double self_overlap(
    bint absolute, const EntryArrays* entries, const Span* span
) noexcept nogil:
    cdef double total = 0, excess = 0, term, value
    cdef Py_ssize_t at
    for at in range(span.start, span.stop):  # Kahan's sum
        value = value_at(entries, at)
        term = overlap_term(absolute, value, value) - excess
        excess = ((total + term) - total) - term
        total += term
    return total


cdef double row_size(Formula formula, const EntryArrays* entries, const Span* span) noexcept nogil:
    """1 / length for cosine, 1 for dot, else the row's overlap with itself; NaN if extreme."""
    cdef double total = self_overlap(formula.step == ABSOLUTE, entries, span)
    if span.start == span.stop:
        return 0
    if not squares_are_safe(total, &total):
        return NAN
    if formula.unit_rows and formula.coefficient is None:
        return 1 / sqrt(total)
    return 1 if formula.signed_values else total


cpdef bint follows_from_overlap(Formula formula) noexcept nogil:
    if formula.rule is not None:
        return formula.is_tanimoto
    return formula.step != LARGEST and formula.linear is None


cdef doubles linked_overlaps(Formula formula, doubles cosines) noexcept nogil:
    cdef doubles values = splat(<double>1) - cosines, unknown = splat(<double>NAN)
    cdef batch_bool[double] safe = splat(safe_from(ARC, False)) < values
    if formula.link == MINUS_LOG:
        return select(safe, splat(<double>0) - vlog(cosines), unknown)
    safe = safe & (values < splat(safe_below(formula.link, False)))
    return select(safe, linked(formula.link, formula.gain, values), unknown)


cdef inline doubles from_overlaps(
    Formula formula, bint single, doubles overlaps, doubles masses, doubles a, doubles b,
    Py_ssize_t terms
) noexcept nogil:
    """Distances between rows of sizes a and b; NaN if at risk, given at most so many terms.

    A running sum of n terms is off by at most n / 2 epsilons of its mass, the sum of their sizes
    (docs/bounds.md). Masses matter only where `needs_mass` says so.
    """
    cdef doubles zero = splat(<double>0), one = splat(<double>1), unknown = splat(<double>NAN)
    cdef doubles values, whole
    cdef double drift = (terms + 8) * (2.0 ** -24 if single else 1.0)
    cdef batch_bool[double] safe
    if formula.coefficient is not None:
        return formula.coefficient.from_sizes(overlaps, a, b)
    if formula.signed_values:
        return zero - overlaps * (a * b) if drift <= 100 * SAFE_DRIFT else unknown
    if formula.unit_rows:
        values = one - vmax(overlaps * (a * b), zero - one)
        safe = masses * (a * b) * splat(drift) <= splat(<double>SAFE_DRIFT)
        if formula.link == NO_LINK:
            return select(safe & (splat(NEAR_DUPLICATE) < values), values, unknown)
        return select(safe, linked_overlaps(formula, overlaps * (a * b)), unknown)
    values = (a + b) - (overlaps + overlaps)
    if not formula.is_tanimoto:
        safe = (a + b) * splat(drift / (100 * SAFE_DRIFT)) <= values
        return select(safe, vsqrt(values) if formula.root else values, unknown)
    whole = (a + b) - overlaps
    values = select(whole <= zero, zero, values / whole)
    safe = masses * splat(2 * drift) <= whole * splat(<double>SAFE_DRIFT)
    return select(safe & (splat(NEAR_DUPLICATE) <= values), values, unknown)


@cython.final
@cython.internal
cdef class SparsePairs(Pairs):
    cdef EntryArrays queries, data
    cdef bint absolute
    cdef Growing gathered

    @staticmethod
    cdef SparsePairs create(Measure measure, Worker worker):
        cdef SparsePairs self = SparsePairs.__new__(SparsePairs)
        self.serve(measure, worker)
        self.queries = (<Entries?>measure.queries.entries).arrays
        self.data = (<Entries?>measure.data.entries).arrays
        self.absolute = measure.formula.step == ABSOLUTE
        self.gathered = Growing()
        return self

    cdef double distance(self, Py_ssize_t query, Py_ssize_t position) noexcept nogil:
        cdef const Span* x = span_at(self.measure.queries, query)
        cdef const Span* y = span_at(self.measure.data, position)
        cdef Py_ssize_t i = x.start, j = y.start
        cdef int64_t left, right
        cdef double overlap = 0, mass = 0, term
        if not follows_from_overlap(self.formula):
            return self.rounded(self.on_occupied_columns(x, y))
        while i < x.stop and j < y.stop:
            left = column_at(&self.queries, i)
            right = column_at(&self.data, j)
            if left == right:
                term = overlap_term(
                    self.absolute, value_at(&self.queries, i), value_at(&self.data, j)
                )
                overlap += term
                mass += fabs(term)
            i += left <= right
            j += right <= left
        return self.finish(x, y, overlap, mass)

    cdef inline bint needs_mass(self, const Span* x) noexcept nogil:
        return (
            self.formula.step == PRODUCT
            and not self.measure.precision.single
            and self.formula.coefficient is None
            and x.stop - x.start > SAFE_DRIFT // 2 - 10
        )

    cdef inline double finish(
        self, const Span* x, const Span* y, double overlap, double mass
    ) noexcept nogil:
        cdef double value = from_overlaps(
            self.formula, self.measure.precision.single, splat(overlap), splat(mass),
            splat(x.size), splat(y.size), min(x.stop - x.start, y.stop - y.start)
        ).get(0)
        return self.rounded(self.on_occupied_columns(x, y) if isnan(value) else value)

    cdef double on_occupied_columns(self, const Span* x, const Span* y) noexcept nogil:
        cdef Py_ssize_t i = x.start, j = y.start, room = x.stop - i + y.stop - j, d = 0
        cdef int64_t left, right
        cdef double* u = <double*>self.gathered.reserve(
            (4 * room + settings_length(room)) * sizeof(double), self.fault
        )
        if u == NULL:
            return INFINITY
        cdef double* v = u + room
        cdef int64_t* columns = <int64_t*>(v + room)
        while i < x.stop or j < y.stop:
            left = column_at(&self.queries, i) if i < x.stop else INT64_MAX
            right = column_at(&self.data, j) if j < y.stop else INT64_MAX
            u[d] = value_at(&self.queries, i) if left <= right else 0
            v[d] = value_at(&self.data, j) if right <= left else 0
            columns[d] = min(left, right)
            i += left <= right
            j += right <= left
            d += 1
        return self.gathered_distance(u, v, columns, d, v + 2 * room)

    cdef double gathered_distance(
        self, double* u, double* v, const int64_t* columns, Py_ssize_t d, double* spare
    ) noexcept nogil:
        cdef Py_ssize_t f
        if self.formula.rule is not None:
            for f in range(d):
                spare[WEIGHT * d + f] = self.formula.rule.setting(WEIGHT, columns[f])
                spare[FACTOR * d + f] = self.formula.rule.setting(FACTOR, columns[f])
            return careful_distance(self.formula, u, v, spare, d)
        for f in range(d if self.formula.linear is not None else 0):
            u[f] = scaled_gap(u[f], v[f], self.formula.linear.factors[columns[f]])
            v[f] = 0
            if u[f] == INFINITY:
                return INFINITY
        return dense_distance(self.formula, u, dot(u, u, d), v, d, spare)
