# One worker's exact distances between dense rows: one at a time, or a vector of rows together.
cimport cython
from libc.math cimport INFINITY, NAN, isnan

from nearwise._kernels.simd cimport (
    LANES32, VECTOR_BYTES, batch, load, real, select, splat, vabs, vsqrt
)

ctypedef fused Summed:  # the steps whose total shows a value that is not finite
    Square
    Absolute
    Product


@cython.final
@cython.internal
@cython.no_gc
cdef class DensePairs(Pairs):
    cdef Py_ssize_t columns
    cdef void* buffers  # the converted query and data row, and spare rows
    cdef void* staged  # a vector of converted rows, if they are short
    cdef Py_ssize_t query  # the position that the next two fields describe
    cdef const void* query_row
    cdef double query_squares

    @staticmethod
    cdef DensePairs create(Measure measure, Worker worker):
        cdef DensePairs self = DensePairs.__new__(DensePairs)
        self.serve(measure, worker)
        self.columns = measure.columns
        cdef Py_ssize_t row_bytes = measure.columns * measure.precision.size
        if self.formula.linear is None:
            self.buffers = self.allocate(4 * row_bytes + CHAIN_VECTORS * LANES32 * VECTOR_BYTES)
            self.staged = <char*>self.buffers + 4 * row_bytes
        else:
            self.buffers = self.zeros(7 * row_bytes)
        self.query = -1
        self.likes_runs = True
        return self

    cdef double distance(self, Py_ssize_t query, Py_ssize_t position) noexcept nogil:
        if self.measure.precision.single:
            return distance_to_row(self, query, data_row(self, position, <float*>self.buffers))
        return distance_to_row(self, query, data_row(self, position, <double*>self.buffers))

    cdef void distances(self, Py_ssize_t query, Run run, void* out) noexcept nogil:
        if self.measure.precision.single:
            distances_to_run(self, query, run, <float*>out)
        else:
            distances_to_run(self, query, run, <double*>out)


cdef inline const real* data_row(
    DensePairs pairs, Py_ssize_t position, real* buffers
) noexcept nogil:
    return read_row(pairs.measure.data, position, buffers + pairs.columns)


cdef inline const real* query_row(DensePairs pairs, Py_ssize_t query, real* buffers) noexcept nogil:
    cdef const real* x = <const real*>pairs.query_row
    if query != pairs.query:
        x = read_row(pairs.measure.queries, query, buffers)
        pairs.query = query
        pairs.query_row = x
        if pairs.formula.unit_rows:
            pairs.query_squares = dot(x, x, pairs.columns)
    return x


cdef inline real distance_to_row(DensePairs pairs, Py_ssize_t query, const real* y) noexcept nogil:
    cdef Py_ssize_t d = pairs.columns
    cdef real* buffers = <real*>pairs.buffers
    cdef const real* x = query_row(pairs, query, buffers)
    cdef double distance
    if pairs.formula.linear is None:
        distance = dense_distance(pairs.formula, x, pairs.query_squares, y, d, buffers + 2 * d)
    else:
        distance = mapped_distance(pairs.formula, x, y, d, buffers + 2 * d)
    if isnan(distance) and not (all_finite(x, d) and all_finite(y, d)):
        pairs.fault[0] = BAD_VALUE
    return <real>distance


cdef void distances_to_run(DensePairs pairs, Py_ssize_t query, Run run, real* out) noexcept nogil:
    cdef StepName name = pairs.formula.step
    cdef bint by_vectors = (
        run.count > 2 and is_one_chain(pairs.columns, out) and name != LARGEST
        and pairs.formula.linear is None and pairs.formula.link == NO_LINK
    )
    cdef Py_ssize_t at
    if not by_vectors:
        for at in range(run.count):
            fetch_ahead(pairs.measure.data, run, at)
            out[at] = <real>pairs.distance(query, position_in(run, at))
    elif name == SQUARE:
        sum_run(<Square*>NULL, pairs, query, run, out)
    elif name == ABSOLUTE:
        sum_run(<Absolute*>NULL, pairs, query, run, out)
    else:
        sum_run(<Product*>NULL, pairs, query, run, out)


cdef inline void sum_run(
    Summed* tag, DensePairs pairs, Py_ssize_t query, Run run, real* out
) noexcept nogil:
    """The bits that `distance` gives, for a fraction of its branches and lane shuffles."""
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), d = pairs.columns, first = 0, used, at
    cdef const real* x = query_row(pairs, query, <real*>pairs.buffers)
    cdef real* staged = <real*>pairs.staged
    cdef bint in_place = has_type(pairs.measure.data, out)
    cdef const real* xs[LANES32]
    cdef const real* ys[LANES32]
    cdef batch[real] totals[LANES32]
    cdef batch[real] found
    cdef real values[LANES32]
    cdef real yy[LANES32]
    for at in range(lanes):
        xs[at] = x
    while first < run.count:
        used = min(lanes, run.count - first)
        for at in range(used if run.fetches else 0):
            fetch_ahead(pairs.measure.data, run, first + at)
        for at in range(lanes):  # the last row fills the vector
            ys[at] = <const real*>pairs.measure.data.address(
                position_in(run, first + min(at, used - 1))
            )
        for at in range(0 if in_place else used):
            convert_row(pairs.measure.data, <const char*>ys[at], staged + at * d)
        for at in range(0 if in_place else lanes):
            ys[at] = staged + min(at, used - 1) * d
        fold_chains(tag, &xs[0], &ys[0], lanes, d, totals)
        found = merge_each(tag, totals)
        if Summed is Product and pairs.formula.unit_rows:
            found.store(&values[0])
            fold_chains(tag, &ys[0], &ys[0], lanes, d, totals)
            merge_each(tag, totals).store(&yy[0])
            for at in range(lanes):
                values[at] = <real>safe_cosine(pairs.query_squares, values[at], yy[at], out)
            found = load(&values[0])
        else:
            found = safe_totals(tag, found, pairs.formula.root)
        found.store(out + first if used == lanes else &values[0])
        for at in range(used if used < lanes else 0):
            out[first + at] = values[at]
        for at in range(used if (found != found).mask() else 0):
            if isnan(out[first + at]):
                out[first + at] = <real>pairs.distance(query, position_in(run, first + at))
        first += lanes


cdef inline double safe_cosine(double xx, double xy, double yy, real* kind) noexcept nogil:
    if squares_are_safe(xx, kind) and squares_are_safe(yy, kind):
        return far_cosine(xx, xy, yy)
    return NAN


cdef inline batch[real] safe_totals(Summed* tag, batch[real] totals, bint root) noexcept nogil:
    """Distances, or NaN where a total may be out of range."""
    cdef double least = precision_of(<real*>NULL).safe_sum
    cdef batch[real] unsafe = splat(<real>NAN)
    if Summed is Square:
        totals = select(splat(<real>least) <= totals, vsqrt(totals) if root else totals, unsafe)
    elif Summed is Product:
        totals = splat(<real>0) - totals
    return select(vabs(totals) < splat(<real>INFINITY), totals, unsafe)
