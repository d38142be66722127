"""Prediction of classes and error probabilities from the model, the ranker and the drafts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skactive._features.view_set import ViewSet
from skactive._label_pool.draft_reliability import DraftBatch, DraftFeatures, DraftReliabilityModel
from skactive._label_pool.objectives import LabelingObjective
from skactive._label_pool.relevance_ranker import RelevanceRanker
from skactive._typing import BoolArray, FloatArray, IntArray

# Keeps the logit of an error probability finite.
_PROBABILITY_EPSILON = 1e-6


class ItemPredictions(NamedTuple):
    """The predictions for some items or rows.

    Attributes
    ----------
    class_indices : ndarray of shape (n_samples,)
        The index of the most probable class among the model's classes.
    error_probabilities : ndarray of shape (n_samples,)
        The uncalibrated probability that the prediction is a violation.
    confidence : ndarray of shape (n_samples,)
        The probability of the predicted class.
    """

    class_indices: IntArray
    error_probabilities: FloatArray
    confidence: FloatArray


class HeldOutProbabilities(NamedTuple):
    """Training items in ascending order, and their out-of-sample class probabilities."""

    items: IntArray
    probabilities: FloatArray


@dataclass(frozen=True)
class ItemPredictor:
    """A fitted predictor. It has no reference to the pool, so it can be sent to workers.

    Attributes
    ----------
    objective : LabelingObjective
        The objective, which defines the error probability.
    predict_proba : callable
        The model's function from features to class probabilities.
    held_out : HeldOutProbabilities
        The probabilities that replace those of ``predict_proba`` for training items.
    is_positive : ndarray of shape (n_classes,)
        The mask of the objective's positive class.
    ranker : RelevanceRanker or None
        The ranker of the positive class.
    reliability_models : sequence of DraftReliabilityModel
        One model for each source of drafts.
    unseen_class_probability : float
        The probability that a row belongs to a class that has not been observed.
    """

    objective: LabelingObjective
    predict_proba: Callable[[ViewSet], FloatArray]
    held_out: HeldOutProbabilities
    is_positive: BoolArray
    ranker: RelevanceRanker | None
    reliability_models: Sequence[DraftReliabilityModel]
    unseen_class_probability: float

    def predict_out_of_sample(self, items: IntArray, rows: ViewSet) -> FloatArray:
        """Return the model's probabilities, using the held-out ones for training items."""
        probabilities = self.predict_proba(rows).astype(float)
        is_training_item = np.isin(items, self.held_out.items)
        if is_training_item.any():
            indices = self.held_out.items.searchsorted(items[is_training_item])
            probabilities[is_training_item] = self.held_out.probabilities[indices]
        return probabilities

    def predict_items(
        self, items: IntArray, rows: ViewSet, drafts: Sequence[DraftBatch]
    ) -> ItemPredictions:
        """Predict ``items``. Reliability models beyond the length of ``drafts`` are skipped."""
        probabilities = self.predict_out_of_sample(items, rows)
        rows = ViewSet(rows.matrices)

        if self.ranker is not None:
            positive_index = int(self.is_positive.argmax())
            probabilities = self.ranker.adjust_probabilities(
                items, rows, probabilities, positive_index
            )
        for model, batch in zip(self.reliability_models, drafts, strict=False):
            probabilities = model.adjust_probabilities(DraftFeatures(rows, batch, probabilities))

        errors = self.objective.compute_error_probabilities(probabilities, self.is_positive)
        # The outcome of a row of an unseen class is the opposite of the expected one.
        errors = errors + (1 - 2 * errors) * self.unseen_class_probability
        return ItemPredictions(
            class_indices=probabilities.argmax(axis=1),
            error_probabilities=np.clip(errors, _PROBABILITY_EPSILON, 1 - _PROBABILITY_EPSILON),
            confidence=probabilities.max(axis=1),
        )
