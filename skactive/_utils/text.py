"""Formatting of text for a terminal."""

from collections.abc import Iterable, Sequence
from typing import Literal

_COLUMN_SEPARATOR = "  "


def escape_control_characters(text: str) -> str:
    """Replace unprintable characters by their escape sequences.

    This prevents untrusted text from moving the cursor or imitating a prompt.
    """
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def format_table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    align: Literal["left", "right"] = "left",
) -> list[str]:
    """Format a table as lines of text with aligned columns.

    Parameters
    ----------
    header : sequence of str
        The column names.
    rows : iterable of sequences
        The cells of each row, one per column. They are converted with ``str``, and their control
        characters are escaped.
    align : {"left", "right"}, default="left"
        The alignment of every column.

    Returns
    -------
    lines : list of str
        The header line and one line per row, without trailing whitespace.
    """
    table = []
    for row in (header, *rows):
        table.append([escape_control_characters(str(cell)) for cell in row])

    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    pad = str.ljust if align == "left" else str.rjust
    return [_COLUMN_SEPARATOR.join(map(pad, cells, widths)).rstrip() for cells in table]
