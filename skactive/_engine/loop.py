"""The loop behind every call that obtains labels: select rows, query labels, record them."""

from collections.abc import Callable
from typing import NamedTuple, Self

from skactive._bounds.base import CertifyRequest
from skactive._budget import Account, round_cost
from skactive._engine.completion_marker import CompletionMarker
from skactive._engine.label_import import LabelImporter
from skactive._engine.label_recorder import LabelRecorder
from skactive._engine.labeler_router import LabelerRouter, LabelResponse, ResponseCallback
from skactive._engine.state import LearnerState
from skactive._engine.verification import VerificationScheduler
from skactive._enums import QueryPurpose, StopReason
from skactive._pool.data_source import DataSource, PoolSource
from skactive._strategies.base import SelectedRow

# Estimating the labelers' accuracies requires a refit, so it is repeated only when the log's
# revision has grown by this factor. Heuristic.
_ACCURACY_UPDATE_GROWTH_FACTOR = 1.1


class LabelRequest(NamedTuple):
    """A selected row, and the reason for which its label is needed."""

    row: SelectedRow
    purpose: QueryPurpose


class QueryLoop:
    """The query loop of one call. Use it as a context manager, or call `close` at the end.

    Parameters
    ----------
    state : LearnerState
        The state of the run.
    data_source : DataSource
        The rows of the call.
    router : LabelerRouter
        The labelers of the call.
    account : Account
        The budget of the call.
    completion_marker : CompletionMarker or None, default=None
        The call's marker if it resumes from stored labels, and otherwise None.

    Attributes
    ----------
    model, strategy, risk_bound, log
        The components of ``state``.
    recorder : LabelRecorder
        The writer of the query log.
    importer : LabelImporter
        The importer of labels that the loop does not query.
    """

    def __init__(
        self,
        state: LearnerState,
        data_source: DataSource,
        router: LabelerRouter,
        account: Account,
        completion_marker: CompletionMarker | None = None,
    ) -> None:
        self.state = state
        self.data_source = data_source
        self.router = router
        self.account = account
        self._completion_marker = completion_marker

        self.model = state.model
        self.strategy = state.strategy
        self.risk_bound = state.risk_bound
        self.log = state.log

        self.recorder = LabelRecorder(state, data_source)
        self.importer = LabelImporter(
            state, data_source, router, account, imports_stored_labels=completion_marker is not None
        )
        self._verification = VerificationScheduler(
            state.model, state.queries, data_source, router, account
        )
        data_source.set_duplicate_groups(router.get_duplicate_groups(data_source.content_hashes))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    @property
    def pool(self) -> PoolSource:
        """The data source of a call that takes a pool."""
        assert isinstance(self.data_source, PoolSource)
        return self.data_source

    def resume(self) -> None:
        """Drop interrupted queries for absent rows, and load cached labels and the marker."""
        queries = self.state.queries
        if queries.interrupted:
            present_ids = self.data_source.locate_rows(queries.interrupted).keys()
            for row_id in queries.interrupted.keys() - present_ids:
                queries.discard_interrupted(row_id)
                self.model.cancel_query(row_id)

        self.importer.import_cached_labels()
        if self._completion_marker is not None and self.data_source.new_count > 0:
            self.state.completion.load_marker(self._completion_marker)

    def close(self) -> None:
        """End the call."""
        self.data_source.close()

    # Running

    def run_until_stopped(self, batch_size: int, on_batch: Callable[[], None]) -> bool:
        """Query batches of labels, and call ``on_batch`` after each.

        Returns
        -------
        needs_new_working_set : bool
            Whether the loop has only paused, so that the strategy can scan the full Dask pool.
            The caller should then continue with a new loop.
        """
        try:
            while self.run_step(batch_size):
                on_batch()
                if self._needs_new_working_set():
                    return True
        except BaseException:
            self.state.set_stop_reason(StopReason.INTERRUPTED)
            raise
        return False

    def run_step(self, max_count: int) -> bool:
        """Query one batch of up to ``max_count`` labels, and return whether any was needed."""
        has_queried = (
            self.verify_due_rows(max_count)
            or self._query_next_batch(max_count)
            or self._verify_extra_rows(max_count)
        )
        if has_queried:
            self.update_labeler_accuracy()
        return has_queried

    def verify_due_rows(self, max_count: int) -> bool:
        """Verify up to ``max_count`` weak labels, and return whether any was due."""
        if not self.router.weak_indices:
            return False

        rows = self._verification.pop_due_rows(max_count, self._get_verification_budget())
        if rows:
            self._query_rows(rows, QueryPurpose.VERIFY)
        return bool(rows)

    def update_labeler_accuracy(self) -> None:
        """Estimate the accuracies of several labelers again, if the log has grown enough."""
        accuracy_model = self.router.accuracy_model
        due_revision = _ACCURACY_UPDATE_GROWTH_FACTOR * self.state.labelers.accuracy_revision
        if accuracy_model.labeler_count < 2 or self.log.revision < due_revision:
            return

        likelihoods = self.model.compute_label_likelihoods()
        if self.router.weak_indices:
            accuracy_model.update(likelihoods, self.router.trusted_labeler_ids)
            # The model of the weak labels supplies the sample weights.
            self.model.set_labeler_weights({})
        else:
            accuracy_model.update(likelihoods, [])
            self.model.set_labeler_weights(accuracy_model.get_weights())
        self.state.labelers.set_accuracy_revision(self.log.revision)

    def _query_next_batch(self, max_count: int) -> bool:
        requests = self.select_requests(max_count)
        if requests:
            self.query_and_record(requests)
        return bool(requests)

    def _verify_extra_rows(self, max_count: int) -> bool:
        """Spend the remaining budget on verification, once no new row is needed."""
        if not self.router.weak_indices or self.state.stop_reason == StopReason.TOL:
            return False

        rows = self._verification.pop_extra_rows(max_count, self._get_verification_budget())
        if rows:
            self._query_rows(rows, QueryPurpose.VERIFY)
        return bool(rows)

    def _needs_new_working_set(self) -> bool:
        scan = self.strategy.partition_scan
        has_unfetched_rows = self.data_source.population_size > self.data_source.row_count
        if scan is None or not has_unfetched_rows:
            return False
        return self.get_available_budget() >= 1 and scan.is_due()

    def _is_training_complete(self) -> bool:
        marker = self._completion_marker
        return marker is not None and self.state.completion.is_complete(marker)

    def _stop(self, reason: StopReason) -> None:
        self.state.set_stop_reason(reason)
        if self._completion_marker is not None and not self.state.queries.pending:
            self.state.completion.save_marker(self._completion_marker)

    # Querying

    def query_positions(self, positions: list[int], purpose: QueryPurpose) -> None:
        """Query and record the labels of rows that the strategy did not select."""
        self._query_rows(self.strategy.mark_all_selected(self.data_source, positions), purpose)

    def audit_cached_rows(self) -> None:
        """Update the risk bound with stored audit labels that have already been charged."""
        rows = self._sample_cached_audit_rows()
        if rows:
            self._query_rows(rows, QueryPurpose.AUDIT)

    def query_and_record(self, requests: list[LabelRequest]) -> None:
        """Query the labels of pending requests, and record each as it arrives.

        If the labeler raises an exception, the next call retries the unanswered requests first.
        """
        purposes = {row.position: self._get_stored_purpose(purpose) for row, purpose in requests}
        try:
            self.fetch_labels(purposes, self.recorder.record_response)
        except BaseException:
            self._cancel_pending(requests)
            raise
        finally:
            self.recorder.notify_readers()

    def fetch_labels(
        self, purposes: dict[int, QueryPurpose], on_response: ResponseCallback
    ) -> None:
        """Pass a response per position to ``on_response``: first the free ones, then the rest."""
        free_responses = []
        query_purposes = {}
        for position, purpose in purposes.items():
            response = self.find_free_response(position, purpose)
            if response is None:
                query_purposes[position] = purpose
            else:
                free_responses.append(response)

        for response in free_responses:
            on_response(response)

        tracker = self.state.budget_tracker
        reserved_costs = {
            position: tracker.get_reserved_cost(self.data_source.get_row_id(position))
            for position in query_purposes
        }
        self.router.query_labels(query_purposes, reserved_costs, on_response)

    def find_free_response(self, position: int, purpose: QueryPurpose) -> LabelResponse | None:
        """Return a label for a row that requires no query, if there is one."""
        record = self.recorder.get_record(position)
        if record is not None and record.purpose == QueryPurpose.RESERVE:
            return LabelResponse(position, record.label)
        return self.router.find_free_response(position, purpose)

    def _query_rows(self, rows: list[SelectedRow], purpose: QueryPurpose) -> None:
        requests = _create_requests(rows, purpose)
        self._mark_pending(requests)
        self.query_and_record(requests)

    def _mark_pending(self, requests: list[LabelRequest]) -> None:
        """Reserve the cost of the requests, and add them to the pending queries as one round."""
        # A price depends on the remaining budget, so compute all prices before any reservation.
        purposes = {request.purpose for request in requests}
        costs = {purpose: self.get_price(purpose) * self.account.unit_cost for purpose in purposes}

        for row, purpose in requests:
            self.state.budget_tracker.reserve_cost(
                row.row_id, self.account, purpose, costs[purpose]
            )
            log_index = self.data_source.get_log_index(row.position)
            self.state.queries.add_query(row.row_id, log_index, row.probability, purpose)
        self.state.queries.end_round()

    def _cancel_pending(self, requests: list[LabelRequest]) -> None:
        queries = self.state.queries
        for row, _ in requests:
            if row.row_id not in queries.pending:
                continue

            self.state.budget_tracker.cancel_reservation(row.row_id)
            query = queries.cancel_query(row.row_id)
            if query.purpose != QueryPurpose.LEARN:
                self.risk_bound.cancel_query(row.row_id)

    def _get_stored_purpose(self, purpose: QueryPurpose) -> QueryPurpose:
        """Return the purpose with which a label source is queried."""
        return purpose

    # The budget

    def get_available_budget(self) -> float:
        """Return the number of training labels that may be queried now, at the audit's cost."""
        available_budget = self.account.get_available_budget(self.strategy.needs_rate_limit)
        return available_budget - self._get_reserved_audit_count()

    def get_price(self, purpose: QueryPurpose) -> float:
        """Return the highest cost of the next label, as a multiple of the cost of an audit label.

        Near the end of the budget, only labelers that are still affordable count.
        """
        if len(self.router.sources) == 1:
            return 1.0

        if purpose == QueryPurpose.AUDIT:
            available_budget = self.account.remaining_audit_budget
        else:
            available_budget = self.get_available_budget()
        cost = self.router.get_max_cost(purpose, available_budget * self.account.unit_cost)
        return self.account.convert_to_labels(cost)

    def _get_reserved_audit_count(self) -> int:
        """Return the number of labels that the risk bound still needs and can obtain."""
        required_count = self.risk_bound.count_required_labels(self.account)
        if required_count == 0:
            return 0
        return int(min(required_count, self.router.get_trusted_quota()))

    def _get_verification_budget(self) -> float:
        if self._is_training_complete():
            return 0
        remaining_quota = self.router.get_trusted_quota() - self._get_reserved_audit_count()
        return max(min(self.get_available_budget(), remaining_quota), 0)

    def _is_charged(self, position: int) -> bool:
        """Return whether a row has a stored label for which this run has been charged."""
        cached_label = self.router.cached_labels.get(position)
        if cached_label is None:
            return False
        response = self.router.create_cached_response(position, cached_label)
        return self.state.budget_tracker.is_charged(response.cache_key)

    def _get_request_price(self, request: LabelRequest) -> float:
        position = request.row.position
        if self._is_charged(position):
            return 0
        if self.find_free_response(position, request.purpose) is not None:
            return 0
        return self.get_price(request.purpose)

    # Selecting

    def select_requests(self, max_count: int) -> list[LabelRequest]:
        """Select up to ``max_count`` rows that need a label, and mark them as pending.

        An empty result means that the loop has stopped, for the state's ``stop_reason``.
        """
        self.state.history.record_if_due()
        requests = self._select_retry_requests(max_count) or self._select_new_requests(max_count)
        if requests:
            self._mark_pending(requests)
            self.state.set_stop_reason(StopReason.PENDING)
        return requests

    def _select_retry_requests(self, max_count: int) -> list[LabelRequest]:
        """Return the outstanding requests that are not pending, as far as they are affordable."""
        candidates = [
            request
            for request in self._get_outstanding_requests()
            if request.row.row_id not in self.state.queries.pending
        ]
        if not candidates:
            return []

        remaining_budget = self.account.remaining_audit_budget
        remaining_quota = self.router.get_trusted_quota()
        requests: list[LabelRequest] = []
        for request in candidates:
            if len(requests) >= max_count:
                break

            price = self._get_request_price(request)
            if price > 0 and request.purpose == QueryPurpose.AUDIT:
                remaining_quota -= 1
                if remaining_quota < 0:
                    continue
            if price <= remaining_budget:
                requests.append(request)
                remaining_budget -= price
        return requests

    def _get_outstanding_requests(self) -> list[LabelRequest]:
        """Return requests for the rows that were selected earlier and still have no label."""
        requests = []
        probabilities = self.state.queries.interrupted
        if probabilities:
            for row_id, position in self.data_source.locate_rows(probabilities).items():
                row = SelectedRow(row_id, position, probabilities[row_id])
                requests.append(LabelRequest(row, QueryPurpose.LEARN))

        for row_id, position in self.risk_bound.locate_outstanding_rows(self.data_source).items():
            requests.append(LabelRequest(SelectedRow(row_id, position), QueryPurpose.AUDIT))
        return requests

    def _select_new_requests(self, max_count: int) -> list[LabelRequest]:
        """Select a batch of training and audit rows, or stop the loop and return none."""
        tol = self.state.tol
        if tol is not None and self.risk_bound.test_tolerance(tol):
            self._stop(StopReason.TOL)
            return []

        reserved_count = self._get_reserved_audit_count()
        audit_count = 0
        if reserved_count > 0:
            due_count = self.risk_bound.count_due_labels(self.account, max_count)
            audit_count = min(due_count, reserved_count)

        price = self.get_price(QueryPurpose.LEARN)
        affordable_count = round_cost(self.get_available_budget() / price)
        training_rows, audit_count = self._fill_batch(max_count, audit_count, affordable_count)
        if not training_rows and audit_count == 0:
            audit_count = self._count_final_audit_rows(max_count, reserved_count)

        audit_rows = []
        if audit_count > 0:
            audit_rows = self.risk_bound.sample_rows(self.data_source, audit_count)
        if not training_rows and not audit_rows:
            audit_rows = self._sample_cached_audit_rows()

        requests = _create_requests(training_rows, QueryPurpose.LEARN)
        requests += _create_requests(audit_rows, QueryPurpose.AUDIT)
        if requests:
            return requests

        if self.account.remaining_budget < price:
            self._stop(StopReason.BUDGET)
        else:
            self._stop(self.strategy.get_stop_reason(self.data_source))
        return []

    def _fill_batch(
        self, batch_size: int, audit_count: int, affordable_count: float
    ) -> tuple[list[SelectedRow], int]:
        """Select training rows, and return them with the number of audit rows to add.

        An audit row whose duplicate is in the batch is deferred, and a training row replaces it.
        """
        rows = self._select_training_rows(batch_size - audit_count, affordable_count)
        while (distinct_count := self._count_distinct_audit_rows(rows, audit_count)) < audit_count:
            audit_count = distinct_count
            rows = rows + self._select_training_rows(
                batch_size - audit_count - len(rows), affordable_count - len(rows)
            )
        return rows, audit_count

    def _select_training_rows(self, max_count: int, affordable_count: float) -> list[SelectedRow]:
        count = int(min(max_count, affordable_count))
        if count < 1 or self._is_training_complete():
            return []

        data_source = self.data_source
        rows = self.strategy.select_rows(data_source, count, affordable_count)
        are_only_duplicates_left = len(rows) < count and data_source.has_skipped_duplicates
        if are_only_duplicates_left and self.router.duplicates_may_differ:
            # The label of a duplicate may still be informative.
            data_source.set_duplicate_groups(None)
            rows += self._select_training_rows(count - len(rows), affordable_count - len(rows))
        return rows

    def _count_distinct_audit_rows(self, training_rows: list[SelectedRow], max_count: int) -> int:
        """Return the number of upcoming audit rows before the first duplicate within the batch."""
        if max_count == 0:
            return 0

        groups = {self.data_source.get_duplicate_group(row.position) for row in training_rows}
        for index, position in enumerate(self.risk_bound.peek_positions(max_count)):
            group = self.data_source.get_duplicate_group(position)
            if group in groups:
                return index
            groups.add(group)
        return max_count

    def _count_final_audit_rows(self, max_count: int, reserved_count: int) -> int:
        """Return the size of the next audit batch, once no training row is left to select."""
        audit_count = reserved_count
        if self.state.tol is not None:
            extra_count = self.risk_bound.count_extra_labels(self.account)
            audit_count = max(audit_count, int(min(extra_count, self.router.get_trusted_quota())))
        return self._count_distinct_audit_rows([], min(max_count, audit_count))

    def _sample_cached_audit_rows(self) -> list[SelectedRow]:
        if not self.router.cached_labels:
            return []
        return self.risk_bound.sample_cached_rows(self.data_source, self.account, self._is_charged)


class BufferedStreamLoop(QueryLoop):
    """The loop over a small numeric chunk, after which further small chunks may be buffered."""

    def run_until_stopped(self, batch_size: int, on_batch: Callable[[], None]) -> bool:
        needs_new_working_set = super().run_until_stopped(batch_size, on_batch)
        self.state.enable_stream_buffer(self.get_available_budget())
        return needs_new_working_set


class CertifyLoop(QueryLoop):
    """The loop of ``certify``, which queries only audit labels, with its own ``tol`` and budget."""

    def __init__(
        self,
        state: LearnerState,
        data_source: DataSource,
        router: LabelerRouter,
        account: Account,
        request: CertifyRequest,
    ) -> None:
        super().__init__(state, data_source, router, account)
        self._request = request

    def run_step(self, max_count: int) -> bool:
        return self._query_next_batch(max_count)

    def find_free_response(self, position: int, purpose: QueryPurpose) -> LabelResponse | None:
        if self._request.has_same_labeler:
            return super().find_free_response(position, purpose)
        # A known label in the log is no evidence about a different labeler.
        return self.router.find_free_response(position, purpose)

    def _needs_new_working_set(self) -> bool:
        return False

    def _get_stored_purpose(self, purpose: QueryPurpose) -> QueryPurpose:
        return QueryPurpose.CERTIFY

    def _get_outstanding_requests(self) -> list[LabelRequest]:
        requests = super()._get_outstanding_requests()
        return [request for request in requests if request.purpose == QueryPurpose.AUDIT]

    def _select_new_requests(self, max_count: int) -> list[LabelRequest]:
        tol = self._request.tol
        if tol is not None and self.risk_bound.test_tolerance(tol):
            self._stop(StopReason.TOL)
            return []

        remaining_budget = self.account.remaining_budget
        rows = self.risk_bound.sample_rows(self.data_source, int(min(max_count, remaining_budget)))
        if not rows:
            self._stop(StopReason.ROWS if remaining_budget >= 1 else StopReason.BUDGET)
        return _create_requests(rows, QueryPurpose.AUDIT)


def _create_requests(rows: list[SelectedRow], purpose: QueryPurpose) -> list[LabelRequest]:
    return [LabelRequest(row, purpose) for row in rows]
