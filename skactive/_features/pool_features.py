"""The feature space of the default hypothesis class, as a scikit-learn transformer."""

from numbers import Integral
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from skactive._data.containers import is_sparse, iter_batches
from skactive._features.kernel import Kernel
from skactive._features.multi_view import MAX_FIT_ROWS, MultiViewTransformer
from skactive._preprocessing.base import check_feature_count
from skactive._typing import FloatArray, TableLike

# The exclusive upper limit of the integer seeds that are drawn from another generator.
SEED_LIMIT = 2**31
# The floor on the eigenvalues of the landmarks' kernel matrix, relative to the largest. Heuristic.
_MIN_RELATIVE_EIGENVALUE = 1e-4


class PoolFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Features learned from unlabeled rows, on which a linear model needs few labels.

    The features combine the columns, their ranks, a locally whitened metric, the nearest-neighbor
    graph and Gaussian mixtures. They are a Nystroem approximation: their inner products
    approximate the kernel of ``hypotheses="auto"`` before it is fitted to any label.

    Parameters
    ----------
    n_components : int, default=400
        The number of output columns. It is reduced to the number of rows that `fit` uses, if that
        is smaller.
    random_state : int, RandomState instance or None, default=None
        Controls the sample of rows and the randomized solvers. Pass an int for reproducible
        results.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names seen in `fit`. Defined only if they are all strings.
    """

    def __init__(
        self, n_components: int = 400, random_state: int | np.random.RandomState | None = None
    ) -> None:
        self.n_components = n_components
        self.random_state = random_state

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Learn the features from a random sample of at most 4,000 rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Numeric rows without missing values.
        y : object, default=None
            Ignored.

        Returns
        -------
        self : PoolFeatures
            The fitted transformer.
        """
        check_scalar(self.n_components, "n_components", Integral, min_val=1)
        rows = validate_data(self, X, accept_sparse="csr")
        n_samples, n_features = rows.shape
        check_feature_count(n_features, is_sparse(rows))

        rng = np.random.default_rng(check_random_state(self.random_state).randint(SEED_LIMIT))
        sample = rows[rng.choice(n_samples, min(n_samples, MAX_FIT_ROWS), replace=False)]
        self.views_ = MultiViewTransformer(sample, rng)
        self.kernel_ = Kernel.from_prior(self.views_.priors[0])
        self.landmarks_ = self.views_.transform(sample[: self.n_components])

        # The output columns are in descending order of eigenvalue.
        gram = self.kernel_(self.landmarks_, self.landmarks_).astype(float)
        eigenvalues, eigenvectors = np.linalg.eigh(gram)
        eigenvalues = np.maximum(eigenvalues, _MIN_RELATIVE_EIGENVALUE * eigenvalues[-1])
        self.projection_ = eigenvectors[:, ::-1] / np.sqrt(eigenvalues[::-1])
        self._n_features_out = len(eigenvalues)
        return self

    def transform(self, X: TableLike) -> FloatArray:
        """Compute the features of ``X``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Numeric rows with the columns seen in `fit`.

        Returns
        -------
        features : ndarray of shape (n_samples, n_components)
            The transformed rows.
        """
        check_is_fitted(self)
        rows = validate_data(self, X, accept_sparse="csr", reset=False)

        results = []
        for batch in iter_batches(rows):
            similarities = self.kernel_(self.views_.transform(batch), self.landmarks_)
            results.append(similarities @ self.projection_)
        return np.vstack(results)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
