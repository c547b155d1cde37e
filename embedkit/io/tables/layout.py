"""Where the table is among the first rows of a text file or a sheet: title, header, units, data."""

import re
import unicodedata
from collections import Counter
from itertools import pairwise, takewhile

import numpy as np

from embedkit.io.tables.numbers import is_missing, is_quantity, read_cell
from embedkit.io.tables.table import abridged
from embedkit.io.tables.text import Source

# The names; whether they are the file's own; the position of the first row that may hold data; how many
# cells a row must have, since it may omit trailing text but none up to its last number; columns of labels.
Layout = tuple[list[str], bool, int, int, list[str]]
HEAD_ROWS = 200
MAX_COLUMNS = 200_000
_SAMPLE_ROWS = 25
_UNIT = re.compile(r".*[%°/(\[^²³].*|[kMGcmµun]?([smghVAWJNKLlCF]|Pa|Hz|bar|mol|Wh)|rpm|pp[mb]|psi|deg.*|min")


def trimmed(cells: list[str]) -> list[str]:
    """A row without its trailing empty cells."""
    return cells[: next((j for j in range(len(cells), 0, -1) if cells[j - 1].strip()), 0)]


def column_names(header: list[str], width: int = 0) -> list[str]:
    """Distinct, tidy names. Only the first column, where pandas and R put the index, stays unnamed."""
    if (width := max(width, len(header))) > MAX_COLUMNS:
        raise ValueError(f"the table has {width:,} columns; the limit is {MAX_COLUMNS:,}")
    names = [unicodedata.normalize("NFC", name).strip() for name in header + [""] * (width - len(header))]
    levels = next((j for j, name in enumerate(names) if name), 0)
    names[1:levels] = [f"Unnamed: {j}" for j in range(1, levels)]  # further levels of an index
    names = [name or (f"column_{j + 1}" if j or not header else "") for j, name in enumerate(names)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"the header repeats {abridged(repeated)}: give each column its own name")
    return names


def find_layout(head: dict[int, list[str]], delimiter: str, source: Source, unit: str) -> Layout:
    """Reads the layout off the first rows, by position. None is blank or has empty cells at its end."""
    positions, rows = list(head), list(head.values())
    body = rows[len(rows) // 2 :][:_SAMPLE_ROWS]  # below any title
    width = max(Counter(map(len, body)).items(), key=lambda item: (item[1], item[0]))[0]
    numeric = [j for j in range(width) if _holds_numbers([cells[j] for cells in body if j < len(cells)])]
    # Each row's cells in the columns of numbers.
    inner = [[cells[j].strip() for j in numeric if j < len(cells)] for cells in rows]
    # Campbell's loggers describe themselves in the first row, and word2vec gives the shape there.
    has_shape = rows[0][1:] == [str(width - 1)] and is_quantity(rows[0][0]) and width > 2
    top = int((has_shape or rows[0][0] == "TOA5") and len(rows) > 1)
    is_data = (i for i in range(top, len(rows)) if 2 * sum(map(is_quantity, inner[i])) > len(numeric))
    first_data = next(is_data, len(rows)) if numeric else top + 1
    index = min(top + _title_length(rows[top:first_data], width), len(rows) - 1)
    if short := [positions[i] for i in range(top, index) if is_quantity(rows[i][0])]:
        raise ValueError(f"{unit} {short[0]} is shorter than the rest; if it is a title, pass --skip")
    source.notes += [f"skipped the title above {unit} {positions[index]}"] if index > top else []
    first, place, header = rows[index], f"{unit} {positions[index]}", source.options.header
    if header is None and (header := _is_header(first, inner[index:][: _SAMPLE_ROWS + 1], width)) is None:
        raise ValueError(f"{place} ({abridged(first, 5)}) may be names or data: pass --header or --no-header")
    names = uncommented(first) if header else []
    if header and len(names) == width - 1 and _has_row_names(body, delimiter):
        names = ["", *names]  # R leaves the index column out of the header
    elif header and len(names) <= max(numeric, default=-1):
        advice = "name every column or, if it is a title, pass --skip; for decimal commas pass --delimiter"
        raise ValueError(f"{place} has {len(names)} names but the rows have {width} cells: {advice}")
    elif width == len(names) == 1 and "," in names[0] and source.options.decimal is None:
        # A spreadsheet that did not split a CSV file on opening it saves each line as one quoted cell.
        advice = "remove any quotes around whole lines or, if it is one column, pass --decimal"
        raise ValueError(f"the only column is {names[0][:40]!r}: {advice}")
    # A row of words for gaps, such as "n.d.", is data: they recur further down, or it has a date or number.
    gaps = set(source.choice.na_values).union(*inner[first_data:])
    below = takewhile(lambda i: header and not re.match(r"\d\d", rows[i][0]), range(index + 1, first_data))
    units = list(takewhile(lambda i: _are_units(inner[i], len(numeric), gaps), below))
    source.notes += [f"skipped units in {unit} {positions[i]} ({' '.join(inner[i])[:30]})" for i in units]
    start = positions[index + len(units)] + header
    return column_names(names, width), header, start, max(numeric, default=0) + 1, ["column_1"] * has_shape


def uncommented(cells: list[str]) -> list[str]:
    """NumPy writes "# " before its header."""
    first = [cell.removeprefix("# ") for cell in cells[:1] if cell != "#" or len(cells) == 1]
    return first + cells[1:]


def _holds_numbers(cells: list[str]) -> bool:
    """Whether numbers outnumber words. Gaps do not count."""
    return sum(1 if is_quantity(cell) else is_missing(cell) - 1 for cell in cells) > 0


def _title_length(above: list[list[str]], width: int) -> int:
    """How many of the rows above the data are a title, which is narrower than the table and its header."""
    full = [i for i, cells in enumerate(above) if len(uncommented(cells)) >= width]
    fewest = max(width - 1 if width < 4 else width // 2, 1)  # names in a header that lacks some
    is_short_header = bool(above) and not above[-1][0].startswith("#") and len(above[-1]) >= fewest
    return full[0] if full else len(above) - is_short_header


def _are_units(cells: list[str], width: int, gaps: set[str]) -> bool:
    """Whether the cells above columns of numbers are units, not further names or a row with gaps."""
    words = [cell for cell in cells if cell != "1" and cell not in gaps and not is_missing(cell)]
    looks_so = len(set(cells) - {""}) < width or any(map(_UNIT.fullmatch, words))
    return bool(words) and looks_so and not any(map(is_quantity, words))


def _has_row_names(rows: list[list[str]], delimiter: str) -> bool:
    """Row names are distinct text or whole numbers. Before a comma these must rise, or it may be decimal."""
    names = [cells[0].strip() for cells in rows]
    if delimiter == "," and all(map(str.isdecimal, names)):
        return len(rows[0]) > 2 and all(int(a) < int(b) for a, b in pairwise(names))
    return len(set(names)) == len(names) and all(name.isdecimal() or not is_quantity(name) for name in names)


@np.errstate(invalid="ignore")
def _is_header(first: list[str], inner: list[list[str]], width: int) -> bool | None:
    """Whether a row names the columns, by its cells and the next rows' among the numbers; None if unsure."""
    columns = [j for j, cell in enumerate(inner[0]) if is_quantity(cell)]
    count, n_words = len(columns), sum(not is_quantity(cell) and not is_missing(cell) for cell in inner[0])
    if not inner[0] or n_words >= (2 if count == 1 else max(count, 1)) or (len(first) < width and not count):
        return True
    cells = [[row[j] for j in columns] for row in inner if len(row) >= len(inner[0])]
    values = np.array([[read_cell(cell.replace(",", ".")) for cell in row] for row in cells])
    whole = np.array([all(cell.lstrip("-").isdecimal() for cell in row) for row in cells])
    steps = np.diff(values)
    rises = np.asarray((steps > 0).all(axis=1) | ((steps < 0).all(axis=1) & (count > 4)))
    years = whole & ((values >= 1900) & (values < 2100)).all(axis=1)
    only_whole, only_years = whole[0] and whole.sum() == 1 < len(cells), years[0] and years.sum() == 1
    if count > 1 and cells[0] == list(map(str, range(count))):  # pandas' default names
        is_clear = (count > 4 or not first[0].strip()) and not rises[1:].any()
        return True if only_whole or is_clear else None
    if n_words or not first[0].strip():
        return None
    # Years, wavelengths and hours are names too. They rise along the row, as the rows below mostly do not.
    is_telling = whole[0] and (len(set(steps[0])) == 1 or len(first) > len(inner[0]))
    stands_out = 2 * rises[1:].sum() < len(cells) - 1 and count > (2 if is_telling else 4)
    return None if count > 1 and rises[0] and (only_whole or only_years or stands_out) else False
