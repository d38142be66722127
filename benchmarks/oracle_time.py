"""Time opening and querying an Oracle with a store on disk. Use an idle machine."""

import tempfile
from pathlib import Path

import numpy as np

from skactive import Oracle

from .protocol import print_table, time_call

TEXT_COUNT = 1_000_000
WORDS_PER_TEXT = 8
VOCABULARY_SIZE = 5000
QUERY_RANGES = (range(20_000), range(20_000, 100_000))  # Text indices of successive queries.


def label_by_length(texts):
    """Label each text by its length, at negligible cost."""
    return ["long" if len(text) > 70 else "short" for text in texts]


def run_benchmark():
    """Print the seconds to open an Oracle, query it and reopen it."""
    rng = np.random.default_rng(0)
    word_indices = rng.integers(VOCABULARY_SIZE, size=(TEXT_COUNT, WORDS_PER_TEXT))
    texts = [" ".join(f"word{index}" for index in row) for row in word_indices.tolist()]
    label_count = sum(len(indices) for indices in QUERY_RANGES)

    with tempfile.TemporaryDirectory() as directory:
        store_path = Path(directory) / "labels.db"
        seconds, oracle = time_call(Oracle, label_by_length, texts, store=store_path)
        rows = [["open with a new store", seconds]]
        for indices in QUERY_RANGES:
            seconds, _ = time_call(oracle.query, indices)
            rows.append([f"query {len(indices):,} rows", seconds])

        items_by_step = {
            f"reopen with {label_count:,} stored labels": texts,
            "reopen with a newline added to every text": [f"{text}\n" for text in texts],
        }
        for step, items in items_by_step.items():
            seconds, oracle = time_call(Oracle, label_by_length, items, store=store_path)
            rows.append([step, seconds])
            assert len(oracle.labels()) == label_count
    print_table(f"An Oracle over {TEXT_COUNT:,} texts", ["step", "seconds"], rows)
