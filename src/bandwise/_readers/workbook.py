"""Excel and OpenDocument workbooks. A sheet is exported as CSV, and then read like any other."""

import csv
import io
from datetime import date, time, timedelta
from pathlib import Path

from bandwise._errors import BandwiseError
from bandwise._readers.cell_patterns import format_float
from bandwise._readers.options import find_index, format_names


def export_sheet(path: Path, sheet_name: str | None, csv_path: Path) -> list[str]:
    """Write a sheet to `csv_path`, one line per row, and return notes.

    By default it is the first visible sheet that is not empty.
    """
    import python_calamine as calamine

    try:
        with calamine.CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes())) as workbook:
            sheets = workbook.sheets_metadata
            names = [sheet.name for sheet in sheets]
            if sheet_name is None:
                candidates = [
                    sheet.name
                    for sheet in sheets
                    if sheet.visible == calamine.SheetVisibleEnum.Visible
                    and sheet.typ == calamine.SheetTypeEnum.WorkSheet
                ]
            else:
                candidates = [names[find_index(sheet_name, names, "sheet")]]
            loaded_sheets = (
                workbook.get_sheet_by_name(name, load_merged_cells=False) for name in candidates
            )
            sheet = next((sheet for sheet in loaded_sheets if sheet.height), None)
            if sheet is None:
                raise BandwiseError(f"The sheet is empty. The sheets are: {format_names(names)}.")
            with csv_path.open("w", encoding="utf-8", newline="") as file:
                # iter_rows includes leading empty rows, so line numbers equal row numbers.
                rows = ([_format_cell(cell) for cell in row] for row in sheet.iter_rows())
                csv.writer(file, lineterminator="\n").writerows(rows)
    except calamine.CalamineError as error:
        raise BandwiseError(
            f"The file cannot be read as a workbook: {error}. Export the table as CSV."
        ) from None
    other_names = [name for name in candidates if name != sheet.name]
    if not other_names:
        return []
    return [f"read sheet {sheet.name!r}; --sheet selects another: {format_names(other_names)}"]


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        return format_float(cell)
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, timedelta):
        return str(cell)  # such as "1 day, 2:30:00"
    return " ".join(str(cell).splitlines())
