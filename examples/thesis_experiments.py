"""Reproduce chapter 4 of Shayestehmanesh (2020): excess risk against labels under label noise.

Saves thesis_losses.png and thesis_noise.png. Solid lines show the empirical risk minimizer,
and dashed lines the worst hypothesis that has not been eliminated.
"""

import argparse
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np

from skactive import IWALClassifier, IWALSigmaClassifier
from skactive.datasets import make_ball, make_hypotheses
from skactive.losses import LOSSES


class ExperimentSize(NamedTuple):
    """The amount of data and the number of repetitions in an experiment."""

    stream_rows: int
    hypothesis_count: int
    test_rows: int
    trial_count: int


QUICK_SIZE = ExperimentSize(stream_rows=1500, hypothesis_count=200, test_rows=5000, trial_count=1)
THESIS_SIZE = ExperimentSize(
    stream_rows=5000, hypothesis_count=5000, test_rows=50_000, trial_count=50
)
METHODS = {
    "IWAL": (IWALClassifier, {}),
    "IWAL, C0=0.1": (IWALClassifier, {"C0": 0.1}),
    "IWAL-σ, modified": (IWALSigmaClassifier, {"deviation": "modified"}),
    "IWAL-σ, modified, C0=100": (IWALSigmaClassifier, {"deviation": "modified", "C0": 100}),
    "IWAL-σ, betting": (IWALSigmaClassifier, {}),
}


def make_log_grid(stop, point_count):
    """Return up to ``point_count`` distinct integers from 5 to ``stop``, on a log scale."""
    return np.unique(np.geomspace(5, stop, point_count).astype(int))


def run_trial(loss, noise_rate, size, label_counts, seed):
    """Return each method's excess risks, as an array of shape ``(len(label_counts), 2)``.

    The columns are the empirical risk minimizer and the worst remaining hypothesis. Entries
    are NaN beyond the number of labels that the method queried.
    """
    hypotheses = make_hypotheses(
        size.hypothesis_count, flip=noise_rate, loss=loss, random_state=seed
    )
    X, y = make_ball(size.stream_rows + size.test_rows, flip=noise_rate, random_state=seed)
    # The product of a signed row and a weight vector is the classification margin.
    signed_stream, signed_test = np.split(X * y[:, None], [size.stream_rows])
    risks = np.array([LOSSES[loss](signed_test @ weights).mean() for weights in hypotheses])
    excess_risks = risks - risks.min()

    cumulative_losses = LOSSES[loss](signed_stream @ hypotheses.T).cumsum(axis=0)
    passive_risks = excess_risks[cumulative_losses[label_counts - 1].argmin(axis=1)]
    curves = {"passive": np.column_stack([passive_risks, np.full(len(label_counts), np.nan)])}

    chunks = np.split(np.arange(size.stream_rows), make_log_grid(size.stream_rows - 1, 50))
    for name, (estimator_class, options) in METHODS.items():
        clf = estimator_class(
            budget=None, hypotheses=hypotheses, loss=loss, random_state=seed, **options
        )
        query_counts = []
        best_risks = []
        worst_risks = []
        for chunk in chunks:
            clf.partial_fit(X[chunk], y[chunk], classes=[-1, 1])
            version_space = clf.version_space_
            query_counts.append(clf.n_queries_)
            best_risks.append(excess_risks[version_space.best_index])
            worst_risks.append(excess_risks[version_space.indices].max())
        best_curve = np.interp(label_counts, query_counts, best_risks, right=np.nan)
        worst_curve = np.interp(label_counts, query_counts, worst_risks, right=np.nan)
        curves[name] = np.column_stack([best_curve, worst_curve])
    return curves


def plot_experiments(settings, size, output_path):
    """Save one subplot for each ``(loss, noise_rate)`` pair in ``settings``."""
    label_counts = make_log_grid(size.stream_rows, 25)
    figure, axes = plt.subplots(
        1, len(settings), figsize=(4 * len(settings), 4.4), layout="constrained"
    )
    for ax, (loss, noise_rate) in zip(axes, settings, strict=True):
        trials = [
            run_trial(loss, noise_rate, size, label_counts, seed)
            for seed in range(size.trial_count)
        ]
        for index, name in enumerate(trials[0]):
            # As in the thesis, each mean is over the trials that queried that many labels.
            risks = np.ma.masked_invalid([curves[name] for curves in trials])
            best_risks, worst_risks = risks.mean(axis=0).T
            ax.plot(label_counts, best_risks, color=f"C{index}", label=name)
            ax.plot(label_counts, worst_risks, color=f"C{index}", linestyle="--")
        ax.set_title(f"{loss} loss, {noise_rate:.0%} label noise")
        ax.set(xlabel="labels", ylabel="excess risk", xscale="log")
        ax.set_yscale("symlog", linthresh=1e-3)
        ax.set_ylim(0, 1)
    figure.suptitle("Solid: empirical risk minimizer. Dashed: worst remaining hypothesis.")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    figure.savefig(output_path, dpi=80)


def main():
    """Plot the effect of the loss function and of the noise rate."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--full", action="store_true", help="use the thesis's sizes (takes about an hour)"
    )
    size = THESIS_SIZE if parser.parse_args().full else QUICK_SIZE
    loss_settings = [(loss, 0.05) for loss in LOSSES]
    plot_experiments(loss_settings, size, "thesis_losses.png")
    noise_settings = [("zero_one", noise_rate) for noise_rate in (0, 0.1, 0.2)]
    plot_experiments(noise_settings, size, "thesis_noise.png")


if __name__ == "__main__":
    main()
