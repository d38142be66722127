"""The subcommands ``ask`` and ``tell``, which export and import a sheet."""

from pathlib import Path

from skactive._cli.output import print_line
from skactive._project.label_columns import SKIP
from skactive._project.project import LabelingProject
from skactive._project.sheets import export_sheet, import_sheet


def run_ask(
    project: LabelingProject, output_path: Path, max_count: int, pending_only: bool
) -> None:
    """Write a sheet of rows to label."""
    project.open_store()
    summary = export_sheet(project, output_path, max_count, pending_only)
    if summary.written_count == 0:
        if pending_only:
            print_line("There is no outstanding sheet.")
        else:
            print_line("No informative row remains to be labeled.")
        return

    classes = ", ".join(map(str, project.options["classes"]))
    print_line(
        f"Wrote {summary.written_count} rows to {output_path}. "
        f"Fill its {project.output_columns.label!r} column with {classes} or {SKIP}."
    )
    if summary.previously_pending_count and not pending_only:
        print_line(
            f"{summary.previously_pending_count} rows of earlier sheets are still outstanding. "
            "If a sheet is lost, ask --again rewrites them."
        )


def run_tell(project: LabelingProject, sheet_path: Path, encoding: str | None) -> None:
    """Save the labels of a returned sheet."""
    project.open_store()
    summary = import_sheet(project, sheet_path, encoding)

    print_line(
        f"Saved {summary.new_count} new labels from {sheet_path}, "
        f"and changed {summary.changed_count}."
    )
    if summary.orphaned_count:
        print_line(
            f"{summary.orphaned_count} of its rows have been edited or deleted in "
            f"{project.table.path}. Their labels are kept in the store."
        )
    if summary.unlabeled_count:
        print_line(
            f"{summary.unlabeled_count} rows have no label from an annotator. They can be labeled "
            "later, and may be selected again."
        )
