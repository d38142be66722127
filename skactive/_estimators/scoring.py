"""Scoring on a sample that an Oracle labels, or on a whole Dask collection."""

from collections.abc import Callable
from functools import partial
from operator import add
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import accuracy_score
from sklearn.utils import check_consistent_length

from skactive._data.containers import count_rows, take_rows, to_indexable
from skactive._data.partitioned import Partition, PartitionedRows, to_partitioned_or_indexable
from skactive._data.random_order import compute_holdout_threshold
from skactive._enums import QueryPurpose
from skactive._estimators.inputs import LabelInput
from skactive._targets.labels import to_label_array
from skactive._typing import FloatArray, IntArray, TableLike
from skactive.oracle._source_factory import check_row_counts, create_sources, is_labeler
from skactive.oracle._sources import LabelSource, OracleSource

# The default number of labels that one score queries. Heuristic.
SCORING_LABEL_COUNT = 50

# Returns the positions in X that a model was trained on, and those that it held out.
SplitFunction: TypeAlias = Callable[[TableLike, LabelSource], tuple[IntArray, IntArray]]


class ScoringSample(NamedTuple):
    """The arguments of a scikit-learn scorer."""

    X: TableLike
    y: LabelInput | None
    sample_weight: TableLike | None


def build_scoring_sample(
    X: TableLike,
    y: LabelInput | None,
    sample_weight: TableLike | None,
    label_count: int,
    split_rows: SplitFunction,
) -> ScoringSample:
    """Return the rows to score on, with their labels and weights.

    If ``y`` is an Oracle, it is queried for up to ``label_count`` rows that the model was not
    trained on. If ``y`` holds labels, the arguments are returned unchanged.
    """
    if not is_labeler(y):
        return ScoringSample(X, y, sample_weight)

    source, *other_sources = create_sources(y, X)
    if other_sources or not isinstance(source, OracleSource):
        raise TypeError(
            "Scoring needs labels or one Oracle as y. Wrap a function as Oracle(function, X)."
        )

    weights = None
    if sample_weight is not None:
        weights = np.asarray(sample_weight, dtype=float)
        check_consistent_length(source.row_order.sort_keys, weights)

    train_positions, holdout_positions = split_rows(X, source)
    positions = _order_eligible_rows(source, train_positions, holdout_positions, weights)
    positions = positions[:label_count]

    # A later fit on the same rows must not train on these labels, or each rerun would have to
    # query new ones.
    purpose = QueryPurpose.SCORE if len(train_positions) else QueryPurpose.LEARN
    labels = source.handle.query_labels(positions, purpose)

    answered_indices = [index for index, label in enumerate(labels) if label is not None]
    if not answered_indices:
        raise ValueError(
            f"No labels to score with: {len(positions)} rows of X were eligible, and the labeler "
            "labeled none of them. Pass rows that the model was not trained on."
        )

    positions = positions[answered_indices]
    return ScoringSample(
        X=take_rows(to_indexable(X), positions),
        y=to_label_array(take_rows(labels, answered_indices)),
        sample_weight=None if weights is None else weights[positions],
    )


def _order_eligible_rows(
    source: OracleSource,
    train_positions: IntArray,
    holdout_positions: IntArray,
    weights: FloatArray | None,
) -> IntArray:
    """Return the positions that may be scored on, in reverse audit order.

    An audit reaches these rows last, so all models that have seen none of them share one sample.
    """
    sort_keys = source.row_order.sort_keys
    if len(train_positions) and len(holdout_positions):
        # The rows that training did not select are the easy ones. Only the holdout is unbiased.
        is_eligible = np.isin(np.arange(len(sort_keys)), holdout_positions)
    else:
        is_eligible = sort_keys >= compute_holdout_threshold(source.row_order.population_size)
        is_eligible[train_positions] = False

    if weights is not None:
        is_eligible &= weights > 0

    order = np.argsort(-sort_keys)
    return order[is_eligible[order]]


def compute_partitioned_accuracy(
    X: PartitionedRows,
    y: Any,
    sample_weight: TableLike | None,
    predict: Callable[[TableLike], NDArray[Any]],
) -> float:
    """Compute the accuracy of ``predict`` on the Dask workers."""
    aligned_columns = [
        None if column is None else to_partitioned_or_indexable(column)
        for column in (y, sample_weight)
    ]
    for column in aligned_columns:
        if column is not None:
            check_row_counts(count_rows(X), count_rows(column))

    correct_weight, total_weight = X.map_reduce(
        partial(_sum_partition_weights, predict), add, np.zeros(2), *aligned_columns
    )
    return float(correct_weight / total_weight)


def _sum_partition_weights(
    predict: Callable[[TableLike], NDArray[Any]], partition: Partition
) -> FloatArray:
    """Return the weight of the correctly predicted rows and the weight of all rows."""
    y, sample_weight = partition.aligned_rows
    if sample_weight is None:
        weights = np.ones(count_rows(partition.rows))
    else:
        weights = np.asarray(sample_weight, dtype=float)

    if not weights.any():
        return np.zeros(2)

    predictions = predict(partition.rows)
    correct_weight = accuracy_score(y, predictions, normalize=False, sample_weight=weights)
    return np.array([correct_weight, weights.sum()])
