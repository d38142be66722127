"""Measure the disagreement region, stopping without a budget, and grid search over ``C0``."""

import numpy as np
from sklearn.model_selection import GridSearchCV, ShuffleSplit

from skactive import IWALClassifier, IWALSigmaClassifier, Oracle
from skactive.metrics import make_scorer

from .protocol import (
    BATCH_SIZE,
    add_mean_row,
    average_over_seeds,
    print_table,
    run_datasets_and_seeds,
    split_pool_and_test,
)

DISAGREEMENT_BUDGET = 200  # Labels.
MAX_ERROR_PERCENT = 3  # Stopping is measured on data sets with a lower error at that budget.
C0_VALUES = [0.5, 2, 8, 32]
SEARCH_BUDGET = 400  # Labels per candidate.
LABEL_PRICE = 0.0002  # Accuracy subtracted from the score per label.
SCORING_LABELS = 50
MAX_REGRET = 0.01  # A search succeeds if it selects a score this close to the best.


def evaluate_disagreement(X, y, seed):
    """Return the test error and the disagreement region's share of rows and of errors (%)."""
    X_pool, y_pool, X_test, y_test = split_pool_and_test(X, y, seed)
    clf = IWALSigmaClassifier(
        DISAGREEMENT_BUDGET, audit=0, batch_size=BATCH_SIZE, random_state=seed
    )
    clf.fit(X_pool, y_pool)
    in_region = clf.version_space_.disagreement(X_test) > 0
    is_error = clf.predict(X_test) != y_test
    error_recall = in_region[is_error].mean() if is_error.any() else 1
    return 100 * np.array([is_error.mean(), in_region.mean(), error_recall])


def evaluate_stopping(X, y, seed):
    """Return IWAL-σ's labels (% of pool) and excess error (points), and IWAL's label ratio."""
    X_pool, y_pool, X_test, y_test = split_pool_and_test(X, y, seed)
    options = {"audit": 0, "batch_size": BATCH_SIZE, "random_state": seed}
    iwal_sigma = IWALSigmaClassifier(None, **options).fit(X_pool, y_pool)
    iwal = IWALClassifier(None, **options).fit(X_pool, y_pool)
    supervised = IWALSigmaClassifier(audit=0, random_state=seed)
    supervised.tell(X_pool, np.arange(len(y_pool)), y_pool)
    excess_error = supervised.score(X_test, y_test) - iwal_sigma.score(X_test, y_test)
    return [
        100 * iwal_sigma.n_queries_ / len(y_pool),
        100 * excess_error,
        iwal.n_queries_ / iwal_sigma.n_queries_,
    ]


def evaluate_search(X, y, seed):
    """Return a grid search's extra labels and the regret of the value it selects.

    Extra labels are those beyond the most expensive candidate and the scoring sample.
    """
    X_pool, y_pool, X_test, y_test = split_pool_and_test(X, y, seed)
    oracle = Oracle(lambda rows, ids: y_pool[ids], X_pool)
    scoring = {
        "estimated": make_scorer("accuracy", price=LABEL_PRICE, n_labels=SCORING_LABELS),
        "true": lambda clf, *_: clf.score(X_test, y_test) - LABEL_PRICE * clf.n_queries_,
        "labels": lambda clf, *_: clf.n_queries_,
    }
    search = GridSearchCV(
        IWALSigmaClassifier(SEARCH_BUDGET, batch_size=BATCH_SIZE),
        {"C0": C0_VALUES},
        cv=ShuffleSplit(1, test_size=0.25, random_state=seed),
        scoring=scoring,
        refit=False,
    )
    results = search.fit(X_pool, oracle).cv_results_
    extra_labels = oracle.n_bought - SCORING_LABELS - results["mean_test_labels"].max()
    true_scores = results["mean_test_true"]
    selected_index = results["mean_test_estimated"].argmax()
    return extra_labels, true_scores.max() - true_scores[selected_index]


def run_benchmark(datasets, seed_count):
    """Print stopping results on low-error data sets, and grid search results on all."""
    rows = []
    for name, (X, y) in datasets.items():
        error, *region_results = average_over_seeds(evaluate_disagreement, seed_count, X, y)
        if error < MAX_ERROR_PERCENT:
            stopping_results = average_over_seeds(evaluate_stopping, seed_count, X, y)
            rows.append([name, error, *region_results, *stopping_results])
    if rows:
        header = [
            "data",
            "error (%)",
            "rows in region (%)",
            "errors in region (%)",
            "pool labeled (%)",
            "excess error (points)",
            "IWAL / IWAL-σ labels",
        ]
        print_table("Stopping on low-error data sets", header, add_mean_row(rows))

    results = run_datasets_and_seeds(evaluate_search, datasets, seed_count)
    extra_labels, regrets = results.reshape(-1, 2).T
    success_count = np.count_nonzero(regrets <= MAX_REGRET)
    print(
        f"\nA search queried at most {extra_labels.max():.0f} labels beyond its most expensive "
        "candidate and its scoring sample."
    )
    print(f"Its regret was at most {MAX_REGRET} in {success_count} of {len(regrets)} runs.")
