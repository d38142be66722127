"""The interface between the query loop and a query strategy."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Protocol

from skactive._data.partitioned import PartitionedRows
from skactive._enums import StopReason
from skactive._models.base import Model
from skactive._pool.data_source import DataSource, PoolSource, StreamSource
from skactive._typing import FloatArray, IntArray, Preprocessor


class SelectedRow(NamedTuple):
    """A row whose label is to be queried.

    Attributes
    ----------
    row_id : int
        The id that identifies the row across calls.
    position : int
        The index of the row in the data source of this call.
    probability : float, default=1.0
        The probability, in (0, 1], with which the row was selected. Its inverse is the
        importance weight of the label.
    """

    row_id: int
    position: int
    probability: float = 1.0


class SelectionThresholds(NamedTuple):
    """A cheap test for the stream rows that a strategy might select.

    A row may be selected if its estimated margin is at most ``max_margin`` or not finite, or if
    its sort key exceeds ``exploration_threshold``.

    Attributes
    ----------
    estimate_margins : callable
        Maps unvalidated rows of shape (n_samples, n_features) and their uniform sort keys of
        shape (n_samples,) to margins of shape (n_samples,).
    max_margin : float
        The largest margin at which a row may be selected for its uncertainty.
    exploration_threshold : float
        The sort key above which a row is selected regardless of its margin.
    """

    estimate_margins: Callable[[FloatArray, FloatArray], FloatArray]
    max_margin: float
    exploration_threshold: float


class PartitionScan(Protocol):
    """A search of a whole Dask pool for rows to add to the working set.

    The working set is fixed for the lifetime of a data source. So when a scan is due, the query
    loop ends, and a new one starts on a working set that includes the rows found.
    """

    def is_due(self) -> bool:
        """Return whether `find_positions` would scan the pool. This changes no state."""

    def find_positions(self, pool: PartitionedRows, preprocess: Preprocessor) -> IntArray:
        """Scan the pool if a scan is due, after which none is due until new labels arrive.

        Parameters
        ----------
        pool : PartitionedRows
            All rows of the pool, as the user passed them.
        preprocess : callable
            Converts those rows to the rows that the model takes. It runs on the workers.

        Returns
        -------
        ndarray of shape (n_found,)
            Indices into ``pool``. It is empty if no scan is due.
        """


class QueryStrategy(ABC):
    """Base class of the rules that select the rows to train on.

    A strategy lives as long as the fitted estimator, and is pickled with it. A data source lives
    for one call, so a strategy must not keep a reference to one.

    The engine calls the methods in this order, from one thread:

    1. `start_pool` or `start_chunk`, once per data source. The risk bound has already taken its
       holdout rows, and the model has seen the remaining rows.
    2. `select_rows`, once or more per batch. Rows of earlier batches may still be unlabeled, and
       their labels may arrive in any order, in a later call, or never.
    3. `update`, after the labels of a batch are in the query log and the model has processed them.
       Steps 2 and 3 repeat.
    4. `get_stop_reason`, if no row was selected although there is budget left.

    At any time after step 1, the engine may call `mark_selected` for a row that the strategy did
    not select, such as one with a known label. A strategy that caches candidates must therefore
    check ``source.is_selectable`` before it returns one.

    A strategy may change its own state, and may call methods that change the data source or the
    model. It assigns none of their attributes, and never writes to the query log. All randomness
    comes from the generator passed to the constructor, so that a seeded run is reproducible.

    ``tests/test_contracts.py`` checks this contract for every subclass.

    Attributes
    ----------
    model : Model
        The model that is trained on the selected rows.
    accepts_external_rows : bool
        Whether the model may train on rows that the strategy did not select.
    needs_rate_limit : bool
        Whether the engine spreads a total budget over a stream. It is False for the published
        algorithms that determine their own query rate.
    partition_scan : PartitionScan or None
        The search that extends the working set of a Dask pool, if the strategy has one.
    """

    model: Model
    accepts_external_rows = True
    needs_rate_limit = True
    partition_scan: PartitionScan | None = None

    @abstractmethod
    def start_pool(self, pool: PoolSource, planned_label_count: float) -> None:
        """Prepare to select rows from a pool.

        If ``pool`` has no new rows and the same ``digest`` as the last one, the strategy must
        resume where it stopped, so that ``ask`` and ``tell`` select the same rows as ``fit``.
        Otherwise, cached positions are invalid.

        Parameters
        ----------
        pool : PoolSource
            The rows of this call.
        planned_label_count : float
            The number of training labels that the budget allows over all calls. It may be ``inf``.
        """

    @abstractmethod
    def start_chunk(self, chunk: StreamSource, planned_label_count: float) -> None:
        """Prepare to select rows from the next chunk of a stream. Cached positions are invalid.

        Parameters
        ----------
        chunk : StreamSource
            The rows of this call.
        planned_label_count : float
            The number of training labels that the budget allows over all calls. It may be ``inf``.
        """

    @abstractmethod
    def select_rows(
        self, source: DataSource, max_count: int, available_budget: float
    ) -> list[SelectedRow]:
        """Select the next rows to label.

        Every returned row must be marked as selected in ``source``, usually through
        `mark_selected`. No row may be returned twice, and none that the risk bound holds out.

        Parameters
        ----------
        source : DataSource
            The pool or chunk that was started last.
        max_count : int
            The maximum number of rows to return, at least 1.
        available_budget : float
            The number of training labels that may be queried now, over this and later batches.
            It is at least ``max_count``, and may be ``inf``.

        Returns
        -------
        list of SelectedRow
            At most ``max_count`` rows. An empty list ends training on ``source``.
        """

    def update(self) -> None:  # noqa: B027
        """Process the new records of the query log. There may be none."""

    @abstractmethod
    def get_stop_reason(self, source: DataSource) -> StopReason:
        """Return the reason why `select_rows` returned no row. This changes no state.

        Parameters
        ----------
        source : DataSource
            The pool or chunk that was started last.

        Returns
        -------
        StopReason
            ``ROWS``, ``AGREEMENT``, ``ONE_HYPOTHESIS`` or ``PENDING``. The engine determines the
            other reasons.
        """

    def get_selection_thresholds(
        self, query_rate: float, available_budget: float
    ) -> SelectionThresholds | None:
        """Return a test for the next rows of a stream. This changes no state.

        The engine calls this method after a chunk. It buffers subsequent small chunks in which no
        row passes the test, and hands them to `observe_skipped_rows` instead of `start_chunk`.

        Parameters
        ----------
        query_rate : float
            The number of labels per row that the stream's budget allows.
        available_budget : float
            The number of training labels that may be queried now.

        Returns
        -------
        SelectionThresholds or None
            None if the strategy must see every chunk.
        """
        return None

    def observe_skipped_rows(self, chunk: StreamSource) -> None:  # noqa: B027
        """Update any statistics of the stream with rows that failed the selection thresholds.

        Parameters
        ----------
        chunk : StreamSource
            The buffered rows, none of which may be selected.
        """

    def mark_selected(
        self, source: DataSource, position: int, probability: float = 1.0
    ) -> SelectedRow:
        """Exclude one row from later selection, and add it to the model's training rows.

        Parameters
        ----------
        source : DataSource
            The pool or chunk that was started last.
        position : int
            The index of the row in ``source``.
        probability : float, default=1.0
            The probability with which the row was selected.

        Returns
        -------
        SelectedRow
            The row with its id.
        """
        (selected_row,) = self.mark_all_selected(source, [position])
        return SelectedRow(selected_row.row_id, position, probability)

    def mark_all_selected(self, source: DataSource, positions: list[int]) -> list[SelectedRow]:
        """Exclude rows from later selection, and add them to the model's training rows.

        Parameters
        ----------
        source : DataSource
            The pool or chunk that was started last.
        positions : list of int
            The indices of the rows in ``source``.

        Returns
        -------
        list of SelectedRow
            The rows with their ids, each with probability 1.
        """
        position_by_id = {
            source.mark_selected_for_training(position): position for position in positions
        }
        self.model.add_training_rows(position_by_id, source)
        return [SelectedRow(row_id, position) for row_id, position in position_by_id.items()]
