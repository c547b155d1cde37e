"""Where a standard fit of Fashion-MNIST, 70,000 × 50, spends its time.

python experiments/stages.py --data FOLDER
"""

import time
from collections.abc import Callable

from harness import datasets, report

from embedkit import TSNE, Affinities
from embedkit.affinity import build_index
from embedkit.core.device import computing


def seconds(call: Callable[[], object]) -> float:
    """The best of three."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    X = datasets.reduced("fashion", report.parser(__doc__).parse_args().data)[0]
    affinities = Affinities(X, keep_neighbors=True)
    with computing():
        stages = {
            "whole fit": lambda: TSNE().fit(X),
            "k-means cells": lambda: build_index(X),
            "neighbour search": lambda: affinities.index.own_neighbors(90),
            "bandwidths and symmetrising": lambda: affinities.with_perplexity(30),
            "descent": lambda: TSNE().fit(affinities),
        }
        report.print_table(
            ["stage", "ms"], [[name, f"{1e3 * seconds(call):.0f}"] for name, call in stages.items()]
        )


if __name__ == "__main__":
    main()
