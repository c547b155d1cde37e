"""The maps of `check`, their scores, and the report's parts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from embedkit import TSNE, Affinities, metrics
from embedkit.cli.inputs import Input, coloured_by
from embedkit.cli.options import Machine, Mapping
from embedkit.core.device import computing
from embedkit.data.preprocessing import InputSpace
from embedkit.io.tables.results import coordinate_columns
from embedkit.plot import View

_NEIGHBOURS = 10
_STEADY_SHARE = 0.3
_SCORED_ROWS = 1000  # for the scores that compare a row with all others


@dataclass
class _Run:
    perplexity: float
    embedding: np.ndarray
    kept: np.ndarray  # per row, the share of its input neighbours that are neighbours on the map
    scores: dict[str, Any]


class Refits:
    def __init__(self, source: Input, labels: dict[str, np.ndarray], mapping: Mapping, machine: Machine):
        self.source, self.labels, self.mapping = source, labels, mapping
        self.machine: dict[str, Any] = {"device": machine.device, "n_jobs": machine.n_jobs}
        # Maps are scored against the rows that they were fitted to: after scaling and PCA.
        with computing(machine.n_jobs):
            _, self.features = InputSpace.fit(
                source.table.features, scale=mapping.scale, pca=mapping.pca, metric=mapping.metric
            )
        self.k = min(_NEIGHBOURS, (len(source.table) - 1) // 2)
        self.runs: list[_Run] = []

    def add(self, perplexity: float, n_seeds: int, report: Callable[[], object]) -> None:
        affinities = Affinities(self.features, perplexity, metric=self.mapping.metric, **self.machine)
        for repeat in range(n_seeds):
            # From principal components every seed gives much the same map, so the repeats start at random.
            start, seed = "random" if repeat else "pca", self.mapping.random_state + repeat
            model = TSNE(self.mapping.n_components, init=start, random_state=seed, **self.machine).fit(
                affinities
            )
            scores = {
                "perplexity": f"{perplexity:g}",
                "seed": seed,
                "start": start,
                "KL": model.kl_divergence_,
            }
            self._score(perplexity, model.embedding_, scores)
            report()

    def _score(self, perplexity: float, Y: np.ndarray, scores: dict[str, Any]) -> None:
        X, metric = self.features, self.mapping.metric
        local: dict[str, Any] = {"k": self.k, **self.machine}
        kept = metrics.neighbor_recall_per_point(X, Y, metric=metric, **local)
        scores["neighbours kept"] = float(kept.mean())
        scores["trustworthiness"] = metrics.trustworthiness(X, Y, metric=metric, sample=_SCORED_ROWS, **local)
        scores["distance correlation"] = metrics.distance_correlation(
            X, Y, metric=metric, sample=_SCORED_ROWS, n_jobs=self.machine["n_jobs"]
        )
        for name, labels in self.labels.items():
            if labels.dtype == object:
                scores[f"{name} accuracy"] = metrics.label_accuracy(Y, labels, **local)
        self.runs.append(_Run(perplexity, Y, kept, scores))

    @property
    def _worst(self) -> np.ndarray:
        return np.asarray(np.min([run.kept for run in self.runs], axis=0))

    @property
    def _usual(self) -> _Run:
        """The map nearest to the one that `fit` makes."""
        return min(self.runs, key=lambda run: abs(run.perplexity - 30))

    def results(self) -> dict[str, np.ndarray]:
        mean = np.mean([run.kept for run in self.runs], axis=0)
        kept = {"kept_mean": mean.astype(np.float32), "kept_worst": self._worst.astype(np.float32)}
        return coordinate_columns(self._usual.embedding) | kept

    def verdict(self) -> str:
        needed = max(round(_STEADY_SHARE * self.k), 1)
        steady = np.rint(self._worst * self.k) >= needed
        return (
            f"{steady.mean():.0%} of the rows keep at least {needed} of their {self.k} nearest neighbours in "
            f"each of the {len(self.runs)} maps; {(self._worst == 0).mean():.0%} lose them all in some map."
        )

    def views(self, with_hover: bool) -> list[View]:
        views = [
            View(
                run.embedding,
                title="perplexity {perplexity}, seed {seed}, {start} start".format_map(run.scores),
                caption="KL {KL:.2f}, neighbours kept {neighbours kept:.0%}".format_map(run.scores),
                **coloured_by(self.labels or {"neighbours kept": run.kept}),
            )
            for run in self.runs
        ]
        summary = View(
            self._usual.embedding,
            self._worst,
            color_name="neighbours kept",
            categorical=False,
            title="Each row in its worst map",
            caption=f"drawn at perplexity {self._usual.perplexity:g}",
            hover=self.source.hover() if with_hover else None,
        )
        return [*views, summary]

    def page_parts(self) -> dict[str, Any]:
        advice = (
            "Trust what all the maps share. The sizes of clusters and the gaps between them mean little, "
            "and KL compares only maps of one perplexity. The last panel shows the steady rows."
        )
        table = {name: [run.scores[name] for run in self.runs] for name in self.runs[0].scores}
        return {"text": [self.verdict(), advice], "table": table}
