import numpy as np
import pytest

from embedkit import ParametricTSNE


class Clusters:
    """Five flat clusters in twelve dimensions, from which any number of rows can be drawn."""

    def __init__(self):
        rng = np.random.default_rng(0)
        self.centres, self.planes = rng.normal(0, 6, (5, 12)), rng.normal(0, 0.5, (5, 3, 12))

    def draw(self, n, seed=0, kinds=(0, 1, 2, 3)):
        rng = np.random.default_rng(seed)
        labels = np.resize(kinds, n)
        rows = self.centres[labels] + np.einsum("ni,nij->nj", rng.normal(size=(n, 3)), self.planes[labels])
        return (rows + rng.normal(0, 0.1, rows.shape)).astype(np.float32), labels

    @staticmethod
    def accuracy(Y, labels, Y_new=None, labels_new=None):
        """The share of points whose nearest other point has their label."""
        queries = Y if Y_new is None else Y_new
        distances = np.linalg.norm(queries[:, None] - Y, axis=2)
        if Y_new is None:
            np.fill_diagonal(distances, np.inf)
        return np.mean(labels[distances.argmin(axis=1)] == (labels if Y_new is None else labels_new))


@pytest.fixture(scope="session")
def clusters():
    return Clusters()


@pytest.fixture(scope="session")
def net(clusters):
    """Shared, so tests must not change it."""
    return ParametricTSNE().fit(clusters.draw(1200)[0])


@pytest.fixture(scope="session")
def quick():
    """Makes an estimator that trains briefly."""
    return lambda **settings: ParametricTSNE(**{"perplexity": 10, "epochs": 3, "kl_epochs": 3} | settings)
