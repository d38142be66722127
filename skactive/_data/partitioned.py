"""Access by position to the rows of a Dask collection.

Dask is an optional dependency and is imported on first use. All Dask computations on rows go
through this module.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib import import_module
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skactive._data.containers import (
    EMPTY_INDICES,
    check_rows,
    concatenate_rows,
    count_rows,
    is_dask,
    take_rows,
    to_indexable,
)
from skactive._typing import IntArray, TableLike

# Dask's own types cannot be imported here.
DaskArray: TypeAlias = Any
_Delayed: TypeAlias = Any

_ResultT = TypeVar("_ResultT")
_StateT = TypeVar("_StateT")

# The assumed size of a data frame cell, which is that of a float64.
_FRAME_CELL_BYTES = 8


class Partition(NamedTuple):
    """One partition of a collection, as a task on a worker receives it."""

    # The position of the first row in the collection.
    start: int
    rows: TableLike
    # The rows at the same positions of each aligned collection, or None where it is None.
    aligned_rows: tuple[Any, ...]

    @property
    def positions(self) -> IntArray:
        """The positions of the rows in the collection."""
        return np.arange(self.start, self.start + count_rows(self.rows))


class PartitionedRows:
    """The rows of a Dask collection, numbered consecutively across its partitions.

    Only the rows that have been fetched are kept in memory.

    Parameters
    ----------
    partitions : sequence of Delayed
        The rows of each partition.
    row_bytes : float
        The estimated size of a row in memory.
    partition_sizes : sequence of int, optional
        The number of rows in each partition, if it is known without computing them.
    """

    def __init__(
        self,
        partitions: Sequence[_Delayed],
        row_bytes: float,
        partition_sizes: Sequence[int] | None = None,
    ) -> None:
        self.row_bytes = row_bytes
        self._partitions = list(partitions)
        self._known_sizes = partition_sizes

        self._fetched_rows: TableLike = []
        self._fetched_positions = EMPTY_INDICES
        # The indices that sort `_fetched_positions`.
        self._sorter = EMPTY_INDICES

    @classmethod
    def from_collection(cls, X: Any) -> "PartitionedRows":
        """Wrap a Dask array, data frame or series. Rows in memory become a single partition."""
        if isinstance(X, PartitionedRows):
            return X
        if not is_dask(X):
            rows = to_indexable(X)
            return cls([_add_to_graph(rows)], row_bytes=0, partition_sizes=[count_rows(rows)])

        is_array = hasattr(X, "chunks")
        if not is_array:
            n_columns = len(X.columns) if hasattr(X, "columns") else 1
            return cls(X.to_delayed(), row_bytes=_FRAME_CELL_BYTES * n_columns)

        # Merge the chunks along all axes but the first, so that each chunk has complete rows.
        X = X.rechunk(dict.fromkeys(range(1, X.ndim), -1))
        row_bytes = X.dtype.itemsize * np.prod(X.shape[1:])
        partition_sizes = None if np.isnan(X.chunks[0]).any() else X.chunks[0]
        return cls(X.to_delayed().ravel(), row_bytes, partition_sizes)

    @cached_property
    def offsets(self) -> IntArray:
        """The position of the first row of each partition, followed by the total row count.

        If the partition sizes are unknown, the first access takes a pass over the collection.
        """
        sizes = self._known_sizes
        if not sizes:
            sizes = _compute([_delay(count_rows)(rows) for rows in self._partitions])
        return np.cumsum([0, *sizes])

    @property
    def shape(self) -> tuple[int]:
        """The number of rows, as a tuple of length 1."""
        return (int(self.offsets[-1]),)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: int | Sequence[int] | IntArray) -> TableLike:
        """Return the rows at the positions ``key``, in the container type of a partition."""
        positions = np.atleast_1d(np.asarray(key, dtype=int))
        if len(positions) == 0 and len(self._fetched_positions) == 0:
            # Even an empty result needs the container type and the columns of a real row.
            self.fetch(np.array([0]))
        else:
            self.fetch(positions)

        sorted_indices = self._fetched_positions.searchsorted(positions, sorter=self._sorter)
        return take_rows(self._fetched_rows, self._sorter[sorted_indices])

    def fetch(self, positions: IntArray) -> None:
        """Load the rows at ``positions``, computing only the partitions that have new rows."""
        new_positions = np.unique(self._exclude_fetched(positions))
        if len(new_positions) == 0:
            return

        position_groups = np.split(new_positions, new_positions.searchsorted(self.offsets[1:-1]))
        tasks = [
            _delay(_take_partition_rows)(partition, group)
            for partition, group in zip(self._build_partitions(), position_groups, strict=True)
            if len(group) > 0
        ]
        parts = _compute(tasks)
        if len(self._fetched_positions) > 0:
            parts.insert(0, self._fetched_rows)

        self._fetched_rows = concatenate_rows(parts)
        self._fetched_positions = np.append(self._fetched_positions, new_positions)
        self._sorter = np.argsort(self._fetched_positions)

    def fetch_all(self) -> TableLike:
        """Load and return all rows. Raise a ValueError if there are none."""
        check_rows(self)
        return self[np.arange(len(self))]

    def slice_lazily(self, start: int, stop: int) -> _Delayed:
        """Return a task that computes the rows from ``start`` up to ``stop``, at least one."""
        first_index, last_index = self.offsets.searchsorted([start, stop - 1], "right") - 1
        partitions = self._partitions[first_index : last_index + 1]
        local_start = start - int(self.offsets[first_index])
        return _delay(_slice_partitions)(partitions, local_start, stop - start)

    def map_partitions(self, function: Callable[[TableLike], TableLike]) -> "PartitionedRows":
        """Apply ``function``, which must keep every row, lazily to each non-empty partition."""
        shared_function = _add_to_graph(function)
        partitions = [
            _delay(_apply_if_nonempty)(shared_function, rows) for rows in self._partitions
        ]
        return PartitionedRows(partitions, self.row_bytes, self._get_partition_sizes())

    def map_reduce(
        self,
        function: Callable[[Partition], _ResultT],
        combine: Callable[[_StateT, _ResultT], _StateT],
        initial_state: _StateT,
        *aligned: TableLike | None,
    ) -> _StateT:
        """Apply ``function`` to each non-empty partition, and combine the results in order.

        Parameters
        ----------
        function : callable
            Computes the result of one `Partition`.
        combine : callable
            Returns the next state, given the current state and the result of a partition.
        initial_state : object
            The state before the first partition.
        *aligned : PartitionedRows, table-like or None
            Collections with the same number of rows, which fill `Partition.aligned_rows`.

        Returns
        -------
        state : object
            The final state. No other value leaves the workers.
        """
        shared_function = _add_to_graph(function)
        shared_combine = _add_to_graph(combine)
        state = _add_to_graph(initial_state)

        partitions = self._build_partitions(*aligned)
        for partition, size in zip(partitions, self._get_partition_sizes(), strict=True):
            if size > 0:
                result = _delay(operator.call)(shared_function, partition)
                state = _delay(operator.call)(shared_combine, state, result)
        return _compute([state])[0]

    def map_to_dask_array(
        self, function: Callable[[TableLike], NDArray[Any]], template: NDArray[Any]
    ) -> DaskArray:
        """Apply ``function`` lazily to each partition, and concatenate the results.

        The result has the dtype and the trailing dimensions of ``template``. Nothing is computed,
        not even unknown partition sizes.
        """
        shared_function = _add_to_graph(function)
        empty = template[:0]
        blocks = [_delay(_compute_block)(shared_function, rows, empty) for rows in self._partitions]
        return _concatenate_blocks(blocks, self._known_sizes or [np.nan] * len(blocks), template)

    def map_to_dask_arrays(
        self,
        function: Callable[[Partition], Sequence[NDArray[Any]]],
        templates: Sequence[NDArray[Any]],
        *aligned: TableLike | None,
    ) -> list[DaskArray]:
        """Apply ``function`` lazily to each partition, and concatenate each of its outputs.

        ``templates`` gives the dtype and the trailing dimensions of each output. See `map_reduce`
        for ``aligned``.
        """
        shared_function = _add_to_graph(function)
        empty_result = _add_to_graph([template[:0] for template in templates])
        sizes = self._get_partition_sizes()
        results = [
            _delay(operator.call)(shared_function, partition) if size > 0 else empty_result
            for partition, size in zip(self._build_partitions(*aligned), sizes, strict=True)
        ]

        arrays = []
        for output_index, template in enumerate(templates):
            blocks = [result[output_index] for result in results]
            arrays.append(_concatenate_blocks(blocks, sizes, template))
        return arrays

    def to_aligned_dask_array(self, values: NDArray[Any]) -> DaskArray:
        """Convert ``values``, of shape (n_samples,), to a Dask array with the same partitions."""
        chunks = (tuple(self._get_partition_sizes()),)
        return import_module("dask.array").from_array(values, chunks=chunks)

    def _get_partition_sizes(self) -> list[int]:
        return np.diff(self.offsets).tolist()

    def _exclude_fetched(self, positions: IntArray) -> IntArray:
        if len(self._fetched_positions) == 0:
            return positions

        sorted_indices = self._fetched_positions.searchsorted(positions, sorter=self._sorter)
        nearest_indices = self._sorter[sorted_indices.clip(max=len(self._sorter) - 1)]
        return positions[self._fetched_positions[nearest_indices] != positions]

    def _build_partitions(self, *aligned: TableLike | None) -> list[_Delayed]:
        """Return one task per partition that computes its `Partition`."""
        tasks = []
        bounds = pairwise(self.offsets.tolist())
        for (start, stop), rows in zip(bounds, self._partitions, strict=True):
            aligned_rows = [_slice_aligned(collection, start, stop) for collection in aligned]
            tasks.append(_delay(_create_partition)(start, stop, rows, *aligned_rows))
        return tasks


class LazyRange:
    """An equivalent of ``np.arange(size)`` that allocates only the elements that are indexed."""

    def __init__(self, size: int) -> None:
        self.shape = (size,)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> IntArray:
        return np.arange(len(self), dtype=dtype)

    def __getitem__(self, key: Any) -> IntArray:
        # scikit-learn indexes an array with ``(indices, ...)``.
        if isinstance(key, tuple):
            key = key[0]
        if isinstance(key, slice):
            return np.arange(*key.indices(len(self)))

        # Index a view of the same shape, so that an invalid key raises NumPy's own error.
        np.broadcast_to(False, self.shape)[key]
        indices = np.asarray(key)
        if indices.dtype == bool:
            return np.flatnonzero(indices)
        return indices.astype(int) % len(self)


def to_partitioned_or_indexable(X: TableLike) -> TableLike:
    """Wrap a Dask collection in `PartitionedRows`, and apply `to_indexable` to anything else."""
    return PartitionedRows.from_collection(X) if is_dask(X) else to_indexable(X)


def load_into_memory(X: Any) -> Any:
    """Compute ``X`` if it is a Dask collection, and return any other object unchanged."""
    return PartitionedRows.from_collection(X).fetch_all() if is_dask(X) else X


# Construction of the task graph


def _delay(function: Callable[..., object]) -> Callable[..., _Delayed]:
    return import_module("dask").delayed(function)


def _add_to_graph(value: object) -> _Delayed:
    """Store one copy of ``value`` in the graph, for all tasks that use it.

    Unlike scattered data, the value survives the loss of a worker.
    """
    return import_module("dask").delayed(value, traverse=False)


def _compute(tasks: list[_Delayed]) -> list[Any]:
    return list(import_module("dask").compute(*tasks))


def _slice_aligned(collection: TableLike | None, start: int, stop: int) -> _Delayed | None:
    """Return a task for a range of rows of a collection with any partitioning, or in memory."""
    if collection is None or start == stop:
        return None
    if isinstance(collection, PartitionedRows):
        return collection.slice_lazily(start, stop)
    return _add_to_graph(take_rows(collection, np.arange(start, stop)))


def _concatenate_blocks(
    blocks: list[_Delayed], sizes: Sequence[float], template: NDArray[Any]
) -> DaskArray:
    """Concatenate delayed arrays with ``sizes`` rows, where NaN is an unknown size."""
    dask_array = import_module("dask.array")
    arrays = [
        dask_array.from_delayed(block, (size, *template.shape[1:]), meta=template[:0])
        for block, size in zip(blocks, sizes, strict=True)
    ]
    return dask_array.concatenate(arrays, allow_unknown_chunksizes=True)


# Tasks that run on the workers


def _create_partition(
    start: int, stop: int, rows: TableLike, *aligned_rows: TableLike | None
) -> Partition:
    if count_rows(rows) != stop - start:
        raise ValueError(
            f"A partition had {stop - start} rows and now has {count_rows(rows)}. "
            "A Dask collection must give the same rows each time it is computed: "
            "write it to Parquet, or pass a random_state to any sampling step."
        )
    return Partition(start, to_indexable(rows), aligned_rows)


def _take_partition_rows(partition: Partition, positions: IntArray) -> TableLike:
    return take_rows(partition.rows, positions - partition.start)


def _slice_partitions(partitions: list[TableLike], start: int, row_count: int) -> TableLike:
    nonempty_partitions = [rows for rows in partitions if count_rows(rows) > 0]
    return take_rows(concatenate_rows(nonempty_partitions), np.arange(start, start + row_count))


def _apply_if_nonempty(function: Callable[[TableLike], TableLike], rows: TableLike) -> TableLike:
    return function(rows) if count_rows(rows) > 0 else rows


def _compute_block(
    function: Callable[[TableLike], NDArray[Any]], rows: TableLike, empty: NDArray[Any]
) -> NDArray[Any]:
    """Return ``function(rows)`` with the dtype of ``empty``, or ``empty`` if there are no rows."""
    if count_rows(rows) == 0:
        return empty
    return function(rows).astype(empty.dtype, copy=False)
