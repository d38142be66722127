"""Synthetic data for the timing benchmarks."""

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification

TEST_ROWS = 10_000
NUMERIC_COLUMNS = [f"number {index}" for index in range(10)]
CATEGORICAL_COLUMNS = [f"category {index}" for index in range(10)]
MISSING_FRACTION = 0.05  # Of the numeric cells.
ALPHABET = list("abcdefghiklmnoprstuw")
VOCABULARY_SIZE = 30_000
SENTENCE_WORDS = 12


def make_numeric_split(row_count, n_features):
    """Return ``X_pool, y_pool, X_test, y_test`` from ``make_classification``."""
    X, y = make_classification(
        row_count + TEST_ROWS,
        n_features,
        n_informative=n_features // 4,
        class_sep=2,
        random_state=0,
    )
    return X[:row_count], y[:row_count], X[row_count:], y[row_count:]


def make_numbers(row_count):
    """Return an array with 32 features, and binary labels."""
    X, y, _, _ = make_numeric_split(row_count, 32)
    return X, y


def make_records(row_count):
    """Return a data frame and binary labels.

    The frame has an id, ten numeric columns with missing values, and ten categorical
    columns with 3 to 1,536 distinct values.
    """
    rng = np.random.default_rng(0)
    shape = (row_count, len(NUMERIC_COLUMNS))
    is_missing = rng.random(shape) < MISSING_FRACTION
    numbers = np.where(is_missing, np.nan, rng.standard_normal(shape).round(3))
    frame = pd.DataFrame(numbers, columns=NUMERIC_COLUMNS)
    for index, column in enumerate(CATEGORICAL_COLUMNS):
        categories = np.array([f"v{code}" for code in range(3 * 2**index)], dtype=object)
        codes = (len(categories) * rng.random(row_count) ** 3).astype(int)
        frame[column] = categories[codes]

    category_effect = np.where(frame["category 0"] == "v0", 1, 0)
    scores = frame["number 0"].fillna(0) + category_effect + rng.logistic(0, 0.2, row_count)
    return frame.assign(id=np.arange(row_count)), (scores > 0.7).to_numpy()


def make_sentences(row_count):
    """Return sentences and binary labels.

    Word frequencies follow Zipf's law. Two words of each sentence depend on its label.
    """
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(ALPHABET, rng.integers(3, 9))) for _ in range(VOCABULARY_SIZE)]
    vocabulary = np.array(words, dtype=object)
    y = rng.integers(2, size=row_count)
    word_indices = (VOCABULARY_SIZE ** rng.random((row_count, SENTENCE_WORDS))).astype(int) - 1
    # The label is the parity of these two word indices.
    topic_ranks = (100 ** rng.random((row_count, 2))).astype(int)
    word_indices[:, 4:6] = 100 + 2 * topic_ranks + y[:, None]
    return [" ".join(sentence) for sentence in vocabulary[word_indices].tolist()], y
