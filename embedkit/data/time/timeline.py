"""Who was read when: the frames, units and links of a set of rows."""

import numbers
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from embedkit.data.time.times import Interval, Times, as_column, elapsed
from embedkit.data.types import MatrixLike, VectorLike


@dataclass(frozen=True)
class Timeline:
    """Each row's unit and frame, as indices into `unit_ids` and the rising `frame_times`."""

    unit: np.ndarray
    frame: np.ndarray
    unit_ids: np.ndarray
    frame_times: Times

    @classmethod
    def of(
        cls, n_rows: int, ids: VectorLike = None, times: VectorLike = None, *, repeats: bool = False
    ) -> "Timeline":
        """Without `ids` all rows are one unit's; without `times` each unit's rows count 0, 1, 2, ...

        With `repeats`, a unit may have several rows at one time.
        """
        if isinstance(ids, str) and n_rows > 1:
            raise ValueError(f"ids needs one entry per row, such as table[{ids!r}], not the text {ids!r}.")
        labels = np.zeros(n_rows, np.int64) if ids is None else parse_ids(ids)
        _check_length("ids", len(labels), n_rows)
        unit_ids, unit = np.unique(labels, return_inverse=True)
        times = Times.parse(count_within(unit) if times is None else times)
        _check_length("times", len(times.values), n_rows)
        distinct, frame = np.unique(times.values, return_inverse=True)
        timeline = cls(unit, frame, unit_ids, Times(distinct, times.kind))
        if not repeats:
            timeline._refuse_repeats(named=ids is not None)
        return timeline

    def __getitem__(self, rows: np.ndarray) -> "Timeline":
        """The timeline of some of the rows."""
        units, unit = np.unique(self.unit[rows], return_inverse=True)
        frames, frame = np.unique(self.frame[rows], return_inverse=True)
        return Timeline(unit, frame, self.unit_ids[units], self.frame_times[frames])

    @property
    def ids(self) -> np.ndarray:
        """Each row's id."""
        return np.asarray(self.unit_ids[self.unit])

    @property
    def n_frames(self) -> int:
        return len(self.frame_times.values)

    @property
    def times(self) -> Times:
        """Each row's time."""
        return self.frame_times[self.frame]

    @cached_property
    def frame_sizes(self) -> np.ndarray:
        return np.bincount(self.frame, minlength=self.n_frames)

    @cached_property
    def path_order(self) -> np.ndarray:
        """The rows unit by unit, each unit's in order of time."""
        return np.argsort(self.unit * self.n_frames + self.frame, kind="stable")

    @cached_property
    def path_ends(self) -> tuple[np.ndarray, np.ndarray]:
        """Where in `path_order` each unit's first and last rows are."""
        sizes = np.bincount(self.unit)
        return sizes.cumsum() - sizes, sizes.cumsum() - 1

    @property
    def gaps(self) -> np.ndarray:
        """For each row, the time since its unit's reading before, or NaN."""
        times = self.times.values
        return np.where(self.previous < 0, np.nan, elapsed(times, times[self.previous]))

    @cached_property
    def previous(self) -> np.ndarray:
        """For each row, the row of its unit's reading before, or -1."""
        earlier, later = self.path_order[:-1], self.path_order[1:]
        previous = np.full(len(self.unit), -1)
        previous[later] = np.where(self.unit[earlier] == self.unit[later], earlier, -1)
        return previous

    def points(self, interval: Interval | None = None) -> tuple["Timeline", np.ndarray]:
        """A timeline with one entry per unit and bin, sorted by frame and unit, and each row's entry."""
        return self.in_bins(self.frame_times if interval is None else self.frame_times.floor(interval))

    def in_bins(self, bins: Times) -> tuple["Timeline", np.ndarray]:
        """As `points`, given each frame's bin."""
        distinct, bin_of_frame = np.unique(bins.values, return_inverse=True)
        n_units = len(self.unit_ids) or 1
        keys, point_of_row = np.unique(bin_of_frame[self.frame] * n_units + self.unit, return_inverse=True)
        frame, unit = np.divmod(keys, n_units)
        return Timeline(unit, frame, self.unit_ids, Times(distinct, bins.kind)), point_of_row

    def _refuse_repeats(self, named: bool) -> None:
        repeats = np.flatnonzero((self.previous >= 0) & (self.frame[self.previous] == self.frame))
        if not repeats.size:
            return
        row = repeats[0]
        rows, time = f"Rows {self.previous[row]} and {row}", self.frame_times.describe(self.frame[row])
        if named:
            unit_id = self.unit_ids[self.unit[row]].item()
            raise ValueError(f"{rows} repeat id {unit_id!r} at time {time}; a unit has one reading per time.")
        raise ValueError(f"{rows} repeat time {time}; pass ids to say which unit each row belongs to.")


def parse_ids(ids: VectorLike) -> np.ndarray:
    """Ids as numbers if all are numbers, otherwise as text. Text is never read as a number."""
    labels = as_column(ids, "ids")
    if labels.dtype.kind == "O":
        items = labels.tolist()
        # The last two are pandas' missing values, which cannot be compared.
        blank = {type(None).__name__, "NAType", "NaTType"}
        _refuse_missing(np.array([type(item).__name__ in blank or item != item for item in items]))
        if all(issubclass(kind, numbers.Real) for kind in set(map(type, items))):
            labels = np.array(items)
    if labels.dtype.kind == "f":
        _refuse_missing(~np.isfinite(labels))
        whole = np.all((labels == np.round(labels)) & (np.abs(labels) < 2.0**63))
        return labels.astype(np.int64) if whole else labels
    if labels.dtype.kind in "iu":
        return labels
    if labels.dtype.kind != "U":
        labels = np.array([item.decode() if isinstance(item, bytes) else str(item) for item in labels], str)
    _refuse_missing(labels == "")
    return labels


def id_keys(ids: np.ndarray) -> list[str]:
    """Ids as text, so that a unit read from a file as "7" is found again as 7, though never as "007"."""
    return [str(int(key) if isinstance(key, float) and key.is_integer() else key) for key in ids.tolist()]


def split_frames(data: MatrixLike) -> list[MatrixLike] | None:
    """The frames of a stack or a list of frames; None for a single table of rows."""
    if isinstance(data, list | tuple):
        return list(data) if len(data) and np.ndim(data[0]) == 2 else None
    return list(data) if getattr(data, "ndim", None) == 3 else None


def timeline_of_frames(sizes: list[int], ids: VectorLike = None, times: VectorLike = None) -> Timeline:
    """The timeline of frames laid end to end.

    `ids` is one sequence for all frames or one sequence per frame; `times` has one entry per frame.
    """
    if ids is None:
        if len(set(sizes) - {0}) > 1:
            raise ValueError(
                f"The frames have from {min(sizes)} to {max(sizes)} rows, so rows cannot be matched "
                "by position; pass ids, one sequence per frame."
            )
        columns = [np.arange(size) for size in sizes]
    elif len(ids) and np.ndim(next(iter(ids))) == 1:
        _check_length("ids", len(ids), len(sizes), "frames")
        columns = [parse_ids(frame_ids) for frame_ids in ids]
    else:
        columns = [parse_ids(ids)] * len(sizes)
    for index, (column, size) in enumerate(zip(columns, sizes, strict=True)):
        _check_length("ids", len(column), size, f"rows in frame {index}")
    frame_times = Times.parse(np.arange(len(sizes)) if times is None else times)
    _check_length("times", len(frame_times.values), len(sizes), "frames")
    row_times = frame_times[np.repeat(np.arange(len(sizes)), sizes)]
    return Timeline.of(sum(sizes), np.concatenate(columns), row_times)


def count_within(unit: np.ndarray) -> np.ndarray:
    """For each row, how many earlier rows have the same unit."""
    order = np.argsort(unit, kind="stable")
    counts = np.empty_like(unit)
    counts[order] = np.arange(len(unit)) - np.searchsorted(unit[order], unit[order])
    return counts


def _refuse_missing(missing: np.ndarray) -> None:
    if missing.any():
        raise ValueError(f"The id of row {missing.argmax()} is missing; every row needs an id.")


def _check_length(name: str, length: int, expected: int, things: str = "rows") -> None:
    if length != expected:
        raise ValueError(f"{name} has {length} entries for {expected} {things}.")
