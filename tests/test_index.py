import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pytest
import samples
from numpy.testing import assert_array_equal
from stored_indexes import CASES

import nearwise as nw


def assert_same_search(index, x, y, metric="euclidean", **options):
    for result, expected in zip(
        index.knn(x, 5, **options), nw.knn(x, y, 5, metric, **options), strict=True
    ):
        assert_array_equal(result, expected, strict=True)
    radius = np.median(nw.knn(x, y, 5, metric).distances)
    options.pop("farthest", None)
    assert_array_equal(
        index.within(x, radius, **options).pairs(),
        nw.within(x, y, radius=radius, metric=metric, **options).pairs(),
    )


@pytest.mark.parametrize("metric", oracle.METRICS)
@pytest.mark.parametrize("columns", [3, 40])
def test_growing_index_equals_a_direct_search(metric, columns):
    x, y = samples.make(samples.worst_first, 20, 6000, columns, np.float32)
    index = nw.Index(y[:0], metric)
    for stop in (4000, 4001, 4700, 4800, 6000):
        index.add(y[len(index) : stop])
        assert len(index) == stop
        assert_same_search(index, x, y[:stop], metric)
    assert_same_search(index, x.astype(float), y, metric)
    assert_same_search(index, x, y, metric, farthest=True)
    assert_same_search(index, x, y, metric, by=(np.arange(20) % 3, np.arange(6000) % 3))
    for share in (0.001, 0.9):
        assert_same_search(index, x, y, metric, allow=np.random.default_rng(0).random(6000) < share)
    assert_array_equal(index.knn(k=2).indices, nw.knn(y, k=2, metric=metric).indices)


def test_adding_row_by_row_keeps_few_segments_and_few_copies():
    index, copies = nw.Index(np.zeros((1, 2))), 0
    for row in range(1, 20_000):
        storage = index._contents.storage.buffers[0]
        index.add([row, 0])
        copies += index._contents.storage.buffers[0] is not storage
    assert copies < 30 and len(index._contents.segments) < 6
    assert index.knn([777.2, 0], 1).indices == 777


def test_owns_its_rows():
    rows = np.eye(3)
    index = nw.Index(rows)
    index.add(rows)
    rows[:] = 9
    assert_array_equal(index.knn([0, 1, 0], 2), [[[0, 0]], [[1, 4]]])


@pytest.mark.parametrize(
    ("held", "new"), [("u1", -0.5), ("u1", 300), ("f4", 1e9 + 1), ("f4", 2**24 + 1)]
)
def test_add_never_rounds(held, new):
    index = nw.Index(np.ones((2, 1), held))
    index.add([[new]])
    assert_array_equal(index.knn([new], 1), [[[0]], [[2]]])


def test_failed_add_changes_nothing():
    index = nw.Index(np.eye(2))
    with pytest.raises(ValueError, match="rows row 1, column 0 is NaN"):
        index.add([[1, 1], [np.nan, 1]])
    with pytest.raises(ValueError, match="3 columns but the index has 2"):
        index.add([[1, 1, 1]])
    assert len(index) == 2


def test_threads_may_search_and_add_at_once():
    x, y = samples.make(samples.gaussian, 64, 5000, 32)
    index, expected = nw.Index(y), nw.knn(x, y).indices

    def work(row):
        index.add(y[:100] + 1000)
        return index.knn(x[row]).indices[0]

    with ThreadPoolExecutor(8) as pool:
        assert_array_equal(list(pool.map(work, range(64))), expected)
    assert len(index) == 5000 + 6400


def test_pickle_holds_rows_not_filters():
    x, y = samples.make(samples.gaussian, 9, 3000, 64, np.float32)
    index = nw.Index(y[:2000], "cosine")
    index.add(y[2000:])
    stored = pickle.dumps(index)
    assert len(stored) < y.nbytes + 1000
    assert_same_search(pickle.loads(stored), x, y, "cosine")


def test_format_1_opens():
    index = pickle.loads((Path(__file__).parent / "data" / "index-format-1.pickle").read_bytes())
    index.add([[9, 9]])
    distances, indices = index.knn(pd.DataFrame({"b": [4], "a": [2]}), 4)
    assert index.metric == "cityblock" and distances.dtype == np.float32
    assert_array_equal([distances[0], indices[0]], [[1, 4, 6, 12], [1, 2, 0, 3]])


def test_later_format_is_refused():
    with pytest.raises(ValueError, match="upgrade nearwise"):
        nw.Index.__new__(nw.Index).__setstate__({"format": 99})


def test_sparse_format_1_opens():
    file = Path(__file__).parent / "data" / "index-format-1-sparse.pickle"
    index = pickle.loads(file.read_bytes())
    index.add([0, 1, 0])
    assert_array_equal(index.knn([0, 5, 5], 4), [[[0, 1 / 2, 2 / 3, 1]], [[2, 3, 0, 1]]])


@pytest.mark.parametrize("name", CASES)
def test_format_2_opens(name):
    file = Path(__file__).parent / "data" / "index-format-2.pickle"
    index, (data, metric, params, query) = pickle.loads(file.read_bytes())[name], CASES[name]
    distances, indices = nw.knn(query, data, 3, metric, **params)
    np.testing.assert_allclose(index.knn(query, 3).distances, distances, rtol=1e-6)
    assert_array_equal(index.knn(query, 3).indices, indices)
    index.add(query)
    assert index.knn(query, 1).distances == 0
