"""Ranking of rows by their probability of belonging to the positive class.

The labeled rows were selected for resembling that class, so a model of those rows alone is
uninformed about the rest of the pool. Random unlabeled rows serve as pseudo-negatives (Cormack and
Grossman 2015), and strong regularization keeps the ranking smooth.
"""

import numpy as np
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from skactive._features.kernel import Kernel
from skactive._features.view_set import ViewSet
from skactive._solvers.kernel_ridge import LowRankKernelRidge
from skactive._targets.classification import BINARY_TARGET
from skactive._typing import BoolArray, FloatArray, IntArray

# Heuristic sample weights. Small weights amount to strong regularization.
_POSITIVE_WEIGHT = 0.1
_NEGATIVE_WEIGHT = 0.01
# Heuristic: the ranker's weight in the log odds. The rest is the model's, whose trees capture
# detail that a kernel smooths over.
_RANKER_WEIGHT = 0.7
# The leave-one-out score of a single positive is the lowest of all, which must not invert the
# ranking. In log odds per standard deviation of the scores.
_MIN_SLOPE = 1.0
# Keeps logits and quotients finite.
_EPSILON = 1e-6


class RelevanceRanker:
    """A kernel ridge model of the positive class, calibrated on its leave-one-out scores.

    Parameters
    ----------
    kernel : Kernel
        The kernel of the main model.
    items : ndarray of shape (n_samples,)
        The training items, in ascending order.
    rows : ViewSet
        The features of ``items``.
    is_positive : ndarray of shape (n_samples,)
        The mask of the positives. It is False for pseudo-negatives.
    """

    def __init__(
        self, kernel: Kernel, items: IntArray, rows: ViewSet, is_positive: BoolArray
    ) -> None:
        targets = BINARY_TARGET.build_target_matrix(is_positive.astype(int))
        weights = np.where(is_positive, _POSITIVE_WEIGHT, _NEGATIVE_WEIGHT)
        self._training_items = items
        self._ridge = LowRankKernelRidge(kernel, rows, targets, weights, hinge_steps=0)

        self._held_out_scores = self._ridge.held_out_scores[:, 1]
        self._score_scale = self._held_out_scores.std() + _EPSILON
        scaled_scores = self._held_out_scores[:, None] / self._score_scale
        calibration = LogisticRegression().fit(scaled_scores, is_positive)
        self._slope = max(calibration.coef_.item(), _MIN_SLOPE)
        self._intercept = calibration.intercept_.item()

    def adjust_probabilities(
        self, items: IntArray, rows: ViewSet, probabilities: FloatArray, positive_index: int
    ) -> FloatArray:
        """Blend the ranker into the column ``positive_index``, and rescale the other columns.

        ``probabilities`` and the result have the shape (n_samples, n_classes).
        """
        scores = self._ridge.predict(rows)[:, 1]
        is_training_item = np.isin(items, self._training_items)
        training_indices = self._training_items.searchsorted(items[is_training_item])
        scores[is_training_item] = self._held_out_scores[training_indices]
        ranker_logits = self._slope * scores / self._score_scale + self._intercept

        original = np.clip(probabilities[:, positive_index], _EPSILON, 1 - _EPSILON)
        blended = expit(_RANKER_WEIGHT * ranker_logits + (1 - _RANKER_WEIGHT) * logit(original))

        adjusted = probabilities * ((1 - blended) / (1 - original))[:, None]
        adjusted[:, positive_index] = blended
        return adjusted
