"""Scorers for model selection with an `Oracle` instead of labels."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real

import numpy as np
from sklearn import metrics
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import check_scalar

from skactive._data.containers import EMPTY_INDICES
from skactive._estimators.base import BaseActiveLearner
from skactive._estimators.inputs import LabelInput
from skactive._estimators.internals import get_train_and_holdout_indices
from skactive._estimators.scoring import SCORING_LABEL_COUNT, build_scoring_sample
from skactive._typing import IntArray, TableLike
from skactive.oracle._source_factory import abort_search_on_error
from skactive.oracle._sources import LabelSource


def make_scorer(
    metric: str | Callable[..., float] = "accuracy",
    *,
    n_labels: int = SCORING_LABEL_COUNT,
    price: float = 0.0,
    **kwargs: object,
) -> Callable[..., float]:
    """Create a scorer that queries one small sample per fold, which all candidates share.

    Parameters
    ----------
    metric : str, scorer or metric function, default="accuracy"
        A scikit-learn scorer or its name, or a function such as ``f1_score``. A function whose
        name ends in ``_loss`` or ``_error`` is negated, so that greater is better.
    n_labels : int, default=50
        The size of each fold's sample, which excludes the rows that the model was trained on. If
        ``y`` is an array of labels, all rows are scored.
    price : float, default=0.0
        The amount subtracted from the score for each label that the candidate queried. With
        0.0002, one percentage point of accuracy is worth 50 labels.
    **kwargs : dict
        Passed to scikit-learn's ``make_scorer``. Only valid with a metric function.

    Returns
    -------
    scorer : callable
        A function ``scorer(estimator, X, y)`` to pass as ``scoring`` to a search or to
        cross-validation.
    """
    check_scalar(n_labels, "n_labels", Integral, min_val=1)
    check_scalar(price, "price", Real, min_val=0)

    if isinstance(metric, str) or "estimator" in inspect.signature(metric).parameters:
        if kwargs:
            raise TypeError(
                f"{', '.join(kwargs)} can only be passed with a metric function, such as f1_score; "
                f"got metric={metric!r}."
            )
        return _OracleScorer(metrics.get_scorer(metric), n_labels, price)

    is_loss = getattr(metric, "__name__", "").endswith(("_loss", "_error"))
    kwargs.setdefault("greater_is_better", not is_loss)
    return _OracleScorer(metrics.make_scorer(metric, **kwargs), n_labels, price)


@dataclass(frozen=True)
class _OracleScorer:
    """A scikit-learn scorer, applied to a sample that an Oracle labels."""

    scorer: Callable[..., float]
    n_labels: int
    price: float

    def __call__(
        self,
        estimator: BaseEstimator,
        X: TableLike,
        y: LabelInput,
        sample_weight: TableLike | None = None,
    ) -> float:
        with abort_search_on_error(y):
            split_rows = partial(_split_rows, estimator)
            sample = build_scoring_sample(X, y, sample_weight, self.n_labels, split_rows)

            # A custom scorer need not accept sample_weight.
            if sample.sample_weight is None:
                score = self.scorer(estimator, sample.X, sample.y)
            else:
                score = self.scorer(
                    estimator, sample.X, sample.y, sample_weight=sample.sample_weight
                )

            if np.isnan(score):
                raise ValueError(
                    f"{self.scorer} is NaN on the scoring sample, which may lack a class. "
                    f"Increase n_labels, which is {self.n_labels}."
                )
            if self.price:
                score = score - self.price * _count_queries(estimator)
            return float(score)


def _split_rows(
    estimator: BaseEstimator, X: TableLike, source: LabelSource
) -> tuple[IntArray, IntArray]:
    """Return the training and holdout positions of the active learner within ``estimator``."""
    if isinstance(estimator, Pipeline):
        if len(estimator) > 1:
            X = estimator[:-1].transform(X)
        return _split_rows(estimator[-1], X, source)
    if isinstance(estimator, FrozenEstimator):
        return _split_rows(estimator.estimator, X, source)
    if isinstance(estimator, BaseActiveLearner):
        return get_train_and_holdout_indices(estimator, X, source)
    if hasattr(estimator, "best_estimator_"):
        return _split_rows(estimator.best_estimator_, X, source)
    return EMPTY_INDICES, EMPTY_INDICES


def _count_queries(estimator: BaseEstimator) -> int:
    """Return ``n_queries_`` of the active learner within ``estimator``."""
    if isinstance(estimator, Pipeline):
        return _count_queries(estimator[-1])
    if hasattr(estimator, "best_estimator_"):
        return _count_queries(estimator.best_estimator_)
    return estimator.n_queries_
