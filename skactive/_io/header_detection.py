"""Detection of the title rows and the header row in a grid of cells.

The rules and their thresholds are heuristic. An ambiguous file raises an error that names the
option that resolves it.
"""

from collections.abc import Sequence
from itertools import chain, pairwise
from pathlib import Path
from statistics import median_high
from typing import NamedTuple

from skactive._data.cell_parser import CellType, ParseOptions, parse_cell
from skactive._data.column_types import is_id_name
from skactive._io.table import FileTable, format_cell, normalize_cell
from skactive._targets.labels import is_blank

# Detection examines this many rows at the start of a file.
SAMPLE_ROW_COUNT = 200
_MAX_TITLE_ROWS = 10
# The limit for title rows that have as many filled cells as the header.
_MAX_FULL_TITLE_ROWS = 3
# A cell with at least this many words is a sentence, and thus unlikely to be a header.
_MIN_SENTENCE_WORDS = 4
_MAX_HEADER_WORDS = 2

_COMMON_HEADERS = {
    "abstract",
    "body",
    "category",
    "comment",
    "content",
    "date",
    "description",
    "item",
    "label",
    "message",
    "name",
    "notes",
    "path",
    "question",
    "review",
    "sentence",
    "subject",
    "text",
    "texts",
    "title",
    "tweet",
    "url",
}


class SourceRow(NamedTuple):
    """A row of a file, with the number of the line on which it begins."""

    line_number: int
    cells: Sequence[object]

    @property
    def filled_count(self) -> int:
        """The number of cells that are not blank."""
        return sum(not is_blank(cell) for cell in self.cells)


class ReadOptions(NamedTuple):
    """The user's options for reading a file. None selects the default or automatic detection."""

    expected_headers: tuple[str, ...] = ()
    has_header: bool | None = None
    separator: str | None = None
    encoding: str | None = None
    worksheet: str | None = None


def build_table(path: Path, rows: list[SourceRow], options: ReadOptions) -> FileTable:
    """Build a table from the non-blank ``rows`` of a file, without titles and empty columns."""
    if not rows:
        raise ValueError(f"{path} is empty.")

    sample = rows[:SAMPLE_ROW_COUNT]
    header_index = _detect_header(path, sample, options)
    if header_index is None:
        data_rows = rows
        headers = [""] * median_high(len(row.cells) for row in sample)
    else:
        data_rows = rows[header_index + 1 :]
        headers = list(map(format_cell, rows[header_index].cells))

    columns = _transpose_rows(path, data_rows, len(headers))
    used_indices = [
        index
        for index, header in enumerate(headers)
        if header.strip() or not all(map(is_blank, columns[index]))
    ]

    # Part of the store format: the generated headers are the field names of row keys.
    if header_index is not None:
        used_headers = [headers[index] for index in used_indices]
    elif len(used_indices) == 1:
        used_headers = ["text"]
    else:
        used_headers = [f"column {index + 1}" for index in used_indices]

    return FileTable(
        path,
        used_headers,
        [columns[index] for index in used_indices],
        [row.line_number for row in data_rows],
        has_header=header_index is not None,
    )


def find_named_header(rows: list[SourceRow], expected_headers: Sequence[str]) -> int | None:
    """Return the index of a row that has a common or expected header and only titles above it."""
    known_headers = _COMMON_HEADERS | set(map(normalize_cell, expected_headers))
    typical_filled_count = median_high(row.filled_count for row in rows)

    for row_index, row in enumerate(rows[: _MAX_TITLE_ROWS + 1]):
        known_count = _count_known_headers(rows[row_index:], known_headers)
        if known_count == 0 or row.filled_count < typical_filled_count / 2:
            continue
        if _is_fuller_than_rows_above(rows, row_index):
            return row_index
        # Equally full rows above may be data, so one known header among other cells is too few.
        if known_count >= min(row.filled_count, 2) and row_index <= _MAX_FULL_TITLE_ROWS:
            return row_index
    return None


def _detect_header(path: Path, rows: list[SourceRow], options: ReadOptions) -> int | None:
    """Return the index of the header row, or None if every row is data."""
    if options.has_header is False:
        return None

    header_index = find_named_header(rows, options.expected_headers)
    if header_index is not None:
        if options.has_header is None and _may_have_data_above(rows, header_index):
            raise ValueError(
                f"{path}, line {rows[header_index].line_number}: this may be the header below a "
                "title, or a data row. Pass --header or --no-header."
            )
        return header_index

    title_count = _count_title_rows(rows)
    if options.has_header or _starts_with_header(path, rows[title_count:]):
        return title_count
    if title_count > 0:
        raise ValueError(
            f"{path}, line {rows[0].line_number}: this may be a title, or a data row with few "
            "cells. Delete it if it is a title, and pass --header or --no-header."
        )
    return None


def _transpose_rows(path: Path, rows: list[SourceRow], column_count: int) -> list[list[object]]:
    """Return the cells by column. Short rows are padded, and trailing blank cells are dropped."""
    row_cells = []
    for line_number, cells in rows:
        if len(cells) != column_count:
            if not all(map(is_blank, cells[column_count:])):
                raise ValueError(
                    f"{path}, line {line_number}: it has {len(cells)} cells, but the table has "
                    f"{column_count} columns. Quote any text that contains the separator, or pass "
                    "--separator."
                )
            padding = [""] * (column_count - len(cells))
            cells = [*cells[:column_count], *padding]
        row_cells.append(cells)

    flat_cells = list(chain.from_iterable(row_cells))
    return [flat_cells[index::column_count] for index in range(column_count)]


def _count_known_headers(rows: list[SourceRow], known_headers: set[str]) -> int:
    """Count the cells of the first row that are known headers or name an id."""
    known_count = 0
    for column_index, cell in enumerate(rows[0].cells):
        is_id_header = not is_blank(cell) and is_id_name(cell)
        is_known = is_id_header or normalize_cell(cell) in known_headers
        if is_known and not _is_repeated_below(rows, column_index):
            known_count += 1
    return known_count


def _is_fuller_than_rows_above(rows: list[SourceRow], row_index: int) -> bool:
    return all(row.filled_count < rows[row_index].filled_count for row in rows[:row_index])


def _may_have_data_above(rows: list[SourceRow], header_index: int) -> bool:
    """Return whether nothing distinguishes the rows above a header from data rows."""
    if _is_fuller_than_rows_above(rows, header_index):
        return False

    # Blank lines above the header separate it from the title.
    spacings = [below.line_number - above.line_number for above, below in pairwise(rows)]
    if spacings[header_index - 1] > max(spacings[header_index:], default=1):
        return False

    # A number or a date in the next row shows that the header differs from the data.
    next_cells = rows[header_index + 1].cells if header_index + 1 < len(rows) else ()
    return rows[header_index].filled_count <= 1 or not any(map(_is_number_or_date, next_cells))


def _count_title_rows(rows: list[SourceRow]) -> int:
    """Count the leading rows that fill few cells and end before the last column."""
    last_indices = list(map(_find_last_filled_index, rows))
    typical_last_index = median_high(last_indices)
    typical_filled_count = median_high(row.filled_count for row in rows)

    is_title = [
        last_index < typical_last_index and row.filled_count <= typical_filled_count / 2
        for row, last_index in zip(rows, last_indices, strict=True)
    ]
    return min(is_title.index(False), _MAX_TITLE_ROWS)


def _find_last_filled_index(row: SourceRow) -> int:
    return max(index for index, cell in enumerate(row.cells) if not is_blank(cell))


def _starts_with_header(path: Path, rows: list[SourceRow]) -> bool:
    """Return whether the first row is a header. Raise a ValueError if that is ambiguous."""
    first_cells = rows[0].cells

    # pandas numbers unnamed columns from 0, after an empty header if it writes the index.
    numbers = [str(index) for index in range(len(first_cells))]
    if list(map(format_cell, first_cells)) in (numbers, ["", *numbers[:-1]]):
        return len(first_cells) > 2

    votes = {
        _classify_first_cell(rows, column_index)
        for column_index, cell in enumerate(first_cells)
        if not is_blank(cell)
    }
    votes.discard(None)
    if len(votes) != 1:
        raise ValueError(
            f"{path}, line {rows[0].line_number}: this may be the header or the first data row. "
            "Pass --header or --no-header."
        )
    return True in votes


def _classify_first_cell(rows: list[SourceRow], column_index: int) -> bool | None:
    """Return True if a column starts with a header, False if with data, and None if unclear."""
    first_cell = rows[0].cells[column_index]
    if _is_number_or_date(first_cell) or _is_repeated_below(rows, column_index):
        return False

    cells_below = _get_filled_cells(rows[1:], column_index)
    is_mostly_numeric = sum(map(_is_number_or_date, cells_below)) > len(cells_below) / 2
    is_categorical = len(set(map(normalize_cell, cells_below))) < len(cells_below) / 2
    if not cells_below or is_mostly_numeric or is_categorical:
        return True

    word_count = _count_words(first_cell)
    is_shortest = word_count < min(map(_count_words, cells_below))
    if word_count >= _MIN_SENTENCE_WORDS and (len(rows[0].cells) == 1 or not is_shortest):
        return False
    if word_count <= _MAX_HEADER_WORDS and is_shortest:
        return True
    return None


def _is_repeated_below(rows: list[SourceRow], column_index: int) -> bool:
    """Return whether a column's first cell recurs twice. Once may be a repeated header."""
    texts_below = list(map(normalize_cell, _get_filled_cells(rows[1:], column_index)))
    return texts_below.count(normalize_cell(rows[0].cells[column_index])) > 1


def _get_filled_cells(rows: list[SourceRow], column_index: int) -> list[object]:
    cells = (row.cells[column_index] for row in rows if column_index < len(row.cells))
    return [cell for cell in cells if not is_blank(cell)]


def _is_number_or_date(cell: object) -> bool:
    cell_type, _ = parse_cell(format_cell(cell), ParseOptions())
    return cell_type in (CellType.NUMBER, CellType.DATE)


def _count_words(cell: object) -> int:
    return len(format_cell(cell).split())
