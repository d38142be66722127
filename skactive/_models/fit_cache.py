"""Memoization of a model's latest fit."""

from collections.abc import Callable
from typing import Generic, TypeVar

_FitT = TypeVar("_FitT")


class FitCache(Generic[_FitT]):
    """A cache of one fit, under a key that identifies the inputs of the fit."""

    def __init__(self) -> None:
        self._entry: tuple[object, _FitT] | None = None

    def get_or_compute(self, key: object, compute_fit: Callable[[], _FitT]) -> _FitT:
        """Return the cached fit if it has ``key``; otherwise replace it with ``compute_fit()``."""
        if self._entry is None or self._entry[0] != key:
            self._entry = (key, compute_fit())
        return self._entry[1]

    def clear(self) -> None:
        """Discard the cached fit."""
        self._entry = None
