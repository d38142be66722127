"""The queries that have been selected but have no label yet."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from skactive._enums import QueryPurpose
from skactive._typing import Label
from skactive.query_log import QueryRecord


class PendingQuery(NamedTuple):
    """The fields of a `QueryRecord` that are known before the label arrives."""

    log_index: int
    probability: float
    round: int
    purpose: QueryPurpose

    def to_record(self, label: Label | None, labeler_id: int) -> QueryRecord:
        return QueryRecord(
            index=self.log_index,
            label=label,
            probability=self.probability,
            weight=1 / self.probability,
            round=self.round,
            purpose=self.purpose,
            labeler=labeler_id,
        )


class QueryTracker:
    """The pending and the interrupted queries of a run.

    Attributes
    ----------
    round : int
        The number of the next batch.
    """

    def __init__(self) -> None:
        self.round = 0
        self._pending: dict[int, PendingQuery] = {}
        self._interrupted: dict[int, float] = {}
        # For each pending row that ``ask`` returned, the digest of the pool at that time.
        self._pool_digests: dict[int, int] = {}

    @property
    def pending(self) -> Mapping[int, PendingQuery]:
        """The queries that await a label, by row id."""
        return self._pending

    @property
    def interrupted(self) -> Mapping[int, float]:
        """By row id, the selection probability of each training query whose labeler failed.

        These rows are queried first in the next call.
        """
        return self._interrupted

    def add_query(
        self, row_id: int, log_index: int, probability: float, purpose: QueryPurpose
    ) -> None:
        """Add a pending query to the current round."""
        self._pending[row_id] = PendingQuery(log_index, probability, self.round, purpose)
        self.discard_interrupted(row_id)

    def end_round(self) -> None:
        self.round += 1

    def complete_query(self, row_id: int) -> None:
        """Remove a pending query whose label has been logged."""
        self._pool_digests.pop(row_id, None)
        del self._pending[row_id]

    def cancel_query(self, row_id: int) -> PendingQuery:
        """Remove and return a failed query. A training query becomes an interrupted one."""
        query = self._pending.pop(row_id)
        if query.purpose == QueryPurpose.LEARN:
            self._interrupted[row_id] = query.probability
        return query

    def discard_interrupted(self, row_id: int) -> None:
        self._interrupted.pop(row_id, None)

    def mark_asked(self, row_ids: Iterable[int], pool_digest: int) -> None:
        """Record the pool for which ``ask`` returned these rows."""
        self._pool_digests.update(dict.fromkeys(row_ids, pool_digest))

    def find_rows_asked_in_other_pools(self, pool_digest: int) -> list[int]:
        """Return the ids of the rows that ``ask`` returned for a pool with another digest."""
        return [row_id for row_id, digest in self._pool_digests.items() if digest != pool_digest]

    def set_log_indices(self, index_by_row_id: Mapping[int, int]) -> None:
        """Replace the log index of each pending query."""
        self._pending = {
            row_id: query._replace(log_index=index_by_row_id[row_id])
            for row_id, query in self._pending.items()
        }
