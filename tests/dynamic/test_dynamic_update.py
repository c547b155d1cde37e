import pickle
from copy import deepcopy
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from fleets import fleet, jump, long_form, nearest_labels, radius, steps
from scipy.signal import lfilter
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.exceptions import NotFittedError

from embedkit import DynamicTSNE, load
from embedkit.data.time import fingerprints

FRAMES, LABELS = fleet(n_frames=6)
IDS = np.array([f"{unit:03}" for unit in range(60)])


@pytest.fixture(params=["frame", "pooled"])
def model(request):
    return DynamicTSNE(scope=request.param).fit(FRAMES[:3], ids=IDS)


def test_an_update_continues_the_map_and_leaves_the_past(model):
    past = model.embedding_.copy()
    Y = model.update(FRAMES[3, ::-1], ids=IDS[::-1])[::-1]
    np.testing.assert_array_equal(model.embedding_, past)
    moved = np.linalg.norm(Y - past[-1], axis=1)
    assert moved.mean() < 2 * steps(past).mean()
    np.testing.assert_allclose(model.steps_.map_step[::-1], moved, rtol=1e-5)
    np.testing.assert_allclose(model.steps_.input_step[::-1], steps(FRAMES)[2], rtol=1e-5)
    assert (model.n_frames_, set(model.steps_.frame)) == (4, {3})


@pytest.mark.parametrize("weights", ["movement", "guided"])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_a_jump_shows_and_the_others_stay(noise, weights):
    frames, labels = fleet(n_units=150, noise=noise)
    jump(frames, 3)
    model = DynamicTSNE(weights=weights).fit(frames[:3])
    Y = model.update(frames[3])
    assert nearest_labels(Y, labels)[0] == 1
    assert model.steps_.map_step[1:].max() < 0.2 * model.steps_.map_step[0]


def test_an_unchanged_frame_stays_still():
    frames = fleet(noise=0)[0]
    model = DynamicTSNE().fit(frames)
    model.update(frames[0])
    assert model.steps_.map_step.max() < 0.01 * radius(model.embedding_)


def test_a_huge_stability_freezes_updates(model):
    model.set_params(stability=1e30).fit(FRAMES[:3]).update(FRAMES[3])
    assert model.steps_.map_step.max() < 1e-4


@pytest.mark.parametrize("size", [1, 2, 5, 60])
def test_newcomers_join_their_like_and_absentees_return(model, size):
    last = model.embedding_[-1]
    Y = model.update(FRAMES[3, :size], ids=[f"new {unit}" for unit in range(size)])
    assert (LABELS[np.linalg.norm(Y[:, None] - last, axis=2).argmin(axis=1)] == LABELS[:size]).all()
    assert np.isnan(model.steps_.map_step).all()
    model.update(FRAMES[4], ids=IDS)
    assert model.steps_.map_step.mean() < 0.1 * radius(last)


def test_a_map_can_begin_with_one_frame():
    model = DynamicTSNE().fit(FRAMES[0], ids=IDS, times="2024-01-01")
    for day in (2, 3):
        model.update(FRAMES[day], ids=IDS, time=f"2024-01-0{day}")
        assert model.steps_.map_step.mean() < 0.05 * radius(model.embedding_)


def test_several_frames_at_once_equal_one_at_a_time(model):
    X, units, frame = (part[::-1] for part in long_form(FRAMES[3:]))
    together = deepcopy(model).update(X, ids=IDS[units], time=3 + frame)[::-1]
    stacked = deepcopy(model).update(FRAMES[3:], ids=IDS)
    singly = [model.update(frame, ids=IDS) for frame in FRAMES[3:]]
    np.testing.assert_array_equal(together.reshape(3, 60, 2), singly)
    np.testing.assert_array_equal(stacked, singly)


def test_the_state_does_not_grow_with_the_history(model, monkeypatch):
    monkeypatch.setattr(fingerprints, "CAPACITY", 200)
    model.update(FRAMES[3], ids=IDS, time=3)
    size = len(pickle.dumps(model))
    for _ in range(10):
        model.update(FRAMES[4], ids=IDS, time=model.n_frames_)
    assert len(pickle.dumps(model)) < 1.01 * size


def test_pooled_updates_report_novelty_and_ignore_their_batch():
    model = DynamicTSNE(scope="pooled").fit(FRAMES[:3], ids=IDS)
    frame = FRAMES[3].copy()
    frame[7] *= 10
    alone = deepcopy(model).update(frame[5:6], ids=IDS[5:6])
    Y = model.update(frame, ids=IDS)
    np.testing.assert_array_equal(alone[0], Y[5])
    assert np.isfinite(Y).all()
    assert model.novelty_.argmax() == 7
    assert model.novelty_[7] > 0.99 > 0.8 > np.median(model.novelty_)


def test_pooled_readings_that_belong_nowhere_stay_beside_the_map():
    model = DynamicTSNE(scope="pooled").fit(FRAMES)
    between = FRAMES[0].mean(axis=0) + 0.2 * np.random.default_rng(0).normal(size=(5, 60, 6))
    Y = model.update(between)[-1]
    assert cdist(Y, model.embedding_.reshape(-1, 2)).min(axis=1).max() < 2.5


@pytest.mark.parametrize(("n_frames", "n_units"), [(2000, 1), (200, 10)])
def test_smooth_sensors_raise_few_false_alarms(n_frames, n_units):
    shocks = np.random.default_rng(0).normal(size=(n_frames + n_frames // 4, n_units, 8))
    frames = lfilter([1], [1, -0.9], shocks, axis=0)
    model = DynamicTSNE(scope="pooled").fit(frames[:n_frames])
    model.update(frames[n_frames:])
    assert (model.novelty_ > 0.99).mean() < 0.04
    assert 0.35 < np.median(model.novelty_) < 0.65
    model.update(frames[-1] + 10)
    assert (model.novelty_ > 0.99).all()


def test_pooled_novelty_stays_calibrated_when_components_follow_noise():
    X = np.random.default_rng(0).normal(size=(400, 200))
    model = DynamicTSNE(pca=50).fit(X[:300])
    model.update(X[300:])
    assert 0.35 < np.median(model.novelty_) < 0.65


def test_pooled_units_that_report_one_by_one_share_a_frame():
    model = DynamicTSNE(scope="pooled").fit(FRAMES[:3])
    for unit in range(3):
        model.update(FRAMES[3, [unit]], ids=[unit], time=3)
        assert (model.n_frames_, model.steps_.frame[0]) == (4, 3)


def test_one_sensor_goes_on_row_by_row():
    X = np.random.default_rng(0).normal(size=(110, 4)).cumsum(axis=0)
    model = DynamicTSNE().fit(X[:100])
    together = deepcopy(model).update(X[100:])
    np.testing.assert_array_equal(together, np.concatenate([model.update(row[None]) for row in X[100:]]))
    with pytest.raises(ValueError, match=r"time 109 is not after .* 109"):
        model.update(X[:1], time=109)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"scope": "pooled", "scale": True, "pca": 3},
        {"weights": "guided", "interval": timedelta(days=1), "metric": "cosine"},
        {"scope": "pooled", "metric": "mahalanobis", "interval": pd.Timedelta("1D")},
    ],
)
@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array, torch.tensor])
def test_save_load_and_go_on_equals_never_stopping(tmp_path, settings, convert):
    frames, days = list(map(convert, FRAMES)), pd.date_range("2024-03-01", periods=6, tz="Europe/Paris")
    model = DynamicTSNE(**settings).fit(frames[:3], ids=IDS, times=days[:3])
    model.update(convert(FRAMES[3, :40]), ids=IDS[:40], time=days[3])
    model.save(tmp_path / "fleet.npz")
    loaded = load(tmp_path / "fleet.npz")
    np.testing.assert_array_equal(loaded.embedding_, model.embedding_)
    for frame, day in ((frames[4], None), (frames[5], days[5])):
        expected = model.update(frame, ids=IDS, time=day)
        np.testing.assert_array_equal(loaded.update(frame, ids=IDS, time=day), expected)
    np.testing.assert_array_equal(loaded.steps_.input_step, model.steps_.input_step)


def test_columns_are_matched_by_name():
    tables = [pd.DataFrame(frame, columns=list("abcdef")) for frame in FRAMES]
    model = DynamicTSNE().fit(tables[:3])
    with pytest.raises(ValueError, match="'c'"):
        model.update(tables[3].drop(columns="c"))
    expected = deepcopy(model).update(tables[3])
    np.testing.assert_array_equal(model.update(tables[3][list("fedcba")].assign(note="text")), expected)


def test_bad_and_empty_updates_change_nothing(model):
    expected = deepcopy(model).update(FRAMES[3], ids=IDS)
    for arguments, message in [
        ({"ids": IDS, "time": 1}, "time 1 is not after .* at 2"),
        ({"ids": IDS, "time": 2}, "time 2 is not after"),
        ({"ids": IDS, "time": "2024-01-01"}, "times are numbers"),
        ({"ids": IDS[np.arange(60) % 59], "time": 3}, "repeat id '000' at time 3"),
        ({"ids": IDS[:5]}, "5 entries for 60 rows"),
        ({}, "needs ids"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.update(FRAMES[3], **arguments)
    with pytest.raises(ValueError, match="expecting 6 features"):
        model.update(FRAMES[3, :, :5], ids=IDS)
    assert model.update(FRAMES[3, :0], ids=[]).shape == (0, 2)
    np.testing.assert_array_equal(model.update(FRAMES[3], ids=IDS), expected)


def test_updates_need_a_fit_and_matching_rows():
    with pytest.raises(NotFittedError):
        DynamicTSNE().update(FRAMES[0])
    with pytest.raises(ValueError, match="needs 60 rows; got 59"):
        DynamicTSNE().fit(FRAMES).update(FRAMES[0, 1:])


@pytest.mark.parametrize("scope", ["frame", "pooled"])
def test_global_settings_of_torch_and_scikit_learn_do_not_matter(scope):
    def run():
        model = DynamicTSNE(scope=scope, weights="guided", scale=True, pca=4, dof=0.8)
        fitted = model.fit_transform(FRAMES[:3], ids=IDS)
        with torch.inference_mode():
            model = pickle.loads(pickle.dumps(model))
        return np.concatenate([*fitted, model.update(FRAMES[3], ids=[*IDS[1:], "new"])])

    expected = run()
    torch.set_default_dtype(torch.float64)
    try:
        with config_context(transform_output="pandas"):
            np.testing.assert_array_equal(run(), expected)
    finally:
        torch.set_default_dtype(torch.float32)
