# Collectors that keep every distance: full, square, condensed and paired.
cimport cython
from cpython.buffer cimport PyBUF_RECORDS, PyBuffer_Release, PyObject_GetBuffer
from libc.string cimport memcpy

from nearwise._kernels.simd cimport real

import numpy as np

cdef object ndarray = np.ndarray, empty = np.empty, SINGLE = np.dtype("f"), DOUBLE = np.dtype("d")

cpdef enum:  # layouts
    RECTANGLE
    SQUARE_OF_SELF
    CONDENSED
    PAIRED

cdef enum:
    DATA_BLOCK_ROWS = 4096
    MIRROR_QUERIES = 48  # a mirrored strip then writes whole cache lines
    MIRROR_BLOCK_ROWS = 512
    MIRROR_ROW_BYTES = 256  # on shorter rows, computing an entry twice beats transposing it
    PAIRED_VALUES = 1 << 16  # in one task
    SMALL_WORK = 100_000  # column steps


@cython.final
@cython.internal
cdef class Output:
    """A float32 or float64 result array, with any strides."""
    cdef Py_buffer view
    cdef char* base
    cdef Py_ssize_t row_step, step  # in bytes
    cdef bint single

    @staticmethod
    cdef Output wrap(array):
        cdef Output self = Output.__new__(Output)
        PyObject_GetBuffer(array, &self.view, PyBUF_RECORDS)
        self.base = <char*>self.view.buf
        self.row_step = self.view.strides[0]
        self.step = self.view.strides[self.view.ndim - 1]
        self.single = self.view.itemsize == 4
        return self

    def __dealloc__(self):
        PyBuffer_Release(&self.view)


cdef inline void write_run(
    Output out, char* target, const real* values, Py_ssize_t stride, Py_ssize_t count
) noexcept nogil:
    """Write `count` values, `stride` apart, along a row of the output."""
    cdef Py_ssize_t j, step = out.step
    if stride == 1 and step == out.view.itemsize == sizeof(real):
        memcpy(target, values, count * sizeof(real))
    elif out.single:
        for j in range(count):
            (<float*>(target + j * step))[0] = <float>values[j * stride]
    else:
        for j in range(count):
            (<double*>(target + j * step))[0] = values[j * stride]


@cython.final
@cython.internal
@cython.no_gc
cdef class MatrixWorker(Worker):
    cdef Tiles tiles
    cdef Output out
    cdef int layout
    cdef bint by_pairs, zero_diagonal
    cdef bint upper  # only pairs with i <= j are computed
    cdef Py_ssize_t block_rows, strip_queries, strip_stride
    cdef Py_ssize_t start, query  # the current block of data, and its next strip
    cdef void* strip  # NULL where tiles can write straight to the output

    cdef bint advance(self) noexcept nogil:
        cdef Task task = self.task
        cdef Py_ssize_t count, covered
        if self.step == 0:
            self.start = max(task.j0, task.i0 if self.upper else 0)
            self.query = task.i0
            if self.start >= task.j1:
                return True
            self.tiles.load_queries(task.i0, task.i1, self.by_pairs)
        cdef Py_ssize_t stop = min(self.start + self.block_rows, task.j1)
        cdef Py_ssize_t last = min(task.i1, stop) if self.upper else task.i1
        if self.query == task.i0:
            self.tiles.load_data(self.start, stop)
        while self.query < last and self.fault == NO_FAULT:
            count = min(self.strip_queries, last - self.query)
            if self.tiles.pairs.measure.precision.single:
                write_strip(self, self.query, count, self.start, stop, <float*>self.strip)
            else:
                write_strip(self, self.query, count, self.start, stop, <double*>self.strip)
            covered = count * (stop - (max(self.query, self.start) if self.upper else self.start))
            self.pairs_done += covered * (2 if self.upper and self.layout == SQUARE_OF_SELF else 1)
            self.query += count
            if self.query < last and self.is_late():
                return False
        self.start = stop
        self.query = task.i0
        return stop == task.j1


cdef void write_strip(
    MatrixWorker worker, Py_ssize_t i0, Py_ssize_t count, Py_ssize_t start, Py_ssize_t stop,
    real* strip
) noexcept nogil:
    cdef Py_ssize_t row_step = worker.out.row_step, step = worker.out.step
    cdef Py_ssize_t stride = worker.strip_stride, q = 0, i, j
    cdef Py_ssize_t n = worker.tiles.pairs.measure.data.count
    cdef Py_ssize_t first = max(i0, start) if worker.upper else start
    cdef char* base = worker.out.base
    if worker.strip == NULL:
        strip = <real*>(base + i0 * row_step) + start
    while q < count:
        worker.tiles.fill(
            i0 + q, min(count - q, <Py_ssize_t>TILE_QUERIES), first, strip + q * stride, stride
        )
        q += TILE_QUERIES
    if worker.layout == SQUARE_OF_SELF and worker.zero_diagonal:
        for i in range(max(i0, start), min(i0 + count, stop)):
            strip[(i - i0) * stride + i - start] = 0  # even for a zero row under cosine
    if worker.strip == NULL:
        return
    for i in range(i0, i0 + count):
        if worker.layout == CONDENSED:
            j = max(i + 1, start)
            q = i * (2 * n - i - 3) // 2 + j - 1
            write_run(
                worker.out, base + q * step, strip + (i - i0) * stride + j - start, 1, stop - j
            )
        else:
            write_run(
                worker.out, base + i * row_step + first * step,
                strip + (i - i0) * stride + first - start, 1, stop - first
            )
    if worker.upper and worker.layout == SQUARE_OF_SELF:
        for j in range(first, stop):
            write_run(worker.out, base + j * row_step + i0 * step, strip + j - start, stride, count)


@cython.final
@cython.internal
cdef class PairedWorker(Worker):
    cdef Pairs pairs
    cdef Output out

    cdef bint advance(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.task.i0, self.task.i1):
            set_real(
                self.out.base + i * self.out.step, 0, self.pairs.distance(i, i), self.out.single
            )
        self.pairs_done += self.task.i1 - self.task.i0
        return True


cdef int fill_paired(Measure measure, Output out, Py_ssize_t threads, progress) except -1:
    cdef Schedule schedule = Schedule.__new__(Schedule)
    cdef PairedWorker worker
    cdef list workers = []
    schedule.add_range(measure.data.count, ceil_div(PAIRED_VALUES, measure.columns))
    for _ in range(schedule.crew(threads)):
        worker = PairedWorker.__new__(PairedWorker)
        worker.pairs = measure.pairs(worker)
        worker.out = out
        workers.append(worker)
    return schedule.run(workers, progress)


cpdef fill_matrix(Measure measure, int layout, array, Py_ssize_t threads, progress):
    """Fill `array`, which is not empty, with the measure's distances in the given layout."""
    cdef Output out = Output.wrap(array)
    if layout == PAIRED:
        fill_paired(measure, out, threads, progress)
        return
    cdef Py_ssize_t n = measure.queries.count, m = measure.data.count
    cdef Py_ssize_t size = measure.precision.size
    cdef bint mirror = layout == SQUARE_OF_SELF and measure.columns * size >= MIRROR_ROW_BYTES
    cdef bint upper = mirror or layout == CONDENSED
    cdef bint in_place = not upper and out.step == out.view.itemsize == size
    cdef bint by_pairs = measure.too_thin(n, m)
    cdef Py_ssize_t block_rows = measure.data_block_rows(
        <Py_ssize_t>MIRROR_BLOCK_ROWS if mirror else <Py_ssize_t>DATA_BLOCK_ROWS
    )
    cdef Task first = measure.matrix_task(threads)
    cdef Schedule schedule = Schedule.__new__(Schedule)
    schedule.add(Task(0, n, 0, m, 0), first.i1, first.j1)

    cdef MatrixWorker worker
    cdef list workers = []
    for _ in range(schedule.crew(threads)):
        worker = MatrixWorker.__new__(MatrixWorker)
        worker.tiles = measure.tiles(
            worker, 0 if by_pairs else first.i1, 0 if by_pairs else block_rows
        )
        worker.out = out
        worker.layout = layout
        worker.by_pairs = by_pairs
        worker.zero_diagonal = measure.formula.unit_rows and measure.formula.blank == 1
        worker.upper = upper
        worker.block_rows = block_rows
        worker.strip_queries = <Py_ssize_t>MIRROR_QUERIES if mirror else <Py_ssize_t>TILE_QUERIES
        if in_place:
            worker.strip_stride = out.row_step // size
        else:
            worker.strip_stride = block_rows + CACHE_LINE // size
            worker.strip = worker.allocate(worker.strip_queries * worker.strip_stride * size)
        workers.append(worker)
    schedule.run(workers, progress)


def small_matrix(dict formulas, metric, int layout, x, y):
    """The result for two small, plain float arrays with default options; otherwise None.

    The general path's checks would take longer than such a call's arithmetic.
    """
    cdef Formula formula = formulas.get(metric) if type(metric) is str else None
    if formula is None or type(x) is not ndarray or type(y) is not ndarray:
        return None
    dtype = x.dtype
    if not (dtype is y.dtype and (dtype is DOUBLE or dtype is SINGLE) and x.ndim == y.ndim == 2):
        return None
    cdef Rows queries = Rows.__new__(Rows, x), data = queries if y is x else Rows.__new__(Rows, y)
    cdef Py_ssize_t n = queries.count, m = data.count
    if not (
        n > 1 and m > 0 and queries.columns == data.columns > 0
        and <double>n * m * (data.columns + 8) < SMALL_WORK
        and queries.is_readable() and data.is_readable()
    ):
        return None
    out = empty(n * (n - 1) // 2, dtype) if layout == CONDENSED else empty((n, m), dtype)
    cdef Measure measure = DenseMeasure.__new__(
        DenseMeasure, formula, queries, data, dtype is SINGLE, formula.unit_rows
    )
    try:
        fill_matrix(measure, layout, out, 1, None)
    except BadValue:
        return None
    return out
