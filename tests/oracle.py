"""The metrics' formulas in plain NumPy, in extended precision where the platform has it."""

import numpy as np

MINKOWSKI = ("euclidean", "sqeuclidean", "cityblock", "chebyshev")
METRICS = (*MINKOWSKI, "cosine", "dot")
RATIOS = ("tanimoto", "jaccard", "dice")
PADDING = np.iinfo(np.int64).max


def lengths(rows):
    peak = abs(rows).max(axis=-1, keepdims=True)
    return peak[..., 0] * np.sqrt(((rows / np.where(peak > 0, peak, 1)) ** 2).sum(axis=-1))


def paired(x, y, metric):
    x, y = np.asarray(x, np.longdouble), np.asarray(y, np.longdouble)
    if metric == "dot":
        return -(x * y).sum(axis=-1)
    if metric == "cosine":
        u, v = (r / np.where(r.any(axis=-1), lengths(r), 1)[..., None] for r in (x, y))
        return 1 - (u * v).sum(axis=-1)
    if metric in RATIOS:
        if metric != "tanimoto":
            x, y = (np.longdouble(rows != 0) for rows in (x, y))
        shared, sizes = (x * y).sum(axis=-1), (x * x).sum(axis=-1) + (y * y).sum(axis=-1)
        whole = sizes / 2 if metric == "dice" else sizes - shared
        return np.where(sizes > 0, 1 - shared / np.where(sizes > 0, whole, 1), 0)
    gaps = abs(x - y)
    if metric == "euclidean":
        return lengths(gaps)
    if metric == "sqeuclidean":
        return (gaps**2).sum(axis=-1)
    return gaps.sum(axis=-1) if metric == "cityblock" else gaps.max(axis=-1)


def cdist(x, y, metric):
    y = np.asarray(y, np.longdouble)
    return np.array([paired(row, y, metric) for row in x]).reshape(len(x), len(y))


def assert_accurate(result, x, y, metric, pick=lambda matrix: matrix):
    """Promise 1, on the entries that `pick` takes from the full matrix."""
    expected = pick(cdist(x, y, metric))
    assert result.shape == expected.shape
    single, info = result.dtype == np.float32, np.finfo(result.dtype)
    relative = 1e-5 if single else 1e-12
    if metric == "cosine" or metric in RATIOS:
        assert ((result >= 0) & (result <= 2)).all()
        tolerance = 2e-6 if single else 1e-14
    elif metric == "dot":
        tolerance = relative * pick(-cdist(abs(np.longdouble(x)), abs(np.longdouble(y)), "dot"))
        tolerance += info.smallest_subnormal * np.shape(x)[1]
    else:
        tolerance = relative * expected + info.smallest_subnormal
    overflows = np.isinf(result) & (np.sign(result) * expected + tolerance >= info.max)
    wrong = ~(overflows | (abs(result - expected) <= tolerance))
    assert not wrong.any(), (np.argwhere(wrong)[0], result[wrong][0], expected[wrong][0])


def ranked(matrix, k, excluded=None, farthest=False):
    """(distances, indices) of the k best entries of each row, ties to the lower index."""
    excluded = np.zeros(matrix.shape, bool) if excluded is None else excluded
    order = np.lexsort((-matrix if farthest else matrix, excluded), axis=1)[:, :k]
    gone = np.take_along_axis(excluded, order, 1)
    distances = np.where(gone, np.inf, np.take_along_axis(matrix, order, 1))
    return distances.astype(matrix.dtype), np.where(gone, PADDING, order)


def in_radius(matrix, radius, excluded=None):
    """(indptr, indices, distances) of the entries within the radius."""
    excluded = ~(matrix <= radius) | (False if excluded is None else excluded)
    distances, indices = ranked(matrix, matrix.shape[1], excluded)
    found = indices != PADDING
    return np.r_[0, found.sum(axis=1).cumsum()], indices[found], distances[found]
