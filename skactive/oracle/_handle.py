"""The internal interface of an Oracle, for the other packages of skactive."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn, Protocol, Self

import numpy as np

from skactive._enums import QueryPurpose
from skactive._storage.item_index import ItemIndices
from skactive._storage.label_store import StoredLabel
from skactive._typing import IntArray, Label
from skactive.exceptions import SearchAborted
from skactive.oracle._protocol import QueryResult
from skactive.oracle._rpc import ServiceProxy, publish_service
from skactive.oracle._service import LabelService
from skactive.oracle._sklearn_compat import NO_LABELS_MESSAGE, is_in_fold


@dataclass(frozen=True, eq=False)
class OracleHandle:
    """The complete state of an Oracle: a label service, and a selection of its items.

    A position is an index into `item_indices`. Pickling a handle publishes its service, so that
    the labeler, the items and the store stay in the current process.

    Attributes
    ----------
    service : LabelService or ServiceProxy
        The service, or a proxy for it in any other process than the one that created it.
    item_indices : ndarray of shape (n_items,) or LazyRange
        The index of each selected item among all items of the service.
    is_trial : bool
        Whether the Oracle was returned by `Oracle.for_trial`.
    search_id : int or None
        The search for whose fold the handle was sliced or pickled, if any.
    """

    service: LabelService | ServiceProxy
    item_indices: ItemIndices
    is_trial: bool = False
    search_id: int | None = None

    def __len__(self) -> int:
        return len(self.item_indices)

    def __reduce__(self) -> tuple[Callable[..., "OracleHandle"], tuple[object, ...]]:
        proxy = self.service
        if isinstance(proxy, LabelService):
            proxy = publish_service(proxy)
        return _restore_handle, (proxy, self.item_indices, self.is_trial, self._get_search_id())

    def select(self, key: slice | Sequence[int] | IntArray) -> Self:
        """Return a handle for the items at ``key``, which is a one-dimensional NumPy index."""
        item_indices = self.item_indices[key]
        if item_indices.ndim != 1:
            self.reject_use(f"{NO_LABELS_MESSAGE} For one label, use oracle.query([position]).")

        search_id = self._get_search_id() if is_in_fold() else None
        return replace(self, item_indices=item_indices, search_id=search_id)

    def get_local_service(self) -> LabelService:
        """Return the service itself, or raise a RuntimeError if it is in another process."""
        if not isinstance(self.service, LabelService):
            raise RuntimeError(
                "Only the process that created an Oracle can read its items. "
                "Create another Oracle with the same store."
            )
        return self.service

    def get_cached_labels(self) -> dict[int, StoredLabel]:
        """Return the stored and known labels by position."""
        return self.service.get_cached_labels(self.item_indices)

    def query_labels(
        self, positions: Sequence[int] | IntArray, purposes: QueryPurpose | list[QueryPurpose]
    ) -> list[Label | None]:
        """Return the label at each position, given one purpose for all or one for each."""
        item_indices = np.asarray(self.select(positions).item_indices).tolist()
        if not isinstance(purposes, list):
            purposes = [purposes] * len(item_indices)

        labels, error = self.query_items(item_indices, purposes)
        if error is not None:
            raise error
        return [labels[item_index] for item_index in item_indices]

    def query_items(self, item_indices: list[int], purposes: list[QueryPurpose]) -> QueryResult:
        """Query labels by item index, on behalf of the current search if there is one."""
        search_id = self._get_search_id() if is_in_fold() else None
        return self.service.query_labels(item_indices, purposes, search_id)

    def abort_search(self, reason: str) -> SearchAborted:
        """Stop the queries of the other folds, and return the exception that ends the search."""
        self.service.abort_search(self._get_search_id(), reason)
        return SearchAborted(
            f"The search was stopped, and the labels queried so far are saved. {reason}"
        )

    def reject_use(self, reason: str) -> NoReturn:
        """Raise a TypeError for an unsupported use of the Oracle, or in a fold abort the search."""
        if is_in_fold():
            raise self.abort_search(reason)
        raise TypeError(reason)

    def _get_search_id(self) -> int:
        if self.search_id is not None:
            return self.search_id
        return self.get_local_service().get_search_id()


class SupportsHandle(Protocol):
    """An object that is backed by an `OracleHandle`."""

    def __skactive_handle__(self) -> OracleHandle:
        """Return the handle."""


def get_handle(oracle: SupportsHandle) -> OracleHandle:
    """Return the handle of an Oracle."""
    return oracle.__skactive_handle__()


def _restore_handle(
    proxy: ServiceProxy, item_indices: ItemIndices, is_trial: bool, search_id: int
) -> OracleHandle:
    """Unpickle a handle. In the process that created the service, no proxy is used."""
    service = proxy.find_local_service()
    if service is not None:
        return OracleHandle(service, item_indices, is_trial)
    return OracleHandle(proxy, item_indices, is_trial, search_id)
