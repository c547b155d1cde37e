"""Place Fashion-MNIST's last 10,000 rows on openTSNE's map of the first 60,000, beside the peers' transforms.

openTSNE's map is made once and cached.
"""

import time
from collections.abc import Callable
from itertools import cycle

import numpy as np
from harness import datasets, report, runner, scoring

SPLIT = 60_000


def opentsne_map(reference: np.ndarray) -> np.ndarray:
    import openTSNE

    coordinates = np.array(openTSNE.TSNE(n_jobs=-1, random_state=0).fit(reference))
    return coordinates - (coordinates.max(axis=0) + coordinates.min(axis=0)) / 2  # as its transform would


def fit_embedkit(reference: np.ndarray, Y: np.ndarray) -> tuple[Callable, np.ndarray]:
    from embedkit import FrozenMap

    return FrozenMap().fit(reference, Y).transform, Y


def fit_opentsne(reference: np.ndarray, Y: np.ndarray) -> tuple[Callable, np.ndarray]:
    import openTSNE

    embedding = openTSNE.TSNE(n_jobs=-1, random_state=0).prepare_initial(reference, initialization=Y)
    embedding[:] = Y
    return embedding.transform, embedding


def fit_umap(reference: np.ndarray, _: np.ndarray) -> tuple[Callable, np.ndarray]:
    import umap

    model = umap.UMAP().fit(reference)
    return model.transform, model.embedding_


# How each is fitted, and how many single rows are timed: openTSNE takes seconds for one.
CONTESTANTS = {"embedkit": (fit_embedkit, 1000), "openTSNE": (fit_opentsne, 1), "umap-learn": (fit_umap, 200)}


def seconds(transform: Callable, rows: np.ndarray) -> float:
    start = time.perf_counter()
    transform(rows)
    return time.perf_counter() - start


def prepare(name: str, X: np.ndarray, Y: np.ndarray) -> Callable[[], dict]:
    fit, n_single = CONTESTANTS[name]
    transform, coordinates = fit(X[:SPLIT], Y)
    new = X[SPLIT:]
    placed = np.array(transform(new))  # also the warm-up
    rows = cycle(new[:, None])
    return lambda: {
        "batch": min(seconds(transform, new) for _ in range(3)),
        "row": np.median([seconds(transform, next(rows)) for _ in range(n_single)]),
        "placed": placed,
        "map": np.array(coordinates),
    }


def compare(names: list[str], X: np.ndarray, labels: np.ndarray, limit: float) -> None:
    Y = datasets.cached("fashion_opentsne_map", lambda: opentsne_map(X[:SPLIT]))
    true = scoring.input_neighbors(X[:SPLIT], 10, X[SPLIT:])
    table, maps, colours = [], {"the reference map": Y}, {"the reference map": labels[:SPLIT]}
    for name in names:
        run = runner.run(prepare, name, X, Y, limit=limit)
        if run.failure:
            table.append([name, run.failure, "", "", ""])
            continue
        result = run.value
        near = scoring.map_neighbors(result["map"], 10, result["placed"])
        recall, accuracy = scoring.overlap(true, near), scoring.accuracy(near, labels[:SPLIT], labels[SPLIT:])
        table.append(
            [name, f"{result['batch']:.3f}", f"{1e3 * result['row']:.2f}", f"{recall:.4f}", f"{accuracy:.4f}"]
        )
        maps[f"new rows: {name}"], colours[f"new rows: {name}"] = result["placed"], labels[SPLIT:]
    report.print_table(["", "10,000 rows (s)", "one row (ms)", "recall@10", "accuracy"], table)
    print(report.draw(maps, colours, "insertion/maps.png", columns=2))


if __name__ == "__main__":
    parser = report.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    args = parser.parse_args()
    compare(args.only, *datasets.reduced("fashion", args.data), args.limit)
