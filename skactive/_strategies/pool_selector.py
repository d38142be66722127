"""Variance reduction on a pool."""

import numpy as np

from skactive._enums import StopReason
from skactive._pool.data_source import DataSource
from skactive._strategies.candidate_set import MAX_CANDIDATE_COUNT
from skactive._strategies.selector import (
    BUDGET_THRESHOLD_SCALE,
    MAX_SCANNED_ROW_COUNT,
    ScoredWindow,
    Selector,
)
from skactive._typing import IntArray
from skactive.version_space import Ellipsoid


class PoolSelector(Selector):
    """Selection from a pool, which continues while enough of its rows are uncertain.

    ``C0`` determines when selection stops, but not the order of the rows. In a parameter search,
    the runs for different values of ``C0`` are therefore prefixes of one run, and share labels.
    """

    def get_stop_reason(self, source: DataSource) -> StopReason:
        has_selectable_rows = source.get_selectable_mask(source.queue).any()
        return StopReason.AGREEMENT if has_selectable_rows else StopReason.ROWS

    def _has_final_candidates(self) -> bool:
        # A refit may make other rows of the pool uncertain.
        return False

    def _choose_candidates(
        self, space: Ellipsoid, window: ScoredWindow, available_budget: float
    ) -> IntArray:
        indices = window.ranked_indices
        uncertain_count = np.count_nonzero(window.is_uncertain[indices])
        if uncertain_count <= window.max_uncertain_fraction * len(indices):
            return indices[:0]
        # Confident rows are candidates too, so that the order does not depend on C0.
        return indices[:MAX_CANDIDATE_COUNT]

    def _should_stop_scan(
        self, window: ScoredWindow, scanned_count: int, threshold_scale: float
    ) -> bool:
        if not len(window.ranked_indices):
            return False
        if threshold_scale == BUDGET_THRESHOLD_SCALE:
            return scanned_count >= MAX_SCANNED_ROW_COUNT
        # The window is a representative sample of the pool. Scanning further would make the runs
        # of a parameter search diverge.
        return True
