"""Splits, metrics and output shared by the benchmarks."""

import pickle
import time
import tracemalloc

import numpy as np
from joblib import Parallel, delayed
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

# Label counts at which a learning curve is evaluated, about evenly spaced on a log scale.
CHECKPOINTS = np.array([10, 20, 30, 40, 50, 70, 100, 140, 200, 280, 400])
REFERENCE_BUDGETS = (50, 100, 200)  # Label counts at which two curves are compared.
ERROR_TOLERANCE = 0.002  # Added to the peer's error rate to give the target error rate.
MAX_LABEL_RATIO = 4  # Clips each ratio both ways, so a flat curve cannot dominate the mean.
BATCH_SIZE = 10  # Labels per query.
TEST_FRACTION = 0.3
POOL_FRACTION = 0.7
MIN_UNSCALED_FEATURES = 300  # Data this wide, such as pixels or embeddings, is not standardized.
N_JOBS = 2  # The published figures were measured on two cores.
BYTES_PER_MB = 10**6


def run_seeds(function, seed_count, *args, **kwargs):
    """Return ``function(*args, seed=seed, **kwargs)`` for each seed, computed in parallel."""
    return Parallel(N_JOBS)(
        delayed(function)(*args, seed=seed, **kwargs) for seed in range(seed_count)
    )


def average_over_seeds(function, seed_count, *args, **kwargs):
    """Return the elementwise mean of ``run_seeds``."""
    return np.mean(run_seeds(function, seed_count, *args, **kwargs), axis=0)


def run_datasets_and_seeds(function, datasets, seed_count, **kwargs):
    """Return ``function(X, y, seed=seed)`` as an array (n_datasets, seed_count, n_values)."""
    results = Parallel(N_JOBS)(
        delayed(function)(X, y, seed=seed, **kwargs)
        for X, y in datasets.values()
        for seed in range(seed_count)
    )
    return np.reshape(results, (len(datasets), seed_count, -1))


def scale_features(X, fit_rows=slice(None)):
    """Standardize a table using ``X[fit_rows]``, or scale 8-bit pixels to [0, 1]."""
    if X.shape[1] < MIN_UNSCALED_FEATURES:
        return StandardScaler().fit(X[fit_rows]).transform(X)
    has_pixel_values = X.max() > 10
    return X / 255 if has_pixel_values else X


def split_pool_and_test(X, y, seed, max_pool_rows=4000, max_test_rows=2000):
    """Return ``X_pool, y_pool, X_test, y_test`` from a stratified split, with scaled features."""
    pool_indices, test_indices = train_test_split(
        np.arange(len(y)), test_size=TEST_FRACTION, stratify=y, random_state=seed
    )
    pool_indices = pool_indices[:max_pool_rows]
    test_indices = test_indices[:max_test_rows]
    X = scale_features(X, pool_indices)
    return X[pool_indices], y[pool_indices], X[test_indices], y[test_indices]


def select_feasible_budgets(budgets, row_count):
    """Return the budgets that are smaller than the pool split from ``row_count`` rows."""
    return [budget for budget in budgets if budget < POOL_FRACTION * row_count]


def label_until_budget(clf, X, y, batch_size=BATCH_SIZE):
    """Run ``ask`` and ``tell`` on ``clf`` until it requests no more rows."""
    while True:
        indices = clf.ask(X, batch_size)
        if len(indices) == 0:
            return
        clf.tell(X, indices, y[indices])


def label_to_checkpoints(clf, X, y, checkpoints):
    """Label ``X`` in batches, and yield ``clf`` at each label count in ``checkpoints``."""
    for label_count in range(BATCH_SIZE, checkpoints[-1] + 1, BATCH_SIZE):
        indices = clf.ask(X, BATCH_SIZE)
        clf.tell(X, indices, y[indices])
        if label_count in checkpoints:
            yield clf


def fit_in_chunks(clf, X, y, chunk_size):
    """Call ``clf.partial_fit`` on consecutive chunks of the first ``len(y)`` rows."""
    for start in range(0, len(y), chunk_size):
        chunk = slice(start, start + chunk_size)
        clf.partial_fit(X[chunk], y[chunk])
    return clf


def compute_error_percent(model, X, y):
    """Return the error rate of ``model`` in percent."""
    return 100 - 100 * model.score(X, y)


def count_labels_to_reach(target_error, curve):
    """Return the label count at which ``curve`` first reaches ``target_error``.

    The count is interpolated between checkpoints on a log scale. It is twice the last
    checkpoint if the curve never reaches the target.
    """
    reached_indices = np.flatnonzero(np.asarray(curve) <= target_error)
    if len(reached_indices) == 0:
        return 2 * CHECKPOINTS[-1]
    index = reached_indices[0]
    if index == 0:
        return CHECKPOINTS[0]
    errors = [curve[index], min(curve[:index])]
    log_label_counts = np.log(CHECKPOINTS[[index, index - 1]])
    return np.exp(np.interp(target_error, errors, log_label_counts))


def compute_label_ratio(curve, peer_curve):
    """Return the peer's labels divided by skactive's, to reach the peer's own error rates."""
    ratios = []
    for budget in REFERENCE_BUDGETS:
        target_error = min(np.asarray(peer_curve)[budget >= CHECKPOINTS]) + ERROR_TOLERANCE
        peer_label_count = count_labels_to_reach(target_error, peer_curve)
        ratios.append(peer_label_count / count_labels_to_reach(target_error, curve))
    return clip_ratio(compute_geometric_mean(ratios))


def clip_ratio(ratio):
    """Clip ``ratio`` to ``[1 / MAX_LABEL_RATIO, MAX_LABEL_RATIO]``."""
    return float(np.clip(ratio, 1 / MAX_LABEL_RATIO, MAX_LABEL_RATIO))


def compute_mean_error(curve):
    """Return the mean of ``curve`` over the range of ``REFERENCE_BUDGETS``."""
    in_range = (REFERENCE_BUDGETS[0] <= CHECKPOINTS) & (REFERENCE_BUDGETS[-1] >= CHECKPOINTS)
    return np.asarray(curve)[in_range].mean()


def select_best_peer(curves):
    """Return the name of the curve with the lowest mean error."""
    return min(curves, key=lambda name: compute_mean_error(curves[name]))


def compute_geometric_mean(values):
    """Return the geometric mean of an iterable."""
    return float(np.exp(np.log(list(values)).mean()))


def time_call(function, *args, **kwargs):
    """Call ``function`` and return the elapsed seconds and its result."""
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start, result


def measure_peak_memory(function, *args):
    """Call ``function`` and return its peak allocation in MB and its result."""
    tracemalloc.start()
    try:
        result = function(*args)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return peak_bytes / BYTES_PER_MB, result


def measure_pickle_size(model):
    """Return the size of the pickled ``model`` in MB."""
    return len(pickle.dumps(model)) / BYTES_PER_MB


def add_mean_row(rows):
    """Return ``rows`` followed by the mean of each column except the first."""
    means = np.mean([row[1:] for row in rows], axis=0)
    return [*rows, ["mean", *means]]


def print_table(title, header, rows):
    """Print a Markdown table, with three significant digits for floats."""
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        cells = [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row]
        print("|", " | ".join(cells), "|", flush=True)
