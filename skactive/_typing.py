"""Type aliases and protocols that all layers share."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

FloatArray: TypeAlias = NDArray[np.floating[Any]]
IntArray: TypeAlias = NDArray[np.integer[Any]]
BoolArray: TypeAlias = NDArray[np.bool_]
HashArray: TypeAlias = NDArray[np.uint64]

SparseMatrix: TypeAlias = sparse.csr_matrix | sparse.csr_array
Matrix: TypeAlias = FloatArray | SparseMatrix

# A class label. An abstention is None, so an answer has the type ``Label | None``.
Label: TypeAlias = str | int | float | bool


class TableLike(Protocol):
    """A container of rows.

    Arrays, sparse matrices, data frames and series, Hugging Face datasets, Dask collections and
    lists all qualify. They share no other method, so use `skactive._data.containers` to count,
    select and concatenate their rows.
    """

    def __getitem__(self, key: Any, /) -> Any: ...


# Converts the rows that the user passes to the rows that a model takes.
Preprocessor: TypeAlias = Callable[[TableLike], TableLike]
