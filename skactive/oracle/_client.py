"""Calls to a labeler, with retries for failures and for missing or unreadable answers."""

import logging
import random
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import TypeAlias

from skactive._data.containers import count_rows, iter_rows, take_rows
from skactive._storage.label_store import RejectionReason
from skactive._targets.base import AnswerNormalizer
from skactive._typing import TableLike
from skactive.exceptions import StoreError
from skactive.labelers._base import Labeler
from skactive.oracle._introspection import accepts_ids
from skactive.oracle._request_batch import RequestBatch
from skactive.oracle._response_parser import (
    AnswerHistory,
    PendingWrites,
    RejectedResponse,
    ResponseBuffer,
    ResponseParser,
)

# Saves results of the labeler. After an interrupt, it may receive the same results again.
WriteCallback: TypeAlias = Callable[[PendingWrites], None]

# The exponential backoff doubles the delay from the initial to the maximum value. Heuristic.
_INITIAL_DELAY_SECONDS = 0.5
_MAX_DELAY_SECONDS = 30.0

# Prevents an overflow. The delay has reached its maximum long before.
_MAX_DELAY_DOUBLINGS = 20

# Each delay is scaled by a random factor between this value and 1, so that concurrent runs do not
# retry at the same time. Heuristic.
_MIN_JITTER_FACTOR = 0.75

# The longest Retry-After value that is honored. Heuristic.
_MAX_RETRY_AFTER_SECONDS = 600.0

# Consecutive items without a valid answer after which the labeler counts as broken. Heuristic.
_MAX_CONSECUTIVE_ABANDONED_ITEMS = 10

_logger = logging.getLogger("skactive")


class LabelerClient:
    """A client that requests labels for items from one labeler.

    Parameters
    ----------
    labeler : callable
        The labeler.
    items : table-like
        All items.
    ids : table-like or None
        The user's id of each item. If None, the item indices serve as ids.
    retries : int
        The number of retries after an exception or an unreadable answer. With 0, both raise.

    Attributes
    ----------
    passes_ids : bool
        Whether the labeler receives the argument ``ids``.
    """

    def __init__(
        self, labeler: Labeler, items: TableLike, ids: TableLike | None, retries: int
    ) -> None:
        self._labeler = labeler
        self._items = items
        self._ids = ids
        self._retries = retries
        self.passes_ids = accepts_ids(labeler)
        self._history = AnswerHistory()
        self._consecutive_abandoned_count = 0

    def request_labels(
        self, item_indices: list[int], normalizer: AnswerNormalizer, write: WriteCallback
    ) -> None:
        """Call the labeler until each item has a label or has used up its retries.

        Results are passed to ``write`` as they arrive, also if this method then raises.
        """
        # An omitted item has cost nothing, so it is requested once more even without retries.
        max_miss_count = max(self._retries, 1)
        miss_counts: Counter[int] = Counter()
        failure_count = 0

        batches = deque([item_indices])
        while batches:
            batch_items = batches.popleft()
            parser, error = self._call_labeler(batch_items, normalizer, write)
            has_failed = error is not None and not parser.labels
            failure_count = failure_count + 1 if has_failed else 0
            self._raise_if_fatal(parser, error, failure_count)
            if parser.labels:
                self._consecutive_abandoned_count = 0

            # An item that an error prevented from being answered has not missed.
            unlabeled = [index for index in batch_items if index not in parser.labels]
            miss_counts.update(
                index for index in unlabeled if error is None or index in parser.answer_errors
            )

            abandoned = [index for index in unlabeled if miss_counts[index] > max_miss_count]
            if abandoned:
                self._abandon_items(abandoned, parser, write)

            remaining = [index for index in unlabeled if miss_counts[index] <= max_miss_count]
            if remaining:
                attempt_count = max(failure_count, *(miss_counts[index] for index in remaining))
                self._sleep_before_retry(attempt_count, error)
                batches.extendleft(reversed(_split_for_retry(remaining, parser)))

    def _call_labeler(
        self, item_indices: list[int], normalizer: AnswerNormalizer, write: WriteCallback
    ) -> tuple[ResponseParser, Exception | None]:
        """Call the labeler once. Return the parser, and the labeler's or the alignment's error."""
        ids = None if self._ids is None else list(iter_rows(take_rows(self._ids, item_indices)))
        batch = RequestBatch(
            item_indices, take_rows(self._items, item_indices), ids, count_rows(self._items)
        )
        buffer = ResponseBuffer()
        parser = ResponseParser(
            batch,
            normalizer,
            self._history,
            by_id_only=self.passes_ids,
            rejects_blank_text=self._retries > 0,
        )

        def parse_and_write() -> None:
            parser.parse_new_values(buffer)
            if not parser.pending_writes.is_empty:
                write(parser.pending_writes)
                parser.clear_pending_writes()

        try:
            buffer.receive_response(self._bind_arguments(item_indices, ids))
            parse_and_write()
            while not parser.is_complete:
                buffer.receive_next_part()
                parse_and_write()
        except StoreError:
            raise
        except BaseException as error:
            release_interrupted_frames(error)
            parse_and_write()
            if not isinstance(error, Exception):
                raise
            return parser, error
        return parser, parser.alignment_error

    def _bind_arguments(
        self, item_indices: list[int], ids: list[object] | None
    ) -> Callable[[], object]:
        """Bind the labeler to its own copies of the items and ids, since it may modify them."""
        items = take_rows(self._items, item_indices)
        if not self.passes_ids:
            return partial(self._labeler, items)
        return partial(self._labeler, items, ids=list(item_indices if ids is None else ids))

    def _raise_if_fatal(
        self, parser: ResponseParser, error: Exception | None, failure_count: int
    ) -> None:
        if error is not None and (self._retries == 0 or failure_count > self._retries):
            raise error
        if parser.collision_error is not None:
            raise parser.collision_error
        if parser.answer_errors and self._retries == 0:
            raise next(iter(parser.answer_errors.values()))

    def _abandon_items(
        self, item_indices: list[int], parser: ResponseParser, write: WriteCallback
    ) -> None:
        """Save abstentions for items without retries left, or raise if the labeler is broken."""
        if not parser.labels:
            self._consecutive_abandoned_count += len(item_indices)

        abandoned_count = self._consecutive_abandoned_count
        if abandoned_count >= _MAX_CONSECUTIVE_ABANDONED_ITEMS:
            self._consecutive_abandoned_count = 0
            reason = next(iter(parser.answer_errors.values()), "Its response omitted them.")
            raise ValueError(
                f"The labeler gave no readable answer for {abandoned_count} consecutive items. "
                f"{reason}"
            )

        # Record an empty answer for each omitted item, so that `Oracle.unreadable` lists it.
        empty_answers = [
            RejectedResponse([index], "", RejectionReason.UNREADABLE)
            for index in item_indices
            if index not in parser.answer_errors
        ]
        write(PendingWrites(abandoned_indices=item_indices, rejected_responses=empty_answers))

    def _sleep_before_retry(self, attempt_count: int, error: Exception | None) -> None:
        if self._retries == 0:
            return

        doubling_count = min(max(attempt_count - 1, 0), _MAX_DELAY_DOUBLINGS)
        delay_seconds = min(_INITIAL_DELAY_SECONDS * 2.0**doubling_count, _MAX_DELAY_SECONDS)
        delay_seconds *= random.SystemRandom().uniform(_MIN_JITTER_FACTOR, 1)
        if error is not None:
            retry_after_seconds = min(_parse_retry_after(error), _MAX_RETRY_AFTER_SECONDS)
            delay_seconds = max(delay_seconds, retry_after_seconds)
            _logger.warning("The labeler failed with %r. Retrying in %.1f s.", error, delay_seconds)
        time.sleep(delay_seconds)


def release_interrupted_frames(error: BaseException) -> None:
    """Clear the local variables in the traceback of an interrupt, such as ``KeyboardInterrupt``.

    An interrupt can skip the cleanup of a transaction. The traceback would then keep the connection
    alive, and the store locked.
    """
    if not isinstance(error, Exception):
        traceback.clear_frames(error.__traceback__)


def _split_for_retry(item_indices: list[int], parser: ResponseParser) -> list[list[int]]:
    """Return the batches to retry: one per item if no answer could be aligned, else just one."""
    if parser.alignment_error is not None and not parser.labels:
        return [[index] for index in item_indices]
    return [item_indices]


def _parse_retry_after(error: Exception) -> float:
    """Return the delay in seconds that ``error`` requests, or 0 if it requests none.

    The delay is read from the attribute ``retry_after``, or from the Retry-After header (RFC 9110)
    of the error or of its ``response``. It may be a number of seconds or an HTTP date.
    """
    response = getattr(error, "response", None)
    headers = getattr(error, "headers", None) or getattr(response, "headers", None) or {}
    text = str(
        getattr(error, "retry_after", None)
        or headers.get("Retry-After")
        or headers.get("retry-after")
        or ""
    )

    is_number = text.strip().replace(".", "", 1).isdecimal()
    if is_number:
        return float(text)

    date = parsedate_tz(text)
    return 0.0 if date is None else mktime_tz(date) - time.time()
