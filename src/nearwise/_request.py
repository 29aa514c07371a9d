"""A search request, from checked arguments to finished results."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np

from nearwise._inputs import Rows, check_finite, kernel_ready, kernel_rows, row_entries
from nearwise._inputs.selection import EVERYTHING, read_selection
from nearwise._kernels import engine
from nearwise._machine import fits_in_memory, require_memory
from nearwise._metrics import Metric
from nearwise._options import Progress, choose_threads, choose_types, positive_integer
from nearwise._passes import Passes
from nearwise._results import PADDING, Matches, Neighbors
from nearwise._sampling import make_measure
from nearwise._segments import Segment
from nearwise._types import Array, DType, ProgressOption

_ROW_WORK = 8  # reading or preparing a data row costs about as much as this many queries
_FORECAST_PAIRS = 4096
_FORECAST_FROM = 10**8  # pairs; a smaller search ends about as soon as its forecast


class Request:
    """`queries` is None in a self-search."""

    def __init__(
        self,
        metric: Metric,
        queries: Rows | None,
        data: Rows,
        segments: Iterable[Segment],
        allow: Any,
        by: Any,
        dtype: DType,
        threads: int | None,
        progress: ProgressOption,
    ) -> None:
        self.metric, self.data, self.segments, self.progress = metric, data, segments, progress
        self.among_themselves = queries is None
        self.queries = data if queries is None else queries
        self.n, self.m = n, m = len(self.queries), len(data)
        self.selective = allow is not None or by is not None
        self.selection = (
            read_selection(allow, by, n, m, queries is None) if self.selective else EVERYTHING
        )
        self.single, self.result_type = choose_types(self.queries, data, dtype)
        self.threads = choose_threads(
            threads, (n + _ROW_WORK) * m * (row_entries(data) + _ROW_WORK)
        )
        self.key_type = np.dtype(np.float32 if self.single else np.float64)

    def nearest(self, k: int, farthest: bool) -> Neighbors:
        k = positive_integer(k, "k")
        if k > self.m - self.among_themselves and self.n and not self.selective:
            rows = f"{self.m - 1} other rows" if self.among_themselves else f"{self.m} rows"
            raise ValueError(f"k is {k}, but the data has only {rows}; lower k")
        require_memory(
            self.n * k * (8 + self.key_type.itemsize),
            "the neighbours",
            "Lower k, or pass fewer queries at a time.",
        )
        distances = np.empty((self.n, k), self.key_type)
        indices = np.empty((self.n, k), np.int64)
        filled = np.zeros(self.n, np.int64)
        self._search(engine.Nearest(distances, indices, filled, farthest), farthest)
        if self.selective and (filled < k).any():
            unfilled = np.arange(k) >= filled[:, np.newaxis]
            distances[unfilled], indices[unfilled] = np.inf, PADDING
        return Neighbors(self._narrow(distances), indices, self.m, self.among_themselves)

    def within(self, radius: Any) -> Matches:
        radius = self._read_radius(radius)
        pairs = self.n * self.m
        if pairs >= _FORECAST_FROM and not fits_in_memory(2 * pairs * self._match_bytes):
            self._require_room(2 * self._forecast_matches(radius))
        results = engine.Within(radius, self.single, self.m)
        self._search(results, False, lambda: self._require_room(results.entries))
        indptr = np.zeros(self.n + 1, np.int64)
        results.count(indptr[1:])
        np.cumsum(indptr, out=indptr)
        indices, distances = np.empty(indptr[-1], np.int64), np.empty(indptr[-1], self.key_type)
        results.move(indptr[:-1].copy(), indices, distances)
        engine.sort_rows(indptr, indices, distances, self.threads)
        return Matches(indptr, indices, self._narrow(distances), self.m, self.among_themselves)

    def _search(
        self, results: engine.Results, farthest: bool, watch: Callable[[], None] | None = None
    ) -> None:
        if self.n == 0 or self.m <= 1 or self.selective:  # kernels check only the rows they read
            self._check_inputs(data_too=self.n == 0 or self.m <= 1)
        with Progress(self.progress, self.n * self.m) as progress:

            def report(pairs: int) -> None:
                progress(pairs)
                if watch is not None:
                    watch()

            passes = Passes(
                self.metric,
                self.queries,
                self.data,
                self.among_themselves,
                self.selection,
                self.single,
                farthest,
                self.threads,
                results,
                report if self.progress or watch else None,
            )
            with self._naming_bad_rows():
                for segment in self.segments if self.n else ():
                    passes.search(segment)

    @contextmanager
    def _naming_bad_rows(self) -> Iterator[None]:
        try:
            yield
        except engine.NotFinite:
            self._check_inputs(data_too=True)
            raise

    def _check_inputs(self, data_too: bool) -> None:
        check_finite(self.queries, "queries")
        if data_too:
            check_finite(self.data, "data", self.selection.allowed)

    def _narrow(self, distances: Array) -> Array:
        if distances.dtype == self.result_type:
            return distances
        with np.errstate(over="ignore"):
            return distances.astype(self.result_type)

    def _read_radius(self, radius: Any) -> float:
        if isinstance(radius, np.ndarray) and radius.ndim == 0:
            radius = radius.item()
        if isinstance(radius, bool) or not isinstance(radius, Real):
            raise TypeError(f"radius must be one real number, not {radius!r}")
        if math.isnan(radius) or (radius < 0 and not self.metric.signed):
            raise ValueError(f"radius is {radius}, which no {self.metric.name} distance is within")
        with np.errstate(over="ignore"):  # so that radius=0.1 includes a float32 distance of 0.1
            return float(self.key_type.type(radius))

    @property
    def _match_bytes(self) -> int:
        return 8 + self.key_type.itemsize

    def _require_room(self, matches: float) -> None:
        require_memory(
            matches * self._match_bytes,
            "the matches within this radius",
            "Use a smaller radius, fewer queries at a time, or knn.",
        )

    def _forecast_matches(self, radius: float) -> float:
        """A count that the matches almost surely exceed, from a random sample of pairs."""
        size = min(_FORECAST_PAIRS, max(64, (1 << 21) // (row_entries(self.data) + 1)))
        random = np.random.default_rng(0)
        i, j = random.integers(self.n, size=size), random.integers(self.m, size=size)
        admitted = self.selection.admits(i, j)
        sides = (self.queries[i[admitted]], self.data[j[admitted]])
        x, y = (kernel_rows(kernel_ready(rows)) for rows in sides)
        distances = np.empty(x.count)
        measure = make_measure(self.metric, x, y, self.single)
        with self._naming_bad_rows():
            engine.fill_matrix(measure, engine.PAIRED, distances, 1, None)
        hits = int(np.count_nonzero(distances <= radius))
        return (hits - 4 * math.sqrt(hits)) / size * self.n * self.m
