import numpy as np
import pytest
from sklearn.datasets import make_blobs

from embedkit import ParametricTSNE, load, metrics
from embedkit.strategies.parametric.networks.regions import patches

X, LABELS = make_blobs(700, 8, centers=4, random_state=0)


@pytest.mark.parametrize("settings", [{"n_regions": 500}, {"network": "smooth", "batch_size": 100}], ids=str)
def test_both_networks_train_on_a_gpu_and_place_alike_on_a_cpu(gpu, settings, monkeypatch, tmp_path):
    monkeypatch.setattr(patches, "_MOST_WITHOUT_GROUPS", 400)
    net = ParametricTSNE(device="cuda", hidden=(32,), epochs=8, kl_epochs=2, **settings).fit(X[:600])
    placed = net.transform(X[600:])
    assert metrics.label_accuracy(placed, LABELS[600:], reference=(net.embedding_, LABELS[:600])) > 0.98
    assert net.held_out_.network > 0.5 * net.held_out_.insertion > 0.2
    net.save(tmp_path / "net.npz")
    assert np.median(np.abs(load(tmp_path / "net.npz").transform(X[600:]) - placed)) < 1e-3
