# The user's rows, read where they lie and converted one at a time.
cimport cython
from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
)

from nearwise._kernels.simd cimport (
    LANES64, batch, bits64, from_bits64, load, prefetch, real, splat
)

cdef enum:
    FETCH_AHEAD = 8  # rows
    CACHED_BYTES = 1 << 20  # fewer need no fetching
    PREFETCH_BYTES = 2048  # so many are worth fetching ahead; the processor streams a longer row

ctypedef fused stored:
    float
    double
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef inline void convert(const stored* row, Py_ssize_t count, real* out) noexcept nogil:
    cdef Py_ssize_t f
    for f in range(count):
        out[f] = <real>row[f]


cdef inline void convert_longs(const int64_t* row, Py_ssize_t count, double* out) noexcept nogil:
    """As `convert`. Few processors have that for vectors, so each half is put in a mantissa."""
    cdef batch[uint64_t] low_half = batch[uint64_t](0xFFFFFFFF), value
    cdef batch[uint64_t] low_exponent = bits64(splat(2.0 ** 52))
    cdef batch[uint64_t] high_exponent = bits64(splat(2.0 ** 84 + 2.0 ** 63))  # and flips the sign
    cdef Py_ssize_t whole = count - count % LANES64, v
    for v in range(count // LANES64):
        value = bits64(load(<const double*>row + v * LANES64))
        (
            from_bits64(value >> 32 ^ high_exponent) - splat(2.0 ** 84 + 2.0 ** 63 + 2.0 ** 52)
            + from_bits64(value & low_half | low_exponent)
        ).store(out + v * LANES64)
    convert(row + whole, count - whole, out + whole)


@cython.final
@cython.no_gc
cdef class Rows:
    """A 2-D array whose rows are contiguous, aligned and in native byte order.

    Kernels count in positions: position p is row `order[p]`, or row p without an order.
    Results name a row by its id, which is its row number plus `first_id`. In each group of a
    search's data, ids rise with position.
    Sparse rows are spans of their `entries`, about `row_entries` long.
    """
    # A bare buffer, as a memoryview would cost a tiny call a fifth of its time.
    cdef Py_buffer view
    cdef readonly Py_ssize_t count, columns
    cdef Py_ssize_t stride
    cdef char kind  # the buffer protocol's type code
    cdef const int64_t* order
    cdef readonly object array, row_numbers, entries
    cdef Py_ssize_t row_entries
    cdef int64_t first_id

    def __cinit__(self, array, order=None, int64_t first_id=0, entries=None,
                  Py_ssize_t row_entries=0):
        cdef const int64_t[::1] rows
        PyObject_GetBuffer(array, &self.view, PyBUF_RECORDS_RO)
        self.count = self.view.shape[0]
        self.columns = self.view.shape[1]
        self.stride = self.view.strides[0]
        self.kind = self.view.format[0] if self.view.format[1] == 0 else self.view.format[1]
        self.first_id = first_id
        self.array = array
        self.entries = entries
        self.row_entries = row_entries
        if order is not None:
            rows = self.row_numbers = order
            self.order = &rows[0] if rows.shape[0] else NULL
            self.count = rows.shape[0]

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    cdef inline bint is_readable(self) noexcept:
        cdef Py_ssize_t size = self.view.itemsize
        return self.view.strides[1] == size and (<size_t>self.view.buf | self.stride) % size == 0

    cdef inline int64_t row_number(self, Py_ssize_t position) noexcept nogil:
        return position if self.order == NULL else self.order[position]

    cdef inline int64_t id(self, Py_ssize_t position) noexcept nogil:
        return self.first_id + self.row_number(position)

    cdef inline const char* address(self, Py_ssize_t position) noexcept nogil:
        return <const char*>self.view.buf + self.row_number(position) * self.stride

    cdef inline void fetch(self, Py_ssize_t position) noexcept nogil:
        cdef const char* row = self.address(position)
        cdef Py_ssize_t line, size = min(self.columns * self.view.itemsize, 2 * PREFETCH_BYTES)
        for line in range(size // CACHE_LINE + 1):
            prefetch(row + line * CACHE_LINE)
        prefetch(row + size - 1)


cdef struct Run:
    # Some positions: those listed, or else `count` from `start` on.
    const int32_t* listed
    Py_ssize_t start, count
    bint fetches  # the processor would not foresee the rows by itself


cdef inline Run run_of(
    Rows rows, const int32_t* listed, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef bint fetches = (
        (listed != NULL or rows.order != NULL or rows.stride >= 4 * CACHE_LINE)
        and rows.stride <= PREFETCH_BYTES and rows.view.len > CACHED_BYTES
    )
    return Run(listed, start, stop - start, fetches)


cdef inline Py_ssize_t position_in(Run run, Py_ssize_t at) noexcept nogil:
    return run.start + at if run.listed == NULL else run.listed[run.start + at]


cdef inline void fetch_ahead(Rows rows, Run run, Py_ssize_t at) noexcept nogil:
    if run.fetches and at + FETCH_AHEAD < run.count:
        rows.fetch(position_in(run, at + FETCH_AHEAD))


cdef inline bint has_type(Rows rows, const real* kind) noexcept nogil:
    return rows.kind == (c"f" if sizeof(real) == 4 else c"d")


cdef inline bint is_one_run(Rows rows, const real* kind) noexcept nogil:
    """Whether the positions' values follow one another in memory, and have this type."""
    return (
        has_type(rows, kind) and rows.order == NULL
        and rows.stride == rows.columns * <Py_ssize_t>sizeof(real)
    )


cdef inline const real* read_row(Rows rows, Py_ssize_t position, real* buffer) noexcept nogil:
    """The row itself if it has the wanted type, otherwise its copy in `buffer`."""
    if has_type(rows, buffer):
        return <const real*>rows.address(position)
    convert_row(rows, rows.address(position), buffer)
    return buffer


cdef void convert_row(Rows rows, const char* row, real* out) noexcept nogil:
    cdef Py_ssize_t size = rows.view.itemsize, count = rows.columns
    cdef bint has_sign = rows.kind >= c"a"  # lower-case codes are signed
    if rows.kind == c"f":
        convert(<const float*>row, count, out)
    elif real is double:  # float32 arithmetic only ever meets float32 rows
        if rows.kind == c"d":
            convert(<const double*>row, count, out)
        elif size == 1 and has_sign:
            convert(<const int8_t*>row, count, out)
        elif size == 1:
            convert(<const uint8_t*>row, count, out)
        elif size == 2 and has_sign:
            convert(<const int16_t*>row, count, out)
        elif size == 2:
            convert(<const uint16_t*>row, count, out)
        elif size == 4 and has_sign:
            convert(<const int32_t*>row, count, out)
        elif size == 4:
            convert(<const uint32_t*>row, count, out)
        elif has_sign:
            convert_longs(<const int64_t*>row, count, out)
        else:
            convert(<const uint64_t*>row, count, out)


cdef inline double get_real(const void* values, Py_ssize_t i, bint single) noexcept nogil:
    return (<const float*>values)[i] if single else (<const double*>values)[i]


cdef inline void set_real(void* values, Py_ssize_t i, double value, bint single) noexcept nogil:
    if single:
        (<float*>values)[i] = <float>value
    else:
        (<double*>values)[i] = value
