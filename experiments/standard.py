"""Standard t-SNE against its peers: time, peak memory and quality, each contestant in its own process.

    python experiments/standard.py fashion mnist --data FOLDER
    python experiments/standard.py 3d --contestants embedkit h2pack

Maps and pictures go to experiments/output/standard/.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import astuple, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import contestants, datasets, report, runner
from harness.sentences import glosses

MAIN_PEERS = ("h2pack", "manifolds", "intelex", "opentsne")
Loader = Callable[[Path | None], tuple[Any, np.ndarray]]


def reduced(name: str, n: int = 70_000, dimensions: int = 50) -> Loader:
    return lambda data: tuple(array[:n] for array in datasets.reduced(name, data, dimensions))


def raw_pixels(data: Path | None) -> datasets.Labelled:
    pixels, labels = datasets.images("fashion", data)
    return pixels / np.float32(255), labels


def faults(data: Path | None) -> datasets.Labelled:
    """The first 320 readings of each of the 21 faults."""
    if data is None:
        sys.exit("This case needs --data FOLDER, with tep.npz.")
    rows = np.load(data / "tep.npz")["faults"][:, 160:480].reshape(-1, 52)
    return ((rows - rows.mean(axis=0)) / rows.std(axis=0)).astype(np.float32), np.arange(21).repeat(320)


def iris(_: Path | None) -> datasets.Labelled:
    from sklearn.datasets import load_iris

    return load_iris(return_X_y=True)


def digits(_: Path | None) -> datasets.Labelled:
    from sklearn.datasets import load_digits

    return load_digits(return_X_y=True)


SCRIPT = """
import sys, numpy
from sklearn.datasets import load_digits
from {module} import TSNE
numpy.save(sys.stdout.buffer, TSNE().fit_transform(load_digits().data))
"""


def whole_process(name: str, first_run: bool) -> Callable[[], np.ndarray]:
    """For `runner.run`: a script that maps the digits, imports included; on a first run, compilation too."""
    script = SCRIPT.format(module={"embedkit": "embedkit", "sklearn": "sklearn.manifold"}[name])

    def call() -> np.ndarray:
        with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryFile() as output:
            environment = os.environ | ({"NUMBA_CACHE_DIR": empty} if first_run else {})
            subprocess.run([sys.executable, "-c", script], env=environment, stdout=output, check=True)
            output.seek(0)
            return np.load(output)

    if not first_run:
        call()
    return call


@dataclass(frozen=True)
class Case:
    title: str
    load: Loader
    peers: tuple[str, ...]
    settings: dict[str, Any] = field(default_factory=dict)
    first_run: bool | None = None  # set where the whole process is timed


CASES = {
    "iris": Case("Iris, 150 × 4", iris, ("sklearn",)),
    "digits": Case("Digits, 1,797 × 64", digits, ("sklearn",)),
    "swiss-roll": Case("Swiss roll, 3,000 × 3", lambda _: datasets.swiss_roll(), ("sklearn",)),
    "2000": Case("Fashion-MNIST, 2,000 × 50", reduced("fashion", 2_000), MAIN_PEERS),
    "5000": Case("MNIST, 5,000 × 50", reduced("mnist", 5_000), MAIN_PEERS),
    "tep": Case("Tennessee Eastman faults, scaled, 6,720 × 52", faults, MAIN_PEERS),
    "10000": Case("Fashion-MNIST, 10,000 × 50", reduced("fashion", 10_000), MAIN_PEERS),
    "fashion": Case("Fashion-MNIST, 70,000 × 50", reduced("fashion"), MAIN_PEERS),
    "mnist": Case("MNIST, 70,000 × 50", reduced("mnist"), MAIN_PEERS),
    "global": Case(
        "Fashion-MNIST, 20,000 × 50, global_weight 0.3",
        reduced("fashion", 20_000),
        (),
        {"global_weight": 0.3},
    ),
    "global-mnist": Case(
        "MNIST, 20,000 × 50, global_weight 0.3", reduced("mnist", 20_000), (), {"global_weight": 0.3}
    ),
    "million": Case(
        "Shifted Fashion-MNIST, 1,000,000 × 50", partial(datasets.shifted, "fashion"), ("h2pack",)
    ),
    "million-mnist": Case("Shifted MNIST, 1,000,000 × 50", partial(datasets.shifted, "mnist"), ("h2pack",)),
    "ten-million": Case(
        "Shifted Fashion-MNIST, 10,000,000 × 50", partial(datasets.shifted, "fashion", n=10_000_000), ()
    ),
    "raw": Case("Fashion-MNIST pixels, 70,000 × 784", raw_pixels, MAIN_PEERS),
    "cosine": Case("WordNet definitions, 70,000 × 384, cosine", glosses, MAIN_PEERS, {"metric": "cosine"}),
    "sparse": Case("Synthetic texts, sparse 20,000 × 10,000", lambda _: datasets.documents(), MAIN_PEERS),
    "3d": Case(
        "Fashion-MNIST, 70,000 × 50, to 3-D", reduced("fashion"), ("h2pack", "opentsne"), {"n_components": 3}
    ),
    "perplexity": Case(
        "Fashion-MNIST, 70,000 × 50, perplexity 100", reduced("fashion"), MAIN_PEERS, {"perplexity": 100.0}
    ),
    "dof": Case("Fashion-MNIST, 70,000 × 50, dof 0.5", reduced("fashion"), ("opentsne",), {"dof": 0.5}),
    "process": Case("Digits, whole process", digits, ("sklearn",), first_run=False),
    "first-run": Case("Digits, whole process with compilation", digits, ("sklearn",), first_run=True),
}


def contest(case: Case, name: str, X: Any, path: Path, args: argparse.Namespace) -> runner.Run:
    """Run one contestant and save its map and costs."""
    if case.first_run is None:
        job = contestants.warmed_up, name, X, case.settings
    else:
        job = whole_process, name, case.first_run
    result = runner.run(*job, limit=args.limit, repeats=args.repeats)
    if result.failure is None:
        np.save(path.with_suffix(".npy"), result.value)
    path.write_text(json.dumps(vars(replace(result, value=None))))
    return result


def saved(path: Path) -> runner.Run:
    result = runner.Run(**json.loads(path.read_text()))
    return result if result.failure else replace(result, value=np.load(path.with_suffix(".npy")))


def compare(key: str, args: argparse.Namespace) -> None:
    # Imported here because every contestant's process imports this file, and its memory should be its own.
    from harness.scoring import Reference

    case = CASES[key]
    X, labels = case.load(args.data)
    folder = f"standard/{key}"
    if args.rows:
        X, labels, folder = X[: args.rows], labels[: args.rows], f"{folder}-first-{args.rows}"
    print(f"\n{case.title}" + (f", first {args.rows:,} rows" if args.rows else ""), flush=True)
    runs = {}
    for name in args.contestants or ("embedkit", *case.peers):
        path = report.output_path(f"{folder}/{name}.json")
        if args.reuse and name != "embedkit" and path.exists():
            runs[f"{name} (saved)"] = saved(path)
        else:
            runs[name] = contest(case, name, X, path, args)

    truth = Reference(X, labels, **{k: v for k, v in case.settings.items() if k in ("perplexity", "metric")})
    maps = {name: run.value for name, run in runs.items() if run.failure is None}
    scores = {name: truth.score(Y, case.settings.get("dof", 1.0)) for name, Y in maps.items()}
    peers = [name for name in maps if name != "embedkit"]
    opentsne = next((scores[name] for name in peers if name.startswith("opentsne")), None)
    fastest = min((runs[name].seconds for name in peers), default=float("nan"))

    def row(name: str) -> list[str]:
        run = runs[name]
        if run.failure:
            return [name, run.failure, *"---------"]
        score = scores[name]
        equal = (
            ("yes" if score.equals([scores[peer] for peer in peers], opentsne) else "no") if peers else "-"
        )
        cells = [
            *(f"{run.seconds:.2f}", f"{run.cpu_seconds:.1f}", f"{run.peak_mb:.0f}"),
            *(f"{value:.3f}" for value in astuple(score)),
            *(equal, f"{fastest / run.seconds:.2f}"),
        ]
        return [name, *("-" if cell == "nan" else cell for cell in cells)]

    header = [
        "",
        "seconds",
        "CPU seconds",
        "peak MB",
        "KL",
        "recall@10",
        "accuracy",
        "wholeness",
        "distance correlation",
    ]
    report.print_table([*header, "equal quality", "speed / fastest peer's"], map(row, runs))
    if maps:
        print("Picture:", report.draw(maps, labels, f"{folder}/maps.png"))


def main() -> None:
    options = report.parser(__doc__)
    options.add_argument("cases", nargs="+", choices=[*CASES, "all"], metavar="case", help="%(choices)s")
    options.add_argument(
        "--contestants",
        nargs="+",
        choices=contestants.CONTESTANTS,
        metavar="NAME",
        help="%(choices)s\n(default: embedkit and the case's peers)",
    )
    options.add_argument("--repeats", type=int, default=1, help="timed calls; the quickest counts")
    options.add_argument("--rows", type=int, help="use only the first rows, for a quick trial")
    options.add_argument("--reuse", action="store_true", help="take peers' saved results where there are any")
    args = options.parse_args()
    for key in CASES if "all" in args.cases else args.cases:
        compare(key, args)


if __name__ == "__main__":
    main()
