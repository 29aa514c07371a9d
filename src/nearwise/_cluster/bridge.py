"""The one place where clustering reaches past the public calls, to spaces and measures."""

from typing import Any

import numpy as np

from nearwise._index import Index
from nearwise._inputs import read
from nearwise._inputs.dense import kernel_ready
from nearwise._inputs.sparse import Sparse
from nearwise._kernels import engine
from nearwise._metrics import CUSTOM, MetricOption
from nearwise._pairwise import fill_distances
from nearwise._request import Request
from nearwise._results import Neighbors
from nearwise._sampling import sample_rows, screen_frame
from nearwise._spaces import Inputs, Space, make_space, open_inputs
from nearwise._types import Array, Data, ProgressOption


class Items:
    """Rows of any kind under a metric with settled parameters, compared in float64."""

    def __init__(
        self, data: Data, metric: MetricOption, params: dict[str, Any], threads: int | None
    ) -> None:
        self.space, _, self.rows, _ = open_inputs(metric, params, data, None, search=False)
        self.space.check(self.rows, "X")
        self.threads = threads

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def symmetric(self) -> bool:
        return self.space.recipe.symmetric

    @property
    def array(self) -> Array | None:
        """The rows, if they are plain vectors."""
        plain = self.space.kind in ("dense", "custom") and isinstance(self.rows, np.ndarray)
        return self.rows if plain and self.rows.dtype.kind in "fiu" else None

    @property
    def may_have_gaps(self) -> bool:
        """Whether a row can be at a defined distance from some rows, but not from all."""
        if self.space.metric is CUSTOM:
            return True
        if "asymmetric" in self.space.params.get("kinds", {}).values():
            return True
        floats = isinstance(self.rows, np.ndarray) and self.rows.dtype.kind == "f"
        values = self.rows.values if isinstance(self.rows, Sparse) else self.rows if floats else 0
        return bool(np.isnan(np.max(values, initial=0)))

    def fill(self, out: Array, progress: ProgressOption) -> None:
        """A condensed or square matrix."""
        layout = engine.CONDENSED if out.ndim == 1 else engine.SQUARE_OF_SELF
        inputs = self._between(self.rows, self.rows)
        fill_distances(inputs, layout, out.shape, out, None, self.threads, progress)

    def distances(self, x: Any, y: Any) -> Array:
        """Between rows in the form of its own."""
        inputs, shape = self._between(x, y), (len(x), len(y))
        return fill_distances(inputs, engine.RECTANGLE, shape, None, None, self.threads, False)

    def paired(self, a: Array, b: Array) -> Array:
        """Between the rows of these numbers."""
        inputs = self._between(self.rows[a], self.rows[b])
        return fill_distances(inputs, engine.PAIRED, a.shape, None, None, self.threads, False)

    def knn(
        self,
        k: int,
        queries: Array | None = None,
        allow: Array | None = None,
        by: Any = None,
        progress: ProgressOption = False,
    ) -> Neighbors:
        """`queries` are row numbers. Without them, it is a self-search."""
        inputs = self._between(self.rows if queries is None else self.rows[queries], self.rows)
        request = Request(inputs, queries is None, None, allow, by, None, self.threads, progress)
        return request.nearest(k, False)

    def plain_vectors(self) -> Array | None:
        """Dense rows as the kernels take them, if the total of a step over them is the metric."""
        formula = self.space.formula
        others = formula.unit_rows, formula.linear, formula.rule, formula.coefficient
        if self.space.kind != "dense" or self.array is None or any(others):
            return None
        return None if formula.step_name == "product" else self.space.convert(self.rows, False)

    def _between(self, x: Any, y: Any) -> Inputs:
        return Inputs(self.space, x, y, False)


def read_vectors(data: Data, name: str) -> Any:
    """An array that kernels can read, which may still hold NaN, or a tidy CSR array of floats."""
    rows: Any = read(data, name, ("numbers",))
    return _as_csr(rows) if isinstance(rows, Sparse) else kernel_ready(rows)


def _as_csr(rows: Sparse) -> Any:
    from scipy.sparse import csr_array

    # Of the columns' type if possible, or SciPy would copy them.
    indptr = rows.indptr.astype(rows.columns.dtype if len(rows.values) < 2**31 else np.int64)
    return csr_array((rows.values, rows.columns, indptr), rows.shape)


def sparse_rows(matrix: Any) -> engine.Rows:
    """A tidy CSR array of floats, as the kernels take it."""
    rows = Sparse.from_tidy(matrix.indptr, matrix.indices, matrix.data, matrix.shape[1])
    return engine.Rows(rows.spans, None, 0, rows.entries(), rows.row_entries)


def fitted_rows(index: Index) -> Any:
    """Rows that are at the same distances as those that the index was given."""
    space, (rows, _), _, _ = index._contents
    changed = space.recipe.once or (space.kind == "sparse" and space.recipe.sparse_transform)
    if changed or space.vocabulary or space.kind in ("table", "letters"):
        raise AttributeError(f"the index keeps its rows only in {space.metric.name}'s own form")
    return _as_csr(rows) if isinstance(rows, Sparse) else space.as_source(rows)


def dense_space(metric: str, columns: int, params: dict[str, Any] | None = None) -> Space:
    """Its `measure` takes `engine.Rows` of arrays. `params` must be settled."""
    return make_space("dense", metric, params or {}, columns)


def code_frame(space: Space, rows: engine.Rows, single: bool) -> tuple[Array, float]:
    """The centre and scale of an `engine.Screen` that suits these rows."""
    return screen_frame(space.formula, sample_rows(space.formula, rows, single))
