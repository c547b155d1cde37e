"""Days of operation: readings as they really arrive."""

import pickle
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from fleets import fleet, long_form, machines, nearest_labels, radius
from scipy.spatial.distance import cdist
from sklearn.base import clone

from embedkit import DynamicTSNE, load
from embedkit.data.time.gaps import carried_forward, interpolated
from embedkit.data.time.windows import WindowBuffer

FRAMES, LABELS = fleet(n_frames=6, n_units=90)
X, UNITS, FRAME = long_form(FRAMES)
NAMES = np.array([f"pump {unit:02}" for unit in range(90)])


def test_ids_in_the_place_of_y_are_refused():
    for call in (DynamicTSNE().fit, DynamicTSNE().fit_transform):
        with pytest.raises(ValueError, match="ids="):
            call(X, UNITS)


@pytest.mark.parametrize("index", [NAMES, np.arange(90)])
def test_frames_are_linked_by_their_index(index):
    tables = [
        pd.DataFrame(frame, index=index).sample(frac=1, random_state=t) for t, frame in enumerate(FRAMES)
    ]
    model, plain = DynamicTSNE().fit(tables[:5]), DynamicTSNE().fit(FRAMES[:5])
    maps = [*model.embedding_, model.update(tables[5])]
    in_order = [points[np.argsort(table.index)] for points, table in zip(maps, tables, strict=True)]
    np.testing.assert_array_equal(in_order, [*plain.embedding_, plain.update(FRAMES[5])])


def test_pieces_of_one_table_are_linked_by_position():
    pieces = [piece for _, piece in pd.DataFrame(X).groupby(FRAME)]
    model, plain = DynamicTSNE().fit(pieces[:5]), DynamicTSNE().fit(FRAMES[:5])
    np.testing.assert_array_equal(model.update(pieces[5]), plain.update(FRAMES[5]))


def test_clocks_a_second_apart_give_the_map_of_an_interval():
    times, old = np.datetime64("2025-01-01T00:00:00") + 60 * FRAME + LABELS[UNITS], FRAME < 5
    maps = []
    for model in (DynamicTSNE(), DynamicTSNE(interval="1min")):
        fitted = model.fit_transform(X[old], ids=UNITS[old], times=times[old])
        maps.append([*fitted, *model.update(X[~old], ids=UNITS[~old], time=times[~old])])
        assert (model.scope_, model.n_frames_) == ("frame", 6)
        with pytest.raises(ValueError, match="not after the last frame"):
            model.update(X[:1], ids=[90], time=times[-1] + 1)
    np.testing.assert_array_equal(*maps)


@pytest.mark.parametrize("late", [LABELS == 0, np.arange(90) < 9])
def test_clocks_that_do_not_tick_together_are_pooled(late):
    times = 60 * FRAME + 30 * late[UNITS]
    model = DynamicTSNE().fit(X, ids=UNITS, times=times)
    assert model.scope_ == "pooled"
    assert (nearest_labels(model.embedding_, LABELS[UNITS]) == LABELS[UNITS]).all()
    with pytest.raises(ValueError, match="not read at the same times"):
        DynamicTSNE(scope="frame").fit(X, ids=UNITS, times=times)


def test_one_sensors_readings_of_one_day_are_averaged():
    days = np.datetime64("2025-01-01") + np.arange(120) // 3
    Y = DynamicTSNE(interval="1d").fit_transform(X[:120], times=days)
    expected = DynamicTSNE().fit_transform(X[:120].reshape(40, 3, -1).sum(axis=1) / 3)
    np.testing.assert_array_equal(Y, expected.repeat(3, axis=0))


@pytest.mark.parametrize("settings", [{}, {"scope": "pooled"}, {"interval": 1}])
@pytest.mark.parametrize("convert", [np.float32, scipy.sparse.csr_array])
def test_readings_sent_again_are_skipped_and_counted(settings, convert, tmp_path):
    def send(model, rows, values=X):
        return model.update(convert(values[rows]), ids=NAMES[UNITS[rows]], time=FRAME[rows])

    model = DynamicTSNE(**settings).fit(X[FRAME < 3], ids=NAMES[UNITS[FRAME < 3]], times=FRAME[FRAME < 3])
    send(model, FRAME == 3)
    model.save(tmp_path / "m.npz")
    expected, crashed = send(model, FRAME > 3), load(tmp_path / "m.npz")
    assert np.isnan(send(crashed, FRAME == 1)).all()
    Y = send(crashed, FRAME >= 2)
    assert (crashed.n_skipped_, crashed.n_frames_) == (180, 6)
    assert np.isnan(Y[:180]).all() and (crashed.states_[:180] == -1).all()
    np.testing.assert_array_equal(Y[180:], expected)
    with pytest.raises(ValueError, match="time 5 is not after"):
        send(crashed, FRAME == 5, X + 0.01)


def test_gaps_are_filled_in_time_and_within_their_path():
    nan = np.nan
    values = np.array([[nan, 1, nan, 5, nan, nan, 7, *[nan] * 6]]).T
    clock, begins = np.array([0, 1, 2, 5, 6, *range(8)], float), np.isin(range(13), [0, 5])
    np.testing.assert_array_equal(interpolated(values, clock, begins)[:, 0], [1, 1, 2, 5, 5, *[7] * 7, nan])
    np.testing.assert_array_equal(
        carried_forward(values, begins)[:, 0], [nan, 1, 1, 5, 5, nan, *[7] * 6, nan]
    )


@pytest.mark.parametrize("scope", ["frame", "pooled"])
def test_missing_readings_come_from_the_units_own_path(scope, tmp_path):
    frames = FRAMES.copy()
    frames[np.random.default_rng(0).random(frames.shape) < 0.1] = np.nan
    frames[:, 0, 3] = frames[4, 1] = np.nan  # a dead sensor, and a reading that is lost whole
    with pytest.raises(ValueError, match="missing"):
        DynamicTSNE().fit(frames)
    DynamicTSNE(scope=scope, missing="fill").fit(frames[:4]).save(tmp_path / "m.npz")
    model = load(tmp_path / "m.npz")
    assert np.nanmax(model.steps_.input_step) < 3
    Y = [*model.embedding_, model.update(frames[4]), model.update(frames[5])]
    assert all((nearest_labels(points, LABELS) == LABELS).all() for points in Y)
    assert model.steps_.input_step.max() < 3


def test_a_window_has_the_level_spread_and_bands_of_a_tone():
    buffer = WindowBuffer.of(256, None, 1, ("x",))
    features, rows = buffer.push(3 + 2 * np.sin(2 * np.pi * 0.1 * np.arange(600))[:, None])
    assert rows.tolist() == [255, 511]
    expected = dict.fromkeys(buffer.names, 0.0) | {
        "x level": 3,
        "x spread": 2**0.5,
        "x band 0.0723-0.127": 2**0.5,
    }
    np.testing.assert_allclose(features, [list(expected.values())] * 2, atol=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_windows_do_not_depend_on_the_batches(seed):
    rng = np.random.default_rng(seed)
    samples, ids = rng.normal(size=(200, 2)), rng.choice(["a", "b"], 200)
    samples[rng.random(samples.shape) < 0.05] = np.nan
    buffer = WindowBuffer.of(16, 5, 2)
    whole, rows = buffer.emptied().push(samples, ids)
    parts = [
        buffer.push(samples[part], ids[part])[0]
        for part in np.split(np.arange(200), np.sort(rng.choice(200, 30)))
    ]
    np.testing.assert_allclose(np.concatenate(parts), whole, atol=1e-12)
    own = samples[: rows[-1] + 1][ids[: rows[-1] + 1] == ids[rows[-1]]][-16:]
    np.testing.assert_allclose(whole[-1].reshape(2, -1)[:, :2].T, [np.nanmean(own, 0), np.nanstd(own, 0)])


@pytest.mark.parametrize("timed", [False, True])
def test_vibration_of_equal_strength_is_told_apart_by_its_pitch(timed, tmp_path):
    n, rng = 64 * 120, np.random.default_rng(0)
    is_high = np.arange(n) // (64 * 20) % 2
    signal = pd.DataFrame({"shake": np.sin(np.where(is_high, 2.0, 0.4).cumsum()) + 0.5 * rng.normal(size=n)})
    times, cut = np.arange(n) / 1000, 64 * 90 + 10
    model = clone(DynamicTSNE(window=64)).fit(signal[:cut], times=times[:cut] if timed else None)
    assert (model.embedding_.shape, model.feature_names_in_.tolist()) == ((90, 2), ["shake"])
    np.testing.assert_array_equal(model.states_, is_high[model.rows_])
    model.save(tmp_path / "m.npz")
    model = pickle.loads(pickle.dumps(load(tmp_path / "m.npz")))
    assert model.update(signal[cut : cut + 4], time=times[cut : cut + 4] if timed else None).shape == (0, 2)
    Y = model.update(signal[cut + 4 :], time=times[cut + 4 :] if timed else None)
    assert (len(Y), model.rows_[0], model.n_frames_) == (30, 49, 120)
    assert np.mean(model.states_ == is_high[cut + 4 + model.rows_]) > 0.9
    features, rows = model.windower().push(signal)
    nearest = cdist(model.place(features).embedding, model.embedding_).argmin(axis=1)
    np.testing.assert_array_equal(model.embedding_states_[nearest], is_high[rows])
    if timed:
        with pytest.raises(ValueError, match="not after the last sample"):
            model.update(signal[:1] + 1, time=0.0)


@pytest.mark.parametrize(
    "settings",
    [{"window": 3}, {"step": 2}, {"step": 9, "window": 8}, {"window": 500}, {"smooth": 3}, {"missing": "no"}],
)
def test_bad_settings_of_operation_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        DynamicTSNE(**settings).fit(X)


def test_extend_gives_a_new_state_an_island_and_moves_nothing(tmp_path):
    frames = machines(distance=6)[0]
    frames[220:, :2, 5] += 10
    model, times = DynamicTSNE().fit(frames[:200]), np.arange(200, 280)
    old, direct = model.embedding_.reshape(-1, 2), model.extend(frames[200:280], time=times)
    assert (model.n_frames_, model.n_states_) == (200, 3)
    model.update(frames[200:280], time=times)
    assert (model.novelty_.reshape(80, 6)[20:, :2] > 0.99).all()
    model.extend(frames[200:280], time=times).save(tmp_path / "m.npz")
    grown = load(tmp_path / "m.npz")
    np.testing.assert_array_equal(grown.embedding_, direct.embedding_)
    np.testing.assert_array_equal(grown.embedding_[:1200], old)
    is_new = grown.embedding_states_ >= 3
    assert is_new.sum() == 120
    assert (nearest_labels(grown.embedding_, is_new) == is_new).all()
    later = grown.update(frames[280:, :2], ids=[0, 1]).reshape(-1, 2)
    assert is_new[cdist(later, grown.embedding_).argmin(axis=1)].all()
    assert (grown.novelty_ > 0.99).mean() < 0.3
    with pytest.raises(ValueError, match="pooled"):
        DynamicTSNE().fit(FRAMES).extend(FRAMES[0])


@pytest.mark.parametrize("window", [None, 4])
def test_extend_adds_no_reading_twice(window, tmp_path):
    frames, per_point = machines()[0], window or 1
    model = DynamicTSNE(window=window, callback=lambda progress: True).fit(frames[:200])
    model.extend(frames[200:240], time=range(200, 240)).save(tmp_path / "m.npz")
    grown = load(tmp_path / "m.npz")
    again = grown.extend(frames[180:240], time=range(180, 240))
    np.testing.assert_array_equal(again.embedding_, grown.embedding_)
    assert again.n_skipped_ == 60 * 6
    more = again.extend(frames[220:260], time=range(220, 260))
    assert more.n_skipped_ == 20 * 6
    assert len(more.embedding_) == len(more.embedding_states_) == 260 * 6 // per_point
    assert np.isfinite(more.embedding_).all()


def test_novelty_is_that_of_the_readings_and_the_limit_at_the_update():
    frames = fleet(n_frames=6)[0]
    model = DynamicTSNE(callback=lambda progress: True).fit(frames[:5])
    read_at_once, buffer = deepcopy(model), frames[5].copy()
    read_at_once.update(frames[5])
    model.update(buffer)
    buffer += 3
    np.testing.assert_array_equal(model.calibrate(buffer).score_, read_at_once.score_)


@pytest.mark.parametrize("scope", ["frame", "pooled"])
def test_other_units_are_not_novel_but_a_strange_reading_is(scope):
    frames = fleet(n_frames=12, n_units=240)[0]
    model = DynamicTSNE(scope=scope, callback=lambda progress: True).fit(frames[:6, :120])
    frames[-1, -1, 4] += 30
    model.update(frames[6:, 120:], ids=np.arange(120, 240))
    assert (model.novelty_ > 0.99).mean() < 0.05
    assert model.score_.argmax() == 719 and model.score_[-1] > 1
    assert model.contributions(frames[-1, -1:]).argmax() == 4


@pytest.mark.parametrize("form", ["stack", "list", "long", "windows"])
def test_groups_calibrate_novelty_for_units_that_join(form):
    rng, ids = np.random.default_rng(0), np.arange(40)
    frames = rng.normal(size=(80, 10)) + rng.normal(0, 0.2, (24, 80, 10))
    X, units, times = long_form(frames[:, :40])
    model = DynamicTSNE(window=4 if form == "windows" else None, callback=lambda progress: True)
    if form == "long":
        model.fit(X, ids=units, times=times, groups=units)
    else:
        model.fit(list(frames[:, :40]), groups=[ids] * 24 if form == "list" else ids)
    frames[:, -1] += 10
    model.update(frames[:, 40:], ids=ids + 40)
    flagged = model.novelty_.reshape(-1, 40) > 0.99
    assert flagged[:, -1].all() and flagged[:, :-1].mean() < 0.08


def test_place_leaves_a_pooled_model_as_it_is():
    frames = machines(distance=8)[0]
    model = DynamicTSNE().fit(frames[:200])
    untouched, placed = deepcopy(model), model.place(frames[199])
    assert np.linalg.norm(placed.embedding - model.embedding_[-1], axis=1).max() < 0.7 * radius(
        model.embedding_
    )
    np.testing.assert_array_equal(model.update(frames[200]), untouched.update(frames[200]))
    with pytest.raises(ValueError, match="update"):
        DynamicTSNE().fit(FRAMES).place(FRAMES[0])


def test_single_readings_are_not_novel_on_a_map_of_their_means():
    rows = np.random.default_rng(0).normal(size=(1500, 4))
    model = DynamicTSNE(interval=10).fit(rows[:1000])
    model.update(rows[1000:], time=np.arange(1000, 1500))
    assert (model.novelty_ > 0.99).mean() < 0.04
    np.testing.assert_array_equal(model.place(rows[1000:]).novelty, model.novelty_)
