"""One interface to everything that ``fit`` accepts as ``y``: labels, callables and Oracles."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Hashable

import numpy as np

from skactive._data.canonical import canonicalize
from skactive._data.containers import count_rows, iter_rows, take_rows
from skactive._data.hashing import hash_text
from skactive._data.partitioned import PartitionedRows
from skactive._data.random_order import HashedOrder
from skactive._enums import QueryPurpose
from skactive._pool.novelty import ExternalIds
from skactive._storage.label_store import LabelStore, StoredLabel
from skactive._targets.base import AnswerNormalizer
from skactive._targets.labels import LabelCollisionError, check_label_array
from skactive._typing import HashArray, IntArray, Label, TableLike
from skactive.labelers._base import Labeler
from skactive.oracle._client import LabelerClient
from skactive.oracle._handle import get_handle
from skactive.oracle._introspection import assign_labeler_token, get_labeler_signature
from skactive.oracle._oracle import Oracle
from skactive.oracle._response_parser import PendingWrites
from skactive.oracle._sklearn_compat import is_in_fold

# The signature of all labels that the user passes directly, to ``fit`` or to ``tell``.
_DIRECT_LABELS_SIGNATURE = "labels"


class LabelSource(ABC):
    """The provider of labels for the rows of one call. A position is an index into its ``X``.

    The defaults describe a source without a store that distinguishes all rows.

    Attributes
    ----------
    row_count : int
        The number of rows.
    signature : str
        Equal for labelers that are probably the same, such as a lambda that is created again for
        each chunk.
    token : str or None
        Equal only for labelers that are certainly the same.
    classes : list of labels or None
        The declared classes.
    store : LabelStore or None
        The store in which the labels are saved.
    resumes_from_store : bool
        Whether a run may use stored labels without querying their rows.
    external_ids : ExternalIds or None
        Row ids that persist between calls.
    row_order : HashedOrder or None
        A random order of the rows that persists between runs.
    duplicates_may_differ : bool
        Whether rows with the same cache key may get different labels.
    cost : float
        The cost of one label.
    trusted : bool
        Whether the labels are the ground truth.
    can_query : bool
        False for an Oracle without a labeler.
    """

    row_count: int
    signature: str
    token: str | None = None
    classes: list[Label] | None = None
    store: LabelStore | None = None
    resumes_from_store = False
    external_ids: ExternalIds | None = None
    row_order: HashedOrder | None = None
    duplicates_may_differ = True
    cost = 1.0
    trusted = False
    can_query = True

    @abstractmethod
    def query_labels(
        self,
        purposes: dict[int, QueryPurpose],
        normalizer: AnswerNormalizer,
        answers: dict[int, Label | None],
    ) -> None:
        """Obtain the labels of some rows.

        Parameters
        ----------
        purposes : dict of int to QueryPurpose
            The purpose of each requested position.
        normalizer : AnswerNormalizer
            Validates the labels.
        answers : dict
            Receives the labels by position, including corrections of earlier labels. It is an
            output parameter so that the caller also gets the labels that precede an exception.
        """

    def get_remaining_quota(self) -> float:
        """Return the number of labels that may still be queried, which may be infinite."""
        return math.inf

    def get_label_groups(self, content_hashes: HashArray) -> HashArray:
        """Return a hash per row that is equal only for rows that must get the same label.

        If the source has a store, the hashes are the same in every run.
        """
        return np.arange(self.row_count, dtype=np.uint64)

    def get_duplicate_groups(self, content_hashes: HashArray) -> HashArray | None:
        """Return a hash per row that is equal for rows that look the same to the labeler.

        Return None if the labeler distinguishes all rows.
        """
        return None

    def get_cache_key(self, position: int) -> Hashable | None:
        """Return a key that is equal for rows, of any call, that share one label, or None."""
        return None

    def get_cached_labels(self) -> dict[int, StoredLabel]:
        """Return the labels that are available without a query, by position."""
        return {}

    def matches_labels(self, labels: dict[int, Label | None]) -> bool:
        """Return whether the source is known, without a query, to give these labels by position."""
        return False

    def get_store_keys(self, positions: list[int]) -> list[str]:
        """Return the key of each position in `store`, or an empty list if there is no store."""
        return []

    def mark_pending(self, purposes: dict[int, QueryPurpose]) -> None:  # noqa: B027
        """Record in `store`, if there is one, that these positions are being labeled elsewhere."""

    def save_labels(  # noqa: B027
        self, labels: dict[int, Label | None], purposes: list[QueryPurpose]
    ) -> None:
        """Save labels from elsewhere, by position, in `store` if there is one."""

    def persist_after_failure(  # noqa: B027
        self, labels: dict[int, Label | None], error: BaseException
    ) -> None:
        """Keep this source's labels, given by position, when ``error`` leaves no model with them.

        If they are kept in a temporary store, its path is added to the notes of ``error``.
        """


class NullLabelSource(LabelSource):
    """The source of a call without a labeler, such as ``ask``. The labels arrive in ``tell``."""

    signature = _DIRECT_LABELS_SIGNATURE

    def __init__(self, row_count: int) -> None:
        self.row_count = row_count

    def query_labels(
        self,
        purposes: dict[int, QueryPurpose],
        normalizer: AnswerNormalizer,
        answers: dict[int, Label | None],
    ) -> None:
        raise TypeError("There is no labeler to query.")

    def get_duplicate_groups(self, content_hashes: HashArray) -> HashArray:
        return content_hashes


class ArrayLabelSource(LabelSource):
    """A complete ``y``, in which each query is a lookup."""

    signature = _DIRECT_LABELS_SIGNATURE

    def __init__(self, y: object) -> None:
        self.y = check_label_array(y)
        self.row_count = len(self.y)

    def query_labels(
        self,
        purposes: dict[int, QueryPurpose],
        normalizer: AnswerNormalizer,
        answers: dict[int, Label | None],
    ) -> None:
        for position in purposes:
            answers[position] = normalizer.validate(self.y[position])

    def matches_labels(self, labels: dict[int, Label | None]) -> bool:
        return self.y[list(labels)].tolist() == list(labels.values())


class CallableLabelSource(LabelSource):
    """A plain function of the rows of ``X``.

    The function is not wrapped in an Oracle, which would compute keys and fingerprints for every
    row of every chunk of a stream.
    """

    def __init__(self, labeler: Labeler, X: TableLike) -> None:
        self._labeler = labeler
        self._X = X
        self._client = LabelerClient(labeler, X, ids=None, retries=0)
        self._cache_keys: dict[int, int] = {}

        self.row_count = count_rows(X)
        self.signature = get_labeler_signature(labeler)
        self.token = assign_labeler_token(labeler)
        # The labeler can also distinguish duplicates by the index of a pandas container.
        self.duplicates_may_differ = self._client.passes_ids or hasattr(X, "iloc")

    def query_labels(
        self,
        purposes: dict[int, QueryPurpose],
        normalizer: AnswerNormalizer,
        answers: dict[int, Label | None],
    ) -> None:
        rejected_responses: list[object] = []

        def collect_results(writes: PendingWrites) -> None:
            writes.apply_to(answers)
            rejected_responses.extend(rejected.response for rejected in writes.rejected_responses)

        try:
            self._client.request_labels(list(purposes), normalizer, collect_results)
        except ValueError as error:
            # Without a store, the error is the only record of these responses.
            if rejected_responses:
                error.add_note(
                    f"The labeler was queried for the rows {list(purposes)}. "
                    f"Not used: {rejected_responses!r}"
                )
            raise

    def get_label_groups(self, content_hashes: HashArray) -> HashArray:
        if self.duplicates_may_differ:
            return super().get_label_groups(content_hashes)

        # Content hashes have single precision, so rows that share one are compared exactly.
        _, inverse, counts = np.unique(content_hashes, return_inverse=True, return_counts=True)
        positions = np.flatnonzero(counts[inverse] > 1)
        groups = content_hashes.copy()
        groups[positions] = list(map(_hash_exact_content, iter_rows(take_rows(self._X, positions))))
        return groups

    def get_duplicate_groups(self, content_hashes: HashArray) -> HashArray | None:
        return None if self._client.passes_ids else content_hashes

    def get_cache_key(self, position: int) -> Hashable | None:
        if self.duplicates_may_differ:
            return None
        if position not in self._cache_keys:
            row = next(iter_rows(take_rows(self._X, [position])))
            self._cache_keys[position] = _hash_exact_content(row)
        return self._cache_keys[position]

    def persist_after_failure(self, labels: dict[int, Label | None], error: BaseException) -> None:
        self._save_in_temporary_store(self._X, labels, error)

    def _save_in_temporary_store(
        self, items: TableLike, labels: dict[int, Label | None], error: BaseException
    ) -> None:
        if not labels:
            return
        service = get_handle(Oracle(self._labeler, items)).service
        service.save_labels(list(labels), list(labels.values()), [QueryPurpose.LEARN] * len(labels))
        service.record_failure(error)


class PartitionedCallableSource(CallableLabelSource):
    """A plain function of the working set of a Dask collection.

    Positions refer to the working set, but the function receives indices of the pool as ``ids``.
    """

    def __init__(self, labeler: Labeler, pool: PartitionedRows, pool_indices: IntArray) -> None:
        super().__init__(labeler, pool[pool_indices])
        self._client = LabelerClient(labeler, pool, ids=None, retries=0)
        self._pool = pool
        self._pool_indices = pool_indices
        # The position of each pool index that has been queried, to which corrections may refer.
        self._positions: dict[int, int] = {}

    def query_labels(
        self,
        purposes: dict[int, QueryPurpose],
        normalizer: AnswerNormalizer,
        answers: dict[int, Label | None],
    ) -> None:
        pool_indices = self._pool_indices[list(purposes)].tolist()
        self._positions.update(zip(pool_indices, purposes, strict=True))

        pool_purposes = dict(zip(pool_indices, purposes.values(), strict=True))
        pool_answers: dict[int, Label | None] = {}
        try:
            super().query_labels(pool_purposes, normalizer, pool_answers)
        finally:
            answers.update({self._positions[index]: label for index, label in pool_answers.items()})

    def persist_after_failure(self, labels: dict[int, Label | None], error: BaseException) -> None:
        if not self._client.passes_ids:
            super().persist_after_failure(labels, error)
            return

        # Each duplicate has its own key, which only the workers can compute. They may be what has
        # failed, and the keys within the working set are then the best that is available.
        pool_labels = {
            int(self._pool_indices[position]): label for position, label in labels.items()
        }
        try:
            self._save_in_temporary_store(self._pool, pool_labels, error)
        except BaseException:
            super().persist_after_failure(labels, error)
            raise


class OracleSource(LabelSource):
    """An Oracle. The salt of its store fixes the row order, so that folds and reruns agree.

    Attributes
    ----------
    handle : OracleHandle
        The handle of the Oracle.
    """

    store: LabelStore
    row_order: HashedOrder
    duplicates_may_differ = False

    def __init__(self, oracle: Oracle) -> None:
        self.handle = get_handle(oracle)
        self.row_count = len(self.handle)
        metadata = self.handle.service.get_metadata(self.handle.item_indices)
        self._item_metadata = metadata.items
        self._has_quota = metadata.config.max_labels is not None
        # The positions of each item that has been queried, to which corrections may refer.
        self._positions: dict[int, list[int]] = {}

        self.store = metadata.store
        self.classes = metadata.classes
        self.cost = metadata.config.cost
        self.trusted = metadata.config.trusted
        self.can_query = metadata.has_labeler

        self.token = f"{metadata.labeler_signature}:{self.store.name}"
        # The name of a temporary store differs for each Oracle of a stream.
        self.signature = self.token if self.store.durable else metadata.labeler_signature

        # If candidates used each other's labels, their scores would depend on their order.
        self.resumes_from_store = not (self.handle.is_trial or is_in_fold())

        self._namespace = hash_text(f"{self.store.name}:{metadata.has_ids}")
        is_slice = self.row_count < metadata.population_size
        spans_chunks = metadata.has_ids or is_slice
        self.external_ids = ExternalIds(self._namespace, metadata.items.external_ids, spans_chunks)
        self.row_order = HashedOrder(metadata.items.sort_keys, metadata.population_size)

    def query_labels(
        self,
        purposes: dict[int, QueryPurpose],
        normalizer: AnswerNormalizer,
        answers: dict[int, Label | None],
    ) -> None:
        item_indices = self._to_item_indices(list(purposes))
        for item_index, position in zip(item_indices, purposes, strict=True):
            self._positions.setdefault(item_index, []).append(position)

        labels, error = self.handle.query_items(item_indices, list(purposes.values()))
        for item_index, answer in labels.items():
            try:
                label = normalizer.normalize(answer)
            except LabelCollisionError as collision:
                # The label itself is valid, so it is delivered before the error is raised.
                label = collision.label
                if error is None:
                    error = collision
            for position in self._positions.get(item_index, []):
                answers[position] = label

        if error is not None:
            raise error

    def get_remaining_quota(self) -> float:
        # Avoid a remote call if there is no limit.
        return self.handle.service.get_remaining_quota() if self._has_quota else math.inf

    def get_label_groups(self, content_hashes: HashArray) -> HashArray:
        return self._item_metadata.duplicate_groups

    def get_duplicate_groups(self, content_hashes: HashArray) -> HashArray | None:
        return self._item_metadata.duplicate_groups if self._item_metadata.has_duplicates else None

    def get_cache_key(self, position: int) -> Hashable:
        return self._namespace, int(self._item_metadata.duplicate_groups[position])

    def get_cached_labels(self) -> dict[int, StoredLabel]:
        return self.handle.get_cached_labels()

    def get_store_keys(self, positions: list[int]) -> list[str]:
        return self.handle.service.get_keys(self._to_item_indices(positions))

    def mark_pending(self, purposes: dict[int, QueryPurpose]) -> None:
        item_indices = self._to_item_indices(list(purposes))
        self.handle.service.mark_pending(item_indices, list(purposes.values()))

    def save_labels(self, labels: dict[int, Label | None], purposes: list[QueryPurpose]) -> None:
        item_indices = self._to_item_indices(list(labels))
        self.handle.service.save_labels(item_indices, list(labels.values()), purposes)

    def persist_after_failure(self, labels: dict[int, Label | None], error: BaseException) -> None:
        self.handle.service.record_failure(error)

    def _to_item_indices(self, positions: list[int]) -> list[int]:
        return self.handle.item_indices[positions].tolist()


def _hash_exact_content(row: object) -> int:
    """Return a hash of ``row`` in full precision, unlike its content hash."""
    return hash_text(json.dumps(canonicalize(row, repr)))
