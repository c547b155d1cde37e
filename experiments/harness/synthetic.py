"""Differently shaped data sets. Each maker takes a generator and a size, and gives rows and their colours."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator
from sklearn.datasets import make_s_curve

from . import datasets
from .datasets import Labelled

SHAPES: dict[str, Callable[[Generator, int], Labelled]] = {}


def _shape(make: Callable[[Generator, int], Labelled]) -> Callable[[Generator, int], Labelled]:
    SHAPES[make.__name__.replace("_", "-")] = make
    return make


def _blobs(rng: Generator, sizes: Sequence[int], dimensions: int, apart: float) -> Labelled:
    labels = np.repeat(np.arange(len(sizes)), sizes)
    centres = rng.normal(0, apart, (len(sizes), dimensions))
    return centres[labels] + rng.normal(size=(len(labels), dimensions)), labels


def _on_sphere(rng: Generator, n: int, dimensions: int) -> np.ndarray:
    X = rng.normal(size=(n, dimensions))
    return X / np.linalg.norm(X, axis=1, keepdims=True)


@_shape
def helix(rng: Generator, n: int) -> Labelled:
    t = rng.uniform(0, 10 * np.pi, n)
    return np.column_stack([np.cos(t), np.sin(t), 0.15 * t]) + rng.normal(0, 0.02, (n, 3)), t


@_shape
def knot(rng: Generator, n: int) -> Labelled:
    t = rng.uniform(0, 2 * np.pi, n)
    X = np.column_stack([np.sin(t) + 2 * np.sin(2 * t), np.cos(t) - 2 * np.cos(2 * t), np.sin(3 * t)])
    return X + rng.normal(0, 0.05, (n, 3)), t


@_shape
def linked_rings(rng: Generator, n: int) -> Labelled:
    t, ring = rng.uniform(0, 2 * np.pi, n), rng.integers(2, size=n)
    X = np.column_stack([np.cos(t) + ring, np.sin(t) * ring, np.sin(t) * (1 - ring)])
    return X + rng.normal(0, 0.03, (n, 3)), ring


@_shape
def random_walk(rng: Generator, n: int) -> Labelled:
    return rng.normal(size=(n, 100)).cumsum(axis=0), np.arange(n, dtype=float)


@_shape
def branches(rng: Generator, n: int) -> Labelled:
    paths = rng.normal(size=(10, n // 10, 50)).cumsum(axis=1)
    for branch in range(1, 10):
        paths[branch] += paths[rng.integers(branch), rng.integers(n // 10)]
    return (paths + rng.normal(0, 2, paths.shape)).reshape(-1, 50), np.arange(10).repeat(n // 10)


@_shape
def swiss_roll(rng: Generator, n: int) -> Labelled:
    return datasets.swiss_roll(n)


@_shape
def s_sheet(rng: Generator, n: int) -> Labelled:
    return make_s_curve(n, random_state=rng.integers(2**31))


@_shape
def lattice(rng: Generator, n: int) -> Labelled:
    X = np.indices((int(n**0.5),) * 2).reshape(2, -1).T.astype(float)
    return X, X.sum(axis=1)


@_shape
def sphere(rng: Generator, n: int) -> Labelled:
    X = _on_sphere(rng, n, 3)
    return X, X[:, 0]


@_shape
def nested_shells(rng: Generator, n: int) -> Labelled:
    shell = rng.integers(3, size=n)
    return _on_sphere(rng, n, 4) * 2.0 ** shell[:, None], shell


@_shape
def nested_clusters(rng: Generator, n: int) -> Labelled:
    X, leaf = _blobs(rng, [n // 45] * 45, 30, apart=1.5)
    return X + rng.normal(0, 4, (15, 30))[leaf // 3] + rng.normal(0, 10, (5, 30))[leaf // 9], leaf // 9


@_shape
def unequal_sizes(rng: Generator, n: int) -> Labelled:
    return _blobs(rng, [n - 700, 500, 130, 40, 15, 10, 5], 20, apart=4)


@_shape
def unequal_spreads(rng: Generator, n: int) -> Labelled:
    X, labels = _blobs(rng, [n // 5] * 5, 10, apart=0)
    return X * 10.0 ** (labels[:, None] - 4) + rng.normal(0, 4, (5, 10))[labels], labels


@_shape
def tiny_clusters(rng: Generator, n: int) -> Labelled:
    return _blobs(rng, [20] * (n // 20), 30, apart=5)


@_shape
def one_gaussian(rng: Generator, n: int) -> Labelled:
    X = rng.normal(size=(n, 50))
    return X, np.linalg.norm(X, axis=1)


@_shape
def cauchy(rng: Generator, n: int) -> Labelled:
    X = rng.standard_cauchy((n, 10))
    return X, np.log(np.linalg.norm(X, axis=1))


@_shape
def log_normal(rng: Generator, n: int) -> Labelled:
    X, labels = _blobs(rng, [n // 6] * 6, 15, apart=1.5)
    return np.exp(X), labels


@_shape
def bits(rng: Generator, n: int) -> Labelled:
    labels = rng.integers(8, size=n)
    return (rng.random((8, 64)) < 0.5)[labels] ^ (rng.random((n, 64)) < 0.15), labels


@_shape
def ratings(rng: Generator, n: int) -> Labelled:
    """Answers from 1 to 5 to six questions: many ties and repeated rows."""
    traits = rng.normal(size=(n, 2))
    answers = 3 + traits @ rng.normal(size=(2, 6)) + rng.normal(0, 0.5, (n, 6))
    return answers.round().clip(1, 5), traits[:, 0]


@_shape
def counts(rng: Generator, n: int) -> Labelled:
    labels = rng.choice(8, n, p=rng.dirichlet(np.ones(8)))
    return np.log1p(rng.poisson(rng.gamma(0.4, 2, (8, 100))[labels] * rng.lognormal(0, 0.5, (n, 1)))), labels
