"""Dense and sparse rows of numbers in Lloyd's iterations."""

import math
from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from nearwise._cluster import bridge
from nearwise._cluster.distances import extremes
from nearwise._cluster.linkage import linkage
from nearwise._cluster.lloyd import Clusterable
from nearwise._inputs.dense import check_finite, slices
from nearwise._inputs.sparse import is_sparse
from nearwise._kernels import engine
from nearwise._machine import fits_in_memory
from nearwise._options import choose_threads
from nearwise._pairwise import cdist, pdist
from nearwise._search import knn
from nearwise._types import Array

# Bits from the unit up to the largest value, by bytes: weighted sums of their squares still fit.
_HEADROOM = {4: 32, 8: 380}
_SORTED_ROWS = 1 << 20  # more would take too long between looks for Ctrl-C
_MOST_SCREEN_COLUMNS = 32_768  # beyond, its rounding bound does not hold
_GROUPED_CENTRES = range(33, 4097)  # several of the screen's groups, and quick to put in order
_PAIR_COST = 6  # an exact distance, in pairs of float tiles


class Vectors(Clusterable[Array]):
    """A cost is the squared distance in `unit`s, so that it neither overflows nor vanishes.

    With `on_sphere`, the rows have length 1 and the centres are kept at that length.
    """

    sums: engine.ClusterSums
    crew: int  # the threads of a run

    def __init__(
        self, rows: Any, weights: Array, dtype: np.dtype[Any], on_sphere: bool, threads: int | None
    ) -> None:
        self.rows, self.weights, self.dtype, self.on_sphere = rows, weights, dtype, on_sphere
        # Left to its default where that is the same, as small calls are then quicker.
        self.options: Any = {"dtype": None if rows.dtype == dtype else dtype, "threads": threads}
        self.single, self.threads = dtype == np.float32, threads
        peak = _peak(rows)
        if peak > (1e37 if self.single else 1e290):
            raise ValueError(f"X has values too near the limit of {dtype} to average; rescale it")
        unit = math.ldexp(1, math.frexp(peak)[1] - _HEADROOM[dtype.itemsize])
        self.unit = max(unit, float(np.finfo(dtype).tiny))

    @np.errstate(over="ignore")  # given centres can be anywhere
    def as_costs(self, distances: Array) -> Array:
        distances *= 1 / self.unit
        return np.square(distances, out=distances)

    def sort_key(self) -> Array | None:
        if len(self.weights) > _SORTED_ROWS:
            return None
        direction = np.random.default_rng(0).random((1, self.rows.shape[1]), self.dtype)
        if is_sparse(self.rows):
            return np.asarray(self.rows @ -direction[0])  # as the metric dot has it
        return cdist(self.rows, direction, "dot", **self.options).ravel()

    def noise(self, labels: Array) -> Array:
        share = 4 * np.finfo(self.dtype if self.on_sphere else np.float64).eps
        lengths = cdist(self.present, np.zeros_like(self.present[:1])).ravel().astype(np.float64)
        return self.as_costs(share * lengths)[labels]

    def variance(self) -> float:
        """The mean over the columns, in squared units."""
        self.start(self.centres_at(np.zeros(1, int)))
        self.summarise(labels := np.zeros(len(self.weights), np.int32))
        self.move()
        total = (self.costs(labels) * self.weights).sum()
        return float(total / self.weights.sum() / self.rows.shape[1])

    def start(self, centres: Array) -> None:
        self.present = centres.astype(self.dtype, "C")
        self.drifts = np.zeros(len(centres))
        self.prepare()

    def summarise(self, labels: Array) -> Array:
        self.sums.update(labels, self.crew)
        return self.sums.members

    def move(self) -> float:
        centres = engine.Rows(self.present)
        engine.move_centres(self.sums, centres, self.on_sphere, self.drifts, self.crew)
        if not self.drifts.any():
            return 0
        return max(float(self.as_costs(self.drifts.copy()).sum()), math.ulp(0))

    def centres(self) -> Array:
        return self.present.copy()

    @abstractmethod
    def prepare(self) -> None:
        """For a run from the present centres."""


def _peak(rows: Any) -> float:
    values, peak = rows.data[:, np.newaxis] if is_sparse(rows) else rows, 0.0
    for part in slices(values):
        low, high = extremes(values[part])
        if math.isnan(low):
            check_finite(rows, "X")
        peak = max(peak, high, -low)
    return peak


def screen_pays(n: int, columns: int, k: int) -> bool:
    """Either assignment gives the same labels; the limits are measured."""
    large = k >= 8 and k * (columns - 32) >= 2500 and n * k * columns >= 1 << 22
    return large and columns <= _MOST_SCREEN_COLUMNS and fits_in_memory(2 * n * (columns + 300))


def _near_together(centres: Array, threads: int | None) -> Array:
    """The order of a dendrogram's leaves."""
    leaves = [[centre] for centre in range(len(centres))]
    matrix = pdist(centres, dtype=np.float64, threads=threads)
    for a, b in linkage(matrix, "ward")[:, :2].astype(int).tolist():
        leaves.append(leaves[a] + leaves[b])
        leaves[a] = leaves[b] = []
    return np.array(leaves[-1], np.int64)


class DenseVectors(Vectors):
    def distances_from(self, rows: Array) -> Array:
        return cdist(self.rows[rows], self.rows, **self.options)

    def centres_at(self, rows: Array) -> Array:
        return np.asarray(self.rows[rows])

    def prepare(self) -> None:
        (n, columns), k = self.rows.shape, len(self.present)
        rows = engine.Rows(self.rows)
        self.crew = choose_threads(self.threads, n * k * (columns + 8))
        self.space = bridge.dense_space("euclidean", columns)
        self.sums = engine.ClusterSums(rows, columns, self.weights, k)
        self.measure, self.steps = self.plain_measure(), 0
        self.assignment: engine.ScreenAssignment | engine.TileAssignment
        if screen_pays(n, columns, k):
            self.frame = bridge.code_frame(self.space, rows, self.single)
            self.assignment = engine.ScreenAssignment(self.measure)
        else:
            self.assignment = engine.TileAssignment(self.measure)

    def plain_measure(self) -> engine.Measure:
        return self.space.measure(engine.Rows(self.rows), engine.Rows(self.present), self.single)

    def assign(self) -> Array:
        assignment = self.assignment
        if isinstance(assignment, engine.TileAssignment):
            assignment.update(self.drifts, self.crew)
        else:
            self.steps += 1
            if self.steps == 2 and len(self.present) in _GROUPED_CENTRES:  # they are means by now
                centres = engine.Rows(self.present, _near_together(self.present, self.threads))
                self.measure = self.space.measure(engine.Rows(self.rows), centres, self.single)
                assignment.regroup(self.measure)
            screen = engine.Screen(self.measure, *self.frame, self.crew)
            refined = assignment.update(screen, self.drifts, self.crew)
            if refined > len(self.rows) * (len(self.present) / _PAIR_COST + 3):
                self.assignment = engine.TileAssignment(self.plain_measure())  # codes too coarse
        return assignment.labels

    def costs(self, labels: Array) -> Array:
        sides = engine.Rows(self.rows), engine.Rows(self.present, np.asarray(labels, np.int64))
        distances = np.empty(len(labels))
        measure = self.space.measure(*sides, self.single)
        engine.fill_matrix(measure, engine.PAIRED, distances, self.crew, None)
        return self.as_costs(distances)


class SparseVectors(Vectors):
    """The kernel's form of the distance can cancel. Where it may have, a search decides."""

    @cached_property
    def items(self) -> bridge.Items:
        return bridge.Items(self.rows, "euclidean", {}, self.threads)

    def distances_from(self, rows: Array) -> Array:
        return self.items.distances(self.items.rows[rows], self.items.rows)

    def centres_at(self, rows: Array) -> Array:
        return np.asarray(self.rows[rows].toarray())

    def prepare(self) -> None:
        (n, columns), k = self.rows.shape, len(self.present)
        rows = bridge.sparse_rows(self.rows)
        self.crew = choose_threads(self.threads, (self.rows.nnz + n + columns) * (k + 8))
        self.sums = engine.ClusterSums(rows, columns, self.weights, k)
        self.assignment = engine.SparseAssignment(rows, engine.Rows(self.present))
        self.assigned = False

    def assign(self) -> Array:
        self.assignment.update(self.crew)
        self.drifts[:] = 0
        self.assigned = True
        return self._settle(engine.CANCELLED).copy()

    def final_labels(self, labels: Array) -> Array:
        return self._settle(engine.ROUNDED)

    def costs(self, labels: Array) -> Array:
        if not self.assigned or self.drifts.any():
            self.assign()
        self._settle(engine.ROUNDED)
        return self.as_costs(self.assignment.distances.copy())

    def _settle(self, doubt: int) -> Array:
        """Search for the rows that are in this much doubt, and return all labels."""
        found = self.assignment
        if len(rows := np.flatnonzero(found.doubts == doubt)):
            distances, labels = knn(self.rows[rows], self.present, 1, **self.options)
            found.distances[rows], found.labels[rows] = distances[:, 0], labels[:, 0]
            found.doubts[rows] = engine.CERTAIN
        return found.labels
