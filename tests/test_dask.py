"""Tests on Dask collections, with size limits lowered so that a small pool counts as large."""

import pickle
import re
import sqlite3
from contextlib import closing
from dataclasses import replace

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import (
    RecordingLabeler,
    assert_covers,
    compute_error_rate,
    get_logged_indices,
    make_binary_features,
    make_customer_table,
    make_gaussian_classes,
    make_texts,
)
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skactive import IWALSigmaClassifier, MarginActiveClassifier, Oracle, StoreError, label_pool
from skactive._data.partitioned import LazyRange, PartitionedRows
from skactive._data.partitioned_search import TopK, find_duplicates, find_top_k

ROW_COUNT = 9000
SAMPLE_SIZE = 3000


@pytest.fixture(autouse=True)
def lower_size_limits(monkeypatch):
    monkeypatch.setattr("skactive._pool.working_set.MAX_SAMPLE_ROWS", SAMPLE_SIZE)
    monkeypatch.setattr("skactive._label_pool.partitioned_backend.MIN_RANKED_ROWS", 300)
    monkeypatch.setattr("skactive._label_pool.partitioned_backend.MIN_CANDIDATE_ROWS", 300)
    monkeypatch.setattr("skactive._strategies.rare_class_search._PARTITION_SCAN_ROW_COUNT", 300)
    with dask.config.set(scheduler="synchronous"):
        yield


def to_dask(X, partition_size=2000):
    """Convert to a Dask collection. An array is also split into chunks of three columns."""
    if isinstance(X, pd.DataFrame | pd.Series):
        return dd.from_pandas(X.reset_index(drop=True), chunksize=partition_size, sort=False)
    column_chunks = [3] * (X.ndim - 1)
    return da.from_array(X, chunks=(partition_size, *column_chunks))


def make_classifier(budget=40, random_state=0, **options):
    return IWALSigmaClassifier(budget, hypotheses="linear", random_state=random_state, **options)


# Partitioned rows


@given(st.lists(st.integers(0, 5), min_size=1, max_size=40), st.integers(1, 9), st.integers(0, 4))
def test_partitioned_searches_match_sequential_reference(values, partition_size, max_count):
    array = da.from_array(np.array(values, dtype=np.uint64), chunks=partition_size)
    rows = PartitionedRows.from_collection(array)
    occurrence_numbers = [values[:position].count(value) for position, value in enumerate(values)]
    expected_positions = [
        position
        for position, value in enumerate(values)
        if value in (1, 2) and (occurrence_numbers[position] < max_count or position == 7)
    ]
    expected_numbers = [occurrence_numbers[position] for position in expected_positions]
    expected_order = sorted(range(len(values)), key=values.__getitem__)

    def rank_partition(partition):
        return [TopK.from_keys(partition.positions, partition.rows, max_count)]

    hashes = np.array([2, 1], dtype=np.uint64)
    matches = find_duplicates(rows, np.asarray, hashes, max_count, required_positions=np.array([7]))
    [ranking] = find_top_k(rows, rank_partition, [max_count])

    assert matches.positions.tolist() == expected_positions
    assert matches.occurrence_numbers.tolist() == expected_numbers
    assert ranking.positions.tolist() == expected_order[:max_count]
    assert ranking.total_count == len(values)


@pytest.mark.parametrize(
    "key", [slice(2, None, 3), [4, -1], np.arange(9) % 2 == 0, (np.array([1, 2]), ...), []]
)
def test_lazy_range_indexing_matches_numpy(key):
    assert LazyRange(9)[key].tolist() == np.arange(9)[key].tolist()
    with pytest.raises(IndexError):
        LazyRange(9)[[9]]


# Estimators


def make_label_source(source_type, X, y):
    def label_rows(rows, ids):
        assert np.array_equal(rows, X[ids])
        return y[ids]

    match source_type:
        case "function":
            return label_rows
        case "y":
            return y
        case "dask y":
            return to_dask(y, 700)
        case "oracle":
            return Oracle(label_rows, to_dask(X, 900))
        case "oracle in memory":
            return Oracle(label_rows, X)


@pytest.mark.parametrize("source_type", ["function", "y", "dask y", "oracle", "oracle in memory"])
def test_fit_logs_indices_in_whole_pool(source_type):
    X, y = make_gaussian_classes(ROW_COUNT, 3)

    classifier = make_classifier().fit(to_dask(X), make_label_source(source_type, X, y))

    indices = get_logged_indices(classifier)
    assert np.array_equal(classifier.query_log_["label"], y[indices])
    assert classifier.n_queries_ == 40
    assert max(indices) > 2 * SAMPLE_SIZE
    assert len(get_logged_indices(classifier, "audit")) == 6
    assert compute_error_rate(classifier, X, y) < 0.06


def test_ask_and_tell_match_fit_and_pickle_no_collection(Estimator):
    X, y = make_gaussian_classes(ROW_COUNT)
    options = {"budget": 30, "hypotheses": "linear", "batch_size": 10, "random_state": 0}
    expected_log = list(Estimator(**options).fit(to_dask(X), y).query_log_)
    classifier = Estimator(**options)

    while len(rows := classifier.ask(to_dask(X))):
        assert classifier.pending_.tolist() == rows.tolist()
        classifier = pickle.loads(pickle.dumps(classifier))
        classifier.tell(to_dask(X, 1234), rows, y[rows])

    assert list(classifier.query_log_) == expected_log
    assert b"dask" not in pickle.dumps(classifier)


def test_parquet_directory_is_fitted_and_predicted_lazily(tmp_path):
    table, y = make_customer_table(ROW_COUNT)
    to_dask(table.assign(label=y)).to_parquet(tmp_path)
    dataset = dd.read_parquet(tmp_path)
    X = dataset.drop(columns="label")

    classifier = make_classifier(80).fit(X, dataset["label"])
    lazy_predictions = classifier.predict(X)
    lazy_probabilities = classifier.predict_proba(X)

    expected = classifier.predict(table)
    accuracy = np.mean(expected == y)
    is_keep = y == "keep"
    keep_accuracy = np.mean(expected[is_keep] == "keep")
    assert classifier.column_kinds_["note"] == "text"
    assert accuracy > 0.85
    assert classifier.score(X, dataset["label"]) == pytest.approx(accuracy)
    assert classifier.score(X, y, sample_weight=is_keep) == pytest.approx(keep_accuracy)
    assert np.allclose(lazy_probabilities.compute(), classifier.predict_proba(table))
    assert np.allclose(
        classifier.decision_function(X).compute(), classifier.decision_function(table)
    )

    # Later labels must not change a lazy result.
    classifier.tell(X, range(300), ["lose"] * 300)

    assert isinstance(lazy_predictions, da.Array)
    assert np.array_equal(lazy_predictions.compute(), expected)
    assert np.array_equal(X.assign(prediction=lazy_predictions)["prediction"].compute(), expected)
    with pytest.raises(ValueError, match="feature names"):
        classifier.predict(X[list(X.columns[::-1])])


def test_tell_saves_labels_of_text_series_to_store(store):
    texts, y = make_texts(ROW_COUNT)
    series = to_dask(pd.Series(texts))
    classifier = make_classifier(encoder=TfidfVectorizer(min_df=5))
    rows = classifier.ask(series, 20, oracle=Oracle(None, series, store=store))
    classifier = pickle.loads(pickle.dumps(classifier))

    classifier.tell(series, rows, [y[row] for row in rows])

    assert Oracle(None, texts, store=store).labels() == {row: y[row] for row in rows}
    assert np.mean(classifier.predict(series).compute() == y) > 0.9


def test_fit_is_unchanged_by_empty_partitions_and_unknown_sizes():
    X, y = make_gaussian_classes(ROW_COUNT)
    padded = to_dask(np.vstack([X[:4000], np.full((4000, 4), 99.0), X[4000:]]))
    filtered = padded[padded[:, 0] < 99]
    reference = make_classifier().fit(to_dask(X), y)

    classifier = make_classifier().fit(filtered, y)

    assert get_logged_indices(classifier) == get_logged_indices(reference)
    assert np.array_equal(classifier.predict(filtered).compute(), classifier.predict(X))


def test_fit_on_small_collection_matches_memory():
    X, y = make_gaussian_classes(500)
    reference = make_classifier().fit(X, y)

    classifier = make_classifier().fit(to_dask(X, 100), to_dask(y, 70))

    assert get_logged_indices(classifier) == get_logged_indices(reference)


@pytest.mark.parametrize("change", ["grown", "shuffled", "shifted", "in memory"])
def test_ask_tracks_rows_and_budget_after_pool_change(change):
    X, y = make_gaussian_classes(2 * ROW_COUNT)
    classifier = make_classifier(0.005)
    labeled_rows, pending_rows = np.split(classifier.ask(to_dask(X[:ROW_COUNT]), 30), 2)
    classifier.tell(to_dask(X[:ROW_COUNT]), labeled_rows, y[labeled_rows])

    if change == "grown":
        order = np.arange(2 * ROW_COUNT)
    elif change == "shuffled":
        order = np.random.default_rng(0).permutation(ROW_COUNT)
    else:
        order = np.setdiff1d(np.arange(ROW_COUNT), labeled_rows)
    changed_pool = X[order] if change == "in memory" else to_dask(X[order])
    new_rows = order[classifier.ask(changed_pool, 100)]

    total_budget = 90 if change == "grown" else 45
    assert len(new_rows) == total_budget - 30
    assert sorted(order[classifier.pending_]) == sorted([*pending_rows, *new_rows])
    assert set(new_rows).isdisjoint([*labeled_rows, *pending_rows])


def test_bound_covers_error_of_sorted_pool_with_duplicates():
    slacks = []
    for seed in range(12):
        X, y = make_binary_features(ROW_COUNT, seed)
        order = np.argsort(y)
        classifier = make_classifier(60, audit=0.6, delta=0.2, random_state=seed)

        classifier.fit(to_dask(X[order]), y[order])

        slacks.append(classifier.excess_risk_bound_ - compute_error_rate(classifier, X, y))

    assert_covers(slacks, 0.2)
    assert np.mean(slacks) < 0.2


def test_certify_and_score_query_oracle_over_collection():
    X, y = make_gaussian_classes(ROW_COUNT)
    labeler = RecordingLabeler(y)
    oracle = Oracle(labeler, to_dask(X))
    classifier = make_classifier().fit(to_dask(X), oracle)

    bound = classifier.certify(to_dask(X), oracle, budget=100).excess_risk_bound_
    score = classifier.score(to_dask(X), oracle)

    assert bound < 0.1
    assert score > 0.9
    assert len(labeler.queried_ids) == 190
    assert labeler.count_duplicate_queries() == 0


def test_fit_finds_rare_class_outside_sample():
    X = np.random.default_rng(0).standard_normal((60_000, 8))
    y = np.arange(60_000) % 2000 == 0
    X[y, 0] += 6
    oracle = Oracle(RecordingLabeler(y), to_dask(X, 20_000), known={0: True})

    classifier = make_classifier(80, audit=0, batch_size=5).fit(to_dask(X, 20_000), oracle)

    # The random sample contains one or two positives.
    assert np.count_nonzero(classifier.query_log_["label"]) > 15


# Oracles and stores


@pytest.mark.parametrize("with_ids", [False, True])
def test_store_matches_items_across_containers_and_equivalent_changes(store, with_ids):
    texts, y = make_texts(ROW_COUNT)
    table = pd.DataFrame({"text": texts, "n": np.arange(ROW_COUNT) % 7})
    ids = pd.Series([f"r{row}" for row in range(ROW_COUNT)])
    labeler = RecordingLabeler(dict(zip(ids, y, strict=True)) if with_ids else y, fail_after=15)

    def open_oracle(items, order=slice(None), convert=to_dask):
        item_ids = convert(ids.iloc[order]) if with_ids else None
        return Oracle(labeler, convert(items.iloc[order]), ids=item_ids, store=store)

    with pytest.raises(ConnectionError):
        make_classifier(random_state=None).fit(to_dask(table), open_oracle(table))
    for _ in range(2):
        classifier = make_classifier(random_state=None).fit(to_dask(table), open_oracle(table))
        assert len(labeler.queried_ids) == classifier.n_queries_ == 40
        assert labeler.count_duplicate_queries() == 0

    expected = {row: y[row] for row in get_logged_indices(classifier)}
    assert open_oracle(table).labels() == expected
    assert open_oracle(table, convert=lambda rows: rows.copy()).labels() == expected

    changed = table.assign(text=table["text"] + " ", n=table["n"].astype(float), extra=1)
    expected_reversed = {ROW_COUNT - 1 - row: label for row, label in expected.items()}
    assert open_oracle(changed, order=slice(None, None, -1)).labels() == expected_reversed

    if not with_ids:
        with pytest.raises(StoreError, match="column 'n' have changed"):
            open_oracle(table.assign(n=table["n"] + 0.5))
        with pytest.raises(StoreError, match="lost the column 'n'"):
            open_oracle(table[["text"]])


def test_store_keeps_separate_labels_for_distinguished_duplicates(store):
    X, y = make_binary_features(ROW_COUNT)
    rows = [8000, 17, 4321, 4322]

    labels = Oracle(RecordingLabeler(y), to_dask(X), store=store).query(rows)

    assert labels.tolist() == y[rows].tolist()
    for items in (X, to_dask(X, 777)):
        assert Oracle(None, items, store=store).labels() == {row: y[row] for row in rows}


def test_store_finds_labels_by_key_without_fingerprints(store):
    X, y = make_gaussian_classes(ROW_COUNT)
    Oracle(RecordingLabeler(y), X, store=store).query([5000, 8000])
    with closing(sqlite3.connect(store)) as connection, connection:
        connection.execute("DELETE FROM portraits")

    labels = Oracle(None, to_dask(X), store=store).labels()

    assert list(labels) == [5000, 8000]


def test_oracle_accepts_known_labels_in_each_container():
    X, _ = make_gaussian_classes(ROW_COUNT)
    ids = np.arange(ROW_COUNT) + 10**6
    expected = {3: "a", 7000: "b"}
    column = pd.Series([expected.get(row) for row in range(ROW_COUNT)], dtype=object)

    assert Oracle(None, to_dask(X), known=expected).labels() == expected
    assert Oracle(None, to_dask(X), known=to_dask(column, 500), ids=ids).labels() == expected
    assert Oracle(None, to_dask(X), known=column.tolist()).labels() == expected
    with pytest.raises(ValueError, match="known must hold"):
        Oracle(None, to_dask(X), known={ROW_COUNT: "a"})


def test_oracle_exports_and_slices_known_and_corrected_labels(tmp_path):
    X, _ = make_gaussian_classes(ROW_COUNT)
    ids = np.arange(ROW_COUNT) + 10**6
    oracle = Oracle(None, to_dask(X), known={1_007_000: "b"}, ids=to_dask(ids))

    oracle.correct(8000, "a")
    oracle.export(tmp_path / "labels.csv")

    exported = pd.read_csv(tmp_path / "labels.csv")
    assert exported[["id", "label"]].values.tolist() == [[1_007_000, "b"], [1_008_000, "a"]]
    assert oracle[7500:].labels() == {500: "a"}


def test_invalid_input_raises_before_any_query():
    X, y = make_gaussian_classes(ROW_COUNT)
    pool = to_dask(X)
    labeler = RecordingLabeler(y)
    repeated_ids = to_dask(np.arange(ROW_COUNT) % 2000)
    X_infinite = X.copy()
    X_infinite[-1, 0] = np.inf
    rng = np.random.default_rng(0)
    unknown_chunks = ((np.nan,) * 5, (3, 1))
    unstable_pool = pool.map_blocks(lambda rows: rows[rng.integers(500) :], chunks=unknown_chunks)

    with pytest.raises(ValueError, match="inconsistent numbers"):
        make_classifier().fit(pool, Oracle(labeler, to_dask(X[1:])))
    with pytest.raises(ValueError, match="distinct value"):
        make_classifier().fit(pool, Oracle(labeler, pool, ids=repeated_ids))
    with pytest.raises(ValueError, match="infinity"):
        label_pool(to_dask(X_infinite), labeler)
    with pytest.raises(ValueError, match="draft must have an entry"):
        label_pool(pool, labeler, draft=to_dask(y[1:]))
    with pytest.raises(ValueError, match="no published schedule"):
        label_pool(pool, labeler, estimator=MarginActiveClassifier(schedule="noise_adaptive"))
    with pytest.raises(TypeError, match="partitions one by one"):
        make_classifier().partial_fit(pool, labeler)
    with pytest.raises(ValueError, match="same rows each time"):
        make_classifier().fit(unstable_pool[:, :3], labeler)

    assert labeler.queried_ids == []


# label_pool


def run_label_pool(X, oracle, **options):
    """Call `label_pool` on ``X`` as a Dask collection, and compute the arrays of the result."""
    defaults = {"estimator": make_classifier("auto"), "batch_size": 50}
    result = label_pool(to_dask(X), oracle, **(defaults | options))
    labels, source, confidence = dask.compute(result.labels, result.source, result.confidence)
    return replace(result, labels=labels, source=source, confidence=confidence)


def test_label_pool_on_small_collection_matches_memory():
    X, y = make_gaussian_classes(500)
    reference = label_pool(X, y, 0.1, estimator=make_classifier("auto"))

    result = label_pool(to_dask(X, 100), y, 0.1, estimator=make_classifier("auto"))

    assert result.labels.numblocks == (5,)
    assert np.array_equal(result.labels.compute(), reference.labels)


@pytest.mark.slow
def test_label_pool_error_guarantee_holds_with_confident_errors():
    slacks = []
    for seed in range(8):
        X, y = make_gaussian_classes(ROW_COUNT, seed=seed, std=0.5)
        y ^= np.random.default_rng(seed).random(ROW_COUNT) < 0.056

        result = run_label_pool(X, y, error=0.05, delta=0.2, random_state=seed, batch_size=1000)

        is_queried = result.source == "oracle"
        assert result.certified
        assert is_queried.sum() == result.n_queries
        assert np.array_equal(result.labels[is_queried], y[is_queried])
        assert np.all(result.confidence[is_queried] == 1)
        slacks.append(0.05 - np.mean(result.labels != y))

    assert_covers(slacks, 0.2)


def test_label_pool_resumes_after_failure_and_reruns_without_queries(store):
    X, y = make_gaussian_classes(ROW_COUNT, 3)
    labeler = RecordingLabeler(y, fail_after=400)

    def run_job():
        return run_label_pool(X, Oracle(labeler, to_dask(X), store=store), error=0.01)

    with pytest.raises(ConnectionError):
        run_job()
    result = run_job()

    assert result.certified
    assert np.mean(result.labels != y) <= 0.01
    assert result.n_queries == len(labeler.queried_ids) < ROW_COUNT / 2

    rerun = run_job()

    assert rerun.certified
    assert np.array_equal(rerun.labels, result.labels)
    assert len(labeler.queried_ids) == result.n_queries
    assert labeler.count_duplicate_queries() == 0
    assert compute_error_rate(rerun.estimator, X, y) < 0.05


def test_label_pool_restarts_test_that_stops_within_one_batch():
    X, y = make_gaussian_classes(ROW_COUNT, std=0.5)
    y ^= np.random.default_rng(0).random(ROW_COUNT) < 0.04

    # One batch labels the whole sample, which then says nothing about the number of open rows.
    result = run_label_pool(X, y, error=0.05, delta=0.2, batch_size=1000, random_state=0)

    assert result.certified
    assert result.n_queries < ROW_COUNT / 2


def test_label_pool_searches_beyond_sample_without_positives():
    X, _ = make_gaussian_classes(ROW_COUNT)
    labeler = RecordingLabeler(np.zeros(ROW_COUNT, dtype=int))

    with pytest.warns(UserWarning, match="No row was found"):
        result = run_label_pool(
            X, labeler, recall=0.9, positive=1, estimator=make_classifier(), batch_size=1000
        )

    assert result.certified
    assert sorted(labeler.queried_ids) == list(range(ROW_COUNT))


@pytest.mark.parametrize("seed", range(2))
def test_label_pool_with_duplicates_reruns_with_same_model_and_no_queries(store, seed):
    distinct_rows, _ = make_gaussian_classes(ROW_COUNT // 4, 3, std=1.5, seed=seed)
    X = np.random.default_rng(seed).choice(distinct_rows, ROW_COUNT)
    queried_rows = []

    def label_rows(rows):
        queried_rows.extend(rows)
        return rows[:, :3].argmax(axis=1)

    result = run_label_pool(X, Oracle(label_rows, to_dask(X), store=store), error=0.01)
    query_count = len(queried_rows)
    rerun = run_label_pool(X, Oracle(label_rows, to_dask(X), store=store), error=0.01)

    is_predicted = (result.source == "model") & (rerun.source == "model")
    assert rerun.certified
    assert len(queried_rows) == query_count
    np.testing.assert_allclose(rerun.confidence[is_predicted], result.confidence[is_predicted])


def test_label_pool_reaches_recall_of_rare_class():
    X, y = make_gaussian_classes(ROW_COUNT, std=0.7)
    y = (y == 1) & (np.arange(ROW_COUNT) % 15 == 0)
    X[~y, 1] = np.minimum(X[~y, 1], 1)

    result = run_label_pool(X, y, recall=0.9, positive=True)

    assert result.certified
    assert np.mean(result.source[y] == "oracle") >= 0.9
    assert result.n_queries < ROW_COUNT / 2


def test_label_pool_applies_drafts_on_workers():
    X, _ = make_gaussian_classes(ROW_COUNT)
    y = np.random.default_rng(1).choice(["a", "b"], ROW_COUNT)
    is_reliable = np.arange(ROW_COUNT) % 10 > 0
    draft = to_dask(pd.Series(np.where(is_reliable, y, "a")), 1700)

    result = run_label_pool(
        X, y, error=0.02, draft=draft, draft_confidence=is_reliable.astype(float)
    )

    assert result.certified
    assert np.mean(result.labels != y) <= 0.02
    assert result.n_queries < ROW_COUNT / 2


def test_label_pool_with_pipeline_stops_at_budget():
    X, y = make_gaussian_classes(ROW_COUNT, 3)
    pipeline = make_pipeline(StandardScaler(), make_classifier("auto"))

    result = run_label_pool(X, y, error=0.001, budget=100, estimator=pipeline)

    assert not result.certified
    assert result.n_queries == 100
    assert np.mean(result.labels != y) < 0.05
    assert compute_error_rate(result.estimator, X, y) < 0.05


def test_label_pool_guarantee_refers_to_trusted_labeler():
    X, y = make_gaussian_classes(ROW_COUNT, 3)
    weak = Oracle(RecordingLabeler(y % 2), to_dask(X), cost=0.05)
    trusted = Oracle(RecordingLabeler(y), to_dask(X), trusted=True)

    result = run_label_pool(X, [weak, trusted], error=0.1)

    is_queried = result.source == "oracle"
    assert result.certified
    assert np.mean(result.labels != y) <= 0.1
    assert np.array_equal(result.labels[is_queried], y[is_queried])


def test_label_pool_returns_none_if_labeler_always_abstains():
    X, _ = make_gaussian_classes(ROW_COUNT, 3)

    with pytest.warns(UserWarning, match="abstained"):
        result = run_label_pool(X, lambda rows: [None] * len(rows), error=0.01)

    assert not result.certified
    assert set(result.labels) == {None}


def test_label_pool_saves_labels_of_duplicates_by_position_after_failure():
    X = np.random.default_rng(0).integers(4, size=(ROW_COUNT, 2)).astype(float)
    y = np.arange(ROW_COUNT) % 2
    queried_rows = []

    def label_until_failure(rows, ids):
        if len(queried_rows) >= 25:
            raise ConnectionError
        queried_rows.extend(ids)
        return y[ids]

    with pytest.raises(ConnectionError) as failure:
        label_pool(to_dask(X), label_until_failure, 0.05, estimator=make_classifier("auto"))

    store = re.search(r"kept in (.+?)\. Move", failure.value.__notes__[0])[1]
    saved_labels = Oracle(label_until_failure, X, store=store).labels()
    assert saved_labels == {row: y[row] for row in queried_rows}
