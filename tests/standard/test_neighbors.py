from contextlib import nullcontext

import numpy as np
import pytest
import scipy.sparse
import torch
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import NearestNeighbors, kneighbors_graph

from embedkit.affinity import build_index
from embedkit.affinity.neighbors import nn_descent
from embedkit.affinity.neighbors.distances import METRICS
from embedkit.affinity.neighbors.indexes import pairwise
from embedkit.affinity.neighbors.inverted_file import EXACT_ROWS
from embedkit.affinity.neighbors.kernels.selection import tie_rank
from embedkit.affinity.neighbors.kernels.sparse import SET_METRICS
from embedkit.core.device import computing
from embedkit.core.kernels import tensors_only

LARGE = EXACT_ROWS + 1500


def nearest(distances, k, skip=None):
    distances = distances.copy()
    if skip is not None:
        distances[np.arange(len(skip)), skip] = np.inf
    return np.sort(distances, axis=1)[:, :k]


def recall(X, found, metric="euclidean"):
    rows = np.arange(0, X.shape[0], 9)
    distances = pairwise_distances(X[rows].astype(np.float64), X.astype(np.float64), metric)
    limit = nearest(distances, found.indices.shape[1], rows)[:, -1:]
    return (np.take_along_axis(distances, found.indices.numpy()[rows], 1) <= limit * (1 + 1e-6) + 1e-6).mean()


@pytest.mark.parametrize("seed", range(8))
def test_small_inputs_are_searched_exactly(seed):
    rng = np.random.default_rng(seed)
    n, d = rng.integers(2, 700), rng.integers(1, 40)
    k = int(rng.integers(1, n))
    X = rng.normal(size=(n, d)).round(seed % 3)  # rounding makes ties
    found = build_index(X).own_neighbors(k)
    distances = cdist(X, X)
    np.testing.assert_allclose(found.distances, nearest(distances, k, np.arange(n)), rtol=1e-5)
    np.testing.assert_allclose(
        np.take_along_axis(distances, found.indices.numpy(), 1), found.distances, rtol=1e-5
    )
    assert all(len(set(row) - {i}) == k for i, row in enumerate(found.indices.tolist()))


@pytest.mark.filterwarnings("ignore:Data was converted to boolean")
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("metric", sorted(set(METRICS) - {"precomputed", "matching"}))
def test_every_metric_agrees_with_scikit_learn(metric, sparse):
    rng = np.random.default_rng(0)
    X = rng.random((70, 2)) if metric == "haversine" else rng.random((70, 24)) * (rng.random((70, 24)) < 0.6)
    reference, new = X[:60], X[60:]
    params = {
        "seuclidean": {"V": reference.var(0, ddof=1)},
        "mahalanobis": {"VI": np.linalg.inv(np.cov(reference.T))},
    }
    form = scipy.sparse.csr_array if sparse else np.asarray
    index = build_index(form(reference), metric)
    truth = pairwise_distances(X, reference, metric, **params.get(metric, {}))
    np.testing.assert_allclose(
        index.own_neighbors(5).distances, nearest(truth[:60], 5, np.arange(60)), atol=2e-6, rtol=1e-5
    )
    np.testing.assert_allclose(
        index.query(form(new), 5).distances, nearest(truth[60:], 5), atol=2e-6, rtol=1e-5
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "manhattan"])
def test_sparse_rows_with_common_and_rare_columns(metric):
    rng = np.random.default_rng(0)
    X = rng.random((300, 80)) * (rng.random((300, 80)) < np.geomspace(1, 0.01, 80))
    found = build_index(scipy.sparse.csr_array(X), metric).own_neighbors(8)
    truth = nearest(pairwise_distances(X, metric=metric), 8, np.arange(300))
    np.testing.assert_allclose(found.distances, truth, atol=1e-7, rtol=1e-5)


@pytest.mark.parametrize("metric", ["euclidean", "jaccard", "canberra"])
def test_half_of_the_distances_give_the_same_neighbours_as_all(metric):
    X = scipy.sparse.csr_array(np.random.default_rng(0).poisson(0.3, (700, 12)).astype(float))  # many ties
    index = build_index(X, metric)
    with computing():
        half, whole = index.own_neighbors(20), index.own_neighbors(20, torch.arange(700))
    assert torch.equal(half.indices, whole.indices)
    assert torch.equal(half.distances, whole.distances)


def test_callables_and_metric_params():
    X = np.random.default_rng(0).normal(size=(40, 3))
    truth = nearest(cdist(X, X, "minkowski", p=3), 4, np.arange(40))
    for metric in ("minkowski", lambda a, b, p: (abs(a - b) ** p).sum() ** (1 / p)):
        np.testing.assert_allclose(
            build_index(X, metric, {"p": 3}).own_neighbors(4).distances, truth, rtol=1e-5
        )


def test_a_metric_function_gets_sparse_rows_as_in_scikit_learn():
    X = scipy.sparse.random_array((25, 9), density=0.5, format="csr", random_state=0)

    def metric(a, b):
        return abs(a - b).sum() + (a != b).nnz

    truth = nearest(pairwise_distances(X, metric=metric), 4, np.arange(25))
    np.testing.assert_allclose(build_index(X, metric).own_neighbors(4).distances, truth, rtol=1e-6)


def test_mahalanobis_takes_a_covariance_as_in_scikit_learn():
    X, params = np.random.default_rng(0).normal(size=(40, 3)), {"V": np.diag([1, 9, 0.1]) + 0.05}
    truth = NearestNeighbors(metric="mahalanobis", metric_params=params).fit(X).kneighbors()[0]
    np.testing.assert_allclose(build_index(X, "mahalanobis", params).own_neighbors(5).distances, truth, 1e-6)


@pytest.mark.parametrize("d", [2, 10, 500])
def test_matrices_that_are_not_distances_are_refused(d):
    X = np.random.default_rng(d).normal(size=(200, d))
    distances = cdist(X, X)
    similar, graph = np.exp(-distances / distances.mean()), kneighbors_graph(X, 15, mode="distance")
    graph = scipy.sparse.csr_array(graph)
    for valid in (distances, graph, distances + np.eye(200) * 1e-3):
        build_index(valid, "precomputed")
    weights = (graph != 0).multiply(similar).tocsr()
    for wrong in (similar, np.corrcoef(X), *[weights, similar - np.eye(200)] * (d < 500)):
        with pytest.raises(ValueError, match="similarities"):
            build_index(wrong, "precomputed")
    for half in (np.triu(distances), np.tril(distances), scipy.sparse.triu(graph, format="csr")):
        with pytest.raises(ValueError, match="one triangle"):
            build_index(half, "precomputed")


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_distance_rounded_below_zero_is_zero(form):
    distances = pairwise_distances(np.random.default_rng(0).random((50, 4)), metric="cosine")
    distances[3, 7] = distances[7, 3] = distances[9, 9] = -1e-7
    found = build_index(form(distances), "precomputed").own_neighbors(4)
    assert (found.indices[3, 0], found.distances[3, 0]) == (7, 0)


SHAPES = {
    "noise": lambda rng: rng.normal(size=(LARGE, 60)),
    "sheet": lambda rng: rng.random((LARGE, 2)),
    "heavy tails": lambda rng: rng.standard_cauchy((LARGE, 8)),
    "bits": lambda rng: rng.integers(2, size=(LARGE, 14)).astype(float),
    "small clusters": lambda rng: (
        np.repeat(rng.normal(size=(LARGE // 8, 20)), 8, 0) + rng.normal(0, 0.01, (LARGE // 8 * 8, 20))
    ),
}


@pytest.mark.parametrize("k", [3, 90])
@pytest.mark.parametrize("shape", SHAPES)
def test_approximate_search_reaches_its_recall(shape, k):
    X = SHAPES[shape](np.random.default_rng(0))
    with computing():
        assert recall(X, build_index(X).own_neighbors(k)) >= 0.95


def test_centres_are_searched_approximately_too(monkeypatch):
    monkeypatch.setattr("embedkit.affinity.neighbors.inverted_file._EXACT_CENTRES", 100)
    monkeypatch.setattr("embedkit.affinity.neighbors.inverted_file._CELL_SIZES", (12, 12))
    monkeypatch.setattr("embedkit.affinity.neighbors.inverted_file._PROBE_ELEMENTS", 9000)
    X = np.random.default_rng(0).normal(size=(5000, 4))
    index = build_index(X)
    assert index.search.centres.centres is not None
    assert recall(X, index.own_neighbors(15)) >= 0.95


@pytest.mark.parametrize("path", [nullcontext, tensors_only])
def test_a_crowd_of_copies_is_not_scanned_whole(path):
    X = np.random.default_rng(0).normal(size=(LARGE, 30))
    X[::2] = 0  # nearer to most rows than any other row is
    with path():
        index = build_index(X)
        found = index.own_neighbors(10)
        assert len(index.search._cells_for(10).order) == LARGE // 2 + 11
    assert recall(X, found) >= 0.95
    winners = sorted(range(0, LARGE, 2), key=tie_rank)[:11]
    for row in (0, LARGE - 2, winners[3]):
        assert found.indices[row].tolist() == [other for other in winners if other != row][:10]


WIDE = {
    "noise": lambda rng, d: rng.normal(size=(1200, d)),
    "ties": lambda rng, d: rng.random((1200, d)) < 0.02,
    "copies": lambda rng, d: rng.normal(size=(30, d)).repeat(40, axis=0),
    "heavy tails": lambda rng, d: rng.standard_cauchy((1200, d)) ** 3,
    "one wide column": lambda rng, d: rng.normal(size=(1200, d)) * np.append(1e5, np.ones(d - 1)),
    "tight clusters": lambda rng, d: rng.normal(size=(4, d)).repeat(300, 0) + rng.normal(0, 1e-5, (1200, d)),
}


@pytest.mark.parametrize("d", [144, 157, 303])
@pytest.mark.parametrize("shape", WIDE)
def test_rounding_wide_rows_loses_no_neighbour(shape, d):
    index = build_index(WIDE[shape](np.random.default_rng(d), d).astype(np.float32))
    found = index.own_neighbors(20, torch.arange(1200))
    assert "quantized" in vars(index.search.cells)
    distances = cdist(index.points, index.points)
    np.testing.assert_allclose(found.distances, nearest(distances, 20, np.arange(1200)), rtol=1e-5)
    np.testing.assert_allclose(np.take_along_axis(distances, found.indices.numpy(), 1), found.distances, 1e-5)
    if shape == "noise":  # ordinary rows need no second scan
        assert "packed" not in vars(index.search.cells)


@pytest.mark.parametrize("d", [6, 200])
def test_a_query_does_not_depend_on_its_batch(d):
    X = np.random.default_rng(0).normal(size=(LARGE, d)).round(1)
    index = build_index(X)
    together = index.query(X[:300] + 0.05, 20)
    for row in (0, 7, 299):
        alone = index.query(X[row : row + 1] + 0.05, 20)
        assert all(torch.equal(one[0], many[row]) for one, many in zip(alone, together, strict=True))


@pytest.mark.parametrize("n", [300, LARGE])
def test_tensor_search_agrees_with_the_kernel(n):
    X = np.random.default_rng(0).normal(size=(n, 5))
    X[:100] += 1e4  # far from the centre, where a matrix product loses small distances
    index = build_index(X)
    expected = index.own_neighbors(12)
    with tensors_only():
        found = index.own_neighbors(12)
    torch.testing.assert_close(found.distances, expected.distances)
    assert (found.indices == expected.indices).float().mean() > 0.999


def test_pynndescent_serves_large_inputs_of_other_metrics(monkeypatch):
    monkeypatch.setattr(pairwise, "_MOST_EXACT_WORK", 0)
    X = np.random.default_rng(0).normal(size=(1500, 6)) * 1e12
    X[:40] = X[0]
    index = build_index(scipy.sparse.csr_array(X), "manhattan")
    with computing():
        found = pairwise.graph_neighbors(index, 20)
    assert recall(X, found, "manhattan") >= 0.95
    assert (found.indices != torch.arange(1500)[:, None]).all()
    assert (found.indices >= 0).all()
    np.testing.assert_allclose(
        found.distances[50:60] * index.unit, nearest(cdist(X[50:60], X, "cityblock"), 21)[:, 1:], rtol=0.05
    )


def test_a_graph_search_is_not_judged_by_its_own_distances(monkeypatch):
    X = np.random.default_rng(0).random((400, 6))
    wrong = (np.arange(400)[:, None] + np.arange(30)) % 400, np.zeros((400, 30))
    monkeypatch.setattr(nn_descent, "_descend", lambda *_: wrong)
    assert nn_descent.graph_neighbors(build_index(scipy.sparse.csr_array(X), "manhattan"), 10) is None


@pytest.mark.parametrize(
    ("metric", "factor", "offset"), [("cosine", 1e-30, 0), ("cosine", 1e30, 0), ("euclidean", 1, 1e9)]
)
def test_a_graph_search_gets_sparse_rows_that_float32_can_hold(metric, factor, offset):
    X = np.random.default_rng(0).random((50, 6))
    index = build_index(scipy.sparse.csr_array(X * factor + offset), metric)
    rows = nn_descent._in_float32(index).toarray()
    assert 1e-3 < np.abs(rows).max() < 1e3
    np.testing.assert_allclose(cdist(rows, rows, metric), cdist(X, X, metric), atol=1e-5)


@pytest.mark.parametrize("path", [nullcontext, tensors_only])
@pytest.mark.parametrize("metric", ["manhattan", "chebyshev"])
def test_cells_serve_other_norms(metric, path):
    X = SHAPES["heavy tails"](np.random.default_rng(0))
    with path():
        index = build_index(X, metric)
        found = index.own_neighbors(10)
    assert index.order is not None
    assert recall(X, found, metric) >= 0.95
    shown = np.take_along_axis(pairwise_distances(X[:50], X, metric), found.indices[:50].numpy(), 1)
    np.testing.assert_allclose(found.distances[:50], shown, rtol=1e-3)


@pytest.mark.parametrize("metric", SET_METRICS)
def test_set_metrics_agree_with_scipy_on_bits_and_empty_rows(metric):
    X = np.random.default_rng(0).random((90, 60)) < np.geomspace(0.9, 0.005, 60)
    X[:2] = False
    new = X[:20] * np.float64(1 + (metric == "hamming") * (np.arange(60) % 2))
    truth = np.nan_to_num(cdist(new if metric == "hamming" else X[:20], X, metric))
    found = build_index(scipy.sparse.csr_array(X * 1.0), metric).query(new, 7)
    np.testing.assert_allclose(found.distances, nearest(truth, 7), atol=1e-6)


@pytest.mark.parametrize("path", [nullcontext, tensors_only])
@pytest.mark.parametrize(
    ("metric", "n"), [("euclidean", 600), ("euclidean", LARGE), ("jaccard", 600), ("canberra", 600)]
)
def test_ties_favour_neither_of_two_stacked_batches(metric, n, path):
    X = np.random.default_rng(0).integers(2, size=(n, 2)).astype(float)
    with path():
        found = build_index(X, metric).own_neighbors(40)
    assert (found.indices < n // 2).float().mean() == pytest.approx(0.5, abs=0.1)


def test_rough_distances_are_close_and_near_copies_exact():
    X = np.random.default_rng(0).normal(size=(LARGE, 6)) @ np.random.default_rng(1).normal(size=(6, 300))
    X[1] = X[0]
    index = build_index(X)
    found = index.own_neighbors(90, torch.arange(LARGE))
    assert index.search.widths[90] and "quantized" in vars(index.search.cells)
    assert recall(X, found) >= 0.95
    shown = np.take_along_axis(cdist(X[:200], X), found.indices[:200].numpy(), 1)
    np.testing.assert_allclose(found.distances[:200], shown, rtol=5e-4)
