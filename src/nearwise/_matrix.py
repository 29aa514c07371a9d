"""Fills any block of a distance matrix with the bits that the whole would have there."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from nearwise._kernels import engine
from nearwise._sampling import TileForm, sample_numbers
from nearwise._spaces import Rows, Space
from nearwise._spaces.dense import DenseSpace
from nearwise._types import Array

Report = Callable[[int], None] | None

PAIR_WORK = 8  # finishing and writing a distance costs about this many column steps
_PADDED_RUN = 4096  # rows of the other side that a padded one meets at a time


class Run(NamedTuple):
    """Rows `start` to `stop` of an input, in a converted `slab` that begins at row `first`."""

    slab: Rows
    first: int
    start: int
    stop: int

    @classmethod
    def of(cls, first: int, slab: Rows) -> Self:
        return cls(slab, first, first, first + len(slab))

    @property
    def size(self) -> int:
        return self.stop - self.start

    def cut(self, most: int, skip_to: int = 0) -> Iterator[Self]:
        for start in range(max(self.start, skip_to), self.stop, most):
            yield self._replace(start=start, stop=min(start + most, self.stop))

    def inside(self, other: "Run") -> slice:
        return slice(self.start - other.start, self.stop - other.start)

    def for_kernels(self, space: Space, least: int) -> engine.Rows:
        """The last row is repeated to make `least` of them."""
        if self.size == len(self.slab) >= least:
            return space.for_kernels(self.slab)
        order = np.arange(max(self.size, least)).clip(max=self.size - 1)
        return space.for_kernels(self.slab, order + self.start - self.first)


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

    def fill(self, x: Run, y: Run, out: Array, threads: int, report: Report) -> None:
        """The block where two runs of rows meet."""
        # A thinner block might go pair by pair where the whole does not, and round otherwise.
        tiled_from = engine.MOST_THIN + 1 if isinstance(self.space, DenseSpace) else 1
        least = [min(size, tiled_from) for size in self.shape]
        if x.size >= least[0] and y.size >= least[1]:
            engine.fill_matrix(self._measure(x, y), engine.RECTANGLE, out, threads, report)
        else:
            self._fill_padded(x, y, out, least, threads, report)
        if self.square and self.space.formula.unit_rows:  # a zero row is at 0 from itself
            own = np.arange(max(x.start, y.start), min(x.stop, y.stop))
            own = own[~np.isnan(out[own - x.start, own - y.start])]
            out[own - x.start, own - y.start] = 0

    def _fill_padded(
        self, x: Run, y: Run, out: Array, least: list[int], threads: int, report: Report
    ) -> None:
        for rows, columns in product(x.cut(_PADDED_RUN), y.cut(_PADDED_RUN)):
            height, width = max(rows.size, least[0]), max(columns.size, least[1])
            padded = np.empty((height, width), out.dtype)
            measure = self._measure(rows, columns, height, width)
            engine.fill_matrix(measure, engine.RECTANGLE, padded, threads, None)
            out[rows.inside(x), columns.inside(y)] = padded[: rows.size, : columns.size]
            if report is not None:
                report(rows.size * columns.size)

    def _measure(self, x: Run, y: Run, height: int = 0, width: int = 0) -> engine.Measure:
        queries, data = x.for_kernels(self.space, height), y.for_kernels(self.space, width)
        if self.form is None:
            return self.space.measure(queries, data, self.single)
        return self.form.measure(self.space.formula, queries, data)


def _work(space: Space, pairs: int) -> int:
    return pairs * (space.width + PAIR_WORK)
