"""Where the table is among the first rows of a text file or a sheet: title, header, data."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise, takewhile

from embedkit.io.tables.numbers import is_missing, is_quantity
from embedkit.io.tables.table import abridged
from embedkit.io.tables.text import Source

Row = tuple[int, list[str]]  # position in the file, cells
HEAD_ROWS = 200
MAX_COLUMNS = 200_000
_UNIT = re.compile(
    r".*[%°/(\[^²³].*|[kMGcmµun]?([smgVAWJNKLlCF]|Pa|Hz|bar|mol|Wh)|rpm|pp[mb]|psi|deg.*|min|h|dB"
)
_WHOLE = re.compile(r"-?\d{1,18}")


@dataclass(frozen=True)
class TableLayout:
    names: list[str]
    named: bool
    start: int  # the position of the first row that may hold data
    required: int  # a row may omit trailing text cells, but none up to its last number


def trimmed(cells: list[str]) -> list[str]:
    """A row without its trailing empty cells."""
    return cells[: max((j + 1 for j, cell in enumerate(cells) if cell.strip()), default=0)]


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


def find_layout(rows: list[Row], source: Source, unit: str) -> TableLayout:
    """Reads the layout off the first non-blank rows."""
    if not (rows := [(position, filled) for position, cells in rows if (filled := trimmed(cells))]):
        raise ValueError("the file is empty")
    body = [cells for _, cells in rows[len(rows) // 2 :]][:25]  # below any title
    width = max(Counter(map(len, body)).items(), key=lambda item: (item[1], item[0]))[0]
    numeric = [j for j in range(width) if _holds_numbers([cells[j] for cells in body if j < len(cells)])]

    def is_data(cells: list[str]) -> bool:
        inside = [cells[j] for j in numeric if j < len(cells)]
        return 2 * sum(map(is_quantity, inside)) > len(numeric)

    # Campbell's loggers describe themselves in the first row, and word2vec gives the shape there.
    if len(rows) > 1 and re.fullmatch(
        rf"TOA5 .*|\d+ {width - 1}" if width > 2 else "TOA5 .*", " ".join(rows[0][1])
    ):
        rows = rows[1:]
    above = list(takewhile(lambda row: not is_data(row[1]), rows)) if numeric else rows[:1]
    # A title is narrower than the table.
    index = next((i for i, (_, cells) in enumerate(above) if len(uncommented(cells)) >= width), None)
    if index is None:
        index = len(above)
        if above and _is_short_header(above[-1][1], width):
            index -= 1
    index = min(index, len(rows) - 1)
    for position, cells in rows[:index]:
        if is_quantity(cells[0]):
            raise ValueError(f"{unit} {position} is shorter than the rest; if it is a title, pass --skip")
    (position, first), header = rows[index], source.options.header
    if header is None:
        header = _is_header(first, [cells for _, cells in rows[index + 1 :][:25]], numeric, width)
    if header is None:
        raise ValueError(
            f"{unit} {position} ({abridged(first, 5)}) could be column names or data: "
            "pass --header or --no-header"
        )
    names = uncommented(first) if header else []
    if header and len(names) == width - 1 and _has_row_names(body, width):
        names = ["", *names]  # R leaves the index column out of the header
    elif header and len(names) < width and len(names) <= max(numeric, default=-1):
        raise ValueError(
            f"{unit} {position} has {len(names)} names but the rows have {width} cells: name every column "
            "or, if it is a title, pass --skip; for decimal commas pass --delimiter"
        )
    if width == len(names) == 1 and "," in names[0] and source.options.decimal is None:
        # A spreadsheet that did not split a CSV file on opening it saves each line as one quoted cell.
        raise ValueError(
            f"the only column is {names[0][:40]!r}: remove any quotes around whole lines or, "
            "if it is one column, pass --decimal"
        )
    source.notes += [f"skipped the title above {unit} {position}"] if index else []
    for below, cells in above[index + 1 :][:3] if header else ():
        if not _are_units([cells[j].strip() for j in numeric if j < len(cells)]):
            break
        position = below
        source.notes.append(f"skipped the units in {unit} {below} ({abridged(list(filter(None, cells)), 5)})")
    return TableLayout(column_names(names, width), header, position + header, max(numeric, default=0) + 1)


def _are_units(cells: list[str]) -> bool:
    """Whether the cells above columns of numbers are units, not further names or a row with gaps."""
    words = [cell for cell in cells if cell != "1" and not is_missing(cell)]
    looks_so = len(set(cells)) < len(cells) or any(map(_UNIT.fullmatch, words))
    return bool(words) and looks_so and not any(map(is_quantity, words))


def _holds_numbers(cells: list[str]) -> bool:
    quantities = sum(map(is_quantity, cells))
    return 2 * quantities > sum(not is_missing(cell) for cell in cells)


def uncommented(cells: list[str]) -> list[str]:
    """NumPy writes "# " before its header."""
    if len(cells) > 1 and cells[0] == "#":
        return cells[1:]
    return [cell.removeprefix("# ") for cell in cells[:1]] + cells[1:]


def _is_short_header(cells: list[str], width: int) -> bool:
    return not cells[0].startswith("#") and len(cells) >= max(width - 1 if width < 4 else width // 2, 1)


def _has_row_names(body: list[list[str]], width: int) -> bool:
    """Row names are distinct text or a rising count; a column of "1,5" cut at its commas is neither."""
    firsts = [cells[0].strip() for cells in body]
    if all(name.isdecimal() for name in firsts):
        return width > 2 and all(int(a) < int(b) for a, b in pairwise(firsts))
    return len(set(firsts)) == len(firsts) and not any(map(is_quantity, firsts))


def _is_header(first: list[str], below: list[list[str]], numeric: list[int], width: int) -> bool | None:
    """Whether a row names the columns; None if it cannot be told."""
    cells = [first[j].strip() for j in numeric if j < len(first)]
    numbers = [cell for cell in cells if is_quantity(cell)]
    words = [cell for cell in cells if not is_quantity(cell) and not is_missing(cell)]
    if not numeric or (words and len(words) >= len(numbers) and len(words) > (len(numbers) == 1)):
        return True
    if len(first) < width and not numbers:
        return True
    whole = bool(numbers) and all(_WHOLE.fullmatch(cell) for cell in numbers)
    columns = [j for j in numeric if j < len(first) and is_quantity(first[j])]
    under = [[row[j].strip() for j in columns if j < len(row)] for row in below]
    only_whole_row = whole and bool(under) and not any(all(map(_WHOLE.fullmatch, row)) for row in under)
    counts_up = len(numbers) > 1 and numbers == [str(j) for j in range(len(numbers))]
    if counts_up and (only_whole_row or len(numbers) > 4 or not first[0].strip()):  # pandas' default names
        return True if not any(map(_rises, under)) or only_whole_row else None
    if words or not first[0].strip():
        return None
    # Years, wavelengths and hours are names too. They rise along the row, as the rows below mostly do not.
    if len(numbers) < 2 or not _rises(numbers):
        return False
    if only_whole_row or (whole and _are_years(numbers) and not any(map(_are_years, under))):
        return None
    stands_out = 2 * sum(map(_rises, under)) < len(under)
    is_even = whole and len({int(b) - int(a) for a, b in pairwise(numbers)}) == 1
    has_text = len(first) > len(numeric)
    return None if stands_out and len(numbers) > (2 if is_even or (whole and has_text) else 4) else False


def _are_years(cells: list[str]) -> bool:
    return all(re.fullmatch(r"(19|20)\d\d", cell) for cell in cells)


def _rises(cells: list[str]) -> bool:
    """Whether the cells are numbers in strict order, either way."""
    try:
        steps = [b - a for a, b in pairwise(float(cell.replace(",", ".")) for cell in cells)]
    except ValueError:
        return False
    return all(step > 0 for step in steps) or (len(steps) > 3 and all(step < 0 for step in steps))
