"""IWAL and IWAL-σ on a finite class (Shayestehmanesh 2020, Algorithms 1 and 2).

`skactive._deviation_bounds` defines the notation and the elimination thresholds. The bound on the
excess risk is not in the thesis; docs/papers.md derives it.
"""

from math import ceil
from typing import NamedTuple

import numpy as np

from skactive import _deviation_bounds as bounds
from skactive._data.containers import count_rows, take_rows, to_indexable
from skactive._solvers.hypotheses import Hypotheses, TableLabels
from skactive._solvers.loss_history import LossHistory, compute_differences, compute_distances
from skactive._typing import BoolArray, FloatArray, IntArray, Preprocessor, TableLike
from skactive.losses import LOSSES, LossName

# The largest number of entries in a table of losses. Heuristic: 8 MiB in double precision.
_MAX_LOSS_TABLE_SIZE = 1 << 20


def query_probability(losses: FloatArray) -> FloatArray:
    """Compute ``P``, the largest loss difference between two hypotheses (equation 3.1).

    Parameters
    ----------
    losses : ndarray of shape (..., n_labels, n_active)
        The loss of each active hypothesis for each possible label.

    Returns
    -------
    probability : ndarray of shape (...)
        The maximum over the labels of the range of the losses.
    """
    return np.ptp(losses, axis=-1).max(axis=-1)


class ComparisonStatistics(NamedTuple):
    """The comparison of each hypothesis with the empirical best one, in arrays of shape (N,).

    The sums of an eliminated hypothesis cover the rows up to its elimination.
    """

    S: FloatArray
    V: FloatArray
    row_counts: IntArray


class FiniteSpace:
    """The active hypotheses of a finite class: those that have not been eliminated.

    Attributes
    ----------
    indices : ndarray of shape (n_active,)
        The indices of the active hypotheses in the estimator's ``hypotheses``, in ascending order.
    best_index : int
        The index of the empirical best hypothesis: the active one with the lowest
        importance-weighted loss.
    t : int
        The number of rows seen, whether queried or not.
    """

    def __init__(
        self,
        hypotheses: Hypotheses,
        loss: LossName,
        deviation: bounds.DeviationRule,
        C0: float | None,
        delta: float,
        preprocess: Preprocessor = to_indexable,
    ) -> None:
        self.hypotheses = hypotheses
        self.loss = loss
        self.deviation = deviation
        self.C0 = C0
        self.delta = delta
        self._preprocess = preprocess

        N = len(hypotheses)
        self.hypothesis_count = N
        # L in the notation of the betting rule.
        self.required_evidence = bounds.compute_required_evidence(N - 1, delta)
        # The label at each index along the label axis of a table of losses.
        self.labels = hypotheses.labels

        self.indices: IntArray = np.arange(N)
        self.best_index = 0
        self.t = 0

        self._weighted_losses = np.zeros(N)
        # The value of t at which each hypothesis was eliminated, or 0 while it is active.
        self._elimination_times = np.zeros(N, dtype=int)
        # Whether the evidence at elimination reached `required_evidence`, regardless of C0.
        self._is_refuted = np.zeros(N, dtype=bool)

        # Gives S and V.
        self._labeled_history = LossHistory(N, compute_differences)
        # Give the penalties for rows without a label.
        self._abstention_history = LossHistory(N, compute_distances)
        self._missing_counts = np.zeros(N)
        # Gives D, for the rules "disagreement" and "zero_one".
        self._distance_history = LossHistory(N, compute_distances)
        # Give V_paired, for the rules "freedman" and "modified".
        self._pair_history = LossHistory(N, compute_differences)
        self._current_pair_difference = np.zeros(N)

    def __len__(self) -> int:
        return len(self.indices)

    def __repr__(self) -> str:
        return (
            f"FiniteSpace({len(self)} of {self.hypothesis_count} hypotheses left "
            f"after {self.t} rows, best_index={self.best_index})"
        )

    @property
    def is_ternary(self) -> bool:
        """Whether every importance-weighted loss difference is -1, 0 or 1."""
        return self.loss == "zero_one"

    def disagreement(self, X: TableLike) -> FloatArray:
        """Compute the probability with which each row would be queried now.

        Parameters
        ----------
        X : table-like of length n_samples
            Rows in any form that the estimator's ``predict`` accepts.

        Returns
        -------
        disagreement : ndarray of shape (n_samples,)
            The largest loss difference between two active hypotheses, over all labels.
        """
        rows = self._preprocess(X)
        row_count = count_rows(rows)
        batch_count = ceil(row_count / self.get_batch_size(self.indices))

        probabilities = []
        for positions in np.array_split(np.arange(row_count), batch_count):
            losses, _ = self.compute_losses(take_rows(rows, positions), self.indices, self.labels)
            probabilities.append(query_probability(losses))
        return np.concatenate(probabilities)

    def compute_losses(
        self, X: TableLike, indices: IntArray, labels: TableLabels
    ) -> tuple[FloatArray, TableLabels]:
        """Compute the loss of some hypotheses for each row and each possible label.

        Parameters
        ----------
        X : table-like of length n_samples
            The preprocessed rows.
        indices : ndarray of shape (n_hypotheses,)
            The hypotheses to evaluate.
        labels : list or None
            The labels of earlier tables, or None if the hypotheses return real-valued scores.

        Returns
        -------
        losses : ndarray of shape (n_samples, n_labels, n_hypotheses)
            The table of losses.
        labels : list or None
            The given labels, followed by any new ones that the hypotheses predict.
        """
        margins, labels = self.hypotheses.compute_margins(
            X, indices, soft=not self.is_ternary, labels=labels
        )
        return LOSSES[self.loss](margins), labels

    def get_batch_size(self, indices: IntArray) -> int:
        """Return the number of rows to pass to `compute_losses` at once for these hypotheses."""
        label_count = len(self.labels) if self.labels else 0
        entries_per_row = len(indices) * max(label_count, 2)
        return max(_MAX_LOSS_TABLE_SIZE // entries_per_row, 1)

    def set_C0(self, C0: float | None) -> None:
        """Set the ``C0`` of future eliminations. Eliminated hypotheses remain eliminated."""
        self.C0 = C0

    def set_labels(self, labels: TableLabels) -> None:
        """Store the labels that `compute_losses` returned for rows that will be observed."""
        self.labels = labels

    def observe_agreed_rows(self, row_count: int) -> None:
        """Count rows on which all active hypotheses have the same loss."""
        if self.deviation == "betting":
            # This threshold does not depend on t, so these rows cannot eliminate a hypothesis.
            self.t += row_count
            return

        for _ in range(row_count):
            self.t += 1
            self._eliminate_hypotheses()

    def observe_missing_rows(self, row_count: int) -> None:
        """Count rows that were removed from the pool before they were visited."""
        self.t += row_count
        self._missing_counts[self.indices] += row_count

    def observe_row(self, losses: FloatArray, probability: float, label_index: int | None) -> None:
        """Count one row of the disagreement region, and eliminate hypotheses.

        Parameters
        ----------
        losses : ndarray of shape (n_labels, n_active)
            The loss of each active hypothesis for each possible label.
        probability : float
            The query probability ``P`` if the row was queried, and 0 otherwise.
        label_index : int or None
            The index of the row's label in ``losses``, or None if the row has no label.
        """
        if self.deviation in ("disagreement", "zero_one"):
            self._distance_history.append(self.indices, losses)

        is_queried = probability > 0
        if is_queried:
            if label_index is None:
                self._abstention_history.append(self.indices, losses / probability)
            else:
                self._add_weighted_losses(losses[label_index], probability)

        self.t += 1
        if is_queried or self.deviation != "betting":
            self._eliminate_hypotheses()

    def compute_bound(self) -> float:
        """Bound the excess risk of the empirical best hypothesis over the whole initial class.

        The bound holds with probability ``1 - delta``, for every rule, ``C0`` and stopping time.
        """
        S, V, row_counts = self.compute_statistics()
        limits = self.compute_excess_risk_limits(S, V, row_counts, self.required_evidence)
        return float(limits.max(initial=0, where=self.get_competitor_mask()))

    def get_competitor_mask(self) -> BoolArray:
        """Return a mask, of shape (N,), of the hypotheses that may beat the empirical best one.

        It includes those that were eliminated without being refuted.
        """
        mask = ~self._is_refuted
        mask[self.best_index] = False
        return mask

    def compute_statistics(self) -> ComparisonStatistics:
        """Compare each hypothesis with the empirical best one."""
        S, V = self._compute_sums()
        is_eliminated = self._elimination_times > 0
        return ComparisonStatistics(S, V, np.where(is_eliminated, self._elimination_times, self.t))

    def compute_excess_risk_limits(
        self, S: FloatArray, V: FloatArray, row_counts: IntArray | FloatArray, L: float
    ) -> FloatArray:
        """Bound the risk of the empirical best hypothesis minus that of each other hypothesis.

        The result is ``-LCB(S, V; L) / row_counts``, clipped to [0, 1].
        """
        lower_limits = bounds.compute_lower_limit(S, V, L, self.is_ternary)
        return np.clip(-lower_limits / np.maximum(row_counts, 1), 0, 1)

    def compute_unlabeled_penalties(self) -> FloatArray:
        """Compute the amounts subtracted from ``S`` and added to ``V``, in shape (2, N).

        An abstention or a missing row counts as the loss difference that is least favorable to the
        empirical best hypothesis. For a missing row that is -1.
        """
        penalties = np.tile(self._missing_counts, (2, 1))
        penalties[:, self.best_index] = 0
        if len(self._abstention_history) > 0:
            penalties += self._abstention_history.compute_sums(self.best_index)
        return penalties

    def _add_weighted_losses(self, losses: FloatArray, probability: float) -> None:
        """Record the losses of the active hypotheses on a labeled row, and update `best_index`."""
        # Subtracting the minimum changes no difference between hypotheses.
        weighted = (losses - losses.min()) / probability
        self._labeled_history.append(self.indices, weighted[None])

        is_first_of_pair = self.t % 2 == 0
        self._current_pair_difference[self.indices] += weighted if is_first_of_pair else -weighted

        self._weighted_losses[self.indices] += weighted
        self.best_index = int(self.indices[self._weighted_losses[self.indices].argmin()])

    def _compute_sums(self) -> tuple[FloatArray, FloatArray]:
        """Compute ``S`` and ``V`` for all ``N`` hypotheses, including the penalties."""
        S, V = self._labeled_history.compute_sums(self.best_index)
        if len(self._abstention_history) == 0 and self._missing_counts[self.best_index] == 0:
            return S, V

        S_penalty, V_penalty = self.compute_unlabeled_penalties()
        return S - S_penalty, V + V_penalty

    def _eliminate_hypotheses(self) -> None:
        """Eliminate the active hypotheses whose ``S`` exceeds the threshold at the current t."""
        if self.deviation in ("freedman", "modified") and self.t % 2 == 0:
            self._record_completed_pair()

        all_S, all_V = self._compute_sums()
        S = all_S[self.indices]
        V = all_V[self.indices]
        is_eliminated = self._compute_threshold(V) < S
        if not is_eliminated.any():
            return

        eliminated_indices = self.indices[is_eliminated]
        refutation_threshold = bounds.betting(
            V[is_eliminated], self.required_evidence, self.is_ternary
        )
        self._is_refuted[eliminated_indices] = S[is_eliminated] > refutation_threshold
        self._elimination_times[eliminated_indices] = self.t
        self.indices = self.indices[~is_eliminated]

    def _record_completed_pair(self) -> None:
        difference = self._current_pair_difference[self.indices]
        if difference.any():
            self._pair_history.append(self.indices, difference[None])
            self._current_pair_difference[:] = 0

    def _compute_threshold(self, V: FloatArray) -> FloatArray | float:
        """Compute the threshold of each active hypothesis: infinite where the rule is undefined."""
        t = self.t
        N = self.hypothesis_count
        match self.deviation:
            case "betting":
                L = self.required_evidence if self.C0 is None else self.C0
                return bounds.betting(V, L, self.is_ternary)
            case "hoeffding":
                return bounds.hoeffding(t, N, self.delta, self.C0)
            case "disagreement":
                return bounds.disagreement(self._compute_D(), t, N, self.delta, self.C0)
            case "zero_one" if t > 1:
                return bounds.zero_one(self._compute_D(), t, N, self.delta, self.C0)
            case "freedman" if t % 2 == 0:
                return bounds.freedman(self._compute_V_paired(), t, N, self.delta, self.C0)
            case "modified" if t % 2 == 0:
                return bounds.modified(self._compute_V_paired(), t, N, self.delta, self.C0)
            case _:
                return np.inf

    def _compute_D(self) -> FloatArray:
        distance_sums, _ = self._distance_history.compute_sums(self.best_index)
        return distance_sums[self.indices] / self.t

    def _compute_V_paired(self) -> FloatArray:
        _, squared_sums = self._pair_history.compute_sums(self.best_index)
        return squared_sums[self.indices]
