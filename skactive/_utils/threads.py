"""Control of the threads used for arithmetic.

NumPy and SciPy each ship a BLAS library. The idle threads of one compete with the active threads
of the other, which doubles the time of a fit. With a single BLAS thread, a worker process also
selects the same rows as its parent process, so that both can use the same labels.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

# Array elements per task. Heuristic: a single pass over fewer does not justify a thread.
CELLS_PER_THREAD = 1 << 22
# Heuristic: with more threads, memory bandwidth is the limit.
_MAX_THREAD_COUNT = 4

_InputT = TypeVar("_InputT")
_ResultT = TypeVar("_ResultT")


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit every BLAS library to one thread inside the context.

    A library that already has one thread is neither set nor restored, so overlapping contexts
    cannot make the limit permanent. No lock is used, because an interrupt could leave it held.
    """
    original_counts = {}
    for library in _get_blas_controller().lib_controllers:
        thread_count = library.num_threads
        if thread_count != 1:
            original_counts[library] = thread_count

    try:
        for library in original_counts:
            library.set_num_threads(1)
        yield
    finally:
        for library, thread_count in original_counts.items():
            library.set_num_threads(thread_count)


def map_on_threads(
    function: Callable[[_InputT], _ResultT], inputs: Sequence[_InputT]
) -> list[_ResultT]:
    """Apply ``function`` to each of ``inputs`` in a thread pool, and return the results in order.

    Unlike BLAS threads, this also parallelizes elementwise operations.
    """
    if len(inputs) == 1:
        return [function(inputs[0])]

    thread_count = min(os.cpu_count() or 1, _MAX_THREAD_COUNT)
    with limit_blas_threads(), ThreadPoolExecutor(thread_count) as executor:
        return list(executor.map(function, inputs))
