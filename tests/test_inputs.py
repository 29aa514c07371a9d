from collections import deque
from datetime import date
from decimal import Decimal

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import nearwise as nw

CLEAN = np.random.default_rng(0).integers(0, 100, (700, 19)).astype(float)
NAMES = [f"c{column}" for column in range(19)]


def unaligned(rows):
    return np.frombuffer(b"\0" + rows.tobytes(), rows.dtype, offset=1).reshape(rows.shape)


def record_field(rows):
    records = np.zeros(len(rows), [("flag", "u1"), ("values", "f8", rows.shape[1])])
    records["values"] = rows
    return records["values"]


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda rows: rows.repeat(2, 0).repeat(3, 1)[::2, ::3],
    "row slices": lambda rows: np.hstack([rows, rows])[:, :19],
    "reversed rows": lambda rows: rows[::-1].copy()[::-1],
    "reversed columns": lambda rows: rows[:, ::-1].copy()[:, ::-1],
    "read-only": lambda rows: np.broadcast_to(rows, rows.shape),
    "unaligned": unaligned,
    "record field": record_field,
    "list": np.ndarray.tolist,
    "matrix": lambda rows: rows.view(np.matrix),
    "masked, nothing hidden": np.ma.array,
    "decimals": lambda rows: [[Decimal(value) for value in row] for row in rows],
    "pandas": lambda rows: pd.DataFrame(rows, columns=NAMES),
    "pandas nullable": lambda rows: pd.DataFrame(rows).astype("Int64"),
    "pandas mixed": lambda rows: pd.DataFrame(rows).astype({0: "u1", 1: "Float32", 2: "category"}),
    "polars": lambda rows: pl.DataFrame(rows, NAMES).cast({"c0": pl.Int8}),
    "arrow": lambda rows: pa.table(dict(zip(NAMES, rows.T, strict=True))),
} | {
    code: lambda rows, code=code: rows.astype(code)
    for code in (">f8", ">i4", "g", "O", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "q")
}


def every_call(x, y):
    return (
        nw.cdist(x, y),
        nw.pdist(x, "cosine"),
        nw.paired(y, y, "dot"),
        *nw.knn(x, y, 3),
        *nw.within(y, radius=100).pairs(),
        *nw.Index(y, "cityblock").knn(x, 3),
    )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("n", "m"), [(4, 5), (90, 700)])
def test_any_form_equals_a_clean_copy(form, n, m):
    x, y = FORMS[form](CLEAN[:n].copy()), FORMS[form](CLEAN[:m].copy())
    for result, expected in zip(every_call(x, y), every_call(CLEAN[:n], CLEAN[:m]), strict=True):
        assert_array_equal(result, expected, strict=True)
    assert_array_equal(np.asarray(y).astype(float), CLEAN[:m])


@pytest.mark.parametrize(("given", "clean"), [("f2", "f4"), (">f4", "f4"), ("?", "f8")])
def test_other_types(given, clean):
    rows = (CLEAN % 3).astype(given)
    for result, expected in zip(
        every_call(rows, rows), every_call(*[rows.astype(clean)] * 2), strict=True
    ):
        assert_array_equal(result, expected, strict=True)


def test_memory_map(tmp_path):
    np.save(tmp_path / "rows.npy", CLEAN)
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
    assert_array_equal(nw.knn(rows).indices, nw.knn(CLEAN).indices)


def test_tensors():
    torch = pytest.importorskip("torch")
    rows = torch.tensor(CLEAN, dtype=torch.float32, requires_grad=True)
    assert_array_equal(nw.pdist(rows), nw.pdist(CLEAN.astype("f4")), strict=True)
    assert_array_equal(nw.pdist(rows.bfloat16()), nw.pdist(CLEAN.astype("f4")), strict=True)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_columns_are_matched_by_name(frame):
    x, y = frame({"a": [0, 1], "b": [10, 20]}), frame({"b": [10, 20], "a": [0, 1]})
    assert_array_equal(nw.paired(x, y), [0, 0])
    assert_array_equal(nw.knn(x, y, 1).distances, [[0], [0]])
    index = nw.Index(x)
    index.add(y)
    assert_array_equal(index.knn(pd.Series({"b": 20, "a": 1}), 2), [[[0, 0]], [[1, 3]]])
    with pytest.raises(ValueError, match=r"only one has \['b', 'c'\]"):
        nw.cdist(x, frame({"a": [0], "c": [1]}))


@pytest.mark.parametrize("metric", oracle.METRICS)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(("n", "d"), [(2, 2), (9, 9), (1200, 100)])
def test_values_that_are_not_finite(metric, bad, n, d):
    good = np.random.default_rng(0).random((n, d), np.float32)
    good[0] = 0
    rows = good.copy()
    rows[-1, 0] = bad
    for name, call in (
        ("X", lambda: nw.cdist(rows, good[:1], metric)),
        ("Y", lambda: nw.cdist(good, rows, metric)),
        ("Y", lambda: nw.cdist(good[:0], rows, metric)),
        ("X", lambda: nw.cdist(rows, metric=metric)),
        ("X", lambda: nw.pdist(rows, metric)),
        ("Y", lambda: nw.paired(good, rows, metric)),
        ("data", lambda: nw.Index(rows, metric)),
    ):
        with pytest.raises(ValueError, match=f"{name} row {n - 1}, column 0 is (NaN|infinite)"):
            call()


STAMP = 1_700_000_000_000_000_001


@pytest.mark.parametrize(
    ("rows", "error", "message"),
    [
        ([1, 2], ValueError, "must be 2-D.*reshape"),
        ([[1, 2], [3]], ValueError, "all of one length"),
        (np.ones((2, 0)), ValueError, "no columns"),
        ([[1j]], TypeError, "imaginary"),
        ([["1"]], TypeError, "real numbers"),
        (np.zeros((1, 1), "M8[s]"), TypeError, "times"),
        ([[1, None]], ValueError, "row 0, column 1 is missing"),
        (np.ma.masked_equal([[1], [2]], 2), ValueError, "row 1, column 0 is masked"),
        (pd.DataFrame({"a": [1.5, 2], "b": pd.array([1, None])}), ValueError, "row 1, column 'b'"),
        (pl.DataFrame({"a": [1, None]}), ValueError, "row 1, column 0 is NaN"),
        (pd.DataFrame({"a": [1], "b": ["2"]}), TypeError, "column 'b' is '2'"),
        (np.array([[0], [STAMP]]), ValueError, "row 1, column 0 is 17.*offset"),
        (np.array([[2**64 - 1]], "u8"), ValueError, "cannot hold exactly"),
        ([[0.5, STAMP]], ValueError, "column 1 is 17"),
        (deque([[0.5, STAMP]]), ValueError, "column 1 is 17"),
        (pd.DataFrame([[0.5, STAMP]], columns=["a", "a"]), ValueError, "column 1 is 17"),
        (pl.DataFrame({"a": [0.5], "t": [Decimal(STAMP)]}), ValueError, "column 't' is 17"),
        (pl.DataFrame({"a": [0.5], "t": [date(2020, 1, 1)]}), TypeError, "'t' holds times"),
        (pd.Series([np.ones(2)] * 2), ValueError, "np.stack"),
        ([[2**70 + 1]], ValueError, "cannot hold exactly"),
        (pd.DataFrame({"a": [0.5], "t": [STAMP]}), ValueError, "column 1 is 17"),
        (pl.DataFrame({"a": [0.5], "t": [STAMP]}), ValueError, "column 1 is 17"),
        (pa.table({"a": [0.5], "t": [STAMP]}), ValueError, "column 1 is 17"),
    ],
)
def test_bad_rows(rows, error, message):
    with pytest.raises(error, match=message):
        nw.cdist(rows)


def test_large_integers_that_float64_holds():
    assert nw.pdist([[2**60], [2**60 + 1024]]) == 1024


@pytest.mark.parametrize(
    "labels",
    [
        ["x", "y", "x", "y"],
        [1, "1", 1, "1"],
        [2**62, 2**62 + 1] * 2,
        [0.5, 1, 0.5, 1],
        pd.Series(["x", "y"] * 2, dtype="category"),
        pd.Series([7, 8] * 2, dtype="Int64"),
        pl.Series(["x", "y"] * 2),
        np.array([0, 1, 0, 1], "M8[D]"),
    ],
)
def test_labels_of_any_type(labels):
    rows = np.arange(4.0)[:, None]
    assert_array_equal(nw.knn(rows, k=1, by=labels).indices[:, 0], [2, 3, 0, 1])
    assert_array_equal(nw.knn(rows[:1], rows, 2, by=(labels[:1], labels)).indices, [[0, 2]])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"allow": [0, 1]}, TypeError, "boolean mask"),
        ({"allow": [True]}, ValueError, "each of 2 data rows"),
        ({"by": [1, 2]}, ValueError, "must be a pair"),
        ({"by": ([1], [1, 2])}, ValueError, "each of 2 query rows"),
        ({"by": ([1, 2], ["1", "2"])}, TypeError, "one type"),
        ({"by": (["a", "b"], ["a", None])}, ValueError, "no label for data row 1"),
        ({"by": (["a", np.nan], ["a", "b"])}, ValueError, "no label for query row 1"),
        ({"by": ([1, 2], np.array([np.nan, 1]))}, ValueError, "no label for data row 0"),
    ],
)
def test_bad_selections(options, error, message):
    with pytest.raises(error, match=message):
        nw.knn(np.eye(2), np.eye(2), 1, **options)


@pytest.mark.parametrize("label", [date(2020, 1, 2), pd.Timestamp("2020-01-02")])
def test_times_match_as_labels_whatever_their_type(label):
    days = np.array(["2020-01-01", "2020-01-02"], "M8[ns]")
    assert nw.knn([0], [[0], [1]], 1, by=([label], days)).indices == 1


@pytest.mark.parametrize("last", [4, 4.0, np.float32(4), np.int8(4), Decimal(4)])
@pytest.mark.parametrize("row", [list, tuple])
def test_lists_of_mixed_numbers(last, row):
    assert nw.pdist([[0, 0.0], row([3.0, last])]) == 5


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ([2**53 + 1], "cannot hold"),
        ([10**400], "too large"),
        ([], "one length"),
        ([1, 2], "length"),
    ],
)
def test_bad_lists(last, message):
    with pytest.raises(ValueError, match=message):
        nw.pdist([[0.5, 1], [1.5, *last]])


@pytest.mark.parametrize("form", [list, tuple, np.array, pd.DataFrame])
def test_infinite_codes(form):
    with pytest.raises(ValueError, match="X row 1, column 0 is infinite"):
        nw.pdist(form([[1, 2], [-np.inf, 2]]), "hamming")


def test_unhashable_codes():
    with pytest.raises(TypeError, match=r"X row 1, column 0 is \[1\], not a single value"):
        nw.pdist(pd.DataFrame({"x": ["a", [1]]}), "hamming")


@pytest.mark.parametrize("values", [[1, None, 5], [1.5, None, 5.5], ["a", None, "b"]])
def test_nulls_in_arrow_dictionaries_stay_missing(values):
    table = pa.table({"x": pa.array(values).dictionary_encode()})
    with pytest.raises(ValueError, match=r"X row 1, column 0 is (missing|NaN)"):
        nw.pdist(table, "hamming")
    with pytest.raises(ValueError, match="no label for data row 1"):
        nw.knn(np.eye(3), k=1, by=table["x"])
    with pytest.raises(ValueError, match=r"labels\[1\] is missing"):
        nw.entropy(table["x"])
    if values[0] == "a":
        with pytest.raises(ValueError, match="X row 1 is missing"):
            nw.pdist(table, "levenshtein")
    else:
        assert_array_equal(nw.pdist(table, "nan_euclidean"), [np.nan, 4, np.nan])


def test_128_bit_integers_are_exact_or_refused():
    def frame(*values):
        return pl.DataFrame({"a": pl.Series(values, dtype=pl.Int128)})

    assert nw.pdist(frame(1, 4)) == 3
    assert nw.pdist(frame(2**100, 2**100 + 1), "hamming") == 1
    assert nw.knn(frame(0, 1)["a"], np.eye(2), 1).indices == 1
    assert nw.pdist(pl.Series([[1, 2], [4, 6]], dtype=pl.Array(pl.Int128, 2))) == 5
    ids = frame(2**100, 2**100 + 1, 2**100, 2**100 + 1)["a"]
    assert nw.knn(np.eye(4), k=1, by=ids).indices.ravel().tolist() == [2, 3, 0, 1]
    with pytest.raises(ValueError, match=r"row 1, column 'a' is .* cannot hold exactly"):
        nw.pdist(frame(0, 2**100 + 1))


@pytest.mark.parametrize("value", [2**53 + 1, -(2**53) - 1, 2**63 + 1, -(2**70) - 1])
def test_lists_of_integers_are_never_rounded(value):
    assert nw.pdist([[2**53 - 1, 0.5], [-1, 0.5]], "chebyshev") == 2**53
    with pytest.raises(ValueError, match=f"row 1, column 0 is {value}, an integer"):
        nw.pdist([[1, 2], [value, 3]])
