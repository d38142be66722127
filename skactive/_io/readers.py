"""Reading of CSV, TSV, plain text, Excel, Parquet and JSON Lines files."""

import gzip
import io
import json
import zipfile
from itertools import chain
from pathlib import Path
from typing import Any

from skactive._io.csv_reader import parse_delimited_text, parse_plain_text
from skactive._io.header_detection import ReadOptions, SourceRow, build_table
from skactive._io.table import FileTable, normalize_cell
from skactive._targets.labels import is_blank

# A table takes about ten times the size of its text in memory.
_MAX_FILE_GIGABYTES = 2
_MAX_FILE_BYTES = _MAX_FILE_GIGABYTES * 10**9
# A worksheet with at most this many rows may hold notes instead of the table, and the header of
# a table is expected within this many rows. Heuristic.
_MAX_NOTE_ROWS = 10


def read_table(path: Path, options: ReadOptions) -> FileTable:
    """Read a file in the format that its suffix indicates, or as CSV for an unknown suffix.

    Raises
    ------
    UnicodeError
        If a text file is not in the expected encoding. The message has no final period, so that
        the caller can append the name of its encoding option.
    ValueError
        If the file is too large, empty, malformed or ambiguous.
    """
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise ValueError(
            f"{path} is larger than the limit of {_MAX_FILE_GIGABYTES} GB. "
            "Remove some columns or rows."
        )

    match Path(path.name.lower().removesuffix(".gz")).suffix:
        case ".xls" | ".ods" | ".numbers" | ".db":
            raise ValueError(
                f"{path} has an unsupported format. "
                "Save it as .xlsx, .csv, .tsv, .parquet or .jsonl."
            )
        case ".xlsx" | ".xlsm":
            table = _read_excel(path, options)
        case ".parquet" | ".pq":
            table = _read_parquet(path)
        case ".jsonl" | ".ndjson" | ".json":
            table = _parse_json_lines(path, _read_text(path, options.encoding))
        case ".txt":
            table = parse_plain_text(path, _read_text(path, options.encoding), options)
        case _:
            table = parse_delimited_text(path, _read_text(path, options.encoding), options)

    if len(table) == 0:
        raise ValueError(f"{path} has no rows.")
    return table


def _read_text(path: Path, encoding: str | None) -> str:
    """Read and decode a file, which may be compressed with gzip."""
    is_compressed = path.suffix.lower() == ".gz"
    with gzip.open(path, "rb") if is_compressed else open(path, "rb") as file:
        content = file.read(_MAX_FILE_BYTES + 1)
    if len(content) > _MAX_FILE_BYTES:
        raise ValueError(f"{path} decompresses to more than the limit of {_MAX_FILE_GIGABYTES} GB.")

    try:
        return content.decode(encoding or "utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = content.count(b"\n", 0, error.start) + 1
        raise UnicodeError(
            f"{path}, line {line_number}: the text is not valid {error.encoding}. "
            "Save the file as CSV UTF-8"
        ) from error


def _parse_json_lines(path: Path, text: str) -> FileTable:
    records = []
    line_numbers = []
    for line_number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if line.strip():
            records.append(_parse_json_record(path, line_number, line))
            line_numbers.append(line_number)

    headers = list(dict.fromkeys(chain.from_iterable(records)))
    columns = []
    for header in headers:
        columns.append([record.get(header) for record in records])
    return FileTable(path, headers, columns, line_numbers)


def _parse_json_record(path: Path, line_number: int, line: str) -> dict[str, object]:
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{path}, line {line_number}: this is not a JSON object on one line. {error.msg}."
        ) from error

    if isinstance(record, dict):
        return record
    if isinstance(record, str):
        return {"text": record}
    raise ValueError(f"{path}, line {line_number}: each line must be a JSON object or a string.")


def _read_parquet(path: Path) -> FileTable:
    from pyarrow import parquet

    table = parquet.read_table(path)
    columns = [column.to_pylist() for column in table.columns]
    row_numbers = list(range(1, len(table) + 1))
    return FileTable(path, table.column_names, columns, row_numbers, arrow_types=table.schema.types)


def _read_excel(path: Path, options: ReadOptions) -> FileTable:
    import openpyxl

    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is not an Excel workbook, or it is password-protected.")

    worksheets = {}
    with open(path, "rb") as file:
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        for worksheet in workbook.worksheets:
            if rows := _read_worksheet(worksheet):
                worksheets[worksheet.title] = rows
    if not worksheets:
        raise ValueError(f"{path} is empty.")

    rows = worksheets[_select_worksheet(path, worksheets, options)]
    column_count = max(len(row.cells) for row in rows)
    padded_rows = []
    for line_number, cells in rows:
        padding = [None] * (column_count - len(cells))
        padded_rows.append(SourceRow(line_number, [*cells, *padding]))
    return build_table(path, padded_rows, options)


def _read_worksheet(worksheet: Any) -> list[SourceRow]:
    """Return the rows of an openpyxl worksheet that are not blank."""
    from openpyxl.utils.escape import unescape

    # Some programs record too few rows in the worksheet's dimensions.
    worksheet.reset_dimensions()

    rows = []
    for line_number, values in enumerate(worksheet.values, start=1):
        cells = [unescape(value) if isinstance(value, str) else value for value in values]
        if not all(map(is_blank, cells)):
            rows.append(SourceRow(line_number, cells))
    return rows


def _select_worksheet(
    path: Path, worksheets: dict[str, list[SourceRow]], options: ReadOptions
) -> str:
    """Return the title of the worksheet that holds the table.

    This is the worksheet in ``options``, or else the only one with the expected headers, or else
    the only one that is longer than a note.
    """
    if options.worksheet is not None:
        requested_title = normalize_cell(options.worksheet)
        titles = [title for title in worksheets if normalize_cell(title) == requested_title]
    else:
        titles = [
            title
            for title, rows in worksheets.items()
            if _contains_headers(rows, options.expected_headers)
        ]
        titles = titles or list(worksheets)
        if len(titles) > 1:
            titles = [title for title in titles if len(worksheets[title]) > _MAX_NOTE_ROWS]

    if len(titles) != 1:
        raise ValueError(
            f"{path} has the worksheets {', '.join(map(repr, worksheets))}. Select one with "
            "--worksheet, or delete the others if this is a sheet for tell."
        )
    return titles[0]


def _contains_headers(rows: list[SourceRow], headers: tuple[str, ...]) -> bool:
    top_cells = chain.from_iterable(row.cells for row in rows[:_MAX_NOTE_ROWS])
    return set(map(normalize_cell, headers)) <= set(map(normalize_cell, top_cells))
