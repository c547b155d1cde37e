"""The overall arrangement of a map, and what must not shape it."""

import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest
import scipy.sparse
import torch
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist, pdist
from scipy.stats import spearmanr
from sklearn.base import clone
from sklearn.datasets import make_blobs

from embedkit import TSNE, Affinities, load, metrics
from embedkit.core.kernels import tensors_only
from embedkit.optimize import Slope
from embedkit.optimize.objectives.arrangement import LANDMARKS, LEAST_WEIGHT, Landmarks, WithDistances

X = make_blobs(1200, 12, centers=15, cluster_std=0.6, random_state=0)[0]


def correlation(rows, Y):
    return spearmanr(pdist(rows[::4]), pdist(Y[::4])).statistic


class Flat:
    def slope(self, points, exaggeration):
        return Slope(torch.zeros_like(points), torch.ones(len(points)))


def cosine(first, second):
    return float(torch.cosine_similarity(first.flatten(), second.flatten(), dim=0))


@pytest.mark.parametrize("path", [nullcontext, tensors_only])
@pytest.mark.parametrize("d", [1, 2, 5])
def test_the_distance_force_is_the_gradient_of_a_correlation(d, path):
    rng = np.random.default_rng(d)
    points, wanted = (torch.tensor(rng.normal(size=(200, width))).float() for width in (d, LANDMARKS))
    each = torch.arange(200)
    landmarks = Landmarks(each[:LANDMARKS], each, each, (wanted - wanted.mean()) / wanted.std())

    def pearson(y):
        shown = ((y[:, None] - points[:LANDMARKS]).square().sum(dim=2) + 1e-12).sqrt()
        return torch.corrcoef(torch.stack([shown.flatten(), wanted.flatten()]))[0, 1]

    truth = torch.func.grad(pearson)(points)
    with path():
        gradient = WithDistances(Flat(), landmarks, 0.3, 1).slope(points, 1).gradient
    assert cosine(gradient, truth.mean(dim=0) - truth) > 0.9999


def test_a_group_moves_as_its_head_does():
    rng = np.random.default_rng(0)
    points, wanted = (torch.tensor(rng.normal(size=shape)).float() for shape in ((300, 2), (100, LANDMARKS)))
    groups, heads = torch.arange(300) % 100, torch.arange(100)
    landmarks = Landmarks(heads[:LANDMARKS], groups, heads, wanted)
    fine, coarse = (
        WithDistances(Flat(), marks, LEAST_WEIGHT, 1).slope(at, 1).gradient
        for marks, at in ((landmarks, points), (landmarks.grouped(groups, heads), points[heads]))
    )
    assert coarse.any()
    assert torch.equal(fine, coarse[groups])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "canberra"])
def test_affinities_rank_distances_as_scipy_does_also_without_some_rows(metric):
    rows, others, kept = np.arange(30), np.arange(50, 150), X[1:300:2]
    ours = Affinities(X[:300], metric=metric).without(np.arange(0, 300, 2)).distances(rows, others)
    truth = cdist(kept[rows], kept[others], {"manhattan": "cityblock"}.get(metric, metric))
    assert spearmanr(ours.ravel(), truth.ravel()).statistic > 0.99999


def test_the_fast_schedule_arranges_clusters_as_well_as_the_classic():
    fast, classic = (TSNE(schedule=name).fit_transform(X) for name in ("fast", "classic"))
    assert correlation(X, fast) > correlation(X, classic) - 0.02


@pytest.mark.parametrize("form", ["rows", "sparse", "distances", "outlier"])
def test_global_weight_keeps_distances_between_clusters(form):
    given = {"sparse": scipy.sparse.csr_array(X), "distances": cdist(X, X)}.get(form, X.copy())
    if form == "outlier":
        given[1] *= 1e6
    affinities = Affinities(given, metric="precomputed" if form == "distances" else "euclidean")
    plain, weighted = (TSNE(global_weight=weight).fit_transform(affinities) for weight in (0, 0.3))
    assert correlation(X, weighted) > max(0.75, correlation(X, plain) + 0.02)
    assert metrics.neighbor_recall(X, weighted) > metrics.neighbor_recall(X, plain) - 0.02


@pytest.mark.parametrize("rows", [np.ones((40, 3)), X[:5], X[:60, :1]], ids=["equal", "five", "one column"])
def test_global_weight_on_degenerate_rows(rows):
    assert np.isfinite(TSNE(perplexity=2, global_weight=1).fit_transform(rows)).all()


@pytest.mark.parametrize("seed", range(3))
def test_global_weight_serves_clusters_of_a_few_rows(seed):
    rows = make_blobs(80, 12, centers=10, cluster_std=0.6, random_state=seed)[0]
    Y = TSNE(perplexity=5, global_weight=0.3).fit_transform(rows)
    assert spearmanr(pdist(rows), pdist(Y)).statistic > 0.75


def test_global_weight_is_checked_and_kept(tmp_path):
    with pytest.raises(ValueError, match="global_weight must be"):
        TSNE(global_weight=-1).fit(X)
    with pytest.raises(ValueError, match="global_weight needs"):
        TSNE(global_weight=0.3).fit(Affinities.from_graph(np.ones((9, 9))))
    TSNE(global_weight=0.3, max_iter=5).fit(X[:100]).save(tmp_path / "model.npz")
    assert clone(load(tmp_path / "model.npz")).global_weight == 0.3


@pytest.mark.parametrize("n", [1500, 5000])
def test_stacked_batches_with_many_equal_rows_mix(n):
    rows = np.random.default_rng(0).poisson(0.25, (n, 4))
    Y, second = TSNE().fit_transform(rows), np.arange(n) >= n // 2
    near = KDTree(Y).query(Y, 11)[1][:, 1:]
    assert (second[near] == second[:, None]).mean() < 0.54


def test_the_command_takes_global_weight(tmp_path):
    np.save(tmp_path / "rows.npy", X[:100])
    arguments = [
        "fit",
        tmp_path / "rows.npy",
        "-o",
        tmp_path / "map.csv",
        "--global-weight",
        "0.3",
        "--perplexity",
        "9",
    ]
    subprocess.run([sys.executable, "-m", "embedkit", *arguments], check=True, capture_output=True)
    written = np.loadtxt(tmp_path / "map.csv", np.float32, delimiter=",", skiprows=1)
    np.testing.assert_array_equal(written, TSNE(global_weight=0.3, perplexity=9).fit_transform(X[:100]))
