"""Time skactive on Parquet files larger than the Dask workers' memory. Use an idle machine."""

import logging
import os
import re
import signal
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

from skactive import IWALSigmaClassifier, Oracle, label_pool

from .protocol import BATCH_SIZE, BYTES_PER_MB, print_table, time_call

ROWS_PER_FILE = 100_000
N_FEATURES = 20
WORKER_MEMORY = "1GB"
MAX_ERROR = 0.02  # Error rate that label_pool guarantees.
KILL_AFTER_QUERIES = 250  # fit queries 200 rows, so the worker is killed during label_pool.
# Row count, worker count, and whether to kill one worker.
RUN_CONFIGS = [
    (1_000_000, 2, False),
    (4_000_000, 1, False),
    (4_000_000, 2, False),
    (4_000_000, 2, True),
    (16_000_000, 2, False),
]


def compute_labels(rows):
    """Return the true labels of a data frame."""
    return np.where(rows["x0"] + rows["x1"] > 1, "yes", "no")


def write_parquet_files(directory, file_count):
    """Write uncompressed files of Gaussian rows and return their paths."""
    rng = np.random.default_rng(0)
    columns = [f"x{index}" for index in range(N_FEATURES)]
    paths = [str(Path(directory) / f"{index:04}.parquet") for index in range(file_count)]
    for path in paths:
        frame = pd.DataFrame(rng.standard_normal((ROWS_PER_FILE, N_FEATURES)), columns=columns)
        frame.to_parquet(path, compression=None, use_dictionary=False)
    return paths


def count_label_errors(partition):
    """Return the number of wrong labels in ``partition``, as a one-element Series."""
    return pd.Series([np.count_nonzero(partition["label"] != compute_labels(partition))])


def read_peak_memory():
    """Return this process's peak resident memory in MiB. Requires Linux."""
    # getrusage would return the parent's peak if that is higher.
    status = Path("/proc/self/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) // 1024


def measure_run(paths, worker_count, kill_worker):
    """Return four durations, the query count, the error rate and the client's peak memory."""
    with Client(
        n_workers=worker_count,
        threads_per_worker=1,
        memory_limit=WORKER_MEMORY,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.CRITICAL,
    ) as client:
        pool = dd.read_parquet(paths)
        worker_pids = list(client.run(os.getpid).values())
        pids_to_kill = worker_pids[:1] if kill_worker else []
        queried_values = []

        def label_rows(rows):
            queried_values.extend(rows["x0"])
            if pids_to_kill and len(queried_values) > KILL_AFTER_QUERIES:
                os.kill(pids_to_kill.pop(), signal.SIGKILL)
            return compute_labels(rows)

        oracle = Oracle(label_rows, pool)
        clf = IWALSigmaClassifier(batch_size=BATCH_SIZE, random_state=0)
        fit_seconds, _ = time_call(clf.fit, pool, oracle)
        clf.set_params(budget=220)
        ask_seconds, _ = time_call(clf.ask, pool, BATCH_SIZE)

        linear_clf = IWALSigmaClassifier(hypotheses="linear", random_state=0)
        label_pool_seconds, result = time_call(
            label_pool, pool, oracle, MAX_ERROR, estimator=linear_clf
        )
        labeled_pool = pool.assign(label=result.labels)
        error_counts = labeled_pool.map_partitions(count_label_errors, meta=(None, int))
        compute_seconds, error_count = time_call(error_counts.sum().compute)

        assert len(set(queried_values)) == len(queried_values), "A row was queried twice."
        assert result.certified, "label_pool did not certify its labels."
        assert not pids_to_kill, "The run ended before the worker was killed."
    durations = [fit_seconds, ask_seconds, label_pool_seconds, compute_seconds]
    error_rate = error_count / (ROWS_PER_FILE * len(paths))
    return [*durations, result.n_queries, error_rate, read_peak_memory()]


def run_benchmark():
    """Print the results of each of ``RUN_CONFIGS``."""
    max_row_count = max(row_count for row_count, _, _ in RUN_CONFIGS)
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        all_paths = write_parquet_files(directory, max_row_count // ROWS_PER_FILE)
        for row_count, worker_count, kill_worker in RUN_CONFIGS:
            paths = all_paths[: row_count // ROWS_PER_FILE]
            # A new process isolates the peak memory of this run.
            with ProcessPoolExecutor(1, get_context("spawn")) as executor:
                results = executor.submit(measure_run, paths, worker_count, kill_worker).result()
            size_mb = sum(map(os.path.getsize, paths)) // BYTES_PER_MB
            workers = f"{worker_count}, one killed" if kill_worker else worker_count
            rows.append([row_count / 10**6, size_mb, workers, *results])
    header = [
        "million rows",
        "MB",
        "workers",
        "fit",
        "ask",
        "label_pool",
        "compute labels",
        "queries",
        "error",
        "client MB",
    ]
    print_table(f"Seconds on a local cluster with {WORKER_MEMORY} per worker", header, rows)
