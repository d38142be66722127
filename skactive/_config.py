"""The estimator parameters that may change from one call to the next."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from skactive._typing import Label

# A total number of labels, a fraction of the rows, "auto", or None for no limit.
BudgetValue: TypeAlias = int | float | str | None

# A weight per class, "balanced", or None for equal weights.
ClassWeight: TypeAlias = Mapping[Label, float] | str | None


class RunConfig(NamedTuple):
    """The validated values of the parameters that ``set_params`` may change during a run.

    Attributes
    ----------
    budget : int, float, "auto" or None
        The label budget.
    C0 : float or None
        The scale of the elimination threshold, or None for the model's default.
    delta : float
        The probability with which the risk bound may fail.
    tol : float or None
        The value of the risk bound at which querying stops.
    audit_fraction : float
        The fraction of the budget that is spent on audit labels.
    class_weight : mapping, "balanced" or None
        The weight of each class in the loss.
    """

    budget: BudgetValue
    C0: float | None
    delta: float
    tol: float | None
    audit_fraction: float
    class_weight: ClassWeight
