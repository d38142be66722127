"""Matching of the rows of a returned sheet to the rows of the project's file."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skactive._data.cell_parser import CellType, CellTypeArray
from skactive._io.table import FileTable
from skactive._project.project import LabelingProject
from skactive._project.row_keys import build_items, normalize_id, parse_table_column, to_hashable
from skactive._storage.item_keys import compute_key
from skactive._typing import BoolArray, FloatArray

# A column can identify a row if at least this fraction of its cells is distinct. Heuristic.
_MIN_DISTINCT_FRACTION = 0.9
# A spreadsheet program saves about as many digits as it displays. Heuristic.
_RELATIVE_TOLERANCE = 1e-7


class RowMatch(NamedTuple):
    """The store key of a sheet's row, and its position in the project's file.

    The position is None if the row was edited or deleted in the file after it was exported.
    """

    key: str
    position: int | None


class MatchFailure(NamedTuple):
    """The reason why a row of a sheet matches no single row of the file."""

    reason: str


class RowMatcher:
    """Matches rows by id if the sheet has ids, and otherwise by content.

    A row that could be either of two different rows does not match. ``sheet_index`` is the index of
    a row in the sheet, and ``position`` is the index of a row in the project's file.
    """

    def __init__(self, project: LabelingProject, sheet: FileTable) -> None:
        self._project = project
        self._table = project.table
        self._sheet = sheet
        self._shared_columns = [
            name
            for name in project.key_columns
            if name in sheet.names and name != project.id_column
        ]

        self._sheet_ids = None
        if project.id_column is not None and project.id_column in sheet.names:
            self._sheet_ids = list(map(normalize_id, sheet[project.id_column]))

        self._sheet_items = None
        if set(project.key_columns) <= set(sheet.names):
            self._sheet_items = build_items(sheet, project.key_columns)

        if not self._shared_columns and self._sheet_ids is None:
            raise ValueError(
                f"{sheet.path} has none of the columns "
                f"{self._table.format_headers(project.key_columns)}, so its rows cannot be matched."
            )

    def match_row(self, sheet_index: int) -> RowMatch:
        """Match a row of the sheet. Raise a ValueError if that fails."""
        match = self.try_match_row(sheet_index)
        if isinstance(match, MatchFailure):
            raise ValueError(f"{self._sheet.format_location(sheet_index)}: {match.reason}")
        return match

    def try_match_row(self, sheet_index: int) -> RowMatch | MatchFailure:
        """Match a row of the sheet exactly if possible, and otherwise approximately."""
        item = None if self._sheet_items is None else self._sheet_items[sheet_index]

        if self._sheet_ids is not None:
            row_id = self._sheet_ids[sheet_index]
            if positions := self._positions_by_id.get(row_id):
                return self._verify_id_match(sheet_index, positions)
            if match := self._match_removed_row(row_id):
                return match
        elif item is not None:
            positions = self._positions_by_item.get(to_hashable(item))
            if positions:
                return self._require_unique(positions)

        if positions := self._find_similar_rows(sheet_index):
            return self._require_unique(positions)
        if item is not None and (match := self._match_removed_row(item)):
            return match
        return MatchFailure(
            f"no row of {self._table.path} matches this one. Restore its cells, or clear its label."
        )

    def is_unedited(self, sheet_index: int, match: RowMatch) -> bool:
        """Return whether a row of the sheet adds nothing but a label to the matched row."""
        names = [name for name in self._sheet.names if name != self._project.output_columns.label]
        if match.position is None or not set(names) <= set(self._table.names):
            return False
        return all(
            normalize_id(self._sheet[name][sheet_index])
            == normalize_id(self._table[name][match.position])
            for name in names
        )

    def _match_removed_row(self, id_or_item: object) -> RowMatch | None:
        """Match a row that was exported under this id or item, and is no longer in the file."""
        key = compute_key(id_or_item)
        return RowMatch(key, None) if self._project.store.was_requested(key) else None

    def _verify_id_match(self, sheet_index: int, positions: list[int]) -> RowMatch | MatchFailure:
        """Use the other cells to confirm, or to choose among, the ``positions`` with a row's id."""
        if not self._shared_columns:
            return self._require_unique(positions)

        is_id_unique = len(positions) == 1
        if (
            is_id_unique
            and self._sheet_items is not None
            and self._sheet_items[sheet_index] == self._project.items[positions[0]]
        ):
            return self._require_unique(positions)

        is_equal = self._compare_cells(sheet_index)
        equal_positions = np.flatnonzero(is_equal.all(axis=1)).tolist()
        confirmed_positions = [position for position in positions if position in equal_positions]
        if confirmed_positions:
            return self._require_unique(confirmed_positions)

        is_mostly_equal = is_equal[positions[0]].sum() > len(self._shared_columns) / 2
        if equal_positions and is_id_unique and not is_mostly_equal:
            return MatchFailure(
                f"its id is that of {self._table.format_location(positions[0])}, but its cells are "
                f"those of line {self._table.line_numbers[equal_positions[0]]}. Restore the ids, "
                "or sort whole rows."
            )
        return self._require_unique(positions)

    def _find_similar_rows(self, sheet_index: int) -> list[int]:
        """Return the positions of the rows that are equal except for formatting.

        If there are none, return those that share at least half of the cells, including a text in
        a discriminative column.
        """
        if not self._shared_columns:
            return []

        is_equal = self._compare_cells(sheet_index)
        is_similar = is_equal.all(axis=1)
        if not is_similar.any():
            cell_types, _ = self._sheet_cells
            is_text = cell_types[sheet_index] >= CellType.WORD
            shares_text = is_equal[:, self._is_discriminative & is_text].any(axis=1)
            shares_half = is_equal.sum(axis=1) >= len(self._shared_columns) / 2
            is_similar = shares_text & shares_half
        return np.flatnonzero(is_similar).tolist()

    def _require_unique(self, positions: list[int]) -> RowMatch | MatchFailure:
        """Match the first of ``positions``, provided that all of them have the same key."""
        row_keys = self._project.row_keys
        line_numbers = self._table.line_numbers
        first_position = positions[0]
        for position in positions:
            if row_keys[position] != row_keys[first_position]:
                return MatchFailure(
                    f"this could be line {line_numbers[first_position]} or line "
                    f"{line_numbers[position]} of {self._table.path}. Restore its id and its other "
                    "cells."
                )
        return RowMatch(row_keys[first_position], first_position)

    def _compare_cells(self, sheet_index: int) -> BoolArray:
        """Compare a sheet row with all rows of the file. The shape is (n_rows, n_shared)."""
        all_cell_types, all_values = self._sheet_cells
        values = all_values[sheet_index]
        is_fractional = (all_cell_types[sheet_index] == CellType.NUMBER) & (values % 1 != 0)
        tolerances = np.where(is_fractional, _RELATIVE_TOLERANCE * np.abs(values), 0)

        is_close = np.abs(self._file_values - values) <= tolerances
        are_both_missing = np.isnan(self._file_values) & np.isnan(values)
        return is_close | are_both_missing

    @cached_property
    def _positions_by_id(self) -> dict[Hashable, list[int]]:
        assert self._project.id_column is not None
        return _group_positions(map(normalize_id, self._table[self._project.id_column]))

    @cached_property
    def _positions_by_item(self) -> dict[Hashable, list[int]]:
        return _group_positions(map(to_hashable, self._project.items))

    @cached_property
    def _sheet_cells(self) -> tuple[CellTypeArray, FloatArray]:
        return _parse_columns(self._sheet, self._shared_columns)

    @cached_property
    def _file_values(self) -> FloatArray:
        _, values = _parse_columns(self._table, self._shared_columns)
        return values

    @cached_property
    def _is_discriminative(self) -> BoolArray:
        """Whether each shared column has enough distinct values to identify a row."""
        distinct_counts = np.array([len(np.unique(column)) for column in self._file_values.T])
        return distinct_counts >= _MIN_DISTINCT_FRACTION * len(self._table)


def _parse_columns(table: FileTable, names: list[str]) -> tuple[CellTypeArray, FloatArray]:
    """Return the cell types and numeric values, of shape (n_rows, len(names)) each."""
    parsed_columns = [parse_table_column(table, name) for name in names]
    cell_types, values = zip(*parsed_columns, strict=True)
    return np.column_stack(cell_types), np.column_stack(values)


def _group_positions(values: Iterable[Hashable]) -> dict[Hashable, list[int]]:
    positions = defaultdict(list)
    for position, value in enumerate(values):
        positions[value].append(position)
    return positions
