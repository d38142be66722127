"""The schedules on which a kernel model refits its features and its acquisition model."""

from typing import NamedTuple

from skactive._solvers.kernel_ridge import MAX_BASIS_SIZE

# The acquisition model is refitted when the labels have grown by 1 / REFIT_DIVISOR. Heuristic.
REFIT_DIVISOR = 10

# The divisor for a nonlinear model of a stream once its basis is full. A refit then takes as long
# as a hundred chunks.
_EXPENSIVE_REFIT_DIVISOR = 4


class RefitSchedule(NamedTuple):
    """The refit parameters for one type of data source.

    Attributes
    ----------
    feature_growth_factor : float
        The features are refitted when the number of unlabeled rows has grown by this factor.
    full_sample_growth_factor : float
        The same factor, once the sample of unlabeled rows has reached its capacity.
    min_refit_interval : int
        The minimum number of labels between refits of the acquisition model.
    is_stream : bool
        Whether the rows arrive in chunks, and may therefore drift.
    """

    feature_growth_factor: float
    full_sample_growth_factor: float
    min_refit_interval: int
    is_stream: bool

    def compute_refit_interval(self, label_count: int, is_linear: bool) -> int:
        """Return the number of new labels after which a fit to ``label_count`` labels is stale."""
        is_expensive = self.is_stream and not is_linear and label_count > MAX_BASIS_SIZE
        divisor = _EXPENSIVE_REFIT_DIVISOR if is_expensive else REFIT_DIVISOR
        return max(label_count // divisor, self.min_refit_interval)


# Between refits on a pool, the candidate set is conditioned on each new label. A stream has a new
# candidate set for each chunk, so it needs a shorter interval. The values are heuristic.
POOL_SCHEDULE = RefitSchedule(
    feature_growth_factor=1.25,
    full_sample_growth_factor=1.25,
    min_refit_interval=5,
    is_stream=False,
)
STREAM_SCHEDULE = RefitSchedule(
    feature_growth_factor=2,
    full_sample_growth_factor=4,
    min_refit_interval=1,
    is_stream=True,
)
