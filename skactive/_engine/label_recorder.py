"""The only code that adds labels to the query log or corrects them."""

from skactive._engine.labeler_router import LabelResponse
from skactive._engine.state import LearnerState
from skactive._enums import QueryPurpose
from skactive._pool.data_source import DataSource
from skactive.query_log import NO_LABELER, QueryRecord


class LabelRecorder:
    """A writer of the query log that addresses rows by their position in one call."""

    def __init__(self, state: LearnerState, data_source: DataSource) -> None:
        self._state = state
        self._log = state.log
        self._data_source = data_source

    def get_record(self, position: int) -> QueryRecord | None:
        """Return the last record of a row, or None if the row has no record."""
        row_id = self._data_source.get_row_id(position)
        return None if row_id is None else self._log.get_record(row_id)

    def is_pending(self, position: int) -> bool:
        return self._data_source.get_row_id(position) in self._state.queries.pending

    def record_response(self, response: LabelResponse) -> None:
        """Log the response to a pending query, or correct the label of a logged row.

        This method is idempotent, and a second call completes an interrupted one.
        """
        state = self._state
        row_id = self._data_source.get_row_id(response.position)
        assert row_id is not None
        state.labelers.cache_label(response.cache_key, response.label)

        previous_record = self._log.get_record(row_id)
        query = state.queries.pending.get(row_id)
        if query is None:
            assert previous_record is not None
            self._log.amend_record(row_id, previous_record._replace(label=response.label))
            return

        record = query.to_record(response.label, response.labeler_id)
        if query.purpose == QueryPurpose.VERIFY:
            can_train = state.strategy.accepts_external_rows
            purpose = QueryPurpose.LEARN if can_train else QueryPurpose.RESERVE
            record = record._replace(purpose=purpose)

        # A known label that is already logged only changes its purpose.
        if previous_record is not None and previous_record.labeler == record.labeler == NO_LABELER:
            self._log.amend_record(row_id, record)
        else:
            self._log.append_record(row_id, record)

        state.budget_tracker.settle_reservation(row_id, response.cost, response.cache_key)
        # The query stays pending until last, so that a second call repeats the steps above.
        state.queries.complete_query(row_id)

    def add_training_label(self, response: LabelResponse) -> None:
        """Log a label that no query requested, for training."""
        state = self._state
        row_id = state.strategy.mark_selected(self._data_source, response.position).row_id
        state.queries.discard_interrupted(row_id)
        self._append_unrequested(row_id, response, QueryPurpose.LEARN, response.labeler_id)
        state.labelers.cache_label(response.cache_key, response.label)

    def add_reserve_label(self, response: LabelResponse) -> None:
        """Log a known label that is held out until a query selects its row."""
        row_id = self._data_source.mark_selected(response.position)
        self._append_unrequested(row_id, response, QueryPurpose.RESERVE, NO_LABELER)

    def add_records(self, positions: list[int], records: list[QueryRecord]) -> None:
        """Log the training records of another run, whose rows are at ``positions``."""
        selected_rows = self._state.strategy.mark_all_selected(self._data_source, positions)
        row_id_by_position = {row.position: row.row_id for row in selected_rows}
        for position, record in zip(positions, records, strict=True):
            self._log.append_record(row_id_by_position[position], record)

    def notify_readers(self) -> None:
        """Let the model, the strategy and the risk bound process the new records."""
        self._state.model.process_new_records()
        self._state.strategy.update()
        self._state.risk_bound.update()

    def _append_unrequested(
        self, row_id: int, response: LabelResponse, purpose: QueryPurpose, labeler_id: int
    ) -> None:
        record = QueryRecord(
            index=self._data_source.get_log_index(response.position),
            label=response.label,
            round=self._state.queries.round,
            purpose=purpose,
            labeler=labeler_id,
        )
        self._log.append_record(row_id, record)
