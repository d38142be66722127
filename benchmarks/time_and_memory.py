"""Measure time and memory on numeric pools and streams. Use an idle machine."""

import tempfile
from pathlib import Path

import numpy as np
from scipy import sparse

from skactive import IWALClassifier, IWALSigmaClassifier, MarginActiveClassifier

from . import peers
from .protocol import (
    fit_in_chunks,
    measure_peak_memory,
    measure_pickle_size,
    print_table,
    time_call,
)
from .synthetic import make_numeric_split

BUDGET = 200  # Labels.
ESTIMATOR_CLASSES = (IWALSigmaClassifier, IWALClassifier, MarginActiveClassifier)
POOL_FEATURES = 64
# Row count, peer, and the values of ``hypotheses`` to compare with it.
POOL_CONFIGS = (
    (500, "margin/svc", ["auto"]),
    (4000, "margin/svc", ["auto"]),
    (100_000, "margin/lr", ["auto", "linear"]),
)
STREAM_FEATURES = 20
PEER_STREAM_ROWS = 300_000
# Value of ``hypotheses``, row count, and rows per chunk.
STREAM_CONFIGS = (
    ("linear", 1_000_000, 1000),
    ("linear", 4_000_000, 1000),
    ("auto", 100_000, 1000),
    ("auto", 1_000_000, 1000),
    ("linear", 10_000, 1),
    ("linear", 300_000, 1),
    ("auto", 10_000, 1),
    ("auto", 300_000, 1),
)
MEDIUM_POOL_ROWS = 100_000
LARGE_POOL_ROWS = 1_000_000
SPARSE_POOL_SHAPE = (50_000, 100_000)
PREDICTED_ROWS = 50_000
SCALING_BUDGETS = (1000, 10_000)  # Labels.


def make_classifier(budget=BUDGET, estimator_class=IWALSigmaClassifier, **options):
    """Return a seeded estimator without an audit."""
    return estimator_class(budget, audit=0, random_state=0, **options)


def run_pool_benchmark():
    """Print the time to query labels one at a time, against scikit-activeml."""
    rows = []
    for row_count, peer_name, hypotheses_values in POOL_CONFIGS:
        X, y, X_test, y_test = make_numeric_split(row_count, POOL_FEATURES)
        peer_seconds, peer = time_call(peers.fit_activeml_sequentially, peer_name, X, y, 0, BUDGET)
        peer_error = np.mean(peers.predict_activeml(peer, X_test) != y_test)
        rows.append([row_count, f"scikit-activeml, {peer_name}", peer_seconds, 1.0, peer_error])
        for hypotheses in hypotheses_values:
            for estimator_class in ESTIMATOR_CLASSES:
                clf = make_classifier(BUDGET, estimator_class, hypotheses=hypotheses)
                seconds, _ = time_call(clf.fit, X, y)
                method = f"{estimator_class.__name__}, {hypotheses}"
                error = 1 - clf.score(X_test, y_test)
                rows.append([row_count, method, seconds, peer_seconds / seconds, error])
    header = ["rows", "method", "seconds", "speedup", "test error"]
    print_table(f"{BUDGET} labels, one at a time, from {POOL_FEATURES} features", header, rows)


def measure_peer_throughput(X, y):
    """Return rows per second by peer name, excluding input conversion."""
    river_seconds, _ = time_call(
        peers.fit_river_stream, "sgd", peers.to_river_rows(X), y, seed=0, budget=len(y)
    )
    vw_seconds, _ = time_call(
        peers.fit_vw_stream, peers.to_vw_examples(X, y), budget=None, mellowness=1e-3
    )
    return {"river": len(y) / river_seconds, "Vowpal Wabbit": len(y) / vw_seconds}


def run_stream_benchmark():
    """Print stream throughput, against river and Vowpal Wabbit."""
    max_row_count = max(row_count for _, row_count, _ in STREAM_CONFIGS)
    X, y, X_test, y_test = make_numeric_split(max_row_count, STREAM_FEATURES)
    peer_rates = measure_peer_throughput(X[:PEER_STREAM_ROWS], y[:PEER_STREAM_ROWS])
    best_peer_rate = max(peer_rates.values())
    rows = [
        [name, PEER_STREAM_ROWS, 1, round(rate), rate / best_peer_rate, "", ""]
        for name, rate in peer_rates.items()
    ]
    for hypotheses, row_count, chunk_size in STREAM_CONFIGS:
        clf = IWALSigmaClassifier(hypotheses=hypotheses, random_state=0)
        seconds, _ = time_call(fit_in_chunks, clf, X[:row_count], y[:row_count], chunk_size)
        rate = row_count / seconds
        error = 1 - clf.score(X_test, y_test)
        rows.append(
            [
                f"skactive, {hypotheses}",
                row_count,
                chunk_size,
                round(rate),
                rate / best_peer_rate,
                error,
                measure_pickle_size(clf),
            ]
        )
    header = ["method", "rows", "chunk", "rows/s", "speedup", "test error", "pickle MB"]
    print_table(f"Streams of {STREAM_FEATURES} features", header, rows)


def measure_resources(X, y, suffix=""):
    """Return a table row: shape, fit seconds, peak MB, pickle MB and predicted rows per second."""
    seconds, clf = time_call(make_classifier().fit, X, y)
    # tracemalloc slows the fit, so memory is measured in a second run.
    peak_mb, _ = measure_peak_memory(make_classifier().fit, X, y)
    pickle_mb = measure_pickle_size(clf)
    predict_seconds, _ = time_call(clf.predict, X[:PREDICTED_ROWS])
    name = f"{X.shape[0]:,} x {X.shape[1]:,}{suffix}"
    return [name, seconds, peak_mb, pickle_mb, round(PREDICTED_ROWS / predict_seconds)]


def run_large_pool_benchmark(X, y):
    """Print resource use on dense, memory-mapped and sparse pools."""
    rows = [measure_resources(X[:MEDIUM_POOL_ROWS], y[:MEDIUM_POOL_ROWS]), measure_resources(X, y)]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "X.npy"
        np.save(path, np.tile(X[:, :16].astype(np.float32), (10, 1)))
        rows.append(measure_resources(np.load(path, mmap_mode="r"), np.tile(y, 10), ", memory map"))

    X_sparse = sparse.random_array(
        SPARSE_POOL_SHAPE, density=3e-4, format="csr", random_state=np.random.default_rng(0)
    )
    middle = X_sparse.shape[1] // 2
    y_sparse = X_sparse[:, :middle].sum(axis=1) > X_sparse[:, middle:].sum(axis=1)
    rows.append(measure_resources(X_sparse, y_sparse, ", sparse"))
    header = ["pool", "seconds", "peak MB beyond X", "pickle MB", "predicted rows/s"]
    print_table(f"Large pools, {BUDGET} labels", header, rows)


def run_budget_scaling_benchmark(X, y):
    """Print how the fit time grows with the budget."""
    rows = []
    for hypotheses in ("auto", "linear"):
        durations = []
        for budget in SCALING_BUDGETS:
            # A large C0 keeps the estimator from stopping before the budget is spent.
            clf = make_classifier(budget, hypotheses=hypotheses, C0=1e4)
            seconds, _ = time_call(clf.fit, X, y)
            durations.append(seconds)
        rows.append([hypotheses, *durations, durations[-1] / durations[0]])
    header = ["hypotheses", *(f"{budget:,} labels" for budget in SCALING_BUDGETS), "ratio"]
    print_table(f"Seconds to fit on {len(y):,} rows", header, rows)


def run_benchmark():
    """Run all time and memory benchmarks."""
    run_pool_benchmark()
    run_stream_benchmark()
    X, y, _, _ = make_numeric_split(LARGE_POOL_ROWS, POOL_FEATURES)
    run_large_pool_benchmark(X, y)
    run_budget_scaling_benchmark(X[:MEDIUM_POOL_ROWS], y[:MEDIUM_POOL_ROWS])
