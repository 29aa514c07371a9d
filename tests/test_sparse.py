import pickle

import numpy as np
import oracle
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial import distance
from test_filters import assert_same, check_filters

import nearwise as nw
from nearwise import _segments

METRICS = (*oracle.METRICS, *oracle.RATIOS)
each_metric = pytest.mark.parametrize("metric", METRICS)


def documents(n, length, dtype=np.float64, seed=0, kind="tfidf"):
    """Rows with Zipf's law, near-duplicates and empty rows, as text has."""
    rng = np.random.default_rng(seed)
    rows = np.arange(n).repeat(rng.integers(0, 2 * length + 1, n))
    columns = (3000 ** rng.random(len(rows))).astype(int)
    counts = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (n, 3000))
    counts = counts + counts[rng.integers(n, size=n) // 9].multiply(rng.random((n, 1)) < 0.2)
    counts = sparse.csr_array(counts)
    if kind != "counts":
        counts.data *= np.log(2 + counts.indices)
    if kind == "signed":
        counts.data *= rng.standard_normal(counts.nnz)
    if kind == "unit":
        counts.data /= np.sqrt((counts**2).sum(axis=1)).repeat(np.diff(counts.indptr))
    return counts.astype(dtype)


@each_metric
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("maker", samples.MAKERS)
def test_accuracy_and_filters_on_hostile_data(metric, dtype, maker, force):
    x, y = samples.make(maker, 9, 150, 24, dtype)
    for rows in (x, y):
        rows[np.random.default_rng(0).random(rows.shape) < np.linspace(0, 1, 24)] = 0
    a, b = sparse.csr_array(x), sparse.csr_array(y)
    matrix = nw.cdist(a, b, metric)
    oracle.assert_accurate(matrix, x, y, metric)
    assert_array_equal(nw.paired(a, b[:9], metric), matrix.diagonal())
    assert_array_equal(nw.cdist(a, y, metric), matrix)
    assert_array_equal(nw.cdist(y, a, metric), matrix.T)
    square = nw.cdist(b, metric=metric)
    assert_array_equal(square, square.T)
    assert_array_equal(nw.pdist(b, metric), square[np.triu_indices(150, 1)])
    if metric != "dot":
        assert not nw.cdist(b, b.copy(), metric).diagonal()[y.any(axis=1)].any()
    check_filters(force, a, b, metric, 4)


@each_metric
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("maker", [samples.equal_terms, samples.lost_terms])
@pytest.mark.parametrize("columns", [70, 215, 1000, 20_001])
def test_long_rows(metric, dtype, maker, columns):
    x, y = samples.make(maker, 5, 9, columns, dtype)
    oracle.assert_accurate(nw.cdist(sparse.csr_array(x), y, metric), x, y, metric)


@given(
    metric=st.sampled_from(METRICS),
    dtype=st.sampled_from([np.float32, np.float64]),
    kind=st.sampled_from(["tfidf", "counts", "signed", "unit"]),
    length=st.sampled_from([1, 5, 60]),
    rows=st.sampled_from([30, 700, 6000]),
    k=st.sampled_from([1, 10, 29]),
    seed=st.integers(0, 10**6),
)
def test_any_search(metric, dtype, kind, length, rows, k, seed, force):
    docs = documents(rows, length, dtype, seed, kind)
    check_filters(force, docs[:25], docs, metric, k, threads=2)


@each_metric
@pytest.mark.parametrize("labels", [1, 3, 200])
def test_self_search_with_selections_and_segments(metric, labels, force, monkeypatch):
    monkeypatch.setattr(_segments, "SPARSE_SEGMENT_ROWS", 333)
    by, allow = np.arange(800) % labels, np.arange(800) % 7 > 0
    excluded = ~allow | (by[:, None] != by)
    check_filters(force, documents(800, 6), None, metric, 5, excluded, allow=allow, by=by)


@pytest.mark.parametrize("metric", ["jaccard", "dice", "cosine", "cityblock", "chebyshev"])
def test_agrees_with_scipy(metric):
    docs = documents(5000, 8)[:, :200]
    docs = docs[np.diff(docs.indptr) > 0]
    rows = docs.toarray() > 0 if metric in oracle.RATIOS else docs.toarray()
    expected = distance.cdist(rows[:300], rows, metric)
    assert_allclose(nw.cdist(docs[:300], docs, metric), expected, rtol=1e-12, atol=1e-14)
    found = nw.knn(docs[:300], docs, 5, metric)
    assert_allclose(found.distances, np.sort(expected)[:, :5], rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock", "chebyshev"])
@pytest.mark.parametrize("kind", ["tfidf", "counts", "signed"])
@pytest.mark.parametrize("weighted", [False, True])
def test_wide_rows_agree_with_scipy(metric, kind, weighted):
    docs = documents(330, 30, kind=kind)
    docs = sparse.vstack([docs, docs[:9] * (1 + 1e-9)], "csr")
    w = np.random.default_rng(0).choice([0, 1e-3, 1, 7.3], 3000)
    options = {"metric": metric, **({"w": w} if weighted else {})}
    matrix = nw.cdist(docs[:12], docs, **options)
    rows = docs.toarray()
    assert_allclose(matrix, distance.cdist(rows[:12], rows, **options), rtol=1e-12)
    assert_array_equal(nw.cdist(docs, docs[[5]], **options)[:, 0], matrix[5])
    assert_array_equal(nw.paired(docs[np.full(339, 5)], docs, **options), matrix[5])
    assert_same(nw.knn(docs[:12], docs, 7, **options), oracle.ranked(matrix, 7))


@pytest.mark.parametrize("metric", ["cosine", "cityblock"])
def test_postings_give_way_to_tiles(metric, force):
    docs = documents(400, 20)
    check_filters(force, docs[:150], docs, metric, 100, threads=2)


@pytest.mark.parametrize("width", [200, 70_000, 2**31 - 1])
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_long_unsorted_rows(width, index_type):
    rng = np.random.default_rng(0)
    lengths = [0, 1, 17, 0, 128, 129, 200]
    used = rng.choice(width, 200, replace=False)
    places = np.concatenate([rng.permutation(200)[:length] for length in lengths])
    values, indptr = rng.random(len(places)), np.cumsum([0, *lengths])
    rows = sparse.csr_array((values, index_type(used[places]), index_type(indptr)), (7, width))
    dense = sparse.csr_array((values, places, indptr), (7, 200)).toarray()
    assert_allclose(nw.pdist(rows, "cityblock"), distance.pdist(dense, "cityblock"), rtol=1e-12)


@each_metric
def test_index_grows_pickles_and_owns_its_rows(metric):
    docs = documents(3000, 6, np.float32)
    first = docs[:2000]
    index = nw.Index(first, metric)
    first.data[:] = 9
    index.add(docs[2000:2990])
    index.add(docs[2990:].toarray())
    expected = nw.knn(docs[:200], docs, 5, metric)
    for held in (index, pickle.loads(pickle.dumps(index))):
        assert_same(held.knn(docs[:200], 5), expected)
        assert_array_equal(held.knn(docs[[7]].toarray()[0], 5).indices[0], expected.indices[7])
    dense = nw.Index(docs[:50].toarray(), metric)
    dense.add(docs[50:60])
    assert_same(dense.knn(docs[:9], 5), nw.knn(docs[:9], docs[:60], 5, metric))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("family", ["array", "matrix"])
@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f4", "f8", "g"])
def test_any_format(layout, family, dtype):
    rows = (np.random.default_rng(0).integers(0, 9, (12, 10)) // 4).astype(dtype)
    given = getattr(sparse, f"{layout}_{family}")(rows)
    assert_array_equal(nw.pdist(given, "cityblock"), nw.pdist(rows, "cityblock"), strict=True)


@pytest.mark.parametrize("width", [2**24, 2**40])
def test_hashed_features(width, force):
    docs = documents(900, 6)
    columns = docs.indices.astype(np.int64) * (width // 3000)
    hashed = sparse.csr_array((docs.data, columns, docs.indptr.astype(np.int64)), (900, width))
    for metric in ("cosine", "chebyshev"):
        assert_array_equal(nw.pdist(hashed, metric), nw.pdist(docs, metric))
        assert_same(nw.knn(hashed, metric=metric), nw.knn(docs, metric=metric))


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_untidy_input_is_read_as_tidy_and_left_alone(index_type):
    data, indices, indptr = [4.0, 1, 2, 0, 1, -1], [1, 0, 0, 0, 1, 1], [0, 3, 6]
    rows = sparse.csr_array((data, index_type(indices), index_type(indptr)), (2, 2))
    assert nw.pdist(rows) == 5
    assert nw.cdist(rows, np.zeros((1, 2)), "jaccard").tolist() == [[1], [0]]
    assert (rows.data.tolist(), rows.indices.tolist()) == (data, indices)


@pytest.mark.parametrize(("value", "expected"), [(np.uint8(200), 400), (True, 1)])
def test_repeated_entries(value, expected):
    rows = sparse.coo_array(([value, value], ([0, 0], [0, 0])), (2, 1))
    assert nw.pdist(rows) == expected and rows.nnz == 2


@pytest.mark.parametrize("name", ["tiles", "postings"])
def test_rows_that_share_no_term_are_still_neighbours(name, force):
    force(name)
    data = sparse.csr_array([[-1.0, 0], [0, 5], [-2, 0], [0, 0], [0, 1]])
    query = sparse.csr_array([[1.0, 0]])
    assert_array_equal(nw.knn(query, data, 5, "dot"), [[[0, 0, 0, 1, 2]], [[1, 3, 4, 0, 2]]])
    assert_array_equal(nw.knn(query, data, 4, "cosine"), [[[1, 1, 1, 2]], [[1, 3, 4, 0]]])
    assert_array_equal(nw.knn(query, data, 2).indices, [[3, 4]])
    empty = sparse.csr_array((1, 2))
    assert_array_equal(nw.knn(empty, data, 2, "cosine"), [[[1, 1]], [[0, 1]]])
    assert_array_equal(nw.knn(empty, data, 2, "dice"), [[[0, 1]], [[3, 0]]])


def test_no_rows_and_no_entries():
    none, zeros = sparse.csr_array((0, 3)), sparse.csr_array((700, 3))
    assert nw.cdist(none, zeros).shape == (0, 700)
    assert nw.knn(none, zeros).indices.shape == (0, 10)
    assert not nw.pdist(zeros, "jaccard").any()
    assert_array_equal(nw.knn(zeros, k=2, metric="cosine").indices[5], [0, 1])
    index = nw.Index(none)
    index.add(zeros)
    assert len(index.within([0, 0, 0], 0).indices) == 700


def test_bad_input():
    def broken(part, at, value, dtype=float):
        rows = sparse.csr_array(np.eye(3, dtype=dtype))
        getattr(rows, part)[at] = value
        return rows

    for rows, error, message in (
        (broken("data", 2, np.nan), ValueError, "X row 2, column 2 is NaN"),
        (broken("data", 1, 2**60 + 1, int), ValueError, "row 1 is .* cannot hold exactly"),
        (broken("data", 1, 1j, complex), TypeError, "imaginary"),
        (broken("indices", 1, 3), ValueError, "outside its shape"),
        (broken("indptr", 1, 9), ValueError, "broken indptr"),
        (broken("indptr", 1, 9).T, ValueError, "broken indptr"),
    ):
        with pytest.raises(error, match=message):
            nw.cdist(rows)


@pytest.mark.parametrize(
    ("shared", "size", "radius"), [(7, 10, 0.3), (19, 20, 0.05), (99, 100, 0.01)]
)
def test_jaccard_at_a_round_radius(shared, size, radius):
    rows = np.arange(size) < np.array([[shared], [size]])
    assert nw.within(rows, radius=radius, metric="jaccard").distances.tolist() == [radius] * 2


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "chebyshev"])
def test_rows_without_weight(metric):
    rows = np.zeros((4, 2000))
    rows[0, 0], rows[1, :2], rows[2, 2] = 5, (3, 4), 1e-170
    w = np.ones(2000)
    w[0] = 0
    found = nw.cdist(sparse.csr_array(rows), None, metric, w=w)
    assert_allclose(found[[0, 3]], [[0, 4, 1e-170, 0]] * 2, rtol=1e-12)


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "chebyshev", "canberra"])
def test_blocks_of_few_very_long_rows(metric):
    rows = np.random.default_rng(0).standard_normal((11, 30_000))
    docs = sparse.csr_array(rows)
    matrix = nw.cdist(docs, None, metric)
    assert_allclose(matrix, distance.cdist(rows, rows, metric), rtol=1e-12, atol=1e-14)
    assert_same(nw.knn(docs, docs, 4, metric), oracle.ranked(matrix, 4))
