"""The model of a finite hypothesis class."""

from collections.abc import Mapping, Sequence

import numpy as np

from skactive._config import RunConfig
from skactive._models.base import Model, ModelSummary
from skactive._models.reorder_buffer import ReorderBuffer, SequentialTest
from skactive._pool.data_source import DataSource, PoolSource, StreamSource
from skactive._solvers.hypotheses import TableLabels
from skactive._targets.base import LabelArray
from skactive._targets.classification import ClassificationTarget
from skactive._targets.labels import to_label_array
from skactive._typing import FloatArray, Label, TableLike
from skactive.version_space import FiniteSpace

# Keeps the probabilities defined if the best hypothesis rejects every class.
_PROBABILITY_EPSILON = 1e-12


class FiniteModel(Model):
    """A model that predicts with the best hypothesis of a finite class.

    The model stores losses and never rows, which may be raw texts.

    Parameters
    ----------
    space : FiniteSpace
        The version space, which this model updates as labels arrive.

    Attributes
    ----------
    reorder_buffer : ReorderBuffer
        The queue through which a query strategy passes rows to ``space``.
    """

    can_unlearn = False

    def __init__(self, space: FiniteSpace) -> None:
        super().__init__(ClassificationTarget())
        self.space = space
        self.reorder_buffer = self.create_reorder_buffer(space)

    @property
    def class_labels(self) -> LabelArray:
        predicted_classes = self.space.labels or []
        return to_label_array(sorted({*predicted_classes, *self.target.classes}))

    @property
    def can_predict(self) -> bool:
        return len(self.class_labels) > 0

    def create_reorder_buffer(self, test: SequentialTest) -> ReorderBuffer:
        """Create a queue that passes rows to ``test`` with the labels of this model's log."""
        return ReorderBuffer(test, self.log, self._resolve_labels)

    def configure(self, config: RunConfig) -> None:
        self.space.set_C0(config.C0)

    def declare_classes(self, classes: Sequence[Label]) -> None:
        if self.space.labels is None:
            _check_binary(classes)
        super().declare_classes(classes)

    def start_pool(self, pool: PoolSource) -> None:
        """Do nothing: unlabeled rows arrive through `reorder_buffer`."""

    def start_chunk(self, chunk: StreamSource) -> None:
        """Do nothing: unlabeled rows arrive through `reorder_buffer`."""

    def add_training_rows(self, positions: Mapping[int, int], data_source: DataSource) -> None:
        """Do nothing: `reorder_buffer` already has the losses of the rows."""

    def process_new_records(self) -> None:
        self.reorder_buffer.flush()

    def cancel_query(self, row_id: int) -> None:
        self.reorder_buffer.cancel_query(row_id)

    def get_version_space(self) -> FiniteSpace:
        return self.space

    def predict(self, X: TableLike) -> LabelArray:
        margins, labels = self._compute_best_margins(X, soft=not self.space.is_ternary)
        return to_label_array(labels)[margins.argmax(axis=1)]

    def compute_scores(self, X: TableLike) -> FloatArray:
        margins, labels = self._compute_best_margins(X, soft=True)

        # The appended column is the margin of each class that the hypothesis never predicts.
        padded_margins = np.column_stack([margins, np.full(len(margins), -1.0)])
        index_by_label = {label: index for index, label in enumerate(labels)}
        column_indices = [index_by_label.get(label, -1) for label in self.class_labels.tolist()]
        return padded_margins[:, column_indices]

    def predict_proba(self, X: TableLike) -> FloatArray:
        votes = self.compute_scores(X) + 1 + _PROBABILITY_EPSILON
        return votes / votes.sum(axis=1, keepdims=True)

    def summarize(self, *, refit: bool) -> ModelSummary:
        active_fraction = len(self.space) / self.space.hypothesis_count
        return ModelSummary(self.predict, active_fraction, expected_confusion=np.zeros((0, 0)))

    def _compute_best_margins(self, X: TableLike, soft: bool) -> tuple[FloatArray, list[Label]]:
        """Return the best hypothesis's margins, of shape (n_samples, n_labels), and the labels."""
        table, table_labels = self.space.hypotheses.compute_margins(
            X, np.array([self.space.best_index]), soft, self.space.labels
        )
        labels = self._resolve_labels(table_labels)
        if labels is None:
            # Only one class is known, so predict that class.
            return np.ones((len(table), 1)), self.target.classes
        return table[:, :, 0], labels

    def _resolve_labels(self, table_labels: TableLabels) -> list[Label] | None:
        """Return the labels of a table, or None for real-valued scores with an unknown class."""
        if table_labels is not None:
            return table_labels
        classes = self.target.classes
        _check_binary(classes)
        return classes if len(classes) == 2 else None


def _check_binary(classes: Sequence[Label]) -> None:
    if len(classes) > 2:
        raise ValueError(
            "Separators and real-valued hypotheses need two classes; "
            f"got {to_label_array(classes).tolist()}."
        )
