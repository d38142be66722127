"""Stored progress of runs: completion markers of fits, and checkpoints of `label_pool`."""

from typing import NamedTuple, Protocol

from skactive._storage.database import Database


class StoredCheckpoint(NamedTuple):
    """The saved state of one `label_pool` job.

    Attributes
    ----------
    outcomes : str
        The outcomes of the job's recent predictions, as JSON.
    test_data : bytes or None
        The serialized acceptance test, or None if no test has started.
    """

    outcomes: str
    test_data: bytes | None


class ProgressStore(Protocol):
    """Records that let a later run skip or resume a job, which is identified by a string."""

    def has_completion_marker(self, job: str, label_count: int) -> bool:
        """Return whether ``job`` has finished with at most ``label_count`` training labels."""

    def add_completion_marker(self, job: str, label_count: int) -> None:
        """Record that ``job`` has finished with ``label_count`` training labels."""

    def load_checkpoint(self, job: str) -> StoredCheckpoint | None:
        """Return the checkpoint of ``job``, or None if there is none."""

    def save_checkpoint(self, job: str, outcomes: str, test_data: bytes | None) -> None:
        """Save the checkpoint of ``job``. If ``test_data`` is None, the saved test is kept."""


class SQLiteProgressStore(ProgressStore):
    """The progress of one task, in the tables ``receipts`` and ``walks``."""

    def __init__(self, database: Database, task: str) -> None:
        self._database = database
        self._task = task

    def has_completion_marker(self, job: str, label_count: int) -> bool:
        query = "SELECT 1 FROM receipts WHERE task = ? AND job = ? AND labels <= ?"
        return bool(self._database.fetch_all(query, self._task, job, label_count))

    def add_completion_marker(self, job: str, label_count: int) -> None:
        with self._database.transaction() as connection:
            connection.execute(
                "INSERT OR REPLACE INTO receipts VALUES (?, ?, ?)", (self._task, job, label_count)
            )

    def load_checkpoint(self, job: str) -> StoredCheckpoint | None:
        query = "SELECT outcomes, walk FROM walks WHERE task = ? AND job = ?"
        rows = self._database.fetch_all(query, self._task, job)
        return StoredCheckpoint(*rows[0]) if rows else None

    def save_checkpoint(self, job: str, outcomes: str, test_data: bytes | None) -> None:
        statement = """
            INSERT INTO walks VALUES (?, ?, ?, ?)
            ON CONFLICT (task, job) DO UPDATE
            SET outcomes = excluded.outcomes, walk = coalesce(excluded.walk, walk)
        """
        with self._database.write_transaction() as connection:
            connection.execute(statement, (self._task, job, outcomes, test_data))
