"""scikit-learn's KMeans, fitted by `nearwise.kmeans`."""

import warnings
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from nearwise._cluster.kmeans import find_clusters
from nearwise._cluster.lloyd import Settings, read_weights, warn_if_unused
from nearwise._inputs.dense import read_dense
from nearwise._options import positive_integer
from nearwise._pairwise import cdist
from nearwise._search import knn
from nearwise._types import Array, Data
from nearwise.sklearn._validation import validated_rows

_RANDOM_RESTARTS = 10  # for n_init="auto"


class KMeans(cluster.KMeans):
    """As `sklearn.cluster.KMeans`.

    `algorithm` and `copy_x` have no effect: the iterations are always Lloyd's, and `X` is never
    changed. `verbose` shows a progress bar. A `random_state` gives other starts than there.
    """

    def fit(self, X: Data, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres."""
        X = self._validated(X, reset=True)
        k = positive_integer(self.n_clusters, "n_clusters")
        if X.shape[0] < k:
            raise ValueError(f"n_samples={X.shape[0]} should be >= n_clusters={k}.")
        if self.algorithm not in ("lloyd", "elkan"):
            raise ValueError(f'algorithm must be "lloyd" or "elkan", not {self.algorithm!r}')
        random, restarts = check_random_state(self.random_state), self._restarts()
        seed = random.randint(2**31 - 1)
        starts: Iterable[Any] = [self.init]
        if callable(self.init):
            starts, restarts = (self.init(X, k, random_state=random) for _ in range(restarts)), 1
        settings = Settings(k, restarts, self.max_iter, seed, bool(self.verbose), self.tol)
        runs = (find_clusters(X, start, settings, sample_weight) for start in starts)
        best = min(runs, key=lambda run: run.distortion)
        warn_if_unused(best.labels, k, ConvergenceWarning)
        self.cluster_centers_, self.labels_ = best.centres, best.labels.astype(np.int32)
        self.inertia_, self.n_iter_, self._n_features_out = best.distortion, best.iterations, k
        return self

    def predict(self, X: Data) -> Array:
        """Each row's nearest centre. On the fitted rows it equals `labels_`."""
        return self._nearest(X)[1].astype(np.int32)

    def transform(self, X: Data) -> Array:
        """The distances from each row to the centres."""
        return cdist(self._validated(X), self.cluster_centers_)

    def fit_transform(self, X: Data, y: Any = None, sample_weight: Any = None) -> Array:
        """`fit`, then `transform`."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def score(self, X: Data, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of squared distances to the nearest centres."""
        squares = np.square(self._nearest(X)[0], dtype=np.float64)
        return -float((squares * read_weights(sample_weight, len(squares))).sum())

    def _nearest(self, X: Data) -> tuple[Array, Array]:
        distances, indices = knn(self._validated(X), self.cluster_centers_, 1)
        return distances.ravel(), indices.ravel()

    def _validated(self, X: Data, *, reset: bool = False) -> Data:
        if not reset:
            check_is_fitted(self)
        rows = validated_rows(self, X, reset=reset)
        if rows is not X and isinstance(rows, np.ndarray) and (abs(rows) >= 2**53).any():
            read_dense(X, "X")  # which refuses integers that the conversion has rounded
        return rows

    def _restarts(self) -> int:
        drawn = isinstance(self.init, str) or callable(self.init)
        if self.n_init == "auto":
            return _RANDOM_RESTARTS if drawn and self.init != "k-means++" else 1
        if positive_integer(self.n_init, "n_init") > 1 and not drawn:
            warnings.warn("init gives the centres, so n_init is taken as 1", RuntimeWarning, 3)
        return int(self.n_init) if drawn else 1
