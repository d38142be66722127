"""The ids and items by which the label store identifies the rows of a file.

They are normalized so that they do not change when a spreadsheet program saves the file. Every
result is part of the store format.
"""

import datetime
import re
from collections import Counter
from collections.abc import Hashable
from itertools import repeat
from typing import TypeAlias

from skactive._data.canonical import unescape_formula
from skactive._data.cell_parser import EPOCH, CellType, CellTypeArray, ParseOptions, parse_cells
from skactive._data.containers import take_rows
from skactive._io.table import FileTable, format_cell, normalize_cell
from skactive._typing import FloatArray

ItemValue: TypeAlias = str | float | None
# The text of a row with one key column, or else its values by column name.
Item: TypeAlias = str | dict[str, ItemValue]

# The number of distinct cells from which a column's number and date formats are inferred.
_FORMAT_SAMPLE_SIZE = 2000
# An integer with optional leading zeros and an optional zero fraction, such as "007" or "7.0".
_INTEGER_PATTERN = re.compile(r"0*(\d+)(?:[.,]0*)?")


def normalize_id(cell: object) -> str:
    """Return an id with normalized case and whitespace, and an integer without padding."""
    text = normalize_cell(cell)
    match = _INTEGER_PATTERN.fullmatch(text)
    return match[1] if match else text


def build_row_ids(table: FileTable, id_column: str) -> list[str]:
    """Return the id of each row. Raise a ValueError if an id is blank or repeated."""
    cells = table[id_column]
    normalized_ids = list(map(normalize_id, cells))
    id_counts = Counter(normalized_ids)

    position_by_id: dict[str, int] = {}
    for position, row_id in enumerate(normalized_ids):
        if not row_id:
            raise ValueError(
                f"{table.format_location(position)}: the row has no "
                f"{table.get_header(id_column)!r}. Give each row a unique id."
            )
        # Ids that differ only in case or padding keep their text, so that none takes the label of
        # another. The NUL prefix distinguishes them from normalized ids.
        if id_counts[row_id] > 1:
            row_id = f"\0{format_cell(cells[position]).strip()}"

        if row_id in position_by_id:
            raise ValueError(
                f"{table.format_location(position)}: the id {cells[position]!r} is also on line "
                f"{table.line_numbers[position_by_id[row_id]]}."
            )
        position_by_id[row_id] = position
    return list(position_by_id)


def build_items(table: FileTable, key_columns: list[str]) -> list[Item]:
    """Return the item of each row, from its cells in ``key_columns``."""
    if len(key_columns) == 1:
        return table.map_column(_normalize_item_text, key_columns[0])

    columns = [_build_item_values(table, name) for name in key_columns]
    rows = zip(*columns, strict=True)
    # This is dict(zip(key_columns, row)) for each row, without a Python-level loop.
    return list(map(dict, map(zip, repeat(key_columns), rows)))


def to_hashable(item: Item) -> Hashable:
    """Return a value that identifies ``item`` among the items of one table."""
    return tuple(item.values()) if isinstance(item, dict) else item


def parse_table_column(table: FileTable, name: str) -> tuple[CellTypeArray, FloatArray]:
    """Return the type and the numeric value of each cell of a column, of shape (n_rows,) each."""
    column = table.factorize_column(name)
    cell_types, values = _parse_texts(column.uniques)
    return cell_types[column.codes], values[column.codes]


def _parse_texts(texts: list[str]) -> tuple[CellTypeArray, FloatArray]:
    return parse_cells(texts, ParseOptions.from_cells(texts[:_FORMAT_SAMPLE_SIZE]))


def _build_item_values(table: FileTable, name: str) -> list[ItemValue]:
    column = table.factorize_column(name)
    cell_types, values = _parse_texts(column.uniques)
    item_values = list(map(_to_item_value, column.uniques, cell_types.tolist(), values.tolist()))
    return take_rows(item_values, column.codes)


def _to_item_value(text: str, cell_type: int, value: float) -> ItemValue:
    if cell_type == CellType.MISSING:
        return None
    if cell_type == CellType.NUMBER:
        return value
    if cell_type == CellType.DATE:
        return (EPOCH + datetime.timedelta(seconds=value)).isoformat()
    return _normalize_item_text(text)


def _normalize_item_text(text: str) -> str:
    """Undo the changes to spaces, line endings and formulas that saving a file can cause."""
    return unescape_formula(text.replace("\xa0", " ").replace("\r\n", "\n").strip())
