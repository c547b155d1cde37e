"""False alarms, detection and leading columns of `place`, at default settings, beside other detectors.

A row is flagged above a novelty of 0.99. The peers get standardised columns, except on the images, and their
limit is the 99th percentile of their own training rows.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import datasets, report, sensors
from scipy.signal import lfilter
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from embedkit import TSNE, FrozenMap, ParametricTSNE

SEEDS = 5
Rows = Callable[[np.ndarray], np.ndarray]


class Fitted(NamedTuple):
    score: Rows  # above 1 for a flagged row
    contributions: Rows | None = None


def own(model: TSNE | FrozenMap | ParametricTSNE) -> Fitted:
    return Fitted(lambda rows: model.place(rows).score, model.contributions)


def peer(X: np.ndarray, scale: bool, fit: Callable[[np.ndarray], tuple[Rows, np.ndarray | None]]) -> Fitted:
    scaler = StandardScaler(with_std=scale).fit(X)
    score, own_scores = fit(scaler.transform(X))
    limit = np.quantile(score(scaler.transform(X)) if own_scores is None else own_scores, 0.99)
    return Fitted(lambda rows: score(scaler.transform(rows)) / limit)


def hotelling(X: np.ndarray) -> tuple[Rows, None]:
    pca = PCA(0.9, whiten=True).fit(X)
    return lambda rows: np.square(pca.transform(rows)).sum(axis=1), None


def squared_prediction_error(X: np.ndarray) -> tuple[Rows, None]:
    pca = PCA(0.9).fit(X)
    return lambda rows: np.square(rows - pca.inverse_transform(pca.transform(rows))).sum(axis=1), None


def isolation_forest(X: np.ndarray) -> tuple[Rows, None]:
    forest = IsolationForest(random_state=0).fit(X)
    return lambda rows: -forest.score_samples(rows), None


def nearest_neighbors(X: np.ndarray) -> tuple[Rows, np.ndarray]:
    from pyod.models.knn import KNN

    detector = KNN().fit(X)
    return detector.decision_function, detector.decision_scores_


CONTESTANTS: dict[str, Callable[[np.ndarray, bool], Fitted]] = {
    "frozen map": lambda X, _: own(TSNE().fit(X)),
    "network": lambda X, _: own(ParametricTSNE().fit(X)),
    "PCA T²": lambda X, scale: peer(X, scale, hotelling),
    "PCA SPE": lambda X, scale: peer(X, scale, squared_prediction_error),
    "Isolation Forest": lambda X, scale: peer(X, scale, isolation_forest),
    "PyOD kNN": lambda X, scale: peer(X, scale, nearest_neighbors),
}


# Novelty is judged in the input space, so for the twenty image references any map serves: two components.
ON_ANY_MAP: dict[str, Callable[[np.ndarray, bool], Fitted]] = {
    "frozen map": lambda X, _: own(FrozenMap().fit(X, X[:, :2])),
    "network": lambda X, _: own(
        ParametricTSNE(epochs=1, kl_epochs=0, n_regions=64).fit(X, embedding=X[:, :2])
    ),
}


def flagged(fitted: Fitted, rows: np.ndarray) -> float:
    return float((fitted.score(rows) > 1).mean())


def processes(name: str, data: Path) -> dict[str, str]:
    tep, healthy = sensors.tep(data), sensors.skab(data)[0]
    fitted, faults = CONTESTANTS[name](tep["train"], True), tep["faults"][:, sensors.TEP_ONSET :]
    scores = np.concatenate([fitted.score(rows) for rows in faults])
    fair_limit = np.quantile(fitted.score(tep["normal"]), 0.99)
    right = [
        np.isin(fitted.contributions(faults[fault - 1, :20]).argmax(axis=1), columns)
        for fault, columns in sensors.TEP_CAUSES.items()
        if fitted.contributions
    ]
    first, second = np.array_split(healthy, 2)
    return {
        "TEP, false": f"{flagged(fitted, tep['normal']):.1%}",
        "TEP, detected": f"{(scores > 1).mean():.1%}",
        "at a limit reset to 1% false": f"{(scores > fair_limit).mean():.1%}",
        "leading column right": f"{np.mean(right):.0%}" if right else "",
        "healthy SKAB, false": f"{flagged(CONTESTANTS[name](first, True), second):.1%}",
    }


def dependent_references(seed: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """References whose rows are not independent, each with fresh ordinary rows."""
    rng = np.random.default_rng(seed)
    old, new = np.split(rng.permutation(load_digits().data), [1000])
    noisy = [rows + rng.normal(0, 0.5, rows.shape) for rows in (np.tile(old, (3, 1)), new)]
    cases = {"twice": (np.tile(old, (2, 1)), new), "noisy triplets": (rng.permutation(noisy[0]), noisy[1])}
    for memory in (0.9, 0.99):
        series = lfilter([1], [1, -memory], rng.normal(size=(7000, 10)), axis=0)
        cases[f"AR(1) at {memory}"] = series[1000:3000], series[3000:]
    return cases


def dependence(name: str, _: Path) -> dict[str, str]:
    rates: dict[str, list[float]] = {}
    for seed in range(SEEDS):
        for case, (X, new) in dependent_references(seed).items():
            rates.setdefault(case, []).append(flagged(CONTESTANTS[name](X, True), new))
    return {case: f"{np.mean(found):.1%} ({max(found):.1%})" for case, found in rates.items()}


def images(name: str, data: Path) -> dict[str, str]:
    results = {}
    for title in ("mnist", "fashion"):
        X, labels = datasets.reduced(title, data)
        found = []
        for left_out in range(10):
            fitted = (CONTESTANTS | ON_ANY_MAP)[name](X[:20_000][labels[:20_000] != left_out], False)
            scores, unseen = fitted.score(X[-2500:]), labels[-2500:] == left_out
            found.append([roc_auc_score(unseen, scores), (scores[~unseen] > 1).mean()])
        auroc, false = np.mean(found, axis=0)
        results |= {f"{title}, AUROC": f"{auroc:.3f}", f"{title}, false": f"{false:.1%}"}
    return results


def other_data(name: str, data: Path) -> dict[str, str]:
    """Tumours, which played no part in choosing the defaults, and engines, whose ids no detector is told."""
    X, benign = load_breast_cancer(return_X_y=True)
    ordinary = np.random.default_rng(0).permutation(X[benign == 1])
    tumours = CONTESTANTS[name](ordinary[:200], True)
    table = np.genfromtxt(data / "turbofan.csv", delimiter=",", skip_header=1)
    engine, cycle, readings = table[:, 0].astype(int), table[:, 1], table[:, 5:]
    life_left = np.bincount(engine)[engine] - cycle
    young, known = life_left > 125, engine % 2 == 0
    engines = CONTESTANTS[name](readings[young & known], True)
    return {
        "benign tumours, false": f"{flagged(tumours, ordinary[200:]):.1%}",
        "malignant, detected": f"{flagged(tumours, X[benign == 0]):.1%}",
        "other young engines, false": f"{flagged(engines, readings[young & ~known]):.1%}",
        "their last 30 cycles, detected": f"{flagged(engines, readings[(life_left < 30) & ~known]):.1%}",
    }


def speed(data: Path) -> None:
    X, table = datasets.reduced("fashion", data)[0], []

    def seconds(method: Callable, rows: np.ndarray, repeats: int) -> float:
        times = []
        for _ in range(repeats):
            start = time.perf_counter()
            method(rows)
            times.append(time.perf_counter() - start)
        return float(np.median(times))

    for name, estimator in (("frozen map", TSNE), ("network", ParametricTSNE)):
        estimator().fit(X[:300]).place(X[:300])  # compiles the kernels
        model, new = estimator().fit(X[:20_000]), X[-10_000:]
        row = [name, f"{seconds(model.place, new[:1], 1):.2f} s"]
        for method in (model.transform, model.place):
            row += [
                f"{1e3 * seconds(method, new, 7):.0f} ms",
                f"{1e6 * seconds(method, new[:1], 500):.0f} µs",
            ]
        table.append(row)
    report.print_table(["", "first place", "transform, 10,000", "one row", "place, 10,000", "one row"], table)


def picture(data: Path) -> None:
    from matplotlib.figure import Figure

    tep = sensors.tep(data)
    model, figure = TSNE().fit(tep["train"]), Figure(figsize=(11, 3.6), layout="constrained")
    chart, plane = figure.subplots(1, 2, width_ratios=[2, 1])
    plane.scatter(*model.embedding_.T, s=8, color="0.8", label="reference")
    for title, rows in {
        "normal": tep["normal"],
        "fault 4": tep["faults"][3],
        "fault 6": tep["faults"][5],
    }.items():
        placed = model.place(rows)
        chart.semilogy(placed.score, linewidth=0.7, label=title)
        plane.scatter(*placed.embedding[sensors.TEP_ONSET :: 4].T, s=5)
    chart.axhline(1, color="black", linewidth=0.8)
    chart.set(xlabel="row", ylabel="score")
    chart.legend()
    plane.set(xticks=[], yticks=[], aspect="equal", title="the same rows on the map")
    figure.savefig(path := report.output_path("novelty/scores.png"), dpi=90)
    print(path)


TABLES = {"processes": processes, "dependence": dependence, "images": images, "other": other_data}
OTHERS = {"speed": speed, "picture": picture}

if __name__ == "__main__":
    parser = report.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=[*TABLES, *OTHERS], default=[*TABLES, *OTHERS])
    parser.add_argument("--only", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    args = parser.parse_args()
    if args.data is None:
        parser.error("--data must name a folder with tep.npz, skab.zip and turbofan.csv")
    for part in args.parts:
        if part in OTHERS:
            OTHERS[part](args.data)
        else:
            results = {name: TABLES[part](name, args.data) for name in args.only}
            report.print_table(
                ["", *results[args.only[0]]], [[name, *row.values()] for name, row in results.items()]
            )
