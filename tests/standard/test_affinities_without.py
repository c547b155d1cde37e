import numpy as np
from sklearn.datasets import make_blobs

from embedkit import TSNE
from embedkit.affinity import Affinities


def test_leaving_rows_out_keeps_the_others_affinities_and_their_start():
    X = make_blobs(5000, 4, centers=5, random_state=0)[0]  # enough rows for an order of the index's own
    affinities, kept = Affinities(X, 5), np.arange(5000) % 20 != 3
    others = affinities.without(np.flatnonzero(~kept))
    expected = affinities.joint()[kept][:, kept]
    assert abs(others.joint() - expected / expected.sum()).max() < 1e-9
    starts = [TSNE(perplexity=5, max_iter=20).fit_transform(given) for given in (others, X[kept])]
    assert np.corrcoef(starts[0][:, 0], starts[1][:, 0])[0, 1] > 0.9
