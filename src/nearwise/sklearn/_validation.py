"""scikit-learn's checks, skipped for input that plainly passes: they outlast a small search."""

from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from nearwise._inputs.sparse import is_sparse
from nearwise._types import Data


def validated_rows(estimator: Any, X: Data, *, reset: bool) -> Data:
    """Dense or CSR numbers. They may not be finite, since nearwise names the row of such a one."""
    plain = type(X) is np.ndarray or (is_sparse(X) and X.format == "csr")
    plain = plain and X.ndim == 2 and min(X.shape) > 0 and X.dtype.kind in "fiu"
    if plain and not hasattr(estimator, "feature_names_in_"):
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if X.shape[1] == getattr(estimator, "n_features_in_", None):
            return X
    return validate_data(estimator, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)


def validated_targets(estimator: Any, y: Any) -> Any:
    plain = type(y) is np.ndarray and y.ndim == 1 and len(y) and y.dtype.kind in "fiub"
    return y if plain and np.isfinite(y).all() else validate_data(estimator, y=y, multi_output=True)
