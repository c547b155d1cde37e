from functools import partial

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.estimator_checks import check_estimator
from torch import nn

from embedkit import TSNE, ParametricTSNE
from embedkit.affinity import Affinities
from embedkit.core.kernels import tensors_only
from embedkit.strategies.parametric.networks.codebook import kmeans, nearest
from embedkit.strategies.parametric.networks.problem import draw_neighbors
from embedkit.strategies.parametric.networks.smooth.training import edge_slope


def exact_kl(P, Y, dof=1.0):
    P, Y = torch.as_tensor(P, dtype=torch.float64), torch.as_tensor(Y).double()
    w = (1 + (Y[:, None] - Y).square().sum(dim=2) / dof) ** -dof
    return (torch.xlogy(P, P) - P * (w / (w.sum() - len(Y))).log()).sum()


def kept(X, Y, X_new, Y_new, k=15):
    true, near = (
        NearestNeighbors(n_neighbors=k).fit(A).kneighbors(B)[1] for A, B in ((X, X_new), (Y, Y_new))
    )
    return (true[:, :, None] == near[:, None]).sum() / true.size


def own_module():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(
            nn.Linear(12, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.02), nn.Linear(32, 2)
        )


def test_new_rows_keep_about_as_many_neighbours_as_on_a_frozen_map(net, clusters):
    (X, labels), (new, new_labels) = clusters.draw(1200), clusters.draw(300, 1)
    tsne = TSNE().fit(X)
    assert clusters.accuracy(net.embedding_, labels, net.transform(new), new_labels) == 1
    assert kept(X, net.embedding_, new, net.transform(new)) > 0.9 * kept(
        X, tsne.embedding_, new, tsne.transform(new)
    )


@pytest.mark.parametrize(
    "settings",
    [{}, {"dof": 0.5}, {"n_components": 3}, {"network": "smooth", "hidden": (32, 32), "batch_size": 100}],
    ids=str,
)
def test_the_kl_stage_lowers_the_exact_kl(settings):
    X = np.random.default_rng(0).normal(size=(600, 8))
    P, dof = Affinities(X).joint().toarray(), settings.get("dof", 1.0)
    before = ParametricTSNE(n_regions=30, epochs=10, kl_epochs=0, **settings).fit(X)
    after = ParametricTSNE(n_regions=30, epochs=10, kl_epochs=30, **settings).fit(X)
    assert exact_kl(P, after.embedding_, dof) < 0.995 * exact_kl(P, before.embedding_, dof)
    assert after.kl_divergence_ == pytest.approx(float(exact_kl(P, after.embedding_, dof)), abs=1e-3)
    assert after.n_iter_ - before.n_iter_ == len(after.history_["kl"]) == 30
    assert all(losses[-1] < losses[0] for losses in after.history_.values())


@pytest.mark.parametrize("dof", [1.0, 0.6])
def test_sampled_edges_give_the_gradient_of_the_whole_kl(clusters, dof):
    n, generator = 40, torch.Generator().manual_seed(0)
    affinities = Affinities(clusters.draw(n)[0], 8)
    graph, Y = affinities.graph, torch.randn((n, 2), generator=generator, requires_grad=True)
    exact_kl(graph.to_scipy().toarray() / n, Y, dof).backward()
    total, points = torch.zeros(n, 2), Y.detach()
    for partners in draw_neighbors(graph, 400, generator).T:
        slope = edge_slope(graph.row_sums(graph.weights), dof, torch.cat([points, points[partners]]))
        total += slope[:n].index_add(0, partners, slope[n:]) / 400
    np.testing.assert_allclose(total, Y.grad * n / 4, atol=3e-3)


@pytest.mark.parametrize("batch_size", [100, 512])
def test_training_from_scratch_separates_clusters(clusters, batch_size):
    X, labels = clusters.draw(400)
    settings = {"hidden": (64, 64), "epochs": batch_size // 4, "batch_size": batch_size}
    net = ParametricTSNE(network="smooth", init="random", **settings).fit(X)
    assert list(net.history_) == ["kl"]
    assert clusters.accuracy(net.embedding_, labels) == 1
    assert net.kl_divergence_ < 0.7


def test_init_changes_the_start_and_not_the_architecture(clusters, quick):
    X, labels = clusters.draw(200)
    usual, random = quick().fit(X), quick(init="random").fit(X)
    assert type(random.module_.network) is type(usual.module_.network)
    assert np.abs(random.embedding_ - usual.embedding_).mean() > 1
    assert clusters.accuracy(random.embedding_, labels) == 1


def test_the_smooth_network_is_continuous(clusters, quick):
    X = clusters.draw(200)[0]
    net = quick(network="smooth", hidden=(32,), epochs=20).fit(X)
    path = net.transform(np.linspace(X[0], X[1], 2000))
    assert np.linalg.norm(np.diff(path, axis=0), axis=1).max() < 0.01 * np.linalg.norm(path[0] - path[-1])


def test_a_custom_module_is_copied_and_trains_repeatably(clusters, quick):
    (X, labels), module = clusters.draw(200), own_module()
    weights, state = module[0].weight.detach().clone(), torch.get_rng_state()
    with torch.no_grad():
        first, second = (quick(module=module, epochs=30).fit(X) for _ in range(2))
    assert torch.equal(module[0].weight, weights) and torch.equal(torch.get_rng_state(), state)
    assert not torch.equal(first.module_.network.body[0].weight, weights)
    np.testing.assert_array_equal(first.embedding_, second.embedding_)
    assert clusters.accuracy(first.embedding_, labels) == 1


@pytest.mark.parametrize("network", ["regions", "smooth"])
def test_a_network_fitted_to_a_map_stays_in_its_frame(clusters, network):
    X = clusters.draw(400)[0]
    Y = TSNE().fit_transform(X) * 60 + [5000, -300]
    net = ParametricTSNE(network=network, hidden=(64, 64)).fit(X, embedding=Y)
    assert np.median(np.linalg.norm(net.embedding_ - Y, axis=1)) < 0.05 * Y.std(axis=0).mean()


def test_a_map_of_other_rows_is_refused(clusters, net):
    X = clusters.draw(1200)[0]
    with pytest.raises(ValueError, match="do not correspond"):
        ParametricTSNE().fit(X, embedding=np.random.default_rng(0).permutation(net.embedding_))
    with pytest.raises(ValueError, match="1200 rows"):
        ParametricTSNE().fit(X, embedding=net.embedding_[:-1])


@pytest.mark.parametrize("n_components", [1, 5])
def test_any_number_of_components(clusters, quick, n_components):
    X, labels = clusters.draw(150)
    Y = quick(n_components=n_components).fit_transform(X)
    assert Y.shape == (150, n_components) and clusters.accuracy(Y, labels) > 0.98


@pytest.mark.parametrize(("network", "n_epochs"), [("regions", 3), ("smooth", 6)])
def test_the_callback_sees_every_epoch_and_can_stop(clusters, quick, capsys, network, n_epochs):
    X, seen, quick = clusters.draw(150)[0], [], partial(quick, network=network, hidden=(16,))
    net = quick(callback=lambda p: seen.append((p.step, p.n_steps, p.embedding, p.kl)), verbose=1).fit(X)
    assert [entry[:2] for entry in seen] == [(step, n_epochs) for step in range(1, n_epochs + 1)]
    np.testing.assert_allclose(seen[-1][2], net.embedding_, atol=1e-4)
    assert seen[-1][3] == pytest.approx(net.kl_divergence_, abs=1e-4)
    assert "KL" in capsys.readouterr().err
    stopped = quick(callback=lambda progress: progress.step == 2).fit(X)
    assert stopped.n_iter_ == 2 and np.isfinite(stopped.transform(X)).all()


@pytest.mark.parametrize("settings", [{}, {"network": "smooth", "hidden": (32,)}], ids=str)
def test_the_same_seed_gives_the_same_network_on_any_threads(clusters, quick, settings):
    X = clusters.draw(700)[0]
    found = torch.get_rng_state(), torch.get_num_threads()
    one, two = (quick(n_jobs=n_jobs, batch_size=512, **settings).fit_transform(X) for n_jobs in (1, 2))
    np.testing.assert_array_equal(one, two)
    assert torch.equal(torch.get_rng_state(), found[0]) and torch.get_num_threads() == found[1]


@pytest.mark.parametrize("settings", [{}, {"network": "smooth", "hidden": (32,), "batch_size": 64}], ids=str)
def test_the_tensor_path_names_every_device(clusters, quick, settings):
    (X, labels), new = clusters.draw(160), clusters.draw(40, 1, kinds=[4])[0]
    with tensors_only(), torch.device("meta"):
        net = quick(epochs=10, **settings).fit(X)
        novelty = net.place(new).novelty
        net.partial_fit(new)
    assert clusters.accuracy(net.embedding_, labels) > 0.98
    assert novelty.min() > 0.99 and net.shift_.n_added == 40


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("network", ["regions", "smooth"])
def test_training_on_a_gpu(clusters, network, tmp_path):
    from embedkit import load

    X, labels = clusters.draw(1200)
    first, second = (ParametricTSNE(network=network, device="cuda").fit(X) for _ in range(2))
    np.testing.assert_array_equal(first.embedding_, second.embedding_)
    assert clusters.accuracy(first.embedding_, labels) == 1
    first.save(tmp_path / "net.npz")
    np.testing.assert_allclose(load(tmp_path / "net.npz").transform(X), first.embedding_, atol=1e-2)
    assert first.partial_fit(clusters.draw(100, 1, kinds=[4])[0]).shift_.n_added == 100


@pytest.mark.parametrize(("count", "width", "offset"), [(1, 1, 0), (17, 3, 0), (200, 50, 0), (100, 2, 1e4)])
def test_both_searches_find_the_truly_nearest_prototype(count, width, offset):
    rng = np.random.default_rng(count)
    points, prototypes = (torch.tensor(rng.normal(offset, 1, (n, width))).float() for n in (101, count))
    truth = (points[:, None].double() - prototypes).square().sum(dim=2).min(dim=1)
    with tensors_only():
        by_tensors = nearest(points, prototypes)
    for indices, squared in (by_tensors, nearest(points, prototypes)):
        assert torch.equal(indices, truth.indices)
        np.testing.assert_allclose(squared, truth.values, rtol=1e-5)


def test_kmeans_gives_a_tiny_cluster_a_centre():
    generator = torch.Generator().manual_seed(0)
    points = torch.randn((1000, 2), generator=generator)
    points[:3] += 100
    centres, groups = kmeans(points, 40, generator)
    assert (centres[groups] - points).norm(dim=1).max() < 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network": "deep"}, "network must be one of"),
        ({"network": nn.Identity()}, "module="),
        ({"init": "pca"}, "init must be one of"),
        ({"module": "mlp"}, "torch.nn.Module"),
        ({"module": nn.Linear(5, 2)}, r"\(rows, 12\)"),
        ({"module": nn.Linear(12, 3)}, r"gave \(2, 3\)"),
        ({"module": nn.Linear(12, 2).requires_grad_(False)}, "no parameters"),
        ({"hidden": 64}, "hidden must be"),
        ({"epochs": 0}, "epochs must be"),
        ({"learning_rate": 200}, "learning_rate must be"),
        ({"metric": "precomputed"}, "needs features"),
        ({"perplexity": 500}, "perplexity"),
    ],
)
def test_bad_settings_say_what_would_work(clusters, settings, message):
    with pytest.raises(ValueError, match=message):
        ParametricTSNE(**settings).fit(clusters.draw(100)[0])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_conventions(quick):
    check_estimator(quick(perplexity=2, epochs=1, kl_epochs=1, hidden=(8,)))
