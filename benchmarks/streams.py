"""Measure test error after one pass over a stream with a fixed label budget."""

import warnings

import numpy as np

from skactive import IWALSigmaClassifier

from . import peers
from .protocol import (
    average_over_seeds,
    clip_ratio,
    compute_geometric_mean,
    count_labels_to_reach,
    fit_in_chunks,
    print_table,
    select_best_peer,
    split_pool_and_test,
)

BUDGET = 200  # Labels.
CHUNK_SIZE = 100  # Rows per partial_fit call.
ACTIVEML_CONFIGS = [
    ("VariableUncertainty", "lr"),
    ("VariableUncertainty", "svc"),
    ("Split", "lr"),
    ("Split", "svc"),
]
RIVER_MODELS = ("sgd", "adagrad", "knn")
VW_MELLOWNESS_VALUES = (8, 1, 0.1, 0.01)


def compute_errors(X, y, seed):
    """Return test errors (%): skactive, then each scikit-activeml, river and VW configuration."""
    X_stream, y_stream, X_test, y_test = split_pool_and_test(X, y, seed)
    clf = IWALSigmaClassifier(BUDGET, audit=0, random_state=seed)
    # partial_fit warns once the budget is exhausted.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        fit_in_chunks(clf, X_stream, y_stream, CHUNK_SIZE)
    predictions = [clf.predict(X_test)]

    for strategy_name, model_name in ACTIVEML_CONFIGS:
        model = peers.fit_activeml_stream(
            strategy_name, model_name, X_stream, y_stream, seed, BUDGET
        )
        predictions.append(peers.predict_activeml(model, X_test))
    for model_name in RIVER_MODELS:
        rows = peers.to_river_rows(X_stream)
        model = peers.fit_river_stream(model_name, rows, y_stream, seed, BUDGET)
        predictions.append([model.predict_one(row) for row in peers.to_river_rows(X_test)])
    # Vowpal Wabbit's active learning supports only two classes.
    if y_stream.max() == 1:
        examples = peers.to_vw_examples(X_stream, y_stream)
        test_examples = peers.to_vw_examples(X_test)
        for mellowness in VW_MELLOWNESS_VALUES:
            model = peers.fit_vw_stream(examples, BUDGET, mellowness)
            predictions.append([model.predict(example) > 0 for example in test_examples])
    return [100 * np.mean(y_pred != y_test) for y_pred in predictions]


def run_benchmark(datasets, peer_curves, seed_count):
    """Print each library's lowest error, and the label ratio against the best pool peer."""
    boundaries = np.cumsum([len(ACTIVEML_CONFIGS), len(RIVER_MODELS)])
    rows = []
    for name, (X, y) in datasets.items():
        error, *peer_errors = average_over_seeds(compute_errors, seed_count, X, y)
        best_curve = peer_curves[name][select_best_peer(peer_curves[name])]
        ratio = clip_ratio(count_labels_to_reach(error / 100, best_curve) / BUDGET)
        library_errors = [min(errors, default="") for errors in np.split(peer_errors, boundaries)]
        rows.append([name, ratio, error, *library_errors])
    mean_ratio = compute_geometric_mean(row[1] for row in rows)
    rows.append(["geometric mean", mean_ratio, "", "", "", ""])
    header = ["data", "label ratio", "skactive", "scikit-activeml", "river", "Vowpal Wabbit"]
    print_table("Test error (%) on streams", header, rows)
