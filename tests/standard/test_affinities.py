import numpy as np
import pytest
import scipy.sparse
import torch
from scipy.spatial.distance import cdist, squareform
from scipy.stats import entropy
from sklearn.datasets import make_blobs
from sklearn.manifold._t_sne import _joint_probabilities, _joint_probabilities_nn
from sklearn.neighbors import NearestNeighbors, kneighbors_graph

from embedkit import TSNE, Affinities, metrics
from embedkit.affinity import conditional_probabilities, symmetrize
from embedkit.core.kernels import tensors_only
from embedkit.optimize.coarse import contract
from embedkit.optimize.thinning import thinned

X = np.random.default_rng(0).normal(size=(400, 6))


@pytest.fixture(params=["kernels", "tensors"])
def either_path(request):
    if request.param == "tensors":
        with tensors_only():
            yield
    else:
        yield


def test_closed_form(either_path):
    weights = np.exp(-np.array([1.0, 4.0, 16.0]) / 2)
    perplexity = np.exp(entropy(weights))
    assert perplexity == pytest.approx(1.61, abs=0.005)
    p = conditional_probabilities(torch.tensor([[1.0, 2.0, 4.0]]), perplexity)[0]
    np.testing.assert_allclose(p, [0.817, 0.182, 0.0005], atol=5e-4)
    np.testing.assert_allclose(p, weights / weights.sum(), rtol=1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_rows_reach_their_perplexity_at_any_scale(seed, either_path):
    rng = np.random.default_rng(seed)
    k = int(rng.integers(4, 200))
    perplexity = rng.uniform(1.5, k * 0.7)
    distances = np.sort(rng.lognormal(0, rng.uniform(0.01, 3), (50, k)), axis=1) * 10.0 ** rng.integers(
        -15, 15
    )
    distances[0, -1] = np.inf
    p = conditional_probabilities(torch.tensor(distances, dtype=torch.float32), perplexity).numpy()
    np.testing.assert_allclose(p.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(np.exp(entropy(p, axis=1)), perplexity, rtol=1e-3)
    assert p[0, -1] == 0
    assert (np.diff(p, axis=1) <= 1e-7).all()


def test_more_ties_than_the_perplexity_share_alike(either_path):
    p = conditional_probabilities(torch.tensor([[0.0] * 5 + [1.0] * 5, [2.0] * 10]), 3)
    np.testing.assert_allclose(p, [[0.2] * 5 + [0] * 5, [0.1] * 10], atol=1e-6)


def test_dense_p_is_scikit_learns(either_path):
    theirs = squareform(_joint_probabilities(cdist(X, X, "sqeuclidean"), 25, 0))
    np.testing.assert_allclose(Affinities(X, 25, n_neighbors="all").joint().toarray(), theirs, atol=2e-7)


def test_sparse_p_is_scikit_learns(either_path):
    graph = kneighbors_graph(X, 60, mode="distance")
    theirs = _joint_probabilities_nn(graph.power(2), 20, 0).toarray()
    for ours in (
        Affinities(X, 20),
        *(Affinities(given, 20, metric="precomputed") for given in (graph, cdist(X, X))),
    ):
        np.testing.assert_allclose(ours.joint().toarray(), theirs, atol=2e-7)


def test_a_list_of_perplexities_mixes_them():
    parts = [Affinities(X, perplexity, n_neighbors=120).conditional() for perplexity in (5, 40)]
    np.testing.assert_allclose(
        Affinities(X, [5, 40]).conditional().toarray(), sum(parts).toarray() / 2, atol=1e-7
    )


def test_joint_is_the_symmetrised_conditional_in_the_callers_order():
    affinities = Affinities(np.random.default_rng(1).normal(size=(5000, 3)), 10)
    conditional = affinities.conditional()
    assert abs(affinities.joint() - (conditional + conditional.T) / 10_000).max() < 1e-10


def test_new_rows_get_a_conditional_over_the_reference():
    conditional = Affinities(X, 10).conditional(X[:5] + 1e-3).toarray()
    np.testing.assert_allclose(np.exp(entropy(conditional, axis=1)), 10, rtol=1e-3)
    assert conditional.argmax(axis=1).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("k", [1, 5, 8, 13, 47, 48, 49, 100, 200])
def test_symmetrize_against_the_dense_sum(k, either_path, monkeypatch):
    monkeypatch.setattr("embedkit.affinity.joint.chunk_elements", lambda _: 10_000)
    rng, n = np.random.default_rng(k), 420
    indices = np.stack([rng.permutation(np.delete(np.arange(n), i))[:k] for i in range(n)]).astype(np.int32)
    p = rng.uniform(0.1, 1, (n, k)).astype(np.float32)
    indices[::7, k // 2 :], p[::7, k // 2 :] = -1, 0
    matrix = np.zeros((n, n + 1))
    np.put_along_axis(matrix, indices, p, 1)
    graph = symmetrize(torch.tensor(indices), torch.tensor(p))
    expected = (matrix[:, :n] + matrix[:, :n].T) / 2
    np.testing.assert_allclose(graph.to_scipy().toarray(), expected, rtol=1e-6)
    assert len(graph.columns) == np.count_nonzero(expected)


def test_thinning_is_symmetric_and_unbiased():
    graph = Affinities(X).graph
    samples = [thinned(graph, seed).to_scipy().toarray() for seed in range(200)]
    assert (samples[0] == samples[0].T).all()
    assert np.count_nonzero(samples[0]) < len(graph.columns) / 2
    np.testing.assert_allclose(np.mean(samples, axis=0), graph.to_scipy().toarray(), atol=0.003)
    with tensors_only():
        assert (thinned(graph, 0).to_scipy().toarray() == samples[0]).all()


def test_thinning_does_not_echo_data_drawn_with_the_same_seed():
    rng = np.random.default_rng(0)
    labels = rng.integers(10, size=2000)
    graph = Affinities(20 * np.eye(10)[labels] + rng.normal(size=(2000, 10))).graph
    assert float(thinned(graph, 0).weights.sum()) == pytest.approx(2000, rel=0.02)


def test_contraction_sums_the_edges_between_groups(either_path, monkeypatch):
    monkeypatch.setattr("embedkit.core.graph.chunk_elements", lambda _: 10_000)
    graph, groups = Affinities(X).graph, np.arange(400) % 7
    members = np.eye(7)[groups]
    expected = members.T @ graph.to_scipy() @ members * 7 / 400
    np.testing.assert_allclose(
        contract(torch.tensor(groups), graph, 7).to_scipy().toarray(), expected, rtol=1e-4
    )


def test_affinities_are_reused_unchanged():
    affinities = Affinities(X, 15)
    before = affinities.joint()
    first, second = (TSNE().fit_transform(affinities) for _ in range(2))
    assert (first == second).all()
    assert (first == TSNE(perplexity=15).fit_transform(X)).all()
    assert (affinities.joint() != before).nnz == 0


def test_a_users_graph_is_mapped():
    n = 120
    ring = scipy.sparse.coo_array(sum(np.roll(np.eye(n), step, axis=1) for step in range(1, 6)))
    affinities = Affinities.from_graph(ring)
    np.testing.assert_allclose(affinities.joint().toarray(), (ring + ring.T).toarray() / (10 * n), rtol=1e-6)
    Y = TSNE(init="spectral").fit_transform(affinities)
    assert np.linalg.norm(Y - np.roll(Y, 1, axis=0), axis=1).max() < np.ptp(Y) / 10
    with pytest.raises(ValueError, match="negative"):
        Affinities.from_graph(-ring)


def test_another_perplexity_reuses_the_kept_neighbours(monkeypatch):
    wide, expected = Affinities(X, 40, keep_neighbors=True), Affinities(X, 10)
    nearest = NearestNeighbors().fit(X).kneighbors(None, 5, return_distance=False)
    monkeypatch.setattr(wide.index, "own_neighbors", None)
    assert (wide.with_perplexity(10).joint() != expected.joint()).nnz == 0
    np.testing.assert_array_equal(wide.neighbors(5), nearest)
    assert (expected.with_perplexity(40).joint() != wide.joint()).nnz == 0


def test_a_compact_p_stands_for_the_whole():
    rows = make_blobs(6000, 10, centers=8, cluster_std=3, random_state=0)[0]
    whole, compact = Affinities(rows), Affinities(rows, compact=True)
    assert compact.joint().nnz < 0.55 * whole.joint().nnz
    assert compact.joint().sum() == pytest.approx(1, abs=1e-5)
    assert compact.reciprocity == pytest.approx(whole.reciprocity, abs=0.03)
    tsne = TSNE().fit(compact)
    assert tsne.kl_divergence_ == pytest.approx(metrics.kl_divergence(rows, tsne.embedding_), rel=0.02)
    assert tsne.kl_divergence_ < 1.04 * TSNE().fit(whole).kl_divergence_
