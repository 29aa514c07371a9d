# Blocks of distances between strings, from RapidFuzz's own matrices. Those put many strings in one
# vector, so they beat any loop of pairs.
cimport cython
from libc.math cimport sqrt
from libc.string cimport memcpy
from libcpp.numeric cimport gcd

from nearwise._kernels.simd cimport LANES64

import numpy as np

cdef enum:
    STRING_BLOCK_WORK = 1 << 27  # some 10 ms
    STRING_BLOCK_SIDE = 512
    LEAST_SIDE_WORK = 20_000  # a shorter side leaves RapidFuzz's vectors part empty
    FEWEST_PAIRS = 64  # for a block to repay the call
    SHORT_PAIR_WORK = 400  # of some 20 letters


@cython.final
cdef class StringMeasure(Measure):
    """Rows are (start, stop) in `entries.letters`, and `row_entries` is the work of a pair.

    `fill(x, y, out=)` gives the distances between two lists of `entries.texts`.
    """
    cdef Scorer scorer
    cdef object fill
    cdef Py_ssize_t side  # of a block

    def __cinit__(self, formula, Rows queries, Rows data, single, scorer, fill):
        self.scorer = scorer
        self.fill = fill
        self.columns = max(queries.row_entries, data.row_entries)
        self.side = <Py_ssize_t>sqrt(<double>STRING_BLOCK_WORK / self.columns) + 1
        self.side = min(self.side, <Py_ssize_t>STRING_BLOCK_SIDE)

    cdef Pairs pairs(self, Worker worker):
        cdef StringPairs pairs = StringPairs.__new__(StringPairs)
        pairs.serve(self, worker)
        pairs.scorer = self.scorer
        pairs.query_letters = letters_of(self.queries)
        pairs.data_letters = letters_of(self.data)
        pairs.query = -1
        return pairs

    cdef Tiles tiles(self, Worker worker, Py_ssize_t query_rows, Py_ssize_t data_rows):
        cdef StringTiles tiles = StringTiles.__new__(StringTiles)
        cdef double[::1] block = np.empty(query_rows * data_rows + 1)
        tiles.pairs = self.pairs(worker)
        tiles.exact = True
        tiles.errors = worker.errors = []
        tiles.storage = block.base
        tiles.block = &block[0]
        return tiles

    cdef Py_ssize_t query_block_rows(self, Py_ssize_t threads) noexcept:
        return min(self.longest_side(self.data), <Py_ssize_t>DATA_BLOCK_ROWS)

    cdef Py_ssize_t data_block_rows(self, Py_ssize_t most) noexcept:
        return round_up(min(self.longest_side(self.queries), most, self.data.count), LANES64)

    cdef inline Py_ssize_t longest_side(self, Rows other) noexcept:
        return self.side * self.side // max(1, min(self.side, other.count))

    cdef Task matrix_task(self, Py_ssize_t threads) noexcept:
        """As near to a square as can be, since RapidFuzz reads both sides anew."""
        cdef Py_ssize_t n = self.queries.count, m = self.data.count
        cdef Py_ssize_t pairs = n * m // (1 if threads == 1 else 2 * threads)
        cdef Py_ssize_t least = LEAST_SIDE_WORK // self.columns + 4
        cdef Py_ssize_t side = max(<Py_ssize_t>sqrt(<double>pairs), least)
        cdef Py_ssize_t queries = min(side * side // min(side, m), self.query_block_rows(threads))
        cdef Py_ssize_t rows = min(side * side // min(side, n), self.longest_side(self.queries))
        cdef Py_ssize_t down = ceil_div(n, queries), across = ceil_div(m, rows)
        # The last round should leave no thread idle. But squares on a diagonal are half the work.
        if down * across > threads and self.queries is not self.data:
            if down > across:
                down = round_up(down, threads // gcd(threads, across))
            else:
                across = round_up(across, threads // gcd(threads, down))
        return Task(0, ceil_div(n, down), 0, ceil_div(m, across), 0)

    cdef bint too_thin(self, Py_ssize_t queries, Py_ssize_t rows) noexcept nogil:
        return queries <= 1 + (self.columns <= SHORT_PAIR_WORK) or queries * rows < FEWEST_PAIRS


cdef list texts_of(Rows rows, Py_ssize_t start, Py_ssize_t stop):
    cdef list texts = rows.entries.texts
    if rows.order == NULL:
        return texts[start:stop]
    return [texts[rows.order[position]] for position in range(start, stop)]


@cython.final
@cython.internal
cdef class StringTiles(Tiles):
    cdef double* block
    cdef object storage
    cdef list errors

    cdef void prepare_data(self) noexcept nogil:
        with gil:
            try:
                self.fill_block(<StringMeasure>self.pairs.measure)
            except BaseException as error:
                self.errors.append(error)
                self.pairs.fault[0] = RAISED

    cdef fill_block(self, StringMeasure measure):
        x = y = texts_of(measure.queries, self.i0, self.i1)  # one list halves RapidFuzz's work
        if measure.queries is not measure.data or self.i0 != self.j0 or self.i1 != self.j1:
            y = texts_of(measure.data, self.j0, self.j1)
        measure.fill(x, y, out=self.storage[: len(x) * len(y)].reshape(len(x), len(y)))

    cdef void compute(
        self, Py_ssize_t i, Py_ssize_t count, Py_ssize_t first, void* out, Py_ssize_t stride
    ) noexcept nogil:
        cdef Py_ssize_t q, rows = self.j1 - self.j0
        for q in range(count):
            memcpy(
                <double*>out + q * stride, self.block + (i + q - self.i0) * rows,
                rows * sizeof(double)
            )
