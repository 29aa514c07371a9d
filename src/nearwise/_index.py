"""Rows prepared once for many searches."""

import os
import threading
from typing import Any, NamedTuple

import numpy as np

from nearwise import _planning
from nearwise._inputs import Rows, as_sparse, check_finite, read, read_like, row_entries
from nearwise._inputs.dense import Columns, column_names
from nearwise._inputs.sparse import Sparse
from nearwise._metrics import find_metric
from nearwise._options import Progress, choose_threads, choose_types
from nearwise._request import Request
from nearwise._results import Matches, Neighbors
from nearwise._segments import Segment, cut_into_segments, extend_segments, kept_filter
from nearwise._storage import Storage
from nearwise._types import Data, DType, ProgressOption

FORMAT_VERSION = 1


class _Contents(NamedTuple):
    """Replaced whole by `add`."""

    storage: Storage
    segments: tuple[Segment, ...]


class Index:
    """A copy of `data`, prepared for searching. Any number of threads may use it at once.

    `dtype` and `threads` become the defaults of its searches. Results are those of `knn` and
    `within` on the same rows, to the bit.

    Examples
    --------
    >>> import nearwise as nw
    >>> index = nw.Index([[0, 0], [5, 5]])
    >>> index.add([[1, 1]])
    >>> len(index), index.knn([2, 2], k=2).indices
    (3, array([[2, 0]]))
    """

    __module__ = "nearwise"  # the name that pickles record

    def __init__(
        self,
        data: Data,
        metric: str = "euclidean",
        *,
        dtype: DType = None,
        threads: int | None = None,
        progress: ProgressOption = False,
        **params: Any,
    ) -> None:
        self._configure(metric, params, column_names(data), dtype, threads)
        rows = read(data, "data", self._metric)
        single, _ = choose_types(rows, rows, dtype)
        crew = choose_threads(threads, 8 * len(rows) * row_entries(rows))
        check_finite(rows, "data")
        self._hold(Storage.copy_of(rows), ())
        (rows, _), segments = self._contents
        with Progress(progress, len(rows)) as report:
            for segment in segments:
                count = segment.stop - segment.start
                name = _planning.choose_filter(self._metric, rows, _planning.MANY, count, 10, False)
                kept_filter(name, self._metric, rows, segment, single, crew)
                report(count)

    def _configure(
        self,
        metric: str,
        params: dict[str, Any],
        columns: Columns,
        dtype: DType,
        threads: int | None,
    ) -> None:
        self._metric = find_metric(metric, params)
        self._params, self._columns, self._threads = params, columns, threads
        self._dtype = None if dtype is None else np.dtype(dtype).name
        self._adding: dict[int, threading.Lock] = {}  # by process: a fork may copy a held lock

    def _hold(self, storage: Storage, segments: tuple[Segment, ...]) -> None:
        self._contents = _Contents(storage, extend_segments(segments, storage.rows))

    @property
    def metric(self) -> str:
        return self._metric.name

    @property
    def params(self) -> dict[str, Any]:
        """The metric's parameters."""
        return dict(self._params)

    def __len__(self) -> int:
        return len(self._contents.storage.rows)

    def __repr__(self) -> str:
        rows = self._contents.storage.rows
        return f"<nearwise.Index of {len(rows)} x {rows.shape[1]} {rows.dtype}, {self.metric}>"

    def knn(
        self,
        queries: Data = None,
        k: int = 10,
        *,
        allow: Any = None,
        by: Any = None,
        farthest: bool = False,
        dtype: DType = None,
        threads: int | None = None,
        progress: ProgressOption = False,
    ) -> Neighbors:
        """As `nearwise.knn`. Without `queries`, the rows are searched among themselves."""
        return self._request(queries, allow, by, dtype, threads, progress).nearest(k, farthest)

    def within(
        self,
        queries: Data = None,
        radius: float | None = None,
        *,
        allow: Any = None,
        by: Any = None,
        dtype: DType = None,
        threads: int | None = None,
        progress: ProgressOption = False,
    ) -> Matches:
        """As `nearwise.within`. Without `queries`, the rows are searched among themselves."""
        return self._request(queries, allow, by, dtype, threads, progress).within(radius)

    def add(self, rows: Data) -> None:
        """Append rows, in amortised time. The index widens its type rather than round them."""
        new = self._read(rows, "rows", self._contents.storage.rows)
        check_finite(new, "rows")
        if len(new) == 0:
            return
        with self._adding.setdefault(os.getpid(), threading.Lock()):
            old, segments = self._contents
            storage = old.plus(new)
            self._hold(storage, segments if storage.rows.dtype == old.rows.dtype else ())

    def _read(self, data: Data, name: str, held: Rows) -> Rows:
        return read_like(data, (name, "the index"), self._metric, held, self._columns, one_row=True)

    def _request(
        self,
        queries: Data,
        allow: Any,
        by: Any,
        dtype: DType,
        threads: int | None,
        progress: ProgressOption,
    ) -> Request:
        (rows, _), segments = self._contents
        x = None if queries is None else self._read(queries, "queries", rows)
        if isinstance(x, Sparse) and not isinstance(rows, Sparse):
            rows = as_sparse(rows, "data", self._metric)
            segments = tuple(cut_into_segments(rows))
        dtype = self._dtype if dtype is None else dtype
        threads = self._threads if threads is None else threads
        return Request(self._metric, x, rows, segments, allow, by, dtype, threads, progress)

    def __getstate__(self) -> dict[str, Any]:
        """Rows and parameters only: filters depend on the CPU, and are rebuilt on first use."""
        return {
            "format": FORMAT_VERSION,
            "rows": self._contents.storage.to_pickle(),
            "metric": self.metric,
            "params": self._params,
            "columns": self._columns,
            "dtype": self._dtype,
            "threads": self._threads,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > FORMAT_VERSION:
            raise ValueError(
                f"this Index was saved in format {state['format']}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade nearwise"
            )
        self._configure(
            *(state[key] for key in ("metric", "params", "columns", "dtype", "threads"))
        )
        self._hold(Storage.from_pickle(state["rows"], self._metric), ())
