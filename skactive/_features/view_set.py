"""Containers for the views of some rows. A view is one feature matrix that describes them."""

from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum, auto

from skactive._data.containers import concatenate_rows, count_rows, iter_batches
from skactive._typing import IntArray, Matrix, TableLike


class ViewName(StrEnum):
    """The views that a kernel can use."""

    # The standardized columns, or their principal components if the input is dense and very wide.
    COLUMNS = auto()
    # The quantile ranks of a table's columns. For wide input, the normalized principal components.
    RANKS = auto()
    # The columns, whitened with respect to the differences between nearest neighbors.
    WHITENED = auto()
    # The spectral embedding of the nearest-neighbor graph.
    GRAPH = auto()
    # The responsibilities of several Gaussian mixtures.
    MIXTURES = auto()
    # The diffusion map, for sparse input only.
    DIFFUSION = auto()

    # The views of the text columns, where the names above denote those of the other columns.
    TEXT_COLUMNS = auto()
    TEXT_RANKS = auto()
    TEXT_WHITENED = auto()
    TEXT_GRAPH = auto()
    TEXT_MIXTURES = auto()
    TEXT_DIFFUSION = auto()

    # Hashed indicators of the categories that are too rare for a column of their own.
    RARE_CATEGORIES = auto()


TEXT_VIEW_NAMES = {
    ViewName.COLUMNS: ViewName.TEXT_COLUMNS,
    ViewName.RANKS: ViewName.TEXT_RANKS,
    ViewName.WHITENED: ViewName.TEXT_WHITENED,
    ViewName.GRAPH: ViewName.TEXT_GRAPH,
    ViewName.MIXTURES: ViewName.TEXT_MIXTURES,
    ViewName.DIFFUSION: ViewName.TEXT_DIFFUSION,
}


class ViewSet:
    """Several views of the same rows, indexed by `ViewName`.

    Parameters
    ----------
    matrices : mapping of ViewName to matrix of shape (n_samples, n_view_features)
        The views.
    raw : table-like of length n_samples, default=None
        The preprocessed rows from which the views were computed, if they are to be kept.
    """

    def __init__(self, matrices: Mapping[ViewName, Matrix], raw: TableLike | None = None) -> None:
        self.matrices = matrices
        self._raw = raw

    def __getitem__(self, name: ViewName) -> Matrix:
        return self.matrices[name]

    @property
    def has_raw(self) -> bool:
        """Whether the preprocessed rows were kept."""
        return self._raw is not None

    @property
    def raw(self) -> TableLike:
        """The preprocessed rows from which the views were computed."""
        if self._raw is None:
            raise AttributeError("This ViewSet was created with raw=None.")
        return self._raw

    @property
    def row_count(self) -> int:
        """The number of rows."""
        if self._raw is not None:
            return count_rows(self._raw)
        return count_rows(next(iter(self.matrices.values())))

    def select(self, indices: IntArray | slice) -> "ViewSet":
        """Return the views of the rows at ``indices``."""
        matrices = {name: matrix[indices] for name, matrix in self.matrices.items()}
        raw = None if self._raw is None else self._raw[indices]
        return ViewSet(matrices, raw)


class LazyViewSet(ViewSet):
    """A view set that computes views on each access, for rows whose views would not fit in memory.

    Parameters
    ----------
    transform : callable
        Computes the views of preprocessed rows.
    raw : table-like of length n_samples
        The preprocessed rows.
    """

    def __init__(self, transform: Callable[[TableLike], ViewSet], raw: TableLike) -> None:
        super().__init__({}, raw)
        self._transform = transform

    def __getitem__(self, name: ViewName) -> Matrix:
        return concatenate_rows([self._transform(batch)[name] for batch in iter_batches(self.raw)])

    def select(self, indices: IntArray | slice) -> ViewSet:
        """Compute the views of the rows at ``indices``."""
        return self._transform(self.raw[indices])


def concatenate_view_sets(parts: Sequence[ViewSet]) -> ViewSet:
    """Concatenate the rows of ``parts``, in the views that the first part has."""
    first = parts[0]
    matrices = {name: concatenate_rows([part[name] for part in parts]) for name in first.matrices}
    raw = concatenate_rows([part.raw for part in parts]) if first.has_raw else None
    return ViewSet(matrices, raw)
