"""The public result types of ``report()``."""

from dataclasses import dataclass, field
from math import ceil, floor, isnan, nan
from typing import NamedTuple

from skactive._bounds.binomial import compute_upper_limit
from skactive._typing import Label
from skactive._utils.text import escape_control_characters, format_table

# A class is reported as missed if its miss rate is at least this. Heuristic.
_MIN_MISS_RATE = 0.3
# Its miss rate must also be at least this multiple of the overall error rate. Heuristic.
_MIN_MISS_TO_ERROR_RATIO = 3
# The number of rows in the printed ranking of a finite class.
_MAX_PRINTED_CANDIDATES = 10
# Keeps a floating-point error from moving a printed limit by a whole digit.
_ROUNDING_TOLERANCE = 1e-9


class Estimate(NamedTuple):
    """A point estimate with a confidence interval.

    The interval contains the true value with probability at least `1 - delta`. That holds for each
    interval separately, not for all intervals of a report at once.

    Attributes
    ----------
    value : float
        The point estimate, which has no guarantee. It is NaN if nothing is known.
    low : float
        The lower confidence limit.
    high : float
        The upper confidence limit.
    """

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        value = "?" if isnan(self.value) else f"{self.value:.1%}"
        return f"{value} ({_round_percent_down(self.low)} to {_round_percent_up(self.high)})"


UNKNOWN_ESTIMATE = Estimate(nan, 0.0, 1.0)


class Candidate(NamedTuple):
    """A hypothesis of a finite class, compared with the best one.

    Attributes
    ----------
    index : int
        The index of the hypothesis in the estimator's `hypotheses`.
    distance : Estimate
        The risk of this hypothesis minus that of the hypothesis with the lowest empirical risk. For
        an eliminated hypothesis, it is estimated from the rows up to the elimination.
    survives : bool
        Whether the hypothesis is still in the version space.
    """

    # The public name hides the method tuple.index.
    index: int  # type: ignore[assignment]
    distance: Estimate
    survives: bool


@dataclass(frozen=True, repr=False)
class Report:
    """The estimated quality of a model, as `report()` returns it. It prints as a table.

    For a finite class, only `candidates` is informative, and all other estimates are NaN.

    Attributes
    ----------
    error : Estimate
        The fraction of rows that the model predicts incorrectly.
    precision : dict of label to Estimate
        For each class, the fraction of the rows predicted as that class that belong to it.
    recall : dict of label to Estimate
        For each class, the fraction of its rows that are predicted as that class.
    share : dict of label to Estimate
        For each class, the fraction of all rows that belong to it.
    n_audited : int
        The number of labeled random rows from which the intervals are computed.
    n_unknown : int
        The number of further random rows that have no usable label. Each counts as correct or as
        incorrect, whichever widens an interval.
    delta : float
        The probability with which each interval may fail to contain the true value.
    candidates : list of Candidate
        The hypotheses of a finite class, best first. It is empty for any other class.
    """

    error: Estimate
    precision: dict[Label, Estimate]
    recall: dict[Label, Estimate]
    share: dict[Label, Estimate]
    n_audited: int
    n_unknown: int
    delta: float
    candidates: list[Candidate] = field(default_factory=list)

    @property
    def missed(self) -> list[Label]:
        """The classes that the model misses far more often than its error rate suggests.

        A class is listed if one minus its estimated recall is at least 0.3, and at least three
        times the estimated error rate.
        """
        threshold = max(_MIN_MISS_RATE, _MIN_MISS_TO_ERROR_RATIO * self.error.value)
        return [label for label, recall in self.recall.items() if 1 - recall.value >= threshold]

    def __repr__(self) -> str:
        if self.candidates:
            lines = self._format_candidates()
        else:
            lines = self._format_class_metrics() + self._format_audit_notes()
        return "\n".join(map(escape_control_characters, lines))

    def _format_class_metrics(self) -> list[str]:
        header = ("class", "share", "precision", "recall")
        rows = [
            (label, self.share[label], self.precision[label], self.recall[label])
            for label in self.share
        ]
        lines = [f"error {self.error}", "", *format_table(header, rows), ""]
        for label in self.missed:
            miss_rate = 1 - self.recall[label].value
            lines.append(
                f"About {miss_rate:.0%} of {label} is missed, far more than the error rate."
            )
        return lines

    def _format_audit_notes(self) -> list[str]:
        if not self.n_audited:
            return ["No random row is labeled, so estimates use only the predicted probabilities."]

        lines = [
            f"Each interval holds with {1 - self.delta:.0%} confidence, "
            f"and is computed from {self.n_audited} random rows."
        ]
        if self.n_unknown:
            lines.append(f"{self.n_unknown} more have no usable label, which widens the intervals.")

        # All rows without a usable label might belong to an unseen class.
        sample_size = self.n_audited + self.n_unknown
        max_fraction = compute_upper_limit(self.n_unknown, sample_size, self.delta)
        lines.append(
            "A class that occurs in no label may have up to "
            f"{_round_percent_up(max_fraction)}% of the rows."
        )
        return lines

    def _format_candidates(self) -> list[str]:
        header = ("candidate", "risk minus the best", "survives")
        rows = [
            (candidate.index, candidate.distance, "yes" if candidate.survives else "no")
            for candidate in self.candidates[:_MAX_PRINTED_CANDIDATES]
        ]
        return [
            *format_table(header, rows),
            "",
            f"The best {len(rows)} of {len(self.candidates)}. "
            f"Intervals have {1 - self.delta:.0%} confidence.",
            "Only rows on which candidates disagree were labeled, so error rates are unknown.",
        ]


def _round_percent_down(fraction: float) -> float:
    """Convert a lower limit to a percentage with one decimal, without narrowing the interval."""
    return floor(1000 * fraction + _ROUNDING_TOLERANCE) / 10


def _round_percent_up(fraction: float) -> float:
    """Convert an upper limit to a percentage with one decimal, without narrowing the interval."""
    return ceil(1000 * fraction - _ROUNDING_TOLERANCE) / 10
