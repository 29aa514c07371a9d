import numpy as np
import oracle
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import distance

import nearwise as nw

FLOATS = (np.float32, np.float64)
each_metric = pytest.mark.parametrize("metric", oracle.METRICS)
each_float = pytest.mark.parametrize("dtype", FLOATS)


def check_all_calls(x, y, metric, **options):
    oracle.assert_accurate(nw.cdist(x, y, metric, **options), x, y, metric)
    upper = np.triu_indices(len(x), 1)
    oracle.assert_accurate(nw.pdist(x, metric, **options), x, x, metric, lambda full: full[upper])
    n = min(len(x), len(y))
    oracle.assert_accurate(nw.paired(x[:n], y[:n], metric), x[:n], y[:n], metric, np.diag)
    square = nw.cdist(x, metric=metric, **options)
    assert_array_equal(square, square.T)
    oracle.assert_accurate(square[upper], x, x, metric, lambda full: full[upper])
    if metric != "dot":
        assert not square.diagonal().any()
        assert not nw.cdist(x, x.copy(), metric).diagonal()[x.any(axis=1)].any()


@each_metric
@each_float
@pytest.mark.parametrize("maker", samples.MAKERS)
def test_accuracy_on_hostile_data(metric, dtype, maker, force_form):
    for expanded, columns in ((False, 3), (True, 3), (False, 77), (True, 77)):
        force_form(expanded)
        check_all_calls(*samples.make(maker, 15, 37, columns, dtype), metric)


@given(
    metric=st.sampled_from(oracle.METRICS),
    dtype=st.sampled_from(FLOATS),
    shape=st.tuples(st.integers(1, 130), st.integers(1, 70), st.integers(1, 140)),
    threads=st.integers(1, 3),
)
def test_any_shape(metric, dtype, shape, threads):
    check_all_calls(*samples.make(samples.gaussian, *shape, dtype), metric, threads=threads)


@given(data=st.data(), metric=st.sampled_from(oracle.METRICS), width=st.sampled_from([32, 64]))
def test_any_finite_values(data, metric, width):
    values = st.floats(allow_nan=False, allow_infinity=False, width=width)
    shape = st.tuples(st.integers(4, 9), st.integers(1, 11))
    rows = data.draw(arrays(f"float{width}", shape, elements=values))
    check_all_calls(rows[:2], rows[2:], metric)


@each_metric
@each_float
@pytest.mark.parametrize("expanded", [False, True])
@pytest.mark.parametrize("columns", [4096, 20_001])
@pytest.mark.parametrize("maker", [samples.equal_terms, samples.lost_terms])
def test_long_sums(metric, dtype, expanded, columns, maker, force_form):
    force_form(expanded)
    check_all_calls(*samples.make(maker, 7, 17, columns, dtype), metric)


@each_metric
@pytest.mark.parametrize(("n", "m", "d"), [(1100, 700, 70), (3, 9000, 9), (4500, 5, 2)])
def test_large_calls_agree_with_scipy_at_any_thread_count(metric, n, m, d):
    x, y = samples.make(samples.gaussian, n, m, d)
    expected = -x @ y.T if metric == "dot" else distance.cdist(x, y, metric)
    result = nw.cdist(x, y, metric, threads=1)
    assert_allclose(result, expected, rtol=1e-12, atol=1e-13)
    assert_array_equal(nw.cdist(x, y, metric, threads=3), result)
    x = x[:1100]
    expected = (
        (-x @ x.T)[np.triu_indices(len(x), 1)] if metric == "dot" else distance.pdist(x, metric)
    )
    assert_allclose(nw.pdist(x, metric, threads=2), expected, rtol=1e-12, atol=1e-13)
    square = nw.cdist(x, metric=metric, threads=2)
    assert_array_equal(square, square.T)
    assert_allclose(distance.squareform(square, checks=False), expected, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize(
    ("x", "y", "dtype", "metric", "expected"),
    [
        ([1.7e9], [1.7e9 + 1], "f8", "euclidean", 1),
        ([30000], [30001], "f4", "euclidean", 1),
        ([3e200, 4e200], [0, 0], "f8", "euclidean", 5e200),
        ([3e-200, 4e-200], [0, 0], "f8", "euclidean", 5e-200),
        ([3e25, 4e25], [0, 0], "f4", "euclidean", 5e25),
        ([3e-7, 4e-7], [4, 3], "f4", "cosine", 0.04),
        ([0, 0], [4, 3], "f4", "cosine", 1),
        ([0, 0], [0, 0], "f8", "cosine", 1),
        ([10], [250], "u1", "euclidean", 240),
        ([1e200, 1e200], [1e200, -1e200], "f8", "dot", 0),
    ],
)
@pytest.mark.parametrize(("rows", "columns"), [(1, 0), (1000, 0), (1000, 126)])
def test_hard_cases(x, y, dtype, metric, expected, rows, columns):
    big_x, big_y = (
        np.random.default_rng(0).integers(0, 99, (2, rows, len(x) + columns)).astype(dtype)
    )
    at = rows // 3
    big_x[at], big_y[at] = (np.pad(np.array(row, dtype), (0, columns)) for row in (x, y))
    results = [
        nw.cdist(big_x, big_y, metric)[at, at],
        nw.paired(big_x, big_y, metric)[at],
        nw.pdist(np.vstack([big_x[at], big_y]), metric)[at],
    ]
    assert_allclose(results, expected, rtol=1e-5 if dtype == "f4" else 1e-12)


def test_bytes_do_not_wrap():
    rows = np.array([[0], [255]] * 4, np.uint8).repeat(70_000, axis=1)
    assert nw.cdist(rows, metric="sqeuclidean")[0, 1] == 4551750000
    assert nw.knn(rows[:1], rows[1:2], 1, "sqeuclidean").distances[0, 0] == 4551750000


@each_float
def test_cosine_of_parallel_rows_stays_in_range(dtype):
    rows = samples.make(samples.gaussian, 200, 0, 33, dtype)[0]
    for factor, expected in ((3, 0), (-3, 2)):
        result = nw.cdist(rows, factor * rows, "cosine")
        assert result.min() >= 0 and result.max() <= 2
        assert_allclose(result.diagonal(), expected, atol=2e-6)


def test_textbook_examples():
    points = [[0, 0], [1, 0], [0, 2]]
    assert_allclose(nw.pdist(points), [1, 2, 5**0.5])
    assert_array_equal(nw.pdist(points, "Manhattan"), [1, 2, 3])
    assert_array_equal(nw.pdist(points, "chebyshev"), [1, 2, 2])
    assert_allclose(1 - nw.pdist([[1, 0], [1, 3**0.5], [-1, 0]], "cosine"), [0.5, -1, -0.5])


def test_no_rows():
    none, some = np.empty((0, 3)), np.ones((2, 3))
    assert nw.cdist(none, some).shape == (0, 2)
    assert nw.cdist(some, none).shape == (2, 0)
    assert nw.cdist(none).shape == (0, 0)
    assert nw.pdist(none).shape == nw.pdist(some[:1]).shape == nw.paired(none, none).shape == (0,)


@pytest.mark.parametrize(
    ("x", "y", "dtype", "expected"),
    [
        ("f4", "f2", None, "f4"),
        ("f4", "f8", None, "f8"),
        ("f4", "u1", None, "f8"),
        ("f4", "f4", "f8", "f8"),
        ("i8", "i8", "f4", "f4"),
    ],
)
def test_result_type(x, y, dtype, expected):
    x, y = np.ones((2, 2), x), np.ones((2, 2), y)
    assert nw.cdist(x, y, dtype=dtype).dtype == expected
    assert nw.knn(x, y, 1, dtype=dtype).distances.dtype == expected
    assert nw.within(x, y, radius=1, dtype=dtype).distances.dtype == expected


def test_float32_narrows_only_the_result_and_float64_widens_the_work():
    x = 1.7e9 + np.arange(40.0)[:, None]
    expected = abs(x - x.T)
    assert_array_equal(nw.cdist(x, dtype=np.float32), expected)
    assert_array_equal(nw.cdist(x, x, out=np.empty((40, 40), "f4")), expected)
    x, y = samples.make(samples.gaussian, 9, 9, 50, np.float32)
    oracle.assert_accurate(nw.cdist(x, y, dtype=np.float64), x, y, "euclidean")
    oracle.assert_accurate(nw.cdist(x, y, out=np.empty((9, 9))), x, y, "euclidean")


@pytest.mark.parametrize("columns", [3, 80])
@pytest.mark.parametrize(
    "view", [np.s_[1:61, 1:61], np.s_[:120:2, :120:2], np.s_[60:0:-1, 60:0:-1]]
)
@pytest.mark.parametrize("order", "CF")
def test_out_with_any_strides(columns, view, order):
    x = samples.make(samples.gaussian, 60, 0, columns)[0]
    for y in (None, x[::-1]):
        frame = np.full((121, 121), -1.0, order=order)
        out = frame[view]
        assert nw.cdist(x, y, out=out) is out
        assert_array_equal(out, nw.cdist(x, y))
        assert (frame == -1).sum() == 121**2 - 60**2
    assert_array_equal(nw.pdist(x, out=np.empty(60 * 59)[::2]), nw.pdist(x))


def test_bad_out_is_refused_before_anything_is_written():
    x = np.ones((4, 4))
    with pytest.raises(TypeError, match="out must be float32 or float64"):
        nw.cdist(x, out=np.zeros((4, 4), int))
    with pytest.raises(ValueError, match=r"out must have shape \(6,\)"):
        nw.pdist(x, out=np.zeros(5))
    with pytest.raises(ValueError, match="overlaps"):
        nw.cdist(x, out=x.T)
    with pytest.raises(ValueError, match="overlaps"):
        nw.cdist(x, metric="jaccard", out=x)
    with pytest.raises(ValueError, match="writeable"):
        nw.cdist(x, out=np.broadcast_to(0.0, (4, 4)))
    with pytest.raises(ValueError, match="give only one"):
        nw.cdist(x, out=np.zeros((4, 4)), dtype="f4")
    out, y = np.full((4, 9000), 7.0), np.ones((9000, 4))
    y[-1, -1] = np.nan
    with pytest.raises(ValueError, match="Y row 8999"):
        nw.cdist(x, y, out=out)
    assert (out == 7).all() and (x == 1).all()


def test_result_larger_than_memory_is_refused():
    with pytest.raises(MemoryError, match=r"72,000\.00 GB needed.*memmap"):
        nw.cdist(np.zeros((3_000_000, 1)))


@pytest.mark.slow
def test_more_than_two_billion_results(tmp_path):
    x = samples.make(samples.gaussian, 66_000, 0, 2, np.float32)[0]
    out = np.memmap(tmp_path / "out", np.float32, "w+", shape=66_000 * 65_999 // 2)
    nw.pdist(x, out=out)
    assert_allclose(out[:65_999], distance.cdist(x[:1], x[1:])[0], rtol=1e-5)
    assert_allclose(out[-4950:], distance.pdist(x[-100:]), rtol=1e-5)
    (tmp_path / "out").unlink()
