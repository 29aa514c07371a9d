import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import nearwise as nw

W = {"size": 2.0, "rank": 1.0, "colour": 0.5, "shape": 1.0}


def mixed_table(n, seed, missing=0.15):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "size": 1.7e9 + random.normal(size=n),
            "rank": pd.Categorical.from_codes(random.permutation(n) % 3, list("lmh"), ordered=True),
            "colour": random.choice(["red", "green", "blue", "grey"], n),
            "shape": random.random(n) < 0.3,
        }
    )
    for name in ("rank", "colour"):
        table[name] = table[name].mask(random.random(n) < missing)
    return table


def distances_to(members, table, weights):
    """From the definition, for the cluster of these rows."""
    terms = {}
    for name in ("size", "rank"):
        values = table[name] if name == "size" else table[name].cat.codes.replace(-1, np.nan)
        values = (values - values.min()) / (values.max() - values.min())
        known = members & values.notna()
        mean = np.average(values[known], weights=weights[known]) if known.any() else np.nan
        terms[name] = abs(values - mean)
    for name in ("colour", "shape"):
        known = members & table[name].notna()
        counts = pd.Series(weights[known]).groupby(table[name][known].to_numpy()).sum()
        shares = table[name].map(counts).astype(float).fillna(0) / (counts.sum() or np.nan)
        terms[name] = (1 - shares).where(table[name].notna())
    terms = pd.DataFrame(terms)
    return ((terms * pd.Series(W)).sum(axis=1) / (terms.notna() @ pd.Series(W))).to_numpy()


@settings(max_examples=12)
@given(st.integers(20, 80), st.integers(1, 9), st.integers(0, 99), st.integers(1, 3))
def test_follows_the_definition(n, k, seed, steps):
    table, weights = mixed_table(n, seed), np.random.default_rng(seed).choice([0.5, 1, 3], n)
    labels = np.where(np.arange(n) < k, np.arange(n), -1)
    for _ in range(steps + 1):
        assume(len(set(labels) - {-1}) == k)
        distances = np.array([distances_to(labels == c, table, weights) for c in range(k)])
        labels = distances.argmin(axis=0)
    found = nw.ksummary(table, k, init=range(k), max_iter=steps, sample_weight=weights, w=W)
    np.testing.assert_array_equal(found.labels, labels)
    assert found.distortion == pytest.approx(distances.min(axis=0) @ weights, rel=1e-6)


def test_summaries_are_in_the_columns_own_terms():
    table = pd.DataFrame(
        {
            "when": pd.to_datetime(["2020-01-01", "2020-01-03", None]),
            "wait": pd.to_timedelta([1, 2, 6], "h"),
            "hour": [23.0, 0, 1],
            "mass": [1.0, 10, 100],
            "grade": ["low", "high", "high"],
            "ill": [0, 0, 1],
            "pet": ["cat", "dog", "dog"],
            "blank": [np.nan] * 3,
        }
    )
    kinds = {"hour": ("cyclic", 24), "mass": "log", "grade": ["low", "high"], "ill": "asymmetric"}
    (centre,) = nw.ksummary(table, 1, kinds=kinds).centres
    assert centre.pop("when") == np.datetime64("2020-01-02")
    assert centre.pop("wait") == np.timedelta64(3, "h")
    assert list(centre.pop("pet").items()) == [("dog", 2 / 3), ("cat", 1 / 3)]
    assert abs((centre.pop("hour") + 12) % 24 - 12) < 1e-12
    expected = {"mass": 10, "grade": 2 / 3, "ill": 1 / 3, "blank": np.nan}
    assert centre == pytest.approx(expected, nan_ok=True)


def test_float32_narrows_only_the_summaries():
    table = mixed_table(50, 0)
    wide, narrow = nw.ksummary(table, 3), nw.ksummary(table, 3, dtype=np.float32)
    np.testing.assert_array_equal(narrow.labels, wide.labels)
    for ours, full in zip(narrow.centres, wide.centres, strict=True):
        assert ours["size"] == np.float32(full["size"])
        assert {type(value) for value in (ours["size"], *ours["shape"].values())} == {np.float32}


def test_same_bits_from_any_library_and_at_any_thread_count():
    table = mixed_table(3000, 0, missing=0).drop(columns="rank")
    one = nw.ksummary(table, 5, max_iter=6, threads=1)
    other = nw.ksummary(pl.DataFrame(table.to_dict("list")), 5, max_iter=6, threads=3)
    assert (one.centres, one.distortion) == (other.centres, other.distortion)
    np.testing.assert_array_equal(one.labels, other.labels)


def test_restarts_keep_the_lowest_distortion():
    table, random = mixed_table(100, 1), np.random.default_rng(0)
    each = [nw.ksummary(table, 5, init="random", seed=random).distortion for _ in range(4)]
    assert nw.ksummary(table, 5, init="random", restarts=4).distortion == min(each) < max(each)


def test_empty_clusters():
    table = {"size": [0.1, 0.1, 0.1, 0.7], "pet": ["cat", "cat", "cat", "dog"]}
    assert nw.ksummary(table, 2, init=[0, 1]).labels.tolist() == [0, 0, 0, 1]
    with pytest.warns(UserWarning, match=r"clusters \(2\) is below 3"):
        assert nw.ksummary(table, 3).converged


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 4}, "only 3 rows"),
        ({"init": [0, 3]}, "2 row numbers below 3"),
        ({"kinds": {"c": "log"}}, "kinds names"),
        ({"min_overlap": 2}, "row 2 to every cluster is undefined"),
        ({"table": {"a": [1, None, 3]}}, "row 1 to every cluster is undefined"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        nw.ksummary(**{"table": {"a": [1, 2, 3], "b": ["x", "y", None]}, "k": 2} | options)
