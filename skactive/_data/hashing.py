"""64-bit hashes of rows, and searches in arrays of hashes.

The outputs of `splitmix64`, `hash_text`, `compute_digest` and `RowHasher` are part of the store
format. Changing them requires a migration.
"""

import hashlib
from itertools import repeat
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from skactive._data.cell_parser import CellType, Column, ParseOptions
from skactive._data.columns import (
    ColumnNames,
    extract_columns,
    infer_column_names,
    parse_columns,
    to_numeric_array,
)
from skactive._data.containers import (
    count_rows,
    get_batch_slices,
    is_sparse,
    iter_batches,
    to_dense,
)
from skactive._typing import FloatArray, HashArray, IntArray, Matrix, SparseMatrix, TableLike
from skactive._utils.threads import CELLS_PER_THREAD, map_on_threads

# The constants of SplitMix64 (Steele, Lea and Flood 2014).
_SPLITMIX_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_SPLITMIX_FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_SPLITMIX_SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)

# Array elements per block. Heuristic: a block fits in the CPU cache.
_BLOCK_CELLS = 1 << 17
# Table rows that are parsed together. Heuristic: a distinct cell is hashed once per batch.
_TABLE_BATCH_ROWS = 50_000

# The next three constants are heuristics that decide which columns `RowHasher` shifts.
# Rows that are inspected.
_OFFSET_SAMPLE_ROWS = 1000
# Range of a column, relative to its first value, above which a shift gains little precision.
_MAX_RELATIVE_RANGE = 1 / 16
# Fraction of adjacent distinct values that float32 may merge. Continuous data always has a few.
_MAX_MERGED_FRACTION = 0.05

# Leading hash bits that index the bitmap of `find_candidate_indices`. Heuristic: it takes 2 MiB.
_FILTER_BITS = 21
# Heuristic: up to this number of hashes, a direct search is faster than building the bitmap.
_MAX_UNFILTERED_HASHES = 1000


def splitmix64(values: HashArray) -> HashArray:
    """Apply the SplitMix64 finalizer, in which every input bit affects every output bit."""
    mixed = values + _SPLITMIX_INCREMENT
    mixed ^= mixed >> np.uint64(30)
    mixed *= _SPLITMIX_FIRST_MULTIPLIER
    mixed ^= mixed >> np.uint64(27)
    mixed *= _SPLITMIX_SECOND_MULTIPLIER
    mixed ^= mixed >> np.uint64(31)
    return mixed


def hash_text(text: str) -> int:
    """Return a 64-bit hash of ``text`` that is the same in every process."""
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest)


def compute_digest(hashes: HashArray) -> int:
    """Combine ``hashes`` into one 64-bit number that depends on their order."""
    # An in-place product and a sum are faster than a dot product of integers.
    terms = np.arange(1, 2 * len(hashes), 2, dtype=np.uint64)
    terms *= hashes
    return int(terms.sum())


class RowHasher:
    """A callable that returns a 64-bit hash of the content of each row.

    Numbers are hashed as float32, so that a hash survives a round trip through a CSV file and a
    change of container. A column whose values float32 would merge, such as large ids, is first
    shifted toward zero. The first call fixes these offsets.
    """

    def __init__(self) -> None:
        self._offsets: FloatArray | None = None
        self._are_offsets_fixed = False
        self._column_weights: HashArray = np.zeros(0, dtype=np.uint64)
        self._column_names: ColumnNames = None
        self._batch_cache = _BatchCache()

    def __call__(self, X: TableLike) -> HashArray:
        """Return the hashes of the rows of ``X``, of shape (n_samples,)."""
        matrix = to_numeric_array(X)
        if matrix is None:
            return self._hash_table(X)
        if not is_sparse(matrix):
            matrix = matrix.reshape(count_rows(X), -1)
        return self._hash_matrix(matrix)

    def _hash_table(self, X: TableLike) -> HashArray:
        if not self._column_names:
            self._column_names = infer_column_names(X)
        is_large = count_rows(X) > _TABLE_BATCH_ROWS
        batches = iter_batches(X, _TABLE_BATCH_ROWS) if is_large else [X]

        # `ask` and `tell` pass the same table repeatedly, so keep the hashes of the last table.
        # This makes a repeated `ask` on a large table several times as fast.
        new_cache = _BatchCache()
        batch_hashes = []
        for batch in batches:
            columns = extract_columns(batch, self._column_names)
            key = hash(tuple(map(_compute_cache_key, columns)))
            hashes = self._batch_cache.get(key)
            if hashes is None:
                hashes = self._hash_columns(columns)
            new_cache[key] = hashes
            batch_hashes.append(hashes)

        self._batch_cache = new_cache
        return np.concatenate(batch_hashes)

    def _hash_columns(self, columns: list[Column]) -> HashArray:
        """Hash parsed cells. A row of numeric strings has the hash of the same row in an array."""
        cell_types, values = parse_columns(columns, repeat(ParseOptions(case_sensitive=True)))

        # Dates and text hashes need all 64 bits, so they are hashed apart from the numbers.
        is_exact = cell_types > CellType.NUMBER.value
        exact_columns = np.flatnonzero(is_exact.any(axis=0))
        cell_hashes = splitmix64(values[:, exact_columns].view(np.uint64))
        cell_hashes *= is_exact[:, exact_columns]
        exact_hashes = np.einsum("ij,j->i", cell_hashes, _compute_column_weights(exact_columns))

        values[is_exact] = np.nan
        return self._hash_matrix(values) ^ exact_hashes

    def _hash_matrix(self, matrix: Matrix) -> HashArray:
        if not self._are_offsets_fixed:
            if not is_sparse(matrix):
                self._offsets = _compute_offsets(matrix[:_OFFSET_SAMPLE_ROWS])
            self._are_offsets_fixed = True
        if is_sparse(matrix) and self._offsets is None:
            return _hash_sparse_matrix(matrix)

        n_samples, n_features = matrix.shape
        if len(self._column_weights) != n_features:
            self._column_weights = _compute_column_weights(np.arange(n_features))
        if n_samples * n_features <= _BLOCK_CELLS:
            return self._hash_block(matrix)

        hashes = np.empty(n_samples, dtype=np.uint64)
        rows_per_block = max(_BLOCK_CELLS // n_features, 1)
        rows_per_thread = max(CELLS_PER_THREAD // n_features, 1)

        def hash_batch(batch: slice) -> None:
            rows = matrix[batch]
            output = hashes[batch]
            for block in get_batch_slices(rows, rows_per_block):
                output[block] = self._hash_block(rows[block])

        map_on_threads(hash_batch, get_batch_slices(matrix, rows_per_thread))
        return hashes

    def _hash_block(self, block: Matrix) -> HashArray:
        values = to_dense(block)
        if self._offsets is not None:
            values = values - self._offsets
        return splitmix64(np.einsum("ij,j->i", _to_float32_bits(values), self._column_weights))


class _BatchCache(dict[int, HashArray]):
    """Row hashes by cache key. It is pickled empty, because its keys are valid in one process."""

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()


def count_prior_occurrences(values: IntArray) -> IntArray:
    """Return, for each element of ``values``, the number of equal elements before it."""
    counts = np.zeros(len(values), dtype=np.int64)
    if len(values) < 2:
        return counts

    sorted_values = np.sort(values)
    has_duplicates = (sorted_values[1:] == sorted_values[:-1]).any()
    if has_duplicates:
        group_starts = np.searchsorted(sorted_values, sorted_values)
        counts[np.argsort(values, kind="stable")] = np.arange(len(values)) - group_starts
    return counts


def find_candidate_indices(hashes: HashArray, members: HashArray) -> IntArray:
    """Return the indices of the ``hashes`` that may be in ``members``, using a bitmap filter.

    The result has no false negatives and a few false positives. Equal hashes are either all
    included or all excluded. On a large pool this is several times as fast as ``np.isin``, which
    would dominate the time of a fit.
    """
    shift = np.uint64(64 - _FILTER_BITS)
    bitmap = np.zeros(1 << _FILTER_BITS, dtype=bool)
    bitmap[members >> shift] = True

    masks = []
    for block in get_batch_slices(hashes, _BLOCK_CELLS):
        prefixes = (hashes[block] >> shift).view(np.int64)
        masks.append(bitmap[prefixes])
    return np.flatnonzero(np.concatenate(masks))


def find_member_indices(hashes: HashArray, members: HashArray) -> IntArray:
    """Return the indices of the ``hashes`` that are in ``members``."""
    if len(hashes) > _MAX_UNFILTERED_HASHES:
        indices = find_candidate_indices(hashes, members)
    else:
        indices = np.arange(len(hashes))
    return indices[find_first_indices(hashes[indices], members) >= 0]


def find_first_indices(queries: IntArray, hashes: IntArray) -> IntArray:
    """Return the index of the first occurrence in ``hashes`` of each query, or -1 if absent."""
    if len(hashes) == 0:
        return np.full(len(queries), -1)

    uniques, first_indices = np.unique(hashes, return_index=True)
    nearest = np.minimum(np.searchsorted(uniques, queries), len(uniques) - 1)
    return np.where(uniques[nearest] == queries, first_indices[nearest], -1)


def _compute_cache_key(column: Column) -> int:
    """Hash a column with the built-in ``hash``, which is ten times as fast as parsing it."""
    if isinstance(column, np.ndarray):
        return hash((column.dtype.str, column.tobytes()))

    # The built-in hash of a number is too weak: hash(-1) == hash(-2). The tuple distinguishes the
    # representation of a value from an equal string.
    cells = [cell if type(cell) is str else (repr(cell),) for cell in column.uniques]
    return hash((*cells, column.codes.tobytes()))


def _to_float32_bits(values: NDArray[Any]) -> NDArray[np.uint32]:
    """Return the bits of ``values`` as float32. Zero gives 0, so sparse and dense rows agree."""
    with np.errstate(over="ignore"):
        # Adding 0 converts -0.0 to 0.0.
        rounded = np.add(values, 0, dtype=np.float32, casting="unsafe")
    if np.isnan(rounded.min(initial=0)):
        # NaN has many bit patterns. Replace them all by that of -inf.
        np.fmax(rounded, -np.inf, out=rounded)

    # Round numbers differ only in their high bits, so fold those into the low bits.
    bits = rounded.view(np.uint32)
    return bits ^ (bits >> 16)


def _compute_column_weights(column_indices: IntArray) -> HashArray:
    """Return a pseudorandom odd multiplier for each column."""
    return splitmix64(column_indices.astype(np.uint64)) | np.uint64(1)


def _hash_sparse_matrix(X: SparseMatrix) -> HashArray:
    entry_count = X.indptr[-1]
    terms = _to_float32_bits(X.data) * _compute_column_weights(X.indices)
    cumulative_sums = np.zeros(entry_count + 1, dtype=np.uint64)
    np.cumsum(terms[:entry_count], out=cumulative_sums[1:])
    return splitmix64(np.diff(cumulative_sums[X.indptr]))


def _compute_offsets(sample: FloatArray) -> FloatArray | None:
    """Return the value to subtract from each column, or None if no column needs a shift."""
    sample = sample.astype(float)
    first_row = sample[0]
    is_narrow = np.ptp(sample, axis=0) < _MAX_RELATIVE_RANGE * np.abs(first_row)
    narrow_columns = np.flatnonzero(is_narrow)

    sorted_values = np.sort(sample[:, narrow_columns], axis=0)
    spacings = np.diff(sorted_values, axis=0)
    resolutions = np.finfo(np.float32).eps * np.abs(sorted_values[1:])
    is_distinct = spacings > 0
    is_merged = is_distinct & (spacings < resolutions)
    needs_shift = is_merged.sum(axis=0) > _MAX_MERGED_FRACTION * is_distinct.sum(axis=0)
    if not needs_shift.any():
        return None

    shifted_columns = narrow_columns[needs_shift]
    offsets = np.zeros(sample.shape[1])
    offsets[shifted_columns] = first_row[shifted_columns]
    return offsets
