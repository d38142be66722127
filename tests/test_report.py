"""The report: the coverage of its intervals, the accuracy of its estimates, and its text."""

import pickle
import re

import numpy as np
import pytest
from helpers import (
    RecordingLabeler,
    assert_covers,
    compute_error_rate,
    fit_in_chunks,
    make_gaussian_classes,
)
from scipy.stats import binomtest
from sklearn.metrics import precision_score, recall_score

from skactive import IWALSigmaClassifier, MarginActiveClassifier
from skactive.plot import BoundDisplay


def compute_slack(estimate, true_value):
    """Return the distance from ``true_value`` to the nearer limit, negative if it is outside."""
    return min(true_value - estimate.low, estimate.high - true_value)


def find_audit_errors(classifier, X):
    """Return whether the classifier predicts each audit row incorrectly."""
    records = [record for record in classifier.query_log_ if record.purpose == "audit"]
    predictions = classifier.predict(X[[record.index for record in records]])
    return predictions != [record.label for record in records]


@pytest.mark.parametrize("scenario", ["pool", "certified", "abstaining", "pool and stream"])
@pytest.mark.slow
def test_intervals_cover_true_values(scenario):
    X_test, y_test = make_gaussian_classes(20_000, 3, seed=999, std=1.6)
    slacks = {"error": [], "precision": [], "recall": [], "share": []}
    for seed in range(25):
        X, y = make_gaussian_classes(2000, 3, seed, std=1.6)
        classifier = IWALSigmaClassifier(
            100, hypotheses="linear", audit=0.5, batch_size=25, random_state=seed
        )
        if scenario == "pool and stream":
            classifier.fit(X[:500], y[:500])
            classifier.set_params(budget=0.1)
            fit_in_chunks(classifier, X[500:], y[500:], 500)
        elif scenario == "abstaining":
            is_hard = np.ptp(X[:, :3], axis=1) < 2
            classifier.fit(X, RecordingLabeler(np.where(is_hard, None, y)))
        else:
            classifier.fit(X, y)
        if scenario == "certified":
            classifier.certify(X, y, tol=0.25)

        report = classifier.report()

        predictions = classifier.predict(X_test)
        precision = precision_score(y_test, predictions, average=None)[0]
        recall = recall_score(y_test, predictions, average=None)[0]
        slacks["error"].append(compute_slack(report.error, np.mean(predictions != y_test)))
        slacks["precision"].append(compute_slack(report.precision[0], precision))
        slacks["recall"].append(compute_slack(report.recall[0], recall))
        slacks["share"].append(compute_slack(report.share[0], 1 / 3))

    for metric_slacks in slacks.values():
        assert_covers(metric_slacks)


def test_error_interval_equals_exact_binomial_interval():
    X, y = make_gaussian_classes(1000, std=2)
    classifier = IWALSigmaClassifier(100, audit=0.4, random_state=0).fit(X, y)
    is_error = find_audit_errors(classifier, X)
    expected = binomtest(int(is_error.sum()), len(is_error)).proportion_ci()

    error = classifier.report().error

    assert (error.low, error.high) == pytest.approx(expected)


@pytest.mark.slow
def test_error_estimate_is_more_accurate_than_audit_rate():
    report_deviations = []
    audit_deviations = []
    for seed, std in enumerate(np.linspace(1, 2.5, 16)):
        X, y = make_gaussian_classes(8000, 2 + seed % 3, seed, std)
        classifier = IWALSigmaClassifier(batch_size=20, random_state=seed).fit(X[:2000], y[:2000])
        test_error = compute_error_rate(classifier, X[2000:], y[2000:])
        report_deviations.append(abs(classifier.report().error.value - test_error))
        audit_deviations.append(abs(find_audit_errors(classifier, X).mean() - test_error))

    assert np.mean(report_deviations) < 0.6 * np.mean(audit_deviations)


def test_report_has_no_side_effects_and_narrows_after_certify(Estimator):
    X, y = make_gaussian_classes(3000, 3)
    labeler = RecordingLabeler(y)
    classifier = Estimator(80, batch_size=10, random_state=0).fit(X, labeler)
    initial_pickle = pickle.dumps(classifier)

    initial = classifier.report()

    assert len(labeler.queried_ids) == 80
    assert pickle.dumps(classifier) == initial_pickle

    certified = classifier.certify(X, labeler, budget=300).report()

    initial_estimates = [initial.error, *initial.recall.values()]
    certified_estimates = [certified.error, *certified.recall.values()]
    for before, after in zip(initial_estimates, certified_estimates, strict=True):
        assert after.high - after.low < (before.high - before.low) / 2
        assert after.low <= after.value <= after.high
    assert sum(share.value for share in certified.share.values()) == pytest.approx(1)
    assert f"error {certified.error.value:.1%}" in str(certified)
    assert "312 random rows" in str(certified)


def test_missed_lists_unpredictable_rare_class():
    X, codes = make_gaussian_classes(4000, std=0.5)
    is_rare = np.random.default_rng(0).random(4000) < 0.03
    y = np.where(is_rare, "fraud\x1b", np.array(["a", "b"])[codes])
    classifier = IWALSigmaClassifier(60, batch_size=10, random_state=0).fit(X, y)

    report = classifier.certify(X, y).report()

    assert report.error.value < 0.06
    assert report.missed == ["fraud\x1b"]
    assert report.recall["fraud\x1b"].value < 0.2
    assert "of fraud\\x1b is missed" in str(report)


def test_missed_omits_predictable_rare_class():
    X, y = make_gaussian_classes(8000, std=0.5)
    is_kept = (y == 0) | (np.arange(8000) % 30 == 0)

    classifier = IWALSigmaClassifier(batch_size=10, random_state=0).fit(X[is_kept], y[is_kept])

    assert not classifier.report().missed


def test_unseen_class_limit_includes_abstentions():
    X, y = make_gaussian_classes(1000, 3, std=0.5)
    labeler = RecordingLabeler(np.where(y == 2, None, y))

    report = IWALSigmaClassifier(batch_size=20, random_state=0).fit(X, labeler).report()

    assert f"{report.n_unknown} more have no usable label" in str(report)
    max_percentage = float(re.search(r"may have up to ([\d.]+)%", str(report))[1])
    assert max_percentage > 100 / 3


@pytest.mark.parametrize(
    "classifier",
    [
        IWALSigmaClassifier(60, audit=0, random_state=0),
        MarginActiveClassifier(60, audit=0, schedule="noise_adaptive", random_state=0),
    ],
)
@pytest.mark.parametrize("class_count", [1, 2])
def test_intervals_are_trivial_without_audit(classifier, class_count):
    X, y = make_gaussian_classes(class_count=class_count)

    report = classifier.fit(X, y).report()

    assert (report.error.low, report.error.high) == (0, 1)
    assert (report.recall[0].low, report.recall[0].high) == (0, 1)
    assert report.error.value < 0.2
    assert "only the predicted probabilities" in str(report)


def test_candidates_rank_finite_class_with_valid_intervals():
    angles = np.linspace(0, 1.2, 7)
    hypotheses = np.column_stack([np.cos(angles), np.sin(angles)])
    # With 10% label noise, the excess risk is 0.8 times the disagreement with the true separator.
    excess_risks = 0.8 * angles / np.pi
    min_slacks = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((1500, 2))
        y = (X[:, 0] > 0) ^ (rng.random(1500) < 0.1)
        abstention_rate = 0.05 if seed % 2 else 0
        answers = np.where(rng.random(1500) < abstention_rate, None, y)
        classifier = IWALSigmaClassifier(150, hypotheses=hypotheses, random_state=seed)
        classifier.fit(X, RecordingLabeler(answers))
        if seed % 4 > 1:
            classifier.certify(X, RecordingLabeler(answers), budget=100)

        candidates = classifier.report().candidates

        best_index = classifier.version_space_.best_index
        distances = [candidate.distance.value for candidate in candidates[1:]]
        surviving_indices = {candidate.index for candidate in candidates if candidate.survives}
        assert candidates[0] == (best_index, (0, 0, 0), True)
        assert distances == sorted(distances)
        assert surviving_indices == set(classifier.version_space_.indices)

        true_distances = excess_risks - excess_risks[best_index]
        slacks = [
            compute_slack(candidate.distance, true_distances[candidate.index])
            for candidate in candidates[1:]
        ]
        min_slacks.append(min(slacks))

    assert_covers(min_slacks)
    assert "risk minus the best" in str(classifier.report())


def test_error_estimate_appears_in_progress_bar_and_display(capsys):
    X, y = make_gaussian_classes()

    classifier = IWALSigmaClassifier(60, verbose=1, random_state=0).fit(X, y)

    error = classifier.report().error.value
    expected_text = f"error={error:.3f}, bound={classifier.excess_risk_bound_:.3f}"
    assert expected_text in capsys.readouterr().err
    assert BoundDisplay.from_estimator(classifier).estimates[-1] == pytest.approx(error)
