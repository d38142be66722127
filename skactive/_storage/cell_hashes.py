"""Hashes of single cells that are invariant to saving and reloading a table.

Each cell is normalized to a number or a string, and then hashed. With ``as_float32=True``, all
numbers are hashed as they would be after a cast to single precision. The hashes are part of the
store format, so any change to them needs a new format version.
"""

import datetime
import hashlib
import re
import unicodedata
from decimal import Decimal
from numbers import Integral, Real
from types import NoneType
from typing import Any

import narwhals as nw
import numpy as np

from skactive._data.canonical import canonicalize, is_missing, unescape_formula
from skactive._data.cell_parser import factorize
from skactive._data.columns import factorize_natively
from skactive._data.hashing import splitmix64
from skactive._typing import FloatArray, HashArray

# NumPy's dtype kinds for booleans, signed and unsigned integers, and floats.
NUMERIC_DTYPE_KINDS = "biuf"

# From these magnitudes on, the floating-point type cannot distinguish consecutive integers.
_FLOAT32_INTEGER_LIMIT = 2.0**24
_FLOAT64_INTEGER_LIMIT = 2**53

# Longer strings are not parsed as numbers or dates. An ISO date with nanoseconds and a UTC offset
# has 35 characters.
_MAX_PARSED_LENGTH = 40

# A leading zero, as in "007", marks a code rather than a number.
_NUMBER_PATTERN = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?")
_ISO_DATE_PATTERN = re.compile(
    r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?(Z|[-+]\d\d:?\d\d)?"
)

# The time of midnight, and digits beyond microseconds.
_IGNORED_TIME_PATTERN = re.compile(r"[ T]00:00:00$|(?<=\.\d{6})\d+")

# Values of other types can be equal and yet have different hashes, so they are not deduplicated.
_FACTORIZABLE_TYPES = {str, float, NoneType}


def hash_numbers(numbers: FloatArray, as_float32: bool) -> HashArray:
    """Return a hash of each number, in an array of the same shape.

    Numbers are rounded to single precision. Unless ``as_float32`` is True, large numbers are
    rounded to integers instead, so that consecutive ids stay distinct.
    """
    with np.errstate(over="ignore"):
        rounded = numbers.astype(np.float32).astype(float)
    if not as_float32:
        rounded = np.where(np.abs(numbers) < _FLOAT32_INTEGER_LIMIT, rounded, np.round(numbers))

    # Give all NaNs one bit pattern. Adding 0.0 turns -0.0 into 0.0.
    normalized = np.where(np.isnan(rounded), np.nan, rounded + 0.0)
    return splitmix64(normalized.view(np.uint64))


def hash_series(series: nw.Series[Any], as_float32: bool) -> HashArray:
    """Return `hash_cells` of a column, without a Python loop over numbers or repeated strings."""
    if series.dtype.is_float() or series.dtype.is_integer():
        numbers = np.asarray(series.to_numpy(), dtype=float)
        if series.dtype.is_float() or not np.any(np.abs(numbers) >= _FLOAT64_INTEGER_LIMIT):
            return hash_numbers(numbers, as_float32)

    factorized = factorize_natively(series)
    if factorized is None:
        return hash_cells(series.to_list(), as_float32)
    return _hash_each_cell(factorized.uniques, as_float32)[factorized.codes]


def hash_cells(cells: list[Any], as_float32: bool) -> HashArray:
    """Return a hash of each cell, of shape (len(cells),)."""
    if not set(map(type, cells)) <= _FACTORIZABLE_TYPES:
        return _hash_each_cell(cells, as_float32)

    uniques, codes = factorize(cells)
    return _hash_each_cell(uniques, as_float32)[codes]


def flatten_cells(value: object) -> list[Any]:
    """Return the scalars in nested lists, tuples and arrays."""
    if isinstance(value, np.ndarray) and value.dtype.kind in NUMERIC_DTYPE_KINDS:
        return value.ravel().tolist()
    if not isinstance(value, list | tuple | np.ndarray):
        return [value]

    cells = []
    for part in value:
        cells.extend(flatten_cells(part))
    return cells


def normalize_cell(value: object, as_float32: bool) -> str | float:
    """Return a number, NaN for a missing value, or a string that equivalent values share."""
    if isinstance(value, str):
        return _normalize_string(value)
    if type(value) is float:
        return value
    if is_missing(value):
        return np.nan

    if isinstance(value, np.datetime64):
        if np.isnat(value):
            return np.nan
        return _format_date(value.astype("datetime64[us]").item())
    if isinstance(value, np.timedelta64):
        return float(value.astype("timedelta64[us]") / np.timedelta64(1, "s"))
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()

    if isinstance(value, Integral) and abs(int(value)) >= _FLOAT64_INTEGER_LIMIT:
        return str(value)
    if isinstance(value, Real | np.bool_ | Decimal):
        return float(value)
    if isinstance(value, datetime.date):
        return _format_date(value)
    if isinstance(value, list | tuple | np.ndarray):
        return hash_cells(flatten_cells(value), as_float32).tobytes().hex()
    return _normalize_string(str(canonicalize(value, _get_type_name)))


def _hash_each_cell(cells: list[Any], as_float32: bool) -> HashArray:
    values = [normalize_cell(cell, as_float32) for cell in cells]
    is_string = np.array([type(value) is str for value in values], dtype=bool)

    encoded = (value.encode(errors="surrogatepass") for value in values if type(value) is str)
    digests = [hashlib.blake2b(data, digest_size=8).digest() for data in encoded]
    numbers = np.array([value for value in values if type(value) is not str], dtype=float)

    hashes = np.empty(len(values), dtype=np.uint64)
    hashes[is_string] = np.frombuffer(b"".join(digests), "<u8")
    hashes[~is_string] = hash_numbers(numbers, as_float32)
    return hashes


def _normalize_string(text: str) -> str | float:
    text = unescape_formula(text.strip())
    if not text:
        return np.nan

    if len(text) <= _MAX_PARSED_LENGTH and text[0] in "-0123456789":
        if _NUMBER_PATTERN.fullmatch(text) and abs(float(text)) < _FLOAT64_INTEGER_LIMIT:
            return float(text)
        if _ISO_DATE_PATTERN.fullmatch(text):
            return _normalize_date_string(text)

    # str() converts subclasses such as np.str_, since callers test the exact type.
    return str(unicodedata.normalize("NFC", text).replace("\r\n", "\n"))


def _normalize_date_string(text: str) -> str:
    try:
        return _format_date(datetime.datetime.fromisoformat(text))
    except (ValueError, OverflowError):
        # The string matches the pattern but is not a valid date, for example with month 13.
        return text


def _format_date(value: object) -> str:
    """Return a date or a time in ISO format, converted to UTC if it has a time zone."""
    # NumPy converts a date beyond the year 9999 to an integer.
    if not isinstance(value, datetime.date):
        return str(value)
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return _IGNORED_TIME_PATTERN.sub("", value.isoformat())


def _get_type_name(value: object) -> str:
    return type(value).__name__
