"""Counting, selection and concatenation of rows in any supported container.

The supported containers are NumPy arrays, SciPy sparse matrices, lists, Hugging Face datasets,
and the tables and series of pandas, Polars and PyArrow. The optional libraries are detected by
their attributes, so that none of them has to be imported.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence, Sized
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self, TypeGuard, TypeVar, cast, overload

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skactive._typing import FloatArray, IntArray, Matrix, SparseMatrix, TableLike
from skactive._utils.threads import CELLS_PER_THREAD, map_on_threads

if TYPE_CHECKING:
    from typing_extensions import TypeIs

EMPTY_INDICES: IntArray = np.zeros(0, dtype=int)

# Rows per batch. Heuristic: bounds the size of temporary arrays.
_DEFAULT_BATCH_SIZE = 2048

_RowT = TypeVar("_RowT")
_RowsT = TypeVar("_RowsT", bound=TableLike)
_ScalarT = TypeVar("_ScalarT", bound=np.generic)


class RowAlignedArrays(ABC):
    """A container of several arrays that describe the same rows and are indexed together."""

    @property
    @abstractmethod
    def arrays(self) -> tuple[TableLike, ...]:
        """The arrays, all with the same number of rows."""

    @abstractmethod
    def with_arrays(self, arrays: Sequence[Any]) -> Self:
        """Return a copy that holds ``arrays``, which are in the order of the `arrays` property."""

    @property
    def shape(self) -> tuple[int]:
        """The number of rows, as a tuple of length 1."""
        return (count_rows(self.arrays[0]),)

    def __getitem__(self, key: slice | IntArray) -> Self:
        positions = np.arange(*key.indices(self.shape[0])) if isinstance(key, slice) else key
        return self.with_arrays([take_rows(array, positions) for array in self.arrays])


def is_sparse(X: object) -> "TypeIs[SparseMatrix]":
    """Return whether ``X`` is a sparse matrix. Validated input is always in CSR format."""
    return sparse.issparse(X)


def is_dask(X: object) -> bool:
    """Return whether ``X`` is a Dask array, data frame or series."""
    return hasattr(type(X), "to_delayed") and hasattr(type(X), "ndim")


def is_huggingface_dataset(X: object) -> bool:
    """Return whether ``X`` is a Hugging Face dataset."""
    return hasattr(type(X), "select") and hasattr(type(X), "features")


def is_finite_matrix(X: object) -> TypeGuard[FloatArray]:
    """Return whether ``X`` is a non-empty 2D NumPy array of finite float32 or float64 values."""
    if not isinstance(X, np.ndarray) or type(X) not in (np.ndarray, np.memmap):
        return False
    if X.ndim != 2 or X.dtype not in (np.float32, np.float64) or X.size == 0:
        return False

    batches = get_batch_slices(X, max(CELLS_PER_THREAD // X.shape[1], 1))
    return all(map_on_threads(lambda batch: np.isfinite(X[batch]).all(), batches))


def count_rows(X: TableLike) -> int:
    """Return the number of rows of ``X``."""
    if hasattr(X, "shape"):
        return int(X.shape[0])
    return len(cast(Sized, X))


def to_indexable(X: Any) -> TableLike:
    """Return ``X`` in a container that `take_rows` supports, converting it only if necessary.

    Raises
    ------
    TypeError
        If ``X`` is a Dask collection or is not a container of rows.
    """
    if is_sparse(X):
        return X.tocsr()
    if is_dask(X):
        raise TypeError(
            "This call does not accept a Dask collection. "
            "Pass its partitions one by one, each with .compute()."
        )
    if getattr(X, "shape", None) == ():
        raise TypeError("Expected rows in a list, array or data frame; got a single value.")

    is_array_like = hasattr(X, "__len__") or hasattr(X, "__array__")
    if not is_array_like or isinstance(X, str | bytes | dict | set):
        raise TypeError(f"Expected rows in a list, array or data frame; got {type(X).__name__}.")
    return X if hasattr(X, "__getitem__") else np.asarray(X)


def check_rows(X: TableLike) -> TableLike:
    """Return ``to_indexable(X)``, and raise a ValueError if ``X`` has no rows."""
    X = to_indexable(X)
    if count_rows(X) == 0:
        raise ValueError("X has no rows: found 0 samples.")
    return X


@overload
def take_rows(X: Sequence[_RowT], positions: Sequence[int] | IntArray) -> list[_RowT]: ...
@overload
def take_rows(X: _RowsT, positions: Sequence[int] | IntArray) -> _RowsT: ...
def take_rows(X: Any, positions: Sequence[int] | IntArray) -> Any:
    """Return the rows of ``X`` at ``positions``, in the same type of container.

    A tuple or another plain sequence gives a list.
    """
    indices = np.asarray(positions, dtype=np.intp)
    # `take` is twice as fast as indexing, but would copy the whole array in any other layout.
    if type(X) is np.ndarray and X.flags.c_contiguous:
        return X.take(indices, axis=0)
    if isinstance(X, np.ndarray) or is_sparse(X) or isinstance(X, RowAlignedArrays):
        return X[indices]
    if isinstance(X, list | tuple | range):
        return list(map(X.__getitem__, indices.tolist()))
    if is_huggingface_dataset(X):
        return X.select(indices.tolist(), keep_in_memory=True)
    # Narwhals rejects pandas frames with duplicate column names, and unchunked PyArrow arrays.
    if hasattr(X, "iloc") or hasattr(X, "to_pylist"):
        return X.take(indices)

    wrapped = _wrap_with_narwhals(X)
    if wrapped is not None:
        return wrapped[indices].to_native()
    if hasattr(X, "shape"):
        return X[indices]
    return [X[index] for index in indices.tolist()]


def subsample_rows(X: _RowsT, max_count: int) -> _RowsT:
    """Return a uniform sample of at most ``max_count`` rows of ``X``, in their original order.

    The seed is fixed, so the sampled positions depend only on the number of rows.
    """
    row_count = count_rows(X)
    if row_count <= max_count:
        return X

    positions = np.random.default_rng(0).choice(row_count, max_count, replace=False)
    return take_rows(X, np.sort(positions))


def get_spaced_indices(count: int, max_count: int) -> IntArray:
    """Return at most ``max_count`` equally spaced indices from 0 to ``count - 1``."""
    return np.linspace(0, count - 1, min(count, max_count)).astype(int)


@overload
def concatenate_rows(parts: Sequence[list[_RowT]]) -> list[_RowT]: ...
@overload
def concatenate_rows(parts: Sequence[_RowsT]) -> _RowsT: ...
def concatenate_rows(parts: Sequence[Any]) -> Any:
    """Concatenate the rows of ``parts``, in the same type of container.

    Parts of different types give a NumPy array, or a CSR array if any part is sparse.
    """
    first = parts[0]
    if any(map(is_sparse, parts)):
        return sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
    if isinstance(first, np.ndarray) or any(type(part) is not type(first) for part in parts):
        return np.concatenate(parts)
    if isinstance(first, RowAlignedArrays):
        array_groups = zip(*(part.arrays for part in parts), strict=True)
        return first.with_arrays([concatenate_rows(list(group)) for group in array_groups])
    if isinstance(first, list):
        return [row for part in parts for row in part]
    return _concatenate_natively(parts)


@overload
def to_dense(X: NDArray[_ScalarT]) -> NDArray[_ScalarT]: ...
@overload
def to_dense(X: Matrix) -> FloatArray: ...
@overload
def to_dense(X: TableLike) -> NDArray[Any]: ...
def to_dense(X: TableLike) -> NDArray[Any]:
    """Return ``X`` as a NumPy array. An array is not copied."""
    return X.toarray() if is_sparse(X) else np.asarray(X)


def get_batch_slices(X: TableLike, batch_size: int = _DEFAULT_BATCH_SIZE) -> list[slice]:
    """Return the slices that split the rows of ``X`` into consecutive batches."""
    return [slice(start, start + batch_size) for start in range(0, count_rows(X), batch_size)]


def iter_batches(X: _RowsT, batch_size: int = _DEFAULT_BATCH_SIZE) -> Iterator[_RowsT]:
    """Iterate over consecutive batches of rows of ``X``, in the same type of container."""
    return (_slice_rows(X, batch) for batch in get_batch_slices(X, batch_size))


def iter_rows(X: TableLike) -> Iterator[Any]:
    """Iterate over the rows of ``X`` as Python values.

    A row of a table is a dict from column name to value. A row of a sparse matrix is a dict from
    column index to nonzero value.
    """
    if is_sparse(X):
        return _iter_sparse_rows(X)
    if isinstance(X, np.ndarray | list) or is_huggingface_dataset(X):
        return iter(cast(Iterable[Any], X))

    names = get_column_names(X)
    if names is not None and (frame := to_narwhals_frame(X)) is not None:
        return (dict(zip(names, row, strict=True)) for row in frame.iter_rows())
    if hasattr(X, "to_pylist"):
        return iter(X.to_pylist())
    return iter(cast(Iterable[Any], X))


def to_narwhals_frame(X: Any) -> nw.DataFrame[Any] | None:
    """Return ``X`` as a Narwhals data frame, or None if ``X`` is not a table."""
    names = get_column_names(X)
    if names is None:
        return None
    if is_huggingface_dataset(X):
        return _wrap_with_narwhals(X.with_format("arrow")[:])

    # Narwhals requires unique string column names, which pandas does not.
    if hasattr(X, "set_axis"):
        has_valid_names = X.columns.is_unique and all(isinstance(name, str) for name in names)
        if not has_valid_names:
            X = X.set_axis([str(index) for index in range(len(names))], axis=1)
    return _wrap_with_narwhals(X)


def get_column_names(X: object) -> list[Any] | None:
    """Return the column names of ``X``, made unique, or None if ``X`` is not a table."""
    names = getattr(X, "column_names", None) or getattr(X, "columns", None)
    if names is None or len(getattr(X, "shape", ())) != 2:
        return None
    if len(set(names)) == len(names):
        return list(names)

    # Part of the store format: item keys are computed from these names.
    return [f"{name} ({index})" for index, name in enumerate(names)]


def get_pandas_index(X: Any) -> list[Any] | None:
    """Return the index of a pandas data frame or series, or None for any other object."""
    return X.index.tolist() if hasattr(X, "iloc") else None


def to_flat_list(X: Any) -> list[Any] | None:
    """Return the elements of a sequence, 1D array or series, or None for any other shape."""
    if hasattr(X, "shape") and len(X.shape) != 1:
        return None
    return list(iter_rows(X))


def _slice_rows(X: Any, batch: slice) -> Any:
    """Return a range of rows, without a copy if the container allows it."""
    if isinstance(X, np.ndarray | list | RowAlignedArrays) or is_sparse(X):
        return X[batch]
    if hasattr(X, "iloc"):
        return X.iloc[batch]
    return take_rows(X, np.arange(*batch.indices(count_rows(X))))


def _iter_sparse_rows(X: SparseMatrix) -> Iterator[dict[int, float]]:
    row_lists = X.tolil()
    for indices, values in zip(row_lists.rows, row_lists.data, strict=True):
        yield {index: value for index, value in zip(indices, values, strict=True) if value}


def _concatenate_natively(parts: Sequence[Any]) -> Any:
    """Concatenate tables or series with the function of their own library.

    Narwhals rejects a column whose dtype differs between the parts.
    """
    first = parts[0]
    if is_huggingface_dataset(first):
        return import_module("datasets").concatenate_datasets(list(parts))
    if hasattr(first, "to_pylist"):
        pyarrow = import_module("pyarrow")
        if isinstance(first, pyarrow.Table):
            return pyarrow.concat_tables(parts, promote_options="permissive")
        return pyarrow.array([cell for part in parts for cell in part.to_pylist()])
    if nw.dependencies.is_polars_dataframe(first):
        return import_module("polars").concat(parts, how="vertical_relaxed")
    if _wrap_with_narwhals(first) is None:
        return np.concatenate(parts)
    return nw.get_native_namespace(first).concat(parts)


def _wrap_with_narwhals(X: Any) -> Any:
    """Return ``X`` as a Narwhals data frame or series, or None if its type is not supported."""
    wrapped = nw.from_native(X, eager_only=True, allow_series=True, pass_through=True)
    return None if wrapped is X else wrapped
