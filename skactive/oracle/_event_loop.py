"""Execution of an asynchronous labeler from synchronous code.

``asyncio.run_coroutine_threadsafe`` is not used because it is not safe against Ctrl-C: a
``KeyboardInterrupt`` inside its future can leave the future's lock held, which blocks the event
loop permanently. `queue.SimpleQueue` is implemented in C and has no such state.
"""

import asyncio
import os
import threading
from collections.abc import Awaitable
from contextlib import suppress
from functools import cache
from queue import Empty, SimpleQueue

# Heuristic: time for a canceled labeler to clean up, after which the interrupt propagates anyway.
_CANCELLATION_TIMEOUT_SECONDS = 2


class _ThreadState(threading.local):
    # The number of event loops that the current thread's caller chain occupies.
    nesting_depth = 0


_thread_state = _ThreadState()


def await_and_append(awaitable: Awaitable[object], results: list[object]) -> None:
    """Run ``awaitable`` on a background event loop, and append its result to ``results``.

    The event loop's thread appends the result, so it is not lost if the calling thread is
    interrupted. An interrupt cancels an unfinished ``awaitable``.
    """
    event_loop = _get_event_loop(os.getpid(), _thread_state.nesting_depth)
    task: asyncio.Task[None] | None = None
    # Receives the exception of the task, or None when the task has ended otherwise.
    outcomes: SimpleQueue[BaseException | None] = SimpleQueue()

    async def run_awaitable() -> None:
        try:
            results.append(await awaitable)
        except BaseException as error:
            outcomes.put(error)
        else:
            outcomes.put(None)

    def start_task() -> None:
        nonlocal task
        task = event_loop.create_task(run_awaitable())

    def cancel_task() -> None:
        if task is not None and task.cancel():
            # A task that is canceled before it starts would report nothing.
            task.add_done_callback(lambda _: outcomes.put(None))
        else:
            outcomes.put(None)

    try:
        event_loop.call_soon_threadsafe(start_task)
        error = outcomes.get()
    except BaseException:
        event_loop.call_soon_threadsafe(cancel_task)
        with suppress(Empty):
            outcomes.get(timeout=_CANCELLATION_TIMEOUT_SECONDS)
        raise
    if error is not None:
        raise error


@cache
def _get_event_loop(pid: int, nesting_depth: int) -> asyncio.AbstractEventLoop:
    """Return the event loop for one process and nesting depth, starting it on first use.

    The loop is reused because HTTP clients bind their connections to it. It has its own thread
    because the calling thread may already run a loop, as in a notebook. A labeler that queries
    another Oracle blocks its loop, so that query uses the loop of the next depth.
    """
    event_loop = asyncio.new_event_loop()

    def run_event_loop() -> None:
        _thread_state.nesting_depth = nesting_depth + 1
        event_loop.run_forever()

    threading.Thread(target=run_event_loop, name="skactive-async", daemon=True).start()
    return event_loop
