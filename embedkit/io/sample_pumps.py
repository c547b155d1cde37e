"""A simulated fleet of pumps, for `demo --live` and the stream guide."""

from collections.abc import Iterator
from itertools import count, islice

import numpy as np
import pyarrow as pa

SENSORS = ("speed", "flow", "pressure", "current", "bearing_temp", "vibration")
ORDINARY_MINUTES, CYCLE_MINUTES = 240, 240

_N_PUMPS = 12
_START = np.datetime64("2025-03-01T00:00")
_NOISE = np.array([4, 0.5, 0.03, 0.2, 0.25, 0.04])
_WEAR = np.array([0, 0, 0, 0.5, 3, 1.5])
# Each fault's pump, counted from 0, and its minutes within every cycle.
_WORN, _WORN_MINUTES = 6, range(30, 170)
_STUCK, _STUCK_MINUTES = 2, range(90, 150)
_DEAD, _DEAD_MINUTES = 9, range(120, 160)


def minutes() -> Iterator[pa.Table]:
    """Each minute's readings, without end. After the ordinary ones, three faults recur in every cycle.

    P07's bearing wears until it is repaired, P03's pressure sensor sticks, and P10's flow meter goes dead.
    """
    rng = np.random.default_rng(0)
    duty, phase = np.tile([0.55, 0.75, 0.95], _N_PUMPS // 3), rng.uniform(0, 2 * np.pi, _N_PUMPS)
    last = np.zeros((_N_PUMPS, len(SENSORS)))
    for minute in count():
        load = duty + 0.06 * np.sin(minute / 13 + phase)
        healthy = [1500 * load, 120 * load, 6 * load**2, 8 + 40 * load**3, 40 + 25 * load, 1 + 1.5 * load]
        values = np.transpose(healthy) + _NOISE * rng.normal(size=last.shape)
        in_cycle = (minute - ORDINARY_MINUTES) % CYCLE_MINUTES if minute >= ORDINARY_MINUTES else -1
        if in_cycle in _WORN_MINUTES:
            values[_WORN] += _WEAR * _WORN_MINUTES.index(in_cycle) / len(_WORN_MINUTES)
        if in_cycle in _STUCK_MINUTES:
            values[_STUCK, SENSORS.index("pressure")] = last[_STUCK, SENSORS.index("pressure")]
        if in_cycle in _DEAD_MINUTES:
            values[_DEAD, SENSORS.index("flow")] = np.nan
        last = values.round(3)
        yield pa.table(
            {
                "pump": [f"P{number + 1:02}" for number in range(_N_PUMPS)],
                "time": [str(_START + minute).replace("T", " ")] * _N_PUMPS,
                **{name: pa.array(last[:, j], from_pandas=True) for j, name in enumerate(SENSORS)},
            }
        )


def take(readings: Iterator[pa.Table], n_minutes: int) -> pa.Table:
    return pa.concat_tables(islice(readings, n_minutes)).combine_chunks()
