"""The contracts of QueryStrategy and RiskBound. Add each new subclass to the tables below."""

import pickle
from unittest import mock

import numpy as np
import pytest
from helpers import assert_covers, fit_in_chunks, get_logged_indices, make_gaussian_classes

from skactive import IWALSigmaClassifier, MarginActiveClassifier
from skactive._bounds.base import RiskBound
from skactive._engine.loop import QueryLoop
from skactive._enums import StopReason
from skactive._estimators.internals import get_state
from skactive._strategies.base import QueryStrategy

pytestmark = pytest.mark.filterwarnings("ignore:The budget of")

X, y = make_gaussian_classes(600, std=1.5)

# A finite class of linear separators, of which the first is optimal for X and y.
ANGLES = np.radians([45, 30, 55, 10, 70, 90, -20, 130])
HYPOTHESES = np.column_stack([-np.cos(ANGLES), np.sin(ANGLES), np.zeros((8, 2))])

# For each strategy, an estimator class and the parameters with which it uses that strategy.
ESTIMATOR_BY_STRATEGY = {
    "VarianceReduction": (IWALSigmaClassifier, {"hypotheses": "linear"}),
    "KernelIWALStrategy": (IWALSigmaClassifier, {"hypotheses": "linear", "loss": "hinge"}),
    "MarginScheduleStrategy": (
        MarginActiveClassifier,
        {"hypotheses": "linear", "schedule": "noise_adaptive"},
    ),
    "FiniteIWALStrategy": (IWALSigmaClassifier, {"hypotheses": HYPOTHESES}),
}
# For each risk bound, a strategy whose estimator uses that bound.
STRATEGY_BY_BOUND = {"HoldoutBound": "VarianceReduction", "BettingBound": "FiniteIWALStrategy"}


def make_classifier(strategy_name, budget=100, seed=0, **parameters):
    estimator_class, strategy_parameters = ESTIMATOR_BY_STRATEGY[strategy_name]
    return estimator_class(budget, random_state=seed, **strategy_parameters, **parameters)


def get_fit_method(classifier, source_type):
    return classifier.fit if source_type == "pool" else classifier.partial_fit


def start_loop(classifier, source_type, row_count=None):
    """Return a query loop over the first ``row_count`` rows that has selected none yet."""
    fit = get_fit_method(classifier, source_type)
    with mock.patch.object(
        QueryLoop, "run_until_stopped", autospec=True, return_value=False
    ) as run_until_stopped:
        fit(X[:row_count], y[:row_count])
    return run_until_stopped.call_args.args[0]


def ask_and_tell_until_stopped(classifier, X, y, batch_size):
    while len(positions := classifier.ask(X, batch_size)):
        classifier.tell(X, positions, y[positions])


def test_tables_list_all_subclasses():
    states = {name: get_state(make_classifier(name).fit(X, y)) for name in ESTIMATOR_BY_STRATEGY}

    assert {cls.__name__ for cls in QueryStrategy.__subclasses__()} == set(ESTIMATOR_BY_STRATEGY)
    assert {cls.__name__ for cls in RiskBound.__subclasses__()} == set(STRATEGY_BY_BOUND)
    for strategy_name, state in states.items():
        assert type(state.strategy).__name__ == strategy_name
    for bound_name, strategy_name in STRATEGY_BY_BOUND.items():
        assert type(states[strategy_name].risk_bound).__name__ == bound_name


@pytest.mark.parametrize("source_type", ["pool", "chunk"])
@pytest.mark.parametrize("strategy_name", ESTIMATOR_BY_STRATEGY)
class TestQueryStrategy:
    def test_select_rows_returns_distinct_rows_outside_holdout(self, strategy_name, source_type):
        loop = start_loop(make_classifier(strategy_name), source_type)

        batches = [loop.strategy.select_rows(loop.data_source, size, 100) for size in (1, 5, 3)]

        rows = [row for batch in batches for row in batch]
        row_ids = {row.row_id for row in rows}
        assert [len(batch) for batch in batches] == [1, 5, 3]
        assert len({row.position for row in rows}) == len(row_ids) == 9
        for row in rows:
            assert loop.data_source.get_row_id(row.position) == row.row_id
            assert 0 < row.probability <= 1
        assert row_ids.isdisjoint(loop.risk_bound.get_holdout_row_ids().tolist())

    def test_selection_ends_with_stop_reason(self, strategy_name, source_type):
        classifier = make_classifier(strategy_name, 1000)
        loop = start_loop(classifier, source_type, row_count=40)

        loop.run_until_stopped(7, lambda: None)

        assert loop.strategy.select_rows(loop.data_source, 5, 100) == []
        assert loop.strategy.get_stop_reason(loop.data_source) in (
            StopReason.ROWS,
            StopReason.AGREEMENT,
            StopReason.ONE_HYPOTHESIS,
        )
        assert len(set(get_logged_indices(classifier))) == classifier.n_queries_ <= 40

    def test_training_resumes_identically_after_pickling(self, strategy_name, source_type):
        original = make_classifier(strategy_name, 40, batch_size=4)
        if source_type == "pool":
            original.fit(X, y)
        else:
            original.partial_fit(X[:300], y[:300])
        restored = pickle.loads(pickle.dumps(original))

        for classifier in (original, restored):
            classifier.set_params(budget=100)
            if source_type == "pool":
                ask_and_tell_until_stopped(classifier, X, y, batch_size=4)
            else:
                fit_in_chunks(classifier, X[300:], y[300:], 100)

        assert list(original.query_log_) == list(restored.query_log_)
        assert original.n_queries_ > 40
        assert original.score(X, y) > 0.85

    def test_selection_continues_after_abstentions(self, strategy_name, source_type):
        classifier = make_classifier(strategy_name, 60)
        answers = np.where(np.arange(600) % 3 == 0, None, y)

        get_fit_method(classifier, source_type)(X, lambda rows, ids: answers[ids])

        assert classifier.n_queries_ == 60
        assert classifier.score(X, y) > 0.7


@pytest.mark.parametrize("strategy_name", STRATEGY_BY_BOUND.values(), ids=STRATEGY_BY_BOUND)
class TestRiskBound:
    def test_bound_is_trivial_without_labels(self, strategy_name):
        risk_bound = start_loop(make_classifier(strategy_name), "pool").risk_bound

        assert risk_bound.compute_bound() == 1.0
        assert risk_bound.get_supporting_records() == []
        assert not risk_bound.test_tolerance(0.99)

    def test_bound_stays_high_with_pending_labels(self, strategy_name):
        classifier = make_classifier(strategy_name, 200)
        answered_positions = classifier.ask(X, 200)[1::2]

        classifier.tell(X, answered_positions, y[answered_positions])

        assert classifier.excess_risk_bound_ > 0.7

    def test_fit_stops_at_tol(self, strategy_name):
        classifier = make_classifier(strategy_name, 500, tol=0.25).fit(X, y)

        assert classifier.stop_reason_ == "tol"
        assert classifier.excess_risk_bound_ <= 0.25

    def test_certify_tightens_bound_without_changing_model(self, strategy_name):
        classifier = make_classifier(strategy_name, 20).fit(X, y)
        initial_bound = classifier.excess_risk_bound_
        initial_scores = classifier.decision_function(X)
        training_indices = get_logged_indices(classifier, "learn")

        classifier.certify(X, y, budget=60)

        assert classifier.excess_risk_bound_ < initial_bound
        np.testing.assert_array_equal(classifier.decision_function(X), initial_scores)
        assert get_logged_indices(classifier, "learn") == training_indices
        assert classifier.n_queries_ <= 80
        assert classifier.bound_labelers_ == {0: 1.0}

    def test_certify_keeps_labels_and_resumes_after_interrupt(self, strategy_name):
        classifier = make_classifier(strategy_name, 20, batch_size=4).fit(X, y)
        answered_ids = []
        was_interrupted = False

        def label_with_one_interrupt(rows, ids):
            nonlocal was_interrupted
            for item_id in ids:
                if len(answered_ids) == 30 and not was_interrupted:
                    was_interrupted = True
                    raise KeyboardInterrupt
                answered_ids.append(item_id)
                yield y[item_id]

        with pytest.raises(KeyboardInterrupt):
            classifier.certify(X, label_with_one_interrupt, budget=60)

        assert classifier.n_queries_ == 50
        assert len(classifier.pending_) == 0

        interrupted_bound = classifier.excess_risk_bound_
        classifier.certify(X, label_with_one_interrupt, budget=40)

        assert classifier.excess_risk_bound_ < interrupted_bound
        assert len(set(answered_ids)) == len(answered_ids)

    @pytest.mark.parametrize("scenario", ["pool", "stream", "hard rows deleted"])
    @pytest.mark.slow
    def test_bound_covers_excess_risk(self, strategy_name, scenario):
        X_test, y_test = make_gaussian_classes(20_000, seed=999, std=1.5)
        best_error = 0
        if strategy_name == "FiniteIWALStrategy":
            best_error = np.mean((X_test @ HYPOTHESES[0] > 0) != y_test)

        slacks = []
        for seed in range(30):
            X_train, y_train = make_gaussian_classes(600, seed=seed, std=1.5)
            classifier = make_classifier(strategy_name, 120, seed, batch_size=20, delta=0.2)
            if scenario == "pool":
                classifier.fit(X_train, y_train)
            elif scenario == "stream":
                fit_in_chunks(classifier, X_train, y_train, 100)
            else:
                positions = classifier.ask(X_train, 10)
                classifier.tell(X_train, positions, y_train[positions])
                is_easy = (X_train[:, 1] > X_train[:, 0]) == y_train
                ask_and_tell_until_stopped(classifier, X_train[is_easy], y_train[is_easy], 20)
            excess_error = 1 - classifier.score(X_test, y_test) - best_error
            slacks.append(classifier.excess_risk_bound_ - excess_error)

        assert_covers(slacks, 0.2)
        assert np.median(slacks) < 0.3
