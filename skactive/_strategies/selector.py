"""The part of variance reduction that pools and streams share."""

from abc import ABC, abstractmethod
from math import inf
from typing import NamedTuple

import numpy as np

from skactive._enums import StopReason
from skactive._features.view_set import ViewSet
from skactive._models.kernel_model import KernelModel
from skactive._pool.data_source import DataSource
from skactive._solvers.kernel_ridge import Moments
from skactive._strategies.base import SelectedRow
from skactive._strategies.candidate_set import CandidateSet, sample_candidate_order
from skactive._strategies.candidate_window import WINDOW_SIZE, CandidateWindow
from skactive._strategies.rare_class_search import RareClassSearch
from skactive._typing import BoolArray, IntArray
from skactive._utils.threads import limit_blas_threads
from skactive.version_space import Ellipsoid

# With fewer labels, the model is too inaccurate to be confident about any row. Heuristic.
MIN_LABELS_TO_STOP = 20
# The factor on the stopping margin if the user has set a budget and no C0. Heuristic.
BUDGET_THRESHOLD_SCALE = 3.0
# The number of rows that are scanned for an uncertain one before selection stops. Heuristic.
MAX_SCANNED_ROW_COUNT = 50_000
# The minimum number of rows that enter the window in each round. Heuristic.
_MIN_NEW_ROW_COUNT = 500
# Rounds get longer with the number of labels, so more rows enter the window. Heuristic.
_NEW_ROWS_PER_LABEL = 3
# A smaller growth of the query log does not justify an early refit. Heuristic.
_REFIT_GROWTH_FACTOR = 1.05


class ScoredWindow(NamedTuple):
    """The rows of a candidate window, as the acquisition model scores them.

    Attributes
    ----------
    moments : Moments
        The posterior moments of the rows.
    ranked_indices : ndarray of shape (n_selectable,)
        The indices of the selectable rows, in sampled order.
    is_uncertain : ndarray of shape (n_rows,)
        Whether each row's margin is below the stopping margin.
    max_uncertain_fraction : float
        The fraction of a pool's rows that may still be uncertain when selection stops.
    """

    moments: Moments
    ranked_indices: IntArray
    is_uncertain: BoolArray
    max_uncertain_fraction: float


class Selector(ABC):
    """Selection of one row at a time from one pool or chunk.

    It samples a `CandidateSet` from a `CandidateWindow`, and selects from that set until the set is
    depleted or the acquisition model is stale. Subclasses decide which rows are candidates, and
    when to stop.
    """

    def __init__(self, model: KernelModel, rng: np.random.Generator) -> None:
        self._model = model
        self._rng = rng
        self._window = CandidateWindow()
        self._rare_class_search = RareClassSearch(model)
        self._candidates: CandidateSet | None = None
        # The position, by row id, of each unlabeled selection from the current candidates.
        self._pending_positions: dict[int, int] = {}

    def select_next(
        self,
        source: DataSource,
        available_budget: float,
        threshold_scale: float,
        is_first_in_batch: bool,
    ) -> int | None:
        """Return the position of the next row to label, or None to stop.

        ``threshold_scale`` multiplies the stopping margin. If it is ``inf``, all rows are
        uncertain. A stale acquisition model is refitted only if ``is_first_in_batch``.
        """
        candidates = self._candidates
        if candidates is not None and not candidates.is_depleted:
            needs_refit = is_first_in_batch and self._model.is_acquisition_model_stale()
            if not needs_refit:
                position = candidates.select_next(source.is_selectable)
                if position is not None or self._has_final_candidates():
                    return position

        space = self._get_acquisition_model()
        self._candidates = self._sample_candidates(source, space, available_budget, threshold_scale)
        self._pending_positions = {}
        if self._candidates is None:
            return None
        return self._candidates.select_next(source.is_selectable)

    def add_pending_row(self, row: SelectedRow) -> None:
        """Note the id of the row that `select_next` returned, so that `update` finds its label."""
        self._pending_positions[row.row_id] = row.position

    def update(self) -> None:
        """Condition the candidates on the labels that have arrived."""
        if self._candidates is None:
            return
        if self._model.has_target_changed():
            self._candidates = None
            return

        target = self._model.target
        for row_id in list(self._pending_positions):
            record = self._model.log.get_record(row_id)
            if record is not None and record.label is not None:
                (target_row,) = target.build_target_matrix(target.encode_labels([record.label]))
                self._candidates.observe_target(self._pending_positions.pop(row_id), target_row)

    def limit_batch_size(self, max_count: int) -> int:
        """Return how many of ``max_count`` rows may be selected now."""
        return max_count

    @abstractmethod
    def get_stop_reason(self, source: DataSource) -> StopReason:
        """Return the reason why `select_next` returned None."""

    @abstractmethod
    def _has_final_candidates(self) -> bool:
        """Return whether to stop, instead of sampling again, once no candidate is left."""

    @abstractmethod
    def _choose_candidates(
        self, space: Ellipsoid, window: ScoredWindow, available_budget: float
    ) -> IntArray:
        """Return the indices of the rows of ``window`` that form the next candidate set."""

    @abstractmethod
    def _should_stop_scan(
        self, window: ScoredWindow, scanned_count: int, threshold_scale: float
    ) -> bool:
        """Return whether to stop, given that ``window`` has no candidate."""

    def _get_acquisition_model(self) -> Ellipsoid:
        min_revision = _REFIT_GROWTH_FACTOR * self._model.acquisition_revision
        return self._model.get_acquisition_model(refit=self._model.log.revision >= min_revision)

    @limit_blas_threads()
    def _sample_candidates(
        self, source: DataSource, space: Ellipsoid, available_budget: float, threshold_scale: float
    ) -> CandidateSet | None:
        """Advance the window until it has candidates, and return them or None."""
        new_row_count = _NEW_ROWS_PER_LABEL * self._model.training_row_count
        new_row_count = min(max(new_row_count, _MIN_NEW_ROW_COUNT), WINDOW_SIZE)

        for scanned_count in range(0, len(source.queue) + 1, WINDOW_SIZE):
            rare_positions = self._rare_class_search.find_positions(source, space)
            rows = self._window.advance(source, self._model.views, new_row_count, rare_positions)
            if rows is None:
                return None

            window = self._score_window(source, space, rows, threshold_scale)
            indices = self._choose_candidates(space, window, available_budget)
            positions = self._window.positions[indices]
            if not self._window.covers_source:
                self._window.retain_best(window.ranked_indices)

            if len(indices):
                moments = Moments(*(moment[indices] for moment in window.moments))
                unlearned_rows = self._model.get_unlearned_rows(len(indices))
                candidate_rows = rows.select(indices)
                source.cache_rows(positions, candidate_rows.raw)
                return CandidateSet(space, positions, candidate_rows, moments, unlearned_rows)
            if self._should_stop_scan(window, scanned_count, threshold_scale):
                return None
            new_row_count = WINDOW_SIZE
        return None

    def _score_window(
        self, source: DataSource, space: Ellipsoid, rows: ViewSet, threshold_scale: float
    ) -> ScoredWindow:
        moments = space.compute_moments(rows)
        order = sample_candidate_order(space, moments, self._rng)
        ranked_indices = order[source.get_selectable_mask(self._window.positions[order])]

        if threshold_scale == inf:
            stopping_margin = inf
            max_uncertain_fraction = 0.0
        else:
            stopping_margin = threshold_scale * space.stopping_margin
            max_uncertain_fraction = space.max_uncertain_fraction
        is_uncertain = space.compute_calibrated_margins(moments.scores) < stopping_margin
        return ScoredWindow(moments, ranked_indices, is_uncertain, max_uncertain_fraction)
