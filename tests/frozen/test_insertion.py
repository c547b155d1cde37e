"""The per-row minimisation, against exact sums and brute force."""

import numpy as np
import pytest
import torch
from scipy.optimize import brentq, minimize
from scipy.spatial.distance import cdist
from scipy.special import softmax, xlogy

from embedkit import TSNE
from embedkit.core.kernels import tensors_only
from embedkit.forces.centroid_tree import CentroidTree, spatial_order
from embedkit.optimize.insertion import insert
from embedkit.optimize.objectives.conditional import ConditionalDivergence, NewRows
from embedkit.strategies.dynamic.online.paths import Links, place_paths


def dense_p(row, X, perplexity=30):
    """The row's Gaussian over its 90 nearest, as a vector over all reference rows."""
    squares = cdist([row], X, "sqeuclidean")[0]
    near = np.argsort(squares, kind="stable")[:90]

    def excess(log_precision):
        p = softmax(-np.exp(log_precision) * squares[near])
        return -xlogy(p, p).sum() - np.log(perplexity)

    p = np.zeros(len(X))
    p[near] = softmax(-np.exp(brentq(excess, -20, 5)) * squares[near])
    return p


def exact_kl(positions, p, Y, dof=1.0):
    w = (1 + cdist(np.atleast_2d(positions), Y, "sqeuclidean") / dof) ** -dof
    return xlogy(p, p).sum() - np.log(w[:, p > 0]) @ p[p > 0] + np.log(w.sum(axis=1))


def lowest_kl(p, Y, dof=1.0):
    """Try every neighbour's position and a grid over the map, then refine the best within the radius."""

    def cost(positions):
        allowed = cdist(np.atleast_2d(positions), Y[p > 0]).min(axis=1) <= 2
        return np.where(allowed, exact_kl(positions, p, Y, dof), np.inf)

    sides = np.linspace(Y.min(axis=0) - 5, Y.max(axis=0) + 5, int(1000 ** (1 / Y.shape[1]))).T
    trials = np.vstack([Y[p > 0], np.stack(np.meshgrid(*sides), axis=-1).reshape(-1, Y.shape[1])])
    starts = trials[np.argsort(cost(trials))[:3]]
    return min(minimize(lambda y: cost(y)[0], start, method="Nelder-Mead").fun for start in starts)


@pytest.mark.parametrize(("n_components", "dof"), [(1, 1.0), (2, 1.0), (3, 1.0), (2, 0.5)])
def test_placements_reach_the_brute_force_minimum(digits, n_components, dof):
    X, new = digits.X[:700], digits.new[:25]
    tsne = TSNE(n_components, dof=dof).fit(X)
    placed, Y = tsne.place(new), tsne.embedding_
    ps = [dense_p(row, X) for row in new]
    reached = np.array([exact_kl(y, p, Y, dof)[0] for y, p in zip(placed.embedding, ps, strict=True)])
    excess = reached - [lowest_kl(p, Y, dof) for p in ps]
    assert np.quantile(excess, 0.9) < 0.01
    assert excess.max() < 0.2
    np.testing.assert_allclose(placed.kl, reached, atol=0.05)


def random_problem(n, c, k, m=40):
    rng = np.random.default_rng(n + c)
    islands = rng.integers(5, size=n)
    points = torch.tensor(rng.normal(size=(5, c))[islands] * 20 + rng.normal(size=(n, c)) * 3).float()
    neighbors = torch.cdist(points[rng.integers(n, size=m)], points).topk(k, largest=False).indices.int()
    neighbors[:, 1::3] = neighbors.roll(1, dims=0)[:, 1::3]  # a second island
    p = torch.tensor(rng.dirichlet(np.ones(k), size=m)).float()
    anchors = points[neighbors[:, 0]] + 2
    stiffness = torch.tensor(rng.choice([0, 0, 0.1, 10], size=m)).float()
    return (
        points,
        CentroidTree.build(points[spatial_order(points)]),
        NewRows(neighbors, p, anchors, stiffness),
    )


@pytest.mark.parametrize(
    ("n", "c", "k", "dof"),
    [(5, 2, 3, 1), (129, 1, 20, 1), (3000, 2, 90, 0.5), (9000, 3, 45, 1), (2000, 5, 17, 2)],
)
def test_kernel_matches_tensor_twin(n, c, k, dof):
    problem = random_problem(n, c, k)
    positions, kl = insert(*problem, dof)
    with tensors_only():
        twin_positions, twin_kl = insert(*problem, dof)
    assert (positions - twin_positions).norm(dim=1).quantile(0.9) < 0.01
    assert (kl - twin_kl).abs().quantile(0.9) < 0.001


@pytest.mark.parametrize("dof", [0.5, 1, 3])
def test_slope_is_half_the_gradient_of_the_cost(dof):
    points, tree, rows = random_problem(300, 3, 12)
    trials = (rows.anchors + 1).double().requires_grad_()
    objective = ConditionalDivergence(points[rows.neighbors], rows, dof, tree.sources(rows.anchors))
    objective.costs(trials)[1].sum().backward()
    np.testing.assert_allclose(2 * objective.slope(trials.detach()).gradient, trials.grad, atol=1e-7)


@pytest.mark.parametrize(
    ("n", "c"), [(2, 2), (128, 2), (129, 2), (1025, 1), (20_000, 2), (20_000, 3), (5000, 8)]
)
def test_tree_keeps_all_mass_and_the_kernel_sum(n, c):
    points = random_problem(n, c, 2)[0]
    points[0] += 1e6
    assert sorted(spatial_order(points).tolist()) == list(range(n))
    here = points[:100] + 0.5
    centres, masses, blurs = CentroidTree.build(points[spatial_order(points)]).sources(here)
    assert (masses.sum(dim=1) == n).all()
    sums = (masses / (1 + (here[:, None] - centres).square().sum(dim=2) + blurs)).sum(dim=1)
    np.testing.assert_allclose(
        sums, (1 / (1 + cdist(here, points, "sqeuclidean"))).sum(axis=1), rtol=0.05 * c
    )


def on_springs(reference, rows, anchors, weights):
    order = np.arange(len(rows))
    links = Links(len(rows) + order, np.float32(weights), np.zeros_like(anchors))
    return place_paths(reference, rows, order, links, anchors, None)


def test_anchors_add_their_penalty_to_the_cost(digits):
    new, weight = digits.new[:10], 0.05
    anchors = digits.tsne.transform(new) + np.float32([3, -2])
    placed = on_springs(digits.tsne.reference_, new, anchors, [weight] * 10)
    for row, y, anchor in zip(new, placed, anchors, strict=True):

        def cost(y, p=dense_p(row, digits.X), anchor=anchor):  # noqa: B008
            return exact_kl(y, p, digits.Y)[0] + weight * np.square(y - anchor).sum()

        assert cost(y) < minimize(cost, anchor.astype(float)).fun + 0.01


def test_anchor_weights_range_from_free_to_fixed(digits):
    rows, anchors = np.vstack([digits.new[:2], digits.X[:2]]), np.full((4, 2), 7, np.float32)
    placed = on_springs(digits.tsne.reference_, rows, anchors, [0, 1e30, 0, 1e30])
    np.testing.assert_array_equal(placed[::2], digits.tsne.transform(rows[::2]))
    np.testing.assert_allclose(placed[1::2], 7, atol=1e-3)
