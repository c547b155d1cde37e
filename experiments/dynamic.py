"""Dynamic t-SNE, with one set of defaults for all data.

published   preservation and movement correlation on cartolastd and sorts (needs --data)
gaussians   Rauber's shrinking Gaussians, beside independent maps and AlignedUMAP
turbofan    engines from health to failure; the cost of an update (needs --data)
states      machines that switch among five states, beside a Gaussian HMM
tep         runs of the Tennessee Eastman process as units (needs --data)
other_data  states of other kinds, and novelty of held-out units (needs --data)
million     one sensor: time and memory against the number of readings
scaling     frames of 10,000 units: time and memory against the number of frames
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
from harness import report, runner, scoring
from harness.sensors import skab

# Averaged from the result files of Vernier et al.'s benchmark of dynamic projections, whose
# methods were tuned for each data set. Preservation / movement correlation on cartolastd and on sorts.
PUBLISHED = [
    ("Rauber's dynamic t-SNE (published)", "0.559 / 0.14", "0.100 / 0.03"),
    ("LD-tSNE (published)", "0.573 / 0.57", "0.411 / 0.27"),
    ("PCD-tSNE (published)", "0.478 / 0.77", "0.421 / 0.46"),
    ("one PCA of all frames (published)", "0.474 / 0.78", "0.398 / 0.49"),
]


def dynamic(frames: np.ndarray, settings: dict[str, Any]) -> Callable[[], np.ndarray]:
    from embedkit import DynamicTSNE

    DynamicTSNE(**settings).fit(frames[:2, :5000])
    return lambda: DynamicTSNE(**settings).fit_transform(frames)


def independent(frames: np.ndarray) -> Callable[[], np.ndarray]:
    from embedkit import TSNE

    TSNE().fit(frames[0])
    return lambda: np.stack([TSNE().fit_transform(frame) for frame in frames])


def aligned_umap(frames: np.ndarray) -> Callable[[], np.ndarray]:
    from umap import AlignedUMAP

    def fit(stack: np.ndarray) -> np.ndarray:
        same_units = {unit: unit for unit in range(stack.shape[1])}
        return np.stack(AlignedUMAP().fit_transform(list(stack), relations=[same_units] * (len(stack) - 1)))

    fit(frames[:3, :60])
    return lambda: fit(frames)


def drifting_fleet(n_frames: int, n_units: int) -> Callable[[], np.ndarray]:
    rng = np.random.default_rng(0)
    frames = rng.standard_normal((n_frames, n_units, 20), np.float32).cumsum(axis=0) / 10
    frames += rng.normal(0, 3, (20, 20))[np.arange(n_units) % 20] + rng.normal(size=(n_units, 20))
    return dynamic(frames, {})


def mean_step(Y: np.ndarray) -> float:
    """Over the map's root-mean-square radius, so that a smaller map does not pass for a steadier one."""
    radius = np.sqrt(Y.reshape(-1, 2).var(axis=0).sum())
    return float(np.linalg.norm(np.diff(Y, axis=0), axis=2).mean() / radius)


def published(args: argparse.Namespace) -> None:
    from embedkit import metrics

    entries: dict[str, tuple[Any, ...]] = {
        "DynamicTSNE": (dynamic, {}),
        'weights="guided"': (dynamic, {"weights": "guided"}),
        'weights="uniform"': (dynamic, {"weights": "uniform"}),
        "stability=0": (dynamic, {"stability": 0}),
        **({"AlignedUMAP": (aligned_umap,)} if args.peers else {}),
    }
    cells, maps = {name: [] for name in entries}, {}
    for data in ("cartolastd", "sorts"):
        frames = np.load(args.data / f"{data}.npz")["frames"]
        for name, (prepare, *settings) in entries.items():
            run = runner.run(prepare, frames, *settings, limit=args.limit)
            if run.failure:
                cells[name].append(run.failure)
                continue
            scores = metrics.preservation(frames, run.value), metrics.movement_correlation(frames, run.value)
            cells[name].append(f"{scores[0]:.3f} / {scores[1]:.2f}, {run.seconds:.2f} s")
            maps[f"{data}, {name}"] = run.value
    rows = [*([name, *scores] for name, scores in cells.items()), *PUBLISHED]
    report.print_table(["preservation / movement correlation", "cartolastd", "sorts"], rows)
    draw_trails(maps, len(entries))


def draw_trails(maps: dict[str, np.ndarray], columns: int) -> None:
    from embedkit import plot

    views = [plot.View(Y, title=title) for title, Y in maps.items()]
    plot.save(report.output_path("dynamic/published.png"), *views, columns=columns)


def gaussians(args: argparse.Namespace) -> None:
    labels = np.arange(10).repeat(200)
    noise = np.random.default_rng(0).normal(0, 0.1**0.5, (len(labels), 100))
    frames = (np.eye(10, 100)[labels] + noise * 0.9 ** np.arange(10)[:, None, None]).astype(np.float32)
    runs = {
        "DynamicTSNE": runner.run(dynamic, frames, {}, limit=args.limit, repeats=2),
        "independent TSNE": runner.run(independent, frames, limit=args.limit),
    }
    if args.peers:
        runs["AlignedUMAP"] = runner.run(aligned_umap, frames, limit=args.limit)
    truth = [scoring.input_neighbors(frame, 10) for frame in frames]
    rows, maps = [], {}
    for name, run in runs.items():
        if run.failure:
            rows.append([name, run.failure, "", "", ""])
            continue
        shown = [scoring.map_neighbors(Y, 10) for Y in run.value]
        recall = np.mean(list(map(scoring.overlap, truth, shown)))
        ratio = run.seconds / runs["DynamicTSNE"].seconds
        rows.append(
            [name, f"{run.seconds:.2f}", f"{ratio:.1f}", f"{recall:.3f}", f"{mean_step(run.value):.3f}"]
        )
        maps |= {f"{name}, frame {t}": run.value[t] for t in (0, 3, 6, 9)}
    report.print_table(["Gaussians", "seconds", "time ratio", "recall@10", "step / radius"], rows)
    report.draw(maps, labels, "dynamic/gaussians.png", columns=4, inches=2.4)


def engines(
    sensors: np.ndarray, engine: np.ndarray, cycle: np.ndarray, settings: dict[str, Any]
) -> Callable[[], Any]:
    from embedkit import DynamicTSNE

    model = DynamicTSNE(scale=True, **settings).fit(sensors[:8000], ids=engine[:8000], times=cycle[:8000])
    return lambda: (model.fit_transform(sensors, ids=engine, times=cycle), model.steps_, model.states_)


def later_readings(
    sensors: np.ndarray, ids: np.ndarray, times: np.ndarray, new: np.ndarray
) -> Callable[[], Any]:
    from embedkit import DynamicTSNE

    def fitted(rows: np.ndarray) -> DynamicTSNE:
        return DynamicTSNE(scale=True).fit(sensors[rows], ids=ids[rows], times=times[rows])

    fitted(np.flatnonzero(~new)[:3000]).update(sensors[new][:500], ids=ids[new][:500], time=times[new][:500])
    model = fitted(~new)
    return lambda: (model.embedding_, model.update(sensors[new], ids=ids[new], time=times[new]), model.steps_)


def relative_step(map_step: np.ndarray, Y: np.ndarray) -> str:
    return f"{np.nanmean(map_step) / np.sqrt(Y.var(axis=0).sum()):.3f}"


def turbofan(args: argparse.Namespace) -> None:
    import pandas as pd
    from sklearn.neighbors import KNeighborsRegressor
    from sklearn.preprocessing import StandardScaler

    from embedkit import plot

    table = pd.read_csv(args.data / "turbofan.csv")
    sensors, engine, cycle = (
        part.to_numpy() for part in (table.filter(like="sensor"), table.engine, table.cycle)
    )
    life = (table.groupby("engine").cycle.transform("max") - table.cycle).clip(upper=125).to_numpy(float)

    def r2(points: np.ndarray, scored: np.ndarray = engine % 2 == 1) -> str:
        reader = KNeighborsRegressor(300).fit(points[~scored], life[~scored])
        return f"{reader.score(points[scored], life[scored]):.3f}"

    rows, views = [["the sensors themselves", r2(StandardScaler().fit_transform(sensors)), "", ""]], []
    for name, settings in {
        "default": {},
        "smooth=False": {"smooth": False},
        'scope="frame"': {"scope": "frame"},
    }.items():
        run = runner.run(engines, sensors, engine, cycle, settings, limit=args.limit)
        Y, steps, found = run.value
        rows.append([name, r2(Y), relative_step(steps.map_step, Y), f"{run.seconds:.2f}"])
        if not settings:
            stages = pd.Series(life).groupby(found).agg(["size", "mean"]).round()
            print("Readings and mean remaining life by state:", stages.to_numpy(int).tolist())
            few = engine <= 8
            paths = {"ids": engine[few], "times": cycle[few], "states": found[few]}
            views = [
                plot.View(Y, life, color_name="remaining life", title="100 engines"),
                plot.View(Y[few], reference=Y, title="The paths of eight", **paths),
            ]
    plot.save(report.output_path("dynamic/turbofan.png"), *views)

    new = engine > engine[-9500]
    run = runner.run(later_readings, sensors, engine, cycle, new, limit=args.limit)
    old, placed, steps = run.value
    figures = r2(np.concatenate([old, placed]), new), relative_step(steps.map_step, old), f"{run.seconds:.2f}"
    rows.append([f"{new.sum():,} readings of further engines, by update", *figures])
    report.print_table(["turbofan", "R² of life", "mean step / radius", "seconds"], rows)


def machines(n_units: int, n_readings: int, distance: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """(readings, units, 8) in noise of unit variance, and the true states, which last 80 readings on average.

    The five states lie at random, `distance` apart on average. The noise of a reading is 2.8 long.
    """
    from scipy.spatial.distance import pdist

    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(5, 8))
    hops = (rng.random((n_readings, n_units)) < 1 / 80) * rng.integers(1, 5, (n_readings, n_units))
    truth = (rng.integers(5, size=n_units) + hops.cumsum(axis=0)) % 5
    return centres[truth] * distance / pdist(centres).mean() + rng.normal(size=(*truth.shape, 8)), truth


def markov_states(frames: np.ndarray) -> np.ndarray:
    """By the likeliest of five Gaussian hidden Markov models, which are told the number of states."""
    from hmmlearn.hmm import GaussianHMM

    n_readings, n_units, width = frames.shape
    paths, lengths = frames.swapaxes(0, 1).reshape(-1, width), [n_readings] * n_units
    models = [GaussianHMM(5, n_iter=100, random_state=seed).fit(paths, lengths) for seed in range(5)]
    best = max(models, key=lambda model: model.score(paths, lengths))
    return best.predict(paths, lengths).reshape(n_units, n_readings).T


def regions(Y: np.ndarray, old: np.ndarray, old_truth: np.ndarray) -> np.ndarray:
    """For each point, the state whose points it lies among."""
    from sklearn.neighbors import KNeighborsClassifier

    region = KNeighborsClassifier(300).fit(old.reshape(-1, 2), old_truth.ravel())
    return region.predict(Y.reshape(-1, 2)).reshape(Y.shape[:2])


def ideal_filter(frames: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The likeliest state given the past, to one who knows the centres, noise and rate of switches."""
    centres = np.array([frames[truth == state].mean(axis=0) for state in range(5)])
    belief, likeliest = np.full((frames.shape[1], 5), 0.2), []
    for frame in frames:
        belief = belief * 79 / 80 + (1 - belief) / 320
        belief *= np.exp(-np.square(frame[:, None] - centres).sum(axis=2) / 2)
        belief /= belief.sum(axis=1, keepdims=True)
        likeliest.append(belief.argmax(axis=1))
    return np.array(likeliest)


def jumps(shown: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """The share of switches shown by their third reading, and the false moves in 1,000 readings."""
    first, second, third = (truth[lag : len(truth) - 3 + lag] for lag in (1, 2, 3))
    in_time = (shown == truth)[3:][(first != truth[:-3]) & (first == second) & (first == third)]
    is_false = (shown[1:] != shown[:-1]) & (shown[1:] != truth[1:]) & (shown[1:] != truth[:-1])
    return in_time.mean(), 1000 * is_false.mean()


def states(args: argparse.Namespace) -> None:
    from sklearn.metrics import adjusted_rand_score

    from embedkit import DynamicTSNE, plot

    rows = []
    for distance in (3, 4, 6):
        scores = []
        for seed in range(100, 105):
            frames, truth = machines(10, 1200, distance, seed)
            model, (old, new) = DynamicTSNE().fit(frames[:600]), np.split(truth, 2)
            Y, found, count = model.embedding_, model.states_, model.n_states_
            peer = markov_states(frames[:600]) if args.peers else None
            later = model.update(frames[600:])
            pairs = (old, found), (old, peer), (new, model.states_)
            agreement = [
                np.nan if guess is None else adjusted_rand_score(true.ravel(), guess.ravel())
                for true, guess in pairs
            ]
            online = *jumps(regions(later, Y, old), new), *jumps(ideal_filter(frames, truth)[600:], new)
            scores.append([count, *agreement, jumps(regions(Y, Y, old), old)[0], *online])
        if distance == 4:
            plot.save(report.output_path("dynamic/states.png"), plot.View(Y, states=found))
        counts, *others = np.transpose(scores)
        figures = [f"{column.mean():.4f} ({column.min():.3f})" for column in others]
        rows.append([distance, " ".join(f"{count:.0f}" for count in counts), *figures])
    header = [
        "distance",
        "states found",
        "ARI",
        "ARI, HMM",
        "ARI, update",
        "jumps shown",
        "jumps shown, update",
        "false moves, update",
        "jumps shown, ideal",
        "false moves, ideal",
    ]
    report.print_table(header, rows)


def tep(args: argparse.Namespace) -> None:
    from embedkit import DynamicTSNE, plot

    data = np.load(args.data / "tep.npz")
    faults = [1, 2, 4, 5, 6, 7]
    names = ["normal", *(f"fault {number}" for number in faults)]
    frames = np.stack([data["normal"], *data["faults"][np.array(faults) - 1]], axis=1)

    def departures(states: np.ndarray, normal: int) -> list[str]:
        return [str(np.argmax(away)) if away.any() else "never" for away in (states != normal).T]

    # By the normal run: the largest fault would otherwise set the scales, and hide the others on the map.
    frames = (frames - data["train"].mean(axis=0)) / data["train"].std(axis=0)
    model = DynamicTSNE().fit(frames, ids=names)
    view = plot.View(model.embedding_, names, color_name="run", ids=names, states=model.states_)
    plot.save(report.output_path("dynamic/tep.png"), view)
    report.print_table(
        ["leaves the normal state at", *names], [["one fit", *departures(model.states_, model.states_[0, 0])]]
    )

    model = DynamicTSNE(scale=True).fit(
        np.concatenate([data["train"], data["normal"]]), ids=np.repeat([-1, 0], [500, 960])
    )
    model.update(data["faults"].swapaxes(0, 1), ids=np.arange(1, 22))
    report.print_table(["fault", *map(str, range(1, 22))], [["by update", *departures(model.states_, 0)]])


def other_data(args: argparse.Namespace) -> None:
    from sklearn.datasets import load_digits
    from sklearn.metrics import adjusted_rand_score

    from embedkit import DynamicTSNE, plot

    def scores(X: np.ndarray, truth: np.ndarray, picture: str | None = None) -> tuple[float, int]:
        model = DynamicTSNE(scale=True).fit(X)
        if picture:
            plot.save(report.output_path(picture), plot.View(model.embedding_, states=model.states_))
        return adjusted_rand_score(truth.ravel(), model.states_.ravel()), model.n_states_

    # Each reading is a random image of the digit that its machine's state stands for.
    (pixels, digit), truth = load_digits(return_X_y=True), machines(10, 600, 1, 100)[1]
    rng, frames = np.random.default_rng(0), np.empty((*truth.shape, pixels.shape[1]))
    for state in range(5):
        frames[truth == state] = rng.choice(pixels[digit == 2 * state + 1], np.sum(truth == state))
    agreement, count = scores(frames, truth, "dynamic/digits.png")
    rows = [["machines that show five digits", f"{agreement:.3f}", count]]
    agreement, count = np.mean([scores(*run) for run in skab(args.data)[1]], axis=0)
    rows.append(["SKAB, 34 runs one by one, against their fault", f"{agreement:.3f}", f"{count:.1f}"])
    report.print_table(["", "ARI", "states found"], rows)

    frames, rows = np.load(args.data / "cartolastd.npz")["frames"], []
    units = np.random.default_rng(0).permutation(frames.shape[1])
    for scope in ("frame", "pooled"):
        model = DynamicTSNE(scope=scope).fit(frames[:, units[:500]])
        model.update(frames[:, units[500:]], ids=np.arange(500, len(units)))
        rows.append([scope, f"{np.mean(model.novelty_ > 0.99):.1%}"])
    report.print_table(["cartolastd", "readings of held-out units flagged"], rows)


def one_sensor(n_readings: int, n_later: int = 0) -> Callable[[], Any]:
    """A fit, or an update with the last `n_later` readings."""
    from embedkit import DynamicTSNE

    X = machines(1, n_readings, 4, 100)[0][:, 0].astype(np.float32)
    DynamicTSNE().fit(X[:15_000]).update(X[:100])
    if n_later:
        model = DynamicTSNE().fit(X[:-n_later])
        return lambda: model.update(X[-n_later:])
    model = DynamicTSNE()
    return lambda: (model.fit_transform(X), model.states_)


def million(args: argparse.Namespace) -> None:
    from sklearn.metrics import adjusted_rand_score

    rows = []
    for n_readings in args.readings:
        run, truth = (
            runner.run(one_sensor, n_readings, limit=args.limit),
            machines(1, n_readings, 4, 100)[1][:, 0],
        )
        Y, found = run.value
        figures = f"{run.seconds:.1f}", f"{run.peak_mb:.0f}", f"{adjusted_rand_score(truth, found):.3f}"
        rows.append([f"fit of {n_readings:,}", *figures])
        report.draw({f"{n_readings:,} readings": Y}, truth, f"dynamic/sensor {n_readings}.png")
    run = runner.run(one_sensor, args.readings[0], 9500, limit=args.limit)
    rows.append([f"update with the last 9,500 of {args.readings[0]:,}", f"{run.seconds:.2f}", "", ""])
    report.print_table(["one sensor", "seconds", "peak MB", "ARI"], rows)


def scaling(args: argparse.Namespace) -> None:
    rows = []
    for n_frames in args.frames:
        run = runner.run(drifting_fleet, n_frames, args.units, limit=args.limit)
        figures = (
            f"{run.seconds:.1f}",
            f"{run.seconds / n_frames:.3f}",
            f"{run.cpu_seconds:.1f}",
            f"{run.peak_mb:.0f}",
        )
        rows.append([n_frames, run.failure, "", "", ""] if run.failure else [n_frames, *figures])
        if not run.failure:
            maps = {f"frame {t}": run.value[t] for t in (0, n_frames // 2, n_frames - 1)}
            report.draw(maps, np.arange(args.units) % 20, "dynamic/scaling.png")
    report.print_table([f"frames of {args.units:,}", "seconds", "per frame", "CPU seconds", "peak MB"], rows)


PARTS = {
    part.__name__: part
    for part in (published, gaussians, turbofan, states, tep, other_data, million, scaling)
}

if __name__ == "__main__":
    options = report.parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options.add_argument(
        "--no-peers", dest="peers", action="store_false", help="leave out AlignedUMAP and the HMM"
    )
    options.add_argument(
        "--readings", nargs="+", type=int, default=[20_000, 100_000, 1_000_000], help="for million"
    )
    options.add_argument("--frames", nargs="+", type=int, default=[10, 30, 100], help="for scaling")
    options.add_argument("--units", type=int, default=10_000, help="for scaling")
    args = options.parse_args()
    if args.data is None and {"published", "turbofan", "tep", "other_data"} & set(args.parts):
        options.error("published, turbofan, tep and other_data need --data")
    for part in args.parts:
        PARTS[part](args)
        print()
