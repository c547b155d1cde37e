"""Dynamic t-SNE, with one set of defaults for all data.

published   preservation and movement correlation on cartolastd and sorts (needs --data)
gaussians   Rauber's shrinking Gaussians, beside independent maps and AlignedUMAP
turbofan    engines from health to failure, pooled (needs --data)
scaling     frames of 10,000 units: time and memory against the number of frames
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
from harness import report, runner, scoring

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


def engines(sensors: np.ndarray, engine: np.ndarray, cycle: np.ndarray, stability: Any) -> Callable[[], Any]:
    from embedkit import DynamicTSNE

    model = DynamicTSNE(scope="pooled", scale=True, stability=stability)

    def fit() -> tuple[np.ndarray, np.ndarray]:
        return model.fit_transform(sensors, ids=engine, times=cycle), model.steps_.map_step

    fit()
    return fit


def turbofan(args: argparse.Namespace) -> None:
    import pandas as pd
    from sklearn.model_selection import GroupKFold, cross_val_score
    from sklearn.neighbors import KNeighborsRegressor
    from sklearn.preprocessing import StandardScaler

    from embedkit import DynamicTSNE

    table = pd.read_csv(args.data / "turbofan.csv")
    sensors, engine, cycle = (
        part.to_numpy() for part in (table.filter(like="sensor"), table.engine, table.cycle)
    )
    life = (table.groupby("engine").cycle.transform("max") - table.cycle).clip(upper=125).to_numpy(float)

    def held_out_r2(points: np.ndarray) -> str:
        scores = cross_val_score(KNeighborsRegressor(30), points, life, groups=engine, cv=GroupKFold(5))
        return f"{scores.mean():.3f}"

    scaled = StandardScaler().fit_transform(sensors)
    truth = scoring.input_neighbors(scaled, 10)
    rows, maps = [["the sensors themselves", held_out_r2(scaled), "", "", "", "", ""]], {}
    for name, stability in {"default": "auto", "stability=0": 0}.items():
        run = runner.run(engines, sensors, engine, cycle, stability, limit=args.limit)
        Y, steps = run.value
        step, recall = np.nanmean(steps), scoring.overlap(truth, scoring.map_neighbors(Y, 10))
        # The mean includes hops to and from the island, which are real and which no link holds back.
        relative = np.array([step, np.nanmedian(steps)]) / np.sqrt(Y.var(axis=0).sum())
        shares = [f"{share:.3f}" for share in (*relative, recall)]
        rows.append([name, held_out_r2(Y), f"{step:.2f}", *shares, f"{run.seconds:.2f}"])
        maps[name] = Y

    # Stricter: the held-out engines have no part in the map, and arrive by update.
    old, new = engine <= 80, engine > 80
    model = DynamicTSNE(scope="pooled", scale=True).fit(sensors[old], ids=engine[old], times=cycle[old])
    placed = model.update(sensors[new], ids=engine[new], time=cycle[new])
    score = KNeighborsRegressor(30).fit(model.embedding_, life[old]).score(placed, life[new])
    rows.append(
        ["20 engines by update", f"{score:.3f}", f"{np.nanmean(model.steps_.map_step):.2f}", "", "", "", ""]
    )
    steps = ["mean step", "mean step / radius", "median step / radius"]
    report.print_table(["turbofan", "R² of life", *steps, "recall@10", "seconds"], rows)
    draw_engines(maps, life, engine)


def draw_engines(maps: dict[str, np.ndarray], life: np.ndarray, engine: np.ndarray) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9.6, 4.4), layout="constrained")
    for axes, (title, Y) in zip(figure.subplots(1, len(maps)), maps.items(), strict=True):
        dots = axes.scatter(*Y.T, c=life, s=2, linewidths=0)
        path = Y[engine == 1]
        axes.plot(*path.T, color="red", linewidth=0.5)
        axes.plot(*path[-1], "kX", markersize=9)
        axes.set(title=f"{title}: engine 1 up to its failure", xticks=[], yticks=[], aspect="equal")
    figure.colorbar(dots, label="remaining life (cycles, capped)")
    figure.savefig(report.output_path("dynamic/turbofan.png"), dpi=90)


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


PARTS = {part.__name__: part for part in (published, gaussians, turbofan, scaling)}

if __name__ == "__main__":
    options = report.parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options.add_argument("--no-peers", dest="peers", action="store_false", help="leave out AlignedUMAP")
    options.add_argument("--frames", nargs="+", type=int, default=[10, 30, 100], help="for scaling")
    options.add_argument("--units", type=int, default=10_000, help="for scaling")
    args = options.parse_args()
    if args.data is None and {"published", "turbofan"} & set(args.parts):
        options.error("published and turbofan need --data, with cartolastd.npz, sorts.npz and turbofan.csv")
    for part in args.parts:
        PARTS[part](args)
        print()
