"""Time figures and pages of 70,000 to ten million points, from coordinates to a written file."""

import tempfile
import time
from pathlib import Path

import numpy as np
from harness import report

from embedkit import plot

CASES = [
    (70_000, ".png"),
    (70_000, ".html"),
    (1_000_000, ".png"),
    (1_000_000, ".pdf"),
    (1_000_000, ".html"),
    (10_000_000, ".png"),
]


def main() -> None:
    rng, rows = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder:
        plot.save(Path(folder, "warm-up.png"), np.eye(2))
        for n, suffix in CASES:
            labels = rng.integers(10, size=n)
            points = rng.normal(0, 8, (10, 2))[labels] + rng.normal(size=(n, 2))
            path, start = Path(folder, "map" + suffix), time.perf_counter()
            plot.save(path, plot.View(points, labels))
            rows.append(
                [f"{n:,}", suffix, f"{time.perf_counter() - start:.2f}", f"{path.stat().st_size / 1e6:.1f}"]
            )
    report.print_table(["points", "file", "seconds", "MB"], rows)


if __name__ == "__main__":
    main()
