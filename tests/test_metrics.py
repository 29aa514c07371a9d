"""Every row of the catalogue, in every call, against its formula and against SciPy."""

import pickle

import formulas
import numpy as np
import oracle
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial import distance
from test_filters import assert_same

import nearwise as nw
from nearwise._metrics import transforms

NUMERIC = {name: metric for name, metric in nw.metrics().items() if "numbers" in metric.data}
SCIPY = """braycurtis canberra chebyshev cityblock correlation cosine dice euclidean hamming jaccard
jensenshannon mahalanobis minkowski rogerstanimoto russellrao seuclidean sokalsneath sqeuclidean
yule""".split()  # noqa: SIM905


def fourth_powers(row):
    return (row**4).sum()


def cubes(row):
    return 4 * row**3


VARIANTS = [
    *((name, {}) for name in NUMERIC if name != "bregman"),
    *((name, {"w": True}) for name, metric in NUMERIC.items() if "w" in metric.parameters),
    *(("minkowski", {"p": p, "w": p < 2}) for p in (0.3, 0.5, 1, 1.3, 2.5, 3, 200, np.inf)),
    ("minkowski", {"p": 0.7}),
    ("minkowski", {"p": 1.5}),
    ("bregman", {"phi": fourth_powers, "grad": cubes}),
    ("tversky", {"alpha": 0.9, "beta": 0.1}),
    ("tversky", {"alpha": 0, "beta": 2, "w": True}),
    ("hamming", {"normalize": False}),
    ("jensenshannon", {"base": 2}),
    ("haversine", {"degrees": True, "unit": "km"}),
]
each_variant = pytest.mark.parametrize(
    ("metric", "params"), VARIANTS, ids=[f"{m}-{'-'.join(p)}{p.get('p', '')}" for m, p in VARIANTS]
)
TAME = (samples.gaussian, samples.duplicates, samples.grid, samples.mostly_zero, samples.clusters)


def case(metric, params, maker, n, m, d, dtype=np.float64, seed=0):
    """Rows that the metric takes, and its parameters in full."""
    rng, d = np.random.default_rng(seed), 2 if metric == "haversine" else d
    rows = np.vstack(samples.make(maker, n, m, d, dtype, seed))
    if NUMERIC[metric].family == "Distributions" or metric == "ruzicka":
        rows = abs(rows)
    if metric in ("jensenshannon", "hellinger", "bhattacharyya"):
        rows[~rows.any(axis=1), 0] = 1
    if NUMERIC[metric].family == "Binary" and rows.all():
        rows = np.maximum(rows, 0)
    if metric == "nan_euclidean":
        rows[rng.random(rows.shape) < 0.3] = np.nan
    if metric == "haversine":
        rows = np.fmod(rows, [1.5, 6]).astype(dtype) * (59 if params.get("degrees") else 1)
    if metric == "bregman":
        rows = np.tanh(rows)
    params = {key: value for key, value in params.items() if value is not False or key != "w"}
    if "w" in params:
        params["w"] = rng.exponential(size=d) * (np.arange(d) != 1)
    if metric == "seuclidean":
        params["V"] = 10 ** rng.uniform(-3, 3, d)
    if metric == "mahalanobis":
        params["VI"] = np.cov(rng.standard_normal((d, 3 * d + 5))).reshape(d, d)
    return rows[:n], rows[n:], params


def is_symmetric(metric, params):
    return "symmetry" in NUMERIC[metric].axioms and "alpha" not in params


def check_matrices(x, y, metric, params, form=np.asarray):
    expected = formulas.cdist(x, y, metric, **params)
    result = nw.cdist(form(x), form(y), metric, **params)
    assert result.dtype == x.dtype
    formulas.assert_close(result, expected, metric)
    n = min(len(x), len(y))
    paired = nw.paired(form(x[:n]), form(y[:n]), metric, **params)
    formulas.assert_close(paired, expected.diagonal(), metric)
    square, expected = (
        nw.cdist(form(x), None, metric, **params),
        formulas.cdist(x, x, metric, **params),
    )
    if metric in ("cosine", "angular"):
        np.fill_diagonal(expected, 0)
    formulas.assert_close(square, expected, metric)
    if "identity" in NUMERIC[metric].axioms:
        assert not np.nan_to_num(square.diagonal()).any()
    if is_symmetric(metric, params):
        assert_array_equal(square, square.T)
        upper = np.triu_indices(len(x), 1)
        formulas.assert_close(nw.pdist(form(x), metric, **params), expected[upper], metric)
    else:
        with pytest.raises(ValueError, match="not symmetric"):
            nw.pdist(form(x), metric, **params)


def check_searches(force, x, y, metric, params, k=4, form=np.asarray):
    """Under each filter, results equal a ranking of `paired`, to the bit."""
    i, j = np.divmod(np.arange(len(x) * len(y)), len(y))
    matrix = nw.paired(form(x[i]), form(y[j]), metric, **params).reshape(len(x), len(y))
    x, y = form(x), form(y)
    radius = np.nan_to_num(np.sort(matrix, axis=None)[min(matrix.size - 1, 3 * k * len(matrix))])
    radius = min(radius, 0.99) if metric == "hamming" and "normalize" not in params else radius
    index = nw.Index(y, metric, **params)
    for name in ("tiles", *index._space.filters(False)):
        force(name)
        assert_same(nw.knn(x, y, k, metric, threads=2, **params), oracle.ranked(matrix, k))
        assert_same(index.knn(x, k, farthest=True), oracle.ranked(matrix, k, farthest=True))
        found = index.within(x, radius)
        assert_same(
            (found.indptr, found.indices, found.distances), oracle.in_radius(matrix, radius)
        )
    assert_same(pickle.loads(pickle.dumps(index)).knn(x, k), oracle.ranked(matrix, k))


@each_variant
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_accuracy_on_hostile_data(metric, params, dtype, force_form):
    makers = TAME[:4] if metric == "dot" else samples.MAKERS
    for number, maker in enumerate(makers):
        force_form(number % 3 == 0)
        check_matrices(
            *(rows := case(metric, params, maker, 7, 18, (3, 70)[number % 2], dtype))[:2],
            metric,
            rows[2],
        )


@each_variant
def test_searches(metric, params, force, force_form):
    for number, maker in enumerate(TAME):
        force_form(number % 2)
        dtype = (np.float32, np.float64)[number % 2]
        x, y, full = case(metric, params, maker, 7, 300, (20, 3, 9)[number % 3], dtype)
        check_searches(force, x, y, metric, full)


@given(
    variant=st.sampled_from(VARIANTS),
    dtype=st.sampled_from([np.float32, np.float64]),
    maker=st.sampled_from(samples.MAKERS),
    shape=st.tuples(st.integers(1, 14), st.integers(1, 600), st.integers(1, 80)),
    k=st.sampled_from([1, 5, 200]),
    expanded=st.booleans(),
    seed=st.integers(0, 10**6),
)
def test_any_search(variant, dtype, maker, shape, k, expanded, seed, force, force_form):
    force_form(expanded)
    x, y, params = case(*variant, maker, *shape, dtype, seed)
    check_searches(force, x, y, variant[0], params, min(k, len(y)))


@given(
    variant=st.sampled_from([variant for variant in VARIANTS if variant[0] != "dot"]),
    dtype=st.sampled_from([np.float32, np.float64]),
    maker=st.sampled_from(samples.MAKERS),
    shape=st.tuples(st.integers(1, 20), st.integers(1, 40), st.integers(1, 150)),
    expanded=st.booleans(),
    seed=st.integers(0, 10**6),
)
def test_any_matrix(variant, dtype, maker, shape, expanded, seed, force_form):
    force_form(expanded)
    x, y, params = case(*variant, maker, *shape, dtype, seed)
    check_matrices(x, y, variant[0], params)


@each_variant
@pytest.mark.parametrize("columns", [12, 1100])
def test_sparse_rows(metric, params, columns, force):
    columns = min(columns, 40) if metric == "mahalanobis" else columns
    x, y, params = case(metric, params, samples.mostly_zero, 5, 40, columns)
    y[:2] = x[:2] * (1 + 1e-9 * np.arange(2)[:, None])
    check_matrices(x, y, metric, params, sparse.csr_array)
    check_searches(force, x, y, metric, params, form=sparse.csr_array)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("metric", SCIPY)
def test_agrees_with_scipy(metric, weighted):
    rng = np.random.default_rng(0)
    rows = rng.random((350, 37))
    if NUMERIC[metric].family in ("Binary", "Codes"):
        rows = rows < 0.4
    params = {"p": 1.7} if metric == "minkowski" else {}
    if weighted:
        params["w"] = rng.random(37) * (np.arange(37) != 3)
    if weighted and "w" not in NUMERIC[metric].parameters:
        for call in (nw.pdist, distance.pdist):
            with pytest.raises(TypeError):
                call(rows, metric, **params)
        return
    close = {"rtol": 1e-11, "atol": 1e-14}
    x, y = rows[:50], rows[50:]
    expected = distance.cdist(x, y, metric, **params)
    if metric == "yule" and weighted and not expected.any():
        pytest.skip("SciPy 1.11 gives 0 for every pair here")
    assert_allclose(nw.cdist(x, y, metric, **params), expected, **close)
    assert_allclose(nw.pdist(y, metric, **params), distance.pdist(y, metric, **params), **close)


def test_scipy_has_no_other_name():
    for name, info in distance._METRICS.items():
        if name in SCIPY:
            assert info.aka <= {name, *NUMERIC[name].aliases}


@pytest.mark.parametrize("metric", NUMERIC)
def test_axioms(metric):
    params = next(params for name, params in VARIANTS if name == metric)
    for maker in (samples.gaussian, samples.grid):
        rows, _, full = case(metric, params, maker, 60, 0, 5)
        rows = np.nan_to_num(rows)
        rows = rows[rows.any(axis=1) & (np.ptp(rows, axis=1) > 0)]
        d, axioms = nw.cdist(rows, rows.copy(), metric, **full), NUMERIC[metric].axioms
        holds = {
            "nonnegative": (d >= 0).all(),
            "identity": not d.diagonal().any(),
            "symmetry": (d == d.T).all(),
            "triangle": (d[:, None] <= (d[:, :, None] + d) * (1 + 1e-12) + 1e-12).all(),
        }
        assert all(holds[axiom] for axiom in axioms), holds


POINTS = [[0, 0], [1, 0], [0, 2]]


@pytest.mark.parametrize(
    ("rows", "metric", "params", "expected"),
    [
        (POINTS, "euclidean", {}, [1, 2, 2.2361]),
        (POINTS, "cityblock", {}, [1, 2, 3]),
        (POINTS, "chebyshev", {}, [1, 2, 2]),
        (POINTS, "hamming", {}, [0.5, 0.5, 1]),
        (POINTS, "seuclidean", {"V": [0.25, 1]}, [2, 2, 2.8284]),
        (
            [[1, 2], [1, 3], [2, 2], [3, 1]],
            "mahalanobis",
            {},
            [2.3452, 2, 2.3452, 1.2247, 2.4495, 1.2247],
        ),
        ([[1, 0], [1, 1.732], [-1, 0]], "cosine", {}, [0.5, 2, 1.5]),
        ([[1, 1, 0], [1, -1, 0], [-1, 1, 0]], "mismatch", {}, [0.5, 0.5, 1]),
        ([[1, 2, 3, 4], [3, 8, 7, 6]], "correlation", {}, [0.5219]),
    ],
)
def test_textbook(rows, metric, params, expected):
    assert_allclose(nw.pdist(rows, metric, **params), expected, atol=5e-5)


def test_textbook_similarities():
    x, y = ([[int(bit) for bit in row]] for row in ("1000000000", "0000001001"))
    assert nw.similarity(x, y, "matching") == 0.7
    assert nw.similarity(x, y, "jaccard") == 0


@pytest.mark.parametrize(
    ("x", "y", "metric", "params", "expected"),
    [
        ([50, 100], [0, 0], "minkowski", {"p": 200}, 100),
        ([3e200, 4e200], [0, 0], "minkowski", {"p": 3}, 91 ** (1 / 3) * 1e200),
        ([1e308, 0], [-1e308, 0], "euclidean", {"w": [0.25, 1]}, 1e308),
        ([1e308, 0], [-1e308, 3], "cityblock", {"w": [0, 1]}, 3),
        ([1e308, 1e-300], [-1e308, 3e-300], "canberra", {}, 1.5),
        ([1.7e9, 0], [1.7e9 + 1, 0], "seuclidean", {"V": [9, 1]}, 1 / 3),
        ([1e9, 1], [np.nan, 2], "nan_euclidean", {}, 2**0.5),
        ([np.nan, 1], [1, np.nan], "nan_euclidean", {}, np.nan),
        ([0.1] * 3, [0.7] * 3, "correlation", {}, np.nan),
        ([0, 0], [0, 0], "braycurtis", {}, 0),
        ([0, 0], [0, 0], "sokalsneath", {}, 0),
        ([2, -1], [3, 0], "dice", {}, 1 / 3),
        ([1, 0], [-1, 1e-9], "angular", {}, 1 - 1e-9 / np.pi),
        ([1, 1e-40], [0, 1], "bhattacharyya", {}, 20 * np.log(10)),
        ([1, 0], [0, 1], "kl", {}, np.inf),
        ([1, 1], [1, 1 + 2**-30], "kl", {}, 2**-61 * (1 - 2**-29 / 3)),
        ([0.5, 1], [0.5 + 2**-40, 1], "haversine", {}, 2**-40),
        ([0.5, 0], [-0.5, np.pi], "haversine", {}, np.pi),
    ],
)
@pytest.mark.parametrize("rows", [1, 700])
def test_hard_cases(x, y, metric, params, expected, rows):
    big_x, big_y = np.random.default_rng(0).random((2, rows, len(x)))
    at = rows // 3
    big_x[at], big_y[at] = x, y
    only = np.arange(rows) == at
    results = [
        nw.cdist(big_x, big_y, metric, **params)[at, at],
        nw.paired(big_x, big_y, metric, **params)[at],
        nw.knn(big_x, big_y, 1, metric, allow=only, **params).distances[at, 0],
    ]
    assert_allclose(results, expected, rtol=1e-12)


@pytest.mark.parametrize("farthest", [False, True])
@pytest.mark.parametrize("labels", [1, 3, 150])
@pytest.mark.parametrize("k", [2, 299])
def test_undefined_pairs_rank_last(k, labels, farthest, each_filter):
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 3, (300, 3)) * (rng.random((300, 1)) < 0.6)
    allow, by = rng.random(300) < 0.9, np.arange(300) % labels
    i, j = np.divmod(np.arange(90_000), 300)
    matrix = nw.paired(rows[i], rows[j], "correlation").reshape(300, 300)
    alone = np.eye(300, dtype=bool)
    found = nw.knn(rows, None, k, "correlation", farthest=farthest)
    assert_same(found, oracle.ranked(matrix, k, alone, farthest))
    found = nw.knn(rows, None, k, "correlation", farthest=farthest, allow=allow, by=by)
    assert_same(found, oracle.ranked(matrix, k, alone | ~allow | (by[:, None] != by), farthest))
    inside = nw.within(rows, radius=np.inf, metric="correlation")
    assert len(inside.indices) == (~np.isnan(matrix) & ~alone).sum()


@pytest.mark.parametrize("metric", NUMERIC)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_that_are_not_finite_are_named(metric, bad, each_filter):
    params = next(params for name, params in VARIANTS if name == metric)
    x, y, params = case(metric, params, samples.gaussian, 20, 50, 6)
    y[31, 1] = np.inf if metric == "nan_euclidean" else bad
    for call in (nw.cdist, nw.knn, lambda x, y, **options: nw.Index(y, **options)):
        with pytest.raises(ValueError, match="row 31, column 1 is (NaN|infinite)"):  # noqa: RUF043
            call(x, y, metric=metric, **params)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("columns", [4, 2000])
@pytest.mark.parametrize(
    ("metric", "row", "message"),
    [
        *(
            (metric, [1, -1], "row 7, column 1 is negative")
            for metric in (
                "jensenshannon",
                "hellinger",
                "chisquare",
                "kl",
                "itakura_saito",
                "ruzicka",
            )
        ),
        ("bhattacharyya", [-1, -1], "row 7, column 0 is negative"),
        ("jensenshannon", [0, 0], "row 7 sums to 0"),
        ("hellinger", [0, 0], "row 7 sums to 0"),
    ],
)
def test_rows_outside_the_domain_are_named(metric, row, message, columns, form):
    rows = np.zeros((20, columns))
    rows[:, 0] = 1
    rows[7, :2] = row
    for call in (nw.cdist, nw.knn, nw.Index):
        with pytest.raises(ValueError, match=message):
            call(form(rows), metric=metric)


@pytest.mark.parametrize("turn", [2 * np.pi, 360])
def test_unit_vectors_are_right_and_the_same_in_any_band(turn):
    eighths = np.arange(-8, 9) * turn / 8
    angles = np.r_[np.random.default_rng(0).uniform(-turn, turn, 999), eighths, eighths * 0.999999]
    places = np.column_stack([angles[::-1] / 4, angles])
    rows = transforms.on_sphere(turn, places)
    up, around = places.T * (2 * np.pi / turn)
    vectors = np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)
    assert_allclose(rows[:, :3], np.column_stack(vectors), rtol=0, atol=5e-16)
    assert_allclose(rows[:, 5], np.cos(up), rtol=5e-16, atol=3e-16 * (turn == 360))
    assert_array_equal(np.vstack([transforms.on_sphere(turn, row[None]) for row in places]), rows)


def test_haversine_units_and_poles():
    paris, sydney = [48.8566, 2.3522], [-33.8688, 151.2093]
    radians = nw.pdist(np.radians([paris, sydney]), "haversine")
    for unit, radius in (("km", 6371.0088), ("m", 6371008.8), ("mi", 3958.7613)):
        result = nw.pdist([paris, sydney], "haversine", degrees=True, unit=unit)
        assert_allclose(result, radians * radius, rtol=1e-8)
    with pytest.raises(ValueError, match="row 0 lies beyond the pole.*degrees=True"):  # noqa: RUF043
        nw.pdist([paris, sydney], "haversine")
    assert nw.pdist(np.float32([[np.pi / 2, 0], [np.pi / 2, 1]]), "haversine") < 1e-15


def test_bregman_calls_its_functions_once_a_row():
    calls = []
    x, y = np.random.default_rng(0).random((2, 50, 4))
    phi = lambda row: calls.append(1) or row @ row  # noqa: E731
    result = nw.cdist(x, y, "bregman", phi=phi, grad=lambda row: 2 * row)
    assert len(calls) == 100
    assert_allclose(result, distance.cdist(x, y, "sqeuclidean"), atol=1e-14)


def test_entropy():
    assert nw.entropy(["a", "b", "a", "b"]) == 1
    assert nw.entropy([1, "1"]) == 1
    assert_allclose(nw.entropy(["yes"] * 9 + ["no"] * 5), 0.9403, atol=5e-5)
    assert_allclose(
        nw.entropy(np.arange(24).reshape(2, 3, 4), base=np.e), np.full((2, 3), np.log(4))
    )
    for labels in ([1.0, np.nan], ["a", None], np.array([1, np.nan]), []):
        with pytest.raises(ValueError, match="labels"):
            nw.entropy(labels)
