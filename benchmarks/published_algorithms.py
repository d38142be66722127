"""Run the elimination rules on the setup of Shayestehmanesh (2020), and several noisy labelers."""

from functools import partial

import numpy as np

from skactive import IWALClassifier, IWALSigmaClassifier, MarginActiveClassifier
from skactive._deviation_bounds import compute_lower_limit, compute_required_evidence
from skactive.datasets import make_ball, make_hypotheses, make_sphere, true_separator
from skactive.losses import LOSSES

from .protocol import average_over_seeds, print_table, time_call

ESTIMATOR_BY_DEVIATION = {
    "hoeffding": IWALClassifier,
    "disagreement": IWALClassifier,
    "freedman": IWALSigmaClassifier,
    "modified": IWALSigmaClassifier,
    "zero_one": IWALSigmaClassifier,
    "betting": IWALSigmaClassifier,
}
MODIFIED_C0 = 100  # C0 of deviation="modified".
DELTA = 0.05  # The estimators' default failure probability.
LABELER_NOISE_RATES = (0.05, 0.2, 0.3, 0.4, 0.45)  # Most accurate labeler first.
LABELER_BUDGET = 1600  # Labels.
SPHERE_ROWS = 100_000


def evaluate_deviation(deviation, loss, seed):
    """Return the label count, the number of remaining hypotheses and the risk bound."""
    clf = ESTIMATOR_BY_DEVIATION[deviation](
        None,
        hypotheses=make_hypotheses(loss=loss, random_state=seed),
        loss=loss,
        deviation=deviation,
        C0=MODIFIED_C0 if deviation == "modified" else None,
        random_state=seed,
    )
    clf.fit(*make_ball(random_state=seed))
    return clf.n_queries_, len(clf.version_space_), clf.excess_risk_bound_


def run_naive_betting(hypotheses, X, y):
    """Run the betting rule, recomputing every sum at each row, and return the active indices."""
    active = np.arange(len(hypotheses))
    losses = np.zeros((0, len(hypotheses)))
    threshold = compute_required_evidence(len(hypotheses) - 1, DELTA)
    for row, label in zip(X, y, strict=True):
        is_error = (hypotheses @ row > 0) != (label > 0)
        if is_error[active].any() and not is_error[active].all():
            losses = np.vstack([losses, is_error])
        best_index = active[losses[:, active].sum(axis=0).argmin()]
        differences = losses - losses[:, [best_index]]
        sums = differences.sum(axis=0)
        squared_sums = (differences**2).sum(axis=0)
        lower_bounds = compute_lower_limit(sums, squared_sums, threshold, is_ternary=True)
        active = active[lower_bounds[active] <= 0]
    return active


def evaluate_labeler_selection(seed):
    """Return the best labeler's fraction of queries, and the angle errors in degrees.

    The first angle is with all labelers, and the second with only the best.
    """
    X, _ = make_sphere(SPHERE_ROWS, random_state=seed)
    rng = np.random.default_rng(seed)

    def label_with_noise(noise_rate, rows):
        is_flipped = rng.random(len(rows)) < noise_rate
        return np.logical_xor(rows.sum(axis=1) > 0, is_flipped)

    def fit_classifier(labelers):
        clf = MarginActiveClassifier(
            LABELER_BUDGET, hypotheses="linear", audit=0, random_state=seed
        )
        return clf.fit(X, labelers)

    def compute_angle(clf):
        weights = clf.version_space_.centre
        return np.degrees(np.arccos(weights @ true_separator(X.shape[1]) / np.linalg.norm(weights)))

    labelers = [partial(label_with_noise, noise_rate) for noise_rate in LABELER_NOISE_RATES]
    all_labelers_clf = fit_classifier(labelers)
    best_labeler_clf = fit_classifier(labelers[0])
    best_fraction = np.mean(all_labelers_clf.query_log_["labeler"] == 0)
    return best_fraction, compute_angle(all_labelers_clf), compute_angle(best_labeler_clf)


def run_benchmark(seed_count):
    """Print each rule's results, the betting rule's time, and the labeler selection results."""
    rows = []
    for loss in LOSSES:
        row = [loss]
        for deviation in ESTIMATOR_BY_DEVIATION:
            if deviation == "zero_one" and loss != "zero_one":
                row.append("")
                continue
            label_count, hypothesis_count, bound = average_over_seeds(
                evaluate_deviation, seed_count, deviation, loss
            )
            row.append(f"{label_count:.0f} / {hypothesis_count:.0f} / {bound:.3f}")
        rows.append(row)
    print_table("Labels / remaining hypotheses / bound", ["loss", *ESTIMATOR_BY_DEVIATION], rows)

    hypotheses = make_hypotheses(random_state=0)
    X, y = make_ball(random_state=0)
    seconds, _ = time_call(IWALSigmaClassifier(None, hypotheses=hypotheses).fit, X, y)
    naive_seconds, _ = time_call(run_naive_betting, hypotheses, X, y)
    print(f"\nThe betting rule took {seconds:.3f} s, and a naive version {naive_seconds:.1f} s.")

    results = average_over_seeds(evaluate_labeler_selection, 2 * seed_count)
    header = ["fraction to best labeler", "angle (degrees)", "angle with best labeler only"]
    print_table("Five labelers", header, [results])
