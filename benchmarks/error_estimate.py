"""Compare the error rate estimated by ``report()`` with the test error."""

import numpy as np

from skactive import IWALSigmaClassifier

from .protocol import (
    BATCH_SIZE,
    add_mean_row,
    print_table,
    run_datasets_and_seeds,
    split_pool_and_test,
)


def evaluate_estimate(X, y, seed):
    """Return the absolute errors of ``report()`` and of the audit, and the coverage, in percent."""
    X_pool, y_pool, X_test, y_test = split_pool_and_test(X, y, seed)
    clf = IWALSigmaClassifier(batch_size=BATCH_SIZE, random_state=seed).fit(X_pool, y_pool)
    test_error = 1 - clf.score(X_test, y_test)
    estimate = clf.report().error
    audit_indices = clf.query_log_["index"][clf.query_log_["purpose"] == "audit"]
    audit_error = 1 - clf.score(X_pool[audit_indices], y_pool[audit_indices])
    coverage = 1.0 if estimate.low <= test_error <= estimate.high else 0.0
    return 100 * np.array(
        [abs(estimate.value - test_error), abs(audit_error - test_error), coverage]
    )


def run_benchmark(datasets, seed_count):
    """Print the mean absolute errors and the coverage on each data set."""
    results = run_datasets_and_seeds(evaluate_estimate, datasets, seed_count)
    rows = [[name, *means] for name, means in zip(datasets, results.mean(axis=1), strict=True)]
    header = ["data", "report", "audit error rate", "coverage (%)"]
    print_table("Absolute error (points) of the estimate at 200 labels", header, add_mean_row(rows))
