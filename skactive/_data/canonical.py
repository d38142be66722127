"""The canonical JSON form of a raw item, independent of its container.

Label stores hold hashes of this form, so every output of this module is part of the store format.
Changing it requires a new format version.
"""

import datetime
import hashlib
from collections.abc import Callable, Mapping
from decimal import Decimal
from numbers import Integral, Real
from operator import itemgetter
from pathlib import PurePath
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np

from skactive._typing import FloatArray

# A spreadsheet evaluates a cell that starts with one of these characters.
FORMULA_PREFIXES = ("=", "+", "-", "@")

# Returns a JSON-serializable replacement for a value of an unsupported type, or raises.
_Fallback: TypeAlias = Callable[[Any], object]


def unescape_formula(text: str) -> str:
    """Remove the leading apostrophe that an export adds to keep ``text`` from being evaluated."""
    if text[:1] == "'" and text[1:].lstrip().startswith(FORMULA_PREFIXES):
        return text[1:]
    return text


def is_missing(value: object) -> bool:
    """Return whether ``value`` is None, NaN, or the NA or NaT of pandas."""
    return (
        value is None
        or type(value).__name__ in ("NAType", "NaTType")
        or (isinstance(value, Real) and value != value)
    )


def canonicalize(value: object, fallback: _Fallback) -> object:
    """Convert ``value`` to a JSON-serializable form that survives reloading it from a file.

    The form does not distinguish 1 from 1.0, None from NaN, or the order of a mapping's keys.
    ``fallback`` is called for each value of an unsupported type.
    """
    # Test the common concrete types first, because checks against abstract classes are slow.
    if isinstance(value, str) or type(value) is int:
        return value
    if type(value) is float:
        if value != value:
            return None
        return int(value) if value.is_integer() else value
    if type(value) is dict:
        return _canonicalize_mapping(value, fallback)

    if is_missing(value):
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        return {"time": str(value)}
    if isinstance(value, Integral | np.bool_):
        return int(value)
    if isinstance(value, Real):
        number = float(value)
        return int(number) if number.is_integer() else number

    if isinstance(value, np.ndarray):
        if value.dtype.kind != "f":
            return canonicalize(value.tolist(), fallback)
        digest = hashlib.blake2b(canonicalize_floats(value).tobytes()).hexdigest()
        return {"array": [value.shape, digest]}
    if isinstance(value, list | tuple):
        return [canonicalize(element, fallback) for element in value]
    if isinstance(value, Mapping):
        return _canonicalize_mapping(value, fallback)

    if isinstance(value, PurePath):
        return value.as_posix()
    if isinstance(value, bytes):
        return {"bytes": hashlib.blake2b(value).hexdigest()}
    if isinstance(value, datetime.date | datetime.time):
        return {"time": value.isoformat()}
    if isinstance(value, datetime.timedelta):
        return {"seconds": value.total_seconds()}
    if isinstance(value, Decimal | UUID):
        return str(value)
    return fallback(value)


def canonicalize_floats(values: FloatArray) -> FloatArray:
    """Return ``values`` as little-endian float64, with one bit pattern for NaN and one for 0."""
    # Adding 0.0 converts -0.0 to 0.0.
    return np.where(np.isnan(values), np.nan, values + 0.0).astype("<f8", order="C")


def _canonicalize_mapping(mapping: Mapping[Any, object], fallback: _Fallback) -> object:
    pairs = [[str(key), canonicalize(value, fallback)] for key, value in mapping.items()]
    return {"mapping": sorted(pairs, key=itemgetter(0))}
