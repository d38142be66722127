"""Tests of budget accounting, of reruns on a store, and of known labels."""

import pickle
import shutil

import numpy as np
import pytest
from helpers import (
    RecordingLabeler,
    compute_error_rate,
    fit_in_chunks,
    get_logged_indices,
    make_gaussian_classes,
)
from sklearn.model_selection import GridSearchCV, ShuffleSplit

from skactive import IWALSigmaClassifier, MarginActiveClassifier, Oracle

pytestmark = pytest.mark.filterwarnings("ignore:The budget of")


def test_int_budget_is_shared_by_successive_pools(Estimator, row_count):
    clf = Estimator(100, random_state=0)

    for seed in range(4):
        X, y = make_gaussian_classes(row_count, seed=seed, std=2)
        while len(rows := clf.ask(X, 50)):
            clf.tell(X, rows, y[rows])

        assert clf.n_queries_ == 100
        assert clf.excess_risk_bound_ < 0.6


def test_bound_uses_audit_labels_of_all_pools():
    clf = IWALSigmaClassifier(200, hypotheses="linear", C0=1e4, random_state=0)

    for seed in range(10):
        X, y = make_gaussian_classes(500, seed=seed, std=0.5)
        rows = clf.ask(X, 20)
        clf.tell(X, rows, y[rows])

    # This is the bound for 30 audit labels without an error.
    assert clf.excess_risk_bound_ == pytest.approx(0.095, abs=0.001)


@pytest.mark.slow
def test_fractional_budget_applies_to_stream_after_fit(Estimator, row_count):
    X, y = make_gaussian_classes(row_count + 4000, std=1.5)
    clf = Estimator(300, batch_size=10, random_state=1).fit(X[:row_count], y[:row_count])

    clf.set_params(budget=0.05)
    fit_in_chunks(clf, X[row_count:], y[row_count:], 200)

    stream_audit_count = sum(index >= row_count for index in get_logged_indices(clf, "audit"))
    assert 180 <= clf.n_queries_ - 300 <= 200
    assert 15 <= stream_audit_count <= 45
    assert compute_error_rate(clf, X, y) < clf.excess_risk_bound_ < 0.3


def test_bound_of_pool_changes_little_after_small_chunk():
    X, y = make_gaussian_classes(1010)
    clf = IWALSigmaClassifier(300, hypotheses="linear", batch_size=10, random_state=0)
    pool_bound = clf.fit(X[:1000], y[:1000]).excess_risk_bound_

    clf.set_params(budget=0.05).partial_fit(X[1000:], y[1000:])

    assert clf.excess_risk_bound_ < pool_bound + 0.05


def test_lowered_fractional_budget_applies_only_to_later_rows():
    X, y = make_gaussian_classes(8000, std=2)
    clf = IWALSigmaClassifier(0.1, hypotheses="linear", random_state=0)
    initial_query_count = fit_in_chunks(clf, X[:4000], y[:4000], 200).n_queries_

    clf.set_params(budget=0.01)
    fit_in_chunks(clf, X[4000:], y[4000:], 200)

    assert 30 <= clf.n_queries_ - initial_query_count <= 40


def run_ask_tell(clf, X, oracle):
    while len(rows := clf.ask(X, 20)):
        clf.tell(X, rows, oracle)


def run_ask_tell_with_oracle(clf, X, oracle):
    while len(rows := clf.ask(X, 20, oracle=oracle)):
        clf.tell(X, rows, oracle)


def run_fit_with_several_oracles(clf, X, *oracles):
    clf.fit(X, list(oracles))


def run_fit_then_stream(clf, X, oracle):
    pool_size = len(X) - 600
    clf.set_params(budget="auto").fit(X[:pool_size], oracle[:pool_size])
    fit_in_chunks(clf, X[pool_size:], oracle[pool_size:], 100)


def run_fit_until_agreement(clf, X, oracle):
    clf.set_params(budget=None, C0=1e-3).fit(X, oracle)


def run_fit_until_tol(clf, X, oracle):
    clf.set_params(budget=400, tol=0.3).fit(X, oracle)


def run_certify_and_score(clf, X, oracle):
    clf.fit(X, oracle)
    clf.certify(X, oracle, budget=30)
    clf.score(X, oracle)


def run_score_without_audit(clf, X, oracle):
    clf.set_params(audit=0).fit(X, oracle)
    clf.score(X, oracle)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run_script", "tasks"),
    [
        (run_ask_tell, "a"),
        (run_ask_tell_with_oracle, "a"),
        (run_fit_with_several_oracles, "abc"),
        (run_fit_then_stream, "a"),
        (run_fit_until_agreement, "a"),
        (run_fit_until_tol, "a"),
        (run_certify_and_score, "a"),
        (run_score_without_audit, "a"),
    ],
)
def test_rerun_queries_nothing_after_finished_script(
    Estimator, row_count, run_script, tasks, store
):
    X, y = make_gaussian_classes(row_count, std=1.2)
    labeler = RecordingLabeler(y)

    query_counts = []
    for _ in range(3):
        oracles = [Oracle(labeler, X, store=store, task=task) for task in tasks]
        run_script(Estimator(100, batch_size=10), X, *oracles)
        query_counts.append(len(labeler.queried_ids))

    assert query_counts[0] == query_counts[1] == query_counts[2] > 0
    assert labeler.count_duplicate_queries() == 0


@pytest.mark.parametrize(
    "clf",
    [
        IWALSigmaClassifier(None, hypotheses="linear", loss="hinge", C0=0.5, batch_size=10),
        IWALSigmaClassifier(60, hypotheses=np.random.default_rng(0).standard_normal((50, 4))),
        MarginActiveClassifier(100, hypotheses="linear", schedule="noise_adaptive"),
        GridSearchCV(
            IWALSigmaClassifier(None, hypotheses="linear"),
            {"C0": [0.01, 0.1]},
            cv=ShuffleSplit(1, random_state=0),
        ),
    ],
    ids=["hinge", "finite", "margin_schedule", "search"],
)
def test_rerun_queries_nothing_with_other_strategies(clf, store):
    X, y = make_gaussian_classes(600)
    labeler = RecordingLabeler(y)

    query_counts = []
    for _ in range(3):
        clf.fit(X, Oracle(labeler, X, store=store))
        query_counts.append(len(labeler.queried_ids))

    assert query_counts[0] == query_counts[1] == query_counts[2]


def test_completion_marker_is_ignored_if_store_lacks_labels():
    X, y = make_gaussian_classes()
    oracle = Oracle(RecordingLabeler(y), X)
    clf = IWALSigmaClassifier(30, random_state=0)
    rows = clf.ask(X, 30)
    clf.tell(X, rows, y[rows])
    assert len(clf.ask(X, 5, oracle=oracle)) == 0

    new_clf = IWALSigmaClassifier(30, random_state=0).fit(X, oracle)

    assert new_clf.n_queries_ == 30


def test_certify_labels_do_not_count_against_later_fit():
    X, y = make_gaussian_classes(2000, std=2)
    labeler = RecordingLabeler(y)
    oracle = Oracle(labeler, X)
    IWALSigmaClassifier(60, hypotheses="linear").fit(X, oracle).certify(X, oracle, budget=100)

    clf = IWALSigmaClassifier(100, hypotheses="linear").fit(X, oracle)

    assert clf.n_queries_ == 100
    # Of the 40 additional labels, 6 are audit labels that certify has already queried.
    assert len(labeler.queried_ids) == 160 + 34


def test_ask_restores_delta_after_certify_with_other_delta():
    X, y = make_gaussian_classes()
    bounds = []
    for certify_delta in (0.05, 0.4):
        clf = IWALSigmaClassifier(40, hypotheses="linear", batch_size=10, random_state=0).fit(X, y)
        clf.set_params(delta=certify_delta).certify(X, y, budget=10)

        clf.set_params(delta=0.05).ask(X)
        bounds.append(clf.excess_risk_bound_)

    assert bounds[0] == bounds[1]


def test_rejected_certify_leaves_bound_unchanged():
    X, y = make_gaussian_classes()
    clf = IWALSigmaClassifier(40, hypotheses="linear", batch_size=10, random_state=0).fit(X, y)
    expected_bound = clf.excess_risk_bound_

    with pytest.raises(ValueError, match="needs at least"):
        clf.set_params(delta=0.2).certify(X, y, tol=0.001, budget=5)

    assert clf.excess_risk_bound_ == expected_bound


@pytest.mark.slow
@pytest.mark.parametrize("is_pickled", [False, True])
@pytest.mark.parametrize("daily_growth", [0, 30])
def test_ask_tell_resumes_from_store(Estimator, is_pickled, daily_growth, store):
    X, y = make_gaussian_classes(1000, std=1.2)

    queried_indices = []
    for day in range(7):
        indices = np.random.default_rng(day).permutation(800 + daily_growth * day)
        pool = X[indices]
        clf = Estimator(100)
        rows = clf.ask(pool, 20, oracle=Oracle(None, pool, store=store))
        queried_indices += indices[rows].tolist()

        labels = y[indices[rows]]
        if is_pickled:
            clf = pickle.loads(pickle.dumps(clf))
            clf.tell(pool, rows, labels)
        else:
            clf = Estimator(100)
            clf.tell(pool, rows, labels, oracle=Oracle(None, pool, store=store))

    assert len(set(queried_indices)) == len(queried_indices) == 100
    assert Oracle(None, X, store=store).labels() == {index: y[index] for index in queried_indices}
    max_bound = 0.6 if daily_growth else 0.4
    assert compute_error_rate(clf, X, y) < clf.excess_risk_bound_ < max_bound
    if daily_growth == 0:
        assert clf.n_queries_ == 100
        assert len(get_logged_indices(clf, "audit")) == 15


def test_tell_saves_corrections_and_warns_if_store_is_deleted(tmp_path):
    X, _ = make_gaussian_classes()
    store_directory = tmp_path / "deleted"
    store_directory.mkdir()
    oracle = Oracle(None, X, store=store_directory / "labels.db")
    clf = IWALSigmaClassifier()
    rows = clf.ask(X, 4, oracle=oracle)

    clf.tell(X, rows[:2], [0, 0])
    clf.tell(X, rows[:1], [1])
    assert oracle.labels() == {rows[0]: 1, rows[1]: 0}

    shutil.rmtree(store_directory)
    with pytest.warns(UserWarning, match="no longer exists"):
        clf.tell(X, rows[2:], [0, 1])
    assert clf.n_queries_ == 4


@pytest.mark.slow
def test_only_known_positive_is_used_for_training_even_if_held_out(Estimator, row_count):
    X, _ = make_gaussian_classes(row_count)
    # The audit rows are at the end of a batch.
    batch = Estimator(20, audit=0.9).ask(X, 20, oracle=Oracle(None, X))
    holdout_rows = batch[-4:].tolist()
    tested_rows = holdout_rows if row_count == 1000 else holdout_rows[:1]

    for row in tested_rows:
        oracle = Oracle(RecordingLabeler(np.zeros(row_count, int)), X, known={row: 1})
        clf = Estimator(200, batch_size=100).fit(X, oracle)

        assert clf.classes_.tolist() == [0, 1]
        assert row in get_logged_indices(clf, "learn")
        # The row counts as one error among 30 audit rows.
        assert clf.excess_risk_bound_ > 0.14


def test_tell_logs_unrequested_labels_at_no_cost(Estimator, row_count):
    X, y = make_gaussian_classes(row_count)

    clf = Estimator(random_state=0).tell(X, np.arange(60), y[:60])

    assert sorted(get_logged_indices(clf)) == list(range(60))
    assert clf.n_queries_ == 0
    assert len(get_logged_indices(clf, "learn")) > 45
    assert set(clf.ask(X, 200)).isdisjoint(range(60))


def test_audit_uses_known_labels_at_no_cost():
    X, y = make_gaussian_classes(400)
    oracle = Oracle(RecordingLabeler(y), X, known=list(y))

    clf = IWALSigmaClassifier(100, hypotheses="linear", random_state=0).fit(X, oracle)

    assert clf.n_queries_ == 0
    assert len(get_logged_indices(clf, "audit")) == 15
    assert len(clf.query_log_) == 400
    assert clf.bound_labelers_ == {-1: 1.0}


def test_finite_class_trains_on_known_labels_only_when_selected():
    X, y = make_gaussian_classes()
    hypotheses = np.random.default_rng(0).standard_normal((30, 4))
    reference = IWALSigmaClassifier(None, hypotheses=hypotheses, batch_size=10, random_state=0)
    reference.fit(X, y)

    clf = IWALSigmaClassifier(hypotheses=hypotheses, random_state=0).tell(X, np.arange(300), y)

    assert len(clf.query_log_) == 300
    assert len(clf.ask(X, 10)) == 0
    assert sorted(get_logged_indices(clf, "learn")) == sorted(get_logged_indices(reference))


def test_tell_on_new_estimator_keeps_purposes_of_earlier_ask(store):
    X, _ = make_gaussian_classes(1000)
    rows = IWALSigmaClassifier(40).ask(X, 40, oracle=Oracle(None, X, store=store))
    oracle = Oracle(lambda items: items[:, 1] > items[:, 0], X, store=store)

    clf = IWALSigmaClassifier(40).tell(X, rows, oracle)

    assert clf.n_queries_ == 40
    assert len(get_logged_indices(clf, "audit")) == 6
    assert clf.cost_ == 40
