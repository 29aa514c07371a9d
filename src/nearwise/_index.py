"""Rows prepared once for many searches."""

import os
import threading
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from nearwise import _planning
from nearwise._inputs import is_narrow
from nearwise._inputs.dense import Columns, column_names
from nearwise._inputs.lazy import as_lazy
from nearwise._metrics import MetricOption
from nearwise._options import Progress, choose_threads, choose_types
from nearwise._request import Request
from nearwise._results import Matches, Neighbors
from nearwise._segments import (
    Segment,
    converted_rows,
    cut_into_segments,
    extend_segments,
    kept_filter,
)
from nearwise._spaces import (
    ABSENT,
    Inputs,
    Space,
    make_space,
    open_inputs,
    read_more,
    space_for_more,
)
from nearwise._spaces.custom import CustomSpace
from nearwise._spaces.deferred import adopt_by_slabs
from nearwise._storage import Storage
from nearwise._types import Data, DType, ProgressOption

FORMAT_VERSION = 2


class _Contents(NamedTuple):
    """Replaced whole by `add`."""

    space: Space
    storage: Storage
    segments: tuple[Segment, ...]
    narrow: bool  # every row was given as float32 or float16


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
        metric: MetricOption = "euclidean",
        *,
        dtype: DType = None,
        threads: int | None = None,
        progress: ProgressOption = False,
        **params: Any,
    ) -> None:
        space, _, rows, narrow = open_inputs(metric, params, ABSENT, data, search=True)
        self._configure(column_names(data), dtype, threads)
        single, _ = choose_types(narrow, dtype)
        crew = choose_threads(threads, 8 * len(rows) * space.row_work(rows))
        space.check(rows, "data")
        self._hold(space, Storage.copy_of(space.storable(rows)), (), narrow)
        _, (rows, _), segments, _ = self._contents
        with Progress(progress, len(rows)) as report:
            for segment in segments:
                count = segment.stop - segment.start
                name = _planning.choose_filter(space, _planning.MANY, count, 10, False, single)
                if name != "tiles":
                    converted = converted_rows(space, rows, segment, single)
                    kept_filter(name, space, converted, segment, single, crew)
                report(count)

    def _configure(self, columns: Columns, dtype: DType, threads: int | None) -> None:
        self._columns, self._threads = columns, threads
        self._dtype = None if dtype is None else np.dtype(dtype).name
        self._adding: dict[int, threading.Lock] = {}  # by process: a fork may copy a held lock

    def _hold(
        self, space: Space, storage: Storage, segments: tuple[Segment, ...], narrow: bool
    ) -> None:
        segments = extend_segments(space, segments, storage.rows)
        self._contents = _Contents(space, storage, segments, narrow)

    @property
    def _space(self) -> Space:
        return self._contents.space

    @property
    def metric(self) -> MetricOption:
        space = self._space
        return space.function if isinstance(space, CustomSpace) else space.metric.name

    @property
    def params(self) -> dict[str, Any]:
        """The metric's parameters, given and learnt. Any call takes them as keywords.

        Arrays follow the order of the index's columns.
        """
        return {
            key: deepcopy(value) if isinstance(value, dict) else value
            for key, value in self._space.params.items()
        }

    @property
    def kinds(self) -> dict[Any, Any]:
        """Under gower, each column's kind, given or inferred. Otherwise empty."""
        return dict(self._space.params.get("kinds", {})) if self.metric == "gower" else {}

    def __len__(self) -> int:
        return len(self._contents.storage.rows)

    def __repr__(self) -> str:
        return f"<nearwise.Index of {len(self)} {self._space.kind} rows, {self.metric}>"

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
        source = read_more(self._space, rows, "rows", self._columns)
        if len(source) == 0:
            return
        with self._adding.setdefault(os.getpid(), threading.Lock()):
            held, old, segments, narrow = self._contents
            space = space_for_more(held, source, adding=True)
            new = space.adopt(source, "rows", remember=True)
            space.check(new, "rows")
            if space is not held:
                rows = space.adopt(held.as_source(old.rows), "data", remember=True)
                old, segments = Storage.copy_of(rows), ()
            storage = old.plus(space.storable(new))
            segments = segments if storage.rows.dtype == old.rows.dtype else ()
            self._hold(space, storage, segments, narrow and is_narrow(source))

    def _request(
        self,
        queries: Data,
        allow: Any,
        by: Any,
        dtype: DType,
        threads: int | None,
        progress: ProgressOption,
    ) -> Request:
        held, (rows, _), segments, narrow = self._contents
        inputs = Inputs(held, rows, rows, narrow)
        if queries is not None:
            queries = as_lazy(queries, "queries", held.metric.data)
            source = read_more(held, queries, "queries", self._columns)
            space = space_for_more(held, source, adding=False)
            if space is not held:
                rows = space.adopt(held.as_source(rows), "data", remember=True)
                segments = tuple(cut_into_segments(space, rows))
            adopted = adopt_by_slabs(space, source, "queries", remember=False)
            inputs = Inputs(space, adopted, rows, narrow and is_narrow(source))
        dtype = self._dtype if dtype is None else dtype
        threads = self._threads if threads is None else threads
        return Request(inputs, queries is None, segments, allow, by, dtype, threads, progress)

    def __getstate__(self) -> dict[str, Any]:
        """Rows and parameters only: filters depend on the CPU, and are rebuilt on first use."""
        space, storage, _, narrow = self._contents
        return {
            "format": FORMAT_VERSION,
            "rows": storage.to_pickle(),
            "narrow": narrow,
            "space": space.kind,
            "width": space.width,
            "vocabulary": list(space.vocabulary),
            "metric": self.metric,
            "params": space.params,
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
        state = _from_format_1(state) if state["format"] == 1 else state
        space = make_space(*(state[key] for key in ("space", "metric", "params", "width")))
        space.vocabulary.update((item, number) for number, item in enumerate(state["vocabulary"]))
        self._configure(state["columns"], state["dtype"], state["threads"])
        self._hold(space, Storage.from_pickle(state["rows"], space), (), state["narrow"])


def _from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    rows = state["rows"]
    sparse = isinstance(rows, tuple)
    return state | {
        "narrow": is_narrow(rows[2] if sparse else rows),
        "space": "sparse" if sparse else "dense",
        "width": rows[3] if sparse else rows.shape[1],
        "vocabulary": [],
    }
