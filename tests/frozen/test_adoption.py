"""Maps made elsewhere."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier

from embedkit import Affinities, FrozenMap


@pytest.mark.parametrize(("factor", "shift"), [(60, 0), (60, 512), (1e-30, 0), (1e30, 0), (0.01, 1e9)])
def test_placements_follow_the_units_and_origin(digits, factor, shift):
    Y = digits.Y.astype(np.float64) * factor + shift
    model = FrozenMap().fit(digits.X, Y)
    assert model.kernel_scale_ == pytest.approx(factor * digits.frozen.kernel_scale_, rel=1e-3)
    errors = np.abs((model.transform(digits.new) - shift) / factor - digits.frozen.transform(digits.new))
    assert np.quantile(errors, 0.99) < 0.02
    np.testing.assert_array_equal(model.transform(digits.X), Y)


def test_the_estimated_scale_minimises_the_exact_tsne_cost(digits):
    P, squares = Affinities(digits.X).joint().toarray(), cdist(digits.Y, digits.Y, "sqeuclidean")

    def cost(scale):
        w = 1 / (1 + squares / scale**2)
        return np.log(w.sum() - len(w)) - P[P > 0] @ np.log(w[P > 0])

    best = minimize_scalar(cost, bounds=(0.05, 10), options={"xatol": 0.01}).x
    assert digits.frozen.kernel_scale_ == pytest.approx(best, rel=0.15)


def test_a_given_scale_is_used(digits):
    model = FrozenMap(kernel_scale=4).fit(digits.X, digits.Y * 4)
    assert model.kernel_scale_ == 4
    np.testing.assert_allclose(model.transform(digits.new) / 4, digits.tsne.transform(digits.new), atol=0.05)


@pytest.mark.parametrize("n", [100, 1500])
def test_shuffled_or_shifted_rows_are_refused(digits, n):
    for Y in (np.random.default_rng(0).permutation(digits.Y[:n]), np.roll(digits.Y[:n], 1, axis=0)):
        with pytest.raises(ValueError, match="do not correspond"):
            FrozenMap().fit(digits.X[:n], Y)


def test_a_poor_map_of_the_right_rows_is_accepted():
    X = np.random.default_rng(0).normal(size=(1000, 200))
    Y = PCA(2, random_state=0).fit_transform(X)
    np.testing.assert_array_equal(FrozenMap().fit(X, Y).transform(X[:5]), Y[:5])


@pytest.mark.parametrize("kind", ["whole pixels", "stray point", "line", "five axes", "frame", "tensor"])
def test_maps_of_other_shapes(digits, kind):
    Y = {
        "whole pixels": (digits.Y / 4).round().astype(int),
        "stray point": np.vstack([[1e8, 1e8], digits.Y[1:]]),
        "line": digits.labels * 10 + digits.Y[:, 0] / 100,
        "five axes": np.hstack([digits.Y, PCA(3).fit_transform(digits.X) / 10]),
        "frame": pd.DataFrame(digits.Y, columns=["x", "y"]),
        "tensor": torch.tensor(digits.Y),
    }[kind]
    model = FrozenMap().fit(digits.X, Y)
    classifier = KNeighborsClassifier(10).fit(np.asarray(model.embedding_), digits.labels)
    assert classifier.score(model.transform(digits.new), digits.new_labels) > 0.93


def test_the_callers_arrays_are_not_kept(digits):
    X, Y = digits.X.astype(np.float32), digits.Y.copy()
    model = FrozenMap().fit(X, Y)
    X[:], Y[:] = 0, 0
    np.testing.assert_array_equal(model.embedding_, digits.Y)
    np.testing.assert_array_equal(model.transform(digits.new), digits.frozen.transform(digits.new))


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({}, lambda Y: Y[1:], "1500 rows and Y has 1499"),
        ({}, lambda Y: np.vstack([Y[1:], [0, np.inf]]), "Y contains infinity, first at row 1499, column 1"),
        ({}, lambda Y: None, "give the map"),
        ({"n_components": 3}, np.asarray, "Y has 2 columns"),
        ({"kernel_scale": 0}, np.asarray, "kernel_scale must be a number above 0"),
        ({"perplexity": 1500}, np.asarray, "Try perplexity"),
    ],
)
def test_bad_arguments(digits, settings, change, message):
    with pytest.raises(ValueError, match=message):
        FrozenMap(**settings).fit(digits.X, change(digits.Y))
