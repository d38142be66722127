"""The state of the model with which a query strategy selects rows."""

from collections.abc import Iterable

from skactive._targets.base import TargetType
from skactive.query_log import QueryLog
from skactive.version_space import Ellipsoid


class AcquisitionState:
    """The acquisition model, and the state of the labels when it was fitted.

    Attributes
    ----------
    space : Ellipsoid or None
        The acquisition model. None before the first fit and after `invalidate`.
    revision : int
        The revision of the query log at the last fit.
    target : TargetType
        The target type at the last fit.
    unlearned_row_ids : list of int
        The selected rows whose labels the last fit lacked, in order of selection.
    """

    def __init__(self, log: QueryLog, target: TargetType) -> None:
        self._log = log
        self.space: Ellipsoid | None = None
        self.revision = 0
        self.target = target
        self.unlearned_row_ids: list[int] = []

    def add_unlearned_rows(self, row_ids: Iterable[int]) -> None:
        """Record newly selected rows."""
        self.unlearned_row_ids.extend(row_ids)

    def set_model(self, space: Ellipsoid, target: TargetType) -> None:
        """Replace the acquisition model with one that was fitted to the current log."""
        self.space = space
        self.revision = self._log.revision
        self.target = target
        self.unlearned_row_ids = [
            row_id for row_id in self.unlearned_row_ids if not self._has_label(row_id)
        ]

    def invalidate(self) -> None:
        """Discard the acquisition model."""
        self.space = None

    def _has_label(self, row_id: int) -> bool:
        record = self._log.get_record(row_id)
        return record is not None and record.label is not None
