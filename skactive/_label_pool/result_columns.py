"""Assembly of the per-row results of `label_pool`."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skactive._label_pool.item_labels import MODEL, ORACLE
from skactive._typing import FloatArray, IntArray


class ResultColumns(NamedTuple):
    """The arrays of a `LabeledPool`, each a NumPy or Dask array with one entry per row."""

    labels: Any
    source: Any
    confidence: Any


def build_result_columns(
    classes: NDArray[Any], label_codes: IntArray, predicted_codes: IntArray, confidence: FloatArray
) -> ResultColumns:
    """Combine the labeler's labels with predictions for unlabeled rows and abstentions.

    The codes index ``classes``. If a code of `NO_PREDICTION` is used, its last entry must be None.
    """
    is_labeled = label_codes >= 0
    return ResultColumns(
        labels=classes[np.where(is_labeled, label_codes, predicted_codes)],
        source=np.where(is_labeled, ORACLE, MODEL),
        confidence=np.where(is_labeled, 1.0, confidence),
    )
