"""Search of a whole large pool for classes too rare to occur in a candidate window.

A `RareClassRetriever` ranks the rows cheaply, and the model scores only the best of them. This
module decides which classes are rare, and when to search. A Dask pool is searched in two stages:
`PartitionedRareClassSearch` adds rows to the working set, and `RareClassSearch` searches that.
"""

from functools import partial

import numpy as np

from skactive._data.containers import EMPTY_INDICES, iter_batches
from skactive._data.partitioned import Partition, PartitionedRows
from skactive._data.partitioned_search import TopK, find_top_k
from skactive._enums import QueryPurpose
from skactive._models.kernel_model import KernelModel
from skactive._pool.data_source import DataSource
from skactive._strategies.rare_class_retriever import RareClassRetriever
from skactive._typing import IntArray, Preprocessor
from skactive.query_log import NO_LABELER
from skactive.version_space import Ellipsoid

# In rows. The candidate window covers a smaller pool within a few dozen rounds.
MIN_POOL_SIZE = 20_000
# A class is rare if the model predicts it for at most this fraction of the rows. Heuristic.
_MAX_RARE_FRACTION = 0.004
# The number of rare classes that are searched for at once. Heuristic.
_MAX_RARE_CLASS_COUNT = 4
# The number of rows that a full scan of a data source retains for later searches. Heuristic.
_NEIGHBORHOOD_SIZE = 30_000
# The number of rows that one search adds to the candidate window. Heuristic.
_RESULT_SIZE = 1000
# The number of rows that a scan of a Dask pool adds to the working set. Heuristic.
_PARTITION_SCAN_ROW_COUNT = 10_000
# The growth in the number of labels between two searches. Heuristic.
_SEARCH_GROWTH_FACTOR = 1.25
# The growth in the number of labels of rare classes between two full scans. Heuristic.
_FULL_SCAN_GROWTH_FACTOR = 3
# No search starts with fewer labels. Heuristic.
_MIN_LABELS_TO_SEARCH = 8
# With fewer labels, the model may never predict a class that is in fact common. Heuristic.
_MIN_LABELS_TO_TRUST_PREDICTIONS = 40
# The number of rows that are preprocessed at a time, which bounds the memory of a scan.
_SCAN_BATCH_SIZE = 32_768


class RareClassSearch:
    """Search of the rows of one data source.

    An occasional full scan retains a neighborhood of the rare classes. The more frequent searches
    rank only that neighborhood.
    """

    def __init__(self, model: KernelModel) -> None:
        self._model = model
        self._neighborhood = EMPTY_INDICES
        self._label_count_at_search = 0
        self._example_count_at_scan = 0

    def find_positions(self, source: DataSource, space: Ellipsoid) -> IntArray:
        """Search if a search is due, and return the positions of rows that may be rare."""
        label_count = space.ridge.n_samples
        if (
            source.population_size < MIN_POOL_SIZE
            or label_count < _SEARCH_GROWTH_FACTOR * self._label_count_at_search
        ):
            return EMPTY_INDICES
        example_count = _count_rare_examples(self._model, space)
        if not example_count:
            return EMPTY_INDICES

        self._label_count_at_search = label_count
        retriever = _fit_retriever(self._model, space)
        if _is_full_scan_due(example_count, self._example_count_at_scan):
            self._example_count_at_scan = example_count
            all_positions = np.sort(source.queue)
            self._neighborhood = _search_source(
                source, retriever, all_positions, _NEIGHBORHOOD_SIZE
            )

        positions = self._neighborhood[source.get_selectable_mask(self._neighborhood)]
        return _search_source(source, retriever, positions, _RESULT_SIZE)


class PartitionedRareClassSearch:
    """The full scan of a Dask pool, which runs on the workers. It implements `PartitionScan`."""

    def __init__(self, model: KernelModel) -> None:
        self._model = model
        self._example_count_at_scan = 0

    def is_due(self) -> bool:
        """Return whether `find_positions` would scan the pool."""
        space = self._model.last_acquisition_model
        if space is None or self._model.has_target_changed():
            return False
        example_count = _count_rare_examples(self._model, space)
        return _is_full_scan_due(example_count, self._example_count_at_scan)

    def find_positions(self, pool: PartitionedRows, preprocess: Preprocessor) -> IntArray:
        """Scan ``pool`` if a scan is due, and return the indices of rows that may be rare."""
        space = self._model.last_acquisition_model
        if space is None or not self.is_due():
            return EMPTY_INDICES

        retriever = _fit_retriever(self._model, space)
        quotas = retriever.compute_quotas(_PARTITION_SCAN_ROW_COUNT)
        rankings = find_top_k(pool, partial(_rank_partition, retriever, preprocess, quotas), quotas)
        self._example_count_at_scan = _count_rare_examples(self._model, space)
        return _merge_positions(rankings)


def _is_full_scan_due(example_count: int, example_count_at_scan: int) -> bool:
    return example_count >= max(_FULL_SCAN_GROWTH_FACTOR * example_count_at_scan, 1)


def _count_rare_examples(model: KernelModel, space: Ellipsoid) -> int:
    """Return the number of training rows of rare classes, or 0 if no search is possible."""
    label_count = space.ridge.n_samples
    if label_count < _MIN_LABELS_TO_SEARCH or not model.target.is_multiclass:
        return 0

    rare_codes = _find_rare_classes(space)
    if label_count < _MIN_LABELS_TO_TRUST_PREDICTIONS:
        # A class that so few queries have found is common, whatever the model predicts.
        queried_labels = [
            record.label
            for record in model.log
            if record.purpose == QueryPurpose.LEARN
            and record.labeler != NO_LABELER
            and record.label is not None
        ]
        rare_codes = np.setdiff1d(rare_codes, model.target.encode_labels(queried_labels))
    return int(np.count_nonzero(np.isin(space.posterior.codes, rare_codes)))


def _find_rare_classes(space: Ellipsoid) -> IntArray:
    """Return the codes of the labeled classes that are rarely predicted, fewest labels first."""
    fractions = space.compute_predicted_fractions()
    label_counts = np.bincount(space.posterior.codes, minlength=len(fractions))
    rare_codes = np.flatnonzero((fractions <= _MAX_RARE_FRACTION) & (label_counts > 0))
    order = np.argsort(label_counts[rare_codes], kind="stable")
    return rare_codes[order[:_MAX_RARE_CLASS_COUNT]]


def _fit_retriever(model: KernelModel, space: Ellipsoid) -> RareClassRetriever:
    labeled_rows, codes = model.get_training_data()
    return RareClassRetriever(
        model.views, labeled_rows, codes, _find_rare_classes(space), space.reference_rows.raw
    )


def _search_source(
    source: DataSource, retriever: RareClassRetriever, positions: IntArray, max_count: int
) -> IntArray:
    """Return at most ``max_count`` of ``positions``, those that ``retriever`` ranks best."""
    if len(positions) <= max_count:
        return positions
    batches = map(source.take_rows, iter_batches(positions, _SCAN_BATCH_SIZE))
    rankings = retriever.rank_rows(batches, positions, retriever.compute_quotas(max_count))
    return _merge_positions(rankings)


def _rank_partition(
    retriever: RareClassRetriever, preprocess: Preprocessor, quotas: list[int], partition: Partition
) -> list[TopK]:
    batches = map(preprocess, iter_batches(partition.rows, _SCAN_BATCH_SIZE))
    return retriever.rank_rows(batches, partition.positions, quotas)


def _merge_positions(rankings: list[TopK]) -> IntArray:
    return np.unique(np.concatenate([ranking.positions for ranking in rankings]))
