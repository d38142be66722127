"""Tests of tables and texts that are passed without preprocessing."""

import io
import pickle
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import (
    RecordingLabeler,
    compute_error_rate,
    fail_if_queried,
    fit_in_chunks,
    get_logged_indices,
    make_customer_table,
    make_gaussian_classes,
    make_texts,
)
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from skactive import IWALSigmaClassifier, MarginActiveClassifier, Oracle

pytestmark = pytest.mark.filterwarnings("ignore:The budget of")

TABLE, LABELS = make_customer_table()
TEST_TABLE, TEST_LABELS = make_customer_table(400, seed=5)
COLUMN_KINDS = ["id", "id", "category", "number", "number", "number", "date", "text", "constant"]


def to_nullable_dtypes(frame):
    return frame.convert_dtypes().astype({"plan": "category"})


def to_huggingface_dataset(frame):
    return pytest.importorskip("datasets").Dataset.from_pandas(frame)


def to_string_cells(frame):
    return pd.read_csv(io.StringIO(frame.to_csv(index=False)), dtype=str, keep_default_na=False)


def to_formatted_cells(frame):
    """Vary the case and spacing of a category, and format numbers, dates and missing values."""
    plans = [f" {plan.upper()} " if index % 2 else plan for index, plan in enumerate(frame.plan)]
    return frame.assign(
        plan=plans,
        amount=[f"${amount:,.2f}" for amount in frame.amount],
        joined=frame.joined.dt.strftime("%d.%m.%Y"),
        age=frame.age.astype(object).fillna("?"),
    )


TABLE_CONVERTERS = {
    "pandas": lambda frame: frame,
    "nullable": to_nullable_dtypes,
    "polars": pl.from_pandas,
    "pyarrow": pa.Table.from_pandas,
    "dataset": to_huggingface_dataset,
    "dicts": lambda frame: frame.to_dict("records"),
    "strings": to_string_cells,
    "formatted": to_formatted_cells,
}


def make_classifier(budget=60, Estimator=IWALSigmaClassifier, **parameters):
    return Estimator(budget, batch_size=10, random_state=0, **parameters)


@pytest.fixture(scope="module")
def fitted_classifier():
    return make_classifier().fit(TABLE, LABELS)


# Tables and texts


@pytest.mark.parametrize("table_format", TABLE_CONVERTERS)
def test_fit_gives_same_model_for_every_table_format(table_format, fitted_classifier):
    convert = TABLE_CONVERTERS[table_format]
    test_rows = convert(TEST_TABLE)
    expected = fitted_classifier.predict_proba(TEST_TABLE)

    classifier = make_classifier().fit(convert(TABLE), LABELS)

    assert classifier.column_kinds_ == dict(zip(TABLE, COLUMN_KINDS, strict=True))
    assert classifier.feature_names_in_.tolist() == list(TABLE)
    assert get_logged_indices(classifier) == get_logged_indices(fitted_classifier)
    np.testing.assert_allclose(classifier.predict_proba(test_rows), expected, atol=1e-4)
    np.testing.assert_allclose(fitted_classifier.predict_proba(test_rows), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("Estimator", "parameters", "max_error"),
    [
        (IWALSigmaClassifier, {}, 0.2),
        (IWALSigmaClassifier, {"hypotheses": "linear"}, 0.2),
        (IWALSigmaClassifier, {"loss": "hinge"}, 0.2),
        (MarginActiveClassifier, {}, 0.2),
        # A published schedule trains on the labels of one round at a time.
        (MarginActiveClassifier, {"schedule": "noise_adaptive"}, 0.3),
    ],
)
def test_all_methods_accept_table(Estimator, parameters, max_error):
    classifier = make_classifier(150, Estimator, **parameters)

    while len(positions := classifier.ask(TABLE, 30)):
        classifier.tell(TABLE, positions, LABELS[positions])
        classifier = pickle.loads(pickle.dumps(classifier))
    classifier.certify(TEST_TABLE, TEST_LABELS, budget=100)

    error = compute_error_rate(classifier, TEST_TABLE, TEST_LABELS)
    assert error < min(max_error, classifier.excess_risk_bound_)
    assert classifier.version_space_.disagreement(TEST_TABLE).shape == (400,)

    classifier.set_params(budget=180)
    classifier.partial_fit(*make_customer_table(100, seed=7))

    assert compute_error_rate(classifier, TEST_TABLE, TEST_LABELS) < max_error


def test_ask_recognizes_labeled_rows_in_shuffled_string_table():
    classifier = make_classifier(40).fit(TABLE, lambda rows: LABELS[rows.index])
    order = np.random.default_rng(0).permutation(600)
    classifier.set_params(budget=80)

    positions = classifier.ask(to_string_cells(TABLE.iloc[order]), 40)

    logged_indices = get_logged_indices(classifier)
    assert len(positions) == 40
    assert classifier.query_log_["label"].tolist() == LABELS[order][logged_indices].tolist()
    assert set(positions).isdisjoint(logged_indices)


def test_stream_infers_column_kinds_after_single_row_start():
    texts, labels = make_texts(500)
    table = pd.DataFrame(
        {"shop": ["a", "b", "c", "d"] * 125, "note": [None, *texts[1:]], "n": np.arange(500) % 7}
    )
    classifier = make_classifier("auto")

    classifier.partial_fit(table[:1], labels[:1])
    fit_in_chunks(classifier, table[1:400], labels[1:400], 40)

    assert classifier.column_kinds_ == {"shop": "category", "note": "text", "n": "number"}
    assert compute_error_rate(classifier, table[400:], labels[400:]) < 0.05


@pytest.mark.parametrize(
    "convert",
    [
        list,
        tuple,
        np.array,
        pd.Series,
        pl.Series,
        pa.array,
        lambda texts: pd.DataFrame({"t": texts}),
    ],
)
def test_fit_accepts_texts_in_any_container(convert):
    texts, labels = make_texts()
    test_texts, test_labels = make_texts(100, seed=1)

    classifier = make_classifier(30).fit(convert(texts), labels)

    assert list(classifier.column_kinds_.values()) == ["text"]
    assert compute_error_rate(classifier, convert(test_texts), test_labels) < 0.05


def test_fit_accepts_unusual_texts():
    texts, labels = make_texts(100)
    unusual_texts = ["", None, np.nan, "   ", "\ud800", "😀", "x" * 100_000, 5]
    unusual_labels = ["ham"] * len(unusual_texts)

    classifier = make_classifier(30).fit(texts + unusual_texts, labels + unusual_labels)

    assert len(classifier.predict(unusual_texts)) == len(unusual_texts)


@pytest.mark.parametrize("texts", [["a"], ["", ""], ["a b", "c d", "a b"]])
def test_fit_accepts_few_texts(texts):
    classifier = make_classifier(30).fit(texts, ["x"] * len(texts))

    assert set(classifier.predict(["new"])) == {"x"}


def test_fit_learns_from_texts_without_spaces():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=300)
    common_characters = list("的一是在有我他这中大来上")
    class_words = ["退款", "登录"]
    texts = ["".join(rng.choice(common_characters, 6)) + class_words[label] + "了" for label in y]
    table = pd.DataFrame({"t": texts, "n": rng.random(300)})

    classifier = make_classifier(40).fit(table[:200], y[:200])

    assert compute_error_rate(classifier, table[200:].assign(n=0.5), y[200:]) < 0.05


def test_fit_learns_from_text_column():
    texts, labels = make_texts(600, seed=3)
    table = TABLE.assign(note=texts)

    classifier = make_classifier().fit(table[:400], labels[:400])

    assert compute_error_rate(classifier, table[400:], labels[400:]) < 0.03
    assert classifier.feature_importances_.argmax() == list(table).index("note")


def test_fit_learns_from_weekday():
    is_weekend = TABLE.joined.dt.day_of_week > 4
    test_is_weekend = TEST_TABLE.joined.dt.day_of_week > 4

    classifier = make_classifier(150).fit(TABLE, is_weekend)

    assert compute_error_rate(classifier, TEST_TABLE, test_is_weekend) < 0.03


def test_fit_ignores_id_column_that_leaks_label():
    X, y = make_gaussian_classes(400, std=1.5)
    frame = pd.DataFrame(X[np.argsort(y)], columns=list("abcd")).reset_index()
    labels = np.sort(y)

    classifier = make_classifier().fit(frame, labels)
    renamed_classifier = make_classifier().fit(frame.rename(columns={"index": "year"}), labels)

    np.testing.assert_array_equal(
        classifier.predict_proba(frame), classifier.predict_proba(frame.assign(index=0))
    )
    assert renamed_classifier.column_kinds_["year"] == "number"


def test_fit_handles_high_cardinality_and_unseen_categories():
    rng = np.random.default_rng(0)
    shop_ids = (4000 * rng.random(20_000) ** 6).astype(int)
    table = pd.DataFrame({"shop": [f"s{shop_id}" for shop_id in shop_ids], "x": rng.random(20_000)})
    y = rng.integers(2, size=4000)[shop_ids]

    classifier = make_classifier(400, audit=0).fit(table, y)

    is_queried_shop = np.isin(shop_ids, shop_ids[get_logged_indices(classifier)])
    unseen_rows = table[:2].assign(shop=["new", None])
    assert table.shop.nunique() > 2000
    assert is_queried_shop.mean() > 0.55
    assert compute_error_rate(classifier, table[is_queried_shop], y[is_queried_shop]) < 0.02
    assert np.isfinite(classifier.predict_proba(unseen_rows)).all()


def to_lists_with_none(X):
    return np.where(np.isnan(X), None, X).tolist()


@pytest.mark.parametrize("hypotheses", ["auto", "linear"])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix, to_lists_with_none])
def test_fit_and_predict_accept_missing_values(convert, hypotheses):
    X, y = make_gaussian_classes(400)
    is_missing = np.random.default_rng(0).random(X.shape) < 0.05
    X_incomplete = np.where(is_missing, np.nan, X)

    for X_train in (X_incomplete, X):
        classifier = make_classifier(hypotheses=hypotheses).fit(convert(X_train), y)

        assert compute_error_rate(classifier, convert(X_incomplete), y) < 0.08


def test_fit_learns_from_missingness():
    X, y = make_gaussian_classes(400, std=100)
    X[y == 1, 2] = np.nan

    classifier = make_classifier().fit(X, y)

    assert compute_error_rate(classifier, X, y) < 0.02


@pytest.mark.parametrize("n_features", [300, 301, 1100])
def test_fit_standardizes_wide_matrix_with_mixed_scales(n_features):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=700)
    scales = 10 ** np.linspace(-3, 4, n_features)
    is_informative = np.arange(n_features) < n_features // 10
    X = (rng.standard_normal((700, n_features)) + np.outer(y, is_informative)) * scales

    classifier = make_classifier(80).fit(X[:500], y[:500])

    assert compute_error_rate(classifier, X[500:], y[500:]) < 0.05


def test_pickle_contains_no_input_text(fitted_classifier):
    texts, labels = make_texts()
    pending_classifier = make_classifier()
    pending_classifier.ask(texts, 5)
    pool_classifier = make_classifier(30).fit(texts, labels)
    stream_classifier = fit_in_chunks(make_classifier("auto"), texts, labels, 100)

    for classifier in (fitted_classifier, pending_classifier, pool_classifier, stream_classifier):
        pickled = pickle.dumps(classifier)

        for word in ("prize", "meeting", "Basic", TABLE.code[0]):
            assert word.encode() not in pickled


@pytest.mark.parametrize(
    ("rows", "error_type", "message"),
    [
        (TEST_TABLE.drop(columns="plan"), ValueError, "plan"),
        (pa.Table.from_pandas(TEST_TABLE.rename(columns={"plan": "tier"})), ValueError, "tier"),
        ([{"other": 1}], ValueError, "other"),
        (["a text"], ValueError, "1 features"),
        ("a text", TypeError, "list"),
        (TEST_TABLE[:0], ValueError, "no rows"),
    ],
)
def test_predict_and_partial_fit_reject_incompatible_rows(
    fitted_classifier, rows, error_type, message
):
    with pytest.raises(error_type, match=message):
        fitted_classifier.predict(rows)
    with pytest.raises(error_type, match=message):
        fitted_classifier.partial_fit(rows, fail_if_queried)


def test_fit_accepts_structured_array():
    records = TABLE[["plan", "amount"]].to_records(index=False)

    classifier = make_classifier().fit(records, LABELS)

    assert compute_error_rate(classifier, records, LABELS) < 0.05


def test_fit_accepts_period_and_interval_columns():
    table = TABLE[["plan", "amount"]].assign(
        month=TABLE.joined.dt.to_period("M"), band=pd.cut(TABLE.amount, 3)
    )

    classifier = make_classifier(10).fit(table, LABELS)

    assert list(classifier.column_kinds_.values())[2:] == ["date", "category"]


def test_fit_rejects_ragged_rows():
    with pytest.raises(TypeError, match="encoder"):
        make_classifier().fit([[1, 2], [3]], fail_if_queried)


def test_fit_warns_about_column_of_arrays():
    table = TABLE.assign(vector=list(np.eye(600, 2)))

    with pytest.warns(UserWarning, match="'vector'"):
        make_classifier(10).fit(table, LABELS)


def test_finite_linear_class_rejects_text_cells():
    classifier = IWALSigmaClassifier(hypotheses=np.eye(2))

    with pytest.raises(ValueError, match="row 0 has 'x'"):
        classifier.fit([["x", 1]], fail_if_queried)


# Feature importances and coefficients


def test_feature_importances_refer_to_input_columns(fitted_classifier):
    importances = dict(zip(TABLE, fitted_classifier.feature_importances_, strict=True))

    assert sum(importances.values()) == pytest.approx(1)
    assert importances["plan"] + importances["amount"] > 0.8
    assert importances["customer_id"] == importances["code"] == importances["country"] == 0


@pytest.mark.parametrize("n_features", [6, 5000])
def test_feature_importances_identify_informative_matrix_columns(n_features):
    X, y = make_gaussian_classes(400, column_count=6)
    if n_features > 6:
        noise = sparse.random(400, n_features - 6, 0.001, random_state=0)
        X = sparse.hstack([X, noise]).tocsr()

    importances = make_classifier().fit(X, y).feature_importances_

    assert set(np.argsort(-importances)[:2]) == {0, 1}


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_coef_reproduces_decision_function(Estimator, convert, n_classes, class_weight):
    X, y = make_gaussian_classes(300, n_classes)
    X = X * [1, 100, 0.01, 1] + 50
    classifier = make_classifier(40, Estimator, hypotheses="linear", class_weight=class_weight)

    classifier.fit(convert(X), y)

    scores = np.squeeze(X @ classifier.coef_.T + classifier.intercept_)
    assert classifier.coef_.shape == (1 if n_classes == 2 else 3, 4)
    np.testing.assert_allclose(scores, classifier.decision_function(convert(X)), atol=1e-6)


def test_coef_reproduces_predictions_of_published_schedule():
    X, y = make_gaussian_classes(300)
    X = X + 5
    classifier = make_classifier(
        60, MarginActiveClassifier, hypotheses="linear", schedule="noise_adaptive"
    )

    classifier.fit(X, y)

    scores = X @ classifier.coef_[0] + classifier.intercept_
    np.testing.assert_array_equal(scores > 0, classifier.predict(X))


def test_coef_names_match_table_coefficients():
    classifier = make_classifier(100, hypotheses="linear").fit(TABLE, LABELS)
    original_rows = TEST_TABLE.assign(plan="Basic")
    changed_rows = TEST_TABLE.assign(amount=TEST_TABLE.amount + 10, plan="Pro")

    coefficients = dict(zip(classifier.coef_names(TABLE), classifier.coef_[0], strict=True))

    plan_effect = coefficients["plan = Pro"] - coefficients["plan = Basic"]
    expected_change = 10 * coefficients["amount"] + plan_effect
    original_scores = classifier.decision_function(original_rows)
    changed_scores = classifier.decision_function(changed_rows)
    np.testing.assert_allclose(changed_scores - original_scores, expected_change, rtol=1e-4)


def test_nonlinear_classifier_has_no_coef(fitted_classifier):
    assert not hasattr(fitted_classifier, "coef_")


def test_unfitted_classifier_has_no_feature_importances():
    assert not hasattr(make_classifier(), "feature_importances_")


# The encoder parameter


def test_encoder_applies_to_all_methods(Estimator):
    texts, labels = make_texts()
    test_texts, test_labels = make_texts(200, seed=1)
    encoder = TfidfVectorizer()
    classifier = make_classifier(60, Estimator, encoder=encoder)

    positions = classifier.ask(texts, 30)
    reversed_positions = len(texts) - 1 - positions
    classifier.tell(texts[::-1], reversed_positions, [labels[position] for position in positions])
    classifier.certify(test_texts, test_labels, budget=40)
    classifier.partial_fit(*make_texts(50, seed=2))

    error = compute_error_rate(classifier, test_texts, test_labels)
    assert error < min(0.05, classifier.excess_risk_bound_)
    assert classifier.version_space_.disagreement(test_texts).shape == (200,)
    assert len(classifier.feature_importances_) == len(classifier.encoder_.vocabulary_)
    assert not hasattr(encoder, "vocabulary_")

    classifier.set_params(encoder__min_df=2)
    with pytest.raises(ValueError, match="encoder__min_df has changed"):
        classifier.ask(texts)


def test_encoder_warns_when_fitted_on_few_rows():
    texts, labels = make_texts()
    classifier = make_classifier(encoder=TfidfVectorizer())

    with pytest.warns(UserWarning, match="only 3 rows"):
        classifier.partial_fit(texts[:3], labels[:3])


def test_frozen_encoder_supports_small_chunks():
    texts, labels = make_texts()
    classifier = make_classifier("auto", encoder=FrozenEstimator(TfidfVectorizer().fit(texts)))

    fit_in_chunks(classifier, texts, labels, 20)

    assert compute_error_rate(classifier, texts, labels) < 0.05


def test_encoder_transforms_only_part_of_large_pool():
    X, y = make_gaussian_classes(100_000)
    row_counts = []

    def record_row_count(rows):
        row_counts.append(len(rows))
        return rows

    make_classifier(30, encoder=FunctionTransformer(record_row_count)).fit(X, y)

    assert sum(row_counts) < 15_000


def test_encoder_may_return_table():
    encoder = FunctionTransformer(lambda rows: rows[["plan", "amount"]])

    classifier = make_classifier(encoder=encoder).fit(TABLE, LABELS)

    assert classifier.column_kinds_ == {"plan": "category", "amount": "number"}


def test_encoder_applies_to_finite_class():
    X, y = make_gaussian_classes()
    X = X + [9, 0, 0, 0]
    hypotheses = np.array([[1, -1, 0, 0], [-1, 1, 0, 0]])

    classifier = IWALSigmaClassifier(hypotheses=hypotheses, encoder=StandardScaler()).fit(X, y)

    assert compute_error_rate(classifier, X, y) < 0.05


def test_search_over_encoders_queries_each_text_once():
    texts, labels = make_texts()
    labeler = RecordingLabeler(labels)
    grid = {"encoder": [None, TfidfVectorizer()], "C0": [1, 8]}

    search = GridSearchCV(make_classifier(30), grid, cv=2).fit(texts, Oracle(labeler, texts))

    assert search.best_score_ > 0.9
    assert labeler.count_duplicate_queries() == 0


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (SelectKBest(k=2), "without labels"),
        (len, "transformer"),
        (FunctionTransformer(lambda X: X[1:]), "every row"),
    ],
)
def test_fit_rejects_invalid_encoder(encoder, message):
    X, _ = make_gaussian_classes()

    with pytest.raises((TypeError, ValueError), match=message):
        make_classifier(encoder=encoder).fit(X, fail_if_queried)


# The estimator parameter


class InputCheckingClassifier(ClassifierMixin, BaseEstimator):
    """A wrapper that asserts ``is_unconverted(X)`` for every X that it receives."""

    def __init__(self, estimator, is_unconverted):
        self.estimator = estimator
        self.is_unconverted = is_unconverted

    def fit(self, X, y):
        assert self.is_unconverted(X)
        self.classes_ = self.estimator.fit(X, y).classes_
        return self

    def predict_proba(self, X):
        assert self.is_unconverted(X)
        return self.estimator.predict_proba(X)


class EstimatorCase(NamedTuple):
    """A data set, an estimator that needs it unconverted, and a predicate that checks this."""

    X: object
    y: object
    estimator: BaseEstimator
    is_unconverted: Callable


def make_estimator_cases():
    X, y = make_gaussian_classes(600)
    texts, text_labels = make_texts(600)
    is_missing = np.arange(X.size).reshape(X.shape) % 7 == 2
    ragged_rows = [[*row, *row[: index % 3]] for index, row in enumerate(X.tolist())]

    logistic = LogisticRegression(C=100)
    column_transformer = make_column_transformer(
        (OneHotEncoder(), ["plan"]), (StandardScaler(), ["amount"])
    )
    # The ColumnTransformer of scikit-learn 1.6 does not support Polars 2.
    to_pandas = FunctionTransformer(pl.DataFrame.to_pandas)
    flatten = FunctionTransformer(lambda images: images.reshape(len(images), -1))
    truncate = FunctionTransformer(lambda rows: [row[:2] for row in rows])

    return {
        "missing values": EstimatorCase(
            X=np.where(is_missing, np.nan, X),
            y=y,
            estimator=HistGradientBoostingClassifier(max_iter=10, min_samples_leaf=2),
            is_unconverted=lambda rows: np.isnan(rows).any() or len(rows) < 20,
        ),
        "pandas": EstimatorCase(
            X=TABLE,
            y=LABELS,
            estimator=make_pipeline(column_transformer, logistic),
            is_unconverted=lambda rows: rows.dtypes.equals(TABLE.dtypes),
        ),
        "polars": EstimatorCase(
            X=pl.from_pandas(TABLE),
            y=LABELS,
            estimator=make_pipeline(to_pandas, column_transformer, logistic),
            is_unconverted=lambda rows: type(rows) is pl.DataFrame,
        ),
        "texts": EstimatorCase(
            X=texts,
            y=text_labels,
            estimator=make_pipeline(TfidfVectorizer(), logistic),
            is_unconverted=lambda rows: type(rows) is list,
        ),
        "images": EstimatorCase(
            X=X.reshape(600, 2, 2, 1),
            y=y,
            estimator=make_pipeline(flatten, logistic),
            is_unconverted=lambda rows: rows.shape[1:] == (2, 2, 1),
        ),
        "ragged": EstimatorCase(
            X=ragged_rows,
            y=y,
            estimator=make_pipeline(truncate, logistic),
            is_unconverted=lambda rows: len(rows) > 0,
        ),
    }


@pytest.mark.parametrize("case_name", make_estimator_cases())
def test_estimator_receives_unconverted_rows(case_name):
    X, y, estimator, is_unconverted = make_estimator_cases()[case_name]
    checking_estimator = InputCheckingClassifier(estimator, is_unconverted)
    classifier = make_classifier(60, MarginActiveClassifier, estimator=checking_estimator)

    classifier.fit(X[:400], y[:400])

    error = compute_error_rate(classifier, X[400:], y[400:])
    assert error < min(0.15, classifier.excess_risk_bound_)

    classifier.set_params(budget=80)
    classifier.partial_fit(X[400:], y[400:])

    assert len(classifier.estimator_.classes_) == 2
    assert classifier.feature_importances_.sum() <= 1 + 1e-9


def test_class_weight_applies_to_pipeline_estimator():
    X, y = make_gaussian_classes(3000, std=2)
    is_in_pool = (y == 0) | (np.arange(3000) % 10 == 0)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())

    def compute_minority_recall(class_weight):
        classifier = make_classifier(
            100, MarginActiveClassifier, estimator=pipeline, class_weight=class_weight
        )
        classifier.fit(X[is_in_pool], y[is_in_pool])
        return recall_score(y, classifier.predict(X))

    assert compute_minority_recall("balanced") > compute_minority_recall(None) + 0.15


def test_prefitted_estimator_selects_first_batch():
    X, y = make_gaussian_classes(2000, 3)
    labels = np.array(["a", "b", "c"])[y]
    prefitted = LogisticRegression().fit(X[:300], labels[:300])
    sorted_probabilities = np.sort(prefitted.predict_proba(X))
    margins = sorted_probabilities[:, -1] - sorted_probabilities[:, -2]

    positions = MarginActiveClassifier(estimator=prefitted, audit=0, random_state=0).ask(X, 20)

    assert np.mean(margins[positions] < np.quantile(margins, 0.1)) > 0.9
    assert prefitted.classes_.tolist() == ["a", "b", "c"]
    with pytest.raises(ValueError, match="FrozenEstimator"):
        MarginActiveClassifier(estimator=FrozenEstimator(prefitted)).fit(X, fail_if_queried)
