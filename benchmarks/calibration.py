"""Measure the calibration of ``predict_proba`` and how well its confidence ranks errors."""

import numpy as np

from skactive import IWALSigmaClassifier

from . import peers
from .protocol import (
    average_over_seeds,
    label_until_budget,
    print_table,
    select_feasible_budgets,
    split_pool_and_test,
)

BUDGETS = (200, 1200)  # Labels.


def compute_selective_error(confidence, is_error):
    """Return the error (%) on the most confident rows, averaged over coverages of 5 to 100%."""
    sorted_errors = is_error[np.argsort(-confidence, kind="stable")]
    error_rates = np.cumsum(sorted_errors) / np.arange(1, len(sorted_errors) + 1)
    return 100 * np.mean(error_rates[len(error_rates) // 20 :])


def evaluate_confidence(X, y, budgets, seed):
    """Return skactive's overconfidence, its selective error, and each peer's, at each budget."""
    X_pool, y_pool, X_test, y_test = split_pool_and_test(X, y, seed)
    clf = IWALSigmaClassifier(audit=0, random_state=seed)
    overconfidences = []
    selective_errors = []
    for budget in budgets:
        label_until_budget(clf.set_params(budget=budget), X_pool, y_pool)
        confidence = clf.predict_proba(X_test).max(axis=1)
        is_error = clf.predict(X_test) != y_test
        accuracy = 1 - is_error.mean()
        overconfidences.append(100 * (confidence.mean() - accuracy))
        selective_errors.append(compute_selective_error(confidence, is_error))

    results = [overconfidences, selective_errors]
    for model_name in peers.MARGIN_MODELS:
        estimator = peers.make_estimator(model_name, X_pool, seed)
        peer_errors = []
        for model, _ in peers.run_margin_sampling(estimator, X_pool, y_pool, seed, budgets):
            margins = peers.compute_margins(model, X_test)
            peer_errors.append(compute_selective_error(margins, model.predict(X_test) != y_test))
        results.append(peer_errors)
    return results


def run_benchmark(datasets, seed_count):
    """Print the calibration gap and the selective error, per data set and overall."""
    rows = []
    for name, (X, y) in datasets.items():
        budgets = select_feasible_budgets(BUDGETS, len(y))
        results = average_over_seeds(evaluate_confidence, seed_count, X, y, budgets)
        for budget, (overconfidence, error, *peer_errors) in zip(budgets, results.T, strict=True):
            rows.append([name, budget, overconfidence, error, min(peer_errors)])
    header = ["data", "labels", "confidence - accuracy", "selective error", "best peer"]
    print_table("Calibration", header, rows)

    summary_rows = []
    for budget in BUDGETS:
        results = [row[2:] for row in rows if row[1] == budget]
        overconfidences, errors, peer_errors = np.transpose(results)
        gaps = np.abs(overconfidences)
        wins = f"{np.count_nonzero(errors <= peer_errors)} of {len(errors)}"
        summary_rows.append(
            [budget, gaps.mean(), gaps.max(), errors.mean(), peer_errors.mean(), wins]
        )
    header = ["labels", "mean gap", "largest gap", "selective error", "best peer", "no worse on"]
    print_table("Calibration over all data sets", header, summary_rows)
