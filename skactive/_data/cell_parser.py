"""Parsing of table cells into a type and a numeric value.

A cell gives the same result whether it is a typed value or a string that represents that value.
The command derives its item keys from these results, so they are part of the store format.
"""

import datetime
import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from enum import IntEnum
from itertools import chain, count, repeat
from numbers import Real
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from skactive._data.canonical import is_missing, unescape_formula
from skactive._typing import FloatArray, IntArray


class CellType(IntEnum):
    """The type of a parsed cell. Callers rely on the order: all types above DATE are text."""

    MISSING = 0
    NUMBER = 1
    DATE = 2
    WORD = 3
    PHRASE = 4


# In Python 3.11, looking up a member of an enum is slow enough to matter once per cell.
_MISSING = CellType.MISSING
_NUMBER = CellType.NUMBER
_DATE = CellType.DATE
_WORD = CellType.WORD
_PHRASE = CellType.PHRASE

# An array of `CellType` values.
CellTypeArray: TypeAlias = NDArray[np.int8]
DecimalMark: TypeAlias = Literal[".", ","]

EPOCH = datetime.datetime(1970, 1, 1)
# Thai, Lao, Japanese and Chinese, which are written without spaces between words.
UNSPACED_SCRIPT_PATTERN = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")

_MISSING_KEYWORDS = ("", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat", "?", "-")
_KEYWORD_VALUES = {
    **dict.fromkeys(_MISSING_KEYWORDS, (CellType.MISSING, np.nan)),
    "true": (CellType.NUMBER, 1.0),
    "false": (CellType.NUMBER, 0.0),
}
# Characters. Heuristic: a longer string is never parsed as a number or a date.
_MAX_LITERAL_LENGTH = 40
# A float64 represents every 48-bit integer exactly.
_TEXT_HASH_BYTES = 6


def _compile_number_pattern(decimal_mark: str, thousands_separator: str) -> re.Pattern[str]:
    """Return a pattern that captures the sign and the magnitude of a formatted number."""
    units = "[ $€£¥%]*"
    integer = rf"(?:\d{{1,3}}(?:[{thousands_separator}' ]\d{{3}})+|\d+)"
    mantissa = rf"{integer}(?:[{decimal_mark}]\d*)?|[{decimal_mark}]\d+"
    exponent = r"(?:e[-+]?\d+)?"
    return re.compile(rf"([-+]?){units}((?:{mantissa}){exponent}){units}")


_DIGIT_PATTERN = re.compile(r"\d")
_SIMPLE_NUMBER_PATTERN = re.compile(r"-?[0-9]{1,20}(?:\.[0-9]{1,20})?")
# The next two tables are indexed by the decimal mark.
_NUMBER_PATTERNS = {
    ".": _compile_number_pattern(".", thousands_separator=","),
    ",": _compile_number_pattern(",", thousands_separator="."),
}
# These translations remove the thousands separators and make the decimal mark a point.
_NUMBER_TRANSLATIONS = {
    ".": str.maketrans("", "", ",' "),
    ",": str.maketrans(",", ".", ".' "),
}

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_DATE_FIELD = rf"\d{{1,4}}|(?:{'|'.join(_MONTHS)})[a-z]*"
_TIME_OF_DAY = (
    r",? (?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.\d+)?)? ?(?P<meridiem>[ap]m)?"
)
_DATE_PATTERN = re.compile(
    rf"(?P<first_field>{_DATE_FIELD})(?P<separator>[-/. ]) ?"
    rf"(?P<second_field>{_DATE_FIELD})[-/., ] ?"
    rf"(?P<third_field>{_DATE_FIELD})(?:{_TIME_OF_DAY})?"
)
_ISO_MONTH_PATTERN = re.compile(r"\d{4}-\d\d")
# As in POSIX, the two-digit year 69 is 1969 and 68 is 2068.
_PIVOT_YEAR = 69
_MAX_MONTH = 12
_MAX_DAY = 31


class FactorizedColumn(NamedTuple):
    """A dictionary-encoded column of hashable cells."""

    # The distinct cells.
    uniques: list[Any]
    # For each row, the index of its cell in `uniques`.
    codes: IntArray


# An array column has a float or datetime64 dtype.
Column: TypeAlias = NDArray[Any] | FactorizedColumn


class ParseOptions(NamedTuple):
    """How to parse the ambiguous cells of a column, such as "1,234" and "01/02/2024"."""

    decimal_mark: DecimalMark = "."
    day_first: bool = False
    case_sensitive: bool = False

    @classmethod
    def from_cells(cls, cells: Iterable[object]) -> Self:
        """Infer the options by a majority vote of the distinct unambiguous ``cells``."""
        texts = {
            normalize_text(cell).casefold()
            for cell in cells
            if isinstance(cell, str) and len(cell) <= _MAX_LITERAL_LENGTH
        }
        return cls(_infer_decimal_mark(texts), _infer_day_first(texts))


def factorize(cells: Sequence[object]) -> FactorizedColumn:
    """Dictionary-encode hashable ``cells``. The uniques are in order of first appearance."""
    code_by_cell: defaultdict[object, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(code_by_cell.__getitem__, cells), np.intp, len(cells))
    return FactorizedColumn(list(code_by_cell), codes)


def get_cells(column: Column) -> list[Any]:
    """Return the cell of each row of ``column``."""
    if isinstance(column, np.ndarray):
        return list(column)
    return [column.uniques[code] for code in column.codes.tolist()]


def parse_column(column: Column, options: ParseOptions) -> tuple[CellTypeArray, FloatArray]:
    """Apply `parse_cell` to a column, and return the types and values, of shape (n_samples,)."""
    if isinstance(column, FactorizedColumn):
        cell_types, values = parse_cells(column.uniques, options)
        return cell_types[column.codes], values[column.codes]

    if column.dtype.kind == "M":
        seconds = (column - np.datetime64(EPOCH, "s")) / np.timedelta64(1, "s")
        return compute_cell_types(seconds, _DATE), seconds
    return compute_cell_types(column, _NUMBER), column


def compute_cell_types(values: FloatArray, cell_type: CellType) -> CellTypeArray:
    """Return an array that is MISSING where ``values`` is NaN and ``cell_type`` elsewhere."""
    # NumPy converts a plain int much faster than a member of an enum.
    return np.where(np.isnan(values), int(_MISSING), int(cell_type)).astype(np.int8)


def parse_cells(cells: Sequence[object], options: ParseOptions) -> tuple[CellTypeArray, FloatArray]:
    """Apply `parse_cell` to ``cells``, and return the types and values, of shape (n_cells,)."""
    pairs = map(parse_cell, cells, repeat(options))
    flattened = np.fromiter(chain.from_iterable(pairs), float, 2 * len(cells))
    cell_types, values = flattened.reshape(-1, 2).T
    return cell_types.astype(np.int8), values


def parse_cell(cell: object, options: ParseOptions) -> tuple[CellType, float]:
    """Return the type and the value of ``cell``.

    The value is NaN for a missing cell, the seconds since `EPOCH` for a date, and a hash for text.
    A duration or a time of day is a number of seconds.
    """
    if isinstance(cell, str):
        return _parse_text(cell, options)
    if is_missing(cell):
        return _MISSING, np.nan
    if isinstance(cell, np.datetime64 | np.timedelta64):
        # Only a precision of microseconds or less converts to the types of `datetime`.
        return parse_cell(cell.astype(f"{cell.dtype.kind}8[us]").item(), options)
    if isinstance(cell, Real | Decimal | np.bool_):
        number = float(cell)
        return (_NUMBER, number) if np.isfinite(number) else (_MISSING, np.nan)
    if isinstance(cell, datetime.date):
        return _DATE, _to_epoch_seconds(cell)
    if isinstance(cell, datetime.timedelta):
        return _NUMBER, cell.total_seconds()
    if isinstance(cell, datetime.time):
        return _NUMBER, 3600.0 * cell.hour + 60 * cell.minute + cell.second
    return _parse_text(str(cell), options)


def normalize_text(text: str) -> str:
    """Apply NFKC normalization, remove formula escaping and collapse whitespace."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
    return " ".join(unescape_formula(text).split())


def _infer_decimal_mark(texts: set[str]) -> DecimalMark:
    point_count = sum(1 for text in texts if _NUMBER_PATTERNS["."].fullmatch(text))
    comma_count = sum(1 for text in texts if _NUMBER_PATTERNS[","].fullmatch(text))
    return "," if comma_count > point_count else "."


def _infer_day_first(texts: set[str]) -> bool:
    day_first_count = 0
    month_first_count = 0
    for match in filter(None, map(_DATE_PATTERN.fullmatch, texts)):
        first, second = match.group("first_field", "second_field")
        if not (first.isdigit() and second.isdigit()):
            continue
        if _MAX_MONTH < int(first) <= _MAX_DAY:
            day_first_count += 1
        if int(second) > _MAX_MONTH:
            month_first_count += 1
    return day_first_count > month_first_count


def _parse_text(text: str, options: ParseOptions) -> tuple[CellType, float]:
    # This common case is five times as fast as the general one.
    if options.decimal_mark == "." and _SIMPLE_NUMBER_PATTERN.fullmatch(text):
        return _NUMBER, float(text)

    text = normalize_text(text)
    casefolded = text.casefold()
    if casefolded in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[casefolded]

    if len(text) <= _MAX_LITERAL_LENGTH and _DIGIT_PATTERN.search(text):
        number = _parse_number(casefolded, options.decimal_mark)
        if number is not None:
            return _NUMBER, number
        date = _parse_date(casefolded, options.day_first)
        if date is not None:
            return _DATE, _to_epoch_seconds(date)

    encoded = (text if options.case_sensitive else casefolded).encode(errors="surrogatepass")
    text_hash = int.from_bytes(hashlib.blake2b(encoded, digest_size=_TEXT_HASH_BYTES).digest())
    if " " in text or (not text.isascii() and UNSPACED_SCRIPT_PATTERN.search(text)):
        return _PHRASE, text_hash
    return _WORD, text_hash


def _parse_number(text: str, preferred_mark: DecimalMark) -> float | None:
    """Parse a number with ``preferred_mark`` as the decimal mark, or else with the other mark."""
    text = text.replace("\N{MINUS SIGN}", "-")
    other_mark = "," if preferred_mark == "." else "."
    for decimal_mark in (preferred_mark, other_mark):
        if match := _NUMBER_PATTERNS[decimal_mark].fullmatch(text):
            sign, magnitude = match.groups()
            number = float(sign + magnitude.translate(_NUMBER_TRANSLATIONS[decimal_mark]))
            # A string that overflows, such as "12E999", is an identifier.
            return number if abs(number) < np.inf else None
    return None


def _parse_date(text: str, day_first: bool) -> datetime.datetime | None:
    try:
        if _ISO_MONTH_PATTERN.match(text):
            iso_text = f"{text}-01" if _ISO_MONTH_PATTERN.fullmatch(text) else text.upper()
            return datetime.datetime.fromisoformat(iso_text)
        if match := _DATE_PATTERN.fullmatch(text):
            return _build_datetime(match, day_first)
    except ValueError:
        # The text has the form of a date but an invalid field, such as month 13.
        return None
    return None


def _build_datetime(match: re.Match[str], day_first: bool) -> datetime.datetime | None:
    """Convert a match of `_DATE_PATTERN`. A field that is out of range raises a ValueError."""
    first, separator, second, third, hours, minutes, seconds, meridiem = match.groups()
    if first.isdigit() and len(first) == 4:
        year, month, day = first, second, third
    elif first.isdigit() and (
        day_first or separator == "." or not second.isdigit() or int(first) > _MAX_MONTH
    ):
        day, month, year = first, second, third
    else:
        month, day, year = first, second, third
    if month.isdigit() and day.isdigit() and int(month) > _MAX_MONTH:
        day, month = month, day

    is_version_or_code = separator in ". " and month.isdigit() and len(year) == 2
    if is_version_or_code or len(year) not in (2, 4):
        return None

    month_number = int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
    if hours is None:
        return datetime.datetime(_parse_year(year), month_number, int(day))

    hour = int(hours)
    if meridiem == "am":
        hour %= 12
    elif meridiem == "pm":
        hour = hour % 12 + 12
    return datetime.datetime(
        _parse_year(year), month_number, int(day), hour, int(minutes), int(seconds or 0)
    )


def _parse_year(text: str) -> int:
    year = int(text)
    if len(text) == 4:
        return year
    return 1900 + year if year >= _PIVOT_YEAR else 2000 + year


def _to_epoch_seconds(date: datetime.date) -> float:
    """Return the seconds since `EPOCH`. A date without a time zone is interpreted as UTC."""
    if not isinstance(date, datetime.datetime):
        return (date - EPOCH.date()).total_seconds()
    if date.tzinfo:
        return date.timestamp()
    return (date - EPOCH).total_seconds()
