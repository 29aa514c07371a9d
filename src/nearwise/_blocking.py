"""Matrices whose inputs or results are too large to hold at once."""

from collections.abc import Iterator
from itertools import chain, starmap

import numpy as np

from nearwise._kernels import engine
from nearwise._matrix import Matrix, Report, Run
from nearwise._segments import Slabs
from nearwise._spaces import Inputs
from nearwise._spaces.deferred import VALUE_BYTES, slab_bytes
from nearwise._types import Array

SLAB_BYTES = 32 << 20  # of converted rows, for each side
_SLAB_ROWS = 1024  # or this many rows, so that converting costs less than comparing,
_LARGEST_SLAB = 256 << 20  # up to this many bytes
_TILE = 512, 4096  # of a triangle, computed apart and then written to its places

# Shares of the budget of `cdist_blocks`.
_COPIED_SHARE = 1 / 2  # the most that gives way to inputs that are already `copied`
_KEPT_SHARE = 1 / 2  # Y is converted once if it takes no more
_SLAB_SHARE = 1 / 16  # a slab is still alive while the next is read and converted
_SCRATCH_SHARE = 1 / 4
_THREAD_BYTES = 5 << 20  # the most scratch that a kernel's thread takes


def _slab_rows(inputs: Inputs) -> int:
    size = max(1, *(slab_bytes(inputs.space, rows) for rows in (inputs.x, inputs.y)))
    return max(SLAB_BYTES // size, min(_SLAB_ROWS, _LARGEST_SLAB // size), 1)


def converts_whole(inputs: Inputs) -> bool:
    space, x, y, _ = inputs
    if (len(x) + len(y)) * space.width * VALUE_BYTES <= SLAB_BYTES:
        return True
    return max(len(x) * slab_bytes(space, x), len(y) * slab_bytes(space, y)) <= SLAB_BYTES


def _settle(inputs: Inputs, pairs: int, single: bool, square: bool) -> Matrix:
    space, x, y, _ = inputs
    shape = len(x), len(y)
    numbers = Matrix.deciding_rows(space, shape, pairs)
    deciding = () if numbers is None else (x[numbers[0]], y[numbers[1]])
    return Matrix.settle(space, shape, pairs, single, square, *deciding)


def fill_by_slabs(
    inputs: Inputs, layout: int, single: bool, out: Array, threads: int, report: Report
) -> None:
    """As `engine.fill_matrix`, converting only a slab of each input at a time."""
    space, step = inputs.space, _slab_rows(inputs)
    xs, ys = (Slabs(space, rows, single, step) for rows in (inputs.x, inputs.y))
    if layout == engine.PAIRED:
        for (start, x), (_, y) in zip(xs, ys, strict=True):
            measure = space.measure(space.for_kernels(x), space.for_kernels(y), single)
            engine.fill_matrix(measure, layout, out[start : start + len(x)], threads, report)
        return
    matrix = _settle(inputs, out.size, single, layout == engine.SQUARE_OF_SELF)
    for x in starmap(Run.of, xs):
        if layout == engine.RECTANGLE:
            _fill_rows(matrix, x, ys, out[x.start : x.stop], threads, report)
        else:
            for y in chain([x], starmap(Run.of, ys.starting_at(x.stop))):
                _fill_triangle(matrix, x, y, out, threads, report)


def _fill_rows(matrix: Matrix, x: Run, ys: Slabs, out: Array, threads: int, report: Report) -> None:
    for y in starmap(Run.of, ys):
        matrix.fill(x, y, out[:, y.start : y.stop], threads, report)


def _fill_triangle(
    matrix: Matrix, x: Run, y: Run, out: Array, threads: int, report: Report
) -> None:
    """The part of a block that is not under the diagonal, into a square or condensed `out`."""

    def report_written(pairs: int) -> None:
        if report is not None:
            report(pairs * out.ndim)

    for rows in x.cut(_TILE[0]):
        for columns in y.cut(_TILE[1], skip_to=rows.start):
            tile = np.empty((rows.size, columns.size), out.dtype)
            matrix.fill(rows, columns, tile, threads, report_written)
            if out.ndim == 1:
                _write_condensed(tile, rows.start, columns.start, matrix.shape[0], out)
            else:
                out[rows.start : rows.stop, columns.start : columns.stop] = tile
                out[columns.start : columns.stop, rows.start : rows.stop] = tile.T


def _write_condensed(tile: Array, top: int, left: int, n: int, out: Array) -> None:
    for row, values in enumerate(tile, top):
        first = max(row + 1, left)
        start, run = row * (2 * n - row - 3) // 2 + first - 1, values[first - left :]
        out[start : start + len(run)] = run


class RowBlocks:
    """A matrix in blocks of whole rows, sized so that making and using them takes `memory` bytes.

    A loop still holds one block while the next is made, so two must fit.
    """

    def __init__(
        self,
        inputs: Inputs,
        single: bool,
        dtype: np.dtype[np.floating],
        memory: int,
        copied: int,
        threads: int,
    ) -> None:
        space, x, y, _ = self.inputs = inputs
        self.single, self.dtype, self.threads = single, dtype, threads
        result, x_bytes, y_bytes = len(y) * dtype.itemsize, *(slab_bytes(space, r) for r in (x, y))
        if result > memory and len(x):
            raise ValueError(
                f"memory is {memory:,} bytes, but one row of distances takes {result:,}; "
                "raise it, or pass the shorter input as Y"
            )
        memory -= min(copied, int(memory * _COPIED_SHARE))
        self.width = max(1, len(y))
        held = len(y) * y_bytes
        if held > memory * _KEPT_SHARE:
            self.width = max(1, int(memory * _SLAB_SHARE) // y_bytes)
            held = 3 * self.width * y_bytes
        free = memory - held - min(int(memory * _SCRATCH_SHARE), threads * _THREAD_BYTES)
        packed = min(8 * space.width, 1 << 12)  # the kernels' own copy of a row, in small blocks
        self.height = max(1, min(len(x), free // (2 * (result + x_bytes) + packed)))
        self.bytes_needed = held + min(len(x), 2 * self.height) * (result + x_bytes)

    def compute(self, square: bool, report: Report) -> Iterator[tuple[slice, Array]]:
        space, queries, data, _ = self.inputs
        if len(queries) == 0:
            return
        pairs = len(queries) * len(data)
        matrix = _settle(self.inputs, pairs, self.single, square) if pairs else None
        ys = Slabs(space, data, self.single, self.width)
        for top, x in Slabs(space, queries, self.single, self.height):
            block = np.empty((len(x), len(data)), self.dtype)
            if matrix is not None:
                _fill_rows(matrix, Run.of(top, x), ys, block, self.threads, report)
            yield slice(top, top + len(x)), block
