"""nearwise.dask gives the bits of the direct calls, however the rows are cut and placed."""

import os
import pickle

import dask
import dask.array as da
import numpy as np
import oracle
import pytest
import samples
import zarr
from distributed import Client, LocalCluster
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from stored import KINDS, Stored, assert_identical, kind
from test_docs import run_examples

import nearwise as nw
import nearwise.dask as nd
from nearwise._kernels import engine


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),  # for a peer that has died
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@settings(max_examples=20)
@given(
    st.sampled_from([samples.grid, samples.duplicates, samples.gaussian, samples.offset]),
    st.sampled_from(["euclidean", "cosine", "dot", "correlation"]),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([1, 3, 7, 30]),
    st.integers(1, 25),
    st.sets(st.sampled_from(["self", "allow", "by", "farthest", "narrow"])),
)
def test_knn_is_that_of_one_machine(maker, metric, dtype, rows, k, features):
    x, y = samples.make(maker, 9, 26, 3, dtype)
    x, rng = y if "self" in features else x, np.random.default_rng(k)
    options = {
        "allow": rng.random(26) < 0.6 if "allow" in features else None,
        "by": (np.arange(len(x)) % 3, np.arange(26) % 4) if "by" in features else None,
        "farthest": "farthest" in features,
        "dtype": np.float32 if "narrow" in features else None,
    }
    if "self" in features:
        lazy, given = (da.from_array(x, (max(rows, 3), 2)), None), (x, None)
    else:
        lazy, given = (da.from_array(x, 5), da.from_array(y, (rows, 2))), (x, y)
    found = dask.compute(*nd.knn(*lazy, k, metric, **options))
    assert_identical(found, nw.knn(*given, k, metric, **options))


def test_knn_against_the_oracle():
    x = samples.make(samples.grid, 60, 0, 2)[0]
    expected = oracle.ranked(oracle.cdist(x, x, "cityblock").astype(float), 20, np.eye(60) > 0)
    assert_identical(dask.compute(*nd.knn(x, k=20, metric="l1", chunks=6)), expected)


@pytest.mark.parametrize("expanded", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "seuclidean"])
def test_cdist_settles_its_form_once(metric, expanded, force_form):
    force_form(expanded)
    x, y = samples.make(samples.gaussian, 120, 131, 40, np.float32)
    y[7] = 0
    rows, columns = da.from_array(x, ((1, 0, 117, 2), 40)), da.from_array(y, ((3, 128), 25))
    assert_identical(nd.cdist(rows, columns, metric).compute(), nw.cdist(x, y, metric))
    assert_identical(nd.cdist(columns, None, metric).compute(), nw.cdist(y, None, metric))


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_data_on_a_cluster(name, client):
    x, y, options = kind(name, 11, 23)
    lazy = (
        nd.cdist(x, y, chunks=(7, 12), **options),
        *nd.knn(x, y, 14, chunks=12, **options),
        *nd.knn(y, k=3, chunks=12, **options),
    )
    expected = nw.cdist(x, y, **options), *nw.knn(x, y, 14, **options), *nw.knn(y, k=3, **options)
    assert_identical(dask.compute(*lazy, scheduler=client), expected)


@pytest.mark.parametrize(
    "options", [{"metric": "mahalanobis"}, {"scale": "zscore"}, {"metric": "gower"}]
)
def test_parameters_are_learnt_from_all_chunks(options):
    x, y = samples.make(samples.worst_first, 12, 90, 3)
    lazy = da.from_array(x, 7), da.from_array(y, 40)
    assert_identical(nd.cdist(*lazy, **options).compute(), nw.cdist(x, y, **options))
    assert_identical(dask.compute(*nd.knn(*lazy, **options)), nw.knn(x, y, **options))


def test_workers_read_files_themselves(client, tmp_path):
    x, y = samples.make(samples.gaussian, 20, 9000, 16)
    np.save(tmp_path / "y.npy", y)
    mapped = np.load(tmp_path / "y.npy", mmap_mode="r")[100:]
    stored = zarr.create_array(tmp_path / "y.zarr", data=y[100:], chunks=(1000, 8))
    for data in (mapped, stored):
        for metric in ("euclidean", "jaccard"):
            lazy = nd.knn(x, data, 5, metric, chunks=2500)
            assert len(pickle.dumps(lazy)) < y.nbytes / 10
            assert_identical(dask.compute(*lazy, scheduler=client), nw.knn(x, y[100:], 5, metric))


def test_a_block_of_sparse_rows_or_strings_travels_without_the_others():
    rows = csr_array(np.random.default_rng(0).random((400, 50)))
    lazy = nd.cdist(rows, metric="cosine", chunks=40)
    assert max(len(pickle.dumps(task)) for task in lazy.dask.values()) < rows.data.nbytes / 4
    lazy = nd.cdist([f"{number:0100}" for number in range(400)], metric="indel", chunks=40)
    assert max(len(pickle.dumps(task)) for task in lazy.dask.values()) < 100 * 400


def test_worker_killed_in_the_middle(client, tmp_path):
    x, y = samples.make(samples.duplicates, 40, 2400, 8)
    log = tmp_path / "readers"

    def read(chunk):
        """The worker that reads the twelfth chunk dies, with the lists that it holds."""
        with log.open("a") as file:
            print(os.getpid(), file=file)
        if log.read_text().split()[11:12] == [str(os.getpid())]:
            os.kill(os.getpid(), 9)
        return chunk

    workers = client.run(os.getpid).values()
    data = da.from_array(y, (100, 8)).map_blocks(read, meta=y[:0])
    assert_identical(dask.compute(*nd.knn(x, data, 30), scheduler=client), nw.knn(x, y, 30))
    readers = list(map(int, log.read_text().split()))
    assert len(readers) > 24 and readers[11] in workers and readers[11] not in readers[12:]


def test_nothing_is_read_until_asked_and_then_once():
    x, y = samples.make(samples.gaussian, 10, 200, 4)
    source = Stored(y)
    data = da.concatenate(
        da.from_delayed(dask.delayed(source.__getitem__)(slice(at, at + 10)), (10, 4), float)
        for at in range(0, 200, 10)
    )
    matrix, neighbors = nd.cdist(x, data), nd.knn(x, data, 3, "seuclidean", V=np.ones(4))
    assert not source.reads and matrix.shape == (10, 200) and neighbors.indices.shape == (10, 3)
    dask.compute(*neighbors)
    assert sum(source.reads) == 200


def test_lists_are_merged_as_a_tree():
    graph = nd.knn(np.zeros((1, 2)), da.zeros((1000, 2), chunks=(10, 2))).indices.dask
    assert max(map(len, graph.get_all_dependencies().values())) == 8


def test_a_task_takes_one_thread_unless_told(monkeypatch):
    counts, fill = [], engine.fill_matrix
    monkeypatch.setattr(engine, "fill_matrix", lambda *a: (counts.append(a[3]), fill(*a)))
    nd.cdist(np.ones((600, 20))).compute()
    nd.cdist(np.ones((600, 20)), threads=2).compute()
    assert counts == [1, 2]


@pytest.mark.parametrize("call", [nd.cdist, nd.knn])
def test_docstrings(call):
    run_examples(call.__doc__, call.__name__)


def test_no_rows_and_one_query():
    rows, none = da.ones((5, 3), chunks=2), da.ones((0, 3))
    assert nd.cdist(rows, none).compute().shape == (5, 0)
    assert nd.knn(none, rows, 2).indices.compute().shape == (0, 2)
    assert nd.knn(rows[0], rows, 2).indices.compute().tolist() == [[0, 1]]
    assert (nd.knn(rows, none, 2, allow=[]).indices == oracle.PADDING).all().compute()


def test_bad_rows_are_named_by_their_place_in_the_whole():
    good, bad = np.ones((30, 2)), np.ones((30, 2))
    bad[23, 1] = np.nan
    for lazy, name in [
        (nd.cdist(good, da.from_array(bad, 10)), "Y"),
        (nd.cdist(da.from_array(bad, 10), good, "jaccard"), "X"),
        (nd.knn(good, da.from_array(bad, 10)).indices, "data"),
        (nd.knn(bad, good, chunks=7).indices, "queries"),
    ]:
        with pytest.raises(ValueError, match=f"{name} row 23, column 1 is NaN"):
            lazy.compute()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: nd.knn(x, k=6), ValueError, "only 5 other rows"),
        (lambda x: nd.cdist(x, x[:, :2]), ValueError, "3 columns but Y has 2"),
        (lambda x: nd.cdist(x, metric="cosin"), ValueError, "Did you mean 'cosine'"),
        (lambda x: nd.cdist(x[x[:, 0] > 0]), ValueError, "compute_chunk_sizes"),
        (lambda x: nd.cdist(x[0]), ValueError, "must be 2-D"),
        (lambda x: nd.cdist(x.map_blocks(csr_array)), TypeError, "sparse chunks"),
        (lambda x: nd.cdist(x * 1j), TypeError, "complex"),
        (lambda x: nd.cdist(dask.delayed(x)), TypeError, "no array"),
        (lambda x: nd.cdist(x, chunks=0), ValueError, "chunks must be at least 1"),
        (lambda x: nd.knn(x, k=1, threads=0), ValueError, "threads must be at least 1"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(call, error, message):
    with pytest.raises(error, match=message):
        call(da.ones((6, 3), chunks=2))


def test_a_mapped_file_that_was_replaced(tmp_path):
    np.save(tmp_path / "rows.npy", np.eye(2))
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
    np.save(tmp_path / "other.npy", 5 * np.eye(2))
    (tmp_path / "other.npy").replace(tmp_path / "rows.npy")
    assert (nd.cdist(rows).compute(scheduler="sync") == nw.cdist(rows)).all()


def test_strings_in_a_dask_array():
    texts = np.array(["ab", "ac", "xyz"])
    for rows, metric in ((texts, "levenshtein"), (texts[:, None], "hamming")):
        found = nd.cdist(da.from_array(rows), None, metric).compute(scheduler="sync")
        assert (found == nw.cdist(rows, None, metric)).all()
