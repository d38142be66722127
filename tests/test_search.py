"""Tests of an Oracle in pipelines, parameter searches and cross-validation."""

import pickle
import threading

import joblib
import numpy as np
import pytest
import sklearn
from helpers import RecordingLabeler, make_gaussian_classes, make_texts
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import f1_score, get_scorer, log_loss
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    RandomizedSearchCV,
    ShuffleSplit,
    cross_val_predict,
    cross_val_score,
    cross_validate,
)
from sklearn.pipeline import make_pipeline

from skactive import IWALSigmaClassifier, Oracle, SearchAborted
from skactive.metrics import make_scorer

TEXTS, LABELS = make_texts(400)
X, y = make_gaussian_classes(900, std=1.5)
PIPELINE_GRID = {"iwalsigmaclassifier__C0": [0.5, 8]}
ONE_SPLIT = ShuffleSplit(1, test_size=0.2, random_state=0)


def make_classifier(budget=30):
    return IWALSigmaClassifier(budget, hypotheses="linear")


def make_text_pipeline(memory=None):
    return make_pipeline(TfidfVectorizer(), make_classifier(), memory=memory)


class UnpicklableTextLabeler(RecordingLabeler):
    """A labeler of ``TEXTS`` that holds a lock, as the client of a service would."""

    def __init__(self):
        super().__init__(LABELS)
        self.lock = threading.Lock()

    def __call__(self, items, ids):
        assert items == [TEXTS[item_id] for item_id in ids]
        return super().__call__(items, ids)


@pytest.mark.parametrize("enable_routing", [False, True])
@pytest.mark.parametrize(
    "search",
    [
        GridSearchCV(make_text_pipeline(), PIPELINE_GRID, cv=2),
        GridSearchCV(
            make_text_pipeline(), PIPELINE_GRID, cv=2, n_jobs=2, scoring=make_scorer("f1_macro")
        ),
        RandomizedSearchCV(make_text_pipeline(), PIPELINE_GRID, n_iter=2, cv=ONE_SPLIT),
        HalvingGridSearchCV(make_text_pipeline(), PIPELINE_GRID, cv=2, factor=2),
    ],
    ids=["grid", "processes", "randomized", "halving"],
)
def test_search_queries_once_and_pickles_without_items(search, enable_routing):
    labeler = UnpicklableTextLabeler()

    with sklearn.config_context(enable_metadata_routing=enable_routing):
        search = sklearn.clone(search).fit(TEXTS, Oracle(labeler, TEXTS))

    assert search.best_score_ > 0.8
    assert labeler.count_duplicate_queries() == 0

    pickled_search = pickle.dumps(search)
    assert Oracle.__module__.encode() not in pickled_search
    assert not any(text.encode() in pickled_search for text in TEXTS)
    assert np.mean(pickle.loads(pickled_search).predict(TEXTS) == LABELS) > 0.9


def test_nested_cross_validation_queries_once():
    labeler = UnpicklableTextLabeler()
    search = GridSearchCV(make_text_pipeline(), PIPELINE_GRID, cv=2)

    results = cross_validate(search, TEXTS, Oracle(labeler, TEXTS), cv=2, n_jobs=2)

    assert results["test_score"].min() > 0.8
    assert labeler.count_duplicate_queries() == 0


def test_oracle_hash_is_stable_in_cached_pipeline(tmp_path):
    oracle = Oracle(UnpicklableTextLabeler(), TEXTS)
    initial_hash = joblib.hash(oracle)

    pipeline = make_text_pipeline(memory=str(tmp_path)).fit(TEXTS, oracle)

    assert pipeline.score(TEXTS, oracle) > 0.8
    assert joblib.hash(oracle) == initial_hash


def test_default_folds_mix_sorted_pool():
    pool, labels = make_gaussian_classes(600, 3, std=0.7)
    order = np.argsort(labels)
    oracle = Oracle(RecordingLabeler(labels[order]), pool[order])

    scores = cross_val_score(make_classifier(), pool[order], oracle, cv=3)

    assert scores.min() > 0.85


def test_search_scores_are_independent_of_candidate_order():
    oracle = Oracle(RecordingLabeler(y), X)

    def compute_scores(C0_values):
        search = GridSearchCV(make_classifier(), {"C0": C0_values}, cv=ONE_SPLIT).fit(X, oracle)
        return search.cv_results_["mean_test_score"].tolist()

    forward_scores = compute_scores([0.1, 2, 50])
    backward_scores = compute_scores([50, 2, 0.1])

    assert forward_scores == backward_scores[::-1]


def test_search_shares_labels_between_candidates(digits):
    pool, _, labels, _ = digits
    labeler = RecordingLabeler(labels)
    search = GridSearchCV(IWALSigmaClassifier(100), {"C0": [0.25, 1, 4, 16, 64]}, cv=ONE_SPLIT)

    search.fit(pool, Oracle(labeler, pool))

    # Five candidates need no more labels than three separate fits.
    assert len(labeler.queried_ids) <= 300


def test_scorer_price_favors_smaller_C0(digits):
    pool, _, labels, _ = digits
    oracle = Oracle(RecordingLabeler(labels), pool)

    def find_best_C0(price):
        scorer = make_scorer(price=price)
        search = GridSearchCV(make_classifier(200), {"C0": [1e-8, 8]}, cv=ONE_SPLIT, scoring=scorer)
        return search.fit(pool, oracle).best_params_["C0"]

    low_price_C0 = find_best_C0(0.0001)
    high_price_C0 = find_best_C0(0.01)

    assert high_price_C0 < low_price_C0


def test_make_scorer_accepts_names_scorers_and_functions():
    clf = make_classifier().fit(X, y)
    labeler = RecordingLabeler(y)
    oracle = Oracle(labeler, X)

    expected_f1 = make_scorer("f1")(clf, X, oracle)

    assert make_scorer(f1_score)(clf, X, oracle) == expected_f1
    assert make_scorer(get_scorer("f1"))(clf, X, oracle) == expected_f1
    assert make_scorer(log_loss, response_method="predict_proba")(clf, X, oracle) < 0
    assert len(labeler.queried_ids) == 50
    assert make_scorer(price=0.001)(clf, X, y) == pytest.approx(clf.score(X, y) - 0.03)


@pytest.mark.parametrize(("backend", "n_jobs"), [("loky", 1), ("loky", 2), ("threading", 2)])
@pytest.mark.slow
def test_labeler_failure_aborts_search(backend, n_jobs):
    labeler = RecordingLabeler(y, fail_after=40)
    oracle = Oracle(labeler, X)
    search = GridSearchCV(make_classifier(), {"C0": [0.1, 2, 50]}, cv=3, n_jobs=n_jobs)

    with joblib.parallel_config(backend=backend):
        with pytest.raises(SearchAborted, match="the service is down"):
            search.fit(X, oracle)
        assert len(labeler.queried_ids) < 90
        assert oracle.n_bought == len(labeler.queried_ids)
        assert not hasattr(search, "best_params_")

        # The Oracle remains usable in a new search.
        assert search.fit(X, oracle).best_score_ > 0.7

    assert labeler.count_duplicate_queries() == 0


def test_fit_outside_search_raises_labeler_error():
    oracle = Oracle(RecordingLabeler(y, fail_after=5), X)

    with pytest.raises(ConnectionError):
        make_classifier().fit(X[:300], oracle[:300])


def test_max_labels_applies_across_workers():
    labeler = RecordingLabeler(y)
    search = GridSearchCV(make_classifier(), {"C0": [1, 9]}, n_jobs=2)

    with pytest.raises(SearchAborted, match="max_labels=70"):
        search.fit(X, Oracle(labeler, X, max_labels=70))

    assert len(labeler.queried_ids) == 70


def search_with_sklearn_scorer(oracle):
    GridSearchCV(make_classifier(), {"C0": [1]}, scoring="accuracy").fit(X, oracle)


def search_with_oracle_keyword(oracle):
    GridSearchCV(make_classifier(), {"C0": [1]}).fit(X, oracle=oracle)


def search_with_invalid_parameter(oracle):
    GridSearchCV(make_classifier(), {"C0": [-1, 1]}).fit(X, oracle)


def validate_with_supervised_step(oracle):
    cross_val_score(make_pipeline(SelectKBest(k=2), make_classifier()), X, oracle)


def validate_with_nan_metric(oracle):
    scorer = make_scorer(lambda y_true, y_pred: np.nan)
    cross_val_score(make_classifier(), X, oracle, scoring=scorer)


@pytest.mark.parametrize(
    ("run_search", "message"),
    [
        (search_with_sklearn_scorer, "make_scorer"),
        (search_with_oracle_keyword, "pass the labeler there"),
        (search_with_invalid_parameter, "C0 must be"),
        (validate_with_supervised_step, "holds no labels"),
        (validate_with_nan_metric, "NaN"),
    ],
)
def test_invalid_configuration_aborts_search(run_search, message):
    labeler = RecordingLabeler(y)

    with pytest.raises(SearchAborted, match=message):
        run_search(Oracle(labeler, X))

    assert len(labeler.queried_ids) <= 80


def test_cross_val_predict_supports_labels_but_not_probabilities():
    oracle = Oracle(RecordingLabeler(y), X)

    predictions = cross_val_predict(make_classifier(), X, oracle, cv=2)

    assert np.mean(predictions == y) > 0.8
    with pytest.raises(TypeError):
        cross_val_predict(make_classifier(), X, oracle, cv=2, method="predict_proba")
