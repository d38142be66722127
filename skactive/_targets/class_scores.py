"""Functions of class indices and of matrices with one column per class."""

import numpy as np

from skactive._typing import FloatArray, IntArray


def encode_one_hot(codes: IntArray, n_classes: int) -> FloatArray:
    """Return centered one-hot targets of shape (n_samples, n_classes).

    They have unit variance per degree of freedom, so one prior suits any number of classes.
    """
    is_class = codes[:, None] == np.arange(n_classes)
    return (is_class - 1 / n_classes) * np.sqrt(n_classes)


def compute_margins(scores: FloatArray) -> FloatArray:
    """Return the largest minus the second largest score of each row, of shape (n_samples,)."""
    if scores.shape[1] == 2:
        return np.abs(scores[:, 1] - scores[:, 0])
    partitioned = np.partition(scores, -2, axis=1)
    return partitioned[:, -1] - partitioned[:, -2]


def compute_expected_confusion(probabilities: FloatArray, predicted_codes: IntArray) -> FloatArray:
    """Return the confusion matrix that is expected if ``probabilities`` are correct.

    Entry ``[i, j]`` is the fraction of the rows with true class ``i`` and predicted class ``j``.
    """
    n_classes = probabilities.shape[1]
    fractions = np.zeros((n_classes, n_classes))
    np.add.at(fractions, predicted_codes, probabilities / len(predicted_codes))
    return fractions.T
