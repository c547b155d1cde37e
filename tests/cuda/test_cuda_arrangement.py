"""global_weight, other norms and a compact P, by a GPU's rules."""

import numpy as np
import pytest
from sklearn.datasets import make_blobs

from embedkit import TSNE, Affinities, metrics

X = make_blobs(300, 6, centers=6, random_state=0)[0]


def test_global_weight_under_manhattan_matches_the_cpus(gpu):
    settings = {"global_weight": 0.3, "metric": "manhattan", "perplexity": 10, "max_iter": 200}
    here, there = (TSNE(**settings, device=device).fit_transform(X) for device in ("cpu", "cuda"))
    assert metrics.distance_correlation(X, there) == pytest.approx(
        metrics.distance_correlation(X, here), abs=0.05
    )


def test_a_compact_p_matches_the_cpus(gpu):
    here, there = (Affinities(X, compact=True, device=device) for device in ("cpu", "cuda"))
    assert np.abs(here.joint() - there.joint()).sum() < 0.01
    assert there.cost_offset == pytest.approx(here.cost_offset, abs=0.01)
