"""The latest prediction and error probability of each loaded item."""

from functools import partial

import numpy as np

from skactive._features.view_set import ViewSet
from skactive._label_pool.item_features import SMALL_POOL_ITEMS
from skactive._label_pool.item_labels import NO_PREDICTION, ItemLabels
from skactive._label_pool.item_predictor import ItemPredictions, ItemPredictor
from skactive._label_pool.predictor_trainer import PredictorTrainer
from skactive._typing import IntArray

# Heuristic: a large pool is predicted in full whenever the labels have grown by this factor.
_FULL_PREDICTION_GROWTH = 4


class PredictionCache:
    """Predictions that are computed on demand, and kept until they are recomputed.

    Attributes
    ----------
    codes : ndarray of shape (item_count,)
        The code of the predicted class, or `NO_PREDICTION`.
    error_probabilities : ndarray of shape (item_count,)
        The uncalibrated probability of a violation, or 0 without a prediction.
    confidence : ndarray of shape (item_count,)
        The probability of the predicted class, or 0 without a prediction.
    """

    def __init__(self, labels: ItemLabels, trainer: PredictorTrainer) -> None:
        self._labels = labels
        self._trainer = trainer

        self.codes = np.full(labels.item_count, NO_PREDICTION, dtype=np.int32)
        self.error_probabilities = np.zeros(labels.item_count)
        self.confidence = np.zeros(labels.item_count)

        # A fit is identified by its `fitted_label_count`.
        self._fit_by_item = np.full(labels.item_count, -1, dtype=np.int32)
        self._last_full_fit = 0

    def refit_and_predict(self) -> None:
        """Refit the predictor if that is due, and predict the items on which planning depends.

        These are a random sample of the unlabeled items, and the least confident ones.
        """
        if not self._trainer.refit_if_due(self.error_probabilities):
            return

        unlabeled_items = self._labels.find_unlabeled_items()
        items = unlabeled_items[:SMALL_POOL_ITEMS]
        if self._last_full_fit:
            order = np.argsort(-self.error_probabilities[unlabeled_items])
            items = np.union1d(items, unlabeled_items[order[:SMALL_POOL_ITEMS]])
        self.predict_items(items)

    def predict_missing(self, items: IntArray) -> None:
        """Predict those of ``items`` without a prediction, or all if the model has changed much."""
        fit = self._trainer.fitted_label_count
        is_large_pool = self._labels.item_count > SMALL_POOL_ITEMS
        if is_large_pool and fit > _FULL_PREDICTION_GROWTH * self._last_full_fit:
            self._last_full_fit = fit
            self.predict_items(items)
        self.predict_items(items[self.codes[items] == NO_PREDICTION])

    def predict_outdated(self, items: IntArray) -> None:
        """Predict those of ``items`` that have not been predicted since the last refit."""
        self.predict_items(items[self._fit_by_item[items] != self._trainer.fitted_label_count])

    def predict_items(self, items: IntArray) -> None:
        """Predict all of ``items``, unless the predictor has not been fitted."""
        trainer = self._trainer
        if trainer.is_fitted:
            self._fit_by_item[items] = trainer.fitted_label_count
            predict_batch = partial(self._predict_batch, trainer.build_predictor())
            trainer.features.map_batches(predict_batch, items, trainer.build_view_function())

    def set_predictions(
        self, items: IntArray, predictions: ItemPredictions, class_codes: IntArray
    ) -> None:
        """Store the predictions of a model whose classes have the codes ``class_codes``."""
        self.codes[items] = class_codes[predictions.class_indices]
        self.error_probabilities[items] = predictions.error_probabilities
        self.confidence[items] = predictions.confidence

    def sort_by_expected_violations(self, items: IntArray) -> IntArray:
        """Return ``items`` in ascending order of the violations that a label would remove."""
        expected_counts = self.error_probabilities[items] * self._labels.duplicate_counts[items]
        return items[np.argsort(expected_counts, kind="stable")]

    def _predict_batch(self, predictor: ItemPredictor, items: IntArray, rows: ViewSet) -> None:
        predictions = predictor.predict_items(items, rows, self._trainer.get_drafts(items))
        self.set_predictions(items, predictions, self._trainer.class_codes)
