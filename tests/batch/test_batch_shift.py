"""`place_batch(correct=...)`, against shifts that are known."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

from embedkit import FrozenMap

SHIFT = np.random.default_rng(5).normal(0, 1.5, 12)


@pytest.mark.parametrize("size", [1, 6])
def test_a_shift_is_removed_and_the_new_group_is_kept(atlas, known, kinds, size):
    X, kind = kinds.draw([60, 30, 60, 90, 40])
    assert np.mean(atlas.place_batch(X + size * SHIFT).group >= 0) > 0.9
    batch = atlas.place_batch(X + size * SHIFT, correct=True)
    np.testing.assert_array_equal(batch.group, np.where(kind == 4, 0, -1))
    assert batch.transfer(known[1])[0][kind < 4].tolist() == kind[kind < 4].tolist()
    errors = np.linalg.norm(batch.embedding - atlas.transform(X), axis=1)[kind < 4]
    assert np.median(errors) < 0.5
    near = known[0][atlas.place(X[kind < 4]).neighbors[:, :10]]
    radius = np.median(np.sqrt(near.var(axis=1).sum(axis=1)))
    assert batch.shift == pytest.approx(size * np.linalg.norm(SHIFT) / radius, rel=0.15)


def test_a_shift_that_differs_by_kind(atlas, kinds):
    X, kind = kinds.draw([60, 60, 60, 60, 40])
    own = np.random.default_rng(0).normal(0, 0.8, (5, 12))
    batch = atlas.place_batch(X + SHIFT + own[kind], correct=True)
    np.testing.assert_array_equal(batch.group, np.where(kind == 4, 0, -1))


@pytest.mark.parametrize("counts", [[60] * 4, [60] * 5, [200], [20, 0, 0, 0, 300]], ids=str)
def test_without_a_shift_nothing_changes(atlas, kinds, counts):
    X = kinds.draw(counts)[0]
    plain, corrected = atlas.place_batch(X), atlas.place_batch(X, correct=True)
    assert corrected.shift == 0
    np.testing.assert_array_equal(corrected.embedding, plain.embedding)
    np.testing.assert_array_equal(corrected.novelty, plain.novelty)


@pytest.mark.parametrize("counts", [[0, 0, 0, 0, 100], [0, 0, 0, 0, 80, 80]], ids=str)
def test_a_batch_that_is_all_new_is_not_taken_for_a_shifted_one(atlas, kinds, counts):
    with pytest.warns(UserWarning, match="left uncorrected"):
        batch = atlas.place_batch(kinds.draw(counts)[0], correct=True)
    assert batch.shift == 0 and batch.group_sizes == tuple(counts[4:])


def test_a_new_group_is_not_dragged_onto_a_kind_that_the_batch_lacks(atlas, kinds):
    X, kind = kinds.draw([60, 60, 60, 60])
    X[kind == 3] += np.eye(12)[0] * 8
    np.testing.assert_array_equal(atlas.place_batch(X + 2 * SHIFT, correct=True).group, (kind == 3) - 1)


def test_each_labelled_batch_has_its_own_shift(atlas, kinds):
    X, kind = kinds.draw([90, 90, 90, 90, 60])
    lab = np.arange(len(X)) % 3
    batch = atlas.place_batch(X + np.outer([0, 1, -2], SHIFT)[lab], correct=np.array(["a", "b", "c"])[lab])
    np.testing.assert_array_equal(batch.group, np.where(kind == 4, 0, -1))
    assert batch.shifts["a"] == 0 and batch.shift == batch.shifts["c"]
    assert batch.shifts["c"] == pytest.approx(2 * batch.shifts["b"], rel=0.15)


def test_batches_too_small_for_a_shift_of_their_own_take_the_common_one(atlas, kinds):
    X = kinds.draw([40] * 4)[0] + SHIFT
    assert atlas.place_batch(X, correct=np.arange(160)).shift == atlas.place_batch(X, correct=True).shift > 1


def test_refusals(atlas, known):
    for correct, message in [
        ("yes", "got 'yes'"),
        (["a"], "each of the 3 rows"),
        (["a", None, "b"], "Row 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            atlas.place_batch(known[0][:3], correct=correct)
    bits = known[0] > 0
    with pytest.raises(ValueError, match="compared by 'hamming'"):
        FrozenMap(metric="hamming").fit(bits, atlas.embedding_).place_batch(bits, correct=True)


@pytest.fixture(scope="module")
def digits():
    """A reference without sixes; and a batch, whose last 25 rows are sixes."""
    X, digit = load_digits(return_X_y=True)
    is_later = np.random.default_rng(0).random(len(X)) < 0.33
    batch = np.concatenate([X[is_later & (digit != 6)], X[digit == 6][::3][:25]])
    return X[~is_later & (digit != 6)], batch


def test_a_correction_keeps_a_small_new_group(digits):
    known, X = digits
    shifted = X + np.random.default_rng(25).normal(0, 3, 64)
    group = FrozenMap().fit(known, known[:, 20:22]).place_batch(shifted, correct=True).group
    assert (group[-25:] == 0).sum() >= 20 and np.mean(group[:-25] >= 0) < 0.01


@pytest.mark.parametrize("pca", [5, 20])
def test_a_shift_that_pca_mostly_drops_is_found(digits, pca):
    known, X = digits
    shifted = X[:-25] + np.random.default_rng(1).normal(0, 1.5, 64)
    batch = FrozenMap(pca=pca).fit(known, known[:, 20:22]).place_batch(shifted, correct=True)
    assert batch.shift > 0 and batch.n_groups == 0 and np.mean(batch.novelty > 0.99) < 0.03


def test_a_rare_broad_kind_is_not_new_in_a_corrected_batch(kinds):
    def draw(counts, seed):
        X, kind = kinds.draw(counts, seed)
        return np.where(kind[:, None] == 4, kinds.centres[4] + 2.5 * (X - kinds.centres[4]), X)

    known = draw([500] * 4 + [40], 0)
    batch = FrozenMap().fit(known, known[:, :2]).place_batch(draw([100] * 4 + [40], 1) + SHIFT, correct=True)
    assert batch.shift > 0 and batch.n_groups == 0
