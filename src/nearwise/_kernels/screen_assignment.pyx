# The assignment step for many columns and centres, behind the 8-bit screen.
#
# Rows are coded once, as queries, and centres on every step. A row keeps an upper bound on the
# distance to its centre, and a lower bound for the others in each group of centres (as Yinyang
# k-means: Ding and others, 2015). Only groups whose bound fails are screened again.
#
# The screen's inequality (docs/bounds.md) holds for pairs within some t, so a distance is at least
# the lesser of t and the root of its low. Bounds are float32, and scaled as the codes are.
cimport cython
from libc.float cimport FLT_MAX
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int8_t, int32_t

from nearwise._kernels.simd cimport LANES32

import numpy as np

cdef enum:
    MOST_GROUPS = 64


cdef struct CodedRow:
    float gain, norm, error  # 2 s_x, |x| and e_x
    float squares  # infinite if the row has no code
    float upper


@cython.final
cdef class ScreenAssignment(Assignment):
    cdef Screen screen
    cdef bint coded
    cdef Py_ssize_t group_rows, groups
    cdef int32_t[:, ::1] codes, centre_codes
    cdef float[:, ::1] coded_rows, lowers
    cdef float[::1] drifts, group_drifts, terms, norms, scales
    cdef float error  # E
    cdef float least_rounding

    def __init__(self, Measure measure):
        Assignment.__init__(self, measure)
        cdef Py_ssize_t n = measure.queries.count, k = measure.data.count
        self.group_rows = round_up(ceil_div(k, MOST_GROUPS), SCREEN_ROWS)
        self.groups = ceil_div(k, self.group_rows)
        self.coded_rows = np.zeros((n, sizeof(CodedRow) // sizeof(float)), "f")
        self.lowers = np.zeros((n, round_up(self.groups, LANES32)), "f")
        np.asarray(self.lowers)[:, self.groups:] = INFINITY

    def regroup(self, Measure measure):
        """Take the centres in the order of this measure, which puts near ones together."""
        self.measure = measure
        self.nearest = np.argsort(measure.data.row_numbers).astype(np.int32)[self.labels]
        np.asarray(self.lowers)[:, :self.groups] = 0

    def update(self, Screen screen, drifts, Py_ssize_t threads):
        """`screen` codes the centres, always in one frame. Returns how many pairs it let through.

        `drifts`, float64, says how far each centre has moved since the last call.
        """
        if not self.coded:
            self.codes = np.empty(
                (self.measure.queries.count, round_up(screen.frame.words, LANES32)), np.int32
            )
        self.take_centres(screen)
        order = self.measure.data.row_numbers
        drifts = drifts if order is None else drifts[order]
        widened = np.zeros(self.lowers.shape[1] * self.group_rows, "f")
        with np.errstate(over="ignore"):
            widened[:len(drifts)] = np.minimum(
                drifts * screen.frame.scale * (1 + DRIFT_SLACK), FLT_MAX
            )
        self.drifts = widened
        self.group_drifts = widened.reshape(-1, self.group_rows).max(axis=1)
        refined = sum([(<ScreenAssigner>worker).refined for worker in self.assign(threads)])
        self.coded = True
        if order is not None:
            self.labels = order.astype(np.int32).take(self.nearest)
        return refined

    cdef void take_centres(self, Screen screen):
        cdef Py_ssize_t k = self.measure.data.count, centre
        cdef BlockBounds block
        cdef float squares
        self.screen = screen
        self.least_rounding = <float>(2 * screen.blur ** 2 / CODE_SLACK)
        self.terms, self.norms, self.scales = np.zeros((3, round_up(k, SCREEN_ROWS)), "f")
        self.terms[k:] = INFINITY
        self.centre_codes = np.zeros((k, self.codes.shape[1] + LANES32), np.int32)
        self.error = 0
        for centre in range(k):
            block = screen.blocks[centre // screen.block_rows]
            squares = screen.scale(centre)[SCREEN_ROWS]
            self.error = max(self.error, <float>block.error)
            self.scales[centre] = screen.scale(centre)[0]
            self.terms[centre] = -FLT_MAX  # some centre in the block has no code
            self.norms[centre] = 1e30
            if block.norm < INFINITY:
                self.terms[centre] = squares - self.rounding(squares)
                self.norms[centre] = sqrt(squares)
                self.unpack(centre)

    cdef void unpack(self, Py_ssize_t centre) noexcept:
        """Its code as a row, and after that what the queries' offset adds to a product."""
        cdef const int32_t* lane = self.screen.panel(centre) + centre % SCREEN_ROWS
        cdef int32_t* code = &self.centre_codes[centre, 0]
        cdef Py_ssize_t g
        cdef int32_t total = 0
        for g in range(self.screen.frame.words):
            code[g] = lane[(g + g // CHUNK_WORDS + 1) * SCREEN_ROWS]
        for g in range(4 * self.screen.frame.words):
            total += (<int8_t*>code)[g]
        code[self.codes.shape[1]] = QUERY_OFFSET * total

    cdef inline float rounding(self, float squares) noexcept nogil:
        """One row's share of the margin s (x + y)^2 + a (2 (x + y) + a), by 2 p q <= p^2 + q^2."""
        return <float>(3 * CODE_SLACK) * squares + self.least_rounding

    cdef Worker hire(self):
        cdef ScreenAssigner worker = ScreenAssigner.__new__(ScreenAssigner)
        cdef Py_ssize_t rows = ceil_div(SCREEN_BLOCK_BYTES, self.codes.strides[0])
        rows = min(rows, self.block_rows())
        worker.assignment = self
        worker.k = self.measure.data.count
        worker.block_rows = rows
        worker.scale = self.screen.frame.scale
        worker.pairs = self.measure.pairs(worker)
        worker.coder = Coder.create(self.screen.frame, self.measure, worker)
        worker.doubts = <Doubt*>worker.allocate(rows * sizeof(Doubt))
        worker.list_room = rows + 2 * SCREEN_QUERIES
        worker.lists = <Doubt**>worker.allocate(self.groups * worker.list_room * sizeof(Doubt*))
        return worker
