"""The interface through which every process reaches an Oracle's labeler and store."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from skactive._enums import QueryPurpose
from skactive._storage.item_index import ItemIndices, ItemMetadata
from skactive._storage.label_store import LabelStore, StoredLabel
from skactive._storage.progress import ProgressStore
from skactive._typing import IntArray, Label


class OracleConfig(NamedTuple):
    """The validated scalar parameters of an Oracle, which documents them."""

    max_labels: int | None
    retries: int
    cost: float
    trusted: bool


class OracleMetadata(NamedTuple):
    """What a run needs to know about an Oracle and a selection of its items.

    Attributes
    ----------
    store : LabelStore
        The label store. In a worker process, only its ``progress`` is certain to be reachable.
    items : ItemMetadata
        The identity and the audit order of the selected items.
    population_size : int
        The number of all items.
    has_ids : bool
        Whether the user has passed ids.
    classes : list of labels or None
        The declared classes.
    labeler_signature : str
        A string that is equal for labelers with the same definition.
    has_labeler : bool
        False if the Oracle can only read and save labels.
    config : OracleConfig
        The scalar parameters.
    """

    store: LabelStore
    items: ItemMetadata
    population_size: int
    has_ids: bool
    classes: list[Label] | None
    labeler_signature: str
    has_labeler: bool
    config: OracleConfig


class QueryResult(NamedTuple):
    """The outcome of a query, which may have failed after it obtained some labels.

    Attributes
    ----------
    labels : dict
        The labels by item index, including corrections of labels from earlier queries.
    error : BaseException or None
        The error that ended the query. The caller records the labels, and then raises it.
    """

    labels: dict[int, Label | None]
    error: BaseException | None


class LabelServiceProtocol(ProgressStore, Protocol):
    """The operations of an Oracle that are also available in worker processes.

    `LabelService` implements them, and `ServiceProxy` forwards them to the process that created
    the Oracle. All arguments and results can be pickled. Item indices refer to all items of the
    Oracle, not to a slice.
    """

    def get_metadata(self, item_indices: ItemIndices) -> OracleMetadata:
        """Return the metadata of the Oracle and of ``item_indices``."""

    def get_salt(self) -> int:
        """Return the random seed of the store's task."""

    def get_keys(self, item_indices: Sequence[int] | IntArray) -> list[str]:
        """Return the store key of each of ``item_indices``."""

    def get_remaining_quota(self) -> float:
        """Return the number of further labels that ``max_labels`` allows, which may be infinite."""

    def get_cached_labels(self, item_indices: ItemIndices) -> dict[int, StoredLabel]:
        """Return the stored and known labels, by position in ``item_indices``."""

    def query_labels(
        self, item_indices: list[int], purposes: list[QueryPurpose], search_id: int | None
    ) -> QueryResult:
        """Return labels, calling the labeler for the items that have no cached label.

        Parameters
        ----------
        item_indices : list of int
            The items, which may repeat.
        purposes : list of QueryPurpose
            The purpose of each entry of ``item_indices``.
        search_id : int or None
            The search to which the calling fold belongs, if any. The query fails if that search
            has been aborted, and aborts it by failing.

        Returns
        -------
        QueryResult
            The labels, and any error. This method does not raise the error, so that no label is
            lost with it.
        """

    def mark_pending(self, item_indices: list[int], purposes: list[QueryPurpose]) -> None:
        """Record in the store that ``item_indices`` are being labeled, and for which purposes."""

    def save_labels(
        self, item_indices: list[int], labels: list[Label | None], purposes: list[QueryPurpose]
    ) -> None:
        """Save labels that did not come from the labeler, replacing any stored ones."""

    def abort_search(self, search_id: int, reason: str) -> None:
        """Make all further queries of a search fail with ``reason``."""

    def record_failure(self, error: BaseException) -> None:
        """Keep a temporary store that has labels, and add its path to the notes of ``error``."""
