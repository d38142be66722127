"""Data generators, test doubles and assertions that several test modules share."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binom


def make_gaussian_classes(row_count=300, class_count=2, seed=0, std=1.0, column_count=4):
    """Return X and y of Gaussian classes whose centers do not depend on ``seed``."""
    rng = np.random.default_rng(seed)
    y = rng.integers(class_count, size=row_count)
    centers = 3 * np.eye(class_count, column_count)
    X = centers[y] + std * rng.standard_normal((row_count, column_count))
    return X, y


def make_binary_features(row_count=1000, seed=0, noise=0.25):
    """Return four binary columns and noisy labels, so that duplicates differ in their labels."""
    rng = np.random.default_rng(seed)
    X = rng.integers(2, size=(row_count, 4)).astype(float)
    is_flipped = rng.random(row_count) < noise
    return X, (X[:, 0] > 0) ^ is_flipped


def make_texts(row_count=300, seed=0):
    """Return distinct short texts and their labels, "spam" or "ham"."""
    rng = np.random.default_rng(seed)
    class_words = {
        "spam": ["win", "cash", "prize", "free", "offer"],
        "ham": ["lunch", "mum", "meeting", "later", "home"],
    }
    common_words = ["the", "you", "now", "for", "call", "today"]
    labels = rng.choice(list(class_words), row_count).tolist()

    texts = []
    for index, label in enumerate(labels):
        words = [*rng.choice(class_words[label], 2), *rng.choice(common_words, 3), f"n{index}"]
        texts.append(" ".join(words))
    return texts, labels


def make_customer_table(row_count=600, seed=0):
    """Return a data frame of mixed column types, and labels that depend on plan and amount."""
    rng = np.random.default_rng(seed)
    plan = rng.choice(["Basic", "Plus", "Pro"], row_count)
    amount = rng.lognormal(7, 1, row_count).round(2)
    notes, _ = make_texts(row_count, seed + 1)
    first_day = np.datetime64("2020-01-01")
    table = {
        "customer_id": rng.permutation(row_count) + 10_000 * seed,
        "code": [f"C-{number:x}" for number in rng.integers(2**40, size=row_count)],
        "plan": plan,
        "amount": amount,
        "age": np.where(rng.random(row_count) < 0.2, np.nan, rng.integers(18, 80, row_count)),
        "active": rng.random(row_count) < 0.5,
        "joined": first_day + rng.integers(1400, size=row_count).astype("timedelta64[D]"),
        "note": [note if rng.random() < 0.8 else None for note in notes],
        "country": "NZ",
    }
    y = np.where((plan == "Pro") | (amount > 2000), "keep", "lose")
    return pd.DataFrame(table), y


def get_logged_indices(classifier, purpose=None):
    """Return the indices in the query log, optionally only those with one ``purpose``."""
    return [record.index for record in classifier.query_log_ if purpose in (None, record.purpose)]


def fit_in_chunks(classifier, X, y, chunk_size):
    """Pass X and y to ``partial_fit`` in consecutive chunks, and return the classifier."""
    for start in range(0, len(X), chunk_size):
        chunk = slice(start, start + chunk_size)
        classifier.partial_fit(X[chunk], y[chunk])
    return classifier


def compute_error_rate(classifier, X, y):
    """Return the fraction of rows that the classifier predicts incorrectly."""
    return float(np.mean(classifier.predict(X) != y))


def assert_covers(slacks, delta=0.05):
    """Assert that bounds hold with probability ``1 - delta``, given each bound minus its target.

    For valid bounds, the assertion fails with a probability of at most 0.01.
    """
    violation_count = np.sum(np.array(slacks) < 0)
    assert violation_count <= binom.ppf(0.99, len(slacks), delta)


def load_dump(name, path="labels.db"):
    """Create the store ``path`` from an SQL dump in this directory, and return ``path``."""
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript((Path(__file__).parent / name).read_text(encoding="utf-8"))
    return path


def fail_if_queried(rows):
    """Fail the test. Use it as the labeler of a call that must not query."""
    raise AssertionError("the labeler was queried")


class RecordingLabeler:
    """A labeler that records the queried ids, and can fail once after ``fail_after`` of them."""

    def __init__(self, y, fail_after=None, exception_type=ConnectionError):
        self.y = y
        self.fail_after = fail_after
        self.exception_type = exception_type
        self.queried_ids = []

    def __call__(self, items, ids):
        if self.fail_after is not None and len(self.queried_ids) >= self.fail_after:
            self.fail_after = None
            raise self.exception_type("the service is down")
        self.queried_ids += ids
        return [self.y[item_id] for item_id in ids]

    def count_duplicate_queries(self):
        """Return the number of queries for an id that had been queried before."""
        return len(self.queried_ids) - len(set(self.queried_ids))
