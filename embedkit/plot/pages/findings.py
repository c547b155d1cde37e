"""The lists that a page's table opens on: the new groups, the novel rows, and who moved when."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from embedkit.data.time.timeline import Timeline
from embedkit.plot.columns import as_series, named_columns
from embedkit.plot.scenes.scene import Scene

_CHANGE_PLACE = ("row", "unit", "time")  # the page has these already, as the user wrote them


class Finding(NamedTuple):
    """A list with an entry for each of `rows`. Its `columns` hold a value per entry."""

    name: str
    summary: str
    rows: np.ndarray
    columns: dict[str, pd.Series]
    leading: tuple[str, ...] = ()  # the rows' own columns that matter most here
    selects: str | None = None  # each entry stands for all rows that share its value in this column
    of_units: bool = False  # an entry tells of its row's unit


def findings_of(scene: Scene) -> list[Finding]:
    """In order of importance. A page opens on the first that has entries."""
    found = []
    if scene.group is not None and (scene.group >= 0).any():
        found.append(_new_groups(scene, scene.group))
    if scene.novelty is not None:
        found.append(_novel_rows(scene, scene.novelty))
    if scene.timeline is not None and scene.view.changes is not False:
        found.append(_changes(scene, scene.timeline))
    return found


def _new_groups(scene: Scene, group: np.ndarray) -> Finding:
    grouped = np.flatnonzero(group >= 0)
    numbers, first, sizes = np.unique(group[grouped], return_index=True, return_counts=True)
    columns = {"group": pd.Series(numbers), "rows": pd.Series(sizes)}
    if scene.score is not None:
        scores = pd.Series(scene.score[grouped]).groupby(group[grouped])
        columns["median score"] = scores.median().reset_index(drop=True)
    summary = f"{len(grouped):,} of {len(group):,} rows form {counted(len(numbers), 'new group')}."
    return Finding("New groups", summary, grouped[first], columns, selects="group")


def _novel_rows(scene: Scene, novelty: np.ndarray) -> Finding:
    rows = np.flatnonzero(scene.novel)
    rows = rows[np.argsort(-(novelty if scene.score is None else scene.score)[rows], kind="stable")]
    n, chance = int(np.isfinite(novelty).sum()), 1 - scene.view.novel_above
    summary = f"Novel: {len(rows):,} of {counted(n, 'row')} ({len(rows) / max(n, 1):.1%})."
    if 0 < chance < 1:
        summary += f" If all were ordinary, about {chance * n:,.0f} would be."
    return Finding("Novel", summary, rows, {}, leading=("score", "cause", "novelty", "group"))


def _changes(scene: Scene, timeline: Timeline) -> Finding:
    if scene.view.changes is not None:
        rows, columns = _given_changes(scene)
    elif scene.states is not None and scene.state_coloring is not None:
        codes, later = scene.per_point(scene.state_coloring.codes), np.flatnonzero(timeline.previous >= 0)
        rows = later[codes[later] != codes[timeline.previous[later]]]
        rows = rows[np.argsort(timeline.frame[rows], kind="stable")]
        sides = {"before": timeline.previous[rows], "after": rows}
        columns = {side: scene.states.iloc[at % len(scene.states)] for side, at in sides.items()}
    else:
        return _longest_steps(scene, timeline)
    moved, n_units = len(np.unique(timeline.unit[rows])), len(timeline.unit_ids)
    summary = f"{moved:,} of {n_units:,} units changed. Click an entry to follow its unit."
    if n_units == 1:
        summary = f"{counted(len(rows), 'change')}. Click an entry to go to its time."
    return Finding("Changes", summary if moved else "No unit changed.", rows, columns, of_units=True)


def _given_changes(scene: Scene) -> tuple[np.ndarray, dict[str, pd.Series]]:
    table = {name: as_series("changes", values) for name, values in named_columns(scene.view.changes).items()}
    if "row" not in table or not table["row"].isin(range(len(scene.points))).all():
        raise ValueError(f"changes needs a column 'row' of positions from 0 to {len(scene.points) - 1}.")
    if len(set(map(len, table.values()))) > 1:
        raise ValueError("The columns of changes differ in length.")
    columns = {name: column for name, column in table.items() if name not in _CHANGE_PLACE}
    return table["row"].to_numpy(np.int64), columns


def _longest_steps(scene: Scene, timeline: Timeline) -> Finding:
    steps = np.linalg.norm(scene.points - scene.points[timeline.previous], axis=1)
    moves = np.flatnonzero((timeline.previous >= 0) & (steps > 0))
    moves = moves[np.argsort(-steps[moves], kind="stable")]
    rows = moves[np.sort(np.unique(timeline.unit[moves], return_index=True)[1])]
    summary = "Each unit's longest step on the map. Click an entry to follow its unit."
    columns = {"step": pd.Series(steps[rows])}
    return Finding("Changes", summary if len(rows) else "No unit moved.", rows, columns, of_units=True)


def counted(n: int, thing: str) -> str:
    return f"{n:,} {thing}{'' if n == 1 else 's'}"
