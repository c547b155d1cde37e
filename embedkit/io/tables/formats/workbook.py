"""Excel workbooks, in blocks of rows."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from embedkit.io.tables.layout import HEAD_ROWS, filled_length, find_layout
from embedkit.io.tables.numbers import is_quantity
from embedkit.io.tables.table import BLOCK_BYTES, Block, ReadOptions, abridged


def read_workbook(path: Path, options: ReadOptions) -> Iterator[Block]:
    try:
        with path.open("rb") as file:
            sheet = _choose_sheet(CalamineWorkbook.from_filelike(file), options.key)
    except CalamineError as error:
        raise ValueError(f"not a readable workbook ({error})") from None
    margin = sheet.start[1] if sheet.start else 0
    grid = sheet.to_python(skip_empty_area=False)
    texts = ((i, [_text(value) for value in row[margin:]]) for i, row in enumerate(grid, 1))
    rows = (row for row in islice(texts, options.skip, None) if filled_length(row[1]))
    head = list(islice(rows, HEAD_ROWS))
    layout = find_layout(head, options.header, "row")
    data = (row for row in chain(head, rows) if row[0] >= layout.start)
    size = BLOCK_BYTES // (16 * len(layout.names)) + 1
    block = list(islice(data, size))
    while True:
        yield Block(*layout.gather(block, "row"), named=layout.named, notes=list(layout.notes))
        if not (block := list(islice(data, size))):
            return


def _choose_sheet(workbook: CalamineWorkbook, key: str | None) -> Any:
    load = partial(workbook.get_sheet_by_name, load_merged_cells=False)
    if key is not None:
        if key not in workbook.sheet_names:
            raise ValueError(f"there is no sheet {key!r}; the sheets are {abridged(workbook.sheet_names)}")
        return load(key)
    visible = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    filled = [sheet for sheet in map(load, visible) if sheet.height]
    if not filled:
        raise ValueError("the workbook is empty")
    # A cover or a sheet of notes has no numbers to map.
    tables = [sheet for sheet in filled if _has_numbers(sheet)] or filled
    if len(tables) > 1:
        raise ValueError(f"choose a sheet with --key: {abridged([sheet.name for sheet in tables])}")
    return tables[0]


def _has_numbers(sheet: Any) -> bool:
    return any(is_quantity(_text(value)) for row in sheet.to_python(nrows=HEAD_ROWS) for value in row)


def _text(value: Any) -> str:
    """A cell as text, so that sheets and text files share one reading of columns."""
    if type(value) is float:
        return repr(value).removesuffix(".0")
    return str(value).upper() if type(value) is bool else str(value)
