"""Rows of numbers, as the dense kernels take them."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np

from nearwise._inputs.bits import Bits, unpacked
from nearwise._inputs.dense import check_finite, is_kernel_ready, kernel_ready, slices
from nearwise._inputs.lazy import numbering_rows
from nearwise._inputs.sparse import Sparse, to_dense
from nearwise._kernels import engine
from nearwise._machine import require_memory
from nearwise._sampling import TileForm, make_measure, sample_rows, screen_frame, tile_form
from nearwise._spaces.base import FilterName, Rows, Space
from nearwise._types import Array

_BAND_VALUES = 1 << 15  # transformed at a time, in the cache
_BANDS_TRANSPOSED = 8  # at a time, since each column lies on a page of its own
_RULE_WORK = 4
# Codes that are not numbers take the floats from here down, where no user's number is likely.
_FIRST_CODE, _CODE_STEP = -1.2345678901234567e308, 2.0**971


class DenseSpace(Space):
    """Its rows are an array, or sparse rows that are made dense a slab at a time."""

    kind = "dense"

    def adopt(self, source: Any, name: str, remember: bool) -> Rows:
        if isinstance(source, Bits):
            source = unpacked(source)
        elif source.dtype.kind == "O":
            source = self._encode(source, remember)
        if not self.recipe.once:
            return source
        check_values(source, name, missing=False)
        rows = self._transform(source, np.float64)
        for row in np.flatnonzero(~np.isfinite(rows).all(axis=1))[:1]:
            raise ValueError(f"phi or grad is not finite for {name} row {row}")
        return rows

    def _encode(self, codes: Array, remember: bool) -> Array:
        numbers, known = dict.fromkeys(codes.flat), self.vocabulary
        for code in numbers:
            if _is_plain_number(code):
                numbers[code] = float(code)
            else:
                number = known.setdefault(code, len(known)) if remember else known.get(code, -1)
                numbers[code] = _FIRST_CODE - number * _CODE_STEP
        flat = np.fromiter(map(numbers.__getitem__, codes.flat), float, codes.size)
        return flat.reshape(codes.shape)

    def check(self, rows: Rows, name: str, chosen: Array | None = None) -> None:
        check_values(rows, name, "missing" in self.metric.data, chosen)
        explain = self.recipe.explain
        for part in slices(rows) if explain else ():
            assert explain is not None
            faults, complaint = explain(to_dense(rows[part]))
            if chosen is not None:
                faults[~chosen[part]] = False
            for row, *column in np.argwhere(faults)[:1]:
                cell = "".join(f", column {place}" for place in column)
                raise ValueError(f"{name} row {part.start + row}{cell} {complaint}") from None

    def _transforms(self) -> bool:
        return self.recipe.transform is not None and not self.recipe.once

    def converted_bytes(self, rows: Rows) -> int:
        if self._transforms():
            return 8 * (self.width + 3) * (1 + (not self.recipe.symmetric))
        if isinstance(rows, Sparse) or not is_kernel_ready(rows):
            return self.width * max(int(rows.dtype.itemsize), 4)
        return 0

    def convert(self, rows: Rows, single: bool) -> Rows:
        if self._transforms():
            rows = self._transform(rows, np.float32 if self._is_single(single) else np.float64)
            return rows[:, :3] if self.formula.sphere else rows
        if isinstance(rows, Sparse):
            self._require_room(len(rows) * self.converted_bytes(rows))
            return to_dense(rows)
        if rows.size <= _BAND_VALUES and rows.dtype.kind in "iu" and rows.itemsize > 2:
            return rows.astype(np.float64, "C")  # once, not for every row that they meet
        return kernel_ready(rows)

    @np.errstate(all="ignore")
    def _transform(self, rows: Rows, dtype: type) -> Array:
        assert self.recipe.transform is not None
        result: Array = np.empty((0, self.width), dtype)
        for part, band in zip(slices(rows, _BAND_VALUES), bands(rows), strict=True):
            band = self.recipe.transform(band)
            if part.start == 0:
                self._require_room(len(rows) * band.shape[1] * result.itemsize)
                result = np.empty((len(rows), band.shape[1]), dtype)
            result[part] = band
        return result

    def _require_room(self, size: int) -> None:
        what = f"the dense rows that {self.metric.name} needs"
        require_memory(size, what, "Pass fewer rows at a time, or use a metric that ignores zeros.")

    def _is_single(self, single: bool) -> bool:
        return single and not self.recipe.needs_double

    def row_work(self, rows: Rows) -> int:
        return self.width * (1 if self.formula.rule is None else _RULE_WORK)

    def measure(
        self, queries: engine.Rows, data: engine.Rows, single: bool, tile_work: int = 0
    ) -> engine.Measure:
        if self.formula.rule is not None:
            return engine.RuleMeasure(self.formula, queries, data, self._is_single(single))
        return make_measure(self.formula, queries, data, self._is_single(single), tile_work)

    def tile_form(
        self, queries: engine.Rows, data: engine.Rows, single: bool, tile_work: int
    ) -> TileForm:
        return tile_form(self.formula, queries, data, self._is_single(single), tile_work)

    def filters(self, farthest: bool) -> tuple[FilterName, ...]:
        formula = self.formula
        boxes: tuple[FilterName, ...] = () if farthest or formula.signed_values else ("boxes",)
        if formula.rule is not None:  # its step, unless a product, is a lower bound
            unweighted = all(setting is None for setting in formula.rule.arrays)
            return boxes if unweighted and formula.step_name != "product" else ()
        if formula.linear is not None and formula.linear.slack == np.inf:
            return ()
        return boxes if formula.step_name == "largest" else (*boxes, "screen")

    def prepare_filter(
        self, name: FilterName, data: engine.Rows, edges: Array | None, single: bool, threads: int
    ) -> engine.Filter:
        if name == "boxes":
            return engine.Boxes(self.tree(data, edges, single, threads))
        sample = sample_rows(self.formula, data, self._is_single(single))
        centre, scale = screen_frame(self.formula, sample)
        return engine.Screen(self.measure(data, data, single), centre, scale, threads)

    def tree(
        self, rows: engine.Rows, edges: Array | None, single: bool, threads: int, leaf_rows: int = 0
    ) -> engine.Tree:
        leaf_rows = leaf_rows or (32 if rows.columns <= 4 else 96)
        return engine.Tree(rows, self.formula, self._is_single(single), edges, leaf_rows, threads)


def _is_plain_number(code: Any) -> bool:
    size = abs(code) if issubclass(type(code), Real) else np.inf
    return bool(size < 1e308 and float(code) == code)


def check_values(rows: Rows, name: str, missing: bool, chosen: Array | None = None) -> None:
    if not isinstance(rows, Sparse):  # which were checked when read
        check_finite(rows, name, chosen, missing)


def bands(rows: Rows) -> Iterator[Array]:
    """Dense, contiguous and in float64."""
    height = _BAND_VALUES // rows.shape[1] or 1
    together = _BANDS_TRANSPOSED if isinstance(rows, np.ndarray) and rows.flags.fnc else 1
    for part in slices(rows, together * height * rows.shape[1]):
        slab = kernel_ready(to_dense(rows[part]))
        for band in slices(slab, _BAND_VALUES):
            yield np.ascontiguousarray(slab[band], np.float64)


def checked_bands(rows: Rows, name: str, missing: bool) -> Iterator[Array]:
    """Checking as it goes spares stored rows a second reading."""
    for part, band in zip(slices(rows, _BAND_VALUES), bands(rows), strict=True):
        with numbering_rows(name, range(part.start, part.stop)):
            check_finite(band, name, missing=missing)
        yield band
