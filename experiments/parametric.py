"""Train on MNIST's first 60,000 rows and score its 10,000 test rows, beside insertion into a frozen map.

networks: the default network and frozen-map insertion. smooth: the continuous networks.
small: the default network on 10,000 rows. ParamRepulsor: that peer on the same rows; it takes minutes.
streams: novelty, drift and partial_fit, with one digit left out of the training.
"""

import multiprocessing
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness import datasets, report, runner, scoring

SPLIT, SMALL = 60_000, 10_000
LEFT_OUT = 0


def network(**settings: Any) -> Any:
    from embedkit import ParametricTSNE

    return ParametricTSNE(**settings)


def frozen_map() -> Any:
    from embedkit import TSNE

    return TSNE()


def paramrepulsor(**settings: Any) -> Any:
    from parampacmap import ParamPaCMAP

    # Its data loaders would inherit the runner's "spawn", and import torch anew for every call.
    multiprocessing.set_start_method(multiprocessing.get_all_start_methods()[0], force=True)
    return ParamPaCMAP(**settings)


# Each contestant's training rows, its maker, and the settings that keep its warm-up short.
BRIEF = {"epochs": 1, "kl_epochs": 1}
CONTESTANTS = {
    "networks": {"ParametricTSNE": (SPLIT, network, BRIEF), "frozen-map insertion": (SPLIT, frozen_map, {})},
    "smooth": {
        "smooth": (SPLIT, partial(network, network="smooth"), BRIEF),
        "smooth, from scratch": (SPLIT, partial(network, init="random"), BRIEF),
    },
    "small": {"ParametricTSNE": (SMALL, network, BRIEF)},
    "ParamRepulsor": {"ParamRepulsor": (SMALL, paramrepulsor, {"num_epochs": 1})},
}


def timed(function: Callable, rows: np.ndarray) -> float:
    start = time.perf_counter()
    function(rows)
    return time.perf_counter() - start


def prepare(make: Callable, brief: dict, train: np.ndarray, test: np.ndarray) -> Callable[[], dict]:
    warm = make(**brief)
    warm.fit(train[:6000])
    warm.transform(test[:100])

    def run() -> dict:
        model = make()
        training = timed(model.fit, train)
        return {
            "training": training,
            "map": model.embedding_ if hasattr(model, "embedding_") else model.transform(train),
            "placed": model.transform(test),
            "batch": np.median([timed(model.transform, test) for _ in range(5)]),
            "row": np.median([timed(model.transform, row) for row in test[:100, None]]),
        }

    return run


def compare(groups: list[str], X: np.ndarray, labels: np.ndarray, limit: float) -> None:
    test, test_labels = X[SPLIT:], labels[SPLIT:]
    table, maps, colours = [], {}, {}
    for name, (n, make, brief) in (entry for group in groups for entry in CONTESTANTS[group].items()):
        run = runner.run(prepare, make, brief, X[:n], test, limit=limit)
        if run.failure:
            table.append([name, f"{n:,}", run.failure, "", "", "", ""])
            continue
        result = run.value
        near = scoring.map_neighbors(result["map"], 30, result["placed"])
        accuracy = scoring.accuracy(near[:, :1], labels[:n], test_labels)
        kept = scoring.overlap(scoring.input_neighbors(X[:n], 30, test), near)
        speeds = f"{len(test) / result['batch']:,.0f}", f"{1e3 * result['row']:.3f}"
        table.append([name, f"{n:,}", f"{result['training']:.1f}", f"{accuracy:.4f}", f"{kept:.4f}", *speeds])
        for title, points, colour in (
            (f"{name}: {n:,} training rows", result["map"], labels[:n]),
            (f"{name} ({n:,}): test rows", result["placed"], test_labels),
        ):
            maps[title], colours[title] = points, colour
    report.print_table(
        ["", "rows", "training (s)", "1-NN", "kept@30", "rows a second", "one row (ms)"], table
    )
    if maps:
        print(report.draw(maps, colours, "parametric/maps.png", columns=4))


def streams(X: np.ndarray, labels: np.ndarray) -> None:
    from sklearn.metrics import roc_auc_score

    known = labels != LEFT_OUT
    train, train_labels = X[:SMALL][known[:SMALL]], labels[:SMALL][known[:SMALL]]
    arrivals, arrival_labels = X[SMALL : SMALL + 5000], labels[SMALL : SMALL + 5000]
    test, unseen = X[SPLIT:], ~known[SPLIT:]
    model = network().fit(train)
    table, maps = [], {}
    for moment in ("before partial_fit", "after partial_fit"):
        if table:
            model.partial_fit(arrivals)
        placed = model.place(test)
        near = scoring.map_neighbors(
            model.transform(np.vstack([train, arrivals])), 1, placed.embedding[unseen]
        )
        accuracy = scoring.accuracy(near, np.append(train_labels, arrival_labels), labels[SPLIT:][unseen])
        drifts = [next(model.stream([rows], novelty=True)) for rows in (test[~unseen], test)]
        table.append([
            moment,
            f"{roc_auc_score(unseen, placed.novelty):.3f}",
            f"{np.mean(placed.novelty[~unseen] > 0.99):.2%}",
            *(f"{batch.drift:.3f}{' (retrain)' * batch.drifted}" for batch in drifts),
            f"{accuracy:.3f}",
        ])  # fmt: skip
        maps[f"test rows {moment}"] = placed.embedding
    header = [
        "",
        "AUROC",
        "false alarms at 0.99",
        "drift: known digits",
        "drift: all",
        "1-NN of the new digit",
    ]
    report.print_table(header, table)
    moves = np.linalg.norm(model.transform(train) - model.embedding_, axis=1)
    print(f"Reported: {model.shift_}\nTraining rows that really moved: {np.mean(moves > 0):.2%}")
    print(report.draw(maps, labels[SPLIT:], "parametric/partial_fit.png"))


if __name__ == "__main__":
    parts = [*CONTESTANTS, "streams"]
    parser = report.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--images", choices=["mnist", "fashion"], default="mnist")
    parser.set_defaults(limit=1800.0)
    args = parser.parse_args()
    data = datasets.reduced(args.images, args.data)
    if groups := [part for part in args.only if part in CONTESTANTS]:
        compare(groups, *data, args.limit)
    if "streams" in args.only:
        streams(*data)
