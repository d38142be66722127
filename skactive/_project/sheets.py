"""Export and import of sheets: files of rows that an annotator labels outside the program."""

from pathlib import Path
from typing import NamedTuple

from skactive._io.header_detection import ReadOptions
from skactive._io.readers import read_table
from skactive._io.table import FileTable
from skactive._project.label_columns import find_prediction_columns, read_labels
from skactive._project.learning import select_rows
from skactive._project.output_files import check_output_file, compute_file_digest, write_output_file
from skactive._project.project import LabelingProject
from skactive._project.row_matching import RowMatch, RowMatcher
from skactive._typing import Label


class ExportSummary(NamedTuple):
    """The number of rows that were written, and of those that were already pending."""

    written_count: int
    previously_pending_count: int


class ImportSummary(NamedTuple):
    """The effects of importing a sheet."""

    new_count: int
    changed_count: int
    # Labeled rows of the sheet that are no longer in the project's file.
    orphaned_count: int
    unlabeled_count: int


def export_sheet(
    project: LabelingProject, path: Path, max_count: int, pending_only: bool = False
) -> ExportSummary:
    """Write rows with an empty label column to ``path``, and mark them as pending.

    Parameters
    ----------
    project : LabelingProject
        The project, whose store is open.
    path : Path
        The output file. It is not created if there is no row to write.
    max_count : int
        The maximum number of new rows to select.
    pending_only : bool, default=False
        If True, write all rows of outstanding sheets instead of selecting new rows.

    Returns
    -------
    summary : ExportSummary
        The row counts.
    """
    check_output_file(project, path)

    # Duplicate rows share a key, and only one of them is written.
    pending_positions = {
        project.row_keys[position]: position for position in project.find_pending_positions()
    }
    if pending_only:
        positions = list(pending_positions.values())
    else:
        positions = select_rows(project, max_count)

    if positions:
        empty_names = [project.output_columns.label, *find_prediction_columns(project.table)]
        empty_columns = {name: [None] * len(positions) for name in empty_names}
        sheet = project.table.take_rows(positions).with_columns(empty_columns)
        write_output_file(project, sheet, path)
        project.mark_pending(positions)
    return ExportSummary(len(positions), len(pending_positions))


def import_sheet(project: LabelingProject, path: Path, encoding: str | None) -> ImportSummary:
    """Save the labels of a returned sheet, and clear the pending status of its rows.

    Raises
    ------
    ValueError
        If a label is invalid, or a labeled row cannot be matched. No label is saved then.
    """
    sheet = _read_sheet(project, path, encoding)
    label_column = sheet.find_column(project.output_columns.label)
    labels = read_labels(sheet, label_column, project.normalizer)

    matcher = RowMatcher(project, sheet)
    matches = {sheet_index: matcher.match_row(sheet_index) for sheet_index in labels}
    _check_conflicts(project, sheet, labels, matches)
    new_count, changed_count = _save_labels(project, labels, matches)
    orphaned_count = sum(match.position is None for match in matches.values())

    # An unlabeled row need not match. If it does, it can be selected again.
    for sheet_index in range(len(sheet)):
        if sheet_index not in labels:
            match = matcher.try_match_row(sheet_index)
            if isinstance(match, RowMatch) and match.position is not None:
                matches[sheet_index] = match
    project.clear_pending({match.key for match in matches.values()})

    is_redundant = len(matches) == len(sheet) and all(
        matcher.is_unedited(sheet_index, match) for sheet_index, match in matches.items()
    )
    if is_redundant:
        project.mark_overwritable(compute_file_digest(path))
    return ImportSummary(new_count, changed_count, orphaned_count, len(sheet) - len(labels))


def _read_sheet(project: LabelingProject, path: Path, encoding: str | None) -> FileTable:
    options = ReadOptions((project.output_columns.label,), has_header=True, encoding=encoding)
    try:
        return read_table(path, options)
    except UnicodeError as error:
        raise ValueError(
            f"{error}, or pass --sheet-encoding cp1252 or --sheet-encoding utf-16."
        ) from error


def _check_conflicts(
    project: LabelingProject,
    sheet: FileTable,
    labels: dict[int, Label | None],
    matches: dict[int, RowMatch],
) -> None:
    """Raise a ValueError if a label contradicts another row of the sheet or a known label."""
    first_indices: dict[str, int] = {}
    for sheet_index, label in labels.items():
        key = matches[sheet_index].key
        first_index = first_indices.setdefault(key, sheet_index)
        if labels[first_index] != label:
            raise ValueError(
                f"{sheet.format_location(sheet_index)}: line {sheet.line_numbers[first_index]} is "
                "the same row with another label."
            )

        known_label = project.known_labels.get(key, label)
        if label is not None and known_label != label:
            raise ValueError(
                f"{sheet.format_location(sheet_index)}: the label is {label!r}, but "
                f"{project.table.path} labels this row {known_label!r}. Change one of them."
            )


def _save_labels(
    project: LabelingProject, labels: dict[int, Label | None], matches: dict[int, RowMatch]
) -> tuple[int, int]:
    """Save the labels of a sheet. Return the numbers of new and of changed labels."""
    saved_labels = project.store.load_labels()
    updates = {}
    for sheet_index, label in labels.items():
        key = matches[sheet_index].key
        # An abstention does not replace a saved label.
        is_ignored = key in project.known_labels or (label is None and key in saved_labels)
        if not is_ignored:
            updates[key] = label

    positions = [match.position for match in matches.values() if match.position is not None]
    project.save_labels(updates, positions)

    existing_keys = updates.keys() & saved_labels.keys()
    changed_count = sum(saved_labels[key].label != updates[key] for key in existing_keys)
    return len(updates) - len(existing_keys), changed_count
