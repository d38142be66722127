"""Temporary store files, which are deleted at exit unless an error makes them worth keeping."""

import atexit
import os
import shutil
import sys
import tempfile
import weakref
from collections import deque
from pathlib import Path

# Number of stores with labels that are kept after their owner is garbage-collected, in case the
# process then fails. Heuristic: a stream may create one store per chunk, so there must be a limit.
_MAX_ORPHANED_STORES = 20

_existing_stores: set["TemporaryStore"] = set()
_orphaned_stores: deque["TemporaryStore"] = deque()


class TemporaryStore:
    """A path for a label store in a new temporary directory.

    An empty store is deleted when its owner is garbage-collected. A store with labels is deleted
    at exit, unless its path has been reported to the user or the process ends with an exception.

    Parameters
    ----------
    owner : object
        The object that uses the store. Only a weak reference to it is kept.
    """

    def __init__(self, owner: object) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="skactive-")) / "labels.db"
        self._has_labels = False
        self._is_reported = False
        self._creator_pid = os.getpid()

        _existing_stores.add(self)
        finalizer = weakref.finalize(owner, self._handle_owner_collected)
        finalizer.atexit = False

    @property
    def _recovery_message(self) -> str:
        return (
            f"The labels so far are kept in {self.path}. "
            "Move that file to a permanent directory, and pass it as store=."
        )

    def mark_nonempty(self) -> None:
        """Record that the store has, or is about to receive, labels."""
        self._has_labels = True

    def record_success(self) -> None:
        """Record a successful query, after which an earlier error no longer keeps the store."""
        self._is_reported = False

    def record_failure(self, error: BaseException, has_labels: bool) -> None:
        """If the store has labels, add its path to the notes of ``error`` and keep the file."""
        self._has_labels = has_labels
        self._is_reported = has_labels
        if has_labels and self._recovery_message not in getattr(error, "__notes__", []):
            error.add_note(self._recovery_message)

    def delete(self) -> None:
        """Delete the store's directory. A forked process leaves the deletion to its parent."""
        _existing_stores.discard(self)
        if self._creator_pid == os.getpid() and self.path.parent.exists():
            shutil.rmtree(self.path.parent)

    def handle_exit(self, has_failed: bool) -> None:
        """Delete the store, or print its path if the process has failed and it has labels."""
        if self._is_reported:
            return
        if has_failed and self._has_labels:
            print(self._recovery_message, file=sys.stderr)
        else:
            self.delete()

    def _handle_owner_collected(self) -> None:
        if not self._has_labels:
            self.delete()
        elif not self._is_reported:
            _orphaned_stores.append(self)

        if len(_orphaned_stores) > _MAX_ORPHANED_STORES:
            _orphaned_stores.popleft().delete()


@atexit.register
def _clean_up_stores() -> None:
    # The interpreter sets sys.last_value when an exception is not handled.
    has_failed = hasattr(sys, "last_value")
    for store in list(_existing_stores):
        store.handle_exit(has_failed)
