from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.datasets import load_digits

from embedkit import TSNE, FrozenMap


@pytest.fixture(scope="session")
def digits():
    """1,500 mapped digits, and the other 297."""
    X, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(X))
    old, new = order[:1500], order[1500:]
    tsne = TSNE().fit(X[old])
    return SimpleNamespace(
        X=X[old],
        labels=labels[old],
        new=X[new],
        new_labels=labels[new],
        tsne=tsne,
        Y=tsne.embedding_,
        frozen=FrozenMap().fit(X[old], tsne.embedding_),
    )


@pytest.fixture(scope="session")
def blobs():
    """Enough rows for the approximate search, with a linear map of them."""
    rng = np.random.default_rng(1)
    centres = rng.normal(size=(12, 8)) * 6
    rows = (centres[rng.integers(12, size=9000)] + rng.normal(size=(9000, 8))).astype(np.float32)
    X, Y = rows[:6000], rows[:6000, :2] * 5
    return SimpleNamespace(X=X, Y=Y, new=rows[6000:], frozen=FrozenMap().fit(X, Y))
