"""The interface between a model and the rest of the active-learning loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from typing import NamedTuple, TypeAlias

import numpy as np

from skactive._config import RunConfig
from skactive._features.kernel import Kernel
from skactive._features.table_views import ViewTransformer
from skactive._features.view_set import ViewSet
from skactive._models.label_counter import LabelCounter
from skactive._models.predictor import Predictor
from skactive._pool.data_source import DataSource, PoolSource, StreamSource
from skactive._preprocessing.table_vectorizer import Vectorizer
from skactive._solvers.labeler_accuracy import LabelLikelihoods
from skactive._targets.base import LabelArray, TargetType
from skactive._targets.labels import to_label_array
from skactive._typing import FloatArray, Label, TableLike
from skactive.query_log import QueryLog, QueryRecord
from skactive.version_space import VersionSpace

PredictFunction: TypeAlias = Callable[[TableLike], LabelArray]


class ModelSummary(NamedTuple):
    """The properties of a fit that risk bounds and progress reports use.

    Attributes
    ----------
    predict : callable
        Maps preprocessed rows to labels.
    version_space_size : float
        The relative size of the version space, from 0 to 1.
    expected_confusion : ndarray of shape (n_classes, n_classes)
        The fraction of rows by true and predicted class, according to the model's probabilities.
        Empty if the model has no calibrated probabilities.
    """

    predict: PredictFunction
    version_space_size: float
    expected_confusion: FloatArray


class Model(ABC):
    """A learner that reads its labels from a query log and maintains a version space.

    Predictions, `get_version_space` and `summarize` may fit and memoize, but never change which
    rows are queried later. All rows are preprocessed before they reach a model.

    Parameters
    ----------
    target : TargetType
        The type of the labels.

    Attributes
    ----------
    log : QueryLog
        The source of the labels. The engine writes it.
    labeler_weights : dict of int to float
        The sample weight of each labeler's labels, by labeler id. The default weight is 1.
    weak_labeler_ids : frozenset of int
        The labelers whose labels are overridden by those of a trusted labeler.
    can_unlearn : bool
        Whether a label can be corrected after the model has trained on it.
    """

    can_unlearn = True

    def __init__(self, target: TargetType) -> None:
        self.log = QueryLog()
        self.labeler_weights: dict[int, float] = {}
        self.weak_labeler_ids: frozenset[int] = frozenset()
        self._declared_target = target
        self._label_counter = LabelCounter(self.log)

    def __getstate__(self) -> dict[str, object]:
        # Memoize the fit, so that an unpickled model predicts without a refit, and so that the
        # pickle does not depend on whether the model has predicted before.
        if self.can_predict:
            self.get_version_space()
        return vars(self)

    @property
    def target(self) -> TargetType:
        """The target type, with the declared classes and the training labels so far."""
        return self._declared_target.with_observed_labels(self._label_counter.get_distinct_labels())

    @property
    def class_labels(self) -> LabelArray:
        """The classes, in the order of the columns of `compute_scores`."""
        return to_label_array(self.target.classes)

    @property
    def can_predict(self) -> bool:
        """Whether the model has seen enough data to predict."""
        return self.target.can_decode

    @property
    def views(self) -> ViewTransformer | None:
        """The transformer from rows to the input of `kernel`, or None if there is no kernel."""
        return None

    @property
    def kernel(self) -> Kernel | None:
        """The kernel as it was last tuned, or None if the model has no kernel."""
        return None

    @abstractmethod
    def configure(self, config: RunConfig) -> None:
        """Apply the parameters that may change between calls."""

    def declare_classes(self, classes: Sequence[Label]) -> None:
        """Fix the set of classes.

        Parameters
        ----------
        classes : sequence of labels
            Validated classes in sorted order.

        Raises
        ------
        ValueError
            If the model does not support this many classes.
        """
        self._declared_target = self._declared_target.with_declared_classes(classes)

    def set_labeler_weights(self, weights: Mapping[int, float]) -> None:
        """Replace `labeler_weights`."""
        self.labeler_weights = dict(weights)

    def set_weak_labelers(self, labeler_ids: Iterable[int]) -> None:
        """Replace `weak_labeler_ids`."""
        self.weak_labeler_ids = frozenset(labeler_ids)

    @abstractmethod
    def start_pool(self, pool: PoolSource) -> None:
        """Observe the unlabeled rows of a pool, before any of them is selected."""

    @abstractmethod
    def start_chunk(self, chunk: StreamSource) -> None:
        """Observe the unlabeled rows of a stream chunk, before any of them is selected."""

    @abstractmethod
    def add_training_rows(self, positions: Mapping[int, int], data_source: DataSource) -> None:
        """Store what is needed to train on some rows once the log has their labels.

        Parameters
        ----------
        positions : mapping of int to int
            The position of each row in ``data_source``, by row id.
        data_source : DataSource
            The rows of the current call.
        """

    @abstractmethod
    def process_new_records(self) -> None:
        """Process the records that were added to the log since the last call.

        Raises
        ------
        ValueError
            If the records have more classes than the model supports.
        """

    @abstractmethod
    def cancel_query(self, row_id: int) -> None:
        """Stop waiting for the label of a row that was passed to `add_training_rows`."""

    def get_label_count(self, label: Label) -> int:
        """Return the number of training records with ``label``."""
        return self._label_counter.get_count(label)

    @abstractmethod
    def get_version_space(self) -> VersionSpace:
        """Return the version space given all labels in the log, fitting it if necessary."""

    @abstractmethod
    def compute_scores(self, X: TableLike) -> FloatArray:
        """Return scores of shape (n_samples, n_classes), whose row maxima are the predictions."""

    @abstractmethod
    def predict_proba(self, X: TableLike) -> FloatArray:
        """Return class probabilities of shape (n_samples, n_classes)."""

    def predict(self, X: TableLike) -> LabelArray:
        """Return the predicted labels, of shape (n_samples,)."""
        return self.target.decode_scores(self.compute_scores(X))

    def get_predictor(self, snapshot: bool = False) -> Predictor:
        """Return an object with the prediction methods of this model.

        Parameters
        ----------
        snapshot : bool, default=False
            Whether the predictions must remain the same after the model gets more labels.

        Returns
        -------
        predictor : Predictor
        """
        return deepcopy(self) if snapshot else self

    def get_probability_function(self) -> Callable[[ViewSet], FloatArray]:
        """Return `predict_proba` as a function of rows that `views` has already transformed.

        A model without `views` reads only the raw rows of its argument. This method may refit the
        acquisition model.
        """
        return self._predict_proba_from_views

    def get_out_of_sample_probabilities(self) -> tuple[list[int], FloatArray]:
        """Return the class probabilities of the training rows without their own labels.

        Returns
        -------
        indices : list of int
            The ``index`` of each row in the log. Empty if the model has no such estimates.
        probabilities : ndarray of shape (len(indices), n_classes)
        """
        return [], np.zeros((0, len(self.class_labels)))

    @abstractmethod
    def summarize(self, *, refit: bool) -> ModelSummary:
        """Summarize the model.

        Parameters
        ----------
        refit : bool
            If True, the summary reflects all labels. If False, it may describe a recent fit, to
            avoid the cost of a new one.

        Returns
        -------
        summary : ModelSummary
        """

    def compute_hyperplanes(self) -> tuple[FloatArray, FloatArray]:
        """Return the scores as linear functions of the vectorized columns.

        Returns
        -------
        coef : ndarray of shape (n_outputs, n_features)
        intercept : ndarray of shape (n_outputs,)

        Raises
        ------
        AttributeError
            If the model is not linear, so that ``hasattr(estimator, "coef_")`` is False.
        """
        raise AttributeError("Only hypotheses='linear' has a coefficient for each column.")

    def get_sample_and_vectorizer(self) -> tuple[TableLike, Vectorizer]:
        """Return unlabeled rows in random order, and the vectorizer of their columns.

        Raises
        ------
        AttributeError
            If the model does not vectorize its rows.
        """
        raise AttributeError(
            "Column information requires hypotheses='auto' or 'linear'; got a finite class."
        )

    def compute_label_likelihoods(self) -> LabelLikelihoods:
        """Return the probability that each training label is correct, if the model estimates it."""
        return LabelLikelihoods(np.zeros(0, dtype=int), np.zeros((1, 0)), len(self.class_labels))

    def select_rows_to_verify(self, row_ids: Collection[int], max_count: int) -> list[int]:
        """Select the weakly labeled rows that are most useful for a trusted labeler to relabel.

        Parameters
        ----------
        row_ids : collection of int
            The rows from which to select.
        max_count : int
            The maximum number of rows to select.

        Returns
        -------
        selected_row_ids : list of int
        """
        return []

    def _predict_proba_from_views(self, rows: ViewSet) -> FloatArray:
        return self.predict_proba(rows.raw)

    def _compute_record_weights(self, records: Collection[QueryRecord]) -> FloatArray:
        """Return the importance weights, normalized to mean 1, times the labeler weights."""
        weights = np.array([record.weight for record in records])
        total_weight = weights.sum() or 1
        if self.labeler_weights:
            weights = weights * [self.labeler_weights.get(record.labeler, 1) for record in records]
        return weights * len(weights) / total_weight


def get_labels(records: Iterable[QueryRecord]) -> list[Label]:
    """Return the labels of ``records``, without abstentions."""
    return [record.label for record in records if record.label is not None]
