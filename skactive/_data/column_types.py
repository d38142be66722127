"""Inference of a column's type from a sample of its parsed cells."""

import re
from enum import StrEnum

import numpy as np

from skactive._data.cell_parser import CellType, CellTypeArray
from skactive._typing import FloatArray

_ID_NAME_PATTERN = re.compile(
    # A separate word at the end or the start, as in "customer_id" or "id number".
    r"(?i:(^|[\s_.-])(id|uid|uuid|guid|key)$|^id[\s_.-])"
    # Camel case, as in "customerId".
    r"|[a-z](Id|ID)$"
    # The names that spreadsheets and data frames give to a row index.
    r"|(?i:^(|#|no\.?|nr|index|idx|row|row[\s_]?(id|num|number|names?)"
    r"|unnamed: \d+|__index_level_\d+__)$)"
)

# Heuristic: non-missing cells that are required to recognize an id column.
_MIN_ID_CELLS = 20
# Heuristic: fraction of distinct cells in an id column. It is below 1 to allow duplicate rows.
_MIN_ID_UNIQUE_FRACTION = 0.9
# Heuristic: distinct numbers or dates per distinct string in a numeric or date column.
_MIN_NUMERIC_TO_TEXT_RATIO = 2
# Heuristic: with more distinct phrases than this, the words that they share are informative.
_MAX_CATEGORY_PHRASES = 50


class ColumnType(StrEnum):
    """How a column is converted to features. ``column_kinds_`` shows the values."""

    NUMBER = "number"
    DATE = "date"
    CATEGORY = "category"
    TEXT = "text"
    ID = "id"
    CONSTANT = "constant"

    @property
    def is_informative(self) -> bool:
        """Whether a model uses columns of this type."""
        return self not in (ColumnType.ID, ColumnType.CONSTANT)


def is_id_name(name: object) -> bool:
    """Return whether the column name ``name`` suggests an identifier or a row index."""
    return isinstance(name, str) and _ID_NAME_PATTERN.search(name.strip()) is not None


def infer_column_type(
    cell_types: CellTypeArray,
    values: FloatArray,
    name: object,
    *,
    is_categorical: bool,
    is_only_column: bool,
) -> ColumnType:
    """Infer the type of a column.

    Parameters
    ----------
    cell_types, values : ndarray of shape (n_samples,)
        The parsed cells.
    name : object
        The column name, or None. A numeric column is an id only if its name suggests so, because
        counts and years can have the same distribution as ids.
    is_categorical : bool
        Whether the column has a categorical dtype.
    is_only_column : bool
        Whether the table has no other informative column. If so, strings are treated as text.

    Returns
    -------
    column_type : ColumnType
        The inferred type.
    """
    is_present = cell_types != CellType.MISSING
    present_types = cell_types[is_present]
    cell_count = len(present_types)
    uniques, first_indices = np.unique(values[is_present], return_index=True)
    if cell_count == 0 or (len(uniques) == 1 and is_present.all()):
        return ColumnType.CONSTANT

    is_nearly_unique = (
        cell_count >= _MIN_ID_CELLS and len(uniques) >= _MIN_ID_UNIQUE_FRACTION * cell_count
    )
    if is_nearly_unique and is_id_name(name) and not is_only_column and np.all(uniques % 1 == 0):
        return ColumnType.ID

    # These counts are of distinct cells.
    type_counts = np.bincount(present_types[first_indices], minlength=len(CellType))
    _, number_count, date_count, word_count, phrase_count = type_counts
    string_count = word_count + phrase_count

    is_numeric = (
        np.count_nonzero(present_types <= CellType.DATE) >= cell_count / 2
        and max(number_count, date_count) > _MIN_NUMERIC_TO_TEXT_RATIO * string_count
    )
    if is_numeric and not is_categorical:
        return ColumnType.NUMBER if number_count > date_count else ColumnType.DATE
    if is_only_column and string_count > 0:
        return ColumnType.TEXT

    has_mostly_phrases = phrase_count > len(uniques) / 2
    if has_mostly_phrases and len(uniques) > min(_MAX_CATEGORY_PHRASES, cell_count / 2):
        return ColumnType.TEXT
    return ColumnType.ID if is_nearly_unique else ColumnType.CATEGORY
