"""Times written as text."""

import re
from contextlib import suppress
from datetime import datetime

from dateutil import parser

_DAY_AND_MONTH = re.compile(r"(?<![\d/.-])(\d\d?)([/-])(\d\d?)\2\d")
_DOTTED = re.compile(r"(?<![\d/.-])\d\d?\.\d\d?\.\d")  # always has the day first
_DATE_OR_CLOCK = re.compile(r"\d[/.:-].*\d|[A-Za-z]{3}.*\d\d")  # dateutil would find a time in "T1"
_UNSTATED = datetime(1900, 1, 1)  # as for strptime; dateutil's own default is today


def read_texts(items: list[object], time_format: str | None) -> list[object]:
    """The items, with each text replaced by the number or date that it spells."""
    if time_format is not None:
        return [datetime.strptime(str(item).strip(), time_format) for item in items]
    items = [plain(item) if isinstance(item, str) else item for item in items]
    day_first = _day_comes_first([item for item in items if isinstance(item, str)])
    return [_date(item, day_first) if isinstance(item, str) else item for item in items]


def plain(text: str) -> object:
    """A number or an ISO 8601 date. Other text is returned as it is."""
    for parse in (int, float, datetime.fromisoformat):
        with suppress(ValueError):
            return parse(text.strip())
    return text


def unreadable(item: object) -> ValueError:
    return ValueError(
        f"Cannot read the time {item!r}: write a number or a date such as 2024-03-31 14:05:00, "
        "or pass --time-format, such as '%d/%m/%Y %H:%M'."
    )


def _day_comes_first(texts: list[str]) -> bool:
    """One order must fit the whole column: dateutil alone would choose anew for every date."""
    found = [match for match in map(_DAY_AND_MONTH.search, texts) if match]
    day_first, month_first = (any(int(match[field]) > 12 for match in found) for field in (1, 3))
    differing = next((match for match in found if int(match[1]) != int(match[3])), None)
    if differing and day_first == month_first:
        options = "'%d/%m/%Y' or '%m/%d/%Y'".replace("/", differing[2])
        raise ValueError(
            f"In dates such as {differing.string!r} the day or the month could be first: "
            f"pass --time-format, starting with {options}, or convert them to dates."
        )
    return day_first


def _date(text: str, day_first: bool) -> datetime:
    day_first = bool(_DOTTED.search(text) or (day_first and _DAY_AND_MONTH.search(text)))
    if _DATE_OR_CLOCK.search(text):
        with suppress(ValueError, OverflowError):
            return parser.parse(text, dayfirst=day_first, default=_UNSTATED)
    raise unreadable(text)
