"""The store keys under which ``tell`` saves labels when it is not given the Oracle."""

import warnings
from collections.abc import Hashable, KeysView
from typing import NamedTuple

from skactive._engine.labeler_router import LabelResponse
from skactive._enums import QueryPurpose
from skactive._storage.label_store import LabelRecord, LabelStore
from skactive._typing import Label


class _RowKeys(NamedTuple):
    store_key: str
    cache_key: Hashable | None


class PendingKeys:
    """A store, and its keys for the pending and the logged rows.

    Unlike an Oracle, this object can be pickled with an estimator.

    Parameters
    ----------
    store : LabelStore
        The store of the Oracle that was passed to ``ask``.
    labeler_id : int
        The id of that Oracle.
    cost : float
        The cost of one of its labels.
    """

    def __init__(self, store: LabelStore, labeler_id: int, cost: float) -> None:
        self.store = store
        self._labeler_id = labeler_id
        self._cost = cost
        self._keys: dict[int, _RowKeys] = {}

    @property
    def row_ids(self) -> KeysView[int]:
        """The ids of the rows whose keys are known."""
        return self._keys.keys()

    def add_row(self, row_id: int, store_key: str, cache_key: Hashable | None) -> None:
        self._keys[row_id] = _RowKeys(store_key, cache_key)

    def create_response(self, row_id: int, position: int, label: Label | None) -> LabelResponse:
        """Attribute a label to the Oracle."""
        cache_key = self._keys[row_id].cache_key
        return LabelResponse(position, label, self._labeler_id, cache_key, self._cost)

    def save_labels(self, labels: dict[int, tuple[Label | None, QueryPurpose]]) -> None:
        """Write a label and its purpose per row id, or warn if the store has been deleted."""
        if not labels:
            return

        if self.store.path.exists():
            records = [
                LabelRecord(self._keys[row_id].store_key, label, purpose)
                for row_id, (label, purpose) in labels.items()
            ]
            self.store.save_labels(records)
        elif self.store.durable:
            warnings.warn(
                f"The store {self.store.path} no longer exists, so these labels are only in the "
                "model. Pass them to tell again with oracle= to save them.",
                stacklevel=2,
            )
