"""Application of a fitted model to the rows that a user passes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from skactive._data.containers import count_rows, iter_batches
from skactive._models.predictor import Predictor
from skactive._preprocessing.base import InputAdapter
from skactive._typing import TableLike

# Preprocessed rows can take far more memory than the input, so they are built in batches of at
# most this many rows. Heuristic.
_BATCH_ROW_COUNT = 65_536

# Computes labels, scores or probabilities from a model and preprocessed rows.
OutputFunction: TypeAlias = Callable[[Predictor, TableLike], NDArray[Any]]


@dataclass(frozen=True)
class BatchPredictor:
    """A function from raw rows to one output of a model.

    It holds no other part of the estimator, so it is cheap to send to a Dask worker.
    """

    input_adapter: InputAdapter
    model: Predictor
    compute_output: OutputFunction

    def __call__(self, X: TableLike) -> NDArray[Any]:
        """Validate ``X``, and return an array with one entry per row."""
        X = self.input_adapter.validate(X)
        if count_rows(X) <= _BATCH_ROW_COUNT:
            return self._predict_batch(X)

        batches = iter_batches(X, _BATCH_ROW_COUNT)
        return np.concatenate([self._predict_batch(batch) for batch in batches])

    def _predict_batch(self, batch: TableLike) -> NDArray[Any]:
        return self.compute_output(self.model, self.input_adapter.transform(batch))
