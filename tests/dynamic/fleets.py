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
