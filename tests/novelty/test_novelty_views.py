"""What the detector sees, what it blames, and what it makes of gaps, in a frozen map and in a network."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist, mahalanobis
from sklearn.metrics import roc_auc_score

from embedkit import TSNE, FrozenMap, ParametricTSNE, load
from embedkit.novelty.views.whitening import Whitening

UNITS = np.array([1e-3, 1e-3, 1, 1e4, 1e-6, 1e-6, 1, 1])
FORMAT_1 = Path(__file__).parents[1] / "modelfile" / "format_1"


def plant(n, seed):
    """Columns 0 and 1 lie on a ring, 4 follows 5 closely, and 6 and 7 are constant."""
    rng = np.random.default_rng(seed)
    rows, angle = rng.normal(size=(n, 8)), rng.uniform(0, 2 * np.pi, n)
    rows[:, :2] = np.c_[np.cos(angle), np.sin(angle)] + 0.01 * rows[:, :2]
    rows[:, 4], rows[:, 6:] = rows[:, 5] + 0.002 * rows[:, 4], [0.3, 0]
    return rows * UNITS


X, NEW = plant(1500, 0), plant(400, 1)


def quick(kind, **settings):
    if kind == "network":
        return ParametricTSNE(epochs=1, kl_epochs=0, n_regions=8, **settings)
    return TSNE(max_iter=20, **settings)


def flagged(model, rows):
    return (model.place(rows).novelty > 0.99).mean()


def changed(column, values):
    rows = NEW.copy()
    rows[:, column] = values
    return rows


@pytest.fixture(scope="module", params=["map", "map,scale", "map,pca", "network"])
def model(request):
    kind, _, option = request.param.partition(",")
    return quick(kind, **{"scale": {"scale": True}, "pca": {"pca": 5}, "": {}}[option]).fit(X)


def test_ordinary_rows_pass(model):
    placed = model.place(NEW)
    assert (placed.novelty > 0.99).mean() < 0.03
    np.testing.assert_array_equal(placed.score > 1, placed.novelty > 0.99)


def test_a_broken_correlation_is_seen_and_named(model):
    rows = changed(4, NEW[:, 4] + 0.03 * UNITS[4])
    shares = model.contributions(rows)
    assert flagged(model, rows) == 1 and shares[:, 4:6].sum(axis=1).min() > 0.5
    np.testing.assert_allclose(shares.sum(axis=1), 1, rtol=1e-5)


def test_a_row_off_the_sheet_is_seen_whatever_the_units(model):
    rows = changed(slice(0, 2), 0.1 * NEW[:, :2])
    assert flagged(model, rows) > 0.9
    assert (model.contributions(rows).argmax(axis=1) < 2).mean() > 0.9


@pytest.mark.parametrize(("column", "value"), [(6, 0.0), (6, 0.3001), (7, 1e-9)])
def test_a_constant_column_that_moves_is_named(model, column, value):
    rows = changed(column, value)
    assert model.place(rows).novelty.min() > 0.999
    assert (model.contributions(rows)[:, column] == 1).all()
    assert flagged(model, NEW.astype(np.float32)) < 0.03  # rounding is no change


def test_the_score_grows_in_step_with_the_fault(model):
    scores = [np.median(model.place(changed(2, size)).score) for size in (10, 100, 1000)]
    assert scores[0] > 1 and all(7 < ratio < 14 for ratio in np.divide(scores[1:], scores[:-1]))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_absurd_value_is_named_also_beside_a_gap(model):
    rows = changed(2, 1e300)[:2]
    rows[1, 3] = np.nan
    filling = copy.copy(model).set_params(missing="fill")
    shares = filling.contributions(rows)
    assert shares.argmax(axis=1).tolist() == [2, 2] and flagged(filling, rows) == 1
    np.testing.assert_allclose(shares.sum(axis=1), 1, rtol=1e-5)


def test_a_dead_sensor_raises_no_alarm_and_hides_no_other_fault(model):
    model = copy.copy(model).set_params(missing="fill")
    for column in range(8):
        assert flagged(model, changed(column, np.nan)) < 0.03
    rows = changed(2, 30)
    rows[:, 5] = np.nan
    shares = model.contributions(rows)
    assert flagged(model, rows) == 1 and (shares.argmax(axis=1) == 2).all() and not shares[:, 5].any()
    assert np.isnan(model.place(np.full((1, 8), np.nan)).novelty).all()


def test_a_row_is_judged_alike_alone_and_after_saving(model, tmp_path):
    rows = np.where(np.random.default_rng(0).random(NEW.shape) < 0.1, np.nan, NEW)
    model = copy.copy(model).set_params(missing="fill")
    model.save(tmp_path / "model.npz")
    expected = model.place(rows)
    for other in (load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        alone = [other.place(row[None]) for row in rows[:20]]
        np.testing.assert_array_equal([placed.score[0] for placed in alone], expected.score[:20])
        np.testing.assert_array_equal([placed.embedding[0] for placed in alone], expected.embedding[:20])


def test_noise_in_small_columns_does_not_hide_what_the_map_shows():
    rng = np.random.default_rng(0)
    rows = np.c_[plant(1200, 0)[:, :2] * 1e4, 0.01 * rng.normal(size=(1200, 40))]
    model = FrozenMap().fit(rows[:1000], rows[:1000, :2])
    assert flagged(model, rows[1000:] * np.r_[0.7, 0.7, np.ones(40)]) > 0.95


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("width", [30, 300])
def test_a_change_only_in_what_pca_dropped_is_flagged(width, convert):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(900, 3)) @ rng.normal(size=(3, width)) + 0.1 * rng.normal(size=(900, width))
    model = quick("map", pca=3).fit(convert(rows[:600]))
    axes = model.space_.axes
    faulty = rows[600:] + 4 * (np.eye(width)[7] - axes @ axes[7])
    assert flagged(model, convert(rows[600:])) < 0.03 and flagged(model, convert(faulty)) > 0.95
    assert (model.contributions(convert(faulty)).argmax(axis=1) == 7).mean() > 0.95


def test_under_cosine_a_rows_length_is_no_fault(digits):
    model = FrozenMap(metric="cosine").fit(digits.X[:500], digits.Y[:500])
    np.testing.assert_allclose(model.place(100 * digits.new).score, model.place(digits.new).score, rtol=1e-4)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_a_spike_is_named_although_it_turns_the_whole_row(metric):
    rng = np.random.default_rng(0)
    rows = 1 + 0.03 * rng.normal(size=(880, 3)) @ rng.normal(size=(3, 8)) + 0.01 * rng.normal(size=(880, 8))
    rows, columns = rows * np.arange(1, 9), np.arange(80) % 8
    model = quick("map", metric=metric).fit(rows[:800])
    for factor in (0, 2, 10, 1e4, 1e30):
        spiked = np.where(np.eye(8)[columns], factor * rows[800:], rows[800:])
        np.testing.assert_array_equal(model.contributions(spiked).argmax(axis=1), columns)


def test_precomputed_distances_have_no_columns_and_no_gaps():
    distances = cdist(X[:50], X[:50])
    with pytest.raises(ValueError, match="no columns"):
        quick("map", metric="precomputed").fit(distances).contributions(distances)
    with pytest.raises(ValueError, match="not to precomputed"):
        quick("map", metric="precomputed", missing="fill").fit(distances)


def test_the_whitening_has_the_textbook_distance_and_conditional_mean():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 4)) @ rng.normal(size=(4, 4)) + 5
    whitening, mean, covariance = Whitening.fit(rows), rows.mean(axis=0), np.cov(rows.T, ddof=0)
    expected = [mahalanobis(row, mean, np.linalg.inv(covariance)) for row in rows]
    np.testing.assert_allclose(np.linalg.norm(whitening.apply(rows), axis=1), expected, rtol=1e-3)
    guesses = mean[:2] + (rows - mean)[:, 2:] @ np.linalg.solve(covariance[2:, 2:], covariance[2:, :2])
    np.testing.assert_allclose(whitening.fill(rows * [np.nan, np.nan, 1, 1])[:, :2], guesses, atol=1e-3)


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array, pd.DataFrame])
def test_a_fit_with_gaps_maps_and_judges_as_one_without(digits, convert):
    rows = np.where(np.random.default_rng(0).random(digits.X.shape) < 0.15, np.nan, digits.X)[:700]
    given = convert(rows).add_prefix("pixel") if convert is pd.DataFrame else convert(rows)
    with pytest.raises(ValueError, match=r"NaN.*missing='fill'"):
        TSNE().fit(given)
    model = TSNE(missing="fill").fit(given)
    placed = model.place(digits.new)
    assert (placed.transfer(digits.labels[:700])[0] == digits.new_labels).mean() > 0.92
    assert (placed.novelty > 0.99).mean() < 0.03
    np.testing.assert_array_equal(model.transform(given), model.embedding_)
    assert hasattr(model, "feature_names_in_") == (convert is pd.DataFrame)


def test_gaps_are_neither_infinity_nor_a_whole_column():
    with pytest.raises(ValueError, match="infinity, first at row 0, column 2"):
        quick("map", missing="fill").fit(changed(2, np.inf))
    with pytest.raises(ValueError, match=r"Column 2.*no value at all"):
        quick("network", missing="fill").fit(changed(2, np.nan))
    with pytest.raises(ValueError, match="missing must be one of"):
        quick("map", missing="drop").fit(X)


def test_a_network_fits_and_streams_with_gaps():
    rows = np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)
    net = quick("network", missing="fill").fit(rows)
    batch = next(net.stream([rows], novelty=True))
    np.testing.assert_array_equal(batch.embedding, net.embedding_)
    assert not batch.bad.any() and flagged(net, NEW) < 0.03


@pytest.mark.parametrize("kind", ["map", "network"])
def test_first_use_from_several_threads_sees_the_rows_as_they_were_fitted(kind):
    rows = X[:300].copy()
    expected = quick(kind, random_state=0).fit(rows).place(NEW)
    model = quick(kind, random_state=0).fit(rows)
    rows[:] = 0
    with ThreadPoolExecutor(4) as pool:
        for placed in pool.map(model.place, [NEW] * 4):
            np.testing.assert_array_equal(placed.score, expected.score)
            np.testing.assert_array_equal(placed.embedding, expected.embedding)


def test_a_pickled_network_holds_no_training_rows():
    assert X[7].tobytes() not in pickle.dumps(quick("network").fit(X[:200]))


def test_a_detector_takes_in_a_new_group_and_forgets_nothing(model):
    group, old = changed(2, NEW[:, 2] + 30), model.detector_
    new = old.including(group[:300])
    assert (new.assess(group[300:]).score > 1).mean() < 0.05 < 1 < new.assess(changed(2, 15)).score.min()
    assert (new.assess(NEW).score <= old.assess(NEW).score).all() and old.including(NEW) is old


@pytest.mark.parametrize("name", ["tsne", "tsne_cells", "tsne_sparse", "frozen", "regions", "smooth"])
def test_format_1_models_score_and_explain(name):
    model, new = load(FORMAT_1 / f"{name}.npz"), np.load(FORMAT_1 / "expected.npz")[f"{name}_new"]
    faulty = new - 50 * np.ptp(new) * np.eye(new.shape[1])[1]
    scores = np.r_[model.place(new).score, model.place(faulty).score]
    assert (
        roc_auc_score(np.arange(len(scores)) >= len(new), scores) > 0.95 and np.median(scores[: len(new)]) < 1
    )
    np.testing.assert_allclose(model.contributions(faulty).sum(axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize("case", ["plant", "wide", "format 1"])
def test_onnx_gives_the_score_and_the_novelty(case, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    if case == "plant":
        trend = np.linspace(0, 5, 500)[:, None] * np.eye(8)[2]
        net, rows = quick("network").fit(X[:500] + trend), np.r_[NEW, changed(6, 0)[:5], changed(2, 1e3)[:5]]
        net.detector_ = net.detector_.including(changed(3, NEW[:, 3] + 1e6))
    elif case == "wide":
        rows = np.random.default_rng(0).normal(size=(300, 150))
        net = quick("network", metric="cosine").fit(rows[:200])
    else:
        net, rows = load(FORMAT_1 / "regions.npz"), np.load(FORMAT_1 / "expected.npz")["regions_new"]
    net.to_onnx(tmp_path / "net.onnx", dtype=np.float64)
    session, placed = runtime.InferenceSession(tmp_path / "net.onnx"), net.place(rows)
    score, novelty = session.run(["score", "novelty"], {"X": rows.astype(np.float64)})
    np.testing.assert_allclose(score, placed.score, rtol=2e-3)
    np.testing.assert_allclose(novelty, placed.novelty, atol=0.01)
    assert np.isnan(session.run(["score"], {"X": np.full_like(rows[:1], np.nan, np.float64)})).all()
