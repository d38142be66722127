"""The interface through which general code handles labels of any target type."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence, Set
from typing import Any, Protocol, Self, TypeAlias

from numpy.typing import NDArray
from sklearn.tree import BaseDecisionTree

from skactive._config import ClassWeight
from skactive._typing import FloatArray, Label

# Labels as the user gave them, so the dtype may be a string, number, boolean or object type.
LabelArray: TypeAlias = NDArray[Any]

# Labels in numerical form, with one entry per row. The target type determines the dtype.
CodeArray: TypeAlias = NDArray[Any]


class AnswerNormalizer(Protocol):
    """A validator that converts the answers of a labeler to labels."""

    @property
    def classes(self) -> list[Label] | None:
        """The declared classes in sorted order, or None if there are none."""

    @property
    def seen_labels(self) -> Set[Label]:
        """The declared classes and the classes accepted so far."""

    def normalize(self, answer: object) -> Label | None:
        """Return the label that a free-form ``answer`` denotes, or None for an abstention.

        Raises
        ------
        ValueError
            If ``answer`` denotes no valid label.
        """

    def validate(self, label: object) -> Label | None:
        """Return the canonical form of a label from ``y`` or a store, or None for None.

        Raises
        ------
        ValueError
            If ``label`` is not valid.
        """

    def find_matches(self, answer: object) -> list[Label]:
        """Return the known classes that ``answer`` could denote, without accepting it."""

    def mark_seen(self, labels: Iterable[Label]) -> None:
        """Add ``labels`` to `seen_labels` without validation."""


class Calibration(Protocol):
    """A fitted map from the scores of a solver to logits."""

    @property
    def inverse_temperature(self) -> float:
        """The logits per unit of score at the decision boundary."""

    @property
    def mean_slope(self) -> float:
        """The logits per unit of score in a linear approximation of `compute_logits`."""

    def compute_logits(self, scores: FloatArray) -> FloatArray:
        """Convert scores of shape (n_samples, n_outputs) to logits of the same shape."""


class TargetType(ABC):
    """The operations that depend on what kind of value a label is.

    A target has three representations:

    - *labels* are the values that the user gives and `decode_scores` returns;
    - *codes* are their compact numerical form, such as class indices;
    - the *target matrix*, of shape (n_samples, n_outputs), is what the solvers fit. Scores are
      estimates of its rows.

    An instance is an immutable value. Two instances are equal if they were given the same declared
    and observed classes, so a fitted model is out of date when its target type differs from the
    current one.
    """

    # The classes that the user declared, in sorted order. Empty if there are none.
    declared_classes: tuple[Label, ...]

    # Whether each row has exactly one class, and the codes are class indices. Confusion matrices,
    # the drift test and the search for rare classes require this.
    is_multiclass: bool

    # Whether a score beyond its target, away from zero, is no error.
    supports_hinge_loss: bool

    # The extremely randomized tree that can be fitted to the codes.
    tree_class: type[BaseDecisionTree]

    @abstractmethod
    def with_declared_classes(self, classes: Iterable[Label]) -> Self:
        """Return a copy in which ``classes`` replace the declared classes."""

    @abstractmethod
    def with_observed_labels(self, labels: Iterable[Label]) -> Self:
        """Return a copy in which ``labels`` are the distinct training labels."""

    @property
    @abstractmethod
    def classes(self) -> list[Label]:
        """The declared and the observed classes, in the order of the score columns."""

    @property
    @abstractmethod
    def can_decode(self) -> bool:
        """Whether enough is known about the labels for `decode_scores` to return one."""

    @property
    @abstractmethod
    def has_distinct_labels(self) -> bool:
        """Whether the training labels have at least two different values."""

    @property
    @abstractmethod
    def n_outputs(self) -> int:
        """The number of columns of the target matrix."""

    @property
    @abstractmethod
    def degrees_of_freedom(self) -> int:
        """The dimension of the space that the rows of the target matrix span."""

    @property
    @abstractmethod
    def target_scale(self) -> float:
        """The margin of a row of the target matrix, which a perfect fit attains."""

    @abstractmethod
    def create_normalizer(self, classes: Iterable[Label] | None = None) -> AnswerNormalizer:
        """Create a normalizer that accepts the labels of this target type.

        Parameters
        ----------
        classes : iterable of labels or None, default=None
            Unvalidated classes from the user. If None, `declared_classes` are used.

        Returns
        -------
        normalizer : AnswerNormalizer

        Raises
        ------
        ValueError
            If ``classes`` is not a collection of valid labels.
        """

    @abstractmethod
    def encode_labels(self, labels: Iterable[Label]) -> CodeArray:
        """Convert labels to codes.

        Parameters
        ----------
        labels : iterable of labels
            Declared or observed labels, without abstentions.

        Returns
        -------
        codes : ndarray of length n_samples
        """

    @abstractmethod
    def build_target_matrix(self, codes: CodeArray) -> FloatArray:
        """Convert codes to the matrix that the solvers fit.

        Parameters
        ----------
        codes : ndarray of length n_samples
            The result of `encode_labels`.

        Returns
        -------
        targets : ndarray of shape (n_samples, n_outputs)
            Scaled to unit variance per degree of freedom, which the kernel priors assume.
        """

    @abstractmethod
    def build_leaf_targets(self, codes: CodeArray) -> FloatArray:
        """Return the matrix that converts the leaf values of a `tree_class` to scores.

        Parameters
        ----------
        codes : ndarray of length n_samples
            The codes to which the tree is fitted.

        Returns
        -------
        leaf_targets : ndarray of shape (n_leaf_values, n_outputs)
        """

    @abstractmethod
    def decode_scores(self, scores: FloatArray) -> LabelArray:
        """Convert scores to predicted labels.

        Parameters
        ----------
        scores : ndarray of shape (n_samples, n_outputs)

        Returns
        -------
        predictions : ndarray of length n_samples
        """

    @abstractmethod
    def compute_losses(
        self, labels: Iterable[Label | None], predictions: Iterable[Label]
    ) -> FloatArray:
        """Compute the loss of each prediction.

        Parameters
        ----------
        labels : iterable of labels
            The true labels. An abstention (None) incurs the maximum loss.
        predictions : iterable of labels
            One prediction per label.

        Returns
        -------
        losses : ndarray of shape (n_samples,)
            Values in [0, 1].
        """

    @abstractmethod
    def compute_margins(self, scores: FloatArray) -> FloatArray:
        """Compute the distance of each row's scores from a change of prediction.

        Parameters
        ----------
        scores : ndarray of shape (n_samples, n_outputs)
            Scores or logits.

        Returns
        -------
        margins : ndarray of shape (n_samples,)
            Non-negative, in the unit of ``scores``. A small margin means high uncertainty.
        """

    @abstractmethod
    def compute_sample_weights(
        self, labels: Sequence[Label], class_weight: ClassWeight
    ) -> FloatArray:
        """Compute the training weight of each label.

        Parameters
        ----------
        labels : sequence of labels
        class_weight : dict, "balanced" or None
            As in scikit-learn. A dict may name classes that are absent from ``labels``.

        Returns
        -------
        weights : ndarray of shape (n_samples,)
        """

    @abstractmethod
    def resolve_class_weight(self, class_weight: ClassWeight) -> FloatArray | str | None:
        """Arrange ``class_weight`` by score column.

        Parameters
        ----------
        class_weight : dict, "balanced" or None
            As in scikit-learn.

        Returns
        -------
        weights : ndarray of shape (n_outputs,), "balanced" or None
            None if the weights have no effect.
        """

    @abstractmethod
    def fit_calibration(self, held_out_scores: FloatArray, codes: CodeArray) -> Calibration:
        """Fit the map from scores to logits.

        Parameters
        ----------
        held_out_scores : ndarray of shape (n_samples, n_outputs)
            The scores of each training row from a model that was fitted without that row.
        codes : ndarray of length n_samples
            The codes of the training rows.

        Returns
        -------
        calibration : Calibration
        """
