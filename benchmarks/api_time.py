"""Time each public entry point on each type of input. Use an idle machine."""

import tempfile
from pathlib import Path

import joblib
import numpy as np
from distributed import Client
from sklearn.model_selection import GridSearchCV

from skactive import IWALSigmaClassifier, Oracle, label_pool

from .protocol import BATCH_SIZE, fit_in_chunks, label_until_budget, print_table, time_call
from .synthetic import make_numbers, make_records, make_sentences

ROW_COUNTS = (5000, 500_000)
DATA_GENERATORS = {"numbers": make_numbers, "records": make_records, "sentences": make_sentences}
CHUNK_SIZE = 1000  # Rows per partial_fit call.
MAX_STREAM_ROWS = 100_000
SINGLE_ROW_COUNT = 2000  # Rows passed to partial_fit one at a time.
WEAK_NOISE_RATE = 0.1  # Fraction of a weak labeler's labels that are flipped.
WEAK_LABEL_COST = 0.05  # In units of one trusted label.


def make_classifier(**options):
    """Return a seeded classifier that queries in batches."""
    return IWALSigmaClassifier(batch_size=BATCH_SIZE, random_state=0, **options)


def time_entry_points(X, y, directory):
    """Return seconds by call name. Each Oracle opens a new store within the timed call."""

    def make_oracle(noise_rate=0.0, max_rows=None, **options):
        is_flipped = np.random.default_rng(1).random(len(y)) < noise_rate
        labels = y ^ is_flipped
        store_path = Path(tempfile.mkdtemp(dir=directory)) / "labels.db"
        return Oracle(lambda items, ids: labels[ids], X[:max_rows], store=store_path, **options)

    def fit_with_three_labelers():
        noise_rates = (0, WEAK_NOISE_RATE, 2 * WEAK_NOISE_RATE)
        make_classifier().fit(X, [make_oracle(noise_rate) for noise_rate in noise_rates])

    def fit_with_weak_labeler():
        oracles = [make_oracle(WEAK_NOISE_RATE, cost=WEAK_LABEL_COST), make_oracle(trusted=True)]
        make_classifier(budget=100).fit(X, oracles)

    def run_grid_search():
        GridSearchCV(make_classifier(), {"C0": [1, 8]}, cv=3).fit(X, make_oracle())

    def run_grid_search_on_dask():
        with joblib.parallel_config(backend="dask"):
            run_grid_search()

    def fit_stream(max_rows, chunk_size, use_oracle=False):
        labels = make_oracle(max_rows=max_rows) if use_oracle else y[:max_rows]
        fit_in_chunks(make_classifier(), X, labels, chunk_size)

    # The calls run in this order: "fit" fits clf for "predict", "certify" and "report".
    clf = make_classifier()
    calls = {
        "fit": lambda: clf.fit(X, y),
        "fit with an Oracle": lambda: make_classifier().fit(X, make_oracle()),
        "ask and tell": lambda: label_until_budget(make_classifier(), X, y),
        "three labelers": fit_with_three_labelers,
        "weak and trusted labelers": fit_with_weak_labeler,
        "predict": lambda: clf.predict(X),
        "certify": lambda: clf.certify(X, y),
        "report": clf.report,
        "label_pool": lambda: label_pool(X, make_oracle(), 0.1, random_state=0),
        "grid search": run_grid_search,
        "grid search on Dask": run_grid_search_on_dask,
        "stream": lambda: fit_stream(MAX_STREAM_ROWS, CHUNK_SIZE),
        "stream with an Oracle": lambda: fit_stream(MAX_STREAM_ROWS, CHUNK_SIZE, use_oracle=True),
        "single rows": lambda: fit_stream(SINGLE_ROW_COUNT, 1),
        "single rows with an Oracle": lambda: fit_stream(SINGLE_ROW_COUNT, 1, use_oracle=True),
    }
    return {name: time_call(call)[0] for name, call in calls.items()}


def run_benchmark():
    """Print the seconds per call, with one column per input type and size."""
    header = ["call"]
    rows_by_call = {}
    with (
        tempfile.TemporaryDirectory() as directory,
        Client(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=50,
        ),
    ):
        for data_name, make_data in DATA_GENERATORS.items():
            for row_count in ROW_COUNTS:
                header.append(f"{row_count:,} {data_name}")
                X, y = make_data(row_count)
                for call_name, seconds in time_entry_points(X, y, directory).items():
                    rows_by_call.setdefault(call_name, [call_name]).append(seconds)
    print_table("Seconds per call", header, rows_by_call.values())
