"""Measure classification quality when the positive class is 1.5% of the pool."""

import numpy as np
from sklearn import metrics

from skactive import IWALSigmaClassifier

from . import peers
from .protocol import BATCH_SIZE, average_over_seeds, print_table, split_pool_and_test

BUDGET = 200  # Labels.
POSITIVES_PER_NEGATIVE = 0.015
CLASS_WEIGHTS = (None, "balanced")
METHOD_NAMES = [
    f"{model_name}, {class_weight or 'no weights'}"
    for model_name in ("skactive", *peers.MARGIN_MODELS)
    for class_weight in CLASS_WEIGHTS
]


def make_imbalanced_split(X, y, seed):
    """Return a pool, a test set and test weights for the smallest class against the rest.

    Positives are dropped from the pool. The test set keeps all of its positives, and its
    weights reproduce the pool's class balance.
    """
    X_pool, y_pool, X_test, y_test = split_pool_and_test(X, y, seed)
    positive_class = np.bincount(y_pool).argmin()
    y_pool = (y_pool == positive_class).astype(int)
    y_test = (y_test == positive_class).astype(int)

    is_negative = y_pool == 0
    max_positives = POSITIVES_PER_NEGATIVE * np.count_nonzero(is_negative)
    is_kept = is_negative | (np.cumsum(y_pool) <= max_positives)
    pool_rate = y_pool[is_kept].mean()
    test_rate = y_test.mean()
    test_weights = np.where(y_test, pool_rate / test_rate, (1 - pool_rate) / (1 - test_rate))
    return X_pool[is_kept], y_pool[is_kept], X_test, y_test, test_weights


def compute_scores(X, y, seed):
    """Return one row of metrics for each of ``METHOD_NAMES``."""
    X_pool, y_pool, X_test, y_test, test_weights = make_imbalanced_split(X, y, seed)
    fits = []
    for class_weight in CLASS_WEIGHTS:
        clf = IWALSigmaClassifier(
            BUDGET, audit=0, batch_size=BATCH_SIZE, class_weight=class_weight, random_state=seed
        )
        clf.fit(X_pool, y_pool)
        fits.append((clf, clf.query_log_["index"]))
    for model_name in peers.MARGIN_MODELS:
        for class_weight in CLASS_WEIGHTS:
            estimator = peers.make_estimator(model_name, X_pool, seed)
            estimator.set_params(class_weight=class_weight)
            fits.extend(peers.run_margin_sampling(estimator, X_pool, y_pool, seed, [BUDGET]))

    scores = []
    for model, queried in fits:
        y_score = model.predict_proba(X_test)[:, -1]
        y_pred = model.predict(X_test)
        scores.append(
            [
                metrics.average_precision_score(y_test, y_score, sample_weight=test_weights),
                metrics.balanced_accuracy_score(y_test, y_pred),
                metrics.precision_score(
                    y_test, y_pred, sample_weight=test_weights, zero_division=0
                ),
                metrics.recall_score(y_test, y_pred),
                y_pool[queried].sum(),
            ]
        )
    return scores


def run_benchmark(datasets, seed_count):
    """Print the mean metrics of each method, and the average precision on each data set."""
    scores = np.array(
        [average_over_seeds(compute_scores, seed_count, X, y) for X, y in datasets.values()]
    )
    header = [
        "method",
        "average precision",
        "balanced accuracy",
        "precision",
        "recall",
        "positives found",
    ]
    rows = [[name, *means] for name, means in zip(METHOD_NAMES, scores.mean(axis=0), strict=True)]
    print_table(f"Imbalanced classes at {BUDGET} labels, mean over data sets", header, rows)

    first_peer = len(CLASS_WEIGHTS)
    rows = []
    for name, precisions in zip(datasets, scores[:, :, 0], strict=True):
        rows.append([name, *precisions[:first_peer], precisions[first_peer:].max()])
    print_table("Average precision", ["data", *METHOD_NAMES[:first_peer], "best peer"], rows)
