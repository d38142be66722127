"""Count the labels that ``label_pool`` needs to guarantee an error rate or a recall."""

import json

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from skactive import label_pool

from . import label_pool_peers, peers
from .protocol import (
    N_JOBS,
    average_over_seeds,
    compute_geometric_mean,
    print_table,
    run_datasets_and_seeds,
    scale_features,
)

MAX_ERRORS = (0.02, 0.05)  # Error rates to guarantee.
RECALL = 0.95  # Recall to guarantee in screening.
POOL_ROWS = 5000
FIXED_TRAINING_SIZE = 400  # Training labels of the peer that is not tuned per data set.
FIXED_SAMPLE_SIZE = 500  # Rows sampled by that peer.


def evaluate_label_pool(X, y, max_error, seed, **options):
    """Return the number of queries, and the error rate divided by ``max_error``."""
    result = label_pool(X, y, max_error, random_state=seed, **options)
    return result.n_queries, np.mean(result.labels != y) / max_error


def count_peer_labels(X, y):
    """Return label counts indexed by model, error rate, training size and sample size."""
    X = scale_features(X)
    return [
        label_pool_peers.count_margin_pac_labels(X, y, model_name, MAX_ERRORS, seed=0).tolist()
        for model_name in peers.MARGIN_MODELS
    ]


def load_peer_label_counts(pools, cache_path):
    """Return ``count_peer_labels`` by data set name, computing those not in ``cache_path``."""
    label_counts = json.loads(cache_path.read_text()) if cache_path.exists() else {}
    missing_names = [name for name in pools if name not in label_counts]
    results = Parallel(N_JOBS)(delayed(count_peer_labels)(*pools[name]) for name in missing_names)
    label_counts.update(zip(missing_names, results, strict=True))
    cache_path.write_text(json.dumps(label_counts))
    return label_counts


def run_benchmark(datasets, cache_path, seed_count):
    """Compare ``label_pool`` with margin sampling followed by PAC labeling."""
    pools = {name: (X[:POOL_ROWS], y[:POOL_ROWS]) for name, (X, y) in datasets.items()}
    peer_label_counts = load_peer_label_counts(pools, cache_path)
    training_index = label_pool_peers.TRAINING_SIZES.index(FIXED_TRAINING_SIZE)
    sample_index = label_pool_peers.SAMPLE_SIZES.index(FIXED_SAMPLE_SIZE)
    header = [
        "data",
        "labels",
        "error / target",
        "fixed peer",
        "tuned peer",
        "fixed ratio",
        "tuned ratio",
    ]

    for error_index, max_error in enumerate(MAX_ERRORS):
        results = run_datasets_and_seeds(
            evaluate_label_pool, pools, seed_count, max_error=max_error
        )
        rows = []
        for name, (label_count, relative_error) in zip(pools, results.mean(axis=1), strict=True):
            peer_counts = np.array(peer_label_counts[name])[:, error_index]
            fixed_count = peer_counts[:, training_index, sample_index].min()
            tuned_count = peer_counts.min()
            ratios = [fixed_count / label_count, tuned_count / label_count]
            rows.append(
                [
                    name,
                    round(label_count),
                    relative_error,
                    round(fixed_count),
                    round(tuned_count),
                    *ratios,
                ]
            )
        mean_ratios = [compute_geometric_mean(row[column] for row in rows) for column in (-2, -1)]
        rows.append(["geometric mean", "", "", "", "", *mean_ratios])

        exceeds_target = results[:, :, 1] > 1
        summary = f"exceeded in {np.count_nonzero(exceeds_target)} of {exceeds_target.size} runs"
        print_table(f"label_pool at error {max_error}: {summary}", header, rows)


def measure_draft_savings(frame, max_error, seed):
    """Return the percentage of labels saved by skactive, BARGAIN and PAC labeling."""
    y = frame["label"].to_numpy()
    draft = frame["llm_label"].to_numpy()
    confidence = frame["llm_confidence"].to_numpy()
    label_count, _ = evaluate_label_pool(
        frame["text"], y, max_error, seed, draft=draft, draft_confidence=confidence
    )
    pac_mask = label_pool_peers.run_pac_labeling(
        draft != y, -confidence, max_error, FIXED_SAMPLE_SIZE, np.random.default_rng(seed)
    )
    bargain_mask = label_pool_peers.run_bargain(y, draft, confidence, max_error, seed)
    label_counts = np.array([label_count, bargain_mask.sum(), pac_mask.sum()])
    return 100 - 100 * label_counts / len(y)


def run_draft_benchmark(paths, seed_count):
    """Compare the labels saved when a language model supplies draft labels."""
    rows = []
    for path in paths:
        frame = pd.read_csv(path, keep_default_na=False)
        for max_error in MAX_ERRORS:
            savings = average_over_seeds(measure_draft_savings, seed_count, frame, max_error)
            rows.append([path.name, max_error, *savings])
    header = ["data", "error", "skactive", "BARGAIN", "PAC labeling"]
    print_table("Labels saved (%) with draft labels", header, rows)


def measure_screening_savings(texts, y, seed):
    """Return the labels saved and the recall in percent, for skactive and then ASReview."""
    result = label_pool(texts, y, recall=RECALL, positive=1, random_state=seed)
    asreview_mask = label_pool_peers.run_asreview(texts, y, RECALL, seed)
    percentages = []
    for is_screened in (result.source == "oracle", asreview_mask):
        percentages.append(100 * (1 - is_screened.mean()))
        percentages.append(100 * is_screened[y == 1].mean())
    return percentages


def run_screening_benchmark(paths, seed_count):
    """Compare the labels saved at a guaranteed recall of the rarest class."""
    rows = []
    for path in paths:
        frame = pd.read_csv(path, keep_default_na=False)
        positive_class = frame["label"].value_counts().index[-1]
        y = (frame["label"] == positive_class).to_numpy(int)
        savings = average_over_seeds(
            measure_screening_savings, seed_count, frame["text"].tolist(), y
        )
        rows.append([path.name, int(y.sum()), *savings])
    header = ["data", "positives", "skactive", "skactive recall", "ASReview", "ASReview recall"]
    print_table(f"Labels saved (%) at {RECALL:.0%} recall", header, rows)
