"""The in-memory form of a tabular file."""

import datetime
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from skactive._data.canonical import is_missing
from skactive._data.cell_parser import FactorizedColumn, factorize, normalize_text
from skactive._data.containers import take_rows

_ResultT = TypeVar("_ResultT")


class FileTable:
    """The cells of a file, stored by column and never modified.

    A column has a *header*, which is its title as written in the file, and a *name*, which is the
    normalized and unique form by which it is looked up.

    Parameters
    ----------
    path : Path
        The file, which error messages refer to.
    headers : list of str
        The header of each column.
    columns : list of lists
        The cells of each column.
    line_numbers : list of int
        The line of the file on which each row begins.
    has_header : bool, default=True
        False if the file has no header row, and ``headers`` were generated.
    arrow_types : sequence, default=()
        For a Parquet file, the Arrow types of the leading columns. None means unknown.
    text_cache : dict, default=None
        Results of `factorize_column` to reuse, by column name.
    """

    def __init__(
        self,
        path: Path,
        headers: list[str],
        columns: list[list[object]],
        line_numbers: list[int],
        *,
        has_header: bool = True,
        arrow_types: Sequence[object] = (),
        text_cache: dict[str, FactorizedColumn] | None = None,
    ) -> None:
        self.path = path
        self.headers = headers
        self.columns = columns
        self.line_numbers = line_numbers
        self.has_header = has_header
        self.arrow_types = arrow_types
        self._text_cache = text_cache or {}

    def __len__(self) -> int:
        return len(self.line_numbers)

    def __getitem__(self, name: str) -> list[object]:
        return self.columns[self.names.index(name)]

    @cached_property
    def names(self) -> list[str]:
        """The column names. The second column with one header gets the suffix " (2)"."""
        # Part of the store format: the names are the field names of row keys.
        names = []
        counts: Counter[str] = Counter()
        for name in map(normalize_cell, self.headers):
            counts[name] += 1
            names.append(name if counts[name] == 1 else f"{name} ({counts[name]})")
        return names

    def find_column(self, header: str) -> str:
        """Return the name of the only column with this header, ignoring case and spacing."""
        name = normalize_cell(header)
        if name not in self.names:
            raise ValueError(
                f"{self.path} has no column {header!r}. "
                f"Its columns are {self.format_headers(self.names)}."
            )
        if f"{name} (2)" in self.names:
            raise ValueError(
                f"{self.path} has several columns named {header!r}. Rename all but one."
            )
        return name

    def get_header(self, name: str) -> str:
        """Return the header of a column, without surrounding whitespace."""
        return self.headers[self.names.index(name)].strip()

    def format_headers(self, names: Iterable[str]) -> str:
        """Return the quoted headers of these columns, for a message."""
        return ", ".join(repr(self.get_header(name)) for name in names)

    def format_location(self, position: int) -> str:
        """Return the path and the line number of a row, for a message."""
        return f"{self.path}, line {self.line_numbers[position]}"

    def factorize_column(self, name: str) -> FactorizedColumn:
        """Return the distinct texts of a column, and the index of each row's text among them."""
        if name not in self._text_cache:
            cells = self[name]
            is_text = set(map(type, cells)) == {str}
            texts = cells if is_text else list(map(format_cell, cells))
            self._text_cache[name] = factorize(texts)
        return self._text_cache[name]

    def map_column(self, function: Callable[[str], _ResultT], name: str) -> list[_ResultT]:
        """Apply ``function`` once to each distinct text of a column. Return one result per row."""
        column = self.factorize_column(name)
        return take_rows(list(map(function, column.uniques)), column.codes)

    def take_rows(self, positions: list[int]) -> "FileTable":
        """Return a table of the rows at ``positions``."""
        return FileTable(
            self.path,
            self.headers,
            [take_rows(column, positions) for column in self.columns],
            take_rows(self.line_numbers, positions),
            arrow_types=self.arrow_types,
        )

    def with_columns(self, new_columns: Mapping[str, Sequence[object]]) -> "FileTable":
        """Return a table in which each new column replaces the one of its name, or is appended."""
        headers = list(self.headers)
        columns = list(self.columns)
        for name, cells in new_columns.items():
            if name in self.names:
                columns[self.names.index(name)] = list(cells)
            else:
                headers.append(name)
                columns.append(list(cells))

        arrow_types = [
            None if name in new_columns else arrow_type
            for name, arrow_type in zip(self.names, self.arrow_types, strict=False)
        ]
        text_cache = {
            name: column for name, column in self._text_cache.items() if name not in new_columns
        }
        return FileTable(
            self.path,
            headers,
            columns,
            self.line_numbers,
            arrow_types=arrow_types,
            text_cache=text_cache,
        )


def format_cell(cell: object) -> str:
    """Return the text that a CSV file would hold for a cell of any file format."""
    # Part of the store format: row keys are computed from this text.
    if type(cell) is str:
        return cell
    if is_missing(cell):
        return ""
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return str(cell)


def normalize_cell(cell: object) -> str:
    """Return the text of a cell with normalized Unicode, whitespace and case."""
    # Part of the store format: column names and row ids are normalized in this way.
    return normalize_text(format_cell(cell)).casefold()
