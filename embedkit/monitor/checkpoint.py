"""A monitor that lives in a file: resumed at the start, and saved now and then and at the end."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from embedkit.core.atomic import locked
from embedkit.monitor.monitor import Monitor
from embedkit.strategies.placing_estimator import PlacingEstimator

SECONDS_BETWEEN_SAVES = 5.0


class Checkpoint:
    """Saves a monitor to `path`, unless that is None."""

    def __init__(self, monitor: Monitor, path: Path | None) -> None:
        self.monitor, self.path = monitor, path
        self._saved_at, self._is_saved, self._is_whole = time.monotonic(), True, True

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Around each update. One that is cut short leaves a state that must not replace the saved one."""
        self._is_whole = False
        yield
        self._is_whole, self._is_saved = True, False

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        if self.path is not None and self._is_whole and not self._is_saved:
            self._saved_at = time.monotonic()
            self.monitor.save(self.path)
            self._is_saved = True


@contextmanager
def resumed(model: PlacingEstimator, path: Path | None, max_units: int | None) -> Iterator[Checkpoint]:
    """The monitor saved at `path`, or a new one. No other process can use the file meanwhile."""
    monitor = Monitor(model) if max_units is None else Monitor(model, max_units=max_units)
    if path is None:
        yield Checkpoint(monitor, None)
        return
    with locked(path):
        if path.exists():
            monitor = Monitor.load(path, model)
            monitor.max_units = max_units or monitor.max_units
        checkpoint = Checkpoint(monitor, path)
        try:
            yield checkpoint
        finally:
            checkpoint.save()
