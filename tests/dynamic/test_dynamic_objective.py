import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist, squareform
from sklearn.manifold._t_sne import _joint_probabilities

from embedkit.core.device import CPU
from embedkit.core.kernels import tensors_only
from embedkit.data.time.timeline import timeline_of_frames
from embedkit.optimize.objectives.springs import Paths, WithAnchors, smooth
from embedkit.strategies.dynamic.links import StepProjection, StepStatistics
from embedkit.strategies.dynamic.problem import Problem
from embedkit.strategies.dynamic.settings import DynamicSettings

# Unit 0 returns after a gap, others enter and leave.
IDS = [np.arange(14), np.arange(1, 17), np.array([0, *range(3, 14)])]
SIZES = [len(ids) for ids in IDS]
TIMES = [0, 1, 4]


def small_problem(pooled, weights, dof=1.0):
    rng = np.random.default_rng(0)
    features, timeline = rng.normal(size=(sum(SIZES), 4)), timeline_of_frames(SIZES, IDS, TIMES)
    settings = DynamicSettings(2, pooled, 0.7, weights, [14.0], "euclidean", {}, 0, dof)
    return Problem(features, timeline, settings, CPU), rng.normal(size=(sum(SIZES), 2))


def kl(features, points, perplexity, dof):
    squared = squareform(pdist(features, "sqeuclidean")).astype(np.float32)
    p, q = _joint_probabilities(squared, perplexity, 0), (1 + pdist(points, "sqeuclidean") / dof) ** -dof
    return 2 * np.sum(p * np.log(p * 2 * q.sum() / q))


def divergences(problem, points):
    dof = problem.settings.dof
    if problem.settings.pooled:
        return [kl(problem.features, points, 14.0, dof)]
    frames = [problem.timeline.frame == t for t in range(len(SIZES))]
    return [kl(problem.features[rows], points[rows], (rows.sum() - 1) / 5, dof) for rows in frames]


def finite_differences(cost, points, h=1e-4):
    nudges = h * np.eye(points.size).reshape(-1, *points.shape)
    return np.reshape([cost(points + nudge) - cost(points - nudge) for nudge in nudges], points.shape) / (
        2 * h
    )


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("weights", ["uniform", "movement", "guided"])
@pytest.mark.parametrize("dof", [1.0, 0.5])
def test_the_step_solves_for_the_gradient_of_the_whole_objective(pooled, weights, dof):
    problem, points = small_problem(pooled, weights, dof)
    previous = problem.timeline.previous
    later = np.flatnonzero(previous >= 0)
    differences = np.eye(len(points))[later] - np.eye(len(points))[previous[later]]
    moves, gaps = differences @ problem.features, differences @ problem.timeline.times.values
    lengths, pace = np.linalg.norm(moves, axis=1), problem.statistics
    held = 1 / (gaps / pace.gap).clip(1) / (1 + (lengths / pace.jump) ** 8)
    w = {"uniform": 1 + 0 * held, "guided": held, "movement": held / ((lengths / pace.step) ** 2 + 0.1)}[
        weights
    ]
    guide, wanted = None, 0
    if weights == "guided":
        guide = StepProjection(np.eye(4, 2), 0.5)
        wanted = moves[:, :2] * (0.5 * lengths / np.linalg.norm(moves[:, :2], axis=1))[:, None]
    mean_size = len(points) if pooled else np.mean(SIZES)

    def cost(y):
        penalty = np.sum(w[:, None] * (differences @ y - wanted) ** 2)
        return sum(divergences(problem, y)) + 0.7 / (2 * mean_size) * penalty

    objective, y = problem.objective(0.7, weights, guide), torch.tensor(points).float()[problem.order]
    direction = objective.slope(y, 1.0).gradient[problem.rank].numpy()
    diagonal = 1 / problem.divergence.slope(y, 1.0).step_sizes[problem.rank].numpy()
    curvature = np.diag(diagonal) + 0.7 / 4 * differences.T @ (w[:, None] * differences)
    np.testing.assert_allclose(
        curvature @ direction, mean_size / 4 * finite_differences(cost, points), atol=2e-4
    )
    assert objective.cost(y) == pytest.approx(np.mean(divergences(problem, points)), rel=1e-3)


def test_anchors_add_their_gradient():
    problem, points = small_problem(False, "uniform")
    anchors, stiffness = points[::-1].copy(), np.linspace(0, 2, len(points))

    def cost(y):
        springs = np.sum(stiffness[:, None] * (y - anchors) ** 2) / 2
        return np.mean(SIZES) / 4 * sum(divergences(problem, y)) + springs

    objective = WithAnchors(
        problem.divergence, torch.tensor(anchors).float(), torch.tensor(stiffness).float()
    )
    gradient = objective.slope(torch.tensor(points).float(), 1.0).gradient
    np.testing.assert_allclose(gradient, finite_differences(cost, points), atol=2e-4)


@pytest.mark.parametrize("scale", [0, 1e-3, 1, 1e8])
@pytest.mark.parametrize("lengths", [[1], [2], [1, 1, 1], [33], [1, 8, 2, 17, 1]])
def test_both_solvers_match_a_dense_solve(lengths, scale):
    rng, n, starts = np.random.default_rng(len(lengths)), sum(lengths), np.cumsum([0, *lengths])
    order, masses, targets = rng.permutation(n), rng.uniform(0.02, 1, n), rng.normal(size=(n, 3))
    stiffness = scale * rng.lognormal(size=n)
    stiffness[starts[:-1]] = 0
    differences = np.diff(np.eye(n)[order], axis=0)
    matrix = np.diag(masses) + differences.T @ (stiffness[1:, None] * differences)
    expected = np.linalg.solve(matrix, masses[:, None] * targets)

    paths = Paths(torch.tensor(order), torch.tensor(stiffness).float(), starts)
    arguments = torch.tensor(targets).float(), torch.tensor(masses).float(), paths
    np.testing.assert_allclose(smooth(*arguments), expected, atol=1e-5)
    with tensors_only():
        np.testing.assert_allclose(smooth(*arguments), expected, atol=1e-5)


def test_one_wild_step_does_not_set_the_pace():
    steps, gaps = np.random.default_rng(0).uniform(0.5, 1.5, 500), np.ones(500)
    calm = StepStatistics().completed(steps, gaps)
    steps[0] = 1e9
    assert StepStatistics().completed(steps, gaps).step == pytest.approx(calm.step, rel=0.02)
