"""Compare ``hypotheses="linear"`` with margin sampling and logistic regression on noisy data."""

import numpy as np
from sklearn.datasets import make_classification

from skactive import IWALSigmaClassifier

from . import peers
from .protocol import print_table, time_call

POOL_ROWS = 50_000
TEST_ROWS = 10_000
N_FEATURES = 64
BUDGET = 200  # Labels.
# Arguments of make_classification.
PROBLEMS = {
    "16 informative, 1% noise": {"n_informative": 16, "class_sep": 2},
    "2 informative, 1% noise": {},
    "16 informative, 10% noise": {"n_informative": 16, "flip_y": 0.1},
    "10 informative, 20% noise": {"n_informative": 10, "flip_y": 0.2, "n_clusters_per_class": 1},
}


def compare_methods(options, seed):
    """Return the test errors (%) of skactive and scikit-activeml, and skactive's speedup."""
    X, y = make_classification(POOL_ROWS + TEST_ROWS, N_FEATURES, random_state=seed, **options)
    X_pool, X_test = np.split(X, [POOL_ROWS])
    y_pool, y_test = np.split(y, [POOL_ROWS])
    peer_seconds, peer = time_call(
        peers.fit_activeml_sequentially, "margin/lr", X_pool, y_pool, seed, BUDGET
    )
    clf = IWALSigmaClassifier(BUDGET, hypotheses="linear", audit=0, random_state=seed)
    seconds, _ = time_call(clf.fit, X_pool, y_pool)
    error = np.mean(clf.predict(X_test) != y_test)
    peer_error = np.mean(peers.predict_activeml(peer, X_test) != y_test)
    return [100 * error, 100 * peer_error, peer_seconds / seconds]


def run_benchmark(seed_count):
    """Print the mean results for each problem."""
    rows = []
    for name, options in PROBLEMS.items():
        results = [compare_methods(options, seed) for seed in range(seed_count)]
        rows.append([name, *np.mean(results, axis=0)])
    header = ["problem", "skactive", "scikit-activeml", "speedup"]
    print_table(f"Test error (%) after {BUDGET} labels", header, rows)
