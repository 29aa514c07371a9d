import ctypes
import pickle
import tomllib
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import rapidfuzz
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from rapidfuzz import distance, process
from test_filters import assert_same

import nearwise as nw

SCORERS = {
    "levenshtein": distance.Levenshtein,
    "osa": distance.OSA,
    "damerau_levenshtein": distance.DamerauLevenshtein,
    "indel": distance.Indel,
    "jaro": distance.Jaro,
    "jaro_winkler": distance.JaroWinkler,
}
NAMES = ["Paris", "Parys", "London", "Lyon", ""]


def edits(x, y, substitution=1):
    @cache
    def cost(i, j):
        if not (i and j):
            return i + j
        change = cost(i - 1, j - 1) + substitution * (x[i - 1] != y[j - 1])
        return min(change, cost(i - 1, j) + 1, cost(i, j - 1) + 1)

    return cost(len(x), len(y))


def words(count, letters, longest, seed):
    rng = np.random.default_rng(seed)
    alphabet = [chr(0x4E00 + 7 * i if i % 3 else 0x1F600 + i) for i in range(letters)]
    stems = [rng.choice(alphabet, rng.integers(longest + 1)) for _ in range(count // 4 + 1)]
    made = []
    for _ in range(count):
        word = list(stems[rng.integers(len(stems))])
        for at in rng.integers(len(word) + 1, size=rng.integers(4)):
            word[at : at + 2] = [word[at : at + 2][::-1], [], [*word[at : at + 2], alphabet[0]]][
                at % 3
            ]
        made.append("".join(word))
    return made


def every_pair(x, y, metric, normalize):
    scorer = SCORERS[metric].normalized_distance if normalize else SCORERS[metric].distance
    return np.array([[scorer(a, b) for b in y] for a in x], float)


@given(st.lists(st.text("abé\U0001f600", max_size=7), min_size=1, max_size=5))
def test_edit_counts_follow_their_definition(texts):
    for metric, substitution in (("levenshtein", 1), ("indel", 2)):
        expected = [[edits(x, y, substitution) for y in texts] for x in texts]
        assert_array_equal(nw.cdist(texts, None, metric), expected)


@settings(max_examples=60)
@given(
    metric=st.sampled_from(list(SCORERS)),
    normalize=st.booleans(),
    shape=st.sampled_from([(9, 1200, 12), (20, 300, 3), (4, 60, 90), (3, 9, 600), (1, 1, 5)]),
    letters=st.sampled_from([2, 5, 26, 300]),
    k=st.sampled_from([1, 3, 40]),
    labels=st.sampled_from([1, 3]),
    seed=st.integers(0, 10**6),
)
def test_every_call(metric, normalize, shape, letters, k, labels, seed, force):
    n, m, longest = shape
    texts = words(n + m, letters, longest, seed)
    x, y, options = texts[:n], texts[n:], {"metric": metric, "normalize": normalize}
    expected = every_pair(x, y, metric, normalize)
    assert_allclose(nw.cdist(x, y, **options), expected, atol=1e-15)
    matrix = nw.paired([a for a in x for _ in y], y * n, **options).reshape(n, m)
    assert_allclose(matrix, expected, atol=1e-15)
    square = nw.cdist(y[:40], **options)
    assert_array_equal(square, square.T)
    assert_array_equal(nw.pdist(y[:40], **options), square[np.triu_indices(len(square), 1)])
    by = np.arange(n) % labels, np.arange(m) % labels
    excluded, radius = by[0][:, None] != by[1], np.sort(matrix, None)[min(5 * n, n * m - 1)]
    for name in ("tiles", "letters"):
        force(name)
        found = nw.knn(x, y, k, by=by, threads=2, **options)
        assert_array_equal(found.indices[:, :m], oracle.ranked(matrix, k, excluded)[1])
        inside = nw.within(x, y, radius=radius, by=by, **options)
        wanted = oracle.in_radius(matrix, radius, excluded)
        assert_same((inside.indptr, inside.indices, inside.distances), wanted)
    assert_same(nw.knn(x, y, 1, farthest=True, **options), oracle.ranked(matrix, 1, farthest=True))


@pytest.mark.parametrize("order", ["C", "F"])
def test_matrices_in_many_blocks(order):
    texts = words(1100, 5, 9, 0)
    expected = process.cdist(texts, texts, scorer=distance.OSA.distance)
    out = np.empty((1100, 1100), np.float32, order)
    assert_array_equal(nw.cdist(texts, None, "osa", out=out, threads=2), expected)
    assert_array_equal(nw.pdist(texts, "osa"), expected[np.triu_indices(1100, 1)])


def test_weak_bounds_fall_back_to_tiles():
    texts = ["".join(row) for row in np.random.default_rng(0).choice(list("ACGT"), (6040, 30))]
    matrix = nw.cdist(texts[:40], texts[40:], "levenshtein")
    assert_same(nw.knn(texts[:40], texts[40:], 9, "levenshtein"), oracle.ranked(matrix, 9))
    found = nw.within(texts[:40], texts[40:], radius=15, metric="levenshtein")
    assert_same((found.indptr, found.indices, found.distances), oracle.in_radius(matrix, 15))


def test_textbook():
    assert nw.pdist(["1113 Bleaker St.", "113 Bleecker St."], "levenshtein") == 3
    assert nw.pdist(["1111", "1001"], "hamming") == 0.5
    assert nw.pdist(["1111", "1001"], "hamming", normalize=False) == 2
    assert_allclose(nw.similarity(["MARTHA"], ["MARHTA"], "jaro_winkler"), 0.9611, atol=5e-5)
    assert [nw.pdist(["CA", "ABC"], name) for name in ("osa", "damerau_levenshtein")] == [3, 2]
    assert nw.similarity(["abcd"], ["abcx"], "levenshtein", normalize=True) == 0.75


@pytest.mark.parametrize("metric", ["levenshtein", "hamming"])
def test_unicode(metric):
    texts = ["caf\xe9", "cafe\u0301", "caf\U0001f600", "caf\ud800", "caf\0"]
    assert_array_equal(nw.cdist(texts[:1], texts, metric, normalize=False), [[0, 0, 1, 1, 1]])
    assert_array_equal(
        nw.knn("cafe\u0301", texts, 5, metric, normalize=False)[0], [[0, 0, 1, 1, 1]]
    )


@pytest.mark.parametrize(
    "form",
    [
        tuple,
        np.array,
        lambda texts: np.array(texts, object),
        lambda texts: pd.Series(texts, index=range(10, 10 + len(texts))),
        lambda texts: pd.Series(texts, dtype="category"),
        pd.Index,
        pl.Series,
        pa.array,
        lambda texts: pa.chunked_array([texts]),
        lambda texts: pd.DataFrame({"name": texts}),
    ],
)
def test_containers(form):
    expected = nw.cdist(NAMES, NAMES, "levenshtein")
    assert_array_equal(nw.cdist(form(NAMES), form(NAMES), "levenshtein"), expected)
    assert nw.knn("Pari", form(NAMES), 1, "levenshtein").indices.tolist() == [[0]]


@pytest.mark.parametrize("form", [list, pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize("metric", ["jaro", "hamming"])
def test_missing_string_is_named(form, metric):
    with pytest.raises(ValueError, match="X row 2 is missing"):
        nw.cdist(form(["a", "b", None]), None, metric)
    with pytest.raises(ValueError, match="X row 0 is missing"):
        nw.cdist(form([None, "b"]), None, metric)


def test_bad_input():
    with pytest.raises(TypeError, match="one string"):
        nw.cdist("Paris", NAMES, "levenshtein")
    with pytest.raises(TypeError, match="row 1 is 7"):
        nw.pdist(["a", 7], "levenshtein")
    with pytest.raises(ValueError, match="row 2 has 6 characters"):
        nw.pdist(NAMES, "hamming")
    with pytest.raises(TypeError, match="processor's result"):
        nw.pdist(NAMES, "levenshtein", processor=len)
    with pytest.raises(ValueError, match="normalize=False"):
        nw.within(NAMES[:2], radius=1, metric="hamming")


@pytest.mark.parametrize("metric", ["levenshtein", "hamming"])
def test_index(metric):
    index = nw.Index(["Paris", "Lyons"], metric, processor=str.casefold)
    index.add("PARYS")
    index = pickle.loads(pickle.dumps(index))
    index.add(["parys"])
    assert index.knn("pArYs", 3).indices.tolist() == [[2, 3, 0]]
    assert index.within(radius=0).groups().tolist() == [0, 1, 2, 2]


def test_no_rows():
    assert nw.cdist([], NAMES, "jaro").shape == (0, 5)
    assert nw.knn([], NAMES, 2, "indel").indices.shape == (0, 2)
    assert nw.pdist(["", ""], "hamming") == 0


def test_build_and_run_require_one_minor_version_of_rapidfuzz():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    major, minor = map(int, rapidfuzz.__version__.split(".")[:2])
    wanted = f"rapidfuzz>={major}.{minor},<{major}.{minor + 1}"
    assert wanted in project["build-system"]["requires"]
    assert wanted in project["project"]["dependencies"]


def test_another_interface_of_rapidfuzz_is_refused(monkeypatch):
    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    version = ctypes.c_uint32(999)
    capsule = new_capsule(("PyCapsule_New", ctypes.pythonapi))(ctypes.byref(version), None, None)
    monkeypatch.setattr(distance.Indel, "distance", SimpleNamespace(_RF_Scorer=capsule))
    with pytest.raises(ImportError, match=r"installed one has 999.*pip check"):
        nw.cdist(NAMES, metric="indel")


@pytest.mark.parametrize("metric", SCORERS)
@pytest.mark.parametrize("few", [1, 2, 3, 5])
def test_thin_matrices_either_way_round(metric, few):
    rng = np.random.default_rng(few)
    texts = ["".join(rng.choice(list("abcé"), size)) for size in [90, *rng.integers(130, size=99)]]
    expected = [[SCORERS[metric].distance(x, y) for y in texts] for x in texts[:few]]
    assert_array_equal(nw.cdist(texts[:few], texts, metric), expected)
    assert_array_equal(nw.cdist(texts, texts[:few], metric).T, expected)
