"""Tests of the TargetType contract, and of how a model keeps its target type current."""

import pickle

import numpy as np
import pytest
from helpers import make_gaussian_classes

from skactive import IWALSigmaClassifier
from skactive._enums import QueryPurpose
from skactive._models.label_counter import LabelCounter
from skactive._targets.classification import ClassificationTarget
from skactive.query_log import QueryLog, QueryRecord

# For each case of the contract tests: a target type without labels, and valid training labels.
CONTRACT_CASES = {
    "boolean": (ClassificationTarget(), [True, False, False, True]),
    "integer": (ClassificationTarget(), [7, -1, 3, 3, 7]),
    "string": (ClassificationTarget(), ["cat", "bird", "dog", "cat"]),
    "unobserved_class": (ClassificationTarget(("a", "b", "c")), ["c", "a", "c"]),
}


@pytest.mark.parametrize(("initial_target", "labels"), CONTRACT_CASES.values(), ids=CONTRACT_CASES)
class TestContract:
    """Properties that every target type must have."""

    @pytest.fixture
    def target(self, initial_target, labels):
        return initial_target.with_observed_labels(labels)

    @pytest.fixture
    def codes(self, target, labels):
        return target.encode_labels(labels)

    @pytest.fixture
    def targets(self, target, codes):
        return target.build_target_matrix(codes)

    def test_with_observed_labels_returns_new_value(self, initial_target, target, labels):
        assert target != initial_target
        assert target == initial_target.with_observed_labels(reversed(labels))
        assert target.has_distinct_labels
        assert not initial_target.has_distinct_labels

    def test_pickle_preserves_equality(self, target):
        assert pickle.loads(pickle.dumps(target)) == target

    def test_normalizer_accepts_labels_and_abstentions(self, target, labels):
        normalizer = target.create_normalizer()

        assert [normalizer.normalize(label) for label in labels] == labels
        assert [normalizer.validate(label) for label in labels] == labels
        assert normalizer.normalize(None) is None

    def test_normalizer_rejects_arbitrary_object(self, target):
        with pytest.raises(ValueError, match="is not a label|matches none"):
            target.create_normalizer().normalize(object())

    def test_target_matrix_has_one_row_per_label(self, target, labels, targets):
        empty_targets = target.build_target_matrix(target.encode_labels([]))

        assert targets.shape == (len(labels), target.n_outputs)
        assert empty_targets.shape == (0, target.n_outputs)

    def test_target_matrix_has_unit_variance_per_degree_of_freedom(self, target, targets):
        assert np.linalg.matrix_rank(targets) <= target.degrees_of_freedom
        assert np.sum(targets**2, axis=1).mean() == pytest.approx(target.degrees_of_freedom)

    def test_decode_scores_inverts_encoding(self, target, labels, targets):
        predictions = target.decode_scores(targets)

        assert target.can_decode
        assert predictions.tolist() == labels
        assert predictions.dtype.kind == np.array(labels).dtype.kind

    def test_losses_are_zero_for_correct_and_one_for_abstention(self, target, labels):
        abstentions = [None] * len(labels)

        np.testing.assert_array_equal(target.compute_losses(labels, labels), 0)
        np.testing.assert_array_equal(target.compute_losses(abstentions, labels), 1)

    def test_margins_range_from_zero_to_target_scale(self, target, targets):
        np.testing.assert_allclose(target.compute_margins(targets), target.target_scale)
        np.testing.assert_array_equal(target.compute_margins(np.zeros_like(targets)), 0)

    def test_weights_are_uniform_without_class_weight(self, target, labels):
        weights = target.compute_sample_weights(labels, None)

        assert weights.tolist() == [1] * len(labels)
        assert target.resolve_class_weight(None) is None

    def test_leaf_targets_convert_tree_values_to_target_matrix(self, target, codes, targets):
        X = np.arange(len(codes), dtype=np.float32)[:, None]

        tree = target.tree_class(random_state=0).fit(X, codes)

        leaf_values = tree.tree_.value[tree.apply(X), 0]
        np.testing.assert_allclose(leaf_values @ target.build_leaf_targets(codes), targets)

    def test_calibration_preserves_predictions(self, target, labels, codes, targets):
        calibration = target.fit_calibration(targets, codes)

        logits = calibration.compute_logits(targets)

        assert 0 < calibration.inverse_temperature <= calibration.mean_slope
        assert target.decode_scores(logits).tolist() == labels


def test_classification_codes_follow_sorted_classes():
    target = ClassificationTarget().with_declared_classes(["b", "c"]).with_observed_labels("ca")

    assert target.classes == ["a", "b", "c"]
    assert target.encode_labels(["c", "a"]).tolist() == [2, 0]


def test_classification_cannot_decode_without_classes():
    assert not ClassificationTarget().can_decode


def test_classification_with_one_class_has_two_outputs_and_predicts_that_class():
    target = ClassificationTarget().with_observed_labels(["a"])

    assert target.n_outputs == 2
    assert target.decode_scores(np.array([[-1.0, 1.0]])).tolist() == ["a"]
    assert target.resolve_class_weight({"a": 2}) is None


def test_classification_margin_is_difference_of_two_largest_scores():
    target = ClassificationTarget((0, 1, 2))

    assert target.compute_margins(np.array([[1.0, 5.0, 3.5]])).tolist() == [1.5]


def test_classification_loss_is_zero_one():
    losses = ClassificationTarget().compute_losses(["a", "b", "c"], ["a", "a", "b"])

    assert losses.tolist() == [0, 1, 1]


def test_classification_weights_allow_absent_and_unlisted_classes():
    target = ClassificationTarget(("a", "b", "c")).with_observed_labels(["a", "b"])
    class_weight = {"b": 3, "c": 5}

    assert target.compute_sample_weights(["b", "a"], class_weight).tolist() == [3, 1]
    assert target.resolve_class_weight(class_weight).tolist() == [1, 3, 5]


def test_classification_balanced_weights_equalize_class_totals():
    weights = ClassificationTarget().compute_sample_weights(["a", "a", "a", "b"], "balanced")

    assert weights[:3].sum() == pytest.approx(weights[3])


def test_classification_normalizer_matches_declared_classes():
    normalizer = ClassificationTarget(("ham", "spam")).create_normalizer()

    assert normalizer.normalize(" **Spam**. ") == "spam"
    with pytest.raises(ValueError, match="matches none of the classes"):
        normalizer.normalize("eggs")


def test_classification_normalizer_validates_new_classes():
    target = ClassificationTarget(("ham", "spam"))

    assert target.create_normalizer(["spam", "ham", "eggs"]).classes == ["eggs", "ham", "spam"]
    with pytest.raises(ValueError, match="classes must be a list of labels"):
        target.create_normalizer("spam")


def test_label_counter_counts_only_training_labels():
    log = QueryLog()
    counter = LabelCounter(log)
    log.append_record(0, QueryRecord(0, "a"))
    assert counter.get_count("a") == 1

    log.append_record(1, QueryRecord(1, "b", purpose=QueryPurpose.AUDIT))
    log.append_record(2, QueryRecord(2, None))
    log.append_record(3, QueryRecord(3, "a"))

    assert counter.get_count("a") == 2
    assert counter.get_distinct_labels() == {"a"}


def test_label_counter_recounts_after_amendment():
    log = QueryLog()
    counter = LabelCounter(log)
    log.append_record(0, QueryRecord(0, "a"))
    log.append_record(1, QueryRecord(1, "b", purpose=QueryPurpose.RESERVE))
    assert counter.get_distinct_labels() == {"a"}

    log.amend_record(0, QueryRecord(0, "c"))
    log.amend_record(1, QueryRecord(1, "b", purpose=QueryPurpose.LEARN))
    log.append_record(2, QueryRecord(2, "c"))

    assert counter.get_count("c") == 2
    assert counter.get_distinct_labels() == {"b", "c"}


def test_version_space_keeps_target_type_of_its_fit():
    X, y = make_gaussian_classes(100, 3)
    first_positions = np.flatnonzero(y < 2)[:20]
    later_positions = np.flatnonzero(y == 2)[:5]
    classifier = IWALSigmaClassifier(hypotheses="linear", audit=0, random_state=0)
    classifier.tell(X, first_positions, y[first_positions])
    earlier_space = classifier.version_space_

    classifier.tell(X, later_positions, y[later_positions])

    assert earlier_space.posterior.target.classes == [0, 1]
    assert classifier.version_space_.posterior.target.classes == [0, 1, 2]
