import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster, neighbors
from sklearn.base import clone
from sklearn.datasets import load_iris, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.manifold import TSNE, trustworthiness
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import nearwise as nw
from nearwise import sklearn as ours

STORED = Path(__file__).parent / "data" / "estimators-1.pickle"
ROWS, CLASSES = make_blobs(150, 4, centers=4, cluster_std=4, random_state=0)
QUERIES = np.random.default_rng(0).normal(scale=6, size=(40, 4))


def namesake(name):
    return getattr(cluster if name == "KMeans" else neighbors, name)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ours.__all__)
def test_estimator_checks(name):
    estimator = getattr(ours, name)()
    estimator_checks.check_estimator(estimator)
    estimator_checks.check_dataframe_column_names_consistency(name, estimator)


@pytest.mark.parametrize("name", ours.__all__)
def test_parameters_and_attributes_are_scikit_learns(name):
    mine, theirs = getattr(ours, name)(), namesake(name)()
    assert mine.get_params().items() >= theirs.get_params().items()
    table = pd.DataFrame(ROWS, columns=list("abcd"))
    mine.fit(table, CLASSES), theirs.fit(table, CLASSES)
    for attribute in (key for key in vars(theirs) if key.endswith("_")):
        assert type(getattr(mine, attribute)) is type(getattr(theirs, attribute)), attribute


@pytest.mark.filterwarnings("ignore:Parameter p is found")
@settings(max_examples=30)
@given(
    k=st.integers(1, 12),
    weights=st.sampled_from(["uniform", "distance", lambda d: np.exp(-d / 9)]),
    options=st.sampled_from(
        [{}, {"p": 1}, {"p": 3}, {"metric": "cosine"}, {"metric_params": {"w": np.arange(4.0)}}]
    ),
    outputs=st.sampled_from(
        [CLASSES, np.array(list("wxyz"))[CLASSES], np.c_[CLASSES, CLASSES % 2]]
    ),
    queries=st.sampled_from([QUERIES, None]),
)
def test_predictions_equal_scikit_learns(k, weights, options, outputs, queries):
    def both(name, targets):
        kinds = getattr(ours, name), namesake(name)
        return (kind(k, weights=weights, **options).fit(ROWS, targets) for kind in kinds)

    mine, theirs = both("KNeighborsClassifier", outputs)
    np.testing.assert_array_equal(mine.predict(queries), theirs.predict(queries))
    np.testing.assert_allclose(*(np.hstack(m.predict_proba(queries)) for m in (mine, theirs)))
    mine, theirs = both("KNeighborsRegressor", ROWS[:, :2] if outputs.ndim == 2 else CLASSES)
    np.testing.assert_allclose(mine.predict(queries), theirs.predict(queries))


@pytest.mark.parametrize("queries", [QUERIES, None])
@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_graphs_equal_scikit_learns(queries, mode, metric):
    rows = ROWS
    if metric == "precomputed":
        rows, queries = cdist(ROWS, ROWS), None if queries is None else cdist(queries, ROWS)
    kinds = ours.NearestNeighbors, neighbors.NearestNeighbors
    mine, theirs = (kind(radius=6, metric=metric).fit(rows) for kind in kinds)
    for method in ("kneighbors_graph", "radius_neighbors_graph"):
        graph, expected = (getattr(model, method)(queries, mode=mode) for model in (mine, theirs))
        assert type(graph) is type(expected)
        np.testing.assert_allclose(graph.toarray(), expected.toarray())


@pytest.mark.parametrize(
    ("weights", "expected"),
    [("uniform", 7 / 3), ("distance", (1 + 1 + 1) / 1.75), ("distance_squared", 1.75 / 1.3125)],
)
@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_weights(weights, expected, scale):
    model = ours.KNeighborsRegressor(3, weights=weights).fit(scale * np.c_[[1, 2, 4]], [1, 2, 4])
    assert model.predict([[0]]) == pytest.approx([expected])


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("weights", ["distance", "distance_squared", lambda d: 1 / d])
def test_exact_matches_share_the_vote(weights):
    model = ours.KNeighborsClassifier(4, weights=weights).fit([[0], [0], [1e-9], [1]], list("abcc"))
    assert model.predict_proba([[0]]).tolist() == [[0.5, 0.5, 0]]


def test_tied_votes():
    rows, classes = np.c_[[1, 2, 3, 4, 5]], list("acbbc")
    assert ours.KNeighborsClassifier().fit(rows, classes).predict([[0]]) == "b"
    assert ours.KNeighborsClassifier(tie_break="nearest").fit(rows, classes).predict([[0]]) == "c"


def test_undefined_neighbours_have_no_vote():
    model = ours.KNeighborsRegressor(3, metric="nan_euclidean")
    model.fit([[0, np.nan], [np.nan, 1], [np.nan, 2]], [7, 100, 100])
    assert model.predict([[5, np.nan]]) == 7
    with pytest.raises(ValueError, match="X row 1 has no defined distance"):
        model.predict([[1, 1], [np.nan, np.nan]])


FLAGS = np.random.default_rng(0).random((150, 24)) < 0.1 + 0.7 * (
    np.arange(24) % 4 == np.c_[CLASSES]
)
KINDS = {
    "sparse": (sparse.csr_array(FLAGS * 1.0), "cosine"),
    "bits": (nw.Bits(np.packbits(FLAGS, axis=1)), "tanimoto"),
    "sets": ([set(np.flatnonzero(row)) for row in FLAGS], "jaccard"),
    "codes": (np.where(FLAGS, "yes", "no"), "hamming"),
    "strings": (["".join("ab"[flag] for flag in row) for row in FLAGS.tolist()], "osa"),
    "table": (
        pd.DataFrame({"size": ROWS[:, 0], "tag": np.where(FLAGS[:, 0], "y", None)}).assign(
            **dict(zip("abc", ROWS.T[1:], strict=True))
        ),
        "gower",
    ),
    "learnt": (ROWS, "mahalanobis"),
    "function": (ROWS[:60], lambda u, v: abs(u - v).sum()),
}


@pytest.mark.parametrize(("data", "metric"), KINDS.values(), ids=KINDS)
def test_every_kind_of_data(data, metric):
    model = ours.KNeighborsClassifier(3, metric=metric)
    classes = CLASSES[: len(nw.Index(data, metric))]
    assert cross_val_score(model, data, classes, cv=2, error_score="raise").mean() > 0.6
    found = model.fit(data, classes).kneighbors(data[:9])
    np.testing.assert_array_equal(found, tuple(nw.knn(data[:9], data, 3, metric)))
    graph = ours.KNeighborsTransformer(n_neighbors=2, metric=metric).fit_transform(data)
    np.testing.assert_array_equal(graph.indices[:27], found[1].ravel())


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_the_weather_table_votes_yes(frame):
    """Quinlan (1986), table 1."""
    words = {
        "outlook": ("ssorrrossrsoor", "sunny overcast rain"),
        "temperature": ("hhhmcccmcmmmhm", "hot mild cool"),
        "humidity": ("hhhhnnnhnnnhnh", "high normal"),
        "wind": ("wswwwsswwwssws", "weak strong"),
        "play": ("nnyyynynyyyyyn", "no yes"),
    }
    table = {
        name: [{word[0]: word for word in levels.split()}[letter] for letter in letters]
        for name, (letters, levels) in words.items()
    }
    play, kinds = table.pop("play"), {key: words[key][1].split() for key in list(words)[:2]}
    model = ours.KNeighborsClassifier(3, metric="gower", metric_params={"kinds": kinds})
    model = pickle.loads(pickle.dumps(model.fit(frame(table), play)))
    query = frame(dict(zip(table, (["rain"], ["hot"], ["normal"], ["weak"]), strict=True)))
    distances, rows = model.kneighbors(query)
    assert (distances.tolist(), (rows + 1).tolist()) == ([[0.125, 0.125, 0.25]], [[10, 13, 5]])
    assert model.predict(query).tolist() == ["yes"]


def test_parameters_by_column_name():
    table, params = pd.DataFrame(ROWS[:, :2], columns=["a", "b"]), {"w": {"b": 0, "a": 1}}
    model = ours.NearestNeighbors(metric_params=params).fit(table)
    np.testing.assert_array_equal(model.kneighbors()[1], nw.knn(ROWS[:, :1], k=5).indices)


def test_grid_search_in_two_processes():
    def search(kind, jobs):
        grid = {"kneighborsclassifier__n_neighbors": [1, 7], "kneighborsclassifier__p": [1, 2]}
        found = GridSearchCV(make_pipeline(StandardScaler(), kind()), grid, n_jobs=jobs, cv=3)
        return found.fit(ROWS, CLASSES).cv_results_["mean_test_score"]

    expected = search(neighbors.KNeighborsClassifier, 1)
    np.testing.assert_array_equal(search(ours.KNeighborsClassifier, 2), expected)


def test_graphs_feed_dbscan_tsne_and_outlier_factors():
    rows = np.vstack([ROWS, ROWS[:5]])  # duplicates are at a stored zero
    dbscan = cluster.DBSCAN(4.5, metric="precomputed")
    labels = make_pipeline(ours.RadiusNeighborsTransformer(radius=4.5), dbscan).fit_predict(rows)
    np.testing.assert_array_equal(labels, cluster.DBSCAN(4.5).fit_predict(rows))
    assert labels.max() > 0

    graph = ours.KNeighborsTransformer(n_neighbors=20).fit_transform(ROWS)
    factors = neighbors.LocalOutlierFactor(metric="precomputed").fit(graph).negative_outlier_factor_
    expected = neighbors.LocalOutlierFactor().fit(ROWS).negative_outlier_factor_
    np.testing.assert_allclose(factors, expected)

    tsne = TSNE(metric="precomputed", init="random", perplexity=6, max_iter=300, random_state=0)
    assert trustworthiness(ROWS, tsne.fit_transform(graph)) > 0.9


@pytest.mark.parametrize("tol", [0, 1e-4, 0.05])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_kmeans_equals_scikit_learns(tol, form):
    kinds, rows = (ours.KMeans, cluster.KMeans), form(ROWS)
    mine, theirs = (kind(6, init=ROWS[:6], tol=tol).fit(rows) for kind in kinds)
    for attribute in ("cluster_centers_", "labels_", "inertia_", "n_iter_"):
        np.testing.assert_allclose(getattr(mine, attribute), getattr(theirs, attribute))
    for method in ("predict", "transform", "score"):
        np.testing.assert_allclose(getattr(mine, method)(QUERIES), getattr(theirs, method)(QUERIES))


def test_kmeans_far_from_the_origin():
    rows = (1e5 + np.c_[[0, 1, 10, 11]]).astype("f")
    model = ours.KMeans(2).fit(rows)
    assert model.predict(rows).tolist() == model.labels_.tolist() and model.inertia_ == 1


def test_kmeans_starts():
    def drawn(X, k, random_state):
        return X[random_state.permutation(len(X))[:k]]

    rows = load_iris().data
    for init in ("random", drawn):
        assert ours.KMeans(3, init=init, random_state=0).fit(rows).inertia_ < 79
    with pytest.warns(RuntimeWarning, match="n_init"):
        ours.KMeans(3, init=rows[:3], n_init=2).fit(rows)
    with pytest.warns(ConvergenceWarning):
        ours.KMeans(3).fit(np.ones((5, 2)))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ours.KNeighborsClassifier(weights="squared"), "weights must be one of"),
        (ours.KNeighborsClassifier(tie_break="closest"), "tie_break must be one of"),
        (ours.KNeighborsClassifier(0), "n_neighbors > 0"),
        (ours.KNeighborsClassifier(151), "n_samples_fit = 150"),
        (ours.KNeighborsClassifier(metric="cosin"), "Did you mean 'cosine'"),
        (ours.KNeighborsRegressor(weights=np.zeros_like), "zero weights"),
        (ours.KNeighborsRegressor(weights="distance", metric="dot"), "negative distances"),
        (ours.KMeans(algorithm="full"), "algorithm"),
    ],
)
def test_bad_settings(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(ROWS, CLASSES).predict(QUERIES)


def answer(model, queries):
    if hasattr(model, "predict"):
        return model.predict(queries)
    graph = model.transform if hasattr(model, "transform") else model.kneighbors_graph
    return graph(queries).toarray()


def test_stored_estimators_still_open():
    """The file holds (rows, classes, queries, one fitted estimator of each kind)."""
    rows, classes, queries, models = pickle.loads(STORED.read_bytes())
    assert sorted(type(model).__name__ for model in models) == ours.__all__
    for model in models:
        expected = answer(clone(model).fit(rows, classes), queries)
        np.testing.assert_allclose(answer(model, queries), expected)
        assert b"sklearn._" not in pickle.dumps(model)


def test_importing_nearwise_does_not_load_scikit_learn(run_python):
    assert run_python("import sys, nearwise; print('sklearn' in sys.modules)") == "False"


def test_what_scikit_learn_also_takes():
    rows = np.random.default_rng(0).random((30, 3))
    fitted, expected = (
        ours.NearestNeighbors().fit(rows),
        neighbors.kneighbors_graph(rows, 3).toarray(),
    )
    assert (neighbors.kneighbors_graph(fitted, 3).toarray() == expected).all()
    assert (
        ours.NearestNeighbors().fit(fitted).kneighbors_graph(None, 3).toarray() == expected
    ).all()
    assert ours.NearestNeighbors().fit(sparse.dok_array(rows)).n_features_in_ == 3
    by_covariance = ours.NearestNeighbors(metric="mahalanobis", metric_params={"V": np.cov(rows.T)})
    assert (by_covariance.fit(rows).kneighbors()[1] == nw.knn(rows, None, 5, "mah").indices).all()
    assert ours.KNeighborsRegressor().fit(rows, np.float32(rows[:, 0])).predict(rows).dtype == "f"
    model = ours.KMeans(2, random_state=0).fit(rows, sample_weight=2.0)
    assert model.inertia_ == pytest.approx(-2 * model.score(rows))
    with pytest.raises(ValueError, match="float64 cannot hold"):
        ours.KMeans(2).fit(pd.DataFrame({"t": 17 * 10**17 + np.array([0, 1, 100, 101]), "x": 0.0}))
