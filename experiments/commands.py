"""Time every command as a user runs it: a whole process, from CSV to file, start-up included.

Each runs on a small table, a usual one and ten times that, of 50 numbers and a label a row. Then come the
share of `fit` that is reading and writing, and the sustained rate and memory of `stream`.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
from harness import datasets, report, runner

EMBEDKIT = [sys.executable, "-m", "embedkit"]
FRAMES = 20
COMMANDS = {
    "fit": "fit rows.csv -o map.csv --model map.npz",
    "place": "place map.npz new.csv -o placed.csv",
    "place --correct": "place map.npz new.csv --correct -o placed.csv",
    "train": "train rows.csv -o net.csv --model net.npz",
    "stream": "stream net.npz",
    "track": "track fleet.csv --id unit --time time -o paths.csv --model fleet.npz",
    "track --resume": "track next.csv --resume fleet.npz -o paths.csv",
    "check": "check rows.csv",
    "plot, png": "plot map.csv -o map.png",
    "plot, html": "plot map.csv -o map.html",
    "info": "info map.npz",
}


def table(X, labels):
    return pd.DataFrame(X, columns=[f"pc{j + 1}" for j in range(X.shape[1])]).assign(label=labels)


def write_inputs(folder, X, labels, n):
    """Reference rows, as many new ones, and a fleet whose units drift from one image to another."""
    rng = np.random.default_rng(0)
    for name in ("rows.csv", "new.csv"):
        rows = rng.choice(len(X), n, replace=n > len(X))
        noise = rng.normal(scale=0.1 * X.std(), size=(n, X.shape[1])).astype(np.float32)
        table(X[rows] + noise, labels[rows]).to_csv(folder / name, index=False)
    frame, unit = np.divmod(np.arange(n), n // FRAMES)
    share = (frame[:, None] / FRAMES / 4).astype(np.float32)
    fleet = table((1 - share) * X[unit] + share * X[-1 - unit], labels[unit]).assign(unit=unit, time=frame)
    fleet.to_csv(folder / "fleet.csv", index=False)
    fleet[frame == FRAMES - 1].assign(time=FRAMES).to_csv(folder / "next.csv", index=False)


def command(folder, line):
    def call():
        with open(folder / "new.csv", "rb") if line.startswith("stream") else nullcontext() as rows:
            done = subprocess.run([*EMBEDKIT, *line.split()], cwd=folder, stdin=rows, capture_output=True)
        if done.returncode:
            raise RuntimeError(done.stderr.decode())

    return call


def importing_torch():
    return lambda: subprocess.run([sys.executable, "-c", "import torch"], check=True)


def reading_and_writing(folder):
    """What `fit` does besides fitting, with the imports that only this part needs."""
    from embedkit import TSNE  # noqa: F401

    def call():
        from embedkit.cli.mapping import MappingJob
        from embedkit.cli.options import Mapping, Reading, Targets

        targets = Targets(folder / "out.csv")
        job = MappingJob.prepare(folder / "full.csv", targets, None, None, Reading(), Mapping())
        job.finish(None, job.data.table.features[:, :2].astype(np.float32))

    return call


def streaming(folder, model, name, copies):
    """Rows a second through pipes, from the first row out to the last."""

    def call():
        skip = "-n +2" if name.endswith(".csv") else "-n +1"
        feed = f"cat {name}; for _ in $(seq 2 {copies}); do tail {skip} {name}; done"
        pipes = {"cwd": folder, "stdout": subprocess.PIPE}
        with (
            subprocess.Popen(feed, shell=True, **pipes) as source,
            subprocess.Popen(
                [*EMBEDKIT, "stream", model], stdin=source.stdout, stderr=subprocess.DEVNULL, **pipes
            ) as stream,
        ):
            source.stdout.close()
            stream.stdout.read1()
            start, count = time.perf_counter(), 0
            while piece := stream.stdout.read1():
                count, end = count + piece.count(b"\n"), time.perf_counter()
        return count / (end - start)

    return call


def shown(run):
    return run.failure or f"{run.seconds:.2f} s, {run.peak_mb:,.0f} MB"


def time_commands(folder, X, labels, args):
    sizes = [args.usual // 10, args.usual, args.usual * 10]
    columns = []
    for n in sizes:
        write_inputs(folder, X, labels, n)
        repeats = 2 if n == sizes[0] else 1  # the first run may compile kernels
        runs = [
            runner.run(command, folder, line, limit=args.limit, repeats=repeats) for line in COMMANDS.values()
        ]
        columns.append(map(shown, runs))
    report.print_table(["command", *(f"{n:,} rows" for n in sizes)], zip(COMMANDS, *columns, strict=True))
    for line in ("--help", "demo"):
        print(f"{line}: {shown(runner.run(command, folder, line, limit=args.limit, repeats=2))}")
    print(f"import torch: {shown(runner.run(importing_torch, repeats=2))}")


def time_files(folder, X, labels):
    table(X, labels).to_csv(folder / "full.csv", index=False)
    run = runner.run(reading_and_writing, folder)
    print(f"fit's reading and writing, {X.shape[0]:,} × {X.shape[1]} CSV: {shown(run)}")


def time_streams(folder, X, labels, args):
    write_inputs(folder, X, labels, args.usual)
    command(folder, COMMANDS["train"])()
    command(folder, COMMANDS["fit"])()
    table(X, labels).to_csv(folder / "full.csv", index=False)
    table(X, labels).to_json(folder / "full.jsonl", orient="records", lines=True)
    rows = []
    for model, name in [("net.npz", "full.csv"), ("net.npz", "full.jsonl"), ("map.npz", "full.csv")]:
        runs = [runner.run(streaming, folder, model, name, copies, limit=args.limit) for copies in (1, 10)]
        rows.append(
            [model, name, *(r.failure or f"{r.value:,.0f} rows/s, {r.peak_mb:,.0f} MB" for r in runs)]
        )
    report.print_table(["model", "stream", f"{len(X):,} rows", f"{10 * len(X):,} rows"], rows)


def main():
    options = report.parser(__doc__)
    options.add_argument("--usual", type=int, default=10_000, help="rows of the usual table")
    options.add_argument("--only", choices=["commands", "files", "streams"], help="run one part")
    args = options.parse_args()
    X, labels = datasets.reduced("fashion", args.data)
    with tempfile.TemporaryDirectory() as name:
        if args.only in (None, "commands"):
            time_commands(Path(name), X, labels, args)
        if args.only in (None, "files"):
            time_files(Path(name), X, labels)
        if args.only in (None, "streams"):
            time_streams(Path(name), X, labels, args)


if __name__ == "__main__":
    main()
