"""The sampling step of IWAL and IWAL-σ on a finite class.

This is the first half of the loop in Algorithms 1 and 2 of Shayestehmanesh (2020). For each row
``x_t``, in random order, with ``H_t`` the active hypotheses:

    P_t = max over f, g in H_t and over y of |loss(f(x_t), y) - loss(g(x_t), y)|   (equation 3.1)
    Q_t ~ Bernoulli(P_t)
    query y_t if Q_t = 1

`FiniteSpace` implements the second half, which updates the losses weighted by ``Q_t / P_t`` and
eliminates hypotheses.

For speed, the losses are computed for a block of rows at a time. ``H_t`` only shrinks, so a row
with ``P_t = 0`` at the start of the block keeps it, and is merely counted. For every other row,
``P_t`` is recomputed from the current ``H_t``.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from skactive._enums import StopReason
from skactive._models.finite_model import FiniteModel
from skactive._models.reorder_buffer import Observation, ReorderBuffer, restrict_losses
from skactive._pool.data_source import DataSource, PoolSource, StreamSource
from skactive._pool.holdout_queue import HoldoutQueue
from skactive._pool.row_registry import ABSENT
from skactive._strategies.base import QueryStrategy, SelectedRow
from skactive._typing import FloatArray, IntArray
from skactive.version_space._finite import query_probability

# In rows. Heuristic.
_MIN_BLOCK_SIZE = 32
# A block has the number of rows before it divided by this, so that little of the last block is
# evaluated in vain. Heuristic.
_BLOCK_SIZE_DIVISOR = 4


class _DisputedRow(NamedTuple):
    """A row with ``P_t > 0`` at the start of its block.

    ``losses`` has shape (n_labels, n_hypotheses), for the ``hypothesis_indices`` that were active
    then. ``Q_t`` is 1 if ``uniform_draw < P_t``.
    """

    position: int
    losses: FloatArray
    hypothesis_indices: IntArray
    uniform_draw: float


class _PrefetchedSegment(NamedTuple):
    """Consecutive rows that are evaluated but not consumed. Only the last may be disputed."""

    agreed_count: int
    missing_count: int
    disputed_row: _DisputedRow | None = None

    @property
    def row_count(self) -> int:
        count = self.agreed_count + self.missing_count
        return count if self.disputed_row is None else count + 1


class FiniteIWALStrategy(QueryStrategy):
    """Rejection sampling of rows with the query probability ``P_t`` of equation 3.1.

    Parameters
    ----------
    model : FiniteModel
        The model, whose version space evaluates the hypotheses.
    reorder_buffer : ReorderBuffer
        Passes every consumed row, in order, to the sequential test that maintains ``H_t``.
    holdout : HoldoutQueue
        The rows in random order. It is the risk bound's queue, because the bound is computed from
        the training labels.
    rng : numpy.random.Generator
        The source of the Bernoulli draws ``Q_t``.
    """

    model: FiniteModel
    accepts_external_rows = False
    needs_rate_limit = False

    def __init__(
        self,
        model: FiniteModel,
        reorder_buffer: ReorderBuffer,
        holdout: HoldoutQueue,
        rng: np.random.Generator,
    ) -> None:
        self.model = model
        self.rng = rng
        self._reorder_buffer = reorder_buffer
        self._holdout = holdout
        self._segments: deque[_PrefetchedSegment] = deque()
        # The state of the holdout queue for which the segments are valid.
        self._holdout_cursor: tuple[int | None, int] | None = None
        self._evaluated_count = 0

    def start_pool(self, pool: PoolSource, planned_label_count: float) -> None:
        if pool.new_count or self._holdout_cursor != self._holdout.cursor:
            self._segments.clear()

    def start_chunk(self, chunk: StreamSource, planned_label_count: float) -> None:
        self._segments.clear()
        self._evaluated_count = 0

    def select_rows(
        self, source: DataSource, max_count: int, available_budget: float
    ) -> list[SelectedRow]:
        selected_rows: list[SelectedRow] = []
        while len(selected_rows) < max_count and len(self._active_indices) > 1:
            if not self._segments:
                self._prefetch_block(source)
            if not self._segments:
                break
            selected_row = self._consume_segment(source, self._segments.popleft())
            if selected_row is not None:
                selected_rows.append(selected_row)

        self._holdout_cursor = self._holdout.cursor
        return selected_rows

    def get_stop_reason(self, source: DataSource) -> StopReason:
        return StopReason.ONE_HYPOTHESIS if len(self._active_indices) == 1 else StopReason.ROWS

    @property
    def _active_indices(self) -> IntArray:
        """The indices of the hypotheses in ``H_t``."""
        return self._reorder_buffer.test.indices

    def _consume_segment(
        self, source: DataSource, segment: _PrefetchedSegment
    ) -> SelectedRow | None:
        """Pass a segment to the sequential test, and return its disputed row if ``Q_t`` is 1."""
        self._holdout.pop_rows(segment.row_count)
        active_indices = self._active_indices
        observation = Observation(segment.agreed_count, segment.missing_count, active_indices)
        row = segment.disputed_row
        if row is None:
            self._reorder_buffer.add(observation)
            return None

        losses = restrict_losses(row.losses, row.hypothesis_indices, active_indices)
        P_t = float(query_probability(losses))
        Q_t = row.uniform_draw < P_t
        if not Q_t:
            self._reorder_buffer.add(observation._replace(losses=losses))
            return None

        row_id = source.mark_selected(row.position)
        self._reorder_buffer.add(
            observation._replace(losses=losses, probability=P_t, row_id=row_id)
        )
        return SelectedRow(row_id, row.position, P_t)

    def _prefetch_block(self, source: DataSource) -> None:
        """Evaluate ``H_t`` on the next rows, if there are any, and split them into segments."""
        block_size = max(self._evaluated_count // _BLOCK_SIZE_DIVISOR, _MIN_BLOCK_SIZE)
        block_size = min(block_size, self.model.space.get_batch_size(self._active_indices))
        positions = self._holdout.peek_positions(block_size)
        if not len(positions):
            return

        is_present = positions != ABSENT
        disputed_rows = self._find_disputed_rows(source, positions, np.flatnonzero(is_present))

        # Each disputed row ends a segment, and so does the end of the block.
        start = 0
        for end in [*disputed_rows, len(positions)]:
            agreed_count = int(np.count_nonzero(is_present[start:end]))
            missing_count = end - start - agreed_count
            self._segments.append(
                _PrefetchedSegment(agreed_count, missing_count, disputed_rows.get(end))
            )
            start = end + 1
        self._evaluated_count += len(positions)

    def _find_disputed_rows(
        self, source: DataSource, positions: IntArray, present_indices: IntArray
    ) -> dict[int, _DisputedRow]:
        """Return the rows with ``P_t > 0``, keyed by their index in ``positions``."""
        if not len(present_indices):
            return {}

        test = self._reorder_buffer.test
        rows = source.take_rows(positions[present_indices])
        losses, labels = self.model.space.compute_losses(rows, test.indices, test.labels)
        test.set_labels(labels)
        uniform_draws = self.rng.random(len(present_indices))

        disputed_rows = {}
        for index in np.flatnonzero(query_probability(losses)).tolist():
            block_index = int(present_indices[index])
            disputed_rows[block_index] = _DisputedRow(
                int(positions[block_index]), losses[index], test.indices, uniform_draws[index]
            )
        return disputed_rows
