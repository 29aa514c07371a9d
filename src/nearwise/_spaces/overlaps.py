"""Sets that meet too few others to repay numbering their elements."""

import numpy as np

from nearwise._inputs.items import Sets
from nearwise._kernels import engine
from nearwise._spaces.base import Rows, Space
from nearwise._types import Array

_FEW_SETS = 4  # numbering a set costs about as much as intersecting it with so many


class OverlapSpace(Space):
    """For the sets of one call, whose shared elements are counted already."""

    kind = "overlaps"

    def __init__(self, space: Space, overlaps: Array) -> None:
        super().__init__(space.metric, space.params, 2, space.recipe)
        self._overlaps = overlaps

    def measure(
        self, queries: engine.Rows, data: engine.Rows, single: bool, tile_work: int = 0
    ) -> engine.Measure:
        return engine.OverlapMeasure(self.formula, queries, data, single, self._overlaps)


def intersected(space: Space, x: Sets, y: Sets, paired: bool) -> tuple[Space, Rows, Rows] | None:
    """A space and the rows of both sides in it, where that is faster than `space`."""
    few = paired or min(len(x), len(y)) <= _FEW_SETS
    if not few or "universe" in space.params:  # which only numbering checks
        return None
    overlaps = engine.count_overlaps(x.sets, y.sets, paired)
    if overlaps is None:
        return None
    steps = (1, 0) if paired else (len(y), 1)
    return OverlapSpace(space, overlaps), _rows(x, steps[0]), _rows(y, steps[1])


def _rows(sets: Sets, step: int) -> Array:
    sizes = np.fromiter(map(len, sets.sets), np.int64, len(sets))
    return np.column_stack([sizes, np.arange(len(sets)) * step])
