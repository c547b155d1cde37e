"""Alarms on simulated readings, whose faults are known."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

import embedkit
from embedkit import DynamicTSNE, FrozenMap, Monitor

COLUMNS = list("abcdef")
MIXING = (np.eye(6) + 0.5) * [1, 10, 0.01, 1, 100, 1]
# The deviation of each column given the others.
NOISE = np.linalg.inv(MIXING.T @ MIXING).diagonal() ** -0.5


def readings(n, seed, memory=0.0):
    """Correlated columns in different units, each an AR(1) series."""
    shocks = np.random.default_rng(seed).normal(size=(n + 500, 6)) * np.sqrt(1 - memory**2)
    return pd.DataFrame(lfilter([1], [1, -memory], shocks, axis=0)[500:] @ MIXING, columns=COLUMNS)


def fitted(X, groups=None, **options):
    return FrozenMap(**options).fit(X, np.asarray(X)[:, :2], groups=groups)


@pytest.fixture(scope="module")
def model():
    return fitted(readings(1000, 1))


@pytest.fixture(scope="module")
def fleet():
    """Three units' interleaved readings, with a shift, a stuck column and gaps."""
    X, ids = readings(600, 2), np.tile(["007", "7", "x"], 200)
    X.loc[150:330:3, "b"] += 5 * NOISE[1]
    X.loc[301:480:3, "e"] = X.e[301]
    X.loc[200:400:7, "a"] = np.nan
    return X, ids, np.arange(600) // 3


@pytest.mark.parametrize("memory", [0, 0.9, 0.99])
def test_ordinary_readings_seldom_raise_an_alarm(memory):
    assert Monitor(fitted(readings(2000, 1, memory))).update(readings(5000, 2, memory)).alarm.mean() < 0.03


def test_a_small_lasting_shift_is_an_event_that_single_readings_miss(model):
    X = readings(700, 3)
    X.loc[300:499, "c"] += 1.8 * NOISE[2]
    monitor = Monitor(model)
    report = monitor.update(X)
    assert np.mean(report.novelty[300:500] > 0.99) < 0.25
    assert not report.alarm[:300].any() and report.alarm[330:500].all() and not report.alarm[540:].any()
    event = monitor.events[-1]
    assert (event.id, event.columns[0], event.kind) == (None, "c", "shift")
    held = [row for each in monitor.events for row in range(each.start, each.end)]
    assert np.flatnonzero(report.alarm).tolist() == held
    assert event.peak == pytest.approx(report.alarm_score.max())
    assert [(e.start, e.end) for e in report.events[-2:]] == [(event.start, None), (event.start, event.end)]
    assert np.mean(report.cause[report.alarm] == "c") > 0.8 and set(report.cause[~report.alarm]) == {None}


def test_a_step_within_the_usual_range_is_an_alarm_unless_time_has_passed():
    slow, X = fitted(readings(3000, 1, 0.995)), readings(200, 4, 0.995)
    X.loc[150:, "d"] -= 1.5 * NOISE[3] * np.sign(X.d[150])
    report = Monitor(slow).update(X)
    assert report.novelty[150] < 0.99
    assert [(e.start, e.kind, e.columns[0]) for e in report.events[:1]] == [(150, "step", "d")]
    assert not Monitor(slow).update(X, times=np.r_[:150, 1000:1050]).alarm.any()


@pytest.mark.parametrize("jitter", [0, 1e-3])
def test_a_sensor_that_sticks_at_an_ordinary_value(jitter):
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 400, 4))
    new[100:200, 2] = 0.1 + jitter * rng.normal(size=100)
    monitor = Monitor(fitted(X))
    report = monitor.update(new)
    assert report.alarm[125:200].all() and not report.alarm[210:].any()
    assert [(event.kind, event.columns) for event in monitor.events] == [("stuck", (2,))]


def test_settings_coarse_sensors_and_idle_ones_are_not_stuck():
    def rows(seed):
        rng = np.random.default_rng(seed)
        wave = np.sin(np.arange(3000) / 40)
        return np.c_[
            rng.normal(size=3000), np.ones(3000), (3 * wave).round(), rng.exponential(size=3000) * (wave > 0)
        ]

    monitor = Monitor(fitted(np.random.default_rng(0).permutation(rows(0))))
    monitor.update(rows(1))
    assert "stuck" not in {event.kind for event in monitor.events}


@pytest.mark.parametrize("named", [False, True])
def test_units_with_offsets_of_their_own_are_ordinary(named):
    """Interleaved rows look independent, yet no running mean removes a unit's offset."""

    def units(seed):
        rng = np.random.default_rng(seed)
        return (rng.normal(size=(100, 5)) + 0.5 * rng.normal(size=(60, 100, 5))).reshape(-1, 5)

    ids = np.tile(np.arange(100), 60)
    assert Monitor(fitted(units(0), ids if named else None)).update(units(1), ids).alarm.mean() < 0.03


@pytest.mark.parametrize("sorted_part", ["reference", "stream"])
def test_the_order_of_known_classes_raises_no_alarm(sorted_part):
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 900, 5)) + 10 * np.eye(5)[np.arange(900) // 300]
    X, new = (X, rng.permutation(new)) if sorted_part == "reference" else (rng.permutation(X), new)
    assert Monitor(fitted(X)).update(new).alarm.mean() < 0.02


def test_staying_in_a_rare_cluster_of_a_shuffled_reference_raises_no_alarm():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 5)) + 8 * np.eye(5)[rng.choice(3, 3000, p=[0.47, 0.47, 0.06])]
    assert Monitor(fitted(X)).update(rng.normal(size=(1000, 5)) + 8 * np.eye(5)[2]).alarm.mean() < 0.03


@pytest.mark.parametrize("size", [30, 1e300])
def test_one_glitch_is_a_brief_alarm(model, size):
    X = readings(200, 5)
    X.loc[100, "a"] = size * NOISE[0]
    report = Monitor(model).update(X)
    assert report.cause[100] == "a" and np.isfinite(report.alarm_score).all()
    assert report.alarm[100] and report.alarm.sum() < 15


@pytest.mark.parametrize("memory", [0, 0.99])
def test_a_dead_sensor_raises_no_alarm_and_hides_no_other_fault(memory):
    X = readings(600, 6, memory)
    X.loc[100:299, "b"] = X.loc[400:, "b"] = np.nan
    X.loc[500:, "e"] += 30 * NOISE[4]
    X.loc[550] = np.nan
    report = Monitor(fitted(readings(3000, 1, memory))).update(X)
    assert report.alarm[:500].mean() < 0.02 and report.alarm[500:].all()
    assert report.events[-1].columns[0] == "e" and "b" not in set(report.cause)
    assert np.isnan(report.alarm_score).nonzero()[0].tolist() == [550]


def test_units_are_followed_apart(model, fleet):
    X, ids, times = fleet
    monitor = Monitor(model)
    report = monitor.update(X, ids, times)
    assert monitor.ids == ["007", "7", "x"]
    assert [(event.id, event.columns[0]) for event in monitor.events if event.peak > 1.5] == [
        ("007", "b"),
        ("7", "e"),
    ]
    for unit in monitor.ids:
        alone = Monitor(model).update(X[ids == unit])
        np.testing.assert_allclose(alone.alarm_score, report.alarm_score[ids == unit], rtol=1e-5)
    whole = X.dropna()
    np.testing.assert_allclose(report.score[whole.index], model.place(whole).score, rtol=1e-5)
    assert list(pd.DataFrame(monitor.events)) == ["number", "id", "start", "end", "peak", "columns", "kind"]


@pytest.mark.parametrize("resume", ["never", "file", "pickle"])
def test_batches_and_restarts_change_nothing(model, fleet, resume, tmp_path):
    X, ids, minutes = fleet
    times = np.datetime64("2025-03-01T00:00") + minutes
    whole, monitor, parts = Monitor(model), Monitor(model), []
    expected = whole.update(X, ids, times)
    for rows in np.split(np.arange(600), [0, 1, 2, 9, 155, 160, 161, 400, 599]):
        parts.append(monitor.update(X.iloc[rows], ids[rows], times[rows]))
        if resume == "file":
            monitor.save(tmp_path / "state.npz")
            monitor = Monitor.load(tmp_path / "state.npz", model)
        elif resume == "pickle":
            monitor = pickle.loads(pickle.dumps(monitor))
    for name in ("alarm", "cause", "alarm_score", "embedding"):
        np.testing.assert_array_equal(
            np.concatenate([getattr(p, name) for p in parts]), getattr(expected, name)
        )
    assert monitor.events == whole.events and [e for part in parts for e in part.events] == expected.events


def test_rows_in_any_order_are_taken_by_time(model, fleet):
    X, ids, times = fleet
    order = np.random.default_rng(0).permutation(600)
    shuffled = Monitor(model).update(X.iloc[order], ids[order], times[order].astype(str))
    np.testing.assert_array_equal(
        shuffled.alarm_score, Monitor(model).update(X, ids, times).alarm_score[order]
    )


def test_readings_sent_again_are_skipped_and_counted(model, fleet):
    X, ids, times = fleet
    monitor, whole = Monitor(model), Monitor(model)
    monitor.update(X[:300], ids[:300], times[:300])
    with pytest.warns(UserWarning, match="Skipped 90 .* at 70"):
        report = monitor.update(X[210:], ids[210:], times[210:])
    assert report.skipped.nonzero()[0].tolist() == list(range(90)) and np.isfinite(report.score).all()
    np.testing.assert_array_equal(report.alarm_score[90:], whole.update(X, ids, times).alarm_score[300:])
    assert monitor.events == whole.events


def test_one_time_far_ahead_does_not_shut_out_later_readings(model):
    monitor, X = Monitor(model), readings(6, 7)
    for row, time in enumerate([1, 2, 3, 10**9, 4, 5]):
        assert not monitor.update(X[row : row + 1], times=time).skipped.any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ids": ["a", "b", "c"]}, "'c' would be one unit more than max_units=2"),
        ({"ids": ["a", "b"]}, "2 entries for 3 rows"),
        ({"ids": ["a", None, "b"]}, "id of row 1 is missing"),
        ({"times": [5, 5, 6]}, "repeat id 'a' at time 5"),
        ({"times": ["2025-03-01", "2025-03-02", "2025-03-03"]}, "earlier times were numbers"),
        ({"X": np.full((3, 6), np.inf)}, "infinity"),
        ({"X": np.zeros((3, 5))}, "5 features"),
    ],
)
def test_a_refused_update_changes_nothing(model, change, message):
    monitor = Monitor(model, max_units=2)
    monitor.update(readings(2, 8), "a", [1, 2])
    before = pickle.dumps(monitor._state)
    with pytest.raises(ValueError, match=message):
        monitor.update(**{"X": readings(3, 9), "ids": "a", "times": [3, 4, 5]} | change)
    assert pickle.dumps(monitor._state) == before


def test_space_is_constant(model, tmp_path):
    monitor, X, sizes = Monitor(model, max_events=3), readings(500, 15), []
    X.loc[50::100, "a"] = 1000
    for _ in range(6):
        monitor.update(X)
        monitor.save(tmp_path / "state.npz")
        sizes.append((tmp_path / "state.npz").stat().st_size)
    assert len(monitor.events) == 3 and monitor.events[-1].number >= 30 and monitor.events[-1].start == 2950
    assert max(sizes) - min(sizes) < 200


def test_another_model_takes_over_the_open_alarms(model, tmp_path):
    monitor, X = Monitor(model), readings(1000, 11)
    X["a"] += 20 * NOISE[0]
    monitor.update(X[:50])
    monitor.save(tmp_path / "state.npz")
    monitor.model = fitted(X[100:].to_numpy()[:, :3])
    for each in (monitor, Monitor.load(tmp_path / "state.npz", monitor.model)):
        assert each.update(X[50:100].to_numpy()[:, :3]).alarm.sum() < 20
        assert [(event.start, event.columns[0], event.end < 70) for event in each.events] == [(0, "a", True)]


def test_calibrating_or_extending_the_model_makes_confirmed_rows_ordinary(model):
    X = readings(1200, 12)
    X["c"] += 2 * NOISE[2]
    monitor = Monitor(copy.deepcopy(model))
    assert monitor.update(X[:300]).alarm.mean() > 0.8
    monitor.model.calibrate(X[:600])
    assert monitor.update(X[600:]).alarm.mean() < 0.02
    X["a"] += 100 * NOISE[0]
    assert Monitor(model.extend(X[:600])).update(pd.concat([X[600:], readings(300, 13)])).alarm.mean() < 0.02


def test_files_of_the_wrong_kind_are_named(model, tmp_path):
    model.save(tmp_path / "model.npz")
    Monitor(model).save(tmp_path / "state.npz")
    with pytest.raises(ValueError, match="not a monitor's state"):
        Monitor.load(tmp_path / "model.npz", model)
    with pytest.raises(ValueError, match=r"Monitor\.load"):
        embedkit.load(tmp_path / "state.npz")
    X = readings(300, 14) + 1.5 * NOISE
    reports = [Monitor(each).update(X) for each in (model, embedkit.load(tmp_path / "model.npz"))]
    np.testing.assert_array_equal(*(report.alarm_score for report in reports))


@pytest.mark.parametrize("form", ["tensor", "sparse", "wide", "cosine", "precomputed"])
def test_other_kinds_of_rows(form):
    rng = np.random.default_rng(0)
    X, new = 3 + rng.normal(size=(2, 300, 400 if form == "wide" else 5))
    new[200:, :2] += [25, -25]
    new *= 1 + 9 * (form == "cosine")
    convert = {
        "tensor": torch.tensor,
        "sparse": scipy.sparse.csr_array,
        "precomputed": lambda rows: cdist(rows, X),
    }
    rows = convert.get(form, np.asarray)
    model = FrozenMap(metric=form if form in ("cosine", "precomputed") else "euclidean").fit(
        rows(X), X[:, :2]
    )
    report = Monitor(model).update(rows(new))
    assert isinstance(report.alarm, torch.Tensor) == (form == "tensor")
    assert report.alarm[:200].sum() < 5 and report.alarm[205:].all()
    assert set(report.cause[205:]) <= ({None} if form == "precomputed" else {0, 1})


@pytest.mark.parametrize("name", ["frozen", "tsne", "regions", "smooth", "dynamic_pooled"])
def test_format_1_models(name):
    folder = Path(__file__).parents[1] / "modelfile" / "format_1"
    model = embedkit.load(folder / f"{name}.npz")
    assert Monitor(model).update(np.full((10, model.n_features_in_), 1e4)).alarm[5:].all()


@pytest.mark.parametrize("window", [None, 8])
def test_a_pooled_dynamic_map(window, tmp_path):
    ids = np.repeat(["a", "b"], 400)
    model = DynamicTSNE(scope="pooled", window=window).fit(readings(800, 1), ids=ids)
    X, ids = readings(400, 2), np.tile(["a", "new"], 200)
    X.loc[201::2, "d"] += 30 * NOISE[3]
    report, monitor = Monitor(model).update(X, ids), Monitor(model)
    assert report.alarm[::2].mean() < 0.1 and report.alarm[221::2].all()
    assert np.isnan(report.embedding[:14]).all() == bool(window)
    monitor.update(X[:3], ids[:3])
    monitor.update(X[3:205], ids[3:205])
    monitor.save(tmp_path / "state.npz")
    rest = Monitor.load(tmp_path / "state.npz", model).update(X[205:], ids[205:])
    np.testing.assert_array_equal(rest.alarm_score, report.alarm_score[205:])


def test_models_that_cannot_judge_a_reading_are_refused():
    with pytest.raises(ValueError, match="scope='pooled'"):
        Monitor(DynamicTSNE(scope="frame").fit(np.random.default_rng(0).normal(size=(2, 40, 3))))
    with pytest.raises(ValueError, match="not fitted"):
        Monitor(FrozenMap())
    with pytest.raises(TypeError, match="not a str"):
        Monitor("net.npz")
