"""The `PoolBackend` for a Dask collection, whose memory use grows only with the labels.

A test uses one predictor throughout, and orders the rows by its error probability. The workers
return only the sampled rows. If the test stops, the open rows are those whose error probability
is at least that of the row at which it stopped.
"""

from math import inf
from typing import NamedTuple, cast

import numpy as np

from skactive._data.partitioned_search import TopK
from skactive._engine.loop import QueryLoop
from skactive._engine.state import LearnerState
from skactive._enums import QueryPurpose
from skactive._estimators.classifier import ActiveClassifier
from skactive._estimators.inputs import RawInputs
from skactive._estimators.internals import get_input_adapter, replay_records, start_pool_labeling
from skactive._label_pool.acceptance_test import (
    AcceptanceParameters,
    AcceptanceStatus,
    AcceptanceTest,
    Phase,
)
from skactive._label_pool.backend import LoadedItems
from skactive._label_pool.checkpoint import (
    PartitionedCheckpoint,
    TrainingRows,
    build_partitioned_job_name,
    compute_segment_seed,
)
from skactive._label_pool.config import (
    LATE_TRAINING_FACTOR,
    MAX_TRAINING_LABELS,
    PoolLabelingConfig,
)
from skactive._label_pool.cost_model import ErrorProfile
from skactive._label_pool.drafts import PartitionedDrafts
from skactive._label_pool.error_calibration import ErrorCalibrator
from skactive._label_pool.item_labels import UNLABELED
from skactive._label_pool.item_predictor import ItemPredictions
from skactive._label_pool.partition_tasks import (
    NullPredictor,
    PartitionPredictor,
    PartitionTasks,
    RowFilter,
    RowPredictor,
)
from skactive._label_pool.result_columns import ResultColumns
from skactive._models.kernel_model import KernelModel
from skactive._pool.data_source import PartitionedPoolSource
from skactive._pool.working_set import WorkingSet
from skactive._typing import IntArray
from skactive.query_log import QueryRecord

# Heuristic: the number of rows that a ranking returns, and its growth if they do not suffice.
MIN_RANKED_ROWS = 50_000
_RANKING_GROWTH = 8

# Heuristic: the minimum number of likely positives to load for a recall objective, and the growth
# in labels after which they are out of date.
MIN_CANDIDATE_ROWS = 10_000
_CANDIDATE_REFRESH_GROWTH = 1.25

# Rounding makes a row's error probability depend slightly on its batch. Lowering the threshold by
# this factor keeps the duplicates of the row at which a test stopped from being accepted.
_THRESHOLD_FACTOR = 0.999


class _Candidates(NamedTuple):
    """The likeliest positives of the pool, and the number of labels when they were ranked."""

    ranking: TopK
    label_count: int


class _Sample(NamedTuple):
    """A prefix of the sampled rows of a test, with the filter that defines all of them."""

    row_filter: RowFilter
    ranking: TopK
    predictions: ItemPredictions | None


class _OpenRows(NamedTuple):
    """The least confident of the unlabeled rows at or above an error probability."""

    min_error_probability: float
    ranking: TopK


class PartitionedBackend:
    """A backend that loads a random sample, and any further rows that the workers select."""

    is_adaptive = False

    def __init__(
        self,
        classifier: ActiveClassifier,
        inputs: RawInputs,
        config: PoolLabelingConfig,
        drafts: PartitionedDrafts,
    ) -> None:
        self._classifier = classifier
        self._inputs = inputs
        self._config = config
        self._drafts = drafts
        self._tasks = PartitionTasks(inputs.partitioned_rows, drafts)

        loop = start_pool_labeling(classifier, inputs, config.budget)
        if not isinstance(loop.model, KernelModel):
            raise ValueError(
                "On a large Dask collection, label_pool takes no finite class and no published "
                "schedule. Leave the estimator's hypotheses and schedule at their defaults."
            )
        self.loaded = self._create_loaded_items(loop, config)
        self._tasks.validate_rows(get_input_adapter(classifier))
        self.job_name = build_partitioned_job_name(
            config, self.loaded.labels, _get_working_set(loop).is_sampled
        )

        self.test: AcceptanceTest | None = None
        self._checkpoint: PartitionedCheckpoint | None = None
        self._test_predictor: RowPredictor | None = None
        self._sample: _Sample | None = None
        self._open_rows: _OpenRows | None = None
        self._candidates: _Candidates | None = None

    def build_error_profile(
        self, status: AcceptanceStatus, calibrator: ErrorCalibrator
    ) -> ErrorProfile:
        """Extrapolate from the random sample and the candidates to the whole pool.

        A candidate represents only itself, and an item of the sample also some unloaded rows.
        Training has labeled the least confident items of the sample but not the unloaded rows
        that they represent, so labeled items count too, with their out-of-sample predictions.
        """
        labels = self.loaded.labels
        working_set = _get_working_set(self.loaded.loop)
        candidates = TopK() if self._candidates is None else self._candidates.ranking
        is_candidate = np.zeros(labels.item_count, dtype=bool)
        is_candidate[labels.get_items(candidates.positions)] = True
        sample_counts = np.bincount(labels.row_items, working_set.is_sampled, labels.item_count)

        items = np.flatnonzero((sample_counts > 0) | is_candidate)
        self.loaded.predictions.predict_outdated(items)
        error_probabilities = self.loaded.predictions.error_probabilities[items]
        is_unlabeled = labels.codes[items] == UNLABELED

        # The rows that resemble a labeled item above this threshold are among the candidates.
        candidate_threshold = -candidates.keys.max(initial=-inf)
        is_representative = is_unlabeled | (error_probabilities < candidate_threshold)
        is_representative &= ~is_candidate[items]
        unloaded_weights = sample_counts[items] * (1 / working_set.sampling_rate - 1)
        loaded_weights = np.where(is_unlabeled, labels.duplicate_counts[items], 0.0)
        weights = np.where(is_representative, unloaded_weights, 0.0) + loaded_weights

        order = np.argsort(error_probabilities, kind="stable")
        order = order[weights[order] > 0]
        return ErrorProfile(
            items[order],
            calibrator.predict_error_rates(error_probabilities[order]),
            # The workers sample each row separately, whether or not it has duplicates.
            np.ones(len(order), dtype=int),
            weights[order],
            loaded_weights[order],
        )

    def load_candidates(self) -> bool:
        """Load the likeliest positives of a recall objective, which may be rare in the sample."""
        if not self._config.objective.rewards_violations:
            return False

        label_count = self.loaded.labels.count_labeled_items()
        previous = self._candidates
        if previous is not None and label_count <= _CANDIDATE_REFRESH_GROWTH * previous.label_count:
            return False

        ranking = self._tasks.find_least_confident(
            self._build_predictor(self.loaded),
            RowFilter(self._find_labeled_rows()),
            max(MIN_CANDIDATE_ROWS, label_count),
        )
        self._candidates = _Candidates(ranking, label_count)
        self._load_rows(ranking.positions)
        return True

    def start_test(self, parameters: AcceptanceParameters) -> None:
        state = self.loaded.loop.state
        labels = self.loaded.labels
        allowed_violations = self._config.objective.count_allowed_violations(labels)
        seed_prefix = f"{state.seed}, {self.job_name}"
        checkpoint = PartitionedCheckpoint(
            parameters,
            sampling_rate=parameters.compute_sampling_rate(allowed_violations),
            salt=compute_segment_seed(seed_prefix, AcceptanceTest(parameters), labels),
            excluded_indices=self._find_labeled_rows(),
            training_rows=_find_training_rows(state),
        )
        self._reset_test(checkpoint)

    def extend_test(self, status: AcceptanceStatus, calibrator: ErrorCalibrator) -> None:
        """Load a longer prefix of the sampled rows."""
        checkpoint = self._checkpoint
        assert checkpoint is not None
        # A row whose label has been removed since the start of the test can be sampled again.
        excluded_indices = np.intersect1d(checkpoint.excluded_indices, self._find_labeled_rows())
        row_filter = RowFilter(
            excluded_indices, sampling_rate=checkpoint.sampling_rate, salt=checkpoint.salt
        )
        max_count = MIN_RANKED_ROWS
        if self._sample is not None:
            row_filter = self._sample.row_filter
            max_count = _RANKING_GROWTH * len(self._sample.ranking.positions)

        predictor = self._get_test_predictor()
        ranking = self._tasks.find_most_confident(predictor, row_filter, max_count)
        if ranking.total_count == 0:
            self._sample = _Sample(row_filter, ranking, predictions=None)
            return

        self._load_rows(ranking.positions)
        rows = self._inputs.X[ranking.positions]
        predictions = predictor.predict_rows(rows, *self._drafts.select_rows(ranking.positions))
        self._sample = _Sample(row_filter, ranking, predictions)
        self._index_sample()

    def serialize_test(self) -> bytes:
        assert self._checkpoint is not None
        return self._checkpoint.to_bytes()

    def restore_test(self, data: bytes) -> None:
        checkpoint = PartitionedCheckpoint.from_bytes(data)
        self._reset_test(checkpoint)

        # A store loads one row per label, which may be a duplicate of the row that was labeled.
        pool_indices = np.concatenate([checkpoint.excluded_indices, *checkpoint.training_rows])
        if not np.isin(pool_indices, _get_working_set(self.loaded.loop).pool_indices).all():
            self._load_rows(pool_indices)

    def has_open_items(self, status: AcceptanceStatus) -> bool:
        if len(status.pending_items):
            return True
        if status.phase is Phase.RUNNING:
            return self._sample is None or not self._sample.ranking.is_complete

        ranking = self._get_open_ranking(status)
        if ranking is None or not ranking.is_complete:
            return True
        return len(self._find_unlabeled_items(ranking)) > 0

    def estimate_open_count(self, status: AcceptanceStatus) -> float:
        if status.phase is not Phase.STOPPED:
            return self.loaded.labels.count_unlabeled_rows()

        ranking = self._get_open_ranking(status)
        if ranking is not None:
            unloaded_count = ranking.total_count - len(ranking.positions)
            return unloaded_count + len(self._find_unlabeled_items(ranking))

        # Extrapolate from the sampled rows that the test has not reached.
        assert self._sample is not None
        row_filter = self._sample.row_filter
        labeled_count = len(row_filter.select_rows(self._find_labeled_rows()))
        return (self._sample.ranking.total_count - labeled_count) / row_filter.sampling_rate

    def load_open_items(self, status: AcceptanceStatus) -> IntArray:
        max_count = MIN_RANKED_ROWS
        previous = self._get_open_ranking(status)
        if previous is not None:
            items = self._find_unlabeled_items(previous)
            if len(items):
                return items
            max_count = _RANKING_GROWTH * len(previous.positions)

        threshold = self._get_open_threshold(status)
        row_filter = RowFilter(self._find_labeled_rows(), min_error_probability=threshold)
        predictor = NullPredictor() if self.test is None else self._get_test_predictor()
        ranking = self._tasks.find_least_confident(predictor, row_filter, max_count)

        self._load_rows(ranking.positions)
        self._open_rows = _OpenRows(threshold, ranking)
        return self._find_unlabeled_items(ranking)

    def predict_rows(self, status: AcceptanceStatus) -> ResultColumns:
        if self.test is None:
            predictor = self._train_predictor(_find_training_rows(self.loaded.loop.state))
        else:
            predictor = self._get_test_predictor()
        labeled_indices = self._find_labeled_rows()
        return self._tasks.build_lazy_columns(predictor, self.loaded.labels, labeled_indices)

    # The state of the test

    def _reset_test(self, checkpoint: PartitionedCheckpoint) -> None:
        self.test = AcceptanceTest(checkpoint.parameters)
        self._checkpoint = checkpoint
        self._test_predictor = None
        self._sample = None
        self._open_rows = None

    def _index_sample(self) -> None:
        """Express the sampled rows and their predictions in terms of the loaded items."""
        if self.test is None or self._sample is None or self._sample.predictions is None:
            return

        predictions = self._sample.predictions
        items = self.loaded.labels.get_items(self._sample.ranking.positions)
        class_codes = self._get_test_predictor().get_class_codes(self.loaded.labels)
        self.test = AcceptanceTest(
            self.test.parameters,
            items,
            class_codes[predictions.class_indices],
            sampled_indices=np.arange(len(items)),
        )
        # The calibrator compares the cached predictions with the labels that are queried.
        self.loaded.predictions.set_predictions(items, predictions, class_codes)

    def _get_open_threshold(self, status: AcceptanceStatus) -> float:
        """Return the lowest error probability of an open row, for a test that is not running."""
        if status.phase is not Phase.STOPPED:
            return 0.0
        assert self._sample is not None
        return _THRESHOLD_FACTOR * float(self._sample.ranking.keys[len(status.accepted_items)])

    def _get_open_ranking(self, status: AcceptanceStatus) -> TopK | None:
        """Return the last ranking of the open rows, unless it was made for another threshold."""
        open_rows = self._open_rows
        if open_rows is None or open_rows.min_error_probability != self._get_open_threshold(status):
            return None
        return open_rows.ranking

    # Predictors

    def _get_test_predictor(self) -> RowPredictor:
        """Return the predictor of the test, which is trained on first use."""
        assert self._checkpoint is not None
        if self._test_predictor is None:
            self._test_predictor = self._train_predictor(self._checkpoint.training_rows)
        return self._test_predictor

    def _train_predictor(self, training_rows: TrainingRows) -> RowPredictor:
        """Train a new model on ``training_rows`` alone, so that a later call can reproduce it."""
        records = _select_records(self.loaded, training_rows)
        if all(record.label is None for record in records):
            return NullPredictor()

        sample = _get_working_set(self.loaded.loop).without_extra_rows()
        working_set = sample.with_extra_rows(np.array([record.index for record in records]))
        rows = self._inputs.X[working_set.pool_indices]
        with replay_records(self._classifier, rows, working_set, records) as loop:
            loaded = self._create_loaded_items(loop, self._config._replace(max_training_count=inf))
            return self._build_predictor(loaded)

    def _build_predictor(self, loaded: LoadedItems) -> PartitionPredictor:
        trainer = loaded.trainer
        trainer.refit_if_due(loaded.predictions.error_probabilities)
        compute_views = trainer.build_view_function()
        assert compute_views is not None
        return PartitionPredictor(
            trainer.build_predictor(),
            get_input_adapter(self._classifier).validate_and_transform,
            compute_views,
            [loaded.labels.classes[code] for code in trainer.class_codes],
            None if trainer.draft is None else trainer.draft.encoding,
            trainer.draft_class_indices,
        )

    # The working set

    def _load_rows(self, pool_indices: IntArray) -> None:
        """Continue in a query loop whose working set also includes ``pool_indices``."""
        self.loaded.loop.close()
        self._inputs.set_required_positions(pool_indices)
        loop = start_pool_labeling(self._classifier, self._inputs, self._config.budget, reset=False)
        self.loaded = self._create_loaded_items(loop, self._config)
        self._index_sample()

    def _create_loaded_items(self, loop: QueryLoop, config: PoolLabelingConfig) -> LoadedItems:
        draft = self._drafts.parse_rows(_get_working_set(loop).pool_indices)
        return LoadedItems(loop, config, draft)

    def _find_labeled_rows(self) -> IntArray:
        """Return the sorted pool indices of the rows with a trusted label or an abstention."""
        labels = self.loaded.labels
        is_labeled = labels.codes[labels.row_items] != UNLABELED
        return np.sort(_get_working_set(self.loaded.loop).pool_indices[is_labeled])

    def _find_unlabeled_items(self, ranking: TopK) -> IntArray:
        """Return the unlabeled items of a ranking whose rows are loaded, in its order."""
        items = self.loaded.labels.get_items(ranking.positions)
        return items[self.loaded.labels.codes[items] == UNLABELED]


def _get_working_set(loop: QueryLoop) -> WorkingSet:
    return cast(PartitionedPoolSource, loop.data_source).working_set


def _find_training_rows(state: LearnerState) -> TrainingRows:
    """Return the rows of the training records, up to the limit that also applies in memory."""
    records = [record for record in state.log if record.purpose == QueryPurpose.LEARN]
    records = records[: LATE_TRAINING_FACTOR * MAX_TRAINING_LABELS]

    weak_labeler_ids = state.model.weak_labeler_ids
    pool_indices = np.array([record.index for record in records], dtype=int)
    is_weak = np.array([record.labeler in weak_labeler_ids for record in records], dtype=bool)
    return TrainingRows(np.unique(pool_indices[~is_weak]), np.unique(pool_indices[is_weak]))


def _select_records(loaded: LoadedItems, training_rows: TrainingRows) -> list[QueryRecord]:
    """Return the records of ``training_rows``, in an order that is independent of the log's."""
    log = loaded.loop.log
    logged_items = loaded.labels.get_items([record.index for record in log])
    record_by_index = {}
    record_by_item = {}
    for item, record in zip(logged_items.tolist(), log, strict=True):
        is_trusted = record.labeler not in loaded.loop.model.weak_labeler_ids
        record_by_index[record.index, is_trusted] = record
        record_by_item[item, is_trusted] = record

    keys = [(index, True) for index in training_rows.trusted_indices.tolist()]
    keys += [(index, False) for index in training_rows.weak_indices.tolist()]
    keys.sort()
    items = loaded.labels.get_items([index for index, _ in keys])

    records = []
    for item, (index, is_trusted) in zip(items.tolist(), keys, strict=True):
        if (index, is_trusted) in record_by_index:
            records.append(record_by_index[index, is_trusted])
        elif (item, is_trusted) in record_by_item:
            # A resumed job may have logged the label under a duplicate of the row.
            records.append(record_by_item[item, is_trusted]._replace(index=index))
    return records
