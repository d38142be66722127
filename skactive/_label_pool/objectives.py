"""The properties that `label_pool` can certify: a maximum error rate or a minimum recall."""

from abc import ABC, abstractmethod
from math import floor

from skactive._label_pool.item_labels import ABSTAINED, UNLABELED, ItemLabels
from skactive._targets.labels import LabelNormalizer
from skactive._typing import BoolArray, FloatArray, IntArray, Label

# Keeps a product such as 0.29 * 100 = 28.999999999999996 from being rounded down to 28.
_ROUNDING_TOLERANCE = 1e-9
# Heuristic: if this many labels show two classes and neither is `positive`, it is misspelled.
_MISSPELLING_LABEL_COUNT = 300


class LabelingObjective(ABC):
    """A limit on the number of violations in the labeled pool.

    Attributes
    ----------
    name : str
        The objective and its parameters. It is part of the store format.
    rewards_violations : bool
        Whether labeling a row that would have been a violation raises the limit.
    """

    name: str
    rewards_violations = False

    @abstractmethod
    def compute_violation_limit(self, labels: ItemLabels, found_count: float = 0.0) -> float:
        """Return the number of violations that the objective permits.

        Parameters
        ----------
        labels : ItemLabels
            The labels so far. More labels must never lower the limit.
        found_count : float, default=0.0
            The number of further violations that are assumed to have been labeled.

        Returns
        -------
        float
            The limit in rows, before rounding.
        """

    @abstractmethod
    def is_violation(self, labels: ItemLabels, items: IntArray, predictions: IntArray) -> BoolArray:
        """Return whether accepting each prediction would have been a violation.

        Parameters
        ----------
        labels : ItemLabels
            The labels so far.
        items : ndarray of shape (n_items,)
            The items to check.
        predictions : ndarray of shape (n_items,)
            The codes that were predicted for ``items``.

        Returns
        -------
        ndarray of shape (n_items,)
            True for an abstention, and False for an unlabeled item.
        """

    @abstractmethod
    def compute_error_probabilities(
        self, probabilities: FloatArray, is_positive: BoolArray
    ) -> FloatArray:
        """Return the probability of a violation if the most probable class is predicted.

        Parameters
        ----------
        probabilities : ndarray of shape (n_samples, n_classes)
            The class probabilities.
        is_positive : ndarray of shape (n_classes,)
            The mask of the positive class.

        Returns
        -------
        ndarray of shape (n_samples,)
            The probability for each row.
        """

    def count_allowed_violations(self, labels: ItemLabels) -> int:
        """Return the violation limit, rounded down to whole rows."""
        return floor(self.compute_violation_limit(labels) + _ROUNDING_TOLERANCE)

    def get_positive_code(self, labels: ItemLabels) -> int | None:
        """Return the code of the positive class, or None if the objective has no such class."""
        return None

    def has_examples(self, labels: ItemLabels) -> bool:
        """Return whether the labels include every class that the objective names."""
        return True

    def check_missing_examples(self, labels: ItemLabels) -> None:  # noqa: B027
        """Raise a ValueError if a class without examples appears to be misspelled."""


class ErrorRateObjective(LabelingObjective):
    """At most the fraction ``error`` of the labels differ from the labeler's."""

    def __init__(self, error: float) -> None:
        self.error = error
        self.name = f"error={error!r}"

    def compute_violation_limit(self, labels: ItemLabels, found_count: float = 0.0) -> float:
        return self.error * labels.row_count

    def is_violation(self, labels: ItemLabels, items: IntArray, predictions: IntArray) -> BoolArray:
        codes = labels.codes[items]
        return (codes != UNLABELED) & (codes != predictions)

    def compute_error_probabilities(
        self, probabilities: FloatArray, is_positive: BoolArray
    ) -> FloatArray:
        return 1 - probabilities.max(axis=1)


class RecallObjective(LabelingObjective):
    """The labeler has labeled at least the fraction ``recall`` of the class ``positive``.

    Every unlabeled positive is a violation, whatever its prediction.

    The limit grows as positives are found. If the objective is missed, the limit stayed below the
    fraction ``1 - recall`` of all positives. That is a fixed number, and every sampling rate was
    at least the rate that it requires, so the test remains valid.
    """

    rewards_violations = True

    def __init__(self, recall: float, positive: Label) -> None:
        self.recall = recall
        self.positive = positive
        self.name = f"recall={recall!r}, positive={positive}"

    def compute_violation_limit(self, labels: ItemLabels, found_count: float = 0.0) -> float:
        is_positive = labels.codes == self.get_positive_code(labels)
        positive_count = labels.duplicate_counts[is_positive].sum() + found_count
        return float(positive_count * (1 - self.recall) / self.recall)

    def is_violation(self, labels: ItemLabels, items: IntArray, predictions: IntArray) -> BoolArray:
        codes = labels.codes[items]
        return (codes == self.get_positive_code(labels)) | (codes == ABSTAINED)

    def compute_error_probabilities(
        self, probabilities: FloatArray, is_positive: BoolArray
    ) -> FloatArray:
        return probabilities[:, is_positive].sum(axis=1)

    def get_positive_code(self, labels: ItemLabels) -> int:
        """Return the code of the class that matches ``positive``, or else an unused code."""
        if self.positive in labels.classes:
            return labels.classes.index(self.positive)

        # Like a labeler's answer, `positive` may differ from the class in case and type.
        matches = LabelNormalizer(labels.classes).find_matches(self.positive)
        return labels.classes.index(matches[0]) if matches else len(labels.classes)

    def has_examples(self, labels: ItemLabels) -> bool:
        return self.get_positive_code(labels) in labels.codes

    def check_missing_examples(self, labels: ItemLabels) -> None:
        labeled_count = labels.count_labeled_items()
        if len(labels.classes) == 2 and labeled_count >= _MISSPELLING_LABEL_COUNT:
            raise ValueError(
                f"positive={self.positive!r}, but the {labeled_count} labels so far are "
                f"{labels.classes}. If it is a third class, declare all three, as in "
                "Oracle(..., classes=[...])."
            )
