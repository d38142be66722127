"""Compare skactive with other libraries and print the results as Markdown tables."""

import argparse
from functools import cache, partial
from pathlib import Path

from . import (
    api_time,
    calibration,
    class_imbalance,
    dask_cluster,
    error_estimate,
    input_types,
    label_pool,
    large_budgets,
    learning_curves,
    linear_model,
    oracle_time,
    preprocessing_time,
    published_algorithms,
    rare_class_search,
    scalability,
    stopping,
    streams,
    tfidf,
    time_and_memory,
    weak_labeler,
)
from .datasets import load_datasets


@cache
def load_all_datasets(sources):
    """Return ``(X, y)`` by name for a tuple of data set groups and directories."""
    datasets = {}
    for source in sources:
        datasets.update(load_datasets(source))
    return datasets


def load_data(args):
    """Return the data sets named on the command line."""
    return load_all_datasets(tuple(args.data))


def load_peer_curves(args):
    """Return the peers' learning curves for the data sets named on the command line."""
    return learning_curves.load_peer_curves(load_data(args), args.cache, args.seeds)


def run_on_datasets(benchmark, args):
    """Run a benchmark that takes only the data sets and the number of seeds."""
    benchmark(load_data(args), args.seeds)


# Each value takes the parsed arguments, so that a part loads only the data it needs.
PARTS = {
    "learning_curves": lambda args: learning_curves.run_benchmark(
        load_data(args), load_peer_curves(args), args.seeds, args.estimator, "learning_curves.png"
    ),
    "batch_and_audit": partial(run_on_datasets, learning_curves.run_batch_and_audit_benchmark),
    "large_budgets": partial(run_on_datasets, large_budgets.run_benchmark),
    "class_imbalance": partial(run_on_datasets, class_imbalance.run_benchmark),
    "tfidf": lambda args: tfidf.run_benchmark(args.texts, args.seeds),
    "dataframe_input": lambda args: input_types.run_dataframe_benchmark(
        args.data, args.tables, args.seeds
    ),
    "text_input": lambda args: input_types.run_text_benchmark(
        args.texts, args.seeds, args.embeddings
    ),
    "calibration": partial(run_on_datasets, calibration.run_benchmark),
    "stopping": partial(run_on_datasets, stopping.run_benchmark),
    "streams": lambda args: streams.run_benchmark(
        load_data(args), load_peer_curves(args), args.seeds
    ),
    "label_pool": lambda args: label_pool.run_benchmark(
        load_data(args), args.cache.with_suffix(".label_pool.json"), args.seeds
    ),
    "draft_labels": lambda args: label_pool.run_draft_benchmark(args.drafts, args.seeds),
    "screening": lambda args: label_pool.run_screening_benchmark(args.screening, args.seeds),
    "error_estimate": partial(run_on_datasets, error_estimate.run_benchmark),
    "weak_labeler": partial(run_on_datasets, weak_labeler.run_benchmark),
    "rare_class_search": lambda args: rare_class_search.run_benchmark(args.seeds),
    "linear_model": lambda args: linear_model.run_benchmark(args.seeds),
    "scalability": lambda args: scalability.run_benchmark(),
    "dask_cluster": lambda args: dask_cluster.run_benchmark(),
    "published_algorithms": lambda args: published_algorithms.run_benchmark(args.seeds),
    "time_and_memory": lambda args: time_and_memory.run_benchmark(),
    "preprocessing_time": lambda args: preprocessing_time.run_benchmark(),
    "oracle_time": lambda args: oracle_time.run_benchmark(),
    "api_time": lambda args: api_time.run_benchmark(),
}


def parse_arguments():
    """Return the parsed command line."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "data",
        nargs="*",
        default=["held_out"],
        help="held_out, development, or directories of .npz files",
    )
    parser.add_argument(
        "--only",
        nargs="+",
        choices=PARTS,
        default=list(PARTS),
        metavar="PART",
        help=f"parts to run: {', '.join(PARTS)}",
    )
    for option, description in {
        "--texts": "CSV files with the columns text and label",
        "--tables": "CSV files with a column named label",
        "--drafts": "as --texts, with the extra columns llm_label and llm_confidence",
        "--screening": "as --texts; the rarest label is the positive class",
    }.items():
        parser.add_argument(option, nargs="+", type=Path, default=[], help=description)
    parser.add_argument(
        "--embeddings", action="store_true", help="also run SentenceEncoder in text_input"
    )
    parser.add_argument(
        "--estimator", default="IWALSigmaClassifier", help="estimator class for learning_curves"
    )
    parser.add_argument("--seeds", type=int, default=5, help="number of random seeds")
    parser.add_argument(
        "--cache",
        type=Path,
        default=Path("peer_curves.json"),
        help="JSON file that caches the peers' learning curves by data set name",
    )
    return parser.parse_args()


def main():
    """Run the parts selected on the command line."""
    args = parse_arguments()
    for part in args.only:
        PARTS[part](args)


if __name__ == "__main__":
    main()
