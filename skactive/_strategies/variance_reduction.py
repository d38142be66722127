"""The default query strategy."""

from math import inf

import numpy as np

from skactive._enums import StopReason
from skactive._models.kernel_model import KernelModel
from skactive._pool.data_source import DataSource, PoolSource, StreamSource
from skactive._strategies.base import QueryStrategy, SelectedRow, SelectionThresholds
from skactive._strategies.pool_selector import PoolSelector
from skactive._strategies.rare_class_search import PartitionedRareClassSearch
from skactive._strategies.selector import BUDGET_THRESHOLD_SCALE, MIN_LABELS_TO_STOP, Selector
from skactive._strategies.stream_selector import StreamSelector, StreamSelectorState


class VarianceReduction(QueryStrategy):
    """Selection of the uncertain row whose label most reduces the variance of the others.

    A `Selector` for the current pool or chunk does the work. This class decides when to replace
    the selector, and how large a margin counts as confident.

    Parameters
    ----------
    model : KernelModel
        The model, whose acquisition model scores the rows.
    rng : numpy.random.Generator
        The generator with which candidates are sampled.
    """

    model: KernelModel

    def __init__(self, model: KernelModel, rng: np.random.Generator) -> None:
        self.model = model
        self.partition_scan = PartitionedRareClassSearch(model)
        self._rng = rng
        self._selector: Selector = PoolSelector(model, rng)
        self._pool_digest: int | None = None
        self._stream_state = StreamSelectorState(model)
        self._has_budget = False

    def start_pool(self, pool: PoolSource, planned_label_count: float) -> None:
        self._has_budget = planned_label_count < inf
        if pool.new_count or pool.digest != self._pool_digest:
            self._selector = PoolSelector(self.model, self._rng)
            self._pool_digest = pool.digest

    def start_chunk(self, chunk: StreamSource, planned_label_count: float) -> None:
        self._has_budget = planned_label_count < inf
        self._selector = StreamSelector(self.model, self._rng, chunk, self._stream_state)
        self._pool_digest = None

    def select_rows(
        self, source: DataSource, max_count: int, available_budget: float
    ) -> list[SelectedRow]:
        max_count = self._selector.limit_batch_size(max_count)
        selected_rows: list[SelectedRow] = []
        while len(selected_rows) < max_count:
            position = self._selector.select_next(
                source,
                available_budget,
                self._get_threshold_scale(),
                is_first_in_batch=not selected_rows,
            )
            if position is None:
                break
            selected_row = self.mark_selected(source, position)
            self._selector.add_pending_row(selected_row)
            selected_rows.append(selected_row)
        return selected_rows

    def update(self) -> None:
        self._selector.update()

    def get_stop_reason(self, source: DataSource) -> StopReason:
        return self._selector.get_stop_reason(source)

    def get_selection_thresholds(
        self, query_rate: float, available_budget: float
    ) -> SelectionThresholds | None:
        if available_budget == inf:
            return None
        return self._stream_state.get_selection_thresholds(query_rate, available_budget)

    def observe_skipped_rows(self, chunk: StreamSource) -> None:
        rows = chunk.take_all_rows()
        sort_keys = self._rng.random(chunk.row_count)
        self._stream_state.observe_skipped_rows(rows, sort_keys, chunk.query_rate)

    def _get_threshold_scale(self) -> float:
        """Return the factor on the margin at which the model is confident about a row."""
        model = self.model
        if model.training_row_count < MIN_LABELS_TO_STOP or not model.target.has_distinct_labels:
            return inf
        if self._has_budget and model.C0 is None:
            return BUDGET_THRESHOLD_SCALE
        return 1.0
