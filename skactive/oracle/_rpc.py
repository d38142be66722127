"""Remote calls from worker processes to a `LabelService` in the process that created it.

The labeler and the items never leave that process. So the labeler may read from the terminal or
hold a client that cannot be pickled, and an answer is saved even if the worker that requested it
is killed. Local workers connect to an authenticated socket, and Dask workers use a
`DaskRpcChannel`.
"""

import os
import secrets
import shutil
import tempfile
import threading
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from multiprocessing.managers import BaseManager
from multiprocessing.util import Finalize
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from skactive._enums import QueryPurpose
from skactive._storage.item_index import ItemIndices
from skactive._storage.label_store import StoredLabel
from skactive._storage.progress import StoredCheckpoint
from skactive._typing import IntArray, Label
from skactive.oracle._dask_rpc import DaskRpcChannel, is_on_worker, open_channel
from skactive.oracle._protocol import LabelServiceProtocol, OracleMetadata, QueryResult
from skactive.oracle._service import LabelService

# A socket path may have 103 bytes on macOS, and Python appends up to 36 to the temporary directory.
_MAX_TEMPORARY_DIRECTORY_BYTES = 64

# Lower than the priority at which multiprocessing removes the socket, so that this runs afterward.
_DIRECTORY_CLEANUP_PRIORITY = -100

_AUTHKEY_BYTES = 32

_Parameters = ParamSpec("_Parameters")
_ResultT = TypeVar("_ResultT")

# The services that have been pickled, by id(). They are kept until the process exits.
_published_services: dict[int, LabelService] = {}
_publish_lock = threading.Lock()


class _Endpoint(NamedTuple):
    """The local socket on which a process serves its published services."""

    address: Any
    authkey: bytes
    pid: int


@dataclass(frozen=True)
class ServiceProxy(LabelServiceProtocol):
    """A picklable reference to a published service, which forwards each call to its process.

    Attributes
    ----------
    service_id : int
        The id of the service within its process.
    endpoint : _Endpoint
        The socket for workers on the same machine.
    dask_channel : DaskRpcChannel or None
        The channel for Dask workers, if a Dask client existed when the service was published.
    """

    service_id: int
    endpoint: _Endpoint
    dask_channel: DaskRpcChannel | None

    def find_local_service(self) -> LabelService | None:
        """Return the service if it belongs to the current process, else None."""
        if self.endpoint.pid != os.getpid() or self.service_id not in _published_services:
            return None
        # A process on another machine, or a later one, can have the same pid.
        if self.endpoint != _start_server(os.getpid()):
            return None
        return _published_services[self.service_id]

    def get_metadata(self, item_indices: ItemIndices) -> OracleMetadata:
        metadata = self._call(LabelService.get_metadata, item_indices)
        # The worker may have no access to the file of the store.
        return metadata._replace(store=metadata.store.with_progress(self))

    def get_salt(self) -> int:
        return self._call(LabelService.get_salt)

    def get_keys(self, item_indices: Sequence[int] | IntArray) -> list[str]:
        return self._call(LabelService.get_keys, item_indices)

    def get_remaining_quota(self) -> float:
        return self._call(LabelService.get_remaining_quota)

    def get_cached_labels(self, item_indices: ItemIndices) -> dict[int, StoredLabel]:
        return self._call(LabelService.get_cached_labels, item_indices)

    def query_labels(
        self, item_indices: list[int], purposes: list[QueryPurpose], search_id: int | None
    ) -> QueryResult:
        return self._call(_query_with_picklable_error, item_indices, purposes, search_id)

    def mark_pending(self, item_indices: list[int], purposes: list[QueryPurpose]) -> None:
        self._call(LabelService.mark_pending, item_indices, purposes)

    def save_labels(
        self, item_indices: list[int], labels: list[Label | None], purposes: list[QueryPurpose]
    ) -> None:
        self._call(LabelService.save_labels, item_indices, labels, purposes)

    def abort_search(self, search_id: int, reason: str) -> None:
        self._call(LabelService.abort_search, search_id, reason)

    def record_failure(self, error: BaseException) -> None:
        self._call(LabelService.record_failure, error)

    def has_completion_marker(self, job: str, label_count: int) -> bool:
        return self._call(LabelService.has_completion_marker, job, label_count)

    def add_completion_marker(self, job: str, label_count: int) -> None:
        self._call(LabelService.add_completion_marker, job, label_count)

    def load_checkpoint(self, job: str) -> StoredCheckpoint | None:
        return self._call(LabelService.load_checkpoint, job)

    def save_checkpoint(self, job: str, outcomes: str, test_data: bytes | None) -> None:
        self._call(LabelService.save_checkpoint, job, outcomes, test_data)

    def _call(
        self,
        method: Callable[Concatenate[LabelService, _Parameters], _ResultT],
        *args: _Parameters.args,
        **kwargs: _Parameters.kwargs,
    ) -> _ResultT:
        """Call ``method`` with the service as its first argument, in the service's process."""
        request = partial(_call_published_service, self.service_id, method, *args, **kwargs)
        if self.dask_channel is not None and is_on_worker():
            return self.dask_channel.execute(request)

        try:
            dispatcher = _connect(self.endpoint, os.getpid())
        except OSError as error:
            raise RuntimeError(
                "The process that created this Oracle has ended or is on another machine. Create "
                "the Oracle again with the same store. On a Dask cluster, the Client must be the "
                "default one."
            ) from error
        return dispatcher.execute(request)


def publish_service(service: LabelService) -> ServiceProxy:
    """Serve ``service`` to workers until the process exits, and return a proxy for it."""
    with _publish_lock:
        _published_services[id(service)] = service
        return ServiceProxy(id(service), _start_server(os.getpid()), open_channel())


class _RpcDispatcher:
    """The object in the serving process that executes the requests from the local socket."""

    def execute(self, request: Callable[[], _ResultT]) -> _ResultT:
        return request()


class _Manager(BaseManager):
    """A manager with its own registry, which exposes only `_RpcDispatcher`."""

    create_dispatcher: Callable[[], _RpcDispatcher]


_Manager.register("create_dispatcher", _RpcDispatcher)


def _call_published_service(
    service_id: int, method: Callable[..., _ResultT], *args: object, **kwargs: object
) -> _ResultT:
    return method(_published_services[service_id], *args, **kwargs)


def _query_with_picklable_error(
    service: LabelService,
    item_indices: list[int],
    purposes: list[QueryPurpose],
    search_id: int | None,
) -> QueryResult:
    """Query labels, and replace the labeler's exception, which may not survive pickling."""
    labels, error = service.query_labels(item_indices, purposes, search_id)
    if error is None:
        return QueryResult(labels, None)

    picklable_error = RuntimeError(f"{type(error).__name__}: {error}")
    picklable_error.add_note("".join(traceback.format_exception(error)))
    return QueryResult(labels, picklable_error)


@cache
def _start_server(pid: int) -> _Endpoint:
    """Start the server of the current process, once. A forked process has its own ``pid``."""
    authkey = secrets.token_bytes(_AUTHKEY_BYTES)
    server = _Manager(_choose_socket_address(), authkey).get_server()
    threading.Thread(target=server.serve_forever, name="skactive-oracle", daemon=True).start()
    return _Endpoint(server.address, authkey, pid)


def _choose_socket_address() -> str | None:
    """Return None for Python's default address, or a short path if the default is too long."""
    directory_bytes = len(os.fsencode(tempfile.gettempdir()))
    if os.name != "posix" or directory_bytes <= _MAX_TEMPORARY_DIRECTORY_BYTES:
        return None

    directory = tempfile.mkdtemp(prefix="skactive-", dir="/tmp")
    Finalize(None, shutil.rmtree, args=(directory,), exitpriority=_DIRECTORY_CLEANUP_PRIORITY)
    return os.path.join(directory, "socket")


@cache
def _connect(endpoint: _Endpoint, client_pid: int) -> _RpcDispatcher:
    """Connect to ``endpoint``, once per process. A forked process has its own ``client_pid``."""
    manager = _Manager(endpoint.address, endpoint.authkey)
    manager.connect()
    return manager.create_dispatcher()
