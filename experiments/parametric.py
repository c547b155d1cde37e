"""Train networks, and score them on new rows beside insertion into a frozen map.

mnist, fashion: 60,000 images on 50 components, and the 10,000 test images. small: MNIST's first 10,000.
text: 8,000 sentence embeddings under cosine, and 2,000 more. cells: blood cells; needs pbmc.h5ad in --data.
300k, million: MNIST under shifts. streams: novelty, drift and partial_fit, with one digit left out.
ParamRepulsor takes minutes, and runs only if it is named in --contestants.
"""

import multiprocessing
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import datasets, report, runner, scoring
from harness.sentences import glosses

IMAGES, SPLIT, SMALL = 70_000, 60_000, 10_000
LEFT_OUT = 0


@dataclass
class Case:
    load: Callable[[Path | None], datasets.Labelled]
    n_train: int  # the first rows
    n_test: int = 10_000  # the last rows
    metric: str = "euclidean"


def cells(data: Path | None) -> datasets.Labelled:
    """The reference cells, then new ones of the same batch, on 50 components of the variable genes."""
    import anndata
    from sklearn.decomposition import PCA

    adata = anndata.read_h5ad((data or Path()) / "pbmc.h5ad")
    parts = [adata[adata.obs["part"] == part] for part in ("reference", "same")]
    counts = np.vstack([part.X.toarray() for part in parts])
    genes = adata.var.filter(like="variable").any(axis=1).to_numpy()
    X = np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))[:, genes]
    X = PCA(50, random_state=0).fit(X[: len(parts[0])]).transform(X)
    return X.astype(np.float32), np.concatenate([part.obs["fine"] for part in parts])


def shifted_mnist(n: int, data: Path | None) -> datasets.Labelled:
    """`n` rows of the training images under shifts, then each test image under one of those shifts."""
    count, test = -(-n // SPLIT), np.arange(SPLIT, IMAGES)
    parts = datasets.shifted("mnist", data, count * IMAGES)
    rows = np.arange(count * IMAGES).reshape(count, IMAGES)
    chosen = np.append(rows[:, :SPLIT].ravel()[:n], rows[test % count, test])
    return parts[0][chosen], parts[1][chosen]


CASES = {
    "mnist": Case(partial(datasets.reduced, "mnist"), SPLIT),
    "small": Case(partial(datasets.reduced, "mnist"), SMALL),
    "fashion": Case(partial(datasets.reduced, "fashion"), SPLIT),
    "text": Case(partial(glosses, n=10_000), 8_000, 2_000, "cosine"),
    "cells": Case(cells, 2_110, 528),
    "300k": Case(partial(shifted_mnist, 300_000), 300_000),
    "million": Case(partial(shifted_mnist, 1_000_000), 1_000_000),
}


def network(**settings: Any) -> Any:
    from embedkit import ParametricTSNE

    return ParametricTSNE(**settings)


def frozen_map(metric: str) -> Any:
    from embedkit import TSNE

    return TSNE(metric=metric)


def paramrepulsor(metric: str, **settings: Any) -> Any:
    from parampacmap import ParamPaCMAP

    # Its data loaders would inherit the runner's "spawn", and import torch anew for every call.
    multiprocessing.set_start_method(multiprocessing.get_all_start_methods()[0], force=True)
    return ParamPaCMAP(distance={"cosine": "angular"}.get(metric, metric), **settings)


# Each contestant's maker, and the settings that keep its warm-up short.
BRIEF = {"epochs": 1, "kl_epochs": 1}
CONTESTANTS = {
    "insertion": (frozen_map, {}),
    "regions": (network, BRIEF),
    "smooth": (partial(network, network="smooth"), BRIEF),
    "smooth-random": (partial(network, network="smooth", init="random"), BRIEF),
    "ParamRepulsor": (paramrepulsor, {"num_epochs": 1}),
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
        model, start = make(), time.process_time()
        training = timed(model.fit, train)
        return {
            "training": training,
            "processor": time.process_time() - start,
            "held out": getattr(model, "held_out_", None),
            "map": model.embedding_ if hasattr(model, "embedding_") else model.transform(train),
            "placed": model.transform(test),
            "batch": np.median([timed(model.transform, test) for _ in range(5)]),
            "row": np.median([timed(model.transform, row) for row in test[:100, None]]),
        }

    return run


def compare(name: str, contestants: list[str], data: Path | None, limit: float) -> None:
    case = CASES[name]
    X, labels = case.load(data)
    labels = np.unique(labels, return_inverse=True)[1]
    train, train_labels = X[: case.n_train], labels[: case.n_train]
    test, test_labels = X[-case.n_test :], labels[-case.n_test :]
    true = datasets.cached(
        f"new_neighbors_{name}", lambda: scoring.input_neighbors(train, 30, test, case.metric)
    )
    table, maps, colours = [], {}, {}
    for contestant in contestants:
        make, brief = CONTESTANTS[contestant]
        run = runner.run(prepare, partial(make, metric=case.metric), brief, train, test, limit=limit)
        if run.failure:
            table.append([contestant, run.failure, "", "", "", "", ""])
            continue
        result, held = run.value, run.value["held out"]
        near = scoring.map_neighbors(result["map"], 30, result["placed"])
        table.append([
            contestant,
            f"{result['training']:.1f} ({result['processor']:.1f})",
            f"{scoring.accuracy(near[:, :1], train_labels, test_labels):.4f}",
            f"{scoring.overlap(true, near):.4f}",
            f"{held.network:.3f} / {held.insertion:.3f}" if held else "",
            f"{len(test) / result['batch']:,.0f}",
            f"{1e3 * result['row']:.3f}",
        ])  # fmt: skip
        for rows, key, colour in (
            ("training rows", "map", train_labels),
            ("new rows", "placed", test_labels),
        ):
            maps[f"{contestant}: {rows}"], colours[f"{contestant}: {rows}"] = result[key], colour
    header = ["training: s (core-s)", "1-NN", "kept@30", "held_out_", "rows a second", "one row (ms)"]
    report.print_table([f"{name}, {case.n_train:,} rows", *header], table)
    if maps:
        print(report.draw(maps, colours, f"parametric/{name}.png", columns=2, inches=4))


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
    print(report.draw(maps, labels[SPLIT:], "parametric/partial_fit.png", same_limits=True))


if __name__ == "__main__":
    parts = [*CASES, "streams"]
    parser = report.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument(
        "--contestants", nargs="+", choices=CONTESTANTS, default=["insertion", "regions", "smooth"]
    )
    parser.set_defaults(limit=1800.0)
    args = parser.parse_args()
    for part in args.only:
        if part == "streams":
            streams(*datasets.reduced("mnist", args.data))
        else:
            compare(part, args.contestants, args.data, args.limit)
