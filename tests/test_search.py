import numpy as np
import oracle
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import cKDTree, distance
from sklearn.cluster import DBSCAN
from sklearn.datasets import load_digits
from sklearn.neighbors import NearestNeighbors

import nearwise as nw
from nearwise import _machine


@pytest.mark.parametrize("metric", oracle.METRICS)
@pytest.mark.parametrize(
    ("n", "m", "d", "k"), [(300, 5000, 3, 10), (60, 9000, 70, 200), (1, 99, 9, 99)]
)
def test_agrees_with_scipy(metric, n, m, d, k):
    x, y = samples.make(samples.gaussian, n, m, d)
    matrix = -x @ y.T if metric == "dot" else distance.cdist(x, y, metric)
    distances, indices = nw.knn(x, y, k, metric)
    assert indices.dtype == np.int64
    assert_array_equal(indices, matrix.argsort(axis=1)[:, :k])
    assert_allclose(distances, np.sort(matrix)[:, :k], rtol=1e-12, atol=1e-13)
    radius = np.sort(matrix, axis=None)[2 * n : 2 * n + 2].mean()
    found = nw.within(x, y, radius=radius, metric=metric)
    indptr, indices, _ = oracle.in_radius(matrix, radius)
    assert_array_equal(found.indptr, indptr)
    assert_array_equal(found.indices, indices)


def test_large_self_search_agrees_with_a_kd_tree():
    x = samples.make(samples.gaussian, 80_000, 0, 3)[0]
    tree = cKDTree(x)
    assert_array_equal(nw.knn(x, k=4).indices, tree.query(x, 5)[1][:, 1:])
    found = nw.within(x, radius=0.1)
    assert_array_equal(np.diff(found.indptr) + 1, tree.query_ball_point(x, 0.1, return_length=True))


def test_real_images_with_their_ties():
    x = load_digits().data
    expected = oracle.ranked(distance.cdist(x, x, "sqeuclidean"), 10, np.eye(len(x), dtype=bool))
    assert_array_equal(nw.knn(x.astype(np.uint8), metric="sqeuclidean").indices, expected[1])


@pytest.mark.usefixtures("each_filter")
class TestHardCases:
    @pytest.mark.parametrize("others", [0, 3000])
    def test_far_from_the_origin(self, others):
        data = 1.7e9 + np.r_[0, 5, 9, 20 + np.arange(others)][:, None]
        assert nw.knn([1.7e9 + 8], data, 1).indices == 2

    def test_same_bits_alone_and_in_a_batch(self):
        x, y = samples.make(samples.gaussian, 1001, 2000, 128, np.float32)
        x[500], y[:2] = 0, 0
        x[500, 0], y[:2, 0] = 30002, [30000, 30003]
        batch = nw.knn(x, y, 2)
        assert_array_equal(batch.indices[500], [1, 0])
        for row in (0, 500, 1000):
            for alone in (nw.knn(x[row], y, 2), nw.Index(y).knn(x[row], 2)):
                assert_array_equal(alone.distances[0], batch.distances[row])
                assert_array_equal(alone.indices[0], batch.indices[row])

    @pytest.mark.parametrize("threads", [1, 2, 64])
    def test_equal_rows_find_each_other_in_index_order(self, threads):
        distances, indices = nw.knn(np.ones((300, 5)), k=3, threads=threads)
        assert not distances.any()
        assert_array_equal(indices, [[1, 2, 3], [0, 2, 3], [0, 1, 3]] + [[0, 1, 2]] * 297)

    @pytest.mark.parametrize("rows", [4, 3000])
    def test_radius_is_inclusive(self, rows):
        found = nw.within([1e8 + 1], 1e8 + np.arange(rows)[:, None], radius=1)
        assert_array_equal(found.indices, [1, 0, 2])

    def test_radius_has_the_precision_of_the_result(self):
        assert len(nw.within(np.float32([[0], [0.1]]), radius=0.1).indices) == 2

    def test_unrelated_rows_tie_under_cosine(self):
        rows = np.diag(np.linspace(0, 3.7, 50))
        distances, indices = nw.knn(rows, k=3, metric="cosine")
        assert (distances == 1).all() and (indices[3:] == [0, 1, 2]).all()

    def test_no_rows(self):
        none, some = np.empty((0, 2)), np.ones((5, 2))
        assert nw.knn(none, some, 3).indices.shape == nw.knn(none, k=3).indices.shape == (0, 3)
        assert_array_equal(nw.within(none, some, radius=1).indptr, [0])
        assert_array_equal(nw.within(some, none, radius=1).indptr, [0] * 6)

    @pytest.mark.parametrize("metric", oracle.METRICS)
    @pytest.mark.parametrize("bad", [np.nan, np.inf])
    @pytest.mark.parametrize(("n", "m"), [(1, 3), (50, 2000)])
    def test_values_that_are_not_finite(self, metric, bad, n, m):
        for side, name in enumerate(["queries", "data"]):
            rows = samples.make(samples.duplicates, n, m, 20)
            rows[side][-1, 3] = bad
            place = f"{name} row {len(rows[side]) - 1}, column 3"
            with pytest.raises(ValueError, match=place):
                nw.knn(*rows, 1, metric)
            with pytest.raises(ValueError, match=place):
                nw.within(*rows, radius=0, metric=metric)


def test_padding_fails_as_an_index_and_is_dropped_by_conversions():
    data = np.arange(4.0)[:, None]
    found = nw.knn([[0], [9]], data, 3, by=(["a", "z"], ["b", "a", "b", "a"]), farthest=True)
    assert_array_equal(found.distances, [[3, 1, np.inf], [np.inf] * 3])
    assert_array_equal(found.indices[0], [3, 1, oracle.PADDING])
    with pytest.raises(IndexError):
        data[found.indices]
    assert_array_equal(found.pairs(), [[0, 0], [3, 1], [3, 1]])
    assert_array_equal(found.to_sparse().toarray(), [[0, 1, 0, 3], [0] * 4])


def test_sparse_graphs_feed_scikit_learn():
    x = samples.make(samples.gaussian, 300, 0, 2)[0]
    x[1] = x[0]
    graph = nw.knn(x, k=5).to_sparse()
    assert (np.diff(graph.indptr) == 6).all() and (graph.indices[::6] == np.arange(300)).all()
    model = NearestNeighbors(n_neighbors=5, metric="precomputed").fit(graph)
    assert_allclose(model.kneighbors()[0], nw.knn(x, k=5).distances)
    labels = DBSCAN(0.3, metric="precomputed").fit_predict(nw.within(x, radius=0.3).to_sparse())
    assert_array_equal(labels, DBSCAN(0.3).fit_predict(x))


def test_groups():
    found = nw.within([[0], [7], [1], [7], [2], [20]], radius=1)
    assert_array_equal(found.groups(), [0, 1, 0, 1, 0, 2])
    with pytest.raises(ValueError, match="self-search"):
        nw.within([[0]], [[0]], radius=1).groups()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: nw.knn(x, k=4), ValueError, "only 3 other rows"),
        (lambda x: nw.knn(x, x, k=5), ValueError, "only 4 rows"),
        (lambda x: nw.knn(x, k=0), ValueError, "k must be at least 1"),
        (lambda x: nw.knn(x, k=1.5), TypeError, "k must be an integer"),
        (lambda x: nw.knn(x, 2), ValueError, "data must be 2-D.*k="),
        (lambda x: nw.within(x, radius=-1), ValueError, "radius is -1"),
        (lambda x: nw.within(x, radius=np.nan), ValueError, "radius is nan"),
        (lambda x: nw.Index(x).within(x), TypeError, "radius must be"),
        (lambda x: nw.knn(x, k=1, metric="euclidian"), ValueError, "Did you mean 'euclidean'"),
        (lambda x: nw.knn(x, k=1, thread=2), TypeError, "Did you mean 'threads'"),
        (lambda x: nw.knn(x, k=1, threads=0), ValueError, "threads must be at least 1"),
        (lambda x: nw.knn(x, k=1, dtype=int), TypeError, "dtype must be float32 or float64"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(np.eye(4))


def test_hopeless_radius_is_refused_before_the_search():
    calls = []
    with pytest.raises(MemoryError, match="smaller radius"):
        nw.within(np.zeros((10**6, 1)), radius=1, progress=lambda *done: calls.append(done))
    assert not calls


def test_radius_that_outgrows_memory_is_stopped(monkeypatch):
    monkeypatch.setattr(_machine, "available_memory", lambda: 40 << 20)
    with pytest.raises(MemoryError, match="smaller radius"):
        nw.within(np.zeros((3000, 1)), radius=1)
