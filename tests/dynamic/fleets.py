"""Small fleets whose truth is known."""

import numpy as np

APART = 10.0


def fleet(n_frames=4, n_units=60, noise=0.2, seed=0):
    """(frames, units, 6) readings of units in three clusters, and each unit's cluster."""
    rng = np.random.default_rng(seed)
    labels = np.arange(n_units) % 3
    homes = APART * np.eye(3, 6)[labels] + rng.normal(size=(n_units, 6))
    return homes + noise * rng.normal(size=(n_frames, n_units, 6)), labels


def jump(frames, first_frame):
    """Unit 0 moves from cluster 0 to cluster 1."""
    frames[first_frame:, 0, :2] += [-APART, APART]


def long_form(frames):
    n_frames, n_units, width = frames.shape
    return (
        frames.reshape(-1, width),
        np.tile(np.arange(n_units), n_frames),
        np.arange(n_frames).repeat(n_units),
    )


def steps(Y):
    return np.linalg.norm(np.diff(Y, axis=0), axis=2)


def radius(Y):
    return np.sqrt(np.reshape(Y, (-1, np.shape(Y)[-1])).var(axis=0).sum())


def nearest_labels(points, labels):
    """The label of each point's nearest other point."""
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    np.fill_diagonal(distances, np.inf)
    return labels[distances.argmin(axis=1)]


def machines(n_units=6, n_readings=300, n_states=3, distance=4.0, dwell=60, seed=0):
    """(readings, units, 6) of machines that switch among states in unit noise, and the true states."""
    rng = np.random.default_rng(seed)
    switches = rng.random((n_readings, n_units)) < 1 / dwell
    hops = switches * rng.integers(1, max(n_states, 2), switches.shape)
    states = (np.arange(n_units) + hops.cumsum(axis=0)) % n_states
    return distance / 2**0.5 * np.eye(6)[states] + rng.normal(size=(*states.shape, 6)), states


def wearing(n_units=40, n_readings=50, seed=0):
    """(readings, units, 6) of units that all wear the same way, faster towards the end."""
    rng = np.random.default_rng(seed)
    wear = np.linspace(0, 1, n_readings)[:, None, None] ** 2
    return (
        6 * wear * np.ones(6)
        + 0.5 * rng.normal(size=(n_units, 6))
        + rng.normal(size=(n_readings, n_units, 6))
    )
