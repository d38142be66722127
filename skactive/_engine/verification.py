"""Scheduling of the queries in which a trusted labeler relabels weakly labeled rows."""

from math import inf

from skactive._budget import Account
from skactive._engine.labeler_router import LabelerRouter
from skactive._engine.query_tracker import QueryTracker
from skactive._enums import QueryPurpose
from skactive._models.base import Model
from skactive._pool.data_source import DataSource
from skactive._strategies.base import SelectedRow

# The fraction of the training budget for weak labelers that appear flawless. The rest is spent on
# verification, since only that can reveal their errors. Heuristic.
_MAX_WEAK_BUDGET_FRACTION = 0.7
# Selecting rows to verify requires a refit, so one selection covers at least this fraction of the
# cost so far. Heuristic.
_MIN_SELECTION_FRACTION = 0.15


class VerificationScheduler:
    """The division of one call's training budget between weak labels and their verification.

    Both types of label have diminishing returns, so the budget is divided in proportion to the
    information in a weak label.
    """

    def __init__(
        self,
        model: Model,
        queries: QueryTracker,
        data_source: DataSource,
        router: LabelerRouter,
        account: Account,
    ) -> None:
        self._model = model
        self._queries = queries
        self._data_source = data_source
        self._router = router
        self._account = account
        self._queue: list[SelectedRow] = []

    def pop_due_rows(self, max_count: int, available_budget: float) -> list[SelectedRow]:
        """Return up to ``max_count`` rows to verify before any new row is queried."""
        if not self._queue:
            self._fill_queue(min(self._compute_deficit(), available_budget))
        return self._pop_rows(min(max_count, available_budget))

    def pop_extra_rows(self, max_count: int, available_budget: float) -> list[SelectedRow]:
        """Return up to ``max_count`` rows on which to spend the rest of a pool's finite budget."""
        if self._account.limit == inf:
            return []

        if not self._queue and not self._data_source.is_stream:
            selection_size = max(_MIN_SELECTION_FRACTION * self._account.spent, max_count)
            self._fill_queue(min(selection_size, available_budget))
        return self._pop_rows(min(max_count, available_budget))

    def _compute_deficit(self) -> float:
        """Return the number of verifications that are due, or 0 if they are not worth a refit."""
        weak_indices = self._router.get_cost_effective_weak_indices()
        if not weak_indices:
            return 0

        best_information = self._router.accuracy_model.information[weak_indices].max()
        weak_fraction = _MAX_WEAK_BUDGET_FRACTION * best_information
        training_cost = self._account.get_cost_in_labels(QueryPurpose.LEARN)
        verification_cost = self._account.get_cost_in_labels(QueryPurpose.VERIFY)

        target_cost = training_cost * (1 - weak_fraction) / weak_fraction
        deficit = target_cost - verification_cost
        if deficit < max(_MIN_SELECTION_FRACTION * verification_cost, 1):
            return 0
        return deficit

    def _fill_queue(self, max_count: float) -> None:
        if max_count < 1:
            return

        labeled_ids = self._model.log.row_ids - self._queries.pending.keys()
        positions = self._data_source.locate_rows(labeled_ids)
        row_ids = self._model.select_rows_to_verify(positions.keys(), int(max_count))
        self._queue = [SelectedRow(row_id, positions[row_id]) for row_id in row_ids]

    def _pop_rows(self, max_count: float) -> list[SelectedRow]:
        count = int(max_count)
        rows = self._queue[:count]
        self._queue = self._queue[count:]
        return rows
