"""Training of a project's model, and selection of the rows to label."""

from typing import NamedTuple

import numpy as np

from skactive._config import BudgetValue
from skactive._enums import QueryPurpose
from skactive._estimators.iwal import IWALSigmaClassifier
from skactive._label_pool.api import LabeledPool, label_pool
from skactive._project.project import LabelingProject
from skactive._typing import IntArray, TableLike
from skactive.encoders import SentenceEncoder
from skactive.oracle import Oracle


class _AvailableRows(NamedTuple):
    """The rows that are not on an outstanding sheet."""

    positions: IntArray
    X: TableLike
    oracle: Oracle


def select_rows(project: LabelingProject, max_count: int) -> list[int]:
    """Return the positions of the most informative rows that are neither labeled nor pending."""
    rows = _get_available_rows(project)
    classifier = _create_classifier(project, budget=project.oracle.n_bought + max_count)
    selected_indices = classifier.ask(rows.X, max_count, oracle=rows.oracle)
    return rows.positions[selected_indices].tolist()


def label_to_budget(
    project: LabelingProject, budget: int | None, batch_size: int, verbose: bool
) -> IWALSigmaClassifier:
    """Fit a classifier that queries the project's labeler, up to ``budget`` labels in total."""
    classifier = _create_classifier(project, budget, batch_size, verbose)
    rows = _get_available_rows(project)
    return classifier.fit(rows.X, rows.oracle)


def label_to_goal(
    project: LabelingProject,
    budget: int | None = None,
    batch_size: int | None = None,
    verbose: bool = False,
) -> LabeledPool:
    """Run `label_pool` with the project's goal.

    If the project has no labeler, this queries nothing and returns the current result.
    """
    assert project.goal is not None
    return label_pool(
        project.X,
        project.oracle,
        error=project.goal.error,
        recall=project.goal.recall,
        positive=project.goal.positive,
        estimator=_create_classifier(project),
        budget=budget,
        batch_size=batch_size,
        verbose=verbose,
    )


def fit_on_cached_labels(project: LabelingProject) -> IWALSigmaClassifier | None:
    """Fit a classifier on the saved and known labels. Return None if none can be trained on."""
    if not project.has_labels():
        return None

    # With twice the number of saved labels, the audit's part of the budget covers all of its own.
    budget = 2 * max(project.oracle.n_bought, 1)
    classifier = _create_classifier(project, budget).tell(project.X, [], [], oracle=project.oracle)
    is_trained = any(
        record.purpose == QueryPurpose.LEARN and record.label is not None
        for record in classifier.query_log_
    )
    return classifier if is_trained else None


def _create_classifier(
    project: LabelingProject,
    budget: BudgetValue = "auto",
    batch_size: int = 1,
    verbose: bool = False,
) -> IWALSigmaClassifier:
    model_name = project.options.get("embeddings")
    encoder = SentenceEncoder(model_name) if model_name else None
    return IWALSigmaClassifier(budget, encoder=encoder, batch_size=batch_size, verbose=int(verbose))


def _get_available_rows(project: LabelingProject) -> _AvailableRows:
    row_count = len(project.table)
    positions = np.delete(np.arange(row_count), project.find_pending_positions())
    if len(positions) == 0:
        raise ValueError(
            "Every row is on an outstanding sheet. Return the sheet with tell, or write it again "
            "with ask --again."
        )
    if len(positions) == row_count:
        return _AvailableRows(positions, project.X, project.oracle)
    return _AvailableRows(positions, project.X.take(positions), project.oracle[positions])
