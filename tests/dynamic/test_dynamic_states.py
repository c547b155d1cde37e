from itertools import product

import numpy as np
import pandas as pd
import pytest
from fleets import fleet, jump, long_form, machines, wearing
from scipy.signal import lfilter
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score

from embedkit import DynamicTSNE, explain, load
from embedkit.strategies.dynamic.signal.markov import StateModel


def states_only(**settings):
    """States do not depend on the map, so its descent is cut short."""
    return DynamicTSNE(callback=lambda progress: True, **settings)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("scope", ["frame", "pooled"])
def test_states_are_found_without_their_number(scope, seed):
    frames, truth = machines(n_states=5, distance=3.5, seed=seed)
    model = states_only(scope=scope).fit(frames * [1e-3, 1, 1, 1e4, 1, 1])
    assert model.n_states_ == 5
    assert adjusted_rand_score(truth.ravel(), model.states_.ravel()) > 0.95
    assert len(model.episodes_) <= 6 + np.count_nonzero(np.diff(truth, axis=0))


@pytest.mark.parametrize("memory", [0, 0.9])
@pytest.mark.parametrize("shape", [(100, 1, 3), (1500, 1, 8), (60, 40, 5), (200, 1, 100)])
def test_noise_is_one_state(shape, memory):
    frames = lfilter(
        [1], [1, -memory], np.random.default_rng(0).normal(size=(shape[0] + 50, *shape[1:])), axis=0
    )
    model = states_only().fit(frames[50:])
    assert (model.n_states_, len(model.transitions_)) == (1, 0)
    assert memory or not len(model.changes_)


def test_units_with_levels_of_their_own_are_no_states_and_spikes_do_not_flicker():
    frames, labels = fleet(n_frames=30)
    frames[[5, 12, 20], [0, 1, 2]] = frames[[5, 12, 20], [1, 2, 0]]
    model = states_only().fit(frames[:18])
    assert adjusted_rand_score(np.tile(labels, 18), model.states_.ravel()) == 1
    model.update(frames[18:])
    assert adjusted_rand_score(np.tile(labels, 12), model.states_.ravel()) == 1


@pytest.mark.parametrize("noise", [0, 0.2])
@pytest.mark.parametrize("width", [2, 3])
def test_still_units_at_the_edge_of_their_group_are_no_state(width, noise):
    rng, labels = np.random.default_rng(0), np.arange(240) % 3
    homes = 10 * np.eye(3, width)[labels] + rng.normal(size=(240, width))
    model = states_only().fit(homes + noise * rng.normal(size=(12, 240, width)))
    assert adjusted_rand_score(np.tile(labels, 12), model.states_.ravel()) == 1


def test_a_rare_state_is_found_among_many_readings():
    X = np.random.default_rng(0).normal(size=(20_000, 3))
    X[9000:9020] += 15
    model = states_only(perplexity=2).fit(X)
    assert np.flatnonzero(model.states_).tolist() == list(range(9000, 9020))


def test_shared_wear_is_cut_into_stages_in_their_order():
    states = states_only().fit(wearing()).states_
    assert (states[0] == 0).all() and (states[-1] == 2).all()
    assert (np.diff(states, axis=0) >= 0).all()


def test_decoding_matches_a_sum_over_all_paths():
    rng, means, rate = np.random.default_rng(0), np.array([[0.0, 0], [1.5, 0], [0, 1.5]]), 0.01
    scales = np.array([1, 0.8, 1.2])
    model = StateModel(means, np.eye(2) / scales[:, None, None], rate, np.zeros(3, int), np.ones(3))
    readings = (means[[0, 0, 0, 1, 1, 2, 2]] + 0.5 * rng.normal(size=(7, 2))).astype(np.float32)
    gaps = np.array([np.inf, 1, 1, 30, 1, 60, 1])
    likelihood = np.transpose(
        [multivariate_normal(m, s**2).pdf(readings) for m, s in zip(means, scales, strict=True)]
    )
    posterior, switched = np.zeros((7, 3)), gaps[1:] * rate
    for states in map(np.array, product(range(3), repeat=7)):
        prior = np.prod(switched / 3 + (1 - switched) * (np.diff(states) == 0))
        posterior[range(7), states] += prior * likelihood[range(7), states].prod()
    assert len(set(posterior.argmax(axis=1))) > 1
    np.testing.assert_array_equal(model.decode(readings, gaps), posterior.argmax(axis=1))


def two_machines():
    """Hourly. "a" runs, rests for 20 hours and runs again; "b" starts to rest at hour 60."""
    rests = np.zeros((100, 2), bool)
    rests[30:50, 0] = rests[60:, 1] = True
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["load", "heat", "flow"])
    X["load"] -= 30 * rests.ravel()
    return X, np.tile(["a", "b"], 100), pd.date_range("2025-01-01", periods=100, freq="h").repeat(2)


def test_episodes_transitions_changes_and_explain():
    X, ids, times = two_machines()
    model, hours = states_only().fit(X[::-1], ids=ids[::-1], times=times[::-1]), times[::2]
    assert pd.DataFrame(vars(model.episodes_)).values.tolist() == [
        ["a", 0, hours[0], hours[29], 30],
        ["a", 1, hours[30], hours[49], 20],
        ["a", 0, hours[50], hours[99], 50],
        ["b", 0, hours[0], hours[59], 60],
        ["b", 1, hours[60], hours[99], 40],
    ]
    assert pd.DataFrame(vars(model.transitions_)).values.tolist() == [
        [0, 1, 2, 45 * 3600],
        [1, 0, 1, 20 * 3600],
    ]
    change = pd.DataFrame(vars(model.changes_)).set_index("unit").loc["b"]
    assert (change.time, change.row, change.before, change.after) == (hours[60], 199 - 121, 0, 1)
    assert change["size"] == pytest.approx(30, abs=0.5)
    assert explain(X[::-1], model.states_ == 1).summary(1) == "load lower"


def test_updates_continue_episodes_and_transitions(tmp_path):
    X, ids, times = two_machines()
    states_only().fit(X[:110], ids=ids[:110], times=times[:110]).save(tmp_path / "m.npz")
    model, hours = load(tmp_path / "m.npz"), times[::2]
    model.update(X[110:], ids=ids[110:], time=times[110:])
    assert pd.DataFrame(vars(model.episodes_)).values.tolist() == [
        ["a", 0, hours[50], hours[99], 50],
        ["b", 0, hours[0], hours[60], 61],  # one reading could be a spike
        ["b", 1, hours[61], hours[99], 39],
    ]
    assert (model.transitions_.count.tolist(), model.new_states_.size) == ([2, 1], 0)
    assert model.embedding_states_.shape == (110,)


@pytest.mark.parametrize("scope", ["frame", "pooled"])
def test_the_table_of_changes_has_those_who_changed_largest_first(scope):
    frames = fleet(n_frames=10)[0]
    jump(frames, 4)
    frames[7:, 9, 5] += 2
    X, ids, times = long_form(frames)
    changes = states_only(scope=scope).fit(X, ids=ids, times=times).changes_
    assert (changes.unit.tolist(), changes.time.tolist()) == ([0, 9], [4, 7])
    np.testing.assert_allclose(changes.size, [200**0.5, 2], atol=0.3)
    assert (changes.before != changes.after).tolist() == [True, False]


@pytest.mark.parametrize("drift", [0, 0.5])
def test_an_update_keeps_the_numbering_and_reports_one_new_state(drift):
    frames, truth = machines(distance=6)
    frames[250:, 0, 5] += 8 + drift * np.arange(50)
    frames[240, 1] += 100
    model = states_only().fit(frames[:200])
    number = [np.bincount(model.states_[truth[:200] == state]).argmax() for state in range(3)]
    model.update(frames[200:])
    assert (model.n_states_, model.new_states_.tolist()) == (4, [3])
    assert (model.states_[53:, 0] == 3).all() and not (model.states_[:, 1:] == 3).any()
    assert np.mean(model.states_[:, 1:] == np.array(number)[truth[200:, 1:]]) > 0.95
    model.update(frames[-1])
    assert (model.states_[0], model.new_states_.size) == (3, 0)
