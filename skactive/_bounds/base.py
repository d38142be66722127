"""The interface between the query loop and a risk bound."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skactive._bounds.report import UNKNOWN_ESTIMATE, Estimate, Report
from skactive._budget import Account, StreamAccount
from skactive._config import RunConfig
from skactive._models.base import Model, ModelSummary, PredictFunction
from skactive._pool.data_source import DataSource, PoolSource, StreamSource
from skactive._pool.holdout_queue import HoldoutQueue
from skactive._strategies.base import SelectedRow
from skactive._typing import IntArray
from skactive.query_log import QueryRecord


class CertifyRequest(NamedTuple):
    """The arguments of one call of ``certify``, and how they relate to the earlier calls.

    Attributes
    ----------
    tol : float or None
        The bound at which to stop.
    budget : float
        The maximum number of labels to query. It may be ``inf``.
    has_same_labeler : bool
        Whether the labeler is certainly the one whose labels support the current bound.
    has_same_rows : bool
        Whether ``X`` overlaps the rows of the earlier calls.
    """

    tol: float | None
    budget: float
    has_same_labeler: bool
    has_same_rows: bool

    @property
    def continues_audit(self) -> bool:
        """Whether the earlier audit labels remain valid."""
        return self.has_same_labeler and self.has_same_rows


class RiskBound(ABC):
    """Base class of the upper confidence bounds on a model's excess risk.

    A risk bound owns the rows that are held out for it, and decides which of them are labeled. It
    lives as long as the fitted estimator, and is pickled with it. A data source lives for one call,
    so a risk bound must not keep a reference to one.

    In ``fit``, ``partial_fit``, ``ask`` and ``tell``, the engine calls the methods in this order,
    from one thread:

    1. `configure`, before any other method and whenever the parameters have changed.
    2. `start_pool` or `start_chunk`, before the model or the query strategy sees the rows.
    3. `validate_tolerance`, if ``tol`` is set and the parameters have changed.
    4. For each batch, `locate_outstanding_rows`, whose rows are queried first. If there are none,
       `test_tolerance` if ``tol`` is set, then the ``count_*`` methods and `peek_positions` to plan
       the batch, and then `sample_rows`.
    5. `update` after the labels of the batch are in the query log, and `cancel_query` for each row
       whose query failed. Labels may arrive in any order, in a later call, or never.

    In ``certify``, `validate_certification` and `start_certification` replace steps 2 and 3, and
    every batch comes from `locate_outstanding_rows` or `sample_rows`.

    Only `configure`, `test_tolerance`, `update`, `cancel_query` and the ``start_*`` and
    ``sample_*`` methods change state. The others may be called at any time after step 2, and must
    not affect which rows are queried later. A risk bound never trains the model, and never writes
    to the query log.

    The bound must hold with probability ``1 - delta``. To that end, the choice of rows must not
    depend on the model's predictions for them, and a sampled row whose label cannot be obtained
    must count against the model.

    A bound that is computed from the training labels needs only the abstract methods.
    ``tests/test_contracts.py`` checks this contract for every subclass.

    Parameters
    ----------
    model : Model
        The model whose risk is bounded.

    Attributes
    ----------
    model : Model
        The model whose risk is bounded.
    holdout : HoldoutQueue
        The held-out rows, in random order.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.holdout = HoldoutQueue()

    @property
    @abstractmethod
    def row_count(self) -> int:
        """The number of rows, labeled or not, that the bound describes."""

    @property
    def sampling_rate(self) -> float:
        """The sort key at or above which the bound samples no row of a stream."""
        return 1.0

    @abstractmethod
    def configure(self, config: RunConfig) -> None:
        """Apply the parameters that may change between calls.

        Parameters
        ----------
        config : RunConfig
            The current parameters.
        """

    @abstractmethod
    def start_pool(self, pool: PoolSource, account: Account) -> None:
        """Hold out some of a pool's new rows, and queue the held-out rows that it contains.

        Parameters
        ----------
        pool : PoolSource
            The rows of this call. It may repeat, extend, reorder or omit rows of earlier pools.
        account : Account
            The budget of the pools.
        """

    @abstractmethod
    def start_chunk(self, chunk: StreamSource, account: StreamAccount) -> None:
        """Take rows of the next chunk of a stream, independently of their content.

        Parameters
        ----------
        chunk : StreamSource
            The rows of this call.
        account : StreamAccount
            The budget of the stream, which already includes the rows of ``chunk``.
        """

    @abstractmethod
    def validate_certification(
        self, request: CertifyRequest, present_row_ids: IntArray, new_count: int
    ) -> None:
        """Check that a call of ``certify`` could tighten the bound.

        Parameters
        ----------
        request : CertifyRequest
            The arguments of the call.
        present_row_ids : ndarray of shape (n_tracked,)
            The ids of the rows of ``X`` that have one from an earlier call.
        new_count : int
            The number of rows of ``X`` that no earlier call has seen.

        Raises
        ------
        ValueError
            If ``X`` has no usable rows, or ``request.tol`` is unreachable.
        """

    @abstractmethod
    def start_certification(self, pool: PoolSource, request: CertifyRequest) -> None:
        """Prepare a call of ``certify`` that has passed `validate_certification`.

        Parameters
        ----------
        pool : PoolSource
            The rows of this call.
        request : CertifyRequest
            The arguments of the call.
        """

    def validate_tolerance(self, tol: float, account: Account) -> None:  # noqa: B027
        """Check that the bound could reach ``tol`` while the model is trained.

        Parameters
        ----------
        tol : float
            The bound at which training is to stop.
        account : Account
            The budget of this call.

        Raises
        ------
        ValueError
            If the budget or the rows are insufficient even for a model without errors.
        """

    def count_required_labels(self, account: Account) -> int:
        """Return the number of labels for which budget must be reserved.

        Parameters
        ----------
        account : Account
            The budget of this call.

        Returns
        -------
        int
            The labels that the bound has yet to sample. The query strategy cannot spend them.
        """
        return 0

    def count_due_labels(self, account: Account, batch_size: int) -> int:
        """Return the number of labels of the next batch that go to the bound.

        Parameters
        ----------
        account : Account
            The budget of this call.
        batch_size : int
            The number of labels in the batch.

        Returns
        -------
        int
            A number from 0 to ``batch_size``.
        """
        return 0

    def count_extra_labels(self, account: Account) -> int:
        """Return the number of labels that the bound could use to reach ``tol`` after training.

        Parameters
        ----------
        account : Account
            The budget of this call.

        Returns
        -------
        int
            At most the remaining budget.
        """
        return 0

    def peek_positions(self, max_count: int) -> list[int]:
        """Return the positions that `sample_rows` would sample next.

        Parameters
        ----------
        max_count : int
            The maximum number of positions.

        Returns
        -------
        list of int
            Indices into the current data source, in sampling order.
        """
        return []

    @abstractmethod
    def sample_rows(self, source: DataSource, max_count: int) -> list[SelectedRow]:
        """Sample rows whose labels serve only the bound, and mark them as selected in ``source``.

        Parameters
        ----------
        source : DataSource
            The pool or chunk that was started last.
        max_count : int
            The maximum number of rows. It may be 0.

        Returns
        -------
        list of SelectedRow
            The rows to query. An empty list means that the bound can use no further label.
        """

    def sample_cached_rows(
        self, source: DataSource, account: Account, is_cached: Callable[[int], bool]
    ) -> list[SelectedRow]:
        """Sample, as `sample_rows` does, rows whose labels cost no further budget.

        Parameters
        ----------
        source : DataSource
            The pool or chunk that was started last.
        account : Account
            The budget of this call.
        is_cached : callable
            Returns whether the row at a position has a label that an earlier run queried.

        Returns
        -------
        list of SelectedRow
            The rows to query, all of which satisfy ``is_cached``.
        """
        return []

    def locate_outstanding_rows(self, source: DataSource) -> dict[int, int]:
        """Return the sampled rows that have no label yet.

        Parameters
        ----------
        source : DataSource
            The pool or chunk that was started last.

        Returns
        -------
        dict of int to int
            The position, by row id, of each such row in ``source``. Pending rows are included.
        """
        return {}

    def cancel_query(self, row_id: int) -> None:  # noqa: B027
        """Handle a sampled row whose query has failed.

        Parameters
        ----------
        row_id : int
            The id of the row.
        """

    @abstractmethod
    def update(self) -> None:
        """Process the new records of the query log. There may be none."""

    @abstractmethod
    def compute_bound(self, predict: PredictFunction | None = None) -> float:
        """Compute the upper confidence bound on the excess risk.

        Parameters
        ----------
        predict : callable or None, default=None
            The predictions of a recent model, to use instead of refitting the current one.

        Returns
        -------
        float
            A number in [0, 1]. It is 1 if nothing is known.
        """

    @abstractmethod
    def test_tolerance(self, tol: float) -> bool:
        """Test whether the bound has reached ``tol``, which may spend part of ``delta``.

        This is the only valid way to stop on the bound. Stopping when `compute_bound` happens to be
        low is optional stopping, which voids the confidence level.

        Parameters
        ----------
        tol : float
            The bound at which to stop.

        Returns
        -------
        bool
            Whether to stop. If True, `compute_bound` returns at most ``tol``.
        """

    def estimate_error(self, summary: ModelSummary) -> Estimate:
        """Estimate the error rate of a recent model.

        Parameters
        ----------
        summary : ModelSummary
            The model's predictions and its expected confusion matrix.

        Returns
        -------
        Estimate
            The error rate. Its value is NaN if the bound has no random sample of labels.
        """
        return UNKNOWN_ESTIMATE

    @abstractmethod
    def build_report(self) -> Report:
        """Return the estimates and confidence intervals of the current model."""

    @abstractmethod
    def get_supporting_records(self) -> list[QueryRecord]:
        """Return the records of the query log from which the bound is computed."""

    def compute_labeler_fractions(self) -> dict[int, float]:
        """Return the fraction of the supporting records that each labeler id gave."""
        counts = Counter(record.labeler for record in self.get_supporting_records())
        return {labeler_id: counts[labeler_id] / counts.total() for labeler_id in sorted(counts)}

    def get_holdout_row_ids(self) -> IntArray:
        """Return the ids of a random sample of rows that was withheld from the model."""
        return np.zeros(0, dtype=int)

    def _create_no_rows_error(self) -> ValueError:
        """Return the error for a call of ``certify`` whose ``X`` has no usable rows."""
        return ValueError(
            "certify needs new rows from the same source as the fitted ones. X has no new rows "
            f"and no usable holdout rows ({len(self.holdout.row_ids)} were held out; they are "
            "already used, or too many are missing from X). Rows that training left unlabeled "
            "cannot be used, because they are easier than a random sample."
        )
