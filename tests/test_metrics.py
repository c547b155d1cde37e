"""The measures against scikit-learn, SciPy and sums written out in full."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.stats import spearmanr
from sklearn.datasets import make_blobs
from sklearn.manifold import trustworthiness
from sklearn.manifold._t_sne import _joint_probabilities_nn
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from embedkit import metrics
from embedkit.core.kernels import tensors_only

OF_INPUT_AND_MAP = [
    metrics.kl_divergence,
    metrics.neighbor_recall,
    metrics.trustworthiness,
    metrics.continuity,
    metrics.distance_correlation,
]
each_measure = pytest.mark.parametrize("measure", OF_INPUT_AND_MAP)
each_metric = pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])


def blobs(n):
    """Rows, a mediocre map of them, and their labels."""
    X, labels = make_blobs(n, 6, centers=4, cluster_std=3.0, random_state=0)
    return X, X[:, :2] + np.random.default_rng(0).normal(0, 0.3, (n, 2)), labels


X, Y, LABELS = blobs(300)


def nearest(reference, k, queries=None, metric="euclidean"):
    return NearestNeighbors(metric=metric).fit(reference).kneighbors(queries, k, return_distance=False)


def shares(true, shown):
    return [len(set(a) & set(b)) / len(a) for a, b in zip(true, shown, strict=True)]


@pytest.mark.parametrize(("metric", "dof"), [("euclidean", 1.0), ("euclidean", 0.5), ("cosine", 1.0)])
def test_kl_is_the_full_sum_over_scikit_learns_p(metric, dof):
    graph = NearestNeighbors(metric=metric).fit(X).kneighbors_graph(None, 60, mode="distance")
    p = _joint_probabilities_nn(graph.power(2), 20, 0).toarray()
    w = squareform((1 + pdist(Y, "sqeuclidean") / dof) ** -dof)
    expected = np.sum(p[p > 0] * np.log(p[p > 0] * w.sum() / w[p > 0]))
    found = metrics.kl_divergence(X, Y, perplexity=20, dof=dof, metric=metric)
    assert found == pytest.approx(expected, abs=1e-3)


@each_metric
def test_recall_counts_shared_neighbours(metric):
    expected = shares(nearest(X, 7, metric=metric), nearest(Y, 7))
    np.testing.assert_allclose(metrics.neighbor_recall_per_point(X, Y, k=7, metric=metric), expected)
    assert metrics.neighbor_recall(X, Y, k=7, metric=metric) == pytest.approx(np.mean(expected))


def test_new_rows_are_scored_among_the_reference_with_columns_matched_by_name():
    expected = shares(nearest(X[50:], 10, X[:50]), nearest(Y[50:], 10, Y[:50]))
    frame = pd.DataFrame(X, columns=list("abcdef"))
    reference = frame[50:], Y[50:]
    found = metrics.neighbor_recall_per_point(frame[:50][list("fedcba")], Y[:50], reference=reference)
    np.testing.assert_allclose(found, expected)
    assert metrics.neighbor_recall_per_point(X[:0], Y[:0], reference=reference).shape == (0,)
    with pytest.raises(ValueError, match="5 columns"):
        metrics.neighbor_recall(X[:50, :5], Y[:50], reference=reference)


@each_metric
def test_trustworthiness_and_continuity_are_scikit_learns(metric):
    expected = trustworthiness(X, Y, n_neighbors=8, metric=metric)
    assert metrics.trustworthiness(X, Y, k=8, metric=metric) == pytest.approx(expected, abs=1e-5)
    assert metrics.continuity(X, Y, k=8) == pytest.approx(trustworthiness(Y, X, n_neighbors=8), abs=1e-5)


@each_metric
def test_distance_correlation_is_spearmans(metric):
    expected = spearmanr(pdist(X, metric.replace("manhattan", "cityblock")), pdist(Y)).statistic
    assert metrics.distance_correlation(X, Y, metric=metric) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("k", [1, 10])
def test_label_accuracy_is_a_nearest_neighbour_classifiers(k):
    def nearest_breaks_ties(distances):
        return np.ones_like(distances) + 0.25 ** np.arange(1, k + 1)

    classifier = KNeighborsClassifier(k, weights=nearest_breaks_ties).fit(Y[100:], LABELS[100:])
    text = np.array(list("abcd"))[LABELS]
    own = metrics.label_accuracy(Y[100:], text[100:].tolist(), k=k)
    new = metrics.label_accuracy(Y[:100], text[:100], k=k, reference=(Y[100:], text[100:]))
    assert own == classifier.score(None, LABELS[100:])
    assert new == classifier.score(Y[:100], LABELS[:100])


def test_wholeness_is_the_largest_piece_of_the_most_torn_class():
    line = np.column_stack([np.arange(100.0), np.zeros(100)])
    torn = line + np.where(line[:, :1] < 70, 0, 1000)
    labels = [*["whole"] * 100, *["torn"] * 100, "alone"]
    assert metrics.wholeness(np.vstack([line, line, [[5, 5]]]), labels) == 1
    assert metrics.wholeness(np.vstack([line, torn, [[5, 5]]]), labels) == 0.7


@pytest.mark.parametrize("measure", [metrics.label_accuracy, metrics.wholeness])
def test_unlabelled_rows_are_left_out(measure):
    labels = pd.Series(LABELS.astype(str)).where(np.arange(300) >= 40)
    assert measure(Y, labels) == measure(Y[40:], LABELS[40:])
    with pytest.raises(ValueError, match="one label for each"):
        measure(Y, LABELS[1:])


@pytest.mark.parametrize(
    ("measure", "tolerance"), list(zip(OF_INPUT_AND_MAP, [0.1, 0.01, 0.005, 0.003, 0.02], strict=True))
)
def test_a_sample_estimates_the_whole(measure, tolerance):
    X, Y, _ = blobs(2_000)
    assert measure(X, Y, sample=1_000) == pytest.approx(measure(X, Y, sample=None), abs=tolerance)


def test_ranks_are_estimated_from_a_sample_of_a_large_input():
    rng = np.random.default_rng(0)
    X = rng.random((60_000, 2))
    assert metrics.trustworthiness(X, X, sample=300) == pytest.approx(1, abs=1e-4)
    assert metrics.trustworthiness(X, rng.permutation(X), sample=300) == pytest.approx(0.5, abs=0.02)


@each_measure
@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X * 1e-30,
        lambda X: X * 1e30,
        lambda X: X + 1e9,
        lambda X: torch.tensor(X, requires_grad=True),
        np.ndarray.tolist,
        np.asfortranarray,
        pd.DataFrame,
        scipy.sparse.csr_matrix,
    ],
)
def test_the_form_and_scale_of_the_input_do_not_matter(measure, convert):
    assert measure(convert(X), torch.tensor(Y)) == pytest.approx(measure(X, Y), abs=1e-4)


@each_measure
def test_precomputed_distances_score_like_features_and_are_not_written(measure):
    distances = cdist(X, X)
    distances.flags.writeable = False
    assert measure(distances, Y, metric="precomputed") == pytest.approx(measure(X, Y), abs=1e-4)
    for bad in (distances[:, 1:], -distances):
        with pytest.raises(ValueError, match=r"square|[Nn]egative"):
            measure(bad, Y, metric="precomputed")


def test_sparse_distances_serve_the_measures_that_need_only_neighbours():
    graph = NearestNeighbors().fit(X).kneighbors_graph(None, 10, mode="distance")
    assert metrics.neighbor_recall(graph, Y, metric="precomputed") == metrics.neighbor_recall(X, Y)
    assert metrics.continuity(graph, Y, metric="precomputed") == metrics.continuity(X, Y)
    with pytest.raises(ValueError, match="every distance"):
        metrics.trustworthiness(graph, Y, metric="precomputed")


@each_measure
def test_threads_and_the_tensor_path_give_the_same_score(measure):
    expected = measure(X, Y, n_jobs=1, sample=200)
    assert measure(X, Y, n_jobs=3, sample=200) == expected
    with tensors_only():
        assert measure(X, Y, sample=200) == pytest.approx(expected, abs=2e-3)


@each_measure
def test_equal_rows_and_collapsed_maps_get_a_finite_score(measure):
    assert np.isfinite([measure(np.ones_like(X), Y), measure(X, np.zeros_like(Y))]).all()


@each_measure
def test_bad_input_is_named(measure):
    holed = Y.copy()
    holed[7, 1] = np.nan
    for arguments, message in [
        ((X, Y[1:]), "300 rows"),
        ((X, holed), "Y .* row 7"),
        ((X[:1], Y[:1]), "at least"),
    ]:
        with pytest.raises(ValueError, match=message):
            measure(*arguments)
    with pytest.raises(ValueError, match="sample"):
        measure(X, Y, sample=0)


def test_too_many_neighbours_or_pairs_are_refused():
    with pytest.raises(ValueError, match="the most is 149"):
        metrics.trustworthiness(X, Y, k=150)
    line = np.arange(2e6)[:, None]
    with pytest.raises(MemoryError, match="GB"):
        metrics.distance_correlation(line, line, sample=None)
    with pytest.raises(MemoryError, match="GB"):
        metrics.neighbor_recall_per_point(line, line, k=1_000_000)


@pytest.mark.parametrize(
    "name", ["kl_divergence", "neighbor_recall", "trustworthiness", "continuity", "distance_correlation"]
)
def test_metric_params_reach_the_metric(name):
    X = np.random.default_rng(0).normal(size=(120, 4))
    measure, Y = getattr(metrics, name), X[:, :2]
    expected = measure(cdist(X, X, "minkowski", p=3), Y, metric="precomputed")
    assert measure(X, Y, metric="minkowski", metric_params={"p": 3}) == pytest.approx(expected, rel=1e-5)
