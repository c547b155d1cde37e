"""`place_batch` without correction: which rows are new together, and where they go."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from scipy.signal import lfilter
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

from embedkit import TSNE, FrozenMap, metrics
from embedkit.core.graph import Graph
from embedkit.strategies.frozen.batch import islands

MIXED = [40, 40, 40, 40, 60, 25]


def expected_groups(kind):
    return np.where(kind < 4, -1, kind - 4)


def test_new_kinds_form_numbered_groups_and_familiar_rows_are_inserted(atlas, kinds):
    X, kind = kinds.draw(MIXED)
    before = atlas.embedding_.copy()
    batch = atlas.place_batch(X)
    np.testing.assert_array_equal(batch.group, expected_groups(kind))
    assert (batch.group_sizes, batch.shift, batch.shifts) == ((60, 25), 0, {})
    assert batch.novelty[kind >= 4].min() > 0.99 and (batch.novelty[kind < 4] > 0.99).mean() < 0.05
    np.testing.assert_array_equal(batch.score > 1, batch.novelty > 0.99)
    np.testing.assert_array_equal(batch.embedding[kind < 4], atlas.transform(X)[kind < 4])
    np.testing.assert_array_equal(atlas.embedding_, before)


@pytest.mark.parametrize("n_components", [1, 2, 3])
def test_islands_lie_in_free_space_and_keep_their_neighbours(known, kinds, n_components):
    atlas = TSNE(n_components).fit(known[0])
    X, kind = kinds.draw(MIXED)
    Y = atlas.place_batch(X).embedding
    for new in (4, 5):
        island, others = Y[kind == new], np.vstack([atlas.embedding_, Y[kind != new]])
        assert 1.5 < cdist(island, others).min() < 0.3 * np.ptp(atlas.embedding_)
    nearest = [cdist(rows[kind == 4], rows[kind == 4]).argsort(axis=1)[:, 1:11] for rows in (X, Y)]
    assert np.mean([np.isin(a, b).mean() for a, b in zip(*nearest, strict=True)]) > 0.3  # chance is 0.17


def test_an_island_lies_beside_its_closest_relatives(atlas, known, kinds):
    for relative in range(4):
        X = kinds.draw([0] * relative + [40])[0] + np.eye(12)[0] * 9
        Y = atlas.place_batch(X).embedding
        assert known[1][cdist(Y.mean(axis=0)[None], atlas.embedding_).argmin()] == relative


def test_the_islands_gradient_is_that_of_the_whole_maps_cost():
    rng = torch.Generator().manual_seed(0)
    land, points = torch.randn((30, 2), generator=rng) * 3, torch.randn((8, 2), generator=rng) + 6
    p = torch.rand((8, 8), generator=rng).fill_diagonal_(0)
    p = (p + p.T) / 8
    graph = Graph.from_rows(torch.arange(8).expand(8, -1), p)
    objective = islands.IslandDivergence(
        graph, land[:24].view(8, 3, 2), islands.Mainland(land, 30, 1.0, land)
    )

    def cost(y):
        whole = torch.cat([y, land.double()])
        w = 1 / (1 + (whole[:, None] - whole).square().sum(dim=2))
        ties = w[:8, 8:32].view(8, 8, 3)[range(8), range(8)].log().mean(dim=1).sum()
        return (w.sum() - 38).log() - ((p * w[:8, :8].log()).sum() + 2 * islands._RELATIVES_SHARE * ties) / 38

    y = points.double().requires_grad_()
    (truth,) = torch.autograd.grad(cost(y) * 38 / 4, y)
    np.testing.assert_allclose(objective.slope(points, 1.0).gradient, truth, atol=1e-5)
    change = objective.cost(points * 1.5) - objective.cost(points)
    assert change == pytest.approx(float(cost(points.double() * 1.5) - cost(points.double())), abs=1e-5)


@pytest.mark.parametrize("counts", [[80] * 4, [400], [0, 20], [900, 5, 5, 5], [800] * 4], ids=str)
def test_known_kinds_in_any_proportion_are_not_new(atlas, kinds, counts):
    batch = atlas.place_batch(kinds.draw(counts)[0])
    assert batch.n_groups == 0 and (batch.novelty > 0.99).mean() <= 0.05


def test_rare_known_rows_beside_a_large_new_group_stay_out_of_it(atlas, kinds):
    X, kind = kinds.draw([2, 2, 2, 2, 200])
    batch = atlas.place_batch(X)
    np.testing.assert_array_equal(batch.group, expected_groups(kind))
    assert batch.novelty[kind < 4].max() < 0.99


@pytest.mark.parametrize("noise", [0, 0.05])
def test_replicates_count_as_one_piece_of_evidence(atlas, kinds, noise):
    X, kind = (part.repeat(20, axis=0) for part in kinds.draw([10, 10, 10, 10, 1]))
    batch = atlas.place_batch(X + np.random.default_rng(0).normal(0, noise, X.shape))
    np.testing.assert_array_equal(batch.group, expected_groups(kind))


@pytest.mark.parametrize("form", ["twice", "triplets", "ar 0.9", "ar 0.99", "sorted"])
def test_a_reference_of_dependent_rows_raises_no_groups(kinds, form):
    rng = np.random.default_rng(0)
    if form.startswith("ar"):
        series = lfilter([1], [1, -float(form[3:])], rng.normal(size=(5000, 6)), axis=0)
        X, new = series[500:3500], series[4000:]
    else:
        (X, kind), new = kinds.draw([100] * 4, seed=0), kinds.draw([100] * 4)[0]
        X = {"twice": X.repeat(2, axis=0), "triplets": X.repeat(3, axis=0), "sorted": X[kind.argsort()]}[form]
        X = rng.permutation(X + rng.normal(0, 0.05, X.shape)) if form == "triplets" else X
    assert np.mean(FrozenMap().fit(X, X[:, :2]).place_batch(new).group >= 0) <= 0.02


def test_a_group_that_pca_hides_is_found():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 60)) * np.where(np.arange(60) < 5, 3, 1)
    X[860:, 30:] += 1.3
    batch = FrozenMap(pca=5).fit(X[:600], X[:600, :2]).place_batch(X[600:])
    assert np.mean((batch.group == 0) == (np.arange(300) >= 260)) > 0.97


def test_unseen_sixes_get_an_island_and_no_label():
    X, digit = load_digits(return_X_y=True)
    is_new = (np.arange(len(X)) % 4 == 0) | ((digit == 6) & (np.arange(len(X)) % 2 == 0))
    is_known = ~is_new & (digit != 6)
    batch = TSNE().fit(X[is_known]).place_batch(X[is_new])
    six = digit[is_new] == 6
    assert np.mean(batch.group[six] == 0) > 0.9 and np.mean(batch.group[~six] >= 0) < 0.02
    assert np.mean(batch.transfer(digit[is_known])[0][~six] == digit[is_new][~six]) > 0.94
    assert metrics.trustworthiness(X[is_new], batch.embedding) > 0.9


def test_grouped_rows_get_no_label_of_any_type(atlas, known, kinds):
    X, kind = kinds.draw(MIXED)
    batch, names = atlas.place_batch(X), np.array(list("abcdef"))
    for form in (lambda k: k, names.__getitem__, lambda k: k * 0.5):
        labels, confidence = batch.transfer(form(known[1]))
        np.testing.assert_array_equal(pd.isna(labels), kind >= 4)
        np.testing.assert_array_equal(confidence == 0, kind >= 4)
        assert labels[kind < 4].tolist() == pytest.approx(form(kind[kind < 4]).tolist())
    labels, _ = atlas.place_batch(torch.tensor(X)).transfer(torch.tensor(known[1]))
    np.testing.assert_array_equal(labels.isnan(), kind >= 4)


FORMS = {
    "cosine": ({"metric": "cosine"}, lambda X: X),
    "manhattan": ({"metric": "manhattan"}, lambda X: X),
    "scaled": ({"scale": True}, lambda X: X * 10.0 ** np.arange(12)),
    "tiny": ({}, lambda X: X * 1e-30),
    "offset": ({}, lambda X: X + 1e9),
    "sparse": ({}, scipy.sparse.csr_array),
    "wide and sparse": (
        {"metric": "cosine"},
        lambda X: scipy.sparse.csr_array(np.pad(X, [(0, 0), (0, 300)])),
    ),
    "named": ({"pca": 8}, lambda X: pd.DataFrame(X, columns=list("abcdefghijkl"))),
    "gaps": ({"missing": "fill"}, lambda X: np.where(np.arange(X.size).reshape(X.shape) % 97, X, np.nan)),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_rows_on_an_adopted_map_in_its_units(atlas, known, kinds, form):
    settings, convert = FORMS[form]
    X, kind = kinds.draw(MIXED)
    Y = atlas.embedding_.astype(np.float64) * 1e-3 + 500
    adopted = FrozenMap(**settings).fit(convert(known[0]), Y)
    for batch in (adopted.place_batch(convert(X)), adopted.extend(convert(X + 1.0), correct=True).added_):
        assert np.mean(batch.group == expected_groups(kind)) > 0.97
        assert 1e-3 < cdist(batch.embedding[batch.group >= 0], Y).min() < 30e-3


def test_neither_order_nor_threads_change_the_result(atlas, kinds):
    X = kinds.draw(MIXED)[0]
    batch, reverse = atlas.place_batch(X), atlas.place_batch(X[::-1])
    np.testing.assert_array_equal(reverse.group[::-1], batch.group)
    np.testing.assert_allclose(reverse.score[::-1], batch.score, rtol=1e-4)
    one, two = (
        FrozenMap(n_jobs=n).fit(X[:200], X[:200, :2]).place_batch(X + 1, correct=True) for n in (1, 2)
    )
    np.testing.assert_array_equal(one.embedding, two.embedding)


@pytest.mark.parametrize("m", [0, 1, 2, 9])
def test_a_few_rows_are_judged_alone(atlas, kinds, m):
    X = kinds.draw([3] * 5)[0][:m]
    batch, alone = atlas.place_batch(X, correct=True), atlas.place(X)
    assert batch.group.tolist() == [-1] * m
    np.testing.assert_array_equal(batch.embedding, alone.embedding)
    np.testing.assert_array_equal(batch.novelty, alone.novelty)


def test_a_stray_row_is_novel_and_spoils_no_other(atlas, kinds):
    X = kinds.draw([5] * 4)[0]
    X[0] *= 1e6
    batch = atlas.place_batch(X)
    assert np.flatnonzero(batch.score > 1.5).tolist() == [0] and np.isfinite(batch.embedding).all()


@pytest.mark.parametrize("n", [40, 200])
def test_a_reference_of_few_distinct_rows(n):
    X = np.eye(4)[np.arange(n) % 4]
    batch = (
        FrozenMap(perplexity=2)
        .fit(X, X @ np.arange(8.0).reshape(4, 2) ** 2)
        .place_batch(np.vstack([np.eye(4).repeat(10, axis=0), np.full((20, 4), 9.0)]), correct=True)
    )
    assert batch.group.tolist() == [-1] * 40 + [0] * 20 and np.isfinite(batch.embedding).all()


def test_precomputed_distances_are_refused(known, atlas):
    distances = cdist(known[0], known[0])
    with pytest.raises(ValueError, match="precomputed distances lack"):
        FrozenMap(metric="precomputed").fit(distances, atlas.embedding_).place_batch(distances[:50])
