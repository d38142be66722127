"""The random samples of pools and of a stream that an audit consists of."""

from bisect import insort

from skactive._pool.data_source import PoolSource
from skactive.query_log import QueryLog


class PoolSample:
    """The rows that were sampled from the holdout queue, in sampling order.

    Attributes
    ----------
    row_ids : list of int
        The sampled rows, including those that are pending or missing.
    population_size : int
        The number of pool rows that the sample represents.
    """

    def __init__(self, log: QueryLog, population_size: int = 0) -> None:
        self.row_ids: list[int] = []
        self.population_size = population_size
        self._log = log
        self._missing_row_ids: set[int] = set()
        # A lower limit on `count_resolved_rows`, from which that method continues.
        self._resolved_count = 0

    @property
    def missing_count(self) -> int:
        """The number of sampled rows whose label cannot be obtained."""
        return len(self._missing_row_ids)

    def start_pool(self, pool: PoolSource) -> None:
        """Extend the population by ``pool``, and mark the unlabeled rows it lacks as missing."""
        self.population_size += pool.population_growth
        unlabeled_ids = [
            row_id
            for row_id in self.row_ids[self._resolved_count :]
            if self._log.get_record(row_id) is None
        ]
        self._missing_row_ids |= set(unlabeled_ids) - pool.locate_rows(unlabeled_ids).keys()

    def add_rows(self, row_ids: list[int], missing_row_ids: list[int]) -> None:
        """Append ``row_ids``, of which ``missing_row_ids`` will get no label."""
        self.row_ids += row_ids
        self._missing_row_ids.update(missing_row_ids)

    def update(self) -> None:
        """Process the new records of the query log."""
        self._resolved_count = self.count_resolved_rows()

    def count_resolved_rows(self) -> int:
        """Return the length of the longest prefix in which every row is labeled or missing.

        Only a prefix is a random sample, because a labeler may answer the easy rows first.
        """
        count = self._resolved_count
        while count < len(self.row_ids) and self._is_resolved(self.row_ids[count]):
            count += 1
        return count

    def get_resolved_row_ids(self) -> list[int]:
        """Return the prefix that `count_resolved_rows` counts."""
        return self.row_ids[: self.count_resolved_rows()]

    def _is_resolved(self, row_id: int) -> bool:
        return row_id in self._missing_row_ids or self._log.get_record(row_id) is not None


class StreamSample:
    """The rows of a stream whose uniform sort keys are below a decreasing sampling rate.

    A row gets its sort key independently of its content, so this is a uniform sample of all rows
    so far, even if the stream is sorted or drifts.

    Attributes
    ----------
    sampling_rate : float
        The current rate.
    population_size : int
        The number of stream rows that the sample represents.
    added_count : int
        The number of rows that were ever added, including the evicted ones.
    """

    def __init__(self) -> None:
        self.sampling_rate = 1.0
        self.population_size = 0
        self.added_count = 0
        self._sort_key_by_id: dict[int, float] = {}
        # The same rows as sorted (sort key, row id) pairs, so that eviction need not scan them all.
        self._sorted_entries: list[tuple[float, int]] = []

    @property
    def stored_row_ids(self) -> list[int]:
        """The rows that have not been evicted, although some may exceed the sampling rate."""
        return list(self._sort_key_by_id)

    def start_chunk(self, new_count: int, max_sampling_rate: float) -> None:
        """Extend the population by ``new_count`` rows, and lower the rate if necessary."""
        self.population_size += new_count
        self.sampling_rate = min(self.sampling_rate, max_sampling_rate)

    def add_row(self, row_id: int, sort_key: float) -> None:
        """Add a row whose ``sort_key`` is below the sampling rate."""
        self._sort_key_by_id[row_id] = sort_key
        insort(self._sorted_entries, (sort_key, row_id))
        self.added_count += 1

    def evict_rows(self) -> list[int]:
        """Remove the rows that are no longer below the sampling rate, and return their ids."""
        evicted_ids = []
        while self._sorted_entries and self._sorted_entries[-1][0] >= self.sampling_rate:
            _, row_id = self._sorted_entries.pop()
            del self._sort_key_by_id[row_id]
            evicted_ids.append(row_id)
        return evicted_ids

    def get_row_ids(self, max_sampling_rate: float = 1.0) -> list[int]:
        """Return the sample, thinned to ``max_sampling_rate`` if that is below the current rate."""
        rate = min(self.sampling_rate, max_sampling_rate)
        return [row_id for row_id, sort_key in self._sort_key_by_id.items() if sort_key < rate]
