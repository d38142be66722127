"""Records in the label store that a fit has finished.

A model that is rebuilt from stored labels differs slightly from the model that selected them, and
would query a few more rows. A completion marker tells the rerun that it needs no training label.
"""

from dataclasses import dataclass
from typing import Self

from skactive._pool.data_source import DataSource
from skactive._storage.label_store import LabelStore
from skactive.query_log import QueryLog


@dataclass(frozen=True)
class CompletionMarker:
    """The location of the marker for one estimator and one set of rows.

    Attributes
    ----------
    store : LabelStore
        The store that holds the marker.
    key : str
        The marker's key in the store.
    """

    store: LabelStore
    key: str

    @classmethod
    def from_call(cls, store: LabelStore, parameter_hash: str, data_source: DataSource) -> Self:
        # This key is part of the store format.
        return cls(store, f"{parameter_hash}:{data_source.index_offset}:{data_source.checksum:x}")


class CompletionTracker:
    """The marker that a run has found in a store, which holds until the training labels change."""

    def __init__(self, log: QueryLog) -> None:
        self._log = log
        self._completed_key: str | None = None
        self._completed_revision = 0

    def load_marker(self, marker: CompletionMarker) -> None:
        """Look for ``marker`` in its store. The stored labels must already be in the log."""
        if marker.store.progress.has_completion_marker(marker.key, self._log.training_count):
            self._completed_key = marker.key
            self._completed_revision = self._log.revision

    def is_complete(self, marker: CompletionMarker) -> bool:
        """Return whether an earlier run finished with the current training labels."""
        return marker.key == self._completed_key and self._log.revision == self._completed_revision

    def save_marker(self, marker: CompletionMarker) -> None:
        """Record in the store that the fit has finished."""
        if not self.is_complete(marker):
            marker.store.progress.add_completion_marker(marker.key, self._log.training_count)
