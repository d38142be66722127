"""SQL access to the labels, rejected responses, fingerprints and options of one task."""

import copy
import json
import secrets
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from skactive._enums import QueryPurpose
from skactive._storage.database import Database
from skactive._storage.fingerprints import FingerprintSchema, ItemFingerprint
from skactive._storage.progress import ProgressStore, SQLiteProgressStore
from skactive._targets.labels import LabelNormalizer
from skactive._typing import Label
from skactive.exceptions import StoreError

# A stored label that is requested for a purpose of higher priority takes that purpose.
_PURPOSE_PRIORITIES = {
    QueryPurpose.SCORE: 0,
    QueryPurpose.CERTIFY: 1,
    QueryPurpose.AUDIT: 2,
    QueryPurpose.LEARN: 3,
}

# SQLite before 3.32 allows at most 999 parameters per statement.
_MAX_KEYS_PER_STATEMENT = 500

# The salt must fit in SQLite's signed 64-bit integer.
_SALT_BITS = 63


class RejectionReason(StrEnum):
    """The reason why a response is not a label. The values are part of the store format."""

    # The answer for one item is not a valid label.
    UNREADABLE = "unreadable"
    # The response could not be aligned with the requested items.
    MISALIGNED = "misplaced"
    # The label was valid until the user dropped its class.
    DROPPED = "dropped"


class StoredLabel(NamedTuple):
    """A label, or None for an abstention, and the purpose for which it was obtained."""

    label: Label | None
    purpose: QueryPurpose


class LabelRecord(NamedTuple):
    """A label to save under the key of its item."""

    key: str
    label: Label | None
    purpose: QueryPurpose


class StoredResponse(NamedTuple):
    """A response that gave no label, with the keys of the items that were requested."""

    keys: list[str]
    response: object
    reason: RejectionReason


class LabelStore:
    """The stored data of one task. Threads and forked processes can share an instance.

    Only `load_options` and `load_declared_classes` may be called before the task has been created
    by `open_task`.

    Parameters
    ----------
    path : Path
        The SQLite file.
    task : str
        The name of the task.
    durable : bool
        False for a temporary store, whose commits need not wait for the disk.

    Attributes
    ----------
    progress : ProgressStore
        The completion markers and checkpoints of the task.
    salt : int
        The task's random seed. Set by `open_task`.
    separates_duplicates : bool
        Whether each occurrence of an item has its own key. Set by `open_task`.
    order_schema_json : str or None
        The fingerprint schema from which the audit order is computed, or None for a task that was
        created in format 1. Set by `open_task`.
    """

    salt: int
    separates_duplicates: bool
    order_schema_json: str | None

    def __init__(self, path: Path, task: str, durable: bool) -> None:
        self._database = Database(path, durable)
        self._task = task
        self.progress: ProgressStore = SQLiteProgressStore(self._database, task)

    @property
    def path(self) -> Path:
        """The absolute path of the SQLite file."""
        return self._database.path

    @property
    def name(self) -> str:
        """A string that identifies the file and the task."""
        return f"{self.path}:{self._task}"

    @property
    def durable(self) -> bool:
        """Whether the store is the user's own file rather than a temporary one."""
        return self._database.durable

    @property
    def is_writable(self) -> bool:
        """Whether labels can be saved."""
        return self._database.is_writable

    def with_progress(self, progress: ProgressStore) -> Self:
        """Return a copy whose `progress` attribute is ``progress``."""
        store = copy.copy(self)
        store.progress = progress
        return store

    def open_task(
        self,
        normalizer: LabelNormalizer,
        separates_duplicates: bool | None,
        schema: FingerprintSchema,
    ) -> None:
        """Create or migrate the file, and create or load the task, in one transaction.

        Parameters
        ----------
        normalizer : LabelNormalizer
            Validates the stored labels. Its classes, if any, become the declared classes.
        separates_duplicates : bool or None
            The new value of the attribute of that name, or None to keep the stored value.
        schema : FingerprintSchema
            The schema of the items, from which a new task computes its audit order.

        Raises
        ------
        StoreError
            If the file is not a usable store, or ``normalizer`` rejects a stored label.
        """
        with self._database.migration_transaction() as connection:
            connection.execute(
                "INSERT OR IGNORE INTO tasks (task, salt, ranked_by) VALUES (?, ?, ?)",
                (self._task, secrets.randbits(_SALT_BITS), schema.to_json()),
            )
            if separates_duplicates is not None:
                connection.execute(
                    "UPDATE tasks SET copies_apart = :value "
                    "WHERE task = :task AND copies_apart != :value",
                    {"task": self._task, "value": separates_duplicates},
                )

            query = "SELECT salt, copies_apart, ranked_by, classes FROM tasks WHERE task = ?"
            row = connection.execute(query, (self._task,)).fetchone()
            self.salt, stored_flag, self.order_schema_json, classes_json = row
            self.separates_duplicates = bool(stored_flag)

            self._validate_stored_labels(connection, normalizer, classes_json)
            if normalizer.classes is not None and _to_json(normalizer.classes) != classes_json:
                self._update_classes(connection, normalizer.classes)

    def acquire_query_lock(self) -> AbstractContextManager[None]:
        """Exclude all other threads and processes that query labels for this task."""
        return self._database.acquire_query_lock(self._task)

    # Labels

    def load_labels(self, keys: Iterable[str] | None = None) -> dict[str, StoredLabel]:
        """Return the stored labels by key: all of them, or only those of ``keys``."""
        query = "SELECT key, label, purpose FROM labels WHERE task = ?"
        if keys is None:
            rows = self._database.fetch_all(query, self._task)
        else:
            rows = self._fetch_for_keys(query, list(keys))

        # Most rows repeat a label and a purpose, so parse each combination only once.
        parsed = {
            (label_json, purpose): StoredLabel(json.loads(label_json), QueryPurpose(purpose))
            for label_json, purpose in {row[1:] for row in rows}
        }
        return {key: parsed[label_json, purpose] for key, label_json, purpose in rows}

    def count_labels(self) -> int:
        """Return the number of stored labels, including abstentions."""
        rows = self._database.fetch_all("SELECT count(*) FROM labels WHERE task = ?", self._task)
        return int(rows[0][0])

    def insert_pending(
        self, purposes: Mapping[str, QueryPurpose], fingerprints: Iterable[ItemFingerprint]
    ) -> None:
        """Record the purposes, by key, and the fingerprints of items that are to be labeled.

        This write also detects a full or read-only disk before the labeler is called.
        """
        statement = """
            INSERT INTO asked VALUES (?, ?, ?)
            ON CONFLICT (task, key) DO UPDATE
            SET purpose = CASE WHEN excluded.purpose = 'known' THEN purpose
                               ELSE excluded.purpose END
        """
        rows = [(self._task, key, purpose) for key, purpose in purposes.items()]
        with self._database.write_transaction() as connection:
            connection.executemany(statement, rows)
            self._insert_fingerprints(connection, fingerprints)

    def was_requested(self, key: str) -> bool:
        """Return whether ``key`` has ever been passed to `insert_pending`."""
        query = "SELECT 1 FROM asked WHERE task = ? AND key = ?"
        return bool(self._database.fetch_all(query, self._task, key))

    def save_labels(
        self,
        records: Iterable[LabelRecord],
        fingerprints: Iterable[ItemFingerprint] = (),
        *,
        abandoned_keys: Iterable[str] = (),
        deleted_keys: Iterable[str] = (),
        rejected_responses: Iterable[StoredResponse] = (),
    ) -> None:
        """Save labels and the data that accompanies them, in one transaction.

        Parameters
        ----------
        records : iterable of LabelRecord
            The labels. A key that already has a label keeps its purpose. Otherwise the purpose
            from `insert_pending` takes precedence over that of the record.
        fingerprints : iterable of ItemFingerprint
            Fingerprints of the labeled items.
        abandoned_keys : iterable of str
            The keys of those records whose abstention replaces invalid answers.
        deleted_keys : iterable of str
            Keys whose labels are deleted before the records are saved.
        rejected_responses : iterable of StoredResponse
            Responses that gave no label.
        """
        statement = """
            INSERT INTO labels (task, key, label, purpose, given_up)
            VALUES (
                :task,
                :key,
                :label,
                coalesce((SELECT purpose FROM asked WHERE task = :task AND key = :key), :purpose),
                :is_abandoned
            )
            ON CONFLICT (task, key) DO UPDATE
            SET label = excluded.label, given_up = excluded.given_up
        """
        abandoned_keys = set(abandoned_keys)
        rows = [
            {
                "task": self._task,
                "key": key,
                "label": _to_json(label),
                "purpose": purpose,
                "is_abandoned": key in abandoned_keys,
            }
            for key, label, purpose in records
        ]
        with self._database.write_transaction() as connection:
            self._delete_labels(connection, deleted_keys)
            connection.executemany(statement, rows)
            self._insert_rejected_responses(connection, rejected_responses)
            self._insert_fingerprints(connection, fingerprints)

    def update_purposes(
        self, stored_labels: Mapping[str, StoredLabel], purposes: Mapping[str, QueryPurpose]
    ) -> None:
        """Give each of ``stored_labels`` its entry of ``purposes``, if that has higher priority."""
        rows = [
            (purposes[key], self._task, key)
            for key, stored in stored_labels.items()
            if _has_higher_priority(purposes[key], stored.purpose)
        ]
        if not rows:
            return

        with self._database.transaction() as connection:
            connection.executemany("UPDATE labels SET purpose = ? WHERE task = ? AND key = ?", rows)

    def replace_classes(
        self, mapping: Mapping[Label, Label | None], normalizer: LabelNormalizer
    ) -> None:
        """Apply ``mapping`` to the labels and the declared classes, in one transaction.

        Stored labels are looked up in ``mapping`` as ``normalizer`` reads them. A label that maps
        to None becomes an abstention, and is kept as a rejected response.
        """
        with self._database.write_transaction() as connection:
            connection.execute("BEGIN IMMEDIATE")
            # The predictions in a checkpoint refer to the old classes.
            connection.execute("DELETE FROM walks WHERE task = ?", (self._task,))
            self._replace_labels(connection, mapping, normalizer)
            self._replace_declared_classes(connection, mapping)

    def load_declared_classes(self) -> list[Label]:
        """Return the declared classes of the task, or an empty list if there are none."""
        if not self._database.exists():
            return []
        rows = self._database.fetch_all("SELECT classes FROM tasks WHERE task = ?", self._task)
        return json.loads(rows[0][0] or "[]") if rows else []

    # Rejected responses

    def load_rejected_responses(self) -> list[StoredResponse]:
        """Return all responses that gave no label, oldest first."""
        query = "SELECT keys, reply, reason FROM replies WHERE task = ? ORDER BY rowid"
        return [
            StoredResponse(json.loads(keys), json.loads(response), RejectionReason(reason))
            for keys, response, reason in self._database.fetch_all(query, self._task)
        ]

    def load_last_unreadable_answers(self, keys: Iterable[str]) -> dict[str, object]:
        """Return the most recent unreadable answer for each of ``keys`` that has one."""
        query = """
            SELECT reply FROM replies WHERE task = ? AND keys = ? AND reason = ?
            ORDER BY rowid DESC LIMIT 1
        """
        answers = {}
        with self._database.transaction() as connection:
            for key in keys:
                parameters = (self._task, _to_json([key]), RejectionReason.UNREADABLE)
                row = connection.execute(query, parameters).fetchone()
                if row is not None:
                    answers[key] = json.loads(row[0])
        return answers

    def load_abandoned_keys(self) -> set[str]:
        """Return the keys whose abstention replaces invalid answers."""
        query = "SELECT key FROM labels WHERE task = ? AND given_up"
        return {key for (key,) in self._database.fetch_all(query, self._task)}

    # Item identity

    def load_fingerprints(self) -> list[ItemFingerprint]:
        """Return all stored fingerprints of the task."""
        query = """
            SELECT key, shapes.shape, slots
            FROM portraits JOIN shapes ON portraits.shape = shapes.id
            WHERE task = ?
        """
        return [ItemFingerprint(*row) for row in self._database.fetch_all(query, self._task)]

    def add_fingerprints(self, fingerprints: Sequence[ItemFingerprint]) -> None:
        """Save fingerprints of items that already have labels."""
        if not fingerprints:
            return
        with self._database.transaction() as connection:
            self._insert_fingerprints(connection, fingerprints)

    def replace_keys(
        self, key_pairs: Iterable[tuple[str, str]], fingerprints: Iterable[ItemFingerprint]
    ) -> None:
        """Move labels from the first key of each pair to the second, in one transaction.

        If duplicates shared a label, only the first keeps its purpose. The others get the label as
        a known one, so that it counts against a budget only once.
        """
        statement = """
            INSERT OR IGNORE INTO labels
            SELECT task, ?, label, CASE WHEN ? THEN 'known' ELSE purpose END, given_up, saved_at
            FROM labels WHERE task = ? AND key = ?
        """
        first_new_keys: dict[str, str] = {}
        with self._database.transaction() as connection:
            for old_key, new_key in key_pairs:
                first_new_key = first_new_keys.setdefault(old_key, new_key)
                is_duplicate = new_key != first_new_key
                connection.execute(statement, (new_key, is_duplicate, self._task, old_key))

            self._delete_labels(connection, first_new_keys)
            self._insert_fingerprints(connection, fingerprints)

    # Options of the command

    def load_options(self) -> dict[str, Any]:
        """Return the saved options. An existing file is migrated, but no file is created."""
        if not self._database.exists():
            return {}
        with self._database.migration_transaction() as connection:
            query = "SELECT options FROM options WHERE task = ?"
            row = connection.execute(query, (self._task,)).fetchone()
        return {} if row is None else json.loads(row[0])

    def save_options(self, options: Mapping[str, object]) -> None:
        """Replace the saved options."""
        with self._database.write_transaction() as connection:
            connection.execute(
                "INSERT OR REPLACE INTO options VALUES (?, ?)", (self._task, _to_json(options))
            )

    def _fetch_for_keys(self, query: str, keys: list[str]) -> list[Any]:
        """Return the rows of ``query``, whose only parameter is the task, that have these keys."""
        rows: list[Any] = []
        with self._database.transaction() as connection:
            for start in range(0, len(keys), _MAX_KEYS_PER_STATEMENT):
                batch = keys[start : start + _MAX_KEYS_PER_STATEMENT]
                placeholders = ",".join("?" * len(batch))
                batch_query = f"{query} AND key IN ({placeholders})"
                rows.extend(connection.execute(batch_query, (self._task, *batch)))
        return rows

    def _validate_stored_labels(
        self, connection: sqlite3.Connection, normalizer: LabelNormalizer, classes_json: str | None
    ) -> None:
        query = "SELECT DISTINCT label FROM labels WHERE task = ?"
        labels = [json.loads(text) for (text,) in connection.execute(query, (self._task,))]
        try:
            for label in labels:
                normalizer.validate(label)
        except ValueError as error:
            raise StoreError(
                f"{self.path} holds labels for the classes {classes_json or labels}, not "
                f"{_to_json(normalizer.classes)}. To rename, merge or drop a class, open the store "
                "without classes= and call rename_classes or drop_classes. For a different "
                "question about the same items, pass another task= or store=."
            ) from error

    def _replace_labels(
        self,
        connection: sqlite3.Connection,
        mapping: Mapping[Label, Label | None],
        normalizer: LabelNormalizer,
    ) -> None:
        query = "SELECT key, label FROM labels WHERE task = ?"
        rows = connection.execute(query, (self._task,)).fetchall()
        distinct_jsons = {label_json for _, label_json in rows}
        parsed = {text: normalizer.validate(json.loads(text)) for text in distinct_jsons}

        updates = []
        dropped = []
        for key, label_json in rows:
            old_label = parsed[label_json]
            if old_label is None or old_label not in mapping:
                continue
            updates.append((_to_json(mapping[old_label]), self._task, key))
            if mapping[old_label] is None:
                dropped.append(StoredResponse([key], old_label, RejectionReason.DROPPED))

        connection.executemany("UPDATE labels SET label = ? WHERE task = ? AND key = ?", updates)
        self._insert_rejected_responses(connection, dropped)

    def _replace_declared_classes(
        self, connection: sqlite3.Connection, mapping: Mapping[Label, Label | None]
    ) -> None:
        query = "SELECT classes FROM tasks WHERE task = ?"
        (classes_json,) = connection.execute(query, (self._task,)).fetchone()
        if not classes_json:
            return

        new_classes = dict.fromkeys(mapping.get(label, label) for label in json.loads(classes_json))
        self._update_classes(connection, [label for label in new_classes if label is not None])

    def _update_classes(self, connection: sqlite3.Connection, classes: list[Label]) -> None:
        connection.execute(
            "UPDATE tasks SET classes = ? WHERE task = ?", (_to_json(classes), self._task)
        )

    def _delete_labels(self, connection: sqlite3.Connection, keys: Iterable[str]) -> None:
        rows = [(self._task, key) for key in keys]
        connection.executemany("DELETE FROM labels WHERE task = ? AND key = ?", rows)

    def _insert_rejected_responses(
        self, connection: sqlite3.Connection, responses: Iterable[StoredResponse]
    ) -> None:
        rows = [
            (self._task, _to_json(keys), _response_to_json(response), reason)
            for keys, response, reason in responses
        ]
        connection.executemany(
            "INSERT INTO replies (task, keys, reply, reason) VALUES (?, ?, ?, ?)", rows
        )

    def _insert_fingerprints(
        self, connection: sqlite3.Connection, fingerprints: Iterable[ItemFingerprint]
    ) -> None:
        fingerprints = list(fingerprints)
        schema_ids = {}
        for schema_json in {fingerprint.schema_json for fingerprint in fingerprints}:
            connection.execute("INSERT OR IGNORE INTO shapes (shape) VALUES (?)", (schema_json,))
            cursor = connection.execute("SELECT id FROM shapes WHERE shape = ?", (schema_json,))
            schema_ids[schema_json] = cursor.fetchone()[0]

        rows = [
            (self._task, key, schema_ids[schema_json], bucket_bytes)
            for key, schema_json, bucket_bytes in fingerprints
        ]
        connection.executemany("INSERT OR IGNORE INTO portraits VALUES (?, ?, ?, ?)", rows)


def _has_higher_priority(purpose: QueryPurpose, other: QueryPurpose) -> bool:
    if purpose not in _PURPOSE_PRIORITIES or other not in _PURPOSE_PRIORITIES:
        return False
    return _PURPOSE_PRIORITIES[purpose] > _PURPOSE_PRIORITIES[other]


def _to_json(value: object) -> str:
    """Serialize ``value``, with NumPy scalars as their Python equivalents."""
    return json.dumps(value, default=np.generic.item)


def _response_to_json(response: object) -> str:
    """Serialize an arbitrary response, with ``repr`` for the parts that JSON cannot represent."""
    return json.dumps(_to_builtin_containers(response), default=repr)


def _to_builtin_containers(value: object) -> object:
    """Convert mappings, arrays and other collections to dicts and lists, recursively."""
    if hasattr(value, "items"):
        return {str(name): _to_builtin_containers(part) for name, part in value.items()}
    if hasattr(value, "tolist"):
        return _to_builtin_containers(value.tolist())
    if isinstance(value, str | bytes):
        return value
    if hasattr(value, "__len__") and hasattr(value, "__iter__"):
        return [_to_builtin_containers(part) for part in value]
    return value
