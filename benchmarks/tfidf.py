"""Measure test error on TF-IDF features, with the default audit counted in the budget."""

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split
from sklearn.svm import LinearSVC

from skactive import IWALSigmaClassifier

from . import peers
from .protocol import (
    BATCH_SIZE,
    TEST_FRACTION,
    average_over_seeds,
    compute_error_percent,
    print_table,
)

BUDGETS = (200, 400, 700, 1000)  # Labels.


def compute_errors(X, y, seed):
    """Return the test error (%) at each budget, for skactive and for a linear SVM."""
    X_pool, X_test, y_pool, y_test = train_test_split(
        X, y, test_size=TEST_FRACTION, stratify=y, random_state=seed
    )
    errors = []
    for budget in BUDGETS:
        clf = IWALSigmaClassifier(budget, batch_size=BATCH_SIZE, random_state=seed)
        clf.fit(X_pool, y_pool)
        errors.append(compute_error_percent(clf, X_test, y_test))
    steps = peers.run_margin_sampling(LinearSVC(random_state=seed), X_pool, y_pool, seed, BUDGETS)
    peer_errors = [compute_error_percent(model, X_test, y_test) for model, _ in steps]
    return errors, peer_errors


def run_benchmark(paths, seed_count):
    """Print the test errors for each CSV file in ``paths``."""
    rows = []
    for path in paths:
        frame = pd.read_csv(path, keep_default_na=False)
        X = TfidfVectorizer().fit_transform(frame["text"])
        y = frame["label"].to_numpy()
        errors, peer_errors = average_over_seeds(compute_errors, seed_count, X, y)
        rows.append([path.name, "skactive", *errors])
        rows.append([path.name, "margin, linear SVM", *peer_errors])
    print_table("Test error (%) on TF-IDF", ["data", "method", *BUDGETS], rows)
