"""Fingerprints, which identify a labeled item after its exact content has changed.

A fingerprint has one 64-bit bucket per column, which holds the hash of the normalized cell. An item
with more than ``MAX_BUCKETS`` columns adds the hash of column ``j`` to bucket ``j % MAX_BUCKETS``.
The sum of the buckets is the item's hash. All of this is part of the store format.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from skactive._data.containers import (
    count_rows,
    get_column_names,
    is_sparse,
    iter_batches,
    iter_rows,
    take_rows,
    to_narwhals_frame,
)
from skactive._data.hashing import RowHasher, splitmix64
from skactive._storage.cell_hashes import (
    NUMERIC_DTYPE_KINDS,
    flatten_cells,
    hash_cells,
    hash_numbers,
    hash_series,
    normalize_cell,
)
from skactive._typing import HashArray, IntArray, TableLike

# Limits a stored fingerprint to 512 bytes.
MAX_BUCKETS = 64

# Cells that are hashed at a time. Heuristic: bounds the size of temporary arrays.
_BATCH_CELLS = 2**18

# Items that are examined to detect columns of row numbers. Heuristic.
_ROW_NUMBER_SAMPLE_SIZE = 100

# Row numbers span less than this multiple of the item count. Heuristic: allows for deleted rows.
_MAX_ROW_NUMBER_SPAN = 2

# The names of the columns, or their indices if they have no names.
Columns: TypeAlias = list[str | int]


class FingerprintSchema(NamedTuple):
    """The description of what a fingerprint covers.

    Attributes
    ----------
    describes_ids : bool
        Whether the fingerprint is of the item's id rather than of its content.
    columns : list of str or list of int
        The columns, in the order of the buckets.
    as_float32 : bool
        Whether numbers were hashed as they would be after a cast to single precision.
    """

    describes_ids: bool
    columns: Columns
    as_float32: bool = False

    def to_json(self) -> str:
        """Serialize the schema. Unnamed columns are stored as a count, since images have many."""
        columns = len(self.columns) if isinstance(self.columns[0], int) else self.columns
        return json.dumps([self.describes_ids, columns, self.as_float32])

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Parse the output of `to_json`."""
        describes_ids, columns, as_float32 = json.loads(text)
        if isinstance(columns, int):
            columns = list(range(columns))
        return cls(describes_ids, columns, as_float32)


class ItemFingerprint(NamedTuple):
    """A fingerprint as it is stored, with its buckets as little-endian bytes."""

    key: str
    schema_json: str
    bucket_bytes: bytes


class FingerprintGroup(NamedTuple):
    """Stored fingerprints that have the same schema."""

    schema_json: str
    schema: FingerprintSchema
    fingerprints: list[ItemFingerprint]

    def get_keys(self) -> list[str]:
        """Return the key of each fingerprint."""
        return [fingerprint.key for fingerprint in self.fingerprints]

    def stack_buckets(self) -> HashArray:
        """Return the buckets of a non-empty group, of shape (n_fingerprints, n_buckets)."""
        data = b"".join(fingerprint.bucket_bytes for fingerprint in self.fingerprints)
        return np.frombuffer(data, "<u8").reshape(len(self.fingerprints), -1)

    def select_keys(self, keys: Collection[str]) -> Self:
        """Return a group of the fingerprints that have one of ``keys``."""
        selected = [fingerprint for fingerprint in self.fingerprints if fingerprint.key in keys]
        return self._replace(fingerprints=selected)


def group_fingerprints(
    fingerprints: Iterable[ItemFingerprint], keys: Collection[str]
) -> list[FingerprintGroup]:
    """Group the fingerprints that have one of ``keys`` by their schema."""
    by_schema: dict[str, list[ItemFingerprint]] = {}
    for fingerprint in fingerprints:
        if fingerprint.key in keys:
            by_schema.setdefault(fingerprint.schema_json, []).append(fingerprint)

    return [
        FingerprintGroup(schema_json, FingerprintSchema.from_json(schema_json), members)
        for schema_json, members in by_schema.items()
    ]


class ItemFingerprinter:
    """A view of items as a table of cells, from which fingerprints are computed.

    An item without columns, such as a string, is a single cell. In all methods, column ``j`` of
    the fingerprint is column ``column_map[j]`` of the items.

    Parameters
    ----------
    items : table-like
        The items, or their ids.

    Attributes
    ----------
    columns : list of str or list of int
        The case-folded column names, or the column indices if there are no names.
    """

    def __init__(self, items: TableLike) -> None:
        self._items = items
        self._item_count = count_rows(items)
        self._is_numeric_array = (
            isinstance(items, np.ndarray)
            and items.dtype.kind in NUMERIC_DTYPE_KINDS
            and items.size > 0
        )

        first_item = None
        if self._item_count > 0 and not is_sparse(items):
            first_item = next(iter_rows(take_rows(items, [0])))

        self._column_names = get_column_names(items) or []
        if not self._column_names and isinstance(first_item, Mapping):
            self._column_names = list(first_item)
        self._flattens_items = not self._column_names and self._are_equally_long(first_item)

        self.columns: Columns = [0]
        if self._column_names:
            self.columns = [str(name).strip().casefold() for name in self._column_names]
        elif self._flattens_items:
            self.columns = list(range(max(len(flatten_cells(first_item)), 1)))

    def compute_buckets(
        self, item_indices: Sequence[int], column_map: Sequence[int], as_float32: bool = False
    ) -> HashArray:
        """Return the buckets of some items, of shape (len(item_indices), n_buckets)."""
        cell_hashes = self._hash_cells(take_rows(self._items, item_indices), as_float32)
        return _sum_into_buckets(cell_hashes, column_map)

    def iter_buckets(
        self, column_map: Sequence[int], as_float32: bool = False
    ) -> Iterator[HashArray]:
        """Yield the buckets of all items, in batches of shape (batch_size, n_buckets)."""
        batch_size = max(_BATCH_CELLS // len(self.columns), 1)
        for batch in iter_batches(self._items, batch_size):
            yield _sum_into_buckets(self._hash_cells(batch, as_float32), column_map)

    def compute_item_hashes(
        self,
        column_map: Sequence[int],
        bucket_indices: IntArray | slice = slice(None),
        as_float32: bool = False,
    ) -> HashArray:
        """Return the sum of the buckets at ``bucket_indices``, of shape (n_items,)."""
        sums = [
            buckets[:, bucket_indices].sum(axis=1)
            for buckets in self.iter_buckets(column_map, as_float32)
        ]
        return np.concatenate(sums) if sums else np.zeros(0, dtype=np.uint64)

    def create_fingerprints(
        self, item_indices: Sequence[int], keys: Sequence[str], describes_ids: bool
    ) -> list[ItemFingerprint]:
        """Return the fingerprints to store for some items, given their keys.

        An item whose buckets change in a cast to single precision gets a second fingerprint.
        """
        column_map = range(len(self.columns))
        exact_buckets = self.compute_buckets(item_indices, column_map).astype("<u8")
        cast_buckets = self.compute_buckets(item_indices, column_map, as_float32=True).astype("<u8")
        exact_schema = FingerprintSchema(describes_ids, self.columns).to_json()
        cast_schema = FingerprintSchema(describes_ids, self.columns, as_float32=True).to_json()

        fingerprints = [
            ItemFingerprint(key, exact_schema, buckets.tobytes())
            for key, buckets in zip(keys, exact_buckets, strict=True)
        ]
        is_changed = (exact_buckets != cast_buckets).any(axis=1)
        for index in np.flatnonzero(is_changed).tolist():
            bucket_bytes = cast_buckets[index].tobytes()
            fingerprints.append(ItemFingerprint(keys[index], cast_schema, bucket_bytes))
        return fingerprints

    def find_row_number_columns(self) -> set[int]:
        """Return the indices of the columns that only number the items.

        Unrelated tables agree in such columns, so a match in one of them is no evidence.
        """
        sample_size = min(self._item_count, _ROW_NUMBER_SAMPLE_SIZE)
        if is_sparse(self._items) or sample_size == 0:
            return set()

        cells = self._list_cells(take_rows(self._items, range(sample_size)))
        values = [normalize_cell(cell, as_float32=False) for cell in cells]
        numbers = np.array([np.nan if type(value) is str else value for value in values])
        numbers = numbers.reshape(sample_size, -1)
        is_integer = (numbers == np.round(numbers)) & np.isfinite(numbers)

        row_number_columns = set()
        for column_index in np.flatnonzero(is_integer.all(axis=0)).tolist():
            column = numbers[:, column_index]
            is_distinct = len(set(column)) == sample_size
            if is_distinct and np.ptp(column) < _MAX_ROW_NUMBER_SPAN * self._item_count:
                row_number_columns.add(column_index)
        return row_number_columns

    def _are_equally_long(self, first_item: object) -> bool:
        """Return whether all items are lists, tuples or arrays of the length of the first."""
        if not isinstance(first_item, list | tuple | np.ndarray):
            return False
        if self._is_numeric_array:
            return True

        length = len(first_item)
        return all(
            isinstance(item, list | tuple | np.ndarray) and len(item) == length
            for item in iter_rows(self._items)
        )

    def _hash_cells(self, items: TableLike, as_float32: bool) -> HashArray:
        """Return the hash of each cell, of shape (n_items, n_columns)."""
        item_count = count_rows(items)
        if is_sparse(items):
            return RowHasher()(items)[:, None]
        if self._is_numeric_array and isinstance(items, np.ndarray):
            return hash_numbers(items.reshape(item_count, -1).astype(float), as_float32)

        frame = to_narwhals_frame(items)
        if frame is not None:
            columns = [hash_series(series, as_float32) for series in frame.iter_columns()]
            return np.column_stack(columns)

        hashes = hash_cells(self._list_cells(items), as_float32)
        return hashes.reshape(item_count, len(self.columns))

    def _list_cells(self, items: TableLike) -> list[Any]:
        """Return all cells in row-major order, with exactly one cell per column for each item."""
        if not self._column_names and not self._flattens_items:
            return list(iter_rows(items))

        column_count = len(self.columns)
        cells: list[Any] = []
        for item in iter_rows(items):
            if self._flattens_items:
                padded = flatten_cells(item) + [None] * column_count
                cells.extend(padded[:column_count])
            elif isinstance(item, Mapping):
                cells.extend(map(item.get, self._column_names))
            else:
                cells.extend([item] * column_count)
        return cells


class FingerprinterPair:
    """The fingerprinters of some items and, if they have any, of their ids."""

    def __init__(self, items: TableLike, ids: Sequence[object] | None) -> None:
        self.for_items = ItemFingerprinter(items)
        self.for_ids = None if ids is None else ItemFingerprinter(ids)

    @property
    def key_schema(self) -> FingerprintSchema:
        """The schema of what identifies the items: their ids if they have any, else their cells."""
        if self.for_ids is None:
            return FingerprintSchema(describes_ids=False, columns=self.for_items.columns)
        return FingerprintSchema(describes_ids=True, columns=self.for_ids.columns)

    def select(self, schema: FingerprintSchema) -> ItemFingerprinter | None:
        """Return the fingerprinter for ``schema``, or None if it describes ids that are absent."""
        return self.for_ids if schema.describes_ids else self.for_items

    def create_fingerprints(
        self, item_indices: Sequence[int], keys: Sequence[str]
    ) -> list[ItemFingerprint]:
        """Return the fingerprints to store for some items and their ids, given their keys."""
        if not item_indices:
            return []

        fingerprints = self.for_items.create_fingerprints(item_indices, keys, describes_ids=False)
        if self.for_ids is not None:
            fingerprints += self.for_ids.create_fingerprints(item_indices, keys, describes_ids=True)
        return fingerprints


def _sum_into_buckets(cell_hashes: HashArray, column_map: Sequence[int]) -> HashArray:
    """Return the buckets, of shape (n_items, n_buckets), given the hashes of the cells."""
    column_count = len(column_map)
    # Mix in the column index, so that swapping two cells changes the sum of the buckets.
    column_salts = splitmix64(np.arange(column_count, dtype=np.uint64))
    hashes = splitmix64(cell_hashes[:, column_map] + column_salts)
    if column_count <= MAX_BUCKETS:
        return hashes

    padded = np.pad(hashes, [(0, 0), (0, -column_count % MAX_BUCKETS)])
    return padded.reshape(len(hashes), -1, MAX_BUCKETS).sum(axis=1)
