"""Tests of the behavior that the three estimators share."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import compute_error_rate, fit_in_chunks, make_gaussian_classes
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from skactive import IWALClassifier, IWALSigmaClassifier, MarginActiveClassifier, PoolFeatures


def fit_in_mode(clf, X, y, mode, chunk_size):
    """Fit ``clf`` on a pool or on a stream of chunks, and return it."""
    if mode == "pool":
        return clf.fit(X, y)
    return fit_in_chunks(clf, X, y, chunk_size)


@parametrize_with_checks([IWALSigmaClassifier(), PoolFeatures()])
def test_sklearn_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks([IWALClassifier(), MarginActiveClassifier()])
def test_sklearn_checks_other_estimators(estimator, check):
    check(estimator)


def test_pipeline_learns_digits(Estimator, digits):
    X, X_test, y, y_test = digits
    scaler = StandardScaler()
    clf = Estimator(budget=150, random_state=0)

    pipeline = make_pipeline(scaler, clf).fit(X, y)

    assert pipeline.score(X_test, y_test) >= 0.93
    assert len(clf.query_log_) == clf.n_queries_ <= 150
    disagreement = clf.version_space_.disagreement(scaler.transform(X_test))
    is_error = pipeline.predict(X_test) != y_test
    assert 0 <= disagreement.min() <= disagreement.max() <= 1
    assert roc_auc_score(is_error, disagreement) > 0.8


def test_grid_search_over_C0(Estimator):
    X, y = make_gaussian_classes()
    search = GridSearchCV(Estimator(budget=30, random_state=0), {"C0": [0.5, 8]}, cv=2)

    search.fit(X, y)

    assert search.cv_results_["mean_test_score"].min() > 0.9


@pytest.mark.parametrize("mode", ["pool", "stream"])
@pytest.mark.slow
def test_query_count_increases_with_C0(Estimator, mode):
    X, y = make_gaussian_classes(800, std=1.2)

    query_counts = []
    for C0 in (0.1, 2, 30):
        clf = Estimator(None, C0=C0, hypotheses="linear", audit=0, random_state=0)
        fit_in_mode(clf, X, y, mode, chunk_size=50)
        query_counts.append(clf.n_queries_)

    assert query_counts[0] < query_counts[1] < query_counts[2]


@pytest.mark.slow
def test_iwal_sigma_queries_less_than_iwal_on_clean_data():
    X, y = make_gaussian_classes(1000, std=0.7)

    iwal_sigma = IWALSigmaClassifier(None, audit=0, random_state=0).fit(X, y)
    iwal = IWALClassifier(None, audit=0, random_state=0).fit(X, y)

    assert iwal_sigma.n_queries_ < iwal.n_queries_
    assert iwal_sigma.stop_reason_ == "agreement"


def test_fit_ignores_unqueried_labels(Estimator):
    X, y = make_gaussian_classes()
    reference = Estimator(40, random_state=0).fit(X, y)
    masked_y = np.full_like(y, 7)
    masked_y[reference.query_log_["index"]] = reference.query_log_["label"]

    clf = Estimator(40, random_state=0).fit(X, masked_y)

    np.testing.assert_array_equal(clf.predict_proba(X), reference.predict_proba(X))


@pytest.mark.parametrize("batch_size", [1, 7])
def test_ask_tell_matches_fit(Estimator, batch_size):
    X, y = make_gaussian_classes(class_count=3)
    reference = Estimator(45, batch_size=batch_size, random_state=0).fit(X, y)

    # Neither pickling nor predicting may change the selected rows.
    clf = Estimator(45, random_state=0)
    while len(positions := clf.ask(X, batch_size)):
        clf = pickle.loads(pickle.dumps(clf))
        clf.tell(X, positions, y[positions])
        clf.predict(X[:2])

    assert list(clf.query_log_) == list(reference.query_log_)
    np.testing.assert_allclose(clf.predict_proba(X), reference.predict_proba(X), atol=1e-3)


def test_tell_accepts_partial_corrected_and_unrequested_labels():
    X, y = make_gaussian_classes()
    clf = IWALSigmaClassifier(20, audit=0, random_state=0)
    first_batch = clf.ask(X, 12)
    second_batch = clf.ask(X, 12)
    asked_positions = np.union1d(first_batch, second_batch)
    assert len(asked_positions) == 20

    clf.tell(X, second_batch[::-1], y[second_batch[::-1]])
    assert set(clf.pending_) == set(first_batch)

    clf.tell(X, first_batch, 1 - y[first_batch])
    clf.tell(X, first_batch, y[first_batch])
    unrequested_positions = np.setdiff1d(np.arange(300), asked_positions)[:5]
    clf.tell(X, unrequested_positions, y[unrequested_positions])
    assert clf.n_queries_ == 20
    assert len(clf.query_log_) == 25
    np.testing.assert_array_equal(clf.query_log_["label"], y[clf.query_log_["index"]])
    assert compute_error_rate(clf, X, y) < 0.1

    assert len(clf.ask(X, 5)) == 0
    assert len(clf.set_params(budget=23).ask(X, 5)) == 3


@pytest.mark.parametrize("exception_type", [ConnectionError, KeyboardInterrupt])
def test_fit_keeps_labels_when_labeler_fails(Estimator, exception_type):
    X, _ = make_gaussian_classes()
    y = X[:, 0] > X[:, 1]
    queried_rows = []

    def label_rows(rows):
        if len(queried_rows) == 24:
            raise exception_type
        queried_rows.extend(rows)
        return rows[:, 0] > rows[:, 1]

    clf = Estimator(50, batch_size=4, random_state=0)
    with pytest.raises(exception_type):
        clf.fit(X, label_rows)

    np.testing.assert_array_equal(X[clf.query_log_["index"]], queried_rows)
    assert clf.stop_reason_ == "interrupted"
    assert compute_error_rate(clf, X, y) < 0.1

    while len(positions := clf.ask(X, 10)):
        clf.tell(X, positions, y[positions])
    assert len(set(clf.query_log_["index"])) == clf.n_queries_ == 50


@pytest.mark.parametrize("loss", ["hinge", "logistic", "squared"])
@pytest.mark.parametrize("class_count", [2, 3])
def test_convex_loss_uses_importance_weights(loss, class_count):
    X, y = make_gaussian_classes(800, class_count)

    clf = IWALSigmaClassifier(120, loss=loss, audit=0, random_state=0).fit(X, y)

    log = pd.DataFrame(clf.query_log_)
    assert 0 < log.probability.min() < 0.9
    np.testing.assert_allclose(log.weight * log.probability, 1)
    assert compute_error_rate(clf, X, y) < 0.1


@pytest.mark.parametrize("mode", ["pool", "stream"])
def test_importance_weights_sum_to_row_count(mode):
    X, y = make_gaussian_classes(3000, std=2)
    clf = IWALSigmaClassifier(
        None, C0=100, hypotheses="linear", loss="hinge", audit=0, batch_size=20, random_state=0
    )

    fit_in_mode(clf, X, y, mode, chunk_size=100)

    assert clf.n_queries_ < 2000
    assert clf.query_log_["weight"].sum() == pytest.approx(3000, rel=0.1)


@pytest.mark.filterwarnings("ignore:The built-in model is used", "ignore:The least populated")
@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(10),
        SVC(),
        LinearSVC(),
        KNeighborsClassifier(),
        CalibratedClassifierCV(LinearSVC()),
    ],
)
def test_margin_accepts_any_classifier(estimator):
    X, class_indices = make_gaussian_classes(400, 3)
    y = np.array(["a", "b", "c"])[class_indices]
    clf = MarginActiveClassifier(60, estimator=estimator, batch_size=5, random_state=0)

    predictions = clf.fit(X, y).predict(X)

    assert compute_error_rate(clf, X, y) < 0.12
    np.testing.assert_array_equal(predictions, clf.classes_[clf.predict_proba(X).argmax(axis=1)])
    assert np.mean(predictions == clf.classes_[clf.estimator_.predict(X)]) > 0.99


def test_margin_version_space_shrinks_with_budget():
    X, _ = make_gaussian_classes(20_000)
    y = X[:, 0] > X[:, 1]

    low_budget = MarginActiveClassifier(40, hypotheses="linear", random_state=0).fit(X, y)
    high_budget = MarginActiveClassifier(1000, hypotheses="linear", random_state=0).fit(X, y)

    assert high_budget.version_space_.angle < low_budget.version_space_.angle
    assert high_budget.version_space_.disputed < low_budget.version_space_.disputed


def test_predict_proba_is_calibrated():
    X, y = make_gaussian_classes(6000, 3, std=1.8)
    clf = IWALSigmaClassifier(200, audit=0, batch_size=10, random_state=0).fit(X[:2000], y[:2000])

    confidence = clf.predict_proba(X[2000:]).max(axis=1)
    is_correct = clf.predict(X[2000:]) == y[2000:]

    for tercile in np.array_split(np.argsort(confidence), 3):
        assert confidence[tercile].mean() == pytest.approx(is_correct[tercile].mean(), abs=0.1)


def test_fit_finds_small_cluster_of_rare_class():
    X = np.random.default_rng(0).standard_normal((3000, 6))
    X[:30, 0] += 6
    X[30:45, 1] -= 7
    y = np.zeros(3000, dtype=int)
    y[:45] = 1

    clf = IWALSigmaClassifier(150, class_weight="balanced", batch_size=5, random_state=0).fit(X, y)

    assert clf.predict(X[30:45]).mean() > 0.8
    assert balanced_accuracy_score(y, clf.predict(X)) > 0.93


def test_fit_queries_all_parts_of_large_pool(tmp_path):
    X, y = make_gaussian_classes(60_000)
    np.save(tmp_path / "pool.npy", X.astype(np.float32))
    mapped_X = np.load(tmp_path / "pool.npy", mmap_mode="r")

    clf = IWALSigmaClassifier(300, hypotheses="linear", random_state=0).fit(mapped_X, y)

    query_counts, _ = np.histogram(clf.query_log_["index"], bins=6, range=(0, 60_000))
    assert query_counts.min() > 20


def test_progress_bar_and_reprs_show_label_counts(capsys):
    X, y = make_gaussian_classes()

    clf = IWALSigmaClassifier(20, verbose=1, random_state=0).fit(X, y)

    progress_output = capsys.readouterr().err
    assert f"bound={clf.excess_risk_bound_:.3f}" in progress_output
    assert "20/20" in progress_output

    expected_prefix = "QueryLog: 20 labels, 3 of them for the audit\nindex  label"
    assert repr(clf.query_log_).startswith(expected_prefix)
    assert "17 labels" in repr(clf.version_space_)

    expected_columns = ["index", "label", "probability", "weight", "round", "purpose", "labeler"]
    assert list(pd.DataFrame(clf.query_log_)) == expected_columns
