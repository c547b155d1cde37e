"""How far to trust a map: refit it over perplexities and seeds, and see what holds throughout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from sklearn.base import clone
from tqdm.auto import tqdm

from embedkit import metrics
from embedkit.affinity import Affinities
from embedkit.core.arguments import check_integer, check_seed
from embedkit.core.device import computing
from embedkit.data.labels import on_host
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import Matrix, MatrixLike, VectorLike
from embedkit.metrics.recall import shares_kept
from embedkit.novelty.gaps import filled
from embedkit.strategies.standard import TSNE

_NEIGHBORS = 10
_STEADY_SHARE = 0.3
_SCORED_ROWS = 1000  # for the scores that compare a row with all others
_MOST_MAPS = 64
_SLIGHT = 0.005  # a difference between scores that nobody would see on a map
_VIRTUES = {
    "neighbours kept": "keeps the local detail best",
    "distance correlation": "keeps the overall arrangement best",
}


@dataclass(frozen=True, eq=False)
class Run:
    """One map, with its settings and scores."""

    perplexity: float
    embedding: np.ndarray
    kept: np.ndarray  # per row, the share of its input neighbours that are neighbours on the map
    scores: dict[str, float | str]


class Refits:
    """Maps of one data set over several perplexities and seeds, and their scores.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, n_features)
        The rows to map.
    perplexities : sequence of float, default=None
        By default 10, 30 and 100, or less for few rows.
    n_seeds : int, default=3
        Maps per perplexity. The first starts from principal components, the others at random.
    labels : dict of array-like of shape (n,), default=None
        Columns by name. Each map is scored on how well it separates those that are not floats.
    **settings
        Any other arguments of `TSNE`, such as `scale`, `pca`, `metric` and `random_state`.

    Attributes
    ----------
    runs : list of Run
        Each map's `perplexity`, `embedding`, `scores`, and per row the share of neighbours `kept`.
    usual : Run
        The map nearest to the one that `TSNE` makes by default.
    scores : dict of lists
        A table of settings and scores, with an entry per map.
    kept_mean, kept_worst : ndarray of shape (n,)
        The share of a row's 10 nearest rows that are also its nearest on a map: on average, and at worst.

    Examples
    --------
    >>> import numpy as np
    >>> from embedkit import Refits
    >>> refits = Refits(np.random.default_rng(0).normal(size=(40, 3)), [5, 10], n_seeds=1)
    >>> refits.scores["perplexity"], refits.kept_worst.shape
    ([5.0, 10.0], (40,))
    """

    def __init__(
        self,
        X: MatrixLike,
        perplexities: Sequence[float] | None = None,
        *,
        n_seeds: int = 3,
        labels: Mapping[str, VectorLike] | None = None,
        **settings: Any,
    ) -> None:
        if "perplexity" in settings or "init" in settings:
            raise ValueError("Refits varies perplexity and init itself: pass perplexities and n_seeds.")
        self._model = model = TSNE(**settings)
        self.n_seeds = check_integer("n_seeds", n_seeds)
        self.labels = {name: on_host(values) for name, values in (labels or {}).items()}
        # Maps are scored against the rows that they were fitted to: after scaling and PCA.
        with computing(model.n_jobs):
            rows = filled(X, model.missing, model.metric)
            _, features = InputSpace.fit(rows, scale=model.scale, pca=model.pca, metric=model.metric)
        n_rows = features.shape[0]
        for name, values in self.labels.items():
            if values.shape != (n_rows,):
                raise ValueError(f"The labels {name!r} have shape {values.shape}, but X has {n_rows:,} rows.")
        self._k = min(_NEIGHBORS, (n_rows - 1) // 2)
        self.runs = self._fit_all(features, _checked(perplexities, n_rows, n_seeds))
        self.usual = min(self.runs, key=lambda run: abs(run.perplexity - 30))
        self.scores = {name: [run.scores[name] for run in self.runs] for name in self.usual.scores}
        self.kept_mean = np.mean([run.kept for run in self.runs], axis=0).astype(np.float32)
        self.kept_worst = np.min([run.kept for run in self.runs], axis=0).astype(np.float32)

    def verdict(self) -> str:
        """Say how many rows keep their neighbours in every map.

        Returns
        -------
        str
        """
        needed = max(round(_STEADY_SHARE * self._k), 1)
        steady, lost = np.mean(np.rint(self.kept_worst * self._k) >= needed), np.mean(self.kept_worst == 0)
        return (
            f"{steady:.0%} of the rows keep at least {needed} of their {self._k} nearest neighbours in "
            f"each of the {len(self.runs)} maps; {lost:.0%} lose them all in some map."
        )

    def comparison(self) -> str:
        """Say which perplexity did best by each score, averaged over the seeds.

        Returns
        -------
        str
            Empty if there is only one perplexity.
        """
        perplexities = self.scores["perplexity"][:: self.n_seeds]
        if len(perplexities) == 1:
            return ""
        sentences = []
        for name in self.scores:
            if name in _VIRTUES or name.endswith(" accuracy"):
                virtue = _VIRTUES.get(name) or f"separates {name.removesuffix(' accuracy')} best"
                scores = np.array(self.scores[name], float).reshape(len(perplexities), self.n_seeds)
                means = scores.mean(axis=1)
                second, best = np.argsort(means, kind="stable")[-2:]
                is_close = scores[second].max() >= scores[best].min() - _SLIGHT
                rival = f"; {perplexities[second]:g} does about as well" if is_close else ""
                sentences.append(
                    f"Perplexity {perplexities[best]:g} {virtue} ({name} {means[best]:.2f}{rival})."
                )
        return " ".join(sentences)

    def _fit_all(self, features: Matrix, perplexities: list[float]) -> list[Run]:
        """One neighbour search, for the largest perplexity, serves all the maps and their scores."""
        model = self._model
        runs: list[Run] = []
        affinities = Affinities(
            features,
            max(perplexities),
            n_neighbors="all" if model.method == "exact" else None,
            metric=model.metric,
            metric_params=model.metric_params,
            keep_neighbors=True,
            compact="auto",
            device=model.device,
            n_jobs=model.n_jobs,
        )
        nearest, first_seed = affinities.neighbors(self._k), check_seed(model.random_state)
        settings = list(product(sorted(perplexities, reverse=True), range(self.n_seeds)))
        for perplexity, repeat in tqdm(settings, unit=" maps", leave=False, disable=not model.verbose):
            if repeat == 0 and runs:
                affinities = affinities.with_perplexity(perplexity)
            # From principal components every seed gives much the same map, so the repeats start at random.
            start, seed = "random" if repeat else "pca", first_seed + repeat
            tsne = clone(model).set_params(init=start, random_state=seed, verbose=0).fit(affinities)
            kept, scores = self._score(features, nearest, tsne.embedding_)
            setup = {"perplexity": perplexity, "seed": seed, "start": start, "KL": tsne.kl_divergence_}
            runs.append(Run(perplexity, tsne.embedding_, kept, setup | scores))
        return sorted(runs, key=lambda run: run.perplexity)

    def _score(self, X: Matrix, nearest: np.ndarray, Y: np.ndarray) -> tuple[np.ndarray, dict[str, float]]:
        model = self._model
        local: dict[str, Any] = {"k": self._k, "device": model.device, "n_jobs": model.n_jobs}
        sampled: dict[str, Any] = {
            "metric": model.metric,
            "metric_params": model.metric_params,
            "sample": _SCORED_ROWS,
        }
        # A tree is exact and quick in a map's few dimensions. It finds the row itself too, hence k + 1.
        kept = shares_kept(nearest, KDTree(Y).query(Y, self._k + 1)[1])
        scores = {
            "neighbours kept": float(kept.mean()),
            "trustworthiness": metrics.trustworthiness(X, Y, **sampled, **local),
            "distance correlation": metrics.distance_correlation(X, Y, **sampled, n_jobs=model.n_jobs),
        }
        for name, labels in self.labels.items():
            if labels.dtype.kind != "f":
                scores[f"{name} accuracy"] = metrics.label_accuracy(Y, labels, **local)
        return kept, scores


def _checked(perplexities: Sequence[float] | None, n_rows: int, n_seeds: int) -> list[float]:
    if n_rows < 5:
        raise ValueError(f"{n_rows} rows are too few to compare maps.")
    if perplexities is None:
        largest = (n_rows - 1) / 3
        perplexities = (
            [10, 30, 100] if largest >= 100 else [max(round(largest * s), 1) for s in (0.2, 0.5, 1)]
        )
    values = sorted(set(map(float, perplexities)))
    if not all(0 < value < n_rows for value in values):
        raise ValueError(f"Each perplexity must be above 0 and below the number of rows, {n_rows:,}.")
    if not 1 <= len(values) * n_seeds <= _MOST_MAPS:
        raise ValueError(f"A report shows from 1 to {_MOST_MAPS} maps, not {len(values) * n_seeds}.")
    return values
