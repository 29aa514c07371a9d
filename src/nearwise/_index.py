"""Rows prepared once for many searches."""

import threading
from typing import Any, NamedTuple

import numpy as np

from nearwise import _planning
from nearwise._inputs.dense import (
    Columns,
    check_finite,
    clean_copy,
    column_names,
    kernel_ready,
    kernel_type,
    match_columns,
    read_dense,
)
from nearwise._metrics import find_metric
from nearwise._options import Progress, choose_threads, choose_types
from nearwise._passes import SEGMENT_ROWS, Segment, kept_filter
from nearwise._request import Request
from nearwise._results import Matches, Neighbors
from nearwise._types import Array, Data, DType, ProgressOption

FORMAT_VERSION = 1

_GROWTH = 1.5
_MERGE_RATIO = 4  # a segment joins the one before it unless that is this many times larger
_SMALL_SEGMENT = 512  # or is smaller than this


class _Contents(NamedTuple):
    """Replaced whole by `add`, so that a running search keeps a consistent view."""

    rows: Array
    storage: Array  # the rows, then room for more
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
        rows = read_dense(data, "data")
        self._configure(metric, params, column_names(data), dtype, threads)
        single, _ = choose_types(rows, rows, dtype)
        crew = choose_threads(threads, 8 * rows.size)
        check_finite(rows, "data")
        self._hold(clean_copy(rows))
        rows, _, segments = self._contents
        with Progress(progress, len(rows)) as report:
            for segment in segments:
                count = segment.stop - segment.start
                name = _planning.choose_filter(
                    self._metric, _planning.MANY, count, rows.shape[1], 10, False
                )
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
        self._adding = threading.Lock()

    def _hold(self, rows: Array) -> None:
        self._contents = _Contents(rows, rows, _extended((), len(rows)))

    @property
    def metric(self) -> str:
        return self._metric.name

    @property
    def params(self) -> dict[str, Any]:
        """The metric's parameters."""
        return dict(self._params)

    def __len__(self) -> int:
        return len(self._contents.rows)

    def __repr__(self) -> str:
        rows = self._contents.rows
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
        new = self._read(rows, "rows", self._contents.rows)
        check_finite(new, "rows")
        if len(new) == 0:
            return
        with self._adding:
            old, storage, segments = self._contents
            total = len(old) + len(new)
            dtype = _common_type(old.dtype, kernel_type(new))
            if total > len(storage) or dtype != old.dtype:
                storage = np.empty((max(total, int(_GROWTH * len(old))), old.shape[1]), dtype)
                storage[: len(old)] = old
            if dtype != old.dtype:
                segments = ()
            storage[len(old) : total] = new
            self._contents = _Contents(storage[:total], storage, _extended(segments, total))

    def _read(self, data: Data, name: str, held: Array) -> Array:
        rows = read_dense(data, name, one_row=True)
        return match_columns(rows, column_names(data), held, self._columns, (name, "the index"))

    def _request(
        self,
        queries: Data,
        allow: Any,
        by: Any,
        dtype: DType,
        threads: int | None,
        progress: ProgressOption,
    ) -> Request:
        rows, _, segments = self._contents
        x = None if queries is None else self._read(queries, "queries", rows)
        dtype = self._dtype if dtype is None else dtype
        threads = self._threads if threads is None else threads
        return Request(self._metric, x, rows, segments, allow, by, dtype, threads, progress)

    def __getstate__(self) -> dict[str, Any]:
        """Rows and parameters only: filters depend on the CPU, and are rebuilt on first use."""
        return {
            "format": FORMAT_VERSION,
            "rows": self._contents.rows,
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
        self._configure(*(state[key] for key in ("metric", "params", "columns", "dtype", "threads")))
        self._hold(kernel_ready(state["rows"]))


def _common_type(held: np.dtype[Any], new: np.dtype[Any]) -> np.dtype[Any]:
    return np.result_type(held, new) if (held.kind == "f") == (new.kind == "f") else np.dtype("d")


def _extended(segments: tuple[Segment, ...], total: int) -> tuple[Segment, ...]:
    """Cover `total` rows. Sizes fall geometrically, so a row is prepared O(log n) times."""
    start = segments[-1].stop if segments else 0
    while segments:
        size = segments[-1].stop - segments[-1].start
        if size == SEGMENT_ROWS or size > max(_MERGE_RATIO * (total - start), _SMALL_SEGMENT):
            break
        start, segments = segments[-1].start, segments[:-1]
    starts = range(start, total, SEGMENT_ROWS)
    return (*segments, *(Segment(s, min(s + SEGMENT_ROWS, total), {}) for s in starts))
