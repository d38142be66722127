"""Export of a project's rows with a label, a source and a confidence for each."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from skactive._estimators.iwal import IWALSigmaClassifier
from skactive._label_pool.api import LabeledPool
from skactive._label_pool.item_labels import MODEL, ORACLE
from skactive._project.label_columns import read_labels
from skactive._project.learning import fit_on_cached_labels, label_to_goal
from skactive._project.output_files import check_output_file, compute_file_digest, write_output_file
from skactive._project.project import LabelingProject
from skactive._typing import FloatArray, Label

_CONFIDENCE_DECIMALS = 4


class _Predictions(NamedTuple):
    """The output columns, with one entry per row."""

    labels: list[Label]
    sources: list[str]
    confidences: FloatArray


def export_predictions(project: LabelingProject, path: Path) -> LabeledPool | IWALSigmaClassifier:
    """Write all rows and columns of the project's file to ``path``, with the output columns.

    Returns
    -------
    result : LabeledPool or IWALSigmaClassifier
        The result of `label_pool` if the project has a goal, or else the fitted classifier.
    """
    check_output_file(project, path)

    if project.goal is not None and project.has_labels():
        pool = label_to_goal(project)
        predictions = _Predictions(pool.labels.tolist(), pool.source.tolist(), pool.confidence)
        _write_predictions(project, predictions, path)
        return pool

    classifier = fit_on_cached_labels(project)
    if classifier is None:
        raise ValueError(
            f"{project.table.path} has no labels to learn from yet. Run label, or ask and tell."
        )
    _write_predictions(project, _predict_rows(project, classifier), path)
    return classifier


def _predict_rows(project: LabelingProject, classifier: IWALSigmaClassifier) -> _Predictions:
    """Return the saved or known label of each row that has one, and a prediction for the rest."""
    probabilities = classifier.predict_proba(project.X)
    labels = classifier.classes_[probabilities.argmax(axis=1)].tolist()
    sources: list[str] = [MODEL] * len(labels)
    confidences = probabilities.max(axis=1)

    for position, label in project.oracle.labels().items():
        if label is not None:
            labels[position] = label
            sources[position] = ORACLE
            confidences[position] = 1.0
    return _Predictions(labels, sources, confidences)


def _write_predictions(project: LabelingProject, predictions: _Predictions, path: Path) -> None:
    names = project.output_columns
    labels: Sequence[object] = predictions.labels
    if names.label == project.known_column:
        labels = _fill_known_column(project, predictions.labels)

    confidences = predictions.confidences.astype(float).round(_CONFIDENCE_DECIMALS)
    output_columns = {
        names.label: labels,
        names.source: predictions.sources,
        names.confidence: confidences.tolist(),
    }
    write_output_file(project, project.table.with_columns(output_columns), path)
    project.mark_overwritable(compute_file_digest(path))


def _fill_known_column(project: LabelingProject, labels: list[Label]) -> list[object]:
    """Return the user's label column, with ``labels`` in the cells that hold no known label.

    If the user's cells are not text, as with numbers in a workbook, the new cells get their type.
    """
    name = project.output_columns.label
    cells = project.table[name]
    known_labels = read_labels(project.table, name, project.normalizer)
    typed_cells = {
        label: cells[position]
        for position, label in known_labels.items()
        if not isinstance(cells[position], str)
    }
    return [
        typed_cells.get(label, label) if known_labels.get(position) is None else cells[position]
        for position, label in enumerate(labels)
    ]
