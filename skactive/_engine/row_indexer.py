"""Registration of pools and chunks, and the numbering of their rows in the query log."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from skactive._data.containers import count_rows
from skactive._data.random_order import RandomOrder, RowOrder
from skactive._engine.query_tracker import QueryTracker
from skactive._pool.data_source import PartitionedPoolSource, PoolSource, StreamSource
from skactive._pool.row_registry import ABSENT, ChunkMatchResult, PoolMatchResult, RowRegistry
from skactive._pool.working_set import WorkingSet
from skactive._typing import FloatArray, IntArray, Preprocessor, TableLike
from skactive.oracle._sources import LabelSource
from skactive.query_log import QueryLog


class RowIndexer:
    """A factory of data sources that keeps the query log's column "index" up to date.

    The rows of the current pool have consecutive log indices from `pool_offset` on. Stream rows,
    and logged rows that are no longer in the pool, have indices outside that range.

    Attributes
    ----------
    registry : RowRegistry
        The ids of the tracked rows.
    working_set : WorkingSet or None
        The fetched rows of the last pool, if it was too large to fetch in full.
    index_count : int
        The number of log indices assigned so far.
    pool_count : int
        The number of times that the pool has changed, including the first pool.
    pool_offset : int
        The log index of the first row of the pool.
    """

    def __init__(
        self,
        log: QueryLog,
        queries: QueryTracker,
        preprocess: Preprocessor,
        rng: np.random.Generator,
    ) -> None:
        self._log = log
        self._queries = queries
        self._preprocess = preprocess
        self._rng = rng

        self.registry = RowRegistry()
        self.working_set: WorkingSet | None = None
        self.index_count = 0
        self.pool_count = 0
        self.pool_offset = 0
        self._has_used_working_set = False

    def match_pool(
        self, X: TableLike, label_source: LabelSource, working_set: WorkingSet | None
    ) -> PoolMatchResult:
        """Match a pool against the earlier rows. No state changes until `register_pool`."""
        match = self.registry.match_pool(X, label_source.external_ids)
        if working_set is not None:
            # Rows that were fetched because of their content would bias the holdout sample.
            return match.restrict_new_rows(working_set.may_be_new)
        if self._has_used_working_set and match.has_overlap:
            # Any row may have been in the part of an earlier pool that was not fetched.
            return match.restrict_new_rows(False)
        return match

    def register_pool(
        self,
        X: TableLike,
        match: PoolMatchResult,
        label_source: LabelSource,
        working_set: WorkingSet | None,
    ) -> PoolSource:
        """Make ``X`` the current pool, and return its data source."""
        if self.pool_count == 0 and not match.has_overlap:
            # The indices of a first pool continue those of an earlier stream of other rows.
            self.pool_offset = self.index_count
        has_changed = self.registry.register_pool(match)

        if working_set is not None:
            self.working_set = replace(working_set, content_hashes=match.content_hashes)
            self._has_used_working_set = True
            self.pool_count += 1
            self.update_log_indices(working_set.population_size)
            return PartitionedPoolSource(
                X, self._preprocess, self.registry, match, self.pool_offset, working_set
            )

        self.working_set = None
        if has_changed:
            self.pool_count += 1
            self.update_log_indices(count_rows(X))

        row_order: RowOrder | None = label_source.row_order
        if row_order is None:
            row_order = RandomOrder(count_rows(X), self._rng, jump_count=self.pool_count - 1)
        return PoolSource(X, self._preprocess, self.registry, match, self.pool_offset, row_order)

    def create_stream_source(
        self, X: TableLike, match: ChunkMatchResult, sort_keys: FloatArray, query_rate: float
    ) -> StreamSource:
        """Return the data source of a chunk, whose log indices start at `index_count`."""
        return StreamSource(
            X, self._preprocess, self.registry, match, self.index_count, sort_keys, query_rate
        )

    def advance_index(self, row_count: int) -> None:
        """Assign the next ``row_count`` log indices to stream rows."""
        self.index_count += row_count

    def get_pool_indices(self, row_ids: Collection[int]) -> IntArray:
        """Return the index of each row in the user's last pool, or `ABSENT`."""
        positions = self.registry.get_positions(row_ids)
        if self.working_set is None:
            return positions
        return np.where(positions == ABSENT, ABSENT, self.working_set.pool_indices[positions])

    def update_log_indices(self, pool_size: int) -> None:
        """Renumber the logged and the pending rows for a current pool of ``pool_size`` rows."""
        pool_range = range(self.pool_offset, self.pool_offset + pool_size)
        self.index_count = max(self.index_count, pool_range.stop)

        log_indices = {row_id: record.index for row_id, record in self._log.iter_with_row_ids()}
        for row_id, query in self._queries.pending.items():
            log_indices[row_id] = query.log_index

        row_ids = list(log_indices)
        pool_indices = self.get_pool_indices(row_ids).tolist()
        for row_id, pool_index in zip(row_ids, pool_indices, strict=True):
            if pool_index != ABSENT:
                log_indices[row_id] = self.pool_offset + pool_index
            elif log_indices[row_id] in pool_range:
                # The row is not in the pool, and its index now belongs to a row that is.
                log_indices[row_id] = self.index_count
                self.index_count += 1

        self._log.set_indices(log_indices)
        self._queries.set_log_indices(log_indices)
