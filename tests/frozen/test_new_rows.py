"""What `transform` and `place` promise about new rows."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import torch
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.utils.estimator_checks import check_estimator

from embedkit import TSNE, Affinities, FrozenMap, Placement
from embedkit.core.kernels import tensors_only


@pytest.fixture(params=["tsne", "frozen", "approximate"])
def case(request, digits, blobs):
    """A model, its reference rows and new rows."""
    if request.param == "approximate":
        return blobs.frozen, blobs.X, blobs.new[:300]
    return getattr(digits, request.param), digits.X, digits.new


def accuracy(digits, positions):
    return KNeighborsClassifier(10).fit(digits.Y, digits.labels).score(positions, digits.new_labels)


def test_a_row_gets_the_same_result_in_any_company(case):
    model, _, new = case
    together, order = model.place(new), np.random.default_rng(0).permutation(len(new))
    for rows in (order, order[:7], [5], [5, 5], np.tile(order, 20)):
        placed = model.place(new[rows])
        for name in Placement.ROW_FIELDS:
            np.testing.assert_array_equal(getattr(placed, name), getattr(together, name)[rows])
    np.testing.assert_array_equal(model.transform(new), together.embedding)


def test_reference_rows_land_on_themselves_and_nothing_moves(case):
    model, X, new = case
    before, rows = model.embedding_.copy(), new.copy()
    model.place(new).embedding[:] = 0
    model.transform(X[:1])[:] = 0
    np.testing.assert_array_equal(model.transform(X), before)
    np.testing.assert_array_equal(model.embedding_, before)
    np.testing.assert_array_equal(new, rows)


@pytest.mark.parametrize("noise", [1e-6, 1e-3])
def test_a_near_copy_lands_beside_its_original(case, noise):
    model, X, _ = case
    nudged = X[:500] + noise * X.std() * np.random.default_rng(0).normal(size=X[:500].shape)
    assert np.abs(model.transform(nudged) - model.embedding_[:500]).max() < 0.002 * np.ptp(model.embedding_)


@pytest.mark.parametrize("factor", [10, 1e6, 1e30])
def test_a_far_row_is_finite_and_novel(case, factor):
    model, X, _ = case
    placed = model.place(X[:50] * factor)
    assert np.isfinite(placed.embedding).all() and np.isfinite(placed.kl).all()
    assert 0.999 < placed.novelty.min() <= placed.novelty.max() <= 1


def test_zero_rows_give_an_empty_result(case):
    model, X, _ = case
    assert model.transform(X[:0]).shape == model.transform([]).shape == (0, 2)
    placed = model.place(X[:0])
    assert len(placed) == 0 and placed.neighbors.shape == (0, 15)
    assert [len(part) for part in placed.transfer(np.arange(len(X)))] == [0, 0]


def test_squared_distances_of_large_values_are_in_the_inputs_units(digits):
    X, new = 1e7 * digits.X, 1e7 * digits.new[:5]
    placed = FrozenMap(metric="sqeuclidean").fit(X, digits.Y).place(new)
    np.testing.assert_allclose(placed.distances[:, 0], cdist(new, X, "sqeuclidean").min(axis=1), rtol=1e-4)


def test_neighbors_are_the_true_ones(digits):
    new = digits.new + np.random.default_rng(0).normal(size=digits.new.shape) * 0.1  # no ties
    placed = digits.frozen.place(new)
    distances, indices = NearestNeighbors(n_neighbors=15).fit(digits.X).kneighbors(new)
    assert (placed.neighbors == indices).mean() > 0.999
    np.testing.assert_allclose(placed.distances, distances, rtol=1e-5)
    np.testing.assert_allclose(placed.weights.sum(axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_columns_are_matched_by_name(digits, frame):
    def table(rows, order=slice(None), **extra):
        return frame({**extra, **{f"c{i}": rows[:, i] for i in range(64)[order]}})

    model = FrozenMap().fit(table(digits.X), digits.Y)
    shuffled = table(digits.new, slice(None, None, -1), note=["text"] * len(digits.new))
    np.testing.assert_array_equal(model.transform(shuffled), digits.frozen.transform(digits.new))
    with pytest.raises(ValueError, match="'c0', 'c1'"):
        model.transform(table(digits.new, slice(2, None)))


def test_bad_rows_are_named(digits):
    with pytest.raises(ValueError, match=r"63 features.*expecting 64"):
        digits.tsne.transform(digits.new[:, 1:])
    rows = digits.new.copy()
    rows[4, 9] = np.nan
    with pytest.raises(ValueError, match="row 4, column 9"):
        digits.frozen.place(rows)
    with pytest.raises(NotFittedError):
        FrozenMap().place(rows)


@pytest.mark.parametrize(
    "convert",
    [
        np.uint8,
        np.float16,
        np.asfortranarray,
        np.ndarray.tolist,
        scipy.sparse.csr_array,
        scipy.sparse.coo_matrix,
    ],
)
def test_any_array_gives_the_same_place(digits, convert):
    np.testing.assert_array_equal(
        digits.frozen.transform(convert(digits.new)), digits.frozen.transform(digits.new)
    )


def test_tensors_in_give_tensors_out(digits):
    placed = digits.tsne.place(torch.tensor(digits.new, dtype=torch.bfloat16, requires_grad=True))
    results = [*(getattr(placed, name) for name in Placement.ROW_FIELDS), *placed.transfer(digits.labels)]
    assert all(isinstance(result, torch.Tensor) for result in results)
    np.testing.assert_array_equal(placed.embedding, digits.tsne.transform(digits.new))


@pytest.mark.parametrize(
    "settings",
    [
        {"metric": "cosine"},
        {"metric": "correlation"},
        {"metric": "manhattan"},
        {"metric": "seuclidean", "metric_params": {"V": np.full(64, 2.0)}},
        {"pca": 20},
        {"scale": True, "pca": 30},
        {"perplexity": [5, 40]},
        {"perplexity": 2},
    ],
    ids=lambda settings: ",".join(settings),
)
def test_every_metric_and_preprocessing(digits, settings):
    model = FrozenMap(**settings).fit(digits.X, digits.Y)
    assert accuracy(digits, model.transform(digits.new)) > 0.93
    np.testing.assert_array_equal(model.transform(digits.X[:50]), digits.Y[:50])
    assert np.isfinite(model.transform(np.zeros((1, 64)))).all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_reference(digits, metric):
    X = scipy.sparse.csr_array(digits.X * 0.37)
    model = FrozenMap(metric=metric).fit(X, digits.Y)
    assert accuracy(digits, model.transform(digits.new * 0.37)) > 0.93
    np.testing.assert_array_equal(model.transform(X[:50]), digits.Y[:50])


def test_precomputed_distances_match_features(digits):
    model = FrozenMap(metric="precomputed").fit(cdist(digits.X, digits.X), digits.Y)
    placed, expected = model.place(cdist(digits.new, digits.X)), digits.frozen.place(digits.new)
    np.testing.assert_allclose(placed.embedding, expected.embedding, atol=0.01)
    nearest = np.sort(cdist(digits.new, digits.X))
    isolation = nearest[:, :3].mean(axis=1) / np.sqrt(nearest[:, 29])
    assert np.diff(placed.score[isolation.argsort()]).min() > -1e-5 and np.ptp(placed.score) > 0.5
    assert len(pickle.dumps(model)) < 1_000_000  # the matrix is not kept
    with pytest.raises(ValueError, match="Negative"):
        model.transform(-cdist(digits.new, digits.X))


def test_sparse_precomputed_distances(digits):
    search = NearestNeighbors(n_neighbors=10).fit(digits.X)
    model = FrozenMap(metric="precomputed").fit(search.kneighbors_graph(mode="distance"), digits.Y)
    graph = search.kneighbors_graph(digits.new, mode="distance")
    placed = model.place(graph)
    assert accuracy(digits, placed.embedding) > 0.93
    assert (placed.neighbors[:, 10:] == -1).all() and (placed.weights[:, 10:] == 0).all()
    assert (placed.novelty > 0.99).mean() < 0.05
    with tensors_only():
        assert np.median(np.abs(model.transform(graph) - placed.embedding)) < 0.001


def test_tsne_places_after_affinities_but_not_after_a_graph(digits):
    affinities = Affinities(cdist(digits.X[:200], digits.X[:200]), 10, metric="precomputed")
    for _ in range(2):
        tsne = TSNE().fit(affinities)
        np.testing.assert_array_equal(
            tsne.transform(cdist(digits.X[:5], digits.X[:200])), tsne.embedding_[:5]
        )
    with pytest.raises(ValueError, match="fitted to a graph"):
        TSNE().fit(Affinities.from_graph(affinities.joint())).transform(digits.new)


@pytest.mark.parametrize("change", [lambda X: X * 1e-30, lambda X: X * 1e30, lambda X: X + 1e9])
def test_the_scale_of_the_rows_does_not_matter(digits, change):
    placed = FrozenMap().fit(change(digits.X), digits.Y).place(change(digits.new))
    expected = digits.frozen.place(digits.new)
    assert np.median(np.abs(placed.embedding - expected.embedding)) < 0.01
    np.testing.assert_allclose(placed.novelty, expected.novelty, atol=0.01)
    nearest = cdist(change(digits.new), change(digits.X)).min(axis=1)
    np.testing.assert_allclose(placed.distances[:, 0], nearest, rtol=1e-5)


@pytest.mark.parametrize("distinct", [1, 4])
def test_repeated_rows(distinct):
    rng = np.random.default_rng(0)
    rows, kinds = rng.normal(size=(distinct, 5)), np.arange(5000) % distinct
    Y = np.column_stack([kinds * 50, kinds * 0]) + rng.normal(size=(5000, 2))
    placed = FrozenMap().fit(rows[kinds], Y).place(np.vstack([rows, rows + 0.01]))
    np.testing.assert_allclose(placed.embedding[:, 0], np.tile(np.arange(distinct) * 50, 2), atol=20)
    assert placed.novelty[:distinct].max() < 0.5 and placed.novelty[distinct:].min() > 0.99


@pytest.mark.parametrize("n", [2, 3, 9])
def test_tiny_references(n):
    X = np.random.default_rng(n).normal(size=(n, 3))
    model = TSNE(perplexity=1).fit(X)
    np.testing.assert_array_equal(model.transform(X), model.embedding_)
    placed = model.place(X + 0.5)
    assert np.isfinite(placed.embedding).all() and np.isfinite(placed.novelty).all()


def test_threads_change_nothing(blobs):
    expected = blobs.frozen.transform(blobs.new)
    single = clone(blobs.frozen).set_params(n_jobs=1).fit(blobs.X, blobs.Y)
    np.testing.assert_array_equal(single.transform(blobs.new), expected)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(
            np.vstack(list(pool.map(single.transform, np.split(blobs.new, 30)))), expected
        )


def test_the_tensor_path_gives_the_kernels_result(digits):
    new = digits.new[:60] + np.random.default_rng(0).normal(size=(60, 64)) * 0.1
    model = FrozenMap().fit(digits.X[:600], digits.Y[:600])
    with tensors_only(), torch.device("meta"):  # a tensor made without naming its device would fail
        placed = FrozenMap().fit(digits.X[:600], digits.Y[:600]).place(new)
    assert np.quantile(np.abs(placed.embedding - model.transform(new)), 0.9) < 0.02
    np.testing.assert_allclose(placed.novelty, model.place(new).novelty, atol=0.01)


def test_working_memory_is_flat_and_a_callback_sees_the_chunks(digits, monkeypatch):
    monkeypatch.setattr("embedkit.strategies.frozen.reference.chunk_elements", lambda _: 90 * 100)
    peaks, seen = [], []
    for copies in (4, 40):
        rows = np.tile(digits.new, (copies, 1))
        tracemalloc.start()
        positions = digits.frozen.transform(rows)
        peaks.append(tracemalloc.get_traced_memory()[1] - rows.size)  # less the finiteness mask
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]
    np.testing.assert_array_equal(positions, np.tile(digits.frozen.transform(digits.new), (40, 1)))

    model = FrozenMap(callback=lambda progress: seen.append(progress.embedding) or progress.step == 2)
    np.testing.assert_array_equal(model.fit(digits.X, digits.Y).transform(rows), positions)
    np.testing.assert_array_equal(np.vstack(seen), positions)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_frozen_map_is_a_scikit_learn_estimator(monkeypatch):
    # The checks pass random labels as the map.
    monkeypatch.setattr("embedkit.strategies.frozen.adoption._CHANCE", 1.0)
    check_estimator(FrozenMap(perplexity=2))


def test_rows_that_belong_nowhere_stay_beside_the_map(digits):
    mixed = np.random.default_rng(0).permuted(digits.X, axis=0)  # each pixel from another image
    assert cdist(digits.tsne.transform(mixed), digits.Y).min(axis=1).max() < 2.001


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_column_that_is_constant_up_to_rounding_is_not_scaled_up(digits, dtype):
    X = digits.X[:300].astype(dtype)
    totals = (X / X.sum(axis=1, keepdims=True) * dtype(0.7)).sum(axis=1)
    assert np.ptp(totals) > 0
    with_totals, without = (FrozenMap(scale=True).fit(rows, digits.Y[:300]) for rows in (np.c_[X, totals], X))
    found = with_totals.place(np.c_[X + 1, totals[::-1]]).distances
    np.testing.assert_allclose(found, without.place(X + 1).distances, rtol=1e-5)


def test_a_query_with_a_repeated_column_name_is_refused():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    with pytest.raises(ValueError, match="repeat: 'b'"):
        FrozenMap().fit(table, table).place(table[["a", "b", "b"]])


def test_a_row_equally_far_from_all_has_a_confidence_at_chance():
    labels = np.arange(300) // 100
    model = FrozenMap().fit(np.eye(300), np.c_[labels, labels])
    assert model.place(np.zeros((1, 300))).transfer(labels)[1] < 0.6
