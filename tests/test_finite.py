"""Tests of IWAL and IWAL-σ on finite hypothesis classes."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import fit_in_chunks, make_gaussian_classes, make_texts
from hypothesis import given
from hypothesis import strategies as st
from reference_implementation import run_iwal
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from skactive import IWALClassifier, IWALSigmaClassifier
from skactive._deviation_bounds import BET_SIZES, compute_bet_coefficients
from skactive._estimators.internals import get_state
from skactive.datasets import make_ball, make_hypotheses
from skactive.losses import LOSSES

RULES_FOR_ANY_LOSS = ["hoeffding", "disagreement", "freedman", "modified", "betting"]
# Each case is (rule, loss, C0).
RULE_CASES = [
    *product(RULES_FOR_ANY_LOSS, LOSSES, [None]),
    ("zero_one", "zero_one", None),
    ("zero_one", "zero_one", 20),
    ("hoeffding", "hinge", 0.05),
    ("disagreement", "zero_one", 0.05),
    ("modified", "zero_one", 30),
    ("freedman", "zero_one", 30),
    ("betting", "squared", 1),
]
FLIP_PROBABILITY = 0.25


class RecordingHypothesis:
    """A hypothesis that applies ``predict_row`` to each row, and records the rows."""

    def __init__(self, predict_row):
        self.predict_row = predict_row
        self.evaluated_rows = []

    def __call__(self, rows):
        self.evaluated_rows.extend(rows)
        return [self.predict_row(row) for row in rows]


def make_classifier(rule="betting", budget=None, **params):
    if rule in ("hoeffding", "disagreement"):
        return IWALClassifier(budget, deviation=rule, **params)
    return IWALSigmaClassifier(budget, deviation=rule, **params)


def make_noisy_halfplane(row_count, rng):
    """Return Gaussian rows in 2D, labeled by the sign of the first column with random flips."""
    X = rng.standard_normal((row_count, 2))
    is_flipped = rng.random(row_count) < FLIP_PROBABILITY
    return X, (X[:, 0] > 0) ^ is_flipped


def make_abstaining_labeler(X, y, rng):
    """Return a labeler that abstains on most rows whose label agrees with the best hypothesis."""
    abstains = (y == (X[:, 0] > 0)) & (rng.random(len(X)) < 0.8)
    answers = dict(zip(X[:, 0], np.where(abstains, None, y), strict=True))
    return lambda rows: [answers[value] for value in rows[:, 0]]


def fit_similar_separators(seed, abstain=False, **params):
    """Fit a class of separators a few degrees apart. Return the classifier and its excess risk."""
    angles = np.radians([12, -9, 6, -4, 2, 0, 20, -30])
    hypotheses = np.column_stack([np.cos(angles), np.sin(angles)])
    rng = np.random.default_rng(seed)
    X, y = make_noisy_halfplane(1500, rng)

    clf = make_classifier(hypotheses=hypotheses, delta=0.1, random_state=seed, **params)
    clf.fit(X, make_abstaining_labeler(X, y, rng) if abstain else y)

    disagreement_rate = abs(angles[clf.version_space_.best_index]) / np.pi
    return clf, (1 - 2 * FLIP_PROBABILITY) * disagreement_rate


@pytest.mark.parametrize(("rule", "loss", "C0"), RULE_CASES)
@pytest.mark.slow
def test_deviation_rule_matches_reference_implementation(rule, loss, C0):
    W = 3 * np.array(
        [[1, 1, 1], [-1, -1, -1], [1, 0.7, 1.2], [1, -1, 0], [-1, -0.5, 0], [0.1, 1, 0.2]]
    )
    X, y = make_ball(1300, random_state=1)
    clf = make_classifier(rule, hypotheses=W, loss=loss, C0=C0, random_state=0)
    strategy = get_state(clone(clf).partial_fit(X[:1], y[:1])).strategy
    uniform_draws = np.random.default_rng(strategy.rng.bit_generator.seed_seq).random(len(X))
    expected = run_iwal(W, X, y, loss, rule, C0, 0.05, uniform_draws)

    for chunk in np.array_split(np.arange(len(X)), 9):
        clf.partial_fit(X[chunk], y[chunk], classes=[-1, 1])

    assert len(expected.active_indices) < len(W)
    assert clf.query_log_["index"].tolist() == expected.queried_indices
    np.testing.assert_allclose(clf.query_log_["probability"], expected.query_probabilities)
    assert clf.version_space_.indices.tolist() == expected.active_indices
    assert clf.version_space_.best_index == expected.best_index
    assert clf.excess_risk_bound_ == pytest.approx(expected.bound)


@given(st.floats(-1, 1), st.sampled_from([-1.0, 0.0, 1.0]))
def test_bet_coefficients_satisfy_supermartingale_inequality(real_x, ternary_x):
    for x, is_ternary in [(real_x, False), (ternary_x, True)]:
        a, c = compute_bet_coefficients(is_ternary)

        assert np.all(np.exp(a * x - c * x**2) <= 1 + BET_SIZES * x + 1e-12)


@given(st.sampled_from(list(LOSSES)), st.floats(-5, 5), st.floats(0, 5))
def test_loss_is_nonincreasing_within_unit_interval(loss, margin, increment):
    larger_loss, smaller_loss = LOSSES[loss](np.array([margin, margin + increment]))

    assert -1e-12 <= smaller_loss <= larger_loss <= 1 + 1e-12


def test_betting_rule_needs_few_labels_on_thesis_problem():
    classifiers = []
    for seed in range(3):
        X, y = make_ball(random_state=seed)
        clf = make_classifier(hypotheses=make_hypotheses(random_state=seed), random_state=seed)
        classifiers.append(clf.fit(X, y))

    assert np.mean([clf.n_queries_ for clf in classifiers]) <= 500
    assert max(clf.excess_risk_bound_ for clf in classifiers) <= 0.01


@pytest.mark.slow
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"C0": 0.01},
        {"tol": 0.05},
        {"budget": 25},
        {"batch_size": 30},
        {"rule": "hoeffding", "C0": 1e-3},
        {"abstain": True},
    ],
    ids=str,
)
def test_bound_covers_excess_risk(params):
    fits = [fit_similar_separators(seed, **params) for seed in range(40)]

    assert np.mean([clf.excess_risk_bound_ >= excess_risk for clf, excess_risk in fits]) >= 0.9
    if "tol" in params:
        assert all(clf.stop_reason_ == "tol" for clf, _ in fits)
        assert all(clf.excess_risk_bound_ <= 0.05 for clf, _ in fits)


def test_bound_loses_coverage_without_eliminated_hypotheses():
    is_covered = []
    for seed in range(40):
        clf, excess_risk = fit_similar_separators(seed, C0=0.01)
        space = clf.version_space_
        S, V, row_counts = space.compute_statistics()
        limits = space.compute_excess_risk_limits(S, V, row_counts, space.required_evidence)
        active_competitors = np.setdiff1d(space.indices, [space.best_index])
        is_covered.append(limits[active_competitors].max(initial=0) >= excess_risk)

    assert np.mean(is_covered) < 0.7


@pytest.mark.parametrize("C0", [None, 1])
def test_certify_tightens_bound_and_keeps_coverage(C0):
    is_covered = []
    for seed in range(20):
        clf, excess_risk = fit_similar_separators(seed, C0=C0, budget=30)
        initial_bound = clf.excess_risk_bound_
        best_index = clf.version_space_.best_index
        X, y = make_noisy_halfplane(3000, np.random.default_rng(seed + 100))

        clf.certify(X, y, tol=0.03, budget=200)

        assert clf.excess_risk_bound_ < initial_bound
        assert clf.version_space_.best_index == best_index
        assert clf.n_queries_ <= 230
        is_covered.append(clf.excess_risk_bound_ >= excess_risk)
    assert np.mean(is_covered) >= 0.9


def test_tell_in_reverse_order_matches_fit():
    W = make_hypotheses(50, random_state=0)
    X, y = make_ball(1500, random_state=0)
    expected = make_classifier(budget=100, hypotheses=W, batch_size=10, random_state=0).fit(X, y)
    clf = make_classifier(budget=100, hypotheses=W, random_state=0)

    while len(positions := clf.ask(X, 10)):
        for position in positions[::-1]:
            clf = pickle.loads(pickle.dumps(clf))
            clf.tell(X, [position], [y[position]])

    np.testing.assert_array_equal(clf.version_space_.indices, expected.version_space_.indices)
    assert clf.excess_risk_bound_ == pytest.approx(expected.excess_risk_bound_)


def test_hypotheses_are_evaluated_lazily_and_once_per_row():
    correct = RecordingHypothesis(lambda row: row % 3)
    always_wrong = RecordingHypothesis(lambda row: (row + 1) % 3)
    sometimes_wrong = RecordingHypothesis(lambda row: row % 3 if row % 5 else 0)
    hypotheses = [correct, always_wrong, sometimes_wrong]
    clf = make_classifier(hypotheses=hypotheses, random_state=0)

    clf.fit(list(range(50_000)), lambda rows: [row % 3 for row in rows])

    assert clf.stop_reason_ == "one_hypothesis"
    assert clf.version_space_.best_index == 0
    assert clf.excess_risk_bound_ == 0
    for hypothesis in hypotheses:
        assert len(hypothesis.evaluated_rows) == len(set(hypothesis.evaluated_rows))
    assert len(always_wrong.evaluated_rows) < len(correct.evaluated_rows) < 500


@pytest.mark.parametrize("loss", LOSSES)
def test_fit_selects_best_pipeline_on_raw_text(loss):
    texts, labels = make_texts(600)
    baseline = DummyClassifier().fit(texts, labels)
    pipeline = make_pipeline(TfidfVectorizer(), LinearSVC()).fit(texts[:200], labels[:200])
    clf = clone(make_classifier(hypotheses=[baseline, pipeline], loss=loss, random_state=0))

    clf.fit(texts[200:], labels[200:])

    assert clf.version_space_.best_index == 1
    assert clf.predict(texts).tolist() == pipeline.predict(texts).tolist()
    assert set(clf.version_space_.disagreement(texts)) == {0}
    np.testing.assert_allclose(clf.predict_proba(texts).sum(axis=1), 1)


def test_partial_fit_selects_best_multiclass_model_on_data_frame():
    X, y = make_gaussian_classes(900, 3)
    frame = pd.DataFrame(X, columns=list("abcd"))
    wrong_model = LogisticRegression().fit(frame[:100], (y[:100] + 1) % 3)
    correct_model = LogisticRegression().fit(frame[:100], y[:100])
    clf = make_classifier(hypotheses=[wrong_model, correct_model], loss="hinge", random_state=0)

    fit_in_chunks(clf, frame, y, chunk_size=50)

    assert clf.version_space_.best_index == 1


@pytest.mark.parametrize(
    "hypotheses",
    [np.array([[-1, -1, -1], [1, 1, 1]]), [lambda X: -X.sum(axis=1), lambda X: X.sum(axis=1)]],
    ids=["separators", "callables"],
)
def test_positive_score_predicts_second_class(hypotheses):
    X, y = make_ball(500, flip=0, random_state=0)
    labels = np.where(y > 0, "yes", "no")

    clf = make_classifier(hypotheses=hypotheses, random_state=0).fit(X, labels)

    assert clf.predict(X).tolist() == labels.tolist()
