import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import nearwise as nw

X, Y = np.array([[1.0, 2, 0]]), np.array([[1.0, 2, 0], [1, 0, 0], [-2, 0, 0]])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("metric", "transform", "expected"),
    [
        ("cosine", None, [1, 5**-0.5, -(5**-0.5)]),
        ("dot", None, [5, 1, -2]),
        ("tanimoto", None, [1, 1 / 5, -2 / 11]),
        ("jaccard", None, [1, 1 / 2, 1 / 2]),
        ("dice", None, [1, 2 / 3, 2 / 3]),
        ("jaccard", "negative", [0, -1 / 2, -1 / 2]),
        ("cityblock", "inverse", [1, 1 / 3, 1 / 6]),
        ("cityblock", "exp", np.exp([0, -2, -5])),
        ("cityblock", "negative", [0, -2, -5]),
        ("cityblock", "minmax", [1, 3 / 5, 0]),
    ],
)
def test_values(form, metric, transform, expected):
    assert_allclose(nw.similarity(form(X), form(Y), metric, transform=transform), [expected])


def test_minmax_of_equal_distances():
    assert nw.similarity(X, metric="euclidean", transform="minmax") == 1


@pytest.mark.parametrize(
    ("metric", "transform", "message"),
    [("l2", None, "give a transform"), ("l2", "log", "one of"), ("dot", "inverse", "negative")],
)
def test_bad_transform(metric, transform, message):
    with pytest.raises(ValueError, match=message):
        nw.similarity(X, Y, metric, transform=transform)
