"""The synthetic binary classification problems of the two papers. The labels are -1 and 1."""

from typing import TypeAlias

import numpy as np

from skactive._typing import FloatArray, IntArray
from skactive.losses import LOSSES, LossName

_Seed: TypeAlias = int | np.random.Generator | None

# Rows of the sample on which `make_hypotheses` selects the best separator. Heuristic.
_PILOT_ROW_COUNT = 2000
# The thesis adds 150 perturbed separators in 3 dimensions.
_PERTURBED_COUNT_PER_FEATURE = 50
# The standard deviation of the noise that is added to one coordinate of each.
_PERTURBATION_STD = 0.2


def true_separator(n_features: int) -> FloatArray:
    """Return the separator that defines the noise-free labels of `make_ball` and `make_sphere`.

    Parameters
    ----------
    n_features : int
        The dimension ``d``.

    Returns
    -------
    separator : ndarray of shape (n_features,)
        The unit vector ``(1, ..., 1) / sqrt(d)``.
    """
    return np.full(n_features, n_features**-0.5)


def make_ball(
    n_samples: int = 5000, n_features: int = 3, *, flip: float = 0.05, random_state: _Seed = None
) -> tuple[FloatArray, IntArray]:
    """Generate uniform rows in the unit ball, with labels flipped at random.

    This is the problem of Shayestehmanesh (2020, section 4.1).

    Parameters
    ----------
    n_samples : int, default=5000
        The number of rows.
    n_features : int, default=3
        The number of columns.
    flip : float, default=0.05
        The probability that a label is flipped, in [0, 0.5].
    random_state : int, Generator or None, default=None
        Controls the rows and the label noise. Pass an int for reproducible results.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The rows.
    y : ndarray of shape (n_samples,)
        The labels, -1 or 1.

    Raises
    ------
    ValueError
        If ``flip`` is out of range.
    """
    rng = np.random.default_rng(random_state)
    directions, y = make_sphere(n_samples, n_features, flip=flip, random_state=rng)
    radii = rng.random((n_samples, 1)) ** (1 / n_features)
    return directions * radii, y


def make_sphere(
    n_samples: int = 5000,
    n_features: int = 5,
    *,
    flip: float = 0.0,
    alpha: float = 0.0,
    random_state: _Seed = None,
) -> tuple[FloatArray, IntArray]:
    """Generate uniform rows on the unit sphere, with Tsybakov noise (Wang and Singh 2016).

    A row at distance ``m`` from the true boundary is labeled correctly with probability
    ``1/2 + (1/2 - flip) * min(1, 2 * m) ** (alpha / (1 - alpha))``. The excess error of a separator
    therefore grows as its angle from `true_separator` to the power ``1 / (1 - alpha)``.

    Parameters
    ----------
    n_samples : int, default=5000
        The number of rows.
    n_features : int, default=5
        The number of columns.
    flip : float, default=0.0
        The probability that a label far from the boundary is flipped, in [0, 0.5].
    alpha : float, default=0.0
        The Tsybakov exponent, in [0, 1). With 0 the noise is uniform. A larger value gives more
        noise near the boundary.
    random_state : int, Generator or None, default=None
        Controls the rows and the label noise. Pass an int for reproducible results.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The rows.
    y : ndarray of shape (n_samples,)
        The labels, -1 or 1.

    Raises
    ------
    ValueError
        If ``flip`` or ``alpha`` is out of range.
    """
    if not (0 <= flip <= 0.5 and 0 <= alpha < 1):
        raise ValueError(
            f"flip must be in [0, 0.5] and alpha in [0, 1); got flip={flip}, alpha={alpha}."
        )

    rng = np.random.default_rng(random_state)
    X = _sample_unit_vectors(n_samples, n_features, rng)
    margins = X @ true_separator(n_features)
    true_labels = np.where(margins > 0, 1, -1)

    signal = np.minimum(1, 2 * np.abs(margins)) ** (alpha / (1 - alpha))
    is_correct = rng.random(n_samples) < 0.5 + (0.5 - flip) * signal
    return X, np.where(is_correct, true_labels, -true_labels)


def make_hypotheses(
    n_random: int = 5000,
    n_features: int = 3,
    *,
    flip: float = 0.05,
    loss: LossName = "zero_one",
    random_state: _Seed = None,
) -> FloatArray:
    """Generate the finite class of linear separators of Shayestehmanesh (2020, chapter 4).

    The class has ``n_random`` random unit vectors, followed by ``50 * n_features`` perturbations
    of the best of them. The best is selected on an independent pilot sample from `make_ball`. The
    thesis uses the training labels instead, which makes the class depend on the data and
    invalidates the guarantee.

    Parameters
    ----------
    n_random : int, default=5000
        The number of random separators. The last of them is `true_separator`.
    n_features : int, default=3
        The number of columns.
    flip : float, default=0.05
        The probability that a label of the pilot sample is flipped.
    loss : {"zero_one", "hinge", "logistic", "squared"}, default="zero_one"
        The loss by which the best separator is selected.
    random_state : int, Generator or None, default=None
        Controls the separators and the pilot sample. Pass an int for reproducible results.

    Returns
    -------
    hypotheses : ndarray of shape (n_random + 50 * n_features, n_features)
        One unit vector per row.
    """
    # A spawned generator keeps the pilot sample independent of data generated from the same seed.
    rng = np.random.default_rng(random_state).spawn(1)[0]
    separators = _sample_unit_vectors(n_random, n_features, rng)
    # At index 0, the true separator would win every tie.
    separators[-1] = true_separator(n_features)

    X, y = make_ball(_PILOT_ROW_COUNT, n_features, flip=flip, random_state=rng)
    risks = LOSSES[loss](separators @ (X.T * y)).mean(axis=1)
    best_separator = separators[risks.argmin()]

    perturbed_count = _PERTURBED_COUNT_PER_FEATURE * n_features
    perturbed = np.tile(best_separator, (perturbed_count, 1))
    coordinates = rng.integers(n_features, size=perturbed_count)
    noise = rng.normal(0, _PERTURBATION_STD, perturbed_count)
    perturbed[np.arange(perturbed_count), coordinates] += noise
    perturbed /= np.linalg.norm(perturbed, axis=1, keepdims=True)
    return np.vstack([separators, perturbed])


def _sample_unit_vectors(count: int, n_features: int, rng: np.random.Generator) -> FloatArray:
    vectors = rng.standard_normal((count, n_features))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
