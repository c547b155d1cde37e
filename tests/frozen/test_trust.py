"""Novelty, and labels carried over from the neighbours."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from scipy.stats import kstest
from sklearn.metrics import roc_auc_score

from embedkit import TSNE, FrozenMap, Placement
from embedkit.novelty.calibration import NoveltyScale


def test_novelty_is_uniform_on_ordinary_rows(blobs):
    novelty = blobs.frozen.place(blobs.new).novelty
    assert kstest(novelty, "uniform").statistic < 0.04
    assert 0.004 < (novelty > 0.99).mean() < 0.02


def test_novelty_finds_a_class_that_was_left_out(digits):
    kept = digits.labels != 4
    novelty = FrozenMap().fit(digits.X[kept], digits.Y[kept]).place(digits.new).novelty
    assert roc_auc_score(digits.new_labels == 4, novelty) > 0.95


def test_the_scale_gives_ranks_and_keeps_rising_past_them():
    scale = NoveltyScale.fit(np.array([3.0, 1.0, 2.0]))
    np.testing.assert_allclose(
        scale(np.array([0, 1, 1.5, 2, 3, np.inf])), [0, 0.25, 0.375, 0.5, 0.75, 1], atol=1e-4
    )
    assert (np.diff(scale(np.linspace(0, 20, 100))) > 0).all()


@pytest.mark.parametrize("seed", range(5))
def test_tied_scores_raise_no_extra_alarms(seed):
    rng = np.random.default_rng(seed)
    ordinary, new = rng.poisson(rng.uniform(0.01, 3), size=(2, 20_000)).astype(np.float32)
    novelty = NoveltyScale.fit(ordinary)(np.sort(new))
    assert (novelty > 0.99).mean() < 0.015
    assert (np.diff(novelty) >= 0).all() and novelty.min() >= 0


@pytest.fixture
def placed():
    """Two rows among four reference rows."""
    neighbors, weights = np.array([[0, 1, 2], [3, 2, -1]]), np.float32([[0.4, 0.35, 0.25], [0.75, 0.25, 0]])
    return Placement(np.zeros((2, 2)), None, None, neighbors, None, weights, n_reference=4)


@pytest.mark.parametrize(
    "labels",
    [
        ["a", "b", "b", "c"],
        [7, -1, -1, 9],
        [True, False, False, True],
        pd.Series(["007", "7", "7", "x"], index=[3, 2, 1, 0]),
        pd.Series([0.5, 1.5, 1.5, 2.5], dtype="category"),
        pd.Series([None, 2, 2, 3], dtype="Int64"),
        pl.Series([None, 2, 2, 3]),
        pl.Series(["a", "b", "b", "c"]),
    ],
)
def test_categories_go_by_weighted_vote(placed, labels):
    result, confidence = placed.transfer(labels)
    assert list(result) == list(labels)[1::2]
    np.testing.assert_allclose(confidence, [0.6, 0.75], rtol=1e-6)


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_missing_categories_abstain(placed, missing):
    result, confidence = placed.transfer(["a", missing, missing, missing])
    assert result[0] == "a" and pd.isna(result[1])
    np.testing.assert_allclose(confidence, [0.4, 0])


@pytest.mark.parametrize("missing", [None, np.nan])
def test_missing_numbers_abstain(placed, missing):
    result, confidence = placed.transfer([2.5, missing, missing, missing])
    np.testing.assert_allclose(result, [2.5, np.nan])
    np.testing.assert_allclose(confidence, [0.4, 0])


def test_numbers_are_averaged(placed):
    values = np.array([0, 0, 4, 8])
    for result, confidence in (placed.transfer(values * 1.0), placed.transfer(values, numeric=True)):
        np.testing.assert_allclose(result, [1, 7], rtol=1e-6)
        np.testing.assert_allclose(confidence, 1 - 3 / values.var(), rtol=1e-6)
    assert list(placed.transfer(values * 1.0, numeric=False)[0]) == [0, 8]


def test_labels_must_cover_the_reference(placed):
    with pytest.raises(ValueError, match="each of the 4 reference rows"):
        placed.transfer([1, 2])


def test_transferred_digits_are_right_and_doubt_marks_the_errors(digits):
    result, confidence = digits.tsne.place(digits.new).transfer(digits.labels)
    right = result == digits.new_labels
    assert right.mean() > 0.96
    assert confidence[~right].mean() < confidence[right].mean() - 0.15


@pytest.mark.parametrize("adopted", [False, True])
def test_novelty_stays_calibrated_when_components_follow_noise(adopted):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(5, 200))
    rows = centres[rng.integers(5, size=2400)] + rng.normal(size=(2400, 200))
    X, ordinary = rows[:400], rows[400:]
    model = TSNE(pca=50).fit(X)
    model = FrozenMap(pca=50).fit(X, model.embedding_) if adopted else model
    novelty = model.place(ordinary).novelty
    assert 0.35 < np.median(novelty) < 0.65
    assert (novelty > 0.99).mean() < 0.03
    assert np.median(model.place(rng.normal(size=(50, 200)) * 1.5).novelty) > 0.99


def test_a_column_of_timestamps_in_sparse_rows_does_not_upset_novelty():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(1200, 400))
    rows = scipy.sparse.csr_array(np.c_[noise * (noise > 1), 1.7e9 + rng.normal(size=1200)])
    assert 0.35 < TSNE(pca=50).fit(rows[200:]).place(rows[:200]).novelty.mean() < 0.65


def test_labels_may_be_indexed_by_any_words():
    X = np.random.default_rng(0).normal(size=(4, 3))
    labels = pd.Series([7, 7, 7, 7], index=["attach", "detach", "numpy", "float"])
    assert TSNE(perplexity=1).fit(X).place(X).transfer(labels)[0].tolist() == [7] * 4
