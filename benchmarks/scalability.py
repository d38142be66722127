"""Time a fit on many known labels and ``label_pool`` on a large pool. Use an idle machine."""

import numpy as np

from skactive import IWALSigmaClassifier, label_pool

from .protocol import measure_peak_memory, print_table, time_call
from .synthetic import make_numeric_split

N_FEATURES = 64
FIT_ROWS = 100_000
KNOWN_LABEL_COUNT = 80_000  # Of FIT_ROWS.
LABEL_POOL_ROWS = 1_000_000
MAX_ERROR = 0.02  # Error rate that label_pool guarantees.
NOISE_RATE = 0.05  # Fraction of labels flipped where the first feature is positive.


def run_known_labels_benchmark():
    """Print the time and peak memory of fitting on known labels and scoring."""
    X, y, X_test, y_test = make_numeric_split(FIT_ROWS, N_FEATURES)

    def fit_and_score():
        clf = IWALSigmaClassifier(200, audit=0, random_state=0)
        clf.tell(X, range(KNOWN_LABEL_COUNT), y[:KNOWN_LABEL_COUNT])
        return clf.score(X_test, y_test)

    peak_mb, (seconds, accuracy) = measure_peak_memory(time_call, fit_and_score)
    header = ["seconds", "peak MB beyond X", "test error"]
    print_table(f"{KNOWN_LABEL_COUNT:,} known labels", header, [[seconds, peak_mb, 1 - accuracy]])


def run_label_pool_benchmark():
    """Print the queries, error rate and time of ``label_pool`` on clean and noisy labels."""
    X, y, _, _ = make_numeric_split(LABEL_POOL_ROWS, N_FEATURES)
    flip_probabilities = np.where(X[:, 0] > 0, NOISE_RATE, 0)
    is_flipped = np.random.default_rng(0).random(len(y)) < flip_probabilities
    rows = []
    for name, labels in {"clean": y, "noisy": np.where(is_flipped, 1 - y, y)}.items():
        seconds, result = time_call(label_pool, X, labels, MAX_ERROR, random_state=0)
        rows.append([name, result.n_queries, np.mean(result.labels != labels), seconds])
    title = f"label_pool on {LABEL_POOL_ROWS:,} x {N_FEATURES}, at error {MAX_ERROR}"
    print_table(title, ["labels", "queries", "error", "seconds"], rows)


def run_benchmark():
    """Run both scalability benchmarks."""
    run_known_labels_benchmark()
    run_label_pool_benchmark()
