"""Tests of the parsing of cells and the counting of n-grams."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction import FeatureHasher

from skactive._data.cell_parser import (
    CellType,
    ParseOptions,
    factorize,
    parse_cell,
    parse_cells,
    parse_column,
)
from skactive._preprocessing.ngram_counts import NGRAM_BUCKET_COUNT, count_ngrams


def parse_as_column(cells):
    """Return lists of the types and values of ``cells``, with options inferred from them."""
    cell_types, values = parse_cells(cells, ParseOptions.from_cells(cells))
    return cell_types.tolist(), values.tolist()


@pytest.mark.parametrize(
    ("cells", "expected_values"),
    [
        (
            ["1,234.5", " 12 ", "$1,200", "-$3", "−4", "5%", "1e3", ".5"],
            [1234.5, 12, 1200, -3, -4, 5, 1000, 0.5],
        ),
        (["1,5", "1.234,5", "1,234", "1\u00a0234,5 €"], [1.5, 1234.5, 1.234, 1234.5]),
        (["1,234", "1.5", "007", "'-2"], [1234, 1.5, 7, -2]),
        ([True, "FALSE", np.True_, Decimal("1.5"), dt.timedelta(minutes=1)], [1, 0, 1, 1.5, 60]),
    ],
)
def test_parse_cells_reads_numbers(cells, expected_values):
    cell_types, values = parse_as_column(cells)

    assert cell_types == [CellType.NUMBER] * len(cells)
    assert values == expected_values


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%d",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d",
        "%m/%d/%Y",
        "%d/%m/%Y",
        "%d.%m.%Y",
        "%d-%b-%y",
        "%B %d, %Y",
        "%d %B %Y",
        "%m/%d/%Y %H:%M:%S",
        "%m/%d/%y %I:%M %p",
    ],
)
def test_parse_cells_reads_dates(date_format):
    dates = [dt.datetime(2024, 1, 2), dt.datetime(1999, 12, 31), dt.datetime(2020, 2, 29)]
    strings = [date.strftime(date_format) for date in dates]
    expected_types = [CellType.DATE] * 3
    expected_values = [date.replace(tzinfo=dt.UTC).timestamp() for date in dates]

    _, array_values = parse_column(np.array(dates, dtype="datetime64[ns]"), ParseOptions())

    assert parse_as_column(strings) == (expected_types, expected_values)
    assert parse_as_column(dates) == (expected_types, expected_values)
    assert array_values.tolist() == expected_values


def test_parse_cells_treats_invalid_numbers_and_dates_as_words():
    cells = ["1.2.3", "2024-13-45", "12E999", "2-10", "inf", "555-123-4567"]

    cell_types, _ = parse_as_column(cells)

    assert cell_types == [CellType.WORD] * 6


def test_parse_cells_recognizes_missing_values():
    cell_types, _ = parse_as_column([None, np.nan, pd.NA, pd.NaT, "", " ", "N/A", " ?"])

    assert cell_types == [CellType.MISSING] * 8


def test_parse_cells_normalizes_words_and_phrases():
    cells = ["Café", " cafe\u0301 ", "CAFÉ", "tea", "green  tea", "绿茶"]

    cell_types, values = parse_as_column(cells)

    assert cell_types == [CellType.WORD] * 4 + [CellType.PHRASE] * 2
    assert len(set(values[:3])) == 1
    assert len(set(values)) == 4


@given(st.floats(-1e12, 1e12))
def test_parse_cell_round_trips_formatted_numbers(number):
    rounded = float(f"{number:.2f}")

    assert parse_cell(repr(number), ParseOptions()) == (CellType.NUMBER, number)
    assert parse_cell(f"{number:,.2f}", ParseOptions()) == (CellType.NUMBER, rounded)


@given(st.text() | st.text("0123456789-/.,: TZ+eEjan٣"))
def test_parse_cell_and_count_ngrams_accept_any_text(text):
    cell_type, value = parse_cell(text, ParseOptions.from_cells([text]))
    counts = count_ngrams([factorize([text])])

    assert np.isnan(value) == (cell_type == CellType.MISSING)
    assert counts.shape == (1, 3 * NGRAM_BUCKET_COUNT)


def list_bigrams(words):
    previous_words = ["", *words]
    return [f"{previous_words[index]} {word}" for index, word in enumerate(words)]


def list_character_ngrams(words):
    ngrams = []
    for word in words:
        ngrams += [f" {word} "[start : start + 4] for start in range(len(word) - 1)]
    return ngrams


WORD_LISTS = st.lists(st.text("abc", min_size=1, max_size=6), max_size=5)


@given(st.lists(WORD_LISTS, min_size=1, max_size=4))
def test_count_ngrams_matches_reference_counts(documents):
    bigrams = [list_bigrams(words) for words in documents]
    character_ngrams = [list_character_ngrams(words) for words in documents]
    first_column_blocks = [documents, bigrams, character_ngrams]
    second_column_blocks = [block[::-1] for block in first_column_blocks]
    hasher = FeatureHasher(NGRAM_BUCKET_COUNT, input_type="string", alternate_sign=False)
    cells = [" ".join(words).upper() for words in documents]

    counts = count_ngrams([factorize(cells), factorize(cells[::-1])])

    for block_index, ngrams in enumerate(first_column_blocks + second_column_blocks):
        start = block_index * NGRAM_BUCKET_COUNT
        # The conversion from COO sums the duplicate entries.
        block_counts = counts[:, start : start + NGRAM_BUCKET_COUNT].tocoo().tocsr()
        assert (block_counts != hasher.transform(ngrams)).nnz == 0
