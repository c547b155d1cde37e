"""Where a standard fit spends its time, and how far each stage is from the machine's limit.

    python experiments/stages.py --data FOLDER

The two limits are measured here too: numpy's float32 matrix product, and reading a large array.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from harness import datasets, report

from embedkit import TSNE, Affinities
from embedkit.affinity import build_index, conditional_probabilities, symmetrize
from embedkit.core.device import computing
from embedkit.core.threads import parallel_map
from embedkit.forces import Repulsion, attraction
from embedkit.forces.mesh import Mesh
from embedkit.optimize.thinning import thinned

NEIGHBORS = 90


def timed(call: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def main() -> None:
    X = datasets.reduced("fashion", report.parser(__doc__).parse_args().data)[0]
    n, d = X.shape
    square, large = np.ones((3000, 3000), np.float32), np.ones((8, 1 << 24), np.float32)
    flops = 2 * len(square) ** 3 / timed(lambda: square @ square)[0]
    whole = timed(lambda: TSNE().fit(X))[0]
    affinities = Affinities(X)
    descent, model = timed(lambda: TSNE().fit(affinities))
    Y = torch.from_numpy(model.embedding_)[affinities.order]

    with computing():
        bandwidth = large.nbytes / timed(lambda: parallel_map(np.max, list(large)))[0]
        building, index = timed(lambda: build_index(X))
        measuring = timed(lambda: index.query(X[:1], NEIGHBORS), 1)[0]
        searching, found = timed(lambda: index.own_neighbors(NEIGHBORS))
        calibrating, p = timed(lambda: conditional_probabilities(found.distances, 30))
        joining, graph = timed(lambda: symmetrize(found.indices, p.clone(), index.order))
        thinning, sample = timed(lambda: thinned(graph, 0))
        repulsion = Repulsion()
        pulling, pushing = timed(lambda: attraction(Y, sample), 20)[0], timed(lambda: repulsion(Y), 20)[0]
        sizes = index.search.cells.starts.diff()
        probes = index.search.centres.query(index.points, index.search.widths[NEIGHBORS]).indices
    pairs = int(sizes[probes].sum()) + n * len(sizes)
    nodes = Mesh(0.6).plan(np.ptp(Y.numpy(), axis=0).tolist())[0].cost()
    table_bytes, graph_bytes, sample_bytes = (
        4 * n * NEIGHBORS,
        8 * len(graph.columns),
        8 * len(sample.columns),
    )

    def row(name: str, seconds: float, operations: float = 0, n_bytes: float = 0) -> list[str]:
        least = max(operations / flops, n_bytes / bandwidth)
        limit = "matrix product" if operations else "memory"
        return [name, f"{1e3 * seconds:.1f}", *([limit, f"{seconds / least:.1f}"] if least else "--")]

    print(f"Limits: {flops / 1e9:.0f} GFLOP/s, {bandwidth / 1e9:.0f} GB/s")
    rows = [
        row("whole fit", whole),
        row("k-means cells", building, operations=2 * d * len(sizes) * (n + 3 * 24 * len(sizes))),
        row("recall check", measuring, operations=2 * d * 512 * n),
        row("neighbour search", searching, operations=2 * d * pairs),
        row("bandwidths", calibrating, n_bytes=2 * table_bytes),
        row("symmetrising", joining, n_bytes=2 * table_bytes + graph_bytes),
        row("whole descent", descent),
        row("- thinning", thinning, n_bytes=graph_bytes + sample_bytes),
        row("- attraction, one thinned step", pulling, n_bytes=sample_bytes),
        # Per node: spreading, two passes for each transform, the product, and sampling; 8 bytes each.
        row("- repulsion, last step", pushing, n_bytes=7 * 8 * nodes + 28 * n),
    ]
    report.print_table(["stage", "ms", "limit", "times the limit"], rows)


if __name__ == "__main__":
    main()
