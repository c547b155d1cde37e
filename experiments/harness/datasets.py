"""The benchmarks' data sets. Prepared arrays are cached under output/data."""

import gzip
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.sparse as sp

OUTPUT = Path(__file__).resolve().parents[1] / "output"
DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
OPENML_NAMES = {"fashion": "Fashion-MNIST", "mnist": "mnist_784"}

Labelled = tuple[np.ndarray, np.ndarray]


def cached(name: str, build: Callable[[], np.ndarray]) -> np.ndarray:
    """The array stored under `name`, built and stored on first use."""
    path = OUTPUT / "data" / f"{name}.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.npy")
        np.save(partial, build())
        partial.replace(path)
    return np.load(path)


def _debian_fashion(kind: str, header: int) -> np.ndarray:
    files = [DEBIAN_FASHION / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k")]
    return np.concatenate(
        [np.frombuffer(gzip.decompress(f.read_bytes()), np.uint8, -1, header) for f in files]
    )


def images(name: str, data: Path | None = None) -> Labelled:
    """The set "fashion" or "mnist": 70,000 × 784 bytes and labels. The last 10,000 rows are the test set."""
    if data is not None and (data / f"{name}.npz").exists():
        with np.load(data / f"{name}.npz") as stored:
            return stored["X"], stored["y"].astype(np.int64)
    if name == "fashion" and DEBIAN_FASHION.exists():
        pixels, labels = _debian_fashion("images-idx3", 16), _debian_fashion("labels-idx1", 8)
        return pixels.reshape(-1, 784), labels.astype(np.int64)
    from sklearn.datasets import fetch_openml

    pixels, labels = fetch_openml(OPENML_NAMES[name], version=1, return_X_y=True, as_frame=False)
    return pixels.astype(np.uint8), labels.astype(np.int64)


def _labels(name: str, data: Path | None) -> np.ndarray:
    return cached(f"{name}_labels", lambda: images(name, data)[1])


def _projection(pixels: np.ndarray, dimensions: int) -> Callable[[np.ndarray], np.ndarray]:
    """The function that takes images to the leading principal components of `pixels`."""
    from sklearn.decomposition import PCA

    pca = PCA(dimensions, svd_solver="covariance_eigh").fit(pixels / np.float32(255))
    return lambda rows: np.ascontiguousarray(pca.transform(rows / np.float32(255)), dtype=np.float32)


def reduced(name: str, data: Path | None = None, dimensions: int = 50) -> Labelled:
    """An image set on its leading principal components (float32), and the labels."""

    def build() -> np.ndarray:
        pixels = images(name, data)[0]
        return _projection(pixels, dimensions)(pixels)

    return cached(f"{name}_{dimensions}", build), _labels(name, data)


def shifted(name: str, data: Path | None = None, n: int = 1_000_000) -> Labelled:
    """n × 50: an image set under as many small shifts as that takes, on the originals' components."""

    def build() -> np.ndarray:
        pixels = images(name, data)[0]
        project, rows = _projection(pixels, 50), np.empty((n, 50), np.float32)
        padded = np.pad(pixels.reshape(-1, 28, 28), ((0, 0), (7, 7), (7, 7)))
        corners = sorted(np.ndindex(15, 15), key=lambda corner: np.hypot(corner[0] - 7, corner[1] - 7))
        for start, (top, left) in zip(range(0, n, len(pixels)), corners, strict=False):
            batch = padded[: n - start, top : top + 28, left : left + 28]
            rows[start : start + len(batch)] = project(batch.reshape(-1, 784))
        return rows

    return cached(f"{name}_shifted_{n}", build), np.resize(_labels(name, data), n)


def documents(n: int = 20_000, words: int = 10_000) -> tuple[sp.csr_matrix, np.ndarray]:
    """Sparse TF-IDF rows of synthetic texts, and each text's theme.

    A text draws 200 words by Zipf's law from common speech, one of 10 themes and two of its 20 topics.
    """
    from sklearn.feature_extraction.text import TfidfTransformer

    rng = np.random.default_rng(0)
    theme = rng.integers(10, size=n)
    topics = 11 + 20 * theme[:, None] + rng.integers(20, size=(n, 2))
    sources = np.column_stack([np.zeros(n, int), 1 + theme, topics]).repeat([60, 40, 70, 30], axis=1)
    vocabularies = rng.random((211, words)).argsort(axis=1)
    zipf = 1 / np.arange(10, words + 10) ** 1.2
    text = vocabularies[sources, rng.choice(words, sources.shape, p=zipf / zipf.sum())]
    counts = sp.csr_matrix((np.ones(text.size), (np.arange(n).repeat(200), text.ravel())), (n, words))
    return TfidfTransformer().fit_transform(counts).astype(np.float32), theme


def swiss_roll(n: int = 3_000) -> Labelled:
    """A Swiss roll, and each point's position along it."""
    from sklearn.datasets import make_swiss_roll

    return make_swiss_roll(n, noise=0.05, random_state=0)
