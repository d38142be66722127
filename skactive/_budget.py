"""The label budget: its limits, its accounts, and the cost reserved for pending queries.

A *cost* is in the unit of ``Oracle(cost=...)``. Limits and remaining budgets are in *labels*,
where one label is the cost of an audit label, so a cheaper label counts as a fraction of one.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from math import floor, inf, sqrt
from numbers import Integral
from typing import NamedTuple, Self

from skactive._config import BudgetValue
from skactive._enums import QueryPurpose

# The number of labels that budget="auto" allows for pools. Heuristic.
AUTO_POOL_LABEL_COUNT = 200
# budget="auto" allows a stream this multiple of the square root of its row count. Heuristic.
_AUTO_STREAM_LABEL_FACTOR = 5
# The number of labels that a stream with a total budget may query at its start. Heuristic.
_INITIAL_BURST_LABEL_COUNT = 20
# The number of rows over which a stream distributes a large total budget. Heuristic.
_HORIZON_ROW_COUNT = 2000
# The lowest query rate of a stream with a total budget, in labels per row. Heuristic.
_MIN_QUERY_RATE = 0.1
# The number of labels that a stream leaves unspent, to cover its next audit rows. Heuristic.
_AUDIT_SLACK_LABEL_COUNT = 2
# The number of decimals to which a sum of costs is rounded.
_COST_DECIMALS = 6
# Added before rounding down, since a product such as 0.29 * 100 falls just short of an integer.
_FLOOR_TOLERANCE = 1e-9


def round_cost(cost: float) -> float:
    """Remove the floating-point error of a sum of costs, so that twenty costs of 0.05 equal 1."""
    # round is slow, and a stream calls this function for each row.
    if cost % 1 == 0:
        return cost
    return round(cost, _COST_DECIMALS)


@dataclass(frozen=True)
class Budget:
    """The ``budget`` parameter of an estimator.

    Attributes
    ----------
    value : int, float, "auto" or None
        The value of the parameter.
    is_total : bool
        Whether ``value`` is an int, which all calls share. Any other value gives pools and the
        stream separate allowances. This field also distinguishes 1 from 1.0 in comparisons.
    """

    value: BudgetValue
    is_total: bool

    @classmethod
    def from_value(cls, value: BudgetValue) -> Self:
        return cls(value, is_total=isinstance(value, Integral))

    @property
    def total(self) -> float:
        """The value of a budget for which ``is_total`` is true."""
        return self.compute_allowance(row_count=0, auto_allowance=0)

    def compute_allowance(self, row_count: int, auto_allowance: float) -> float:
        """Return the allowance for ``row_count`` rows, which for "auto" is ``auto_allowance``."""
        if self.value is None:
            return inf
        if isinstance(self.value, str):
            return auto_allowance
        if self.is_total:
            return self.value
        return floor(self.value * row_count + _FLOOR_TOLERANCE)


class Account(ABC):
    """The budget of one type of call. Pending queries count as spent.

    Attributes
    ----------
    row_count : int
        The number of rows seen, excluding those that were passed again.
    unit_cost : float
        The cost of an audit label.
    cost : float
        The cost charged so far.
    """

    def __init__(self, unit_cost: float = 1.0) -> None:
        self.row_count = 0
        self.unit_cost = unit_cost
        self.cost = 0.0
        self._cost_by_purpose: defaultdict[QueryPurpose, float] = defaultdict(float)
        # The number of labels by which the audit may exceed the limit.
        self._audit_allowance = 0.0

    @property
    @abstractmethod
    def limit(self) -> float:
        """The number of labels that may be spent in total."""

    @property
    def spent(self) -> float:
        """The number of labels spent."""
        return self.convert_to_labels(self.cost)

    @property
    def remaining_budget(self) -> float:
        """The number of labels left, which is negative if the limit is exceeded."""
        return round_cost(self.limit - self.spent)

    @property
    def remaining_audit_budget(self) -> float:
        """The number of labels that the audit may still spend."""
        return max(self.remaining_budget + self._audit_allowance, 0)

    def get_available_budget(self, is_rate_limited: bool) -> float:
        """Return the number of training labels that may be queried now.

        Parameters
        ----------
        is_rate_limited : bool
            Whether a stream must distribute a total budget over its rows.
        """
        return self.remaining_budget

    def get_max_audit_count(self, audit_fraction: float, holdout_count: int) -> float:
        """Return the largest number of labels that the audit can obtain.

        Parameters
        ----------
        audit_fraction : float
            The audit's fraction of the budget.
        holdout_count : int
            The number of held-out pool rows.
        """
        if self.limit == inf:
            return holdout_count
        audit_count = round(audit_fraction * min(self.limit, self.row_count))
        return min(audit_count, holdout_count)

    def get_cost_in_labels(self, *purposes: QueryPurpose) -> float:
        """Return the number of labels spent for the given purposes."""
        return self.convert_to_labels(sum(self._cost_by_purpose[purpose] for purpose in purposes))

    def convert_to_labels(self, cost: float) -> float:
        """Return ``cost`` as a number of audit labels."""
        return round_cost(cost / self.unit_cost)

    def set_unit_cost(self, unit_cost: float) -> None:
        self.unit_cost = unit_cost

    def charge_cost(self, purpose: QueryPurpose, cost: float) -> None:
        """Add ``cost`` to the account. A negative cost is a refund."""
        self.cost += cost
        self._cost_by_purpose[purpose] += cost


class PoolAccount(Account):
    """The budget of all calls that take a pool."""

    def __init__(self, tracker: "BudgetTracker") -> None:
        super().__init__()
        self._tracker = tracker

    @property
    def limit(self) -> float:
        budget = self._tracker.budget
        auto_allowance = AUTO_POOL_LABEL_COUNT if self.row_count else 0
        allowance = budget.compute_allowance(self.row_count, auto_allowance)
        if budget.is_total:
            return self.convert_to_labels(allowance - self._tracker.stream_account.cost)
        return allowance

    def add_pool(self, new_count: int, pool_size: int) -> None:
        """Count a pool of ``pool_size`` rows, of which at least ``new_count`` are new."""
        self.row_count = max(self.row_count + new_count, pool_size)

    def grant_audit_allowance(self, audit_fraction: float) -> None:
        """Let the audit spend its full fraction of the limit, whatever has been spent so far."""
        self._audit_allowance = round(audit_fraction * self.limit) - self.remaining_budget


class StreamAccount(Account):
    """The budget of ``partial_fit``.

    A fractional or "auto" budget applies from the row at which it was set, regardless of the
    cost before that row.
    """

    def __init__(self, tracker: "BudgetTracker") -> None:
        super().__init__()
        self._tracker = tracker
        self._baseline_row_count = 0
        self._baseline_cost = 0.0

    @property
    def limit(self) -> float:
        budget = self._tracker.budget
        row_count = self.row_count - self._baseline_row_count
        auto_allowance = floor(_AUTO_STREAM_LABEL_FACTOR * sqrt(row_count))
        allowance = budget.compute_allowance(row_count, auto_allowance)
        if budget.is_total:
            return self.convert_to_labels(allowance - self._tracker.pool_account.cost)
        return allowance + self.convert_to_labels(self._baseline_cost)

    @property
    def query_rate(self) -> float:
        """The number of labels per row that the budget currently allows."""
        budget = self._tracker.budget
        if budget.value is None or isinstance(budget.value, str):
            # This is the derivative of the "auto" allowance with respect to the row count.
            row_count = max(self.row_count - self._baseline_row_count, 1)
            return min(_AUTO_STREAM_LABEL_FACTOR / (2 * sqrt(row_count)), 1)
        if budget.is_total:
            # A total is distributed over many rows, since the first are rarely the most useful.
            return min(max(self._tracker.limit / _HORIZON_ROW_COUNT, _MIN_QUERY_RATE), 1)
        return budget.value

    @property
    def sustained_query_rate(self) -> float:
        """The number of labels per row that the budget allows over all rows so far."""
        if self._tracker.budget.is_total:
            return min(self.query_rate, self._tracker.limit / max(self.row_count, 1))
        return self.query_rate

    def get_available_budget(self, is_rate_limited: bool) -> float:
        if not self._tracker.budget.is_total:
            slack = _AUDIT_SLACK_LABEL_COUNT if self._tracker.has_audit else 0
            return self.remaining_budget - slack
        if not is_rate_limited:
            return self.remaining_budget

        accrued_count = _INITIAL_BURST_LABEL_COUNT + floor(self.query_rate * self.row_count)
        return min(self.remaining_budget, accrued_count - self.spent)

    def get_max_audit_count(self, audit_fraction: float, holdout_count: int) -> float:
        if self._tracker.budget.is_total:
            return round(audit_fraction * self._tracker.limit)
        return inf

    def add_rows(self, new_count: int) -> None:
        self.row_count += new_count

    def reset_baseline(self) -> None:
        """Make a fractional or "auto" budget apply from the next row on."""
        self._baseline_row_count = self.row_count
        self._baseline_cost = self.cost


class CertifyAccount(Account):
    """The budget of one ``certify`` call, which is separate from the estimator's."""

    def __init__(self, limit: float, unit_cost: float) -> None:
        super().__init__(unit_cost)
        self._limit = limit

    @property
    def limit(self) -> float:
        return self._limit


class _Reservation(NamedTuple):
    account: Account
    purpose: QueryPurpose
    cost: float


class BudgetTracker:
    """The accounts of a run.

    The cost of a label is reserved when its row is selected. The reservation is settled when the
    label arrives, or canceled if the query fails.

    Attributes
    ----------
    budget : Budget
        The current budget.
    has_audit : bool
        Whether a fraction of the budget is spent on audit labels.
    pool_account : PoolAccount
        The account of calls that take a pool.
    stream_account : StreamAccount
        The account of ``partial_fit``.
    total_cost : float
        The cost of all labels that have arrived, including those of ``certify``.
    """

    def __init__(self) -> None:
        self.budget = Budget.from_value("auto")
        self.has_audit = False
        self.pool_account = PoolAccount(self)
        self.stream_account = StreamAccount(self)
        self.total_cost = 0.0
        self._reservations: dict[int, _Reservation] = {}
        self._charged_keys: set[Hashable] = set()

    @property
    def limit(self) -> float:
        """The number of labels that pools and the stream may spend together."""
        if self.budget.is_total:
            return self.pool_account.convert_to_labels(self.budget.total)
        return self.pool_account.limit + self.stream_account.limit

    def configure(self, budget_value: BudgetValue, has_audit: bool) -> None:
        budget = Budget.from_value(budget_value)
        if budget != self.budget:
            self.stream_account.reset_baseline()
        self.budget = budget
        self.has_audit = has_audit

    def set_unit_cost(self, unit_cost: float) -> None:
        """Set the cost of an audit label in both accounts."""
        self.pool_account.set_unit_cost(unit_cost)
        self.stream_account.set_unit_cost(unit_cost)

    def reserve_cost(
        self, row_id: int, account: Account, purpose: QueryPurpose, cost: float
    ) -> None:
        """Charge the highest possible ``cost`` of a row's label until the label arrives."""
        self._reservations[row_id] = _Reservation(account, purpose, cost)
        account.charge_cost(purpose, cost)

    def get_reserved_cost(self, row_id: int | None) -> float:
        """Return the cost reserved for a row, or inf for a row that the budget does not cover."""
        if row_id in self._reservations:
            return self._reservations[row_id].cost
        return inf

    def cancel_reservation(self, row_id: int) -> None:
        """Refund the cost reserved for a row, if any."""
        reservation = self._reservations.pop(row_id, None)
        if reservation is not None:
            reservation.account.charge_cost(reservation.purpose, -reservation.cost)

    def settle_reservation(self, row_id: int, cost: float, cache_key: Hashable | None) -> None:
        """Replace the cost reserved for a row, if any, by the actual ``cost`` of its label."""
        reservation = self._reservations.get(row_id)
        if reservation is not None:
            self.cancel_reservation(row_id)
            self.charge_once(reservation.account, reservation.purpose, cost, cache_key)

    def charge_once(
        self, account: Account, purpose: QueryPurpose, cost: float, cache_key: Hashable | None
    ) -> None:
        """Charge for a label, unless this run has already been charged for its ``cache_key``."""
        if self.is_charged(cache_key):
            return

        account.charge_cost(purpose, cost)
        self.total_cost += cost
        if cache_key is not None:
            self._charged_keys.add(cache_key)

    def is_charged(self, cache_key: Hashable | None) -> bool:
        return cache_key in self._charged_keys
