"""About 1% of fresh ordinary rows are flagged, whatever ties the reference's rows to each other."""

import numpy as np
import pytest
import scipy.sparse
from scipy.signal import lfilter
from scipy.spatial.distance import cdist
from sklearn.base import clone

from embedkit import TSNE, FrozenMap, load
from embedkit.strategies.parametric.stream import Drift


@pytest.fixture(autouse=True)
def any_map(monkeypatch):
    """Novelty is judged in the input space, so these tests spend no time on a true map."""
    monkeypatch.setattr("embedkit.strategies.frozen.adoption._CHANCE", 1.0)


def fitted(X, metric="euclidean", groups=None):
    """A function from new rows to their placement."""
    Y = np.random.default_rng(0).normal(size=(X.shape[0], 2))
    if metric == "precomputed":
        model = FrozenMap(metric=metric).fit(cdist(X, X), Y, groups=groups)
        return lambda new: model.place(cdist(new, X))
    return FrozenMap(metric=metric).fit(X, Y, groups=groups).place


def flagged(placed):
    return (placed.novelty > 0.99).mean()


def series(memory, n, width, seed=0):
    shocks = np.random.default_rng(seed).normal(size=(n + 1000, width))
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], shocks, axis=0)[1000:]


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
@pytest.mark.parametrize(("copies", "noise"), [(2, 0.0), (3, 0.5)])
def test_shuffled_copies(digits, metric, copies, noise):
    rng = np.random.default_rng(0)
    X, new = np.tile(digits.X[:600][digits.labels[:600] != 0], (copies, 1)), digits.X[600:]
    place = fitted(rng.permutation(X + rng.normal(0, noise, X.shape)), metric)
    new, unseen = new + rng.normal(0, noise, new.shape), digits.labels[600:] == 0
    ordinary = place(new[~unseen])
    assert flagged(ordinary) < 0.03 and not Drift(1000).update(ordinary.novelty, len(X))[1]
    assert np.median(place(new[unseen]).novelty) > 0.9


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
@pytest.mark.parametrize("memory", [0.9, 0.99])
def test_rows_in_time_order(metric, memory):
    rows = series(memory, 4000, 10)
    place = fitted(rows[:2000], metric)
    ordinary = place(rows[2000:])
    assert flagged(ordinary) < 0.03 and not Drift(2000).update(ordinary.novelty, 2000)[1]
    assert flagged(place(rows[2000:2200] + 6)) > 0.99


def test_short_slow_series_have_not_shown_their_extremes():
    runs = [series(0.99, 4000, 10, seed) for seed in range(8)]
    assert np.mean([flagged(fitted(rows[:500])(rows[500:])) for rows in runs]) < 0.015


@pytest.mark.parametrize("seed", range(3))
def test_a_few_values_that_recur_are_never_flagged(seed):
    values = np.random.default_rng(seed).normal(size=(6, 5))
    place = fitted(values[np.random.default_rng(seed).integers(6, size=900)])
    assert flagged(place(values)) == 0 and flagged(place(values + 2)) == 1


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_classes_in_sorted_order_do_not_loosen_the_limit(metric):
    rng = np.random.default_rng(0)
    centres = 8 * np.eye(7, 12)
    place = fitted(np.repeat(centres[:6], 150, axis=0) + rng.normal(size=(900, 12)), metric)
    assert flagged(place(centres[np.arange(600) % 6] + rng.normal(size=(600, 12)))) < 0.03
    assert flagged(place(centres[:2].sum(axis=0) + rng.normal(size=(100, 12)))) > 0.9


def test_known_classes_in_sorted_order_are_no_drift(digits):
    drift, novelty = Drift(100), digits.frozen.place(digits.new[np.argsort(digits.new_labels)]).novelty
    assert not any(drift.update(batch, len(digits.X))[1] for batch in np.array_split(novelty, 20))


def test_a_trend_may_go_on_but_not_without_end():
    rows = np.random.default_rng(0).normal(size=(3000, 6))
    rows[:, 0] += np.arange(3000) / 150
    place = fitted(rows[:1500])
    assert flagged(place(rows[1500:])) < 0.05
    assert (
        flagged(place(rows[1500:] + 100 * np.eye(6)[0]))
        == flagged(place(rows[1500:] + 12 * np.eye(6)[1]))
        == 1
    )


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_groups_name_dependence_that_cannot_be_seen(metric):
    rng = np.random.default_rng(0)
    patient = rng.permutation(1200) % 30
    X = rng.normal(size=(30, 12))[patient] + 0.5 * rng.normal(size=(1200, 12))
    others = np.sqrt(1.25) * rng.normal(size=(1000, 12))
    assert flagged(fitted(X, metric)(others)) > 0.3
    assert flagged(fitted(X, metric, groups=[f"p{code}" for code in patient])(others)) < 0.05


@pytest.mark.parametrize(
    ("groups", "message"),
    [([1, 2], "each of the 40 rows"), (["a"] * 40, "two different"), ([1.0] * 39 + [np.nan], "row 39")],
)
def test_bad_groups_are_refused(groups, message):
    with pytest.raises(ValueError, match=message):
        TSNE(perplexity=5).fit(series(0, 40, 3), groups=groups)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_calibrate_resets_the_limit_and_leaves_the_map(metric, tmp_path):
    rows = np.c_[series(0, 4000, 5), np.full(4000, 3.0)]
    X, later = rows[:500], rows[500:] * [1.5, 1.5, 1.5, 1.5, 1.5, 2]
    model = FrozenMap(metric=metric).fit(X, X[:, :2])
    before = model.place(later[1500:])
    model.calibrate(later[:1500]).save(tmp_path / "model.npz")
    after = load(tmp_path / "model.npz").place(later[1500:])
    assert flagged(before) == 1 and 0.003 < flagged(after) < 0.02
    np.testing.assert_array_equal(after.embedding, before.embedding)
    assert flagged(model.place(later[:100] + 20 * np.eye(6)[0])) == 1
    with pytest.raises(ValueError, match="at least 20"):
        model.calibrate(later[:19])


def test_texts_with_words_that_the_reference_lacks_are_ordinary():
    rng = np.random.default_rng(0)
    words = rng.zipf(1.3, size=(1000, 40)) % 20_000
    texts = scipy.sparse.csr_array((np.ones(words.size), (np.arange(1000).repeat(40), words.ravel())))
    assert flagged(fitted(texts[:600], "cosine")(texts[600:])) < 0.03


def test_the_fit_does_not_depend_on_the_callers_array_afterwards():
    X = series(0, 200, 4)
    rows, model = X.copy(), TSNE(max_iter=20)
    expected = clone(model).fit(X).place(X + 1).score
    model.fit(rows)
    rows[:] = 0
    np.testing.assert_array_equal(model.place(X + 1).score, expected)


def test_a_large_reference_is_sampled_but_its_rare_columns_are_not_constant(monkeypatch):
    monkeypatch.setattr("embedkit.novelty.reference_rows._MOST_NUMBERS", 0)
    monkeypatch.setattr("embedkit.novelty.reference_rows._FEWEST_ROWS", 300)
    X = np.c_[series(0, 3000, 3), np.ones((3000, 8))]
    X[np.arange(8), 3 + np.arange(8)] = 1.01
    place = fitted(X)
    assert flagged(place(X[:8])) < 0.3 and flagged(place(X[8:])) < 0.03
