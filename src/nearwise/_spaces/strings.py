"""Strings. RapidFuzz computes every distance; the kernels only choose the pairs of a search."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nearwise._inputs.strings import Strings
from nearwise._kernels import engine
from nearwise._metrics import Metric
from nearwise._metrics.recipes import Recipe
from nearwise._spaces.base import FilterName, Rows, Space
from nearwise._spaces.dense import DenseSpace
from nearwise._types import Array

_MODULES = {
    "levenshtein": "Levenshtein",
    "osa": "OSA",
    "damerau_levenshtein": "DamerauLevenshtein",
    "indel": "Indel",
    "jaro": "Jaro",
    "jaro_winkler": "JaroWinkler",
}
_FEWEST_IN_BLOCK = 12  # with fewer rows on a side, pair by pair is faster
_BLOCK_ROWS = 512  # enough to repay reading the other side again
_FIRST_BLOCK_WORK = 1 << 29
_BLOCK_SECONDS = 0.08  # between looks at Ctrl-C and progress
_BLOCK_PAIRS = 1 << 22


class StringSpace(Space):
    """Its rows are `Strings`, or in an index, an array with one column of them."""

    kind = "strings"

    def __init__(self, metric: Metric, params: dict[str, Any], width: int, recipe: Recipe) -> None:
        from rapidfuzz import distance

        super().__init__(metric, params, width, recipe)
        module, normalize = getattr(distance, _MODULES[metric.name]), params.get("normalize", False)
        self._scorer = engine.Scorer(metric.name, module.distance, normalize)
        self._function = module.normalized_distance if normalize else module.distance

    def adopt(self, source: Strings, name: str, remember: bool) -> Rows:
        return source.processed(self.params.get("processor"), name)

    def storable(self, rows: Rows) -> Rows:
        return np.fromiter(rows.texts, object, len(rows))[:, np.newaxis]

    def converted_bytes(self, rows: Rows) -> int:
        return 0 if isinstance(rows, Strings) else 1  # an index keeps them converted, all together

    def convert(self, rows: Rows, single: bool) -> Rows:
        return rows if isinstance(rows, Strings) else Strings.of(rows[:, 0].tolist(), "the index")

    def for_kernels(self, rows: Rows, order: Array | None = None, first_id: int = 0) -> engine.Rows:
        return engine.Rows(rows.spans, order, first_id, rows, self.row_work(rows))

    def row_work(self, rows: Rows) -> int:
        step = len(rows) // 16 + 1
        sample = rows.texts[::step] if isinstance(rows, Strings) else rows[::step, 0]
        length = sum(map(len, sample)) // max(1, len(sample))
        cells_at_once = 1 if self.metric.name == "damerau_levenshtein" else 64
        return 64 + 16 * length * (1 + length // cells_at_once)

    def measure(
        self, queries: engine.Rows, data: engine.Rows, single: bool, tile_work: int = 0
    ) -> engine.Measure:
        few = min(queries.count, data.count) < _FEWEST_IN_BLOCK
        fill = None if few else partial(self._fill, queries, data)
        return engine.StringMeasure(self.formula, queries, data, single, self._scorer, fill)

    def _fill(
        self,
        queries: engine.Rows,
        data: engine.Rows,
        layout: int,
        out: Array,
        threads: int,
        progress: Callable[[int], None] | None,
    ) -> None:
        """RapidFuzz's matrices put many queries in one vector, so they beat any loop of pairs."""
        from rapidfuzz.process import cdist

        x, y = _texts(queries), _texts(data)
        work = max(self.row_work(queries.entries), self.row_work(data.entries))
        pairs, top, condensed = _FIRST_BLOCK_WORK // work + 1, 0, layout == engine.CONDENSED
        while top < len(x):
            left = top if condensed else 0
            height = max(pairs // (len(y) - left), min(_BLOCK_ROWS, math.isqrt(pairs)))
            bottom = min(top + (min(height, _BLOCK_ROWS) if condensed else height), len(x))
            while left < len(y):
                right, began = min(left + pairs // (bottom - top) + 1, len(y)), time.perf_counter()
                target = None if condensed else out[top:bottom, left:right]
                in_place = target is not None and target.flags.c_contiguous
                block = target if in_place else np.empty((bottom - top, right - left), out.dtype)
                cdist(
                    x[top:bottom], y[left:right], scorer=self._function, workers=threads, out=block
                )
                if target is None:
                    _condense(block, top, left, len(y), out)
                elif not in_place:
                    target[...] = block
                if progress is not None:
                    progress(block.size)
                pace = _BLOCK_SECONDS / (time.perf_counter() - began)
                pairs, left = min(int(block.size * pace) + 1, 8 * pairs, _BLOCK_PAIRS), right
            top = bottom

    def filters(self, farthest: bool) -> tuple[FilterName, ...]:
        return () if farthest else ("panels",)

    def prepare_filter(
        self, name: FilterName, data: engine.Rows, edges: Array | None, single: bool, threads: int
    ) -> engine.Filter:
        return engine.StringPanels(data, edges, threads)


def _condense(block: Array, top: int, left: int, n: int, out: Array) -> None:
    for i, row in enumerate(block, top):
        first = max(left, i + 1)
        at = i * (2 * n - i - 3) // 2 + first - 1
        out[at : at + len(row[first - left :])] = row[first - left :]


def _texts(rows: engine.Rows) -> list[str]:
    texts: list[str] = rows.entries.texts
    return texts if rows.row_numbers is None else [texts[row] for row in rows.row_numbers]


class LetterSpace(DenseSpace):
    """Strings of one length under hamming, as rows of code points."""

    kind = "letters"

    def adopt(self, source: Any, name: str, remember: bool) -> Rows:
        strings = source.processed(self.params.get("processor"), name)
        lengths = np.diff(strings.spans).ravel()
        if self.width == 1 and not lengths.any():  # a space has at least one column
            return np.full((len(strings), 1), -1)
        for row in np.flatnonzero(lengths != self.width)[:1]:
            raise ValueError(
                f"{name} row {row} has {lengths[row]} characters, but others have {self.width}. "
                "hamming needs equal lengths; levenshtein does not."
            )
        return strings.letters[:-1].reshape(len(strings), self.width)
