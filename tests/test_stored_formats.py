"""Compatibility with store format 3, as release 0.2.0 wrote it.

That release produced every literal below and the files ``store_format_3*``. A failure means that
existing stores would be misread, so add a migration instead of updating the expected value.
The tests use only the public API, and no expected value depends on rounding in a model fit.
"""

import csv
import datetime
import io
import json
import runpy
import sqlite3
import sys
from contextlib import closing
from decimal import Decimal
from pathlib import Path, PurePosixPath
from uuid import UUID

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from helpers import RecordingLabeler, load_dump
from scipy import sparse

from skactive import IWALClassifier, IWALSigmaClassifier, MarginActiveClassifier, Oracle, label_pool

FIXTURE_DIRECTORY = Path(__file__).parent
SALT = 2_437_064_484_833_915_656
ROW_COUNT = 200
DASK_ROW_COUNT = 50_500  # A Dask collection of up to 50,000 rows is loaded into memory.


@pytest.fixture(autouse=True)
def isolate_environment(monkeypatch, tmp_path):
    """Use a nonzero salt, an empty working directory and no delay between retries."""
    monkeypatch.setattr("secrets.randbits", lambda bits: SALT)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    monkeypatch.chdir(tmp_path)
    with dask.config.set(scheduler="synchronous"):
        yield


def select_rows(query, *parameters, path="labels.db"):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(query, parameters).fetchall()


def select_values(query, *parameters, path="labels.db"):
    return [value for (value,) in select_rows(query, *parameters, path=path)]


def read_task(task, path="labels.db"):
    """Return the stored records of ``task``, without timestamps and shape ids."""
    queries = {
        "tasks": "SELECT salt, classes, copies_apart, ranked_by FROM tasks",
        "labels": "SELECT key, label, purpose, given_up FROM labels",
        "replies": "SELECT keys, reply, reason FROM replies",
        "portraits": "SELECT key, shapes.shape, hex(slots) FROM portraits "
        "JOIN shapes ON shapes.id = portraits.shape",
    }
    return {
        table: sorted(map(list, select_rows(f"{query} WHERE task = ?", task, path=path)))
        for table, query in queries.items()
    }


def make_pool(row_count=ROW_COUNT):
    """Return distinct rows of whole numbers in two distant clusters, and their labels."""
    index = np.arange(row_count)
    is_positive = index % 4 == 1
    X = np.column_stack([index * 37 % 101 + 1000 * is_positive, index * 53 % 503])
    return X.astype(float), np.where(is_positive, "yes", "no")


def make_classifier(budget="auto", **options):
    return IWALSigmaClassifier(budget, hypotheses="linear", **options)


def get_logged_rows(classifier, purpose):
    log = classifier.query_log_
    return log["index"][log["purpose"] == purpose].tolist()


# Schema and file names


def read_schema(path):
    """Return the column definitions of each table and index."""
    objects = select_rows("SELECT type, name FROM sqlite_master WHERE sql NOT NULL", path=path)
    return {name: select_rows(f"PRAGMA {kind}_info({name})", path=path) for kind, name in objects}


def test_schema_matches_format_3():
    Oracle(lambda items: ["A"], ["one"], store="labels.db").query([0])

    assert select_values("PRAGMA application_id") == [0x736B414C]
    assert select_values("PRAGMA user_version") == [3]
    tables = select_values("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name")
    query = "SELECT name FROM pragma_table_info(?)"
    assert {table: " ".join(select_values(query, table)) for table in tables} == {
        "asked": "task key purpose",
        "labels": "task key label purpose given_up saved_at",
        "options": "task options",
        "portraits": "task key shape slots",
        "receipts": "task job labels",
        "replies": "task keys reply reason saved_at",
        "shapes": "id shape",
        "tasks": "task salt classes copies_apart ranked_by",
        "walks": "task job outcomes walk",
    }
    assert read_schema("labels.db") == read_schema(load_dump("store_format_3.sql", "release.db"))


def test_lock_file_name_contains_task_hash():
    for task in ("", "sentiment"):
        Oracle(lambda items: ["A"], ["one"], store="labels.db", task=task).query([0])

    assert sorted(path.name for path in Path().iterdir()) == [
        "labels.db",
        "labels.db-df05cb32dc51541a-lock",
        "labels.db-lock",
    ]


# Item keys and fingerprints

UTC_PLUS_2 = datetime.timezone(datetime.timedelta(hours=2))
TABLE = pd.DataFrame(
    {
        " Name": ["Ann", "Bo"],
        "100%": [1.5, np.nan],
        "count": [3, 4],
        "flag": [True, False],
        "day": pd.to_datetime(["2020-01-02 00:00", "2021-03-04 05:06"]),
        "kind": pd.Categorical(["a", "b"]),
    }
)
ITEMS = {
    "text": ["plain", " cafe\u0301\r\nbar ", "'=1+1", "", "007", "1.50", "-2e3"],
    "date_text": ["2020-01-02", "2020-01-02 03:04:05.1234567", "2020-01-02T03:04Z", "2020-13-01"],
    "number": [1, 2.0, 0.1, -0.0, None, float("inf"), 2**24 + 1, 2**53 + 1],
    "time": [
        datetime.date(2020, 1, 2),
        datetime.datetime(2020, 1, 3),
        datetime.datetime(2020, 1, 2, 3, 4, 5, 6, UTC_PLUS_2),
        datetime.time(3, 4),
        np.datetime64("2020-01-02T03:04"),
    ],
    "seconds": [datetime.timedelta(seconds=1.5), np.timedelta64(2, "m")],
    "bytes": [b"\x00\xff", b""],
    "object": [PurePosixPath("images/a.png"), Decimal("1.10"), UUID(int=5)],
    "array": np.array([[0.5, -0.0, np.nan], [0.1, 2, 1e10]]),
    "array_float32": np.array([[0.1, 2], [3, 4]], dtype=np.float32),
    "array_integer": np.array([[1, 2], [3, 4]]),
    "array_3d": np.arange(8.0).reshape(2, 2, 2),
    "array_wide": np.arange(70.0).reshape(1, 70),  # Columns beyond 64 share fingerprint slots.
    "array_list": [np.array([0.5]), np.array([1.5, 2.0])],
    "tuple": [("a", 1), ("b", None)],
    "mapping": [{"b": 1, "A": "x"}, {"b": 2.5, "A": None}],
    "mapping_nested": [{"a": {"c": b"x"}, 1: [1, "y"]}, {"a": datetime.timedelta(days=1)}],
    "table": TABLE,
    "series": TABLE[" Name"],
    "repeated_columns": pd.DataFrame([[1, 2, "x"], [3, 4, "y"]], columns=["a", "a", "b"]),
    "copies": ["same", "other", "same", "same"],
    "ids": ["same", "same", "other"],
    "sparse": sparse.csr_matrix([[0, 1.5, 0], [2.0, 0, 3]]),
}
ITEM_IDS = {"ids": [7, "b-2", "007"], "sparse": [10, 11]}


def get_item_labels(kind):
    items = ITEMS[kind]
    item_count = items.shape[0] if sparse.issparse(items) else len(items)
    return {row: f"class {row}" for row in range(item_count)}


def write_item_labels(kind):
    labels = get_item_labels(kind)
    remaining_labels = iter(labels.values())
    oracle = Oracle(
        lambda items, ids: [next(remaining_labels) for _ in ids],
        ITEMS[kind],
        ids=ITEM_IDS.get(kind),
        store="labels.db",
        task=kind,
    )
    oracle.query(list(labels))


@pytest.mark.parametrize("kind", ITEMS)
def test_item_keys_and_fingerprints_match_release(kind):
    write_item_labels(kind)

    expected = read_task(kind, load_dump("store_format_3.sql", "release.db"))
    assert len(expected["labels"]) == len(get_item_labels(kind))
    assert read_task(kind) == expected


@pytest.mark.parametrize("kind", ITEMS)
def test_release_store_returns_labels(kind):
    store = load_dump("store_format_3.sql")

    oracle = Oracle(None, ITEMS[kind], ids=ITEM_IDS.get(kind), store=store, task=kind)

    assert oracle.labels() == get_item_labels(kind)


@pytest.mark.parametrize(
    ("kind", "changed_items"),
    [
        ("table", TABLE.rename(columns=str.upper).iloc[:, ::-1].assign(extra=["p", "q"])),
        ("table", TABLE.assign(day=["2020-01-02", "2021-03-04 05:06:00"], count=["3", "4"])),
        ("array", ITEMS["array"].tolist()),
        ("array_wide", ITEMS["array_wide"].astype(int)),
        ("text", ["plain", "caf\u00e9\nbar", "=1+1", "", "007", "1.5", "-2000"]),
    ],
)
def test_release_store_recognizes_changed_items(kind, changed_items):
    oracle = Oracle(None, changed_items, store=load_dump("store_format_3.sql"), task=kind)

    assert oracle.labels() == get_item_labels(kind)


# Replies and purposes

RESPONSES = {"one": "A", "two": "B", "three": None, "four": "no idea", "five": "C"}


def write_replies():
    options = {"classes": ["A", "B", "C"], "store": "labels.db", "task": "replies"}
    words = [*RESPONSES, "six"]
    oracle = Oracle(lambda items: [RESPONSES[item] for item in items], words, retries=1, **options)
    oracle.query(range(5))
    with pytest.raises(ValueError):
        Oracle(lambda items: ["A", "B"], words, **options).query([5])
    oracle.drop_classes(["C"])


def test_replies_match_release():
    write_replies()

    reasons = select_values("SELECT DISTINCT reason FROM replies ORDER BY reason")
    assert reasons == ["dropped", "misplaced", "unreadable"]
    expected = read_task("replies", load_dump("store_format_3.sql", "release.db"))
    assert read_task("replies") == expected


def test_release_store_returns_unreadable_replies():
    store = load_dump("store_format_3.sql")

    oracle = Oracle(None, [*RESPONSES, "six"], store=store, task="replies")

    assert oracle.labels() == {0: "A", 1: "B", 2: None, 3: None, 4: None}
    assert oracle.unreadable() == {3: "no idea"}
    assert oracle.n_bought == 5
    assert len(oracle.unused_replies()) == 4


def test_label_purposes_are_stored_by_name():
    X, y = make_pool(300)
    oracle = Oracle(RecordingLabeler(y), X, store="labels.db")

    classifier = make_classifier(20).fit(X[:200], oracle[:200])
    classifier.score(X[:200], oracle[:200])
    classifier.certify(X[200:290], oracle[200:290], budget=4)
    make_classifier().tell(X[290:], [0], y[290:291], oracle=oracle[290:])

    purposes = select_values("SELECT DISTINCT purpose FROM labels ORDER BY purpose")
    assert purposes == ["audit", "certify", "known", "learn", "score"]


def test_label_purpose_of_verification_is_learn():
    X, y = make_pool()
    weak = Oracle(RecordingLabeler(y), X, cost=0.2, store="labels.db", task="weak")
    trusted = Oracle(RecordingLabeler(y), X, trusted=True, store="labels.db", task="trusted")

    make_classifier(12, audit=0, batch_size=10).fit(X, oracle=[weak, trusted])

    purposes = select_rows("SELECT DISTINCT task, purpose FROM labels ORDER BY task")
    assert purposes == [("trusted", "learn"), ("weak", "learn")]


def ask_rows():
    X, _ = make_pool()
    return make_classifier(20).ask(X, 20, oracle=Oracle(None, X, store="labels.db", task="ask"))


def test_ask_stores_purposes_of_pending_rows():
    ask_rows()

    assert dict(select_rows("SELECT purpose, count(*) FROM asked GROUP BY purpose")) == {
        "audit": 3,
        "learn": 17,
    }


def test_release_store_keeps_purposes_of_pending_rows():
    X, y = make_pool()
    oracle = Oracle(None, X, store=load_dump("store_format_3.sql"), task="ask")
    expected = select_rows("SELECT key, purpose FROM asked WHERE task = 'ask' ORDER BY key")
    rows = [
        0, 37, 57, 66, 71, 85, 104, 105, 109, 123, 133, 134, 142, 152, 161, 171, 172, 181, 193, 199,
    ]  # fmt: skip

    classifier = make_classifier(20).tell(X, rows, y[rows], oracle=oracle)

    actual = select_rows("SELECT key, purpose FROM labels WHERE task = 'ask' ORDER BY key")
    assert actual == expected
    assert sorted(get_logged_rows(classifier, "audit")) == [105, 181, 193]


# Audit order and seeded query logs


def get_audit_rows(X, labeler):
    classifier = make_classifier(20, audit=0.4, batch_size=10, random_state=0).fit(X, labeler)
    return get_logged_rows(classifier, "audit")


def test_audit_order_by_content():
    X, y = make_pool()

    assert get_audit_rows(X, Oracle(RecordingLabeler(y), X)) == [193, 105, 181, 129, 14, 86, 64, 99]


def test_audit_order_by_ids():
    X, y = make_pool()
    oracle = Oracle(RecordingLabeler(y), X, ids=range(ROW_COUNT))

    assert get_audit_rows(X, oracle) == [14, 155, 49, 86, 171, 152, 159, 187]


def test_audit_order_with_duplicates():
    X, y = make_pool(50)
    X = np.tile(X, (4, 1))

    assert get_audit_rows(X, Oracle(RecordingLabeler(np.tile(y, 4)), X)) == [
        107, 155, 14, 163, 115, 170, 130, 32,
    ]  # fmt: skip


def test_audit_order_of_format_1_task():
    X, y = make_pool(50)
    X = np.tile(X, (4, 1))
    with closing(sqlite3.connect(load_dump("store_format_3.sql"))) as connection, connection:
        connection.execute("INSERT INTO tasks (task, salt) VALUES ('migrated', 5)")
    oracle = Oracle(RecordingLabeler(np.tile(y, 4)), X, store="labels.db", task="migrated")

    assert get_audit_rows(X, oracle) == [25, 141, 101, 5, 138, 136, 63, 180]


def test_audit_order_without_store():
    assert get_audit_rows(*make_pool()) == [114, 39, 48, 52, 59, 184, 154, 194]


def test_audit_order_on_dask():
    X, y = make_pool(DASK_ROW_COUNT)
    pool = da.from_array(X, chunks=(20_000, 2))

    assert get_audit_rows(pool, Oracle(RecordingLabeler(y), pool)) == [
        49251, 48035, 32994, 5689, 25884, 50442, 26480, 29286,
    ]  # fmt: skip


def fit_finite_class(estimator_class, **options):
    """Fit 20 threshold classifiers to 120 whole numbers, of which 1 in 17 is mislabeled."""
    X = (np.arange(120) * 37 % 120).reshape(-1, 1).astype(float)
    y = ((X[:, 0] >= 66) ^ (np.arange(120) % 17 == 0)).astype(int)
    hypotheses = [
        lambda rows, threshold=threshold: (rows[:, 0] >= threshold).astype(int)
        for threshold in range(0, 120, 6)
    ]
    return estimator_class(None, hypotheses=hypotheses, random_state=0, **options).fit(X, y)


def test_query_log_of_iwal_with_finite_class():
    classifier = fit_finite_class(IWALClassifier, C0=0.01)

    assert get_logged_rows(classifier, "learn") == [
        35, 59, 14, 105, 73, 2, 51, 106, 57, 115, 31, 86,
    ]  # fmt: skip
    assert classifier.version_space_.indices.tolist() == [11]
    assert classifier.stop_reason_ == "one_hypothesis"


def test_query_log_of_iwal_sigma_with_finite_class():
    classifier = fit_finite_class(IWALSigmaClassifier)

    assert get_logged_rows(classifier, "learn")[-15:] == [
        109, 96, 44, 24, 41, 83, 18, 77, 60, 112, 21, 99, 8, 76, 89,
    ]  # fmt: skip
    assert classifier.n_queries_ == 71
    assert classifier.version_space_.indices.tolist() == [8, 9, 10, 11, 12, 13]


# Completed fits


def fit_until_agreement(labeler):
    X, _ = make_pool()
    oracle = Oracle(labeler, X, store="labels.db", task="fit")
    return make_classifier(None, C0=1).fit(X, oracle)


def test_completion_marker_key_hashes_parameters_and_rows():
    X, y = make_pool(40)
    inputs = {
        "array": X,
        "sparse": sparse.csr_matrix(X),
        "table": pd.DataFrame({"size": X[:, 0], "color": np.where(y == "yes", "red", "blue")}),
        "texts": [f"{label} is answer {row}" for row, label in enumerate(y)],
    }
    estimator_classes = {"array": IWALSigmaClassifier, "table": MarginActiveClassifier}

    for task, pool in inputs.items():
        estimator_class = estimator_classes.get(task, IWALClassifier)
        oracle = Oracle(RecordingLabeler(y), X, store="labels.db", task=task)
        estimator_class(4, hypotheses="linear", audit=0).fit(pool, oracle)

    assert select_rows("SELECT task, job, labels FROM receipts ORDER BY task") == [
        ("array", "ee33b3739c76af8e:0:3132c65606cdd5fd", 4),
        ("sparse", "6b2183c7cc916127:0:3132c65606cdd5fd", 4),
        ("table", "a845f63292b94f7d:0:d22fb46e17531e18", 4),
        ("texts", "6b2183c7cc916127:0:69e296a42c54b7a5", 4),
    ]


def test_release_fit_reruns_without_queries():
    load_dump("store_format_3.sql")
    receipts = select_rows("SELECT * FROM receipts")
    labeler = RecordingLabeler(make_pool()[1])

    classifier = fit_until_agreement(labeler)

    assert labeler.queried_ids == []
    assert classifier.n_queries_ == 77
    assert select_rows("SELECT * FROM receipts") == receipts


# label_pool


class LabelPoolJob:
    """Hold the inputs of the ``label_pool`` call that is stored under ``task``."""

    def __init__(self, task):
        is_dask = task.startswith("dask")
        self.X, self.y = make_pool(DASK_ROW_COUNT if is_dask else ROW_COUNT)
        if is_dask:
            self.X = da.from_array(self.X, chunks=(20_000, 2))
        self.options = {"recall": 0.8, "positive": "yes"} if task == "recall" else {"error": 0.15}
        if task == "drafts":
            self.options["draft"] = self.y.copy()
        if task in ("error", "drafts"):
            self.y[::32] = "yes"  # Label noise that no model predicts.
        self.labeler = RecordingLabeler(self.y)
        self.task = task

    def open_oracle(self):
        return Oracle(self.labeler, self.X, store="labels.db", task=self.task)

    def run(self):
        estimator = make_classifier()
        return label_pool(self.X, self.open_oracle(), estimator=estimator, **self.options)

    def find_errors(self, result):
        return np.flatnonzero(np.asarray(result.labels) != self.y).tolist()


def run_new_job(task):
    """Return the job name and the arrays that a new ``label_pool`` call stores.

    With 100 saved labels the acceptance test starts at once, so its seed is independent of the
    model.
    """
    job = LabelPoolJob(task)
    job.open_oracle().query(range(100))
    assert job.run().certified

    [(name, outcomes, checkpoint)] = select_rows("SELECT job, outcomes, walk FROM walks")
    assert np.shape(json.loads(outcomes)) == (2, 38)
    with np.load(io.BytesIO(checkpoint)) as arrays:
        return name, dict(arrays)


def test_label_pool_checkpoint_in_memory():
    name, arrays = run_new_job("memory")

    assert name == "error=0.15, delta=0.05, items=6a9880ca86d40bbf"
    assert {key: array.dtype.kind for key, array in arrays.items()} == {
        "terms": "f",
        "classes": "U",
        "items": "i",
        "guesses": "i",
        "draws": "i",
    }
    assert json.loads(str(arrays["classes"])) == ["no", "yes"]
    assert arrays["terms"].round(6).tolist() == [0.0375, 0.0125, 0.0, 0.0]
    # The first segment has at least 20 items. Its exact length depends on the model.
    assert arrays["draws"][arrays["draws"] < 20].tolist() == [16]


def test_label_pool_checkpoint_on_dask():
    name, arrays = run_new_job("dask")

    assert name == "error=0.15, delta=0.05, rows=50500, sample=f1f276005f99ef98"
    assert {key: array.dtype.kind for key, array in arrays.items()} == {
        "terms": "f",
        "salt": "u",
        "known": "i",
        "judged": "i",
        "heard": "i",
    }
    assert arrays["terms"].shape == (5,)
    assert int(arrays["salt"]) == 5007332124665860860
    assert arrays["known"].tolist() == list(range(100))
    assert arrays["judged"].tolist() == list(range(100))
    assert arrays["heard"].tolist() == []


def test_label_pool_job_name_for_recall():
    name, _ = run_new_job("recall")

    assert name == "recall=0.8, positive=yes, delta=0.05, items=6a9880ca86d40bbf"


@pytest.mark.parametrize(
    ("task", "expected_errors"),
    [("error", [64, 96, 128, 192]), ("drafts", [64, 96, 160]), ("dask", [])],
)
def test_release_error_job_reruns_without_queries(task, expected_errors):
    load_dump("store_format_3_label_pool.sql")
    job = LabelPoolJob(task)

    result = job.run()

    assert job.labeler.queried_ids == []
    assert result.certified
    assert job.find_errors(result) == expected_errors
    assert len(expected_errors) <= job.options["error"] * len(job.y)


def test_release_recall_job_reruns_without_queries():
    load_dump("store_format_3_label_pool.sql")
    job = LabelPoolJob("recall")

    result = job.run()

    assert job.labeler.queried_ids == []
    assert result.certified
    assert np.mean(result.source[job.y == "yes"] == "oracle") >= job.options["recall"]


def resume_interrupted_job(task):
    """Finish a job that was interrupted in its acceptance test, and return the queried rows."""
    load_dump("store_format_3_label_pool.sql")
    job = LabelPoolJob(task)
    saved_rows = list(job.open_oracle().labels())

    result = job.run()

    all_rows = saved_rows + job.labeler.queried_ids
    assert len(set(all_rows)) == len(all_rows) == result.n_queries
    assert result.certified
    assert len(job.find_errors(result)) <= job.options["error"] * len(job.y)
    return job.labeler.queried_ids


def test_release_interrupted_job_resumes_in_memory():
    queried_rows = resume_interrupted_job("interrupted")

    # The checkpoint fixes these rows. Later ones depend on the model.
    assert queried_rows[:6] == [65, 39, 110, 50, 42, 56]


def test_release_interrupted_job_resumes_on_dask():
    queried_rows = resume_interrupted_job("dask_interrupted")

    assert sorted(queried_rows) == [
        2107, 3414, 4342, 13088, 17532, 17581, 20256, 20890, 20931, 25478, 31076, 31786, 36703,
        38690, 41659, 42805, 43513, 43720, 45677, 47469, 48103,
    ]  # fmt: skip


# The command

CELLS = {
    "numbers": [
        *["1", "2.50", "-3", "1,234.5", "$5", "6 %", "7e2", "\u22128", ".5", "007", "1'000"],
        *["12E999", "true", "FALSE", "\uff19", "'-4"],
    ],
    "decimal_commas": ["1,5", "2,25", "1.234", "1.234,5", "3 000,5 \u20ac"],
    "dates": [
        *["2020-01-02", "2020-02", "2020-01-02T03:04:05+02:00", "01/02/2024", "12/31/68"],
        *["1/2/69", "3 March 2021", "Mar 4, 2021 5:06 pm", "05.06.2021", "2021/7/8", "1.2.21"],
        "2020-13-01",
    ],
    "day_first_dates": ["13/02/2024", "25/12/2023 23:59:58", "01/02/2024"],
    "missing_values": ["", "NA", "n/a", "#N/A", "NaN", "null", "<NA>", "NaT", "?", "-", "none"],
    "texts": [" Mixed Case ", "no\xa0break", "two\r\nlines", "'=1+1", "caf\u00e9"],
}
TABLES = {
    name: [["Row", "Value"], *([f"row {index}", cell] for index, cell in enumerate(cells))]
    for name, cells in CELLS.items()
} | {
    "repeated_headers": [["Note", "NOTE", " Stra\u00dfe  Nr "], ["a", "b", "1"], ["c", "d", "2"]],
    "one_column": [["Review"], [" Good film "], ["1.50"]],
    "ids": [["ID", "Text"], ["007", "a"], ["Ab", "b"], ["aB", "c"], ["12.0", "d"], ["X-1", "e"]],
    "no_header": [["column 1", "column 2"], ["a", "1"], ["b", "2"]],
    "no_header_one_column": [["text"], ["good film"], ["bad film"]],
}
REVIEWS = [
    ["Review", "Stars"],
    *([f"{('bad', 'good')[index % 2]} film {index}", f"{index % 5}.0"] for index in range(30)),
]


def run_command(arguments):
    """Run ``python -m skactive`` in this process."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["skactive", *arguments.split()])
        patch.setattr(sys, "path", list(sys.path))
        try:
            runpy.run_module("skactive", run_name="__main__")
        except SystemExit as exit_request:
            assert not exit_request.code


def write_csv(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def read_csv(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def read_options():
    [options] = select_values("SELECT options FROM options", path="data.labels.db")
    return json.loads(options)


def tell_all_rows(name):
    """Label every row of ``TABLES[name]`` with ``tell``, and return the stored records."""
    header, *rows = TABLES[name]
    has_header = not name.startswith("no_header")
    write_csv("data.csv", [header, *rows] if has_header else rows)
    write_csv("sheet.csv", [[*header, "label"], *([*row, "good"] for row in rows)])
    header_option = "--header" if has_header else "--no-header"
    id_option = "--id id" if name == "ids" else ""
    run_command(f"tell data.csv sheet.csv --classes good bad {header_option} {id_option}")

    records = read_task("", "data.labels.db")
    assert len(records["labels"]) == len(rows)
    return {
        "keys": [key for key, *_ in records["labels"]],
        "ranked_by": records["tasks"][0][-1],
        "options": read_options(),
    }


@pytest.mark.parametrize("name", TABLES)
def test_command_row_keys_match_release(name):
    expected = json.loads((FIXTURE_DIRECTORY / "store_format_3_row_keys.json").read_text())

    assert tell_all_rows(name) == expected[name]


def test_command_stores_input_options():
    write_csv("data.csv", [["Key", "Text", "Old"], ["1", "a", "good"], ["2", "b", ""]])
    write_csv("sheet.csv", [["Key", "Text", "label"], ["2", "b", "bad"]])

    run_command(
        "tell data.csv sheet.csv --classes good bad --id Key --columns Text --known none --header "
        "--separator , --encoding utf-8 --worksheet First --embeddings model-directory"
    )

    assert read_options() == {
        "classes": ["good", "bad"],
        "id": "Key",
        "columns": ["text"],
        "known": "none",
        "embeddings": "model-directory",
        "header": True,
        "separator": ",",
        "encoding": "utf-8-sig",
        "worksheet": "First",
        "keys": ["text"],
        "sent": [],
        "spent": ["81cfb4100c9e00bf7d5701b21827b813b597bbcad341bdf875666636eefea559"],
    }


def test_command_stores_label_options():
    write_csv("data.csv", REVIEWS[:5])
    Path("review_labeler.py").write_text(
        "def label(rows):\n    return [row['Review'].split()[0] for row in rows]\n"
    )

    run_command(
        "label data.csv --classes good bad --labeler review_labeler.py:label --budget 9 "
        "--recall 90% --positive bad"
    )
    assert read_options() == {
        "recall": 0.9,
        "classes": ["good", "bad"],
        "labeler": "review_labeler.py:label",
        "budget": 9,
        "positive": "bad",
        "columns": ["review", "stars"],
        "keys": ["review", "stars"],
        "sent": [],
    }

    run_command("label data.csv --error 0.25 --budget none --positive none")
    assert read_options() == {
        "classes": ["good", "bad"],
        "labeler": "review_labeler.py:label",
        "columns": ["review", "stars"],
        "keys": ["review", "stars"],
        "sent": [],
        "error": 0.25,
    }


def test_release_project_accepts_pending_sheet():
    load_dump("store_format_3_command.sql", "data.labels.db")
    write_csv("data.csv", REVIEWS)
    header, *rows = read_csv(FIXTURE_DIRECTORY / "store_format_3_sheet.csv")
    pending_keys = read_options()["sent"]
    assert len(pending_keys) == len(rows) == 8
    purposes = select_rows("SELECT key, purpose FROM asked ORDER BY key", path="data.labels.db")

    run_command("ask data.csv --again -o again.csv")
    assert sorted(read_csv("again.csv")[1:]) == sorted(rows)

    write_csv("sheet.csv", [header, *([text, stars, text.split()[0]] for text, stars, _ in rows)])
    run_command("tell data.csv sheet.csv")
    labels = read_task("", "data.labels.db")["labels"]
    assert [key for key, *_ in labels] == sorted(pending_keys)
    assert [(key, purpose) for key, _, purpose, _ in labels] == purposes
    assert read_options()["sent"] == []
