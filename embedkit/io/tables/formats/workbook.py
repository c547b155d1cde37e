"""Excel and OpenDocument workbooks."""

from collections.abc import Iterator
from itertools import chain, islice

from python_calamine import CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from embedkit.io.tables.dialect import BLANK, Dialect
from embedkit.io.tables.formats.delimited import table_blocks
from embedkit.io.tables.numbers import is_quantity
from embedkit.io.tables.table import Block, choose_entry
from embedkit.io.tables.text import Source


def read_workbook(source: Source) -> Iterator[Block]:
    """A sheet's rows become lines of CSV, so that sheets and text files share one reading."""
    with source.path.open("rb") as file:
        sheet = _choose_sheet(CalamineWorkbook.from_filelike(file), source.options.key)
    margin = sheet.start[1] if sheet.start else 0
    rows = islice(enumerate(sheet.to_python(skip_empty_area=False), 1), source.options.skip, None)
    lines = ((number, ",".join(map(_text, row[margin:]))) for number, row in rows)
    return table_blocks((line for line in lines if line[1].strip(BLANK + ",")), Dialect(","), source, "row")


def _choose_sheet(workbook: CalamineWorkbook, key: str | None) -> CalamineSheet:
    visible = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    names = visible if key is None else [choose_entry(key, workbook.sheet_names, "sheet")]
    sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    # A cover or a sheet of notes has no numbers to map.
    cells = {name: chain(*sheet.to_python(nrows=200)) for name, sheet in sheets.items()}
    tables = [name for name in names if any(is_quantity(str(value)) for value in cells[name])]
    return sheets[choose_entry(key, tables or names, "sheet")]


def _text(value: object) -> str:
    if type(value) is float:
        return repr(value).removesuffix(".0")
    return str(value).upper() if type(value) is bool else '"' + str(value).replace('"', '""') + '"'
