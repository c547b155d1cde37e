from contextlib import nullcontext

import numpy as np
import pytest
import scipy.sparse
import torch

from embedkit import Affinities
from embedkit.core.graph import Graph
from embedkit.core.kernels import tensors_only
from embedkit.forces import Repulsion, attraction, edge_cost, exact_repulsion
from embedkit.forces.mesh import GridShape, Mesh
from embedkit.forces.repulsion.barnes_hut import tree_repulsion
from embedkit.optimize import Divergence
from embedkit.optimize.descent import advance

PATHS = pytest.mark.parametrize("path", [nullcontext, tensors_only])


def clusters(n, d, size, seed=0):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(12, d))[rng.integers(12, size=n)] + 0.15 * rng.normal(size=(n, d))
    return torch.tensor(points * size, dtype=torch.float32)


def all_pairs(queries, sources, dof):
    delta = queries.double()[:, None] - sources.double()
    u = 1 / (1 + delta.square().sum(dim=2) / dof)
    return delta, u, u**dof


def true_repulsion(queries, sources, dof=1.0):
    delta, u, w = all_pairs(queries, sources, dof)
    return ((w * u)[..., None] * delta).sum(dim=1), w.sum(dim=1)


def error(found, truth):
    return float((found - truth).norm() / truth.norm())


def textbook_kl(P, Y, dof):
    w = all_pairs(Y, Y, dof)[2] * (1 - torch.eye(len(Y)))
    return (torch.xlogy(P, P) - P * (w / w.sum() + torch.eye(len(Y))).log()).sum()


@pytest.mark.parametrize("dof", [1.0, 0.5, 3.0])
@pytest.mark.parametrize("d", [1, 2, 5])
def test_gradient_against_autograd_and_finite_differences(d, dof):
    affinities = Affinities(clusters(40, 4, 1).numpy(), 5)
    P, Y = torch.tensor(affinities.joint().toarray()).double(), clusters(40, d, 2, seed=1).double()
    objective = Divergence(affinities.graph, Repulsion("exact", dof=dof))
    gradient = objective.slope(Y, 1.0).gradient * 4 / 40
    assert objective.cost(Y) == pytest.approx(float(textbook_kl(P, Y, dof)), rel=1e-5)
    assert error(gradient, torch.func.grad(textbook_kl, argnums=1)(P, Y, dof)) < 1e-5
    direction = clusters(40, d, 1e-5, seed=2).double()
    change = (objective.cost(Y + direction) - objective.cost(Y - direction)) / 2
    assert change == pytest.approx(float((gradient * direction).sum()), rel=1e-4)
    assert error(objective.slope(Y.float(), 1.0).gradient * 4 / 40, gradient) < 1e-4


@PATHS
@pytest.mark.parametrize("seed", range(12))
def test_edge_sums_on_ragged_graphs(seed, path):
    rng = np.random.default_rng(seed)
    n, d, dof = rng.integers(1, 4 + 4 * seed), 1 + seed % 3, [1.0, 0.6][seed % 2]
    weights = torch.tensor(rng.random((n, n)) * (rng.random((n, n)) < rng.random((n, 1)) ** 3))
    graph = Graph.from_scipy(scipy.sparse.csr_array(weights.numpy()), "cpu")
    points = clusters(n, d, 3, seed)
    delta, u, w = all_pairs(points, points, dof)
    with path():
        pull, costs = attraction(points, graph, dof), edge_cost(points, graph, dof)
    np.testing.assert_allclose(pull.vectors, ((weights * u)[..., None] * delta).sum(dim=1), atol=1e-5)
    np.testing.assert_allclose(pull.sums, (weights * u).sum(dim=1), atol=1e-5)
    np.testing.assert_allclose(costs, torch.xlogy(weights, weights / w).sum(dim=1), atol=1e-4)


@PATHS
@pytest.mark.parametrize(
    ("method", "d", "size", "dof", "tolerance"),
    [
        *(("exact", d, 10, dof, 1e-5) for d, dof in [(1, 1), (2, 1), (2, 0.5), (3, 1), (5, 2)]),
        *(
            ("barnes_hut", d, size, dof, 0.05)
            for d, size, dof in [(1, 50, 1), (2, 20, 1), (2, 20, 0.5), (3, 8, 1)]
        ),
        *(
            ("fft", d, size, dof, 0.08)
            for d, size, dof in [(1, 50, 1), (2, 3, 1), (2, 30, 1), (2, 20, 0.5), (3, 5, 1)]
        ),
        ("fft", 2, 1e-4, 1, 1e-3),
        ("barnes_hut", 2, 1e-4, 1, 1e-3),
    ],
)
def test_repulsion_against_the_exact_sum(method, d, size, dof, tolerance, path, monkeypatch):
    monkeypatch.setattr("embedkit.forces.repulsion.fft._MOST_NODES_PER_POINT", np.inf)
    points = clusters(1003, d, size)
    vectors, sums = true_repulsion(points, points, dof)
    with path():
        push = Repulsion(method, dof=dof)(points)
    assert error(push.vectors, vectors) < tolerance
    assert float(push.sums.sum() / (sums - 1).sum()) == pytest.approx(1, abs=tolerance / 3)


@PATHS
@pytest.mark.parametrize("d", [1, 2, 3])
def test_the_tree_converges_as_the_angle_closes(d, path):
    sources = torch.cat([clusters(500, d, 10), torch.ones(70, d), torch.full((1, d), 1e6)])
    truth = true_repulsion(sources, sources)[0]
    with path():
        errors = [error(tree_repulsion(sources, angle).vectors, truth) for angle in (0.9, 0.3, 0)]
    assert errors[0] >= errors[1] >= errors[2]
    assert errors[2] < 1e-5


@PATHS
def test_the_mesh_converges_as_it_gets_finer(path):
    sources, queries = clusters(800, 2, 12), clusters(200, 2, 12) + 0.3
    vectors, sums = true_repulsion(queries, sources)
    for spacing, tolerance in [(0.6, 0.08), (0.4, 0.025), (0.25, 0.005)]:
        with path():
            mesh, (low, high) = Mesh(spacing), sources.aminmax(dim=0)
            push = mesh.field_on(sources, low - 2, *mesh.plan((high - low + 4).tolist())).at(queries)
        assert error(push.vectors, vectors) < tolerance
        assert error(push.sums, sums) < tolerance / 5


@pytest.mark.parametrize(("d", "nodes", "ratio"), [(2, 136, 4), (2, 136, 8), (3, 52, 4)])
def test_two_grids_give_what_one_gives(d, nodes, ratio):
    points = torch.tensor(
        np.random.default_rng(0).random((600, d)) ** 2 * (nodes - 4) * 0.5, dtype=torch.float32
    )
    one, two = (
        Mesh(0.5).field_on(points, torch.zeros(d), GridShape((nodes,) * d, r), 0.5).at(points)
        for r in (1, ratio)
    )
    assert error(two.vectors, one.vectors) < 5e-3
    assert error(two.sums, one.sums) < 1e-3


def test_few_points_do_not_get_a_large_grid():
    points = clusters(450, 3, 10)
    assert torch.equal(Repulsion("fft")(points).vectors, exact_repulsion(points, points).vectors)


def test_far_points_do_not_set_the_size_of_a_grid():
    points = torch.cat([clusters(3000, 2, 10), torch.tensor([[1e7, -1e7]])])
    assert error(Repulsion("fft")(points).vectors, exact_repulsion(points, points).vectors) < 0.05


@PATHS
def test_segments_do_not_repel_each_other(path):
    bounds = np.cumsum([0, 1, 9, 2, 40, 2600, 16])
    points = clusters(bounds[-1], 2, 8)
    with path():
        push = Repulsion(segments=bounds)(points)
    for rows in map(slice, bounds[:-1], bounds[1:]):
        vectors, sums = true_repulsion(points[rows], points[rows])
        np.testing.assert_allclose(push.sums[rows], sums - 1, rtol=0.03, atol=1e-5)
        assert (push.vectors[rows] - vectors).norm() <= 0.06 * vectors.norm() + 1e-6


@pytest.mark.parametrize("use_gains", [True, False])
@pytest.mark.parametrize("max_step", [0.5, np.inf])
def test_a_step_is_the_same_in_kernel_and_tensors(max_step, use_gains):
    results = []
    for path in (nullcontext, tensors_only):
        state = [clusters(50, 3, 1), torch.zeros(50, 3), torch.ones(50, 3)]
        with path():
            for seed in range(30):
                gradient = clusters(50, 3, 1, seed) * (torch.arange(50) > 0)[:, None]
                advance(*state, gradient, torch.linspace(0.1, 2, 50), 0.9, max_step, use_gains)
        results.append(state)
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)
