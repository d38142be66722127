"""Compare the margin schedules of Wang and Singh (2016) across budgets, on the 5-sphere.

Saves margin_schedules.png and prints the median angle to the true separator. The constant
of the lower bound is unknown, so only the slope of its line is meaningful.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import LogisticRegression

from skactive import MarginActiveClassifier
from skactive.datasets import make_sphere, true_separator

N_FEATURES = 5
POOL_ROWS_PER_LABEL = 50  # Relative to the largest budget.
METHODS = ("passive", "noise_adaptive", "known_noise", "auto")
DEFAULT_ALPHA = 0.5  # Passed to schedule="known_noise" when the noise has no Tsybakov exponent.
# Arguments of make_sphere.
NOISE_MODELS = {
    "10% label noise": {"flip": 0.1},
    "α = 0.5": {"alpha": 0.5},
    "α = 0.75": {"alpha": 0.75},
}


def fit_separator(method, X, y, budget, alpha, seed):
    """Return the weight vector that ``method`` learns from ``budget`` labels."""
    if method == "passive":
        return LogisticRegression().fit(X[:budget], y[:budget]).coef_[0]
    clf = MarginActiveClassifier(
        budget,
        hypotheses="linear",
        schedule=method,
        alpha=alpha if method == "known_noise" else None,
        audit=0,
        batch_size=10,
        random_state=seed,
    )
    return clf.fit(X, y).version_space_.centre


def compute_median_angle(method, pools, budget, alpha):
    """Return the median angle to the true separator over ``pools``, in degrees."""
    angles = []
    for seed, (X, y) in enumerate(pools):
        weights = fit_separator(method, X, y, budget, alpha, seed)
        cosine = weights @ true_separator(N_FEATURES) / np.linalg.norm(weights)
        angles.append(np.arccos(min(cosine, 1)))
    return np.degrees(np.median(angles))


def plot_noise_model(ax, name, budgets, trial_count):
    """Plot and print each method's angle against the budget under one noise model."""
    noise = NOISE_MODELS[name]
    alpha = noise.get("alpha", DEFAULT_ALPHA)
    row_count = POOL_ROWS_PER_LABEL * budgets[-1]
    pools = [
        make_sphere(row_count, N_FEATURES, random_state=seed, **noise)
        for seed in range(trial_count)
    ]
    angles_by_method = {}
    for method in METHODS:
        angles = [compute_median_angle(method, pools, budget, alpha) for budget in budgets]
        angles_by_method[method] = angles
        cells = [f"{budget}: {angle:5.2f}°" for budget, angle in zip(budgets, angles, strict=True)]
        print(f"{name:15} {method:15}", *cells)
        ax.loglog(budgets, angles, marker="o", label=method)

    if "alpha" in noise:
        # The excess error is proportional to the angle to the power 1 / (1 - alpha).
        rates = (N_FEATURES / np.array(budgets)) ** ((1 - alpha) / (2 * alpha))
        scale = angles_by_method["auto"][0] / rates[0]
        ax.loglog(budgets, scale * rates, "k:", label="excess error $(d/T)^{1/2α}$")
    ax.set(title=name, xlabel="budget T", ylabel="angle to the true separator (degrees)")


def main():
    """Plot one subplot per noise model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="use larger budgets and more trials")
    if parser.parse_args().full:
        budgets = [100, 400, 1600, 3200, 6400]
        trial_count = 11
    else:
        budgets = [100, 400, 1000]
        trial_count = 2

    figure, axes = plt.subplots(1, len(NOISE_MODELS), figsize=(12, 4), layout="constrained")
    for ax, name in zip(axes, NOISE_MODELS, strict=True):
        plot_noise_model(ax, name, budgets, trial_count)
    axes[-1].legend()
    figure.savefig("margin_schedules.png", dpi=80)


if __name__ == "__main__":
    main()
