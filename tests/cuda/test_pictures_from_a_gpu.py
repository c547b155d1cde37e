"""Pictures and refits of maps that were made on a GPU."""

import numpy as np

from embedkit import TSNE, Refits, plot

X = np.random.default_rng(0).normal(size=(60, 4))


def test_a_page_gets_its_neighbours_from_the_device(gpu):
    tsne = TSNE(perplexity=5, device="cuda", max_iter=250).fit(X)
    true = np.linalg.norm(X[:, None] - X, axis=2).argsort()[:, 1:4]
    np.testing.assert_array_equal(tsne.nearest_rows(3), true)
    assert "t-SNE map of 60 rows" in plot.page(tsne).html


def test_refits_run_on_the_device(gpu):
    assert Refits(X, [4, 8], n_seeds=1, device="cuda", max_iter=250).kept_mean.mean() > 0.4
