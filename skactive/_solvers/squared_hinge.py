"""Relaxation of a least-squares fit toward the squared hinge loss, without refactorization.

The squared loss penalizes scores that are beyond their targets, which keeps a linear decision
boundary from becoming steep. The relaxation applies only to a target type that
`supports_hinge_loss`.
"""

from collections.abc import Callable

import numpy as np

from skactive._features.kernel import Kernel
from skactive._typing import FloatArray

# Steps for a nonlinear kernel on wide rows. Chosen empirically.
_NONLINEAR_STEPS = 10

# Limits for a linear kernel, on the steps and on the steps times the labels. The steps matter most
# while labels are few, and a fast stream refits often. Chosen empirically.
_MAX_LINEAR_STEPS = 30
_MAX_LINEAR_WORK = 12_000


def choose_hinge_steps(kernel: Kernel, n_samples: int) -> int:
    """Return the number of relaxation steps for a fit to ``n_samples`` labels."""
    if kernel.is_linear:
        return min(_MAX_LINEAR_WORK // max(n_samples, 1), _MAX_LINEAR_STEPS)
    # The flexible kernel of a table gains nothing from the relaxation.
    if kernel.is_tabular:
        return 0
    return _NONLINEAR_STEPS


def relax_targets(
    targets: FloatArray, fit_scores: Callable[[FloatArray], FloatArray], step_count: int
) -> FloatArray:
    """Move the targets to the fitted scores wherever those lie beyond them.

    ``fit_scores`` maps targets of shape (n_samples, n_outputs) to the least-squares scores of the
    same rows. As ``step_count`` grows, the fit to the result minimizes the squared hinge loss.
    """
    is_positive = targets > 0
    relaxed_targets = targets
    previous_scores = targets
    for step in range(step_count):
        scores = fit_scores(relaxed_targets)
        # Nesterov's momentum schedule.
        momentum = step / (step + 3)
        extrapolated = scores + momentum * (scores - previous_scores)
        relaxed_targets = np.where(
            is_positive, np.maximum(extrapolated, targets), np.minimum(extrapolated, targets)
        )
        previous_scores = scores
    return relaxed_targets
