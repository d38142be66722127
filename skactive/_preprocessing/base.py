"""The interface through which an estimator validates and converts its input."""

from abc import ABC, abstractmethod
from typing import Any

from skactive._data.columns import ColumnNames
from skactive._typing import TableLike

# The documented limits on the number of columns of X.
_MAX_DENSE_FEATURES = 50_000
_MAX_SPARSE_FEATURES = 2**24


class InputAdapter(ABC):
    """A validator and converter of the rows that the user passes as X.

    An adapter is created from the rows of the first call and never changes afterwards, so rows
    that it has transformed remain valid.

    Attributes
    ----------
    column_names : list or None
        The names of the input columns, if they have names.
    n_features : int or None
        The number of input columns, if the input has columns.
    encoder : transformer or None
        The fitted clone of the user's encoder, if there is one.
    """

    column_names: ColumnNames = None
    n_features: int | None = None
    encoder: Any = None

    @abstractmethod
    def validate(self, X: TableLike) -> TableLike:
        """Check ``X`` against the first call, reading as few cells as possible.

        Parameters
        ----------
        X : table-like of length n_samples
            The rows as the user passed them.

        Returns
        -------
        rows : table-like of length n_samples
            The same rows, in a container that supports `take_rows`.

        Raises
        ------
        TypeError
            If ``X`` is not a container of rows.
        ValueError
            If ``X`` is empty, has other columns than in the first call, or has invalid values.
        """

    @abstractmethod
    def transform(self, rows: TableLike) -> TableLike:
        """Convert validated rows to the input of a model.

        Parameters
        ----------
        rows : table-like of length n_samples
            Any subset of the result of `validate`.

        Returns
        -------
        model_input : table-like of length n_samples
            A matrix, a parsed table, or the unchanged rows, depending on the adapter.
        """

    def validate_and_transform(self, X: TableLike) -> TableLike:
        """Apply `validate` and then `transform` to ``X``."""
        return self.transform(self.validate(X))

    @property
    def output_adapter(self) -> "InputAdapter":
        """The adapter of the columns that the model uses: the encoder's output, if there is one."""
        return self

    def encode(self, X: TableLike) -> TableLike:
        """Apply the user's encoder to ``X``, if there is one. `output_adapter` takes the result."""
        return X

    def get_column_name(self, column_index: int) -> Any:
        """Return the name of a column, or ``column_index`` if the columns have no names."""
        return self.column_names[column_index] if self.column_names else column_index

    def _check_same_feature_count(self, n_features: int) -> None:
        if n_features != self.n_features:
            # The wording is the one that scikit-learn's estimator checks expect.
            raise ValueError(
                f"X has {n_features} features, but skactive is expecting {self.n_features} "
                "features as input."
            )


def check_feature_count(n_features: int, is_sparse: bool = False) -> None:
    """Raise a ValueError if X has no columns or more than the supported number."""
    if n_features == 0:
        raise ValueError("X has no columns.")

    max_features = _MAX_SPARSE_FEATURES if is_sparse else _MAX_DENSE_FEATURES
    if n_features > max_features:
        raise ValueError(
            f"X has {n_features:,} columns; the limit is {max_features:,}. "
            "Reduce or select columns first."
        )
