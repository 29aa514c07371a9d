"""Filters only skip: under each one, results equal a ranking of every pair, to the bit."""

import numpy as np
import oracle
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from scipy.sparse import issparse

import nearwise as nw
from nearwise import _passes, _segments
from nearwise._kernels import engine


def every_pair(x, y, metric):
    if issparse(x):  # whose matrices have the bits of `paired`
        return nw.cdist(x, y, metric)
    parts = np.array_split(x, len(x) * y.size // 200_000 + 1)
    pairs = ((part.repeat(len(y), axis=0), np.tile(y, (len(part), 1))) for part in parts)
    return np.concatenate([nw.paired(*pair, metric) for pair in pairs]).reshape(len(x), len(y))


def assert_same(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        assert_array_equal(result, wanted)


def check_filters(force, x, y, metric, k, excluded=None, **options):
    """`y` is None for a self-search."""
    matrix = every_pair(x, x if y is None else y, metric)
    if y is None:
        excluded = np.eye(len(matrix), dtype=bool) | (False if excluded is None else excluded)
    radius = np.sort(matrix, axis=None)[min(matrix.size - 1, 3 * k * len(matrix))]
    nearest, farthest = (oracle.ranked(matrix, k, excluded, far) for far in (False, True))
    inside = oracle.in_radius(matrix, radius, excluded)
    for name in ("tiles", "postings") if issparse(x) else ("tiles", "screen", "boxes", "balls"):
        force(name)
        assert_same(nw.knn(x, y, k, metric, **options), nearest)
        assert_same(nw.knn(x, y, k, metric, farthest=True, **options), farthest)
        found = nw.within(x, y, radius=radius, metric=metric, **options)
        assert_same((found.indptr, found.indices, found.distances), inside)


@pytest.mark.parametrize("metric", oracle.METRICS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("maker", samples.MAKERS)
def test_hostile_data(metric, dtype, maker, force, force_form):
    for columns, expanded in ((2, False), (37, True)):
        force_form(expanded)
        check_filters(force, *samples.make(maker, 13, 1300, columns, dtype), metric, 5, threads=2)


@pytest.mark.parametrize("metric", oracle.METRICS)
@pytest.mark.parametrize("columns", [1, 128, 129, 1000, 5000])
@pytest.mark.parametrize("maker", [samples.gaussian, samples.equal_terms, samples.aligned_rounding])
def test_any_width(metric, columns, maker, force):
    check_filters(force, *samples.make(maker, 6, 150, columns, np.float32), metric, 3)


@given(
    metric=st.sampled_from(oracle.METRICS),
    dtype=st.sampled_from([np.float32, np.float64]),
    maker=st.sampled_from(samples.MAKERS),
    shape=st.tuples(st.integers(1, 40), st.integers(1, 2500), st.integers(1, 150)),
    k=st.sampled_from([1, 2, 10, 100, 200]),
    threads=st.integers(1, 3),
    seed=st.integers(0, 10**6),
)
def test_any_search(metric, dtype, maker, shape, k, threads, seed, force):
    x, y = samples.make(maker, *shape, dtype, seed)
    check_filters(force, x, y, metric, min(k, len(y)), threads=threads)


@given(data=st.data(), metric=st.sampled_from(oracle.METRICS), width=st.sampled_from([32, 64]))
def test_any_finite_values(data, metric, width, force):
    values = st.floats(allow_nan=False, allow_infinity=False, width=width)
    shape = st.tuples(st.integers(3, 50), st.integers(1, 9))
    check_filters(
        force, data.draw(arrays(f"float{width}", shape, elements=values)), None, metric, 2
    )


@given(
    metric=st.sampled_from(oracle.METRICS),
    maker=st.sampled_from([samples.gaussian, samples.duplicates, samples.huge_column]),
    labels=st.sampled_from([1, 2, 7, 300]),
    share=st.sampled_from([0, 0.01, 0.5, 1]),
    self_search=st.booleans(),
    columns=st.sampled_from([2, 20]),
)
def test_allow_and_by(metric, maker, labels, share, self_search, columns, force):
    x, y = samples.make(maker, 30, 600, columns)
    rng = np.random.default_rng(labels)
    mine, theirs = rng.integers(labels + 1, size=30), rng.integers(labels, size=600)
    allow, by = rng.random(600) < share, (mine, theirs)
    if self_search:
        x, y, mine, by = y, None, theirs, theirs
    excluded = ~allow | (mine[:, None] != theirs)
    check_filters(force, x, y, metric, 4, excluded, allow=allow, by=by, threads=2)


@pytest.mark.parametrize("metric", oracle.METRICS)
@pytest.mark.parametrize("dtype", ["u1", "i2", "i8"])
def test_integers(metric, dtype, force):
    rows = np.random.default_rng(0).integers(0, 256, (900, 21)).astype(dtype)
    check_filters(force, rows[:20], rows[20:], metric, 7)


@pytest.mark.parametrize("maker", [samples.gaussian, samples.huge_column, samples.duplicates])
def test_segments_of_any_size(maker, force, monkeypatch):
    monkeypatch.setattr(_segments, "SEGMENT_ROWS", 701)
    rows = np.asfortranarray(samples.make(maker, 1500, 0, 13)[0])
    check_filters(force, rows, None, "euclidean", 6)
    labels = np.arange(1500) % 3
    check_filters(force, rows, None, "euclidean", 6, labels[:, None] != labels, by=labels)


def record_passes(monkeypatch, describe):
    made, run = [], _passes.Passes._run

    def record(self, queries, side, skipper, may_guess):
        made.append(describe(queries, side, skipper))
        return run(self, queries, side, skipper, may_guess)

    monkeypatch.setattr(_passes.Passes, "_run", record)
    return made


@pytest.fixture
def passes(monkeypatch):
    """The filter's type and the number of queries of each pass made."""
    return record_passes(monkeypatch, lambda queries, _, skipper: (type(skipper), len(queries)))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "dot", "cityblock"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ordinary_data_is_screened_in_one_pass(metric, dtype, passes):
    """But for a rare wrong guess, which depends on the number of lanes."""
    nw.knn(*samples.make(samples.gaussian, 400, 8000, 64, dtype), metric=metric)
    assert passes in ([(engine.Screen, 400)], [(engine.Screen, 400), (engine.Screen, 1)])


def test_few_columns_use_boxes(passes):
    nw.knn(*samples.make(samples.gaussian, 2000, 8000, 3))
    assert passes == [(engine.Boxes, 2000)]


def test_useless_screen_falls_back_to_tiles(passes, force):
    force("screen")
    x, y = samples.make(samples.gaussian, 400, 8000, 64)
    x[:, 0] += 1e5 * (-1) ** np.arange(400)
    y[:, 0] += 1e5 * (-1) ** (np.arange(8000) // 83)
    nw.knn(x, y)
    assert passes == [(engine.Screen, 400), (engine.FloatTiles, 400)]


def test_many_matches_are_not_found_twice(passes):
    x, y = samples.make(samples.gaussian, 100, 40_000, 64, np.float32)
    found = nw.within(x, y, radius=9.8)
    assert len(found.indices) > 100 * 2000
    assert sum(queries for _, queries in passes[1:]) < 20 and passes[0] == (engine.Screen, 100)


def test_tight_clusters_fall_back_to_tiles(passes, force):
    force("screen")
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((20_600, 16)) + rng.normal(0, 300, (12, 16))[np.arange(20_600) % 12]
    nw.knn(rows[:600].astype("f"), rows[600:].astype("f"), 1)
    assert passes == [(engine.Screen, 600), (engine.FloatTiles, 600)]


@pytest.mark.parametrize("metric", oracle.METRICS)
@pytest.mark.parametrize(
    "maker", [samples.gaussian, samples.grid, samples.every_scale, samples.worst_first]
)
def test_long_lists_on_tiles_take_one_pass(metric, maker, passes, force):
    force("tiles")
    x, y = samples.make(maker, 7, 5000, 5, np.float32)
    matrix = every_pair(x, y, metric)
    for k in (7, 33, 128, 129, 1500, 5000):
        assert_same(nw.knn(x, y, k, metric), oracle.ranked(matrix, k))
    assert len(passes) == 6


def test_wrong_guess_is_noticed_and_repeated(passes, force):
    x, y = samples.make(samples.aligned_rounding, 40, 3000, 1000, np.float32)
    force("screen")
    result = nw.knn(x, y, 3, "cityblock")
    assert passes[1][0] is engine.Screen
    assert_same(result, oracle.ranked(every_pair(x, y, "cityblock"), 3))
