"""Tests of large pools and of training sets that exceed the caches."""

import pickle

import numpy as np
import pytest
from helpers import make_gaussian_classes
from scipy import sparse

from skactive import IWALSigmaClassifier


def count_queried_positives(X, y, hypotheses):
    """Return the number of positives that 100 queries find, given the positive rows 0 and 20."""
    classifier = IWALSigmaClassifier(100, hypotheses=hypotheses, audit=0, random_state=0)
    classifier.tell(X, [0, 20], [True, True])
    while len(positions := classifier.ask(X, 20)):
        classifier.tell(X, positions, y[positions])

    assert len(set(classifier.query_log_["index"])) == 102
    return classifier.query_log_["label"].sum() - 2


def fit_and_predict_proba(X, y, hypotheses):
    """Train on the first 500 rows, and return the class probabilities of the others."""
    classifier = IWALSigmaClassifier(hypotheses=hypotheses, audit=0, random_state=0)
    classifier.tell(X, range(500), y[:500])
    return classifier.predict_proba(X[500:])


def fit_with_pickling(X, y):
    """Run ask and tell after 200 known labels, with a pickle round trip in each batch."""
    classifier = IWALSigmaClassifier(20, random_state=0)
    classifier.tell(X, range(200), y[:200])
    while len(positions := classifier.ask(X, 7)):
        classifier = pickle.loads(pickle.dumps(classifier))
        reversed_positions = positions[::-1]
        classifier.tell(X, reversed_positions, y[reversed_positions])
    return classifier


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("hypotheses", ["auto", "linear"])
def test_rare_class_search_scans_whole_pool(monkeypatch, hypotheses, container):
    X = np.random.default_rng(0).standard_normal((150_000, 8))
    y = np.arange(len(X)) < 40
    X[:20, 0] += 6
    X[20:40, 1] += 6
    X = container(X)

    count_with_search = count_queried_positives(X, y, hypotheses)
    monkeypatch.setattr("skactive._strategies.rare_class_search.MIN_POOL_SIZE", np.inf)
    count_without_search = count_queried_positives(X, y, hypotheses)

    assert count_with_search >= max(3 * count_without_search, 10)


@pytest.mark.parametrize(
    ("hypotheses", "column_count"), [("auto", 6), ("linear", 6), ("auto", 400)]
)
def test_ridge_fit_in_blocks_matches_cached_fit(monkeypatch, hypotheses, column_count):
    X, y = make_gaussian_classes(800, 3, column_count=column_count)
    monkeypatch.setattr("skactive._solvers.kernel_ridge.MAX_BASIS_SIZE", 100)
    monkeypatch.setattr("skactive._solvers.nystroem._BLOCK_ROWS", 130)
    # A fit in blocks skips the hinge relaxation, so disable it for the cached fit too.
    monkeypatch.setattr(
        "skactive._models.kernel_model.choose_hinge_steps", lambda kernel, n_samples: 0
    )

    expected = fit_and_predict_proba(X, y, hypotheses)
    monkeypatch.setattr("skactive._solvers.nystroem.MAX_CACHED_VALUES", 0)
    actual = fit_and_predict_proba(X, y, hypotheses)

    if column_count < 100:
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    else:
        # Wide rows have a residual correction, which a fit in blocks computes sequentially instead
        # of jointly, so the results are only similar.
        assert np.mean(actual.argmax(axis=1) == expected.argmax(axis=1)) > 0.9


def test_training_set_with_lazy_views_matches_cached_views(monkeypatch):
    X, y = make_gaussian_classes(400, 3)

    cached = fit_with_pickling(X, y)
    monkeypatch.setattr("skactive._models.training_set.MAX_CACHED_ROWS", 50)
    lazy = fit_with_pickling(X, y)

    assert list(lazy.query_log_) == list(cached.query_log_)
    assert len(pickle.dumps(lazy)) < len(pickle.dumps(cached))
    np.testing.assert_allclose(lazy.predict_proba(X), cached.predict_proba(X), atol=1e-4)
