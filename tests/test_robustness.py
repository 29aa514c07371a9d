"""No crash: malformed structures, leaks, thread counts and other OpenMP libraries."""

import gc
import os
import sys
from importlib.util import find_spec

import numpy as np
import psutil
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import nearwise as nw
from nearwise import _planning

DENSE = np.array([[1.0, 2, 0, 0], [0, 3, 0, 0], [0, 0, 4, 5], [6, 0, 0, 7]])


def make(form):
    rows = sparse.csr_array(DENSE)
    return rows.tobsr((2, 2)) if form == "bsr" else rows.asformat(form)


def with_last(value):
    return lambda part: np.concatenate([part[:-1], [value]]).astype(part.dtype)


CHANGES = {
    "short": lambda part: part[:-1],
    "long": lambda part: np.concatenate([part, part[-1:]]),
    "empty": lambda part: part[:0],
    "negative": with_last(-1),
    "large": with_last(99),
    "reversed": lambda part: part[::-1],
    "nested": lambda part: part[None],
    "float": lambda part: part + 0.5,
    "list": lambda part: part.tolist(),
    "beyond_32_bits": lambda part: part.astype(np.int64) + 2**32,
    "odd_blocks": lambda part: np.ones((len(part), 3, 2)),
    "longer_lists": lambda part: np.fromiter((row * 99 for row in part), object),
    "large_in_lists": lambda part: np.fromiter(([*row[:-1], 4] for row in part), object),
    "vast_in_lists": lambda part: np.fromiter(([*row[:-1], 2**70] for row in part), object),
}
DAMAGE = {
    ("csr csc bsr", "indptr"): "short long empty negative large reversed nested float list",
    ("csr csc bsr", "indices"): "short empty negative large nested float list beyond_32_bits",
    ("csr csc bsr coo dia", "data"): "short empty nested list",
    ("bsr", "data"): "odd_blocks",
    ("coo", "row"): "short long negative large nested",
    ("coo", "col"): "short long negative large nested",
    ("dia", "offsets"): "short long nested float list",
    ("lil", "rows"): "short long longer_lists large_in_lists vast_in_lists",
    ("lil", "data"): "short long longer_lists",
}


def assert_refused(rows, good, message):
    index = nw.Index(good, "hamming")
    for call in (nw.cdist, nw.pdist, nw.Index, lambda x, metric: nw.knn(good, x, 1, metric)):
        with pytest.raises(ValueError, match=message):
            call(rows, metric="hamming")
    for call in (index.add, lambda x: index.knn(x, 1)):
        with pytest.raises(ValueError, match=message):
            call(rows)


@pytest.mark.parametrize(
    ("form", "part", "change"),
    [
        (form, part, change)
        for (forms, part), changes in DAMAGE.items()
        for form in forms.split()
        for change in changes.split()
    ],
)
def test_malformed_sparse_input_is_refused(form, part, change):
    rows = make(form)
    setattr(rows, part, CHANGES[change](getattr(rows, part)))
    assert_refused(rows, make("csr"), "is malformed: .* build the matrix again")


@pytest.mark.parametrize("key", [(4, 0), (0, -1), (2**70, 0), ("a", 0)])
def test_malformed_keys_are_refused(key):
    rows = make("dok")
    getattr(rows, "_dict", rows).setdefault(key, 1.0)
    assert_refused(rows, make("csr"), "is malformed")


@pytest.mark.parametrize("form", ["csr", "csc", "bsr"])
def test_room_after_the_last_entry_is_not_read(form):
    rows = make(form)
    rows.indices = np.append(rows.indices, [10**6, -1]).astype(np.int32)
    rows.data = CHANGES["long"](rows.data)
    assert_allclose(nw.cdist(rows), nw.cdist(DENSE))


@pytest.mark.parametrize("offset", [4, -4, 2**31 - 1, 2**32, -(2**32)])
def test_diagonals_outside_the_matrix_are_empty(offset):
    rows = make("dia")
    rows.offsets = np.append(rows.offsets, np.int64(offset))
    rows.data = np.vstack([rows.data, np.ones(4)])
    assert_allclose(nw.cdist(rows), nw.cdist(DENSE))


@pytest.mark.parametrize("n_bits", [-1, 0, 8, 17, 2**70])
def test_wrong_bit_lengths_are_refused(n_bits):
    with pytest.raises(ValueError, match="hold 9 to 16 bits"):
        nw.Bits(np.zeros((3, 2), np.uint8), n_bits)


def test_bits_that_differ_in_length_or_changed_later_are_refused():
    good, rows = (nw.Bits(np.zeros((12, 2), np.uint8), 12) for _ in range(2))
    for other in (nw.Bits(good.packed, 13), nw.Bits(good.packed[:, :1])):
        with pytest.raises(ValueError, match="columns"):
            nw.cdist(good, other, "jaccard")
    rows.packed[5, 1] = 1
    assert_refused(rows, good, "row 5 has bits set beyond")
    rows.packed.resize((24, 1))
    assert_refused(rows, good, "n_bits is 12")


def each_kind(n, m, d):
    """Queries, data, a metric and a filter, for each family of kernels."""
    x, y = samples.make(samples.gaussian, n, m, d, np.float32)
    return [
        (x, y, "euclidean", "tiles"),
        (x, y, "cosine", "screen"),
        (x[:, :3], y[:, :3], "cityblock", "boxes"),
        (x, y, "canberra", "tiles"),
        (sparse.csr_array(x * (x > 1)), sparse.csr_array(y * (y > 1)), "cosine", "postings"),
        (*(nw.Bits(np.packbits(rows > 0, axis=1)) for rows in (x, y)), "jaccard", "panels"),
    ]


@pytest.mark.parametrize("kind", range(6))
def test_results_hold_at_any_thread_count(kind, force):
    x, y, metric, name = each_kind(200, 5000, 24)[kind]
    force(name)

    def searches(threads):
        distances, indices = nw.knn(x, y, 5, metric, threads=threads)
        found = nw.within(x, y, radius=distances[:, -1].min(), metric=metric, threads=threads)
        return distances, indices, found.indptr, found.indices, found.distances

    expected, matrix = searches(1), nw.cdist(x, y, metric, threads=1)
    for threads in (2, 3, 64):
        for result, wanted in zip(searches(threads), expected, strict=True):
            assert_array_equal(result, wanted)
        assert_allclose(nw.cdist(x, y, metric, threads=threads), matrix, 1e-5, 2e-6)


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer holds freed memory back")
def test_ten_thousand_calls_leak_nothing(monkeypatch):
    kinds, chosen = each_kind(4, 40, 16), []
    monkeypatch.setattr(_planning, "choose_filter", lambda *job: chosen[-1])
    not_finite = np.full((4, 16), np.nan, np.float32)

    def call(rounds):
        for x, y, metric, name in kinds * rounds:
            chosen[:] = [name]
            nw.cdist(x, y, metric)
            nw.knn(x, y, 3, metric)
            nw.Index(y, metric).within(x, radius=0.5)
            with pytest.raises(ValueError, match="NaN"):
                nw.knn(not_finite, kinds[0][1], 3) if name == "tiles" else nw.pdist(not_finite)
        gc.collect()
        references = [sys.getrefcount(rows) for kind in kinds for rows in kind[:2]]
        return references, sys.getallocatedblocks(), psutil.Process().memory_info().rss

    references, objects, resident = call(30)
    later_references, later_objects, later_resident = call(420)
    assert later_references == references
    assert later_objects - objects < 400  # less than one for each repeat of any call
    assert later_resident - resident < 1 << 20


OTHER_LIBRARIES = {
    "torch": "torch.cdist(torch.from_numpy(x), torch.from_numpy(y)).argmin(1).numpy()",
    "faiss": "faiss.knn(x, y, 1)[1][:, 0]",
    "sklearn.metrics": "sklearn.metrics.pairwise_distances_argmin(x, y)",
}


@pytest.mark.parametrize("first", [True, False])
def test_beside_other_openmp_libraries(first, run_python):
    others = [name for name in OTHER_LIBRARIES if find_spec(name.partition(".")[0])]
    program = f"""
        import {", ".join(["nearwise", *others] if first else [*others, "nearwise"])}, numpy as np
        y = np.random.default_rng(0).random((4000, 32), np.float32)
        x = y[::10] + np.float32(0.01)
        for theirs in {[OTHER_LIBRARIES[name] for name in others]}:
            ours = nearwise.knn(x, y, 1, threads=2).indices[:, 0]
            print((ours == np.arange(0, 4000, 10)).all() and (ours == eval(theirs)).all())
    """
    assert run_python(program).split() == ["True"] * len(others) != []
