"""The target type of binary and multiclass classification."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.tree import ExtraTreeClassifier
from sklearn.utils.class_weight import compute_sample_weight

from skactive._config import ClassWeight
from skactive._targets import class_scores
from skactive._targets.base import LabelArray, TargetType
from skactive._targets.calibration import TemperatureScaling, fit_inverse_temperature
from skactive._targets.labels import LabelNormalizer, to_label_array
from skactive._typing import FloatArray, IntArray, Label

# A margin needs two columns, even while fewer classes are known.
_MIN_OUTPUTS = 2


@dataclass(frozen=True)
class ClassificationTarget(TargetType):
    """One class per row.

    The code of a label is its index in `classes`, and the target matrix is a centered one-hot
    encoding. `TargetType` documents the methods.

    Attributes
    ----------
    declared_classes : tuple of labels, default=()
        The classes that the user declared.
    observed_classes : frozenset of labels, default=frozenset()
        The classes that occur among the training labels.
    """

    declared_classes: tuple[Label, ...] = ()
    observed_classes: frozenset[Label] = frozenset()

    is_multiclass = True
    supports_hinge_loss = True
    tree_class = ExtraTreeClassifier

    def with_declared_classes(self, classes: Iterable[Label]) -> Self:
        return type(self)(tuple(classes), self.observed_classes)

    def with_observed_labels(self, labels: Iterable[Label]) -> Self:
        return type(self)(self.declared_classes, frozenset(labels))

    @property
    def classes(self) -> list[Label]:
        # Of two equal labels, such as 1 and 1.0, the set keeps the first: the declared one.
        return sorted({*self.declared_classes, *self.observed_classes})

    @property
    def can_decode(self) -> bool:
        return bool(self.declared_classes or self.observed_classes)

    @property
    def has_distinct_labels(self) -> bool:
        return len(self.observed_classes) > 1

    @property
    def n_outputs(self) -> int:
        return max(len(self.observed_classes.union(self.declared_classes)), _MIN_OUTPUTS)

    @property
    def degrees_of_freedom(self) -> int:
        # Each row of the target matrix sums to zero.
        return self.n_outputs - 1

    @property
    def target_scale(self) -> float:
        return np.sqrt(self.n_outputs)

    def create_normalizer(self, classes: Iterable[Label] | None = None) -> LabelNormalizer:
        if classes is None and self.declared_classes:
            classes = self.declared_classes
        return LabelNormalizer(classes)

    def encode_labels(self, labels: Iterable[Label]) -> IntArray:
        code_by_label = {label: code for code, label in enumerate(self.classes)}
        return np.array([code_by_label[label] for label in labels], dtype=int)

    def build_target_matrix(self, codes: IntArray) -> FloatArray:
        return class_scores.encode_one_hot(codes, self.n_outputs)

    def build_leaf_targets(self, codes: IntArray) -> FloatArray:
        # A leaf holds the frequency of each class that occurs in the codes.
        return self.build_target_matrix(np.unique(codes))

    def decode_scores(self, scores: FloatArray) -> LabelArray:
        classes = to_label_array(self.classes)
        return classes[scores[:, : len(classes)].argmax(axis=1)]

    def compute_losses(
        self, labels: Iterable[Label | None], predictions: Iterable[Label]
    ) -> FloatArray:
        pairs = zip(labels, predictions, strict=True)
        return np.array([label != prediction for label, prediction in pairs], dtype=float)

    def compute_margins(self, scores: FloatArray) -> FloatArray:
        return class_scores.compute_margins(scores)

    def compute_sample_weights(
        self, labels: Sequence[Label], class_weight: ClassWeight
    ) -> FloatArray:
        # scikit-learn rejects a dict that names a class that is absent from the labels.
        if isinstance(class_weight, Mapping):
            return _look_up_weights(labels, class_weight)
        return compute_sample_weight(class_weight, to_label_array(labels))

    def resolve_class_weight(self, class_weight: ClassWeight) -> FloatArray | str | None:
        if not self.has_distinct_labels:
            return None
        if isinstance(class_weight, Mapping):
            return _look_up_weights(self.classes, class_weight)
        return class_weight

    def fit_calibration(self, held_out_scores: FloatArray, codes: IntArray) -> TemperatureScaling:
        return TemperatureScaling(fit_inverse_temperature(held_out_scores, codes))


def _look_up_weights(labels: Sequence[Label], class_weight: Mapping[Label, float]) -> FloatArray:
    return np.array([class_weight.get(label, 1.0) for label in labels])


# The target of auxiliary models that predict whether a condition holds.
BINARY_TARGET = ClassificationTarget(declared_classes=(0, 1))
