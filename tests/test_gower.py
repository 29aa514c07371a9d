import datetime as dt
import pickle
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from test_filters import assert_same

import nearwise as nw

DATA = Path(__file__).parent / "data"
SIZES = ["tiny", "small", "medium", "tall", "large", "huge"]
GARDEN = {
    "kinds": {"size": SIZES, "scented": "asymmetric", "seeds": "log", "price": "rank"},
    "w": {"soil": 2, "size": 0.5, "scented": 3, "price": 1.5},
}


def arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def objects(frame):
    return frame.astype(object).where(frame.notna(), None)


FORMS = [
    pd.DataFrame,
    pl.from_pandas,
    arrow,
    objects,
    lambda frame: frame.convert_dtypes(),
    lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    lambda frame: frame[frame.columns[::-1]].set_axis(np.arange(len(frame))[::-1]),
    lambda frame: objects(frame).to_dict("list"),
    lambda frame: frame.to_dict("records"),
]


@pytest.mark.parametrize("form", FORMS)
def test_agrees_with_r(form):
    table, expected = pd.read_csv(DATA / "garden.csv"), np.genfromtxt(DATA / "garden-daisy.txt")
    assert_allclose(nw.pdist(form(table), "gower", **GARDEN), expected, atol=1e-12)
    square = nw.cdist(form(table), table, "gower", **GARDEN)
    assert_allclose(square[np.triu_indices(len(table), 1)], expected, atol=1e-12)


def random_table(rows, seed, missing):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "x": rng.normal(size=rows),
            "count": rng.integers(5, size=rows),
            "colour": rng.choice(["red", "green", "blue"], rows),
            "size": pd.Categorical(rng.choice(SIZES[1:], rows), SIZES, ordered=True),
            "flag": rng.integers(2, size=rows),
            "hour": rng.integers(-30, 50, rows),
        }
    )
    return table.mask(rng.random(table.shape) < missing)


def by_formula(x, y, teachers, w, least):
    top, bottom, used = np.zeros((3, len(x), len(y)))
    for name in x:
        a, b, both = (t[name] for t in (x, y, teachers))
        usable = np.outer(a.notna(), b.notna())
        if name == "colour":
            term = np.array(a, str)[:, None] != np.array(b, str)
        else:
            a, b, both = (
                s.cat.codes.where(s.notna()) if name == "size" else s for s in (a, b, both)
            )
            term = abs(np.subtract.outer(a.to_numpy(float), b.to_numpy(float)))
            if name == "hour":
                term = np.minimum(term % 24, -term % 24) / 12
            elif name == "flag":
                usable &= np.add.outer(a.to_numpy(), b.to_numpy()) > 0
            else:
                spread = both.max() - both.min()
                term = term / spread if spread > 0 else 0 * term
        top += np.where(usable, w[name] * term, 0)
        bottom += usable * w[name]
        used += usable * (w[name] > 0)
    return np.where(used >= least, top / np.where(bottom > 0, bottom, 1), np.nan)


@settings(max_examples=40)
@given(
    n=st.integers(1, 20),
    m=st.integers(30, 200),
    missing=st.sampled_from([0, 0.1, 0.6]),
    weights=st.sampled_from([(1, 1, 1, 1, 1, 1), (0.3, 0, 2, 1, 7, 0.1)]),
    least=st.integers(1, 4),
    seed=st.integers(0, 10**6),
)
def test_every_call(n, m, missing, weights, least, seed):
    table = random_table(n + m, seed, missing)
    x, y, w = table[:n], table[n:], dict(zip(table, weights, strict=True))
    kinds = {"flag": "asymmetric", "hour": ("cyclic", 24)}
    options = {"metric": "gower", "kinds": kinds, "w": w, "min_overlap": least}
    assert_allclose(nw.cdist(x, y, **options), by_formula(x, y, table, w, least), atol=1e-14)
    index = nw.Index(y, **options)
    matrix = nw.cdist(x, y, "gower", **index.params)
    assert_allclose(matrix, by_formula(x, y, y, w, least), atol=1e-14)
    assert_array_equal(nw.paired(x[:1], y[:1], "gower", **index.params), matrix[0, 0])
    assert_same(nw.knn(x, y, 25, **options), oracle.ranked(matrix, 25))
    inside = index.within(x, 0.25)
    assert_same((inside.indptr, inside.indices, inside.distances), oracle.in_radius(matrix, 0.25))


WEATHER = pd.DataFrame(
    [
        row.split()
        for row in """sunny hot high weak no, sunny hot high strong no, overcast hot high weak yes,
        rain mild high weak yes, rain cool normal weak yes, rain cool normal strong no,
        overcast cool normal strong yes, sunny mild high weak no, sunny cool normal weak yes,
        rain mild normal weak yes, sunny mild normal strong yes, overcast mild high strong yes,
        overcast hot normal weak yes, rain mild high strong no""".split(",")  # noqa: SIM905
    ],
    columns=["outlook", "temperature", "humidity", "wind", "play"],
)


@pytest.mark.parametrize("form", [list, lambda row: dict(zip(WEATHER, row, strict=False))])
def test_quinlans_weather(form):
    kinds = {"outlook": ["sunny", "overcast", "rain"], "temperature": ["hot", "mild", "cool"]}
    query = form(["rain", "hot", "normal", "weak"])
    distances, indices = nw.knn(query, WEATHER.drop(columns="play"), 3, "gower", kinds=kinds)
    assert (indices + 1).tolist() == [[10, 13, 5]]
    assert distances.tolist() == [[0.125, 0.125, 0.25]]


START = dt.datetime(2024, 1, 1)


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, arrow, objects])
@pytest.mark.parametrize(
    "values",
    [
        [-4, -2, 0, None],
        [1.7e9, 1.7e9 + 10, 1.7e9 + 20, None],
        pd.array([2**62 + 1, 2**62 + 2, 2**62 + 3, None], "Int64"),
        pd.array([2**64 - 3, 2**64 - 2, 2**64 - 1, None], "UInt64"),
        pd.array([-127, 0, 127, None], "Int8"),
        pd.to_datetime([2 * 10**18 + 1, 2 * 10**18 + 2, 2 * 10**18 + 3, pd.NaT]),
        pd.to_datetime(
            ["2024-03-31 00:00", "2024-03-31 01:00", "2024-03-31 02:00", None], utc=True
        ).tz_convert("Europe/Paris"),
        [dt.date(1, 1, 1), dt.date(1, 1, 3), dt.date(1, 1, 5), None],
        pd.to_timedelta([1, 2, 3, None], "D"),
        pd.Categorical(["b", "c", "a", None], ["z", "b", "c", "a"], ordered=True),
    ],
)
def test_measured_columns(values, form):
    table = pd.DataFrame({"v": values})
    if table.v.dtype == "category" and form in (objects, pl.from_pandas):
        table = pl.DataFrame({"v": ["b", "c", "a", None]}, {"v": pl.Enum(["z", "b", "c", "a"])})
    else:
        table = form(table)
    assert_allclose(nw.cdist(table, None, "gower")[0], [0, 0.5, 1, np.nan], atol=1e-15)


def test_two_tables():
    assert nw.cdist([[1], [2]], [[3], [5]], "gower")[1, 0] == 0.25
    x = pd.DataFrame({"n": [1, 3], "c": pd.Categorical(["a", "b"], ["b", "a"]), "t": [START] * 2})
    y = pl.DataFrame({"t": [START.date()] * 2, "c": ["b", "new"], "n": [3.0, 5.0]})
    expected = np.array([[1.5, 2], [0, 1.5]]) / 3
    assert_allclose(nw.cdist(x, y.cast({"c": pl.Categorical}), "gower"), expected)


def test_queries_are_not_clipped_and_new_categories_differ():
    index = nw.Index(pd.DataFrame({"n": [0, 10], "c": ["a", "b"], "b": [True, False]}), "gower")
    assert index.kinds == {"n": "numeric", "c": "nominal", "b": "nominal"}
    index.add({"n": 30, "c": "z", "b": None})
    index = pickle.loads(pickle.dumps(index))
    assert index.params["ranges"]["n"]["high"] == 10
    distances, indices = index.knn(pd.Series({"c": "z", "n": 40, "b": True}), 3)
    assert indices.tolist() == [[2, 0, 1]]
    assert_allclose(distances, [[1 / 2, 5 / 3, 5 / 3]])


TABLE = pd.DataFrame({"age": [1, 2], "city": ["a", "b"]})


@pytest.mark.parametrize(
    ("other", "params", "message"),
    [
        (TABLE[["age"]], {}, "lacks the columns .'city'"),
        (TABLE.assign(more=1), {}, "alone has the columns .'more'"),
        (TABLE.assign(age=["1", "2"]), {}, "column 'age' is nominal and holds text"),
        (TABLE.assign(city=[1, 2]), {}, "column 'city' is numeric"),
        (TABLE.assign(age=[START, START]), {}, "column 'age' .* holds times"),
        (TABLE.astype({"age": "category"}), {}, "column 'age' is nominal"),
        (TABLE.assign(age=[1, np.inf]), {}, "column 'age' is infinite in row 1"),
        (TABLE.assign(city=[[1], [2]]), {}, "column 'city' holds"),
        (pd.concat([TABLE, TABLE.age], axis=1), {}, "repeats a column name"),
        (TABLE, {"kinds": {"agee": "log"}}, "kinds names .'agee'"),
        (TABLE, {"kinds": {"age": "cyclic"}}, "'cyclic', period"),
        (TABLE, {"kinds": {"city": "numeric"}}, "column 'city' holds text"),
        (TABLE, {"kinds": {"city": "ordinal"}}, "list of levels"),
        (TABLE, {"kinds": {"city": ["a"]}}, "'b' in row 1, which is not among its levels"),
        (TABLE, {"kinds": {"age": "asymmetric"}}, "is 2 in row 1"),
        (TABLE.assign(age=[0, 1]), {"kinds": {"age": "log"}}, "above 0"),
        (TABLE, {"w": {"age": -1}}, "w for column 'age'"),
        (TABLE, {"min_overlap": 3}, "min_overlap"),
    ],
)
def test_bad_tables(other, params, message):
    for call in (nw.cdist, nw.knn):
        with pytest.raises((ValueError, TypeError), match=message):
            call(other, TABLE, metric="gower", **params)


def test_levels_in_conflict():
    x, y = (pd.DataFrame({"s": pd.Categorical(["a"], list(o), ordered=True)}) for o in ("ab", "ba"))
    with pytest.raises(ValueError, match="column 's' has its levels in another order"):
        nw.cdist(x, y, "gower")


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, arrow])
def test_numeric_metrics_suggest_gower(form):
    with pytest.raises(TypeError, match="city.*gower"):  # noqa: RUF043
        nw.pdist(form(TABLE))


LEVELS = ["lo", "mid", "hi"]
ORDERED = pd.Categorical([*LEVELS, None], LEVELS, ordered=True)
DAYS = [dt.date(2020, 1, day) for day in (1, 2, 9)]


@pytest.mark.parametrize(
    ("table", "kinds"),
    [
        ({"a": ORDERED}, None),
        ({"a": pa.chunked_array([[1.0, 2, 3, None]])}, None),
        ({"a": pa.array(ORDERED)}, None),
        ({"a": pl.Series([1, 2, 3, None])}, None),
        (pa.table({"a": pa.array(ORDERED)}).to_pandas(types_mapper=pd.ArrowDtype), None),
        (pa.table({"a": pa.array([*LEVELS, None], pa.string_view())}), {"a": LEVELS}),
        (pa.table({"a": pa.array([*LEVELS, None]).dictionary_encode("encode")}), {"a": LEVELS}),
        (
            pd.DataFrame(
                {"a": pd.PeriodIndex(["2020-01-01", "2020-01-02", "2020-01-03", None], freq="D")}
            ),
            None,
        ),
        (pl.DataFrame({"a": [dt.time(1), dt.time(2), dt.time(3), None]}), None),
        (pl.DataFrame({"a": [*DAYS, None]}), {"a": DAYS}),
        (pd.DataFrame({"a": pd.Categorical(pd.to_datetime([*DAYS, None]), ordered=True)}), None),
    ],
)
def test_order_survives_every_layout(table, kinds):
    assert_allclose(nw.cdist(table, None, "gower", kinds=kinds)[0], [0, 0.5, 1, np.nan])


def test_new_ordinal_values_fall_between_the_known():
    found = nw.knn({"a": 3}, {"a": [1, 2, 4]}, 3, "gower", kinds={"a": "ordinal"})
    assert found.distances.tolist() == [[0.25, 0.25, 0.75]]
    query = {"a": pd.Categorical(["top"], [*LEVELS, "top"], ordered=True)}
    assert nw.knn(query, {"a": ORDERED}, 3, "gower").distances.tolist() == [[0.25, 0.75, 1.25]]


def test_text_as_people_type_it():
    assert nw.pdist({"a": ["caf\xe9", "cafe\u0301"]}, "gower") == 0
    table = {"height": ["1.5", "2", "7.25", "#N/A!"]}
    with pytest.raises(ValueError, match="numbers like 1.5 beside text like '#N/A!'"):  # noqa: RUF043
        nw.pdist(table, "gower")
    assert (nw.pdist(table, "gower", kinds={"height": "nominal"}) == 1).all()


@pytest.mark.parametrize(
    "cells",
    [
        ["950", "1,200", "13,400.5"],
        ["1,5", "2", "1.200,25"],
        ["$5", "-$7.50", "$1,000"],
        ["5 %", "12.5 %", "100 %"],
        ["1\u202f200", "800", "12,50 €"],
        ["1.200.000", "1.300.000", "$.50"],
    ],
)
def test_formatted_numbers_do_not_pass_for_categories(cells):
    cells = [*cells, "17", "18"]
    with pytest.raises(ValueError, match="column 'price' holds formatted numbers like"):
        nw.pdist(pd.DataFrame({"price": cells}), "gower")
    assert (nw.pdist({"price": cells}, "gower", kinds={"price": "nominal"}) == 1).all()
    assert (nw.pdist({"price": pd.Categorical(cells)}, "gower") == 1).all()


@pytest.mark.parametrize(
    "cells",
    [
        ["10%", "20%", "50%"] * 3,
        ["192.168.100.1", "192.168.100.200", "10.0.0.1", "10.1.1.1", "10.0.0.2"],
        [f"555 123 45{digit}" for digit in range(9)],
        [f"0{day}.02.2024" for day in range(1, 9)],
        ["10115", "01067", "80331"],
        ["11", "12", "13", "14", "15", "15a"],
        ["1", "2", "3", "?"] * 5,
    ],
)
def test_labels_of_digits_stay_categories(cells):
    assert_array_equal(nw.cdist({"a": cells}, metric="gower"), np.c_[cells] != np.r_[cells])
    assert nw.cdist({"a": cells[:1]}, {"a": cells}, "gower")[0, :2].tolist() == [0, 1]


@pytest.mark.parametrize("marker", ["#DIV/0!", "#NAME?", "#N/A", "n/a", "NULL", "?", "--", " ", ""])
def test_a_marker_among_whole_numbers_does_not_make_them_categories(marker):
    with pytest.raises(ValueError, match="column 'age' holds numbers like 40 beside text like"):
        nw.pdist({"age": ["40", "7", marker, "88", "19"]}, "gower")


def test_parameters_are_unambiguous_and_private():
    with pytest.raises(ValueError, match="could follow either"):
        nw.cdist(TABLE[["city", "age"]], TABLE, "gower", w=[1, 0])
    index = nw.Index(TABLE, "gower")
    index.params["w"]["age"] = 0
    index.add([])
    assert index.params["w"]["age"] == 1


def test_out_with_dates():
    out = nw.cdist(pl.DataFrame({"day": DAYS}), None, "gower", out=np.empty((3, 3)))
    assert out[0].tolist() == [0, 0.125, 1]


@pytest.mark.parametrize(
    "form",
    [
        *FORMS,
        lambda frame: frame.astype({"label": "category"}),
        lambda frame: arrow(frame.astype({"label": "category"})),
        lambda frame: pl.from_pandas(frame).cast({"label": pl.Categorical}),
        lambda frame: pa.concat_tables([arrow(frame[:9]), arrow(frame[9:])]),
    ],
)
@pytest.mark.parametrize("rows", [20, 5000])
def test_text_with_gaps(form, rows):
    codes = np.random.default_rng(0).integers(4, size=rows)
    labels = np.array([None, "caf\xe9", "cafe\u0301", "tea"], object)[codes]
    table = form(pd.DataFrame({"label": labels, "none": pd.array([None] * rows, "string")}))
    found = nw.cdist({"label": ["caf\xe9"], "none": [None]}, table, "gower")
    assert_array_equal(found[0], np.array([np.nan, 0, 0, 1])[codes])


def test_no_queries():
    assert nw.knn([], TABLE, 1, "gower").indices.shape == (0, 1)


def half_float_dictionary(part):
    encoded = part.dictionary_encode()
    return pa.DictionaryArray.from_arrays(encoded.indices, encoded.dictionary.cast(pa.float16()))


@pytest.mark.parametrize(
    "encode",
    [
        lambda part: part.dictionary_encode(null_encoding="encode"),
        half_float_dictionary,
        pc.run_end_encode,
    ],
)
def test_encoded_arrow_chunks(encode):
    column = pa.chunked_array([encode(pa.array(part)) for part in ([0.5, None, 2], [2, 0.5, 1.0])])
    found = nw.cdist(pa.table({"x": column}), None, "gower", kinds=["nominal"])
    assert_array_equal(found[0], [0, np.nan, 1, 1, 0, 1])


@pytest.mark.parametrize(
    ("cell", "message"),
    [({"a": 1}, "single"), ({1}, "single"), ([1, [2]], "single"), (10**400, "too large")],
    ids=["dict", "set", "ragged", "huge"],
)
def test_bad_cells(cell, message):
    with pytest.raises((TypeError, ValueError), match=f"X column 'x' .*{message}"):
        nw.pdist(pd.DataFrame({"x": pd.Series([1, cell], dtype=object)}), "gower")
