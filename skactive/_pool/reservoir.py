"""A uniform sample of bounded size of all unlabeled rows seen."""

import numpy as np

from skactive._data.containers import EMPTY_INDICES, concatenate_rows
from skactive._pool.data_source import DataSource, PoolSource, StreamSource
from skactive._typing import FloatArray, IntArray, TableLike

# Trimming copies the sample, so it is deferred until this multiple of the capacity is stored.
_TRIM_FACTOR = 2


class ReservoirSample:
    """A bottom-k sample: the rows with the smallest uniform sort keys.

    Parameters
    ----------
    capacity : int
        The largest number of rows in the sample.

    Attributes
    ----------
    seen_count : int
        The number of rows from which the sample is drawn.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.seen_count = 0
        self._row_blocks: list[TableLike] = []
        self._sort_key_blocks: list[FloatArray] = []
        self._stored_count = 0

    def add_pool(self, pool: PoolSource) -> None:
        """Sample from the new rows of a pool."""
        positions = _get_new_queued_positions(pool)
        self.seen_count += len(positions)

        # A pool's queue is in random order, so evenly spaced sort keys can replace random ones.
        indices = np.arange(min(len(positions), self.capacity))
        sort_keys = (indices + 0.5) / max(len(positions), 1)
        self._store_rows(pool, positions[indices], sort_keys)

    def add_chunk(self, chunk: StreamSource, rng: np.random.Generator) -> None:
        """Sample from the new rows of a stream's chunk."""
        positions = _get_new_queued_positions(chunk)
        self.seen_count += len(positions)

        sort_keys = rng.random(len(positions))
        is_sampled = sort_keys * self.seen_count < self.capacity
        self._store_rows(chunk, positions[is_sampled], sort_keys[is_sampled])

    def get_rows(self) -> TableLike:
        """Return the preprocessed rows of the sample, in random order."""
        order = np.argsort(np.concatenate(self._sort_key_blocks))
        return concatenate_rows(self._row_blocks)[order[: self.capacity]]

    def _store_rows(self, source: DataSource, positions: IntArray, sort_keys: FloatArray) -> None:
        if len(positions) > 0:
            self._row_blocks.append(source.take_rows(positions))
            self._sort_key_blocks.append(sort_keys)
            self._stored_count += len(positions)
        if self._stored_count > _TRIM_FACTOR * self.capacity:
            self._trim_to_capacity()

    def _trim_to_capacity(self) -> None:
        rows = self.get_rows()
        sort_keys = np.sort(np.concatenate(self._sort_key_blocks))
        self._row_blocks = [rows]
        self._sort_key_blocks = [sort_keys[: self.capacity]]
        self._stored_count = self.capacity


def _get_new_queued_positions(source: DataSource) -> IntArray:
    if source.new_count == 0:
        return EMPTY_INDICES
    if source.new_count == source.row_count:
        return source.queue
    return source.queue[source.is_new[source.queue]]
