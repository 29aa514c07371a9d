"""The searches of scikit-learn's neighbour estimators, answered by an `Index`.

Each estimator extends its namesake, which supplies the parameters, tags and graph methods.
"""

from collections.abc import Mapping, Set
from itertools import pairwise
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import neighbors
from sklearn.utils.validation import check_is_fitted, validate_data

from nearwise._cluster.bridge import fitted_rows
from nearwise._index import Index
from nearwise._inputs.bits import Bits
from nearwise._inputs.items import first_item, is_empty_list
from nearwise._inputs.sparse import is_sparse
from nearwise._metrics import BY_NAME
from nearwise._options import positive_integer
from nearwise._types import Array, Data
from nearwise.sklearn._validation import validated_rows

_RENAMED = {"p": "minkowski", "infinity": "chebyshev", "sokalmichener": "rogerstanimoto"}
_MINKOWSKI = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
_CHOICES = {
    "algorithm": ("auto", "ball_tree", "kd_tree", "brute"),
    "mode": ("distance", "connectivity"),
    "weights": ("uniform", "distance", "distance_squared", None),
    "tie_break": ("lowest", "nearest"),
}


class Searching:
    """Fitting. `algorithm` and `leaf_size` have no effect, since every search is exact."""

    metric: Any
    metric_params: dict[str, Any] | None
    p: float | None
    n_jobs: int | None
    _index: Any  # an Index, or scikit-learn's own searcher of precomputed distances

    def fit(self, X: Data, y: Any = None) -> Self:
        """Index the rows of `X`."""
        self._check_settings()
        metric, params = self._effective_metric()
        for stale in ("n_features_in_", "feature_names_in_"):
            vars(self).pop(stale, None)
        X = self._validated(X._fit_X if hasattr(X, "n_samples_fit_") else X, reset=True)
        if metric == "precomputed":
            self._index = neighbors.NearestNeighbors(metric=metric, n_jobs=self.n_jobs).fit(X)
            self.n_samples_fit_ = self._index.n_samples_fit_
        else:
            self._index = Index(X, metric, threads=self._threads(), **params)
            self.n_samples_fit_ = len(self._index)
        if self.n_samples_fit_ == 0:
            raise ValueError("X has no rows; fitting needs at least one")
        self.effective_metric_ = metric
        self.effective_metric_params_ = {"w": None} | params if metric == "minkowski" else params
        self._n_features_out = self.n_samples_fit_
        return self

    @property
    def _fit_X(self) -> Data:
        """scikit-learn's graph functions read the rows of a fitted estimator from here."""
        return fitted_rows(self._index) if isinstance(self._index, Index) else self._index._fit_X

    def _check_settings(self) -> None:
        for name, choices in _CHOICES.items():
            value = getattr(self, name, choices[0])
            if value not in choices and not (name == "weights" and callable(value)):
                raise ValueError(f"{name} must be one of {choices}, not {value!r}")
        if (count := getattr(self, "n_neighbors", None)) is not None:
            _read_count(count)

    def _effective_metric(self) -> tuple[Any, dict[str, Any]]:
        metric, params = self.metric, dict(self.metric_params or {})
        if isinstance(metric, str):
            metric = _RENAMED.get(metric.lower(), metric.lower())
        if metric == "pyfunc":
            metric = params.pop("func", None)
        if metric == "mahalanobis" and "V" in params:  # scikit-learn also takes the covariance
            params["VI"] = np.linalg.inv(params.pop("V"))
        if BY_NAME.get(metric) is BY_NAME["minkowski"]:
            p = params.pop("p", self.p)
            if p in _MINKOWSKI and params.get("w") is None:
                return _MINKOWSKI[p], {key: params[key] for key in params if key != "w"}
            params["p"] = p
        return metric, params

    def _threads(self) -> int | None:
        """Without `n_jobs`, as many as OpenMP allows, like scikit-learn's brute-force search."""
        if self.n_jobs is None or self.n_jobs == -1:
            return None
        from joblib import effective_n_jobs

        return int(effective_n_jobs(self.n_jobs))

    def _validated(self, X: Data, *, reset: bool) -> Data:
        """scikit-learn checks arrays of numbers. Other kinds are left whole for the index."""
        loose = isinstance(X, Set | Mapping) or isinstance(
            first_item(X), str | bytes | Set | Mapping
        )
        if loose and not is_sparse(X):
            return X
        # The index names a bad value's row, but a precomputed matrix never reaches one.
        entry = BY_NAME.get(self.metric.lower()) if isinstance(self.metric, str) else None
        kinds = entry.data if entry else ()
        if is_empty_list(X) and "numbers" not in kinds and kinds:
            return X
        whole = callable(self.metric) or "codes" in kinds or "tables" in kinds
        whole |= isinstance(X, Bits) or hasattr(X, "columns")
        if whole or entry is None:
            return validate_data(self, X, reset=reset, skip_check_array=whole, accept_sparse="csr")
        return validated_rows(self, X, reset=reset)

    def _queries(self, X: Data) -> Data:
        check_is_fitted(self)
        return None if X is None else self._validated(X, reset=False)


class NearestSearching(Searching):
    n_neighbors: int

    def kneighbors(
        self, X: Data = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """`(distances, indices)`, nearest first. Without `X`, each fitted row's other rows."""
        queries = self._queries(X)
        k = _read_count(self.n_neighbors if n_neighbors is None else n_neighbors)
        if not isinstance(self._index, Index):
            return self._index.kneighbors(queries, k, return_distance)
        if k > (rows := self.n_samples_fit_) - (X is None):
            raise ValueError(
                f"Expected n_neighbors {'<' if X is None else '<='} n_samples_fit, "
                f"but n_neighbors = {k}, n_samples_fit = {rows}"
            )
        distances, indices = self._index.knn(queries, k, threads=self._threads())
        return (distances.astype(np.float64, copy=False), indices) if return_distance else indices


class RadiusSearching(Searching):
    radius: float

    def radius_neighbors(
        self,
        X: Data = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """`(distances, indices)`, each an array of arrays. They are always sorted."""
        queries, radius = self._queries(X), self.radius if radius is None else radius
        if not isinstance(self._index, Index):
            return self._index.radius_neighbors(queries, radius, return_distance, sort_results)
        found = self._index.within(queries, radius, threads=self._threads())
        indices = _ragged(found.indices, found.indptr)
        if not return_distance:
            return indices
        return _ragged(found.distances.astype(np.float64, copy=False), found.indptr), indices


def _read_count(n_neighbors: Any) -> int:
    if isinstance(n_neighbors, Integral) and int(n_neighbors) < 1:
        raise ValueError(f"Expected n_neighbors > 0. Got {n_neighbors}")
    return positive_integer(n_neighbors, "n_neighbors")


def _ragged(values: Array, indptr: Array) -> Array:
    rows = (values[start:stop] for start, stop in pairwise(indptr.tolist()))
    return np.fromiter(rows, object, len(indptr) - 1)


class NearestNeighbors(NearestSearching, RadiusSearching, neighbors.NearestNeighbors):
    """As `sklearn.neighbors.NearestNeighbors`, for every metric and kind of data of nearwise."""


class KNeighborsTransformer(NearestSearching, neighbors.KNeighborsTransformer):
    """As `sklearn.neighbors.KNeighborsTransformer`, for every metric and kind of data."""


class RadiusNeighborsTransformer(RadiusSearching, neighbors.RadiusNeighborsTransformer):
    """As `sklearn.neighbors.RadiusNeighborsTransformer`, for every metric and kind of data."""
