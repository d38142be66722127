"""The random order of a pool. The first rows in this order are held out for the audit.

The outputs of `hashes_to_sort_keys` and `compute_position_sort_keys` are part of the store format,
because they determine which stored labels belong to the audit.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import cast

import numpy as np

from skactive._data.hashing import splitmix64
from skactive._typing import FloatArray, HashArray, IntArray

# Rows. 5,000 audit labels can certify an error rate of 0.001.
MAX_HOLDOUT_ROWS = 5000
# Fraction of the pool. Heuristic.
_MAX_HOLDOUT_FRACTION = 0.15
# The precision of a float64.
_SIGNIFICAND_BITS = 53


def compute_holdout_threshold(population_size: int) -> float:
    """Return the sort key below which the rows of a pool are held out for the audit."""
    return min(_MAX_HOLDOUT_FRACTION, MAX_HOLDOUT_ROWS / population_size)


def hashes_to_sort_keys(hashes: HashArray) -> FloatArray:
    """Convert uniformly distributed 64-bit hashes to uniform numbers in [0, 1)."""
    return (hashes >> (64 - _SIGNIFICAND_BITS)) / 2.0**_SIGNIFICAND_BITS


def compute_position_sort_keys(positions: IntArray, salt: int) -> FloatArray:
    """Return a uniform number in [0, 1) for each position.

    Each number depends only on the position and ``salt``, so a worker can compute those of its own
    rows.
    """
    salt_hash = splitmix64(np.array([salt], dtype=np.uint64))
    position_hashes = splitmix64(positions.astype(np.uint64))
    return hashes_to_sort_keys(splitmix64(position_hashes ^ salt_hash))


class RowOrder(ABC):
    """A uniformly random order of the rows of a pool.

    Parameters
    ----------
    population_size : int
        The number of rows in the full pool, of which the ordered rows may be a subset.
    """

    def __init__(self, population_size: int) -> None:
        self.population_size = population_size

    @cached_property
    def permutation(self) -> IntArray:
        """The positions of all rows in this order, of shape (n_samples,)."""
        return self._compute_permutation()

    @abstractmethod
    def _compute_permutation(self) -> IntArray:
        """Return the value of `permutation`."""

    @abstractmethod
    def get_sort_keys(self, positions: IntArray, row_count: int) -> FloatArray:
        """Return the sort keys of the first rows of a subset of the pool.

        Parameters
        ----------
        positions : ndarray of shape (n_positions,)
            The positions of the first rows of the subset, in this order.
        row_count : int
            The number of rows in the subset.

        Returns
        -------
        sort_keys : ndarray of shape (n_positions,)
            Ascending numbers in [0, 1).
        """


class RandomOrder(RowOrder):
    """A seeded permutation that does not depend on the content of the rows.

    It is drawn from a copy of ``rng`` that is jumped ``jump_count`` times. The state of ``rng``
    does not change, so each call can draw the order of a pool again instead of storing it.
    """

    def __init__(self, row_count: int, rng: np.random.Generator, jump_count: int) -> None:
        super().__init__(row_count)
        self._bit_generator = cast(np.random.PCG64, rng.bit_generator)
        self._jump_count = jump_count

    def _compute_permutation(self) -> IntArray:
        rng = np.random.Generator(self._bit_generator.jumped(self._jump_count))
        return rng.permutation(self.population_size)

    def get_sort_keys(self, positions: IntArray, row_count: int) -> FloatArray:
        """Return the expected order statistics of ``row_count`` uniform numbers."""
        return np.arange(1, len(positions) + 1) / (row_count + 1)


class HashedOrder(RowOrder):
    """The order of given sort keys, which are salted hashes and so agree across folds and runs."""

    def __init__(self, sort_keys: FloatArray, population_size: int) -> None:
        super().__init__(population_size)
        self.sort_keys = sort_keys

    def _compute_permutation(self) -> IntArray:
        return np.argsort(self.sort_keys)

    def get_sort_keys(self, positions: IntArray, row_count: int) -> FloatArray:
        """Return the stored sort keys at ``positions``."""
        return self.sort_keys[positions]
