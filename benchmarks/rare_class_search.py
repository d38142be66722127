"""Measure average precision for a very rare class, starting from a few known positives."""

import warnings
from functools import partial

import numpy as np
from skactiveml.pool import UncertaintySampling
from sklearn.metrics import average_precision_score

from skactive import IWALSigmaClassifier

from . import peers
from .protocol import BATCH_SIZE, label_until_budget, print_table, time_call

ROW_COUNT = 600_000  # In the pool, and again in the test set.
POSITIVE_COUNT = 240  # The positives are the first rows.
KNOWN_POSITIVE_COUNT = 3
BUDGET = 200  # Labels.


def make_shifted_clusters(
    rng, row_count, positive_count, n_features=32, distance=5.0, n_clusters=1
):
    """Return Gaussian rows whose positives are centered ``distance`` away from the origin."""
    X = rng.standard_normal((row_count, n_features), dtype=np.float32)
    is_positive = np.arange(row_count) < positive_count
    directions, _ = np.linalg.qr(np.random.default_rng(0).standard_normal((n_features, n_clusters)))
    centers = directions.T * distance
    X[is_positive] += centers[np.arange(positive_count) % n_clusters]
    return X, is_positive.astype(int)


def make_overlapping_clusters(rng, row_count, positive_count):
    """Return one small positive cluster among 50 large negative clusters."""
    negative_cluster_count = 50
    n_features = 20
    centers = 0.9 * np.random.default_rng(0).standard_normal(
        (negative_cluster_count + 1, n_features)
    )
    is_positive = np.arange(row_count) < positive_count
    clusters = rng.integers(negative_cluster_count, size=row_count)
    clusters[is_positive] = negative_cluster_count
    X = centers[clusters] + rng.standard_normal((row_count, n_features))
    return X, is_positive.astype(int)


def make_anisotropic_clusters(rng, row_count, positive_count):
    """Return two anisotropic clusters per class, with 10 informative and 10 noise features."""
    n_clusters = 4
    n_informative = 10
    cluster_rng = np.random.default_rng(0)
    centers = cluster_rng.choice([-2, 2], (n_clusters, n_informative))
    transforms = cluster_rng.uniform(-1, 1, (n_clusters, n_informative, n_informative))
    X = rng.standard_normal((row_count, 2 * n_informative))
    y = (np.arange(row_count) < positive_count).astype(int)
    clusters = 2 * y + np.arange(row_count) % 2
    for cluster in range(n_clusters):
        mask = clusters == cluster
        X[mask, :n_informative] = X[mask, :n_informative] @ transforms[cluster] + centers[cluster]
    return X, y


DATA_GENERATORS = {
    "one cluster": make_shifted_clusters,
    "three clusters": partial(make_shifted_clusters, distance=6.0, n_clusters=3),
    "anisotropic clusters": make_anisotropic_clusters,
    "overlapping clusters": make_overlapping_clusters,
}


def fit_skactive(X, y, seed):
    """Return a skactive classifier fitted on the known positives and its own queries."""
    clf = IWALSigmaClassifier(BUDGET, audit=0, random_state=seed)
    clf.tell(X, range(KNOWN_POSITIVE_COUNT), y[:KNOWN_POSITIVE_COUNT])
    label_until_budget(clf, X, y)
    return clf


def fit_activeml(X, y, seed):
    """Return logistic regression fitted by margin sampling, after one random batch."""
    clf = peers.make_activeml_classifier("lr", X, y, seed)
    strategy = UncertaintySampling("margin_sampling", random_state=seed)
    y_known = np.full(len(y), np.nan)
    y_known[:KNOWN_POSITIVE_COUNT] = y[:KNOWN_POSITIVE_COUNT]
    indices = np.random.default_rng(seed).integers(len(y), size=BATCH_SIZE)
    y_known[indices] = y[indices]
    with warnings.catch_warnings(action="ignore"):
        for _ in range(BUDGET // BATCH_SIZE - 1):
            indices = strategy.query(X, y_known, clf=clf, batch_size=BATCH_SIZE)
            y_known[indices] = y[indices]
        return clf.fit(X, y_known)


def compare_methods(make_data, seed):
    """Return the average precision and the seconds, for skactive and then scikit-activeml."""
    rng = np.random.default_rng(seed)
    X, y = make_data(rng, ROW_COUNT, POSITIVE_COUNT)
    X_test, y_test = make_data(rng, ROW_COUNT, POSITIVE_COUNT)
    results = []
    for fit_model in (fit_skactive, fit_activeml):
        seconds, clf = time_call(fit_model, X, y, seed)
        results.append(average_precision_score(y_test, clf.predict_proba(X_test)[:, 1]))
        results.append(seconds)
    return results


def run_benchmark(seed_count):
    """Print the mean results for each data generator."""
    rows = []
    for name, make_data in DATA_GENERATORS.items():
        results = [compare_methods(make_data, seed) for seed in range(seed_count)]
        rows.append([name, *np.mean(results, axis=0)])
    header = ["positives", "skactive", "seconds", "scikit-activeml", "seconds"]
    print_table(f"Average precision after {BUDGET} labels", header, rows)
