"""Measure test error at thousands of labels."""

from skactive import IWALSigmaClassifier

from . import peers
from .protocol import (
    average_over_seeds,
    compute_error_percent,
    label_until_budget,
    print_table,
    select_feasible_budgets,
    split_pool_and_test,
)

BUDGETS = (1600, 4000)  # Labels.
MAX_POOL_ROWS = 20_000
MAX_TEST_ROWS = 10_000
BATCH_SIZE = 50  # Labels per query.


def compute_errors(X, y, budgets, seed):
    """Return the test error (%) at each budget, for skactive and then each peer."""
    X_pool, y_pool, X_test, y_test = split_pool_and_test(X, y, seed, MAX_POOL_ROWS, MAX_TEST_ROWS)
    clf = IWALSigmaClassifier(audit=0, random_state=seed)
    errors = []
    for budget in budgets:
        label_until_budget(clf.set_params(budget=budget), X_pool, y_pool, BATCH_SIZE)
        errors.append(compute_error_percent(clf, X_test, y_test))

    results = [errors]
    for model_name in peers.MARGIN_MODELS:
        estimator = peers.make_estimator(model_name, X_pool, seed)
        steps = peers.run_margin_sampling(estimator, X_pool, y_pool, seed, budgets)
        results.append([compute_error_percent(model, X_test, y_test) for model, _ in steps])
    return results


def run_benchmark(datasets, seed_count):
    """Print the test errors on each data set that is large enough."""
    rows = []
    for name, (X, y) in datasets.items():
        budgets = select_feasible_budgets(BUDGETS, len(y))
        if not budgets:
            continue
        results = average_over_seeds(compute_errors, seed_count, X, y, budgets)
        for budget, (error, *peer_errors) in zip(budgets, results.T, strict=True):
            rows.append([name, budget, error, *peer_errors, error - min(peer_errors)])
    header = ["data", "labels", "skactive", *peers.MARGIN_MODELS, "skactive - best peer"]
    print_table("Test error (%) at large budgets", header, rows)
