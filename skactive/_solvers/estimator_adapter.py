"""Fitting and scoring of a classifier that the user supplies."""

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from skactive._typing import FloatArray, IntArray, TableLike


def get_weight_parameter(estimator: BaseEstimator) -> str | None:
    """Return the parameter of ``estimator.fit`` for sample weights, or None if it has none."""
    if isinstance(estimator, Pipeline):
        step_name, final_estimator = estimator.steps[-1]
        parameter = get_weight_parameter(final_estimator)
        return None if parameter is None else f"{step_name}__{parameter}"
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def fit_clone(
    estimator: BaseEstimator, X: TableLike, codes: IntArray, weights: FloatArray
) -> BaseEstimator:
    """Fit a clone of ``estimator``, with ``weights`` if they vary and ``fit`` accepts them."""
    weight_parameter = get_weight_parameter(estimator) if np.ptp(weights) else None
    if weight_parameter is None:
        return clone(estimator).fit(X, codes)

    # Metadata routing rejects a parameter that is prefixed with the name of a pipeline step.
    with config_context(enable_metadata_routing=False):
        return clone(estimator).fit(X, codes, **{weight_parameter: weights})


def compute_class_scores(estimator: BaseEstimator, X: TableLike) -> FloatArray:
    """Return scores of shape (n_samples, len(estimator.classes_)).

    They are probabilities if available, else decision values, else one-hot predictions.
    """
    if hasattr(estimator, "predict_proba"):
        return np.asarray(estimator.predict_proba(X))
    if hasattr(estimator, "decision_function"):
        scores = np.asarray(estimator.decision_function(X))
        return np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
    predictions = np.asarray(estimator.predict(X))
    return (predictions[:, None] == estimator.classes_).astype(float)
