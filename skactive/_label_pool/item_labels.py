"""The distinct items of a pool and their labels."""

from collections.abc import Iterable

import numpy as np

from skactive._data.hashing import compute_digest, splitmix64
from skactive._engine.loop import QueryLoop
from skactive._enums import QueryPurpose
from skactive._typing import HashArray, IntArray, Label

# The values of `LabeledPool.source`.
ORACLE = "oracle"
MODEL = "model"

# Special codes. All other codes are indices into `ItemLabels.classes`.
UNLABELED = -1
ABSTAINED = -2
NO_PREDICTION = -1


class ItemLabels:
    """The label of each item among the rows of a query loop.

    Items are ordered by hash. Their indices therefore do not depend on the order of the rows, and
    any prefix of them is a random sample.

    Attributes
    ----------
    hashes : ndarray of shape (item_count,)
        The hash of each item.
    positions : ndarray of shape (item_count,)
        The position of the first row of each item.
    duplicate_counts : ndarray of shape (item_count,)
        The number of loaded rows of each item.
    row_items : ndarray of shape (loaded_row_count,)
        The item of each loaded row.
    row_count : int
        The number of rows in the whole pool.
    unloaded_row_count : int
        The number of rows of a Dask collection that are outside the working set.
    classes : list
        The classes, in the order in which they were first encoded.
    codes : ndarray of shape (item_count,)
        The code of the trusted label of each item.
    weak_codes : ndarray of shape (item_count,)
        The code of the weak label of each item.
    """

    def __init__(self, loop: QueryLoop) -> None:
        self._loop = loop
        self.hashes, self.positions, self.row_items, self.duplicate_counts = np.unique(
            _compute_row_hashes(loop), return_index=True, return_inverse=True, return_counts=True
        )
        self.item_count = len(self.hashes)
        self.row_count = loop.data_source.population_size
        self.unloaded_row_count = self.row_count - len(self.row_items)

        self.classes: list[Label] = []
        self._code_by_label: dict[Label | None, int] = {None: ABSTAINED}
        self.codes = np.full(self.item_count, UNLABELED, dtype=np.int32)
        self.weak_codes = np.full(self.item_count, UNLABELED, dtype=np.int32)

        self._record_count = 0
        self._amendment_count = 0
        self.read_log()

    def count_labeled_items(self) -> int:
        """Count the items that have a trusted label or an abstention."""
        return int(np.count_nonzero(self.codes != UNLABELED))

    def count_abstained_rows(self) -> int:
        """Count the rows on which a trusted labeler has abstained."""
        return int(self.duplicate_counts[self.codes == ABSTAINED].sum())

    def count_unlabeled_rows(self) -> int:
        """Count the rows of the whole pool that have neither a trusted label nor an abstention."""
        loaded_count = int(self.duplicate_counts[self.codes == UNLABELED].sum())
        return loaded_count + self.unloaded_row_count

    def find_unlabeled_items(self) -> IntArray:
        """Return the items that have neither a trusted label nor an abstention."""
        return np.flatnonzero(self.codes == UNLABELED)

    def find_cached_items(self) -> IntArray:
        """Return the unlabeled items whose trusted label is in a store."""
        router = self._loop.router
        positions = []
        if router.primary_source.resumes_from_store:
            positions = [
                position
                for position, cached_label in router.cached_labels.items()
                if not router.is_weak(cached_label)
            ]
        items = np.unique(self.row_items[positions])
        return items[self.codes[items] == UNLABELED]

    def get_items(self, pool_indices: IntArray | list[int]) -> IntArray:
        """Return the items of loaded rows, given their indices in the whole pool."""
        return self.row_items[self._loop.pool.to_positions(pool_indices)]

    def compute_digest(self) -> int:
        """Return a hash of the items and their duplicate counts. It is part of the store format."""
        return compute_digest(self.hashes ^ splitmix64(self.duplicate_counts.astype(np.uint64)))

    def encode_labels(self, labels: Iterable[Label | None]) -> IntArray:
        """Return the code of each label, and append new labels to `classes`."""
        return np.array([self._encode_label(label) for label in labels], dtype=np.int32)

    def query_items(self, items: IntArray, purpose: QueryPurpose) -> None:
        """Query one row of each item.

        The purpose ``VERIFY`` selects a trusted labeler, and ``LEARN`` a weak one if there is any.
        """
        try:
            self._loop.query_positions(self.positions[items].tolist(), purpose)
        finally:
            self.read_log()

    def read_log(self) -> None:
        """Read the new records of the query log, or all of them after a correction."""
        log = self._loop.log
        weak_labeler_ids = self._loop.model.weak_labeler_ids
        start = self._record_count if log.amendment_count == self._amendment_count else 0
        records = log[start:]

        items = self.get_items([record.index for record in records])
        for item, record in zip(items.tolist(), records, strict=True):
            codes = self.weak_codes if record.labeler in weak_labeler_ids else self.codes
            codes[item] = self._encode_label(record.label)

        self._record_count = len(log)
        self._amendment_count = log.amendment_count

    def _encode_label(self, label: Label | None) -> int:
        if label is not None and label not in self._code_by_label:
            self._code_by_label[label] = len(self.classes)
            self.classes.append(label)
        return self._code_by_label[label]


def _compute_row_hashes(loop: QueryLoop) -> HashArray:
    """Return hashes that are equal for the rows that no trusted labeler distinguishes."""
    content_hashes = loop.data_source.content_hashes
    row_hashes = np.zeros(len(content_hashes), dtype=np.uint64)
    for source_index in loop.router.trusted_indices:
        source = loop.router.sources[source_index]
        row_hashes += splitmix64(source.get_label_groups(content_hashes))
    return row_hashes
