"""Fitting of an `ItemPredictor`, and the schedule of its refits."""

from collections.abc import Callable
from functools import partial

import numpy as np

from skactive._data.containers import EMPTY_INDICES
from skactive._engine.loop import QueryLoop
from skactive._features.view_set import ViewSet
from skactive._label_pool.config import LATE_TRAINING_FACTOR
from skactive._label_pool.draft_reliability import (
    NO_DRAFT,
    UNKNOWN_CLASS,
    DraftBatch,
    DraftFeatures,
    DraftReliabilityModel,
)
from skactive._label_pool.drafts import DraftLabels
from skactive._label_pool.item_features import ItemFeatures, ViewFunction
from skactive._label_pool.item_labels import UNLABELED, ItemLabels
from skactive._label_pool.item_predictor import HeldOutProbabilities, ItemPredictor
from skactive._label_pool.objectives import LabelingObjective
from skactive._label_pool.relevance_ranker import RelevanceRanker
from skactive._typing import FloatArray, IntArray, Label
from skactive._utils.threads import limit_blas_threads

# The constants of this module are heuristics.

# The factor by which the labels grow between refits: up to _EARLY_LABEL_COUNT labels, after that,
# and after max_training_count labels.
_EARLY_REFIT_GROWTH = 1.06
_REFIT_GROWTH = 1.2
_LATE_REFIT_GROWTH = 2
_EARLY_LABEL_COUNT = 300

# The maximum number of labels to which the reliability of drafts is fitted.
_MAX_RELIABILITY_LABELS = 2000

# The maximum numbers of positives or negatives, and of pseudo-negatives, that train the ranker.
_MAX_RANKER_LABELS_PER_CLASS = 500
_MAX_PSEUDO_NEGATIVES = 300
# An item that is positive with at least this probability is not used as a pseudo-negative.
_PSEUDO_NEGATIVE_THRESHOLD = 0.2


class PredictorTrainer:
    """The fitted parts of an `ItemPredictor` for the rows of one query loop.

    Attributes
    ----------
    features : ItemFeatures
        The features of the items.
    draft : DraftLabels or None
        The drafts of the loaded rows.
    class_codes : ndarray of shape (n_classes,)
        The code of each of the model's classes.
    draft_class_indices : ndarray of shape (n_names + 1,)
        The class index of each distinct draft. The last entry is that of a missing draft.
    fitted_label_count : int
        The number of training labels at the last refit.
    """

    def __init__(
        self,
        loop: QueryLoop,
        labels: ItemLabels,
        objective: LabelingObjective,
        draft: DraftLabels | None,
        max_training_count: float,
    ) -> None:
        self._loop = loop
        self._model = loop.model
        self._labels = labels
        self._objective = objective
        self._max_training_count = max_training_count

        self.features = ItemFeatures(loop, labels)
        self.draft = draft
        self.class_codes: IntArray = EMPTY_INDICES
        self.draft_class_indices: IntArray = EMPTY_INDICES
        self.fitted_label_count = 0

        self._predict_proba: Callable[[ViewSet], FloatArray] | None = None
        self._held_out = HeldOutProbabilities(EMPTY_INDICES, np.zeros((0, 0)))
        self._ranker: RelevanceRanker | None = None

        # The order of the reliability models is that of `get_drafts`.
        kernel_priors = [] if self._model.views is None else self._model.views.priors
        self._reliability_models: list[DraftReliabilityModel] = []
        if draft is not None:
            self._reliability_models.append(DraftReliabilityModel(kernel_priors))
        if loop.router.weak_indices:
            self._reliability_models.append(DraftReliabilityModel(kernel_priors))
        self._reliability_label_count = 0

    @property
    def is_fitted(self) -> bool:
        """Whether `build_predictor` can be called."""
        return self._predict_proba is not None

    def can_improve(self) -> bool:
        """Return whether more labels would soon improve the predictor."""
        if self._loop.log.training_count < self._max_training_count:
            return True
        has_drafts = bool(self._reliability_models)
        return has_drafts and self._labels.count_labeled_items() < _MAX_RELIABILITY_LABELS

    def ignores_draft(self) -> bool:
        """Return whether there are drafts, but none names a class of the model."""
        if self.draft is None or not self._model.can_predict:
            return False

        classes = self._model.class_labels.tolist()
        return not any(self._match_class(name) in classes for name in self.draft.encoding.names)

    def refit_if_due(self, error_probabilities: FloatArray) -> bool:
        """Refit the parts whose labels have grown enough, and return whether there were any.

        The latest ``error_probabilities`` of all items determine the pseudo-negatives.
        """
        if not self._model.can_predict:
            return False

        if self._is_model_refit_due():
            self._refit_model()
            self._fit_ranker(error_probabilities)
        elif not self._is_reliability_refit_due():
            return False

        self._fit_reliability_models()
        return True

    def build_predictor(self) -> ItemPredictor:
        """Return the predictor of the last refit."""
        assert self._predict_proba is not None

        unseen_class_probability = 0.0
        if not self._model.target.has_distinct_labels:
            # Laplace's rule of succession.
            unseen_class_probability = 1 / (self._labels.count_labeled_items() + 2)

        return ItemPredictor(
            self._objective,
            self._predict_proba,
            self._held_out,
            self.class_codes == self._objective.get_positive_code(self._labels),
            self._ranker,
            self._reliability_models,
            unseen_class_probability,
        )

    def build_view_function(self) -> ViewFunction | None:
        """Return a function that computes only the views that the predictor reads.

        The result is None for a model that reads the raw rows.
        """
        transformer = self._model.views
        if transformer is None:
            return None

        kernel = self._model.kernel
        if kernel is None or self._reliability_models:
            return transformer.transform
        return partial(transformer.transform, components=kernel.components)

    def get_drafts(self, items: IntArray) -> list[DraftBatch]:
        """Return the user's drafts and the weak labels of ``items``, as far as they are used."""
        batches = []
        if self.draft is not None:
            positions = self._labels.positions[items]
            class_indices = self.draft_class_indices[self.draft.name_indices[positions]]
            batches.append(DraftBatch(class_indices, self.draft.confidence[positions]))
        if self._loop.router.weak_indices:
            class_indices = self._to_class_indices(self._labels.weak_codes[items])
            batches.append(DraftBatch(class_indices, np.zeros(len(items))))
        return batches

    def _is_model_refit_due(self) -> bool:
        if len(self._model.class_labels) != len(self.class_codes):
            return True

        label_count = self._loop.log.training_count
        if label_count > LATE_TRAINING_FACTOR * self._max_training_count:
            return False
        if label_count > self._max_training_count:
            return label_count >= _LATE_REFIT_GROWTH * self.fitted_label_count
        if label_count > _EARLY_LABEL_COUNT:
            return label_count >= _REFIT_GROWTH * self.fitted_label_count
        return label_count >= _EARLY_REFIT_GROWTH * self.fitted_label_count

    def _is_reliability_refit_due(self) -> bool:
        if not self._reliability_models:
            return False
        min_count = _REFIT_GROWTH * self._reliability_label_count
        return min_count < self._labels.count_labeled_items() <= _MAX_RELIABILITY_LABELS

    def _refit_model(self) -> None:
        self._predict_proba = self._model.get_probability_function()
        self.fitted_label_count = self._loop.log.training_count
        self.class_codes = self._labels.encode_labels(self._model.class_labels.tolist())

        if self.draft is not None:
            class_indices = [self._find_class_index(name) for name in self.draft.encoding.names]
            self.draft_class_indices = np.array([*class_indices, NO_DRAFT])

        # Labeled items are predicted only to fit the reliability, or to represent unloaded rows.
        if self._reliability_models or self._labels.unloaded_row_count:
            pool_indices, probabilities = self._model.get_out_of_sample_probabilities()
            items = self._labels.get_items(pool_indices)
            order = np.argsort(items)
            self._held_out = HeldOutProbabilities(items[order], probabilities[order])

        self.features.cache_small_pool()

    @limit_blas_threads()
    def _fit_ranker(self, error_probabilities: FloatArray) -> None:
        kernel = self._model.kernel
        positive_code = self._objective.get_positive_code(self._labels)
        if kernel is None or len(self.class_codes) < 2 or positive_code not in self.class_codes:
            return

        codes = self._labels.codes
        is_positive = codes == positive_code
        is_negative = (codes >= 0) & ~is_positive
        is_unlikely = (codes == UNLABELED) & (error_probabilities < _PSEUDO_NEGATIVE_THRESHOLD)

        positives = np.flatnonzero(is_positive)[:_MAX_RANKER_LABELS_PER_CLASS]
        negatives = np.flatnonzero(is_negative)[:_MAX_RANKER_LABELS_PER_CLASS]
        pseudo_negatives = np.flatnonzero(is_unlikely)[:_MAX_PSEUDO_NEGATIVES]
        items = np.sort(np.concatenate([positives, negatives, pseudo_negatives]))
        if 0 < len(positives) < len(items):
            rows = self.features.compute_views(items)
            self._ranker = RelevanceRanker(kernel, items, rows, is_positive[items])

    @limit_blas_threads()
    def _fit_reliability_models(self) -> None:
        self._reliability_label_count = self._labels.count_labeled_items()
        if not self._reliability_models:
            return

        has_known_class = np.isin(self._labels.codes, self.class_codes)
        items = np.flatnonzero(has_known_class)[:_MAX_RELIABILITY_LABELS]
        true_indices = self._to_class_indices(self._labels.codes[items])
        if len(items):
            rows = self.features.compute_views(items)
            probabilities = self.build_predictor().predict_out_of_sample(items, rows)
        else:
            rows = ViewSet({})
            probabilities = np.zeros((0, len(self.class_codes)))

        for model, drafts in zip(self._reliability_models, self.get_drafts(items), strict=True):
            features = DraftFeatures(ViewSet(rows.matrices), drafts, probabilities)
            model.fit(features, true_indices)
            probabilities = model.adjust_probabilities(features)

    def _to_class_indices(self, codes: IntArray) -> IntArray:
        """Convert label codes to the class indices of a `DraftBatch`."""
        index_by_code = np.full(len(self._labels.classes), UNKNOWN_CLASS)
        index_by_code[self.class_codes] = np.arange(len(self.class_codes))
        return np.where(codes < 0, NO_DRAFT, index_by_code[np.maximum(codes, 0)])

    def _find_class_index(self, draft_name: Label) -> int:
        label = self._match_class(draft_name)
        if label is not None:
            return int(self._to_class_indices(self._labels.encode_labels([label]))[0])

        has_declared_classes = self._loop.state.labelers.normalizer.classes is not None
        return NO_DRAFT if has_declared_classes else UNKNOWN_CLASS

    def _match_class(self, draft_name: Label) -> Label | None:
        """Return the class that a draft names, or None if there is none or more than one."""
        normalizer = self._loop.state.labelers.normalizer
        if draft_name in normalizer.seen_labels:
            return draft_name
        matches = normalizer.find_matches(draft_name)
        return matches[0] if len(matches) == 1 else None
