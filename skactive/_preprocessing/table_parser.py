"""The input adapter for tables and lists of texts."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from skactive._data.cell_parser import (
    CellType,
    CellTypeArray,
    Column,
    FactorizedColumn,
    ParseOptions,
    compute_cell_types,
    factorize,
    get_cells,
)
from skactive._data.column_types import ColumnType, infer_column_type
from skactive._data.columns import (
    ColumnCache,
    UnsupportedCell,
    extract_columns,
    find_categorical_columns,
    find_infinite_columns,
    infer_column_names,
    parse_columns,
    to_numeric_array,
)
from skactive._data.containers import (
    RowAlignedArrays,
    check_rows,
    count_rows,
    get_column_names,
    subsample_rows,
    take_rows,
    to_dense,
)
from skactive._preprocessing.base import InputAdapter, check_feature_count
from skactive._preprocessing.ngram_counts import count_ngrams
from skactive._typing import FloatArray, Matrix, TableLike

# Rows from which the parse options and the text columns are inferred. Heuristic.
_SAMPLE_ROWS = 2000
# Heuristic: the columns of a data frame with up to this number of rows are extracted once per call.
_MAX_CACHED_ROWS = 2000
# Heuristic: a column with fewer non-missing cells, as in the first chunk of a stream, may still
# turn out to be text.
_MIN_CELLS_TO_EXCLUDE_TEXT = 100


@dataclass(frozen=True, eq=False)
class ParsedTable(RowAlignedArrays):
    """The parsed rows of a table.

    Attributes
    ----------
    cell_types, values : ndarray of shape (n_samples, n_columns)
        The result of `parse_cell` for each cell.
    ngram_counts : csr_array or ndarray of shape (n_samples, n_text_columns * TEXT_BUCKET_COUNT)
        The result of `count_ngrams` for the adapter's ``text_columns``. Without such columns it is
        an empty dense array, which is faster to index.
    adapter : TableAdapter
        The adapter that parsed the rows.
    """

    cell_types: CellTypeArray
    values: FloatArray
    ngram_counts: sparse.csr_array | FloatArray
    adapter: "TableAdapter"

    @property
    def arrays(self) -> tuple[TableLike, ...]:
        return self.cell_types, self.values, self.ngram_counts

    def with_arrays(self, arrays: Sequence[Any]) -> "ParsedTable":
        cell_types, values, ngram_counts = arrays
        return ParsedTable(cell_types, values, ngram_counts, self.adapter)

    def infer_column_types(self) -> list[ColumnType]:
        """Infer the type of each column. A column without n-gram counts cannot be text."""
        column_types = self.adapter.infer_column_types(self.cell_types, self.values)
        for index, column_type in enumerate(column_types):
            if column_type is ColumnType.TEXT and index not in self.adapter.text_columns:
                column_types[index] = ColumnType.CATEGORY
        return column_types


class TableAdapter(InputAdapter):
    """An adapter that parses the cells of a table and counts the n-grams of its text columns.

    Parameters
    ----------
    X : table-like
        The rows of the first call. They fix the columns, the number and date format of each
        column, and ``text_columns``.
    allow_unsupported_cells : bool
        Whether to accept cells that cannot be parsed without an error or a warning.

    Attributes
    ----------
    text_columns : list of int
        The indices of the columns that are text or may turn out to be text.
    """

    n_features: int

    def __init__(self, X: TableLike, allow_unsupported_cells: bool) -> None:
        self.column_names = infer_column_names(check_rows(X))
        sample = subsample_rows(X, _SAMPLE_ROWS)
        self._categorical_columns = find_categorical_columns(sample)

        columns = extract_columns(sample, self.column_names)
        check_feature_count(len(columns))
        self.n_features = len(columns)
        if not allow_unsupported_cells:
            self._check_supported_cells(columns)

        self._parse_options = [ParseOptions.from_cells(_get_uniques(column)) for column in columns]
        self.text_columns = self._find_text_columns(columns)

    def validate(self, X: TableLike) -> TableLike:
        X = check_rows(X)
        names = get_column_names(X)
        if names:
            self._check_frame_columns(names)
        else:
            self._check_row_columns(take_rows(X, [0]))

        matrix = self._to_numeric_matrix(X)
        if matrix is not None:
            # Hashing and indexing are much faster for an array than for a data frame.
            X = to_dense(matrix)
        elif names and count_rows(X) <= _MAX_CACHED_ROWS:
            columns = dict(zip(names, extract_columns(X, names), strict=True))
            X = ColumnCache(columns, shape=(count_rows(X),))

        infinite_columns = find_infinite_columns(X)
        if infinite_columns:
            name = self.get_column_name(infinite_columns[0])
            raise ValueError(
                f"The column {name!r} contains infinity. Replace it by NaN or a number."
            )
        return X

    def transform(self, rows: TableLike) -> ParsedTable:
        row_count = count_rows(rows)
        ngram_counts: sparse.csr_array | FloatArray = np.zeros((row_count, 0))

        # Numeric rows need no loop over the columns.
        matrix = self._to_numeric_matrix(rows)
        if matrix is not None:
            values = to_dense(matrix).astype(float).reshape(row_count, -1)
            cell_types = compute_cell_types(values, CellType.NUMBER)
            return ParsedTable(cell_types, values, ngram_counts, self)

        columns = extract_columns(rows, self.column_names, self.n_features)
        if self.text_columns:
            text_columns = [_to_factorized(columns[index]) for index in self.text_columns]
            ngram_counts = count_ngrams(text_columns)
        cell_types, values = parse_columns(columns, self._parse_options)
        return ParsedTable(cell_types, values, ngram_counts, self)

    def infer_column_types(self, cell_types: CellTypeArray, values: FloatArray) -> list[ColumnType]:
        """Infer the type of each column from parsed cells of shape (n_samples, n_columns).

        If no column is informative otherwise, as with file names or addresses, columns of strings
        are treated as text.
        """
        names = self.column_names or [None] * self.n_features

        def infer_types(is_only_column: bool) -> list[ColumnType]:
            return [
                infer_column_type(
                    cell_types[:, index],
                    values[:, index],
                    names[index],
                    is_categorical=index in self._categorical_columns,
                    is_only_column=is_only_column,
                )
                for index in range(self.n_features)
            ]

        column_types = infer_types(is_only_column=self.n_features == 1)
        if any(column_type.is_informative for column_type in column_types):
            return column_types
        return infer_types(is_only_column=True)

    def map_values_to_cells(self, X: TableLike) -> list[dict[float, object]]:
        """Return, for each column of ``X``, a dict from parsed value to its first original cell."""
        columns = extract_columns(self.validate(X), self.column_names, self.n_features)
        _, values = parse_columns(columns, self._parse_options)

        cells_by_value = []
        for column, column_values in zip(columns, values.T.tolist(), strict=True):
            # Insert in reverse order, so that the first cell with each value is the one that stays.
            pairs = zip(reversed(column_values), reversed(get_cells(column)), strict=True)
            cells_by_value.append(dict(pairs))
        return cells_by_value

    def _find_text_columns(self, columns: list[Column]) -> list[int]:
        cell_types, values = parse_columns(columns, self._parse_options)
        has_numeric_cells = np.isin(cell_types, (CellType.NUMBER, CellType.DATE)).any(axis=0)
        cell_counts = np.count_nonzero(cell_types != CellType.MISSING, axis=0)
        is_undecided = (cell_counts < _MIN_CELLS_TO_EXCLUDE_TEXT) & ~has_numeric_cells
        return [
            index
            for index, column_type in enumerate(self.infer_column_types(cell_types, values))
            if column_type is ColumnType.TEXT or is_undecided[index]
        ]

    def _to_numeric_matrix(self, X: TableLike) -> Matrix | None:
        """Return ``X`` as a matrix if it has numeric types and needs no parsing, else None."""
        if self.n_features == 1 or self.text_columns:
            return None
        return to_numeric_array(X)

    def _check_frame_columns(self, names: list[Any]) -> None:
        if self.column_names and names != self.column_names:
            raise ValueError(
                f"The feature names must be those of the first call, {self.column_names}; "
                f"got {names}."
            )
        self._check_same_feature_count(len(names))

    def _check_row_columns(self, first_row: TableLike) -> None:
        """Check the columns of input that is not a data frame, given a container of one row."""
        if self.column_names:
            keys = infer_column_names(first_row)
            if keys and set(keys).isdisjoint(self.column_names):
                raise ValueError(
                    f"The rows of X have the keys {keys}, none of which is among the feature "
                    f"names of the first call, {self.column_names}."
                )

        columns = extract_columns(first_row, self.column_names, self.n_features)
        self._check_same_feature_count(len(columns))

    def _check_supported_cells(self, columns: list[Column]) -> None:
        """Warn if some columns have unsupported cells, and raise a TypeError if all do."""
        unsupported_names = [
            self.get_column_name(index)
            for index, column in enumerate(columns)
            if UnsupportedCell in map(type, _get_uniques(column))
        ]
        remedy = (
            "Pass numbers, dates and texts in rows of equal length, "
            "or an encoder= that accepts these objects."
        )
        if len(unsupported_names) == self.n_features:
            raise TypeError(
                f"X contains lists, dicts or other objects that cannot be parsed. {remedy}"
            )
        if unsupported_names:
            warnings.warn(
                f"The column {unsupported_names[0]!r} contains lists, dicts or other objects, "
                f"which are only compared for equality. {remedy}",
                stacklevel=2,
            )


def _get_uniques(column: Column) -> list[object]:
    """Return the distinct cells of ``column``, or none if it has a numeric or date dtype."""
    return column.uniques if isinstance(column, FactorizedColumn) else []


def _to_factorized(column: Column) -> FactorizedColumn:
    return column if isinstance(column, FactorizedColumn) else factorize(list(column))
