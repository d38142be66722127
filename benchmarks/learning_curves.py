"""Measure test error against the number of labels in pool-based active learning."""

import json
import math

import matplotlib.pyplot as plt
import numpy as np

import skactive

from . import peers
from .protocol import (
    CHECKPOINTS,
    add_mean_row,
    average_over_seeds,
    compute_geometric_mean,
    compute_label_ratio,
    compute_mean_error,
    label_to_checkpoints,
    print_table,
    run_seeds,
    select_best_peer,
    split_pool_and_test,
)

BUDGET = 200  # Labels in the batch and audit benchmark.
MAX_PLOT_COLUMNS = 6


def compute_peer_curve(X, y, peer_name, seed):
    """Return a peer's test error at each checkpoint, repeating the last if the pool runs out."""
    X_pool, y_pool, X_test, y_test = split_pool_and_test(X, y, seed)
    errors = []
    for label_count, clf in peers.run_activeml_pool(peer_name, X_pool, y_pool, seed):
        if label_count in CHECKPOINTS:
            errors.append(np.mean(peers.predict_activeml(clf, X_test) != y_test))
    return np.pad(errors, (0, len(CHECKPOINTS) - len(errors)), "edge")


def load_peer_curves(datasets, cache_path, seed_count):
    """Return mean curves by data set and peer name, computing those not in ``cache_path``."""
    curves = json.loads(cache_path.read_text()) if cache_path.exists() else {}
    for name, (X, y) in datasets.items():
        if name in curves:
            continue
        curves[name] = {
            peer_name: average_over_seeds(compute_peer_curve, seed_count, X, y, peer_name).tolist()
            for peer_name in peers.POOL_PEERS
        }
        cache_path.write_text(json.dumps(curves))
    return curves


def compute_curve(X, y, estimator_name, audit, seed):
    """Return the test error of a skactive estimator at each checkpoint."""
    X_pool, y_pool, X_test, y_test = split_pool_and_test(X, y, seed)
    clf = getattr(skactive, estimator_name)(CHECKPOINTS[-1], audit=audit, random_state=seed)
    steps = label_to_checkpoints(clf, X_pool, y_pool, CHECKPOINTS)
    return [1 - model.score(X_test, y_test) for model in steps]


def plot_curves(curves, peer_curves, output_path):
    """Save one subplot per data set, with the curves of skactive and of every peer."""
    column_count = min(len(curves), MAX_PLOT_COLUMNS)
    row_count = math.ceil(len(curves) / column_count)
    figure = plt.figure(figsize=(2.8 * column_count, 2.3 * row_count), layout="constrained")
    for index, (name, curve) in enumerate(curves.items(), start=1):
        ax = figure.add_subplot(row_count, column_count, index, title=name, xscale="log")
        curves_by_peer = peer_curves[name]
        ax.plot(
            CHECKPOINTS, np.transpose(list(curves_by_peer.values())), color="0.8", linewidth=0.8
        )
        best_curve = curves_by_peer[select_best_peer(curves_by_peer)]
        lines = ax.plot(CHECKPOINTS, best_curve, "C1", CHECKPOINTS, curve, "C0")
    figure.legend(
        lines, ["best peer (others gray)", "skactive"], loc="outside upper center", ncols=2
    )
    figure.supxlabel("labels")
    figure.supylabel("test error")
    figure.savefig(output_path, dpi=75)


def run_benchmark(datasets, peer_curves, seed_count, estimator_name, plot_path):
    """Print label ratios against each peer, and plot the learning curves."""
    curves = {}
    audited_curves = {}
    for name, (X, y) in datasets.items():
        curves[name] = average_over_seeds(compute_curve, seed_count, X, y, estimator_name, audit=0)
        audited_curves[name] = average_over_seeds(
            compute_curve, seed_count, X, y, estimator_name, audit="auto"
        )

    def compute_ratios(name, peer_name):
        peer_curve = peer_curves[name][peer_name]
        return [
            compute_label_ratio(curves[name], peer_curve),
            compute_label_ratio(audited_curves[name], peer_curve),
        ]

    rows = []
    best_peer_ratios = []
    for name in datasets:
        best_peer = select_best_peer(peer_curves[name])
        ratios = compute_ratios(name, best_peer)
        best_peer_ratios.append(ratios)
        error = 100 * compute_mean_error(curves[name])
        peer_error = 100 * compute_mean_error(peer_curves[name][best_peer])
        rows.append([name, best_peer, *ratios, error, peer_error])
    header = [
        "data",
        "best peer",
        "label ratio",
        "with audit",
        "skactive error (%)",
        "peer error (%)",
    ]
    print_table(f"{estimator_name} against the best peer on each data set", header, rows)

    ratios_by_peer = {
        peer_name: [compute_ratios(name, peer_name) for name in datasets]
        for peer_name in peers.POOL_PEERS
    }
    ratios_by_peer["best in hindsight"] = best_peer_ratios
    rows = [
        [peer_name, *map(compute_geometric_mean, np.transpose(ratios))]
        for peer_name, ratios in ratios_by_peer.items()
    ]
    print_table("Geometric means", ["peer", "label ratio", "with audit"], rows)
    plot_curves(curves, peer_curves, plot_path)


def evaluate_fit(X, y, seed, **options):
    """Return the test error and the risk bound after ``BUDGET`` labels."""
    X_pool, y_pool, X_test, y_test = split_pool_and_test(X, y, seed)
    clf = skactive.IWALSigmaClassifier(BUDGET, random_state=seed, **options).fit(X_pool, y_pool)
    return 1 - clf.score(X_test, y_test), clf.excess_risk_bound_


def run_batch_and_audit_benchmark(datasets, seed_count):
    """Print the effect of batching and of the default audit, and the bound's coverage."""
    rows = []
    slacks = []
    for name, (X, y) in datasets.items():
        errors, bounds = np.transpose(run_seeds(evaluate_fit, seed_count, X, y))
        sequential_error, _ = average_over_seeds(
            evaluate_fit, seed_count, X, y, audit=0, batch_size=1
        )
        batch_error, _ = average_over_seeds(evaluate_fit, seed_count, X, y, audit=0, batch_size=50)
        rows.append([name, sequential_error, batch_error, errors.mean(), bounds.mean()])
        slacks.extend(bounds - errors)
    header = ["data", "no audit", "no audit, batches of 50", "defaults", "bound"]
    print_table(f"Test error at {BUDGET} labels", header, add_mean_row(rows))
    covered_count = np.count_nonzero(np.array(slacks) >= 0)
    print(f"\nThe bound covered {covered_count} of {len(slacks)} runs.")
    print(f"Its median slack was {np.median(slacks):.3f}.")
