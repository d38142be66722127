"""The four losses of Shayestehmanesh (2020, chapter 4), each scaled to [0, 1].

Each takes an array of margins ``m = y * f(x)``, where the label ``y`` is -1 or 1, and returns an
array of the same shape. The prediction ``f(x)`` is clipped to [-1, 1], which bounds the loss.
`LOSSES` maps each value of the estimators' ``loss`` parameter to its function.
"""

from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

from skactive._typing import FloatArray

LossName: TypeAlias = Literal["zero_one", "hinge", "logistic", "squared"]
LossFunction: TypeAlias = Callable[[FloatArray], FloatArray]


def zero_one(margin: FloatArray) -> FloatArray:
    """Compute the zero-one loss: 1 if ``m <= 0``, and 0 otherwise."""
    return (margin <= 0).astype(float)


def hinge(margin: FloatArray) -> FloatArray:
    """Compute the hinge loss ``(1 - m) / 2``."""
    m = np.clip(margin, -1, 1)
    return (1 - m) / 2


def squared(margin: FloatArray) -> FloatArray:
    """Compute the squared loss ``(1 - m)**2 / 4``."""
    m = np.clip(margin, -1, 1)
    return (1 - m) ** 2 / 4


def logistic(margin: FloatArray) -> FloatArray:
    """Compute the logistic loss ``ln(1 + exp(-m)) - ln(1 + exp(-1))``."""
    m = np.clip(margin, -1, 1)
    return np.log1p(np.exp(-m)) - np.log1p(np.exp(-1))


LOSSES: dict[LossName, LossFunction] = {
    "zero_one": zero_one,
    "hinge": hinge,
    "logistic": logistic,
    "squared": squared,
}
