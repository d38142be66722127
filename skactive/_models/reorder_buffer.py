"""Delivery of rows to a sequential test in sampling order, when labels arrive out of order."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from skactive._enums import QueryPurpose
from skactive._solvers.hypotheses import TableLabels
from skactive._typing import FloatArray, IntArray, Label
from skactive.query_log import QueryLog


class SequentialTest(Protocol):
    """A comparison of the hypotheses of a finite class over rows in random order."""

    @property
    def indices(self) -> IntArray:
        """The sorted indices of the hypotheses that are still under test."""

    @property
    def labels(self) -> TableLabels:
        """The labels along the first axis of the losses."""

    def set_labels(self, labels: TableLabels) -> None:
        """Replace `labels` with a list that extends it."""

    def observe_agreed_rows(self, row_count: int) -> None:
        """Count rows on which all hypotheses under test agree."""

    def observe_missing_rows(self, row_count: int) -> None:
        """Count rows that were removed from the pool before they were evaluated."""

    def observe_row(self, losses: FloatArray, probability: float, label_index: int | None) -> None:
        """Count a row in the disagreement region.

        Parameters
        ----------
        losses : ndarray of shape (n_labels, len(indices))
            The loss of each hypothesis under each possible label.
        probability : float
            The probability with which the row was queried, or 0 if it was not queried.
        label_index : int or None
            The index of the row's label in ``losses``, or None if it has no label.
        """


class Observation(NamedTuple):
    """Consecutive rows, of which only the last may be in the disagreement region.

    Attributes
    ----------
    agreed_count : int
        The number of rows on which all hypotheses agree.
    missing_count : int
        The number of rows that are no longer in the pool.
    hypothesis_indices : ndarray of shape (n_hypotheses,)
        The hypotheses that were under test when the rows were evaluated.
    losses : ndarray of shape (n_labels, n_hypotheses) or None
        The losses of the last row, if it is in the disagreement region.
    probability : float
        The probability with which the last row was queried, or 0 if it was not queried.
    row_id : int or None
        The id of the last row, if its label is expected.
    """

    agreed_count: int
    missing_count: int
    hypothesis_indices: IntArray
    losses: FloatArray | None = None
    probability: float = 0.0
    row_id: int | None = None


class ReorderBuffer:
    """A queue that delays each observation until all earlier queries are answered.

    Parameters
    ----------
    test : SequentialTest
        The consumer of the observations.
    log : QueryLog
        The source of the labels.
    resolve_labels : callable
        Maps ``test.labels`` to a list of labels, or to None while those are unknown.
    """

    def __init__(
        self,
        test: SequentialTest,
        log: QueryLog,
        resolve_labels: Callable[[TableLabels], list[Label] | None],
    ) -> None:
        self.test = test
        self._log = log
        self._resolve_labels = resolve_labels
        self._queue: deque[Observation] = deque()

    def add(self, observation: Observation) -> None:
        """Append ``observation`` to the queue, and `flush` it."""
        self._queue.append(observation)
        self.flush()

    def flush(self) -> None:
        """Pass observations to the test, up to the first one that lacks its label."""
        while self._queue:
            row_id = self._queue[0].row_id
            label_index = None
            if row_id is not None:
                record = self._log.get_record(row_id)
                labels = self._resolve_labels(self.test.labels)
                if record is None or record.purpose == QueryPurpose.RESERVE or labels is None:
                    return
                label_index = _find_label_index(record.label, labels)
            self._apply_observation(self._queue.popleft(), label_index)

    def cancel_query(self, row_id: int) -> None:
        """Treat the query of ``row_id`` as an abstention."""
        self._queue = deque(
            observation._replace(row_id=None) if observation.row_id == row_id else observation
            for observation in self._queue
        )
        self.flush()

    def _apply_observation(self, observation: Observation, label_index: int | None) -> None:
        if observation.agreed_count > 0:
            self.test.observe_agreed_rows(observation.agreed_count)
        if observation.missing_count > 0:
            self.test.observe_missing_rows(observation.missing_count)
        if observation.losses is None:
            return

        losses = restrict_losses(
            observation.losses, observation.hypothesis_indices, self.test.indices
        )
        # A label that no hypothesis predicted has a loss of 1 for all hypotheses.
        if label_index is not None and label_index >= len(losses):
            label_index = len(losses)
            losses = np.vstack([losses, np.ones(losses.shape[1])])
        self.test.observe_row(losses, observation.probability, label_index)


def restrict_losses(
    losses: FloatArray, hypothesis_indices: IntArray, active_indices: IntArray
) -> FloatArray:
    """Select the columns of ``active_indices`` from losses with columns ``hypothesis_indices``."""
    if hypothesis_indices is active_indices:
        return losses
    return losses[:, np.searchsorted(hypothesis_indices, active_indices)]


def _find_label_index(label: Label | None, labels: list[Label]) -> int | None:
    """Return the index of ``label``, ``len(labels)`` if it is absent, or None for None."""
    if label is None:
        return None
    return labels.index(label) if label in labels else len(labels)
