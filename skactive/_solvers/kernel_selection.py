"""Selection among kernels by marginal likelihood, and the schedule on which they are tuned."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skactive._data.containers import get_spaced_indices
from skactive._features.kernel import Kernel, KernelPrior
from skactive._features.view_set import ViewSet
from skactive._typing import FloatArray

# With fewer labels, the kernels are compared but not tuned. Heuristic.
_MIN_LABELS_TO_TUNE = 20

# Size of the subsample for tuning, whose cost is cubic in that size. Heuristic.
_LABELS_PER_HYPERPARAMETER = 60

# The kernels are tuned again when the number of labels has grown by this factor. Heuristic.
_GROWTH_FACTOR = 1.4

# Once the labels number _LATE_SUBSAMPLE_MULTIPLE times the subsample size, tuning again only draws
# another subsample, so the larger growth factor applies. Heuristic.
_LATE_SUBSAMPLE_MULTIPLE = 2
_LATE_GROWTH_FACTOR = 3


@dataclass(frozen=True)
class KernelSelection:
    """One kernel for each prior, and the choice among them.

    Attributes
    ----------
    kernels : tuple of Kernel
    best_index : int
        The index of the kernel with the highest posterior probability.
    tuned_label_count : int
        The number of labels when the kernels were last tuned.
    """

    kernels: tuple[Kernel, ...] = ()
    best_index: int = 0
    tuned_label_count: int = 0

    @classmethod
    def from_priors(cls, priors: Sequence[KernelPrior]) -> Self:
        """Create a selection of untuned kernels."""
        return cls().with_priors(priors)

    @property
    def kernel(self) -> Kernel:
        """The selected kernel."""
        return self.kernels[self.best_index]

    def with_priors(self, priors: Sequence[KernelPrior]) -> Self:
        """Return an untuned selection for the ``priors`` of new views.

        A kernel starts from the current hyperparameters if it has the same structure.
        """
        kernels = tuple(
            Kernel(prior, self._get_initial_hyperparameters(index, prior))
            for index, prior in enumerate(priors)
        )
        best_index = int(np.argmax([prior.log_odds for prior in priors]))
        return type(self)(kernels, best_index)

    def tune(
        self, rows: ViewSet, targets: FloatArray, weights: FloatArray, degrees_of_freedom: int
    ) -> Self:
        """Return the selection for a training set, or ``self`` if the set has not grown enough.

        ``targets`` has shape (n_samples, n_outputs) and spans ``degrees_of_freedom`` dimensions.
        ``weights`` has shape (n_samples,).
        """
        n_samples = len(targets)
        if not self._is_tuning_due(n_samples):
            return self

        subset = get_spaced_indices(n_samples, self._subsample_size)
        arguments = (rows.select(subset), targets[subset], weights[subset], degrees_of_freedom)

        if n_samples >= _MIN_LABELS_TO_TUNE and np.ptp(targets, axis=0).any():
            results = [kernel.optimize_hyperparameters(*arguments) for kernel in self.kernels]
            kernels, negative_log_posteriors = zip(*results, strict=True)
            return type(self)(kernels, int(np.argmin(negative_log_posteriors)), n_samples)

        if len(self.kernels) == 1:
            return self
        objective_values = [
            kernel.compute_negative_log_posterior(*arguments)[0] for kernel in self.kernels
        ]
        return replace(self, best_index=int(np.argmin(objective_values)))

    @property
    def _subsample_size(self) -> int:
        # A kernel has one weight per component, and a noise variance.
        hyperparameter_count = max(len(kernel.components) + 1 for kernel in self.kernels)
        return _LABELS_PER_HYPERPARAMETER * hyperparameter_count

    def _is_tuning_due(self, n_samples: int) -> bool:
        is_late = self.tuned_label_count >= _LATE_SUBSAMPLE_MULTIPLE * self._subsample_size
        growth_factor = _LATE_GROWTH_FACTOR if is_late else _GROWTH_FACTOR
        return n_samples > 0 and n_samples >= growth_factor * self.tuned_label_count

    def _get_initial_hyperparameters(self, index: int, prior: KernelPrior) -> FloatArray:
        if index < len(self.kernels):
            kernel = self.kernels[index]
            if kernel.components == prior.components and len(kernel.theta) == len(prior.theta):
                return kernel.theta
        return prior.theta
