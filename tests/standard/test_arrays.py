"""Inputs that have broken t-SNE libraries, on both sides of the sizes at which methods switch."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import torch
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist
from sklearn.neighbors import kneighbors_graph

from embedkit import TSNE
from embedkit.optimize.schedules import COARSE_ROWS

SIZES = pytest.mark.parametrize("n", [300, 2000, 4500, COARSE_ROWS + 100])
COUNTS = np.random.default_rng(0).integers(0, 30, (120, 6)).astype(np.float32)


def blobs(n):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, 10)) + 8 * rng.normal(size=(5, 10))[np.arange(n) % 5]


def neighbors(points, k=10):
    return cKDTree(points).query(points[:1500], k + 1)[1][:, 1:]


def recall(X, Y):
    return (neighbors(X)[:, :, None] == neighbors(Y)[:, None]).any(axis=2).mean()


def quick(X, **settings):
    return TSNE(max_iter=40, **settings).fit_transform(X)


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


FORMS = {
    **{
        str(dtype): lambda X, dtype=dtype: X.astype(dtype)
        for dtype in ("uint8", "int64", "float16", "float64", ">f4")
    },
    "list": lambda X: X.tolist(),
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "read-only": read_only,
    "pandas": pd.DataFrame,
    "nullable": lambda X: pd.DataFrame(X).astype("Int64"),
    "polars": pl.DataFrame,
    "bfloat16": lambda X: torch.tensor(X, dtype=torch.bfloat16),
    "gradients": lambda X: torch.tensor(X, requires_grad=True),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_float32_map(form):
    X = FORMS[form](COUNTS)
    Y = quick(X)
    assert isinstance(Y, torch.Tensor if isinstance(X, torch.Tensor) else np.ndarray)
    assert (np.asarray(Y) == quick(COUNTS)).all()


def test_booleans_and_memory_maps(tmp_path):
    assert (quick(COUNTS > 9) == quick((COUNTS > 9).astype(np.float32))).all()
    np.save(tmp_path / "X.npy", COUNTS)
    assert (quick(np.load(tmp_path / "X.npy", mmap_mode="r")) == quick(COUNTS)).all()


@pytest.mark.parametrize(
    "settings", [{}, {"scale": True, "pca": 3}, {"metric": "correlation"}, {"metric": "l1"}], ids=str
)
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array, torch.tensor])
def test_the_callers_data_is_never_written(form, settings):
    X, start = form(COUNTS), COUNTS[:, :2].copy()
    quick(X, init=start, **settings)
    assert ((X.toarray() if scipy.sparse.issparse(X) else np.asarray(X)) == COUNTS).all()
    assert (start == COUNTS[:, :2]).all()


@pytest.mark.parametrize(
    "settings", [{}, {"scale": True}, {"pca": 5}, {"metric": "cosine"}, {"metric": "manhattan"}], ids=str
)
def test_sparse_input_is_never_made_dense(settings):
    X, n = blobs(300), 300
    columns = np.tile(np.arange(10) * 100_000, n)
    wide = scipy.sparse.csr_matrix((X.ravel(), columns, np.arange(n + 1) * 10), shape=(n, 1_000_000))
    tracemalloc.start()
    Y = TSNE(**settings).fit_transform(wide)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5e9  # dense, it has 2.4 GB
    assert (neighbors(Y) % 5 == np.arange(n)[:, None] % 5).all()


@SIZES
def test_scale_offset_and_an_outlier_do_not_matter(n):
    X = blobs(n)
    expected = recall(X, TSNE().fit_transform(X))
    for changed in (
        (X * 1e-30).astype(np.float32),
        (X * 1e30).astype(np.float32),
        X + 1e9,
        np.vstack([X, X[:1] * 1e6]),
    ):
        assert recall(X, TSNE().fit_transform(changed)[:n]) > expected - 0.02


@pytest.mark.parametrize(
    ("form", "settings"),
    [
        *(
            (np.array, s)
            for s in ({"scale": True}, {"pca": 8}, {"metric": "cosine"}, {"metric": "manhattan"})
        ),
        *((scipy.sparse.csr_array, s) for s in ({}, {"scale": True}, {"pca": 8}, {"metric": "cosine"})),
    ],
)
def test_nor_do_they_under_other_settings(form, settings):
    X = blobs(400)
    expected = recall(X, TSNE(**settings).fit_transform(form(X)))
    offset = [] if settings.get("metric") == "cosine" and form is not np.array else [X + 1e9]
    for changed in (X * 1e-30, (X * 1e30).astype(np.float32), np.vstack([X, X[:1] * 1e6]), *offset):
        assert recall(X, TSNE(**settings).fit_transform(form(changed))[:400]) > expected - 0.03


@pytest.mark.parametrize(
    "settings", [{}, {"scale": True}, {"pca": 1}, {"n_components": 3}, {"init": "spectral"}], ids=str
)
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_degenerate_features(form, settings):
    line = np.linspace(0, 1, 200)[:, None]
    for X in (line, np.hstack([line, np.full((200, 3), 0.1)])):
        Y = TSNE(**settings).fit_transform(form(X))
        assert recall(X, Y) > 0.85
    assert np.isfinite(quick(form(np.ones((200, 3))), **settings)).all()


@pytest.mark.parametrize("n", [2, 3, 5])
def test_the_fewest_rows(n):
    for init in ("pca", "spectral"):
        model = TSNE(perplexity=1, init=init, scale=True).fit(COUNTS[:n])
        assert np.isfinite(model.embedding_).all()
        assert -1e-3 < model.kl_divergence_ < 0.5


@pytest.mark.parametrize(("distinct", "copies"), [(1, 100), (1, 5000), (4, 200), (4, 5000), (30, 150)])
def test_copies(distinct, copies):
    Y = TSNE().fit_transform(np.tile(blobs(distinct), (copies, 1)))
    assert np.abs(Y).max() < 1000
    assert (neighbors(Y, 1)[:, 0] % distinct == np.arange(len(Y))[:1500] % distinct).mean() > 0.99


@SIZES
def test_separate_clusters_smaller_than_the_perplexity(n):
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(7), [3, 5, 10, 20, 40, n // 3, n - n // 3 - 78])
    Y = TSNE().fit_transform(rng.normal(size=(n, 10)) + 100 * rng.normal(size=(7, 10))[labels])
    assert np.abs(Y).max() < 300
    assert (labels[neighbors(Y, 2)] == labels[:1500, None]).all()


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_rows_without_a_direction(form, metric):
    X = blobs(200)
    X[:3] = 0
    Y = TSNE(metric=metric).fit_transform(form(X))
    assert set(neighbors(Y, 2)[0]) == {1, 2}


@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize(
    "form", [np.array, np.asfortranarray, scipy.sparse.csc_array, torch.tensor, pd.DataFrame]
)
def test_the_first_bad_value_is_named(form, value, name):
    X = COUNTS.copy()
    X[7, 4] = X[9, 1] = value
    with pytest.raises(ValueError, match=f"{name}, first at row 7, column 4"):
        quick(form(X))


@pytest.mark.parametrize(
    ("rows", "message"),
    [(0, "at least 2 rows"), (1, "at least 2 rows"), (30, "less than n_samples .30.. Try perplexity=9")],
)
def test_too_few_rows(rows, message):
    with pytest.raises(ValueError, match=message):
        TSNE().fit(COUNTS[:rows])


BAD_VALUES = {
    "n_components": [0, 2.5, "2"],
    "perplexity": [0, np.nan, [], [5, -1], "30"],
    "early_exaggeration": [0.5],
    "learning_rate": [0, "fast"],
    "max_iter": [0],
    "n_iter_without_progress": [-2],
    "min_grad_norm": [-1],
    "metric": ["euclid", 3],
    "metric_params": [3, {"p": 3}],
    "init": ["umap", np.zeros((3, 2))],
    "random_state": [-1, "a"],
    "method": ["tree"],
    "angle": [2],
    "n_jobs": [0, 1.5],
    "schedule": ["slow", [], [250]],
    "exaggeration": [0],
    "dof": [0],
    "scale": ["yes"],
    "pca": [0, 0.9],
    "device": ["gpu", "cuda:99", "cuda:x", "cuda:-1"],
    "callback": [3],
}


@pytest.mark.parametrize(
    ("name", "value"), [(name, value) for name, values in BAD_VALUES.items() for value in values]
)
def test_bad_settings_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        TSNE(**{name: value}).fit(COUNTS)


def test_methods_state_their_dimensions():
    with pytest.raises(ValueError, match="1 to 3 dimensions"):
        TSNE(4, method="barnes_hut").fit(COUNTS)


def test_precomputed_distances():
    X = blobs(300)
    expected, distances = recall(X, TSNE().fit_transform(X)), cdist(X, X)
    for given in (distances, distances * 1e30, kneighbors_graph(X, 91, mode="distance", include_self=True)):
        assert recall(X, TSNE(metric="precomputed").fit_transform(given)) > expected - 0.03
    with pytest.raises(ValueError, match="square"):
        quick(distances[:, :100], metric="precomputed")
    for negative in (distances - 1, -kneighbors_graph(X, 91, mode="distance")):
        with pytest.raises(ValueError, match="Negative"):
            quick(negative, metric="precomputed")


@pytest.mark.parametrize("settings", [{"method": "exact"}, {"perplexity": 200_000}], ids=str)
def test_a_job_too_large_for_memory_is_refused(settings):
    with pytest.raises(MemoryError, match=r"needs about [\d,.]+ GB"):
        TSNE(**settings).fit(np.zeros((1_000_000, 2), np.float32))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_text_column_is_named(frame):
    with pytest.raises(ValueError, match="not numbers: 'kind'"):
        quick(frame({"size": COUNTS[:, 0], "kind": ["a", "b"] * 60}))
