"""Tests of the disagreement region, the stopping rule that C0 controls, and class weights."""

import pickle

import numpy as np
import pytest
from helpers import RecordingLabeler, compute_error_rate, get_logged_indices, make_gaussian_classes
from sklearn.metrics import average_precision_score, recall_score
from sklearn.model_selection import GridSearchCV, ShuffleSplit

from skactive import IWALClassifier, IWALSigmaClassifier, Oracle

# The Bayes error is 1.7%.
X, y = make_gaussian_classes(9000)
X_POOL, X_TEST = np.split(X, [3000])
Y_POOL, Y_TEST = np.split(y, [3000])


def make_classifier(budget, Estimator=IWALSigmaClassifier, **params):
    defaults = {"audit": 0, "batch_size": 10, "random_state": 0}
    return Estimator(budget, **(defaults | params))


def test_disagreement_region_is_small_and_contains_most_errors(Estimator):
    clf = make_classifier(200, Estimator).fit(X_POOL, Y_POOL)

    is_in_region = clf.version_space_.disagreement(X_TEST) > 0
    is_error = clf.predict(X_TEST) != Y_TEST

    assert is_in_region.mean() <= 0.2
    assert is_in_region[is_error].mean() >= 0.8
    assert clf.version_space_.disputed == pytest.approx(is_in_region.mean(), abs=0.05)


@pytest.mark.slow
def test_iwal_sigma_stops_near_full_accuracy_and_before_iwal():
    fully_supervised = make_classifier(1).tell(X_POOL, np.arange(len(X_POOL)), Y_POOL)
    supervised_error = compute_error_rate(fully_supervised, X_TEST, Y_TEST)

    clf = make_classifier(None).fit(X_POOL, Y_POOL)
    iwal = make_classifier(2 * clf.n_queries_, IWALClassifier, C0=8).fit(X_POOL, Y_POOL)

    assert clf.stop_reason_ == "agreement"
    assert clf.n_queries_ <= 0.15 * len(X_POOL)
    assert compute_error_rate(clf, X_TEST, Y_TEST) <= supervised_error + 0.003
    assert iwal.stop_reason_ == "budget"


def test_fit_spends_whole_budget_if_C0_is_none():
    with_C0 = make_classifier(450, C0=8).fit(X[:2000], y[:2000])
    without_C0 = make_classifier(450, C0=None).fit(X[:2000], y[:2000])

    assert with_C0.stop_reason_ == "agreement"
    assert without_C0.stop_reason_ == "budget"


@pytest.mark.parametrize("pool_size", [1000, 9000])
@pytest.mark.parametrize("hypotheses", ["auto", "linear"])
def test_smaller_C0_queries_prefix_of_larger_C0(pool_size, hypotheses):
    def run_queries(C0):
        clf = make_classifier(300, C0=C0, hypotheses=hypotheses)
        return get_logged_indices(clf.fit(X[:pool_size], y[:pool_size]))

    short_log = run_queries(C0=1e-4)
    long_log = run_queries(C0=1e4)

    assert 20 <= len(short_log) < len(long_log)
    assert short_log == long_log[: len(short_log)]


def test_search_over_C0_queries_one_budget_and_one_scoring_sample():
    labeler = RecordingLabeler(y)
    cv = ShuffleSplit(1, test_size=0.25, random_state=0)
    clf = make_classifier(250, audit="auto")
    search = GridSearchCV(clf, {"C0": [0.01, 0.5, 1e4]}, cv=cv, refit=False)

    search.fit(X[:1500], Oracle(labeler, X[:1500]))

    assert len(labeler.queried_ids) == 250 + 50


def test_class_weight_changes_decisions_but_not_queries_or_ranking():
    is_kept = (y == 0) | (np.arange(len(y)) % 50 == 0)

    unweighted = make_classifier(120, class_weight=None).fit(X[is_kept], y[is_kept])
    balanced = make_classifier(120, class_weight="balanced").fit(X[is_kept], y[is_kept])

    assert get_logged_indices(unweighted) == get_logged_indices(balanced)
    unweighted_precision = average_precision_score(y, unweighted.decision_function(X))
    balanced_precision = average_precision_score(y, balanced.decision_function(X))
    assert balanced_precision == pytest.approx(unweighted_precision)
    assert recall_score(y, balanced.predict(X)) > recall_score(y, unweighted.predict(X)) + 0.05


def test_inspection_and_pickling_do_not_change_state_with_forest():
    X_pool = X[:600]
    expected = make_classifier(220, batch_size=20).fit(X_pool, y[:600])
    clf = make_classifier(220)

    while len(positions := clf.ask(X_pool, 20)):
        clf.tell(X_pool, positions, y[positions])
        pickled = pickle.dumps(clf)

        assert clf.predict_proba(X[:2]).shape == (2, 2)
        assert 0 <= clf.version_space_.disputed <= 1
        assert pickle.dumps(clf) == pickled
        clf = pickle.loads(pickled)

    assert clf.version_space_.posterior.forest is not None
    assert get_logged_indices(clf) == get_logged_indices(expected)


@pytest.mark.parametrize("seed", range(2))
def test_fit_scans_beyond_confident_window_if_C0_is_none(seed):
    rng = np.random.default_rng(seed)
    labels = np.append(0, rng.integers(2, size=50_000))
    rows = 10 * labels[:, None] + rng.standard_normal((len(labels), 2)) / 10
    # This is the only row near the decision boundary.
    rows[0] = 5

    def run_queries(C0):
        clf = make_classifier(600, hypotheses="linear", C0=C0)
        return get_logged_indices(clf.fit(rows, labels))

    # Both values of C0 give the same stopping margin.
    window_log = run_queries(C0=72)
    scan_log = run_queries(C0=None)

    assert scan_log[: len(window_log)] == window_log
    assert 0 in scan_log
    assert 0 not in window_log
