"""Tests of several labelers with different costs, with and without a trusted one."""

import numpy as np
import pytest
from helpers import RecordingLabeler, compute_error_rate, get_logged_indices, make_gaussian_classes

from skactive import IWALSigmaClassifier, LabelLimitError, MarginActiveClassifier, Oracle

WEAK_LABEL_COST = 0.05

# The value of bound_labelers_ if all audit labels are from the trusted labeler of a LabelerPair.
ONLY_TRUSTED_LABELER = {1: 1.0}


class LabelerPair:
    """A weak and a trusted labeler that record their queries, and their oracles in that order."""

    def __init__(self, X, y, weak_labels, weak_options=None, trusted_options=None):
        self.weak = RecordingLabeler(weak_labels)
        self.trusted = RecordingLabeler(y)
        self.oracles = [
            Oracle(self.weak, X, cost=WEAK_LABEL_COST, **(weak_options or {})),
            Oracle(self.trusted, X, trusted=True, **(trusted_options or {})),
        ]

    def compute_total_cost(self):
        return WEAK_LABEL_COST * len(self.weak.queried_ids) + len(self.trusted.queried_ids)

    def count_verified_rows(self):
        return len(set(self.weak.queried_ids) & set(self.trusted.queried_ids))


def make_noisy_labels(y, error_rate, seed=0, biased_class=None):
    """Return ``y`` with random errors, and with ``biased_class`` always replaced by the next."""
    rng = np.random.default_rng([seed, 1])
    n_classes = y.max() + 1
    is_flipped = rng.random(len(y)) < error_rate
    other_classes = (y + rng.integers(1, n_classes, len(y))) % n_classes
    labels = np.where(is_flipped, other_classes, y)
    return np.where(y == biased_class, (y + 1) % n_classes, labels)


def make_classifier(budget, hypotheses="linear"):
    return IWALSigmaClassifier(budget, hypotheses=hypotheses, batch_size=10, random_state=0)


def assert_learned_from_weak_labels(classifier, labelers, X, y):
    """Assert that the weak labeler gave most labels, none for the audit, and the model is good."""
    assert len(labelers.weak.queried_ids) > len(labelers.trusted.queried_ids)
    assert classifier.bound_labelers_ == ONLY_TRUSTED_LABELER
    assert compute_error_rate(classifier, X, y) < 0.06


@pytest.mark.slow
def test_fit_with_both_labelers_outperforms_either_alone(digits):
    X, X_test, y, y_test = digits
    errors = {"both": [], "weak": [], "trusted": []}

    for seed in range(2):
        weak_labels = make_noisy_labels(y, 0.1, seed, biased_class=seed)
        classifier = IWALSigmaClassifier(50, batch_size=20, random_state=seed)
        oracles = {
            "both": LabelerPair(X, y, weak_labels).oracles,
            "weak": LabelerPair(X, y, weak_labels).oracles[0],
            "trusted": LabelerPair(X, y, weak_labels).oracles[1],
        }
        for name, oracle in oracles.items():
            classifier.fit(X, oracle=oracle)
            errors[name].append(compute_error_rate(classifier, X_test, y_test))

    best_single_error = min(np.mean(errors["weak"]), np.mean(errors["trusted"]))
    assert np.mean(errors["both"]) < 0.8 * best_single_error


def test_fit_charges_cost_and_logs_weak_and_trusted_labels():
    X, y = make_gaussian_classes(2000, 3)
    weak_labels = make_noisy_labels(y, 0.1, biased_class=0)
    labelers = LabelerPair(X, y, weak_labels)

    classifier = make_classifier(40).fit(X, oracle=labelers.oracles)

    assert 39.9 < classifier.cost_ <= 40
    assert classifier.cost_ == pytest.approx(labelers.compute_total_cost())

    query_count = len(labelers.weak.queried_ids) + len(labelers.trusted.queried_ids)
    assert classifier.n_queries_ == len(classifier.query_log_) == query_count
    labels_by_labeler = [weak_labels, y]
    for record in classifier.query_log_:
        assert record.label == labels_by_labeler[record.labeler][record.index]
    assert labelers.count_verified_rows() > 10

    audit_indices = get_logged_indices(classifier, "audit")
    assert classifier.bound_labelers_ == ONLY_TRUSTED_LABELER
    assert len(audit_indices) == 6
    assert set(audit_indices).isdisjoint(labelers.weak.queried_ids)

    assert compute_error_rate(classifier, X, y) < 0.12
    expected_accuracies = [np.mean(weak_labels == y), 1]
    assert classifier.labeler_reliability_ == pytest.approx(expected_accuracies, abs=0.12)


def test_certify_queries_only_trusted_labeler():
    X, y = make_gaussian_classes(2000, 3)
    labelers = LabelerPair(X, y, make_noisy_labels(y, 0.1, biased_class=0))
    classifier = make_classifier(40).fit(X, oracle=labelers.oracles)
    weak_query_count = len(labelers.weak.queried_ids)

    classifier.certify(X, labelers.oracles, budget=20)

    assert classifier.report().n_audited == 26
    assert len(labelers.weak.queried_ids) == weak_query_count


@pytest.mark.parametrize(
    ("budget", "cost", "expected_count"),
    [(3, 0.05, 60), (100, 3, 33), ("auto", 50, 200), (0.1, 7, 50)],
)
def test_budget_accounts_for_cost_of_single_labeler(budget, cost, expected_count):
    X, y = make_gaussian_classes(500, std=2)
    oracle = Oracle(RecordingLabeler(y), X, cost=cost)

    classifier = make_classifier(budget).fit(X, oracle)

    assert classifier.n_queries_ == expected_count
    assert classifier.cost_ == pytest.approx(expected_count * cost)
    assert classifier.stop_reason_ == "budget"
    assert len(get_logged_indices(classifier, "audit")) == round(0.15 * expected_count)


def test_routing_prefers_cheaper_of_equally_accurate_labelers():
    X, y = make_gaussian_classes(1000, std=1.5)
    oracles = [Oracle(RecordingLabeler(y), X, cost=cost) for cost in (2, 0.5)]

    classifier = make_classifier(100).fit(X, oracle=oracles)

    assert np.mean(classifier.query_log_["labeler"] == 1) > 0.8
    assert 99 < classifier.cost_ <= 100


def test_routing_skips_weak_labeler_that_is_not_cheaper():
    X, y = make_gaussian_classes(500)
    labelers = [RecordingLabeler(y), Oracle(RecordingLabeler(y), X, trusted=True)]

    classifier = make_classifier(40).fit(X, oracle=labelers)

    assert set(classifier.query_log_["labeler"]) == {1}


def test_routing_limits_cost_of_random_weak_labeler():
    X, y = make_gaussian_classes(2000, 3)
    labelers = LabelerPair(X, y, make_noisy_labels(y, 2 / 3))

    classifier = make_classifier(60).fit(X, oracle=labelers.oracles)

    assert compute_error_rate(classifier, X, y) < 0.1
    assert WEAK_LABEL_COST * len(labelers.weak.queried_ids) < 10


@pytest.mark.parametrize("limited_role", ["weak", "trusted"])
def test_routing_continues_after_one_labeler_reaches_max_labels(limited_role):
    X, y = make_gaussian_classes(2000, std=2)
    options = {f"{limited_role}_options": {"max_labels": 5}}
    labelers = LabelerPair(X, y, make_noisy_labels(y, 0.1), **options)

    classifier = make_classifier(25).fit(X, oracle=labelers.oracles)

    limited_labeler = labelers.weak if limited_role == "weak" else labelers.trusted
    assert len(limited_labeler.queried_ids) == 5
    assert classifier.cost_ > 24
    assert classifier.bound_labelers_ == ONLY_TRUSTED_LABELER


def test_fit_raises_only_after_all_labelers_reach_max_labels():
    X, y = make_gaussian_classes(500, std=2)
    oracles = [Oracle(RecordingLabeler(y), X, max_labels=limit) for limit in (7, 60)]

    classifier = make_classifier(50).fit(X, oracle=oracles)

    assert np.bincount(classifier.query_log_["labeler"]).tolist() == [7, 43]
    with pytest.raises(LabelLimitError):
        make_classifier(100).fit(X, oracle=oracles)


def test_rerun_from_store_charges_only_budget_increase(store):
    X, y = make_gaussian_classes(1500, 3)
    weak_labels = make_noisy_labels(y, 0.1, biased_class=0)
    new_costs = []

    for budget in (20, 20, 30):
        labelers = LabelerPair(
            X,
            y,
            weak_labels,
            weak_options={"store": store, "task": "cheap"},
            trusted_options={"store": store},
        )
        classifier = make_classifier(budget).fit(X, oracle=labelers.oracles)
        new_costs.append(labelers.compute_total_cost())

        assert len(classifier.query_log_) == sum(oracle.n_bought for oracle in labelers.oracles)
        assert classifier.cost_ == pytest.approx(budget)

    assert new_costs == pytest.approx([20, 0, 10])


@pytest.mark.parametrize("origin", ["saved", "known"])
def test_audit_excludes_cached_weak_labels(origin):
    X, y = make_gaussian_classes(400)
    inverted_labels = 1 - y
    known = inverted_labels if origin == "known" else None
    labelers = LabelerPair(X, y, inverted_labels, weak_options={"known": known})
    weak_oracle = labelers.oracles[0]
    weak_oracle.query(range(400))

    classifier = make_classifier(60).fit(X, oracle=labelers.oracles)

    assert set(get_logged_indices(classifier, "audit")) <= set(labelers.trusted.queried_ids)
    assert classifier.bound_labelers_ == ONLY_TRUSTED_LABELER
    assert compute_error_rate(classifier, X, y) < 0.1


def test_partial_fit_uses_weak_and_trusted_labelers():
    X, y = make_gaussian_classes(3000)
    labelers = LabelerPair(X, y, make_noisy_labels(y, 0.1))
    classifier = make_classifier("auto")

    for start in range(0, 3000, 300):
        chunk = slice(start, start + 300)
        classifier.partial_fit(X[chunk], oracle=[oracle[chunk] for oracle in labelers.oracles])

    assert classifier.cost_ <= 5 * 3000**0.5
    assert labelers.count_verified_rows() > 0
    assert_learned_from_weak_labels(classifier, labelers, X, y)


def test_ask_tell_uses_weak_and_trusted_labelers():
    X, y = make_gaussian_classes(3000)
    labelers = LabelerPair(X, y, make_noisy_labels(y, 0.1))
    classifier = make_classifier(30)

    while len(positions := classifier.ask(X, 30, oracle=labelers.oracles)):
        classifier.tell(X, positions, labelers.oracles)

    assert classifier.cost_ <= 30
    assert labelers.count_verified_rows() > 0
    assert_learned_from_weak_labels(classifier, labelers, X, y)


def test_margin_schedule_uses_weak_and_trusted_labelers():
    X, y = make_gaussian_classes(3000)
    labelers = LabelerPair(X, y, make_noisy_labels(y, 0.1))
    classifier = MarginActiveClassifier(
        30, hypotheses="linear", schedule="noise_adaptive", batch_size=20, random_state=0
    )

    classifier.fit(X, oracle=labelers.oracles)

    assert classifier.cost_ <= 30
    assert_learned_from_weak_labels(classifier, labelers, X, y)


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 10])
def test_labeler_reliability_estimates_accuracy(digits, n_classes):
    X, _, digit_labels, _ = digits
    y = digit_labels % n_classes
    reliabilities = []

    for seed in range(3):
        labelers = [RecordingLabeler(make_noisy_labels(y, 0.13, seed)), RecordingLabeler(y)]
        classifier = make_classifier(200, hypotheses="auto").fit(X, oracle=labelers)
        reliabilities.append(classifier.labeler_reliability_)

    assert np.mean(reliabilities, axis=0) == pytest.approx([0.87, 1], abs=0.08)


@pytest.mark.parametrize(
    ("parameter", "value"), [("cost", 0), ("cost", "1"), ("cost", np.nan), ("trusted", "no")]
)
def test_oracle_rejects_invalid_cost_or_trusted(parameter, value):
    with pytest.raises((ValueError, TypeError), match=parameter):
        Oracle(None, [1], **{parameter: value})


def test_fit_rejects_weak_and_trusted_labelers_in_same_store_task(store):
    X, y = make_gaussian_classes()
    labelers = LabelerPair(X, y, y, weak_options={"store": store}, trusted_options={"store": store})

    with pytest.raises(ValueError, match="shares its store"):
        make_classifier(10).fit(X, oracle=labelers.oracles)
