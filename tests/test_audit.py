"""The risk bound for classes that are not finite, tested by its coverage."""

from fractions import Fraction
from math import comb

import numpy as np
import pytest
from helpers import (
    RecordingLabeler,
    compute_error_rate,
    fit_in_chunks,
    get_logged_indices,
    make_gaussian_classes,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom
from sklearn.model_selection import GridSearchCV, ShuffleSplit

from skactive import IWALSigmaClassifier, Oracle
from skactive._bounds.binomial import compute_delta_fraction, compute_upper_limit

# With a large delta, an invalid bound shows within few runs.
DELTA = 0.2
RUN_COUNT = 50
X_TEST, Y_TEST = make_gaussian_classes(5000, seed=10_000, std=2)


def make_classifier(seed, budget=80, **parameters):
    defaults = {"hypotheses": "linear", "delta": DELTA, "audit": 0.5, "batch_size": 10}
    return IWALSigmaClassifier(budget, random_state=seed, **(defaults | parameters))


def set_store_salt(monkeypatch, salt):
    monkeypatch.setattr("secrets.randbits", lambda bits: salt)


def assert_few_violations(slacks):
    """Assert that few bounds are below their error, given each bound minus its error."""
    violation_count = np.sum(np.array(slacks) < 0)
    assert violation_count <= binom.ppf(0.95, len(slacks), DELTA)


def assert_bounds_cover_test_error(classifiers, max_median_slack=0.25):
    slacks = [
        classifier.excess_risk_bound_ - compute_error_rate(classifier, X_TEST, Y_TEST)
        for classifier in classifiers
    ]
    assert_few_violations(slacks)
    assert np.median(slacks) < max_median_slack


@given(st.integers(1, 60), st.data(), st.floats(0.001, 0.5))
def test_upper_limit_inverts_binomial_tail(trial_count, data, delta):
    error_count = data.draw(st.integers(0, trial_count - 1))

    p = Fraction(compute_upper_limit(error_count, trial_count, delta))

    tail_probability = sum(
        comb(trial_count, k) * p**k * (1 - p) ** (trial_count - k) for k in range(error_count + 1)
    )
    assert float(tail_probability) == pytest.approx(delta)


def test_delta_fractions_sum_to_one():
    assert 0.99 < sum(map(compute_delta_fraction, range(1000))) < 1


def test_bound_covers_error_with_single_analysis():
    classifiers = []
    for seed in range(RUN_COUNT):
        X, y = make_gaussian_classes(400, seed=seed, std=2)
        classifiers.append(make_classifier(seed).fit(X, y))

    assert_bounds_cover_test_error(classifiers, max_median_slack=0.12)


@pytest.mark.slow
def test_bound_covers_error_with_tol():
    classifiers = []
    for seed in range(RUN_COUNT):
        X, y = make_gaussian_classes(700, seed=seed, std=2)
        classifiers.append(make_classifier(seed, 300, tol=0.25).fit(X, y))

    stopped = [classifier for classifier in classifiers if classifier.stop_reason_ == "tol"]
    assert len(stopped) > RUN_COUNT / 2
    assert all(classifier.excess_risk_bound_ <= 0.25 for classifier in stopped)
    assert_bounds_cover_test_error(classifiers)


@pytest.mark.parametrize("certified_rows", ["holdout", "new"])
def test_certify_tightens_valid_bound_without_changing_model(certified_rows):
    classifiers = []
    improvements = []
    for seed in range(RUN_COUNT):
        X, y = make_gaussian_classes(1500, seed=seed, std=2)
        classifier = make_classifier(seed, 40, audit=0.15).fit(X, y)
        initial_bound = classifier.excess_risk_bound_
        initial_scores = classifier.decision_function(X)

        if certified_rows == "holdout":
            classifier.certify(X, y, tol=0.2, budget=150)
        else:
            X_new, y_new = make_gaussian_classes(300, seed=seed + RUN_COUNT, std=2)
            classifier.certify(X_new, y_new, tol=0.2, budget=150)

        np.testing.assert_array_equal(classifier.decision_function(X), initial_scores)
        assert classifier.n_queries_ <= 190
        classifiers.append(classifier)
        improvements.append(initial_bound - classifier.excess_risk_bound_)

    assert np.median(improvements) > 0.05
    assert_bounds_cover_test_error(classifiers)


def test_certify_rejects_rows_available_for_training():
    X, y = make_gaussian_classes(500)
    classifier = make_classifier(0, audit=0).fit(X, y)
    all_positions = np.arange(500)
    unlabeled_positions = np.setdiff1d(all_positions, classifier.query_log_["index"])

    assert classifier.excess_risk_bound_ == 1.0
    for positions in (all_positions, unlabeled_positions):
        with pytest.raises(ValueError, match="needs new rows"):
            classifier.certify(X[positions], y[positions])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The budget of")
@pytest.mark.parametrize(
    "parameters",
    [{"budget": "auto"}, {"budget": 0.1}, {"budget": 60}, {"budget": None, "tol": 0.3}],
)
def test_bound_covers_error_on_stream_sorted_by_class(parameters):
    classifiers = []
    for seed in range(RUN_COUNT // 2):
        X, y = make_gaussian_classes(1500, seed=seed, std=2)
        order = np.argsort(y)
        classifier = make_classifier(seed, **parameters)
        classifiers.append(fit_in_chunks(classifier, X[order], y[order], 100))

    if parameters["budget"] == 60:
        # This budget is exhausted long before the stream ends.
        assert_bounds_cover_test_error(classifiers, max_median_slack=1)
        assert np.median([classifier.excess_risk_bound_ for classifier in classifiers]) == 1.0
    else:
        assert_bounds_cover_test_error(classifiers)


@pytest.mark.parametrize("mode", ["pool", "stream"])
def test_audit_labels_do_not_change_model(Estimator, mode):
    X, y = make_gaussian_classes(600)

    def fit_classifier(labels):
        classifier = Estimator(0.15, random_state=0)
        if mode == "pool":
            return classifier.fit(X, labels)
        return fit_in_chunks(classifier, X, labels, 50)

    original = fit_classifier(y)
    y_corrupted = y.copy()
    y_corrupted[get_logged_indices(original, "audit")] = 5
    corrupted = fit_classifier(y_corrupted)

    np.testing.assert_array_equal(original.predict_proba(X), corrupted.predict_proba(X))
    assert original.excess_risk_bound_ < corrupted.excess_risk_bound_ == 1.0


def test_fit_rejects_unreachable_tol_before_querying():
    X, y = make_gaussian_classes(2000)
    labeler = RecordingLabeler(y)

    with pytest.raises(ValueError, match="tol=0.001 needs at least"):
        IWALSigmaClassifier(200, tol=0.001).fit(X, Oracle(labeler, X))

    assert not labeler.queried_ids


def test_bound_covers_error_if_only_easy_rows_are_labeled():
    X, y = make_gaussian_classes(1000, std=2)
    classifier = make_classifier(0, 200)
    positions = classifier.ask(X, 200)
    easy_positions = positions[np.abs(X[positions, 0] - X[positions, 1]) > 4]

    classifier.tell(X, easy_positions, y[easy_positions])

    assert classifier.excess_risk_bound_ > compute_error_rate(classifier, X_TEST, Y_TEST)


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["resume", "search", "known", "abstentions"])
def test_bound_covers_error_with_oracle(scenario, monkeypatch):
    classifiers = []
    for seed in range(RUN_COUNT // 2):
        set_store_salt(monkeypatch, seed)
        X, y = make_gaussian_classes(400, seed=seed, std=2)
        is_hard = np.abs(X[:, 0] - X[:, 1]) < 1.5
        answers = np.where(is_hard, None, y) if scenario == "abstentions" else y
        known = None
        if scenario == "known":
            known = {int(position): y[position] for position in np.flatnonzero(~is_hard)[:150]}
        oracle = Oracle(RecordingLabeler(answers), X, known=known)

        if scenario == "resume":
            make_classifier(None, 30).fit(X, oracle)
        if scenario == "search":
            splitter = ShuffleSplit(1, test_size=0.3, random_state=0)
            search = GridSearchCV(make_classifier(None), {"C0": [1, 8]}, cv=splitter)
            classifiers.append(search.fit(X, oracle).best_estimator_)
        else:
            classifiers.append(make_classifier(None).fit(X, oracle))

    assert_bounds_cover_test_error(classifiers, max_median_slack=0.4)


@pytest.mark.slow
def test_bound_covers_error_with_duplicate_items(monkeypatch):
    # The model can only memorize the random labels, so a leak through duplicates would show.
    slacks = []
    for seed in range(RUN_COUNT // 2):
        set_store_salt(monkeypatch, seed)
        rng = np.random.default_rng(seed)
        items = rng.standard_normal((150, 30))
        labels = rng.integers(2, size=150)
        item_indices = rng.integers(150, size=600)
        oracle = Oracle(RecordingLabeler(labels[item_indices]), items[item_indices])

        # The second fit resumes from the labels of the first.
        for _ in range(2):
            classifier = make_classifier(None, 60, hypotheses="auto")
            classifier.fit(items[item_indices], oracle)
        slacks.append(classifier.excess_risk_bound_ - compute_error_rate(classifier, items, labels))

    assert_few_violations(slacks)
