"""The GPU tests and the GPU benchmark in one command, with no download.

    python experiments/cuda.py
    python experiments/cuda.py --device cpu --sizes 20000 --skip-tests     # a trial without a GPU

Times are warm, from a host array to a host array, with the neighbour search. The data is synthetic: curved
clusters of 10 intrinsic dimensions in 50. TorchDR runs beside embedkit if it is installed.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from harness import report, runner

ROOT = Path(__file__).resolve().parents[1]
CLUSTERS = 20
MOST_ROWS_ON_CPU = MOST_ROWS_SCORED = 1_000_000
MOST_ROWS_FOR_TORCHDR = 100_000
BUDGET_SECONDS = 570


def clusters(n: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    shape, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    labels = np.arange(n) % CLUSTERS
    X = np.empty((n, 50), np.float32)
    for label in range(CLUSTERS):
        latent = rng.standard_normal((len(X[label::CLUSTERS]), 10), np.float32)
        axes = shape.standard_normal((10, 50), np.float32) / np.arange(2, 12, dtype=np.float32)[:, None]
        X[label::CLUSTERS] = np.tanh(latent @ axes) + 0.4 * shape.standard_normal(50, np.float32)
    return X, labels


def standard(n: int, device: str) -> Callable[[], Any]:
    from embedkit import TSNE

    X = clusters(n)[0]
    TSNE(device=device).fit(X[:20_000])
    return lambda: TSNE(device=device).fit_transform(X)


def torchdr(n: int, device: str) -> Callable[[], Any]:
    from torchdr import TSNE

    X = clusters(n)[0]
    TSNE(device=device, max_iter=10).fit_transform(X[:2_000])
    return lambda: TSNE(device=device).fit_transform(X)


def insertion(n: int, device: str) -> Callable[[], Any]:
    from embedkit import TSNE

    model, new = TSNE(device=device).fit(clusters(min(n, 60_000))[0]), clusters(n, seed=1)[0]
    model.transform(new[:10_000])
    return lambda: model.transform(new)


def parametric(n: int, device: str) -> Callable[[], Any]:
    from embedkit import ParametricTSNE

    X = clusters(n)[0]
    ParametricTSNE(device=device).fit(X[:500])
    return lambda: ParametricTSNE(device=device).fit_transform(X)


def dynamic(n: int, device: str) -> Callable[[], Any]:
    from embedkit import DynamicTSNE

    X = clusters(n)[0]
    frames = X[: n // 10] + 0.05 * X.reshape(10, -1, 50)
    DynamicTSNE(device=device).fit(frames[:2, :200])
    return lambda: DynamicTSNE(device=device).fit_transform(frames).reshape(n, 2)


def jobs(sizes: list[int], device: str) -> list[tuple[Callable[..., Any], int, str]]:
    """The most telling first, since the run ends when its time is up."""
    smallest = min(sizes)
    found = [(standard, n, device) for n in sizes]
    found += [(insertion, min(max(sizes), 1_000_000), device), (parametric, smallest, device)]
    found += [(dynamic, smallest // 200 * 200, device)]
    if device != "cpu":
        found += [(standard, n, "cpu") for n in sizes if n <= MOST_ROWS_ON_CPU]
    if find_spec("torchdr") and smallest <= MOST_ROWS_FOR_TORCHDR:
        found.append((torchdr, smallest, device))
    return found


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("--device", default="cuda")
    options.add_argument("--sizes", type=int, nargs="+", default=[70_000, 1_000_000, 10_000_000])
    options.add_argument("--skip-tests", action="store_true")
    args = options.parse_args()
    deadline = time.monotonic() + BUDGET_SECONDS
    sys.path.insert(0, str(ROOT))  # so that a bare clone runs without being installed

    import torch

    from embedkit import metrics

    if args.device != "cpu" and not torch.cuda.is_available():
        options.error("torch finds no CUDA device; --device cpu runs the benchmark without one")
    card = "no GPU" if args.device == "cpu" else torch.cuda.get_device_name(args.device)
    print(f"{card}, {os.cpu_count()} CPU cores, torch {torch.__version__}", flush=True)
    tests = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "tests/cuda"]
    status = 0 if args.skip_tests else subprocess.run(tests, cwd=ROOT, check=False).returncode

    table, maps, colours = [], {}, {}
    for job, n, device in jobs(args.sizes, args.device):
        left = deadline - time.monotonic()
        run = (
            runner.run(job, n, device, limit=min(150, left / 2))
            if left > 20
            else runner.Run(failure="no time left")
        )
        name, recall = f"{job.__name__}, {n:,} rows, {device}", "-"
        if run.failure is None and n <= MOST_ROWS_SCORED:
            X, colours[name] = clusters(n)
            maps[name] = run.value
            if job in (standard, torchdr, parametric):
                recall = f"{metrics.neighbor_recall(X, run.value, sample=2_000, device='cpu'):.3f}"
        table.append([name, run.failure or f"{run.seconds:.2f}", f"{n / run.seconds:,.0f}", recall])
    report.print_table(["", "seconds", "rows a second", "recall@10"], table)
    if maps and find_spec("matplotlib"):
        print("Picture:", report.draw(maps, colours, "cuda/maps.png"))
    sys.exit(status)


if __name__ == "__main__":
    main()
