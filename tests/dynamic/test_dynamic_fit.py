import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import torch
from fleets import fleet, jump, long_form, nearest_labels, radius, steps
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from embedkit import DynamicTSNE
from embedkit.core.kernels import tensors_only
from embedkit.strategies.dynamic import frames as frames_module

FRAMES, LABELS = fleet()


@pytest.fixture(scope="module")
def plain():
    return DynamicTSNE().fit_transform(FRAMES)


def assert_clusters_intact(Y, labels=LABELS):
    for points in Y:
        assert np.mean(nearest_labels(np.asarray(points), labels) == labels) > 0.95


def test_every_form_gives_the_same_map(plain):
    assert plain.shape == (4, 60, 2)
    assert_clusters_intact(plain)
    listed = DynamicTSNE().fit_transform(list(FRAMES))
    assert isinstance(listed, list)
    np.testing.assert_array_equal(listed, plain)
    X, ids, times = long_form(FRAMES)
    order = np.random.default_rng(0).permutation(len(X))
    text = np.array(["2", "10", "18", "26"])[times]
    shuffled = DynamicTSNE().fit_transform(X[order], ids=ids[order], times=text[order])
    np.testing.assert_array_equal(shuffled, plain.reshape(-1, 2)[order])


def test_containers(plain):
    tensor = DynamicTSNE().fit_transform(torch.tensor(FRAMES, requires_grad=True))
    assert torch.equal(tensor, torch.tensor(plain))
    tables = [pd.DataFrame(frame, columns=list("abcdef")) for frame in FRAMES]
    tables[1], tables[2] = tables[1][list("fedcba")], pl.from_pandas(tables[2].assign(extra=1.0))
    model = DynamicTSNE().fit(tables)
    np.testing.assert_array_equal(model.embedding_, plain)
    assert model.feature_names_in_.tolist() == list("abcdef")
    frozen = np.asfortranarray(FRAMES)
    frozen.flags.writeable = False
    np.testing.assert_array_equal(DynamicTSNE().fit_transform(frozen), plain)
    np.testing.assert_array_equal(DynamicTSNE().fit_transform(FRAMES.tolist()), plain)


@pytest.mark.parametrize(
    "frames",
    [
        FRAMES * 1e-30,
        (FRAMES * 1e30).astype(np.float32),
        FRAMES + 1e9,
        FRAMES.astype(np.float16),
        (FRAMES * 10).astype(int),
        np.concatenate([FRAMES, np.ones_like(FRAMES)], axis=2),
        [scipy.sparse.csr_matrix(frame) for frame in FRAMES],
    ],
    ids=["tiny", "huge", "offset", "float16", "integers", "constant columns", "sparse"],
)
@pytest.mark.parametrize("weights", ["movement", "guided"])
def test_awkward_values_give_a_map_as_good(frames, weights):
    Y = np.array(DynamicTSNE(weights=weights).fit_transform(frames))
    assert_clusters_intact(Y)
    assert steps(Y).mean() < 0.08 * radius(Y)


@pytest.mark.parametrize("weights", ["movement", "guided"])
@pytest.mark.parametrize("scope", ["frame", "pooled"])
def test_degenerate_data_gives_a_finite_map(scope, weights):
    for frames in (np.ones((3, 40, 4)), FRAMES[..., :1], FRAMES[:, np.arange(200) % 4], FRAMES[:1]):
        assert np.isfinite(DynamicTSNE(scope=scope, weights=weights).fit_transform(frames)).all()


def test_a_wild_reading_leaves_the_rest_alone(plain):
    frames = FRAMES.copy()
    frames[1, 0] *= 1e6
    Y = DynamicTSNE(scale=True).fit_transform(frames)[:, 1:]
    assert_clusters_intact(Y, LABELS[1:])
    clean = DynamicTSNE(scale=True).fit_transform(FRAMES)
    assert steps(Y).mean() == pytest.approx(steps(clean).mean(), rel=0.3)


@pytest.mark.parametrize("metric", ["cosine", "correlation", "manhattan", "seuclidean", "sqeuclidean"])
def test_metrics(metric):
    frames = FRAMES[..., :4].copy()
    frames[0, 0] = 0
    model = DynamicTSNE(metric=metric).fit(frames)
    assert_clusters_intact(model.embedding_)
    params = {"V": frames.reshape(-1, 4).var(axis=0, ddof=1)} if metric == "seuclidean" else {}
    expected = cdist(frames[2], frames[3], metric.replace("manhattan", "cityblock"), **params).diagonal()
    power, factor = {"cosine": (0.5, 2), "correlation": (0.5, 2), "sqeuclidean": (0.5, 1)}.get(metric, (1, 1))
    np.testing.assert_allclose(model.steps_.input_step[-60:], (factor * expected) ** power, rtol=1e-6)


@pytest.mark.parametrize("n_components", [1, 3])
def test_other_dimensions(n_components):
    assert_clusters_intact(DynamicTSNE(n_components, pca=3).fit_transform(FRAMES))


@pytest.mark.parametrize("stability", [0, "auto"])
def test_identical_frames_stay_still(stability):
    Y = DynamicTSNE(stability=stability).fit_transform(fleet(noise=0)[0])
    assert steps(Y).max() < 1e-3 * radius(Y)


@pytest.mark.parametrize("scope", ["frame", "pooled"])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_a_jump_shows_and_the_others_stay(noise, scope):
    frames, labels = fleet(n_units=150, noise=noise)
    jump(frames, 2)
    Y = DynamicTSNE(scope=scope).fit_transform(frames)
    assert [nearest_labels(points, labels)[0] for points in Y] == [0, 0, 1, 1]
    assert steps(Y)[1, 0] > 0.5 * radius(Y) > 10 * steps(Y)[:, 1:].mean()


def test_stability_runs_from_free_to_frozen():
    points = DynamicTSNE(weights="uniform").sweep(FRAMES, stabilities=[0, 0.1, 10, 1e4, 1e30])
    movement = [point.movement for point in points]
    assert movement == sorted(movement, reverse=True)
    assert movement[-1] < 1e-5
    assert points[0].kl_divergence < points[2].kl_divergence
    assert points[0].preservation > points[-1].preservation > 0.6


def test_stragglers_do_not_stiffen_the_map(plain):
    X, ids, times = long_form(FRAMES)
    late = {"ids": [*ids, *range(60, 160)], "times": [*times, *np.linspace(2.1, 2.9, 100)]}
    Y = DynamicTSNE().fit_transform(np.concatenate([X, X[:100]]), **late)
    assert steps(Y[:240].reshape(4, 60, 2)).mean() == pytest.approx(steps(plain).mean(), rel=0.2)


def test_the_default_sweep_passes_through_the_fit():
    model = DynamicTSNE()
    points = model.sweep(FRAMES)
    assert not hasattr(model, "embedding_")
    model.fit(FRAMES)
    assert {point.stability: point.kl_divergence for point in points}[
        model.stability_
    ] == model.kl_divergence_


def test_guided_steps_follow_the_input():
    frames = (
        fleet(noise=0)[0]
        + np.random.default_rng(1).normal(size=(4, 60, 6)) * np.linspace(0, 0.5, 60)[:, None]
    )
    assert DynamicTSNE(weights="guided").sweep(frames, stabilities=[4])[0].movement_correlation > 0.95


def test_a_long_gap_loosens_the_links():
    moved = steps(DynamicTSNE().fit_transform(FRAMES, times=[0, 1, 100, 101])).mean(axis=1)
    assert moved[1] > 2 * max(moved[0], moved[2])


def test_units_enter_leave_and_return_and_frames_may_be_tiny():
    frames = fleet(n_frames=6)[0]
    present = [
        np.arange(50),
        np.arange(10, 60),
        np.array([20]),
        np.arange(4),
        np.arange(0),
        np.arange(60)[::-1],
    ]
    model = DynamicTSNE()
    Y = model.fit_transform([frame[ids] for frame, ids in zip(frames, present, strict=True)], ids=present)
    assert model.scope_ == "frame"
    for points, ids in zip(Y, present, strict=True):
        assert np.all(np.linalg.norm(points - Y[-1][::-1][ids], axis=1) < 0.3 * radius(Y[-1]))
    assert np.isnan(model.steps_.map_step).sum() == 60


@pytest.mark.parametrize("size", [1, 5])
def test_units_seen_only_among_stragglers_land_among_their_like(size):
    Y = DynamicTSNE().fit_transform(
        [*FRAMES[:2], FRAMES[2, :size]], ids=[range(60), range(60), range(60, 60 + size)]
    )
    assert (LABELS[cdist(Y[2], Y[1]).argmin(axis=1)] == LABELS[:size]).all()


def test_steps_come_in_row_order_with_ids_as_typed():
    X, units, times = (part[::-1] for part in long_form(FRAMES))
    ids = np.array(["007", "7", *map("unit {}".format, range(58))])[units]
    model = DynamicTSNE().fit(X, ids=ids, times=times)
    assert model.steps_.ids.tolist() == ids.tolist()
    assert model.steps_.frame.tolist() == times.tolist()
    for reported, rows in ((model.steps_.input_step, X), (model.steps_.map_step, model.embedding_)):
        np.testing.assert_allclose(reported[:-60], np.linalg.norm(rows[:-60] - rows[60:], axis=1), rtol=1e-5)
        assert np.isnan(reported[-60:]).all()


def test_an_interval_averages_the_readings_in_a_bin():
    X, ids, frame = long_form(FRAMES)
    times = pd.Timestamp("2024-05-01", tz="Asia/Tokyo") + pd.to_timedelta(30 * 60 * frame + ids, unit="s")
    Y = DynamicTSNE(interval="1h").fit_transform(X, ids=ids, times=times).reshape(4, 60, 2)
    averaged = DynamicTSNE().fit_transform((FRAMES[::2] + FRAMES[1::2]) / 2)
    np.testing.assert_array_equal(Y, averaged.repeat(2, axis=0))


def test_only_pooling_shows_a_shared_drift():
    frames = FRAMES + 30 * np.arange(4)[:, None, None]
    maps = {scope: DynamicTSNE(scope=scope).fit_transform(frames) for scope in ("frame", "pooled")}
    assert_clusters_intact(maps["frame"])
    assert steps(maps["frame"]).mean() < 0.05 * radius(maps["frame"])
    frame = np.arange(4).repeat(60)
    assert (nearest_labels(maps["pooled"].reshape(-1, 2), frame) == frame).all()


def test_one_sensor_is_pooled():
    state = np.arange(200) // 25 % 2
    X = np.random.default_rng(0).normal(size=(200, 5)) + 6 * state[:, None]
    model = DynamicTSNE().fit(X)
    assert (model.scope_, model.n_frames_) == ("pooled", 200)
    assert (nearest_labels(model.embedding_, state) == state).all()
    switches, lengths = np.diff(state) != 0, model.steps_.map_step[1:]
    assert lengths[switches].min() > lengths[~switches].max()


def test_batching_of_frames_does_not_matter(monkeypatch, plain):
    monkeypatch.setattr(frames_module, "_ROWS_PER_BATCH", 100)
    Y = DynamicTSNE().fit_transform(FRAMES)
    np.testing.assert_allclose(Y, plain, atol=0.02 * radius(plain))


def test_thread_count_does_not_matter_with_large_and_small_frames():
    frames, ids = fleet(2, 4200)[0], [np.arange(4200), np.arange(300)]
    model = DynamicTSNE(perplexity=5, callback=lambda progress: progress.step == 10)
    maps = [
        clone(model).set_params(n_jobs=n).fit_transform([frames[0], frames[1, :300]], ids=ids) for n in (1, 3)
    ]
    np.testing.assert_array_equal(np.concatenate(maps[0]), np.concatenate(maps[1]))


@pytest.mark.parametrize("scope", ["frame", "pooled"])
def test_tensor_operations_alone_give_as_good_a_map(scope):
    with tensors_only():
        model = DynamicTSNE(scope=scope).fit(FRAMES[:3])
        assert_clusters_intact([*model.embedding_, model.update(FRAMES[3])])
    expected = DynamicTSNE(scope=scope).fit(FRAMES[:3]).kl_divergence_
    assert model.kl_divergence_ == pytest.approx(expected, rel=0.05)


def test_the_callback_sees_the_rows_in_their_own_order():
    X, ids, times = (part[::-1] for part in long_form(FRAMES))
    seen = []
    model = DynamicTSNE(callback=lambda progress: seen.append(progress.embedding) or progress.step == 5)
    np.testing.assert_array_equal(model.fit_transform(X, ids=ids, times=times), seen[-1])
    assert model.n_iter_ == 5


@pytest.mark.parametrize(
    "settings",
    [
        {"stability": -1},
        {"stability": "high"},
        {"weights": "none"},
        {"scope": "all"},
        {"perplexity": 240},
        {"n_components": 0},
        {"metric": "precomputed"},
        {"metric": "nearness"},
        {"interval": "1h"},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        DynamicTSNE(**settings).fit(FRAMES)


def test_bad_data_is_named():
    frames = FRAMES.copy()
    frames[2, 5, 1] = np.nan
    for data, message in [
        (frames, "Frame 2 of X contains NaN, first at row 5, column 1"),
        ([FRAMES[0], FRAMES[1, :, :3]], "Frame 1 of X has 3 columns"),
        (FRAMES[:0], "no frames"),
        (FRAMES[0, :0], "at least 2 rows"),
        (FRAMES[0, :1], "at least 2 rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            DynamicTSNE().fit(data)
    with pytest.raises(ValueError, match="scope='pooled'"):
        DynamicTSNE(scope="frame").fit(FRAMES[0])


def test_a_pipeline_gives_a_table_on_request_where_there_is_one():
    X, ids, times = long_form(FRAMES[:3])
    table = pd.DataFrame(X, index=np.arange(len(X)) + 100)
    pipeline = make_pipeline(StandardScaler(), DynamicTSNE(scope="pooled"))
    when = {"dynamictsne__ids": ids, "dynamictsne__times": times}
    plain = pipeline.fit_transform(table, **when)
    pipeline = clone(pipeline.set_output(transform="pandas"))
    framed = pipeline.fit_transform(table, **when)
    assert isinstance(plain, np.ndarray)
    assert framed.columns.tolist() == ["dynamictsne0", "dynamictsne1"]
    assert framed.index.equals(table.index)
    np.testing.assert_array_equal(framed, plain)
    assert pipeline.transform(table[:3]).index.tolist() == [100, 101, 102]
    windows = pipeline.set_params(dynamictsne__window=4, dynamictsne__perplexity=5).fit_transform(table)
    assert windows.shape == (len(X) // 4, 2)
