"""`Monitor` on faults that are known, with default settings, for a frozen map and for a network.

TEP and SKAB were in view when the defaults were chosen. The turbofan engines were not.
"""

import numpy as np
import pandas as pd
from harness import report, sensors

from embedkit import TSNE, Monitor, ParametricTSNE

MODELS = {"frozen map": TSNE, "network": ParametricTSNE}
HEALTHY_CYCLES = 60
SHOWN_FAULT = 4
# Downs and Vogel's names for the columns that the picture shows.
TEP_NAMES = {8: "reactor temperature", 50: "reactor cooling water flow"}


def judged(model, X):
    """Each row's flag alone, and the monitor's report."""
    result = Monitor(model).update(X)
    return result.novelty > 0.99, result


def on_tep(model, runs):
    onset = sensors.TEP_ONSET
    normal, faults = judged(model, runs["normal"]), [judged(model, run) for run in runs["faults"]]
    causes = [
        cause in columns
        for fault, columns in sensors.TEP_CAUSES.items()
        for cause in faults[fault - 1][1].cause[onset : onset + 20]
        if cause is not None
    ]
    alone = normal[0].mean(), np.mean([flags[onset:] for flags, _ in faults])
    monitored = normal[1].alarm.mean(), np.mean([result.alarm[onset:] for _, result in faults])
    print(f"TEP: a right cause in {np.mean(causes):.0%} of the {len(causes)} alarms among 100 first rows")
    return [f"{false:.1%} / {found:.1%}" for false, found in (alone, monitored)]


def on_skab(estimator, healthy, runs):
    half, n = len(healthy) // 2, sensors.SKAB_FITTED_ROWS
    flags, result = judged(estimator().fit(healthy[:half]), healthy[half:])
    results = [judged(estimator().fit(X[:n]), X[n:]) for X, _ in runs]
    is_fault = np.concatenate([labels[n:] for _, labels in runs])

    def f1_and_false(parts):
        found = np.concatenate(parts)
        f1 = 2 * (found & is_fault).sum() / (found.sum() + is_fault.sum())
        return f"{f1:.3f} / {found[~is_fault].mean():.1%}"

    faults = f1_and_false([flags for flags, _ in results]), f1_and_false([r.alarm for _, r in results])
    return [f"{flags.mean():.1%}", f"{result.alarm.mean():.1%}"], faults


def on_turbofan(estimator, table):
    """Fit the early life of the even engines, and follow the odd ones until they fail."""
    columns = [name for name in table if name.startswith("sensor")]
    early = table[(table.engine % 2 == 0) & (table.cycle <= HEALTHY_CYCLES)]
    odd = table[table.engine % 2 == 1]
    model = estimator().fit(early[columns], groups=early.engine)
    result = Monitor(model).update(odd[columns], odd.engine, odd.cycle)
    cells = []
    for flags in (result.novelty > 0.99, result.alarm):
        # The warning is the unbroken alarm that leads up to the failure.
        warning = pd.Series(flags[::-1]).groupby(odd.engine.to_numpy()[::-1]).agg(lambda f: f.cummin().sum())
        false = flags[odd.cycle <= HEALTHY_CYCLES].mean()
        cells.append(f"{false:.1%} / {(warning > 0).sum()} of {len(warning)} / {warning.median():.0f}")
    return cells


def small_shifts():
    rng, rows = np.random.default_rng(0), []
    model = TSNE().fit(rng.normal(size=(2000, 10)))
    ids, is_later = np.repeat(np.arange(100), 500), np.tile(np.arange(500) >= 300, 100)
    for size in (0, 1, 1.5, 2, 3):
        X = rng.normal(size=(len(ids), 10))
        X[is_later, 0] += size
        result = Monitor(model).update(X, ids)
        alarms = result.alarm[is_later].reshape(100, -1)
        found = alarms.any(axis=1)
        delay = f"{np.median(alarms[found].argmax(axis=1)):.0f}" if size else ""
        rows.append(
            [
                size,
                f"{np.mean(result.novelty[is_later] > 0.99):.1%}",
                f"{alarms.mean():.1%}",
                found.sum(),
                delay,
            ]
        )
    report.print_table(
        ["Shift, σ", "Flagged alone", "In alarm", "Units alarmed, of 100", "Median delay"], rows
    )


def draw_fault(model, run):
    from matplotlib.figure import Figure

    monitor = Monitor(model)
    result = monitor.update(run)
    print(*monitor.events, sep="\n")
    hours = np.arange(len(run)) / 20
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    panels = figure.subplot_mosaic([["map", 8], ["map", 50], ["map", "score"]], width_ratios=[1, 1.7])
    panels["map"].scatter(*model.embedding_.T, s=8, c="#d0d0d0", linewidths=0)
    panels["map"].scatter(*result.embedding.T, s=5, c=np.where(result.alarm, "C3", "C0"), linewidths=0)
    panels["map"].set(xticks=[], yticks=[], aspect="equal", title="ordinary (blue) and in alarm (red)")
    for column, name in TEP_NAMES.items():
        panels[column].plot(hours, run[:, column], c="#555555", linewidth=0.6)
        panels[column].set(title=name, xticklabels=[])
    panels["score"].plot(hours, result.alarm_score, linewidth=0.8)
    panels["score"].plot(hours, np.where(result.alarm, result.alarm_score, np.nan), c="C3", linewidth=0.8)
    panels["score"].axhline(1, c="black", linestyle=":", linewidth=0.8)
    panels["score"].set(title="alarm score", xlabel="hours")
    figure.savefig(report.output_path("monitor-tep.png"), dpi=90)


def main():
    data = report.parser(__doc__).parse_args().data
    runs, skab, engines = sensors.tep(data), sensors.skab(data), pd.read_csv(data / "turbofan.csv")
    rows = []
    for name, estimator in MODELS.items():
        model = estimator().fit(runs["train"])
        columns = on_tep(model, runs), *on_skab(estimator, *skab), on_turbofan(estimator, engines)
        rows += [
            [f"{name}, {how}", *cells]
            for how, *cells in zip(("rows alone", "Monitor"), *columns, strict=True)
        ]
        if estimator is ParametricTSNE:
            draw_fault(model, runs["faults"][SHOWN_FAULT - 1])
    header = ["", "TEP, false / detected", "SKAB healthy, false", "SKAB faults, F1 / false"]
    report.print_table([*header, "Turbofan, false / warned / cycles ahead"], rows)
    small_shifts()


if __name__ == "__main__":
    main()
