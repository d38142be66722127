"""The validated parameters of `label_pool`."""

from typing import NamedTuple

from skactive._label_pool.objectives import LabelingObjective

# Heuristic: training on more labels takes much time and saves few queries.
MAX_TRAINING_LABELS = 4000
# Between MAX_TRAINING_LABELS and this multiple of it, the model is refitted only rarely.
LATE_TRAINING_FACTOR = 4


class PoolLabelingConfig(NamedTuple):
    """The parameters of one `label_pool` call.

    Attributes
    ----------
    objective : LabelingObjective
        The property of the labels to certify.
    delta : float
        The probability with which the guarantee may fail, over all tests of the job.
    batch_size : int or None
        The number of rows per call of the labeler. With None, it grows with the query log.
    max_training_count : float
        The number of labels after which no more are queried in order to improve the model.
    budget : int, float or None
        The ``budget`` argument of `label_pool`.
    """

    objective: LabelingObjective
    delta: float
    batch_size: int | None
    max_training_count: float
    budget: int | float | None
