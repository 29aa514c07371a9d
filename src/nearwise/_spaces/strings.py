"""Strings. RapidFuzz computes every distance; the kernels only choose the pairs of a search."""

from functools import partial
from typing import Any

import numpy as np

from nearwise._inputs.dense import aligned
from nearwise._inputs.strings import Strings
from nearwise._kernels import engine
from nearwise._metrics import Metric
from nearwise._metrics.recipes import Recipe
from nearwise._spaces.base import FilterName, Rows, Space
from nearwise._spaces.dense import DenseSpace
from nearwise._types import Array

_FEW_TEXTS = 4
_WORD_LETTERS = 64  # that RapidFuzz takes in one step
_MODULES = {
    "levenshtein": "Levenshtein",
    "osa": "OSA",
    "damerau_levenshtein": "DamerauLevenshtein",
    "indel": "Indel",
    "jaro": "Jaro",
    "jaro_winkler": "JaroWinkler",
}


class StringSpace(Space):
    """Its rows are `Strings`, or in an index, an array with one column of them."""

    kind = "strings"

    def __init__(self, metric: Metric, params: dict[str, Any], width: int, recipe: Recipe) -> None:
        from rapidfuzz import distance, process

        super().__init__(metric, params, width, recipe)
        module, normalize = getattr(distance, _MODULES[metric.name]), params.get("normalize", False)
        self._scorer = engine.Scorer(metric.name, module.distance, normalize)
        function = module.normalized_distance if normalize else module.distance
        self._matrix = partial(process.cdist, scorer=function)

    def _fill(self, x: list[str], y: list[str], out: Array) -> None:
        """RapidFuzz prepares each text of its first list, so a few are best there.

        One long text is not, where edits are counted, since it would leave the vectors empty.
        """
        few = min(x, y, key=len)
        counts_edits = self.metric.name in ("levenshtein", "osa", "damerau_levenshtein")
        alone = counts_edits and len(few) == 1 and len(few[0]) > _WORD_LETTERS
        if len(few) <= _FEW_TEXTS and (few is x) == alone:
            out[:] = self._matrix(y, x, dtype=out.dtype).T
        else:
            self._matrix(x, y, out=out)

    def adopt(self, source: Strings, name: str, remember: bool) -> Rows:
        return source.processed(self.params.get("processor"), name)

    def storable(self, rows: Rows) -> Rows:
        return np.fromiter(rows.texts, object, len(rows))[:, np.newaxis]

    def converted_bytes(self, rows: Rows) -> int:
        return 0 if isinstance(rows, Strings) else 1  # an index keeps them converted, all together

    def convert(self, rows: Rows, single: bool) -> Rows:
        if isinstance(rows, Strings):
            return Strings(rows.texts, aligned(rows.spans), aligned(rows.letters))
        return Strings.of(rows[:, 0].tolist(), "the index")

    def for_kernels(self, rows: Rows, order: Array | None = None, first_id: int = 0) -> engine.Rows:
        return engine.Rows(rows.spans, order, first_id, rows, self.row_work(rows))

    def row_work(self, rows: Rows) -> int:
        step = len(rows) // 16 + 1
        sample = rows.texts[::step] if isinstance(rows, Strings) else rows[::step, 0]
        length = sum(map(len, sample)) // max(1, len(sample))
        slowness = 4 if self.metric.name.startswith("jaro") and length > _WORD_LETTERS // 2 else 1
        return 64 + 16 * slowness * length * (1 + length // _WORD_LETTERS)

    def measure(
        self, queries: engine.Rows, data: engine.Rows, single: bool, tile_work: int = 0
    ) -> engine.Measure:
        return engine.StringMeasure(self.formula, queries, data, single, self._scorer, self._fill)

    def filters(self, farthest: bool) -> tuple[FilterName, ...]:
        return () if farthest else ("letters",)

    def prepare_filter(
        self, name: FilterName, data: engine.Rows, edges: Array | None, single: bool, threads: int
    ) -> engine.Filter:
        return engine.StringPanels(data, edges, threads)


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
