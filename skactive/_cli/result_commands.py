"""The subcommands ``predict`` and ``report``, which use the saved labels and query none."""

from collections import Counter
from math import ceil
from pathlib import Path

import numpy as np

from skactive._cli.output import print_goal_status, print_label_counts, print_line, print_paragraph
from skactive._enums import QueryPurpose
from skactive._estimators.iwal import IWALSigmaClassifier
from skactive._project.learning import fit_on_cached_labels, label_to_goal
from skactive._project.predictions import export_predictions
from skactive._project.project import LabelingProject
from skactive._utils.text import format_table

# The report lists this many of the most important columns. Heuristic.
_MAX_REPORTED_COLUMNS = 30


def run_predict(project: LabelingProject, output_path: Path) -> None:
    """Write every row with a label, and print how accurate the labels are."""
    project.open_store()
    result = export_predictions(project, output_path)

    print_line(
        f"Wrote {len(project.table):,} rows to {output_path}, "
        f"with the columns {', '.join(project.output_columns)}."
    )
    print_label_counts(project)
    if isinstance(result, IWALSigmaClassifier):
        _print_error_estimate(result)
    elif project.goal is not None:
        print_goal_status(project.goal, result.certified)


def run_report(project: LabelingProject) -> None:
    """Print the model's accuracy, the class counts and the importance of each column."""
    project.open_store()
    print_label_counts(project)
    classifier = fit_on_cached_labels(project)
    if classifier is None:
        return

    if project.goal is not None:
        print_goal_status(project.goal, label_to_goal(project).certified)
    _print_error_estimate(classifier)
    if classifier.excess_risk_bound_ < 1:
        print_paragraph(str(classifier.report()).splitlines())

    _print_class_counts(project, classifier)
    if classifier.encoder is None:
        _print_column_importances(classifier)


def _print_error_estimate(classifier: IWALSigmaClassifier) -> None:
    audit_count = sum(record.purpose == QueryPurpose.AUDIT for record in classifier.query_log_)
    bound = classifier.excess_risk_bound_
    if audit_count == 0 or bound == 1:
        print_line(
            "The model's error is not known yet. It is measured on the random audit rows among "
            "those that label and ask select."
        )
        return

    # An upper bound is rounded up, here to a tenth of a percent.
    bound_percent = ceil(1000 * bound) / 10
    print_line(
        f"The model's error is about {classifier.report().error.value:.1%}. "
        f"With {1 - classifier.delta:.0%} confidence, it is wrong on at most {bound_percent}% of "
        f"rows like these. This bound is based on {audit_count} random rows, and tends to decrease "
        "with more labels."
    )


def _print_class_counts(project: LabelingProject, classifier: IWALSigmaClassifier) -> None:
    labeled_counts = Counter(project.oracle.labels().values())
    predicted_counts = Counter(classifier.predict(project.X).tolist())
    rows = [
        (label, labeled_counts[label], predicted_counts[label])
        for label in project.options["classes"]
    ]
    print_paragraph(format_table(("class", "labeled", "predicted"), rows))


def _print_column_importances(classifier: IWALSigmaClassifier) -> None:
    importances = classifier.feature_importances_
    columns = list(classifier.column_kinds_.items())

    rows = []
    for column_index in np.argsort(-importances, kind="stable")[:_MAX_REPORTED_COLUMNS]:
        name, column_type = columns[column_index]
        rows.append((name, column_type, f"{importances[column_index]:.0%}"))
    print_paragraph(format_table(("column", "read as", "importance"), rows))
