"""Variance reduction on a stream.

The rows of a chunk compete with recent rows, and better ones may follow. A row is therefore a
candidate only if its margin is below a quantile of the recent margins, which the budget determines.
"""

from math import inf

import numpy as np

from skactive._enums import StopReason
from skactive._models.kernel_model import KernelModel
from skactive._pool.data_source import DataSource, StreamSource
from skactive._strategies.base import SelectionThresholds
from skactive._strategies.candidate_set import MAX_CANDIDATE_COUNT
from skactive._strategies.candidate_window import WINDOW_SIZE
from skactive._strategies.prefilter import Prefilter, create_prefilter
from skactive._strategies.selector import (
    MAX_SCANNED_ROW_COUNT,
    MIN_LABELS_TO_STOP,
    ScoredWindow,
    Selector,
)
from skactive._typing import FloatArray, IntArray, TableLike
from skactive._utils.threads import limit_blas_threads
from skactive.version_space import Ellipsoid

# The fraction of labels that goes to random rows, to detect drift where the model is confident.
# Heuristic.
_EXPLORATION_FRACTION = 0.05
# A larger candidate set takes longer and selects no better rows. Heuristic.
_CANDIDATES_PER_LABEL = 12
# A rolling quantile covers as many recent rows as earn this many labels. Heuristic.
_QUANTILE_HISTORY_IN_LABELS = 20
# Unspent budget beyond this many labels lets no further rows through the prefilter. Heuristic.
_MAX_PREFILTER_BUDGET = 4
# While all labels are equal, the label count may grow by this factor times the square root of the
# number of rows seen. Heuristic.
_INITIAL_SEARCH_FACTOR = 2


class _RollingQuantile:
    """Quantiles of the margins of a stream's most recent rows."""

    def __init__(self) -> None:
        self._margins: FloatArray = np.zeros(0)

    def add_margins(self, margins: FloatArray, query_rate: float) -> None:
        history_size = max(int(_QUANTILE_HISTORY_IN_LABELS / query_rate), len(margins))
        history_size = min(history_size, WINDOW_SIZE)
        self._margins = np.concatenate([self._margins, margins])[-history_size:]

    def compute_quantile(self, fraction: float) -> float:
        """Return the margin below which ``fraction`` of the rows lie, or ``inf`` for all rows."""
        rank = fraction * len(self._margins)
        if rank < len(self._margins):
            index = int(rank)
            return np.partition(self._margins, index)[index]
        return inf


class StreamSelectorState:
    """The prefilter and the recent margins, which persist from one chunk to the next."""

    def __init__(self, model: KernelModel) -> None:
        self._model = model
        self._model_margins = _RollingQuantile()
        self._prefilter_margins = _RollingQuantile()
        self._prefilter: Prefilter | None = None
        # The acquisition model from which the prefilter was created.
        self._prefilter_space: Ellipsoid | None = None

    def update_prefilter(self, space: Ellipsoid) -> Prefilter | None:
        """Return the prefilter of the acquisition model ``space``, creating it if that is new."""
        if space is not self._prefilter_space:
            self._prefilter = create_prefilter(self._model, space)
            self._prefilter_space = space
        return self._prefilter

    def add_prefilter_margins(self, margins: FloatArray, query_rate: float) -> None:
        """Record the margins that the prefilter estimated for a chunk."""
        self._prefilter_margins.add_margins(margins, query_rate)

    def compute_prefilter_threshold(self, pass_fraction: float) -> float:
        """Return the estimated margin that lets ``pass_fraction`` of the recent rows through."""
        return self._prefilter_margins.compute_quantile(pass_fraction)

    def update_model_threshold(
        self, margins: FloatArray, query_rate: float, available_budget: float
    ) -> float:
        """Record the model's margins for a chunk, and return the largest margin of a candidate.

        Unspent budget raises the threshold.
        """
        self._model_margins.add_margins(margins, query_rate)
        return self._model_margins.compute_quantile(query_rate * available_budget)

    def get_selection_thresholds(
        self, query_rate: float, available_budget: float
    ) -> SelectionThresholds | None:
        """Return the thresholds of the prefilter, or None if there is no current one."""
        prefilter = self._prefilter
        if (
            prefilter is None
            or self._prefilter_space is not self._model.last_acquisition_model
            or self._model.has_target_changed()
        ):
            return None

        if available_budget >= 1:
            pass_fraction = _compute_pass_fraction(prefilter, query_rate, available_budget)
            max_margin = self.compute_prefilter_threshold(pass_fraction)
            exploration_threshold = _compute_exploration_threshold(query_rate)
        else:
            max_margin = -inf
            exploration_threshold = inf
        return SelectionThresholds(
            prefilter.estimate_unvalidated_margins, max_margin, exploration_threshold
        )

    def observe_skipped_rows(
        self, rows: TableLike, sort_keys: FloatArray, query_rate: float
    ) -> None:
        """Record the estimated margins of rows that no selector has seen."""
        if self._prefilter is not None:
            margins = self._prefilter.estimate_margins(rows, sort_keys)
            self.add_prefilter_margins(margins, query_rate)


class StreamSelector(Selector):
    """Selection from one chunk: random rows first, then the best rows that pass the prefilter."""

    def __init__(
        self,
        model: KernelModel,
        rng: np.random.Generator,
        chunk: StreamSource,
        state: StreamSelectorState,
    ) -> None:
        super().__init__(model, rng)
        self._state = state
        self._query_rate = chunk.query_rate
        self._sort_keys = chunk.sort_keys

        is_explored = chunk.sort_keys > _compute_exploration_threshold(chunk.query_rate)
        self._exploration_positions: list[int] = np.flatnonzero(is_explored).tolist()
        # If the margins alone decide, the positions to select, with the smallest margin last.
        self._positions_by_margin: list[int] | None = None

        self._is_prefilter_due = True
        self._pass_fraction = 1.0
        self._max_standardized_margin: float | None = None
        self._has_all_candidates = False

    def select_next(
        self,
        source: DataSource,
        available_budget: float,
        threshold_scale: float,
        is_first_in_batch: bool,
    ) -> int | None:
        assert isinstance(source, StreamSource)
        position = _pop_selectable(self._exploration_positions, source)
        if position is not None:
            self._candidates = None
            return position

        if self._is_prefilter_due:
            if len(source.queue) and available_budget < inf and threshold_scale < inf:
                self._apply_prefilter(source, available_budget, threshold_scale)
            self._is_prefilter_due = False

        if self._positions_by_margin is not None:
            return _pop_selectable(self._positions_by_margin, source)
        if not len(source.queue):
            return None
        return super().select_next(source, available_budget, threshold_scale, is_first_in_batch)

    def limit_batch_size(self, max_count: int) -> int:
        model = self._model
        if model.target.has_distinct_labels:
            return max_count
        # A different label may first occur much later in the stream, so the search for one must
        # not use up the budget.
        search_allowance = int(_INITIAL_SEARCH_FACTOR * model.seen_row_count**0.5)
        return min(max_count, MIN_LABELS_TO_STOP + search_allowance - model.training_row_count)

    def get_stop_reason(self, source: DataSource) -> StopReason:
        return StopReason.ROWS

    def _has_final_candidates(self) -> bool:
        return self._has_all_candidates

    def _choose_candidates(
        self, space: Ellipsoid, window: ScoredWindow, available_budget: float
    ) -> IntArray:
        margins = space.compute_standardized_margins(window.moments.scores, window.moments.variance)
        if self._max_standardized_margin is None:
            self._max_standardized_margin = self._update_threshold(margins, available_budget)

        is_eligible = window.is_uncertain & (margins <= self._max_standardized_margin)
        indices = window.ranked_indices[is_eligible[window.ranked_indices]]
        max_count = int(min(MAX_CANDIDATE_COUNT, _CANDIDATES_PER_LABEL * available_budget))
        self._has_all_candidates = self._window.covers_source and len(indices) <= max_count
        return indices[:max_count]

    def _should_stop_scan(
        self, window: ScoredWindow, scanned_count: int, threshold_scale: float
    ) -> bool:
        return self._window.covers_source or scanned_count >= MAX_SCANNED_ROW_COUNT

    def _get_acquisition_model(self) -> Ellipsoid:
        if self._candidates is None:
            # A new chunk alone does not justify an early refit.
            return self._model.get_acquisition_model()
        return super()._get_acquisition_model()

    @limit_blas_threads()
    def _apply_prefilter(
        self, source: StreamSource, available_budget: float, threshold_scale: float
    ) -> None:
        """Restrict the queue of ``source`` to the rows that the model should score."""
        space = self._model.get_acquisition_model()
        prefilter = self._state.update_prefilter(space)
        if prefilter is None:
            return

        rows = source.take_all_rows()
        margins = prefilter.estimate_margins(rows, self._sort_keys)
        self._state.add_prefilter_margins(margins, self._query_rate)

        # If the budget outlasts this acquisition model, all rows are scored again after each refit.
        if available_budget > self._model.refit_interval:
            return
        pass_fraction = _compute_pass_fraction(prefilter, self._query_rate, available_budget)
        if pass_fraction >= 1:
            return

        max_margin = self._state.compute_prefilter_threshold(pass_fraction)
        positions = np.flatnonzero(margins <= max_margin)
        positions = positions[source.get_selectable_mask(positions)]
        source.restrict_queue(positions)
        self._pass_fraction = pass_fraction

        if prefilter.is_margin_sufficient:
            self._positions_by_margin = self._sort_by_margin(
                space, prefilter, rows, positions, available_budget, threshold_scale
            )

    def _sort_by_margin(
        self,
        space: Ellipsoid,
        prefilter: Prefilter,
        rows: TableLike,
        positions: IntArray,
        available_budget: float,
        threshold_scale: float,
    ) -> list[int]:
        """Return the eligible ones of ``positions``, by decreasing margin under the model."""
        if not len(positions):
            return []

        scores = prefilter.compute_exact_scores(rows[positions])
        margins = space.posterior.target.compute_margins(scores)
        is_eligible = (
            space.compute_calibrated_margins(scores) < threshold_scale * space.stopping_margin
        )
        if prefilter.rows_per_label > 1:
            is_eligible &= margins <= self._update_threshold(margins, available_budget)
        order = np.argsort(-margins[is_eligible])
        return positions[is_eligible][order].tolist()

    def _update_threshold(self, margins: FloatArray, available_budget: float) -> float:
        """Record the margins of the rows that passed the prefilter, and return their threshold."""
        labels_per_passed_row = self._query_rate / self._pass_fraction
        return self._state.update_model_threshold(margins, labels_per_passed_row, available_budget)


def _compute_pass_fraction(
    prefilter: Prefilter, query_rate: float, available_budget: float
) -> float:
    """Return the fraction of rows that the prefilter lets through. It may exceed 1."""
    return prefilter.rows_per_label * query_rate * min(available_budget, _MAX_PREFILTER_BUDGET)


def _compute_exploration_threshold(query_rate: float) -> float:
    """Return the uniform sort key above which a row is selected regardless of its margin."""
    return 1 - _EXPLORATION_FRACTION * query_rate


def _pop_selectable(positions: list[int], source: DataSource) -> int | None:
    """Pop from ``positions`` until one is selectable, and return that position or None."""
    while positions:
        position = positions.pop()
        if source.is_selectable(position):
            return position
    return None
