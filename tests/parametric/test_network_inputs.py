import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import sklearn
import torch
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import KNeighborsClassifier

from embedkit import TSNE, ParametricTSNE, metrics
from embedkit.affinity import Affinities
from embedkit.strategies.parametric.map_neighbors import MapNeighbors


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


FORMS = {
    "integers": lambda X: X.astype(np.int64),
    "float16": lambda X: X.astype(np.float16),
    "lists": np.ndarray.tolist,
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "read-only": read_only,
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "tensor with gradients": lambda X: torch.tensor(X, requires_grad=True),
    "bfloat16": lambda X: torch.tensor(X).bfloat16(),
    "sparse": scipy.sparse.csr_matrix,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_rows(clusters, net, quick, form):
    X, labels = clusters.draw(100)
    X = np.round(X)
    given = FORMS[form](X)
    Y = net.transform(given)
    assert isinstance(Y, torch.Tensor if isinstance(given, torch.Tensor) else np.ndarray)
    np.testing.assert_array_equal(Y, net.transform(X))
    np.testing.assert_array_equal(next(net.stream([given])), Y)
    assert clusters.accuracy(np.asarray(quick().fit_transform(given)), labels) == 1


CHANGES = {
    "tiny": lambda X: X * np.float32(1e-30),
    "huge": lambda X: X * np.float32(1e30),
    "offset": lambda X: X.astype(np.float64) + 1e9,
    "constant columns": lambda X: np.column_stack([X, np.ones((len(X), 3))]),
    "one wild row": lambda X: np.vstack([X[:-1], X[-1] * 1e6]),
    "wide": lambda X: X @ np.linalg.qr(np.random.default_rng(0).normal(size=(300, 12)))[0].T,
    "wide and sparse": lambda X: scipy.sparse.hstack([X, scipy.sparse.csr_array((len(X), 3000))]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_harmless_changes_leave_the_quality(clusters, quick, change):
    X, labels = clusters.draw(200)
    plain, changed = quick().fit(X), quick().fit(CHANGES[change](X))
    assert clusters.accuracy(changed.embedding_[:-1], labels[:-1]) == 1
    assert changed.kl_divergence_ < 1.25 * plain.kl_divergence_
    novelty = changed.place(CHANGES[change](clusters.draw(200, 1)[0])).novelty
    assert 0.35 < novelty.mean() < 0.65


def test_clusters_very_far_apart_keep_their_insides(clusters, quick):
    X, labels = clusters.draw(400)
    apart = X + 1000 * clusters.centres[labels]
    assert quick().fit(apart).kl_divergence_ < 1.15 * quick().fit(X).kl_divergence_


@pytest.mark.parametrize("network", ["regions", "smooth"])
@pytest.mark.parametrize(
    "X",
    [np.ones((60, 3)), np.tile(np.eye(4), (100, 1)), np.arange(60.0)[:, None], np.eye(2)],
    ids=["all equal", "four distinct", "one feature", "two rows"],
)
def test_degenerate_rows_give_a_finite_map(quick, X, network):
    net = quick(network=network, hidden=(8,), perplexity=min(10, len(X) - 1)).fit(X)
    placed = net.place(np.vstack([X[:1], X[:1] + 1000]))
    assert np.isfinite(net.embedding_).all() and np.isfinite(placed.embedding).all()
    assert placed.novelty[1] > 0.99 > placed.novelty[0]
    assert np.isfinite(net.partial_fit(np.tile(X[:1] + 1000, (20, 1))).transform(X)).all()


@pytest.mark.parametrize("metric", ["cosine", "correlation", "manhattan"])
def test_other_metrics(clusters, quick, metric):
    X, labels = clusters.draw(150)
    X[-1] = 0
    net = quick(metric=metric).fit(X)
    assert np.isfinite(net.embedding_).all() and clusters.accuracy(net.embedding_[:-1], labels[:-1]) > 0.98
    np.testing.assert_allclose(net.transform(scipy.sparse.csr_array(X)), net.embedding_, atol=1e-4)
    if metric != "manhattan":
        np.testing.assert_allclose(net.transform(X * 8), net.embedding_, atol=1e-4)


UNITS = np.logspace(-3, 3, 12)


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        ("seuclidean", None),
        ("mahalanobis", None),
        ("canberra", None),
        ("minkowski", {"p": 1, "w": 1 / UNITS}),
    ],
)
def test_the_network_weighs_columns_as_the_metric_does(clusters, metric, params):
    X = (clusters.draw(600)[0] + 30) * UNITS
    net = ParametricTSNE(metric=metric, metric_params=params).fit(X)
    assert net.held_out_.network > 0.9 * net.held_out_.insertion
    with torch.no_grad():
        np.testing.assert_allclose(net.module_(torch.tensor(X)), net.embedding_, atol=1e-2)
    assert (
        net.partial_fit((clusters.draw(200, 1, kinds=(0, 1, 2, 3, 4))[0] + 30) * UNITS).shift_.n_added == 40
    )


def test_a_tight_cluster_keeps_its_inside():
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(10, 1, size=(1600, 6)), rng.normal(0, 0.01, size=(400, 6))]
    new = rng.normal(0, 0.01, size=(200, 6))
    network, insertion = (
        metrics.neighbor_recall(new, model.transform(new), k=30, reference=(X, model.embedding_))
        for model in (ParametricTSNE().fit(X), TSNE().fit(X))
    )
    assert network > 0.9 * insertion


@pytest.mark.parametrize(("n", "width"), [(3, 2), (500, 1), (500, 2), (500, 3)])
def test_neighbours_on_the_map_are_exact(n, width):
    rng = np.random.default_rng(0)
    points, queries = (np.float32(rng.normal(0, size, (n, width)).round(1)) for size in (1, 3))
    found, distances = MapNeighbors(points).query(queries, min(n, 5)), cdist(queries, points)
    np.testing.assert_allclose(np.take_along_axis(distances, found, 1), np.sort(distances)[:, :5])
    assert np.diff(np.sort(found)).all()


def test_bad_rows_are_named(clusters, net):
    X = clusters.draw(100)[0]
    X[7, 3] = np.nan
    for call in (ParametricTSNE().fit, net.transform, net.place, net.partial_fit):
        with pytest.raises(ValueError, match="row 7, column 3"):
            call(X)
    with pytest.raises(ValueError, match=r"has 11 features.*expecting 12"):
        net.transform(X[:5, 1:])
    with pytest.raises(ValueError, match="at least 2 rows"):
        ParametricTSNE().fit(X[:1])
    with pytest.raises(NotFittedError):
        ParametricTSNE().stream([])


def test_a_row_has_one_place_even_on_the_border_of_two_regions(clusters, net):
    X = clusters.draw(1200)[0]
    low, high = X[0::4].astype(np.float64), X[1::4].astype(np.float64)
    start = net.transform(low)
    for _ in range(30):  # bisect to the jump between two clusters
        middle = (low + high) / 2
        near = np.linalg.norm(net.transform(middle) - start, axis=1, keepdims=True) < 15
        low, high = np.where(near, middle, low), np.where(near, high, middle)
    rows = np.vstack([low, high])
    together = net.place(rows)
    np.testing.assert_array_equal(np.vstack([net.transform(row[None]) for row in rows]), together.embedding)
    np.testing.assert_array_equal(net.place(rows[::-1]).novelty[::-1], together.novelty)


def test_training_rows_stay_and_near_copies_land_beside_them(clusters, net):
    X, before = clusters.draw(1200)[0], net.embedding_.copy()
    np.testing.assert_array_equal(net.transform(X), before)
    assert np.abs(net.transform(X + 1e-5) - before).max() < 0.01
    np.testing.assert_array_equal(net.embedding_, before)


@pytest.mark.parametrize("factor", [10, 1e30])
def test_a_far_row_is_finite_and_novel(clusters, net, factor):
    placed = net.place(clusters.draw(20)[0] * np.float32(factor))
    assert np.isfinite(placed.embedding).all() and placed.novelty.min() > 0.999


@pytest.mark.parametrize("form", [np.asarray, torch.tensor])
def test_the_nearest_training_rows_on_the_map_vote_on_labels(clusters, net, form):
    new, labels = clusters.draw(80, 1)[0], np.random.default_rng(0).integers(2, size=1200)
    placed = net.place(form(new))
    voter = KNeighborsClassifier(5).fit(net.embedding_, labels)
    predicted, confidence = placed.transfer(labels)
    np.testing.assert_array_equal(predicted, voter.predict(net.transform(new)))
    np.testing.assert_allclose(confidence, voter.predict_proba(net.transform(new)).max(axis=1), atol=1e-6)
    lazy = net.place(pytest.importorskip("dask.array").from_array(new, chunks=30))
    np.testing.assert_array_equal(lazy.transfer(labels)[0].compute(), predicted)


def test_affinities_stand_in_for_the_rows(clusters, quick):
    frame = pd.DataFrame(clusters.draw(100)[0], columns=list("abcdefghijkl"))
    settings = {"scale": True, "metric": "minkowski", "metric_params": {"p": 1}}
    direct, reused = quick(**settings).fit(frame), quick().fit(Affinities(frame, 10, **settings))
    np.testing.assert_array_equal(reused.transform(frame.iloc[:, ::-1]), direct.embedding_)
    assert not np.array_equal(quick(scale=True, metric="minkowski").fit_transform(frame), direct.embedding_)
    for featureless in (
        Affinities.from_graph(np.ones((9, 9))),
        Affinities(1 - np.eye(9), 2, metric="precomputed"),
    ):
        with pytest.raises(ValueError, match="needs features"):
            quick().fit(featureless)


@pytest.mark.parametrize("network", ["regions", "smooth"])
def test_global_settings_of_torch_and_scikit_learn_change_nothing(clusters, quick, network):
    X, new = clusters.draw(100)[0], clusters.draw(40, 1, kinds=[4])[0]
    X, new = (np.tile(rows, 12) for rows in (X, new))  # wide enough for the network to fit axes

    def learn():
        net = quick(network=network, hidden=(8,)).fit(X)
        with torch.inference_mode():
            net = pickle.loads(pickle.dumps(net))
        before = net.transform(new)
        return before, net.partial_fit(new).place(new).embedding, next(net.stream([new]))

    expected = learn()
    torch.set_default_dtype(torch.float64)
    try:
        with sklearn.config_context(transform_output="pandas"):
            found = learn()
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(found, expected)


def test_zero_rows(net):
    assert net.transform(np.empty((0, 12))).shape == net.transform([]).shape == (0, 2)
    assert net.place(np.empty((0, 12))).novelty.shape == (0,)


def test_columns_are_matched_by_name(clusters, quick):
    frame = pd.DataFrame(clusters.draw(100)[0], columns=list("abcdefghijkl"))
    net = quick().fit(frame)
    np.testing.assert_array_equal(net.transform(frame.iloc[:, ::-1].assign(note="x")), net.embedding_)
    with pytest.raises(ValueError, match="'c'"):
        net.transform(frame.drop(columns="c"))


def test_the_module_is_the_transform_even_after_a_change(clusters, net):
    X, net = clusters.draw(300, 1)[0], copy.deepcopy(net)
    before = net.transform(X)
    with torch.no_grad():
        np.testing.assert_allclose(net.module_(torch.tensor(X)), before, atol=1e-3)
        net.module_.network.regions.centres += 5
    np.testing.assert_allclose(net.transform(X), before + 5, atol=1e-3)


def test_threads_and_pickles_agree(clusters, net):
    X = clusters.draw(3000, 1)[0]
    twin = pickle.loads(pickle.dumps(net))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(
            np.vstack(list(pool.map(twin.transform, np.split(X, 10)))), net.transform(X)
        )
