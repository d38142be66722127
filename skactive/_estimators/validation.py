"""Validation of the estimators' parameters, which precedes every query to a labeler."""

import warnings
from collections.abc import Collection, Sequence
from math import inf, isnan
from numbers import Integral, Real
from typing import Any, NoReturn, TypeGuard

import numpy as np
from numpy.typing import ArrayLike
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

from skactive._config import ClassWeight
from skactive._estimators.parameters import LearnerParameters, has_finite_class
from skactive._typing import Label

# An encoder that is fitted on fewer rows triggers a warning. Heuristic.
_MIN_ENCODER_ROWS = 50


def check_parameters(estimator: LearnerParameters) -> None:
    """Validate the constructor parameters that all estimators have."""
    budget = estimator.budget
    if not (budget is None or _is_option(budget, "auto") or _is_numeric_budget(budget)):
        _raise_invalid_value(
            "budget",
            budget,
            "'auto', a positive int (labels), a float in (0, 1] (a fraction of the rows) or None",
        )

    C0 = estimator.C0
    if not (C0 is None or _is_non_negative(C0)):
        _raise_invalid_value("C0", C0, "None or a non-negative number")

    _check_delta(estimator.delta)

    audit = estimator.audit
    if not (_is_option(audit, "auto") or (_is_finite_number(audit) and 0 <= audit < 1)):
        _raise_invalid_value("audit", audit, "'auto' or a fraction in [0, 1)")

    _check_class_weight(estimator.class_weight)

    if not isinstance(estimator.verbose, int | np.integer):
        _raise_invalid_value("verbose", estimator.verbose, "an int or a bool")

    check_count(estimator.batch_size, "batch_size")
    check_tol(estimator.tol)
    _check_hypotheses_options(estimator)


def _check_hypotheses_options(estimator: LearnerParameters) -> None:
    """Validate ``hypotheses`` and the parameters whose meaning depends on it."""
    if not has_finite_class(estimator):
        check_choice(estimator.hypotheses, "hypotheses", ("auto", "linear"))
        if estimator.tol is not None and estimator.audit == 0:
            raise ValueError(
                f"tol={estimator.tol!r} stops on excess_risk_bound_, which stays at 1.0 with "
                "audit=0. Leave audit at 'auto'."
            )
        return

    if estimator.audit not in ("auto", 0):
        raise ValueError(
            f"audit={estimator.audit!r} does not apply to a finite class, whose bound uses every "
            "label. Leave audit at 'auto'."
        )
    if estimator.class_weight is not None:
        raise ValueError(
            f"class_weight={estimator.class_weight!r:.100} does not apply to a finite class, whose "
            "risk is the unweighted loss. Leave class_weight at None."
        )


def _check_class_weight(class_weight: object) -> None:
    if class_weight is None or _is_option(class_weight, "balanced"):
        return
    if not (isinstance(class_weight, dict) and all(map(_is_non_negative, class_weight.values()))):
        _raise_invalid_value(
            "class_weight", class_weight, "None, 'balanced' or a dict from class to weight"
        )


def _check_delta(delta: object) -> None:
    if not (_is_finite_number(delta) and 0 < delta < 1):
        _raise_invalid_value("delta", delta, "a number in (0, 1)")


def check_pool_labeling(oracle: object, delta: object, budget: object, batch_size: object) -> None:
    """Validate the arguments of `label_pool` that do not depend on the objective."""
    if oracle is None:
        _raise_invalid_value("oracle", oracle, "a labeling function, an Oracle or labels")
    _check_delta(delta)
    if not (budget is None or _is_numeric_budget(budget)):
        _raise_invalid_value("budget", budget, "a positive int, a fraction in (0, 1] or None")
    if batch_size is not None:
        check_count(batch_size, "batch_size")


def check_error(error: object) -> float:
    """Validate the ``error`` argument of `label_pool`, and return it as a float."""
    if not (_is_finite_number(error) and 0 <= error < 1):
        _raise_invalid_value("error", error, "a fraction in [0, 1), such as 0.02")
    return float(error)


def check_recall(recall: object) -> float:
    """Validate the ``recall`` argument of `label_pool`, and return it as a float."""
    if not (_is_finite_number(recall) and 0 < recall <= 1):
        _raise_invalid_value("recall", recall, "a fraction in (0, 1], such as 0.95")
    return float(recall)


def check_count(value: object, name: str) -> int:
    """Validate that the parameter ``name`` is a positive integer, and return it as an int."""
    if not (_is_integer(value) and value >= 1):
        _raise_invalid_value(name, value, "a positive int")
    return int(value)


def check_tol(tol: object) -> None:
    """Validate a target value of the risk bound."""
    if not (tol is None or (_is_finite_number(tol) and 0 < tol < 1)):
        _raise_invalid_value("tol", tol, "None or a number in (0, 1)")


def check_choice(value: object, name: str, choices: Collection[str]) -> None:
    """Validate that the parameter ``name`` is one of the strings in ``choices``."""
    if not (isinstance(value, str) and value in choices):
        _raise_invalid_value(name, value, f"one of {', '.join(map(repr, choices))}")


def check_positions(rows: ArrayLike, row_count: int) -> list[int]:
    """Validate that ``rows`` holds distinct positions below ``row_count``, and return a list."""
    positions = np.asarray(rows)
    if positions.shape == (0,):
        return []

    is_valid = (
        positions.ndim == 1
        and positions.dtype.kind in "iu"
        and positions.min() >= 0
        and positions.max() < row_count
        and len(np.unique(positions)) == len(positions)
    )
    if not is_valid:
        _raise_invalid_value("rows", positions, f"distinct positions from 0 to {row_count - 1}")
    return positions.tolist()


def check_parameters_unchanged(initial: dict[str, object], current: dict[str, object]) -> None:
    """Raise a ValueError if a parameter that is fixed during a run has a new value."""
    for name, initial_value in initial.items():
        current_value = current.get(name)
        if initial_value is not current_value and not _are_equal(initial_value, current_value):
            raise ValueError(
                f"{name} has changed from {initial_value!r:.100} to {current_value!r:.100} since "
                "the estimator was first fitted, and cannot apply to the existing model. Restore "
                "the value, or restart with fit, which reuses an Oracle's saved labels."
            )


def _are_equal(first: Any, second: Any) -> bool:
    """Compare two parameter values, which may be sequences, arrays, estimators or NaN."""
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_are_equal, first, second))

    # The parameters of a nested, unfitted estimator are compared under their own names.
    if hasattr(first, "get_params") and not hasattr(first, "classes_"):
        return type(first) is type(second)

    if first is second or np.array_equal(first, second):
        return True
    return _is_nan(first) and _is_nan(second)


def resolve_declared_classes(
    declarations: Sequence[Sequence[Label] | None],
) -> Sequence[Label] | None:
    """Return the first declared list of classes, which must include all the later ones."""
    declared = [classes for classes in declarations if classes is not None]
    if not declared:
        return None

    for classes in declared[1:]:
        unknown_classes = set(classes) - set(declared[0])
        if unknown_classes:
            raise ValueError(
                f"An Oracle has the class {min(unknown_classes)!r}, which is not among "
                f"{_to_list(declared[0])}."
            )
    return declared[0]


def check_weighted_classes(class_weight: ClassWeight, classes: Sequence[Label]) -> None:
    """Raise a ValueError if a key of ``class_weight`` is not one of the declared ``classes``."""
    unknown_classes = _find_unknown_classes(class_weight, classes)
    if unknown_classes:
        raise ValueError(
            f"class_weight names {unknown_classes[0]!r}, which is not among the classes "
            f"{_to_list(classes)}."
        )


def warn_if_unused_class_weights(
    class_weight: ClassWeight, classes: Collection[Label], stacklevel: int
) -> None:
    """Warn if a key of ``class_weight`` is not one of the observed ``classes``.

    This is not an error: without declared classes, a misspelled class is indistinguishable from
    one that has not been observed yet. ``stacklevel`` is relative to the caller.
    """
    unknown_classes = _find_unknown_classes(class_weight, classes)
    if unknown_classes:
        warnings.warn(
            f"class_weight names {unknown_classes[0]!r}, but the observed classes are "
            f"{_to_list(classes)}.",
            stacklevel=stacklevel + 1,
        )


def warn_if_few_encoder_rows(encoder: object, row_count: int) -> None:
    """Warn if ``encoder`` is fitted on a small first chunk of a stream.

    The encoder cannot be refitted later, because the rows that it has encoded are not retained.
    """
    requires_fit = hasattr(encoder, "__sklearn_tags__") and get_tags(encoder).requires_fit
    if requires_fit and row_count < _MIN_ENCODER_ROWS and not isinstance(encoder, FrozenEstimator):
        warnings.warn(
            f"encoder is fitted once, on the first chunk, which has only {row_count} rows. "
            "Pass a larger first chunk, or fit the encoder and wrap it in FrozenEstimator.",
            stacklevel=3,
        )


def _find_unknown_classes(class_weight: ClassWeight, classes: Collection[Label]) -> list[Label]:
    if not isinstance(class_weight, dict):
        return []
    known_classes = list(classes)
    return [label for label in class_weight if label not in known_classes]


def _to_list(classes: Collection[Label]) -> list[Label]:
    """Convert NumPy scalars to Python values, whose repr omits the dtype."""
    return np.asarray(classes).tolist()


def _raise_invalid_value(name: str, value: object, expected: str) -> NoReturn:
    raise ValueError(f"{name} must be {expected}; got {value!r:.100}.")


def _is_option(value: object, option: str) -> bool:
    """Compare with a string, without broadcasting if ``value`` is an array."""
    return isinstance(value, str) and value == option


def _is_finite_number(value: object) -> TypeGuard[float]:
    return isinstance(value, Real) and not isinstance(value, bool) and abs(float(value)) < inf


def _is_integer(value: object) -> TypeGuard[int]:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_non_negative(value: object) -> bool:
    return _is_finite_number(value) and value >= 0


def _is_nan(value: object) -> bool:
    return isinstance(value, float | np.floating) and isnan(value)


def _is_numeric_budget(value: object) -> bool:
    if _is_integer(value):
        return value > 0
    return _is_finite_number(value) and 0 < value <= 1
