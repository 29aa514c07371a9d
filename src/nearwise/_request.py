"""A search request, from checked arguments to finished results."""

import math
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

import numpy as np

from nearwise._inputs.selection import EVERYTHING, read_selection
from nearwise._kernels import engine
from nearwise._machine import fits_in_memory, require_memory
from nearwise._options import Progress, choose_threads, choose_types, positive_integer
from nearwise._passes import Passes
from nearwise._results import PADDING, Matches, Neighbors
from nearwise._segments import Segment, cut_into_segments
from nearwise._spaces import Inputs
from nearwise._spaces.deferred import check_rows, is_read_lazily, row_work
from nearwise._types import Array, DType, ProgressOption

_ROW_WORK = 8  # reading or preparing a data row costs about as much as this many queries
_UNDEFINED_ENTRIES = 1 << 18  # listed at a time
_FORECAST_PAIRS = 4096
_FORECAST_READS = 256  # pairs, where each row may cost a chunk from storage
_FORECAST_FROM = 10**8  # pairs; a smaller search ends about as soon as its forecast


def read_k(k: Any, n: int, m: int, among_themselves: bool, selective: bool) -> int:
    count = positive_integer(k, "k")
    if count > m - among_themselves and n and not selective:
        rows = f"{m - 1} other rows" if among_themselves else f"{m} rows"
        raise ValueError(f"k is {k}, but the data has only {rows}; lower k")
    return count


class Request:
    def __init__(
        self,
        inputs: Inputs,
        among_themselves: bool,
        segments: Iterable[Segment] | None,  # an index's own
        allow: Any,
        by: Any,
        dtype: DType,
        threads: int | None,
        progress: ProgressOption,
    ) -> None:
        self.space, self.queries, self.data, narrow = inputs
        self.among_themselves, self.segments, self.progress = among_themselves, segments, progress
        self.n, self.m = n, m = len(self.queries), len(self.data)
        self.selective = allow is not None or by is not None
        self.selection = (
            read_selection(allow, by, n, m, among_themselves) if self.selective else EVERYTHING
        )
        self.single, self.result_type = choose_types(narrow, dtype)
        self.row_work = row_work(self.space, self.data)
        work = (n + _ROW_WORK) * m * (self.row_work + _ROW_WORK)
        self.threads = choose_threads(threads, work, self.space.most_threads)
        self.key_type = np.dtype(np.float32 if self.single else np.float64)

    def nearest(self, k: int, farthest: bool) -> Neighbors:
        k = read_k(k, self.n, self.m, self.among_themselves, self.selective)
        require_memory(
            self.n * k * (8 + self.key_type.itemsize),
            "the neighbours",
            "Lower k, or pass fewer queries at a time.",
        )
        distances = np.empty((self.n, k), self.key_type)
        indices = np.empty((self.n, k), np.int64)
        filled = np.zeros(self.n, np.int64)
        self._search(engine.Nearest(distances, indices, filled, farthest), farthest)
        if self.n and filled.min() < k:
            unfilled = np.arange(k) >= filled[:, np.newaxis]
            distances[unfilled], indices[unfilled] = np.inf, PADDING
            self._append_undefined(distances, indices, filled)
        return Neighbors(self._narrow(distances), indices, self.m, self.among_themselves)

    def _append_undefined(self, distances: Array, indices: Array, filled: Array) -> None:
        """A short list has every defined distance, so the other admitted rows are at NaN."""
        k = indices.shape[1]
        short = np.flatnonzero(filled < k)
        listed = self.m if self.selective else min(self.m, k + 1)  # later rows are never needed
        rows, starts, counts = self.selection.admitted_rows(short, listed)
        own = self.selection.admits(short, short) if self.among_themselves else 0
        wanting = np.flatnonzero(counts - own > filled[short])
        step = max(1, _UNDEFINED_ENTRIES // k)
        for part in (wanting[at : at + step] for at in range(0, len(wanting), step)):
            queries, ranks = short[part], np.arange(k + 1)
            first = rows[(starts[part, np.newaxis] + ranks).clip(max=len(rows) - 1)]
            free = ranks < counts[part, np.newaxis]
            if self.among_themselves:
                free &= first != queries[:, np.newaxis]
            offsets = np.arange(len(part))[:, np.newaxis] * (self.m + 1)
            free &= ~np.isin(first + offsets, indices[queries].clip(max=self.m) + offsets)
            places = filled[queries, np.newaxis] + free.cumsum(axis=1) - 1
            at = np.nonzero(free & (places < k))
            cells = queries[at[0]], places[at]
            distances[cells], indices[cells] = np.nan, first[at]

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
                self.space,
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
            segments = self.segments
            if segments is None:
                segments = cut_into_segments(
                    self.space, self.data, queries=self.queries, k=results.k
                )
            for segment in segments if self.n else ():
                self._naming_bad_rows(passes.search, segment)

    def _naming_bad_rows(self, kernel: Callable[..., None], *arguments: Any) -> None:
        try:
            kernel(*arguments)
        except engine.BadValue:
            self._check_inputs(data_too=True)
            raise

    def _check_inputs(self, data_too: bool) -> None:
        check_rows(self.space, self.queries, "queries")
        if data_too:
            check_rows(self.space, self.data, "data", self.selection.allowed)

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
        name = self.space.metric.name
        if math.isnan(radius) or (radius < 0 and not self.space.formula.signed_values):
            raise ValueError(f"radius is {radius}, which no {name} distance is within")
        if self.space.recipe.shares and float(radius) >= 1:
            raise ValueError(
                f"radius is {radius}, but {name} is a share from 0 to 1, so every row would match. "
                "Pass normalize=False to count positions."
            )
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
        size = min(_FORECAST_PAIRS, max(64, (1 << 21) // (self.row_work + 1)))
        if is_read_lazily(self.queries) or is_read_lazily(self.data):
            size = min(size, _FORECAST_READS)
        random = np.random.default_rng(0)
        i, j = random.integers(self.n, size=size), random.integers(self.m, size=size)
        admitted = self.selection.admits(i, j)
        if not admitted.any():
            return 0
        sides = (self.queries[i[admitted]], self.data[j[admitted]])
        x, y = (self.space.for_kernels(self.space.convert(rows, self.single)) for rows in sides)
        distances = np.empty(x.count)
        measure = self.space.measure(x, y, self.single)
        self._naming_bad_rows(engine.fill_matrix, measure, engine.PAIRED, distances, 1, None)
        hits = int(np.count_nonzero(distances <= radius))
        return (hits - 4 * math.sqrt(hits)) / size * self.n * self.m
