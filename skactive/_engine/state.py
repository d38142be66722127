"""The state of a fitted estimator that persists between calls."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from skactive._bounds.base import RiskBound
from skactive._budget import Account, BudgetTracker
from skactive._config import RunConfig
from skactive._data.containers import count_rows
from skactive._data.partitioned import PartitionedRows
from skactive._engine.completion_marker import CompletionTracker
from skactive._engine.history import HistoryEntry, LearningHistory
from skactive._engine.labeler_registry import LabelerRegistry
from skactive._engine.pending_keys import PendingKeys
from skactive._engine.query_tracker import QueryTracker
from skactive._engine.row_indexer import RowIndexer
from skactive._engine.stream_buffer import StreamBuffer
from skactive._enums import QueryPurpose, StopReason
from skactive._pool.data_source import StreamSource
from skactive._pool.novelty import ExternalIds
from skactive._pool.row_registry import ABSENT
from skactive._pool.working_set import WorkingSet
from skactive._strategies.base import QueryStrategy
from skactive._typing import FloatArray, IntArray, Label, Preprocessor, TableLike
from skactive.oracle._sources import LabelSource


class LearnerState:
    """The components of a run, and the operations that involve several of them.

    The state references no labeler and none of the user's rows, so it can be pickled. The
    functions of `skactive._engine.loop_factory` combine it with those for one call.

    Parameters
    ----------
    strategy : QueryStrategy
        The query strategy, which provides the model.
    risk_bound : RiskBound
        The risk bound of that model.
    preprocess : callable
        The function that converts validated rows to the model's input.
    rng : Generator
        The source of the rows' random order, and of the choice between labelers.
    seed : int
        The seed of ``rng``.

    Attributes
    ----------
    model : Model
        The model.
    log : QueryLog
        The labels received so far.
    budget_tracker : BudgetTracker
        The cost spent and reserved.
    labelers : LabelerRegistry
        The ids and accuracies of the labelers.
    queries : QueryTracker
        The queries that have no label yet.
    indexer : RowIndexer
        The ids and log indices of the rows.
    history : LearningHistory
        The learning curve.
    completion : CompletionTracker
        The completion marker found in a store.
    pending_keys : PendingKeys or None
        The store keys of the last Oracle that was passed to ``ask``.
    stop_reason : StopReason
        The reason for which the last call stopped querying.
    """

    def __init__(
        self,
        strategy: QueryStrategy,
        risk_bound: RiskBound,
        preprocess: Preprocessor,
        rng: np.random.Generator,
        seed: int,
    ) -> None:
        self.strategy = strategy
        self.risk_bound = risk_bound
        self.seed = seed
        self._rng = rng
        self.model = strategy.model
        self.log = self.model.log

        # Fitted hypotheses determine the type of the labels.
        normalizer = self.model.target.create_normalizer()
        normalizer.mark_seen(self.model.class_labels)

        self.budget_tracker = BudgetTracker()
        self.labelers = LabelerRegistry(normalizer, rng.spawn(1)[0])
        self.queries = QueryTracker()
        self.indexer = RowIndexer(self.log, self.queries, preprocess, rng)
        self.history = LearningHistory(self.model, risk_bound)
        self.completion = CompletionTracker(self.log)
        self.pending_keys: PendingKeys | None = None
        self.stop_reason = StopReason.PENDING

        self._stream_buffer = StreamBuffer()
        self._config: RunConfig | None = None
        self._validated_config: RunConfig | None = None
        self._risk_bound_config: RunConfig | None = None

    @property
    def has_rows(self) -> bool:
        """Whether a pool or a chunk has been registered."""
        return self.indexer.index_count > 0

    @property
    def working_set(self) -> WorkingSet | None:
        """The fetched rows of the last pool, if it was too large to fetch in full."""
        return self.indexer.working_set

    @property
    def tol(self) -> float | None:
        """The value of the risk bound at which querying stops."""
        return None if self._config is None else self._config.tol

    @property
    def audit_fraction(self) -> float:
        """The fraction of the budget that is spent on audit labels."""
        return 0.0 if self._config is None else self._config.audit_fraction

    # Configuration

    def configure(self, config: RunConfig) -> None:
        """Apply the current parameters. Buffered rows are registered under the previous ones."""
        if config == self._config and config == self._risk_bound_config:
            return

        self.flush_stream_buffer()
        self._config = config
        self.budget_tracker.configure(config.budget, has_audit=config.audit_fraction > 0)
        self.model.configure(config)
        self.risk_bound.configure(config)
        self._risk_bound_config = config

    @contextmanager
    def reconfigure_risk_bound(self, config: RunConfig) -> Iterator[None]:
        """Apply parameters to the risk bound alone, and undo that if the block raises an error."""
        self.risk_bound.configure(config)
        try:
            yield
        except BaseException:
            if self._risk_bound_config is not None:
                self.risk_bound.configure(self._risk_bound_config)
            raise
        self._risk_bound_config = config

    def validate_tolerance(self, account: Account) -> None:
        """Raise ValueError if ``tol`` is unattainable. Each configuration is checked once."""
        if self.tol is not None and self._validated_config != self._config:
            self.risk_bound.validate_tolerance(self.tol, account)
        self._validated_config = self._config

    def set_classes(self, classes: Sequence[Label]) -> None:
        """Fix the set of classes, which must include all labels seen so far."""
        normalizer = self.model.target.create_normalizer(classes)
        omitted_classes = self.labelers.normalizer.seen_labels - normalizer.seen_labels
        if omitted_classes:
            raise ValueError(f"classes must include the earlier class {min(omitted_classes)!r}.")

        self.model.declare_classes(normalizer.classes or [])
        self.labelers.set_normalizer(normalizer)

    def set_stop_reason(self, stop_reason: StopReason) -> None:
        self.stop_reason = stop_reason

    def set_pending_keys(self, pending_keys: PendingKeys) -> None:
        self.pending_keys = pending_keys

    # Streams

    def try_buffer_chunk(self, X: FloatArray) -> bool:
        """Buffer a small numeric chunk if none of its rows could be selected.

        Returns
        -------
        is_buffered : bool
            If True, the chunk needs no further processing.
        """
        is_buffered = self._stream_buffer.try_add(X, self._rng)
        if is_buffered:
            self.indexer.advance_index(len(X))
        return is_buffered

    def enable_stream_buffer(self, available_budget: float) -> None:
        """Let `try_buffer_chunk` accept chunks, if the strategy need not see every row."""
        query_rate = self.budget_tracker.stream_account.query_rate
        if query_rate == 0 or self.queries.interrupted:
            return

        thresholds = self.strategy.get_selection_thresholds(query_rate, available_budget)
        if thresholds is not None:
            self._stream_buffer.enable(thresholds, self.risk_bound.sampling_rate, query_rate)

    def flush_stream_buffer(self) -> None:
        """Disable the stream buffer, and register its rows."""
        self._stream_buffer.disable()
        if self._stream_buffer.row_count == 0:
            return

        # The audit did not sample these rows, and it never samples a sort key of 1.
        rows = self._stream_buffer.pop_rows()
        chunk = self._observe_chunk(rows, None, sort_keys=np.ones(len(rows)), labels_per_unit=1)
        self.strategy.observe_skipped_rows(chunk)

    def register_chunk(
        self, X: TableLike, label_source: LabelSource, labels_per_unit: float
    ) -> StreamSource:
        """Register a chunk that is not buffered, and return its data source.

        ``labels_per_unit`` is the number of training labels that cost as much as an audit label.
        """
        if self._stream_buffer.is_full:
            self.flush_stream_buffer()
        self._stream_buffer.disable()

        # An Oracle for this chunk alone would give equal rows the same sort key in every chunk.
        row_order = label_source.row_order
        external_ids = label_source.external_ids
        if row_order is not None and external_ids is not None and external_ids.spans_chunks:
            sort_keys = row_order.sort_keys
        else:
            sort_keys = self._stream_buffer.draw_sort_keys(count_rows(X), self._rng)

        chunk = self._observe_chunk(X, external_ids, sort_keys, labels_per_unit)
        self.indexer.advance_index(chunk.row_count)
        return chunk

    def _observe_chunk(
        self,
        X: TableLike,
        external_ids: ExternalIds | None,
        sort_keys: FloatArray,
        labels_per_unit: float,
    ) -> StreamSource:
        """Count a chunk's rows, and pass them to the risk bound and only then to the model."""
        match = self.indexer.registry.register_chunk(X, external_ids)
        account = self.budget_tracker.stream_account
        account.add_rows(int(np.count_nonzero(match.is_new)))

        query_rate = min(account.query_rate * labels_per_unit, 1)
        chunk = self.indexer.create_stream_source(X, match, sort_keys, query_rate)
        self.risk_bound.start_chunk(chunk, account)
        self.model.start_chunk(chunk)
        return chunk

    # Pools

    def build_working_set(
        self,
        sample: WorkingSet,
        pool: PartitionedRows,
        required_indices: IntArray,
        search_with: Preprocessor | None = None,
    ) -> WorkingSet:
        """Extend a random sample of a Dask pool by the other rows that the run needs.

        Parameters
        ----------
        sample : WorkingSet
            The random sample of ``pool``.
        pool : PartitionedRows
            The full pool.
        required_indices : ndarray of int
            The pool indices of rows to include, in addition to the tracked rows.
        search_with : callable or None, default=None
            The function that validates and preprocesses rows on the workers. If given, the
            strategy may scan the pool for further candidates.
        """
        working_set = sample.with_tracked_rows(self.working_set, pool, self.indexer.registry)
        working_set = working_set.with_extra_rows(required_indices)

        scan = self.strategy.partition_scan
        if search_with is None or scan is None:
            return working_set
        return working_set.with_extra_rows(scan.find_positions(pool, search_with))

    def get_pending_indices(self) -> IntArray:
        """Return the indices in the last pool of the pending rows that it contains."""
        pool_indices = self.indexer.get_pool_indices(self.queries.pending)
        return pool_indices[pool_indices != ABSENT]

    def get_train_and_holdout_indices(
        self, X: TableLike, label_source: LabelSource
    ) -> tuple[IntArray, IntArray]:
        """Find the rows of ``X`` that the model has used, and those that were held out from it.

        Returns
        -------
        train_indices : ndarray of int
            The positions of training rows, pending rows and excluded duplicates.
        holdout_indices : ndarray of int
            The positions of the other held-out rows.
        """
        match = self.indexer.registry.match_pool(X, label_source.external_ids)
        training_ids = [
            row_id
            for row_id, record in self.log.iter_with_row_ids()
            if record.purpose == QueryPurpose.LEARN
        ]
        is_used = np.isin(match.tracked_ids, [*self.queries.pending, *training_ids])
        is_held_out = np.isin(match.tracked_ids, self.risk_bound.get_holdout_row_ids())

        train_indices = np.append(match.tracked_positions[is_used], match.excluded_duplicates)
        return train_indices, match.tracked_positions[is_held_out & ~is_used]

    # Progress

    def measure_progress(self) -> HistoryEntry:
        """Return the current point of the learning curve. This may refit the model."""
        return self.history.compute_entry(refit=True)

    def get_history(self) -> list[HistoryEntry]:
        """Return the learning curve up to the current point. This may refit the model."""
        return [*self.history.entries, self.measure_progress()]
