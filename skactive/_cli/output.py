"""Printing of the messages that several subcommands share."""

from collections.abc import Iterable

from skactive._project.options import LabelingGoal
from skactive._project.project import LabelingProject
from skactive._utils.text import escape_control_characters


def print_line(line: str = "") -> None:
    """Print one line, with its control characters escaped."""
    print(escape_control_characters(line), flush=True)


def print_paragraph(lines: Iterable[str]) -> None:
    """Print a blank line followed by ``lines``."""
    print_line()
    for line in lines:
        print_line(line)


def print_label_counts(project: LabelingProject) -> None:
    """Print how many rows are labeled, known, skipped and pending."""
    counts = project.count_labels()
    parts = [f"{project.table.path}: {len(project.table):,} rows, {counts.labeled:,} labeled"]
    if counts.known:
        parts.append(f"{counts.known:,} from the column {project.known_column!r}")
    if counts.skipped:
        parts.append(f"{counts.skipped:,} skipped")
    if counts.pending:
        parts.append(f"{counts.pending:,} on outstanding sheets")
    print_line("; ".join(parts) + ".")

    if project.orphaned_count:
        message = f"{project.orphaned_count:,} saved labels belong to edited or deleted rows."
        if not project.id_column:
            message += " With --id, a row keeps its label when it is edited."
        print_line(message)


def format_goal(goal: LabelingGoal) -> str:
    """Return the statement that ``goal`` certifies, as a clause."""
    if goal.recall is not None:
        return f"at least {100 * goal.recall:g}% of the rows of the class {goal.positive} are found"

    assert goal.error is not None
    return f"at most {100 * goal.error:g}% of the file's labels differ from the labeler's"


def print_goal_status(goal: LabelingGoal, is_certified: bool) -> None:
    """Print whether ``goal`` is certified."""
    if is_certified:
        print_line(f"With 95% confidence, {format_goal(goal)}.")
    else:
        print_line(f"It is not yet certified that {format_goal(goal)}.")
