"""Matrices in blocks have the bits of the whole, and keep to their memory."""

import sys
import tracemalloc

import numpy as np
import oracle
import pytest
import samples
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array, rand
from stored import KINDS, Stored, assert_identical, kind
from test_metrics import VARIANTS, case

import nearwise as nw
from nearwise import _blocking, _machine, _matrix


def joined(*inputs, **options):
    rows, blocks = zip(*nw.cdist_blocks(*inputs, **options), strict=True)
    assert [part.start for part in rows] == [0, *(part.stop for part in rows[:-1])]
    assert [part.stop - part.start for part in rows] == [len(block) for block in blocks]
    return np.vstack(blocks)


def peak_bytes(call):
    """Of NumPy's and Python's allocations. benchmarks/large.py also sees the kernels'."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def use_small_slabs(patch, rows):
    patch.setattr(_blocking, "SLAB_BYTES", 0)
    patch.setattr(_blocking, "_SLAB_ROWS", rows)
    patch.setattr(_blocking, "_TILE", (5, 9))
    patch.setattr(_matrix, "_PADDED_RUN", 6)


@settings(max_examples=60)
@given(
    st.sampled_from(VARIANTS),
    st.sampled_from([samples.gaussian, samples.mostly_zero, samples.clusters]),
    st.sampled_from([1, 2, 4, 23]),
    st.sampled_from([3, 70]),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([1, 3, 11]),
)
@example(("canberra", {}), samples.gaussian, 23, 3, np.float32, 1)  # its pairs round otherwise
def test_every_metric_in_blocks_and_slabs(variant, maker, n, d, dtype, rows):
    x, y, params = case(*variant, maker, n, 17, d, dtype)
    options = {"metric": variant[0], **params}
    calls = [(nw.cdist, (x, y)), (nw.cdist, (y, x)), (nw.cdist, (y,)), (nw.paired, (y, y[::-1]))]
    if nw.metrics()[variant[0]].axioms.count("symmetry") and "alpha" not in params:
        calls.append((nw.pdist, (y,)))
    for call, inputs in calls:
        expected = call(*inputs, **options)
        if call is nw.cdist:
            assert_identical(joined(*inputs, memory=rows * 600, **options), expected)
        with pytest.MonkeyPatch.context() as patch:
            use_small_slabs(patch, rows)
            assert_identical(call(*map(Stored, inputs), **options), expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "seuclidean"])
def test_sampled_forms_are_those_of_the_whole(metric, monkeypatch):
    x, y = samples.make(samples.offset, 1001, 1100, 130, np.float32)
    x -= x.mean() * (metric == "cosine")
    whole, square, condensed = (
        nw.cdist(x, y, metric),
        nw.cdist(x, None, metric),
        nw.pdist(x, metric),
    )
    assert_identical(joined(x, y, metric, memory="4MB"), whole)
    assert_identical(joined(Stored(x), None, metric, memory="3MB"), square)
    monkeypatch.setattr(_blocking, "SLAB_BYTES", 0)
    monkeypatch.setattr(_blocking, "_SLAB_ROWS", 333)
    assert_identical(nw.cdist(Stored(x), np.asfortranarray(y), metric), whole)
    assert_identical(nw.pdist(Stored(x), metric), condensed)


def test_blocks_against_the_oracle():
    x, y = samples.make(samples.offset, 30, 40, 5)
    oracle.assert_accurate(joined(x, y, memory="3kB"), x, y, "euclidean")


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_data(name, monkeypatch):
    x, y, options = kind(name, 19, 31)
    whole, square = nw.cdist(x, y, **options), nw.cdist(y, **options)
    assert_identical(joined(x, y, memory=2500, **options), whole)
    assert_identical(joined(y, memory=2500, **options), square)
    use_small_slabs(monkeypatch, 8)
    assert_identical(nw.cdist(x, y, out=np.empty_like(whole), **options), whole)
    assert_identical(nw.cdist(y, **options), square)
    if name not in ("asymmetric", "callable"):
        assert_identical(nw.pdist(y, **options), square[np.triu_indices(31, 1)])


def _wide(rows, dtype=np.float64):
    return np.random.default_rng(0).random((rows, 500)).astype(dtype)


@pytest.mark.parametrize(
    "make",
    [
        lambda: (_wide(1500)[:, :4], None, "euclidean"),
        lambda: (_wide(40), np.asfortranarray(_wide(3000)), "euclidean"),
        lambda: (Stored(_wide(3000)), _wide(40), "correlation"),
        lambda: (_wide(40), Stored(_wide(3000)), "cosine"),
        lambda: (csr_array(_wide(40)), _wide(700), "cosine"),
        lambda: (_wide(40), rand(3000, 500, 0.01, "csr", random_state=0), "chebyshev"),
        lambda: (
            _wide(4),
            nw.Bits(np.ones((14_000, 63), np.uint8) << 4, 500),
            "cosine",
            _wide(1)[0],
        ),
    ],
)
def test_budget(make):
    x, y, metric, *w = make()

    def loop():
        for _ in nw.cdist_blocks(x, y, metric, memory="6MB", **({"w": w[0]} if w else {})):
            pass

    assert peak_bytes(loop) < 6e6


def test_matrices_convert_large_inputs_by_slabs(monkeypatch):
    monkeypatch.setattr(_blocking, "SLAB_BYTES", 1 << 20)
    rows = np.asfortranarray(np.ones((40_000, 50)))
    assert peak_bytes(lambda: nw.cdist(rows[:5], rows, "correlation")) < rows.nbytes / 2


def test_options_of_blocks():
    x, reports = np.arange(200.0).reshape(100, 2), []
    found = joined(x, memory="8 KiB", dtype="f", progress=lambda *report: reports.append(report))
    assert_identical(found, nw.cdist(x, dtype="f"))
    assert reports == sorted(set(reports)) and reports[-1] == (10_000, 10_000) and len(reports) > 5
    assert not list(nw.cdist_blocks(x[:0], x))
    assert joined(x, x[:0]).shape == (100, 0)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"memory": "lots"}, ValueError, "size such as"),
        ({"memory": None}, TypeError, "number of bytes"),
        ({"memory": 0}, ValueError, "at least 1 byte"),
        ({"memory": 31}, ValueError, "one row of distances takes 32"),
        ({"progress": "yes"}, TypeError, "progress must be"),
        ({"Y": [[0, 0, 0, np.nan]]}, ValueError, "Y row 0, column 3"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(options, error, message):
    with pytest.raises(error, match=message):
        nw.cdist_blocks(np.eye(4), **options)


def test_refusal_comes_before_any_reading_and_names_the_ways_out():
    rows = Stored(np.broadcast_to(np.float32(1), (3_000_000, 2)))
    with pytest.raises(MemoryError, match=r"36,000\.00 GB.*out=.*cdist_blocks.*knn.*float32"):
        nw.cdist(rows, metric="mahalanobis")
    assert sum(rows.reads) == 0


def test_budget_beyond_memory_is_refused(monkeypatch):
    monkeypatch.setattr(_machine, "available_memory", lambda: 40 << 20)
    with pytest.raises(MemoryError, match="Lower memory="):
        nw.cdist_blocks(np.zeros((10_000, 1)), memory="1GB")


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA")
def test_refusal_heeds_a_heap_limit(run_python):
    program = """
        import resource, numpy as np, nearwise as nw
        resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
        try:
            nw.cdist(np.zeros((12_000, 1)))
        except MemoryError as error:
            print(error)
    """
    assert "1.15 GB needed" in run_python(program, OPENBLAS_NUM_THREADS="1")


def test_out_may_share_a_file_with_an_input_but_no_bytes(tmp_path):
    rows = np.memmap(tmp_path / "file", float, "w+", shape=(20, 4))[:4]
    rows[:] = np.eye(4)
    with pytest.raises(ValueError, match="overlaps"):
        nw.cdist(rows, out=np.memmap(tmp_path / "file", float, "r+", shape=(20, 4))[3:7])
    out = nw.cdist(rows, out=np.memmap(tmp_path / "file", float, "r+", shape=(20, 4))[4:8])
    assert_identical(np.array(out), nw.cdist(np.eye(4)))


@pytest.mark.parametrize("metric", ["euclidean", "jaccard"])
def test_nothing_is_written_before_a_late_bad_row(metric, monkeypatch):
    use_small_slabs(monkeypatch, 100)
    rows, out = np.ones((3000, 50)), np.full((3000, 2), 7.0)
    rows[2900, 3] = np.inf
    with pytest.raises(ValueError, match="X row 2900, column 3"):
        nw.cdist(Stored(rows), rows[:2], metric, out=out)
    assert (out == 7).all()
