"""The thresholds at which IWAL and IWAL-σ eliminate a hypothesis of a finite class.

Each rule is named after its value of the estimators' ``deviation`` parameter, and returns the
largest ``S`` at which a hypothesis stays active. Section numbers refer to Shayestehmanesh (2020),
*Active Learning under the Bernstein Condition for General Losses*. docs/papers.md lists the errata.

Notation, where an array has one entry per hypothesis:

- ``t``: the number of rows seen, whether queried or not.
- ``N``: the number of hypotheses in the initial class.
- ``X``: for one row, the loss of a hypothesis minus that of the empirical best hypothesis, divided
  by the query probability; 0 if the row was not queried.
- ``S``, ``V``: the sums of ``X`` and of ``X**2`` over the ``t`` rows.
- ``V_paired``: the sum of ``(X[2j - 1] - X[2j])**2`` over consecutive pairs of rows.
- ``D``: the mean over the ``t`` rows of the largest absolute loss difference from the empirical
  best hypothesis, over all possible labels.
- ``delta``: the failure probability.
- ``C0``: the estimators' tuning parameter, or None for the rule's default.
"""

from math import log, sqrt
from typing import Literal, TypeAlias

import numpy as np

from skactive._typing import FloatArray

DeviationRule: TypeAlias = Literal[
    "hoeffding", "disagreement", "freedman", "modified", "zero_one", "betting"
]

# The default C0 of the modified rule: half of the range of the loss.
_MODIFIED_DEFAULT_C0 = 0.5

# The bet sizes lambda, of shape (12, 1). Their odds are a geometric grid from 2**4 to 2**-7.
_BET_ODDS = 2.0 ** (4 - np.arange(12))
BET_SIZES = (_BET_ODDS / (1 + _BET_ODDS))[:, None]


def hoeffding(t: int, N: int, delta: float, C0: float | None) -> float:
    """Compute the threshold of IWAL (section 3.3, Algorithm 1). ``C0`` replaces the logarithm."""
    if C0 is None:
        C0 = log(2 * t * (t + 1) * N**2 / delta)
    return sqrt(8 * t * C0)


def disagreement(D: FloatArray, t: int, N: int, delta: float, C0: float | None) -> FloatArray:
    """Compute the threshold of IWAL-D (section 3.3)."""
    return hoeffding(t, N, delta, C0) * (1 + D) / 2


def freedman(V_paired: FloatArray, t: int, N: int, delta: float, C0: float | None) -> FloatArray:
    """Compute the threshold of IWAL-σ (Corollary 3.1) for even ``t``. ``C0`` is added to it."""
    l1, l2 = _compute_log_terms(t, N, delta)
    variance_term = _compute_variance_term(V_paired, t, l1, l2)
    return np.maximum(variance_term, 6 * l1) + (0 if C0 is None else C0)


def modified(V_paired: FloatArray, t: int, N: int, delta: float, C0: float | None) -> FloatArray:
    """Compute the threshold of section 4.1 for even ``t``. ``C0`` replaces the range term."""
    l1, l2 = _compute_log_terms(t, N, delta)
    variance_term = _compute_variance_term(V_paired, t, l1, l2)
    return variance_term + (_MODIFIED_DEFAULT_C0 if C0 is None else C0)


def zero_one(D: FloatArray, t: int, N: int, delta: float, C0: float | None) -> FloatArray:
    """Compute the threshold of IWAL-σ for the zero-one loss (section 3.6), for ``t > 1``.

    ``C0`` is added to it. For this loss, ``D`` is the fraction of rows on which a hypothesis
    differs from the empirical best one.
    """
    l1, l2 = _compute_log_terms(t, N, delta)
    s2 = t * (D + np.sqrt(2 * D * l2 / (t - 1)) + 7 * l2 / (3 * (t - 1)))
    return np.maximum(2 * np.sqrt(s2 * l1), 6 * l1) + (0 if C0 is None else C0)


def betting(V: FloatArray, L: float, is_ternary: bool) -> FloatArray:
    """Compute the ``S`` above which `compute_lower_limit` is positive.

    This rule is not in the thesis. docs/papers.md derives it.
    """
    a, c = compute_bet_coefficients(is_ternary)
    return np.min((c * V + L) / a, axis=0)


def compute_lower_limit(S: FloatArray, V: FloatArray, L: float, is_ternary: bool) -> FloatArray:
    """Compute ``LCB(S, V; L)``, a lower confidence limit on ``t`` times the risk difference.

    For the true risk difference ``mu``, ``exp(a * S - c * V - lambda * t * mu)`` is a
    supermartingale, so by Ville's inequality the limit holds for all ``t`` simultaneously.

    Parameters
    ----------
    S, V : ndarray of shape (n_hypotheses,)
        The sums of ``X`` and of ``X**2``.
    L : float
        The required evidence, in nats. See `compute_required_evidence`.
    is_ternary : bool
        Whether ``X`` is always -1, 0 or 1.

    Returns
    -------
    limits : ndarray of shape (n_hypotheses,)
        The largest limit over the bet sizes.
    """
    a, c = compute_bet_coefficients(is_ternary)
    return np.max((a * S - c * V - L) / BET_SIZES, axis=0)


def compute_required_evidence(comparison_count: int, delta: float) -> float:
    """Compute ``L``, in nats, by a union bound over the bet sizes and the comparisons."""
    return log(len(BET_SIZES) * max(comparison_count, 1) / delta)


def compute_bet_coefficients(is_ternary: bool) -> tuple[FloatArray, FloatArray]:
    """Return ``a`` and ``c`` such that ``exp(a * x - c * x**2) <= 1 + lambda * x``.

    The inequality holds for ``x`` in {-1, 0, 1} if ``is_ternary``, and otherwise for ``x >= -1``.
    Both arrays have the shape of `BET_SIZES`.
    """
    if is_ternary:
        return np.arctanh(BET_SIZES), -np.log1p(-(BET_SIZES**2)) / 2
    return BET_SIZES, -np.log1p(-BET_SIZES) - BET_SIZES


def _compute_log_terms(t: int, N: int, delta: float) -> tuple[float, float]:
    """Return ``l1`` and ``l2``, with ``delta`` divided among all pairs of hypotheses and times."""
    delta_t = delta / (2 * N**2 * t * (t + 1))
    l1 = log(4 * log(t) / delta_t)
    l2 = log(2 / delta_t)
    return l1, l2


def _compute_variance_term(V_paired: FloatArray, t: int, l1: float, l2: float) -> FloatArray:
    """Compute the first term of Corollary 3.1. Algorithm 2 prints the 16 with the wrong sign."""
    return 2 * np.sqrt((V_paired + 16 * sqrt(t * l2 / 4)) * l1)
