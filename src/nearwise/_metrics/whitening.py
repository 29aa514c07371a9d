"""Turns Mahalanobis distance into Euclidean distance."""

import numpy as np

from nearwise._kernels import engine
from nearwise._types import Array

_EPSILON = float(np.finfo(float).eps)
_TAME_ERROR = 2.0**-26  # what filters allow for in a whitened row (docs/bounds.md)
_TAME_SLACK = 2.0**-16


def unit_diagonal(matrix: Array) -> tuple[Array, Array, Array]:
    """The roots of the diagonal, and the eigenvalues and vectors of the matrix divided by them."""
    roots = np.sqrt(abs(matrix.diagonal()))
    roots[roots == 0] = 1
    scaled = matrix / roots / roots[:, np.newaxis]
    return roots, *np.linalg.eigh((scaled + scaled.T) / 2)


def whitener(inverse: Array, spread: Array | None) -> engine.LinearMap:
    """A matrix L with L @ L.T = `inverse`, for rows that are still to be divided by `spread`."""
    roots, values, vectors = unit_diagonal(inverse)
    if values[0] < -1e-8 * abs(values[-1]):
        raise ValueError("VI is not positive semi-definite, so it is no inverse covariance matrix")
    values = values.clip(min=0)
    matrix = (roots if spread is None else roots / spread)[:, np.newaxis] * vectors * values**0.5
    error = len(values) ** 2 * _EPSILON
    tame = error * values[-1] ** 0.5 < _TAME_ERROR * values[0] ** 0.5
    return engine.LinearMap(matrix, _TAME_SLACK if tame else np.inf)
