"""Time what users call besides a fit, at a small size, a usual one and ten times that.

    python experiments/operations.py

The data is the synthetic set of cuda.py, on which nothing was tuned. Last comes a fit on a busy machine.
"""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from cuda import clusters
from harness import report

SIZES = (1_000, 10_000, 100_000)


def seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def operations(n: int, folder: Path) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Each is run before the next is made."""
    from embedkit import TSNE, DynamicTSNE, Monitor, ParametricTSNE, explain, load, metrics, plot

    (X, labels), new = clusters(n), clusters(n // 10, seed=1)[0]
    tsne, path = TSNE(), folder / "map.npz"
    yield "TSNE.fit", lambda: tsne.fit(X)
    yield "with global_weight", lambda: TSNE(global_weight=0.3).fit(X)
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.01, np.nan, X)
    yield "with 1% of the cells missing", lambda: TSNE(missing="fill").fit(gappy)
    yield "the detector's fit", lambda: tsne.detector_
    yield "save", lambda: tsne.save(path)
    yield "load, and place a first row", lambda: load(path).place(new[:1])
    yield "place n / 10 rows", lambda: tsne.place(new)
    yield "contributions of them", lambda: tsne.contributions(new)
    units = np.arange(len(new)) % 10
    yield "Monitor.update of them, in 10 units", lambda: Monitor(tsne).update(new, ids=units)
    mixed = new + (units == 0)[:, None] * np.linspace(-1, 1, 50, dtype=np.float32)
    yield "place_batch, a tenth of them new", lambda: tsne.place_batch(mixed)
    yield "shifted, with correct", lambda: tsne.place_batch(mixed + 0.2, correct=True)
    yield "extend", lambda: tsne.extend(mixed)
    yield "calibrate", lambda: tsne.calibrate(new)
    yield "explain", lambda: explain(X, labels == 0)
    for score in (
        "kl_divergence",
        "neighbor_recall",
        "trustworthiness",
        "continuity",
        "distance_correlation",
    ):
        yield f"metrics.{score}", lambda score=score: getattr(metrics, score)(X, tsne.embedding_)
    yield "metrics.label_accuracy", lambda: metrics.label_accuracy(tsne.embedding_, labels)
    for kind in ("png", "html"):
        picture = folder / f"map.{kind}"
        yield f"plot.save, {kind}", lambda to=picture: plot.save(to, plot.View(tsne.embedding_, labels))
    fleet, frames = DynamicTSNE(), X[: n // 10] + 0.05 * X.reshape(10, -1, 50)
    yield "DynamicTSNE.fit, 3 frames of n / 10", lambda: fleet.fit(frames[:3])
    yield "update, n / 10 units", lambda: fleet.update(frames[3])
    yield "its novelty_, which fits the detector", lambda: fleet.novelty_
    yield "a later update, with novelty_", lambda: (fleet.update(frames[4]), fleet.novelty_)
    by_state, ids = X[np.argsort(labels, kind="stable")], np.arange(n) % 10
    series = {"ids": ids, "times": np.arange(n) // 10}
    yield "DynamicTSNE.fit, 10 units, pooled", lambda: DynamicTSNE(scope="pooled").fit(by_state, **series)
    windowed = DynamicTSNE(perplexity=5, scope="pooled", window=16)
    yield "the same, in windows of 16", lambda: windowed.fit(by_state, **series)
    net = ParametricTSNE()
    yield "ParametricTSNE.fit, n / 10 rows", lambda: net.fit(X[: n // 10])
    yield "the same, smooth", lambda: ParametricTSNE(network="smooth").fit(X[: n // 10])
    yield "partial_fit, n / 10 unfamiliar rows", lambda: net.partial_fit(new + 1)


def spin(until: float) -> None:
    while time.monotonic() < until:
        pass


def slowdown() -> float:
    """A fit's time beside one busy process per core, over its time alone. A fair share would give 2."""
    from embedkit import TSNE

    X = clusters(20_000)[0]
    alone = seconds(lambda: TSNE().fit(X))
    context, until = multiprocessing.get_context("spawn"), time.monotonic() + 60
    rivals = [context.Process(target=spin, args=(until,), daemon=True) for _ in range(os.cpu_count() or 1)]
    for rival in rivals:
        rival.start()
    time.sleep(1)
    crowded = seconds(lambda: TSNE().fit(X))
    for rival in rivals:
        rival.kill()
    return crowded / alone


def main() -> None:
    report.parser(__doc__).parse_args()
    times: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for n in (*SIZES[:2], 13_000):  # loads and compiles
            for _, call in operations(n, Path(folder)):
                call()
        for n in SIZES:
            for name, call in operations(n, Path(folder)):
                times.setdefault(name, []).append(f"{seconds(call):.3f}")
    report.print_table(
        ["seconds", *(f"n = {n:,}" for n in SIZES)], ([name, *row] for name, row in times.items())
    )
    print(f"Beside a busy process on every core, a fit takes {slowdown():.1f} times as long.")


if __name__ == "__main__":
    main()
