"""Writing of CSV files that are safe to open in a spreadsheet program."""

import csv
from collections.abc import Iterable
from pathlib import Path

from skactive._data.canonical import FORMULA_PREFIXES
from skactive._data.cell_parser import CellType, FactorizedColumn, ParseOptions, parse_cell
from skactive._data.containers import take_rows


def write_csv(
    path: str | Path,
    headers: Iterable[str],
    columns: Iterable[FactorizedColumn],
    delimiter: str = ",",
) -> None:
    """Write columns of text, and escape each cell that a spreadsheet would evaluate."""
    escaped_columns = [
        take_rows(list(map(escape_formula, column.uniques)), column.codes) for column in columns
    ]
    # Excel needs the byte order mark to recognize UTF-8.
    with open(path, "w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(map(escape_formula, headers))
        writer.writerows(zip(*escaped_columns, strict=True))


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to a formula. A signed number or a lone dash is not a formula."""
    stripped = text.lstrip()
    if not stripped.startswith(FORMULA_PREFIXES) or stripped.rstrip() == "-":
        return text

    cell_type, _ = parse_cell(text, ParseOptions())
    return text if cell_type == CellType.NUMBER else f"'{text}"
