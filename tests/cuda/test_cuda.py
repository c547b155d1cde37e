"""Every strategy on device="cuda": on a simulated GPU always, and on a real one where there is one."""

import numpy as np
import pytest
import scipy.sparse
import torch
from scipy.spatial.distance import cdist

from embedkit import TSNE, Affinities, DynamicTSNE, FrozenMap, ParametricTSNE, Phase, load, metrics

LABELS = np.arange(5000) % 6
X = (np.random.default_rng(0).normal(size=(5000, 8)) + 6 * np.eye(8)[LABELS]).astype(np.float32)
FRAMES = X[:60] + np.random.default_rng(1).normal(0, 0.2, (4, 60, 8)).astype(np.float32)


@pytest.fixture
def small_thresholds(monkeypatch):
    """Sends a thousand rows down the roads that large inputs take."""
    monkeypatch.setattr("embedkit.affinity.neighbors.inverted_file.EXACT_ROWS", 500)
    monkeypatch.setattr("embedkit.optimize.schedules._FEW_ROWS", 500)
    monkeypatch.setattr("embedkit.optimize.schedules._THIN_ROWS", 500)
    monkeypatch.setattr("embedkit.optimize.schedules.COARSE_ROWS", 800)
    monkeypatch.setattr("embedkit.forces.repulsion._ALWAYS_EXACT_ON_TENSORS", 500)


def test_affinities_match_the_cpus(gpu):
    there, here = (Affinities(X, 10, device=device) for device in ("cuda", "cpu"))
    assert there.graph.weights.is_cuda
    assert abs(there.joint() - here.joint()).sum() < 0.02


def test_standard_maps_repeat_and_match_the_cpus(gpu, small_thresholds):
    there, here = (TSNE(perplexity=15, device=device).fit(X[:900]) for device in ("cuda", "cpu"))
    assert there.kl_divergence_ == pytest.approx(here.kl_divergence_, rel=0.03)
    assert metrics.label_accuracy(there.embedding_, LABELS[:900]) > 0.99
    first, second = (TSNE(device="cuda", max_iter=12).fit_transform(X[:900]) for _ in range(2))
    assert (first == second).all()


@pytest.mark.parametrize(
    "settings",
    [
        {"n_components": 1},
        {"n_components": 3},
        {"n_components": 4},
        {"method": "barnes_hut"},
        {"method": "exact", "init": "spectral"},
        {"metric": "cosine", "init": "random", "scale": True, "pca": 7},
        {"metric": "manhattan", "init": X[:600, :2], "schedule": "classic", "verbose": 1},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_options_start_as_on_the_cpu(gpu, small_thresholds, settings):
    models = [TSNE(device=d, max_iter=6, random_state=0, **settings).fit(X[:600]) for d in ("cuda", "cpu")]
    assert models[0].kl_divergence_ == pytest.approx(models[1].kl_divergence_, rel=0.1)


def test_watching_the_kl_does_not_change_the_map(gpu, small_thresholds):
    plain, watched = (
        TSNE(device="cuda", schedule=[Phase(22)], callback=callback).fit_transform(X[:600])
        for callback in (None, lambda progress: progress.kl < 0)
    )
    assert (plain == watched).all()


def test_other_kinds_of_input(gpu):
    rows = X[:200]
    given = torch.tensor(rows, device="cuda")
    assert TSNE(max_iter=5).fit_transform(given).is_cuda
    assert not TSNE(max_iter=5, device="cuda").fit_transform(given.cpu()).is_cuda
    for data, metric in ((scipy.sparse.csr_array(rows), "euclidean"), (cdist(rows, rows), "precomputed")):
        model = TSNE(max_iter=5, metric=metric, device="cuda").fit(data)
        assert (model.transform(data[:9]) == model.embedding_[:9]).all()


@pytest.mark.parametrize("n_components", [1, 2, 3, 4])
def test_placements_match_the_cpus(gpu, n_components):
    Y = TSNE(n_components).fit_transform(X[:300])
    there, here = (FrozenMap(device=d).fit(X[:300], Y).place(X[600:700]) for d in ("cuda", "cpu"))
    assert np.median(np.linalg.norm(there.embedding - here.embedding, axis=1)) < 0.05
    np.testing.assert_allclose(there.novelty, here.novelty, atol=0.01)


@pytest.mark.parametrize("scope", ["frame", "pooled"])
def test_dynamic_maps_match_the_cpus(gpu, scope):
    scores = []
    for device in ("cuda", "cpu"):
        model = DynamicTSNE(perplexity=8, scope=scope, device=device)
        Y = np.concatenate([model.fit_transform(FRAMES[:3]), model.update(FRAMES[3])[None]])
        scores.append(metrics.preservation(FRAMES, Y))
    assert scores[0] == pytest.approx(scores[1], abs=0.02)


def test_a_network_trains_and_goes_on_learning(gpu):
    net = ParametricTSNE(device="cuda").fit(X[:200]).partial_fit(X[200:260])
    reference = net.transform(X[:200]), LABELS[:200]
    assert (
        metrics.label_accuracy(net.place(X[300:400]).embedding, LABELS[300:400], reference=reference) > 0.95
    )
    np.testing.assert_allclose(next(iter(net.stream([X[:9]]))), reference[0][:9], atol=1e-2)


def test_metrics_match_the_cpus(gpu):
    for score in (metrics.kl_divergence, metrics.neighbor_recall, metrics.trustworthiness):
        there, here = (score(X[:400], X[:400, :2], device=device) for device in ("cuda", "cpu"))
        assert there == pytest.approx(here, abs=2e-3)


@pytest.mark.parametrize(("saver", "loader"), [("cuda", "cpu"), ("cpu", "cuda")])
@pytest.mark.parametrize("estimator", [TSNE, ParametricTSNE])
def test_models_move_between_devices(gpu, estimator, saver, loader, tmp_path):
    model = estimator(device=saver).fit(X[:150])
    model.save(tmp_path / "model.npz")
    moved = load(tmp_path / "model.npz", device=loader).transform(X[150:250])
    assert np.median(np.abs(moved - model.transform(X[150:250]))) < 0.01


@pytest.mark.parametrize(
    "fit",
    [
        lambda **given: TSNE(**given).fit(X[:200]),
        lambda **given: TSNE(**given).fit(X[:900]),
        lambda **given: TSNE(3, **given).fit(X[:600]),
        lambda **given: DynamicTSNE(perplexity=8, scope="frame", **given).fit(FRAMES),
        lambda **given: DynamicTSNE(perplexity=8, scope="pooled", **given).fit(FRAMES),
    ],
)
def test_the_host_does_not_wait_at_every_step(simulated, small_thresholds, fit):
    waits = []

    def watch(_):
        waits.append(simulated.waits.total())
        return len(waits) == 22

    fit(device="cuda", callback=watch)
    assert len(waits) == 22
    assert np.count_nonzero(np.diff(waits[1:])) <= 2  # a mesh is planned every tenth step


def test_training_waits_once_an_epoch(simulated):
    waits = []
    net = ParametricTSNE(
        device="cuda", batch_size=16, callback=lambda _: waits.append(simulated.waits.total())
    )
    net.fit(X[:200])
    per_epoch = np.diff(waits)[:-1]  # the last epoch also fits the offsets
    assert np.median(per_epoch) == 1 and per_epoch.max() <= 3  # a search for candidates waits twice


def test_insertion_does_not_wait_at_every_step(simulated):
    atlas = FrozenMap(device="cuda").fit(X[:600], TSNE().fit_transform(X[:600]))
    atlas.place(X[600:700])
    simulated.waits.clear()
    atlas.place(X[700:800])
    assert simulated.waits.total() < 25


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("n_components", [2, 3])
def test_a_large_map_repeats_and_matches_the_cpus(n_components):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(40_000, 12)) + 3 * rng.normal(size=(20, 12))[np.arange(40_000) % 20]
    first, second, here = (TSNE(n_components, device=d).fit(rows) for d in ("cuda", "cuda", "cpu"))
    assert (first.embedding_ == second.embedding_).all()
    assert first.kl_divergence_ == pytest.approx(here.kl_divergence_, rel=0.02)
