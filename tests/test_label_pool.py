"""Tests of `label_pool` in memory: the coverage of its guarantee, resumption, and its inputs."""

import itertools
import pickle
import re
from math import comb

import numpy as np
import pandas as pd
import pytest
from helpers import (
    RecordingLabeler,
    assert_covers,
    make_customer_table,
    make_gaussian_classes,
    make_texts,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skactive import IWALSigmaClassifier, MarginActiveClassifier, Oracle, label_pool
from skactive._label_pool.acceptance_test import compute_sampling_rate

# Large enough that a few dozen runs can reveal an invalid guarantee.
DELTA = 0.2
FAST_ESTIMATOR = IWALSigmaClassifier(30, hypotheses="linear")


def make_confident_errors(seed, row_count=1000, error_count=56):
    """Return separable classes with flipped labels among the rows farthest from the boundary.

    By default, slightly more than 5% of the labels are flipped. No feature identifies them.
    """
    X, y = make_gaussian_classes(row_count, seed=seed, std=0.5)
    confident_rows = np.argsort(-np.abs(X[:, 0] - X[:, 1]))[: row_count // 2]
    flipped_rows = np.random.default_rng(seed).choice(confident_rows, error_count, replace=False)
    y[flipped_rows] ^= 1
    return X, y


def find_flipped_rows(y, seed):
    """Return the rows whose labels `make_confident_errors` has flipped."""
    _, original_y = make_gaussian_classes(len(y), seed=seed, std=0.5)
    return np.flatnonzero(y != original_y)


def run_label_pool(X, oracle, seed=0, **options):
    """Call `label_pool` with fast settings, and with ``error=0.05`` unless overridden."""
    defaults = {"estimator": FAST_ESTIMATOR, "delta": DELTA, "batch_size": 50, "random_state": seed}
    if "recall" not in options:
        defaults["error"] = 0.05
    return label_pool(X, oracle, **(defaults | options))


def compute_label_error(result, y):
    return np.mean(result.labels != y)


def get_temporary_store(exception):
    """Return the path of the store that the notes of ``exception`` name."""
    return re.search(r"kept in (.+?)\. Move", "".join(exception.__notes__))[1]


class ContentLabeler:
    """A labeler without an ``ids`` parameter, which cannot distinguish duplicate rows."""

    def __init__(self, X, y):
        self.label_by_content = {row.tobytes(): label for row, label in zip(X, y, strict=True)}
        self.queried_contents = []

    def __call__(self, rows):
        contents = [row.tobytes() for row in rows]
        self.queried_contents += contents
        return [self.label_by_content[content] for content in contents]


class InterruptingLabeler:
    """A labeler that fails on the first request for any of ``rows``, a limited number of times."""

    def __init__(self, labeler, rows, max_failures):
        self.labeler = labeler
        self.rows = set(rows.tolist())
        self.remaining_failures = max_failures

    def __call__(self, items, ids):
        if self.remaining_failures and not self.rows.isdisjoint(ids):
            self.remaining_failures -= 1
            self.rows.difference_update(ids)
            raise ConnectionError
        return self.labeler(items, ids)


# The error guarantee


@given(st.integers(0, 60), st.integers(0, 8), st.floats(0.001, 0.4))
def test_sampling_rate_gives_failure_probability_delta(max_violations, acceptance_number, delta):
    rate = float(compute_sampling_rate(max_violations, acceptance_number, delta))

    failure_probability = sum(
        comb(max_violations + sampled_count, sampled_count)
        * rate**sampled_count
        * (1 - rate) ** (max_violations + 1)
        for sampled_count in range(acceptance_number + 1)
    )

    assert failure_probability == pytest.approx(delta, rel=1e-6)


@pytest.mark.slow
def test_error_guarantee_holds_with_confident_errors():
    slacks = []
    query_counts = []
    for seed in range(60):
        X, y = make_confident_errors(seed)

        result = run_label_pool(X, y, seed)

        assert result.certified
        slacks.append(0.05 - compute_label_error(result, y))
        query_counts.append(result.n_queries)

    assert_covers(slacks, DELTA)
    assert np.mean(query_counts) < 800


def test_coverage_check_fails_with_reduced_sampling_rate(monkeypatch):
    monkeypatch.setattr(
        "skactive._label_pool.acceptance_test.compute_sampling_rate",
        lambda *arguments: compute_sampling_rate(*arguments) / 8,
    )

    slacks = []
    for seed in range(20):
        X, y = make_confident_errors(seed)
        result = run_label_pool(X, y, seed)
        slacks.append(0.05 - compute_label_error(result, y))

    with pytest.raises(AssertionError):
        assert_covers(slacks, DELTA)


@pytest.mark.slow
def test_error_guarantee_holds_with_overconfident_draft():
    slacks = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        X = rng.random((1000, 2))
        y = rng.integers(2, size=1000)
        is_wrong = rng.random(1000) < 0.07
        confidence = np.where(is_wrong, 0.999, rng.uniform(0.9, 1, 1000))

        result = run_label_pool(X, y, seed, draft=y ^ is_wrong, draft_confidence=confidence)

        slacks.append(0.05 - compute_label_error(result, y))

    assert_covers(slacks, DELTA)


@pytest.mark.slow
def test_error_guarantee_holds_with_duplicated_errors():
    slacks = []
    for seed in range(40):
        X, y = make_confident_errors(seed, row_count=500, error_count=4)
        duplicated_errors = np.repeat(find_flipped_rows(y, seed), 14)
        rows = np.concatenate([np.arange(500), duplicated_errors, np.arange(444)])
        labeler = ContentLabeler(X, y)

        result = run_label_pool(X[rows], labeler, seed)

        queried = labeler.queried_contents
        assert len(queried) == len(set(queried)) == result.n_queries
        assert result.n_queries < np.sum(result.source == "oracle")
        slacks.append(0.05 - compute_label_error(result, y[rows]))

    assert_covers(slacks, DELTA)


def test_duplicates_are_separate_items_if_labeler_distinguishes_them():
    X = np.zeros((400, 2))
    y = np.arange(400) % 2

    result = run_label_pool(X, y)

    assert compute_label_error(result, y) <= 0.05


@pytest.mark.slow
def test_error_guarantee_counts_abstentions_as_errors():
    slacks = []
    for seed in range(40):
        X, y = make_confident_errors(seed, error_count=28)
        is_abstention = np.random.default_rng([seed, 1]).random(1000) < 0.028
        answers = np.where(is_abstention, None, y)

        result = run_label_pool(X, RecordingLabeler(answers), seed)

        assert result.certified
        assert set(result.source[is_abstention]) == {"model"}
        slacks.append(0.05 - compute_label_error(result, answers))

    assert_covers(slacks, DELTA)


@pytest.mark.parametrize("abstention_rate", [0.2, 1])
def test_label_pool_stops_early_with_too_many_abstentions(abstention_rate):
    X, y = make_gaussian_classes(2000, std=0.5)
    is_abstention = np.random.default_rng(0).random(2000) < abstention_rate
    labeler = RecordingLabeler(np.where(is_abstention, None, y))

    with pytest.warns(UserWarning, match="abstained on"):
        result = run_label_pool(X, labeler, error=0.02)

    assert not result.certified
    assert result.n_queries < 600
    if abstention_rate < 1:
        assert compute_label_error(result, y) < 0.02


# Interruption and resumption


@pytest.mark.slow
def test_error_guarantee_holds_when_interrupted_at_sampled_errors():
    max_failures = 4
    slacks = []
    for seed in range(20):
        X, y = make_confident_errors(seed, row_count=500, error_count=29)
        labeler = RecordingLabeler(y)
        oracle = Oracle(InterruptingLabeler(labeler, find_flipped_rows(y, seed), max_failures), X)

        for attempt in itertools.count():
            try:
                result = run_label_pool(X, oracle, 100 * seed + attempt)
                break
            except ConnectionError:
                assert attempt < max_failures

        assert result.certified
        assert labeler.count_duplicate_queries() == 0
        slacks.append(0.05 - compute_label_error(result, y))

    assert_covers(slacks, DELTA)


def test_resumed_job_queries_interrupted_sample_first(store):
    X, y = make_gaussian_classes(1000, std=0.5)
    batches = []

    def label_until_interrupted(items, ids):
        batches.append(ids)
        if sum(map(len, batches)) > 40:
            raise KeyboardInterrupt
        return y[ids]

    with pytest.raises(KeyboardInterrupt):
        run_label_pool(X, Oracle(label_until_interrupted, X, store=store), batch_size=5)
    interrupted_batch = batches[-1]
    labeler = RecordingLabeler(y)

    run_label_pool(X, Oracle(labeler, X, store=store), seed=1, batch_size=5)

    assert labeler.queried_ids[: len(interrupted_batch)] == interrupted_batch


def test_job_resumes_with_larger_budget_and_reruns_without_queries(store):
    X, y = make_gaussian_classes(2000)
    labeler = RecordingLabeler(y)
    uninterrupted = label_pool(X, y, 0.05, random_state=0)

    for budget in itertools.count(40, 40):
        result = label_pool(X, Oracle(labeler, X, store=store), 0.05, budget=budget)
        assert result.n_queries == len(labeler.queried_ids) <= budget
        assert compute_label_error(result, y) < 0.05
        if result.certified:
            break
        assert result.n_queries == budget
        assert result.estimator.stop_reason_ == "budget"
    assert 40 < result.n_queries < 2 * uninterrupted.n_queries

    order = np.random.default_rng(0).permutation(2000)
    rerun = label_pool(X[order], Oracle(None, X[order], store=store), 0.05, random_state=7)

    assert rerun.certified
    np.testing.assert_array_equal(rerun.labels, result.labels[order])


@pytest.mark.parametrize("change", ["rows", "error", "correction"])
def test_certification_is_lost_after_change(store, change):
    X, y = make_gaussian_classes(1500, std=0.5)
    oracle = Oracle(RecordingLabeler(y), X[:1000], store=store)
    assert run_label_pool(X[:1000], oracle).certified

    pool = X if change == "rows" else X[:1000]
    error = 0.01 if change == "error" else 0.05
    if change == "correction":
        for row, label in list(oracle.labels().items())[::2]:
            oracle.correct(row, 1 - label)
    result = run_label_pool(pool, Oracle(None, pool, store=store), error=error)

    assert not result.certified


def test_labels_follow_classes_declared_or_renamed_later(store):
    X, y = make_gaussian_classes(600, std=0.5)
    class_names = np.array(["ham", "spam"])[y]
    run_label_pool(X, Oracle(RecordingLabeler(class_names), X, store=store))

    result = run_label_pool(X, Oracle(None, X, store=store, classes=["Ham", "Spam"]))

    assert result.certified
    assert set(result.labels) == {"Ham", "Spam"}

    oracle = Oracle(None, X, store=store)
    oracle.rename_classes({"ham": "legitimate"})
    labels = set(run_label_pool(X, oracle).labels)

    assert "legitimate" in labels
    assert labels.isdisjoint({"ham", "Ham"})


def test_label_pool_returns_uncertified_labels_at_max_labels():
    X, y = make_gaussian_classes(1000, std=0.5)

    result = label_pool(X, Oracle(RecordingLabeler(y), X, max_labels=33), batch_size=10)

    assert not result.certified
    assert result.n_queries == 33
    assert np.sum(result.source == "oracle") == 33
    assert compute_label_error(result, y) < 0.01


def test_callable_labels_are_saved_after_labeler_failure():
    X, y = make_gaussian_classes(500)
    labeler = RecordingLabeler(y, fail_after=25)
    with pytest.raises(ConnectionError) as failure:
        label_pool(X, labeler, 0.05)
    store = get_temporary_store(failure.value)

    result = label_pool(X, Oracle(labeler, X, store=store), 0.05)

    assert result.certified
    assert labeler.count_duplicate_queries() == 0


def test_callable_labels_are_saved_after_prediction_failure(monkeypatch):
    def raise_error(backend, status):
        raise ZeroDivisionError

    monkeypatch.setattr(
        "skactive._label_pool.memory_backend.InMemoryBackend.predict_rows", raise_error
    )
    X, y = make_gaussian_classes(600)
    labeler = RecordingLabeler(y)

    with pytest.raises(ZeroDivisionError) as failure:
        label_pool(X, labeler, 0.1, estimator=IWALSigmaClassifier(hypotheses="linear"))

    saved_labels = Oracle(None, X, store=get_temporary_store(failure.value)).labels()
    assert saved_labels == {row: y[row] for row in labeler.queried_ids}


# Recall


@pytest.mark.slow
def test_recall_guarantee_holds_with_positives_among_unlikely_rows():
    slacks = []
    for seed in range(40):
        X = np.random.default_rng(seed).standard_normal((1000, 2))
        order = np.argsort(X[:, 0])
        y = np.zeros(1000, dtype=bool)
        y[order[-100:]] = True
        y[order[:400:32]] = True

        result = run_label_pool(X, y, seed, recall=0.9, positive=True)

        assert result.certified
        slacks.append(np.mean(result.source[y] == "oracle") - 0.9)

    assert_covers(slacks, DELTA)


@pytest.mark.slow
def test_recall_objective_queries_small_fraction_of_texts():
    all_texts, labels = make_texts(4000)
    rows = [row for row, label in enumerate(labels) if label == "ham" or row % 8 == 0]
    texts = [all_texts[row] for row in rows]
    y = np.array(labels)[rows]

    result = label_pool(
        texts, y, recall=0.9, positive=" SPAM", estimator=IWALSigmaClassifier(300), random_state=0
    )

    assert np.mean(result.source[y == "spam"] == "oracle") >= 0.9
    assert result.n_queries < 0.35 * len(y)


def test_recall_objective_counts_abstentions_as_missed_positives():
    X, y = make_gaussian_classes(400, std=0.5)
    is_abstention = (y == 1) & (np.arange(400) % 4 == 0)
    labeler = RecordingLabeler(np.where(is_abstention, None, y))

    with pytest.warns(UserWarning, match="abstained"):
        result = run_label_pool(X, labeler, recall=0.9, positive=1)

    assert not result.certified


def test_recall_objective_rejects_misspelled_class_early():
    X, y = make_gaussian_classes(3000)
    labeler = RecordingLabeler(y)

    with pytest.raises(ValueError, match="positive='yes', but"):
        run_label_pool(X, labeler, recall=0.9, positive="yes")

    assert len(labeler.queried_ids) < 400


# Drafts, weak labelers and known labels


def test_draft_reliability_depends_on_features():
    rng = np.random.default_rng(0)
    X = rng.random((3000, 2))
    y = rng.choice(["a", "b", "c"], 3000)
    random_draft = rng.choice(["a", "b", "c", "No idea", ""], 3000)
    draft = pd.Series(np.where(X[:, 0] < 0.75, np.char.upper(y), random_draft))

    result = label_pool(X, y, 0.05, draft=draft, estimator=IWALSigmaClassifier(300), random_state=0)

    assert compute_label_error(result, y) <= 0.05
    assert result.n_queries < 0.4 * 3000
    assert set(result.labels) == {"a", "b", "c"}


def test_draft_confidence_reduces_queries():
    rng = np.random.default_rng(0)
    X = rng.random((3000, 2))
    y = rng.integers(2, size=3000)
    confidence = rng.uniform(0, 100, 3000)
    draft = np.where(confidence > 25, y, rng.integers(2, size=3000))

    with_confidence = run_label_pool(X, y, draft=draft, draft_confidence=confidence)
    without_confidence = run_label_pool(X, y, draft=draft)

    assert with_confidence.n_queries < 0.6 * without_confidence.n_queries


def test_weak_labeler_reduces_cost_and_guarantee_refers_to_trusted_labeler():
    rng = np.random.default_rng(0)
    X = rng.random((1000, 2))
    y = rng.integers(2, size=1000)
    weak = RecordingLabeler(y ^ (rng.random(1000) < 0.01))
    trusted = RecordingLabeler(y)

    result = run_label_pool(X, [Oracle(weak, X, cost=0.05), Oracle(trusted, X, trusted=True)])

    assert result.certified
    assert compute_label_error(result, y) <= 0.05
    assert set(np.flatnonzero(result.source == "oracle")) == set(trusted.queried_ids)
    assert result.cost == pytest.approx(0.05 * len(weak.queried_ids) + len(trusted.queried_ids))
    assert result.cost < 300


def test_known_labels_of_weak_labeler_are_not_trusted():
    X, y = make_gaussian_classes(600, std=0.5)
    weak_oracle = Oracle(RecordingLabeler(1 - y), X, cost=0.05, known=1 - y)
    trusted = RecordingLabeler(y)

    result = run_label_pool(X, [weak_oracle, Oracle(trusted, X, trusted=True)])

    assert compute_label_error(result, y) <= 0.05
    assert result.cost == np.sum(result.source == "oracle") == len(trusted.queried_ids)


def test_known_labels_are_not_queried():
    X, y = make_gaussian_classes(600)
    labeler = RecordingLabeler(y)

    result = run_label_pool(X, Oracle(labeler, X, known=dict(enumerate(y[:300]))))

    assert min(labeler.queried_ids) >= 300
    assert result.n_queries == len(labeler.queried_ids)
    assert set(result.source[:300]) == {"oracle"}


# Inputs and parameters


def make_pool(input_type, row_count):
    if input_type == "table":
        return make_customer_table(row_count)
    if input_type == "sparse":
        X, y = make_gaussian_classes(row_count)
        return sparse.csr_array(X), y
    texts, labels = make_texts(row_count)
    return texts, np.array(labels)


@pytest.mark.parametrize("input_type", ["table", "texts", "sparse", "pipeline"])
def test_label_pool_accepts_inputs_of_fit(input_type):
    X, y = make_pool(input_type, 400)
    estimator = None
    if input_type == "pipeline":
        estimator = make_pipeline(TfidfVectorizer(), FAST_ESTIMATOR)

    def label_rows(rows, ids):
        assert type(rows) is type(X)
        return y[ids]

    result = label_pool(X, label_rows, 0.1, estimator=estimator, random_state=0)

    is_queried = result.source == "oracle"
    assert result.certified
    assert compute_label_error(result, y) <= 0.1
    np.testing.assert_array_equal(result.labels[is_queried], y[is_queried])
    np.testing.assert_array_equal(result.confidence[is_queried], 1)
    assert 0.8 < result.confidence[result.source == "model"].mean() <= 1
    assert pickle.loads(pickle.dumps(result)).estimator.score(X, y) > 0.9
    assert not hasattr(FAST_ESTIMATOR, "n_features_in_")


@pytest.mark.parametrize(
    "estimator",
    [
        IWALSigmaClassifier(loss="logistic"),
        IWALSigmaClassifier(hypotheses=np.random.default_rng(0).standard_normal((200, 4))),
        MarginActiveClassifier(100, schedule="noise_adaptive"),
        MarginActiveClassifier(estimator=LogisticRegression(), class_weight="balanced"),
    ],
    ids=["convex", "finite", "schedule", "custom"],
)
def test_job_resumes_with_each_estimator_type(estimator, store):
    X, y = make_gaussian_classes(800, std=0.6)
    labeler = RecordingLabeler(y)
    options = {"error": 0.05, "estimator": estimator, "draft": [None] * 400 + y[400:].tolist()}
    assert not label_pool(X, Oracle(labeler, X, store=store), budget=35, **options).certified

    result = label_pool(X, Oracle(labeler, X, store=store), **options)

    assert result.certified
    assert compute_label_error(result, y) <= 0.05
    assert result.n_queries == len(labeler.queried_ids) < 400
    assert labeler.count_duplicate_queries() == 0


@pytest.mark.parametrize(("pool_size", "error"), [(1, 0.02), (7, 0.5), (40, 0), (300, 0.9)])
def test_label_pool_certifies_tiny_pools_and_extreme_errors(pool_size, error):
    X, y = make_gaussian_classes(pool_size, std=2)

    result = label_pool(X, y, error, random_state=0)

    assert result.certified
    assert compute_label_error(result, y) <= error
    assert None not in result.labels.tolist()


def test_label_pool_certifies_pool_too_large_to_predict_after_each_refit(row_count):
    X, y = make_gaussian_classes(max(row_count, 25_000), class_count=3, std=0.8)

    result = label_pool(X, y, 0.05, random_state=0)

    assert result.certified
    assert compute_label_error(result, y) <= 0.05
    assert result.n_queries < 1500


def test_progress_bar_shows_projected_cost(capsys):
    X, y = make_gaussian_classes(500)

    result = run_label_pool(X, y, verbose=1)

    assert f"cost {result.n_queries} of about {result.n_queries}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"error": 2}, "error must be a fraction"),
        ({"error": 0.1, "recall": 0.9, "positive": 1}, "either error or recall"),
        ({"recall": 0.9}, "needs positive"),
        ({"recall": 95, "positive": 1}, "recall must be a fraction"),
        ({"positive": 1}, "Pass both"),
        ({"recall": 0.9, "positive": 5}, "not among the classes"),
        ({"draft": [0] * 7}, "each of the 300 rows; got 7"),
        ({"draft": np.zeros((300, 2))}, "draft must be a list"),
        ({"draft": ["cat"] * 300}, "No draft names"),
        ({"draft_confidence": [1] * 300}, "needs a draft"),
        ({"draft": [0] * 300, "draft_confidence": ["high"] * 300}, "must hold a number"),
        ({"delta": 1}, "delta must be"),
        ({"budget": 0}, "budget must be"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"estimator": LogisticRegression()}, "one of skactive's"),
        ({"estimator": IWALSigmaClassifier(tol=0.1)}, "test of its own"),
    ],
)
def test_invalid_arguments_raise_before_any_query(options, message):
    X, y = make_gaussian_classes()
    labeler = RecordingLabeler(y)

    with pytest.raises((ValueError, TypeError), match=message):
        label_pool(X, Oracle(labeler, X, classes=[0, 1]), **options)

    assert labeler.queried_ids == []
