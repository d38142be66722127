"""Writing of a project's output files, without overwriting the user's work."""

import hashlib
from pathlib import Path

from skactive._io.csv_reader import DELIMITERS
from skactive._io.table import FileTable
from skactive._io.writers import check_output_path, write_table
from skactive._project.options import NONE
from skactive._project.project import LabelingProject


def check_output_file(project: LabelingProject, path: Path) -> None:
    """Raise a ValueError unless ``path`` is valid, and is either new or marked as overwritable."""
    check_output_path(path)
    if not path.exists():
        return
    if path.samefile(project.table.path) or not project.is_overwritable(compute_file_digest(path)):
        raise ValueError(
            f"{path} exists, and may contain data that is not saved elsewhere. Choose another "
            "name, or delete the file."
        )


def write_output_file(project: LabelingProject, table: FileTable, path: Path) -> None:
    """Write ``table``. A CSV file gets the project's separator, or else commas."""
    # The file may have appeared since the caller's check, because training takes time.
    check_output_file(project, path)
    separator = project.options.get("separator", NONE)
    write_table(table, path, "," if separator in (NONE, "tab") else DELIMITERS[separator])


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 digest of a file. It is part of the store format."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
