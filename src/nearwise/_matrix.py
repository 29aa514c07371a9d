"""Fills any block of a distance matrix with the bits that the whole would have there."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from nearwise._kernels import engine
from nearwise._sampling import TileForm, sample_numbers
from nearwise._spaces import Rows, Space
from nearwise._spaces.dense import DenseSpace
from nearwise._types import Array

Report = Callable[[int], None] | None

PAIR_WORK = 8  # finishing and writing a distance costs about this many column steps
_TILED_FROM = 4  # with fewer rows on a side, dense kernels may go pair by pair, and round otherwise
_PADDED_RUN = 4096  # rows of the other side that a padded one meets at a time


@dataclass(frozen=True, slots=True)
class Matrix:
    """Only dense tiles depend on more than their two rows. Their `form` is settled once."""

    space: Space
    shape: tuple[int, int]
    single: bool
    square: bool  # rows against themselves, under a symmetric metric
    form: TileForm | None

    @staticmethod
    def deciding_rows(
        space: Space, shape: tuple[int, int], pairs: int
    ) -> tuple[Array, Array] | None:
        """The numbers of the rows on each side that `settle` needs, if it needs any."""
        if not (isinstance(space, DenseSpace) and space.formula.rule is None):
            return None
        return sample_numbers(space.formula, shape, space.width, _work(space, pairs))

    @classmethod
    def settle(
        cls,
        space: Space,
        shape: tuple[int, int],
        pairs: int,
        single: bool,
        square: bool,
        *deciding: Rows,
    ) -> Self:
        """`pairs` counts the results of the whole call."""
        form = None
        if deciding:
            assert isinstance(space, DenseSpace)
            x, y = (space.for_kernels(space.convert(rows, single)) for rows in deciding)
            form = space.tile_form(x, y, single, _work(space, pairs))
        return cls(space, shape, single, square, form)

    def fill(
        self, x: Rows, y: Rows, corner: tuple[int, int], out: Array, threads: int, report: Report
    ) -> None:
        """From converted rows, for the block whose first entry is at `corner`."""
        least = [1 if self.form is None else min(size, _TILED_FROM) for size in self.shape]
        if len(x) >= least[0] and len(y) >= least[1]:
            engine.fill_matrix(self._measure(x, y), engine.RECTANGLE, out, threads, report)
        else:
            self._fill_padded(x, y, out, least, threads, report)
        if self.square and self.space.formula.unit_rows:  # a zero row is at 0 from itself
            offset = corner[0] - corner[1]
            own = np.arange(max(0, -offset), min(len(x), len(y) - offset))
            own = own[~np.isnan(out[own, own + offset])]
            out[own, own + offset] = 0

    def _fill_padded(
        self, x: Rows, y: Rows, out: Array, least: list[int], threads: int, report: Report
    ) -> None:
        for top in range(0, len(x), _PADDED_RUN):
            for left in range(0, len(y), _PADDED_RUN):
                part = out[top : top + _PADDED_RUN, left : left + _PADDED_RUN]
                height, width = np.maximum(part.shape, least)
                padded = np.empty((height, width), out.dtype)
                rows = (top + np.arange(height)).clip(max=len(x) - 1)
                columns = (left + np.arange(width)).clip(max=len(y) - 1)
                measure = self._measure(x, y, rows, columns)
                engine.fill_matrix(measure, engine.RECTANGLE, padded, threads, None)
                part[...] = padded[: part.shape[0], : part.shape[1]]
                if report is not None:
                    report(part.size)

    def _measure(
        self, x: Rows, y: Rows, x_order: Array | None = None, y_order: Array | None = None
    ) -> engine.Measure:
        space = self.space
        queries, data = space.for_kernels(x, x_order), space.for_kernels(y, y_order)
        if self.form is None:
            return space.measure(queries, data, self.single)
        return self.form.measure(space.formula, queries, data)


def _work(space: Space, pairs: int) -> int:
    return pairs * (space.width + PAIR_WORK)
