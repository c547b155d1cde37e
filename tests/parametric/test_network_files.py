import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import cdist
from torch import nn

from embedkit import ParametricTSNE, load


def own_module(width=8):
    return nn.Sequential(nn.Linear(12, width), nn.BatchNorm1d(width), nn.Tanh(), nn.Linear(width, 2))


@pytest.mark.parametrize(
    "settings",
    [{"scale": True, "pca": 5}, {"network": "smooth", "hidden": (8,), "metric": "cosine"}],
    ids=str,
)
def test_a_loaded_model_is_identical_and_goes_on_learning(clusters, quick, tmp_path, settings):
    columns = list("abcdefghijkl")
    net = quick(**settings).fit(pd.DataFrame(clusters.draw(200)[0], columns=columns))
    new = pd.DataFrame(clusters.draw(200, 1, kinds=(0, 4))[0], columns=columns)[columns[::-1]]
    for _ in range(2):
        net.save(tmp_path / "net.npz")
        loaded = load(tmp_path / "net.npz")
        np.testing.assert_array_equal(loaded.transform(new), net.transform(new))
        np.testing.assert_array_equal(loaded.place(new).novelty, net.place(new).novelty)
        assert loaded.history_ == net.history_ and list(loaded.feature_names_in_) == columns
        assert loaded.partial_fit(new).shift_ == net.partial_fit(new).shift_


@pytest.mark.parametrize(("n_distinct", "copies"), [(600, 1), (200, 3), (30, 20), (5, 120)])
def test_a_file_holds_no_training_row_however_often_it_repeats(clusters, tmp_path, n_distinct, copies):
    rows, added = clusters.draw(n_distinct)[0], clusters.draw(20, 1, kinds=[4])[0]
    net = ParametricTSNE().fit(np.tile(rows, (copies, 1))).partial_fit(np.tile(added, (4, 1)))
    assert net.shift_.n_added and (net.place(rows).novelty > 0.99).mean() < 0.02
    net.save(tmp_path / "net.npz")

    # The rows in every frame that the file can compute.
    rows = np.vstack([rows, added])
    with torch.no_grad():
        inputs = net.module_.prepare(torch.tensor(rows))
        forms = [rows, inputs.numpy(), net.module_.network.encode(inputs).numpy()]
    for view in (view for profile in net.detector_.profiles for view in profile.local_views.values()):
        forms.append(view.project(rows) @ (np.eye(12) if view.damping is None else view.damping))
    with np.load(tmp_path / "net.npz") as archive:
        stored = [array for array in archive.values() if getattr(array, "shape", ())[1:] == (12,)]
    for form in forms:
        spacings = np.sort(cdist(form, form))[:, 1]
        assert (np.nanmin(cdist(form, np.vstack(stored)), axis=1) / spacings).min() > 0.02


def test_a_custom_module_must_be_passed_again(clusters, quick, tmp_path):
    X, path = clusters.draw(100)[0], tmp_path / "net.npz"
    net = quick(module=own_module()).fit(X)
    net.save(path)
    np.testing.assert_array_equal(load(path, module=own_module()).transform(X), net.embedding_)
    with pytest.raises(ValueError, match="module="):
        load(path)
    with pytest.raises(ValueError, match="differs from the one that was saved"):
        load(path, module=own_module(9))


@pytest.mark.parametrize(
    ("settings", "offset", "dtype"),
    [
        ({"scale": True, "pca": 5, "metric": "correlation"}, 0.0, np.float32),
        ({"module": own_module()}, 1e9, np.float64),
    ],
    ids=["regions", "custom"],
)
def test_onnx_matches_transform(clusters, quick, tmp_path, settings, offset, dtype):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    X, new = (clusters.draw(200, seed)[0].astype(dtype) + offset for seed in (0, 1))
    net, path = quick(**settings).fit(X), tmp_path / "net.onnx"
    net.to_onnx(path)
    session = runtime.InferenceSession(path)
    for rows in (new, new[:1], new[:3] * 50):
        np.testing.assert_allclose(session.run(["Y"], {"X": rows})[0], net.transform(rows), atol=1e-3)
    assert [file.name for file in tmp_path.iterdir()] == ["net.onnx"]
    assert b"site-packages" not in path.read_bytes()
