"""Tests that the vectorized, per-column code paths give the same results as the per-row ones."""

import datetime as dt
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st

from skactive import IWALSigmaClassifier
from skactive._data.containers import iter_rows, take_rows
from skactive._data.hashing import RowHasher
from skactive._storage.fingerprints import ItemFingerprinter
from skactive._storage.item_keys import compute_key, compute_keys

# Large enough that a column is factorized by its own library.
ROW_COUNT = 600
TEXT_COLUMN = "100% text"
DISTINCT_ROW_COUNT = 6
DISTINCT_CELLS = {
    TEXT_COLUMN: ["a\0b", "a\0c", None, 'say "é", %s', " 12 ", ""],
    "floats": [0.5, -0.0, np.nan, 1e300, 3.0, 1e-7],
    "integers": [1, -1, -2, 2**60, 2**60 + 1, 0],
    "booleans": [True, False, None, True, True, False],
    "day": [dt.datetime(2020, 1, day) for day in range(1, 6)] + [None],
    "empty": [None] * 6,
}
COLUMNS = {
    name: cells * (ROW_COUNT // DISTINCT_ROW_COUNT) for name, cells in DISTINCT_CELLS.items()
}
VECTOR_COLUMN = {"vector": [[0.5, 1.0], [2.0, 0.1]] * (ROW_COUNT // 2)}
TABLES = {
    "pandas": pd.DataFrame(COLUMNS),
    "objects": pd.DataFrame(COLUMNS, dtype=object),
    "python strings": pd.DataFrame(COLUMNS).astype({TEXT_COLUMN: "string[python]"}),
    "arrow strings": pd.DataFrame(COLUMNS).astype({TEXT_COLUMN: "string[pyarrow]"}),
    "nullable": pd.DataFrame(COLUMNS).drop(columns="floats").convert_dtypes(),
    "categories": pd.DataFrame(COLUMNS).astype({TEXT_COLUMN: "category", "integers": "category"}),
    "numbered": pd.DataFrame(COLUMNS).set_axis([10, 9, 2, 2, "b", "a"], axis=1),
    "polars": pl.DataFrame(COLUMNS).with_columns(pl.col("empty").cast(pl.String)),
    "arrow": pa.concat_tables([pa.table(COLUMNS).slice(0, 5), pa.table(COLUMNS).slice(5)]),
    "formatted dataset": Dataset.from_dict(VECTOR_COLUMN).with_format("numpy"),
    "dicts": [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)],
}
CELLS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=3)
    | st.just(Decimal(1))
)
RECORDS = st.fixed_dictionaries({"b": CELLS, "a": CELLS}, optional={"c": CELLS})


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_table_keys_hashes_and_fingerprints_match_those_of_rows(table):
    positions = np.arange(ROW_COUNT - DISTINCT_ROW_COUNT, ROW_COUNT)
    fingerprinter = ItemFingerprinter(table)
    column_map = range(len(fingerprinter.columns))
    expected_keys = [compute_key(row) for row in iter_rows(table)]
    expected_hashes = RowHasher()(take_rows(table, positions)).tolist()
    expected_item_hashes = [
        fingerprinter.compute_buckets([position], column_map).sum() for position in positions
    ]

    assert compute_keys(table) == expected_keys
    assert RowHasher()(table)[positions].tolist() == expected_hashes
    assert fingerprinter.compute_item_hashes(column_map)[positions].tolist() == expected_item_hashes


@given(st.lists(CELLS) | st.lists(RECORDS))
def test_list_keys_match_item_keys(items):
    assert compute_keys(items) == [compute_key(item) for item in items]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, float, int, bool])
@pytest.mark.parametrize("shape", [(12,), (3, 4), (3, 2, 2), (3, 0)])
def test_array_keys_match_item_keys(dtype, shape):
    values = [0.1, -0.0, 7]
    if np.issubdtype(dtype, np.floating):
        values += [np.nan, -np.nan, np.inf]
    items = np.asfortranarray(np.resize(values, shape).astype(dtype))

    assert compute_keys(items) == [compute_key(item) for item in items]


@pytest.mark.parametrize(
    ("old_value", "new_value"), [("a", "b"), (None, "None"), (-1, -2), (0.5, 0.25)]
)
def test_row_hasher_detects_in_place_edits(old_value, new_value):
    table = pd.DataFrame({"x": [old_value, "c", "d"], "n": [1.0, 2.0, 3.0]})
    hasher = RowHasher()
    old_hashes = hasher(table)

    table.loc[0, "x"] = new_value
    table.loc[1, "n"] = 5.0

    assert (hasher(table) == old_hashes).tolist() == [False, False, True]
    assert hasher(table).tolist() == RowHasher()(table).tolist()


def test_row_hasher_pickle_omits_cached_table():
    def measure_pickle_size(row_count):
        hasher = RowHasher()
        hasher(pd.DataFrame({"x": ["a", "b"] * row_count, "n": [1.0, 2.0] * row_count}))
        return len(pickle.dumps(hasher))

    assert measure_pickle_size(1000) == measure_pickle_size(10)


def test_small_frame_is_scored_and_validated_like_large_frame():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.random(2100), "kind": rng.choice(["p", "q", None], 2100)})
    y = (X["kind"] == "p") | (X["x"] > 0.8)

    clf = IWALSigmaClassifier(40, hypotheses="linear", random_state=0).fit(X, y)

    assert clf.decision_function(X[:3]) == pytest.approx(clf.decision_function(X)[:3])
    with pytest.raises(ValueError, match="'x' contains infinity"):
        clf.predict(X[:3].assign(x=np.inf))
