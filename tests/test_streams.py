"""Training on a stream: budgets, new classes, concept drift, prefiltering and buffering."""

import pickle
import warnings

import numpy as np
import pytest
from helpers import compute_error_rate, fit_in_chunks, get_logged_indices, make_gaussian_classes
from scipy.stats import binomtest, ks_2samp
from sklearn.datasets import make_moons
from sklearn.exceptions import NotFittedError

from skactive import IWALSigmaClassifier
from skactive._engine.stream_buffer import StreamBuffer


def make_stream_sorted_by_class():
    X, y = make_gaussian_classes(2000, 4, std=0.7)
    order = np.argsort(y, kind="stable")
    return X[order], y[order]


def assert_logged_labels_match(classifier, y):
    log = classifier.query_log_
    np.testing.assert_array_equal(log["label"], y[log["index"]])


@pytest.fixture
def buffered_chunk_sizes(monkeypatch):
    """Enable the prefilter from 20 labels on, and record the size of each buffered chunk."""
    sizes = []
    try_add = StreamBuffer.try_add

    def try_add_and_record(buffer, X, rng):
        is_buffered = try_add(buffer, X, rng)
        if is_buffered:
            sizes.append(len(X))
        return is_buffered

    monkeypatch.setattr("skactive._strategies.prefilter.MIN_LABEL_COUNT", 20)
    monkeypatch.setattr(StreamBuffer, "try_add", try_add_and_record)
    return sizes


@pytest.mark.parametrize("chunk_size", [1, 7, 400])
def test_partial_fit_learns_with_any_chunk_size(Estimator, chunk_size):
    X, y = make_gaussian_classes(400, 3)
    X_test, y_test = make_gaussian_classes(1000, 3, seed=1)

    classifier = fit_in_chunks(Estimator(random_state=0), X, y, chunk_size)

    assert 20 < classifier.n_queries_ <= 100
    assert_logged_labels_match(classifier, y)
    assert compute_error_rate(classifier, X_test, y_test) < 0.08


def test_default_budget_allows_stream_queries_after_fit(Estimator):
    X, y = make_gaussian_classes(6000, std=1.5)
    classifier = Estimator(hypotheses="linear", random_state=0).fit(X[:1000], y[:1000])

    fit_in_chunks(classifier, X[1000:], y[1000:], 250)

    assert np.sum(classifier.query_log_["index"] >= 5000) > 5
    assert classifier.n_queries_ <= 200 + 5 * 5000**0.5


def test_total_budget_is_enforced_and_warns_once():
    X, y = make_gaussian_classes(1000)

    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        classifier = fit_in_chunks(IWALSigmaClassifier(30, random_state=0), X, y, 50)

    assert classifier.n_queries_ == 30
    assert classifier.stop_reason_ == "budget"
    assert len(caught_warnings) == 1
    assert "budget of 30" in str(caught_warnings[0].message)


def test_fractional_budget_is_spent_evenly():
    X, y = make_gaussian_classes(4000, std=1.5)
    classifier = IWALSigmaClassifier(0.05, hypotheses="linear", random_state=0)

    fit_in_chunks(classifier, X, y, 20)

    indices = classifier.query_log_["index"]
    for seen_count in range(20, 4001, 20):
        assert np.sum(indices < seen_count) <= 0.05 * seen_count
    counts_per_quarter, _ = np.histogram(indices, 4, (0, 4000))
    assert counts_per_quarter.min() > 30


def test_partial_fit_learns_all_classes_of_sorted_stream(Estimator):
    X, y = make_stream_sorted_by_class()

    classifier = fit_in_chunks(Estimator(random_state=0), X, y, 100)

    assert classifier.classes_.tolist() == [0, 1, 2, 3]
    assert compute_error_rate(classifier, X, y) < 0.05


@pytest.mark.parametrize("seed", range(1, 4))
def test_drift_detection_keeps_labels_of_sorted_stream(seed):
    X, y = make_stream_sorted_by_class()

    classifier = fit_in_chunks(IWALSigmaClassifier(random_state=seed), X, y, 100)

    assert classifier.version_space_.ridge.n_samples == classifier.query_log_.training_count


@pytest.mark.parametrize("hypotheses", ["auto", "linear"])
@pytest.mark.parametrize("drift", ["flip", "rotation"])
def test_model_recovers_after_drift(hypotheses, drift):
    X = np.random.default_rng(0).standard_normal((8000, 4))
    y_after_drift = X[:, 0] < 0 if drift == "flip" else X[:, 1] > 0
    y = np.where(np.arange(8000) < 4000, X[:, 0] > 0, y_after_drift)
    classifier = IWALSigmaClassifier(0.05, hypotheses=hypotheses, random_state=0)

    fit_in_chunks(classifier, X[:7000], y[:7000], 100)

    assert compute_error_rate(classifier, X[7000:], y[7000:]) < 0.06


def test_declared_classes_fix_columns_and_reject_other_labels():
    X, y = make_gaussian_classes(100)

    classifier = IWALSigmaClassifier(random_state=0).partial_fit(X, y, classes=[0, 1, 2])

    assert classifier.predict_proba(X).shape == (100, 3)
    with pytest.raises(ValueError, match="matches none"):
        classifier.partial_fit(X + 5, np.full(100, 9))


def test_classifier_pickles_if_only_row_is_audited():
    X, y = make_gaussian_classes(1)
    classifier = IWALSigmaClassifier(1.0, audit=0.99, random_state=0)

    classifier.partial_fit(X, y, classes=[0, 1])

    assert pickle.loads(pickle.dumps(classifier)).excess_risk_bound_ == 1.0
    with pytest.raises(NotFittedError):
        classifier.predict(X)


@pytest.mark.parametrize(("hypotheses", "class_count"), [("linear", 2), ("linear", 3), ("auto", 2)])
def test_buffer_counts_rows_and_respects_budget(buffered_chunk_sizes, hypotheses, class_count):
    X, y = make_gaussian_classes(6000, class_count, column_count=3)
    classifier = IWALSigmaClassifier(0.015, hypotheses=hypotheses, random_state=0)

    # A caller may reuse one array for all chunks.
    chunk = np.empty((2, 3))
    for start in range(0, len(X), 2):
        end = start + 2
        chunk[:] = X[start:end]
        classifier.partial_fit(chunk, y[start:end])
        assert classifier.n_queries_ <= 0.015 * end

    assert sum(buffered_chunk_sizes) > 1200
    assert classifier.n_queries_ > 75
    assert compute_error_rate(classifier, X, y) < 0.05
    assert_logged_labels_match(classifier, y)

    # Rows that were seen before add nothing to the budget.
    query_count = classifier.n_queries_
    fit_in_chunks(classifier, X[:2000], y[:2000], 2)

    assert classifier.n_queries_ <= query_count + 8


@pytest.mark.usefixtures("buffered_chunk_sizes")
def test_buffer_preserves_pickling_validation_and_parameter_changes():
    X, y = make_gaussian_classes(4000, column_count=2)
    classifier = IWALSigmaClassifier(0.02, hypotheses="linear", random_state=0)
    fit_in_chunks(classifier, X[:3000], y[:3000], 3)
    restored = pickle.loads(pickle.dumps(classifier))

    fit_in_chunks(classifier, X[3000:3500], y[3000:3500], 1)
    fit_in_chunks(restored, X[3000:3500], y[3000:3500], 1)

    assert list(classifier.query_log_) == list(restored.query_log_)

    # This row is so far from the boundary that it would be buffered.
    distant_row = np.array([[9.0, 0]])
    with pytest.raises(ValueError, match="infinity"):
        classifier.partial_fit(np.array([[np.inf, 0]]), np.array([0]))
    with pytest.raises(ValueError, match="inconsistent"):
        classifier.partial_fit(distant_row, np.array([0, 1]))
    with pytest.raises(ValueError, match="hypotheses has changed"):
        restored.set_params(hypotheses="auto").partial_fit(distant_row, y[:1])

    query_count = classifier.n_queries_
    classifier.set_params(budget=0.5, C0=1e4)
    fit_in_chunks(classifier, X[3500:], y[3500:], 1)

    assert classifier.n_queries_ > query_count + 200


def test_audit_samples_uniformly_despite_buffering(buffered_chunk_sizes):
    X, y = make_gaussian_classes(15_000, column_count=2)
    classifier = IWALSigmaClassifier(0.02, hypotheses="linear", audit=0.7, random_state=0)

    fit_in_chunks(classifier, X, y, 3)

    audit_indices = np.array(get_logged_indices(classifier, "audit"))
    late_indices = audit_indices[audit_indices > 7000]
    signed_margins = X @ [1, -1]
    assert sum(buffered_chunk_sizes) > 6000
    assert binomtest(len(late_indices), 8000, 0.7 * 0.02).pvalue > 0.001
    assert ks_2samp(signed_margins[late_indices], signed_margins).pvalue > 0.001


def test_prefilter_preserves_accuracy_on_curved_boundary(monkeypatch):
    X, y = make_moons(40_000, noise=0.15, random_state=0)

    def compute_test_error():
        classifier = IWALSigmaClassifier(0.004, random_state=0)
        fit_in_chunks(classifier, X[:35_000], y[:35_000], 2500)
        return compute_error_rate(classifier, X[35_000:], y[35_000:])

    error_without_prefilter = compute_test_error()
    monkeypatch.setattr("skactive._strategies.prefilter.MIN_LABEL_COUNT", 20)
    monkeypatch.setattr("skactive._strategies.prefilter.MAX_BASIS_SIZE", 80)
    monkeypatch.setattr("skactive._models.refit_schedule.REFIT_DIVISOR", 2)

    assert compute_test_error() < error_without_prefilter + 0.005
