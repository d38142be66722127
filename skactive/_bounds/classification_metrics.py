"""Estimates and confidence intervals of the error rate, precision, recall and class frequencies."""

from math import nan
from typing import NamedTuple

import numpy as np

from skactive._bounds.binomial import compute_lower_limit, compute_upper_limit
from skactive._bounds.report import Estimate, Report
from skactive._typing import FloatArray, Label

# The model's own probabilities are about as accurate as this many random labels. Heuristic.
_PRIOR_LABEL_COUNT = 100


class AuditSample(NamedTuple):
    """The labels and predictions of a random sample of rows.

    ``unknown_count`` further rows of the sample have no label, or were used for training.
    """

    labels: list[Label]
    predictions: list[Label]
    unknown_count: int


class ConfusionEstimator:
    """Metrics of a classifier, from its expected confusion matrix and an audit.

    A point estimate is the posterior mean under a Dirichlet prior centered on the expected
    confusion matrix, so the audit dominates as it grows. An interval is the exact binomial interval
    of the audit alone.

    Parameters
    ----------
    classes : list of labels
        The classes of the model. Any others in ``sample`` are appended.
    expected_confusion : ndarray of shape (n_classes, n_classes)
        The fraction of rows of each true and predicted class, by the model's own probabilities.
    sample : AuditSample
        The audited rows.
    delta : float
        The failure probability of each interval, half of it on either side.
    """

    def __init__(
        self,
        classes: list[Label],
        expected_confusion: FloatArray,
        sample: AuditSample,
        delta: float,
    ) -> None:
        self._sample = sample
        self._delta = delta
        self._classes = list(dict.fromkeys([*classes, *sample.labels]))

        # Both matrices are indexed by [true class, predicted class].
        self._counts = _count_confusions(self._classes, sample)
        prior = np.pad(expected_confusion, (0, len(self._classes) - len(expected_confusion)))
        posterior_counts = self._counts + _PRIOR_LABEL_COUNT * prior
        self._fractions = posterior_counts / posterior_counts.sum()

    def estimate_error(self) -> Estimate:
        """Return the fraction of rows that are predicted incorrectly."""
        row_count = self._counts.sum()
        error_count = row_count - self._counts.trace()
        return self._build_estimate(1 - self._fractions.trace(), error_count, row_count)

    def build_report(self, nominal_delta: float) -> Report:
        """Return all metrics. ``nominal_delta`` is the estimator's ``delta``, to display."""
        counts = self._counts
        fractions = self._fractions
        class_counts = counts.sum(axis=1)
        class_fractions = fractions.sum(axis=1)

        precision = {}
        recall = {}
        share = {}
        for label in sorted(self._classes):
            index = self._classes.index(label)
            precision[label] = self._estimate_proportion(
                fractions[:, index], counts[:, index], index
            )
            recall[label] = self._estimate_proportion(fractions[index], counts[index], index)
            share[label] = self._estimate_proportion(class_fractions, class_counts, index)

        return Report(
            error=self.estimate_error(),
            precision=precision,
            recall=recall,
            share=share,
            n_audited=len(self._sample.labels),
            n_unknown=self._sample.unknown_count,
            delta=nominal_delta,
        )

    def _estimate_proportion(
        self, fractions: FloatArray, counts: FloatArray, class_index: int
    ) -> Estimate:
        """Return the proportion of one class in a vector of shape (n_classes,)."""
        total_fraction = fractions.sum()
        value = fractions[class_index] / total_fraction if total_fraction else nan
        return self._build_estimate(value, counts[class_index], counts.sum())

    def _build_estimate(self, value: float, event_count: float, trial_count: float) -> Estimate:
        """Return ``value``, clipped to the interval of ``event_count / trial_count``."""
        # An unknown row counts as an event or not, whichever widens the interval.
        unknown_count = self._sample.unknown_count
        total_count = trial_count + unknown_count
        low = compute_lower_limit(event_count, total_count, self._delta / 2)
        high = compute_upper_limit(event_count + unknown_count, total_count, self._delta / 2)
        return Estimate(float(np.clip(value, low, high)), low, high)


def _count_confusions(classes: list[Label], sample: AuditSample) -> FloatArray:
    """Return the confusion matrix of ``sample``, of shape (n_classes, n_classes)."""
    index_by_label = {label: index for index, label in enumerate(classes)}
    true_indices = np.array([index_by_label[label] for label in sample.labels], dtype=int)
    predicted_indices = np.array([index_by_label[label] for label in sample.predictions], dtype=int)

    counts = np.zeros((len(classes), len(classes)))
    np.add.at(counts, (true_indices, predicted_indices), 1)
    return counts
