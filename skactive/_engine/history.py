"""The learning curve of a run, for the displays and the progress bar."""

from typing import NamedTuple

import numpy as np

from skactive._bounds.base import RiskBound
from skactive._models.base import Model

# The first entry is recorded at this number of labels, and each further entry when the number has
# grown by this factor. That gives about fifteen entries for 200 labels.
_FIRST_ENTRY_LABEL_COUNT = 5
_ENTRY_GROWTH_FACTOR = 1.3


class HistoryEntry(NamedTuple):
    """One point of the learning curve.

    Attributes
    ----------
    row_count : int
        The number of rows to which the risk bound refers.
    label_count : int
        The length of the query log.
    bound : float
        The risk bound.
    error : float
        The estimated error rate, or NaN if it is unknown.
    version_space_size : float
        The size of the version space, from 0 to 1.
    """

    row_count: int
    label_count: int
    bound: float
    error: float
    version_space_size: float


class LearningHistory:
    """Entries at geometrically spaced label counts."""

    def __init__(self, model: Model, risk_bound: RiskBound) -> None:
        self._model = model
        self._risk_bound = risk_bound
        self.entries = [
            HistoryEntry(
                row_count=0, label_count=0, bound=1.0, error=np.nan, version_space_size=1.0
            )
        ]

    def record_if_due(self) -> None:
        """Append an entry if the log has grown enough since the last one."""
        last_label_count = self.entries[-1].label_count
        due_label_count = max(_FIRST_ENTRY_LABEL_COUNT, _ENTRY_GROWTH_FACTOR * last_label_count)
        if len(self._model.log) >= due_label_count and self._model.can_predict:
            self.entries.append(self.compute_entry(refit=False))

    def compute_entry(self, refit: bool) -> HistoryEntry:
        """Measure the current model, or a recent one if ``refit`` is false."""
        summary = self._model.summarize(refit=refit)
        return HistoryEntry(
            row_count=self._risk_bound.row_count,
            label_count=len(self._model.log),
            bound=self._risk_bound.compute_bound(summary.predict),
            error=self._risk_bound.estimate_error(summary).value,
            version_space_size=summary.version_space_size,
        )
