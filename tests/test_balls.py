"""Searches in clusters far apart, with the choices left to the planner."""

from types import SimpleNamespace

import numpy as np
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st
from test_filters import assert_same, check_filters, every_pair, record_passes

import nearwise as nw
from nearwise import _ball_costs, _balls, _segments
from nearwise._spaces import open_inputs


def blobs(count, dtype=np.float32, columns=40):
    """Eight clusters that the rows take turns among, and one row in 500 that is in none."""
    rng = np.random.default_rng(0)
    rows = rng.normal(0, 30, (8, columns))[np.arange(count) % 8]
    rows[::500] = rng.normal(0, 30, rows[::500].shape)
    return (rows + rng.standard_normal(rows.shape)).astype(dtype)


@pytest.fixture
def pairs(monkeypatch):
    """Their number in each pass made."""
    return record_passes(monkeypatch, lambda queries, side, _: len(queries) * len(side))


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        *((name, {}) for name in ("euclidean", "sqeuclidean", "cityblock", "chebyshev")),
        *((name, {}) for name in ("cosine", "correlation", "seuclidean")),
        ("euclidean", {"w": np.arange(40)}),
        ("cosine", {"w": np.arange(40)}),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_far_clusters_are_skipped(metric, params, dtype, pairs, force):
    rows = blobs(12_000, dtype)
    rows[7], rows[2001] = 0, 0  # which have no direction
    x, y = rows[:2000], rows[2000:]
    options = {"metric": metric, "threads": 2, **params}
    nearest = nw.knn(x, y, 5, **options)
    radius = np.nanmedian(nearest.distances[:, -1])
    inside = nw.within(x, y, radius=radius, **options)
    indexed = nw.Index(y, **options).knn(x, 5)
    assert sum(pairs) < 3 * len(x) * len(y) / 2
    force("tiles")
    assert_same(nearest, nw.knn(x, y, 5, **options))
    assert_same(indexed, nearest)
    assert_same(inside.pairs(), nw.within(x, y, radius=radius, **options).pairs())


def test_rows_without_clusters_take_one_pass(pairs):
    nw.knn(*samples.make(samples.gaussian, 2000, 10_000, 40, np.float32), threads=2)
    assert pairs[0] == 2000 * 10_000 > 100 * sum(pairs[1:])


def test_bad_rows_are_named_and_rows_not_allowed_are_not_read(pairs):
    rows, allow = blobs(6000), np.arange(6000) != 4321
    y = rows.copy()
    y[4321, 3] = np.nan
    assert 4321 not in nw.knn(rows, y, allow=allow, threads=2).indices
    assert sum(pairs) < 6000**2 / 2
    for x, data, name in ((rows, y, "data"), (y, rows, "queries")):
        with pytest.raises(ValueError, match=f"{name} row 4321, column 3 is NaN"):
            nw.knn(x, data, threads=2)


def test_progress_counts_skipped_pairs():
    seen = []
    nw.knn(blobs(6000), threads=2, progress=lambda done, total: seen.append(done / total))
    assert seen == sorted(seen) and seen[-2] > 0.9 and seen[-1] == 1


@pytest.mark.parametrize("k", [1, 400])
def test_queries_in_several_batches_and_blocks(k, force, monkeypatch):
    monkeypatch.setattr(_balls, "_BLOCK_GAPS", 300)
    monkeypatch.setattr(_segments, "SEGMENT_ROWS", 401)
    check_filters(force, blobs(900, columns=6), None, "euclidean", k)


@given(
    metric=st.sampled_from(["euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine"]),
    dtype=st.sampled_from([np.float32, np.float64]),
    exponent=st.sampled_from([-1.04, -0.58, -0.52, 0, 0.5, 0.5005, 0.504, 0.999]),
    seed=st.integers(0, 10**6),
)
def test_no_row_within_reach_is_ruled_out(metric, dtype, exponent, seed):
    """Rows on a line make the bound tight. Under cosine they are on a short arc."""
    steps = np.random.default_rng(seed).uniform(-1, 1, 40) * 10.0 ** -(seed % 9)
    rows = np.column_stack([steps, np.ones(40)]) * float(np.finfo(dtype).max) ** exponent
    space, rows, _, single = open_inputs(metric, {}, rows.astype(dtype), None, search=True)
    ruler, numbers = _balls.Ruler(space, rows, single, 1), np.arange(40)
    gaps = ruler.gaps(rows, numbers, numbers)
    reaches = ruler.as_gaps(every_pair(rows, rows, metric))
    query, row, pivot = np.ix_(numbers, numbers, numbers)
    assert ruler.may_meet(gaps[query, pivot], gaps[row, pivot], reaches[query, row]).all()


@pytest.mark.parametrize("dimensions", [6, 9])
def test_balls_that_would_overlap_are_not_used(dimensions):
    """As in images, rows have near neighbours but lie in no clusters."""
    rng = np.random.default_rng(0)
    rows = (rng.random((4000, dimensions)) ** 3 @ rng.normal(size=(dimensions, 784))).astype("f")
    space = open_inputs("cityblock", {}, rows, None, search=True).space
    costs = _ball_costs.ball_costs(space, 4000, 20_000, 10, True, 2, False)
    ruler, results = _balls.Ruler(space, rows, True, 2), SimpleNamespace(k=1)
    assert _balls.find_balls(ruler, np.arange(24, 4000), rows[:24], results, costs) is None
