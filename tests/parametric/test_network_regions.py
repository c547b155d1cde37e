"""The default network: its cost, its search in two steps, and its report on held-out rows."""

import copy

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

from embedkit import TSNE, ParametricTSNE, load, metrics
from embedkit.affinity import Affinities
from embedkit.core.kernels import tensors_only
from embedkit.core.modelfile import ModelFileError
from embedkit.forces import Repulsion
from embedkit.optimize import Divergence
from embedkit.strategies.parametric.networks import Architecture
from embedkit.strategies.parametric.networks.problem import Problem
from embedkit.strategies.parametric.networks.regions.choice import (
    Choice,
    RegionCost,
    expected_cost,
    prototype_gradient,
)
from embedkit.strategies.parametric.networks.regions.network import RegionNetwork
from embedkit.strategies.parametric.networks.regions.patches import PROBES, Regions
from embedkit.strategies.parametric.networks.training import Stage, TrainingLog

DIGITS = load_digits().data.astype(np.float32)


class Untrained:
    """A region network on a standard map of Gaussian rows, and the exact cost of each row in each region."""

    def __init__(self, dof=1.0, n_regions=40, n_neighbors=24):
        self.generator, X = (
            torch.Generator().manual_seed(0),
            np.float32(np.random.default_rng(0).normal(size=(600, 8))),
        )
        affinities, self.inputs = Affinities(X), torch.tensor((X - X.mean(axis=0)) / X.std())
        Y = TSNE(dof=dof).fit_transform(affinities)
        problem = Problem(self.inputs, Divergence(affinities.graph, Repulsion(dof=dof)), torch.tensor(Y))
        examples = problem.examples(n_neighbors, self.generator)
        self.network = network = RegionNetwork(Architecture("regions", 2, (64,)), 8, self.inputs.device)
        network.initialize(self.inputs, self.generator)
        network.regions, homes = Regions.cut(examples.inputs, examples.targets, n_regions, self.generator)
        cost = RegionCost.of(network.regions, examples, 1.0, dof)
        self.choice = Choice(network.encode, network.regions, examples, homes, cost)

        P = affinities.joint().toarray()
        p = 0.9 * P / P.sum(axis=1, keepdims=True) + 0.1 * np.eye(len(P))
        w = (1 + cdist(Y, network.regions.centres.detach(), "sqeuclidean") / dof) ** -dof
        self.exact = -p @ np.log(w / w.sum(axis=0).clip(min=1))

    def exact_cost(self):
        chosen = cdist(self.network.encode(self.inputs).detach(), self.network.regions.prototypes).argmin(1)
        return self.exact[np.arange(len(chosen)), chosen].mean()


@pytest.mark.parametrize("dof", [1.0, 0.6])
def test_the_cost_of_a_region_is_the_rows_kl_there(dof):
    start = Untrained(dof, n_regions=150, n_neighbors=500)
    costs = start.choice.cost(torch.arange(150).expand(600, -1)).numpy()
    np.testing.assert_allclose(costs, start.exact, atol=0.05)


def test_the_cost_falls_through_the_weights_of_the_mlp_alone():
    start = Untrained()
    regions = start.network.regions
    before, frozen = start.exact_cost(), copy.deepcopy(regions.state_dict())
    stage = Stage(60, 64, 0.015, start.generator, TrainingLog(None, None))
    costs = list(start.choice.descend(stage, list(start.network.bend.parameters()), n_fixed=len(regions)))
    assert costs[-1] < costs[0]
    assert all(torch.equal(value, frozen[name]) for name, value in regions.state_dict().items())
    lowest = start.exact.min(axis=1).mean()
    assert start.exact_cost() - lowest < 0.5 * (before - lowest)


def test_the_gradients_are_those_of_the_expected_cost():
    generator = torch.Generator().manual_seed(0)
    prototypes = torch.randn((12, 5), generator=generator, requires_grad=True)
    codes, costs = torch.randn((30, 5), generator=generator), torch.rand((30, 4), generator=generator)
    candidates = torch.rand((30, 11), generator=generator).argsort(dim=1)[:, :4]
    scores = -(prototypes[candidates] - codes[:, None]).square().sum(dim=2) / 2
    chances = scores.softmax(dim=1)
    (chances * (costs + 0.2 * chances.log())).sum().backward()
    expected, slopes = expected_cost(scores.detach(), costs)
    torch.testing.assert_close(expected, (chances * costs).sum(dim=1))
    torch.testing.assert_close(
        prototype_gradient(prototypes.detach(), candidates, codes, slopes), prototypes.grad
    )


@pytest.fixture(scope="module")
def large(clusters):
    """A network with so many regions that it searches them in two steps."""
    net = ParametricTSNE(n_regions=2500, hidden=(16,), epochs=2).fit(clusters.draw(5000)[0])
    assert len(net.module_.network.regions.groups) > 5 * PROBES
    return net


def test_two_steps_nearly_always_find_the_nearest_prototype(clusters, large):
    with torch.no_grad():
        network = large.module_.network
        codes = network.encode(large.module_.prepare(torch.tensor(clusters.draw(500, 1)[0])))
    regions = network.regions
    assert sorted(regions.cells().order.tolist()) == list(range(len(regions)))
    chosen = regions.nearest(codes, 1)[:, 0]
    assert np.mean(chosen.numpy() == cdist(codes, regions.prototypes).argmin(axis=1)) > 0.99
    with tensors_only():
        assert torch.equal(regions.nearest(codes, 1)[:, 0], chosen)


def test_two_steps_give_one_place_alone_in_a_batch_saved_and_exported(clusters, large, tmp_path):
    rng = np.random.default_rng(0)
    rows = np.vstack([clusters.draw(150, 1)[0], rng.normal(0, 6, (150, 12)).astype(np.float32)])
    together = large.transform(rows)
    np.testing.assert_array_equal(np.vstack([large.transform(row[None]) for row in rows]), together)
    large.save(tmp_path / "net.npz")
    np.testing.assert_array_equal(load(tmp_path / "net.npz").transform(rows), together)
    np.testing.assert_allclose(large.module_(torch.tensor(rows)).detach(), together, atol=1e-3)
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    large.to_onnx(tmp_path / "net.onnx")
    session = runtime.InferenceSession(tmp_path / "net.onnx")
    for n in (1, 300):
        np.testing.assert_allclose(session.run(["Y"], {"X": rows[:n]})[0], together[:n], atol=1e-3)


def test_new_regions_join_the_groups_and_leave_the_old_rows(clusters, large):
    new, later = (clusters.draw(300, seed, kinds=[4])[0] for seed in (1, 2))
    grown = copy.deepcopy(large).partial_fit(new)
    np.testing.assert_array_equal(grown.transform(clusters.draw(5000)[0]), large.embedding_)
    placed = grown.transform(later)
    assert (
        cdist(placed, grown.transform(new)).min(axis=1) < cdist(placed, large.embedding_).min(axis=1)
    ).all()


@pytest.mark.parametrize("wrong", [-1, 2500])
def test_a_file_whose_groups_name_missing_regions_is_refused(large, tmp_path, wrong):
    broken = copy.deepcopy(large)
    broken.module_.network.regions.groups[3, 0] = wrong
    broken.save(tmp_path / "net.npz")
    with pytest.raises(ModelFileError, match="do not agree"):
        load(tmp_path / "net.npz")


@pytest.mark.parametrize("network", ["regions", "smooth"])
def test_the_held_out_report_foretells_new_rows(network, tmp_path):
    rows = np.random.default_rng(0).normal(size=(7000, 6))
    X, new = rows[:6000], rows[6000:]
    net = ParametricTSNE(network=network, hidden=(32,), epochs=4, kl_epochs=2).fit(X)
    report = net.held_out_
    assert (report.n_rows, report.n_neighbors) == (300, 30)
    for model, reported in ((net, report.network), (TSNE().fit(X), report.insertion)):
        kept = metrics.neighbor_recall(new, model.transform(new), k=30, reference=(X, model.embedding_))
        assert reported == pytest.approx(kept, abs=0.025)
    net.save(tmp_path / "net.npz")
    assert load(tmp_path / "net.npz").held_out_ == report


def test_the_report_does_not_depend_on_the_units_of_a_given_map():
    Y = TSNE().fit_transform(DIGITS[:600])
    plain, scaled = (
        ParametricTSNE().fit(DIGITS[:600], embedding=given).held_out_ for given in (Y, Y * 50 + 900)
    )
    assert (scaled.network, scaled.insertion) == pytest.approx((plain.network, plain.insertion), abs=0.02)
    assert plain.network > 0.9 * plain.insertion > 0.5


def test_too_few_rows_hold_none_out(clusters, quick):
    assert quick().fit(clusters.draw(99)[0]).held_out_ is None
