"""Interpretation of the ``y`` of a call: its validation, and the creation of its label sources."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from skactive._data.containers import count_rows, take_rows, to_indexable
from skactive._data.partitioned import PartitionedRows, load_into_memory
from skactive._typing import IntArray, TableLike
from skactive.labelers._base import Labeler
from skactive.oracle._handle import get_handle
from skactive.oracle._oracle import Oracle
from skactive.oracle._sklearn_compat import is_in_fold
from skactive.oracle._sources import (
    ArrayLabelSource,
    CallableLabelSource,
    LabelSource,
    NullLabelSource,
    OracleSource,
    PartitionedCallableSource,
)


def is_labeler(y: object) -> bool:
    """Return whether ``y`` is a callable, an Oracle or a list of them, rather than labels."""
    if isinstance(y, list | tuple):
        return len(y) > 0 and is_labeler(y[0])
    return callable(y) or isinstance(y, Oracle)


def get_labelers(y: Any) -> list[Labeler | Oracle]:
    """Return the labelers of a ``y`` for which `is_labeler` is True, as a list."""
    labelers = list(y) if isinstance(y, list | tuple) else [y]
    if not all(map(is_labeler, labelers)):
        raise TypeError("A list of labelers must hold only functions or Oracles.")
    return labelers


def create_sources(y: Any, X: TableLike) -> list[LabelSource]:
    """Return one source for each labeler in ``y``.

    Parameters
    ----------
    y : array-like, callable, Oracle, list or None
        The labels or labelers. A list of sources is validated and returned, so that a labeler can
        receive the rows as they were before the steps of a Pipeline.
    X : table-like
        The rows, in memory.

    Returns
    -------
    list of LabelSource
        At least one source.

    Raises
    ------
    ValueError
        If the labels are invalid, the row counts differ, or a trusted Oracle shares its task with
        an untrusted one.
    """
    X = to_indexable(X)
    sources: list[LabelSource]
    if y is None:
        sources = [NullLabelSource(count_rows(X))]
    elif isinstance(y, list) and y and isinstance(y[0], LabelSource):
        sources = y
    elif is_labeler(y):
        sources = [_create_source(labeler, X) for labeler in get_labelers(y)]
    else:
        sources = [ArrayLabelSource(load_into_memory(y))]

    for source in sources:
        check_row_counts(count_rows(X), source.row_count)
    _check_trusted_stores(sources)
    return sources


def create_partitioned_sources(
    y: object, pool: PartitionedRows, pool_indices: IntArray
) -> list[LabelSource] | None:
    """Return the sources for the rows of ``pool`` at ``pool_indices``, or None if ``y`` is None."""
    if y is None:
        return None
    if not is_labeler(y):
        labels = to_indexable(y)
        check_row_counts(count_rows(pool), count_rows(labels))
        return [ArrayLabelSource(take_rows(labels, pool_indices))]

    sources: list[LabelSource] = []
    for labeler in get_labelers(y):
        if isinstance(labeler, Oracle):
            sources.append(OracleSource(labeler[pool_indices]))
        else:
            sources.append(PartitionedCallableSource(labeler, pool, pool_indices))
    return sources


def check_row_counts(row_count: int, label_count: int) -> None:
    """Raise a ValueError unless ``X`` has as many rows as ``y`` or the Oracle has entries."""
    if row_count != label_count:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {row_count} rows in X "
            f"and {label_count} in y or the Oracle. Slice both in the same way, as in X[a:b] and "
            "oracle[a:b]."
        )


@contextmanager
def abort_search_on_error(y: object) -> Iterator[None]:
    """Convert an exception to `SearchAborted` if ``y`` is an Oracle and the caller is in a fold.

    scikit-learn would otherwise record a NaN score, and the search would continue to query labels.
    """
    try:
        yield
    except Exception as error:
        if isinstance(y, Oracle) and is_in_fold():
            raise get_handle(y).abort_search(f"{type(error).__name__}: {error}") from error
        raise


def _create_source(labeler: Labeler | Oracle, X: TableLike) -> LabelSource:
    if isinstance(labeler, Oracle):
        return OracleSource(labeler)
    return CallableLabelSource(labeler, X)


def _check_trusted_stores(sources: list[LabelSource]) -> None:
    trusted_by_store: dict[str, bool] = {}
    for source in sources:
        if source.store is None:
            continue
        if trusted_by_store.setdefault(source.store.name, source.trusted) != source.trusted:
            raise ValueError(
                "A trusted Oracle shares its store and task with an untrusted one, so their "
                "answers could not be distinguished. Give each its own task= or store=."
            )
