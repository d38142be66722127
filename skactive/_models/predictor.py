"""The prediction methods of a model, separate from its training state."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from skactive._data.containers import count_rows
from skactive._targets.base import LabelArray, TargetType
from skactive._typing import FloatArray, TableLike
from skactive.version_space import Ellipsoid


class Predictor(Protocol):
    """An object that predicts from preprocessed rows."""

    def compute_scores(self, X: TableLike) -> FloatArray:
        """Return scores of shape (n_samples, n_classes), whose row maxima are the predictions."""

    def predict_proba(self, X: TableLike) -> FloatArray:
        """Return class probabilities of shape (n_samples, n_classes)."""

    def predict(self, X: TableLike) -> LabelArray:
        """Return the predicted labels, of shape (n_samples,)."""


@dataclass(frozen=True)
class KernelPredictor:
    """An immutable `Predictor` for one fit of a kernel model."""

    space: Ellipsoid
    target: TargetType

    def compute_scores(self, X: TableLike) -> FloatArray:
        # With one class, the space has a second column that belongs to no class.
        return self.space.compute_scores(X)[:, : len(self.target.classes)]

    def predict_proba(self, X: TableLike) -> FloatArray:
        if len(self.target.classes) < 2:
            return np.ones((count_rows(X), 1))
        return self.space.predict_proba(X)

    def predict(self, X: TableLike) -> LabelArray:
        return self.target.decode_scores(self.space.compute_decision_scores(X))
