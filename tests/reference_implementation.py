"""A direct implementation of the published elimination rules, which shares no code with skactive.

It processes one row and one hypothesis at a time, in the notation of docs/papers.md.
"""

from math import atanh, exp, log, sqrt
from typing import NamedTuple

import numpy as np

BET_COUNT = 12
LABELS = (-1, 1)


class ReferenceResult(NamedTuple):
    queried_indices: list[int]
    query_probabilities: list[float]
    active_indices: list[int]
    best_index: int
    bound: float


def run_iwal(W, X, y, loss, rule, C0, delta, uniform_draws):
    """Run IWAL on the separators ``W``. Row ``i`` is queried if ``uniform_draws[i] < P``."""
    N = len(W)
    L = log(BET_COUNT * (N - 1) / delta)
    is_ternary = loss == "zero_one"
    losses = compute_loss_table(W, X, loss)

    weighted_losses = np.zeros((len(X), N))
    active = list(range(N))
    elimination_times = {}
    refuted = set()
    queried_indices = []
    query_probabilities = []

    for t in range(1, len(X) + 1):
        row = t - 1
        P = max(np.ptp(losses[row, active, label_index]) for label_index in range(len(LABELS)))
        if uniform_draws[row] < P:
            queried_indices.append(row)
            query_probabilities.append(P)
            weighted_losses[row] = losses[row, :, LABELS.index(y[row])] / P

        best = min(active, key=lambda f: weighted_losses[:t, f].sum())
        for f in list(active):
            differences = weighted_losses[:t, f] - weighted_losses[:t, best]
            S = differences.sum()
            V = (differences**2).sum()
            if rule == "betting":
                is_eliminated = compute_lcb(S, V, L if C0 is None else C0, is_ternary) > 0
            else:
                D = np.abs(losses[:t, f] - losses[:t, best]).max(axis=1).mean()
                is_eliminated = compute_threshold(rule, differences, D, t, N, C0, delta) < S

            if is_eliminated:
                active.remove(f)
                elimination_times[f] = t
                if compute_lcb(S, V, L, is_ternary) > 0:
                    refuted.add(f)

        if len(active) == 1:
            break

    bound = 0
    for f in set(range(N)) - refuted - {best}:
        tau = elimination_times.get(f, t)
        differences = weighted_losses[:tau, f] - weighted_losses[:tau, best]
        lcb = compute_lcb(differences.sum(), (differences**2).sum(), L, is_ternary)
        bound = max(bound, -lcb / tau)
    return ReferenceResult(queried_indices, query_probabilities, active, best, min(bound, 1))


def compute_loss_table(W, X, loss):
    """Return the losses, of shape (n_samples, n_hypotheses, 2)."""
    table = np.zeros((len(X), len(W), len(LABELS)))
    for row, f, label_index in np.ndindex(table.shape):
        table[row, f, label_index] = compute_loss(loss, W[f] @ X[row], LABELS[label_index])
    return table


def compute_loss(loss, prediction, y):
    if loss == "zero_one":
        predicted_label = 1 if prediction > 0 else -1
        return float(predicted_label != y)

    m = y * min(max(prediction, -1), 1)
    return {
        "hinge": (1 - m) / 2,
        "squared": (1 - m) ** 2 / 4,
        "logistic": log(1 + exp(-m)) - log(1 + exp(-1)),
    }[loss]


def compute_lcb(S, V, L, is_ternary):
    """Return the lower confidence bound of the betting rule."""
    limits = []
    for k in range(BET_COUNT):
        odds = 2 ** (4 - k)
        bet = odds / (1 + odds)
        if is_ternary:
            a = atanh(bet)
            c = -log(1 - bet**2) / 2
        else:
            a = bet
            c = -log(1 - bet) - bet
        limits.append((a * S - c * V - L) / bet)
    return max(limits)


def compute_threshold(rule, differences, D, t, N, C0, delta):
    """Return the threshold on S of a published rule."""
    if rule in ("hoeffding", "disagreement"):
        log_term = log(2 * t * (t + 1) * N**2 / delta) if C0 is None else C0
        threshold = t * sqrt(8 / t * log_term)
        return threshold * (1 + D) / 2 if rule == "disagreement" else threshold

    if t == 1 or (rule != "zero_one" and t % 2 == 1):
        return np.inf

    delta_t = delta / (2 * N**2 * t * (t + 1))
    l1 = log(4 * log(t) / delta_t)
    l2 = log(2 / delta_t)
    if rule == "zero_one":
        s2 = t * (D + sqrt(2 * D * l2 / (t - 1)) + 7 * l2 / (3 * (t - 1)))
        return max(2 * sqrt(s2 * l1), 6 * l1) + (0 if C0 is None else C0)

    V_paired = ((differences[0::2] - differences[1::2]) ** 2).sum()
    variance_term = 2 * sqrt(V_paired + 16 * sqrt(t / 4 * l2)) * sqrt(l1)
    if rule == "freedman":
        return max(variance_term, 6 * l1) + (0 if C0 is None else C0)
    return variance_term + (0.5 if C0 is None else C0)
