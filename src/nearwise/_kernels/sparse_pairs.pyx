# The distance of one pair of sparse rows.
#
# The commonest metrics are a function of the rows' overlap, a sum over their shared
# columns, and of one size per row. Overlaps are summed in double precision in column order, so
# merging, scattering and looking up all give the same bits. Where that function would lose
# digits, and for the other metrics, the dense routine takes the columns that either row occupies.
cimport cython
from libc.math cimport INFINITY, NAN, fabs, isnan
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint64_t

from nearwise._kernels.simd cimport (
    LANES32, batch_bool, doubles, load_words, lowest_bit, select, splat, vlog, vmax, vsqrt, words
)

cdef enum:
    SAFE_DRIFT = 80  # terms in an overlap of mass 1 that stay within 1e-14

cdef double NEAR_DUPLICATE = 2.0 ** -20  # closer pairs are recomputed, to keep their digits


cdef doubles linked_overlaps(Formula formula, doubles cosines) noexcept nogil:
    cdef doubles values = splat(<double>1) - cosines, unknown = splat(<double>NAN)
    cdef batch_bool[double] safe = splat(safe_from(ARC, False)) < values
    if formula.link == MINUS_LOG:
        return select(safe, splat(<double>0) - vlog(cosines), unknown)
    safe = safe & (values < splat(safe_below(formula.link, False)))
    return select(safe, linked(formula.link, formula.gain, values), unknown)


cdef enum OverlapForm:
    COSINE_FORM
    DOT_FORM
    GAP_FORM  # cityblock and the Euclidean ones
    OTHER_FORM


cdef inline OverlapForm overlap_form(Formula formula) noexcept nogil:
    if formula.coefficient is not None or formula.is_tanimoto or formula.link != NO_LINK:
        return OTHER_FORM
    if formula.step == PRODUCT:
        return COSINE_FORM if formula.unit_rows else DOT_FORM
    return OTHER_FORM if formula.step == LARGEST else GAP_FORM


cdef inline double drift_of(Py_ssize_t terms, bint single) noexcept nogil:
    """A running sum of n terms is off by at most n / 2 epsilons of its mass (docs/bounds.md)."""
    return (terms + 8) * (2.0 ** -24 if single else 1.0)


cdef inline doubles from_overlaps(
    OverlapForm form, Formula formula, doubles overlaps, doubles masses, doubles a, doubles b,
    double drift
) noexcept nogil:
    """Distances between rows of sizes a and b, or NaN if at risk.

    A mass is the sum of the sizes of an overlap's terms. It matters only where `needs_mass` says.
    """
    cdef doubles zero = splat(<double>0), one = splat(<double>1), unknown = splat(<double>NAN)
    cdef doubles values
    cdef batch_bool[double] safe
    if form == DOT_FORM:
        return zero - overlaps * (a * b) if drift <= 100 * SAFE_DRIFT else unknown
    if form == COSINE_FORM:
        values = one - vmax(overlaps * (a * b), zero - one)
        safe = is_safe_cosine(masses * (a * b), drift) & (splat(NEAR_DUPLICATE) < values)
        return select(safe, values, unknown)
    if form == GAP_FORM:
        values = (a + b) - (overlaps + overlaps)
        safe = (a + b) * splat(drift / (100 * SAFE_DRIFT)) <= values
        return select(safe, vsqrt(values) if formula.root else values, unknown)
    return from_other_overlaps(formula, overlaps, masses, a, b, drift)


cdef inline batch_bool[double] is_safe_cosine(doubles masses, double drift) noexcept nogil:
    return masses * splat(drift) <= splat(<double>SAFE_DRIFT)


cdef inline doubles from_other_overlaps(
    Formula formula, doubles overlaps, doubles masses, doubles a, doubles b, double drift
) noexcept nogil:
    cdef doubles zero = splat(<double>0), unknown = splat(<double>NAN), values, whole
    cdef batch_bool[double] safe
    if formula.coefficient is not None:
        return formula.coefficient.from_sizes(overlaps, a, b)
    if formula.step == LARGEST:
        return select(overlaps == zero, vmax(a, b), unknown)
    if formula.unit_rows:
        safe = is_safe_cosine(masses * (a * b), drift)
        return select(safe, linked_overlaps(formula, overlaps * (a * b)), unknown)
    whole = (a + b) - overlaps  # tanimoto's
    values = select(whole <= zero, zero, ((a + b) - (overlaps + overlaps)) / whole)
    safe = masses * splat(2 * drift) <= whole * splat(<double>SAFE_DRIFT)
    return select(safe & (splat(NEAR_DUPLICATE) <= values), values, unknown)


cdef struct RowMerge:
    const Span* x
    const Span* y
    Py_ssize_t i, j  # their next entries
    double overlap, mass


@cython.final
@cython.internal
cdef class SparsePairs(Pairs):
    cdef EntryArrays queries, data
    cdef Growing gathered
    cdef Py_ssize_t* unclocked  # the worker's

    @staticmethod
    cdef SparsePairs create(Measure measure, Worker worker):
        cdef SparsePairs self = SparsePairs.__new__(SparsePairs)
        self.serve(measure, worker)
        self.queries = (<Entries?>measure.queries.entries).under(measure.formula)
        self.data = (<Entries?>measure.data.entries).under(measure.formula)
        self.gathered = Growing()
        self.unclocked = &worker.unclocked
        return self

    cdef double distance(self, Py_ssize_t query, Py_ssize_t position) noexcept nogil:
        cdef const Span* x = span_at(self.measure.queries, query)
        cdef const Span* y = span_at(self.measure.data, position)
        if not follows_from_overlap(self.formula):
            return self.rounded(self.on_occupied_columns(x, y))
        cdef RowMerge merge = RowMerge(x, y, x.start, y.start, 0, 0)
        cdef int64_t left, right
        if not (self.queries.wide or self.data.wide):
            self.merge_vectors(&merge)
        while merge.i < x.stop and merge.j < y.stop:
            left = column_at(&self.queries, merge.i)
            right = column_at(&self.data, merge.j)
            if left == right:
                self.add_shared(&merge, merge.i, merge.j)
            merge.i += left <= right
            merge.j += right <= left
        return self.finish(x, y, merge.overlap, merge.mass)

    cdef inline void merge_vectors(self, RowMerge* merge) noexcept nogil:
        """Compare a vector of each row's columns, all with all, until either has less left."""
        cdef const int32_t* left = <const int32_t*>self.queries.columns
        cdef const int32_t* right = <const int32_t*>self.data.columns
        cdef Py_ssize_t i = merge.i, j = merge.j, lane
        cdef words columns
        cdef batch_bool[int32_t] shared
        cdef uint64_t hits
        cdef int32_t last_left, last_right
        while i + LANES32 <= merge.x.stop and j + LANES32 <= merge.y.stop:
            columns = load_words(left + i)
            shared = columns == words(right[j])
            for lane in range(1, LANES32):
                shared = shared | (columns == words(right[j + lane]))
            hits = shared.mask()
            while hits:
                lane = lowest_bit(hits)
                hits &= hits - 1
                shared = load_words(right + j) == words(left[i + lane])
                self.add_shared(merge, i + lane, j + lowest_bit(shared.mask()))
            last_left = left[i + LANES32 - 1]
            last_right = right[j + LANES32 - 1]
            i += LANES32 * (last_left <= last_right)
            j += LANES32 * (last_right <= last_left)
        merge.i = i
        merge.j = j

    cdef inline void add_shared(self, RowMerge* merge, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
        cdef double term = overlap_term(
            self.data.step, operand_at(&self.queries, merge.x, i),
            operand_at(&self.data, merge.y, j)
        )
        merge.overlap += term
        merge.mass += fabs(term)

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
        cdef Py_ssize_t terms = min(x.stop - x.start, y.stop - y.start)
        cdef double value = from_overlaps(
            overlap_form(self.formula), self.formula, splat(overlap), splat(mass), splat(x.size),
            splat(y.size), drift_of(terms, self.measure.precision.single)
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
        self.unclocked[0] += room  # workers count only on the shorter row's entries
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
