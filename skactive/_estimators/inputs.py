"""The rows and labelers of one call, before and after validation."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state

from skactive._data.containers import EMPTY_INDICES, count_rows, is_dask, take_rows, to_indexable
from skactive._data.partitioned import PartitionedRows, to_partitioned_or_indexable
from skactive._estimators.parameters import RandomStateValue
from skactive._pool.working_set import WorkingSet, compute_sample_size
from skactive._typing import IntArray, TableLike
from skactive.oracle import Oracle
from skactive.oracle._handle import get_handle
from skactive.oracle._source_factory import (
    check_row_counts,
    create_partitioned_sources,
    create_sources,
    get_labelers,
    is_labeler,
)
from skactive.oracle._sources import LabelSource

# The values of ``y``: a labeling function, an Oracle, a list of those, or a label for every row.
LabelInput: TypeAlias = Callable[..., object] | Oracle | TableLike

# The exclusive upper limit of the seeds that are drawn from ``random_state``.
MAX_SEED = 2**31


class ValidatedInputs(NamedTuple):
    """Validated rows, with one label source per labeler.

    For a partitioned pool, ``X`` and ``sources`` cover only the rows of ``working_set``.
    """

    X: TableLike
    sources: list[LabelSource]
    working_set: WorkingSet | None = None


class RawInputs:
    """A pool and its labelers, before validation.

    Parameters
    ----------
    X : table, list, array, sparse matrix or Dask collection
        The pool.
    y : callable, Oracle, list of those, array or None
        The labelers or the labels.

    Attributes
    ----------
    X : TableLike
        The pool. A Dask collection is loaded if it is small, and is otherwise wrapped in
        `PartitionedRows`.
    y : LabelInput or None
        The labelers or the labels.
    """

    def __init__(self, X: TableLike, y: LabelInput | None) -> None:
        self.X = _load_if_small(X) if is_dask(X) else X
        self.y = PartitionedRows.from_collection(y) if self.is_partitioned and is_dask(y) else y
        # A labeling function receives these rows, also after `apply_transformer`.
        self._original_X = self.X
        self._required_positions: Sequence[int] | IntArray = EMPTY_INDICES

    @property
    def row_count(self) -> int:
        """The number of rows in the pool."""
        return count_rows(to_indexable(self.X))

    @property
    def is_partitioned(self) -> bool:
        """Whether the pool is a Dask collection that is too large to load."""
        return isinstance(self.X, PartitionedRows)

    @property
    def partitioned_rows(self) -> PartitionedRows:
        """The pool, which must be partitioned."""
        assert isinstance(self.X, PartitionedRows)
        return self.X

    def set_required_positions(self, positions: Sequence[int] | IntArray) -> None:
        """Set the rows of a partitioned pool that the next working set must include."""
        self._required_positions = positions

    def apply_transformer(self, transformer: Pipeline, random_state: RandomStateValue) -> None:
        """Fit the leading steps of a pipeline, and replace ``X`` by their output."""
        if not self.is_partitioned:
            self.y = create_sources(self.y, self.X)
            self.X = transformer.fit_transform(self.X)
            return

        sample = self._sample_pool(None, random_state, is_repeatable=True)
        transformer.fit(self.X[sample.pool_indices])
        self.X = self.partitioned_rows.map_partitions(transformer.transform)

    def prefetch_rows(
        self, previous: WorkingSet | None, random_state: RandomStateValue, is_repeatable: bool
    ) -> tuple[WorkingSet, IntArray]:
        """Load the candidates for the next working set in one pass over a partitioned pool.

        Parameters
        ----------
        previous : WorkingSet or None
            The working set of the previous call.
        random_state : int, RandomState or None
            Seeds the sample, unless ``previous`` or an Oracle does.
        is_repeatable : bool
            Whether the sample is deterministic even if ``random_state`` is None.

        Returns
        -------
        sample : WorkingSet
            A random sample of the pool.
        required_positions : ndarray of int
            The rows that have a cached label or were passed to `set_required_positions`.
        """
        sample = self._sample_pool(previous, random_state, is_repeatable)
        required_positions = np.concatenate(
            [self._find_cached_positions(), self._required_positions]
        ).astype(int)

        previous_positions = EMPTY_INDICES
        if previous is not None:
            previous_positions = previous.pool_indices[previous.pool_indices < self.row_count]

        self.partitioned_rows.fetch(
            np.concatenate([sample.pool_indices, previous_positions, required_positions])
        )
        return sample, required_positions

    def select_rows(self, positions: IntArray) -> tuple[TableLike, list[LabelSource] | None]:
        """Return some rows of a partitioned pool, and label sources for those rows."""
        assert isinstance(self._original_X, PartitionedRows)
        return self.X[positions], create_partitioned_sources(self.y, self._original_X, positions)

    def sample_for_scoring(
        self,
        sample_weight: TableLike | None,
        previous: WorkingSet | None,
        random_state: RandomStateValue,
    ) -> tuple[TableLike, LabelInput | None, TableLike | None]:
        """Return ``X``, ``y`` and ``sample_weight`` for a sample that fits in memory."""
        positions: IntArray
        if self.is_partitioned:
            positions = self._sample_pool(previous, random_state, is_repeatable=True).pool_indices
        else:
            positions = np.arange(self.row_count)

        y = self.y
        if self._get_validated_oracles() and isinstance(y, Oracle):
            y = y[positions]

        X = take_rows(self.X, positions)
        if sample_weight is not None:
            sample_weight = take_rows(to_partitioned_or_indexable(sample_weight), positions)
        return X, y, sample_weight

    def _sample_pool(
        self, previous: WorkingSet | None, random_state: RandomStateValue, is_repeatable: bool
    ) -> WorkingSet:
        if previous is None:
            salt = self._choose_salt(random_state, is_repeatable)
        elif previous.population_size == self.row_count:
            return previous.without_extra_rows()
        else:
            salt = previous.salt
        return WorkingSet.from_random_sample(self.partitioned_rows, salt)

    def _choose_salt(self, random_state: RandomStateValue, is_repeatable: bool) -> int:
        """Return the salt of the random order from which the sample is taken."""
        # As for a pool in memory, an Oracle's salt makes a rerun select the rows it has labeled.
        oracles = self._get_validated_oracles()
        if oracles:
            return get_handle(oracles[0]).service.get_salt()
        if random_state is None and is_repeatable:
            return 0
        return check_random_state(random_state).randint(MAX_SEED)

    def _find_cached_positions(self) -> IntArray:
        """Return the positions of the rows for which an Oracle has a saved or known label."""
        positions = [EMPTY_INDICES]
        for oracle in self._get_validated_oracles():
            positions.append(np.fromiter(get_handle(oracle).get_cached_labels(), int))
        return np.concatenate(positions)

    def _get_validated_oracles(self) -> list[Oracle]:
        """Return the Oracles in ``y``, after checking that each has one item per row."""
        if not is_labeler(self.y):
            return []

        oracles = [labeler for labeler in get_labelers(self.y) if isinstance(labeler, Oracle)]
        for oracle in oracles:
            check_row_counts(self.row_count, len(oracle))
        return oracles


def _load_if_small(collection: TableLike) -> TableLike:
    """Load a Dask collection that is no larger than a sample of it would be, or else wrap it."""
    rows = PartitionedRows.from_collection(collection)
    return rows if count_rows(rows) > compute_sample_size(rows) else rows.fetch_all()
