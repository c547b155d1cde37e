import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.manifold
from scipy.spatial.distance import pdist, squareform
from sklearn.base import clone
from sklearn.datasets import load_digits, load_iris
from sklearn.decomposition import PCA
from sklearn.manifold import _t_sne, trustworthiness
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from embedkit import TSNE, Affinities, Phase

DIGITS = load_digits().data[:500]
IRIS = load_iris().data


def true_kl(affinities, Y):
    p, w = (
        squareform(affinities.joint().toarray().astype(float), checks=False),
        1 / (1 + pdist(Y, "sqeuclidean")),
    )
    return 2 * (p[p > 0] * np.log(p[p > 0] * 2 * w.sum() / w[p > 0])).sum()


def test_scikit_learns_checks():
    results = check_estimator(TSNE(perplexity=2, max_iter=30), on_fail=None, on_skip=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_takes_every_argument_and_has_every_attribute_of_scikit_learn():
    theirs = sklearn.manifold.TSNE(max_iter=250, method="exact")
    ours = TSNE(**theirs.get_params()).fit(IRIS)
    assert {name for name in vars(theirs.fit(IRIS)) if name.endswith("_")} <= set(vars(ours))
    assert (ours.n_iter_, ours.learning_rate_) == (250, theirs.learning_rate_)


def test_quality_equals_scikit_learns():
    affinities = Affinities(DIGITS)
    ours, theirs = TSNE().fit(DIGITS), sklearn.manifold.TSNE(random_state=0).fit_transform(DIGITS)
    assert ours.kl_divergence_ == pytest.approx(true_kl(affinities, ours.embedding_), rel=1e-3)
    assert ours.kl_divergence_ <= 1.01 * true_kl(affinities, theirs)
    assert trustworthiness(DIGITS, ours.embedding_) >= trustworthiness(DIGITS, theirs) - 0.002
    np.testing.assert_allclose(ours.embedding_.mean(axis=0), 0, atol=1e-3)


def test_a_numeric_learning_rate_takes_scikit_learns_steps():
    start = np.random.default_rng(0).normal(size=(150, 2))
    start -= start.mean(axis=0)
    P = squareform(Affinities(IRIS, n_neighbors="all").joint().toarray(), checks=False)
    theirs, _, _ = _t_sne._gradient_descent(
        _t_sne._kl_divergence, start.ravel(), 0, 8, momentum=0.5, learning_rate=20, args=[12 * P, 1, 150, 2]
    )
    theirs = theirs.reshape(150, 2)
    ours = TSNE(learning_rate=20, method="exact", init=start, callback=lambda p: p.step == 8).fit_transform(
        IRIS
    )
    np.testing.assert_allclose(ours, theirs - theirs.mean(axis=0), atol=2e-3)


@pytest.mark.parametrize(
    "settings",
    [
        *({"method": m, "n_components": d} for m in ("exact", "barnes_hut", "fft") for d in (1, 2)),
        {"method": "barnes_hut", "n_components": 3, "angle": 0.8},
        {"n_components": 5},
        {"schedule": "classic"},
        {"schedule": "fast", "learning_rate": 100},
        {"schedule": [Phase(50, 4, 0.5), Phase(150, momentum=0.9)]},
        {"init": "random", "random_state": 0},
        {"init": "spectral"},
        {"perplexity": [5, 50]},
        {"metric": "cosine"},
        {"metric": "manhattan"},
        {"dof": 0.5},
        {"exaggeration": 2},
        {"scale": True, "pca": 20},
        {"max_iter": 100},
    ],
    ids=str,
)
def test_options_give_good_maps(settings):
    Y = TSNE(**settings).fit_transform(DIGITS)
    assert Y.shape == (500, settings.get("n_components", 2))
    assert trustworthiness(DIGITS, Y) > (0.96 if Y.shape[1] == 1 or "scale" in settings else 0.98)


@pytest.mark.parametrize(("n", "perplexity"), [(3, 1), (40, 5)])
def test_fft_reports_the_true_kl_of_a_tiny_map(n, perplexity):
    model = TSNE(method="fft", perplexity=perplexity).fit(DIGITS[:n])
    truth = true_kl(Affinities(DIGITS[:n], perplexity), model.embedding_)
    assert model.kl_divergence_ == pytest.approx(truth, abs=0.01)


def test_lasting_exaggeration_tightens_the_map():
    assert np.ptp(TSNE(exaggeration=4).fit_transform(DIGITS)) < np.ptp(TSNE().fit_transform(DIGITS)) / 2


def test_scale_and_pca_match_a_pipeline():
    features = make_pipeline(StandardScaler(), PCA(10)).fit_transform(DIGITS)
    gap = Affinities(DIGITS, scale=True, pca=10).joint() - Affinities(features).joint()
    assert abs(gap).sum() < 1e-3


@pytest.mark.parametrize("schedule", ["fast", "classic"])
@pytest.mark.parametrize("max_iter", [1, 30, 251, 1200])
def test_max_iter_is_the_number_of_steps(schedule, max_iter):
    model = TSNE(schedule=schedule, max_iter=max_iter, min_grad_norm=0, n_iter_without_progress=10**6)
    assert model.fit(IRIS).n_iter_ == max_iter


def test_early_stopping():
    idle = [Phase(1000, learning_rate=1e-30)]
    stuck = TSNE(schedule=idle, init=IRIS[:, :2], n_iter_without_progress=100).fit(IRIS)
    assert (stuck.stop_reason_, stuck.n_iter_) == ("no progress", 200)
    settled = TSNE(max_iter=20_000, min_grad_norm=1e-3).fit(IRIS)
    assert settled.stop_reason_ == "small gradient"
    assert settled.n_iter_ < 2000


def test_a_callback_sees_the_map_and_can_stop_the_run():
    seen = []

    def watch(progress):
        seen.append((progress.embedding, progress.kl))
        return progress.step == 7

    model = TSNE(callback=watch).fit(np.random.default_rng(0).normal(size=(5000, 3)))
    assert (len(seen), model.n_iter_, model.stop_reason_) == (7, 7, "callback")
    assert (seen[-1][0] == model.embedding_).all()
    assert seen[-1][1] == pytest.approx(model.kl_divergence_)


def test_verbose_shows_the_kl_and_changes_nothing(capsys):
    X = np.random.default_rng(0).normal(size=(5000, 10))
    loud = TSNE(verbose=1).fit(X)
    assert f"KL={loud.kl_divergence_:.3f}" in capsys.readouterr().err
    assert (loud.embedding_ == TSNE().fit_transform(X)).all()


def test_pipeline_clone_pickle_and_set_output():
    frame = pd.DataFrame(IRIS, columns=list("abcd"), index=range(100, 250))
    pipeline = make_pipeline(StandardScaler(), TSNE()).set_output(transform="pandas")
    Y = pipeline.fit_transform(frame)
    assert list(Y.columns) == ["tsne0", "tsne1"]
    assert Y.index.equals(frame.index)
    assert clone(pipeline).fit_transform(frame).equals(Y)
    assert pickle.loads(pickle.dumps(pipeline)).transform(frame).equals(pipeline.transform(frame))


def test_seeds():
    first, again, other = (TSNE(random_state=seed, max_iter=50).fit_transform(IRIS) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()
    drawn = [TSNE(random_state=np.random.RandomState(3), max_iter=5).fit_transform(IRIS) for _ in range(2)]
    assert (drawn[0] == drawn[1]).all()
    assert (
        TSNE(init="random", max_iter=5).fit_transform(IRIS)
        != TSNE(init="random", max_iter=5).fit_transform(IRIS)
    ).any()


@pytest.mark.parametrize("method", ["exact", "barnes_hut", "fft"])
def test_a_diverged_map_is_an_error(method):
    with pytest.raises(FloatingPointError, match="learning_rate"):
        TSNE(learning_rate=1e30, method=method, max_iter=20).fit(DIGITS)


def test_thinning_does_not_blur_small_clusters(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(0, 5, (50, 200)).repeat(100, axis=0) + rng.normal(size=(5000, 200))
    affinities = Affinities(X)
    thinned = TSNE().fit(affinities).kl_divergence_
    monkeypatch.setattr("embedkit.optimize.schedules._THIN_ROWS", len(X))
    assert thinned < 1.008 * TSNE().fit(affinities).kl_divergence_
