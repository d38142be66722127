"""Tests that stored labels follow changed items, or that the change is reported."""

import io
import tempfile
import unicodedata
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import make_binary_features, make_customer_table, make_gaussian_classes
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from test_responses import UnreliableLabeler

from skactive import ConsoleLabeler, IWALSigmaClassifier, Oracle, StoreError
from skactive._data.containers import iter_rows
from skactive._storage.fingerprints import ItemFingerprinter
from skactive._storage.label_store import LabelStore

X, y = make_gaussian_classes(200, std=1.5)
STRING_LABELS = np.array(["billing", "delivery"])[y]


def make_table(seed=0):
    """Return 200 rows with one column of each common type."""
    rng = np.random.default_rng(seed)
    start = pd.Timestamp("2020-01-01")
    return pd.DataFrame(
        {
            "text": [f"café {seed} number {index}" for index in range(200)],
            "count": rng.integers(5, size=200),
            "size": rng.standard_normal(200),
            "large": rng.random(200) * 1e9,
            "optional": np.where(rng.random(200) < 0.3, np.nan, 1.5),
            "day": start + pd.to_timedelta(rng.integers(999, size=200), "D"),
            "timestamp": start + pd.to_timedelta(rng.integers(10**8, size=200), "s"),
            "flag": rng.random(200) < 0.5,
        }
    )


def round_trip_csv(frame, **csv_options):
    return pd.read_csv(io.StringIO(frame.to_csv(index=False, **csv_options)))


TABLE_CHANGES = {
    "new column": lambda frame: frame.assign(note="x"),
    "reset_index": lambda frame: frame.reset_index(names=f"index{frame.shape[1]}"),
    "reordered columns": lambda frame: frame[frame.columns[::-1]],
    "int to float": lambda frame: frame.astype({"count": float}),
    "float32": lambda frame: frame.astype({"size": "float32", "large": "float32"}),
    "CSV": round_trip_csv,
    "15 digits": lambda frame: round_trip_csv(frame, float_format="%.15g"),
    "time unit": lambda frame: frame.astype(
        {"day": "datetime64[s]", "timestamp": "datetime64[ms]"}
    ),
    "NFD": lambda frame: frame.assign(text=frame.text.str.normalize("NFD")),
    "trailing newline": lambda frame: frame.assign(text=frame.text.astype(str) + "\n"),
    "categorical": lambda frame: frame.astype({"text": "category"}),
}
TABLE_CONVERTERS = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "pyarrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "datasets": lambda frame: datasets.Dataset.from_dict(frame.to_dict("list")),
    "records": lambda frame: frame.to_dict("records"),
}

TEXTS = make_table().text.tolist()
TIMESTAMPS = make_table().day.to_numpy() + np.arange(200).astype("m8[s]")
X_INTEGER = (100 * X).astype(int)
X_WIDE = np.tile(X, 25)
IMAGES = X_WIDE.reshape(200, 10, 10)

# The items before and after each change that preserves their fingerprints.
EQUIVALENT_ITEMS = {
    name: (make_table(), change(make_table()))
    for name, change in (TABLE_CHANGES | TABLE_CONVERTERS).items()
} | {
    "uppercase column names": (make_table(), make_table().rename(columns=str.upper)),
    "frame to lists": (make_table(), make_table().values.tolist()),
    "array to lists": (X, X.tolist()),
    "array to frame": (X, pd.DataFrame(X, columns=list("abcd"))),
    "new column in array": (X, np.column_stack([np.arange(200), X])),
    "array to float32": (X, X.astype(np.float32)),
    "int array to float": (X_INTEGER, X_INTEGER.astype(float)),
    "images to lists": (IMAGES, IMAGES.tolist()),
    "new column in wide frame": (pd.DataFrame(X_WIDE), pd.DataFrame(X_WIDE).reset_index()),
    "time unit of array": (TIMESTAMPS.astype("M8[s]"), TIMESTAMPS.astype("M8[ns]")),
    "texts to NFD": (TEXTS, [unicodedata.normalize("NFD", text) + "\r\n" for text in TEXTS]),
    "texts to frame": (TEXTS, make_table()[["count", "text"]]),
    "texts to pyarrow": (TEXTS, pa.array(TEXTS)),
    "texts to polars": (TEXTS, pl.Series(TEXTS)),
}


def label_by_id(items, ids):
    return y[ids]


def fit_classifier(oracle):
    return IWALSigmaClassifier(60, hypotheses="linear", batch_size=20).fit(X, oracle)


def populate_store(store, items, ids=None):
    """Fit a classifier with an Oracle for ``items``, and return the stored labels."""
    oracle = Oracle(label_by_id, items, ids=ids, store=store)
    fit_classifier(oracle)
    return oracle.labels()


def get_logged_purposes(classifier):
    return {(record.index, record.purpose) for record in classifier.query_log_}


@pytest.mark.parametrize("change", EQUIVALENT_ITEMS)
def test_equivalent_items_keep_labels_and_audit_rows(change, store):
    original_items, changed_items = EQUIVALENT_ITEMS[change]
    original_oracle = Oracle(label_by_id, original_items, store=store)
    first = fit_classifier(original_oracle)

    # Without a labeler, any query would raise an error.
    changed_oracle = Oracle(None, changed_items, store=store)
    second = fit_classifier(changed_oracle)

    expected_labels = {index: y[index] for index in first.query_log_["index"]}
    assert changed_oracle.labels() == original_oracle.labels() == expected_labels
    assert get_logged_purposes(second) == get_logged_purposes(first)


def test_ids_added_later_keep_labels_of_edited_items(store):
    labels = populate_store(store, make_table())
    ids = [f"id{index}" for index in range(200)]

    oracle = Oracle(None, make_table(), ids=ids, store=store)
    fit_classifier(oracle)

    assert oracle.labels() == labels
    assert Oracle(None, make_table(seed=1), ids=ids, store=store).labels() == labels
    assert Oracle(None, make_table(), store=store).labels() == labels
    assert Oracle(None, make_table(), store=store).n_bought == 60


def test_ids_converted_to_strings_keep_labels(store):
    labels = populate_store(store, make_table(), ids=range(200))
    string_ids = [str(index) for index in range(200)]

    assert Oracle(None, make_table(), ids=string_ids, store=store).labels() == labels


@pytest.mark.parametrize("new_ids", [None, range(4)])
@pytest.mark.parametrize(
    ("labeler", "expected_labels"),
    [(list, "aba"), (lambda items, ids: ["xyz"[item_id] for item_id in ids], "xyz")],
    ids=["shared label", "separate labels"],
)
def test_changed_duplicates_keep_labels(labeler, expected_labels, new_ids, store):
    Oracle(labeler, ["a", "b", "a", "c"], store=store).query([0, 1, 2])

    # The first iteration may move the labels to new keys, and the second reads the result.
    for _ in range(2):
        oracle = Oracle(None, ["a\n", "b\n", "a\n", "c\n"], ids=new_ids, store=store)
        assert oracle.labels() == dict(enumerate(expected_labels))


def reformat_days(frame):
    return round_trip_csv(frame.assign(day=frame.day.dt.strftime("%d/%m/%Y")))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="size"), "lost the column 'size'"),
        (lambda frame: frame.rename(columns={"text": "body"}), "lost the column 'text'"),
        (lambda frame: frame.round({"size": 2}), "column 'size' have changed"),
        (reformat_days, "column 'day' have changed"),
    ],
    ids=["removed", "renamed", "rounded", "reformatted"],
)
def test_changed_column_is_reported_by_name(change, message, store):
    populate_store(store, make_table())

    with pytest.raises(StoreError, match=message):
        Oracle(None, change(make_table()), store=store)


def test_reordered_row_number_ids_are_rejected(store):
    populate_store(store, make_table(), ids=make_table().index)
    reordered = make_table().sort_values("size").reset_index(drop=True)

    with pytest.raises(StoreError, match="ids have changed"):
        Oracle(None, reordered, ids=reordered.index, store=store)


def test_item_that_matches_conflicting_labels_is_rejected(store):
    Oracle(lambda items: [1, 2], ["a ", "a\n"], store=store).query([0, 1])

    with pytest.raises(StoreError, match="different saved labels"):
        Oracle(None, ["a"], store=store)


def make_binary_rows(seed):
    return make_binary_features(200, seed)[0]


def make_numbered_binary_rows(seed):
    row_numbers = np.arange(200) + 200 * seed
    return np.column_stack([row_numbers, make_binary_rows(seed)])


def make_numbered_texts(seed):
    return make_table(seed)[["text"]].reset_index()


@pytest.mark.parametrize(
    ("old_items", "new_items", "old_ids", "new_ids"),
    [
        (make_table(), make_table(seed=1), None, None),
        (TEXTS, make_table(seed=1).text, None, None),
        (make_table(), X, None, None),
        (make_numbered_texts(seed=0), make_numbered_texts(seed=1), None, None),
        (make_table().reset_index(), pd.DataFrame(X).reset_index(), None, None),
        (np.arange(200) + 2**30, np.arange(200, 400) + 2**30, None, None),
        (make_binary_rows(seed=0), make_binary_rows(seed=1), range(200), range(200, 400)),
        (make_numbered_binary_rows(seed=0), make_numbered_binary_rows(seed=1), None, None),
    ],
)
def test_unrelated_items_get_no_stored_label(old_items, new_items, old_ids, new_ids, store):
    old_oracle = Oracle(lambda items, ids: [0] * len(ids), old_items, ids=old_ids, store=store)
    old_oracle.query(range(200))

    oracle = Oracle(lambda items, ids: [1] * len(ids), new_items, ids=new_ids, store=store)

    assert oracle.labels() == {}
    assert oracle.query([0, 1]).tolist() == [1, 1]


@pytest.mark.parametrize("container", TABLE_CONVERTERS)
def test_console_and_export_support_container(container, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr("builtins.input", lambda prompt: "a")
    items = TABLE_CONVERTERS[container](make_table())
    console = ConsoleLabeler(["a", "b"])
    batches = []

    def labeler(rows):
        batches.append(rows)
        return console(rows)

    oracle = Oracle(labeler, items)

    labels = oracle.query([7, 3])
    oracle.export(tmp_path / "out.csv")

    assert labels.tolist() == ["a", "a"]
    assert type(batches[0]) is type(items)
    printed_lines = [line for line in capsys.readouterr().out.splitlines() if "text" in line]
    assert printed_lines == [f"  | text: {TEXTS[7]}", f"  | text: {TEXTS[3]}"]
    column_name = "item" if container == "records" else "text"
    exported_cells = pd.read_csv(tmp_path / "out.csv")[column_name]
    assert TEXTS[3] in exported_cells[0]
    assert TEXTS[7] in exported_cells[1]


def test_export_has_distinct_column_names_and_round_trips(tmp_path, store):
    frame = pd.DataFrame({"id": [10, 11], "Label": ["=x", "y"]})
    oracle = Oracle(lambda rows: ["+", "-"], frame, store=store)
    oracle.query([0, 1])
    expected_labels = {0: "+", 1: "-"}

    oracle.export(tmp_path / "out.csv")

    exported = pd.read_csv(tmp_path / "out.csv")
    assert list(exported) == ["oracle_id", "id", "Label", "oracle_label"]
    for classes in (None, ["+", "-"]):
        with_known = Oracle(None, frame, classes=classes, known=exported.oracle_label)
        assert with_known.labels() == expected_labels
    assert Oracle(None, exported, store=store).labels() == expected_labels


def label_permuted_items(labeler, order, items, ids):
    """Call ``labeler`` with the original ids of items that were permuted by ``order``."""
    for original_id, answer in labeler(items, order[ids].tolist()):
        yield order.tolist().index(original_id), answer


def query_ignoring_labeler_errors(oracle, positions):
    try:
        oracle.query(positions)
    except (ConnectionError, ValueError) as error:
        expected_phrases = ("429", "matches none", "no readable answer")
        assert any(phrase in str(error) for phrase in expected_phrases)


@pytest.mark.slow
# Shrinking a failure would take minutes.
@settings(phases=[Phase.generate])
@given(
    rates=st.tuples(st.floats(0, 0.4), st.floats(0, 0.3), st.floats(0, 0.4)),
    retries=st.integers(0, 3),
    runs=st.lists(
        st.tuples(
            st.sampled_from(list(TABLE_CHANGES)),
            st.sampled_from(list(TABLE_CONVERTERS)),
            st.integers(1, 30),
        ),
        min_size=1,
        max_size=4,
    ),
    seed=st.integers(0, 99),
)
def test_store_matches_answers_across_changes_and_failures(
    rates, retries, runs, seed, sleep_durations
):
    labeler = UnreliableLabeler(STRING_LABELS, seed, *rates)
    frame = make_table()
    rng = np.random.default_rng(seed)

    with tempfile.TemporaryDirectory() as directory:
        store_path = Path(directory) / "labels.db"
        for change, container, batch_size in runs:
            order = rng.permutation(200)
            frame = TABLE_CHANGES[change](frame)
            oracle = Oracle(
                partial(label_permuted_items, labeler, order),
                TABLE_CONVERTERS[container](frame.iloc[order]),
                classes=set(STRING_LABELS),
                store=store_path,
                retries=retries,
            )
            for positions in rng.integers(200, size=(3, batch_size)):
                query_ignoring_labeler_errors(oracle, positions)

            stored_labels = {
                order[position]: label
                for position, label in oracle.labels().items()
                if label is not None
            }
            assert stored_labels == labeler.valid_answers
            assert labeler.duplicate_query_count == 0

        rejected = LabelStore(store_path, task="", durable=True).load_rejected_responses()

    # Empty answers are not compared, because an omitted item is also stored as one.
    stored_answers = [entry.response for entry in rejected if entry.response]
    assert stored_answers == [answer for answer in labeler.invalid_answers if answer]


@pytest.mark.parametrize(
    "items",
    [
        [[1], [[2, 3], [4]]],
        [{"a": 1}, "x"],
        np.zeros((2, 0)),
        np.array([1, 2], "m8[M]"),
        ["0001-01-01T00:00+05:00", "2020-13-45"],
        [10**400, "\ud800"],
        pa.record_batch({"a": [1, 2]}),
        pd.DataFrame([[1, 2], [3, 4]], columns=["a", "a"]),
    ],
    ids=lambda items: type(items).__name__,
)
def test_edge_case_items_keep_labels(items, store):
    Oracle(lambda rows, ids: ids, items, store=store).query([0, 1])

    assert Oracle(None, items, store=store).labels() == {0: 0, 1: 1}


@pytest.mark.parametrize(
    "convert",
    [pd.DataFrame, pd.DataFrame.convert_dtypes, pl.from_pandas, pa.Table.from_pandas],
    ids=["pandas", "nullable", "polars", "pyarrow"],
)
@pytest.mark.parametrize("as_float32", [False, True])
def test_columnwise_fingerprints_equal_rowwise_fingerprints(convert, as_float32):
    table, _ = make_customer_table(40)
    table = table.assign(
        large=2**60 + np.arange(40),
        small=np.float32(0.1),
        optional=[1, None] * 20,
        category=table["plan"].astype("category"),
        duration=table["joined"] - table["joined"].min(),
    )
    items = convert(table)
    rows = list(iter_rows(items))
    column_map = range(len(table.columns))

    by_column = ItemFingerprinter(items).compute_buckets(range(40), column_map, as_float32)
    by_row = ItemFingerprinter(rows).compute_buckets(range(40), column_map, as_float32)

    assert np.array_equal(by_column, by_row)
