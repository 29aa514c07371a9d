"""Strings. RapidFuzz computes every distance; the kernels only choose the pairs of a search."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nearwise._inputs.strings import Strings, code_points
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
_FIRST_BLOCK_WORK = 1 << 27
_BLOCK_SECONDS = 0.08  # between looks at Ctrl-C and progress
_BLOCK_PAIRS = 1 << 22  # at most, where a block is computed apart from the result


@dataclass(frozen=True, slots=True)
class _Letters:
    texts: list[str]
    spans: Array  # each text's start and stop in `letters`
    letters: Array

    def __len__(self) -> int:
        return len(self.texts)


class StringSpace(Space):
    """Its rows are an array with one column of strings."""

    kind = "strings"

    def __init__(self, metric: Metric, params: dict[str, Any], width: int, recipe: Recipe) -> None:
        from rapidfuzz import distance

        super().__init__(metric, params, width, recipe)
        module, normalize = getattr(distance, _MODULES[metric.name]), params.get("normalize", False)
        self._scorer = engine.Scorer(metric.name, module.distance, normalize)
        self._function = module.normalized_distance if normalize else module.distance

    def adopt(self, source: Strings, name: str, remember: bool) -> Rows:
        texts = source.prepared(self.params.get("processor"), name)
        return np.fromiter(texts, object, len(texts))[:, np.newaxis]

    def converted_bytes(self, rows: Rows) -> int:
        return 24 + 4 * _typical_length(rows)

    def convert(self, rows: Rows, single: bool) -> Rows:
        texts = rows[:, 0].tolist()
        ends = np.fromiter(map(len, ["", *texts]), np.int64, len(texts) + 1).cumsum()
        return _Letters(texts, np.column_stack([ends[:-1], ends[1:]]), code_points([*texts, " "]))

    def for_kernels(self, rows: Rows, order: Array | None = None, first_id: int = 0) -> engine.Rows:
        return engine.Rows(rows.spans, order, first_id, rows, self.row_work(rows))

    def row_work(self, rows: Rows) -> int:
        length = (
            len(rows.letters) // len(rows) if isinstance(rows, _Letters) else _typical_length(rows)
        )
        cells_at_once = 1 if self.metric.name == "damerau_levenshtein" else 64
        return 64 + 16 * length * (1 + length // cells_at_once)

    def measure(
        self, queries: engine.Rows, data: engine.Rows, single: bool, tile_work: int = 0
    ) -> engine.Measure:
        fill = partial(self._fill, queries, data)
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
        from rapidfuzz.process import Matcher

        x, y = (_texts(rows) for rows in (queries, data))
        upper = layout == engine.CONDENSED
        in_place = not upper and out.flags.c_contiguous
        matcher, first = Matcher(y, scorer=self._function), 0
        work = max(self.row_work(queries.entries), self.row_work(data.entries))
        start, step = 0, _FIRST_BLOCK_WORK // (work * len(y)) + 1
        while start < len(x):
            if upper and start - first > (len(y) - first) // 8:
                matcher, first = Matcher(y[start:], scorer=self._function), start
            step = step if in_place else min(step, _BLOCK_PAIRS // (len(y) - first) + 1)
            stop, began = min(start + step, len(x)), time.perf_counter()
            block = (
                out[start:stop] if in_place else np.empty((stop - start, len(y) - first), out.dtype)
            )
            matcher.all(x[start:stop], workers=threads, out=block)
            if upper:
                for i, row in enumerate(block, start):
                    at = i * (2 * len(y) - i - 1) // 2
                    out[at : at + len(y) - i - 1] = row[i + 1 - first :]
            elif not in_place:
                out[start:stop] = block
            if progress is not None:
                progress((stop - start) * (len(y) - (start + stop + 1) // 2 * upper))
            pace = min(_BLOCK_SECONDS / (time.perf_counter() - began), 8)
            start, step = stop, int(step * pace) + 1

    def filters(self, farthest: bool) -> tuple[FilterName, ...]:
        return () if farthest else ("panels",)

    def prepare_filter(
        self, name: FilterName, data: engine.Rows, edges: Array | None, single: bool, threads: int
    ) -> engine.Filter:
        return engine.StringPanels(data, edges, threads)


def _typical_length(rows: Array) -> int:
    sample = rows[:: len(rows) // 64 + 1, 0]
    return sum(map(len, sample)) // max(1, len(sample))


def _texts(rows: engine.Rows) -> list[str]:
    texts: list[str] = rows.entries.texts
    return texts if rows.row_numbers is None else [texts[row] for row in rows.row_numbers]


class LetterSpace(DenseSpace):
    """Strings of one length under hamming, as rows of code points."""

    kind = "letters"

    def adopt(self, source: Any, name: str, remember: bool) -> Rows:
        texts = source.prepared(self.params.get("processor"), name)
        lengths = {*map(len, texts)}
        if lengths == {0} and self.width == 1:  # a space has at least one column
            return np.full((len(texts), 1), -1)
        if lengths - {self.width}:
            row = next(row for row, text in enumerate(texts) if len(text) != self.width)
            raise ValueError(
                f"{name} row {row} has {len(texts[row])} characters, but others have {self.width}. "
                "hamming needs equal lengths; levenshtein does not."
            )
        return code_points(texts).reshape(len(texts), self.width)
