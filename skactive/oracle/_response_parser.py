"""Incremental parsing of a labeler's response, which may arrive in parts.

Ctrl-C must not lose an answer that the labeler has returned or yielded. Deferring the signal cannot
achieve that, since it may arrive between the labeler's return and the start of the deferral.
Instead, `ResponseBuffer` records each raw value before the interpreter can raise
``KeyboardInterrupt``, and every step of `ResponseParser` is idempotent, so that parsing can be
repeated after an interrupt.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NamedTuple

from skactive._storage.label_store import RejectionReason
from skactive._targets.base import AnswerNormalizer
from skactive._targets.labels import LabelCollisionError, is_blank
from skactive._typing import Label
from skactive.labelers._base import Correction
from skactive.oracle._event_loop import await_and_append
from skactive.oracle._request_batch import RequestBatch
from skactive.oracle._responses import align_response, create_unknown_id_error, is_id_answer_pair

# Follows the last part of a streamed response.
_END_OF_STREAM = object()


class RejectedResponse(NamedTuple):
    """A response, or a part of one, that gave no label for the requested items."""

    item_indices: list[int]
    response: object
    reason: RejectionReason


@dataclass
class PendingWrites:
    """Results of a labeler that have not been saved yet.

    Attributes
    ----------
    labels : dict
        New and corrected labels, by item index.
    retracted_indices : list of int
        Items whose earlier labels must be deleted, because they may belong to other items.
    abandoned_indices : list of int
        Items without a valid answer after all retries, which are saved as abstentions.
    rejected_responses : list of RejectedResponse
        Responses that gave no label.
    """

    labels: dict[int, Label | None] = field(default_factory=dict)
    retracted_indices: list[int] = field(default_factory=list)
    abandoned_indices: list[int] = field(default_factory=list)
    rejected_responses: list[RejectedResponse] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to save."""
        return not (
            self.labels
            or self.retracted_indices
            or self.abandoned_indices
            or self.rejected_responses
        )

    def add_label(self, item_index: int, label: Label | None) -> None:
        """Add or replace the label of one item."""
        self.labels[item_index] = label

    def add_rejected_response(self, rejected: RejectedResponse) -> None:
        """Add a response that gave no label."""
        self.rejected_responses.append(rejected)

    def retract(self, item_indices: Sequence[int]) -> None:
        """Retract the labels of ``item_indices``, and discard the rejected responses."""
        self.retracted_indices.extend(item_indices)
        for item_index in item_indices:
            self.labels.pop(item_index, None)
        self.rejected_responses.clear()

    def get_labels_and_abstentions(self) -> dict[int, Label | None]:
        """Return `labels`, and None for each abandoned item."""
        return self.labels | dict.fromkeys(self.abandoned_indices)

    def apply_to(self, answers: dict[int, Label | None]) -> None:
        """Update ``answers``, which holds labels by item index. This is idempotent."""
        answers.update(self.get_labels_and_abstentions())
        for item_index in self.retracted_indices:
            answers.pop(item_index, None)


class AnswerHistory:
    """The items that a labeler has answered in order, to which a `Correction` refers."""

    def __init__(self) -> None:
        self._item_indices: list[int] = []

    def __len__(self) -> int:
        return len(self._item_indices)

    def get_item_index(self, steps_back: int) -> int:
        """Return the item of an earlier answer, where 1 is the most recent answer."""
        if steps_back > len(self._item_indices):
            raise ValueError(
                "That answer was given in an earlier call, and cannot be undone from this one."
            )
        return self._item_indices[-steps_back]

    def replace_tail(self, start: int, item_indices: list[int]) -> None:
        """Replace the entries from ``start`` on. Unlike appending, this is idempotent."""
        self._item_indices[start:] = item_indices


class ResponseBuffer:
    """The raw values that one call of a labeler has produced.

    Values are recorded by ``list.extend`` on an iterator that is implemented in C. No bytecode runs
    between the labeler's return and the append, so no ``KeyboardInterrupt`` can be raised there.

    Attributes
    ----------
    parts : list
        The values that a streamed response has yielded so far.
    """

    def __init__(self) -> None:
        self.parts: list[object] = []
        # The return value of the labeler, followed by its result if it is awaitable.
        self._results: list[Any] = []
        self._part_iterator: Iterator[object] | None = None

    @property
    def response(self) -> object:
        """The return value of the labeler, or its result if it has been awaited."""
        return self._results[-1]

    @property
    def has_complete_response(self) -> bool:
        """Whether `response` is available, and is neither a stream nor an awaitable."""
        if not self._results:
            return False
        deferring_methods = ("__next__", "__anext__", "__await__")
        return not any(hasattr(self.response, name) for name in deferring_methods)

    def receive_response(self, call_labeler: Callable[[], object]) -> None:
        """Call the labeler, and await its return value if necessary."""
        self._results.extend(map(operator.call, [call_labeler]))
        # list.extend takes a StopIteration from the labeler for the end of the iterator.
        if not self._results:
            raise RuntimeError("The labeler raised StopIteration.")

        if hasattr(self.response, "__await__"):
            await_and_append(self._results[-1], self._results)
        if hasattr(self.response, "__next__"):
            self._part_iterator = chain(self._results[-1], [_END_OF_STREAM])

    def receive_next_part(self) -> None:
        """Append the next value of a synchronous or asynchronous iterator to `parts`."""
        if self._part_iterator is None:
            await_and_append(anext(self._results[-1], _END_OF_STREAM), self.parts)
        else:
            self.parts.extend(islice(self._part_iterator, 1))


class ResponseParser:
    """A parser that converts the contents of a `ResponseBuffer` to labels.

    Parameters
    ----------
    batch : RequestBatch
        The requested items.
    normalizer : AnswerNormalizer
        Validates each answer.
    history : AnswerHistory
        The labeler's earlier answers, which the parser extends.
    by_id_only : bool
        Whether the labeler was given ``ids``, and must therefore refer to items by id.
    rejects_blank_text : bool
        Whether a blank string is an unreadable answer rather than an abstention.

    Attributes
    ----------
    labels : dict
        The valid labels so far, by item index.
    answer_errors : dict of int to ValueError
        The error for each item that has an unreadable answer.
    alignment_error : ValueError or None
        The reason why some or all of the response could not be assigned to items.
    collision_error : LabelCollisionError or None
        The error for a label that differs from another only in case or spacing.
    pending_writes : PendingWrites
        The results since the last call of `clear_pending_writes`.
    is_complete : bool
        Whether no further part is expected.
    """

    def __init__(
        self,
        batch: RequestBatch,
        normalizer: AnswerNormalizer,
        history: AnswerHistory,
        *,
        by_id_only: bool,
        rejects_blank_text: bool,
    ) -> None:
        self._batch = batch
        self._normalizer = normalizer
        self._history = history
        self._history_start = len(history)
        self._by_id_only = by_id_only
        self._rejects_blank_text = rejects_blank_text

        self.labels: dict[int, Label | None] = {}
        self.answer_errors: dict[int, ValueError] = {}
        self.alignment_error: ValueError | None = None
        self.collision_error: LabelCollisionError | None = None
        self.pending_writes = PendingWrites()
        self.is_complete = False

        self._parsed_part_count = 0
        # The streamed answers without an id, by part index. They are assigned to items in order.
        self._ordered_answers: dict[int, object] = {}

    def parse_new_values(self, buffer: ResponseBuffer) -> None:
        """Parse the values that ``buffer`` has received since the last call."""
        if not self.is_complete and buffer.has_complete_response:
            self._parse_complete_response(buffer.response)
            self.is_complete = True

        while self._parsed_part_count < len(buffer.parts):
            self._parse_part(self._parsed_part_count, buffer.parts[self._parsed_part_count])
            self._parsed_part_count += 1

    def clear_pending_writes(self) -> None:
        """Start a new `pending_writes`, after the current one has been saved."""
        self.pending_writes = PendingWrites()

    def _parse_complete_response(self, response: object) -> None:
        try:
            answers, unknown_pairs = align_response(response, self._batch, self._by_id_only)
        except ValueError as error:
            self._reject_misaligned(response, error)
            return

        for batch_index, answer in answers:
            self._parse_answer(self._batch.item_indices[batch_index], answer)
        if unknown_pairs:
            self._reject_misaligned(unknown_pairs, create_unknown_id_error(unknown_pairs[0][0]))

    def _parse_part(self, part_index: int, part: object) -> None:
        if part is _END_OF_STREAM:
            self._finish_stream()
        elif isinstance(part, Correction):
            self._parse_answer(self._history.get_item_index(part.steps_back), part.label)
        elif is_id_answer_pair(part):
            self._parse_pair(part)
        else:
            self._parse_ordered_answer(part_index, part)

    def _parse_pair(self, pair: tuple[object, object]) -> None:
        item_id, answer = pair
        batch_index = self._batch.find_batch_index(item_id, self._by_id_only)
        if batch_index is None:
            self._reject_misaligned([pair], create_unknown_id_error(item_id))
        else:
            self._parse_answer(self._batch.item_indices[batch_index], answer)

    def _parse_ordered_answer(self, part_index: int, answer: object) -> None:
        self._ordered_answers[part_index] = answer
        batch_index = len(self._ordered_answers) - 1
        if batch_index >= len(self._batch):
            # Stop at the first surplus answer, since the iterator may be infinite.
            self._finish_stream()
            return

        item_index = self._batch.item_indices[batch_index]
        self._history.replace_tail(self._history_start + batch_index, [item_index])
        self._parse_answer(item_index, answer)

    def _finish_stream(self) -> None:
        if len(self._ordered_answers) not in (0, len(self._batch)):
            self._retract_ordered_answers()
        self.is_complete = True

    def _retract_ordered_answers(self) -> None:
        """Retract all answers without an id. If their count is wrong, any may be misaligned."""
        answer_count = len(self._ordered_answers)
        item_count = len(self._batch)
        count_text = f"more than {item_count}" if answer_count > item_count else str(answer_count)
        error = ValueError(
            f"The labeler gave {count_text} answers for {item_count} rows, so they cannot be "
            "aligned with the rows. Make it yield (id, label) pairs, or None for a skipped item."
        )

        item_indices = self._batch.item_indices[:answer_count]
        self.pending_writes.retract(item_indices)
        for item_index in item_indices:
            self.labels.pop(item_index, None)
            self.answer_errors.pop(item_index, None)

        self._history.replace_tail(self._history_start, [])
        self._reject_misaligned(list(self._ordered_answers.values()), error)

    def _parse_answer(self, item_index: int, answer: object) -> None:
        label: Label | None
        try:
            if self._rejects_blank_text and isinstance(answer, str) and is_blank(answer):
                raise ValueError("The answer is empty.")
            label = self._normalizer.normalize(answer)
        except LabelCollisionError as error:
            # The label itself is valid, so it is saved before the error is raised.
            label = error.label
            self.collision_error = error
        except ValueError as error:
            self.answer_errors[item_index] = error
            rejected = RejectedResponse([item_index], answer, RejectionReason.UNREADABLE)
            self.pending_writes.add_rejected_response(rejected)
            return

        self.labels[item_index] = label
        self.pending_writes.add_label(item_index, label)
        self.answer_errors.pop(item_index, None)

    def _reject_misaligned(self, response: object, error: ValueError) -> None:
        self.alignment_error = error
        item_indices = list(self._batch.item_indices)
        rejected = RejectedResponse(item_indices, response, RejectionReason.MISALIGNED)
        self.pending_writes.add_rejected_response(rejected)
