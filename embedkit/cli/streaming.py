"""The loop of `stream`: good rows go to the model, and every row gets its line."""

import numpy as np

from embedkit.cli.console import say
from embedkit.cli.placing import Placer
from embedkit.io.stream.rows import Rows


class Streamer:
    def __init__(self, placer: Placer) -> None:
        self.placer = placer
        self.n_bad = 0
        self._first_error = ""

    def answer(self, rows: Rows) -> bytes:
        good = np.ones(len(rows.lines), bool)
        good[list(rows.errors)] = False
        results = self.placer.results(self.placer.model.place(rows.features[good]))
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


def _spread(values: np.ndarray, good: np.ndarray) -> np.ndarray:
    spread = np.full(len(good), np.nan, values.dtype)
    spread[good] = values
    return spread
