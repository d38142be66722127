"""The query loop split into two calls, ``ask`` and ``tell``, for labels from elsewhere."""

from collections.abc import Iterator
from contextlib import contextmanager

from skactive._engine.labeler_router import LabelResponse, ResponseCallback
from skactive._engine.loop import LabelRequest, QueryLoop
from skactive._engine.pending_keys import PendingKeys
from skactive._enums import QueryPurpose, StopReason
from skactive._typing import IntArray, Label


class AskTellSession:
    """One call of ``ask`` or ``tell``. Its public methods use indices into the user's pool.

    Parameters
    ----------
    loop : QueryLoop
        A loop over the pool.
    """

    def __init__(self, loop: QueryLoop) -> None:
        self._loop = loop
        self._state = loop.state
        self._router = loop.router
        self._recorder = loop.recorder
        self._pool = loop.pool

    def ask(self, max_count: int) -> IntArray:
        """Select up to ``max_count`` rows, mark them as pending, and return their pool indices.

        A selected row whose label is available without a query is recorded and replaced.
        """
        requests = self._select_unlabeled_requests(max_count)
        if requests:
            self._state.set_stop_reason(StopReason.PENDING)

        rows = [request.row for request in requests]
        self._state.queries.mark_asked([row.row_id for row in rows], self._pool.digest)
        self._prepare_store(requests)
        return self._pool.to_pool_indices([row.position for row in rows])

    def tell(self, labels_by_pool_index: dict[int, Label | None]) -> None:
        """Record labels, and save them in the Oracle's store if there is one."""
        positions = self._pool.to_positions(list(labels_by_pool_index)).tolist()
        labels = dict(zip(positions, labels_by_pool_index.values(), strict=True))
        self._reassign_duplicates(positions)
        for position, label in labels.items():
            self._validate_correction(position, label)

        responses = self._save_labels(labels)
        if any(response.labeler_id == self._router.labeler_ids[0] for response in responses):
            self._router.register_labelers()

        with self._receive_responses() as on_response:
            for response in responses:
                on_response(response)

    def fetch_labels(self, pool_indices: list[int]) -> None:
        """Obtain the labels of these rows from the call's labelers, and record them."""
        positions = self._pool.to_positions(pool_indices).tolist()
        self._reassign_duplicates(positions)

        purposes = {position: self._get_purpose(position) for position in positions}
        with self._receive_responses() as on_response:
            self._loop.fetch_labels(purposes, on_response)

        self._loop.update_labeler_accuracy()
        is_verification_due = True
        while is_verification_due:
            is_verification_due = self._loop.verify_due_rows(len(positions))

    # ask

    def _select_unlabeled_requests(self, max_count: int) -> list[LabelRequest]:
        unlabeled_requests: list[LabelRequest] = []
        while len(unlabeled_requests) < max_count:
            cached_requests = []
            for request in self._loop.select_requests(max_count - len(unlabeled_requests)):
                if self._has_cached_label(request):
                    cached_requests.append(request)
                else:
                    unlabeled_requests.append(request)
            if not cached_requests:
                break

            self._loop.query_and_record(cached_requests)
            self._loop.update_labeler_accuracy()
        return unlabeled_requests

    def _has_cached_label(self, request: LabelRequest) -> bool:
        position = request.row.position
        if position in self._router.cached_labels:
            return True
        return self._loop.find_free_response(position, request.purpose) is not None

    def _prepare_store(self, requests: list[LabelRequest]) -> None:
        """Enable a later ``tell`` to save labels and corrections, even from another process."""
        source = self._router.primary_source
        if source.store is None or len(self._router.sources) > 1:
            return

        self._router.register_labelers()
        pending_keys = self._state.pending_keys
        if pending_keys is None or pending_keys.store.name != source.store.name:
            pending_keys = PendingKeys(source.store, self._router.labeler_ids[0], source.cost)
            self._state.set_pending_keys(pending_keys)

        row_ids = self._state.log.row_ids | self._state.queries.pending.keys()
        positions = self._pool.locate_rows(row_ids - pending_keys.row_ids)
        store_keys = source.get_store_keys(list(positions.values()))
        for (row_id, position), store_key in zip(positions.items(), store_keys, strict=True):
            pending_keys.add_row(row_id, store_key, source.get_cache_key(position))

        source.mark_pending({row.position: purpose for row, purpose in requests})

    # tell

    def _reassign_duplicates(self, positions: list[int]) -> None:
        """Let each row at ``positions`` answer for a pending duplicate, if the pool has changed.

        Without external ids, there is no way to tell how equal rows have been reordered.
        """
        pool = self._pool
        if pool.has_external_ids:
            return

        queries = self._state.queries
        indexer = self._state.indexer
        answered_ids = {pool.get_row_id(position) for position in positions}
        unanswered_ids_by_hash: dict[int, list[int]] = {}
        for row_id in queries.find_rows_asked_in_other_pools(pool.digest):
            if row_id not in answered_ids:
                content_hash = indexer.registry.get_content_hash(row_id)
                unanswered_ids_by_hash.setdefault(content_hash, []).append(row_id)
        if not unanswered_ids_by_hash:
            return

        for position in positions:
            duplicate_ids = unanswered_ids_by_hash.get(int(pool.content_hashes[position]))
            if duplicate_ids and not self._recorder.is_pending(position):
                pool.swap_duplicates(duplicate_ids.pop(0), position)
        indexer.update_log_indices(pool.population_size)

    def _validate_correction(self, position: int, label: Label | None) -> None:
        """Raise ValueError if ``label`` would change a label that the model cannot unlearn."""
        record = self._recorder.get_record(position)
        if record is None or record.label == label or record.purpose == QueryPurpose.RESERVE:
            return

        if not self._state.model.can_unlearn:
            pool_index = self._pool.to_pool_indices([position])[0]
            raise ValueError(
                f"Row {pool_index} is already labeled {record.label!r}, "
                "and a finite class cannot unlearn."
            )

    def _save_labels(self, labels: dict[int, Label | None]) -> list[LabelResponse]:
        """Save labels by position in the store of this call or of ``ask``, and attribute them."""
        source = self._router.primary_source
        responses = {
            position: self._router.create_response(0, position, label)
            for position, label in labels.items()
        }
        source.save_labels(labels, [self._get_purpose(position) for position in labels])

        pending_keys = self._state.pending_keys
        if source.store is None and pending_keys is not None:
            labels_by_row_id = {}
            for position, label in labels.items():
                row_id = self._pool.get_row_id(position)
                if row_id in pending_keys.row_ids:
                    labels_by_row_id[row_id] = (label, self._get_purpose(position))
                    responses[position] = pending_keys.create_response(row_id, position, label)
            pending_keys.save_labels(labels_by_row_id)
        return list(responses.values())

    @contextmanager
    def _receive_responses(self) -> Iterator[ResponseCallback]:
        """Yield a callback that records responses. Unrequested labels are imported on exit."""
        unrequested_labels: dict[int, Label | None] = {}

        def on_response(response: LabelResponse) -> None:
            position = response.position
            is_logged = self._recorder.get_record(position) is not None
            if is_logged or self._recorder.is_pending(position):
                self._validate_correction(position, response.label)
                self._recorder.record_response(response)
            else:
                unrequested_labels[position] = response.label

        try:
            yield on_response
        finally:
            self._import_unrequested_labels(unrequested_labels)
            self._recorder.notify_readers()
        self._loop.audit_cached_rows()

    def _import_unrequested_labels(self, labels: dict[int, Label | None]) -> None:
        if not labels:
            return

        # The store knows which of these rows an earlier run requested, and for what purpose.
        self._router.load_cached_labels()
        self._loop.importer.import_cached_labels()
        for position, label in labels.items():
            if position not in self._router.cached_labels:
                self._loop.importer.import_known_label(LabelResponse(position, label))

    def _get_purpose(self, position: int) -> QueryPurpose:
        row_id = self._pool.get_row_id(position)
        query = None if row_id is None else self._state.queries.pending.get(row_id)
        return QueryPurpose.KNOWN if query is None else query.purpose
