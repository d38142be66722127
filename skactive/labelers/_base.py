"""The type of a labeler, and the values that it may yield besides labels."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from skactive._typing import Label

# A function that takes some items, and optionally ``ids``, and returns or yields their labels.
# `Oracle` documents the accepted forms of the response.
Labeler: TypeAlias = Callable[..., object]


class Correction(NamedTuple):
    """A value that a labeler yields to replace one of its earlier answers.

    Attributes
    ----------
    steps_back : int
        The answer to replace: 1 for the most recent one, 2 for the one before it, and so on.
    label : label or None
        The new label, or None to abstain.
    """

    steps_back: int
    label: Label | None
