"""Evaluation of the hypotheses of a finite class into one table of margins.

A table has shape (n_samples, n_labels, n_hypotheses). An entry is in [-1, 1] and states how
strongly the hypothesis favors the label for the row. For two classes, it is ``y * f(x)``.
"""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from skactive._data.containers import count_rows, to_indexable
from skactive._targets.base import LabelArray
from skactive._typing import FloatArray, IntArray, Label, Matrix, TableLike

# Each row is evaluated by all active hypotheses, so this bounds the time per row. Heuristic.
MAX_HYPOTHESES = 100_000

# The labels along axis 1 of a table. None if the hypotheses return real-valued scores, whose
# negative and positive sides are then the two classes in sorted order.
TableLabels: TypeAlias = list[Label] | None

_Hypothesis: TypeAlias = BaseEstimator | Callable[[TableLike], ArrayLike]


class _HypothesisOutput(NamedTuple):
    """Margins with one column per entry of ``classes``, or one prediction per row and None."""

    values: LabelArray
    classes: LabelArray | None


class LinearHypotheses:
    """A finite class of homogeneous linear separators.

    Parameters
    ----------
    weights : array-like of shape (n_hypotheses, n_features)
    """

    labels: TableLabels = None

    def __init__(self, weights: object) -> None:
        self.weights: FloatArray = check_array(weights, dtype=float, input_name="hypotheses")

    def __len__(self) -> int:
        return len(self.weights)

    def compute_margins(
        self, X: TableLike, indices: IntArray, soft: bool, labels: TableLabels
    ) -> tuple[FloatArray, TableLabels]:
        """Return the table of the hypotheses at ``indices``, and None for its labels.

        The margins are the clipped scores if ``soft``, else their signs. ``labels`` is unused.
        """
        matrix = cast(Matrix, X)
        if matrix.shape[1] != self.weights.shape[1]:
            raise ValueError(
                f"hypotheses has {self.weights.shape[1]} columns, but X has {matrix.shape[1]}."
            )
        return _build_binary_table(matrix @ self.weights[indices].T, soft), None


class EstimatorHypotheses:
    """A finite class of fitted classifiers or callables.

    Parameters
    ----------
    models : sequence of classifiers or callables
        A callable returns one label per row or, for two classes, one real-valued score per row.

    Attributes
    ----------
    labels : list of labels
        The union of the ``classes_`` of the classifiers.
    """

    def __init__(self, models: Sequence[_Hypothesis]) -> None:
        self.models = list(models)
        labels: list[Label] = []
        for index, model in enumerate(self.models):
            _check_hypothesis(model, index)
            labels.extend(getattr(model, "classes_", []))
        self.labels: TableLabels = list(dict.fromkeys(labels))

    def __len__(self) -> int:
        return len(self.models)

    def compute_margins(
        self, X: TableLike, indices: IntArray, soft: bool, labels: TableLabels
    ) -> tuple[FloatArray, TableLabels]:
        """Return the table of the hypotheses at ``indices``, and its labels.

        The margins are real-valued if ``soft`` and the hypothesis has scores, else -1 or 1. The
        returned labels extend ``labels`` with any new ones, so that earlier tables stay valid.
        """
        X = to_indexable(X)
        outputs = [_evaluate_hypothesis(self.models[index], X, soft) for index in indices]

        # While no label is known, the outputs determine whether the hypotheses return scores.
        if labels is None or (not labels and any(_is_continuous(values) for values, _ in outputs)):
            scores = np.column_stack([output.values for output in outputs])
            return _build_binary_table(scores, soft), None

        class_margins = [_convert_to_margins(output) for output in outputs]
        all_labels = list(labels)
        for _, classes in class_margins:
            all_labels.extend(classes)
        labels = list(dict.fromkeys(all_labels))

        table = np.full((count_rows(X), len(labels), len(indices)), -1.0)
        for column_index, (margins, classes) in enumerate(class_margins):
            label_indices = [labels.index(label) for label in classes]
            table[:, label_indices, column_index] = margins
        return table, labels


Hypotheses: TypeAlias = LinearHypotheses | EstimatorHypotheses


def create_hypotheses(hypotheses: object) -> Hypotheses:
    """Create a finite class from the ``hypotheses`` parameter of an estimator."""
    if (
        not isinstance(hypotheses, list | tuple | np.ndarray)
        or not 0 < len(hypotheses) <= MAX_HYPOTHESES
    ):
        raise ValueError(
            f"hypotheses must be 'auto', 'linear', or an array or list of 1 to {MAX_HYPOTHESES:,} "
            f"separators, fitted classifiers or callables; got {hypotheses!r:.100}."
        )
    if isinstance(hypotheses[0], np.ndarray | list | tuple | Real):
        return LinearHypotheses(hypotheses)
    return EstimatorHypotheses(list(hypotheses))


def _check_hypothesis(model: object, index: int) -> None:
    if not (callable(model) or hasattr(model, "predict")):
        raise TypeError(f"hypotheses[{index}] is neither a classifier nor a function: {model!r}.")
    if isinstance(model, BaseEstimator):
        try:
            check_is_fitted(model)
        except NotFittedError as error:
            raise NotFittedError(
                f"hypotheses[{index}] is not fitted. "
                "In a parameter grid, wrap it in FrozenEstimator."
            ) from error


def _evaluate_hypothesis(model: _Hypothesis, X: TableLike, soft: bool) -> _HypothesisOutput:
    if soft and hasattr(model, "classes_"):
        if hasattr(model, "predict_proba"):
            return _HypothesisOutput(2 * model.predict_proba(X) - 1, model.classes_)
        if hasattr(model, "decision_function"):
            margins = np.clip(model.decision_function(X), -1, 1)
            if margins.ndim == 1:
                margins = np.column_stack([-margins, margins])
            return _HypothesisOutput(margins, model.classes_)

    predict = model.predict if hasattr(model, "predict") else model
    predictions = np.asarray(predict(X))
    if predictions.shape != (count_rows(X),):
        raise ValueError(
            "A hypothesis must give one prediction per row; "
            f"{model!r} gave shape {predictions.shape}."
        )
    return _HypothesisOutput(predictions, None)


def _convert_to_margins(output: _HypothesisOutput) -> tuple[FloatArray, LabelArray]:
    """Return margins of shape (n_samples, n_classes), and their classes."""
    if output.classes is not None:
        return output.values, output.classes
    if _is_continuous(output.values):
        raise ValueError(
            "Some hypotheses give labels and others real-valued scores. "
            "Make them all give one kind."
        )
    classes = np.unique(output.values)
    return np.where(output.values[:, None] == classes, 1.0, -1.0), classes


def _is_continuous(values: LabelArray) -> bool:
    return values.dtype.kind == "f" and bool(np.any(values % 1))


def _build_binary_table(scores: FloatArray, soft: bool) -> FloatArray:
    """Convert scores of shape (n_samples, n_hypotheses) to a table with two labels."""
    margins = np.clip(scores, -1, 1) if soft else np.where(scores > 0, 1.0, -1.0)
    return np.stack([-margins, margins], axis=1)
