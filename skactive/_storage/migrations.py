"""The tables of the label store, and the migrations between its format versions."""

import sqlite3
from pathlib import Path

from skactive.exceptions import StoreError

APPLICATION_ID = int.from_bytes(b"skAL")

# The contents of a file without a database. On FAT, SQLite starts a new file with the byte "S".
_EMPTY_FILE_CONTENTS = (b"", b"S")

# The statements that lead to each format version. A new store runs all of them, so its schema is
# the same as that of a migrated store. SQLite stores the text of CREATE statements verbatim, so
# even their whitespace is part of the store format.
_MIGRATIONS = (
    # Format 1
    (
        "CREATE TABLE tasks (task TEXT PRIMARY KEY, salt INTEGER NOT NULL, classes TEXT)",
        """CREATE TABLE labels (
            task TEXT NOT NULL, key TEXT NOT NULL, label TEXT NOT NULL, audit_only INTEGER NOT NULL,
            saved_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP, PRIMARY KEY (task, key))""",
        f"PRAGMA application_id = {APPLICATION_ID}",
    ),
    # Format 2
    (
        "ALTER TABLE tasks ADD COLUMN copies_apart INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE tasks ADD COLUMN ranked_by TEXT",
        "ALTER TABLE labels RENAME TO labels_1",
        """CREATE TABLE labels (
            task TEXT NOT NULL, key TEXT NOT NULL, label TEXT NOT NULL, purpose TEXT NOT NULL,
            given_up INTEGER NOT NULL DEFAULT 0,
            saved_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP, PRIMARY KEY (task, key))""",
        """INSERT INTO labels
            SELECT task, key, label, CASE WHEN audit_only THEN 'audit' ELSE 'learn' END, 0, saved_at
            FROM labels_1 ORDER BY rowid""",
        "DROP TABLE labels_1",
        "CREATE TABLE asked (task TEXT NOT NULL, key TEXT NOT NULL, purpose TEXT NOT NULL, "
        "PRIMARY KEY (task, key))",
        "CREATE TABLE shapes (id INTEGER PRIMARY KEY, shape TEXT NOT NULL UNIQUE)",
        """CREATE TABLE portraits (
            task TEXT NOT NULL, key TEXT NOT NULL, shape INTEGER NOT NULL REFERENCES shapes, slots BLOB NOT NULL,
            PRIMARY KEY (task, key, shape, slots)) WITHOUT ROWID""",  # noqa: E501
        """CREATE TABLE replies (
            task TEXT NOT NULL, keys TEXT NOT NULL, reply TEXT NOT NULL, reason TEXT NOT NULL,
            saved_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP)""",
        "CREATE INDEX replies_by_keys ON replies (task, keys)",
        """CREATE TABLE receipts (
            task TEXT NOT NULL, job TEXT NOT NULL, labels INTEGER NOT NULL, PRIMARY KEY (task, job))""",  # noqa: E501
        "CREATE TABLE options (task TEXT PRIMARY KEY, options TEXT NOT NULL)",
    ),
    # Format 3
    (
        """CREATE TABLE walks (
            task TEXT NOT NULL, job TEXT NOT NULL, outcomes TEXT NOT NULL, walk BLOB, PRIMARY KEY (task, job))""",  # noqa: E501
    ),
)
FORMAT_VERSION = len(_MIGRATIONS)


def is_missing_or_empty(path: Path) -> bool:
    """Return whether there is no database at ``path`` yet.

    Call this before connecting, because closing any handle of a file releases all locks that the
    process holds on that file.
    """
    if not path.exists():
        return True
    return path.stat().st_size <= 1 and path.read_bytes() in _EMPTY_FILE_CONTENTS


def migrate_schema(connection: sqlite3.Connection, path: Path, allow_create: bool) -> None:
    """Migrate a database to ``FORMAT_VERSION``.

    The caller must have begun a transaction, so that a process that is killed during the migration
    leaves the earlier format intact.

    Raises
    ------
    StoreError
        If the database has a newer format, or is not a label store and ``allow_create`` is False.
    """
    (application_id,) = connection.execute("PRAGMA application_id").fetchone()
    if application_id != APPLICATION_ID and not allow_create:
        raise StoreError(f"{path} is not a skactive label store. Choose another path.")

    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{path} has format version {version}, from a newer skactive. Upgrade to open it."
        )

    for next_version, statements in enumerate(_MIGRATIONS[version:], start=version + 1):
        for statement in statements:
            connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {next_version}")
