from copy import deepcopy

import numpy as np
import pytest
import scipy.sparse
from fleets import fleet, long_form, machines, nearest_labels, radius, steps, wearing
from scipy.spatial.distance import cdist, pdist

from embedkit import DynamicTSNE
from embedkit.io.samples import motors
from embedkit.strategies.dynamic.signal.filtering import LevelFilter, Levels
from embedkit.strategies.dynamic.signal.noise import NoiseAxes

FILTER = LevelFilter(noise=np.array([1.0, 0.5]), drift=np.array([0.05, 0.2]), predictable=np.ones(2))


def path(n, seed=0):
    """Readings of FILTER's own model at uneven gaps."""
    rng = np.random.default_rng(seed)
    gaps = rng.choice([0.5, 1, 1, 6], n)
    levels = (np.sqrt(gaps[:, None] * FILTER.drift) * rng.normal(size=(n, 2))).cumsum(axis=0)
    gaps[0] = np.inf
    return (levels + np.sqrt(FILTER.noise) * rng.normal(size=(n, 2))).astype(np.float32), gaps


def least_squares(readings, gaps):
    """The likeliest levels, from the model's normal equations."""
    differences = np.diff(np.eye(len(gaps)), axis=0)
    roughness = differences.T @ (differences / gaps[1:, None])
    axes = zip(readings.T, FILTER.noise / FILTER.drift, strict=True)
    return np.transpose(
        [np.linalg.solve(np.eye(len(gaps)) + ratio * roughness, axis) for axis, ratio in axes]
    )


def test_the_filter_solves_its_model_from_both_sides_and_from_the_past():
    readings, gaps = path(40)
    both_sides = FILTER.smoothed(readings, gaps, np.zeros(40, bool)).mean
    np.testing.assert_allclose(both_sides, least_squares(readings, gaps), atol=1e-4)
    past = FILTER.follow(
        readings,
        gaps,
        np.zeros(40, int),
        np.full(40, -1),
        Levels(*np.empty((2, 0, 2))),
        np.zeros((1, 4, 2), np.float32),
    )
    expected = [least_squares(readings[:stop], gaps[:stop])[-1] for stop in range(1, 41)]
    np.testing.assert_allclose(past, expected, atol=1e-4)


def test_the_filter_learns_noise_and_drift_and_lets_go_at_a_jump():
    readings, gaps = path(8000)
    readings[4000:] += 12
    learned = LevelFilter.fit(readings, gaps)
    np.testing.assert_allclose(learned.noise, FILTER.noise, rtol=0.2)
    np.testing.assert_allclose(learned.drift, FILTER.drift, rtol=0.5)
    assert np.flatnonzero(learned.jumps(readings, gaps)).tolist() == [4000]


def test_noise_axes_whiten_the_noise_whatever_the_units():
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(3, 3)) * [1e-3, 1, 1e4]
    noise = rng.normal(size=(5000, 3)) @ mixing
    X = noise + 10 * np.sin(np.arange(5000) / 200)[:, None] * mixing[0]
    axes = NoiseAxes.fit(X, np.append(np.inf, np.ones(4999)), "euclidean")
    np.testing.assert_allclose(np.cov((noise @ axes.to_axes).T), np.eye(3), atol=0.1)
    np.testing.assert_allclose(
        (axes.apply(X) @ axes.from_axes + axes.centre) / X.std(axis=0), X / X.std(axis=0), atol=1e-4
    )


def test_shared_wear_is_pooled_in_long_form_and_its_paths_are_readable():
    frames = wearing()
    X, ids, times = long_form(frames)
    model = DynamicTSNE().fit(X, ids=ids, times=times)
    assert model.scope_ == "pooled"
    Y = model.embedding_.reshape(50, 40, 2)
    raw = DynamicTSNE(smooth=False).fit_transform(X, ids=ids, times=times).reshape(Y.shape)
    assert steps(Y).mean() / radius(Y) < 0.5 * steps(raw).mean() / radius(raw)
    # One landscape: worn units lie beside each other, not only beside their own past.
    worn = Y[35:].reshape(-1, 2)
    distances = np.linalg.norm(worn[:, None] - worn, axis=2) + 1e9 * (ids[:600, None] == ids[:600])
    assert np.abs(times[distances.argmin(axis=1)] - times[:600]).mean() < 2
    assert DynamicTSNE(callback=lambda progress: True).fit(frames).scope_ == "frame"


@pytest.mark.parametrize("data", ["noise", "random walks", "short paths", "sparse"])
def test_auto_leaves_alone_what_the_filter_cannot_help(data):
    rng = np.random.default_rng(0)
    X = {
        "noise": rng.normal(size=(300, 5)),
        "random walks": rng.normal(size=(300, 5)).cumsum(axis=0),
        "short paths": fleet()[0],
        "sparse": scipy.sparse.csr_array(machines(1)[0][:, 0]),
    }[data]
    np.testing.assert_array_equal(DynamicTSNE().fit_transform(X), DynamicTSNE(smooth=False).fit_transform(X))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_jump_shows_within_three_readings_in_a_fit_and_in_updates(metric):
    frames, states = machines(distance=6)
    frames = frames + 3
    model = DynamicTSNE(metric=metric).fit(frames[:200])
    old = model.embedding_.reshape(-1, 2)
    settled = (states == np.roll(states, 1, axis=0)) & (states == np.roll(states, 2, axis=0))
    assert (nearest_labels(old, states[:200].ravel()) == states[:200].ravel())[
        settled[:200].ravel()
    ].mean() > 0.99
    new = model.update(frames[200:]).reshape(-1, 2)
    nearest = states[:200].ravel()[np.linalg.norm(new[:, None] - old, axis=2).argmin(axis=1)]
    assert (nearest == states[200:].ravel())[settled[200:].ravel()].mean() > 0.99


def test_a_small_jump_shows_on_the_map_as_soon_as_in_the_states():
    frames, truth = machines(n_readings=700, distance=3)
    model = DynamicTSNE().fit(frames[:300])
    old, new = model.embedding_.reshape(-1, 2), model.update(frames[300:]).reshape(-1, 2)
    shown = model.embedding_states_.ravel()[cdist(new, old).argmin(axis=1)].reshape(400, 6)
    switched = np.diff(model.states_, axis=0) != 0
    assert switched.sum() == pytest.approx(np.count_nonzero(np.diff(truth[300:], axis=0)), rel=0.2)
    assert (shown == model.states_)[1:][switched].mean() > 0.95


def test_updates_use_the_past_alone():
    frames = machines()[0]
    model = DynamicTSNE().fit(frames[:200])
    whole = deepcopy(model)
    Y = whole.update(frames[200:260])
    for start in (200, 201, 230):
        stop = {200: 201, 201: 230, 230: 260}[start]
        np.testing.assert_array_equal(model.update(frames[start:stop]), Y[start - 200 : stop - 200])
        np.testing.assert_array_equal(model.states_, whole.states_[start - 200 : stop - 200])


def test_failing_motors_stay_apart_from_each_other():
    readings, groups = motors()
    last = DynamicTSNE(scale=True).fit_transform(readings)[-1]
    assert pdist(last[groups == "failing bearing"]).min() > 0.02 * radius(last)
    assert (nearest_labels(last, groups) == groups).all()
