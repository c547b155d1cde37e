"""Saving and loading. `format_1/spiral.npz` is `reference_model().save(...)` in format 1."""

import io
import json
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError

from embedkit import TSNE, FrozenMap, Phase, Placement, load
from embedkit.core import modelfile
from embedkit.core.modelfile import ModelFileError
from embedkit.core.modelfile.codec import Decoder, Encoder

VERSION_1 = Path(__file__).parent / "format_1" / "spiral.npz"


def spiral(angles):
    return pd.DataFrame({"x": np.cos(angles), "y": 100 * np.sin(angles), "height": angles})


def reference_model():
    angles = np.linspace(0, 6, 61)
    return FrozenMap(perplexity=5, scale=True).fit(spiral(angles), np.column_stack([10 * angles, 0 * angles]))


def assert_same_placements(first, second, rows):
    placed, expected = first.place(rows), second.place(rows)
    for name in Placement.ROW_FIELDS:
        np.testing.assert_array_equal(getattr(placed, name), getattr(expected, name))


def reloaded(model, tmp_path, **arguments):
    model.save(tmp_path / "model.npz")
    return load(tmp_path / "model.npz", **arguments)


def test_version_1_loads():
    model = load(VERSION_1)
    assert model.get_params() == reference_model().get_params() | {"device": "cpu"}
    placed = model.place(spiral(np.array([2.05, 4.05, 40]))[["height", "y", "x"]])
    np.testing.assert_allclose(placed.embedding[:2], [[20.5, 0], [40.5, 0]], atol=0.2)
    assert list(placed.novelty > 0.99) == [False, False, True]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"scale": True, "pca": 10, "n_components": 3, "dof": 0.5},
        {"metric": "minkowski", "metric_params": {"p": np.inf}, "perplexity": (5, 10)},
        {"metric": "seuclidean", "schedule": [Phase(30, 4.0), Phase(30)], "random_state": np.int64(3)},
        {"metric": "cosine", "init": pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)))},
    ],
    ids=lambda settings: ",".join(settings),
)
def test_tsne_round_trip_places_and_refits_identically(digits, tmp_path, settings):
    model = TSNE(**settings, callback=lambda _: False).fit(digits.X[:200])
    loaded = reloaded(model, tmp_path)
    assert_same_placements(loaded, model, digits.new)
    assert vars(loaded).keys() == vars(model).keys()
    assert (loaded.kl_divergence_, loaded.n_iter_) == (model.kl_divergence_, model.n_iter_)
    np.testing.assert_array_equal(loaded.embedding_, model.embedding_)
    np.testing.assert_array_equal(loaded.fit_transform(digits.X[:200]), model.embedding_)


def test_approximate_sparse_and_precomputed_round_trips(digits, blobs, tmp_path):
    X, Y = digits.X[:200], digits.Y[:200]
    for model, rows in [
        (blobs.frozen, blobs.new),
        (FrozenMap(scale=True).fit(scipy.sparse.csr_array(X), Y), scipy.sparse.csr_array(digits.new)),
        (TSNE(metric="precomputed").fit(cdist(X, X)), cdist(digits.new, X)),
    ]:
        assert_same_placements(reloaded(model, tmp_path), model, rows)
        assert_same_placements(pickle.loads(pickle.dumps(model)), model, rows)


def test_a_function_is_asked_for_again(digits, tmp_path):
    def metric(a, b):
        return np.abs(a - b).sum()

    model = FrozenMap(perplexity=5, metric=metric).fit(digits.X[:60], digits.Y[:60])
    assert_same_placements(reloaded(model, tmp_path, metric=metric, n_jobs=1), model, digits.new[:5])
    with pytest.raises(ValueError, match=r"load\(path, metric=\.\.\.\)"):
        reloaded(model, tmp_path)
    with pytest.raises(TypeError, match="cannot change `perplexity`"):
        reloaded(model, tmp_path, metric=metric, perplexity=9)


def test_annotations_and_plain_numpy_access(tmp_path):
    model = reference_model()
    model.annotations_ = {
        "../$ é": np.array(["é", None] * 30 + ["x"]),
        "a\0b": np.arange(61.0),
        "a\0c": np.ones(61),
    }
    loaded = reloaded(model, tmp_path)
    np.testing.assert_equal(loaded.annotations_, model.annotations_)
    assert list(loaded.feature_names_in_) == ["x", "y", "height"]
    with np.load(tmp_path / "model.npz", allow_pickle=False) as archive:
        assert not any("/" in name for name in archive.files)
        np.testing.assert_array_equal(archive["state.embedding_"], model.embedding_)
        assert json.loads(archive["manifest.json"])["settings"]["perplexity"] == 5


def test_annotations_may_have_gaps(tmp_path):
    model = reference_model()
    model.annotations_ = {"kind": pd.Series(["a", None], dtype="string")}
    assert reloaded(model, tmp_path).annotations_["kind"].tolist() == ["a", None]


def test_saving_is_repeatable_and_needs_a_fit(tmp_path):
    with pytest.raises(NotFittedError):
        FrozenMap().save(tmp_path / "a")
    reference_model().save(tmp_path / "a")
    load(tmp_path / "a").save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_values_round_trip():
    value = {
        "$": [None, True, 2**70, -np.inf, "\ud800", (1, (2,)), {3: "x", (1, 2): 0.1}],
        "times": [np.datetime64("2020-01-01T00:00:00.5"), np.arange(3).astype("m8[s]")],
        "arrays": [
            np.array(["007", "7"]),
            np.arange(6).reshape(2, 3).T,
            np.empty((0, 2)),
            np.array([1, "1"], object),
        ],
    }
    encoder = Encoder({})
    text = json.dumps(encoder.encode(value, "state"), allow_nan=False)
    np.testing.assert_equal(Decoder(encoder.arrays, {}, torch.device("cpu")).decode(json.loads(text)), value)
    with pytest.raises(TypeError, match=r"state\.x is a set"):
        encoder.encode({"x": set()}, "state")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "model.npz"
    path.write_bytes(b"old")
    for error in (OSError(28, "No space left on device"), KeyboardInterrupt()):

        def fail(*_, error=error, **__):
            raise error

        monkeypatch.setattr(np.lib.format, "write_array", fail)
        with pytest.raises(type(error)):
            reference_model().save(path)
        assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


def test_a_killed_save_leaves_the_old_file(tmp_path):
    path = tmp_path / "model.npz"
    path.write_bytes(b"old")
    script = (
        "import os, sys, numpy as np; from embedkit.core import modelfile;"
        "np.lib.format.write_array = lambda *a, **k: os._exit(9); modelfile.write(sys.argv[1], {}, {'a': 0})"
    )
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == 9
    assert path.read_bytes() == b"old"


@pytest.mark.skipif(os.name != "posix", reason="links and modes")
def test_saving_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "model.npz", tmp_path / "latest.npz"
    target.touch(mode=0o600)
    link.symlink_to(target)
    reference_model().save(link)
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o600
    assert isinstance(load(target), FrozenMap)
    with pytest.raises(FileNotFoundError, match=r"nowhere/model\.npz"):
        reference_model().save(tmp_path / "nowhere" / "model.npz")


def test_truncated_or_corrupted_files_fail_clearly_or_load_unchanged(tmp_path):
    path, good, rng = tmp_path / "model.npz", VERSION_1.read_bytes(), np.random.default_rng(0)
    for size in [*range(0, len(good), 199), len(good) - 1]:
        path.write_bytes(good[:size])
        with pytest.raises(ModelFileError):
            load(path)
    original, refused = load(VERSION_1), 0
    for position in [*rng.integers(len(good), size=200), *range(len(good) - 900, len(good), 5)]:
        changed = bytearray(good)
        changed[position] ^= int(rng.integers(1, 256))
        path.write_bytes(changed)
        try:
            model = load(path)
        except ModelFileError:
            refused += 1
        else:  # only the archive's dates and such were hit
            assert_same_placements(model, original, spiral(np.array([1.234])))
    assert refused > 200


def repacked(path, changes, compression=zipfile.ZIP_STORED, reseal=False):
    with zipfile.ZipFile(VERSION_1) as old, zipfile.ZipFile(path, "w", compression) as new:
        for name in old.namelist():
            content = changes.get(name, old.read(name))
            new.writestr(name, modelfile.archive._seal(new) if reseal and name == "seal.txt" else content)
    return path


def npy(array, **options):
    stream = io.BytesIO()
    np.save(stream, array, **options)
    return stream.getvalue()


def test_edited_files_are_refused(tmp_path):
    manifest = zipfile.ZipFile(VERSION_1).read("manifest.json")
    for changes, message in [
        ({"state.embedding_.npy": npy(np.zeros((61, 2)))}, "changed after it was saved"),
        ({"manifest.json": manifest.replace(b'"perplexity": 5', b'"perplexity": 6')}, "changed after"),
        ({"manifest.json": manifest.replace(b'"version": 1', b'"version": 3')}, "Upgrade embedkit"),
        ({"manifest.json": b"[" * 100_000}, "damaged"),
        ({"manifest.json": b"{}"}, "not an embedkit model"),
    ]:
        with pytest.raises(ModelFileError, match=message):
            load(repacked(tmp_path / "model.npz", changes))


def test_foreign_files_are_refused(tmp_path):
    np.savez(tmp_path / "arrays.npz", X=np.zeros(3))
    (tmp_path / "pickled").write_bytes(pickle.dumps(reference_model()))
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    for path in tmp_path.iterdir():
        with pytest.raises(ModelFileError, match="not an embedkit model"):
            load(path)
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "absent.npz")


def test_bombs_and_pickles_are_refused_even_under_a_valid_seal(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    huge = io.BytesIO()
    np.lib.format.write_array_header_1_0(huge, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    for content, compression in [
        (huge.getvalue(), zipfile.ZIP_STORED),
        (npy(np.zeros(10**6)), zipfile.ZIP_DEFLATED),
        (npy(np.array([Trap()]), allow_pickle=True), zipfile.ZIP_STORED),
    ]:
        with pytest.raises(ModelFileError, match="damaged"):
            load(
                repacked(tmp_path / "model.npz", {"state.embedding_.npy": content}, compression, reseal=True)
            )
    assert not (tmp_path / "ran").exists()


def test_inconsistent_models_are_refused_before_a_kernel_sees_them(blobs, tmp_path):
    path = tmp_path / "model.npz"
    blobs.frozen.save(path)
    manifest, arrays = modelfile.read(path)
    for name, array in arrays.items():
        if name.startswith("state.reference") and "novelty" not in name:
            for forged in [array[:-1], array[None], *([array + 10**6] if array.dtype.kind == "i" else [])]:
                modelfile.write(path, manifest, arrays | {name: forged})
                with pytest.raises(ModelFileError):
                    load(path)
    for change in [
        {"estimator": "load"},
        {"state": {}},
        {"state": {"reference": {"$": "record", "type": "os.system"}}},
    ]:
        modelfile.write(path, manifest | change, arrays)
        with pytest.raises(ModelFileError):
            load(path)
