"""Sparse rows, and sets as sparse rows of ones."""

from dataclasses import replace
from typing import Any

import numpy as np

from nearwise._inputs.dense import aligned
from nearwise._inputs.items import Sets
from nearwise._inputs.sparse import Sparse, from_csr, from_dense
from nearwise._kernels import engine
from nearwise._metrics.recipes import Recipe
from nearwise._spaces.base import FilterName, Rows, Space
from nearwise._types import Array

_NARROW_COLUMNS = 1024  # up to here, dense tiles beat merging two sparse rows


def suits_sparse(recipe: Recipe, width: int) -> bool:
    formula = recipe.formula
    # Chebyshev's rows are merged wherever they share a peak, as narrow ones often do.
    seldom_merged = engine.follows_from_overlap(formula) and formula.step_name != "largest"
    return recipe.keeps_zeros and (width > _NARROW_COLUMNS or seldom_merged)


class SparseSpace(Space):
    kind = "sparse"

    def adopt(self, source: Any, name: str, remember: bool) -> Rows:
        rows = source if isinstance(source, Sparse) else from_dense(source, name)
        self._check_signs(rows, name)
        if self.recipe.binary:
            rows = replace(rows, values=np.ones(len(rows.values), np.float32))
        elif self.recipe.sparse_transform is not None and len(rows.values):
            entries = rows.values.astype(np.float64), rows.columns, rows.indptr
            rows = replace(rows, values=self.recipe.sparse_transform(*entries))
            if not rows.values.all():
                rows = from_csr(rows.indptr, rows.columns, rows.values, rows.width)
        return rows.sized(self.formula)

    def _check_signs(self, rows: Sparse, name: str) -> None:
        """The metrics that refuse any sparse rows refuse empty or negative ones."""
        if self.recipe.explain is None:
            return
        negative = np.searchsorted(rows.spans[:, 1], np.flatnonzero(rows.values < 0)[:1], "right")
        for row in (*negative, *np.flatnonzero(np.diff(rows.indptr) == 0)[:1]):
            start, stop, _ = rows.spans[row]
            faults, complaint = self.recipe.explain(rows.values[np.newaxis, start:stop])
            for _, *at in np.argwhere(faults)[:1]:
                cell = "".join(f", column {rows.columns[start + place]}" for place in at)
                raise ValueError(f"{name} row {row}{cell} {complaint}")

    def restore(self, rows: Rows) -> Rows:
        return rows.sized(self.formula)

    def convert(self, rows: Rows, single: bool) -> Rows:
        return Sparse(aligned(rows.spans), aligned(rows.columns), aligned(rows.values), rows.width)

    def for_kernels(self, rows: Rows, order: Array | None = None, first_id: int = 0) -> engine.Rows:
        return engine.Rows(rows.spans, order, first_id, rows.entries(), rows.row_entries)

    def row_work(self, rows: Rows) -> int:
        return int(rows.row_entries) * (1 if engine.follows_from_overlap(self.formula) else 16)

    def measure(
        self, queries: engine.Rows, data: engine.Rows, single: bool, tile_work: int = 0
    ) -> engine.Measure:
        return engine.SparseMeasure(self.formula, queries, data, single)

    def filters(self, farthest: bool) -> tuple[FilterName, ...]:
        formula, coefficient = self.formula, self.formula.coefficient
        bounded = formula.linear is None and formula.step_name != "largest"
        if farthest or not (bounded and engine.follows_from_overlap(formula)):
            return ()
        return ("postings",) if coefficient is None or coefficient.bounds_cosine else ()

    def prepare_filter(
        self, name: FilterName, data: engine.Rows, edges: Array | None, single: bool, threads: int
    ) -> engine.Filter:
        measure = self.measure(data, data, single)
        return engine.SparseFilter(engine.Postings(measure, edges, threads))


class SetSpace(SparseSpace):
    kind = "sets"

    def adopt(self, source: Sets, name: str, remember: bool) -> Rows:
        known = self.vocabulary
        # Elements that are not remembered count from the top down, where no later `add` reaches.
        first, step = (len(known), 1) if remember else (self.width - 1, -1)
        indptr, columns, new = engine.number_items(source.sets, known, first, step)
        if (needed := len(known) + len(new)) > self.params.get("universe", needed):
            raise ValueError(
                f"with {name} there are {needed} distinct elements, but {self.metric.name} counts "
                f"absences among {self.params['universe']}. Pass their whole number as universe=."
            )
        if remember:
            known.update(new)
        ones = np.ones(len(columns), np.float32)
        return from_csr(indptr, columns, ones, self.width).sized(self.formula)
