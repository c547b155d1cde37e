import numpy as np
import pytest
from fleets import long_form, steps
from scipy.spatial.distance import cdist
from scipy.stats import pearsonr

from embedkit.metrics import movement_correlation, preservation

X = np.random.default_rng(0).normal(size=(3, 130, 5))
Y = X[..., :2]


def test_preservation_matches_its_definition():
    shares = []
    for frame, points in zip(X, Y, strict=True):
        true, shown = (cdist(rows, rows).argsort(axis=1)[:, 1:] for rows in (frame, points))
        for k in (130 * percent // 100 for percent in range(1, 21)):
            shares += [len(set(a[:k]) & set(b[:k])) / k for a, b in zip(true, shown, strict=True)]
    assert preservation(X, Y) == pytest.approx(np.mean(shares))
    assert preservation(X, Y, sample=60) == pytest.approx(np.mean(shares), abs=0.03)
    assert preservation(Y, 3 * Y) == pytest.approx(1)


def test_ties_do_not_count_as_agreement():
    assert preservation(np.ones_like(X), np.ones_like(Y)) < 0.3


def test_movement_correlation_matches_scipy():
    assert movement_correlation(X, Y) == pytest.approx(pearsonr(steps(X).ravel(), steps(Y).ravel())[0])


@pytest.mark.parametrize("measure", [preservation, movement_correlation])
def test_long_form_in_any_order(measure):
    order = np.random.default_rng(1).permutation(390)
    rows, ids, times = (part[order] for part in long_form(X))
    assert measure(rows, rows[:, :2], ids=ids, times=times) == pytest.approx(measure(list(X), list(Y)))
    with pytest.raises(ValueError, match="same frames and rows"):
        measure(X, Y[:2])


def test_undefined_scores_are_nan():
    assert np.isnan(movement_correlation(X, np.zeros_like(Y)))
    assert np.isnan(movement_correlation(X[:1], Y[:1]))
    assert np.isnan(preservation(X[0], Y[0]))
