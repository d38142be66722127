"""The options of a project, which its label store saves between commands."""

from collections.abc import Sequence
from typing import Final, NamedTuple, TypedDict, cast

from skactive._io.table import normalize_cell
from skactive._targets.labels import LabelNormalizer
from skactive._typing import Label

# The value that clears a saved option. Part of the store format.
NONE: Final = "none"
# For these options, NONE is itself saved: the file has no label column, or no delimiter.
_OPTIONS_THAT_SAVE_NONE = ("known", "separator")
_GOAL_OPTIONS = ("error", "recall")


class ProjectOptions(TypedDict, total=False):
    """The saved options. The keys are part of the store format."""

    # The command-line options of the same names.
    classes: list[Label]
    id: str
    columns: list[str]
    known: str
    embeddings: str
    labeler: str
    budget: int
    error: float
    recall: float
    positive: str
    header: bool
    separator: str
    encoding: str
    worksheet: str

    # The names of the columns from which row keys are computed.
    keys: list[str]
    # The keys of the rows on sheets that have not been returned.
    sent: list[str]
    # The SHA-256 digests of the files that may be overwritten.
    spent: list[str]


class LabelingGoal(NamedTuple):
    """The objective of `label_pool`: either ``error``, or ``recall`` and ``positive``."""

    error: float | None = None
    recall: float | None = None
    positive: Label | None = None


def merge_options(saved: dict[str, object], overrides: dict[str, object]) -> ProjectOptions:
    """Apply ``overrides`` to the ``saved`` options. A new goal replaces the saved one."""
    new_goals = [name for name in _GOAL_OPTIONS if overrides.get(name, NONE) != NONE]
    if len(new_goals) > 1:
        raise ValueError("Pass either --error or --recall, not both.")
    if new_goals:
        overrides = {**dict.fromkeys(_GOAL_OPTIONS, NONE), **overrides}

    options = {
        name: value
        for name, value in (saved | overrides).items()
        if value != NONE or name in _OPTIONS_THAT_SAVE_NONE
    }
    return cast(ProjectOptions, options)


def parse_classes(values: Sequence[Label]) -> list[Label]:
    """Validate the values of ``--classes``, which may also be separated by commas."""
    if len(values) == 1:
        values = str(values[0]).split(",")
    classes = [value.strip().rstrip(",") if isinstance(value, str) else value for value in values]

    distinct_names = set(map(normalize_cell, classes))
    if len(classes) < 2 or len(distinct_names) < len(classes) or "" in distinct_names:
        raise ValueError(
            f"Pass two or more different classes, as in --classes good bad; got {classes}."
        )
    return classes


def parse_goal(options: ProjectOptions, normalizer: LabelNormalizer) -> LabelingGoal | None:
    """Validate and return the goal in ``options``, or None if they have no goal."""
    if options.get("error") == 1 or options.get("recall") == 0:
        raise ValueError(
            "--error must be below 1, and --recall above 0. For one percent, write 0.01 or 1%."
        )
    if "recall" not in options:
        return LabelingGoal(error=options["error"]) if "error" in options else None

    positive = options.get("positive", options["classes"][0])
    matches = normalizer.find_matches(positive)
    if not matches:
        raise ValueError(f"--positive {positive} is not among the classes {options['classes']}.")
    return LabelingGoal(recall=options["recall"], positive=matches[0])
