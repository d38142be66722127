"""The subcommand ``label``, which queries the terminal or the user's function."""

from skactive._cli.output import format_goal, print_goal_status, print_label_counts, print_line
from skactive._enums import StopReason
from skactive._io.table import format_cell
from skactive._project.function_labeler import create_function_labeler
from skactive._project.learning import label_to_budget, label_to_goal
from skactive._project.options import LabelingGoal
from skactive._project.project import LabelingProject, PositionLabeler
from skactive.labelers import ConsoleLabeler

# The number of labels to query without --budget or a goal, as for budget="auto".
_DEFAULT_BUDGET = 200
# The number of rows per call of the user's function, and of retries of a failed call. Heuristic.
_FUNCTION_BATCH_SIZE = 10
_FUNCTION_RETRY_COUNT = 2

_RESUME_MESSAGE = "The labels so far are saved. Run the same command to resume."


def run_label(project: LabelingProject) -> None:
    """Query labels until the budget is exhausted or the goal is certified."""
    budget = project.options.get("budget", _DEFAULT_BUDGET if project.goal is None else None)
    headers = project.table.format_headers(project.feature_columns)

    function_reference = project.options.get("labeler")
    if function_reference:
        labeler = create_function_labeler(function_reference, project.table)
        project.open_store(labeler, retries=_FUNCTION_RETRY_COUNT)
        print_line(f"Learning from {headers}, with labels from {function_reference}.")
        batch_size = _FUNCTION_BATCH_SIZE
        verbose = True
    else:
        project.open_store(_create_console_labeler(project, budget))
        print_line(f"Learning from {headers}.")
        batch_size = 1
        verbose = False

    try:
        if project.goal is None:
            _run_to_budget(project, budget, batch_size, verbose)
        else:
            _run_to_goal(project, project.goal, budget, batch_size, verbose)
    except KeyboardInterrupt:
        print_line()
        print_line(_RESUME_MESSAGE)
    except Exception as error:
        error.add_note(_RESUME_MESSAGE)
        raise
    print_label_counts(project)


def _run_to_budget(
    project: LabelingProject, budget: int | None, batch_size: int, verbose: bool
) -> None:
    classifier = label_to_budget(project, budget, batch_size, verbose)
    if classifier.stop_reason_ == StopReason.BUDGET:
        print_line(f"The budget of {budget} is exhausted. To continue, increase --budget.")
    else:
        print_line("No uncertain row remains.")


def _run_to_goal(
    project: LabelingProject, goal: LabelingGoal, budget: int | None, batch_size: int, verbose: bool
) -> None:
    print_line(f"The goal is that {format_goal(goal)}.")
    result = label_to_goal(project, budget, batch_size, verbose)

    print_goal_status(goal, result.certified)
    if result.certified:
        print_line("Run predict to write these labels.")
    elif budget is not None and result.n_queries >= budget:
        print_line(
            f"The budget of {budget} is exhausted. To continue, increase --budget, or pass "
            "--budget none."
        )


def _create_console_labeler(project: LabelingProject, budget: int | None) -> PositionLabeler:
    """Return a labeler that shows the progress and the feature columns, and prompts for a label."""
    console = ConsoleLabeler(project.options["classes"])
    table = project.table
    budget_suffix = "" if budget is None else f" of {budget}"

    def format_row(position: int) -> str | dict[str, str]:
        texts = {
            table.get_header(name): format_cell(table[name][position])
            for name in project.feature_columns
        }
        return texts if len(project.feature_columns) > 1 else next(iter(texts.values()))

    def prompt_for_labels(positions: list[int]) -> object:
        label_number = project.oracle.n_bought - project.orphaned_count + 1
        print_line()
        print_line(f"Label {label_number}{budget_suffix}, line {table.line_numbers[positions[0]]}")
        return console(list(map(format_row, positions)))

    return prompt_for_labels
