"""The loop of `stream`: good rows go to the model, and every row gets its line."""

from collections.abc import Iterator
from itertools import repeat

import numpy as np

from embedkit.cli.console import say
from embedkit.cli.placing import Placer
from embedkit.io.stream.rows import Rows
from embedkit.strategies.frozen import Placement
from embedkit.strategies.parametric.stream import StreamBatch


class Streamer:
    def __init__(self, placer: Placer) -> None:
        self.placer = placer
        self.n_bad = 0
        self._first_error = ""
        self._warned_drift: float | None = None  # at the last warning, until it has subsided
        self._features = np.empty(0)
        self._network: Iterator[StreamBatch] | None = None
        if hasattr(placer.model, "stream"):  # a network's own stream also watches for drift
            self._network = placer.model.stream((self._features for _ in repeat(None)), novelty=True)

    def answer(self, rows: Rows) -> bytes:
        good = np.ones(len(rows.lines), bool)
        good[list(rows.errors)] = False
        results = self.placer.results(self._place(rows.features[good], rows))
        if rows.errors:
            row = min(rows.errors)
            self._first_error = self._first_error or f"line {rows.lines[row]}: {rows.errors[row]}"
            self.n_bad += len(rows.errors)
            results = {name: _spread(values, good) for name, values in results.items()}
        return rows.encode(results)

    def finish(self) -> None:
        if self.n_bad and not self.placer.n_rows:
            raise ValueError(f"no line could be placed; {self._first_error}")
        flagged = f" Flagged {self.n_bad:,} bad, the first at {self._first_error}" if self.n_bad else ""
        say(self.placer.summary() + flagged)

    def _place(self, features: np.ndarray, rows: Rows) -> Placement | StreamBatch:
        if self._network is None:
            return self.placer.model.place(features)
        self._features = features
        batch = next(self._network)
        if batch.drifted and self._warned_drift is None and rows.lines:
            self._warned_drift = batch.drift
            say(
                f"warning: by line {rows.lines[-1]:,}, at least {batch.drift:.0%} of recent rows are unlike "
                "the training rows; consider retraining"
            )
        elif self._warned_drift is not None and not batch.drifted and batch.drift < self._warned_drift / 2:
            self._warned_drift = None
        return batch


def _spread(values: np.ndarray, good: np.ndarray) -> np.ndarray:
    spread = np.full(len(good), np.nan, values.dtype)
    spread[good] = values
    return spread
