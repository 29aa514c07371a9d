"""Lloyd's iterations, for any kind of rows that can be assigned to centres and summarised."""

import math
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from nearwise._cluster.seeding import plus_plus
from nearwise._options import Progress, positive_integer
from nearwise._types import Array, ProgressOption

Centres = TypeVar("Centres")


class Clusterable(ABC, Generic[Centres]):
    """Rows, and what a centre is for them. A row's cost is its part of the distortion."""

    weights: Array  # float64
    unit: float = 0  # a cost is the squared distance in this unit; at 0, the distance itself

    @abstractmethod
    def distances_from(self, rows: Array) -> Array:
        """A line for each of these rows: every row's distance, were that one its centre."""

    @abstractmethod
    def centres_at(self, rows: Array) -> Centres: ...

    @abstractmethod
    def start(self, centres: Centres) -> None:
        """Begin a run."""

    @abstractmethod
    def assign(self) -> Array:
        """Each row's nearest centre."""

    @abstractmethod
    def summarise(self, labels: Array) -> Array:
        """Take these as the clusters, and count the rows of positive weight in each."""

    @abstractmethod
    def move(self) -> float:
        """Move the centres to the clusters' summaries. Returns how far: 0 only if none moved."""

    @abstractmethod
    def costs(self, labels: Array) -> Array: ...

    @abstractmethod
    def centres(self) -> Centres:
        """A copy of the present ones."""

    def final_labels(self, labels: Array) -> Array:
        """The latest assignment, with any near ties that it left open settled."""
        return labels

    def sort_key(self) -> Array | None:
        """A number for each row that depends on its values alone, if there is one."""
        return None

    def noise(self, labels: Array) -> Array | float:
        """The cost that rounding can give a row that equals the rest of its cluster."""
        return 0.0


class Run(NamedTuple, Generic[Centres]):
    centres: Centres
    labels: Array
    cost: float
    iterations: int
    converged: bool


@dataclass(frozen=True)
class Settings:
    k: int
    restarts: int
    max_iter: int
    seed: Any
    progress: ProgressOption
    tol: float = 0

    def check(self, weights: Array) -> None:
        for name in ("k", "restarts", "max_iter"):
            positive_integer(getattr(self, name), name)
        if not (isinstance(self.tol, int | float | np.number) and 0 <= self.tol < math.inf):
            raise ValueError(f"tol must be a finite number from 0 up, not {self.tol!r}")
        if self.k > (count := np.count_nonzero(weights)):
            rows = "rows" if count == len(weights) else "rows that count"
            raise ValueError(f"k is {self.k}, but there are only {count} {rows}; lower k")


def read_weights(sample_weight: Any, n: int) -> Array:
    if sample_weight is None:
        return np.ones(n)
    weights = np.array(sample_weight, np.float64)
    weights = np.full(n, weights) if weights.ndim == 0 else weights
    if weights.shape != (n,):
        raise ValueError(
            f"sample_weight must have one number for each of {n} rows: {weights.shape}"
        )
    for row in np.flatnonzero(~((weights >= 0) & (weights < np.inf)))[:1]:
        raise ValueError(f"sample_weight is {weights[row]} at row {row}; use finite weights from 0")
    if n and not weights.any():
        raise ValueError("sample_weight is zero for all rows; give some a positive weight")
    return weights


def best_run(
    rows: Clusterable[Centres], init: Centres | str, settings: Settings, tolerance: float = 0
) -> Run[Centres]:
    """The run of lowest cost. Each ends when the centres move by `tolerance` or less."""
    named = isinstance(init, str)
    if named and init not in ("k-means++", "random"):
        raise ValueError(f'init must be "k-means++", "random" or the first centres, not {init!r}')
    if not named and settings.restarts > 1:
        raise ValueError("restarts from given centres would all be the same; leave restarts at 1")
    random = np.random.default_rng(settings.seed)
    pairs = len(rows.weights) * settings.k * (settings.max_iter + 1)
    best = None
    with Progress(settings.progress, settings.restarts * pairs) as report:
        for restart in range(settings.restarts):
            report(restart * pairs - report.done)
            first = _draw(rows, init, settings.k, random) if isinstance(init, str) else init
            run = _run(rows, first, settings, tolerance, report)
            best = run if best is None or run.cost < best.cost else best
    assert best is not None
    return best


def warn_if_unused(labels: Array, k: int, category: type[Warning] = UserWarning) -> None:
    if (used := np.count_nonzero(np.bincount(labels))) < k:
        message = f"Number of distinct clusters ({used}) is below {k}. Are most rows duplicates?"
        warnings.warn(message, category, stacklevel=3)


def _draw(rows: Clusterable[Centres], init: str, k: int, random: np.random.Generator) -> Centres:
    weights = rows.weights
    if init == "random":
        return rows.centres_at(random.choice(len(weights), k, False, weights / weights.sum()))
    chosen = plus_plus(rows.distances_from, rows.unit, weights, k, rows.sort_key(), random)
    return rows.centres_at(chosen)


def _run(
    rows: Clusterable[Centres],
    first: Centres,
    settings: Settings,
    tolerance: float,
    report: Progress,
) -> Run[Centres]:
    rows.start(first)
    labels, iterations, shift = rows.assign(), 0, math.inf
    while iterations < settings.max_iter and shift > tolerance:
        iterations += 1
        members = rows.summarise(labels)
        if not members.all():
            costs = rows.costs(labels)
            costs[(rows.weights == 0) | (costs <= rows.noise(labels))] = 0
            if not costs.any():  # rounding alone would pass rows between equal centres for ever
                shift = 0
                break
            rows.summarise(_fill_empty(labels, members, costs))
        if shift := rows.move():
            labels = rows.assign()
        report(len(labels) * settings.k)
    labels = rows.final_labels(labels).astype(np.int64)
    cost = float(np.multiply(costs := rows.costs(labels), rows.weights, out=costs).sum())
    return Run(rows.centres(), labels, cost, iterations, shift <= tolerance)


def _fill_empty(labels: Array, members: Array, costs: Array) -> Array:
    """Each empty cluster takes the costliest row that another cluster can spare."""
    labels, members = labels.copy(), members.copy()
    for cluster in np.flatnonzero(members == 0):
        while costs[row := costs.argmax()] > 0:
            costs[row] = 0
            if members[labels[row]] > 1:
                members[labels[row]] -= 1
                labels[row] = cluster
                break
    return labels
