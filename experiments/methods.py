"""The cost of one descent step against n, with exact, tree and mesh repulsion.

Each method continues from the same finished map of the first n Fashion-MNIST rows.
"""

import time

import numpy as np
from harness import datasets, report
from matplotlib.figure import Figure

from embedkit import TSNE, Affinities, Phase

METHODS = {"exact": "exact", "barnes_hut": "tree", "fft": "mesh"}
STEPS = 7


def step_milliseconds(affinities: Affinities, start: np.ndarray, method: str) -> float:
    ends = []
    # Given affinities, "exact" too keeps their sparse P, so only the repulsion differs.
    TSNE(
        method=method,
        init=start,
        schedule=[Phase(STEPS)],
        callback=lambda _: ends.append(time.perf_counter()),
    ).fit(affinities)
    return 1e3 * float(np.median(np.diff(ends)))


options = report.parser(__doc__)
options.add_argument(
    "--sizes", type=int, nargs="+", default=[500, 1_000, 2_000, 5_000, 10_000, 20_000, 70_000]
)
args = options.parse_args()
X, _ = datasets.reduced("fashion", args.data)

costs = []
for n in args.sizes:
    affinities = Affinities(X[:n])
    finished = TSNE().fit_transform(affinities)
    costs.append([step_milliseconds(affinities, finished, method) for method in METHODS])
report.print_table(
    ["rows", *(f"{name}, ms a step" for name in METHODS.values())],
    [[f"{n:,}", *(f"{cost:.2f}" for cost in row)] for n, row in zip(args.sizes, costs, strict=True)],
)

figure = Figure(figsize=(5.5, 4), layout="constrained")
axes = figure.add_subplot(xlabel="rows", ylabel="milliseconds a step")
axes.loglog(args.sizes, costs, "o-", label=list(METHODS.values()))
axes.grid(alpha=0.3)
axes.legend()
figure.savefig(path := report.output_path("methods.png"), dpi=100)
print("Picture:", path)
