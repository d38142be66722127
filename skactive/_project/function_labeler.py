"""The user's labeling function, which the option ``labeler`` refers to."""

import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from skactive._io.table import FileTable
from skactive._project.project import PositionLabeler

# Receives rows as dicts from header to cell, and returns any response that an Oracle accepts.
_RowLabeler: TypeAlias = Callable[[list[dict[str, object]]], object]


def create_function_labeler(reference: str, table: FileTable) -> PositionLabeler:
    """Return a labeler that passes rows of ``table`` to the function that ``reference`` names."""
    function = _import_function(reference)
    columns = dict(zip(map(str.strip, table.headers), table.columns, strict=True))

    def build_row(position: int) -> dict[str, object]:
        return {header: cells[position] for header, cells in columns.items()}

    def label_rows(positions: list[int]) -> object:
        return function(list(map(build_row, positions)))

    return label_rows


def _import_function(reference: str) -> _RowLabeler:
    """Import ``path.py:function``, or ``module:function`` from the working directory."""
    location, _, function_name = reference.rpartition(":")
    if not location or not function_name:
        raise ValueError(
            f"--labeler must be module:function, as in my_labeler:ask; got {reference!r}."
        )

    if location.endswith(".py"):
        directory = str(Path(location).parent.resolve())
        module_name = Path(location).stem
    else:
        directory = os.getcwd()
        module_name = location
    sys.path.insert(0, directory)

    function = getattr(importlib.import_module(module_name), function_name, None)
    if not callable(function):
        raise ValueError(f"{location} has no function {function_name!r}.")
    return function
