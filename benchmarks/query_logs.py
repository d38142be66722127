"""Record the results of seeded scenarios, to check that a change preserves behavior.

    python benchmarks/query_logs.py record FILE     # before the change
    python benchmarks/query_logs.py compare FILE    # after it

Both commands take ``--only PREFIX ...`` to select scenarios by name. The scenarios use only the
public API. A recording is valid only for the CPU and the library versions that produced it.
"""

import argparse
import contextlib
import json
import math
import sys
import tempfile
import time
import traceback
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from skactive import (
    IWALClassifier,
    IWALSigmaClassifier,
    MarginActiveClassifier,
    Oracle,
    PoolFeatures,
    label_pool,
)
from skactive.datasets import make_ball, make_hypotheses, make_sphere
from skactive.metrics import make_scorer

RELATIVE_TOLERANCE = 1e-9
ABSOLUTE_TOLERANCE = 1e-14  # For values that are zero up to rounding.
STORE_SALT = 123_456_789
DASK_ROW_COUNT = 52_000  # A Dask collection of up to 50,000 rows is loaded into memory.
LOG_COLUMNS = ("index", "label", "probability", "weight", "round", "purpose", "labeler")
SCENARIOS = {}

make_auto = partial(IWALSigmaClassifier, random_state=0)
make_linear = partial(IWALSigmaClassifier, hypotheses="linear", random_state=0)
make_iwal = partial(IWALClassifier, random_state=0)
make_margin = partial(MarginActiveClassifier, random_state=0)


def register_scenario(function):
    """Register ``run_NAME`` as the scenario ``NAME``."""
    SCENARIOS[function.__name__.removeprefix("run_")] = function
    return function


# Data


def make_numbers(row_count=400, class_count=2, noise=0.3, seed=0):
    """Return four normal columns, and labels from a noisy linear rule."""
    rng = np.random.RandomState(seed)
    X = rng.standard_normal((row_count, 4))
    scores = X[:, :class_count] + noise * rng.standard_normal((row_count, class_count))
    return X, scores.argmax(axis=1)


def make_rare_class(row_count):
    """Return a pool in which 0.2% of the rows form the cluster of class 1."""
    X, _ = make_numbers(row_count)
    y = (np.arange(row_count) % 500 == 7).astype(int)
    X[y == 1] = 0.4 * X[y == 1] + 2.2
    return X, y


def make_texts(row_count=300):
    rng = np.random.RandomState(0)
    topics = {"spam": ["win", "cash", "prize", "free"], "ham": ["lunch", "meeting", "home", "call"]}
    common_words = [f"word{index}" for index in range(40)]
    y = rng.choice(list(topics), row_count)
    texts = [" ".join([*rng.choice(topics[label], 2), *rng.choice(common_words, 5)]) for label in y]
    return texts, y


def make_table(row_count=300):
    """Return a table with every column kind and missing values, and its labels."""
    rng = np.random.RandomState(1)
    texts, topics = make_texts(row_count)
    day_offsets = rng.randint(0, 900, row_count)
    table = pd.DataFrame(
        {
            "id": [f"C{index:05}" for index in range(row_count)],
            "amount": rng.lognormal(size=row_count),
            "price": [f"${value:,.2f}" for value in rng.uniform(1, 3000, row_count)],
            "city": rng.choice(["Oslo", "Lima", "Pune"], row_count),
            "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(day_offsets, "D"),
            "note": texts,
            "version": 1,
        }
    )
    votes = np.sum([table["amount"] > 1, table["city"] == "Oslo", topics == "spam"], axis=0)
    table.loc[::11, "amount"] = np.nan
    return table, np.where(votes >= 2, "yes", "no")


def make_labeler(y):
    return lambda rows, ids: y[np.asarray(ids)]


def label_by_content(rows):
    rows = np.asarray(rows)
    return (rows[:, 1] > rows[:, 0]).astype(int)


def flip_labels(y, period):
    return np.where(np.arange(len(y)) % period == 0, 1 - y, y)


def add_abstentions(y, period):
    return np.where(np.arange(len(y)) % period == 0, None, y)


def make_weak_and_trusted(X, y):
    weak = Oracle(make_labeler(np.where(X[:, 2] > 1, 0, y)), X, cost=0.1)
    return [weak, Oracle(make_labeler(y), X, trusted=True)]


def make_finite_class(loss="zero_one"):
    return make_hypotheses(60, 3, loss=loss, random_state=0)


# Results


def get_log_records(classifier):
    columns = [classifier.query_log_[name].tolist() for name in LOG_COLUMNS]
    return [dict(zip(LOG_COLUMNS, values, strict=True)) for values in zip(*columns, strict=True)]


def get_interval(estimate):
    return None if estimate is None else [estimate.value, estimate.low, estimate.high]


def summarize_report(report):
    summary = {
        "error": get_interval(report.error),
        "n_audited": report.n_audited,
        "n_unknown": report.n_unknown,
        "candidates": [
            [candidate.index, candidate.distance, candidate.survives]
            for candidate in report.candidates or []
        ],
    }
    for name in ("precision", "recall", "share"):
        estimates = getattr(report, name) or {}
        summary[name] = [[label, get_interval(estimates[label])] for label in estimates]
    return summary


def summarize_fit(classifier, X):
    """Return the query log, the fitted attributes and the predictions for ``X[:6]``."""
    summary = {
        "query_log": get_log_records(classifier),
        "stop_reason": classifier.stop_reason_,
        "bound": classifier.excess_risk_bound_,
        "n_queries": classifier.n_queries_,
        "cost": classifier.cost_,
        "classes": classifier.classes_,
        "pending": classifier.pending_,
        "labeler_reliability": getattr(classifier, "labeler_reliability_", None),
        "coef": getattr(classifier, "coef_", None),
        "predictions": classifier.predict(X[:6]),
    }
    if hasattr(classifier, "predict_proba"):
        summary["probabilities"] = classifier.predict_proba(X[:6])
    try:
        summary["report"] = summarize_report(classifier.report())
    except ValueError:  # There is no report without audit labels.
        summary["report"] = None
    return summary


def summarize_labeled_pool(result):
    labels, source, confidence = dask.compute(result.labels, result.source, result.confidence)
    step = max(len(labels) // 500, 1)
    return {
        "query_log": get_log_records(result.estimator),
        "stop_reason": result.estimator.stop_reason_,
        "certified": result.certified,
        "n_queries": result.n_queries,
        "cost": result.cost,
        "oracle_rows": np.flatnonzero(source == "oracle"),
        "labels": labels[::step],
        "class_counts": np.unique(labels.astype(str), return_counts=True)[1],
        "confidence": confidence[:6],
        "mean_confidence": confidence.mean(),
    }


def fit_pool(classifier, X, y):
    return summarize_fit(classifier.fit(X, y), X)


def fit_stream(classifier, X, y, chunk_size):
    for start in range(0, len(X), chunk_size):
        chunk = slice(start, start + chunk_size)
        classifier.partial_fit(X[chunk], y[chunk])
    return summarize_fit(classifier, X)


# Scenarios. Each runs in an empty working directory.


@register_scenario
def run_pool_auto():
    X, y = make_numbers(class_count=3)
    return [fit_pool(make(30), X, y) for make in (make_auto, make_iwal, make_margin)]


@register_scenario
def run_pool_linear():
    X, y = make_numbers()
    return [
        fit_pool(make(40, hypotheses="linear"), X, make_labeler(y))
        for make in (make_auto, make_iwal, make_margin)
    ]


@register_scenario
def run_pool_past_150_labels():
    return fit_pool(make_auto(220, batch_size=10), *make_numbers(700))


@register_scenario
def run_pool_class_weight():
    return fit_pool(make_linear(0.1, class_weight="balanced"), *make_numbers(class_count=3))


@register_scenario
def run_pool_agreement():
    return fit_pool(make_linear(None, C0=1, batch_size=5), *make_numbers(noise=0))


@register_scenario
def run_pool_rare_class():
    return fit_pool(make_auto(50, batch_size=5), *make_rare_class(30_000))


@register_scenario
def run_pool_convex_losses():
    X, y = make_numbers()
    return [fit_pool(make_linear(30, loss=loss), X, y) for loss in ("hinge", "logistic", "squared")]


@register_scenario
def run_finite_deviations():
    X, y = make_ball(600, random_state=0)
    options = {"budget": None, "hypotheses": make_finite_class()}
    classifiers = [
        make_auto(**options),
        make_auto(deviation="freedman", C0=0.1, **options),
        make_auto(deviation="modified", C0=0.1, **options),
        make_auto(deviation="zero_one", C0=0.1, **options),
        make_iwal(C0=0.1, **options),
        make_iwal(deviation="disagreement", C0=0.1, **options),
    ]
    return [fit_pool(classifier, X, y) for classifier in classifiers]


@register_scenario
def run_finite_convex_losses():
    X, y = make_ball(300, random_state=0)
    return [
        fit_pool(make_auto(60, hypotheses=make_finite_class(loss), loss=loss), X, y)
        for loss in ("hinge", "logistic", "squared")
    ]


@register_scenario
def run_finite_stream():
    X, y = make_ball(500, random_state=1)
    return fit_stream(make_auto(None, hypotheses=make_finite_class()), X, y, 50)


@register_scenario
def run_margin_schedules():
    X, y = make_sphere(2000, 3, flip=0.05, random_state=0)
    return [
        fit_pool(make_margin(80, schedule="noise_adaptive"), X, y),
        fit_pool(make_margin(80, schedule="known_noise", alpha=0.3), X, y),
        fit_stream(make_margin(60, schedule="noise_adaptive"), X, y, 250),
    ]


@register_scenario
def run_stream_chunks():
    return fit_stream(make_auto(0.06), *make_numbers(4000), 250)


@register_scenario
def run_stream_single_rows():
    """Query over 150 labels in chunks, so that the single rows are prefiltered and buffered."""
    X, y = make_numbers(4500)
    classifier = make_linear(0.06)
    fit_stream(classifier, X[:3500], y[:3500], 500)
    return fit_stream(classifier, X[3500:], y[3500:], 1)


@register_scenario
def run_stream_single_rows_from_start():
    return fit_stream(make_margin(hypotheses="linear"), *make_numbers(100), 1)


@register_scenario
def run_stream_drift():
    X, y = make_numbers(2000, noise=0.1)
    y[1000:] = 1 - y[1000:]
    return fit_stream(make_linear(0.08), X, y, 100)


@register_scenario
def run_stream_after_pool():
    X, y = make_numbers(800)
    classifier = make_linear(0.1, loss="logistic").fit(X[:300], y[:300])
    return fit_stream(classifier, X[300:], y[300:], 100)


@register_scenario
def run_ask_tell():
    X, y = make_numbers()
    classifier = make_auto(40)
    for _ in range(4):
        rows = classifier.ask(X, 8)
        classifier.tell(X, rows[:0:-1], y[rows[:0:-1]])
    classifier.tell(X, [0, 1], y[:2])
    classifier.tell(X, [1], 1 - y[1:2])
    return summarize_fit(classifier, X)


@register_scenario
def run_ask_tell_changing_pool():
    X, _ = make_numbers(500)
    X[100:150] = X[:50]
    summaries = []
    for has_ids in (False, True):
        classifier = make_linear(60)
        for ids in (np.arange(300), np.arange(500), np.arange(450)[::-1], np.arange(100, 500)):
            pool = X[ids]
            oracle = Oracle(None, pool, ids=ids, store="labels.db") if has_ids else None
            rows = classifier.ask(pool, 12, oracle=oracle)
            classifier.tell(pool, rows, label_by_content(pool[rows]), oracle=oracle)
        summaries.append(summarize_fit(classifier, X))
    return summaries


@register_scenario
def run_bound_certify():
    X, y = make_numbers(800)
    classifier = make_linear(30).fit(X[:500], y[:500])
    classifier.certify(X[:500], y[:500], budget=30)
    on_fitted_pool = summarize_fit(classifier, X)
    classifier.certify(X[500:], y[500:], tol=0.2)
    return [on_fitted_pool, summarize_fit(classifier, X)]


@register_scenario
def run_bound_tol():
    return fit_pool(make_linear(300, tol=0.15, batch_size=5), *make_numbers(1000, noise=0.05))


@register_scenario
def run_input_table():
    table, y = make_table()
    classifier = make_auto(30, batch_size=5).fit(table, y)
    return {
        "auto": summarize_fit(classifier, table),
        "column_kinds": classifier.column_kinds_,
        "feature_importances": classifier.feature_importances_,
        "linear": fit_pool(make_linear(20, batch_size=5), table, y),
    }


@register_scenario
def run_input_texts():
    return fit_pool(make_auto(25, batch_size=5), *make_texts())


@register_scenario
def run_input_sparse():
    texts, y = make_texts()
    X = sparse.csr_matrix(TfidfVectorizer().fit_transform(texts))
    return [fit_pool(make(25, batch_size=5), X, y) for make in (make_auto, make_linear)]


@register_scenario
def run_input_encoder():
    features = PoolFeatures(20, random_state=0)
    return [
        fit_pool(make_linear(20, encoder=TfidfVectorizer()), *make_texts()),
        fit_pool(make_linear(20, encoder=features), *make_numbers(200)),
    ]


@register_scenario
def run_input_estimator():
    return fit_pool(make_margin(30, estimator=LogisticRegression(), batch_size=5), *make_numbers())


@register_scenario
def run_oracle_duplicates():
    X, y = make_numbers(100)
    X = np.tile(X, (3, 1))
    y = np.tile(y, 3)
    labelers = [
        label_by_content,
        Oracle(label_by_content, X),
        Oracle(make_labeler(y), X),
        Oracle(label_by_content, X, ids=range(1000, 1300)),
    ]
    return [fit_pool(make_linear(30, batch_size=3), X, labeler) for labeler in labelers]


@register_scenario
def run_oracle_resume():
    X, _ = make_numbers(500)
    summaries = []
    for budget, pool in [(20, X[:400]), (20, X[:400]), (35, X[:400]), (50, X[::-1])]:
        oracle = Oracle(label_by_content, pool, store="labels.db")
        summaries.append(fit_pool(make_linear(budget, random_state=None), pool, oracle))
    return summaries


@register_scenario
def run_oracle_known_labels():
    X, y = make_numbers()
    oracle = Oracle(make_labeler(y), X, known=dict(enumerate(y[:60])))
    classifier = make_linear(20).fit(X, oracle)
    return [summarize_fit(classifier, X), classifier.score(X, oracle), oracle.n_bought]


@register_scenario
def run_labelers_abstentions():
    X, y = make_numbers()
    return fit_pool(make_linear(50, batch_size=4), X, make_labeler(add_abstentions(y, 4)))


@register_scenario
def run_labelers_weak_and_trusted():
    X, y = make_numbers(600)
    classifier = make_auto(30, batch_size=10).fit(X, oracle=make_weak_and_trusted(X, y))
    return summarize_fit(classifier, X)


@register_scenario
def run_labelers_none_trusted():
    X, y = make_numbers()
    labelers = [make_labeler(flip_labels(y, period)) for period in (50, 10, 3)]
    return summarize_fit(make_linear(80, batch_size=4).fit(X, oracle=labelers), X)


@register_scenario
def run_grid_search():
    X, y = make_numbers()
    oracle = Oracle(make_labeler(y), X)
    search = GridSearchCV(
        make_linear(40, batch_size=5),
        {"C0": [0.1, 8]},
        cv=ShuffleSplit(2, test_size=0.25, random_state=0),
        scoring=make_scorer("accuracy", n_labels=20, price=0.001),
    )
    search.fit(X, oracle)
    return {
        "refit": summarize_fit(search.best_estimator_, X),
        "scores": search.cv_results_["mean_test_score"],
        "n_bought": oracle.n_bought,
    }


@register_scenario
def run_pipeline():
    X, y = make_numbers()
    pipeline = make_pipeline(StandardScaler(), make_linear(20))
    pipeline.fit(X, Oracle(make_labeler(y), X))
    return summarize_fit(pipeline[-1], X)


@register_scenario
def run_dask_fit():
    X, y = make_rare_class(DASK_ROW_COUNT)
    pool = da.from_array(X, chunks=(20_000, 4))
    oracle = Oracle(label_by_content, pool)
    return [
        summarize_fit(make_linear(30, batch_size=5).fit(pool, oracle), X),
        summarize_fit(make_linear(50, batch_size=5).fit(pool, make_labeler(y)), X),
    ]


def label_linear_pool(X, oracle, **options):
    return summarize_labeled_pool(label_pool(X, oracle, estimator=make_linear(), **options))


@register_scenario
def run_label_pool_error():
    return summarize_labeled_pool(label_pool(*make_numbers(600), error=0.08, random_state=0))


@register_scenario
def run_label_pool_recall():
    return label_linear_pool(*make_numbers(600, class_count=4), recall=0.8, positive=3)


@register_scenario
def run_label_pool_drafts():
    X, y = make_numbers(600, noise=0.8)
    draft = flip_labels(y, 12)
    confidence = (draft == y) + np.random.RandomState(0).uniform(0, 2, len(y))
    return label_linear_pool(X, y, error=0.08, draft=draft, draft_confidence=confidence)


@register_scenario
def run_label_pool_weak_labeler():
    X, y = make_numbers(500, noise=0.6)
    return label_linear_pool(X, make_weak_and_trusted(X, y), error=0.1, batch_size=10)


@register_scenario
def run_label_pool_budget_and_resume():
    X, y = make_numbers(600)
    oracle = Oracle(make_labeler(y), X, store="labels.db")
    return [label_linear_pool(X, oracle, error=0.05, budget=budget) for budget in (70, None, None)]


@register_scenario
def run_label_pool_duplicates_and_abstentions():
    X, _ = make_numbers(400)
    X = np.vstack([X, X[:200]])
    oracle = Oracle(lambda rows: np.where(rows[:, 3] > 2, None, label_by_content(rows)), X)
    return label_linear_pool(X, oracle, error=0.08)


@register_scenario
def run_label_pool_dask_error():
    X, y = make_numbers(DASK_ROW_COUNT, noise=0.1)
    pool = da.from_array(X, chunks=(20_000, 4))
    oracle = Oracle(make_labeler(y), pool, store="labels.db")
    return label_linear_pool(pool, oracle, error=0.2, batch_size=100)


@register_scenario
def run_label_pool_dask_recall():
    X, y = make_rare_class(DASK_ROW_COUNT)
    X[y == 1] += 2
    pool = da.from_array(X, chunks=(20_000, 4))
    oracle = Oracle(make_labeler(y), pool, known={7: 1, 507: 1})
    return label_linear_pool(pool, oracle, recall=0.1, positive=1, batch_size=1000)


@register_scenario
def run_label_pool_dask_drafts():
    X, y = make_numbers(DASK_ROW_COUNT, noise=0.5)
    pool = da.from_array(X, chunks=(20_000, 4))
    return label_linear_pool(pool, y, error=0.15, draft=flip_labels(y, 20), batch_size=50)


# Recording and comparing


def run_scenario(name):
    """Return the result of the scenario ``name`` as JSON values."""
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(directory),
        mock.patch("secrets.randbits", return_value=STORE_SALT),
        dask.config.set(scheduler="synchronous"),
        warnings.catch_warnings(action="ignore"),
    ):
        result = SCENARIOS[name]()
    return json.loads(json.dumps(result, default=lambda value: value.tolist()))


def is_close(expected, actual):
    if math.isnan(expected):
        return math.isnan(actual)
    return math.isclose(expected, actual, rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE)


def find_difference(expected, actual, path="result"):
    """Return a description of the first difference between two JSON values, or None."""
    description = f"{path}: expected {expected!r:.300}, got {actual!r:.300}"
    if isinstance(expected, float) and isinstance(actual, float):
        return None if is_close(expected, actual) else description
    if isinstance(expected, list) and isinstance(actual, list):
        keys = range(min(len(expected), len(actual)))
    elif isinstance(expected, dict) and isinstance(actual, dict) and set(expected) == set(actual):
        keys = expected
    else:
        return None if expected == actual else description

    for key in keys:
        if expected[key] == actual[key]:
            continue
        difference = find_difference(expected[key], actual[key], f"{path}[{key!r}]")
        if difference is not None:
            is_log_record = key in LOG_COLUMNS
            return description if is_log_record else difference
    if len(expected) != len(actual):
        return f"{path}: expected {len(expected)} entries, got {len(actual)}"
    return None


def record_results(path, names):
    results = {}
    for name in names:
        start_time = time.process_time()
        results[name] = run_scenario(name)
        print(f"{name}: {time.process_time() - start_time:.1f} s")
    path.write_text(json.dumps(results))


def compare_results(path, names):
    """Print the first difference of each scenario, and return how many scenarios differ."""
    expected = json.loads(path.read_text())
    failure_count = 0
    for name in names:
        try:
            difference = find_difference(expected[name], run_scenario(name))
        except Exception:
            difference = traceback.format_exc()
        if difference is not None:
            failure_count += 1
            print(f"{name}: {difference}", flush=True)
    print(f"{len(names) - failure_count} of {len(names)} scenarios match {path}")
    return failure_count


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=["record", "compare"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], metavar="PREFIX")
    arguments = parser.parse_args()
    for prefix in arguments.only:
        if not any(name.startswith(prefix) for name in SCENARIOS):
            parser.error(f"No scenario starts with {prefix!r}. Scenarios: {', '.join(SCENARIOS)}")
    names = [name for name in SCENARIOS if name.startswith(tuple(arguments.only))]

    with threadpool_limits(1):
        if arguments.command == "record":
            record_results(arguments.file, names)
        elif compare_results(arguments.file, names):
            sys.exit(1)


if __name__ == "__main__":
    main()
