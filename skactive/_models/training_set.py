"""The training rows of a kernel model, with a cache of their views."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from skactive._data.containers import concatenate_rows, count_rows, iter_batches
from skactive._enums import QueryPurpose
from skactive._features.view_set import LazyViewSet, ViewSet, concatenate_view_sets
from skactive._models.feature_learner import FeatureLearner
from skactive._pool.data_source import DataSource
from skactive._typing import IntArray, TableLike
from skactive.query_log import QueryLog, QueryRecord

# The nonlinear views of more rows than this are computed on demand instead of cached. They take
# several times the memory of the rows.
MAX_CACHED_ROWS = 16_000


class TrainingSet:
    """The rows that were selected for training, in order of selection. Labels are in the log.

    The rows are stored in three consecutive segments: views up to the last `cache_views`, views of
    later rows, and rows that are not transformed yet. With one segment, each chunk of a stream
    would copy the views of all earlier rows.

    Parameters
    ----------
    log : QueryLog
        The source of the labels.
    feature_learner : FeatureLearner
        The source of the view transformer. Call `discard_views` after it is refitted.
    """

    def __init__(self, log: QueryLog, feature_learner: FeatureLearner) -> None:
        self._log = log
        self._feature_learner = feature_learner
        self._index_by_row_id: dict[int, int] = {}
        self._excluded_row_ids: set[int] = set()

        self._cached_views: ViewSet | None = None
        self._recent_views: ViewSet | None = None
        self._untransformed_batches: list[TableLike] = []

    @property
    def row_count(self) -> int:
        """The number of stored rows, including unlabeled and excluded ones."""
        return len(self._index_by_row_id)

    @property
    def excluded_count(self) -> int:
        """The number of rows that were passed to `exclude_rows`."""
        return len(self._excluded_row_ids)

    def add_rows(self, positions: Mapping[int, int], data_source: DataSource) -> list[int]:
        """Store the new rows among ``positions``, which is keyed by row id; return their ids."""
        new_row_ids = [row_id for row_id in positions if row_id not in self._index_by_row_id]
        if new_row_ids:
            new_rows = data_source.take_rows([positions[row_id] for row_id in new_row_ids])
            self._untransformed_batches.append(new_rows)
            self._index_by_row_id |= {
                row_id: index for index, row_id in enumerate(new_row_ids, self.row_count)
            }
        return new_row_ids

    def exclude_rows(self, row_ids: Iterable[int]) -> None:
        """Omit these rows from all later results of `get_records`."""
        self._excluded_row_ids.update(row_ids)

    def get_records(self) -> dict[int, QueryRecord]:
        """Return the last training label of each row, by row id, in order of first label."""
        return {
            row_id: record
            for row_id, record in self._log.iter_with_row_ids()
            if record.purpose == QueryPurpose.LEARN
            and record.label is not None
            and row_id not in self._excluded_row_ids
        }

    def get_raw_rows(self, row_ids: Iterable[int]) -> TableLike:
        """Return the rows with these ids, before the view transformer."""
        batches = [segment.raw for segment in self._get_view_segments()]
        all_rows = concatenate_rows([*batches, *self._untransformed_batches])
        return all_rows[self._get_indices(row_ids)]

    def compute_views(self) -> ViewSet:
        """Return the views of all stored rows, without changing the cache."""
        return self._extend_views(self._get_view_segments())

    def cache_views(self, all_views: ViewSet) -> None:
        """Store a result of `compute_views`, which must cover all the stored rows."""
        self._cached_views = all_views
        self._recent_views = None
        self._untransformed_batches = []

    def discard_views(self) -> None:
        """Keep only the raw rows, so that they are transformed again when they are needed."""
        batches = [segment.raw for segment in self._get_view_segments()]
        self._untransformed_batches = [*batches, *self._untransformed_batches]
        self._cached_views = None
        self._recent_views = None

    def select_views(self, all_views: ViewSet, row_ids: Iterable[int]) -> ViewSet:
        """Return the rows with these ids from a result of `compute_views`."""
        indices = self._get_indices(row_ids)
        # A slice avoids a copy.
        is_prefix = np.array_equal(indices, np.arange(len(indices)))
        selection = slice(len(indices)) if is_prefix else indices

        if isinstance(all_views, LazyViewSet) and len(indices) > MAX_CACHED_ROWS:
            return self._create_lazy_views(all_views.raw[selection])
        return all_views.select(selection)

    def transform_rows(self, row_ids: Sequence[int]) -> ViewSet:
        """Transform the untransformed rows, and return the views of ``row_ids``.

        ``row_ids`` must be non-empty and in order of selection. The first segment is not copied.
        """
        recent_views = self._extend_views(_filter_nonempty(self._recent_views))
        self._recent_views = recent_views
        self._untransformed_batches = []

        indices = self._get_indices(row_ids)
        recent_start = self.row_count - recent_views.row_count
        is_recent = indices >= recent_start
        parts = []
        if self._cached_views is not None and not is_recent.all():
            parts.append(self._cached_views.select(indices[~is_recent]))
        if is_recent.any():
            parts.append(recent_views.select(indices[is_recent] - recent_start))
        return concatenate_view_sets(parts)

    def _get_indices(self, row_ids: Iterable[int]) -> IntArray:
        return np.array([self._index_by_row_id[row_id] for row_id in row_ids], dtype=int)

    def _get_view_segments(self) -> list[ViewSet]:
        return _filter_nonempty(self._cached_views, self._recent_views)

    def _extend_views(self, segments: list[ViewSet]) -> ViewSet:
        """Return the views of ``segments``, followed by those of the untransformed rows."""
        raw_batches = [*(segment.raw for segment in segments), *self._untransformed_batches]
        row_count = sum(count_rows(batch) for batch in raw_batches)
        if not self._feature_learner.is_linear and row_count > MAX_CACHED_ROWS:
            return self._create_lazy_views(concatenate_rows(raw_batches))

        views, reference_rows = self._feature_learner.fitted
        parts = list(segments)
        if self._untransformed_batches:
            new_rows = concatenate_rows(self._untransformed_batches)
            parts.extend(views.transform(batch) for batch in iter_batches(new_rows))

        if not parts:
            return reference_rows.select(slice(0))
        return parts[0] if len(parts) == 1 else concatenate_view_sets(parts)

    def _create_lazy_views(self, raw_rows: TableLike) -> LazyViewSet:
        return LazyViewSet(self._feature_learner.fitted.views.transform, raw_rows)


def _filter_nonempty(*segments: ViewSet | None) -> list[ViewSet]:
    return [segment for segment in segments if segment is not None and segment.row_count > 0]
