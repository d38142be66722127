"""Writing of CSV, TSV, Excel, Parquet and JSON Lines files, in which text stays text."""

import datetime
import json
import os
import re
from itertools import zip_longest
from math import isfinite, isnan
from pathlib import Path
from typing import Any

from skactive._io.csv_writer import write_csv
from skactive._io.table import FileTable, format_cell

_OUTPUT_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".jsonl")

# Excel's documented limits. The header takes one of a worksheet's 1,048,576 rows.
_MAX_EXCEL_ROWS = 1_048_575
_MAX_EXCEL_CELL_CHARACTERS = 32_767
_MAX_EXCEL_DIGITS = 15
# Characters that XML cannot hold, and an underscore that would begin an escape sequence
# (ECMA-376, section 22.9.2.19).
_XML_ESCAPE_PATTERN = re.compile(
    r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)"
)


def check_output_path(path: Path) -> None:
    """Raise a ValueError unless ``path`` has a supported suffix and its directory exists."""
    if path.suffix.lower() not in _OUTPUT_SUFFIXES:
        raise ValueError(f"{path} must end in one of {', '.join(_OUTPUT_SUFFIXES)}.")
    if not path.parent.is_dir():
        raise ValueError(f"The directory {path.parent} does not exist.")


def write_table(table: FileTable, path: Path, csv_delimiter: str) -> None:
    """Write ``table`` atomically, in the format that the suffix of ``path`` indicates."""
    check_output_path(path)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        match path.suffix.lower():
            case ".csv":
                _write_delimited(table, temporary_path, csv_delimiter)
            case ".tsv":
                _write_delimited(table, temporary_path, "\t")
            case ".xlsx":
                _write_excel(table, temporary_path)
            case ".parquet":
                _write_parquet(table, temporary_path)
            case ".jsonl":
                _write_json_lines(table, temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _write_delimited(table: FileTable, path: Path, delimiter: str) -> None:
    write_csv(path, table.headers, map(table.factorize_column, table.names), delimiter)


def _write_json_lines(table: FileTable, path: Path) -> None:
    has_unique_headers = len(set(table.headers)) == len(table.headers)
    keys = table.headers if has_unique_headers else table.names

    with open(path, "w", encoding="utf-8", errors="backslashreplace") as file:
        for row in zip(*table.columns, strict=True):
            # JSON has no NaN.
            cells = (None if isinstance(cell, float) and isnan(cell) else cell for cell in row)
            record = dict(zip(keys, cells, strict=True))
            print(json.dumps(record, ensure_ascii=False, default=format_cell), file=file)


def _write_parquet(table: FileTable, path: Path) -> None:
    import pyarrow
    from pyarrow import parquet

    arrays = []
    for cells, arrow_type in zip_longest(table.columns, table.arrow_types):
        if arrow_type is None and _has_mixed_types(cells):
            cells = [None if cell is None else format_cell(cell) for cell in cells]
        arrays.append(pyarrow.array(cells, arrow_type))
    parquet.write_table(pyarrow.table(arrays, names=table.headers), path)


def _has_mixed_types(cells: list[object]) -> bool:
    """Return whether no single Arrow type can hold all ``cells``."""
    cell_types = set(map(type, cells)) - {type(None)}
    return len(cell_types) > 1 and cell_types != {int, float}


def _write_excel(table: FileTable, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    if len(table) > _MAX_EXCEL_ROWS:
        raise ValueError(
            f"The table has {len(table):,} rows, but Excel holds at most {_MAX_EXCEL_ROWS:,}. "
            "Write a .csv or .parquet file."
        )
    columns = [list(map(_to_excel_value, column)) for column in table.columns]
    _check_excel_cell_lengths(table, columns)

    workbook = Workbook(write_only=True)
    worksheet = workbook.create_sheet()

    def create_cell(value: object) -> Any:
        cell = WriteOnlyCell(worksheet, value)
        if isinstance(value, str):
            # The type prevents evaluation as a formula, and the format does so after an edit.
            cell.data_type = "s"
            cell.number_format = "@"
        return cell

    worksheet.append([create_cell(_to_excel_value(header)) for header in table.headers])
    for row in zip(*columns, strict=True):
        worksheet.append(list(map(create_cell, row)))
    workbook.save(path)


def _check_excel_cell_lengths(table: FileTable, columns: list[list[object]]) -> None:
    for column in columns:
        for position, value in enumerate(column):
            if isinstance(value, str) and len(value) > _MAX_EXCEL_CELL_CHARACTERS:
                raise ValueError(
                    f"{table.format_location(position)}: Excel would truncate a cell to "
                    f"{_MAX_EXCEL_CELL_CHARACTERS:,} characters. Write a .csv file."
                )


def _to_excel_value(cell: object) -> object:
    """Return ``cell``, converted to text if Excel would round or reject it."""
    if isinstance(cell, float) and isfinite(cell):
        return cell
    if isinstance(cell, int) and abs(cell) < 10**_MAX_EXCEL_DIGITS:
        return cell
    if isinstance(cell, datetime.date | datetime.time) and not getattr(cell, "tzinfo", None):
        return cell
    return _XML_ESCAPE_PATTERN.sub(_escape_xml_character, format_cell(cell)) or None


def _escape_xml_character(match: re.Match[str]) -> str:
    return f"_x{ord(match[0]):04X}_"
