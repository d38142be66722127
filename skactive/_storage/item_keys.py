"""Keys that identify an item by its exact content, in any process and any order.

A key is the hash of the item's canonical JSON. Keys are part of the store format, so any change to
them needs a new format version.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from types import NoneType
from typing import Any, NoReturn, TypeGuard

import narwhals as nw
import numpy as np

from skactive._data.canonical import canonicalize, canonicalize_floats
from skactive._data.cell_parser import factorize
from skactive._data.columns import factorize_natively
from skactive._data.containers import (
    get_column_names,
    is_huggingface_dataset,
    iter_batches,
    iter_rows,
    take_rows,
    to_narwhals_frame,
)
from skactive._data.random_order import hashes_to_sort_keys
from skactive._typing import FloatArray, HashArray, IntArray, TableLike

# Rows that are serialized at a time. Heuristic: bounds the memory of the JSON strings.
_BATCH_ROWS = 20_000

# Bytes of a float array that are serialized at a time. Heuristic: bounds the size of the copy.
_BATCH_BYTES = 4 * 2**20

_KEY_BYTES = 16

# The hexadecimal digits of a key that make up its 64-bit hash.
_HASH_DIGITS = 16

_SCALAR_TYPES = {str, int, float, bool, NoneType}

_encode_json = json.JSONEncoder().encode


def compute_key(item: object) -> str:
    """Return the key of one item, as a hexadecimal string."""
    return _hash_json(_serialize_item(item))


def compute_keys(items: TableLike) -> list[str]:
    """Return `compute_key` of each row.

    Tables are serialized column by column, which is several times as fast as row by row.
    """
    if _is_float_array(items):
        batch_size = max(_BATCH_BYTES // items[0].nbytes, 1)
        serialized_batches = map(_serialize_float_rows, iter_batches(items, batch_size))
    else:
        serialized_batches = map(_serialize_rows, iter_batches(items, _BATCH_ROWS))

    keys: list[str] = []
    for serialized_rows in serialized_batches:
        keys.extend(map(_hash_json, serialized_rows))
    return keys


def add_occurrence_suffix(key: str, occurrence_number: int) -> str:
    """Return the key of one occurrence of an item, where occurrences are numbered from 0.

    The first occurrence has no suffix, so it keeps its label when duplicates are added or removed.
    """
    return f"{key}:{occurrence_number + 1}" if occurrence_number else key


def remove_occurrence_suffix(key: str) -> str:
    """Return the key of the first occurrence of the same item."""
    return key.partition(":")[0]


def parse_occurrence_numbers(keys: Iterable[str]) -> IntArray:
    """Return the occurrence numbers that were passed to `add_occurrence_suffix`."""
    suffixes = (key.partition(":")[2] for key in keys)
    return np.array([int(suffix) - 1 if suffix else 0 for suffix in suffixes], dtype=int)


def keys_to_hashes(keys: Iterable[str]) -> HashArray:
    """Return the first 64 bits of each key, which do not depend on its occurrence suffix."""
    digits = "".join([key[:_HASH_DIGITS] for key in keys])
    return np.frombuffer(bytes.fromhex(digits), dtype="<u8")


def compute_format_1_sort_keys(keys: Iterable[str], salt: int) -> FloatArray:
    """Return the sort keys that define the audit order of a task that was created in format 1.

    Such a task keeps this order, because its stored audit labels were queried in it.
    """
    occurrence_counts: Counter[str] = Counter()
    digests = []
    for key in keys:
        occurrence_counts[key] += 1
        text = f"{salt}:{key}:{occurrence_counts[key]}"
        digests.append(hashlib.blake2b(text.encode(), digest_size=8).digest())
    return hashes_to_sort_keys(np.frombuffer(b"".join(digests), dtype="<u8"))


def _is_float_array(items: TableLike) -> TypeGuard[FloatArray]:
    """Return whether ``items`` is a non-empty NumPy array whose rows are arrays of floats."""
    if not isinstance(items, np.ndarray) or type(items) not in (np.ndarray, np.memmap):
        return False
    return items.ndim > 1 and items.dtype.kind == "f" and items.size > 0


def _hash_json(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=_KEY_BYTES).hexdigest()


def _serialize_item(item: object) -> str:
    return _encode_json(canonicalize(item, _reject_unsupported_value))


def _serialize_float_rows(rows: FloatArray) -> Iterable[str]:
    """Return `_serialize_item` of each row, by writing its JSON directly."""
    prefix = f'{{"array": [{list(rows.shape[1:])}, "'
    return (f'{prefix}{hashlib.blake2b(row).hexdigest()}"]}}' for row in canonicalize_floats(rows))


def _serialize_rows(items: TableLike) -> Iterable[str]:
    """Return `_serialize_item` of each row, column by column where possible."""
    # A Hugging Face dataset may decode its rows, which then differ from the stored columns.
    frame = None if is_huggingface_dataset(items) else to_narwhals_frame(items)
    if frame is not None and (names := get_column_names(items)):
        columns = [_serialize_series(series) for series in frame.iter_columns()]
        return _join_columns(names, columns)

    rows = list(iter_rows(items))
    if not _are_uniform_dicts(rows):
        return _serialize_cells(rows)

    columns = []
    for name in rows[0]:
        columns.append(_serialize_cells([row[name] for row in rows]))
    return _join_columns(list(rows[0]), columns)


def _join_columns(names: list[Any], columns: list[list[str]]) -> Iterator[str]:
    """Return the JSON of each row as a mapping, given the JSON of each cell."""
    name_strings = [str(name) for name in names]
    order = sorted(range(len(names)), key=name_strings.__getitem__)

    # One %-format template for all rows is faster than encoding each row.
    escaped_names = [_encode_json(name_strings[index]).replace("%", "%%") for index in order]
    pairs = ", ".join(f"[{name}, %s]" for name in escaped_names)
    template = f'{{"mapping": [{pairs}]}}'
    return map(template.__mod__, zip(*take_rows(columns, order), strict=True))


def _serialize_series(series: nw.Series[Any]) -> list[str]:
    factorized = factorize_natively(series)
    if factorized is None:
        return _serialize_cells(series.to_list())
    return take_rows(_serialize_cells(factorized.uniques), factorized.codes)


def _serialize_cells(cells: list[Any]) -> list[str]:
    """Return `_serialize_item` of each cell, with repeated scalars serialized only once."""
    cell_types = set(map(type, cells))
    if not cell_types <= _SCALAR_TYPES:
        return list(map(_serialize_item, cells))

    uniques, codes = factorize(cells)
    if str in cell_types:
        serialized = list(map(_serialize_item, uniques))
    else:
        # No number contains the separator, so serialize them as one list and split it.
        serialized = _serialize_item(uniques)[1:-1].split(", ")
    return take_rows(serialized, codes)


def _are_uniform_dicts(rows: list[Any]) -> bool:
    """Return whether all rows are dicts with the same string keys in the same order."""
    return (
        set(map(type, rows)) == {dict}
        and len(set(map(tuple, rows))) == 1
        and set(map(type, rows[0])) == {str}
    )


def _reject_unsupported_value(value: object) -> NoReturn:
    raise TypeError(
        f"Items that contain a value of type {type(value).__name__} cannot be identified by their "
        "content. Pass Oracle(..., ids=...) with one string or number per item."
    )
