"""Given and learnt parameters, and the user's own functions."""

import pickle

import numpy as np
import pandas as pd
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial import distance
from test_filters import assert_same

import nearwise as nw

X, Y = np.random.default_rng(0).lognormal(size=(2, 300, 4)) * [1, 10, 1e3, 1e-3]
SCALABLE = [
    name
    for name, metric in nw.metrics().items()
    if "scale" in metric.parameters and name != "bregman" and metric.family != "Distributions"
]


def rescaled(rows, teachers, scale):
    if scale == "minmax":
        return (rows - teachers.min(axis=0)) / np.ptp(teachers, axis=0)
    return (rows - teachers.mean(axis=0)) / teachers.std(axis=0)


@pytest.mark.parametrize("scale", ["minmax", "zscore"])
@pytest.mark.parametrize("metric", [name for name in SCALABLE if name != "ruzicka"])
def test_scale(metric, scale):
    both, close = np.vstack([X, Y]), {"rtol": 1e-9, "atol": 1e-11}
    expected = nw.cdist(rescaled(X, both, scale), rescaled(Y, both, scale), metric)
    assert_allclose(nw.cdist(X, Y, metric, scale=scale), expected, **close)
    expected = nw.knn(rescaled(X, Y, scale), rescaled(Y, Y, scale), 3, metric).distances
    for form in (np.asarray, sparse.csr_array):
        assert_allclose(nw.knn(form(X), form(Y), 3, metric, scale=scale)[0], expected, **close)


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        ("seuclidean", {}),
        ("mahalanobis", {}),
        ("l1", {"scale": "minmax"}),
        ("cos", {"scale": "zscore"}),
    ],
)
def test_an_index_keeps_what_it_learnt(metric, params):
    index = nw.Index(Y, metric, **params)
    assert_same(index.knn(X), nw.knn(X, Y, 10, metric, **params))
    learnt = index.params
    index.add(5 * X)
    index = pickle.loads(pickle.dumps(index))
    assert_same(index.knn(X), nw.knn(X, np.vstack([Y, 5 * X]), 10, metric, **learnt))


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_learning_far_from_the_origin(metric):
    grid = np.random.default_rng(0).integers(0, 99, (9000, 4)).astype(float)
    expected = distance.cdist(grid[:5], grid[5:], metric)
    assert_allclose(nw.cdist(grid[:5] + 1e15, grid[5:] + 1e15, metric), expected, rtol=1e-11)
    huge = grid * [1e200, 1e-200, 1, 1]
    assert_allclose(nw.cdist(huge[:5], huge[5:], metric, scale="zscore"), expected, rtol=1e-11)
    with pytest.raises(ValueError, match="scale='zscore'"):
        nw.pdist(huge[:9], metric)


def test_scale_with_constant_and_missing_values():
    rows = [[0, 7, None], [2, 7, 1], [4, 7, 5]]
    result = nw.pdist(rows, "nan_euclidean", scale="minmax")
    assert_allclose(result, np.sqrt([0.25 * 1.5, 1.5, 1.25]))


@pytest.mark.parametrize("maker", [samples.gaussian, samples.offset])
def test_singular_vi_given(maker, each_filter):
    x, y = samples.make(maker, 5, 90, 3)
    direction = np.array([1, -2, 0.5])
    found = nw.knn(x, y, 90, "mahalanobis", VI=np.outer(direction, direction))
    assert_allclose(found.distances, np.sort(abs((x[:, None] - y) @ direction)), atol=1e-6)


@pytest.mark.parametrize(
    ("rows", "metric", "params", "message"),
    [
        (
            np.c_[X[:, :2], X[:, :2] @ [0.1, 0.7]],
            "mahalanobis",
            {},
            r"singular: columns \[0, 1, 2\]",
        ),
        (np.c_[X, np.full(300, 0.1)], "mahalanobis", {}, "column 4 is constant"),
        (np.c_[X, np.full(300, 0.1)], "seuclidean", {}, "column 4 is constant"),
        (X[:4], "mahalanobis", {}, "too few"),
        (X, "mahalanobis", {"VI": -np.eye(4)}, "semi-definite"),
        (X, "mahalanobis", {"vi": np.eye(4)}, "Did you mean 'VI'"),
        (X, "seuclidean", {"V": [1, 0, 1, 1]}, "column 1"),
        (X, "euclidean", {"w": [1, 1]}, r"shape \(4,\)"),
        (X, "euclidean", {"w": [1, 1, -1, 1]}, "negative"),
        (X, "euclidean", {"w": [1, 1, np.nan, 1]}, "finite"),
        (X, "euclidean", {"p": 3}, "not a parameter"),
        (X, "euclidean", {"scale": "robust"}, "minmax"),
        (X, "minkowski", {"p": 0}, "above 0"),
        (X, "minkowski", {"p": np.nan}, "above 0"),
        (X, "tversky", {"alpha": -1}, "at least 0"),
        (X, "hellinger", {"scale": "zscore"}, "after scale= is negative"),
        (X, "haversine", {}, "2 columns"),
        (X, "bregman", {}, "phi="),
        (X, "bregman", {"phi": np.log, "grad": np.log}, "one number"),
    ],
)
def test_bad_parameters(rows, metric, params, message):
    with pytest.raises((ValueError, TypeError), match=message):
        nw.cdist(rows, None, metric, **params)


def test_an_empty_bregman_index_grows():
    index = nw.Index(np.empty((0, 2)), "bregman", phi=lambda x: x @ x, grad=lambda x: 2 * x)
    index.add([[1, 2]])
    assert index.knn([0, 0], 1).distances == 5


def test_weights_by_name():
    x, y = (pd.DataFrame(rows, columns=list("abcd")) for rows in (X, Y))
    expected = nw.cdist(X, Y, w=[1, 2, 3, 4])
    for w in ({"d": 4, "c": 3, "b": 2, "a": 1}, pd.Series([4, 3, 2, 1], list("dcba"))):
        assert_allclose(nw.cdist(x, y[list("badc")], w=w), expected, rtol=1e-12)
    with pytest.raises(ValueError, match="could follow either"):
        nw.cdist(x, y[list("badc")], w=[1, 2, 3, 4])


def test_parameters_are_copied():
    w = np.ones(4)
    index = nw.Index(Y, w=w)
    w[0] = 9
    assert_array_equal(index.params["w"], 1)


def shifted(u, v, tilt=0):
    return np.abs(u - v).sum() + tilt * u[0]


def test_callable_in_every_call():
    x, y = np.uint8(X[:20] % 200), np.uint8(Y[:70] % 200)
    expected = distance.cdist(np.float64(x), np.float64(y), shifted, tilt=-3)
    assert_array_equal(nw.cdist(x, y, shifted, tilt=-3), expected)
    assert_array_equal(nw.paired(x, y[:20], shifted, tilt=-3), expected.diagonal())
    assert_array_equal(
        nw.pdist(y, shifted, tilt=-3), distance.pdist(np.float64(y), shifted, tilt=-3)
    )
    assert_array_equal(
        nw.cdist(x, None, shifted, tilt=1), distance.cdist(1.0 * x, 1.0 * x, shifted, tilt=1)
    )
    index = pickle.loads(pickle.dumps(nw.Index(y, shifted)))
    assert_same(index.knn(x, 5, threads=2), nw.knn(x, y, 5, "cityblock"))
    assert_array_equal(
        index.within(radius=99).indices, nw.within(y, radius=99, metric="l1").indices
    )
    assert nw.knn("abc", ["a", "abcd", "xyz"], 1, lambda u, v: abs(len(u) - len(v))).indices == 2


def test_callable_errors_reach_the_caller():
    with pytest.raises(ZeroDivisionError):
        nw.knn(X, Y, 1, lambda u, v: 1 // 0)
    with pytest.raises(TypeError):
        nw.cdist(X, Y, lambda u, v: "far")
    with pytest.raises(ValueError, match="read-only"):
        nw.cdist(X, Y, lambda u, v: u.fill(0))
