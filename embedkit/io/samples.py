"""The data of `demo` and of the guides."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from embedkit.io import sample_pumps
from embedkit.io.tables.write import table_writer

FILES = ("digits.csv", "new-digits.csv", "motors.csv", "motors-next.csv", "pumps.csv", "pumps-later.csv")
_SENSORS = (
    "current",
    "speed",
    "torque",
    "winding_temp",
    "bearing_temp",
    "vibration",
    "noise",
    "oil_pressure",
)
_HOURS, _LATER_HOURS, _MOTORS = 24, 4, 90


@dataclass
class Digits:
    pixels: np.ndarray
    labels: np.ndarray

    def table(self, prefix: str) -> pa.Table:
        ids = [f"{prefix}{row:04}" for row in range(len(self.labels))]
        pixels = {f"pixel_{j}": column for j, column in enumerate(self.pixels.T)}
        return pa.table({"id": ids, "label": self.labels, **pixels})


def digits() -> tuple[Digits, Digits]:
    """The UCI handwritten digits (Alpaydin and Kaynak): a reference without any 6, and new rows with some."""
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    is_new = np.random.default_rng(0).random(len(labels)) < 0.2
    known = ~is_new & (labels != 6)
    return Digits(pixels[known], labels[known]), Digits(pixels[is_new], labels[is_new])


def motors() -> tuple[np.ndarray, np.ndarray]:
    """Simulated (hours, motors, sensors) readings, and each motor's duty. Five bearings fail on the way."""
    rng = np.random.default_rng(0)
    duties = np.array(["pump", "fan", "conveyor"])
    usual = np.array(
        [
            [42, 1480, 260, 78, 55, 2.1, 74, 3.4],
            [18, 2950, 60, 61, 48, 2.8, 82, 2.9],
            [30, 980, 310, 70, 62, 1.5, 68, 4.1],
        ]
    )
    failing = np.array([36, 1300, 220, 92, 95, 7.5, 95, 1.8])
    spread = np.array([2, 120, 18, 2, 2, 0.25, 1.5, 0.12])
    duty = np.arange(_MOTORS) % len(duties)
    own = usual[duty] + spread * rng.normal(size=(_MOTORS, len(_SENSORS)))
    onset = np.full(_MOTORS, np.inf)
    onset[[4, 17, 33, 58, 72]] = [3, 7, 10, 13, 16]
    wear = np.clip((np.arange(_HOURS)[:, None] - onset) / 4, 0, 0.9)[..., None]
    readings = own + wear * (failing - own) + 0.25 * spread * rng.normal(size=(_HOURS, *own.shape))
    return readings.round(2), np.where(np.isfinite(onset), "failing bearing", duties[duty])


def write_samples(folder: Path) -> None:
    reference, new = digits()
    readings, duties = motors()
    hour, motor = np.divmod(np.arange(_HOURS * _MOTORS), _MOTORS)
    fleet = pa.table(
        {
            "motor": [f"{number + 1:03}" for number in motor],
            "time": [f"2025-03-01 {number:02}:00" for number in hour],
            "group": duties[motor],
            **dict(zip(_SENSORS, readings.reshape(len(hour), -1).T, strict=True)),
        }
    )
    split = (_HOURS - _LATER_HOURS) * _MOTORS
    tables = [reference.table("ref-"), new.table("new-"), fleet.slice(0, split), fleet.slice(split)]
    minutes = sample_pumps.minutes()
    tables += [
        sample_pumps.take(minutes, count)
        for count in (sample_pumps.ORDINARY_MINUTES, sample_pumps.CYCLE_MINUTES)
    ]
    for name, table in zip(FILES, tables, strict=True):
        with table_writer(folder / name) as write:
            write(table)
