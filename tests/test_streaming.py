"""Searches read stored rows a slab at a time, and find what they find in memory."""

import dask.array as da
import h5py
import numpy as np
import oracle
import pytest
import samples
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from stored import Stored, assert_identical
from test_blocks import peak_bytes
from test_metrics import VARIANTS, case

import nearwise as nw
from nearwise import _segments
from nearwise._inputs import lazy


def use_small_segments(patch, size):
    patch.setattr(_segments, "SEGMENT_BYTES", size)
    patch.setattr(_segments, "BATCH_BYTES", size)
    patch.setattr(_segments, "_TREE_ROWS_A_QUERY", 0)
    patch.setattr(lazy, "_PIECE_BYTES", size // 3)


@settings(max_examples=60)
@given(
    st.sampled_from(VARIANTS),
    st.sampled_from([samples.gaussian, samples.grid, samples.duplicates]),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([None, 7, 64]),
    st.sets(st.sampled_from(["self", "allow", "by"])),
)
def test_every_metric(variant, maker, dtype, chunk_rows, features):
    x, y, params = case(*variant, maker, 25, 60, 5, dtype)
    inputs = (y,) if "self" in features else (x, y)
    options = {
        "metric": variant[0],
        "allow": np.arange(60) % 30 > 12 if "allow" in features else None,
        "by": (np.arange(len(inputs[0])) % 3, np.arange(60) % 3) if "by" in features else None,
        **params,
    }
    nearest, matches = nw.knn(*inputs, k=9, **options), nw.within(*inputs, radius=0.7, **options)
    with pytest.MonkeyPatch.context() as patch:
        use_small_segments(patch, 900)
        stored = [Stored(rows, chunk_rows) for rows in inputs]
        assert_identical(nw.knn(*stored, k=9, **options), nearest)
        assert_identical(nw.within(*stored, radius=0.7, **options), matches)


@pytest.fixture(params=["memmap", "zarr", "hdf5", "dask"])
def store(request, tmp_path):
    with h5py.File(tmp_path / "rows.h5", "w") as file:

        def write(name, rows):
            if request.param == "zarr":
                return zarr.create_array(tmp_path / name, data=rows, chunks=(700, 16))
            if request.param == "hdf5":
                return file.create_dataset(name, data=rows, chunks=(50, 24), compression="lzf")
            if request.param == "dask":
                return da.from_array(rows, (700, 16))
            np.save(tmp_path / name, rows)
            return np.load(tmp_path / f"{name}.npy", mmap_mode="r")

        yield write


@pytest.mark.parametrize("dtype", [">f4", "u1"])
def test_real_stores(store, dtype, force, monkeypatch):
    x, y = np.split(np.random.default_rng(0).integers(0, 4, (3060, 24)).astype(dtype), [60])
    queries, data = store("x", x), store("y", y)
    learnt = nw.knn(x, y, 5, "mahalanobis")
    force("screen")
    use_small_segments(monkeypatch, 60_000)
    exact = oracle.cdist(x, y, "cityblock").astype("f" if dtype == ">f4" else "d")
    assert_identical(nw.knn(queries, data, 5, "cityblock"), oracle.ranked(exact, 5))
    assert_identical(nw.Index(data, "cityblock").knn(queries, 5), oracle.ranked(exact, 5))
    assert_identical(nw.knn(queries, data, 5, "mahalanobis"), learnt)
    assert_identical(nw.cdist(queries, data, "cityblock"), exact)


@pytest.mark.parametrize("metric", ["euclidean", "correlation", "jaccard"])
@pytest.mark.parametrize("chunk_rows", [None, 300])
def test_each_row_is_read_once(metric, chunk_rows, monkeypatch):
    x, y = (Stored(rows, chunk_rows) for rows in samples.make(samples.grid, 50, 4000, 20))
    use_small_segments(monkeypatch, 40_000)
    nw.knn(x, y, 3, metric)
    assert (sum(x.reads), sum(y.reads)) == (50, 4000) and max(y.reads) <= 300
    assert not chunk_rows or set(y.reads) == {0, 300, 100}


def test_sparse_queries_in_stored_rows_and_the_reverse(monkeypatch):
    x, y = samples.make(samples.mostly_zero, 120, 900, 30)
    expected = nw.knn(csr_array(x), csr_array(y), 4, "cosine")
    use_small_segments(monkeypatch, 30_000)
    assert_identical(nw.knn(csr_array(x), Stored(y), 4, "cosine"), expected)
    assert_identical(nw.knn(Stored(x), csr_array(y), 4, "cosine"), expected)


@pytest.mark.parametrize(
    ("metric", "form", "dtype", "size"),
    [
        ("euclidean", np.asarray, "f4", 240_000),
        ("euclidean", np.asarray, "f2", 480_000),
        ("correlation", np.asarray, "f4", 1_000_000),
        ("jaccard", np.asarray, "?", 70_000),
        ("cosine", csr_array, "f4", 1_200_000),
    ],
)
def test_working_memory_does_not_grow_with_the_rows(
    metric, form, dtype, size, tmp_path, monkeypatch
):
    rows = np.memmap(tmp_path / "rows", dtype, "w+", shape=(60_000, 64))
    rows[:] = np.random.default_rng(0).integers(0, 9, rows.shape, np.uint8) == 0
    queries = form(np.array(rows[:100]))
    monkeypatch.setattr(_segments, "SEGMENT_BYTES", size)
    few, many = (peak_bytes(lambda m=m: nw.knn(queries, rows[:m], 3, metric)) for m in (6000, None))
    assert many < few + 100_000


@pytest.mark.parametrize(
    ("metric", "value", "complaint"),
    [
        ("euclidean", np.nan, "is NaN"),
        ("seuclidean", np.inf, "is infinite"),
        ("jaccard", np.nan, "is NaN"),
        ("hellinger", -1.0, "is negative"),
        ("euclidean", 2**53 + 1, "is 9007199254740993"),
    ],
)
def test_bad_rows_are_named_by_their_place_in_the_whole(metric, value, complaint, monkeypatch):
    use_small_segments(monkeypatch, 100_000)
    rows = np.ones((9000, 20), type(value))
    rows[8765, 3] = value
    with pytest.raises(ValueError, match=f"data row 8765, column 3 {complaint}"):
        nw.knn(rows[:2], Stored(rows), 1, metric)


def test_codes_that_float64_would_round_are_read_whole():
    codes = np.array([[2**60, 1], [2**60 + 1, 1]], np.uint64)
    assert nw.pdist(Stored(codes), "hamming") == 0.5


def test_gower_reads_stored_rows_whole():
    x, y = samples.make(samples.grid, 5, 30, 3)
    assert_identical(nw.knn(Stored(x), Stored(y), 4, "gower"), nw.knn(x, y, 4, "gower"))


def test_learning_reads_the_data_twice_more():
    x, y = samples.make(samples.gaussian, 5, 9000, 10)
    data = Stored(y)
    assert_identical(nw.knn(x, data, 4, "seuclidean"), nw.knn(x, y, 4, "seuclidean"))
    assert sum(data.reads) == 3 * len(y)


def test_store_that_returns_other_rows_than_asked():
    rows = Stored(np.ones((5, 2)))
    rows.shape = 9, 2
    with pytest.raises(ValueError, match=r"data\[0:9\] should be float64 of shape \(9, 2\)"):
        nw.knn([0, 0], rows, 1)


def test_hopeless_radius_is_refused_from_a_few_reads():
    rows = Stored(np.zeros((10**6, 1)))
    with pytest.raises(MemoryError, match="smaller radius"):
        nw.within(rows, radius=1)
    assert sum(rows.reads) < 1000


def test_progress_runs_across_segments_and_may_stop_the_search(monkeypatch):
    x, y = samples.make(samples.gaussian, 40, 2000, 20)
    index, reports = nw.Index(y), []
    use_small_segments(monkeypatch, 20_000)
    with pytest.raises(ZeroDivisionError):
        index.knn(Stored(x), progress=lambda *report: 1 / 0)
    found = nw.knn(Stored(x), Stored(y), progress=lambda *report: reports.append(report))
    assert reports == sorted(set(reports)) and reports[-1] == (80_000, 80_000) and len(reports) > 9
    assert_identical(index.knn(x), found)
