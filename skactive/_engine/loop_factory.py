"""The functions that combine a `LearnerState` with the rows and the labelers of one call."""

from collections.abc import Callable, Sequence

import numpy as np

from skactive._bounds.base import CertifyRequest
from skactive._budget import CertifyAccount
from skactive._config import RunConfig
from skactive._engine.completion_marker import CompletionMarker
from skactive._engine.labeler_router import LabelerRouter, find_trusted_indices
from skactive._engine.loop import BufferedStreamLoop, CertifyLoop, QueryLoop
from skactive._engine.state import LearnerState
from skactive._engine.stream_buffer import MAX_BUFFERED_CHUNK_SIZE
from skactive._enums import QueryPurpose
from skactive._pool.data_source import DataSource
from skactive._pool.row_registry import PoolMatchResult
from skactive._pool.working_set import WorkingSet
from skactive._typing import Label, TableLike
from skactive.oracle._sources import LabelSource
from skactive.query_log import NO_LABELER, QueryLog


def start_pool(
    state: LearnerState,
    X: TableLike,
    sources: Sequence[LabelSource],
    hash_parameters: Callable[[], str],
    working_set: WorkingSet | None = None,
) -> QueryLoop:
    """Register a pool, import its cached labels, and return a loop over it.

    Parameters
    ----------
    state : LearnerState
        The configured state.
    X : TableLike
        The validated rows.
    sources : sequence of LabelSource
        The labelers of ``X``.
    hash_parameters : callable
        Returns a hash of the estimator's parameters. It is called only for a completion marker.
    working_set : WorkingSet or None, default=None
        The location of ``X`` in a Dask pool.

    Returns
    -------
    loop : QueryLoop
        The loop, which has not queried any label yet.
    """
    state.flush_stream_buffer()
    is_first_call = not state.has_rows
    router = _start_router(state, sources)

    match = state.indexer.match_pool(X, router.primary_source, working_set)
    pool = state.indexer.register_pool(X, match, router.primary_source, working_set)
    account = state.budget_tracker.pool_account
    account.add_pool(pool.population_growth, pool.population_size - len(pool.excluded_duplicates))

    # The risk bound holds out its rows before the model sees any.
    state.risk_bound.start_pool(pool, account)
    state.model.start_pool(pool)
    state.strategy.start_pool(pool, _estimate_training_label_count(state, router))

    marker = _create_completion_marker(state, router.primary_source, hash_parameters, pool)
    with QueryLoop(state, pool, router, account, marker) as loop:
        loop.resume()

    # Labels that other runs have stored may exceed the budget, but must not displace the audit.
    if is_first_call and account.remaining_budget < 0:
        account.grant_audit_allowance(state.audit_fraction)

    state.validate_tolerance(account)
    return loop


def start_chunk(
    state: LearnerState,
    X: TableLike,
    sources: Sequence[LabelSource],
    hash_parameters: Callable[[], str],
    allow_buffering: bool = False,
) -> QueryLoop:
    """Register a stream's chunk, import its cached labels, and return a loop over it.

    Parameters
    ----------
    state, X, sources, hash_parameters
        See `start_pool`.
    allow_buffering : bool, default=False
        Whether the stream consists of numeric arrays that `LearnerState.try_buffer_chunk` can
        take without validation.

    Returns
    -------
    loop : QueryLoop
        The loop, which has not queried any label yet.
    """
    router = _start_router(state, sources)
    chunk = state.register_chunk(X, router.primary_source, _get_labels_per_unit(router))
    state.strategy.start_chunk(chunk, _estimate_training_label_count(state, router))

    # A rerun of a pure stream selects the same rows again, and finds their labels in the store.
    # After a pool it would select other rows, so the stored labels must be imported.
    marker = None
    if state.budget_tracker.pool_account.row_count > 0:
        marker = _create_completion_marker(state, router.primary_source, hash_parameters, chunk)

    is_bufferable = allow_buffering and chunk.row_count <= MAX_BUFFERED_CHUNK_SIZE
    loop_class = BufferedStreamLoop if is_bufferable else QueryLoop
    account = state.budget_tracker.stream_account
    loop = loop_class(state, chunk, router, account, marker)
    loop.resume()

    state.validate_tolerance(account)
    return loop


def start_certification(
    state: LearnerState,
    X: TableLike,
    sources: Sequence[LabelSource],
    working_set: WorkingSet | None,
    *,
    config: RunConfig,
    tol: float | None,
    max_labels: float,
) -> QueryLoop:
    """Register a pool for the risk bound alone, and return a loop that queries audit labels.

    Parameters
    ----------
    state, X, sources, working_set
        See `start_pool`.
    config : RunConfig
        The estimator's current parameters, which are applied to the risk bound only.
    tol : float or None
        The value of the risk bound at which to stop.
    max_labels : float
        The budget of this call.

    Returns
    -------
    loop : QueryLoop
        The loop, which has not queried any label yet.

    Raises
    ------
    ValueError
        If ``X`` has pending rows, or cannot improve the bound. The state is then unchanged.
    """
    state.flush_stream_buffer()
    match = state.indexer.match_pool(X, sources[0], working_set)
    pending_count = len(state.queries.pending.keys() & match.tracked_ids.tolist())
    if pending_count > 0:
        raise ValueError(
            f"{pending_count} rows are pending. Pass their labels to tell before calling certify."
        )

    labeler_ids = state.labelers.match_by_labels(sources, _group_logged_labels(state.log, match))
    trusted_ids = {labeler_ids[index] for index in find_trusted_indices(sources)}
    new_count = int(np.count_nonzero(match.is_new))

    # Whether the call can improve the bound depends on the new value of delta.
    with state.reconfigure_risk_bound(config):
        request = CertifyRequest(
            tol,
            max_labels,
            has_same_labeler=_matches_audit_labelers(state, trusted_ids),
            has_same_rows=match.has_overlap,
        )
        state.risk_bound.validate_certification(request, match.tracked_ids, new_count)
        router = LabelerRouter(sources, labeler_ids, state.labelers)

    pool = state.indexer.register_pool(X, match, sources[0], working_set)
    state.risk_bound.start_certification(pool, request)
    return CertifyLoop(state, pool, router, CertifyAccount(max_labels, router.unit_cost), request)


def _start_router(state: LearnerState, sources: Sequence[LabelSource]) -> LabelerRouter:
    """Create the router of a call that trains, and adopt its labelers' roles and unit cost."""
    router = LabelerRouter(sources, state.labelers.match_by_signature(sources), state.labelers)
    if len(sources) > 1:
        state.labelers.set_accuracy_model(router.accuracy_model)

    if any(source.trusted for source in sources):
        weak_ids = state.model.weak_labeler_ids.union(router.weak_labeler_ids)
        state.model.set_weak_labelers(weak_ids.difference(router.trusted_labeler_ids))

    state.budget_tracker.set_unit_cost(router.unit_cost)
    return router


def _get_labels_per_unit(router: LabelerRouter) -> float:
    """Return the number of training labels that cost as much as one audit label."""
    if len(router.sources) == 1:
        return 1.0
    return router.unit_cost / router.get_max_cost(QueryPurpose.LEARN)


def _estimate_training_label_count(state: LearnerState, router: LabelerRouter) -> float:
    """Return the number of training labels that the whole budget allows."""
    return (1 - state.audit_fraction) * state.budget_tracker.limit * _get_labels_per_unit(router)


def _create_completion_marker(
    state: LearnerState,
    label_source: LabelSource,
    hash_parameters: Callable[[], str],
    data_source: DataSource,
) -> CompletionMarker | None:
    """Return the marker of a call that can resume from stored labels, or else None."""
    can_resume = label_source.resumes_from_store and state.strategy.accepts_external_rows
    if label_source.store is None or not can_resume:
        return None
    return CompletionMarker.from_call(label_source.store, hash_parameters(), data_source)


def _group_logged_labels(
    log: QueryLog, match: PoolMatchResult
) -> dict[int, dict[int, Label | None]]:
    """Return the logged labels of a pool's rows, by labeler id and then by position."""
    position_by_row_id = dict(
        zip(match.tracked_ids.tolist(), match.tracked_positions.tolist(), strict=True)
    )
    labels_by_labeler: dict[int, dict[int, Label | None]] = {}
    for row_id, record in log.iter_with_row_ids():
        if row_id in position_by_row_id and record.labeler != NO_LABELER:
            labels = labels_by_labeler.setdefault(record.labeler, {})
            labels[position_by_row_id[row_id]] = record.label
    return labels_by_labeler


def _matches_audit_labelers(state: LearnerState, labeler_ids: set[int]) -> bool:
    """Return whether these labelers are all registered, and gave all queried audit labels."""
    audit_labeler_ids = state.risk_bound.compute_labeler_fractions().keys() - {NO_LABELER}
    return audit_labeler_ids <= labeler_ids and max(labeler_ids) < state.labelers.labeler_count
