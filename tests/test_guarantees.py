"""What certify, score and predict leave unchanged, and that no parameter is ignored."""

import pickle
from unittest import mock

import numpy as np
import pytest
from helpers import (
    RecordingLabeler,
    assert_covers,
    compute_error_rate,
    fail_if_queried,
    fit_in_chunks,
    get_logged_indices,
    make_gaussian_classes,
)
from sklearn.datasets import make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skactive import IWALSigmaClassifier, MarginActiveClassifier, Oracle
from skactive._estimators.internals import get_state
from skactive.metrics import make_scorer

HYPOTHESES = np.random.default_rng(0).standard_normal((100, 4))


def make_noisy_labeler(flip_probability, seed):
    rng = np.random.default_rng(seed)

    def label_rows(rows):
        is_flipped = rng.random(len(rows)) < flip_probability
        return (rows[:, 0] > rows[:, 1]) ^ is_flipped

    return label_rows


def make_labeler(labeler_type, X, y):
    """Return the labels ``y`` as an "oracle", a "callback" or an "array"."""
    if labeler_type == "oracle":
        return Oracle(RecordingLabeler(y), X)
    if labeler_type == "callback":
        return RecordingLabeler(y)
    return y


@pytest.mark.parametrize(
    "parameters",
    [{}, {"audit": 0}, {"hypotheses": HYPOTHESES}],
    ids=["default", "no audit", "finite"],
)
def test_certify_rejects_easier_half_of_pool(Estimator, row_count, parameters):
    if Estimator is MarginActiveClassifier and "hypotheses" in parameters:
        parameters = {"schedule": "noise_adaptive"}
    X, y = make_gaussian_classes(row_count, std=2)
    classifier = Estimator(100, batch_size=10, random_state=0, **parameters).fit(X, y)
    easy_positions = np.argsort(-np.abs(X[:, 0] - X[:, 1]))[: row_count // 2]
    initial_pickle = pickle.dumps(classifier)

    with pytest.raises(ValueError, match="needs new rows"):
        classifier.certify(X[easy_positions], fail_if_queried)

    assert pickle.dumps(classifier) == initial_pickle


def test_certify_accepts_changed_pool_and_counts_missing_rows_as_errors():
    X, y = make_gaussian_classes(6000, std=0.5)
    classifier = IWALSigmaClassifier(100, hypotheses="linear", random_state=0)
    classifier.fit(X[:4000], y[:4000])
    restored = pickle.loads(pickle.dumps(classifier))
    order = np.argsort(X[:, 0])

    grown_pool_bound = classifier.certify(X[order], y[order]).excess_risk_bound_
    shrunk_pool_bound = restored.certify(X[:3850], y[:3850]).excess_risk_bound_

    assert grown_pool_bound < 0.03
    assert 0.03 < shrunk_pool_bound < 0.12


def test_certify_releases_unused_rows_for_training():
    X, y = make_gaussian_classes()
    X_new, y_new = make_gaussian_classes(seed=1)
    classifier = IWALSigmaClassifier(20, random_state=0).fit(X, y)
    classifier.certify(X_new, y_new, budget=50)
    audit_indices = get_logged_indices(classifier, "audit")

    positions = classifier.set_params(budget=120, C0=1e4).ask(X_new, 100)

    assert len(positions) == 100
    assert set(positions).isdisjoint(audit_indices)


@pytest.mark.parametrize("labeler_type", ["oracle", "callback", "array"])
@pytest.mark.slow
def test_certify_bounds_error_against_its_own_labeler(Estimator, row_count, labeler_type):
    X, _ = make_gaussian_classes(row_count)
    y_true = X[:, 0] > X[:, 1]
    y_biased = X[:, 0] > X[:, 1] + 3
    classifier = Estimator(batch_size=10, random_state=0)
    classifier.fit(X, make_labeler(labeler_type, X, y_biased))

    classifier.certify(X, make_labeler(labeler_type, X, y_true), budget=60)

    assert classifier.excess_risk_bound_ > compute_error_rate(classifier, X, y_true) > 0.15
    assert classifier.bound_labelers_ == {1: 1.0}
    expected_labeler_ids = [0] * (classifier.n_queries_ - 60) + [1] * 60
    assert classifier.query_log_["labeler"].tolist() == expected_labeler_ids
    assert len(set(get_logged_indices(classifier))) == classifier.n_queries_


def test_certify_restarts_test_of_finite_class_with_new_labeler():
    X = make_gaussian_classes(4000)[0] - 1.5
    y_new = X[:, 1] > 0
    classifier = IWALSigmaClassifier(None, hypotheses=np.eye(4)[:2], random_state=0)
    classifier.fit(X, X[:, 0] > 0)
    assert classifier.excess_risk_bound_ == 0

    classifier.certify(X, y_new)

    assert classifier.excess_risk_bound_ > compute_error_rate(classifier, X, y_new)
    assert classifier.version_space_.best_index == 0


@pytest.mark.parametrize("labeler_type", ["oracle", "callback", "array"])
def test_certify_continues_audit_of_same_labeler_after_pickling(labeler_type):
    X, y = make_gaussian_classes(2000)
    labeler = make_labeler(labeler_type, X, y)
    if labeler_type == "callback":
        # Test a bound method rather than a callable object.
        labeler = labeler.__call__
    classifier = IWALSigmaClassifier(100, hypotheses="linear").fit(X, labeler)
    restored = pickle.loads(pickle.dumps(classifier))

    restored.certify(X, labeler, budget=20)

    assert restored.bound_labelers_ == {0: 1.0}
    assert len(get_state(restored).risk_bound.get_supporting_records()) == 35


def test_certify_with_one_of_three_labelers_keeps_model(Estimator, row_count):
    X, _ = make_gaussian_classes(row_count)
    labelers = [
        make_noisy_labeler(flip_probability, seed)
        for seed, flip_probability in enumerate((0.4, 0.02, 0.3))
    ]
    classifier = Estimator(batch_size=10, random_state=0).fit(X, labelers)
    initial_probabilities = classifier.predict_proba(X[:3000])
    initial_reliability = classifier.labeler_reliability_
    assert len(classifier.bound_labelers_) > 1
    assert sum(classifier.bound_labelers_.values()) == pytest.approx(1)

    classifier.certify(X, labelers[1], budget=50)

    assert classifier.bound_labelers_ == {1: 1.0}
    np.testing.assert_array_equal(classifier.predict_proba(X[:3000]), initial_probabilities)
    np.testing.assert_array_equal(classifier.labeler_reliability_, initial_reliability)


def test_certify_adds_no_class():
    X, y = make_gaussian_classes(1000)
    classifier = IWALSigmaClassifier(30, random_state=0).fit(X, y)
    oracle = Oracle(RecordingLabeler(y + 1), X, classes=[0, 1, 2])

    classifier.certify(X, oracle, budget=20)

    assert classifier.classes_.tolist() == [0, 1]


@pytest.mark.parametrize("audit", ["auto", 0])
@pytest.mark.slow
def test_score_excludes_training_rows(Estimator, row_count, audit, store):
    X, y = make_gaussian_classes(row_count, std=2.5)
    scores = []
    # The second run resumes from the store.
    for _ in range(2):
        labeler = RecordingLabeler(y)
        oracle = Oracle(labeler, X, store=store)
        classifier = Estimator(audit=audit, batch_size=20)
        pipeline = make_pipeline(StandardScaler(), classifier).fit(X, oracle)
        make_scorer(lambda y_true, y_pred: 0)(pipeline, X, oracle)

        with mock.patch.object(classifier, "predict", wraps=classifier.predict) as predict:
            scores.append(pipeline.score(X, oracle))

        scored_rows = np.vstack([call.args[0] for call in predict.call_args_list])
        training_rows = pipeline[0].transform(X[get_logged_indices(classifier, "learn")])
        assert len(scored_rows) == 50
        assert set(map(tuple, scored_rows)).isdisjoint(map(tuple, training_rows))

    assert not labeler.queried_ids
    assert scores[0] == pytest.approx(scores[1], abs=0.1)


def test_score_on_fitted_pool_is_unbiased(monkeypatch):
    X_test, y_test = make_gaussian_classes(3000, seed=99, std=2.5)
    differences = []
    for seed in range(15):
        monkeypatch.setattr("secrets.randbits", lambda bits, seed=seed: seed)
        X, y = make_gaussian_classes(400, seed=seed, std=2.5)
        oracle = Oracle(RecordingLabeler(y), X)
        classifier = IWALSigmaClassifier(hypotheses="linear", batch_size=20).fit(X, oracle)
        differences.append(classifier.score(X, oracle) - classifier.score(X_test, y_test))

    assert abs(np.mean(differences)) < 0.035


def test_trial_oracle_limits_each_fit_to_its_own_labels(Estimator, row_count):
    X, y = make_gaussian_classes(row_count, std=2)
    labeler = RecordingLabeler(y)
    oracle = Oracle(labeler, X).for_trial()
    train_size = row_count * 3 // 4

    for budget in (60, 10, 60):
        classifier = Estimator(budget).fit(X[:train_size], oracle[:train_size])
        assert len(classifier.query_log_) == budget
        assert classifier.score(X[train_size:], oracle[train_size:]) > 0.4

    assert len(labeler.queried_ids) <= 60 + 10 + 50
    assert not labeler.count_duplicate_queries()


def test_score_validates_and_applies_sample_weight(Estimator, row_count):
    X, y = make_gaussian_classes(row_count, std=2)
    classifier = Estimator(30, random_state=0).fit(X, y)
    labeler = RecordingLabeler(y)
    oracle = Oracle(labeler, X)

    with pytest.raises(ValueError, match="inconsistent"):
        classifier.score(X, oracle, sample_weight=np.ones(50))
    assert not labeler.queried_ids

    weights = np.where(classifier.predict(X) == y, 1.0, 5.0)
    score = classifier.score(X, oracle, sample_weight=weights)

    scored_ids = labeler.queried_ids
    is_correct = classifier.predict(X[scored_ids]) == y[scored_ids]
    assert score == pytest.approx(np.average(is_correct, weights=weights[scored_ids]))
    assert make_scorer()(classifier, X, oracle, sample_weight=weights) == score < 1


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("fold_count", [21, 45])
def test_cross_val_score_supports_many_folds(Estimator, row_count, fold_count):
    X, y = make_gaussian_classes(row_count)
    classifier = Estimator(12, hypotheses="linear", batch_size=12)

    scores = cross_val_score(classifier, X, Oracle(RecordingLabeler(y), X), cv=fold_count)

    assert len(scores) == fold_count
    assert scores.mean() > 0.7


def test_prediction_and_inspection_do_not_change_state(Estimator, row_count):
    X, y = make_gaussian_classes(row_count)
    classifier = Estimator(43, batch_size=5, random_state=0).fit(X, y)
    initial_pickle = pickle.dumps(classifier)
    restored = pickle.loads(initial_pickle)

    classifier.predict(X)
    classifier.predict_proba(X)
    classifier.version_space_.disagreement(X)
    repr(classifier.version_space_)
    assert 0 < classifier.excess_risk_bound_ < 1
    assert classifier.score(X, Oracle(RecordingLabeler(y), X)) > 0.8

    assert pickle.dumps(classifier) == initial_pickle
    positions = classifier.set_params(budget=60).ask(X, 17)
    expected_positions = restored.set_params(budget=60).ask(X, 17)
    assert positions.tolist() == expected_positions.tolist()


def test_predict_adds_no_class_if_hypothesis_returns_new_label():
    def describe_number(number):
        if number % 2:
            return "odd"
        return "even" if number < 1000 else "big"

    def describe_numbers(rows):
        return [describe_number(number) for number in rows]

    def predict_odd(rows):
        return ["odd"] * len(rows)

    classifier = IWALSigmaClassifier(hypotheses=[describe_numbers, predict_odd], random_state=0)
    classifier.fit(list(range(500)), describe_numbers)

    assert classifier.predict([1, 2000]).tolist() == ["odd", "big"]
    assert classifier.predict_proba([2000]).shape == (1, 2)

    classifier.version_space_.disagreement([2000])
    classifier.certify(list(range(1000, 1100)), describe_numbers)

    assert classifier.classes_.tolist() == ["even", "odd"]


def test_partial_fit_applies_changed_delta_and_class_weight(Estimator, row_count):
    X, y = make_gaussian_classes(row_count + 50, std=2)
    changed = Estimator(batch_size=20, random_state=0).fit(X[:row_count], y[:row_count])
    unchanged = pickle.loads(pickle.dumps(changed))
    changed.set_params(delta=1e-6, class_weight={1: 50})

    unchanged.partial_fit(X[row_count:], y[row_count:])
    changed.partial_fit(X[row_count:], y[row_count:])

    assert changed.excess_risk_bound_ > unchanged.excess_risk_bound_ + 0.1
    assert changed.predict(X[:1000]).mean() > unchanged.predict(X[:1000]).mean() + 0.1


@pytest.mark.parametrize(
    ("classifier", "name", "value"),
    [
        (IWALSigmaClassifier(30), "hypotheses", "linear"),
        (IWALSigmaClassifier(30), "loss", "hinge"),
        (IWALSigmaClassifier(30), "audit", 0.5),
        (IWALSigmaClassifier(30), "random_state", 1),
        (IWALSigmaClassifier(30, hypotheses=HYPOTHESES), "hypotheses", HYPOTHESES[:5]),
        (IWALSigmaClassifier(30, hypotheses=HYPOTHESES), "deviation", "freedman"),
        (IWALSigmaClassifier(30, hypotheses=HYPOTHESES), "delta", 0.01),
        (MarginActiveClassifier(30), "schedule", "noise_adaptive"),
        (MarginActiveClassifier(30), "estimator", LogisticRegression()),
        (MarginActiveClassifier(30, estimator=LogisticRegression()), "estimator__C", 9.0),
    ],
)
def test_changed_fixed_parameter_is_rejected_until_refit(classifier, name, value):
    X, y = make_gaussian_classes()
    classifier.fit(X, y)
    classifier.set_params(budget=60, **{name: value})
    message = f"{name} has changed"

    with pytest.raises(ValueError, match=message):
        classifier.partial_fit(X, fail_if_queried)
    with pytest.raises(ValueError, match=message):
        classifier.ask(X)
    with pytest.raises(ValueError, match=message):
        classifier.certify(X, fail_if_queried)
    assert classifier.fit(X, y).n_queries_ > 30


def test_unreachable_tol_is_rejected_before_and_after_fit():
    X, y = make_gaussian_classes()
    fitted_classifier = IWALSigmaClassifier(30).fit(X, y)

    with pytest.raises(ValueError, match="audit=0"):
        IWALSigmaClassifier(tol=0.1, audit=0).partial_fit(X, fail_if_queried)
    with pytest.raises(ValueError, match="needs at least"):
        fitted_classifier.set_params(tol=0.001).ask(X)


def test_tell_queries_every_labeler(Estimator, row_count):
    X, y = make_gaussian_classes(row_count)
    labelers = [RecordingLabeler(y), RecordingLabeler(y)]
    classifier = Estimator(random_state=0)
    positions = classifier.ask(X, 10)

    classifier.tell(X, positions, labelers)

    assert labelers[0].queried_ids == positions[::2].tolist()
    assert labelers[1].queried_ids == positions[1::2].tolist()
    assert classifier.query_log_["labeler"].tolist() == [0] * 5 + [1] * 5


def test_margin_schedule_applies_hypotheses_parameter(row_count):
    X, y = make_moons(row_count, noise=0.1, random_state=0)

    errors = {}
    for hypotheses in ("auto", "linear"):
        classifier = MarginActiveClassifier(
            schedule="noise_adaptive", hypotheses=hypotheses, batch_size=20, random_state=0
        )
        errors[hypotheses] = compute_error_rate(classifier.fit(X, y), X, y)

    assert errors["auto"] < 0.03
    assert errors["linear"] > 0.1


def test_class_weight_with_unknown_class_raises_or_warns(Estimator):
    X, y = make_gaussian_classes()
    classes = ["ham", "spam"]
    classifier = Estimator(20, class_weight={"Spma": 9})
    message = "class_weight names 'Spma'"

    with pytest.raises(ValueError, match=message):
        classifier.fit(X, Oracle(fail_if_queried, X, classes=classes))
    with pytest.raises(ValueError, match=message):
        classifier.partial_fit(X, fail_if_queried, classes=classes)
    with pytest.warns(UserWarning, match=message):
        classifier.fit(X, np.array(classes)[y])


def test_bound_covers_error_if_stream_drifts_from_pool():
    slacks = []
    for seed in range(10):
        X, y = make_gaussian_classes(5000, seed=seed)
        y[1000:] ^= X[1000:, 2] > 0
        classifier = IWALSigmaClassifier(hypotheses="linear", batch_size=10, random_state=seed)
        classifier.fit(X[:1000], y[:1000])
        fit_in_chunks(classifier, X[1000:], y[1000:], 500)
        slacks.append(classifier.excess_risk_bound_ - compute_error_rate(classifier, X, y))

    assert_covers(slacks)
