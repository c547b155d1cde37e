"""The refits behind `check`."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from embedkit import TSNE, Refits, plot
from embedkit.affinity.neighbors.indexes.dense import DenseIndex

KIND = np.arange(150) % 3
X = np.random.default_rng(0).normal(size=(150, 6)) + 8 * np.eye(6)[KIND]


@pytest.fixture(scope="module")
def refits():
    return Refits(X, [3, 20], n_seeds=2, labels={"kind": KIND}, scale=True, dof=0.8)


def test_the_maps_are_those_of_tsne_and_are_scored_against_the_scaled_rows(refits):
    alone = TSNE(perplexity=3, scale=True, dof=0.8, init="random", random_state=1).fit_transform(X)
    np.testing.assert_array_equal(refits.runs[1].embedding, alone)
    true, kept = np.argsort(cdist(X, X, "seuclidean"))[:, 1:11], []
    for run in refits.runs:
        shown = np.argsort(cdist(run.embedding, run.embedding))[:, 1:11]
        kept.append([len({*a} & {*b}) / 10 for a, b in zip(true, shown, strict=True)])
    np.testing.assert_allclose(refits.kept_worst, np.min(kept, axis=0), atol=1e-6)
    np.testing.assert_allclose(refits.scores["neighbours kept"], np.mean(kept, axis=1))
    assert refits.usual is refits.runs[2]


def test_the_report_names_the_best_perplexity_and_explains_each_score(refits, tmp_path):
    means = np.reshape(refits.scores["neighbours kept"], (2, 2)).mean(axis=1)
    plot.save_report(tmp_path / "report.html", refits)
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"Perplexity {[3, 20][means.argmax()]} keeps the local detail best" in html
    for score in ("Neighbours kept", "Trustworthiness", "Distance correlation", "KL", "Accuracy"):
        assert f"<p>{score}: " in html


def test_the_rows_are_searched_once_for_all_maps(monkeypatch):
    searches, search = [], DenseIndex.own_neighbors

    def counted(index, k, *rows):
        searches.append(index.features.shape[1])
        return search(index, k, *rows)

    monkeypatch.setattr(DenseIndex, "own_neighbors", counted)
    Refits(X, [2, 10], n_seeds=2)
    assert searches.count(X.shape[1]) == 1


def test_gaps_are_filled_on_request():
    gappy = np.where(np.eye(150, 6, dtype=bool), np.nan, X)
    assert Refits(gappy, [10], n_seeds=1, missing="fill").kept_mean.mean() > 0.4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"perplexities": [150]}, "below the number of rows"),
        ({"n_seeds": 30}, "to 64 maps"),
        ({"labels": {"kind": KIND[:5]}}, "kind"),
        ({"perplexity": 5}, "perplexities"),
    ],
)
def test_bad_arguments_are_refused_before_any_fit(arguments, message):
    with pytest.raises(ValueError, match=message):
        Refits(X, **arguments)
