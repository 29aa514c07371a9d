"""The one place where clustering reaches past the public calls, to spaces and measures."""

from typing import Any

import numpy as np

from nearwise._inputs import read
from nearwise._inputs.dense import kernel_ready
from nearwise._inputs.sparse import Sparse
from nearwise._kernels import engine
from nearwise._metrics import MetricOption
from nearwise._pairwise import _fill
from nearwise._results import Neighbors
from nearwise._sampling import sample_rows, screen_frame
from nearwise._search import _request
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
        kinds = self.space.metric.data
        return not kinds or "missing" in kinds or "tables" in kinds

    def fill(self, out: Array, progress: ProgressOption) -> None:
        """A condensed or square matrix."""
        layout = engine.CONDENSED if out.ndim == 1 else engine.SQUARE_OF_SELF
        inputs = self._between(self.rows, self.rows)
        _fill(inputs, layout, out.shape, out, None, self.threads, progress)

    def block(self, queries: slice, data: slice) -> Array:
        _, x, y, _ = inputs = self._between(self.rows[queries], self.rows[data])
        return _fill(inputs, engine.RECTANGLE, (len(x), len(y)), None, None, self.threads, False)

    def knn(
        self, k: int, queries: Array | None = None, by: Any = None, progress: ProgressOption = False
    ) -> Neighbors:
        """`queries` are row numbers. Without them, it is a self-search."""
        inputs = self._between(self.rows if queries is None else self.rows[queries], self.rows)
        request = _request(inputs, queries is None, None, by, None, self.threads, progress)
        return request.nearest(k, False)

    def _between(self, x: Any, y: Any) -> Inputs:
        return Inputs(self.space, x, y, False)


def read_vectors(data: Data, name: str) -> Any:
    """An array that kernels can read, which may still hold NaN, or a tidy CSR array of floats."""
    rows = read(data, name, ("numbers",))
    if isinstance(rows, Sparse):
        from scipy.sparse import csr_array

        return csr_array((rows.values, rows.columns, rows.indptr), rows.shape)
    assert isinstance(rows, np.ndarray)
    return kernel_ready(rows)


def dense_space(metric: str, columns: int, params: dict[str, Any] | None = None) -> Space:
    """Its `measure` takes `engine.Rows` of arrays. `params` must be settled."""
    return make_space("dense", metric, params or {}, columns)


def code_frame(space: Space, rows: engine.Rows, single: bool) -> tuple[Array, float]:
    """The centre and scale of an `engine.Screen` that suits these rows."""
    return screen_frame(space.formula, sample_rows(space.formula, rows, single))
