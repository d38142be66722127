"""The unsupervised features of a kernel model, fitted to a sample of the unlabeled rows."""

from typing import NamedTuple

import numpy as np

from skactive._features.multi_view import MAX_FIT_ROWS
from skactive._features.table_views import (
    LinearViewTransformer,
    NonlinearViewTransformer,
    ViewTransformer,
)
from skactive._features.view_set import ViewSet
from skactive._models.refit_schedule import POOL_SCHEDULE, STREAM_SCHEDULE
from skactive._pool.data_source import PoolSource, StreamSource
from skactive._pool.reservoir import ReservoirSample
from skactive._typing import TableLike
from skactive._utils.threads import limit_blas_threads

# A fraction of this many rows has a standard error of at most 1.6 percentage points.
REFERENCE_ROW_COUNT = 1000


class FittedFeatures(NamedTuple):
    """A view transformer, and the views of a few unlabeled rows over which to take averages."""

    views: ViewTransformer
    reference_rows: ViewSet


class FeatureLearner:
    """A sample of the unlabeled rows, and the view transformer that was last fitted to it.

    Parameters
    ----------
    is_linear : bool
        Whether to learn only linear views.
    rng : numpy.random.Generator
        The generator for the sample and for the fit.

    Attributes
    ----------
    schedule : RefitSchedule
        The schedule for the latest data source.
    has_seen_pool : bool
        Whether any data source so far was a pool.
    """

    def __init__(self, is_linear: bool, rng: np.random.Generator) -> None:
        self.is_linear = is_linear
        self.schedule = POOL_SCHEDULE
        self.has_seen_pool = False
        self._rng = rng
        self._sample = ReservoirSample(MAX_FIT_ROWS)
        self._fitted: FittedFeatures | None = None
        self._row_count_at_fit = 0

    @property
    def seen_row_count(self) -> int:
        """The number of unlabeled rows from which the sample was drawn."""
        return self._sample.seen_count

    @property
    def fitted(self) -> FittedFeatures:
        """The result of the last `refit`."""
        if self._fitted is None:
            raise RuntimeError("The features are not fitted: the model has seen no unlabeled rows.")
        return self._fitted

    def add_pool(self, pool: PoolSource) -> None:
        """Sample the new rows of ``pool``."""
        self._sample.add_pool(pool)
        self.schedule = POOL_SCHEDULE
        self.has_seen_pool = True

    def add_chunk(self, chunk: StreamSource) -> None:
        """Sample the new rows of ``chunk``."""
        self._sample.add_chunk(chunk, self._rng)
        self.schedule = STREAM_SCHEDULE

    def get_sample(self) -> TableLike:
        """Return the sampled rows in random order."""
        return self._sample.get_rows()

    def is_refit_due(self) -> bool:
        """Return whether the unlabeled rows have grown enough since the last `refit`."""
        if self._row_count_at_fit < MAX_FIT_ROWS:
            growth_factor = self.schedule.feature_growth_factor
        else:
            growth_factor = self.schedule.full_sample_growth_factor
        row_count = self.seen_row_count
        return row_count > 0 and row_count >= growth_factor * self._row_count_at_fit

    @limit_blas_threads()
    def refit(self) -> None:
        """Fit a new view transformer to the sample."""
        sample = self._sample.get_rows()
        transformer_class = LinearViewTransformer if self.is_linear else NonlinearViewTransformer
        views = transformer_class(sample, self._rng)
        self._fitted = FittedFeatures(views, views.transform(sample[:REFERENCE_ROW_COUNT]))
        self._row_count_at_fit = self.seen_row_count
