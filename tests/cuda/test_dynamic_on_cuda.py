import numpy as np

from embedkit import DynamicTSNE


def test_filtered_paths_are_fitted_updated_and_extended(gpu):
    frames = np.random.default_rng(0).normal(size=(70, 4, 3)) + 8 * np.eye(4, 3)[[0, 0, 1, 1]]
    frames[62:, 0, 2] += 20
    model = DynamicTSNE(perplexity=4, scope="pooled", device="cuda").fit(frames[:60])
    grown = model.extend(frames[60:], time=np.arange(60, 70))
    Y, states = grown.embedding_, grown.embedding_states_
    distances = np.linalg.norm(Y[:, None] - Y, axis=2) + 1e9 * np.eye(len(Y))
    assert grown.n_states_ == 3
    assert np.mean(states[distances.argmin(axis=1)] == states) > 0.98
