import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist

import nearwise as nw
from nearwise._cluster import seeding, vectors

pytestmark = pytest.mark.filterwarnings("ignore:Number of distinct clusters")


@pytest.fixture(params=["tiles", "screen"])
def each_assignment(request, monkeypatch):
    """Forces one, whatever the shape, and keeps the screen however little it rejects."""
    monkeypatch.setattr(vectors, "screen_pays", lambda *shape: request.param == "screen")
    monkeypatch.setattr(vectors, "_PAIR_COST", 1e-3)


def blobs(n, columns, count=5, seed=0, spread=3):
    random = np.random.default_rng(seed)
    centres = spread * random.normal(size=(count, columns))
    return random.choice(centres, n) + random.normal(size=(n, columns))


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def lloyd(rows, centres, weights, iterations, metric="sqeuclidean"):
    """From the definition. None if a cluster empties."""
    rows = unit(rows) if metric == "cosine" else rows
    for _ in range(iterations):
        members = np.eye(len(centres))[cdist(rows, centres, metric).argmin(1)].T * weights
        if not members.any(1).all():
            return None
        centres = members @ rows / members.sum(1, keepdims=True)
    costs = cdist(rows, centres, metric)
    return unit(centres) if metric == "cosine" else centres, costs.argmin(1), costs.min(1) @ weights


def assert_same(actual, expected, rtol=1e-10):
    np.testing.assert_array_equal(actual[1], expected[1])
    np.testing.assert_allclose(actual[0], expected[0], rtol=rtol, atol=rtol)
    assert actual[2] == pytest.approx(expected[2], rel=rtol, abs=rtol)


def assert_identical(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


shapes = st.tuples(st.integers(40, 400), st.sampled_from([2, 3, 9, 33, 140]), st.integers(1, 40))


@settings(max_examples=50)
@given(
    shape=shapes,
    seed=st.integers(0, 99),
    weighted=st.booleans(),
    metric=st.sampled_from(["sqeuclidean", "cosine"]),
    form=st.sampled_from([np.asarray, np.asarray, sparse.csr_array]),
)
def test_follows_lloyd(each_assignment, shape, seed, weighted, metric, form):
    n, columns, k = shape
    rows = blobs(n, columns, seed=seed)
    weights = np.random.default_rng(seed).choice([0, 0.3, 1, 7], n) if weighted else np.ones(n)
    start = rows[weights > 0][:k]
    if expected := lloyd(rows, start, weights, 8, metric):
        options = {"init": start, "max_iter": 8, "sample_weight": weights}
        assert_same(nw.kmeans(form(rows), len(start), metric, **options), expected)


AWKWARD = {
    "plain": lambda rows: rows,
    "grid": np.rint,
    "few distinct": lambda rows: rows[np.arange(len(rows)) % 7],
    "far": lambda rows: rows + 1e6,
    "huge": lambda rows: rows * 1e25,
    "tiny": lambda rows: rows * 1e-25,
    "outlier": lambda rows: np.vstack([rows, 1e20 * rows[:1]]),
    "two scales": lambda rows: np.vstack([rows * 1e-15, rows]),
    "dominant column": lambda rows: np.column_stack([rows, 1e4 * np.sign(rows[:, 0])]),
}


@settings(max_examples=100)
@given(
    shape=shapes,
    kind=st.sampled_from(list(AWKWARD)),
    dtype=st.sampled_from("fd"),
    steps=st.integers(1, 12),
    init=st.sampled_from(["random", "k-means++"]),
)
def test_labels_are_those_of_a_search(each_assignment, shape, kind, dtype, steps, init):
    n, columns, k = shape
    rows = AWKWARD[kind](blobs(n, columns)).astype(dtype)
    centres, labels, distortion = nw.kmeans(rows, k, init=init, max_iter=steps)
    distances, nearest = nw.knn(rows, centres, k=1)
    np.testing.assert_array_equal(labels, nearest.ravel())
    assert distortion == pytest.approx((distances.astype(float) ** 2).sum(), rel=1e-9, abs=0)


@settings(max_examples=60)
@given(shape=shapes, kind=st.sampled_from(list(AWKWARD)), dtype=st.sampled_from("fd"))
def test_sparse_labels_are_those_of_a_search(shape, kind, dtype):
    n, columns, k = shape
    rows = sparse.csr_array(AWKWARD[kind](np.maximum(blobs(n, columns), 0)).astype(dtype))
    centres, labels, distortion = nw.kmeans(rows, k, max_iter=3)
    distances, nearest = nw.knn(rows, centres, k=1)
    np.testing.assert_array_equal(labels, nearest.ravel())
    expected = (distances.astype(float) ** 2).sum()
    assert distortion == pytest.approx(expected, rel=1e-11 if dtype == "d" else 1e-6, abs=0)


def test_sparse_rows_far_from_the_origin_follow_lloyd():
    rows = blobs(300, 4) + np.array([1e9, 0, 0, 0])
    expected = lloyd(rows, rows[:5], np.ones(300), 4)
    assert_same(nw.kmeans(sparse.csr_array(rows), 5, init=rows[:5], max_iter=4), expected, 1e-6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("shape", "k", "dtype"), [((9000, 5), 7, "d"), ((5000, 80), 70, "f"), ((1500, 40), 1030, "f")]
)
def test_same_bits_at_any_thread_count(shape, k, dtype, form):
    rows = form(blobs(*shape, spread=0.5).astype(dtype))
    weights = np.random.default_rng(1).random(shape[0])
    one, other = (
        nw.kmeans(rows, k, sample_weight=weights, max_iter=8, seed=3, threads=threads)
        for threads in (1, 3)
    )
    np.testing.assert_array_equal(one.labels, nw.knn(rows, one.centres, k=1).indices.ravel())
    assert_identical(other, one)


def test_a_screen_that_rejects_nothing_gives_way_to_tiles():
    rows = AWKWARD["dominant column"](blobs(3000, 90))
    expected = lloyd(rows, rows[:60], np.ones(3000), 5)
    assert_same(nw.kmeans(rows, 60, init=rows[:60], max_iter=5), expected)


def test_any_dtype_or_layout():
    rows = np.rint(blobs(200, 6) * 5)
    expected = nw.kmeans(rows, 4)
    for same in (rows.astype(np.int16), np.asfortranarray(rows, ">f8"), rows.tolist()):
        assert_identical(nw.kmeans(same, 4), expected)
    assert_identical(nw.kmeans(rows.astype("f"), 4, dtype=np.float64), expected)
    assert_same(nw.kmeans(sparse.coo_matrix(rows), 4), expected)
    assert nw.kmeans(rows.astype("e"), 4).centres.dtype == np.float32
    assert_identical([nw.kmeans(rows, 4, dtype="f").centres], [expected.centres.astype("f")])


def test_far_from_the_origin():
    rows = (1e5 + np.array([[0], [1], [10], [11]])).astype("f")
    centres, labels, distortion = nw.kmeans(rows, 2)
    assert centres[labels].ravel().tolist() == [100_000.5] * 2 + [100_010.5] * 2
    assert distortion == 1


@pytest.mark.parametrize("scale", [2.0**-800, 2.0**800])
def test_any_magnitude(scale):
    rows = blobs(100, 3)
    expected, scaled = (nw.kmeans(X, 5, restarts=3, tol=1e-4) for X in (rows, rows * scale))
    assert_identical((scaled.centres / scale, scaled.labels), expected[:2])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_passing_outlier_leaves_no_trace_in_a_centre(form):
    rows = form([[0.1], [0.2], [0.4], [1.4e17], [2.1e17], [2.2e17]])
    found = nw.kmeans(rows, 2, init=[[0], [3e17]])
    assert found.centres[0, 0] == pytest.approx(0.7 / 3, rel=1e-15)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_nor_do_several_whose_rounding_errors_dwarf_the_rest(form):
    rows = np.array([0.1, 0.2, 0.4, 1.36e30, 1.47e30, 1.44e30, *[1.6e30] * 5])[:, np.newaxis]
    found = nw.kmeans(form(rows), 2, init=[[0], [3e30]])
    np.testing.assert_allclose(found.centres.ravel(), [0.7 / 3, rows[3:].mean()], 1e-15)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_nor_do_heavy_rows(form):
    rows = np.array([[20.0], [11], [9], [8], [22], [24], [24], [3]])
    weights = np.array([1, 1e40, 1, 1, 1e40, 1e20, 1e20, 1])
    found = nw.kmeans(form(rows), 3, init=[[17], [0], [4]], sample_weight=weights)
    assert found.converged
    np.testing.assert_allclose(found.centres, lloyd(rows, found.centres, weights, 1)[0], 1e-15)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("scale", "weight"), [(0, 900), (-800, -400), (800, -900), (-400, 900)])
def test_weights_of_any_magnitude(form, scale, weight):
    rows, weights = blobs(100, 3), np.random.default_rng(1).random(100)
    centres, labels, distortion = nw.kmeans(form(rows), 5, sample_weight=weights, tol=1e-4)
    rows, weights = np.ldexp(rows, scale), np.ldexp(weights, weight)
    found = nw.kmeans(form(rows), 5, sample_weight=weights, tol=1e-4)
    assert_identical(found[:2], (np.ldexp(centres, scale), labels))
    expected = np.ldexp(distortion, 2 * scale + weight)
    assert found.distortion == pytest.approx(expected, rel=1e-12, abs=0)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_empty_clusters_take_the_costliest_rows(form):
    rows = form([[0.0], [1], [2], [50], [90]])
    found = nw.kmeans(rows, 3, init=[[1], [1000], [2000]])
    assert found.centres.ravel().tolist() == [1, 90, 50] and found.converged


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_fewer_distinct_rows_than_clusters(form, metric):
    rows = form(np.repeat([[0.1, 0.7], [0.3, 0.1]], 300, axis=0))
    with pytest.warns(UserWarning, match="is below 5"):
        found = nw.kmeans(rows, 5, metric)
    assert found.converged and found.distortion < 1e-20


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_cosine_goes_by_direction_and_leaves_zero_rows_at_one(form):
    rows = form([[1e200, 0], [1e-200, 0], [0, 3], [0, 0]])
    centres, labels, distortion = nw.kmeans(rows, 2, "cosine", init=[[5, 1], [1, 5]])
    assert (centres.tolist(), labels.tolist(), distortion) == ([[1, 0], [0, 1]], [0, 0, 1, 0], 1)


def test_weights_act_as_repeats_and_order_does_not_matter():
    rows, counts = blobs(60, 3), np.arange(60) % 4
    repeated = np.random.default_rng(0).permutation(rows.repeat(counts, axis=0))
    expected = nw.kmeans(repeated, 6).centres
    np.testing.assert_allclose(nw.kmeans(rows, 6, sample_weight=counts).centres, expected)


def test_restarts_keep_the_lowest_distortion():
    rows, random = blobs(300, 2, 12), np.random.default_rng(5)
    each = [nw.kmeans(rows, 12, init="random", seed=random).distortion for _ in range(6)]
    assert (
        nw.kmeans(rows, 12, init="random", restarts=6, seed=5).distortion == min(each) < max(each)
    )


def test_batched_seeding_draws_as_plain_greedy_seeding_does():
    points, weights = np.array([0.0, 1, 3, 7, 8, 14]), np.array([1, 2, 1, 0, 1, 0.5])
    costs, random, k = np.subtract.outer(points, points) ** 2, np.random.default_rng(0), 4

    def plain():
        chosen = [random.choice(6, p=weights / weights.sum())]
        while len(chosen) < k:
            least = costs[chosen].min(axis=0)
            trials = random.choice(6, 3, p=least * weights / (least @ weights))
            chosen.append(trials[(np.minimum(costs[trials], least) @ weights).argmin()])
        return chosen

    def batched():
        return seeding.plus_plus(costs.__getitem__, 0, weights, k, None, random)

    ours, theirs = (np.eye(6)[[draw() for _ in range(1500)]].mean(0) for draw in (batched, plain))
    assert abs(ours - theirs).max() < 0.06


def test_iterations_progress_and_pickling():
    rows, calls = blobs(500, 2, 1), []
    short = nw.kmeans(rows, 9, max_iter=2, progress=lambda *call: calls.append(call))
    assert (short.iterations, short.converged) == (2, False)
    assert calls == sorted(set(calls)) and calls[-1][0] == calls[-1][1]
    assert nw.kmeans(rows, 9, tol=0.05).iterations < nw.kmeans(rows, 9).iterations
    assert_identical(pickle.loads(pickle.dumps(short)), short)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 4}, "only 3 rows"),
        ({"k": 0}, "k must be at least 1"),
        ({"X": np.empty((0, 2))}, "only 0 rows"),
        ({"X": [[0, 1], [2, np.nan]]}, "X row 1, column 1"),
        ({"X": [[np.inf, 1], [2, 1]], "metric": "cosine"}, "X row 0, column 0"),
        ({"X": [[1e308], [-1e308]]}, "rescale"),
        ({"metric": "cityblock"}, "euclidean or cosine"),
        ({"init": "kmeans++"}, "init must be"),
        ({"init": np.ones((3, 3))}, r"shape \(2, 3\)"),
        ({"init": np.full((2, 3), np.nan)}, "init row 0"),
        ({"init": np.ones((2, 3)), "restarts": 2}, "restarts"),
        ({"sample_weight": [1, -1, 1]}, "at row 1"),
        ({"sample_weight": [1, 1]}, "each of 3 rows"),
        ({"sample_weight": [1, 0, 0]}, "only 1 rows that count"),
        ({"tol": -1}, "tol"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        nw.kmeans(**{"X": np.eye(3), "k": 2} | options)


def test_one_huge_row_leaves_the_rest_alone():
    found = nw.kmeans([[0], [1], [10], [11], [1e200]], 3, restarts=5)
    assert (sorted(found.centres.ravel()), found.distortion) == ([0.5, 10.5, 1e200], 1)


def test_labels_go_by_narrowed_centres():
    rows = np.array([[0], [1], [10], [11]]) + 1e9
    with pytest.warns(UserWarning, match="distinct clusters"):
        found = nw.kmeans(rows, 2, dtype=np.float32)
    assert (found.labels == nw.knn(rows, found.centres, 1).indices.ravel()).all()
