"""Binomial confidence limits, and the division of ``delta`` among interim analyses."""

from math import ceil, log, log1p

from scipy.special import betaincinv

# Analysis k gets the fraction m / ((k + m) * (k + m + 1)) of delta. The sum telescopes to 1 for
# any m, and a larger m saves more of delta for later analyses. Heuristic.
_SPENDING_OFFSET = 4
# The growth of the sample between interim analyses. With more frequent ones, each gets less of
# delta. With less frequent ones, the sample overshoots the size that was needed. Heuristic.
_SAMPLE_GROWTH_FACTOR = 1.4


def compute_upper_limit(event_count: float, trial_count: float, delta: float) -> float:
    """Return the exact upper ``1 - delta`` limit of a proportion (Clopper and Pearson 1934)."""
    if event_count >= trial_count:
        return 1.0
    return float(betaincinv(event_count + 1, trial_count - event_count, 1 - delta))


def compute_lower_limit(event_count: float, trial_count: float, delta: float) -> float:
    """Return the exact lower ``1 - delta`` limit of a proportion (Clopper and Pearson 1934)."""
    return 1 - compute_upper_limit(trial_count - event_count, trial_count, delta)


def compute_delta_fraction(analysis_index: int) -> float:
    """Return the fraction of ``delta`` for an interim analysis. The fractions sum to 1."""
    shifted_index = analysis_index + _SPENDING_OFFSET
    return _SPENDING_OFFSET / (shifted_index * (shifted_index + 1))


def count_labels_to_certify(tol: float, delta: float, analysis_index: int = 0) -> int:
    """Return the smallest number of audit labels that reaches ``tol`` if none is an error."""
    # With no error in n labels, the upper limit is at most tol if (1 - tol)**n <= delta.
    return ceil(log(delta * compute_delta_fraction(analysis_index)) / log1p(-tol))


class AlphaSpendingSchedule:
    """Interim analyses at sample sizes fixed in advance. Each failed one spends part of ``delta``.

    Until `start_sequential_testing` or `start_next_analysis` is called, there is a single analysis,
    which gets all of ``delta``.

    Attributes
    ----------
    has_passed : bool
        Whether the current analysis has reached its tolerance.
    """

    def __init__(self) -> None:
        self.has_passed = False
        self._is_sequential = False
        self._analysis_index = 0
        self._min_sample_size = 0

    @property
    def delta_fraction(self) -> float:
        """The fraction of ``delta`` for the current analysis."""
        return compute_delta_fraction(self._analysis_index) if self._is_sequential else 1.0

    def compute_next_sample_size(self, tol: float, delta: float) -> int:
        """Return the sample size at which the current analysis is due."""
        return max(self._min_sample_size, count_labels_to_certify(tol, delta, self._analysis_index))

    def start_sequential_testing(self) -> None:
        """Divide ``delta`` among interim analyses from now on."""
        self._is_sequential = True

    def record_result(self, sample_size: int, has_passed: bool) -> None:
        """Record the result of the current analysis, and schedule the next one if it failed."""
        self.has_passed = has_passed
        if not has_passed:
            self._analysis_index += 1
            self._min_sample_size = ceil(_SAMPLE_GROWTH_FACTOR * sample_size)

    def start_next_analysis(self, sample_size: int) -> None:
        """End the analysis that was reported at ``sample_size``, whatever its result."""
        if self._is_sequential:
            self._analysis_index += 1
        self._is_sequential = True
        self.has_passed = False
        self._min_sample_size = sample_size + 1
