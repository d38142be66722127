"""Greedy selection of the candidates whose labels reduce the posterior variance most."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skactive._features.kernel import compute_inverse_cholesky
from skactive._features.view_set import ViewSet
from skactive._solvers.kernel_ridge import Moments
from skactive._typing import FloatArray, IntArray
from skactive.version_space import Ellipsoid

# Each selection takes time quadratic in the number of candidates. Heuristic.
MAX_CANDIDATE_COUNT = 400
# After this many selections, the best candidates are used up. Heuristic.
_MAX_SELECTION_COUNT = MAX_CANDIDATE_COUNT // 3
# From this many labels on, every second selection is the row with the smallest margin, which
# refines the decision boundary. Heuristic.
_MIN_LABELS_FOR_MARGIN_SAMPLING = 150
# The same for a linear model. It rarely fits everywhere, and distant rows then pull it away from
# the boundary. Heuristic.
_MIN_LABELS_FOR_LINEAR_MARGIN_SAMPLING = 20
# Weighs proximity to the boundary against variance. Heuristic.
_UNCERTAINTY_EXPONENT = 1.5
# Keeps the uncertainty weights from underflowing in single precision.
_MIN_LOG_WEIGHT = -60
# Rounding errors in the covariance updates could make a variance negative.
_MIN_VARIANCE = 1e-9
# The gain of a candidate that cannot be selected. All other gains are non-negative.
_EXCLUDED_GAIN = -1


def sample_candidate_order(
    space: Ellipsoid, moments: Moments, rng: np.random.Generator
) -> IntArray:
    """Return a random permutation of the rows that favors uncertain and typical ones.

    The Gumbel-max trick samples without replacement, in proportion to the uncertainty weight
    divided by the posterior standard deviation.
    """
    log_weights = _compute_log_uncertainty_weights(space, moments.scores, moments.variance)
    log_densities = log_weights - np.log(moments.variance) / 2
    return np.argsort(-(log_densities + rng.gumbel(size=len(log_densities))))


class _PendingSelection(NamedTuple):
    """A selected candidate whose label has not been observed."""

    candidate_index: int
    kalman_gain: FloatArray


class CandidateSet:
    """Candidate rows with their joint posterior, updated after each selection and each label.

    The posterior covariance does not depend on the labels. A selection therefore reduces the
    variance of all candidates at once, so the rows of a batch are not redundant.

    Parameters
    ----------
    space : Ellipsoid
        The acquisition model.
    positions : ndarray of shape (n_candidates,)
        The positions of the candidates in the data source.
    rows : ViewSet
        The features of the candidates.
    moments : Moments
        The posterior moments of the candidates under ``space``. The scores are updated in place.
    unlearned_rows : ViewSet or None
        Rows that were selected earlier, but whose labels ``space`` was not fitted on.

    Attributes
    ----------
    scores : ndarray of shape (n_candidates, n_outputs)
        The posterior mean, given the observed labels.
    covariance : ndarray of shape (n_candidates, n_candidates)
        The posterior covariance, given all selected rows.
    """

    def __init__(
        self,
        space: Ellipsoid,
        positions: IntArray,
        rows: ViewSet,
        moments: Moments,
        unlearned_rows: ViewSet | None,
    ) -> None:
        kernel = space.ridge.kernel
        self._space = space
        self._positions = positions
        self._noise_variance = kernel.noise
        self.scores = moments.scores
        self.covariance = _compute_covariance(space, rows, moments.explained, unlearned_rows)

        # The candidates were sampled in proportion to this density, but without replacement.
        density = self._compute_uncertainty_weights(moments.variance) / np.sqrt(moments.variance)
        self._density_weights = np.maximum(density / density.mean(), 1).astype(
            self.covariance.dtype
        )

        self._is_excluded = np.zeros(len(positions), dtype=bool)
        self._pending_by_position: dict[int, _PendingSelection] = {}
        self._selection_count = 0
        min_label_count = (
            _MIN_LABELS_FOR_LINEAR_MARGIN_SAMPLING
            if kernel.is_linear
            else _MIN_LABELS_FOR_MARGIN_SAMPLING
        )
        self._uses_margin_sampling = space.ridge.n_samples >= min_label_count

    @property
    def is_depleted(self) -> bool:
        """Whether so many candidates were selected that a new set should be sampled."""
        return self._selection_count >= _MAX_SELECTION_COUNT

    def select_next(self, is_selectable: Callable[[int], bool]) -> int | None:
        """Select the best candidate that ``is_selectable``, and return its position or None."""
        variance = np.maximum(self.covariance.diagonal(), _MIN_VARIANCE)
        index = self._find_best_index(self._compute_gains(variance), is_selectable)
        if index is None:
            return None

        kalman_gain = self.covariance[index] / (variance[index] + self._noise_variance)
        self.covariance -= kalman_gain[:, None] * self.covariance[index]
        self._is_excluded[index] = True
        self._selection_count += 1

        position = int(self._positions[index])
        self._pending_by_position[position] = _PendingSelection(index, kalman_gain)
        return position

    def observe_target(self, position: int, target: FloatArray) -> None:
        """Condition the scores on a selected row's encoded ``target``, of shape (n_outputs,)."""
        index, kalman_gain = self._pending_by_position.pop(position)
        self.scores += kalman_gain[:, None] * (target - self.scores[index])

    def _compute_gains(self, variance: FloatArray) -> FloatArray:
        """Return the acquisition value of each candidate, of shape (n_candidates,)."""
        if self._uses_margin_sampling and self._selection_count % 2 == 1:
            margins = self._space.posterior.target.compute_margins(self.scores)
            return 1 / (1 + margins)

        # A label at j reduces the variance at i by covariance[i, j]**2 / (variance[j] + noise).
        squared_covariance_sums = self._density_weights @ np.square(self.covariance)
        weights = self._compute_uncertainty_weights(variance)
        return weights * squared_covariance_sums / (variance + self._noise_variance)

    def _find_best_index(
        self, gains: FloatArray, is_selectable: Callable[[int], bool]
    ) -> int | None:
        """Return the selectable candidate with the largest gain, and exclude the better ones."""
        gains[self._is_excluded] = _EXCLUDED_GAIN
        while True:
            index = int(gains.argmax())
            if gains[index] < 0:
                return None
            if is_selectable(int(self._positions[index])):
                return index
            gains[index] = _EXCLUDED_GAIN
            self._is_excluded[index] = True

    def _compute_uncertainty_weights(self, variance: FloatArray) -> FloatArray:
        """Return each candidate's weight for its proximity to the boundary, at most 1."""
        log_weights = _compute_log_uncertainty_weights(self._space, self.scores, variance)
        return np.exp(np.maximum(log_weights - log_weights.max(), _MIN_LOG_WEIGHT))


def _compute_log_uncertainty_weights(
    space: Ellipsoid, scores: FloatArray, variance: FloatArray
) -> FloatArray:
    return _UNCERTAINTY_EXPONENT * space.compute_log_uncertainty(scores, variance)


def _compute_covariance(
    space: Ellipsoid, rows: ViewSet, explained: FloatArray, unlearned_rows: ViewSet | None
) -> FloatArray:
    """Return the posterior covariance of ``rows``, as if ``unlearned_rows`` were labeled too."""
    kernel = space.ridge.kernel
    covariance = kernel(rows, rows) - explained @ explained.T
    if unlearned_rows is None:
        return covariance

    unlearned_explained = space.ridge.compute_moments(unlearned_rows).explained
    unlearned_covariance = (
        kernel(unlearned_rows, unlearned_rows)
        - unlearned_explained @ unlearned_explained.T
        + kernel.noise * np.eye(len(unlearned_explained))
    )
    cross_covariance = kernel(rows, unlearned_rows) - explained @ unlearned_explained.T
    reduction_factor = cross_covariance @ compute_inverse_cholesky(unlearned_covariance).T
    covariance -= reduction_factor @ reduction_factor.T
    return covariance
