"""Column-wise access to rows in any supported container."""

import datetime
import hashlib
import json
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from numbers import Number
from pathlib import PurePath
from typing import Any, TypeAlias
from uuid import UUID

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import Series
from numpy.typing import NDArray

from skactive._data.canonical import canonicalize, is_missing
from skactive._data.cell_parser import (
    CellTypeArray,
    Column,
    FactorizedColumn,
    ParseOptions,
    factorize,
    parse_column,
)
from skactive._data.containers import (
    count_rows,
    get_column_names,
    is_finite_matrix,
    is_sparse,
    iter_rows,
    take_rows,
    to_narwhals_frame,
)
from skactive._typing import FloatArray, IntArray, Matrix, TableLike

# None if the columns have no names.
ColumnNames: TypeAlias = list[Any] | None

_SCALAR_TYPES = (
    str,
    Number,
    np.generic,
    type(None),
    datetime.date,
    datetime.time,
    datetime.timedelta,
    PurePath,
    UUID,
)
# NumPy dtype kinds: boolean, signed integer, unsigned integer and float.
_REAL_KINDS = "biuf"
# These include complex numbers, which scikit-learn rejects with its own error message.
_NUMERIC_KINDS = "biufc"
# Heuristic: up to this length, Python factorizes a series faster than its own library does.
_MAX_PYTHON_FACTORIZE_CELLS = 500


class UnsupportedCell(str):
    """A digest that replaces a cell that is not a number, date or text. It preserves equality."""


@dataclass(frozen=True, eq=False)
class ColumnCache:
    """The extracted columns of a small data frame, which serve as its rows during one call.

    Extracting the columns takes longer than parsing them, and a call needs them several times.
    Without this cache, a stream of small chunks takes about 1.6 times as long.
    """

    columns: dict[Any, Column]
    shape: tuple[int]

    def __getitem__(self, positions: IntArray) -> "ColumnCache":
        columns = {name: _take_cells(column, positions) for name, column in self.columns.items()}
        return ColumnCache(columns, (len(positions),))


def to_numeric_array(X: TableLike) -> Matrix | None:
    """Return ``X`` as an array or a sparse matrix if all its cells have numeric types, else None.

    The result keeps the dtype and the number of dimensions of ``X``. Strings are not parsed.
    """
    if isinstance(X, ColumnCache):
        return None
    if is_sparse(X) or (isinstance(X, np.ndarray) and X.dtype.kind in _NUMERIC_KINDS):
        return X
    if (frame := to_narwhals_frame(X)) is not None:
        return _frame_to_numeric_array(frame)

    # Inspect the first row before the expensive conversion of all rows.
    if count_rows(X) > 0:
        first_cells = np.asarray(_get_first_row(X), dtype=object).flat
        if not all(isinstance(cell, Number | np.bool_) for cell in first_cells):
            return None
    try:
        array = np.asarray(X)
    except ValueError:
        # The rows have different lengths.
        return None
    return array if array.dtype.kind in _NUMERIC_KINDS else None


def infer_column_names(X: TableLike) -> ColumnNames:
    """Return the column names of a table or structured array, or all keys of a list of dicts."""
    if isinstance(X, ColumnCache):
        return list(X.columns)
    if isinstance(X, np.ndarray) and X.dtype.names:
        return list(X.dtype.names)

    names = get_column_names(X)
    if names is None and count_rows(X) > 0 and isinstance(_get_first_row(X), Mapping):
        mappings = (row for row in iter_rows(X) if isinstance(row, Mapping))
        return list(dict.fromkeys(chain.from_iterable(mappings)))
    return names


def find_categorical_columns(X: TableLike) -> set[int]:
    """Return the indices of the columns that have a categorical dtype."""
    frame = to_narwhals_frame(X)
    if frame is None:
        return set()
    dtypes = frame.schema.dtypes()
    return {index for index, dtype in enumerate(dtypes) if dtype in (nw.Categorical, nw.Enum)}


def find_infinite_columns(X: TableLike) -> list[int]:
    """Return the indices of the columns that have a float dtype and contain infinity."""
    if isinstance(X, ColumnCache):
        return [
            index
            for index, column in enumerate(X.columns.values())
            if isinstance(column, np.ndarray) and np.isinf(column).any()
        ]
    if (frame := to_narwhals_frame(X)) is not None:
        return _find_infinite_frame_columns(frame)
    if isinstance(X, np.ndarray) and X.dtype.kind == "f" and not is_finite_matrix(X):
        return np.flatnonzero(np.isinf(X).any(axis=0)).tolist()
    return []


def parse_columns(
    columns: Iterable[Column], options: Iterable[ParseOptions]
) -> tuple[CellTypeArray, FloatArray]:
    """Parse each column with its options. Both results have shape (n_samples, n_columns)."""
    cell_types, values = zip(*map(parse_column, columns, options), strict=True)
    return np.array(cell_types).T, np.array(values).T


def extract_columns(X: TableLike, names: ColumnNames, n_columns: int | None = None) -> list[Column]:
    """Split ``X`` into columns.

    Parameters
    ----------
    X : table-like
        The rows.
    names : list or None
        The keys to look up if the rows are dicts. Other containers keep their own column order.
    n_columns : int, optional
        The expected number of columns. If it is 1, a row that is a list is treated as one cell,
        as it is if the rows have different lengths.

    Returns
    -------
    columns : list of ndarray or FactorizedColumn
        The columns, each with one cell per row.
    """
    if isinstance(X, ColumnCache):
        return list(X.columns.values())
    if (frame := to_narwhals_frame(X)) is not None:
        return [_series_to_column(series) for series in frame.iter_columns()]
    if isinstance(X, np.ndarray) and X.dtype.names:
        return [_array_to_column(X[name]) for name in X.dtype.names]
    if isinstance(X, np.ndarray) and X.ndim > 1:
        return [_array_to_column(values) for values in X.reshape(len(X), -1).T]
    if isinstance(X, np.ndarray) and X.dtype.kind == "U":
        return [_factorize_objects(X.tolist())]

    rows = list(iter_rows(X))
    if rows and isinstance(rows[0], Mapping):
        return [_extract_key(rows, key) for key in names or rows[0]]
    if rows and n_columns != 1 and isinstance(X, list | tuple) and _is_rectangular(rows):
        return [_factorize_objects(list(cells)) for cells in zip(*rows, strict=True)]
    return [_factorize_objects(rows)]


def factorize_natively(series: Series[Any]) -> FactorizedColumn | None:
    """Factorize a long series of strings with its own library, or return None if not applicable.

    Only the distinct cells are converted to Python objects, which halves the time of ``ask`` on a
    large table with repeated strings.
    """
    native = series.to_native()
    library = series.implementation
    if len(native) <= _MAX_PYTHON_FACTORIZE_CELLS:
        return None
    if series.dtype not in (nw.String, nw.Categorical):
        return None

    if library.is_pandas():
        # pandas compares Python string objects only up to their first NUL character.
        if native.dtype == object or getattr(native.dtype, "storage", "") == "python":
            return None
        codes, uniques = native.factorize(use_na_sentinel=False)
        return FactorizedColumn(uniques.tolist(), codes)
    if library.is_pyarrow() and series.dtype == nw.String:
        encoded = native.dictionary_encode(null_encoding="encode").combine_chunks()
        return FactorizedColumn(encoded.dictionary.to_pylist(), encoded.indices.to_numpy())
    if library.is_polars() and series.dtype == nw.String:
        uniques = native.unique(maintain_order=True)
        codes = native.replace_strict(uniques, np.arange(len(uniques)))
        return FactorizedColumn(uniques.to_list(), codes.to_numpy())
    return None


def _get_first_row(X: TableLike) -> object:
    return next(iter_rows(take_rows(X, [0])))


def _is_rectangular(rows: list[Any]) -> bool:
    """Return whether all ``rows`` are sequences of the same length."""
    return all(
        isinstance(row, list | tuple | np.ndarray) and len(row) == len(rows[0]) for row in rows
    )


def _frame_to_numeric_array(frame: nw.DataFrame[Any]) -> FloatArray | None:
    if not all(dtype.is_numeric() or dtype == nw.Boolean for dtype in frame.schema.dtypes()):
        return None

    array = frame.to_numpy()
    if array.dtype.kind in _REAL_KINDS:
        return array
    # Nullable or mixed dtypes give an array of objects.
    return frame.select(nw.all().cast(nw.Float64)).to_numpy()


def _find_infinite_frame_columns(frame: nw.DataFrame[Any]) -> list[int]:
    dtypes = frame.schema.dtypes()
    float_indices = [index for index, dtype in enumerate(dtypes) if dtype.is_float()]
    if not float_indices:
        return []

    if len(float_indices) < len(dtypes):
        frame = frame[:, float_indices]
    values = frame.to_numpy().astype(float, copy=False)
    return np.array(float_indices)[np.isinf(values).any(axis=0)].tolist()


def _series_to_column(series: Series[Any]) -> Column:
    dtype = series.dtype
    if dtype.is_float() or dtype.is_integer():
        return np.asarray(series.to_numpy(), dtype=float)
    if dtype in (nw.Datetime, nw.Date):
        return _array_to_column(series.to_numpy())

    native_column = factorize_natively(series)
    if native_column is None:
        return _factorize_objects(series.to_list())
    # The library's uniques may include values that are not plain scalars, such as pandas.NA.
    uniques, codes = _factorize_objects(native_column.uniques)
    return FactorizedColumn(uniques, codes[native_column.codes])


def _array_to_column(values: NDArray[Any]) -> Column:
    if values.dtype.kind in _REAL_KINDS:
        return values.astype(float)
    if values.dtype.kind == "M":
        return values
    return _factorize_objects(values.tolist())


def _extract_key(rows: list[Mapping[Any, object]], key: object) -> FactorizedColumn:
    return _factorize_objects([row.get(key) for row in rows])


def _take_cells(column: Column, positions: IntArray) -> Column:
    if isinstance(column, np.ndarray):
        return column[positions]
    return factorize(take_rows(column.uniques, column.codes[positions]))


def _factorize_objects(cells: list[Any]) -> FactorizedColumn:
    """Factorize cells of any type, after replacing those that are not scalars."""
    if not all(issubclass(cell_class, _SCALAR_TYPES) for cell_class in set(map(type, cells))):
        cells = [cell if isinstance(cell, _SCALAR_TYPES) else _to_scalar(cell) for cell in cells]
    return factorize(cells)


def _to_scalar(cell: object) -> str | None:
    """Return a string that represents a non-scalar cell, or None if the cell is missing."""
    if is_missing(cell):
        return None

    # A list of tags or tokens.
    if isinstance(cell, list | tuple | np.ndarray) and all(isinstance(part, str) for part in cell):
        return " ".join(cell)

    # An object with its own string form, such as a pandas period or a member of an enum.
    if isinstance(cell, Hashable) and type(cell).__str__ not in (object.__str__, bytes.__str__):
        return str(cell)

    serialized = json.dumps(canonicalize(cell, repr)).encode()
    return UnsupportedCell(f"object-{hashlib.blake2b(serialized, digest_size=8).hexdigest()}")
