"""The expected label cost of an acceptance test, and the parameters that minimize it.

Inaccurate error rates raise the cost, but cannot affect the guarantee.
"""

from math import ceil, inf, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, ndtri

from skactive._label_pool.acceptance_test import (
    AcceptanceTest,
    compute_item_sampling_rates,
    compute_sampling_rate,
    exceeds_abstention_limit,
)
from skactive._label_pool.item_labels import ItemLabels
from skactive._label_pool.objectives import LabelingObjective
from skactive._typing import BoolArray, FloatArray, IntArray

# The constants of this module are heuristics.

# The candidate acceptance numbers, from 0 to 2,999.
_ACCEPTANCE_NUMBERS = np.unique(np.geomspace(1, 3000, 24).astype(int)) - 1

# The fraction of the remaining delta that a test spends.
_DELTA_FRACTION = 0.75
# The same for a test that is too costly to repeat, because even the acceptance number 0 needs a
# sampling rate above _MAX_REPEATABLE_RATE.
_FINAL_DELTA_FRACTION = 0.97
_MAX_REPEATABLE_RATE = 0.2

# A new test discards the accepted predictions and may stop early again, so labeling the open items
# must cost this many times as much before one is started.
_RESTART_COST_FACTOR = 1.25

# The fraction of the allowed violations that is reserved for abstentions even if none was seen.
_BASE_ABSTENTION_FRACTION = 0.02
# The margin on the expected number of abstentions, in Poisson standard deviations.
_ABSTENTION_MARGIN = 2

# The number of bins of equal weight, and of equal error mass, that summarize a profile.
_BIN_COUNT = 100

# Costs are averaged over equally likely scenarios. Each has a quantile of the stopping time and a
# log-normal ratio of true to predicted errors. A lattice permutation decorrelates the two.
_SCENARIO_COUNT = 24
_LOG_ERROR_RATIO_STD = 0.25
_SCENARIO_QUANTILES = (np.arange(_SCENARIO_COUNT) + 0.5) / _SCENARIO_COUNT
_LATTICE_PERMUTATION = (7 * np.arange(_SCENARIO_COUNT) + 3) % _SCENARIO_COUNT
_ERROR_RATIOS = np.exp(_LOG_ERROR_RATIO_STD * ndtri(_SCENARIO_QUANTILES[_LATTICE_PERMUTATION]))


class ErrorProfile(NamedTuple):
    """A weighted sample of the items that a test would cover, most confident first.

    Attributes
    ----------
    items : ndarray of shape (n_items,)
        The items in the sample.
    error_rates : ndarray of shape (n_items,)
        The calibrated probability that each prediction is a violation.
    duplicate_counts : ndarray of shape (n_items,)
        The number of rows that are sampled together with each item.
    weights : ndarray of shape (n_items,)
        The number of items of the pool that each item represents.
    loaded_weights : ndarray of shape (n_items,)
        The part of each weight that is loaded, and thus available for training.
    """

    items: IntArray
    error_rates: FloatArray
    duplicate_counts: IntArray
    weights: FloatArray
    loaded_weights: FloatArray

    def estimate_found_violations(self, label_count: int) -> float:
        """Return the expected violations among the ``label_count`` least confident items."""
        violation_counts = self.error_rates * self.duplicate_counts
        return float(self._compute_labeled_weights(label_count) @ violation_counts)

    def simulate_training(self, label_count: int, error_factor: float) -> "ErrorProfile":
        """Remove the ``label_count`` least confident items, and scale the other error rates."""
        labeled_weights = self._compute_labeled_weights(label_count)
        profile = self._replace(
            error_rates=error_factor * self.error_rates,
            weights=self.weights - labeled_weights,
            loaded_weights=self.loaded_weights - labeled_weights,
        )
        return profile.select_entries(profile.weights > 0)

    def simulate_weak_labels(self, indices: IntArray, error_factor: float) -> "ErrorProfile":
        """Scale the error rates at ``indices``, and restore the order."""
        error_rates = self.error_rates.copy()
        error_rates[indices] *= error_factor
        order = np.argsort(error_rates * self.duplicate_counts)
        return self._replace(error_rates=error_rates).select_entries(order)

    def select_entries(self, indices: IntArray | BoolArray) -> "ErrorProfile":
        """Return the profile of a subset or a permutation of the entries."""
        return ErrorProfile(
            self.items[indices],
            self.error_rates[indices],
            self.duplicate_counts[indices],
            self.weights[indices],
            self.loaded_weights[indices],
        )

    def _compute_labeled_weights(self, label_count: int) -> FloatArray:
        """Distribute ``label_count`` labels over the loaded weights, starting from the end."""
        later_weights = self.loaded_weights[::-1].cumsum()[::-1] - self.loaded_weights
        return np.clip(label_count - later_weights, 0, self.loaded_weights)


class SamplingPlan(NamedTuple):
    """The parameters of a test, and the expected number of labels until the job is finished."""

    label_count: float
    acceptance_number: int
    delta: float


def plan_new_test(
    profile: ErrorProfile, max_violations: float, remaining_delta: float, is_first: bool
) -> SamplingPlan:
    """Return the cheapest plan that spends a fraction of ``remaining_delta``.

    Only the plan of the first test anticipates a restart.
    """
    min_sampling_rate = compute_sampling_rate(max_violations, 0, remaining_delta)
    is_final = min_sampling_rate > _MAX_REPEATABLE_RATE
    delta = remaining_delta * (_FINAL_DELTA_FRACTION if is_final else _DELTA_FRACTION)

    restart_cost = inf
    if is_first:
        restart_cost = _estimate_restart_cost(profile, max_violations, remaining_delta - delta, 0)

    sampling_rates = compute_sampling_rate(max_violations, _ACCEPTANCE_NUMBERS, delta)
    costs = _estimate_costs(profile, _ACCEPTANCE_NUMBERS, sampling_rates, restart_cost)
    return SamplingPlan(float(costs.min()), int(_ACCEPTANCE_NUMBERS[costs.argmin()]), delta)


def plan_running_test(
    profile: ErrorProfile, test: AcceptanceTest, violation_count: int, allowed_violations: float
) -> SamplingPlan:
    """Return the plan that continues ``test``, which has sampled ``violation_count`` violations."""
    parameters = test.parameters
    restart_cost = _estimate_restart_cost(
        profile,
        allowed_violations - parameters.abstention_allowance,
        parameters.remaining_delta,
        accepted_count=len(test.items),
    )
    acceptance_numbers = np.array([parameters.acceptance_number - violation_count])
    sampling_rates = np.array([parameters.compute_sampling_rate(allowed_violations)])
    costs = _estimate_costs(profile, acceptance_numbers, sampling_rates, restart_cost)
    return SamplingPlan(costs.item(), parameters.acceptance_number, parameters.delta)


def is_restart_cheaper(open_count: float, plan: SamplingPlan) -> bool:
    """Return whether a new test is clearly cheaper than labeling ``open_count`` items."""
    return open_count > _RESTART_COST_FACTOR * plan.label_count


def choose_abstention_allowance(
    labels: ItemLabels, objective: LabelingObjective, future_label_count: float
) -> int:
    """Return a likely upper limit on the abstentions after ``future_label_count`` more labels."""
    if exceeds_abstention_limit(labels, objective):
        return 0

    abstained_count = labels.count_abstained_rows()
    expected_count = future_label_count * abstained_count / max(labels.count_labeled_items(), 1)
    future_count = ceil(expected_count + _ABSTENTION_MARGIN * sqrt(expected_count))

    allowed_violations = objective.count_allowed_violations(labels)
    base_count = int(_BASE_ABSTENTION_FRACTION * allowed_violations)
    return min(abstained_count + future_count + base_count, allowed_violations)


def _estimate_restart_cost(
    profile: ErrorProfile, max_violations: float, remaining_delta: float, accepted_count: int
) -> float:
    """Return the cost of a further test, which also samples ``accepted_count`` items again."""
    delta = remaining_delta * _DELTA_FRACTION
    sampling_rates = compute_sampling_rate(max_violations, _ACCEPTANCE_NUMBERS, delta)
    costs = _estimate_costs(profile, _ACCEPTANCE_NUMBERS, sampling_rates, restart_cost=inf)
    return float(np.min(costs + accepted_count * sampling_rates))


def _estimate_costs(
    profile: ErrorProfile,
    acceptance_numbers: IntArray,
    sampling_rates: FloatArray,
    restart_cost: float,
) -> FloatArray:
    """Return the expected number of labels of each candidate test, of shape (n_tests,)."""
    if len(profile.items) == 0:
        return np.zeros(len(acceptance_numbers))

    sample_sizes, open_counts = _simulate_tests(profile, acceptance_numbers, sampling_rates)
    is_restarted = open_counts > _RESTART_COST_FACTOR * restart_cost
    return (sample_sizes + np.where(is_restarted, restart_cost, open_counts)).mean(axis=1)


def _simulate_tests(
    profile: ErrorProfile, acceptance_numbers: IntArray, sampling_rates: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the numbers of sampled and of open items, each of shape (n_tests, n_scenarios)."""
    weights = profile.weights
    error_masses = weights * profile.error_rates
    bin_starts = np.union1d(_find_bin_starts(weights), _find_bin_starts(error_masses))
    bin_sizes = np.add.reduceat(weights, bin_starts)
    error_rates = np.add.reduceat(error_masses, bin_starts) / bin_sizes
    duplicate_counts = np.add.reduceat(weights * profile.duplicate_counts, bin_starts) / bin_sizes

    bin_samples = bin_sizes * compute_item_sampling_rates(sampling_rates[:, None], duplicate_counts)
    cumulative_sizes = _accumulate_from_zero(bin_sizes)
    cumulative_samples = _accumulate_from_zero(bin_samples)
    cumulative_violations = _accumulate_from_zero(bin_samples * error_rates)

    # Sampled violations approximate a Poisson process. Measured in expected violations, the time
    # of the (k + 1)-th therefore has a gamma distribution.
    stopping_times = gammaincinv(acceptance_numbers[:, None] + 1, _SCENARIO_QUANTILES)
    stopping_times /= _ERROR_RATIOS

    sample_sizes = np.empty_like(stopping_times)
    accepted_counts = np.empty_like(stopping_times)
    for test_index, times in enumerate(stopping_times):
        violations = cumulative_violations[test_index]
        sample_sizes[test_index] = np.interp(times, violations, cumulative_samples[test_index])
        accepted_counts[test_index] = np.interp(times, violations, cumulative_sizes)
    return sample_sizes, weights.sum() - accepted_counts


def _find_bin_starts(masses: FloatArray) -> IntArray:
    """Return the first index of each of ``_BIN_COUNT`` consecutive bins of equal mass."""
    cumulative_masses = np.cumsum(masses)
    fractions = np.linspace(0, 1, _BIN_COUNT, endpoint=False)
    return cumulative_masses.searchsorted(fractions * cumulative_masses[-1], "right")


def _accumulate_from_zero(values: FloatArray) -> FloatArray:
    """Return the cumulative sums along the last axis, with a leading zero."""
    return np.insert(values.cumsum(axis=-1), 0, 0, axis=-1)
