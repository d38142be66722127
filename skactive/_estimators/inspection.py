"""Feature names and feature importances of a fitted estimator."""

from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_polars_dataframe
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from skactive._data.columns import infer_column_names
from skactive._data.containers import is_dask, to_dense
from skactive._models.base import Model
from skactive._typing import FloatArray, IntArray, Matrix

# The sizes below limit the time to fit the surrogate forest. All are heuristic.
_MAX_SURROGATE_ROWS = 2000
_TREE_COUNT = 30
_MIN_LEAF_ROWS = 5
_MAX_FEATURES_PER_BLOCK = 300
_MAX_FEATURES_PER_SPLIT = 100
# The fit time grows with the number of outputs, which is one per class.
_MAX_OUTPUT_COUNT = 20

# Prevents a division by zero for a feature that is zero in every row.
_NORM_EPSILON = 1e-12


def check_feature_names(estimator: BaseEstimator, X: Any) -> None:
    """Compare the column names of ``X`` with ``feature_names_in_``, as scikit-learn does."""
    if is_dask(X):
        # An empty frame carries the names. The workers validate everything else.
        is_frame = X.ndim == 2 and hasattr(X, "columns")
        X = X.columns.to_frame().T if is_frame else None

    # validate_data makes predicting one row about a quarter slower, so it runs only on a mismatch.
    fitted_names = list(getattr(estimator, "feature_names_in_", ()))
    if hasattr(X, "columns") and (is_pandas_dataframe(X) or is_polars_dataframe(X)):
        may_differ = list(X.columns) != fitted_names
    else:
        may_differ = bool(fitted_names) and hasattr(X, "shape") and infer_column_names(X) is None

    if may_differ:
        validate_data(estimator, X, reset=False, skip_check_array=True, ensure_2d=False)


def compute_feature_importances(model: Model) -> FloatArray:
    """Return the importance of each input column, of shape (n_columns,).

    A surrogate forest of extra trees is fitted to the model's probabilities on unlabeled rows, and
    the importances of the features that derive from one column are summed.
    """
    # A top-level import of sklearn.ensemble would slow down ``import skactive``.
    from sklearn.ensemble import ExtraTreesRegressor

    sample, vectorizer = model.get_sample_and_vectorizer()
    rows = sample[:_MAX_SURROGATE_ROWS]
    probabilities = model.predict_proba(rows)
    output_indices = np.argsort(-probabilities.var(axis=0))[:_MAX_OUTPUT_COUNT]
    outputs = probabilities[:, output_indices]

    feature_blocks = []
    source_column_blocks = []
    for features, source_columns in vectorizer.transform_with_source_columns(rows):
        features, source_columns = _select_features(features, source_columns, outputs)
        dense_features = to_dense(features).astype(float)
        # Trees round to single precision, so a large offset would erase small differences.
        feature_blocks.append(dense_features - dense_features.mean(axis=0))
        source_column_blocks.append(source_columns)
    all_source_columns = np.concatenate(source_column_blocks)

    forest = ExtraTreesRegressor(
        _TREE_COUNT,
        max_features=min(_MAX_FEATURES_PER_SPLIT, len(all_source_columns)),
        min_samples_leaf=_MIN_LEAF_ROWS,
        random_state=0,
    )
    forest.fit(np.hstack(feature_blocks), outputs[:, 0] if outputs.shape[1] == 1 else outputs)
    importances = np.bincount(all_source_columns, forest.feature_importances_, vectorizer.n_columns)
    return np.asarray(importances, dtype=float)


def _select_features(
    features: Matrix, source_columns: IntArray, outputs: FloatArray
) -> tuple[Matrix, IntArray]:
    """Reduce a wide block to the features that covary most with ``outputs``."""
    if features.shape[1] <= _MAX_FEATURES_PER_BLOCK:
        return features, source_columns

    columns: Any = sparse.csc_array(features)
    norms = np.sqrt(columns.multiply(columns).sum(axis=0)) + _NORM_EPSILON
    covariances = columns.T @ (outputs - outputs.mean(axis=0))
    relevance = np.linalg.norm(covariances, axis=1) / norms
    selected = np.argsort(-relevance)[:_MAX_FEATURES_PER_BLOCK]
    return columns[:, selected], source_columns[selected]
