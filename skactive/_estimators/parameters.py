"""Types of the estimators' constructor parameters, and values that are derived from them."""

from collections.abc import Sequence
from math import inf
from numbers import Integral
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator

from skactive._bounds.binomial import count_labels_to_certify
from skactive._budget import AUTO_POOL_LABEL_COUNT
from skactive._config import BudgetValue, ClassWeight, RunConfig
from skactive._data.hashing import hash_text
from skactive._typing import FloatArray

BuiltinHypotheses: TypeAlias = Literal["auto", "linear"]
# A finite class is an array of linear separators, or a sequence of classifiers or callables.
HypothesesValue: TypeAlias = BuiltinHypotheses | FloatArray | Sequence[object]
AuditValue: TypeAlias = Literal["auto"] | float
RandomStateValue: TypeAlias = int | np.random.RandomState | None

# The fraction of the labels that audit="auto" uses. It is 30 of the default budget of 200, the
# smallest sample that can give a bound below 0.1.
_DEFAULT_AUDIT_FRACTION = 0.15
# The range of that fraction if ``tol`` is set. Heuristic.
_MIN_AUDIT_FRACTION_WITH_TOL = 0.5
_MAX_AUDIT_FRACTION_WITH_TOL = 0.95

# The parameters whose values have parameters of their own.
_NESTED_PARAMETERS = ("estimator", "encoder")


class LearnerParameters(Protocol):
    """The constructor parameters that all estimators have. `IWALSigmaClassifier` defines them."""

    budget: BudgetValue
    C0: float | None
    hypotheses: HypothesesValue
    delta: float
    tol: float | None
    audit: AuditValue
    batch_size: int
    class_weight: ClassWeight
    verbose: int


def has_finite_class(estimator: LearnerParameters) -> bool:
    """Return whether ``hypotheses`` lists the hypotheses instead of naming a built-in class."""
    return not isinstance(estimator.hypotheses, str)


def build_run_config(estimator: LearnerParameters) -> RunConfig:
    """Return the current values of the parameters that may change between calls."""
    class_weight = estimator.class_weight
    if isinstance(class_weight, dict):
        # Without a copy, an in-place edit would also change the previous configuration.
        class_weight = dict(class_weight)

    return RunConfig(
        budget=estimator.budget,
        C0=estimator.C0,
        delta=estimator.delta,
        tol=estimator.tol,
        audit_fraction=_compute_audit_fraction(estimator),
        class_weight=class_weight,
    )


def _compute_audit_fraction(estimator: LearnerParameters) -> float:
    """Return the fraction of the labels that is reserved for the risk bound."""
    if has_finite_class(estimator):
        return 0.0
    if estimator.audit != "auto":
        return float(estimator.audit)
    if estimator.tol is None:
        return _DEFAULT_AUDIT_FRACTION

    total_count: float = inf
    if estimator.budget == "auto":
        total_count = AUTO_POOL_LABEL_COUNT
    elif isinstance(estimator.budget, Integral):
        total_count = estimator.budget

    fraction = count_labels_to_certify(estimator.tol, estimator.delta) / total_count
    return float(np.clip(fraction, _MIN_AUDIT_FRACTION_WITH_TOL, _MAX_AUDIT_FRACTION_WITH_TOL))


def get_fixed_parameters(estimator: LearnerParameters, names: Sequence[str]) -> dict[str, object]:
    """Return the parameters that must not change during a run.

    These are ``names``, the parameters of a nested estimator or encoder among them, and ``delta``
    for a finite class.
    """
    values: dict[str, Any] = {name: getattr(estimator, name) for name in names}
    if has_finite_class(estimator):
        values["delta"] = estimator.delta

    for prefix in _NESTED_PARAMETERS:
        if hasattr(values.get(prefix), "get_params"):
            for name, value in values[prefix].get_params().items():
                values[f"{prefix}__{name}"] = value
    return values


def get_public_attribute_values(estimator: BaseEstimator) -> list[object]:
    """Return values that include all parameters, much faster than ``get_params`` does."""
    return [value for name, value in vars(estimator).items() if name[0] != "_"]


def compute_parameter_hash(estimator: BaseEstimator) -> str:
    """Return a hash of the class name and the parameters that is equal in every process."""
    # Part of the store format: completion markers are saved under this hash.
    parameters = estimator.get_params()
    del parameters["verbose"]
    description = repr((type(estimator).__name__, parameters))
    return f"{hash_text(description):x}"
