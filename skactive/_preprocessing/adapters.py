"""The input adapters for matrices and for user-supplied models, and the choice of an adapter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_array

from skactive._data.cell_parser import CellType, ParseOptions, get_cells
from skactive._data.columns import extract_columns, parse_columns, to_numeric_array
from skactive._data.containers import (
    RowAlignedArrays,
    check_rows,
    count_rows,
    get_column_names,
    is_finite_matrix,
    is_sparse,
    subsample_rows,
    to_indexable,
)
from skactive._preprocessing.base import InputAdapter, check_feature_count
from skactive._preprocessing.table_parser import TableAdapter
from skactive._typing import FloatArray, Matrix, TableLike

# Heuristic: a numeric data frame with more columns is a matrix whose names are uninformative.
_MAX_NUMERIC_FRAME_COLUMNS = 1000
# Rows from which an adapter is created. Heuristic: few, because an encoder may be slow.
_SAMPLE_ROWS = 500


def create_adapter(X: TableLike, allow_unsupported_cells: bool = False) -> InputAdapter:
    """Return a `TableAdapter` or a `MatrixAdapter`, whichever suits ``X``.

    With ``allow_unsupported_cells``, cells that cannot be parsed cause no error or warning.
    """
    X = check_rows(X)
    names = get_column_names(X)
    is_narrow_frame = names is not None and 0 < len(names) <= _MAX_NUMERIC_FRAME_COLUMNS
    if is_narrow_frame or to_numeric_array(X) is None:
        return TableAdapter(X, allow_unsupported_cells)
    return MatrixAdapter(X)


class MatrixAdapter(InputAdapter):
    """An adapter for numeric input. Rows with more than one dimension are flattened.

    `validate` checks all values and returns a matrix, which needs no further conversion. NaN is
    accepted if ``allow_missing`` is true.
    """

    def __init__(self, X: TableLike, allow_missing: bool = True) -> None:
        self._allow_missing = allow_missing
        self.column_names = get_column_names(X)

        sample = self._to_matrix(subsample_rows(check_rows(X), _SAMPLE_ROWS))
        check_feature_count(sample.shape[1], is_sparse(sample))
        self.n_features = sample.shape[1]

    def validate(self, X: TableLike) -> Matrix:
        # Skip `check_array` if possible: it takes longer than a linear prediction for one row.
        matrix = X if is_finite_matrix(X) else self._to_matrix(X)
        self._check_same_feature_count(matrix.shape[1])
        return matrix

    def transform(self, rows: TableLike) -> TableLike:
        return rows

    def _to_matrix(self, X: TableLike) -> Matrix:
        X = check_rows(X)
        numbers = to_numeric_array(X)
        if numbers is None:
            numbers = _parse_numbers(X)

        matrix = check_array(
            numbers,
            accept_sparse="csr",
            allow_nd=True,
            ensure_all_finite="allow-nan" if self._allow_missing else True,
            input_name="X",
        )
        return matrix.reshape(len(matrix), -1) if matrix.ndim > 2 else matrix


class PassthroughAdapter(InputAdapter):
    """An adapter that converts nothing, for a finite class of user-supplied models."""

    def __init__(self, X: TableLike) -> None:
        self.column_names = get_column_names(X)
        self.n_features = _count_columns(X)

    def validate(self, X: TableLike) -> TableLike:
        n_features = _count_columns(X)
        if self.n_features and n_features:
            self._check_same_feature_count(n_features)
        return check_rows(X)

    def transform(self, rows: TableLike) -> TableLike:
        return rows


class EncoderAdapter(PassthroughAdapter):
    """An adapter that applies the user's encoder, followed by an adapter for its output.

    Parameters
    ----------
    X : table-like
        The rows of the first call, on which a clone of ``encoder`` is fitted.
    encoder : transformer
        The value of the estimator's ``encoder`` parameter.
    create_output_adapter : callable
        Creates `output_adapter` from a sample of encoded rows.
    """

    def __init__(
        self,
        X: TableLike,
        encoder: Any,
        create_output_adapter: Callable[[TableLike], InputAdapter],
    ) -> None:
        X = check_rows(X)
        super().__init__(X)

        is_transformer = hasattr(encoder, "fit") and hasattr(encoder, "transform")
        if not is_transformer or isinstance(encoder, type):
            raise TypeError(
                f"encoder must be a transformer, with fit and transform; got {encoder!r:.100}."
            )

        self.encoder = clone(encoder, safe=False)
        try:
            self.encoder.fit(X, None)
        except Exception as error:
            error.add_note("encoder is fitted on the unconverted rows of X, without labels.")
            raise
        self._output_adapter = create_output_adapter(self.encode(subsample_rows(X, _SAMPLE_ROWS)))

    def validate(self, X: TableLike) -> TableLike:
        X = super().validate(X)
        # Encode one row, so that incompatible input is rejected before any state changes.
        self.transform(subsample_rows(X, 1))
        return X

    def transform(self, rows: TableLike) -> TableLike:
        return self._output_adapter.validate_and_transform(self.encode(rows))

    @property
    def output_adapter(self) -> InputAdapter:
        return self._output_adapter

    def encode(self, X: TableLike) -> TableLike:
        encoded = self.encoder.transform(X)
        if count_rows(encoded) != count_rows(X):
            raise ValueError(
                f"encoder.transform returned {count_rows(encoded)} rows for {count_rows(X)} input "
                "rows. It must keep every row."
            )
        return encoded


@dataclass(frozen=True, eq=False)
class RawAndParsedRows(RowAlignedArrays):
    """The same rows as input of the built-in model and as input of the user's estimator."""

    parsed: TableLike
    raw: TableLike

    @property
    def arrays(self) -> tuple[TableLike, ...]:
        return self.parsed, self.raw

    def with_arrays(self, arrays: Sequence[Any]) -> "RawAndParsedRows":
        return RawAndParsedRows(*arrays)


class RawAndParsedAdapter(InputAdapter):
    """An adapter for the ``estimator`` parameter, whose value receives the unconverted rows."""

    def __init__(self, X: TableLike) -> None:
        # The user's estimator may support cells that the parser does not.
        self._adapter = create_adapter(X, allow_unsupported_cells=True)
        self.column_names = self._adapter.column_names
        self.n_features = self._adapter.n_features

    def validate(self, X: TableLike) -> TableLike:
        self._adapter.validate(X)
        return to_indexable(X)

    def transform(self, rows: TableLike) -> RawAndParsedRows:
        return RawAndParsedRows(parsed=self._adapter.validate_and_transform(rows), raw=rows)


def _parse_numbers(X: TableLike) -> FloatArray:
    """Parse ``X`` as a matrix. Raise a ValueError if a cell is neither a number nor missing."""
    columns = extract_columns(X, names=None)
    cell_types, values = parse_columns(columns, repeat(ParseOptions()))

    invalid_cells = np.argwhere(cell_types > CellType.NUMBER)
    if len(invalid_cells) > 0:
        position, column_index = invalid_cells[0].tolist()
        cell = get_cells(columns[column_index])[position]
        raise ValueError(
            f"X must contain only numbers for this model, but row {position} has {cell!r:.100} "
            f"in column {column_index}."
        )
    return values


def _count_columns(X: TableLike) -> int | None:
    """Return the number of columns of ``X``, or None if ``X`` has no two-dimensional shape."""
    shape: tuple[int, ...] = getattr(X, "shape", ())
    return shape[1] if len(shape) == 2 else None
