"""Ranking of rows by their similarity to rare classes, at the cost of one matrix product.

Each rare class has a nearest-neighbor scorer for each of its latest labeled rows (Coleman et al.
2022), and a ridge regression against all other rows. Both have the form ``w . x + c * |x|**2``.
"""

from collections.abc import Iterable
from math import ceil
from typing import NamedTuple, cast

import numpy as np

from skactive._data.containers import concatenate_rows, is_sparse, iter_batches, to_dense
from skactive._data.partitioned_search import TopK
from skactive._features.kernel import compute_squared_norms
from skactive._features.table_views import ViewTransformer
from skactive._typing import BoolArray, FloatArray, IntArray, Matrix, TableLike
from skactive._utils.threads import map_on_threads

# The number of nearest-neighbor scorers, which the rare classes share. Heuristic.
_NEIGHBOR_SCORER_COUNT = 16
# A regression uses this many of the latest rows of its class, and as many of all classes.
# Heuristic.
_MAX_RECENT_LABEL_COUNT = 500
# The prior standard deviation of a regression's intercept. Heuristic.
_INTERCEPT_PRIOR_STD = 3.0
# -|x - e|**2 / 2 equals e . x - |x|**2 / 2 up to a constant, so this ranks by distance from e.
_NEIGHBOR_NORM_WEIGHT = -0.5
# The number of rows that one thread scores at a time. Heuristic.
_ROWS_PER_TASK = 4096


class _RetrievalScorer(NamedTuple):
    """The score ``slopes . x + norm_weight * |x|**2``, and its fraction of the retrieved rows."""

    slopes: FloatArray
    norm_weight: float
    fraction: float


class RareClassRetriever:
    """The scorers of all rare classes. It is sent to Dask workers, so it holds no model.

    Parameters
    ----------
    transformer : ViewTransformer
        Computes the scaled features of preprocessed rows.
    labeled_rows : TableLike
        The preprocessed training rows, oldest first.
    codes : ndarray of shape (n_labeled,)
        The class codes of ``labeled_rows``.
    rare_codes : ndarray of shape (n_rare_classes,)
        The codes of the classes to retrieve.
    reference_rows : TableLike
        Random unlabeled rows, which serve as negative examples.
    """

    def __init__(
        self,
        transformer: ViewTransformer,
        labeled_rows: TableLike,
        codes: IntArray,
        rare_codes: IntArray,
        reference_rows: TableLike,
    ) -> None:
        X_labeled = transformer.scale_features(labeled_rows)
        X_reference = transformer.scale_features(reference_rows)
        scorers = []
        for code in rare_codes:
            scorers += _fit_class_scorers(X_labeled, codes == code, X_reference, len(rare_codes))

        self._transformer = transformer
        self._slopes = np.array([scorer.slopes for scorer in scorers], dtype=np.float32)
        self._norm_weights = np.array([scorer.norm_weight for scorer in scorers], dtype=np.float32)
        self._fractions = np.array([scorer.fraction for scorer in scorers], dtype=np.float32)

    def compute_quotas(self, row_count: int) -> list[int]:
        """Return how many of ``row_count`` retrieved rows each scorer contributes."""
        return (row_count * self._fractions).astype(int).tolist()

    def rank_rows(
        self, batches: Iterable[TableLike], positions: IntArray, quotas: list[int]
    ) -> list[TopK]:
        """Return each scorer's best rows. ``batches`` yields the rows at ``positions``."""
        score_blocks = []
        for batch in batches:
            tasks = list(iter_batches(batch, _ROWS_PER_TASK))
            score_blocks += map_on_threads(self._compute_scores, tasks)

        return [
            TopK.from_keys(positions, -scores, quota)
            for scores, quota in zip(np.hstack(score_blocks), quotas, strict=True)
        ]

    def _compute_scores(self, rows: TableLike) -> FloatArray:
        """Return the scores of preprocessed rows, of shape (n_scorers, n_samples)."""
        X = self._transformer.scale_features(rows)
        scores = (X @ self._slopes.T).T + np.outer(self._norm_weights, compute_squared_norms(X))
        return scores.astype(np.float32)


def _fit_class_scorers(
    X_labeled: Matrix, is_member: BoolArray, X_reference: Matrix, rare_class_count: int
) -> list[_RetrievalScorer]:
    """Return the scorers of the class whose labeled rows ``is_member`` marks."""
    # Half of the class's rows come from its regression, and half from its nearest-neighbor scorers.
    fraction = 1 / (2 * rare_class_count)
    member_indices = np.flatnonzero(is_member)

    recent = slice(-_MAX_RECENT_LABEL_COUNT, None)
    training_indices = np.union1d(member_indices[recent], np.arange(len(is_member))[recent])
    X = concatenate_rows([X_labeled[training_indices], X_reference])
    y = np.zeros(X.shape[0])
    y[: len(training_indices)] = is_member[training_indices]
    slopes, norm_weight = _fit_ridge(X, y)
    scorers = [_RetrievalScorer(slopes, norm_weight, fraction)]

    example_count = ceil(_NEIGHBOR_SCORER_COUNT / rare_class_count)
    examples = to_dense(X_labeled[member_indices[-example_count:]])
    for example in examples:
        scorers.append(_RetrievalScorer(example, _NEIGHBOR_NORM_WEIGHT, fraction / len(examples)))
    return scorers


def _fit_ridge(X: Matrix, y: FloatArray) -> tuple[FloatArray, float]:
    """Regress the 0/1 targets ``y`` on ``X``, its squared norms and an intercept.

    Return the slopes, of shape (n_features,), and the weight of the squared norm.
    """
    # A lower noise variance gives the few positive rows more weight.
    noise_variances = np.where(y, np.sqrt(y.mean()), 1)
    norms = compute_squared_norms(X)
    extra_features = [norms, np.full(len(y), _INTERCEPT_PRIOR_STD)]

    # The dual and the primal system are equivalent, so solve the smaller one.
    if is_sparse(X) or X.shape[1] > len(y):
        gram = to_dense(cast(Matrix, X @ X.T)) + np.transpose(extra_features) @ extra_features
        dual_coef = np.linalg.solve(gram + np.diag(noise_variances), y)
        return X.T @ dual_coef, float(norms @ dual_coef)

    features = np.column_stack([X, *extra_features])
    weighted_features = features.T / noise_variances
    precision = weighted_features @ features + np.eye(len(weighted_features))
    coef = np.linalg.solve(precision, weighted_features @ y)
    feature_count = X.shape[1]
    return coef[:feature_count], float(coef[feature_count])
