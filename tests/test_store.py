"""Tests of the label store with renamed classes, failed writes, old formats and crashes."""

import datetime
import multiprocessing
import os
import re
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from helpers import RecordingLabeler, get_logged_indices, load_dump, make_gaussian_classes
from scipy import sparse

from skactive import IWALSigmaClassifier, Oracle, StoreError, label_pool
from skactive._storage.migrations import FORMAT_VERSION

X, y = make_gaussian_classes(500, std=1.5)
WORDS = ["a", "b", "c", "d"]
FRAME = pd.DataFrame(
    {"t": ["ž", None], "n": [1, 2], "x": [0.5, np.nan], "d": pd.to_datetime(["2020-01-02", None])}
)

# Release 0.1.0 wrote this dump. It has the task "run" with 40 labels, and the tasks below.
FORMAT_1_DUMP = "store_format_1_kinds.sql"

# The items and ids of each task. They are labeled "a" and "b".
FORMAT_1_TASKS = {
    "frame": (FRAME, None),
    "repeated columns": (pd.DataFrame([[1, 2], [3, 4]], columns=["a", "a"]), None),
    "series": (FRAME.d, None),
    "floats": (np.array([[0.1, 2], [3, np.nan]], dtype=np.float32), None),
    "integers": (np.arange(8).reshape(2, 2, 2), None),
    "dates": (np.array(["2020-01-02", "2021-03-04"], dtype="M8[D]"), None),
    "sparse": (sparse.csr_array(np.eye(2)), None),
    "nested": ([{"a": [1, 2.5], "b": datetime.date(2020, 1, 2)}, {"a": []}], None),
    "objects with ids": ([object(), object()], ["p", 7]),
}


def make_classifier(budget=40, **params):
    return IWALSigmaClassifier(budget, hypotheses="linear", **params)


def run_script(code, temporary_directory):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=100)


def simulate_full_disk(monkeypatch, is_full):
    """Make every write to a store fail while ``is_full()`` is True."""
    original_connect = sqlite3.connect

    def connect(*args, **kwargs):
        connection = original_connect(*args, **kwargs)
        # Only the store is opened by URI. The lock file stays usable.
        if is_full() and kwargs.get("uri"):
            connection.execute("PRAGMA query_only = ON")
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect)


def simulate_read_only(monkeypatch, read_only_path):
    """Patch ``os.access``, since real permissions have no effect when the tests run as root."""
    original_access = os.access

    def access(path, mode, **kwargs):
        return path != read_only_path and original_access(path, mode)

    monkeypatch.setattr(os, "access", access)


def test_classes_can_be_renamed_merged_and_dropped(store):
    oracle = Oracle(list, WORDS, classes=WORDS, store=store, known={3: "d"})
    oracle.query([0, 1, 2])

    with pytest.raises(StoreError, match="rename_classes"):
        Oracle(None, WORDS, classes=["x", "c"], store=store)
    with pytest.raises(ValueError, match="no class 'typo'"):
        oracle.rename_classes({"typo": "x"})
    with pytest.raises(ValueError, match="mix text"):
        oracle.rename_classes({"a": 1})
    with pytest.raises(ValueError, match="drop_classes"):
        oracle.rename_classes({"a": ""})

    oracle.rename_classes({"a": "b", "b": "a"})
    assert oracle.labels() == dict(enumerate("bacd"))

    oracle.rename_classes({"a": "x", "b": "x", "d": "x"})
    oracle.drop_classes(["c"])
    assert oracle.labels() == {0: "x", 1: "x", 2: None, 3: "x"}
    assert oracle.unused_replies() == [([2], "c", "dropped")]

    reopened = Oracle(lambda words: ["z"], WORDS, classes=["x", "z"], store=store)
    assert reopened.ask_again() == {2: "z"}


def test_declared_classes_can_change_if_all_labels_match(store):
    Oracle(list, WORDS, classes=WORDS, store=store).query([0])
    Oracle(None, WORDS, store=store).correct(0, "x")

    assert Oracle(None, WORDS, classes=["x"], store=store).labels() == {0: "x"}


def test_refit_uses_renamed_classes_and_requeried_labels(store):
    abstaining_labeler = RecordingLabeler(np.where(np.arange(500) % 4, y, None))
    oracle = Oracle(abstaining_labeler, X, store=store)
    first = make_classifier().fit(X, oracle)
    abstained_ids = sorted(index for index in get_logged_indices(first) if index % 4 == 0)
    oracle.rename_classes({0: 5})
    labeler = RecordingLabeler(np.where(y, 1, 5))
    reopened = Oracle(labeler, X, store=store)

    new_labels = reopened.ask_again()

    assert sorted(new_labels) == sorted(labeler.queried_ids) == abstained_ids

    second = make_classifier().fit(X, reopened)

    assert second.classes_.tolist() == [1, 5]
    assert sorted(get_logged_indices(second)) == sorted(get_logged_indices(first))
    assert get_logged_indices(second, "audit") == get_logged_indices(first, "audit")


def test_answers_are_logged_and_saved_later_when_disk_fills(store, monkeypatch):
    labeler = RecordingLabeler(y)
    oracle = Oracle(labeler, X, store=store)
    classifier = make_classifier(200, batch_size=10)

    with monkeypatch.context() as patch:
        simulate_full_disk(patch, is_full=lambda: len(labeler.queried_ids) > 45)
        for _ in range(2):
            with pytest.raises(StoreError, match="free space"):
                classifier.fit(X, oracle)
            assert len(labeler.queried_ids) == 50
            assert sorted(labeler.queried_ids) == sorted(oracle.labels())
            assert set(get_logged_indices(classifier)) >= set(labeler.queried_ids[-10:])

    classifier.fit(X, oracle)

    stored_count = Oracle(None, X, store=store).n_bought
    assert classifier.n_queries_ == stored_count == len(labeler.queried_ids)
    assert labeler.count_duplicate_queries() == 0


def test_full_disk_is_detected_before_labeler_call(store, monkeypatch):
    labeler = RecordingLabeler(y)
    oracle = Oracle(labeler, X, store=store)
    simulate_full_disk(monkeypatch, is_full=lambda: True)

    with pytest.raises(StoreError):
        oracle.query([0])

    assert not labeler.queried_ids


@pytest.mark.parametrize("is_format_1", [False, True], ids=["current format", "format 1"])
@pytest.mark.parametrize("read_only_part", ["file", "directory"])
def test_read_only_store_allows_reads_only(store, read_only_part, is_format_1, monkeypatch):
    if is_format_1:
        load_dump(FORMAT_1_DUMP, store)
    else:
        Oracle(lambda rows: ["a", "b"], FRAME, store=store, task="frame").query([0, 1])
    original_bytes = store.read_bytes()
    simulate_read_only(monkeypatch, store if read_only_part == "file" else store.parent)
    labeler = RecordingLabeler(y)
    items = pd.concat([FRAME, FRAME.assign(n=9)])

    oracle = Oracle(labeler, items, store=store, task="frame")

    assert oracle.query([0, 1]).tolist() == ["a", "b"]
    with pytest.raises(StoreError, match="read-only"):
        oracle.query([2])
    with pytest.raises(StoreError, match="read-only"):
        oracle.correct(0, "b")
    assert not labeler.queried_ids
    assert store.read_bytes() == original_bytes


def test_invalid_store_paths_are_rejected(tmp_path):
    for path in ("", ":memory:", tmp_path, tmp_path / "missing" / "labels.db"):
        with pytest.raises(ValueError, match="store"):
            Oracle(None, WORDS, store=path)


def test_store_accepts_empty_fat_file_and_uri_characters(store, tmp_path):
    store.write_bytes(b"S")

    for path in (store, tmp_path / "a b?c#d%20.db"):
        Oracle(list, WORDS, store=path).query([1])
        assert Oracle(None, WORDS, store=path).labels() == {1: "b"}


@pytest.mark.parametrize("inner_task", ["other", ""])
def test_labeler_can_query_same_store(store, inner_task):
    def label_as_uppercase(words):
        return [word.upper() for word in words]

    inner = Oracle(label_as_uppercase, ["x", "y"], store=store, task=inner_task)
    outer = Oracle(lambda words, ids: inner.query(ids), WORDS, store=store)

    assert outer.query([0, 1]).tolist() == ["X", "Y"]


@pytest.mark.parametrize("task", FORMAT_1_TASKS)
def test_format_1_store_opens_for_each_item_type(task, store):
    load_dump(FORMAT_1_DUMP, store)
    items, ids = FORMAT_1_TASKS[task]

    # The first iteration migrates the store, and the second opens the result.
    for _ in range(2):
        assert Oracle(None, items, ids=ids, store=store, task=task).labels() == {0: "a", 1: "b"}


def test_format_2_store_opens_and_supports_label_pool(store):
    load_dump("store_format_2.sql", store)

    oracle = Oracle(lambda words: ["A"], WORDS, store=store)

    assert oracle.labels() == {0: "A", 1: "B", 2: None}
    assert label_pool(WORDS, oracle, 0.3).certified


def test_format_1_run_resumes_and_gains_fingerprints(store):
    load_dump(FORMAT_1_DUMP, store)
    original_items = X.round(2)
    changed_items = original_items.tolist()
    with pytest.warns(UserWarning, match="open the store once with them as they were"):
        Oracle(None, changed_items, store=store, task="run")

    oracle = Oracle(None, original_items, store=store, task="run")
    classifier = make_classifier().fit(X, oracle)

    assert classifier.n_queries_ == 40
    assert len(get_logged_indices(classifier, "audit")) == 6
    assert Oracle(None, changed_items, store=store, task="run").labels() == oracle.labels()


def migrate_until_killed(store, max_statement_count):
    """Open ``store``, and exit the process abruptly at the given SQL statement."""
    original_connect = sqlite3.connect
    statements = []

    def record_statement(statement):
        statements.append(statement)
        if len(statements) == max_statement_count:
            os._exit(1)

    def connect(*args, **kwargs):
        connection = original_connect(*args, **kwargs)
        # A minimal cache makes uncommitted changes reach the file.
        connection.execute("PRAGMA cache_size = 1")
        connection.set_trace_callback(record_statement)
        return connection

    sqlite3.connect = connect
    Oracle(None, FRAME, store=store, task="frame")
    os._exit(0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_migration_survives_kill_at_any_statement(tmp_path):
    context = multiprocessing.get_context("fork")
    versions = []

    for statement_count in range(1, 100):
        store = tmp_path / f"{statement_count}.db"
        load_dump(FORMAT_1_DUMP, store)
        process = context.Process(target=migrate_until_killed, args=(store, statement_count))
        process.start()
        process.join()

        with closing(sqlite3.connect(store)) as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            (label_count,) = connection.execute("SELECT count(*) FROM labels").fetchone()
        versions.append(version)
        assert label_count == 2 * len(FORMAT_1_TASKS) + 40
        assert Oracle(None, FRAME, store=store, task="frame").labels() == {0: "a", 1: "b"}
        if process.exitcode == 0:
            break

    assert versions.count(1) > 10
    assert versions[-1] == FORMAT_VERSION


@pytest.mark.slow
@pytest.mark.parametrize(
    ("last_statement", "expected_store_count"),
    [
        ("oracle.query([3])", 1),
        ("1 / 0", 1),
        ("del oracle; raise KeyboardInterrupt", 1),
        ("pass", 0),
    ],
)
def test_temporary_store_is_kept_only_after_failure(last_statement, expected_store_count, tmp_path):
    code = f"""
        from skactive import Oracle
        oracle = Oracle(lambda words: ["abc".index(word) for word in words], list("abcd"))
        oracle.query([1, 2])
        {last_statement}
    """

    result = run_script(code, temporary_directory=tmp_path)

    reported_paths = re.findall(r"kept in (\S+labels\.db)", result.stderr)
    assert len(reported_paths) == expected_store_count
    assert len(list(tmp_path.glob("skactive-*"))) == expected_store_count
    for path in reported_paths:
        assert Oracle(None, WORDS, store=path).labels() == {1: 1, 2: 2}


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="sockets have paths on POSIX")
def test_parallel_search_works_with_long_temporary_directory(tmp_path):
    long_directory = tmp_path / ("x" * 90)
    long_directory.mkdir()
    code = """
        import numpy as np
        from sklearn.model_selection import cross_val_score
        from skactive import IWALSigmaClassifier, Oracle
        X = np.random.default_rng(0).standard_normal((200, 2))
        oracle = Oracle(lambda rows: rows[:, 0] > 0, X)
        classifier = IWALSigmaClassifier(20, hypotheses="linear")
        print(cross_val_score(classifier, X, oracle, cv=2, n_jobs=2).min() > 0.7)
    """

    result = run_script(code, temporary_directory=long_directory)

    assert result.stdout.strip() == "True"
    assert result.stderr == ""
