"""Tests that unusual input is accepted, and that invalid input is rejected before any query."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import compute_error_rate, fail_if_queried, fit_in_chunks, make_gaussian_classes
from scipy import sparse
from sklearn.linear_model import LinearRegression, LogisticRegression

from skactive import IWALClassifier, IWALSigmaClassifier, MarginActiveClassifier

X, y = make_gaussian_classes(200)
X_VARIANTS = {
    "float32": X.astype(np.float32),
    "integers": (X * 100).astype(int),
    "list": X.tolist(),
    "csr": sparse.csr_matrix(X),
    "coo": sparse.coo_array(X),
    "wide sparse": sparse.hstack([X, sparse.random(200, 100_000, 1e-4, random_state=0)]).tocsr(),
    "wide dense": np.tile(X, 100),
    "integer names": pd.DataFrame(X, index=np.random.default_rng(0).permutation(200)),
    "polars": pl.DataFrame(X),
    "constant and repeated columns": np.column_stack([X, X, np.ones(200)]),
    "extreme scales": X * [1e-9, 1e9, 1e15, 1] + [0, 1e12, 0, 1e9],
}


@pytest.mark.parametrize("hypotheses", ["auto", "linear"])
@pytest.mark.parametrize("variant", X_VARIANTS)
def test_fit_and_partial_fit_accept_matrix_variants(variant, hypotheses):
    rows = X_VARIANTS[variant]
    classifier = IWALSigmaClassifier(50, hypotheses=hypotheses, random_state=0)

    classifier.fit(rows, y)
    assert compute_error_rate(classifier, rows, y) < 0.1

    classifier.set_params(budget="auto")
    classifier.partial_fit(rows, y)
    assert compute_error_rate(classifier, rows, y) < 0.1


def test_labeler_receives_pandas_rows_with_their_index(Estimator):
    index = [f"row {number}" for number in reversed(range(200))]
    frame = pd.DataFrame(X, columns=list("abcd"), index=index)
    true_labels = pd.Series(y, frame.index)

    classifier = Estimator(30, random_state=0).fit(frame, lambda rows: true_labels[rows.index])

    log = classifier.query_log_
    np.testing.assert_array_equal(log["label"], y[log["index"]])


def test_labeler_receives_polars_rows(Estimator):
    frame = pl.DataFrame({"x": X[:, 0], "y": y})

    classifier = Estimator(30).fit(frame, lambda rows: rows["y"])

    assert compute_error_rate(classifier, frame, y) < 0.1


@pytest.mark.parametrize(
    "labels",
    [
        y.astype(bool),
        2 * y - 1,
        y.astype(np.int8),
        y.astype(float),
        np.array(["žluť", "猫"])[y],
        pd.Categorical.from_codes(y, ["b", "a"]),
    ],
)
def test_predict_preserves_label_dtype(labels):
    classifier = IWALSigmaClassifier(30, random_state=0).fit(X, labels)

    predictions = classifier.predict(X)

    assert np.mean(predictions == np.asarray(labels)) > 0.9
    assert predictions.dtype == getattr(labels, "dtype", None) or predictions.dtype.kind == "U"


@pytest.mark.parametrize("pool_size", [1, 2, 5, 40])
def test_fit_accepts_tiny_and_degenerate_pools(Estimator, pool_size):
    distinct_rows = (X[:pool_size], y[:pool_size])
    identical_rows = (np.ones((pool_size, 3)), y[:pool_size])
    single_class = (X[:pool_size], np.full(pool_size, -1))

    for rows, labels in (distinct_rows, identical_rows, single_class):
        classifier = Estimator(1000, random_state=0).fit(rows, labels)

        assert classifier.n_queries_ <= pool_size
        assert set(classifier.predict(rows)) <= set(labels)
        np.testing.assert_allclose(classifier.predict_proba(rows).sum(axis=1), 1, rtol=1e-6)


def test_ask_returns_no_duplicate_rows():
    pool = np.repeat(X[:40], 50, axis=0)

    positions = IWALSigmaClassifier(audit=0, random_state=0).ask(pool, 15)

    assert len(set(positions // 50)) == 15


def test_partial_fit_accepts_sparse_stream():
    rows = X_VARIANTS["wide sparse"]
    classifier = IWALSigmaClassifier(random_state=0)

    for start in range(0, 200, 25):
        chunk = slice(start, start + 25)
        classifier.partial_fit(rows[chunk], y[chunk])

    assert compute_error_rate(classifier, rows, y) < 0.15


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.where(X > 3, np.inf, X), "infinity"),
        (X[:0], "0 sample"),
        (np.zeros((2, 50_001)), "limit is 50,000"),
        (pd.DataFrame({"a": ["x", "y"], "b": [1, np.inf]}), "'b' contains infinity"),
        (pd.DataFrame(index=range(3)), "no columns|0 feature"),
        (X[:, 0], "2D array"),
    ],
)
def test_fit_rejects_invalid_X(Estimator, rows, message):
    with pytest.raises(ValueError, match=message):
        Estimator().fit(rows, fail_if_queried)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (X[:, 0], "continuous"),
        (np.eye(2)[y], "multi-label"),
        (y[:-1], "inconsistent"),
        (np.where(y, 1, np.nan), "known="),
    ],
)
def test_fit_rejects_invalid_y(labels, message):
    with pytest.raises(ValueError, match=message):
        IWALSigmaClassifier().fit(X, labels)


@pytest.mark.parametrize(
    ("classifier", "message"),
    [
        *((IWALSigmaClassifier(budget), "budget") for budget in (0, -1, 1.5, "all", True)),
        *(
            (IWALSigmaClassifier(**{name: -1}), name)
            for name in ("C0", "delta", "tol", "audit", "batch_size", "loss")
        ),
        (IWALSigmaClassifier(hypotheses="rbf"), "hypotheses"),
        (IWALSigmaClassifier(hypotheses=[]), "hypotheses"),
        (IWALSigmaClassifier(hypotheses=np.eye(3)), "3 columns"),
        (IWALSigmaClassifier(hypotheses=np.ones((100_001, 4))), "100,000"),
        (IWALSigmaClassifier(hypotheses=np.eye(4), audit=0.2), "audit"),
        (IWALSigmaClassifier(hypotheses=[LogisticRegression()]), "not fitted"),
        (IWALSigmaClassifier(class_weight="even"), "class_weight"),
        (IWALSigmaClassifier(deviation="freedman"), "finite class"),
        (
            IWALSigmaClassifier(deviation="zero_one", loss="hinge", hypotheses=np.eye(4)),
            "loss='zero_one'",
        ),
        (IWALClassifier(deviation="betting"), "deviation"),
        (MarginActiveClassifier(hypotheses=np.eye(4)), "hypotheses"),
        (MarginActiveClassifier(schedule="known_noise"), "alpha"),
        (MarginActiveClassifier(alpha=0.5), "alpha"),
        (
            MarginActiveClassifier(schedule="noise_adaptive", estimator=LogisticRegression()),
            "estimator",
        ),
        (MarginActiveClassifier(estimator=LinearRegression()), "classifier"),
        (MarginActiveClassifier(estimator=LogisticRegression(C=-1)), "'C'"),
    ],
)
def test_fit_rejects_invalid_parameters(classifier, message):
    with pytest.raises(ValueError, match=message):
        classifier.fit(X, fail_if_queried)


@pytest.mark.parametrize(
    "classifier",
    [MarginActiveClassifier(schedule="noise_adaptive"), IWALClassifier(hypotheses=np.eye(4))],
)
def test_binary_methods_reject_three_classes(classifier):
    rows, labels = make_gaussian_classes(300, 3)

    with pytest.raises(ValueError, match="two classes"):
        classifier.fit(rows, labels)


def test_rejected_call_leaves_state_unchanged():
    frame = pd.DataFrame(X, columns=list("abcd"))
    classifier = fit_in_chunks(IWALSigmaClassifier(random_state=0), frame, y, 100)
    expected_log = list(classifier.query_log_)
    expected_predictions = classifier.predict(frame)

    with pytest.raises(ValueError, match="feature names"):
        classifier.partial_fit(frame[list("abdc")], fail_if_queried)
    with pytest.raises(ValueError, match="infinity"):
        classifier.fit(np.full((5, 2), np.inf), fail_if_queried)

    assert list(classifier.query_log_) == expected_log
    np.testing.assert_array_equal(classifier.predict(frame), expected_predictions)


@pytest.mark.parametrize(
    ("response", "message", "expected_query_count"),
    [
        ([1], "shape", 10),
        ("11", "list with one label", 10),
        (None, "list with one label", 10),
        (np.ones((2, 1)), "shape", 10),
        ([1, 0.37], "0.37 is continuous", 11),
        (["one", 1], "mix text and numbers", 11),
        ([[0, 1], 1], "not a label", 11),
    ],
)
def test_fit_rejects_invalid_response_and_keeps_valid_labels(
    response, message, expected_query_count
):
    responses = iter([[0, 1]] * 5 + [response])
    classifier = IWALSigmaClassifier(batch_size=2, random_state=0)

    with pytest.raises(ValueError, match=message):
        classifier.fit(X, lambda rows: next(responses))

    assert classifier.n_queries_ == expected_query_count
