"""The tasks that validate, rank and predict the partitions of a Dask collection on its workers."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from skactive._data.containers import count_rows, iter_batches, take_rows
from skactive._data.partitioned import Partition, PartitionedRows
from skactive._data.partitioned_search import TopK, find_top_k
from skactive._label_pool.acceptance_test import sample_rows
from skactive._label_pool.draft_reliability import DraftBatch
from skactive._label_pool.drafts import DraftEncoding, PartitionedDrafts, parse_drafts
from skactive._label_pool.item_features import ViewFunction
from skactive._label_pool.item_labels import MODEL, NO_PREDICTION, ORACLE, UNLABELED, ItemLabels
from skactive._label_pool.item_predictor import ItemPredictions, ItemPredictor
from skactive._label_pool.result_columns import ResultColumns, build_result_columns
from skactive._preprocessing.base import InputAdapter
from skactive._targets.labels import to_label_array
from skactive._typing import IntArray, Label, Preprocessor, TableLike

# The item index of a row on a worker. It matches no training item.
_NO_ITEM = -1


class RowPredictor(Protocol):
    """A picklable predictor of rows in the user's format."""

    def get_class_codes(self, labels: ItemLabels) -> IntArray:
        """Return the code in ``labels`` of each of the predictor's classes."""

    def predict_rows(
        self, rows: TableLike, draft: TableLike | None, confidence: TableLike | None
    ) -> ItemPredictions:
        """Predict ``rows``, given their parts of ``draft`` and ``draft_confidence``."""


class NullPredictor:
    """The `RowPredictor` without training labels, for which every row is a violation."""

    def get_class_codes(self, labels: ItemLabels) -> IntArray:
        return np.array([NO_PREDICTION])

    def predict_rows(
        self, rows: TableLike, draft: TableLike | None, confidence: TableLike | None
    ) -> ItemPredictions:
        row_count = count_rows(rows)
        return ItemPredictions(
            class_indices=np.zeros(row_count, dtype=int),
            error_probabilities=np.ones(row_count),
            confidence=np.zeros(row_count),
        )


@dataclass(frozen=True)
class PartitionPredictor:
    """The `RowPredictor` that applies an `ItemPredictor` after preprocessing."""

    predictor: ItemPredictor
    preprocess: Preprocessor
    compute_views: ViewFunction
    classes: list[Label]
    draft_encoding: DraftEncoding | None
    draft_class_indices: IntArray

    def get_class_codes(self, labels: ItemLabels) -> IntArray:
        return labels.encode_labels(self.classes)

    def predict_rows(
        self, rows: TableLike, draft: TableLike | None, confidence: TableLike | None
    ) -> ItemPredictions:
        row_count = count_rows(rows)
        encoded = None
        if self.draft_encoding is not None:
            encoded = self.draft_encoding.encode_drafts(draft, confidence, row_count)

        results = []
        batches = zip(iter_batches(np.arange(row_count)), iter_batches(rows), strict=True)
        for indices, batch in batches:
            drafts = []
            if encoded is not None:
                class_indices = self.draft_class_indices[encoded.name_indices[indices]]
                drafts.append(DraftBatch(class_indices, encoded.confidence[indices]))
            items = np.full(len(indices), _NO_ITEM)
            views = self.compute_views(self.preprocess(batch))
            results.append(self.predictor.predict_items(items, views, drafts))
        return ItemPredictions(*map(np.concatenate, zip(*results, strict=True)))


class RowFilter(NamedTuple):
    """The conditions under which a row is ranked. By default, only ``excluded_indices`` apply."""

    excluded_indices: IntArray
    min_error_probability: float = 0.0
    sampling_rate: float = 1.0
    salt: int = 0

    def select_rows(self, pool_indices: IntArray) -> IntArray:
        """Return the indices into ``pool_indices`` of the sampled rows that are not excluded."""
        is_sampled = sample_rows(pool_indices, self.sampling_rate, self.salt)
        return np.flatnonzero(is_sampled & ~np.isin(pool_indices, self.excluded_indices))


class PartitionTasks:
    """Passes over a Dask collection whose results in the client do not grow with its size."""

    def __init__(self, X: PartitionedRows, drafts: PartitionedDrafts) -> None:
        self._X = X
        self._drafts = drafts

    def validate_rows(self, adapter: InputAdapter) -> None:
        """Raise now for any row or draft that would fail in the final prediction."""
        self._X.map_reduce(partial(_validate_partition, adapter), max, 0, *self._drafts)

    def find_most_confident(
        self, predictor: RowPredictor, row_filter: RowFilter, max_count: int
    ) -> TopK:
        """Return the rows with the lowest error probabilities, which are the keys."""
        return self._find_top_k(predictor, row_filter, max_count, key_sign=1)

    def find_least_confident(
        self, predictor: RowPredictor, row_filter: RowFilter, max_count: int
    ) -> TopK:
        """Return the rows with the highest error probabilities, whose negatives are the keys."""
        return self._find_top_k(predictor, row_filter, max_count, key_sign=-1)

    def build_lazy_columns(
        self, predictor: RowPredictor, labels: ItemLabels, labeled_indices: IntArray
    ) -> ResultColumns:
        """Return the results as Dask arrays, given the sorted pool indices of the labeled rows."""
        class_codes = predictor.get_class_codes(labels)
        classes: list[Label | None] = list(labels.classes)
        if NO_PREDICTION in class_codes:
            classes.append(None)
        class_array = to_label_array(classes)

        label_codes = labels.codes[labels.get_items(labeled_indices)]
        label_partition = partial(
            _label_partition, predictor, class_array, class_codes, labeled_indices, label_codes
        )
        templates = [class_array, np.array([ORACLE, MODEL]), np.zeros(0)]
        return ResultColumns(*self._X.map_to_dask_arrays(label_partition, templates, *self._drafts))

    def _find_top_k(
        self, predictor: RowPredictor, row_filter: RowFilter, max_count: int, key_sign: int
    ) -> TopK:
        rank_partition = partial(_rank_partition, predictor, row_filter, max_count, key_sign)
        [ranking] = find_top_k(self._X, rank_partition, [max_count], *self._drafts)
        return ranking


def _validate_partition(adapter: InputAdapter, partition: Partition) -> int:
    """Validate the rows and drafts of a partition, and return the number of rows."""
    draft, confidence = partition.aligned_rows
    row_count = count_rows(adapter.validate(partition.rows))
    parse_drafts(draft, confidence, row_count)
    return row_count


def _rank_partition(
    predictor: RowPredictor,
    row_filter: RowFilter,
    max_count: int,
    key_sign: int,
    partition: Partition,
) -> list[TopK]:
    pool_indices = partition.positions
    indices = row_filter.select_rows(pool_indices)
    if len(indices) == 0:
        return [TopK()]

    draft, confidence = PartitionedDrafts(*partition.aligned_rows).select_rows(indices)
    predictions = predictor.predict_rows(take_rows(partition.rows, indices), draft, confidence)
    is_kept = predictions.error_probabilities >= row_filter.min_error_probability
    keys = key_sign * predictions.error_probabilities[is_kept]
    return [TopK.from_keys(pool_indices[indices[is_kept]], keys, max_count)]


def _label_partition(
    predictor: RowPredictor,
    classes: NDArray[Any],
    class_codes: IntArray,
    labeled_indices: IntArray,
    label_codes: IntArray,
    partition: Partition,
) -> ResultColumns:
    row_count = count_rows(partition.rows)
    first, last = labeled_indices.searchsorted([partition.start, partition.start + row_count])
    row_codes = np.full(row_count, UNLABELED)
    row_codes[labeled_indices[first:last] - partition.start] = label_codes[first:last]

    predictions = predictor.predict_rows(partition.rows, *partition.aligned_rows)
    predicted_codes = class_codes[predictions.class_indices]
    return build_result_columns(classes, row_codes, predicted_codes, predictions.confidence)
