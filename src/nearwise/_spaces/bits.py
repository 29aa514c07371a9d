"""Binary rows, packed."""

from typing import Any

import numpy as np

from nearwise._inputs.bits import Bits
from nearwise._inputs.dense import kernel_ready, slices
from nearwise._inputs.sparse import to_dense
from nearwise._kernels import engine
from nearwise._spaces.base import FilterName, Rows, Space
from nearwise._spaces.dense import check_values
from nearwise._types import Array

_LONG_ROW = 512  # bits


class BitSpace(Space):
    """Its rows are an array of bytes."""

    kind = "bits"

    def adopt(self, source: Any, name: str, remember: bool) -> Rows:
        if isinstance(source, Bits):
            return source.packed
        check_values(source, name, missing=False)
        packed = np.empty((len(source), (self.width + 7) // 8), np.uint8)
        for part in slices(source):
            values = to_dense(source[part])
            true = values.astype(bool, copy=False)
            if not (self.recipe.binary or true is values):
                for row, column in np.argwhere(values != true)[:1]:
                    raise ValueError(
                        f"{name} row {part.start + row}, column {column} is {values[row, column]}, "
                        "but the other rows are bits or booleans; give both as numbers"
                    )
            packed[part] = _packed(true)
        return packed

    def holds(self, source: Any) -> bool:
        """Whether packing would lose nothing that the metric sees."""
        if self.recipe.binary or isinstance(source, Bits) or source.dtype == bool:
            return True
        return all(np.isin(to_dense(source[part]), (0, 1)).all() for part in slices(source))

    def as_source(self, rows: Rows) -> Any:
        return Bits(rows, self.width)

    def converted_bytes(self, rows: Rows) -> int:
        return 0 if rows.strides[1] == 1 else int(rows.shape[1])

    def convert(self, rows: Rows, single: bool) -> Rows:
        return kernel_ready(rows)

    def row_work(self, rows: Rows) -> int:
        return self.width // 32 + 4

    def measure(
        self, queries: engine.Rows, data: engine.Rows, single: bool, tile_work: int = 0
    ) -> engine.Measure:
        return engine.BitMeasure(self.formula, queries, data, single)

    def filters(self, farthest: bool) -> tuple[FilterName, ...]:
        assert self.formula.coefficient is not None
        return ("panels",) if self.formula.coefficient.bounds_overlap and not farthest else ()

    def prepare_filter(
        self, name: FilterName, data: engine.Rows, edges: Array | None, single: bool, threads: int
    ) -> engine.Filter:
        return engine.BitPanels(data, edges, threads)


def _packed(flags: Array) -> Array:
    """As `np.packbits(flags, axis=1)`, which is slow on short rows. So they are packed as one."""
    count, width = flags.shape
    if width >= _LONG_ROW or not flags.flags.c_contiguous:
        return np.packbits(flags, axis=1)
    if width % 8:
        padded = np.zeros(count, [("flags", f"V{width}"), ("rest", f"V{-width % 8}")])
        padded["flags"] = flags.view(f"V{width}")[:, 0]
        flags = padded.view(bool)
    return np.packbits(flags).reshape(count, (width + 7) // 8)
