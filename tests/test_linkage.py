import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

import nearwise as nw
from nearwise._cluster import box_tree
from nearwise._cluster import linkage as module

METHODS = ("single", "complete", "average", "weighted", "ward", "centroid", "median")
RISING = METHODS[:5]


@pytest.fixture
def without_matrix(monkeypatch):
    monkeypatch.setattr(module, "_MATRIX_ROWS", {"single": 0, "ward": 0})
    monkeypatch.setattr(module, "_COSTLY_MATRIX_ROWS", 0)
    monkeypatch.setattr(module.distances, "new_matrix", None)
    monkeypatch.setattr(box_tree, "_ROWS_PER_COLUMN", np.inf)


@pytest.fixture
def by_boxes(without_matrix, monkeypatch):
    monkeypatch.setattr(box_tree, "_ROWS_PER_COLUMN", 0)
    monkeypatch.setattr(box_tree, "_MOST_SCANNED", np.inf)
    monkeypatch.setattr(module, "spanning_tree", None)


@pytest.fixture(params=["matrix", "no matrix"])
def each_path(request):
    if request.param == "no matrix":
        request.getfixturevalue("without_matrix")


@st.composite
def point_sets(draw, tied):
    n, columns = draw(st.integers(2, 90)), draw(st.sampled_from([1, 2, 3, 9, 60]))
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    if tied:
        rows = random.integers(draw(st.integers(1, 4)), size=(n, columns)).astype(float)
        return np.column_stack([rows, np.ones(n)])  # never like a distance matrix
    return blobs(n, columns, draw(st.integers(1, 7)), random)


def blobs(n, columns, count, random=None):
    random = random or np.random.default_rng(0)
    centres = 30 * random.normal(size=(count, columns))
    return random.choice(centres, n) + random.normal(size=(n, columns))


def assert_same(actual, expected, rtol=1e-10):
    np.testing.assert_array_equal(actual[:, [0, 1, 3]], expected[:, [0, 1, 3]])
    np.testing.assert_allclose(actual[:, 2], expected[:, 2], rtol=rtol)


def assert_same_cuts(actual, expected):
    """Under single linkage, ties can change the order of merges but no two rows' height."""
    assert hierarchy.is_valid_linkage(actual)
    np.testing.assert_allclose(
        hierarchy.cophenet(actual), hierarchy.cophenet(expected), rtol=1e-10, atol=1e-14
    )


def assert_greedy(Z, rows, method):
    """From the definitions: each merge joins a closest pair of clusters, at their distance."""
    points, sizes = dict(enumerate(rows)), dict.fromkeys(range(len(rows)), 1)
    for number, (a, b, height, size) in enumerate(Z, len(rows)):
        names = list(points)
        between = squareform(pdist([points[name] for name in names]))
        if method == "ward":
            inverses = 1 / np.array([sizes[name] for name in names])
            between *= np.sqrt(2 / np.add.outer(inverses, inverses))
        np.fill_diagonal(between, np.inf)
        expected = between[names.index(a), names.index(b)], between.min()
        np.testing.assert_allclose(expected, height, atol=1e-7)
        share = 0.5 if method == "median" else sizes[a] / size
        points[number] = share * points.pop(a) + (1 - share) * points.pop(b)
        sizes[number] = sizes[a] + sizes[b]
        assert sizes[number] == size


@settings(max_examples=80)
@given(point_sets(tied=False), st.sampled_from(METHODS))
def test_equals_scipy(rows, method):
    assert_same(nw.linkage(rows, method), hierarchy.linkage(pdist(rows), method))


@settings(max_examples=80)
@given(point_sets(tied=True), st.sampled_from(RISING))
def test_a_matrix_breaks_ties_as_scipy_does(rows, method):
    assert_same(nw.linkage(pdist(rows), method), hierarchy.linkage(pdist(rows), method))


@settings(max_examples=25)
@given(point_sets(tied=True), st.sampled_from(["centroid", "median"]))
def test_tied_centroids_merge_greedily(rows, method):
    assert_greedy(nw.linkage(rows, method), rows, method)


@settings(max_examples=60)
@given(rows=point_sets(tied=False), method=st.sampled_from(["single", "ward"]))
def test_without_a_matrix_equals_scipy(without_matrix, rows, method):
    assert_same(nw.linkage(rows, method), hierarchy.linkage(pdist(rows), method))


@settings(max_examples=30)
@given(rows=point_sets(tied=True))
def test_ties_without_a_matrix(without_matrix, rows):
    assert_same_cuts(nw.linkage(rows), hierarchy.linkage(pdist(rows)))
    assert_greedy(nw.linkage(rows, "ward"), rows, "ward")


@pytest.mark.parametrize("method", ["single", "ward"])
@pytest.mark.parametrize("columns", [2, 70])
def test_filtered_and_threaded_paths(without_matrix, method, columns):
    rows = blobs(1600, columns, 20 if columns == 2 else 2)
    Z = nw.linkage(rows, method, threads=1)
    assert_same(Z, hierarchy.linkage(rows, method))
    np.testing.assert_array_equal(Z, nw.linkage(rows, method, threads=3))


SHAPES = {
    "plain": lambda rows: rows,
    "grid": lambda rows: np.rint(rows).astype(np.int16),
    "copies": lambda rows: rows[np.arange(len(rows)) % 9].astype("f"),
    "one point": lambda rows: rows * 0 + 1,
    "far": lambda rows: np.asfortranarray(rows + 1.7e9),
}


@settings(max_examples=60)
@given(
    size=st.tuples(st.integers(2, 400), st.sampled_from([1, 2, 3, 7, 16]), st.integers(1, 9)),
    shape=st.sampled_from(list(SHAPES)),
    metric=st.sampled_from(["euclidean", "sqeuclidean", "cityblock", "chebyshev"]),
)
def test_boxes_equal_scipy(by_boxes, size, shape, metric):
    rows = SHAPES[shape](blobs(*size))
    assert_same_cuts(nw.linkage(rows, "single", metric), hierarchy.linkage(pdist(rows, metric)))


def test_boxes_break_ties_alike_at_any_thread_count(by_boxes):
    rows = np.rint(blobs(5000, 2, 6) * 8)
    Z = nw.linkage(rows, threads=1)
    np.testing.assert_allclose(Z[:, 2], hierarchy.linkage(rows)[:, 2], 1e-14)
    np.testing.assert_array_equal(Z, nw.linkage(rows, threads=3))


@pytest.mark.parametrize("shape", ["plain", "grid"])
@pytest.mark.parametrize("scale", [2.0**-700, 1, 2.0**700])
def test_few_columns_keep_scipys_order_at_any_magnitude(shape, scale):
    rows = SHAPES[shape](blobs(900, 2, 3))
    assert_same(nw.linkage(rows * scale), hierarchy.linkage(rows) * [1, 1, scale, 1])


@pytest.mark.parametrize("columns", [1, 2])
def test_boxes_sort_in_pieces(by_boxes, monkeypatch, columns):
    monkeypatch.setattr(box_tree, "_SORTED_ROWS", 7)
    rows = blobs(300, columns, 3)
    assert_same(nw.linkage(rows), hierarchy.linkage(rows))


def test_among_copies_a_row_is_not_judged_against_itself(without_matrix):
    rows = np.vstack([np.eye(3), np.zeros((20, 3))])
    assert not nw.linkage(rows, metric="dot")[:, 2].any()
    with pytest.raises(ValueError, match="rows 0 and 1 is undefined"):
        nw.linkage([[1, 1, 1], *[[1, 2, 4]] * 20], metric="correlation")


def test_equal_rows_that_are_not_at_zero_are_not_copies(without_matrix):
    rows = np.repeat([[0.0, 0], [1, 2], [2, 1]], 20, axis=0)
    assert_same_cuts(nw.linkage(rows, metric="cosine"), hierarchy.linkage(nw.pdist(rows, "cosine")))


@pytest.mark.parametrize("method", ["single", "ward"])
def test_many_duplicates(without_matrix, method):
    Z = nw.linkage(np.repeat([[0.1, 0.0], [3.1, 4.0]], 1000, axis=0), method)
    assert not Z[:-1, 2].any()
    assert Z[-1, 2] == pytest.approx(5 if method == "single" else 5 * 1000**0.5)


@pytest.mark.parametrize("method", METHODS)
def test_a_long_chain(method):
    rows = np.cumsum(1.05 ** -np.arange(200.0))[:, None]
    assert_same(nw.linkage(rows, method), hierarchy.linkage(rows, method))


@pytest.mark.parametrize("metric", ["cityblock", "cosine", "chebyshev", "jaccard"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_metrics_and_sparse_rows(each_path, metric, form):
    rows = np.maximum(blobs(150, 12, 6), 0)
    expected = hierarchy.linkage(rows > 0 if metric == "jaccard" else rows, metric=metric)
    assert_same_cuts(nw.linkage(form(rows), "single", metric), expected)


FLAGS = np.random.default_rng(0).random((70, 16)) < 0.4
WORDS = ["".join("ab"[flag] for flag in row[: 6 + i % 9]) for i, row in enumerate(FLAGS.tolist())]
GAPPY = np.where(np.c_[FLAGS[:, :2], [False] * 70], np.nan, blobs(70, 3, 4))
KINDS = {
    "bits": (nw.Bits(np.packbits(FLAGS, axis=1)), "hamming", {}),
    "sets": ([set(np.flatnonzero(row)) for row in FLAGS], "jaccard", {}),
    "strings": (WORDS, "levenshtein", {}),
    "series": (pd.Series(WORDS), "jaro_winkler", {}),
    "table": (pd.DataFrame(GAPPY).assign(word=[word[0] for word in WORDS]), "gower", {}),
    "missing": (GAPPY, "nan_euclidean", {}),
    "learnt": (blobs(70, 3, 4), "mahalanobis", {}),
    "scaled": (blobs(70, 3, 4), "minkowski", {"p": 3, "scale": "zscore"}),
    "function": (WORDS, lambda u, v: abs(u.count("a") - v.count("a")), {}),
}


@pytest.mark.parametrize(("data", "metric", "params"), KINDS.values(), ids=KINDS)
def test_every_kind_of_rows(request, data, metric, params):
    condensed = nw.pdist(data, metric, **params)
    for method in ("single", "complete"):
        assert_same(
            nw.linkage(data, method, metric, **params), hierarchy.linkage(condensed, method)
        )
    request.getfixturevalue("without_matrix")
    assert_same_cuts(nw.linkage(data, "single", metric, **params), hierarchy.linkage(condensed))


@pytest.mark.parametrize(
    ("data", "metric", "message"),
    [
        (
            [[0, 0], [1, np.nan], [5, 5], [np.nan, 2]] + 20 * [[1, 2]],
            "gower",
            "1 and 3 is undefined",
        ),
        ([[1, np.nan], [np.nan, 2]] + 20 * [[1, 2]], "nan_euclidean", "0 and 1 is undefined"),
        ([[1, 2, 3], [4, 4, 4]] + 20 * [[3, 1, 2]], "correlation", "0 and 1 is undefined"),
        (20 * [[1, 0]] + 2 * [[0, 1]], "bhattacharyya", "0 and 20 is infinite"),
        ([[1, 2], [3, 4], [5, 7]], "dot", "is negative"),
        ([[1, 2], [3, 4], [5, 7]], "kl", "not symmetric"),
    ],
)
def test_unusable_distances_name_their_rows(each_path, data, metric, message):
    with pytest.raises(ValueError, match=message):
        nw.linkage(data, "single", metric)


@pytest.mark.parametrize("params", [{"w": [1, 0, 9]}, {"scale": "zscore"}])
def test_ward_with_weights_or_scaling(each_path, params):
    rows = blobs(70, 3, 4) * [1, 10, 100] + 1e4
    expected = hierarchy.linkage(nw.pdist(rows, **params), "ward")
    assert_same(nw.linkage(rows, "ward", **params), expected)


@pytest.mark.parametrize("method", METHODS)
def test_every_form_of_input_agrees(method):
    rows = blobs(40, 3, 3).astype("f")
    condensed, expected = pdist(rows), hierarchy.linkage(rows, method)
    condensed.flags.writeable = False
    for same in (rows, rows.tolist(), np.asfortranarray(rows, ">f8"), sparse.coo_array(rows)):
        assert_same(nw.linkage(same, method), expected)
    for same in (condensed, list(condensed), condensed.astype(">f8"), condensed.repeat(2)[::2]):
        assert_same(nw.linkage(same, method), expected)
    assert_same(nw.linkage(squareform(condensed), method, "precomputed"), expected)
    assert_same(nw.linkage(rows, method, dtype=np.float32), expected, rtol=1e-5)
    np.testing.assert_array_equal(condensed, pdist(rows))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [2.0**-700, 2.0**700])
def test_any_magnitude(method, scale):
    rows = blobs(30, 2, 3)
    assert_same(
        nw.linkage(rows * scale, method), hierarchy.linkage(rows, method) * [1, 1, scale, 1]
    )


def test_ward_far_from_the_origin(without_matrix):
    rows = blobs(80, 2, 3) + np.array([1.7e12, -1.7e9])
    expected = hierarchy.linkage(rows, "ward")
    assert_same(nw.linkage(rows, "ward"), expected)
    assert_same(nw.linkage(rows * 2.0**700, "ward"), expected * [1, 1, 2.0**700, 1])


def test_scipy_cuts_and_draws_the_result():
    Z = nw.linkage(blobs(60, 4, 3), "average")
    assert len(set(hierarchy.fcluster(Z, 10, "distance"))) == 3
    assert sorted(hierarchy.dendrogram(Z, no_plot=True)["leaves"]) == list(range(60))


@pytest.mark.parametrize("method", ["single", "ward"])
def test_progress_rises_to_its_total(each_path, method):
    calls = []
    nw.linkage(blobs(200, 2, 4), method, progress=lambda *call: calls.append(call))
    assert calls == sorted(set(calls)) and calls[-1][0] == calls[-1][1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0, 1, 2], [1, 0, 3], [2, 3, 0]],), 'metric="precomputed"'),
        ((squareform([1.0, 2, 3]), "ward"), 'metric="precomputed"'),
        ((sparse.coo_array(squareform([1, 0, 3])),), 'metric="precomputed"'),
        (([1, 2, 3, 4, np.nan, 6],), "rows 1 and 3 is undefined"),
        ((squareform([1, 2, np.nan]), "average", "precomputed"), "rows 1 and 2 is undefined"),
        (([1, np.inf, 3],), "rows 0 and 2 is infinite"),
        (([-1, 2, 3],), "rows 0 and 1 is negative"),
        (([1, 2],), "condensed"),
        (([[0, 1], [2, 0]], "single", "precomputed"), r"entry \(0, 1\) is 1 but \(1, 0\) is 2"),
        (([[1, 0.5], [0.5, 1]], "single", "precomputed"), r"entry \(0, 0\)"),
        ((np.ones((2, 3)), "single", "precomputed"), "square or condensed"),
        (([[1, 2]],), "at least 2 rows"),
        (([],), "at least 2 rows"),
        ((np.eye(3), "wards"), "unknown method"),
        ((np.eye(3), "median", "cosine"), "needs the euclidean metric"),
        (([[1, 2], [3, np.nan]],), "X row 1, column 1"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        nw.linkage(*arguments)


def test_square_sparse_rows_are_rows():
    for rows in (np.triu(blobs(5, 5, 2) ** 2, 1), np.eye(5) + 1):
        assert_same_cuts(nw.linkage(sparse.csr_array(rows)), hierarchy.linkage(pdist(rows)))


def test_a_matrix_too_large_is_refused_at_once():
    with pytest.raises(MemoryError, match="need no matrix"):
        nw.linkage(np.zeros((3_000_000, 1)), "average")


@pytest.mark.parametrize("method", ["ward", "centroid", "median"])
@pytest.mark.parametrize("rows", [3, 4100])
def test_one_huge_row_leaves_the_rest_alone(method, rows):
    rows = rows if method == "ward" else min(rows, 200)
    points = np.random.default_rng(0).random((rows, 2))
    expected = nw.linkage(points, method)[:, 2]
    np.testing.assert_allclose(nw.linkage([*points, [1e200, 0]], method)[:-1, 2], expected, 1e-12)
    with pytest.raises(ValueError, match="orders of magnitude"):
        nw.linkage([*points * 1e-100, [1e200, 0]], method)


def test_ward_far_from_the_origin_with_one_row_at_it():
    points = np.random.default_rng(0).normal(size=(4100, 2)) + 1e9
    expected = nw.linkage(points - 1e9, "ward")[:, 2]
    np.testing.assert_allclose(nw.linkage([*points, [0, 0]], "ward")[:-1, 2], expected, 1e-11)
