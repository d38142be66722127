"""Compare a cheap weak labeler, a trusted labeler and both together, at equal cost."""

import numpy as np

from skactive import IWALSigmaClassifier, Oracle

from .protocol import (
    average_over_seeds,
    compute_error_percent,
    compute_geometric_mean,
    print_table,
    split_pool_and_test,
)

BUDGET = 100  # In units of one trusted label.
WEAK_LABEL_COST = 0.05  # In units of one trusted label.
NOISE_RATE = 0.1  # Fraction of weak labels that are wrong at random.


def make_weak_labels(y, seed):
    """Return ``y`` with random noise, and with one class that is always mislabeled.

    That class gets the next class for an even ``seed``, and a random other class otherwise.
    """
    rng = np.random.default_rng(seed)
    n_classes = y.max() + 1
    wrong_labels = (y + rng.integers(1, n_classes, len(y))) % n_classes
    biased_class = rng.integers(n_classes)
    biased_labels = (y + 1) % n_classes if seed % 2 == 0 else wrong_labels
    noisy_labels = np.where(rng.random(len(y)) < NOISE_RATE, wrong_labels, y)
    return np.where(y == biased_class, biased_labels, noisy_labels)


def compute_errors(X, y, seed):
    """Return the test error (%) with both labelers, the weak one, and the trusted one."""
    X_pool, y_pool, X_test, y_test = split_pool_and_test(X, y, seed)
    weak_labels = make_weak_labels(y_pool, seed)
    indices = np.arange(len(y_pool))

    def make_weak_oracle():
        return Oracle(weak_labels.take, indices, cost=WEAK_LABEL_COST)

    def make_trusted_oracle():
        return Oracle(y_pool.take, indices, trusted=True)

    def compute_error(oracle, batch_size):
        clf = IWALSigmaClassifier(BUDGET, batch_size=batch_size, random_state=seed)
        clf.fit(X_pool, oracle=oracle)
        return compute_error_percent(clf, X_test, y_test)

    return [
        compute_error([make_weak_oracle(), make_trusted_oracle()], batch_size=10),
        compute_error(make_weak_oracle(), batch_size=100),
        compute_error(make_trusted_oracle(), batch_size=10),
    ]


def run_benchmark(datasets, seed_count):
    """Print the test errors on each data set with more than two classes."""
    rows = []
    for name, (X, y) in datasets.items():
        # With two classes, a labeler that always mislabels one of them is uninformative.
        if y.max() <= 1:
            continue
        combined_error, *single_errors = average_over_seeds(compute_errors, seed_count, X, y)
        rows.append([name, combined_error, *single_errors, combined_error / min(single_errors)])
    columns = np.transpose([row[1:] for row in rows])
    rows.append(["geometric mean", *map(compute_geometric_mean, columns)])
    header = ["data", "both", "weak", "trusted", "both / best single"]
    print_table(f"Test error (%) at a cost of {BUDGET}", header, rows)
