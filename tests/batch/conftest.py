import numpy as np
import pytest

from embedkit import TSNE


class Kinds:
    """Gaussian clusters in 12 dimensions. The reference has the first four."""

    centres = np.random.default_rng(0).normal(0, 4, (7, 12))

    def draw(self, counts, seed=1):
        """`counts` rows of each kind in turn, shuffled; and their kinds."""
        rng = np.random.default_rng(seed)
        kinds = rng.permutation(np.repeat(np.arange(len(counts)), counts))
        return self.centres[kinds] + rng.normal(size=(len(kinds), 12)), kinds


@pytest.fixture(scope="session")
def kinds():
    return Kinds()


@pytest.fixture(scope="session")
def known(kinds):
    return kinds.draw([150] * 4, seed=0)


@pytest.fixture(scope="session")
def atlas(known):
    return TSNE().fit(known[0])
