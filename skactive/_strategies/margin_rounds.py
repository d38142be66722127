"""The sampling step of margin-based active learning.

The schedules are those of Balcan, Broder and Zhang (2007) and Wang and Singh (2016). A budget of
``T`` labels is split into ``E = ceil(log2(T) / 2)`` rounds of ``T / E`` labels. Round ``k``

1. queries rows in the band ``|w_{k-1} . x| <= b_{k-1}``, and
2. sets ``w_k`` to the separator with the fewest errors on those rows, among the separators within
   the angle ``beta_{k-1}`` of ``w_{k-1}``.

Round 1 is unrestricted. This module implements step 1, and `MarginScheduleModel` step 2. A `Cone`
holds ``w_k`` as ``centre``, ``beta_k`` as ``angle`` and ``b_k`` as ``band``.
"""

import numpy as np

from skactive._data.containers import get_batch_slices
from skactive._enums import StopReason
from skactive._models.margin_model import MarginScheduleModel
from skactive._pool.data_source import DataSource, PoolSource, StreamSource
from skactive._strategies.base import QueryStrategy, SelectedRow
from skactive._typing import IntArray
from skactive.version_space import Cone

# The number of rows whose margins are computed at a time. Heuristic.
_SCAN_BATCH_SIZE = 4000


class MarginScheduleStrategy(QueryStrategy):
    """Selection of rows in the band. Round ``k`` starts when round ``k - 1`` is fully labeled.

    Parameters
    ----------
    model : MarginScheduleModel
        The model, which tracks the rounds and fits ``w_k``.
    """

    model: MarginScheduleModel
    needs_rate_limit = False

    def __init__(self, model: MarginScheduleModel) -> None:
        self.model = model
        self._sampler = _PoolBandSampler()
        self._pool_digest: int | None = None
        # The rows selected so far plus the selectable rows of the pool, which limits T.
        self._max_label_count = 0

    def start_pool(self, pool: PoolSource, planned_label_count: float) -> None:
        if pool.new_count or pool.digest != self._pool_digest:
            self._sampler = _PoolBandSampler()
            self._pool_digest = pool.digest
            selectable_count = int(np.count_nonzero(pool.get_selectable_mask(pool.queue)))
            self._max_label_count = self.model.training_row_count + selectable_count
        T = round(min(planned_label_count, self._max_label_count))
        self.model.set_planned_label_count(T)

    def start_chunk(self, chunk: StreamSource, planned_label_count: float) -> None:
        self._sampler = _StreamBandSampler()
        self._pool_digest = None
        self.model.set_planned_label_count(round(planned_label_count))

    def select_rows(
        self, source: DataSource, max_count: int, available_budget: float
    ) -> list[SelectedRow]:
        model = self.model
        while model.training_row_count >= model.round_end and not model.is_last_round:
            if model.has_pending_labels():
                return []
            # The first round continues until both classes are known.
            if len(model.target.classes) < 2:
                break
            model.end_round()
            self._sampler.clear()

        remaining_count = max(model.round_end - model.training_row_count, 1)
        selected_rows: list[SelectedRow] = []
        while len(selected_rows) < min(max_count, remaining_count):
            needed_count = remaining_count - len(selected_rows)
            position = self._sampler.pop_position(source, model.cone, needed_count)
            if position is None:
                break
            selected_rows.append(self.mark_selected(source, position))
        return selected_rows

    def get_stop_reason(self, source: DataSource) -> StopReason:
        return StopReason.PENDING if self.model.has_pending_labels() else StopReason.ROWS


class _PoolBandSampler:
    """A supply of selectable rows in the band, completed with the nearest rows if it has few."""

    def __init__(self) -> None:
        # A stack, so the next position is the last.
        self._positions: list[int] = []

    def clear(self) -> None:
        """Discard the rows found for the band of the last round."""
        self._positions = []

    def pop_position(self, source: DataSource, cone: Cone | None, needed_count: int) -> int | None:
        """Return the next position or None. A scan looks for ``needed_count`` rows at once."""
        # A row may have been labeled through `tell` since it was found.
        while self._positions and not source.is_selectable(self._positions[-1]):
            self._positions.pop()
        if not self._positions:
            self._positions = self._scan_source(source, cone, needed_count)[::-1]
        return self._positions.pop() if self._positions else None

    def _scan_source(self, source: DataSource, cone: Cone | None, needed_count: int) -> list[int]:
        """Return up to ``needed_count`` positions. ``cone`` is None in round 1."""
        positions = self._get_unvisited_positions(source)
        positions = positions[source.get_selectable_mask(positions)]
        if cone is None or not len(positions):
            return positions[:needed_count].tolist()

        distance_batches = []
        in_band_count = 0
        for batch in get_batch_slices(positions, _SCAN_BATCH_SIZE):
            distances = np.abs(cone.compute_margins(source.take_rows(positions[batch])))
            distance_batches.append(distances)
            in_band_count += int(np.count_nonzero(distances <= cone.band))
            if in_band_count >= needed_count:
                break

        # All rows in the band tie, so the stable sort leaves them in the order of the queue.
        sort_keys = np.maximum(np.concatenate(distance_batches), cone.band)
        order = np.argsort(sort_keys, kind="stable")
        sample_size = self._get_sample_size(needed_count, in_band_count)
        return positions[order[:sample_size]].tolist()

    def _get_unvisited_positions(self, source: DataSource) -> IntArray:
        return source.queue

    def _get_sample_size(self, needed_count: int, in_band_count: int) -> int:
        return needed_count


class _StreamBandSampler(_PoolBandSampler):
    """The variant for a stream, which never goes back and can wait for rows in the band."""

    def __init__(self) -> None:
        super().__init__()
        self._last_position = -1

    def pop_position(self, source: DataSource, cone: Cone | None, needed_count: int) -> int | None:
        position = super().pop_position(source, cone, needed_count)
        if position is not None:
            self._last_position = position
        return position

    def _get_unvisited_positions(self, source: DataSource) -> IntArray:
        return source.queue[source.queue > self._last_position]

    def _get_sample_size(self, needed_count: int, in_band_count: int) -> int:
        return min(needed_count, in_band_count)
