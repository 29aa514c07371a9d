"""k-means' loop for mixed tables."""

from typing import Any, NamedTuple

import numpy as np

from nearwise._cluster.kmeans import Clusters
from nearwise._cluster.lloyd import Clusterable, Settings, best_run, read_weights, warn_if_unused
from nearwise._cluster.table_items import TableItems
from nearwise._kernels import engine
from nearwise._machine import require_memory
from nearwise._options import choose_threads, choose_types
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
        As in `cdist`, float32 narrows only the result: the summaries' numbers are of that type.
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
    result_type = choose_types(False, dtype)[1]
    items = TableItems(table, params, threads)
    weights = read_weights(sample_weight, len(items))
    settings = Settings(k, restarts, max_iter, seed, progress)
    settings.check(weights)
    require_memory(32 * k * len(items.categories), "the frequencies of the categories", "Lower k.")
    rows = _Table(items, weights, k)
    if not isinstance(init, str):
        init = rows.centres_at(_read_row_numbers(init, k, len(items)))
    run = best_run(rows, init, settings)
    rows.start(run.centres)
    rows.assign()
    for row in np.flatnonzero(rows.distances == np.inf)[:1]:
        raise ValueError(
            f"the distance from row {row} to every cluster is undefined; drop the row, or fill in "
            "its missing values"
        )
    warn_if_unused(run.labels, k)
    summaries = zip(*run.centres, strict=True)
    centres = [items.describe(means, shares, result_type) for means, shares in summaries]
    return Clusters(centres, run.labels, run.cost, run.iterations, run.converged)


def _read_row_numbers(init: Any, k: int, n: int) -> Array:
    rows = np.asarray(init)
    if rows.dtype.kind not in "iu" or rows.shape != (k,) or not 0 <= rows.min() <= rows.max() < n:
        raise ValueError(f'init must be "k-means++", "random" or {k} row numbers below {n}')
    return rows


class _Summaries(NamedTuple):
    """A row for each cluster, with NaN for a column of which it knows no value."""

    means: Array  # 1 in nominal columns
    frequencies: Array  # of every column's categories


class _Table(Clusterable[_Summaries]):
    """A cost is a distance, and 1 where that is undefined."""

    def __init__(self, items: TableItems, weights: Array, k: int) -> None:
        self.items, self.weights, self.k = items, weights, k
        self.shares = np.ldexp(weights, -np.frexp(weights.max())[1] - len(weights).bit_length())
        self.nominal = np.array([kind == "nominal" for kind in items.kinds])
        periods = [kind[1] if isinstance(kind, tuple) else 0 for kind in items.kinds]
        self.periods = np.array(periods, float)
        self.owners = np.arange(len(items.kinds)).repeat(list(map(len, items.category_codes)))
        self.crew = choose_threads(items.threads, 4 * items.rows.size * k)

    def distances_from(self, rows: Array) -> Array:
        distances = self.items.distances(self.items.rows[rows], self.items.rows)
        distances[np.isnan(distances)] = 1
        return distances

    def centres_at(self, rows: Array) -> _Summaries:
        labels = np.arange(self.k, dtype=np.int64)
        return self._summaries(self.items.rows[rows], labels, np.ones(self.k))

    def start(self, centres: _Summaries) -> None:
        self.present = centres

    def assign(self) -> Array:
        labels, self.distances = engine.nearest_summaries(
            self.items.space.formula, self.items.rows, self.nominal, *self.present, self.crew
        )
        return labels

    def summarise(self, labels: Array) -> Array:
        self.labels = labels
        self.members = np.bincount(labels[self.weights > 0], minlength=self.k)
        return self.members

    def move(self) -> float:
        before, filled = self.present, self.members[:, np.newaxis] > 0
        after = self._summaries(self.items.rows, self.labels, self.shares)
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
    def _summaries(self, rows: Array, labels: Array, weights: Array) -> _Summaries:
        """The weights add up to 1 at most, or are those of one row a cluster, so sums fit."""
        counts, cyclic = np.zeros((self.k, len(self.owners))), self.periods > 0
        totals, anchors, offsets, cosines = engine.tally_table(
            rows, labels, weights, self.nominal.view(np.uint8), self.periods, counts
        )
        means = anchors + offsets / totals
        if cyclic.any():
            turns = np.arctan2(offsets, cosines) / (2 * np.pi)
            directions = (anchors + turns * self.periods) % self.periods
            means = np.where(cyclic & (totals > 0), directions, means)
        means[:, self.nominal] = 1
        return _Summaries(means, counts / totals[:, self.owners])
