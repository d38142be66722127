"""The columns of a file that hold labels: known labels, answers on a sheet, or predictions."""

import re
from collections.abc import Collection
from typing import NamedTuple, Self

from skactive._data.canonical import unescape_formula
from skactive._io.table import FileTable, format_cell, normalize_cell
from skactive._label_pool.item_labels import MODEL, ORACLE
from skactive._targets.labels import LabelNormalizer, is_blank
from skactive._typing import Label

# The text with which an annotator abstains on a sheet.
SKIP = "skip"

# The prefix of an output column whose plain name the file already uses.
_OUTPUT_PREFIX = "skactive_"
_OUTPUT_LABEL_NAMES = ("label", f"{_OUTPUT_PREFIX}label")
_LABEL_NAME_PATTERN = re.compile(r"label|decision|verdict|annotation|^(class|target)$")
# A column of class names with a larger fraction of blank cells may hold labels. Heuristic.
_MIN_BLANK_FRACTION = 0.5


class OutputColumnNames(NamedTuple):
    """The names of the output columns, which do not collide with the user's other columns."""

    label: str
    source: str
    confidence: str

    @classmethod
    def from_table(cls, table: FileTable, known_column: str | None) -> Self:
        """Choose the names. Output columns that ``table`` already has are reused."""
        if known_column is not None and known_column in _OUTPUT_LABEL_NAMES:
            label = known_column
        else:
            label = _make_unique_name(table, "label")

        if prediction_columns := find_prediction_columns(table):
            return cls(label, *prediction_columns)
        return cls(
            label, _make_unique_name(table, "source"), _make_unique_name(table, "confidence")
        )


def find_prediction_columns(table: FileTable) -> list[str]:
    """Return the source and confidence columns if ``predict`` wrote ``table``, or else []."""
    source_column = _prefer_prefixed_name(table, "source")
    confidence_column = _prefer_prefixed_name(table, "confidence")
    if source_column not in table.names or confidence_column not in table.names:
        return []

    sources = set(map(normalize_cell, table.factorize_column(source_column).uniques)) - {""}
    if sources and sources <= {ORACLE, MODEL}:
        return [source_column, confidence_column]
    return []


def detect_known_column(
    table: FileTable, normalizer: LabelNormalizer, excluded_columns: Collection[str]
) -> str | None:
    """Return the column whose name and values show that it holds labels, if there is one.

    Raises
    ------
    ValueError
        If several columns qualify, or if only the values of a column suggest labels.
    """
    named_candidates = []
    sparse_candidates = []
    for name in table.names:
        if name in excluded_columns:
            continue

        texts = list(filter(str.strip, table.factorize_column(name).uniques))
        if name in _OUTPUT_LABEL_NAMES and (not texts or any(map(normalizer.find_matches, texts))):
            return name
        if not all(map(normalizer.find_matches, texts)):
            continue

        if _LABEL_NAME_PATTERN.search(name):
            named_candidates.append(name)
        elif texts and sum(table.map_column(is_blank, name)) > _MIN_BLANK_FRACTION * len(table):
            sparse_candidates.append(name)

    if len(named_candidates) == 1:
        return named_candidates[0]

    candidates = named_candidates or sparse_candidates
    if candidates:
        raise ValueError(
            f"In {table.path}, {table.format_headers(candidates)} may hold known labels. "
            "Pass the label column as --known, or pass --known none."
        )
    return None


def read_labels(
    table: FileTable, label_column: str, normalizer: LabelNormalizer
) -> dict[int, Label | None]:
    """Return the labels in a column by position, with None for an abstention.

    Blank cells and the model's own predictions are omitted.
    """
    prediction_columns = find_prediction_columns(table)
    sources = table[prediction_columns[0]] if prediction_columns else None

    labels: dict[int, Label | None] = {}
    for position, cell in enumerate(table[label_column]):
        if is_blank(cell) or (sources is not None and normalize_cell(sources[position]) == MODEL):
            continue

        text = format_cell(cell)
        if text not in normalizer.seen_labels:
            text = unescape_formula(text.strip())
        matches = [text] if text in normalizer.seen_labels else normalizer.find_matches(text)

        if len(matches) != 1 and normalize_cell(text) != SKIP:
            quantifier = "several" if matches else "none"
            classes = ", ".join(map(repr, normalizer.classes or []))
            raise ValueError(
                f"{table.format_location(position)}: the label {text!r:.100} matches {quantifier} "
                f"of the classes {classes}. Correct it, or add it to --classes."
            )
        labels[position] = matches[0] if matches else None
    return labels


def _make_unique_name(table: FileTable, name: str) -> str:
    while name in table.names:
        name = _OUTPUT_PREFIX + name
    return name


def _prefer_prefixed_name(table: FileTable, name: str) -> str:
    prefixed_name = _OUTPUT_PREFIX + name
    return prefixed_name if prefixed_name in table.names else name
