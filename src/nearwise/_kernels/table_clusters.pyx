# ksummary's two steps, on Gower's rows: floats with NaN for what is missing, and categories that
# are numbered from 0, one nominal column after another.
cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, M_PI, cos, isnan, sin
from libc.stdint cimport int64_t, uint8_t

from nearwise._kernels.simd cimport LANES64, doubles, fma, load, splat

import numpy as np

cdef enum:
    SUMMARY_TASK_TERMS = 1 << 17


@cython.final
@cython.internal
cdef class SummaryAssigner(Worker):
    """Lanes hold clusters. A category stands for 1, whose term against a frequency is 1 - that."""
    cdef Formula formula
    cdef const double[:, ::1] rows, lines
    cdef const uint8_t[::1] nominal
    cdef int64_t[::1] labels
    cdef double[::1] distances
    cdef doubles* settings  # [column][SETTINGS]

    cdef bint advance(self) noexcept nogil:
        cdef Py_ssize_t row, block, lane, label
        cdef double found[LANES64]
        cdef double least
        for row in range(self.task.i0, self.task.i1):
            least, label = INFINITY, 0
            for block in range(self.lines.shape[1] // LANES64):
                self.measure(&self.rows[row, 0], block * LANES64).store(found)
                for lane in range(LANES64):
                    label = block * LANES64 + lane if found[lane] < least else label
                    least = found[lane] if found[lane] < least else least
            self.labels[row], self.distances[row] = label, least
        return True

    cdef inline doubles measure(self, const double* row, Py_ssize_t first) noexcept nogil:
        cdef Py_ssize_t d = self.rows.shape[1], f, s, line
        cdef doubles sums[SUMS]
        cdef doubles terms[SUMS]
        cdef doubles* column
        cdef double value
        for s in range(SUMS):
            sums[s] = splat(<double>0)
        for f in range(d):
            value, line, column = row[f], f, self.settings + f * SETTINGS
            if self.nominal[f] and not isnan(value):
                value, line = 1, d + <Py_ssize_t>value
            column_terms(
                <Gower*>NULL, self.formula.rule, load(&self.lines[line, first]), splat(value),
                column, terms
            )
            for s in range(SUMS):
                sums[s] = fma(column[<int>WEIGHT], terms[s], sums[s])
        return finish_sums(<Gower*>NULL, self.formula, sums, sums[0], sums[0], True)


def nearest_summaries(Formula formula, rows, nominal, means, frequencies, Py_ssize_t threads):
    """Each row's cluster and its distance, which is infinite if none is defined."""
    cdef Py_ssize_t n = len(rows), k = len(means), d = rows.shape[1], f, s
    lines = np.full((d + frequencies.shape[1], round_up(k, LANES64)), np.nan)
    lines[:d, :k], lines[d:, :k] = means.T, frequencies.T
    labels, distances = np.empty(n, np.int64), np.empty(n)
    cdef Schedule schedule = Schedule.__new__(Schedule)
    cdef SummaryAssigner worker
    cdef list workers = []
    schedule.add_range(n, ceil_div(SUMMARY_TASK_TERMS, k * d))
    for _ in range(schedule.crew(threads)):
        worker = SummaryAssigner.__new__(SummaryAssigner)
        worker.formula = formula
        worker.rows, worker.lines, worker.nominal = rows, lines, nominal.view(np.uint8)
        worker.labels, worker.distances = labels, distances
        worker.settings = <doubles*>worker.allocate(d * SETTINGS * sizeof(doubles))
        for f in range(d):
            for s in range(SETTINGS):
                worker.settings[f * SETTINGS + s] = splat(formula.rule.setting(s, f))
        workers.append(worker)
    schedule.run(workers, None)
    return labels, distances


cdef struct Tally:
    # Offsets from one member keep their digits, and leave the mean of equal values exact.
    double weight, anchor, offsets, cosines  # for a cyclic column, `offsets` sums their sines


def tally_table(
    const double[:, ::1] rows, const int64_t[::1] labels, const double[::1] weights,
    const uint8_t[::1] nominal, const double[::1] periods, double[:, ::1] counts
):
    """Add to the categories' `counts`. Returns the fields of each cluster's and column's Tally."""
    fields = np.zeros((counts.shape[0], rows.shape[1], sizeof(Tally) // sizeof(double)))
    cdef double[:, :, ::1] tallies = fields
    cdef Py_ssize_t d = rows.shape[1], check_rows = ceil_div(16 * CHECK_ROWS, d), row, f
    cdef Py_ssize_t countdown = check_rows
    cdef Tally* tally
    cdef double value, weight
    with nogil:
        for row in range(rows.shape[0]):
            weight = weights[row]
            for f in range(d if weight else 0):
                value, tally = rows[row, f], <Tally*>&tallies[labels[row], f, 0]
                if isnan(value):
                    continue
                if nominal[f]:
                    counts[labels[row], <Py_ssize_t>value] += weight
                else:
                    add_offset(tally, value, weight, periods[f])
                tally.weight += weight
            countdown -= 1
            if countdown == 0:
                countdown = check_rows
                with gil:
                    PyErr_CheckSignals()
    return fields.transpose(2, 0, 1)


cdef inline void add_offset(
    Tally* tally, double value, double weight, double period
) noexcept nogil:
    if tally.weight == 0:
        tally.anchor = value
    cdef double offset = value - tally.anchor
    if period:
        tally.cosines += weight * cos(offset * (2 * M_PI / period))
        offset = sin(offset * (2 * M_PI / period))
    tally.offsets += weight * offset
