"""Connections, transactions and locks for the SQLite file of a label store."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any, Literal

from skactive._data.hashing import hash_text
from skactive._storage.migrations import is_missing_or_empty, migrate_schema
from skactive._storage.temporary import TemporaryStore
from skactive.exceptions import StoreError

# Heuristic: far longer than any transaction of another process should take.
_BUSY_TIMEOUT_SECONDS = 60

# SQLite does not handle Ctrl-C while it waits, so the query lock is requested in short attempts.
_LOCK_ATTEMPT_TIMEOUT_SECONDS = 0.2

# The query locks that this process holds, as (path of the lock file, thread id).
_held_locks: set[tuple[str, int]] = set()


class Database:
    """An SQLite file that holds the labels of any number of tasks.

    Each transaction opens its own connection, so threads and forked processes can share an
    instance. SQLite's errors are raised as `StoreError`.

    Parameters
    ----------
    path : Path
        The file. If it exists and is read-only, a temporary copy is used instead, which can be
        migrated and read like any other store.
    durable : bool
        Whether each commit waits until the data is on the disk.
    """

    def __init__(self, path: Path, durable: bool) -> None:
        self.path = path.expanduser().resolve()
        self.durable = durable
        self._working_path = self.path
        if _is_read_only_file(self.path):
            self._working_path = self._create_temporary_copy()

    @property
    def is_writable(self) -> bool:
        """Whether changes reach the file at `path`."""
        return self._working_path == self.path

    def exists(self) -> bool:
        """Return whether the database has been created."""
        return not is_missing_or_empty(self._working_path)

    @contextmanager
    def migration_transaction(self) -> Iterator[sqlite3.Connection]:
        """Open a transaction that first creates the database or migrates its schema."""
        # For a directory, let SQLite raise the error.
        is_new = self._working_path.is_dir() or not self.exists()
        with self._connect(self._working_path, "rwc") as connection:
            connection.execute("BEGIN IMMEDIATE")
            migrate_schema(connection, self.path, allow_create=is_new)
            yield connection

    def transaction(self) -> AbstractContextManager[sqlite3.Connection]:
        """Open a transaction for reads, and for writes that a read-only store may discard."""
        return self._connect(self._working_path, "rw")

    def write_transaction(self) -> AbstractContextManager[sqlite3.Connection]:
        """Open a transaction whose writes must reach the file at `path`."""
        if not self.is_writable:
            raise StoreError(
                f"{self.path} or its directory is read-only, so no answer could be saved. "
                "Copy the store to a writable directory."
            )
        return self.transaction()

    def fetch_all(self, query: str, *parameters: object) -> list[Any]:
        """Return the rows of one SELECT statement."""
        with self.transaction() as connection:
            return connection.execute(query, parameters).fetchall()

    @contextmanager
    def acquire_query_lock(self, task: str) -> Iterator[None]:
        """Exclude all other threads and processes that query labels for ``task``.

        The operating system releases the lock if its holder exits. The lock is on a separate file,
        so it does not block readers. It is reentrant, because a labeler may query the same task.
        """
        # The name of the lock file is part of the store format.
        suffix = f"{hash_text(task):x}-lock" if task else "lock"
        lock_path = f"{self._working_path}-{suffix}"
        holder = (lock_path, threading.get_ident())
        if holder in _held_locks:
            yield
            return

        with closing(self._lock_file(lock_path)):
            try:
                _held_locks.add(holder)
                yield
            finally:
                _held_locks.discard(holder)

    def _lock_file(self, lock_path: str) -> sqlite3.Connection:
        """Wait for an exclusive lock, which lasts until the returned connection is closed."""
        with self._translate_sqlite_errors():
            connection = sqlite3.connect(lock_path, timeout=_LOCK_ATTEMPT_TIMEOUT_SECONDS)
            while True:
                try:
                    connection.execute("PRAGMA journal_mode = OFF")
                    connection.execute("BEGIN EXCLUSIVE")
                    return connection
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                        raise

    def _create_temporary_copy(self) -> Path:
        copy_path = TemporaryStore(owner=self).path
        with (
            self._connect(self.path, "ro") as source,
            closing(sqlite3.connect(copy_path)) as destination,
        ):
            source.backup(destination)
        return copy_path

    @contextmanager
    def _connect(
        self, path: Path, mode: Literal["ro", "rw", "rwc"]
    ) -> Iterator[sqlite3.Connection]:
        """Open a connection that commits on success, rolls back on an error, and is then closed."""
        uri = f"{path.as_uri()}?mode={mode}"
        synchronous = "FULL" if self.durable else "OFF"
        with (
            self._translate_sqlite_errors(),
            closing(sqlite3.connect(uri, timeout=_BUSY_TIMEOUT_SECONDS, uri=True)) as connection,
            connection,
        ):
            connection.execute(f"PRAGMA synchronous = {synchronous}")
            yield connection

    @contextmanager
    def _translate_sqlite_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise StoreError(
                f"Cannot use {self.path} as a label store: {error}. "
                "Check the path, its permissions and the free space."
            ) from error


def _is_read_only_file(path: Path) -> bool:
    if not path.is_file():
        return False
    # SQLite creates its journal next to the file, so the directory must be writable too.
    return not (_has_write_access(path) and _has_write_access(path.parent))


def _has_write_access(path: Path) -> bool:
    return os.access(path, os.W_OK, effective_ids=os.name == "posix")
