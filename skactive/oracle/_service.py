"""The service that looks up cached labels, calls the labeler for the rest, and saves them."""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from skactive._data.containers import count_rows, to_flat_list
from skactive._data.partitioned import PartitionedRows, load_into_memory
from skactive._enums import QueryPurpose
from skactive._storage.fingerprints import ItemFingerprint
from skactive._storage.item_index import BaseItemIndex, ItemIndex, ItemIndices
from skactive._storage.label_store import (
    LabelRecord,
    LabelStore,
    RejectionReason,
    StoredLabel,
    StoredResponse,
)
from skactive._storage.partitioned_index import PartitionedItemIndex
from skactive._storage.progress import StoredCheckpoint
from skactive._storage.temporary import TemporaryStore
from skactive._targets.labels import LabelNormalizer
from skactive._typing import IntArray, Label, TableLike
from skactive.exceptions import LabelLimitError, SearchAborted, StoreError
from skactive.labelers._base import Labeler
from skactive.oracle._client import LabelerClient, WriteCallback, release_interrupted_frames
from skactive.oracle._introspection import get_labeler_signature
from skactive.oracle._known_labels import parse_known_labels
from skactive.oracle._protocol import (
    LabelServiceProtocol,
    OracleConfig,
    OracleMetadata,
    QueryResult,
)
from skactive.oracle._response_parser import PendingWrites
from skactive.oracle._sklearn_compat import SearchTracker

# From this number of items on, reading all labels is faster than a lookup by key. Heuristic.
_MIN_FULL_SCAN_ITEMS = 1000


class _Request(NamedTuple):
    """The item that represents a key in a query, and the purpose of its label."""

    item_index: int
    purpose: QueryPurpose


class LabelService(LabelServiceProtocol):
    """The state that an Oracle shares with all its slices: the labeler, the items and the store.

    The service stays in the process that created it. `LabelServiceProtocol` documents the methods
    that workers can call, and `Oracle` documents the parameters.

    Attributes
    ----------
    items : table-like
        All items.
    key_index : BaseItemIndex
        The store keys of the items.
    store : LabelStore
        The label store.
    known_labels : dict
        The labels from the ``known`` parameter, by key. They take precedence over stored labels.
    """

    def __init__(
        self,
        labeler: Labeler | None,
        items: TableLike,
        *,
        classes: Sequence[Label] | None,
        known: object,
        ids: TableLike | None,
        store_path: str | Path | None,
        task: str,
        config: OracleConfig,
    ) -> None:
        self.items = items
        self._config = config
        self._normalizer = LabelNormalizer(classes)
        self._labeler_signature = get_labeler_signature(labeler)
        self._searches = SearchTracker()
        # Results of the labeler that a failed write has left unsaved.
        self._unsaved_writes: list[PendingWrites] = []

        self.key_index: BaseItemIndex
        if isinstance(items, PartitionedRows):
            ids = None if ids is None else PartitionedRows.from_collection(ids)
            self.key_index = PartitionedItemIndex(items, ids)
        else:
            ids = None if ids is None else _convert_ids_to_list(ids)
            self.key_index = ItemIndex(items, ids)

        self._client = None
        if labeler is not None:
            self._client = LabelerClient(labeler, items, ids, config.retries)

        self._temporary_store = None
        if store_path is None:
            self._temporary_store = TemporaryStore(owner=self)
            self.store = LabelStore(self._temporary_store.path, task, durable=False)
        else:
            self.store = LabelStore(Path(store_path), task, durable=True)

        # A labeler that receives ids can distinguish duplicates, and may label them differently.
        separates_duplicates = None if self._client is None else self._client.passes_ids
        self.store.open_task(self._normalizer, separates_duplicates, self.key_index.schema)
        self.key_index.link_to_store(self.store, self.store.load_labels())

        self.known_labels: dict[str, Label | None] = {}
        if known is not None:
            self.known_labels = parse_known_labels(known, items, self.key_index, self._normalizer)

    # LabelServiceProtocol

    def get_metadata(self, item_indices: ItemIndices) -> OracleMetadata:
        return OracleMetadata(
            store=self.store,
            items=self.key_index.get_metadata(item_indices),
            population_size=count_rows(self.items),
            has_ids=self.key_index.has_ids,
            classes=self._normalizer.classes,
            labeler_signature=self._labeler_signature,
            has_labeler=self.has_labeler,
            config=self._config,
        )

    def get_salt(self) -> int:
        return self.store.salt

    def get_keys(self, item_indices: Sequence[int] | IntArray) -> list[str]:
        return self.key_index.get_keys(item_indices)

    def get_remaining_quota(self) -> float:
        if self._config.max_labels is None:
            return math.inf
        return max(self._config.max_labels - self.store.count_labels(), 0)

    def get_cached_labels(self, item_indices: ItemIndices) -> dict[int, StoredLabel]:
        keys = None
        known_keys: Collection[str] = self.known_labels
        if len(item_indices) < _MIN_FULL_SCAN_ITEMS:
            keys = set(self.key_index.find_keys(item_indices).values())
            known_keys = [key for key in keys if key in self.known_labels]

        labels = self._load_labels(keys)
        for key in known_keys:
            labels[key] = StoredLabel(self.known_labels[key], QueryPurpose.KNOWN)

        keys_by_position = self.key_index.find_keys(item_indices, labels)
        return {position: labels[key] for position, key in keys_by_position.items()}

    def query_labels(
        self, item_indices: list[int], purposes: list[QueryPurpose], search_id: int | None
    ) -> QueryResult:
        keys = self.get_keys(item_indices)
        requests = _merge_requests(item_indices, keys, purposes)
        labels_by_key = {
            key: self.known_labels[key] for key in requests if key in self.known_labels
        }
        answers: dict[int, Label | None] = {}

        failure = None
        try:
            # Reading also needs the lock, since another caller may yet retract its labels.
            with self.store.acquire_query_lock():
                try:
                    self._raise_if_aborted(search_id)
                    missing = self._resolve_stored_labels(requests, labels_by_key)
                    self._query_within_quota(missing, partial(self._save_results, answers))
                except BaseException as error:
                    # Abort the search before another fold acquires the lock.
                    if search_id is not None:
                        self.abort_search(search_id, f"{type(error).__name__}: {error}")
                    raise
        except BaseException as error:
            release_interrupted_frames(error)
            failure = error

        if failure is not None:
            self.record_failure(failure)
        elif self._temporary_store is not None:
            self._temporary_store.record_success()

        # Duplicates of an answered item get its label too.
        labels_by_key.update(zip(self.get_keys(list(answers)), answers.values(), strict=True))
        for item_index, key in zip(item_indices, keys, strict=True):
            if key in labels_by_key:
                answers[item_index] = labels_by_key[key]
        return QueryResult(answers, failure)

    def mark_pending(self, item_indices: list[int], purposes: list[QueryPurpose]) -> None:
        purposes_by_key = dict(zip(self.get_keys(item_indices), purposes, strict=True))
        self.store.insert_pending(purposes_by_key, self.compute_fingerprints(item_indices))
        self._mark_store_nonempty()

    def save_labels(
        self, item_indices: list[int], labels: list[Label | None], purposes: list[QueryPurpose]
    ) -> None:
        keys = self.get_keys(item_indices)
        records = [
            LabelRecord(key, self._normalizer.validate(label), purpose)
            for key, label, purpose in zip(keys, labels, purposes, strict=True)
        ]
        self.store.save_labels(records, self.compute_fingerprints(item_indices))
        self._mark_store_nonempty()

    def abort_search(self, search_id: int, reason: str) -> None:
        self._searches.abort(search_id, reason)

    def record_failure(self, error: BaseException) -> None:
        if self._temporary_store is not None:
            self._temporary_store.record_failure(error, has_labels=self.store.count_labels() > 0)

    def has_completion_marker(self, job: str, label_count: int) -> bool:
        return self.store.progress.has_completion_marker(job, label_count)

    def add_completion_marker(self, job: str, label_count: int) -> None:
        self.store.progress.add_completion_marker(job, label_count)

    def load_checkpoint(self, job: str) -> StoredCheckpoint | None:
        return self.store.progress.load_checkpoint(job)

    def save_checkpoint(self, job: str, outcomes: str, test_data: bytes | None) -> None:
        self.store.progress.save_checkpoint(job, outcomes, test_data)

    # Available only in the process that created the Oracle

    @property
    def has_labeler(self) -> bool:
        """False if the service can only read and save labels."""
        return self._client is not None

    def get_search_id(self) -> int:
        """Return the id of the search to which a fold that starts now belongs."""
        return self._searches.get_current_id()

    def compute_fingerprints(self, item_indices: Sequence[int]) -> list[ItemFingerprint]:
        """Return the fingerprints to store with the labels of ``item_indices``."""
        return self.key_index.compute_fingerprints(item_indices)

    def correct_label(self, item_index: int, answer: object) -> None:
        """Normalize ``answer`` and save it for one item, replacing any stored label."""
        # Use a copy, so that a rejected answer is not registered as a class.
        label = copy.deepcopy(self._normalizer).normalize(answer)
        self.save_labels([item_index], [label], [QueryPurpose.LEARN])

    def delete_labels(self, item_indices: Sequence[int] | IntArray) -> list[QueryPurpose]:
        """Delete stored labels, and return the purpose with which to query each item again."""
        keys = self.get_keys(item_indices)
        stored = self.store.load_labels(keys)
        self.store.save_labels([], deleted_keys=keys)
        return [stored[key].purpose if key in stored else QueryPurpose.LEARN for key in keys]

    def load_unreadable_answers(self) -> dict[str, object]:
        """Return the last unreadable answer for each key that has no valid answer."""
        answers = {
            rejected.keys[0]: rejected.response
            for rejected in self.store.load_rejected_responses()
            if rejected.reason == RejectionReason.UNREADABLE
        }
        answered_keys = self.store.load_labels(answers).keys() - self.store.load_abandoned_keys()
        return {key: answer for key, answer in answers.items() if key not in answered_keys}

    def replace_classes(self, mapping: Mapping[Label, Label | None]) -> None:
        """Rename or merge classes, and drop those that ``mapping`` maps to None."""
        old_classes = self._collect_classes()
        unknown_classes = [label for label in mapping if label not in old_classes]
        if unknown_classes:
            raise ValueError(
                f"There is no class {unknown_classes[0]!r}; the classes are {sorted(old_classes)}."
            )

        # Creating the normalizer validates the new classes before anything is changed.
        mapped_classes = [mapping.get(label, label) for label in old_classes]
        normalizer = LabelNormalizer([label for label in mapped_classes if label is not None])
        mapping = {old: normalizer.normalize(new) for old, new in mapping.items()}
        self.store.replace_classes(mapping, self._normalizer)

        self.known_labels = {
            key: None if label is None else mapping.get(label, label)
            for key, label in self.known_labels.items()
        }
        # An Oracle without declared classes must continue to accept new ones.
        if self._normalizer.classes is None:
            new_classes = normalizer.classes or []
            normalizer = LabelNormalizer()
            for label in new_classes:
                normalizer.validate(label)
        self._normalizer = normalizer

    def _collect_classes(self) -> set[Label]:
        """Return the classes that are declared, stored or known."""
        labels = [stored.label for stored in self._load_labels(None).values()]
        labels.extend(self.known_labels.values())
        labels.extend(self._normalizer.classes or self.store.load_declared_classes())
        return {label for label in labels if label is not None}

    def _load_labels(self, keys: set[str] | None) -> dict[str, StoredLabel]:
        """Return the stored labels of ``keys``, or all if None, and all unsaved labels."""
        stored_labels = self.store.load_labels(keys)
        validated = {
            stored: StoredLabel(self._normalizer.validate(stored.label), stored.purpose)
            for stored in set(stored_labels.values())
        }
        labels = {key: validated[stored] for key, stored in stored_labels.items()}

        for writes in self._unsaved_writes:
            unsaved_keys = self.get_keys(list(writes.labels))
            for key, label in zip(unsaved_keys, writes.labels.values(), strict=True):
                labels[key] = StoredLabel(label, QueryPurpose.LEARN)
        return labels

    def _raise_if_aborted(self, search_id: int | None) -> None:
        reason = None if search_id is None else self._searches.get_abort_reason(search_id)
        if reason is not None:
            raise SearchAborted(reason)

    def _resolve_stored_labels(
        self, requests: dict[str, _Request], labels_by_key: dict[str, Label | None]
    ) -> list[_Request]:
        """Add the stored labels to ``labels_by_key``, and return the requests that remain."""
        keys = requests.keys() - labels_by_key.keys()
        stored_labels = {
            key: stored for key, stored in self._load_labels(keys).items() if key in keys
        }
        labels_by_key.update({key: stored.label for key, stored in stored_labels.items()})

        purposes = {key: requests[key].purpose for key in stored_labels}
        self.store.update_purposes(stored_labels, purposes)
        return [request for key, request in requests.items() if key not in labels_by_key]

    def _query_within_quota(self, requests: list[_Request], write: WriteCallback) -> None:
        """Query as many of ``requests`` as ``max_labels`` allows, and raise if that is not all."""
        self._flush_unsaved_writes()
        allowed_count = int(min(len(requests), self.get_remaining_quota()))
        if allowed_count > 0:
            self._query_labeler(requests[:allowed_count], write)

        if allowed_count < len(requests):
            raise LabelLimitError(
                f"The Oracle has reached max_labels={self._config.max_labels}. All its labels are "
                "saved. Raise max_labels, or lower the estimator's budget or the size of the "
                "search."
            )

    def _query_labeler(self, requests: list[_Request], write: WriteCallback) -> None:
        if self._client is None:
            raise ValueError(
                "This Oracle has no labeler, so it can only read, export and correct saved labels."
            )

        item_indices = [request.item_index for request in requests]
        self.mark_pending(item_indices, [request.purpose for request in requests])

        recovered_labels = self._recover_unreadable_answers(item_indices)
        if recovered_labels:
            write(PendingWrites(labels=recovered_labels))

        remaining_indices = [index for index in item_indices if index not in recovered_labels]
        if remaining_indices:
            self._client.request_labels(remaining_indices, self._normalizer, write)

    def _recover_unreadable_answers(self, item_indices: list[int]) -> dict[int, Label | None]:
        """Return labels for the earlier unreadable answers that match a class declared since."""
        if self._normalizer.classes is None:
            return {}

        keys = self.get_keys(item_indices)
        answers = self.store.load_last_unreadable_answers(keys)
        labels: dict[int, Label | None] = {}
        for item_index, key in zip(item_indices, keys, strict=True):
            matches = self._normalizer.find_matches(answers[key]) if key in answers else []
            if len(matches) == 1:
                labels[item_index] = matches[0]
        return labels

    def _save_results(self, answers: dict[int, Label | None], writes: PendingWrites) -> None:
        """Apply ``writes`` to ``answers``, and then to the store, whose write may fail."""
        writes.apply_to(answers)
        self._unsaved_writes.append(writes)
        self._flush_unsaved_writes()

    def _flush_unsaved_writes(self) -> None:
        while self._unsaved_writes:
            try:
                self._write_to_store(self._unsaved_writes[0])
            except StoreError as error:
                error.add_note(
                    "The answers are kept in memory, and saved by this Oracle's next query."
                )
                raise
            self._unsaved_writes.pop(0)

    def _write_to_store(self, writes: PendingWrites) -> None:
        labels = writes.get_labels_and_abstentions()
        # The store replaces this purpose with the one that mark_pending has recorded.
        records = [
            LabelRecord(key, label, QueryPurpose.LEARN)
            for key, label in zip(self.get_keys(list(labels)), labels.values(), strict=True)
        ]
        rejected_responses = [
            StoredResponse(self.get_keys(item_indices), response, reason)
            for item_indices, response, reason in writes.rejected_responses
        ]
        self.store.save_labels(
            records,
            abandoned_keys=self.get_keys(writes.abandoned_indices),
            deleted_keys=self.get_keys(writes.retracted_indices),
            rejected_responses=rejected_responses,
        )

    def _mark_store_nonempty(self) -> None:
        if self._temporary_store is not None:
            self._temporary_store.mark_nonempty()


def _convert_ids_to_list(ids: Any) -> list[object]:
    ids = load_into_memory(ids)
    return to_flat_list(ids) or list(ids)


def _merge_requests(
    item_indices: list[int], keys: list[str], purposes: list[QueryPurpose]
) -> dict[str, _Request]:
    """Return one request per key: the first, with the purpose LEARN if any request has it."""
    requests: dict[str, _Request] = {}
    for item_index, key, purpose in zip(item_indices, keys, purposes, strict=True):
        if key not in requests:
            requests[key] = _Request(item_index, purpose)
        elif purpose == QueryPurpose.LEARN:
            requests[key] = requests[key]._replace(purpose=QueryPurpose.LEARN)
    return requests
