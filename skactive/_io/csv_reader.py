"""Parsing of CSV, TSV and plain text, with detection of the delimiter."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import clevercsv

from skactive._io.header_detection import (
    SAMPLE_ROW_COUNT,
    ReadOptions,
    SourceRow,
    build_table,
    find_named_header,
)
from skactive._io.table import FileTable, format_cell

# The ASCII unit separator does not occur in text, so it leaves each line in one cell.
_NO_DELIMITER = "\x1f"
# The delimiter for each value of the option ``separator``.
DELIMITERS = {",": ",", ";": ";", "|": "|", "tab": "\t", "none": _NO_DELIMITER}

# Excel accepts a first line such as "sep=;".
_EXCEL_DELIMITER_PATTERN = re.compile(r'"?sep=(.)"?(?=\r|\n)')

# Replaces the csv module's limit of 131,072 characters per cell.
_MAX_CELL_CHARACTERS = 2**30
# The lengths of the prefixes on which the sniffer runs, and on which delimiters are tested.
# Heuristic.
_SNIFFER_CHARACTER_COUNT = 10_000
_SAMPLE_CHARACTER_COUNT = 5_000_000
# The number of distinct cells above which the table of interned strings is cleared. Heuristic.
_MAX_INTERNED_CELLS = 200_000
# The fraction of the rows that a delimiter must split consistently. Heuristic.
_MIN_CONSISTENT_FRACTION = 0.9


def parse_delimited_text(path: Path, text: str, options: ReadOptions) -> FileTable:
    """Parse the ``text`` of a CSV or TSV file."""
    csv.field_size_limit(_MAX_CELL_CHARACTERS)

    delimiter = DELIMITERS.get(options.separator or "")
    if declaration := _EXCEL_DELIMITER_PATTERN.match(text):
        delimiter = delimiter or declaration[1]
        text = text[declaration.end() :]
    if delimiter is None:
        delimiter = _detect_delimiter(path, text[:_SAMPLE_CHARACTER_COUNT], options)

    rows: list[SourceRow] = []
    try:
        rows.extend(_iter_rows(text, delimiter, strict=True))
    except csv.Error as error:
        # ``rows`` ends before the invalid row, whose line number the lenient parser finds.
        lenient_rows = list(islice(_iter_rows(text, delimiter, strict=False), len(rows) + 1))
        raise ValueError(
            f"{path}, line {lenient_rows[-1].line_number}: a quote is not closed, or text follows "
            f'it ({error}). Quote the whole cell, and write a quote inside it as "".'
        ) from error
    return build_table(path, rows, options)


def parse_plain_text(path: Path, text: str, options: ReadOptions) -> FileTable:
    """Parse one text per line, or a tab-separated table if most lines contain a tab."""
    rows = []
    tabbed_count = 0
    for line_number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if line.strip():
            rows.append(SourceRow(line_number, [line.rstrip("\n")]))
            if "\t" in line:
                tabbed_count += 1

    if options.separator:
        return parse_delimited_text(path, text, options)
    if tabbed_count > len(rows) / 2:
        return parse_delimited_text(path, text, options._replace(separator="tab"))
    return build_table(path, rows, options._replace(has_header=bool(options.has_header)))


def _iter_rows(text: str, delimiter: str, strict: bool) -> Iterator[SourceRow]:
    """Iterate over the rows that are not blank."""
    # Spaces after a delimiter belong to the cell, unless they also precede a quoted cell.
    escaped = re.escape(delimiter)
    padded_cell = re.search(rf'{escaped} +"[^"]*" *({escaped}|\r|\n|$)', text)
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=delimiter,
        strict=strict,
        skipinitialspace=padded_cell is not None,
    )

    # Equal cells share one string object, which saves most of a table's memory.
    interned_cells: dict[str, str] = {}
    line_number = 1
    for cells in reader:
        if len(interned_cells) > _MAX_INTERNED_CELLS:
            interned_cells.clear()
        if any(map(str.strip, cells)):
            yield SourceRow(line_number, tuple(map(interned_cells.setdefault, cells, cells)))
        line_number = reader.line_num + 1


def _detect_delimiter(path: Path, text: str, options: ReadOptions) -> str:
    """Return the first candidate delimiter that splits ``text`` into a table.

    The sniffer's result is only a candidate, because it also finds a delimiter in a single column
    of sentences.
    """
    samples = {}
    for delimiter in _list_candidate_delimiters(path, text):
        rows = list(islice(_iter_rows(text, delimiter, strict=False), SAMPLE_ROW_COUNT))
        if rows:
            samples[delimiter] = rows

    for delimiter, rows in samples.items():
        header_index = find_named_header(rows, options.expected_headers)
        if header_index is not None and len(rows[header_index].cells) > 1:
            return delimiter

    for delimiter, rows in samples.items():
        if _is_consistent_table(rows):
            return delimiter
    return _NO_DELIMITER


def _list_candidate_delimiters(path: Path, text: str) -> list[str]:
    """Return the distinct delimiters to test, the most likely first."""
    supported = [delimiter for delimiter in DELIMITERS.values() if delimiter != _NO_DELIMITER]
    preferred = ["\t"] if ".tsv" in path.suffixes else []

    # The sniffer rejects NUL characters.
    prefix = text[:_SNIFFER_CHARACTER_COUNT].replace("\0", "")
    if prefix.strip():
        dialect = clevercsv.Sniffer().sniff(prefix, delimiters=supported)
        if dialect and dialect.delimiter:
            preferred.append(dialect.delimiter)
    return list(dict.fromkeys([*preferred, *supported]))


def _is_consistent_table(rows: list[SourceRow]) -> bool:
    """Return whether nearly all rows have several cells, in equal number or below a header."""
    # One exception is allowed even in a short file.
    min_row_count = _MIN_CONSISTENT_FRACTION * len(rows) - 1
    cell_counts = [len(row.cells) for row in rows]
    [(modal_cell_count, modal_row_count)] = Counter(cell_counts).most_common(1)
    split_row_count = sum(cell_count > 1 for cell_count in cell_counts)
    if modal_cell_count == 1 or split_row_count < min_row_count:
        return False
    if modal_row_count >= min_row_count:
        return True

    first_cells = rows[0].cells
    return len(first_cells) > 1 and all(" " not in format_cell(cell) for cell in first_cells)
