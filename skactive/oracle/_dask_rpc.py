"""Remote calls from Dask workers to the user's process, through queues on the scheduler.

The workers need no disk or socket in common with that process. Messages are pickled, so the
scheduler is trusted, as it is with any Dask task.
"""

import pickle
import secrets
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

# After each timeout, the caller checks that its peer is still connected. Heuristic.
_POLL_TIMEOUT_SECONDS = 5

_ResultT = TypeVar("_ResultT")


@dataclass(frozen=True)
class DaskRpcChannel:
    """The address at which the user's process receives requests from Dask workers.

    Attributes
    ----------
    queue_name : str
        The name of the scheduler queue that holds the requests.
    client_id : str
        The id of the Dask client that executes them.
    """

    queue_name: str
    client_id: str

    def execute(self, request: Callable[[], _ResultT]) -> _ResultT:
        """Call ``request`` in the user's process, from a task on a worker.

        Raises
        ------
        RuntimeError
            If the client of that process has closed.
        """
        client = import_module("distributed").get_client()
        reply_queue_name = f"{self.queue_name}-{secrets.token_hex(8)}"
        request_queue = _open_queue(self.queue_name, client)
        reply_queue = _open_queue(reply_queue_name, client)
        try:
            request_queue.put(pickle.dumps((reply_queue_name, request)))
            reply = self._wait_for_reply(reply_queue, client)
        finally:
            reply_queue.close()

        result, error = pickle.loads(reply)
        if error is not None:
            raise error
        return result

    def _wait_for_reply(self, reply_queue: Any, client: Any) -> bytes:
        while (reply := _poll_message(reply_queue)) is None:
            if not client.run_on_scheduler(partial(_is_client_connected, self.client_id)):
                raise RuntimeError(
                    "The Dask client of the process that created this Oracle has closed."
                )
        return reply


_channels_by_client: WeakKeyDictionary[object, DaskRpcChannel] = WeakKeyDictionary()


def is_on_worker() -> bool:
    """Return whether the caller runs in a Dask task."""
    if "distributed" not in sys.modules:
        return False
    try:
        return import_module("distributed").get_worker() is not None
    except ValueError:
        # Dask raises ValueError outside a worker.
        return False


def open_channel() -> DaskRpcChannel | None:
    """Serve requests for as long as the default Dask client runs. Return None if there is none."""
    client = _get_default_client()
    if client is None:
        return None

    if client not in _channels_by_client:
        channel = DaskRpcChannel(f"skactive-{secrets.token_hex(16)}", client.id)
        _channels_by_client[client] = channel
        # Dask may be pickling the Oracle on its event loop, so the queue is opened in the thread.
        _start_thread(partial(_serve_requests, client, channel.queue_name))
    return _channels_by_client[client]


def _get_default_client() -> Any:
    if "distributed" not in sys.modules:
        return None
    try:
        return import_module("distributed").default_client()
    except ValueError:
        # Dask raises ValueError if there is no client.
        return None


def _serve_requests(client: Any, queue_name: str) -> None:
    """Execute each request in its own thread, so that a slow labeler delays only queries."""
    try:
        request_queue = _open_queue(queue_name, client)
        while client.status == "running":
            message = _poll_message(request_queue)
            if message is not None:
                reply_queue_name, request = pickle.loads(message)
                _start_thread(partial(_execute_and_reply, client, reply_queue_name, request))
    except Exception:
        # Closing the client ends the poll with one of several exception types.
        if client.status == "running":
            raise


def _execute_and_reply(client: Any, reply_queue_name: str, request: Callable[[], object]) -> None:
    """Send the result of ``request`` to the worker, or the exception for the worker to raise."""
    try:
        reply = pickle.dumps((request(), None))
    except Exception as error:
        reply = pickle.dumps((None, error))

    reply_queue = _open_queue(reply_queue_name, client)
    reply_queue.put(reply)
    reply_queue.close()


def _open_queue(name: str, client: Any) -> Any:
    return import_module("distributed").Queue(name, client)


def _poll_message(queue: Any) -> bytes | None:
    """Return the next message of ``queue``, or None after ``_POLL_TIMEOUT_SECONDS``."""
    try:
        return queue.get(timeout=_POLL_TIMEOUT_SECONDS)
    except TimeoutError:
        return None


def _start_thread(target: Callable[[], None]) -> None:
    threading.Thread(target=target, name="skactive-oracle", daemon=True).start()


def _is_client_connected(client_id: str, dask_scheduler: Any) -> bool:
    # Dask passes the scheduler to a parameter with this name.
    return client_id in dask_scheduler.clients
