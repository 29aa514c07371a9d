"""Prediction by the votes of the nearest rows."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn import neighbors
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from nearwise._types import Array, Data
from nearwise.sklearn._neighbors import NearestSearching
from nearwise.sklearn._validation import validated_targets

_TALLIES = 1 << 20  # queries times classes, counted at a time


class Voting(NearestSearching):
    weights: Any

    def _fit_with_targets(self, X: Data, y: Any) -> Array:
        targets = validated_targets(self, y)
        super().fit(X)
        if targets.shape[0] != self.n_samples_fit_:
            raise ValueError(
                f"X and y have inconsistent numbers of samples: "
                f"{self.n_samples_fit_} and {targets.shape[0]}"
            )
        return np.array(targets.toarray() if hasattr(targets, "toarray") else targets)

    def _votes(self, X: Data) -> tuple[Array, Array]:
        """Each query's neighbours, and their weights. One at an undefined distance has none."""
        distances, indices = self.kneighbors(X)
        if callable(self.weights):
            weights = np.array(np.broadcast_to(self.weights(distances), distances.shape), float)
        elif self.weights in ("uniform", None):
            weights = np.ones(distances.shape)
        else:
            weights = _inverse(distances) ** (1 if self.weights == "distance" else 2)
        weights[np.isnan(distances)] = 0
        exact = np.isinf(weights)  # exact matches share the whole vote
        weights = np.where(exact.any(axis=1, keepdims=True), exact, weights)
        for row in np.flatnonzero(np.isnan(distances[:, 0]))[:1]:
            raise ValueError(f"X row {row} has no defined distance to any fitted row; fill it in")
        for row in np.flatnonzero(~(weights.sum(axis=1) > 0))[:1]:
            raise ValueError(
                f"All neighbors of X row {row} get zero weights, or ones without a positive sum: "
                f"{weights[row]}. Change the weights function."
            )
        return indices, weights


@np.errstate(all="ignore")
def _inverse(distances: Array) -> Array:
    """1 / distance, times a power of two for each query that keeps its square in range."""
    nearest = distances[:, :1]
    if (nearest < 0).any():
        raise ValueError("this metric gives negative distances; use uniform weights or a function")
    inverse = 1 / np.ldexp(distances, -np.frexp(nearest)[1])
    return np.where(nearest == 0, distances == 0, np.where(nearest == np.inf, 1, inverse))


class KNeighborsClassifier(Voting, neighbors.KNeighborsClassifier):
    """As `sklearn.neighbors.KNeighborsClassifier`, for every metric and kind of data of nearwise.

    Parameters
    ----------
    weights : "uniform", "distance", "distance_squared" or callable
        A neighbour's vote is 1, 1 / d, 1 / d**2 or the function's. Infinite votes, as of exact
        matches, share the whole vote equally.
    tie_break : "lowest" or "nearest"
        A tied vote goes to the first in `classes_`, as in scikit-learn, or to the class of the
        nearest neighbour among those tied.
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        tie_break: str = "lowest",
    ) -> None:
        super().__init__(
            n_neighbors,
            weights=weights,
            algorithm=algorithm,
            leaf_size=leaf_size,
            p=p,
            metric=metric,
            metric_params=metric_params,
            n_jobs=n_jobs,
        )
        self.tie_break = tie_break

    def fit(self, X: Data, y: Any) -> Self:  # type: ignore[override]
        """Index the rows of `X`, which have the classes `y`: one column or several."""
        targets = self._fit_with_targets(X, y)
        self.outputs_2d_ = targets.ndim == 2 and targets.shape[1] > 1
        if targets.ndim > 1 and not self.outputs_2d_:
            targets = column_or_1d(targets, warn=True)
        integers = targets.dtype.kind in "iub"
        if not integers:
            check_classification_targets(targets)
        coded = [np.unique(column, return_inverse=True) for column in np.atleast_2d(targets.T)]
        if integers and 2 * sum(len(names) for names, _ in coded) > len(targets):
            check_classification_targets(targets)  # which can only warn that most are distinct
        classes, self._codes = map(list, zip(*coded, strict=True))
        self.classes_: Any = classes if self.outputs_2d_ else classes[0]
        return self

    def predict(self, X: Data) -> Array:
        """The class that wins each row's vote. With None, the other fitted rows vote on each."""
        indices, weights = self._votes(X)
        columns = []
        for classes, codes in self._outputs():
            winners = np.empty(len(indices), np.intp)
            step = _TALLIES // len(classes) + 1
            for rows in (slice(start, start + step) for start in range(0, len(indices), step)):
                winners[rows] = self._winners(codes[indices[rows]], weights[rows], len(classes))
            columns.append(classes[winners])
        return np.column_stack(columns) if self.outputs_2d_ else columns[0]

    def predict_proba(self, X: Data) -> Any:
        """Each class's share of each row's vote; a list of such arrays for several outputs."""
        indices, weights = self._votes(X)
        shares = [_tally(codes[indices], weights, len(names)) for names, codes in self._outputs()]
        for tally in shares:
            tally /= tally.sum(axis=1, keepdims=True)
        return shares if self.outputs_2d_ else shares[0]

    def _outputs(self) -> Iterator[tuple[Array, Array]]:
        return zip(self.classes_ if self.outputs_2d_ else [self.classes_], self._codes, strict=True)

    def _winners(self, ballots: Array, weights: Array, classes: int) -> Any:
        tally = _tally(ballots, weights, classes)
        if self.tie_break == "lowest":
            return tally.argmax(axis=1)
        first = np.take_along_axis(tally, ballots, 1).argmax(axis=1)
        return ballots[np.arange(len(ballots)), first]


def _tally(ballots: Array, weights: Array, classes: int) -> Array:
    cells = ballots + classes * np.arange(len(ballots))[:, np.newaxis]
    return np.bincount(cells.ravel(), weights.ravel(), len(ballots) * classes).reshape(-1, classes)


class KNeighborsRegressor(Voting, neighbors.KNeighborsRegressor):
    """As `sklearn.neighbors.KNeighborsRegressor`, for every metric and kind of data of nearwise.

    `weights` is as in `KNeighborsClassifier`.
    """

    def fit(self, X: Data, y: Any) -> Self:  # type: ignore[override]
        """Index the rows of `X`, which have the values `y`: one column or several."""
        targets = self._fit_with_targets(X, y)
        self._targets = targets if targets.dtype.kind == "f" else targets.astype(np.float64)
        return self

    def predict(self, X: Data) -> Array:
        """The weighted mean of each row's neighbours. With None, of each fitted row's others."""
        indices, weights = self._votes(X)
        totals = np.einsum("qk,qk...->...q", weights, self._targets[indices])
        dtype = self._targets.dtype if self.weights in (None, "uniform") else None
        return np.asarray((totals / weights.sum(axis=1)).T, dtype, "C")
