"""k-means' loop for mixed tables."""

from typing import Any, NamedTuple

import numpy as np

from nearwise._cluster.bridge import TableItems
from nearwise._cluster.kmeans import Clusters
from nearwise._cluster.lloyd import Settings, Space, best_run, read_weights, warn_if_unused
from nearwise._machine import require_memory
from nearwise._options import float_type
from nearwise._types import Array, Data, DType, ProgressOption

_ROUNDING = 1e-12  # of a mean, in ranges of its column


def ksummary(
    table: Data,
    k: int,
    *,
    init: Any = "k-means++",
    restarts: int = 1,
    max_iter: int = 100,
    sample_weight: Any = None,
    seed: Any = 0,
    dtype: DType = None,
    threads: int | None = None,
    progress: ProgressOption = False,
    **params: Any,
) -> Clusters:
    """Divide the rows of a mixed table into `k` clusters, as `kmeans` does for numbers.

    A cluster is summarised by the means of its measured columns and the frequencies of its
    categories. A row's distance to it is Gower's, with 1 - frequency as a nominal column's term.

    Parameters
    ----------
    table : any table that the gower metric takes
    k : int
    init : "k-means++", "random" or k row numbers
    restarts, max_iter, sample_weight, seed, threads, progress
        As in `kmeans`.
    dtype
        Has no effect: Gower's distance is computed in float64.
    **params
        Those of gower, such as `kinds` and `w`.

    Returns
    -------
    Clusters
        `centres` has a dict for each cluster, from a column to its mean or to its categories'
        frequencies. `distortion` is the weighted sum of the rows' distances to their clusters.

    Examples
    --------
    >>> import nearwise as nw
    >>> table = {"age": [20, 30, 70, 80], "pet": ["cat", "dog", "fish", "fish"]}
    >>> nw.ksummary(table, 2, init=[0, 3]).centres
    [{'age': 25.0, 'pet': {'cat': 0.5, 'dog': 0.5}}, {'age': 75.0, 'pet': {'fish': 1.0}}]
    """
    float_type(dtype)
    items = TableItems(table, params, threads)
    weights = read_weights(sample_weight, len(items))
    settings = Settings(k, restarts, max_iter, seed, progress)
    settings.check(weights)
    require_memory(32 * k * len(items.categories), "the frequencies of the categories", "Lower k.")
    space = _Table(items, weights)
    if not isinstance(init, str):
        init = space.centres_at(_read_row_numbers(init, k, len(items)))
    run = best_run(space, init, settings)
    space.start(run.centres)
    space.assign()
    for row in np.flatnonzero(space.distances == np.inf)[:1]:
        raise ValueError(
            f"the distance from row {row} to every cluster is undefined; drop the row, or fill in "
            "its missing values"
        )
    warn_if_unused(run.labels, k)
    centres = [items.describe(*summary) for summary in zip(*run.centres, strict=True)]
    return Clusters(centres, run.labels, run.cost, run.iterations, run.converged)


def _read_row_numbers(init: Any, k: int, n: int) -> Array:
    rows = np.asarray(init)
    if rows.dtype.kind not in "iu" or rows.shape != (k,) or not 0 <= rows.min() <= rows.max() < n:
        raise ValueError(f'init must be "k-means++", "random" or {k} row numbers below {n}')
    return rows


class _Summaries(NamedTuple):
    """A row for each cluster, with NaN for a column of which it knows no value."""

    means: Array  # 1 in nominal columns
    frequencies: Array  # of every column's categories, then NaN for a missing one


class _Table(Space[_Summaries]):
    """A cost is a distance, and 1 where that is undefined."""

    def __init__(self, items: TableItems, weights: Array) -> None:
        self.items, self.weights = items, weights
        self.nominal = [place for place, kind in enumerate(items.kinds) if kind == "nominal"]
        codes = np.nan_to_num(items.rows[:, self.nominal], nan=len(items.categories))
        self.codes, self.recoded = codes.astype(np.intp), items.rows.copy()

    def costs_from_rows(self, rows: Array) -> Array:
        return np.nan_to_num(self.items.distances(self.items.rows[rows], self.items.rows), nan=1)

    def centres_at(self, rows: Array) -> _Summaries:
        return self._summaries(rows, np.arange(len(rows)), np.ones(len(rows)), len(rows))

    def start(self, centres: _Summaries) -> None:
        self.present = centres

    def assign(self) -> Array:
        """A category is replaced by its frequency, whose term against 1 is the one wanted."""
        labels, self.distances = (
            np.zeros(len(self.weights), int),
            np.full(len(self.weights), np.inf),
        )
        for cluster, (means, frequencies) in enumerate(zip(*self.present, strict=True)):
            self.recoded[:, self.nominal] = frequencies[self.codes]
            distances = self.items.distances(means[np.newaxis], self.recoded)[0]
            labels[distances < self.distances] = cluster
            np.fmin(self.distances, distances, out=self.distances)
        return labels

    def summarise(self, labels: Array) -> Array:
        self.labels = labels
        self.members = np.bincount(labels[self.weights > 0], minlength=len(self.present.means))
        return self.members

    def move(self) -> float:
        before, filled = self.present, self.members[:, np.newaxis] > 0
        after = self._summaries(slice(None), self.labels, self.weights, len(filled))
        self.present = _Summaries(*map(np.where, (filled, filled), after, before))
        pairs = zip(before, self.present, strict=True)
        return float(not all(np.array_equal(*pair, equal_nan=True) for pair in pairs))

    def costs(self, labels: Array) -> Array:
        return np.where(self.distances < np.inf, self.distances, 1)

    def noise(self, labels: Array) -> float:
        return _ROUNDING

    def centres(self) -> _Summaries:
        return self.present

    @np.errstate(invalid="ignore")
    def _summaries(self, rows: Any, labels: Array, weights: Array, k: int) -> _Summaries:
        means = np.ones((k, len(self.items.kinds)))
        frequencies = np.full((k, len(self.items.categories) + 1), np.nan)
        for place, kind in enumerate(self.items.kinds):
            values = self.items.rows[rows, place]
            known = values == values
            values, clusters, shares = values[known], labels[known], weights[known]
            totals = np.bincount(clusters, shares, k)
            if kind != "nominal":
                means[:, place] = _means(kind, values, clusters, shares, totals)
                continue
            own = self.items.category_codes[place]
            cells = clusters * len(own) + (values.astype(np.intp) - own.start)
            counts = np.bincount(cells, shares, k * len(own)).reshape(k, len(own))
            frequencies[:, own] = counts / totals[:, np.newaxis]
        return _Summaries(means, frequencies)


def _means(kind: Any, values: Array, clusters: Array, weights: Array, totals: Array) -> Any:
    def mean(terms: Array) -> Any:
        return np.bincount(clusters, terms * (weights / totals[clusters].clip(1e-300)), len(totals))

    # Offsets from one member keep their digits, and leave the mean of equal values exact.
    anchors = np.full(len(totals), np.nan)
    anchors[clusters[weights > 0]] = values[weights > 0]
    offsets = values - anchors[clusters]
    if not isinstance(kind, tuple):
        return anchors + mean(offsets)
    period = kind[1]
    angles = offsets * (2 * np.pi / period)
    turn = np.arctan2(mean(np.sin(angles)), mean(np.cos(angles))) / (2 * np.pi)
    return (anchors + turn * period) % period
