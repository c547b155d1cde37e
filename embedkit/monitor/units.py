"""The units that a monitor knows, and the clock of each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from embedkit.core.kernels import kernel
from embedkit.core.modelfile.codec import storable
from embedkit.data.time.times import Times

UnitId: TypeAlias = str | int | float | None

_LONG_PAUSE = 5  # usual gaps, after which a change is no longer sudden
_GAP_WEIGHT = 0.1
_N_COUNTERS = 5


def with_rows(array: np.ndarray, n_rows: int) -> np.ndarray:
    """The array with at least `n_rows`. New ones are zero, and are added in doubling numbers."""
    if n_rows <= len(array):
        return array
    grown = np.zeros((max(n_rows, 2 * len(array)), *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown


class Arrivals(NamedTuple):
    """One entry for each reading."""

    is_new: np.ndarray  # later than its unit's last
    number: np.ndarray  # among its unit's readings, from 0
    after_pause: np.ndarray


@storable("monitored_units")
@dataclass
class Units:
    """A unit's slot is its position in `ids`, and its row in every array that is kept for each unit."""

    ids: list[UnitId] = field(default_factory=list)
    counters: np.ndarray = field(default_factory=lambda: np.zeros((0, _N_COUNTERS)))
    time_kind: str | None = None
    _slots: dict[str, int] = field(init=False)

    def __post_init__(self) -> None:
        self._slots = {_key(unit): slot for slot, unit in enumerate(self.ids)}

    def check_stored(self) -> None:
        if self.counters.shape[1:] != (_N_COUNTERS,) or len(self.counters) < len(self.ids):
            raise ValueError("the units' counters do not agree with their ids")

    def beyond(self, ids: Sequence[UnitId], limit: int) -> list[UnitId]:
        """The new ids for which there is no room among `limit` units."""
        new = [unit for unit in dict.fromkeys(ids) if _key(unit) not in self._slots]
        return new[max(0, limit - len(self.ids)) :]

    def check_kind(self, times: Times | None) -> None:
        if times is not None and len(times.values) and self.time_kind not in (None, times.kind):
            raise ValueError(f"The earlier times were {self.time_kind}, not {times.kind}.")

    def find(self, unit: UnitId) -> list[int]:
        """The unit's slot, or none."""
        return [self._slots[_key(unit)]] if _key(unit) in self._slots else []

    def slots(self, ids: Sequence[UnitId]) -> np.ndarray:
        """Each id's slot. A new id gets the next one."""
        found = {unit: self._slot(unit) for unit in dict.fromkeys(ids)}
        self.counters = with_rows(self.counters, len(self.ids))
        return np.fromiter(map(found.__getitem__, ids), np.int64, len(ids))

    def _slot(self, unit: UnitId) -> int:
        slot = self._slots.setdefault(_key(unit), len(self.ids))
        if slot == len(self.ids):
            self.ids.append(unit)
        return slot

    def advance(
        self, slots: np.ndarray, times: Times | None, order: np.ndarray, ties: bool = False
    ) -> Arrivals:
        """Count readings in the given order, and move the clocks on. With `ties`, times may repeat."""
        seconds = np.full(len(slots), np.nan)
        if times is not None and len(slots):
            self.time_kind, seconds = times.kind, times.clock
        return Arrivals(*_advance(slots, seconds, order, ties, self.counters))


def _key(unit: UnitId) -> str:
    """The id 7 is the unit "7" of a CSV stream. No id is empty, which leaves that for rows without one."""
    return "" if unit is None else str(unit)


@kernel
def _advance(
    slots: np.ndarray, seconds: np.ndarray, order: np.ndarray, ties: bool, counters: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    m = len(slots)
    is_new, number, after_pause = np.zeros(m, np.bool_), np.zeros(m, np.int64), np.zeros(m, np.bool_)
    for row in order:
        own, now = counters[slots[row]], seconds[row]
        count, has_time, last, pause_start, usual_gap = own[0], own[1], own[2], own[3], own[4]
        if not np.isnan(now) and not (ties and has_time and now == last):
            if pause_start < now < last:  # the pause was one wrong time, which must not shut out the rest
                last = pause_start
            if has_time:
                if now <= last:
                    continue
                usual_gap = usual_gap or now - last
                after_pause[row] = now - last > _LONG_PAUSE * usual_gap
                usual_gap += _GAP_WEIGHT * (min(now - last, _LONG_PAUSE * usual_gap) - usual_gap)
            has_time, last, pause_start = 1.0, now, last if after_pause[row] else now
        is_new[row], number[row] = True, count
        own[0], own[1], own[2], own[3], own[4] = count + 1, has_time, last, pause_start, usual_gap
    return is_new, number, after_pause
