"""Validation and parsing of ``draft`` and ``draft_confidence``."""

from typing import Any, NamedTuple, cast

import numpy as np
from scipy.special import ndtri

from skactive._data.containers import count_rows, is_dask, take_rows, to_flat_list, to_indexable
from skactive._data.partitioned import PartitionedRows, load_into_memory
from skactive._targets.labels import is_blank
from skactive._typing import FloatArray, IntArray, Label, TableLike

_NO_NAME = -1


class DraftEncoding(NamedTuple):
    """The distinct drafts and confidences of some rows.

    Attributes
    ----------
    names : list
        The distinct drafts, as the user spelled them.
    confidence_levels : ndarray of shape (n_levels,)
        The distinct confidences, in ascending order.
    normal_scores : ndarray of shape (n_levels,)
        The normal score of the rank of each level, so that only the order of confidences matters.
    """

    names: list[Label]
    confidence_levels: FloatArray
    normal_scores: FloatArray

    def encode_drafts(self, draft: object, confidence: object, row_count: int) -> "DraftLabels":
        """Encode the drafts of other rows. A draft that is not in ``names`` counts as missing."""
        index_by_name = {name: index for index, name in enumerate(self.names)}
        entries = _to_entries(draft, "draft", row_count)
        name_indices = np.array([index_by_name.get(entry, _NO_NAME) for entry in entries])
        scores = self.compute_scores(_parse_confidence(confidence, row_count))
        return DraftLabels(self, name_indices, scores)

    def compute_scores(self, confidence: FloatArray) -> FloatArray:
        """Return the normal score of each confidence, or 0 (the median) for NaN."""
        scores = np.zeros(len(confidence))
        if len(self.confidence_levels):
            is_present = ~np.isnan(confidence)
            level_indices = self.confidence_levels.searchsorted(confidence[is_present])
            scores[is_present] = self.normal_scores.take(level_indices, mode="clip")
        return scores


class DraftLabels(NamedTuple):
    """The encoded drafts of some rows.

    Attributes
    ----------
    encoding : DraftEncoding
        The distinct drafts and confidences.
    name_indices : ndarray of shape (n_samples,)
        The index of each draft in ``encoding.names``, or -1 for a row without a draft.
    confidence : ndarray of shape (n_samples,)
        The normal score of each confidence.
    """

    encoding: DraftEncoding
    name_indices: IntArray
    confidence: FloatArray


class PartitionedDrafts(NamedTuple):
    """The unparsed ``draft`` and ``draft_confidence`` of the rows of a Dask collection."""

    draft: TableLike | None
    confidence: TableLike | None

    @classmethod
    def from_arguments(
        cls, draft: TableLike | None, confidence: TableLike | None, row_count: int
    ) -> "PartitionedDrafts":
        """Validate the length of both arguments, without loading a Dask collection."""
        return cls(
            _to_aligned_rows(draft, "draft", row_count),
            _to_aligned_rows(confidence, "draft_confidence", row_count),
        )

    def select_rows(self, pool_indices: IntArray) -> list[TableLike | None]:
        """Return the drafts and the confidences of some rows."""
        return [None if values is None else take_rows(values, pool_indices) for values in self]

    def parse_rows(self, pool_indices: IntArray) -> DraftLabels | None:
        """Return the encoded drafts of some rows, or None if there are no drafts."""
        draft, confidence = self.select_rows(pool_indices)
        return parse_drafts(draft, confidence, len(pool_indices))


def parse_drafts(draft: object, confidence: object, row_count: int) -> DraftLabels | None:
    """Validate and encode the drafts of ``row_count`` rows, or return None if there are none."""
    if draft is None:
        if confidence is not None:
            raise ValueError("draft_confidence needs a draft, but draft is None.")
        return None

    index_by_name: dict[Label, int] = {}
    name_indices = []
    for position, entry in enumerate(_to_entries(draft, "draft", row_count)):
        if is_blank(entry):
            name_indices.append(_NO_NAME)
            continue
        if not np.isscalar(entry):
            raise ValueError(
                f"draft must hold a label or None for each row; row {position} has {entry!r:.100}."
            )
        name_indices.append(index_by_name.setdefault(cast(Label, entry), len(index_by_name)))

    values = _parse_confidence(confidence, row_count)
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    mean_ranks = counts.cumsum() - (counts - 1) / 2
    encoding = DraftEncoding(list(index_by_name), levels, ndtri(mean_ranks / (counts.sum() + 1)))
    return DraftLabels(encoding, np.array(name_indices), encoding.compute_scores(values))


def _to_aligned_rows(values: TableLike | None, name: str, row_count: int) -> TableLike | None:
    if values is None:
        return None
    if not is_dask(values):
        return _to_entries(values, name, row_count)

    rows = PartitionedRows.from_collection(values)
    if count_rows(rows) != row_count:
        raise ValueError(
            f"{name} must have an entry for each of the {row_count} rows; got {count_rows(rows)}."
        )
    return rows


def _parse_confidence(confidence: object, row_count: int) -> FloatArray:
    """Return one number per row, with NaN for a missing confidence."""
    if confidence is None:
        return np.full(row_count, np.nan)

    entries = _to_entries(confidence, "draft_confidence", row_count)
    try:
        return np.array([np.nan if is_blank(entry) else float(entry) for entry in entries])
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"draft_confidence must hold a number or None for each row: {error}"
        ) from error


def _to_entries(values: Any, name: str, row_count: int) -> list[Any]:
    """Convert the argument ``name`` to a list with one entry per row."""
    values = load_into_memory(values)
    entries = None
    if not isinstance(values, dict) and not np.isscalar(values):
        entries = to_flat_list(to_indexable(values))

    if entries is None or len(entries) != row_count:
        actual = f"{values!r:.100}" if entries is None else len(entries)
        raise ValueError(
            f"{name} must be a list with an entry for each of the {row_count} rows; got {actual}."
        )
    return entries
