"""Tests of the Oracle's public methods, its label cache, and the console labeler."""

import copy
import csv
import datetime
import itertools
import multiprocessing
import os
import pickle
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import (
    RecordingLabeler,
    compute_error_rate,
    fit_in_chunks,
    load_dump,
    make_gaussian_classes,
)
from scipy import sparse
from sklearn.model_selection import cross_val_score

from skactive import (
    ConsoleLabeler,
    IWALSigmaClassifier,
    LabelLimitError,
    Oracle,
    SearchAborted,
    StoreError,
)
from skactive._storage.item_keys import compute_format_1_sort_keys, compute_key

X, y = make_gaussian_classes(500, std=1.5)

# The items of store_format_1.sql.
MIXED_ITEMS = [
    "ž",
    b"\xff",
    Path("a/b.png"),
    7,
    0.5,
    datetime.datetime(2020, 1, 2),
    {"a": 1, "b": None},
    ("x", 2),
    np.array([1.5, np.nan]),
]


def make_classifier(budget=40, **params):
    return IWALSigmaClassifier(budget, hypotheses="linear", **params)


def set_console_input(monkeypatch, lines):
    remaining_lines = iter(lines)
    monkeypatch.setattr("builtins.input", lambda prompt: next(remaining_lines))


def test_labeler_is_called_only_by_query():
    labeler = RecordingLabeler(y)
    oracle = Oracle(labeler, X)

    views = [
        oracle[10:20],
        oracle[np.arange(10, 20), ...],
        copy.deepcopy(oracle)[10:],
        pickle.loads(pickle.dumps(oracle))[10:],
    ]
    placeholders = np.asarray(oracle)
    with pytest.raises(TypeError, match="holds no labels"):
        _ = placeholders[0] == 1
    with pytest.raises(TypeError, match="holds no labels"):
        set(placeholders)
    with pytest.raises(TypeError, match="holds no labels"):
        list(oracle)

    assert not labeler.queried_ids
    assert [view.query([3])[0] for view in views] == [y[13]] * 4
    assert labeler.queried_ids == [13]


def test_rerun_queries_only_the_budget_increase(store):
    labeler = RecordingLabeler(y)

    for budget in (40, 40, 100):
        classifier = make_classifier(budget).fit(X, Oracle(labeler, X, store=store))
        assert len(labeler.queried_ids) == classifier.n_queries_ == budget

    assert labeler.count_duplicate_queries() == 0


def test_rerun_reuses_labels_of_reordered_and_extended_items(store):
    first_labeler = RecordingLabeler(y)
    make_classifier().fit(X[:450], Oracle(first_labeler, X[:450], store=store))
    order = np.random.default_rng(0).permutation(500)
    second_labeler = RecordingLabeler(y[order])

    make_classifier().fit(X[order], Oracle(second_labeler, X[order], store=store))

    assert set(first_labeler.queried_ids).isdisjoint(order[second_labeler.queried_ids])
    # Some of the added rows may be sampled for the audit.
    assert len(second_labeler.queried_ids) <= 3


def test_rerun_reuses_labels_with_finite_class(store):
    labeler = RecordingLabeler(y)
    hypotheses = np.random.default_rng(0).standard_normal((30, 4))

    for budget in (30, 30, 50):
        classifier = IWALSigmaClassifier(budget, hypotheses=hypotheses)
        classifier.fit(X, Oracle(labeler, X, store=store))
        assert len(labeler.queried_ids) == classifier.n_queries_ == budget


def test_rerun_reuses_labels_of_stream(store):
    labeler = RecordingLabeler(y)

    for _ in range(2):
        oracle = Oracle(labeler, X, store=store)
        classifier = fit_in_chunks(IWALSigmaClassifier(), X, oracle, chunk_size=100)
        assert len(labeler.queried_ids) == classifier.n_queries_


def test_tell_queries_oracle_for_asked_rows():
    labeler = RecordingLabeler(y)
    classifier = make_classifier()
    rows = classifier.ask(X, 20)

    classifier.tell(X, rows, Oracle(labeler, X))

    assert classifier.query_log_["label"].tolist() == y[rows].tolist()
    assert labeler.queried_ids == rows.tolist()


def test_known_labels_use_no_budget():
    labeler = RecordingLabeler(y)
    oracle = Oracle(labeler, X, known=[*y[:200], *[None] * 300])

    classifier = make_classifier(20).fit(X, oracle)

    assert min(labeler.queried_ids) >= 200
    assert len(labeler.queried_ids) == classifier.n_queries_ <= 20
    assert np.sum(classifier.query_log_["labeler"] == -1) > 150


def test_duplicates_share_one_label():
    X_repeated = X[np.arange(500) % 60]
    queried_items = []

    def labeler(items):
        queried_items.extend(map(tuple, items))
        return items[:, 0] > items[:, 1]

    oracle = Oracle(labeler, X_repeated)

    make_classifier(C0=1e6).fit(X_repeated, oracle)
    first_query_count = len(queried_items)
    make_classifier(C0=1e6).fit(X_repeated, oracle)

    assert len(set(queried_items)) == len(queried_items) == first_query_count <= 40


def test_max_labels_raises_and_keeps_labels_and_model():
    labeler = RecordingLabeler(y)
    oracle = Oracle(labeler, X, max_labels=25)
    classifier = make_classifier(batch_size=7)

    with pytest.raises(LabelLimitError, match="max_labels=25"):
        classifier.fit(X, oracle)

    assert len(labeler.queried_ids) == classifier.n_queries_ == oracle.n_bought == 25
    assert compute_error_rate(classifier, X, y) < 0.25


def test_abstentions_are_logged_and_not_queried_again():
    labeler = RecordingLabeler(np.where(np.arange(500) % 3, y, None))
    oracle = Oracle(labeler, X)

    make_classifier().fit(X, oracle)
    classifier = make_classifier().fit(X, oracle)

    assert len(labeler.queried_ids) == 40
    assert None in classifier.query_log_["label"]
    assert classifier.classes_.tolist() == [0, 1]


def test_query_saves_valid_answers_before_raising():
    answers = [" Spam\n", "maybe?", "HAM"]
    oracle = Oracle(lambda items: answers, ["a", "b", "c"], classes=["spam", "ham"])

    with pytest.raises(ValueError, match="'maybe\\?' matches none"):
        oracle.query([0, 1, 2])

    assert oracle.labels() == {0: "spam", 2: "ham"}


def test_query_matches_string_answer_to_integer_class():
    oracle = Oracle(lambda items: ["1 "], ["a"], classes=[0, 1])

    assert oracle.query([0]).tolist() == [1]


def test_query_saves_each_yielded_answer():
    def labeler(items):
        yield 1
        raise KeyboardInterrupt

    oracle = Oracle(labeler, ["a", "b"])

    with pytest.raises(KeyboardInterrupt):
        oracle.query([0, 1])

    assert oracle.labels() == {0: 1}


def test_concurrent_threads_query_each_item_once(store):
    labeler = RecordingLabeler(y)

    def query_range(start):
        Oracle(labeler, X, store=store).query(range(start, start + 30))

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(query_range, range(8)))

    assert sorted(labeler.queried_ids) == list(range(37))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_abort_stops_queued_folds_but_not_next_search(n_jobs):
    labeler = RecordingLabeler(y, fail_after=5)
    oracle = Oracle(labeler, X)
    classifier = make_classifier(20)

    with joblib.parallel_config(backend="threading"):
        with pytest.raises(SearchAborted, match="the service is down"):
            cross_val_score(classifier, X, oracle, cv=6, n_jobs=n_jobs)
        assert len(labeler.queried_ids) == 5

        scores = cross_val_score(classifier, X, oracle, cv=2, n_jobs=n_jobs)

    assert np.isfinite(scores).all()
    assert labeler.count_duplicate_queries() == 0


def fit_until_killed(store, query_file, is_ready, calls_before_ready):
    """Fit a classifier, append each queried id to ``query_file``, and set the event."""
    call_indices = itertools.count()

    def labeler(rows, ids):
        with open(query_file, "a") as file:
            file.writelines(f"{item_id}\n" for item_id in ids)
        if next(call_indices) == calls_before_ready:
            is_ready.set()
        return y[ids]

    make_classifier(400, C0=1e6).fit(X, Oracle(labeler, X, store=store))
    is_ready.set()


def read_queried_ids(query_file):
    return [int(line) for line in query_file.read_text().split()]


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_killed_process_loses_no_saved_label(store, tmp_path):
    context = multiprocessing.get_context("fork")
    rng = np.random.default_rng(0)
    query_file = tmp_path / "queried_ids"
    query_file.touch()
    # Some runs save one or two answers before the kill, however slow the disk is.
    call_counts = [run_index % 3 for run_index in range(50)]
    earlier_labels = {}

    for call_count in call_counts:
        earlier_query_count = len(read_queried_ids(query_file))
        is_ready = context.Event()
        process = context.Process(
            target=fit_until_killed, args=(store, query_file, is_ready, call_count)
        )
        process.start()
        assert is_ready.wait(60)
        time.sleep(rng.uniform(0, 0.01))
        process.kill()
        process.join()

        queried_ids = read_queried_ids(query_file)[earlier_query_count:]
        labels = Oracle(None, X, store=store).labels()
        assert earlier_labels.items() <= labels.items()
        assert earlier_labels.keys().isdisjoint(queried_ids)
        # Only the answer that was in progress may be missing.
        assert set(queried_ids[:-1]) <= labels.keys()
        earlier_labels = labels

    assert len(earlier_labels) >= sum(call_counts)
    assert all(label == y[position] for position, label in earlier_labels.items())


def test_correct_and_export_work_without_labeler(store, tmp_path):
    frame = pd.DataFrame({"text": ["=1+1", "x'); DROP TABLE labels; --", "ž"], "n": [-1, 2, 3]})
    ids = ["p", "q", "r"]
    Oracle(lambda rows: ["a"] * len(rows), frame, ids=ids, store=store).query([0, 1])
    oracle = Oracle(None, frame, ids=ids, store=store)

    oracle.correct(1, "@b")
    oracle.export(tmp_path / "out.csv")

    with open(tmp_path / "out.csv", encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [
            ["id", "text", "n", "label"],
            ["p", "'=1+1", "-1", "a"],
            ["q", frame.text[1], "2", "'@b"],
        ]
    with pytest.raises(ValueError, match="is the label store"):
        oracle.export(store)


def test_tasks_have_separate_labels_and_classes(store):
    Oracle(lambda items: ["spam"], ["a"], classes=["spam", "ham"], store=store).query([0])

    with pytest.raises(StoreError, match="task="):
        Oracle(None, ["a"], classes=["urgent", "calm"], store=store)
    other_task = Oracle(None, ["a"], classes=["urgent", "calm"], store=store, task="urgency")
    same_task = Oracle(None, ["a"], classes=["spam", "ham", "other"], store=store)

    assert other_task.labels() == {}
    assert same_task.labels() == {0: "spam"}


def write_text_file(path):
    path.write_text("text,label\n" * 50)


def write_one_byte_file(path):
    path.write_text("x")


def write_other_database(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE labels (x)")


def write_newer_store(path):
    Oracle(None, ["a"], store=path)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("write_file", "message"),
    [
        (write_text_file, "label store"),
        (write_one_byte_file, "label store"),
        (write_other_database, "label store"),
        (write_newer_store, "newer"),
    ],
)
def test_unsupported_store_file_is_rejected_unchanged(store, write_file, message):
    write_file(store)
    original_bytes = store.read_bytes()

    with pytest.raises(StoreError, match=message):
        Oracle(None, ["a"], store=store)

    assert store.read_bytes() == original_bytes


def test_format_1_store_opens(store):
    """The dump was written in format 1, which every later release must read."""
    load_dump("store_format_1.sql", store)

    labels = Oracle(None, MIXED_ITEMS, store=store).labels()

    assert labels == dict(enumerate([*"abcdefgh", None]))


def test_format_1_sort_keys_match_reference_values():
    sort_keys = compute_format_1_sort_keys(["k", "k"], salt=1)

    assert sort_keys.round(6).tolist() == [0.226631, 0.861152]


def test_key_is_equal_for_equivalent_items():
    assert compute_key({"a": 1, "b": None}) == compute_key({"b": np.nan, "a": np.float32(1)})
    assert compute_key(pd.Timestamp("2020-01-02")) == compute_key(datetime.datetime(2020, 1, 2))


def test_key_differs_for_different_items():
    items = [*MIXED_ITEMS, "7", 2**60, 2**60 + 1, None, "None"]

    assert len(set(map(compute_key, items))) == len(items)


def test_arbitrary_objects_require_ids():
    with pytest.raises(TypeError, match="ids="):
        Oracle(None, [object()])


@pytest.mark.parametrize(
    "make_container",
    [pd.DataFrame, pl.DataFrame, sparse.csr_array, lambda matrix: pd.Series(matrix[:, 0])],
    ids=["pandas", "polars", "sparse", "series"],
)
def test_labeler_receives_container_type_of_items(make_container):
    items = make_container(X)
    oracle = Oracle(lambda rows: [type(rows) is type(items)] * 2, items)

    assert oracle.query([4, 2]).all()


def test_console_handles_skip_undo_and_quit(monkeypatch, capsys):
    set_console_input(monkeypatch, ["u", "what", "1", " HAM ", "u", "u", "2", "s", "spam", "q"])
    oracle = Oracle(ConsoleLabeler(["spam", "ham"]), ["a\x1b[2Jb", "c", "d", "e"])

    with pytest.raises(KeyboardInterrupt):
        for position in range(4):
            oracle.query([position])

    assert oracle.labels() == {0: "ham", 1: None, 2: "spam"}
    assert "a\\x1b[2Jb" in capsys.readouterr().out


@pytest.mark.parametrize("use_oracle", [True, False], ids=["oracle", "callable"])
def test_console_undo_corrects_running_model(monkeypatch, use_oracle):
    set_console_input(monkeypatch, ["1", "u", "0", "0", "0"])
    console = ConsoleLabeler([0, 1])
    labeler = Oracle(console, X) if use_oracle else console

    classifier = make_classifier(3, audit=0).fit(X, labeler)

    assert classifier.query_log_["label"].tolist() == [0, 0, 0]
    assert not classifier.predict(X).any()


def test_console_uses_integer_classes_as_their_own_keys(monkeypatch):
    set_console_input(monkeypatch, ["1", "0", "2", "3"])
    console = ConsoleLabeler(["unsure", "0", "1", "junk"])

    assert list(console(list("abcd"))) == ["1", "0", "unsure", "junk"]
