"""Raw signals, such as vibration, as one reading for each window of samples."""

from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from embedkit.core.arguments import check_integer
from embedkit.core.modelfile.codec import storable
from embedkit.data.matrices import BLOCK_ELEMENTS, dense
from embedkit.data.preprocessing import InputSpace
from embedkit.data.time.timeline import Timeline, id_keys
from embedkit.data.types import Matrix, MatrixLike, VectorLike

_SHORTEST = 4
_BANDS = 8


@storable("window_buffer")
@dataclass
class WindowBuffer:
    """Cuts each unit's samples into windows, and keeps those that are still needed for the next.

    For each column, a window has its level (the mean), its spread (the standard deviation), and its
    root-mean-square amplitude in up to eight bands of frequency. All are in the column's own unit.

    Examples
    --------
    >>> import numpy as np
    >>> buffer = WindowBuffer.of(8, 4, n_columns=1)
    >>> features, rows = buffer.push(np.ones((13, 1)))
    >>> rows.tolist(), buffer.names[:2]
    ([7, 11], ('0 level', '0 spread'))
    """

    window: int
    step: int
    samples: InputSpace  # the raw columns
    tails: dict[str, np.ndarray] = field(default_factory=dict)  # by id: fewer samples than a window
    last_times: dict[str, float] = field(default_factory=dict)

    def check_stored(self) -> None:
        self.of(self.window, self.step, self.samples.n_features)
        if any(tail.shape[1:] != (self.samples.n_features,) for tail in self.tails.values()):
            raise ValueError("the kept samples do not match their columns")

    @classmethod
    def of(
        cls, window: int, step: int | None, n_columns: int, columns: tuple[str, ...] | None = None
    ) -> "WindowBuffer":
        window = check_integer("window", window, low=_SHORTEST)
        step = window if step is None else check_integer("step", step)
        if step > window:
            raise ValueError(f"step must be at most the window, {window}, or samples are lost; got {step}.")
        return cls(window, step, InputSpace(n_columns, columns))

    @property
    def names(self) -> tuple[str, ...]:
        """Of a window's features. Frequencies are in cycles per sample."""
        edges = (self._edges - 0.5).clip(max=self.window / 2) / self.window
        kinds = ["level", "spread", *(f"band {low:.3g}-{high:.3g}" for low, high in pairwise(edges))]
        columns = self.samples.columns or range(self.samples.n_features)
        return tuple(f"{column} {kind}" for column in columns for kind in kinds)

    def emptied(self) -> "WindowBuffer":
        return replace(self, tails={}, last_times={})

    def copy(self) -> "WindowBuffer":
        return replace(self, tails=dict(self.tails), last_times=dict(self.last_times))

    def push(
        self, X: MatrixLike, ids: VectorLike = None, times: VectorLike = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take in further samples. The windows do not depend on how the samples are batched.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_columns)
            The samples. A missing one counts as its window's mean.
        ids : array-like of shape (n_samples,), default=None
            Each sample's unit.
        times : array-like of shape (n_samples,), default=None
            Needed only if a unit's samples are not in order of time.

        Returns
        -------
        features : ndarray of shape (n_windows, len(names))
            A row for each window that was completed.
        rows : ndarray of shape (n_windows,)
            The position in X of each window's last sample, rising.
        """
        values = self.samples.check(X, finite=False)
        return self.push_checked(values, Timeline.of(values.shape[0], ids, times, repeats=True))

    def push_checked(self, values: Matrix, timeline: Timeline) -> tuple[np.ndarray, np.ndarray]:
        """As `push`, with each unit's samples in the order of `timeline`."""
        features, rows = [np.empty((0, len(self.names)))], [np.empty(0, np.int64)]
        for key, first, last in zip(id_keys(timeline.unit_ids), *timeline.path_ends, strict=True):
            path = timeline.path_order[first : last + 1]
            tail = self.tails.get(key, np.empty((0, values.shape[1])))
            samples = np.concatenate([tail, dense(values[path])])
            starts = np.arange(0, len(samples) - self.window + 1, self.step)
            block = max(1, BLOCK_ELEMENTS // (self.window * values.shape[1]))
            for some in range(0, len(starts), block):
                windows = sliding_window_view(samples, self.window, axis=0)[starts[some : some + block]]
                features.append(self._describe(windows))
            rows.append(path[starts + self.window - 1 - len(tail)])
            self.tails[key] = samples[len(starts) * self.step :].copy()
        order = np.argsort(np.concatenate(rows))
        return np.concatenate(features)[order], np.concatenate(rows)[order]

    def advance_clocks(self, timeline: Timeline) -> None:
        """Refuse samples from before those that were taken in. Equal times may come from a coarse clock."""
        first, last = (
            timeline.frame_times[timeline.frame[timeline.path_order[end]]] for end in timeline.path_ends
        )
        for unit, (key, start, end) in enumerate(
            zip(id_keys(timeline.unit_ids), first.clock, last.clock, strict=True)
        ):
            if start < self.last_times.get(key, -np.inf):
                raise ValueError(
                    f"The update's time {first.describe(unit)} is not after the last sample of id {key!r}. "
                    "To add older rows, fit again."
                )
            self.last_times[key] = float(end)

    @property
    def _edges(self) -> np.ndarray:
        """The first bin of each band. Bands widen with the frequency, as a machine's harmonics spread."""
        n_bins = self.window // 2
        return np.unique(1 + np.round(n_bins * np.linspace(0, 1, _BANDS + 1) ** 2)).astype(np.int64)

    def _describe(self, windows: np.ndarray) -> np.ndarray:
        """From (windows, columns, samples)."""
        windows = np.ascontiguousarray(windows)
        known = ~np.isnan(windows)
        counts = known.sum(axis=2, keepdims=True)
        with np.errstate(invalid="ignore", divide="ignore"):
            level = np.where(known, windows, 0).sum(axis=2, keepdims=True) / counts
            centred = np.where(known, windows - level, 0) * np.sqrt(self.window / counts)
        taper = np.sin(np.pi * (np.arange(self.window) + 0.5) / self.window) ** 2  # Hann's
        power = np.abs(np.fft.rfft(centred * taper)) ** 2 * (2 / (self.window * taper @ taper))
        bands = np.sqrt(np.add.reduceat(power, self._edges[:-1], axis=2))
        spread = np.sqrt(np.square(centred).mean(axis=2, keepdims=True))
        return np.concatenate([level, spread, bands], axis=2).reshape(len(windows), -1)
