"""Extremely randomized trees (Geurts, Ernst and Wehenkel 2006), with out-of-fold scores."""

import numpy as np
from sklearn import config_context
from sklearn.tree import BaseDecisionTree

from skactive._targets.base import CodeArray, TargetType
from skactive._typing import BoolArray, FloatArray
from skactive._utils.threads import map_on_threads

# Each tree omits one of this many folds. A bootstrap would omit more than a third of the rows.
_FOLD_COUNT = 5

# The max_features of each repetition of the cross-fitting. Few features suit tables in which all
# columns matter, and many suit tables in which most are noise. Chosen empirically.
_MAX_FEATURES_BY_REPETITION = ("sqrt", 0.5) * 6

# Limit on the numbers stored in the leaves of one tree, which keeps the forest under 50 MB.
_MAX_VALUES_PER_TREE = 50_000

# Size of a scikit-learn tree node in 8-byte numbers, without its values.
_NODE_OVERHEAD_VALUES = 8

# Rows times columns from which trees are fitted on threads. A smaller tree spends its time on
# checks in Python, which hold the global interpreter lock.
_MIN_CELLS_FOR_THREADS = 30_000


class CrossFittedExtraTrees:
    """A forest in which each tree is fitted without one fold of the training rows.

    Parameters
    ----------
    columns : ndarray of shape (n_samples, n_features)
        The training rows.
    codes : ndarray of length n_samples
        The encoded labels.
    weights : ndarray of shape (n_samples,)
        The sample weights.
    target : TargetType
        The target type that encoded the labels.

    Attributes
    ----------
    held_out_scores : ndarray of shape (n_samples, n_outputs)
        The scores of each training row from the trees that were fitted without it.
    """

    def __init__(
        self, columns: FloatArray, codes: CodeArray, weights: FloatArray, target: TargetType
    ) -> None:
        columns = columns.astype(np.float32)
        self._leaf_targets = target.build_leaf_targets(codes)
        n_samples = len(codes)
        n_leaf_values = len(self._leaf_targets)
        max_leaves = _MAX_VALUES_PER_TREE // (n_leaf_values + _NODE_OVERHEAD_VALUES)
        held_out_masks = _draw_held_out_masks(n_samples)

        def fit_tree(tree_index: int) -> BaseDecisionTree:
            tree = target.tree_class(
                max_features=_MAX_FEATURES_BY_REPETITION[tree_index // _FOLD_COUNT],
                max_leaf_nodes=max_leaves if n_samples > max_leaves else None,
                random_state=tree_index,
            )
            fold_weights = np.where(held_out_masks[tree_index], 0, weights)
            # Parameter validation takes as long as the fit of a small tree.
            with config_context(skip_parameter_validation=True):
                return tree.fit(columns, codes, fold_weights, check_input=False)

        tree_indices = range(len(held_out_masks))
        if columns.size >= _MIN_CELLS_FOR_THREADS:
            self._trees = map_on_threads(fit_tree, tree_indices)
        else:
            self._trees = [fit_tree(tree_index) for tree_index in tree_indices]

        value_sums = np.zeros((n_samples, n_leaf_values))
        for tree, is_held_out in zip(self._trees, held_out_masks, strict=True):
            value_sums[is_held_out] += _get_leaf_values(tree, columns[is_held_out])
        # Each row is held out once per repetition.
        self.held_out_scores = value_sums @ self._leaf_targets / len(_MAX_FEATURES_BY_REPETITION)

    def predict(self, columns: FloatArray) -> FloatArray:
        """Return the mean target of each row's leaves, of shape (n_samples, n_outputs)."""
        columns = np.ascontiguousarray(columns, dtype=np.float32)
        value_sums = sum(_get_leaf_values(tree, columns) for tree in self._trees)
        return value_sums @ self._leaf_targets / len(self._trees)


def _draw_held_out_masks(n_samples: int) -> list[BoolArray]:
    """Return, for each tree, the mask of the rows that it omits."""
    rng = np.random.default_rng(0)
    masks: list[BoolArray] = []
    for _ in _MAX_FEATURES_BY_REPETITION:
        fold_indices = rng.permutation(n_samples) % _FOLD_COUNT
        masks.extend(fold_indices == fold_index for fold_index in range(_FOLD_COUNT))
    return masks


def _get_leaf_values(tree: BaseDecisionTree, columns: FloatArray) -> FloatArray:
    """Return the values of the leaf of each row, of shape (n_samples, n_leaf_values)."""
    leaf_indices = tree.tree_.apply(columns)
    return tree.tree_.value[:, 0].take(leaf_indices, axis=0)
