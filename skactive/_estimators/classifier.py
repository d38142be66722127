"""The part of the estimator API that is specific to classification."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from skactive._data.containers import is_dask
from skactive._data.partitioned import PartitionedRows
from skactive._estimators import validation
from skactive._estimators.base import BaseActiveLearner
from skactive._estimators.inputs import LabelInput, RawInputs
from skactive._estimators.inspection import compute_feature_importances
from skactive._estimators.prediction import OutputFunction
from skactive._estimators.scoring import (
    SCORING_LABEL_COUNT,
    build_scoring_sample,
    compute_partitioned_accuracy,
)
from skactive._models.predictor import Predictor
from skactive._typing import FloatArray, Label, TableLike
from skactive.oracle._source_factory import abort_search_on_error, is_labeler
from skactive.oracle._sources import LabelSource


class ActiveClassifier(ClassifierMixin, BaseActiveLearner):
    """Base class of the active learners whose target is one class per row."""

    def predict(self, X: TableLike) -> NDArray[Any]:
        """Predict the class of each row.

        Parameters
        ----------
        X : table, list of texts, array, sparse matrix or Dask collection
            Rows with the same columns as in `fit`.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The predicted classes. For a Dask collection, the result is a lazy Dask array.
        """
        return self._apply_model(X, _predict_labels)

    def predict_proba(self, X: TableLike) -> FloatArray:
        """Estimate the probability of each class for each row.

        Parameters
        ----------
        X : table, list of texts, array, sparse matrix or Dask collection
            Rows with the same columns as in `fit`.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            The columns are in the order of `classes_`. For a Dask collection, the result is a lazy
            Dask array.
        """
        return self._apply_model(X, _predict_probabilities)

    def decision_function(self, X: TableLike) -> FloatArray:
        """Compute the score of each class for each row.

        Parameters
        ----------
        X : table, list of texts, array, sparse matrix or Dask collection
            Rows with the same columns as in `fit`.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_classes) or (n_samples,)
            With two classes there is one score per row, which is positive for ``classes_[1]``.
            For a Dask collection, the result is a lazy Dask array.
        """
        return self._apply_model(X, _compute_decision_scores)

    def score(self, X: TableLike, y: LabelInput, sample_weight: TableLike | None = None) -> float:
        """Compute the accuracy on labeled rows, or on a sample that an Oracle labels.

        Parameters
        ----------
        X : table, list of texts, array, sparse matrix or Dask collection
            Rows with the same columns as in `fit`.
        y : array of shape (n_samples,) or Oracle
            The true labels. An Oracle is queried for 50 rows that the model was not trained on.
        sample_weight : array of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        accuracy : float
            The weighted fraction of correct predictions.
        """
        with abort_search_on_error(y):
            labels: LabelInput | None = y
            if is_dask(X):
                if not is_labeler(y):
                    rows = PartitionedRows.from_collection(X)
                    predict = self._create_predictor(X, _predict_labels)
                    return compute_partitioned_accuracy(rows, y, sample_weight, predict)

                X, labels, sample_weight = RawInputs(X, y).sample_for_scoring(
                    sample_weight, self._get_state().working_set, self.random_state
                )

            sample = build_scoring_sample(
                X, labels, sample_weight, SCORING_LABEL_COUNT, self._get_train_and_holdout_indices
            )
            predictions = self.predict(sample.X)
            return float(accuracy_score(sample.y, predictions, sample_weight=sample.sample_weight))

    def coef_names(self, X: TableLike) -> list[str]:
        """Return the name of each column of `coef_`.

        Parameters
        ----------
        X : table, list of texts, array or sparse matrix
            Rows with the same columns as in `fit`. The model stores no text, so the names of
            categories are looked up in these rows.

        Returns
        -------
        names : list of str
            One name per column of `coef_`.

        Raises
        ------
        AttributeError
            If the model is not linear.
        """
        model = self._get_trained_model()
        # This raises the same error as coef_ for a model without coefficients.
        model.compute_hyperplanes()
        _, vectorizer = model.get_sample_and_vectorizer()
        return vectorizer.get_feature_names(self._input_adapter.encode(X))

    @property
    def classes_(self) -> NDArray[Any]:
        """The observed and declared classes, sorted."""
        return self._get_state().model.class_labels

    @property
    def feature_importances_(self) -> FloatArray:
        """The importance of each column for the predictions, in the order of `column_kinds_`.

        The values are the importances of extra trees that are fitted to the model's probabilities
        on unlabeled rows. They sum to 1, or to 0 if the predictions depend on no column.
        """
        return compute_feature_importances(self._get_trained_model())

    @property
    def coef_(self) -> FloatArray:
        """The weights of the model for ``hypotheses="linear"``.

        There is one row per class, or one row for two classes, and one column per entry of
        `coef_names`.
        """
        model = self._get_trained_model()
        weights, _ = model.compute_hyperplanes()
        return _to_decision_rows(weights, len(model.class_labels))

    @property
    def intercept_(self) -> FloatArray:
        """The intercept of each row of `coef_`, for ``hypotheses="linear"``."""
        model = self._get_trained_model()
        _, intercepts = model.compute_hyperplanes()
        return _to_decision_rows(intercepts, len(model.class_labels))

    def _configure_target(
        self, sources: Sequence[LabelSource], classes: Sequence[Label] | None
    ) -> None:
        declarations = [classes, *(source.classes for source in sources)]
        declared_classes = validation.resolve_declared_classes(declarations)
        if declared_classes is not None:
            validation.check_weighted_classes(self.class_weight, declared_classes)
            self._state.set_classes(declared_classes)
            return

        earlier_classes = self._state.labelers.normalizer.classes
        if earlier_classes is not None:
            validation.check_weighted_classes(self.class_weight, earlier_classes)

    def _check_observed_labels(self) -> None:
        validation.warn_if_unused_class_weights(self.class_weight, self.classes_, stacklevel=3)

    def _apply_model(self, X: TableLike, compute_output: OutputFunction) -> NDArray[Any]:
        predict = self._create_predictor(X, compute_output)
        if not is_dask(X):
            return predict(X)

        empty_output = _create_empty_output(compute_output, self.classes_)
        return PartitionedRows.from_collection(X).map_to_dask_array(predict, empty_output)


def _predict_labels(model: Predictor, rows: TableLike) -> NDArray[Any]:
    return model.predict(rows)


def _predict_probabilities(model: Predictor, rows: TableLike) -> FloatArray:
    return model.predict_proba(rows)


def _compute_decision_scores(model: Predictor, rows: TableLike) -> FloatArray:
    scores = model.compute_scores(rows)
    if scores.shape[1] == 2:
        return (scores[:, 1] - scores[:, 0]) / 2
    return scores


def _create_empty_output(compute_output: OutputFunction, classes: NDArray[Any]) -> NDArray[Any]:
    """Return the output for zero rows, from which Dask infers the dtype and the shape."""
    if compute_output is _predict_labels:
        return classes[:0]
    if compute_output is _compute_decision_scores and len(classes) == 2:
        return np.zeros(0)
    return np.zeros((0, len(classes)))


def _to_decision_rows(values: FloatArray, n_classes: int) -> FloatArray:
    """Combine per-class rows of ``values`` in the same way as `_compute_decision_scores`."""
    if n_classes == 2:
        return (values[1:] - values[:1]) / 2
    return values[:n_classes]
