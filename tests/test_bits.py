"""Bits, booleans, sets and sparse rows are one kind of data, with one answer."""

import pickle

import formulas
import numpy as np
import oracle
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from test_filters import assert_same

import nearwise as nw

METRICS = [name for name, metric in nw.metrics().items() if "bits" in metric.data]


def packed(rows):
    return nw.Bits(np.packbits(rows, axis=1), rows.shape[1])


def as_sets(rows):
    return [{f"item {column}" for column in np.flatnonzero(row)} for row in rows]


@given(
    metric=st.sampled_from(METRICS),
    shape=st.tuples(st.integers(1, 20), st.integers(1, 900)),
    width=st.sampled_from([1, 7, 8, 33, 64, 250, 1031]),
    density=st.sampled_from([0.01, 0.1, 0.5, 0.98, None]),
    k=st.sampled_from([1, 6, 300]),
    labels=st.sampled_from([1, 1, 5]),
    seed=st.integers(0, 10**6),
)
def test_every_form_and_filter(metric, shape, width, density, k, labels, seed, force):
    rng, (n, m) = np.random.default_rng(seed), shape
    rows = rng.random((n + m, width)) < (density or rng.random((n + m, 1)) ** 2)
    x, y, k = rows[:n], rows[n:], min(k, m)
    params = {"alpha": 0.25 * (seed % 5), "beta": 0.7} if metric == "tversky" else {}
    matrix = nw.cdist(packed(x), packed(y), metric, **params)
    formulas.assert_close(matrix, formulas.cdist(x, y, metric, **params), metric)
    radius = min(
        np.sort(matrix, None)[min(n * m - 1, 4 * n)], 0.99 if metric == "hamming" else np.inf
    )
    by = np.arange(n) % labels, np.arange(m) % labels
    excluded = by[0][:, None] != by[1]
    universe = {"universe": width} if "universe" in nw.metrics()[metric].parameters else {}
    forms = [(packed, "panels", {}), (as_sets, "postings", universe)]
    if metric not in ("cosine", "tanimoto"):  # which take these as numbers
        forms += [(np.asarray, "tiles", {}), (sparse.csr_array, "postings", {})]
    for form, name, more in forms[seed % 2 :: 2]:
        force(name)
        a, b, options = form(x), form(y), {"metric": metric, **params, **more}
        assert_array_equal(nw.cdist(a, b, **options), matrix)
        assert_same(
            nw.knn(a, b, k, by=by, threads=2, **options), oracle.ranked(matrix, k, excluded)
        )
        found = nw.Index(b, **options).within(a, radius)
        assert_same(
            (found.indptr, found.indices, found.distances), oracle.in_radius(matrix, radius)
        )


@pytest.mark.parametrize("metric", ["jaccard", "hamming"])
def test_long_rows_and_float32(metric, force):
    rows = np.random.default_rng(0).random((33, 70_001)) < np.linspace(0.9, 1, 33)[:, None]
    expected = formulas.cdist(rows[:8], rows, metric)
    formulas.assert_close(nw.cdist(packed(rows[:8]), packed(rows), metric), expected, metric)
    narrow = nw.cdist(np.float32(rows[:8]), np.float32(rows), metric)
    assert_array_equal(narrow, expected.astype(float).astype(np.float32))
    force("panels")
    assert_same(nw.knn(np.float32(rows[:8]), np.float32(rows), 9, metric), oracle.ranked(narrow, 9))


def test_bits_meet_other_rows():
    rows = np.random.default_rng(0).random((9, 20)) < 0.5
    w = np.arange(20)
    for other in (rows, rows.astype(int), sparse.csr_array(rows)):
        for params in ({}, {"w": w}):
            result = nw.cdist(other, packed(rows), "hamming", **params)
            assert_array_equal(result, nw.cdist(rows, rows, "hamming", **params))
    with pytest.raises(ValueError, match="is 2, but the other rows are bits"):
        nw.cdist(2 * rows, packed(rows), "hamming")
    with pytest.raises(ValueError, match="19 columns but Y has 20"):
        nw.cdist(packed(rows[:, 1:]), packed(rows), "jaccard")
    with pytest.raises(TypeError, match="holds bits"):
        nw.pdist(packed(rows))
    strided = nw.Bits(np.asfortranarray(np.packbits(rows, axis=1)), 20)
    assert nw.knn(strided[4], strided, 1, "dice").indices == 4


@pytest.mark.parametrize(
    ("array", "n_bits", "message"),
    [
        (np.ones((2, 2), bool), None, "uint8"),
        (np.ones((2, 2), np.uint8), 17, "9 to 16 bits"),
        (np.ones((2, 2), np.uint8), 8, "9 to 16 bits"),
        (np.ones((2, 2), np.uint8), 15, "row 0 has bits set beyond"),
        (np.ones((2, 0), np.uint8), None, "at least one byte"),
    ],
)
def test_bad_bits(array, n_bits, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nw.Bits(array, n_bits)


def test_sets():
    index = nw.Index(pd.Series([{"a", "b"}, frozenset({1, (2, 3)}), set()]), "jaccard")
    assert index.knn({"a", "new", "newer"}, 1).distances == 0.75
    index.add({"new"})
    index = pickle.loads(pickle.dumps(index))
    index.add([{"new", "newest"}])
    assert index.knn([{"new", "other"}], 2).distances.tolist() == [[1 / 2, 2 / 3]]
    assert nw.cdist([{1, 2, 3}], [{3, 4}], "set_difference") == 2
    assert nw.cdist([{1, 2, 3}], [{3, 4}], "hamming") == 3 / 4
    assert nw.cdist([], [{1}], "dice").shape == (0, 1)
    for x, y, message in (
        ([{1}], [[1]], "holds sets"),
        ({1}, [{1}], "one set"),
        ([{1}, [1]], None, "row 1"),
    ):
        with pytest.raises(TypeError, match=message):
            nw.cdist(x, y, "jaccard")


SET_LISTS = st.lists(st.frozensets(st.integers(0, 9) | st.sampled_from("abc")), min_size=5)


@given(
    sets=SET_LISTS,
    few=st.integers(1, 4),
    metric=st.sampled_from(
        [name for name, metric in nw.metrics().items() if "sets" in metric.data]
    ),
    dtype=st.sampled_from([None, np.float32]),
)
def test_few_sets_are_intersected_to_the_same_bits(sets, few, metric, dtype):
    options = {"metric": metric, "dtype": dtype}
    whole = nw.cdist(sets, list(sets), **options)
    assert_array_equal(nw.cdist(sets[:few], sets, **options), whole[:few])
    assert_array_equal(nw.cdist(sets, sets[:few], **options), whole[:, :few])
    assert_array_equal(nw.paired(sets, sets[::-1], **options), whole[:, ::-1].diagonal())
    blocks = nw.cdist_blocks(sets, sets[:few], memory=200, **options)
    assert_array_equal(np.vstack([block for _, block in blocks]), whole[:, :few])
    index, allow = nw.Index(sets, **options), np.arange(len(sets)) % 3 > 0
    assert_same(
        nw.knn(sets[:few], sets, 3, allow=allow, **options), index.knn(sets[:few], 3, allow=allow)
    )
    matches = nw.within(sets[:few], sets, radius=0.6, **options)
    assert_same(matches.pairs(), index.within(sets[:few], radius=0.6).pairs())


def test_other_kinds_of_set_are_numbered():
    assert nw.cdist([{"a": 0, "b": 0}.keys()], [{"a"}, set()], "jaccard").tolist() == [[0.5, 1]]


@pytest.mark.parametrize(
    "rows",
    [
        np.array([[2**63 + 1, 5], [2**63 + 2, 5], [2**63 + 1, 0]], np.uint64),
        [[2**60 + 1, 0.5], [2**60 + 2, 0.5], [2**60 + 1, 0]],
        pd.DataFrame({"a": [2**60 + 1, 2**60 + 2, 2**60 + 1], "b": [0.5, 0.5, 0]}),
        np.array([["a", "x"], ["b", "x"], ["a", "y"]]),
        [[1, "x"], ["1", "x"], [1.0, "y"]],
        pd.DataFrame({"a": pd.Categorical(["u", "v", "u"]), "b": [1, 1, 2]}),
    ],
)
def test_codes_are_compared_exactly(rows):
    assert_array_equal(nw.pdist(rows, "hamming"), [0.5, 0.5, 1])
    index = nw.Index(rows[:1], "hamming", normalize=False)
    assert index.knn(rows[1:2], 1).distances == 1
    index.add(rows[1:])
    assert pickle.loads(pickle.dumps(index)).knn(rows[1:2], 3).distances.tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("metric", ["hamming", "russellrao", "rogerstanimoto", "yule"])
def test_elements_beyond_the_universe_are_refused(metric):
    index = nw.Index([{1, 2}, {2}], metric)
    for call in (index.add, index.knn, lambda sets: nw.cdist(sets, None, metric, universe=2)):
        with pytest.raises(ValueError, match="universe="):
            call([{1, 7, 8}])
    assert index.knn({1, 2}, 1).distances == 0


@pytest.mark.parametrize(
    ("rows", "metric"), [([{1}], "dice"), (["abc"], "hamming"), (np.eye(1), "cosine")]
)
@pytest.mark.parametrize("nothing", [[], pd.Series([], dtype=object)])
def test_an_empty_list_is_of_any_kind(rows, metric, nothing):
    assert nw.cdist(rows, nothing, metric).shape == (1, 0)
    assert nw.knn(nothing, rows, 1, metric).indices.shape == (0, 1)


@pytest.mark.parametrize("metric", ["hamming", "tanimoto"])
def test_an_index_of_booleans_takes_numbers(metric):
    rows, query = np.array([[1, 0, 1], [0, 0, 1]], bool), [[0.5, 0, 1]]
    index = nw.Index(rows, metric)
    assert_same(index.knn(query, 2), nw.knn(query, rows, 2, metric))
    index.add(query)
    assert_same(index.knn(query, 3), nw.knn(query, np.vstack([rows, query]), 3, metric))


@pytest.mark.parametrize("width", [24, 64, 128, 256, 328, 40_000])
@pytest.mark.parametrize("shape", [(1, 300), (300, 1), (7, 129), (9, 127), (9, 300)])
def test_thin_matrices(width, shape):
    rows = np.random.default_rng(0).integers(256, size=(sum(shape), width // 8), dtype=np.uint8)
    x, y = rows[: shape[0]], rows[shape[0] :]
    counts = [np.count_nonzero(np.unpackbits(row ^ y, axis=1), axis=1) for row in x]
    assert_array_equal(nw.cdist(nw.Bits(x), nw.Bits(y), "hamming", normalize=False), counts)
