"""Alignment of a complete response, from a labeler, ``tell`` or ``known``, with its request.

A *response* is everything that one call returns. An *answer* is its entry for one item, and a
*label* is an answer that has passed validation.
"""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from skactive._data.containers import get_pandas_index, to_flat_list
from skactive._targets.base import AnswerNormalizer
from skactive._targets.labels import is_blank
from skactive._typing import Label
from skactive.oracle._request_batch import RequestBatch


class AlignedResponse(NamedTuple):
    """A response whose answers have been assigned to the items of a batch.

    Attributes
    ----------
    answers : list of (int, object)
        The index within the batch, and the answer for that item.
    unknown_pairs : list of (object, object)
        The ``(id, answer)`` pairs whose id refers to no item of the batch.
    """

    answers: list[tuple[int, object]]
    unknown_pairs: list[tuple[object, object]]


def align_response(response: Any, batch: RequestBatch, by_id_only: bool) -> AlignedResponse:
    """Assign the answers of a dict, a list of pairs, a Series or a sequence to their items.

    ``by_id_only`` is passed to `RequestBatch.find_batch_index`.

    Raises
    ------
    ValueError
        If the response has an unsupported type, or no answer in it can be assigned reliably.
    """
    if isinstance(response, str | bytes | set) or not hasattr(response, "__len__"):
        raise ValueError(
            f"Expected a list with one label per row, even for one row; got {response!r:.200}."
        )
    if len(response) == 0:
        return AlignedResponse([], [])

    if isinstance(response, Mapping):
        return _align_pairs(list(response.items()), batch, by_id_only)
    if isinstance(response, list | tuple) and all(map(is_id_answer_pair, response)):
        return _align_pairs(list(response), batch, by_id_only)

    shape = tuple(getattr(response, "shape", (len(response),)))
    series_index = get_pandas_index(response)
    if series_index is not None and len(shape) == 1:
        batch_indices = batch.align_series_index(series_index)
        return AlignedResponse(list(zip(batch_indices, response, strict=True)), [])

    if shape != (len(batch),):
        raise ValueError(
            f"Expected one label per row, of shape ({len(batch)},); "
            f"got shape {shape}: {response!r:.200}"
        )
    answers = None if isinstance(response, np.ndarray) else to_flat_list(response)
    return AlignedResponse(list(enumerate(answers or response)), [])


def parse_user_labels(
    labels: object, batch: RequestBatch, normalizer: AnswerNormalizer, none_abstains: bool
) -> dict[int, Label | None]:
    """Validate the labels that the user passes to ``tell`` or as ``known``.

    Parameters
    ----------
    labels : object
        The labels, in any form that `align_response` accepts, or an iterator.
    batch : RequestBatch
        The items to which the labels may refer.
    normalizer : AnswerNormalizer
        Validates the labels. It registers new classes only if all labels are valid.
    none_abstains : bool
        Whether None is an abstention. Other blank entries are always omitted.

    Returns
    -------
    dict
        The labels, by their entry of ``batch.item_indices``.

    Raises
    ------
    ValueError
        If any entry is invalid or cannot be aligned.
    """
    if isinstance(labels, Iterator):
        labels = list(labels)

    answers, unknown_pairs = align_response(labels, batch, by_id_only=True)
    if unknown_pairs:
        raise create_unknown_id_error(unknown_pairs[0][0])
    if not answers and len(batch) > 0 and not isinstance(labels, Mapping):
        raise ValueError(f"Expected one label per row, of shape ({len(batch)},); got none.")

    keeps_none = none_abstains and _distinguishes_none_from_missing(labels)
    trial_normalizer = copy.deepcopy(normalizer)
    parsed_labels = {}
    for batch_index, answer in answers:
        is_abstention = answer is None and keeps_none
        if is_blank(answer) and not is_abstention:
            continue

        item_index = batch.item_indices[batch_index]
        try:
            parsed_labels[item_index] = trial_normalizer.normalize(answer)
        except ValueError as error:
            raise ValueError(f"Row {item_index}: {error}") from error

    return {index: normalizer.validate(label) for index, label in parsed_labels.items()}


def is_id_answer_pair(value: object) -> TypeGuard[tuple[object, object]]:
    """Return whether an entry of a response is an ``(id, answer)`` pair."""
    return isinstance(value, tuple) and len(value) == 2


def create_unknown_id_error(item_id: object) -> ValueError:
    """Return the error for an answer whose id refers to no item of the batch."""
    return ValueError(
        f"There is an answer for {item_id!r:.100}, which is not the id of an item in the request."
    )


def _align_pairs(
    pairs: list[tuple[object, object]], batch: RequestBatch, by_id_only: bool
) -> AlignedResponse:
    answers = []
    unknown_pairs = []
    for item_id, answer in pairs:
        batch_index = batch.find_batch_index(item_id, by_id_only)
        if batch_index is None:
            unknown_pairs.append((item_id, answer))
        else:
            answers.append((batch_index, answer))

    # If most ids are unknown, the labeler uses its own numbering, and any match is a coincidence.
    if len(unknown_pairs) > len(answers):
        raise create_unknown_id_error(unknown_pairs[0][0])
    return AlignedResponse(answers, unknown_pairs)


def _distinguishes_none_from_missing(labels: object) -> bool:
    """Return False for containers, such as Polars and PyArrow columns, whose empty cell is None."""
    if isinstance(labels, list | tuple | Mapping | np.ndarray):
        return True
    return get_pandas_index(labels) is not None
