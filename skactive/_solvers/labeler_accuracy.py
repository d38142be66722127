"""The accuracy of several labelers: the proactive extension of Wang and Singh (2016)."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from skactive._typing import FloatArray, IntArray

# The grid of the posterior. The last point, exactly 1, is the accuracy of a trusted labeler.
_ACCURACY_GRID = np.append(np.linspace(0.005, 0.995, 100), 1)

# A Beta(3, 1) prior, since most labelers are chosen for being accurate.
_LOG_PRIOR = 2 * np.log(_ACCURACY_GRID)

# The posterior is used once the labelers have given this many labels on average. Heuristic.
_MIN_LABELS_PER_LABELER = 10

# An update uses this many of the latest labels, which bounds its time.
_MAX_LABELS = 3000

# Floor of the accuracy above chance, so that a labeler that appears random is still queried
# occasionally and its estimate can recover. Heuristic.
_MIN_ADJUSTED_ACCURACY = 0.02

# Floor of the likelihood of one label, which bounds its influence. Heuristic.
_MIN_LIKELIHOOD = 1e-4


class LabelLikelihoods(NamedTuple):
    """A model's probability that each of its training labels is correct.

    Attributes
    ----------
    labeler_ids : ndarray of shape (n_samples,)
        The labeler of each label.
    probabilities : ndarray of shape (n_temperatures, n_samples)
        One row for each candidate calibration of the model.
    n_classes : int
    """

    labeler_ids: IntArray
    probabilities: FloatArray
    n_classes: int


class LabelerAccuracyModel:
    """A posterior over the accuracy of each labeler, with Thompson sampling from it.

    A labeler is assumed to give the true class with probability equal to its accuracy, and
    otherwise a uniformly random other class.

    Parameters
    ----------
    labeler_ids : list of int
        The ids of the labelers in the query log. A labeler index is an index into this list.
    rng : numpy.random.Generator
        The generator for Thompson sampling.
    """

    def __init__(self, labeler_ids: list[int], rng: np.random.Generator) -> None:
        self.labeler_ids = labeler_ids
        self.rng = rng
        self._posterior = np.tile(softmax(_LOG_PRIOR), (len(labeler_ids), 1))
        self._n_classes = 2
        self._selection_count = 0
        self._has_enough_labels = False

    @property
    def labeler_count(self) -> int:
        """The number of labelers."""
        return len(self.labeler_ids)

    @property
    def expected_accuracy(self) -> FloatArray:
        """The posterior mean accuracy, of shape (labeler_count,)."""
        return self._posterior @ _ACCURACY_GRID

    @property
    def information(self) -> FloatArray:
        """The expected value of a label relative to a correct one, of shape (labeler_count,)."""
        return self._posterior @ self._compute_grid_information()

    def select_labeler(self, labeler_indices: list[int], costs: list[float]) -> int:
        """Return the one of ``labeler_indices`` to query next.

        Selection is round-robin until there are enough labels for an estimate. After that, it
        maximizes the information per cost under a sample from the posterior.
        """
        candidate_count = len(labeler_indices)
        round_robin_index = self._selection_count % candidate_count
        self._selection_count += 1
        if not self._has_enough_labels:
            return labeler_indices[round_robin_index]

        # Sample by inverting the cumulative distribution function.
        cumulative_probabilities = self._posterior[labeler_indices, :-1].cumsum(axis=1)
        quantiles = self.rng.random((candidate_count, 1))
        grid_indices = np.count_nonzero(cumulative_probabilities < quantiles, axis=1)

        information_per_cost = self._compute_grid_information()[grid_indices] / costs
        tie_breakers = self.rng.random(candidate_count)
        return labeler_indices[np.lexsort((tie_breakers, information_per_cost))[-1]]

    def update(self, likelihoods: LabelLikelihoods, trusted_ids: Collection[int]) -> None:
        """Recompute the posterior. The labelers in ``trusted_ids`` get an accuracy of 1."""
        labeler_ids = likelihoods.labeler_ids[-_MAX_LABELS:]
        probabilities = likelihoods.probabilities[:, -_MAX_LABELS:, None]
        self._n_classes = max(likelihoods.n_classes, 2)

        # Shape (n_temperatures, n_samples, n_grid_points).
        if_correct = probabilities * _ACCURACY_GRID
        if_incorrect = (1 - probabilities) * (1 - _ACCURACY_GRID) / (self._n_classes - 1)
        log_likelihoods = np.log(np.maximum(if_correct + if_incorrect, _MIN_LIKELIHOOD))

        # Shape (n_temperatures, labeler_count, n_grid_points).
        is_from_labeler = labeler_ids == np.array(self.labeler_ids)[:, None]
        log_joint = is_from_labeler @ log_likelihoods + _LOG_PRIOR
        is_trusted = np.isin(self.labeler_ids, list(trusted_ids))
        log_joint[:, is_trusted, :-1] = -np.inf

        # Marginalize over the temperature.
        temperature_posterior = softmax(logsumexp(log_joint, axis=2).sum(axis=1))
        self._posterior = np.tensordot(temperature_posterior, softmax(log_joint, axis=2), 1)
        self._has_enough_labels = len(labeler_ids) >= _MIN_LABELS_PER_LABELER * self.labeler_count

    def get_weights(self) -> dict[int, float]:
        """Return the sample weight by labeler id, 1 for the best; empty without enough labels."""
        if not self._has_enough_labels:
            return {}
        information = self.information
        return dict(zip(self.labeler_ids, information / information.max(), strict=True))

    def _compute_grid_information(self) -> FloatArray:
        """Return, for each grid point, the squared fraction of answers that are not random."""
        chance_level = 1 / self._n_classes
        adjusted_accuracy = (_ACCURACY_GRID - chance_level) / (1 - chance_level)
        return np.maximum(adjusted_accuracy, _MIN_ADJUSTED_ACCURACY) ** 2
