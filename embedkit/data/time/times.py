"""Times as people bring them (numbers, dates, text) turned into values that sort and subtract."""

import numbers
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

import numpy as np

from embedkit.data.labels import on_host
from embedkit.data.time.text import plain, read_texts, unreadable
from embedkit.data.types import VectorLike

Interval = float | str | timedelta | np.timedelta64

NUMBERS = "numbers"
DURATIONS = "durations"
LOCAL_DATES = "dates without a time zone"
ZONED_DATES = "dates with a time zone"

_SECONDS = {"ms": 0.001, "s": 1, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_FIRST_MONDAY = np.datetime64("1970-01-05")
_BIN_TOLERANCE = 1e-6  # 0.3 / 0.1 falls just short of 3


@dataclass(frozen=True)
class Times:
    """Times of one kind, as int64, float64, timedelta64 or datetime64 (in UTC when zoned)."""

    values: np.ndarray
    kind: str

    @classmethod
    def parse(cls, times: VectorLike, time_format: str | None = None) -> "Times":
        """From numbers, dates, durations or text. With `time_format`, every entry is read by `strptime`."""
        if isinstance(times, Times):
            return times
        dtype = getattr(times, "dtype", None) or getattr(times, "type", None)
        if getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None):  # pandas, Arrow, polars
            return cls._checked(np.asarray(times, dtype="datetime64[ns]"), ZONED_DATES)
        values = as_column(times, "times")
        match values.dtype.kind:
            case "O" | "U" if not len(values):
                return cls(np.empty(0, np.int64), NUMBERS)
            case "i" | "u" if time_format is None:
                return cls(values.astype(np.int64), NUMBERS)
            case "f" if time_format is None:
                return cls._checked(values.astype(np.float64), NUMBERS)
            case "M":
                return cls._checked(values.astype(np.result_type(values, "datetime64[us]")), LOCAL_DATES)
            case "m":
                return cls._checked(values.astype(np.result_type(values, "timedelta64[us]")), DURATIONS)
        return cls._parse_each(values.tolist(), time_format)

    @classmethod
    def _parse_each(cls, items: list[object], time_format: str | None) -> "Times":
        position = {item: index for index, item in enumerate(dict.fromkeys(items))}
        values, kinds = zip(*map(_with_kind, read_texts(list(position), time_format)), strict=True)
        if len(examples := dict(zip(kinds, position, strict=True))) > 1:
            mixture = " and ".join(f"{kind} ({item!r})" for kind, item in examples.items())
            raise ValueError(f"The times mix {mixture}; use one kind.")
        return cls._checked(np.array(values)[[position[item] for item in items]], kinds[0])

    @classmethod
    def _checked(cls, values: np.ndarray, kind: str) -> "Times":
        missing = np.flatnonzero(~np.isfinite(values))
        if missing.size:
            raise ValueError(f"The time of row {missing[0]} is {values[missing[0]]}; every row needs a time.")
        return cls(values, kind)

    def __getitem__(self, index: np.ndarray) -> "Times":
        return Times(self.values[index], self.kind)

    @property
    def clock(self) -> np.ndarray:
        """As floats: seconds, for dates and durations."""
        return elapsed(self.values, np.zeros((), self.values.dtype))

    def floor(self, interval: Interval) -> "Times":
        """The start of each time's bin. Bins start at 0, or for dates at midnight on a Monday."""
        width = _parse_interval(interval)
        if isinstance(width, np.timedelta64) == (self.kind == NUMBERS):
            wanted = "a plain number" if self.kind == NUMBERS else "a duration such as '15min', '1h' or '1d'"
            raise ValueError(f"The times are {self.kind}, so interval must be {wanted}, not {interval!r}.")
        if self.values.dtype.kind == "f" or isinstance(width, float):
            bins = self.values / width
            rounding = 2 * np.spacing(np.abs(bins))  # considerable for seconds since 1970
            return Times(np.floor(bins + (_BIN_TOLERANCE + rounding)) * width, self.kind)
        offsets = self.values - _FIRST_MONDAY if self.values.dtype.kind == "M" else self.values
        return Times(self.values - offsets % width, self.kind)

    def describe(self, index: int) -> str:
        value = self.values[index]
        if self.values.dtype.kind != "M":
            return str(value)
        return str(np.datetime_as_string(value, "auto", "UTC" if self.kind == ZONED_DATES else "naive"))


def elapsed(later: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Differences of `Times.values` as floats: seconds for dates and durations."""
    gaps = later - earlier
    return gaps / np.timedelta64(1, "s") if gaps.dtype.kind == "m" else gaps.astype(np.float64)


def later_by(values: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """The inverse of `elapsed`."""
    if values.dtype.kind in "mM":
        unit = np.array(1, f"timedelta64[{np.datetime_data(values.dtype)[0]}]")
        return np.asarray(values + np.rint(gaps * (np.timedelta64(1, "s") / unit)).astype(np.int64) * unit)
    return np.asarray(values + (gaps.astype(np.int64) if np.all(gaps % 1 == 0) else gaps))


def as_column(values: VectorLike, name: str) -> np.ndarray:
    """A one-dimensional array. Lists keep their items' types, so NaN never turns into text."""
    column = np.asarray(values, dtype=object) if isinstance(values, list | tuple) else on_host(values)
    if column.ndim > 1:
        raise ValueError(f"{name} must be one-dimensional, but has shape {column.shape}.")
    return np.atleast_1d(column)


def _with_kind(value: object) -> tuple[object, str]:
    if isinstance(value, timedelta | np.timedelta64):
        return np.timedelta64(value, "us"), DURATIONS
    if isinstance(value, numbers.Real):
        return value, NUMBERS
    if isinstance(value, datetime) and value.tzinfo is not None:
        return np.datetime64(value.astimezone(UTC).replace(tzinfo=None), "us"), ZONED_DATES
    if isinstance(value, date | np.datetime64) and value == value:
        return np.array(value, "datetime64[us]")[()], LOCAL_DATES
    raise unreadable(value)


def _parse_interval(interval: Interval) -> float | np.timedelta64:
    width: object = interval
    if isinstance(interval, str):
        spelled = re.fullmatch(rf"(\d*\.?\d+)\s*({'|'.join(_SECONDS)})", interval.strip().lower())
        width = timedelta(seconds=float(spelled[1]) * _SECONDS[spelled[2]]) if spelled else plain(interval)
    if isinstance(width, timedelta | np.timedelta64):
        width = np.timedelta64(width, "us")
        if width > np.timedelta64(0, "us"):
            return width
    elif isinstance(width, numbers.Real) and 0 < float(width) < np.inf:
        return int(float(width)) if float(width).is_integer() else float(width)
    raise ValueError(
        f"interval must be a positive number, a timedelta, or text such as '15min' "
        f"(units: {', '.join(_SECONDS)}), not {interval!r}."
    )
