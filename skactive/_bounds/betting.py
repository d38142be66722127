"""The risk bound for a finite class, from a betting confidence sequence on the training labels.

Let ``g`` be the hypothesis with the lowest empirical risk, and ``f`` any other of the ``N``
hypotheses. With the query probability ``P_t`` and the query indicator ``Q_t`` of IWAL:

    X_t = (Q_t / P_t) * (loss(f(x_t), y_t) - loss(g(x_t), y_t))
    S = sum of X_t,  V = sum of X_t**2,  over the t rows for which f was active
    LCB(S, V; L) = max over the 12 bets lambda of (a * S - c * V - L) / lambda
    L = ln(12 * (N - 1) / delta)

By Ville's inequality, ``LCB / t`` is a lower limit on ``risk(f) - risk(g)`` at all ``t`` at once.
The bound is the largest ``-LCB / t`` over the hypotheses that have not been refuted. A row without
a label counts with the smallest ``X_t`` that it could have. See docs/papers.md for the derivation.

`skactive._deviation_bounds` implements ``LCB``, and `FiniteSpace` maintains ``S`` and ``V`` during
training. This module continues the test in ``certify``, with ``g`` fixed.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from skactive._bounds.base import CertifyRequest, RiskBound
from skactive._bounds.report import UNKNOWN_ESTIMATE, Candidate, Estimate, Report
from skactive._budget import Account, StreamAccount
from skactive._config import RunConfig
from skactive._deviation_bounds import compute_lower_limit, compute_required_evidence
from skactive._enums import QueryPurpose
from skactive._models.base import PredictFunction
from skactive._models.finite_model import FiniteModel
from skactive._models.reorder_buffer import ReorderBuffer
from skactive._pool.data_source import DataSource, PoolSource, StreamSource
from skactive._solvers.hypotheses import TableLabels
from skactive._strategies.base import SelectedRow
from skactive._strategies.iwal_finite import FiniteIWALStrategy
from skactive._typing import FloatArray, IntArray
from skactive.query_log import QueryRecord
from skactive.version_space import FiniteSpace

# The maximum number of rows that are taken from one pool. They can certify a risk difference of
# about 0.0001.
_MAX_HOLDOUT_SIZE = 250_000
# Training continues until this fraction of a pool's rows is missing, although the bound is then
# loose. Heuristic.
_MAX_MISSING_FRACTION = 0.9


@dataclass
class _Statistics:
    """The sums for each hypothesis against the best one. All arrays have shape (N,).

    ``penalties`` is the amount that rows without a label have subtracted from ``S``.
    """

    S: FloatArray
    V: FloatArray
    t: FloatArray
    penalties: FloatArray

    @classmethod
    def from_space(cls, space: FiniteSpace) -> Self:
        """Return a copy of the statistics of training."""
        S, V, t = space.compute_statistics()
        penalties, _ = space.compute_unlabeled_penalties()
        return cls(*np.array([S, V, t, penalties], dtype=float))

    @classmethod
    def from_zeros(cls, hypothesis_count: int) -> Self:
        """Return the statistics of no rows."""
        return cls(*np.zeros((4, hypothesis_count)))

    def add_differences(self, indices: IntArray, X: FloatArray, row_count: int) -> None:
        """Count ``row_count`` rows, of which one has the differences ``X`` and the others 0."""
        self.S[indices] += X
        self.V[indices] += X**2
        self.t[indices] += row_count

    def add_penalties(self, indices: IntArray, penalties: FloatArray) -> None:
        """Note that the last differences were assumed, and lowered ``S`` by ``penalties``."""
        self.penalties[indices] += penalties

    def add_missing_rows(self, indices: IntArray, best_index: int, row_count: int) -> None:
        """Count ``row_count`` rows with ``X_t = -1`` for all hypotheses but the best one."""
        competitor_indices = indices[indices != best_index]
        self.S[competitor_indices] -= row_count
        self.V[competitor_indices] += row_count
        self.penalties[competitor_indices] += row_count
        self.t[indices] += row_count


class _SequentialComparison:
    """A test of the fixed best hypothesis against each competitor, until that is within ``tol``.

    It implements `SequentialTest`. With another labeler, or with a ``C0`` so small that hypotheses
    were eliminated on little evidence, the test restarts from zero. It then needs no union bound
    over the class, so ``L = ln(12 / delta)``. Otherwise it continues the test of training. That
    choice depends on no label, so it spends none of ``delta``.

    Attributes
    ----------
    indices : ndarray of shape (n_active,)
        The best hypothesis and the competitors that are not yet within ``tol``.
    labels : list of labels or None
        The label of each row of a loss table.
    statistics : _Statistics
        The current sums.
    row_ids : list of int
        The queried rows that the sums include.
    """

    def __init__(
        self, space: FiniteSpace, training_row_ids: list[int], has_same_labeler: bool
    ) -> None:
        self._space = space
        self._start_t = space.t
        self.labels = space.labels
        all_indices = np.arange(space.hypothesis_count)

        has_small_C0 = space.C0 is not None and space.required_evidence > space.C0
        if has_same_labeler and not has_small_C0:
            self._L = space.required_evidence
            self.statistics = _Statistics.from_space(space)
            self.row_ids = training_row_ids
            is_competitor = space.get_competitor_mask()
        else:
            self._L = compute_required_evidence(1, space.delta)
            self.statistics = _Statistics.from_zeros(space.hypothesis_count)
            self.row_ids = []
            is_competitor = all_indices != space.best_index

        # The running minimum of -LCB / t, which is valid because LCB holds at all t at once.
        self._limits = np.where(is_competitor, self._compute_limits(all_indices), 0)
        self.set_tolerance(0.0)

    @property
    def is_current(self) -> bool:
        """Whether training has seen no row since the test began, so that ``g`` is unchanged."""
        return self._start_t == self._space.t

    def set_tolerance(self, tol: float) -> None:
        """Test only the competitors whose limit exceeds ``tol`` from now on."""
        self._tol = tol
        self._update_indices()

    def set_labels(self, labels: TableLabels) -> None:
        """Set the label of each row of a loss table."""
        self.labels = labels

    def add_queried_rows(self, rows: list[SelectedRow]) -> None:
        """Note the rows whose labels were requested for the test."""
        self.row_ids += [row.row_id for row in rows]

    def observe_agreed_rows(self, row_count: int) -> None:
        """Count rows on which the tested hypotheses agree, so that ``X_t = 0``."""
        self._add_differences(np.zeros(len(self.indices)), row_count)

    def observe_missing_rows(self, row_count: int) -> None:
        """Count rows that left the pool before they were reached."""
        self.statistics.add_missing_rows(self.indices, self._space.best_index, row_count)

    def observe_row(self, losses: FloatArray, probability: float, label_index: int | None) -> None:
        """Count a row with ``losses`` of shape (n_labels, n_active).

        ``probability`` is ``P_t``, or 0 if ``Q_t = 0``. ``label_index`` is None without a label.
        """
        differences = losses - losses[:, self.indices == self._space.best_index]
        if not probability:
            X = np.zeros(len(self.indices))
        elif label_index is None:
            X = -np.abs(differences).max(axis=0) / probability
            self.statistics.add_penalties(self.indices, -X)
        else:
            X = differences[label_index] / probability
        self._add_differences(X, row_count=1)

    def compute_bound(self) -> float:
        """Return the largest limit of any competitor."""
        return float(self._limits.max())

    def _add_differences(self, X: FloatArray, row_count: int) -> None:
        indices = self.indices
        self.statistics.add_differences(indices, X, row_count)
        self._limits[indices] = np.minimum(self._limits[indices], self._compute_limits(indices))
        self._update_indices()

    def _update_indices(self) -> None:
        competitor_indices = np.flatnonzero(self._limits > self._tol)
        self.indices: IntArray = np.union1d(competitor_indices, [self._space.best_index])

    def _compute_limits(self, indices: IntArray) -> FloatArray:
        """Return ``-LCB / t``, clipped to [0, 1], for the hypotheses at ``indices``."""
        statistics = self.statistics
        return self._space.compute_excess_risk_limits(
            statistics.S[indices], statistics.V[indices], statistics.t[indices], self._L
        )


class _Certification(NamedTuple):
    """The test of the last call of ``certify``, with the IWAL sampler that feeds it."""

    comparison: _SequentialComparison
    reorder_buffer: ReorderBuffer
    sampler: FiniteIWALStrategy


class BettingBound(RiskBound):
    """A bound on the excess risk of the best hypothesis over the whole initial class.

    All rows of a pool enter the holdout queue, from which `FiniteIWALStrategy` samples. The bound
    therefore needs no labels of its own, except in ``certify``.

    Parameters
    ----------
    model : FiniteModel
        The model whose risk is bounded.
    rng : numpy.random.Generator
        The source of the Bernoulli draws ``Q_t`` in ``certify``.
    """

    model: FiniteModel

    def __init__(self, model: FiniteModel, rng: np.random.Generator) -> None:
        super().__init__(model)
        self._rng = rng
        self._certification: _Certification | None = None

    @property
    def row_count(self) -> int:
        return self.model.space.t

    def configure(self, config: RunConfig) -> None:
        """Do nothing, since ``delta`` cannot change once hypotheses have been eliminated."""

    def start_pool(self, pool: PoolSource, account: Account) -> None:
        self._enqueue_pool(pool, _MAX_MISSING_FRACTION)

    def start_chunk(self, chunk: StreamSource, account: StreamAccount) -> None:
        self.holdout.enqueue_chunk(np.flatnonzero(chunk.is_new))

    def validate_certification(
        self, request: CertifyRequest, present_row_ids: IntArray, new_count: int
    ) -> None:
        if new_count:
            return
        max_fraction = self._compute_max_missing_fraction(request)
        usable_count = self.holdout.count_usable_rows(
            present_row_ids, lambda missing_fraction: missing_fraction < max_fraction
        )
        if not usable_count:
            raise self._create_no_rows_error()

    def start_certification(self, pool: PoolSource, request: CertifyRequest) -> None:
        self._enqueue_pool(pool, self._compute_max_missing_fraction(request))

        previous = self._get_current_certification()
        if previous is not None and request.has_same_labeler:
            comparison = previous.comparison
        else:
            comparison = _SequentialComparison(
                self.model.space, self._get_training_row_ids(), request.has_same_labeler
            )
        comparison.set_tolerance(request.tol or 0.0)

        reorder_buffer = self.model.create_reorder_buffer(comparison)
        sampler = FiniteIWALStrategy(self.model, reorder_buffer, self.holdout, self._rng)
        self._certification = _Certification(comparison, reorder_buffer, sampler)

    def sample_rows(self, source: DataSource, max_count: int) -> list[SelectedRow]:
        certification = self._certification
        if certification is None or not max_count:
            return []
        rows = certification.sampler.select_rows(source, max_count, available_budget=max_count)
        certification.comparison.add_queried_rows(rows)
        return rows

    def cancel_query(self, row_id: int) -> None:
        certification = self._get_current_certification()
        if certification is not None:
            certification.reorder_buffer.cancel_query(row_id)

    def update(self) -> None:
        certification = self._get_current_certification()
        if certification is not None:
            certification.reorder_buffer.flush()

    def compute_bound(self, predict: PredictFunction | None = None) -> float:
        certification = self._get_current_certification()
        if certification is None:
            return self.model.space.compute_bound()
        return certification.comparison.compute_bound()

    def test_tolerance(self, tol: float) -> bool:
        # A confidence sequence holds at all times at once, so testing spends none of delta.
        return self.compute_bound() <= tol

    def build_report(self) -> Report:
        space = self.model.space
        certification = self._get_current_certification()
        if certification is None:
            statistics = _Statistics.from_space(space)
        else:
            statistics = certification.comparison.statistics

        # Only disputed rows are labeled, so the error rates themselves are unknown.
        unknown_by_class = dict.fromkeys(self.model.class_labels.tolist(), UNKNOWN_ESTIMATE)
        return Report(
            error=UNKNOWN_ESTIMATE,
            precision=unknown_by_class,
            recall=unknown_by_class,
            share=unknown_by_class,
            n_audited=0,
            n_unknown=0,
            delta=space.delta,
            candidates=_rank_candidates(space, statistics),
        )

    def get_supporting_records(self) -> list[QueryRecord]:
        certification = self._get_current_certification()
        if certification is None:
            row_ids = self._get_training_row_ids()
        else:
            row_ids = certification.comparison.row_ids
        records = map(self.model.log.get_record, row_ids)
        return [record for record in records if record is not None]

    def _enqueue_pool(self, pool: PoolSource, max_missing_fraction: float) -> None:
        """Add the new rows of ``pool`` to the holdout queue, and queue the rows it contains."""
        if pool.new_count:
            positions = pool.get_new_positions()[:_MAX_HOLDOUT_SIZE]
            self.holdout.add_batch(pool, positions, permanent_count=_MAX_HOLDOUT_SIZE)
        self.holdout.enqueue_pool(
            pool, lambda missing_fraction: missing_fraction < max_missing_fraction
        )

    def _compute_max_missing_fraction(self, request: CertifyRequest) -> float:
        # A missing row has X_t = -1, so the bound cannot fall below the fraction of such rows.
        # They may account for half of the bound to reach or to improve on.
        return (request.tol or self.compute_bound()) / 2

    def _get_training_row_ids(self) -> list[int]:
        return [
            row_id
            for row_id, record in self.model.log.iter_with_row_ids()
            if record.purpose == QueryPurpose.LEARN
        ]

    def _get_current_certification(self) -> _Certification | None:
        """Return the last certification, unless training has continued since."""
        certification = self._certification
        if certification is not None and certification.comparison.is_current:
            return certification
        return None


def _rank_candidates(space: FiniteSpace, statistics: _Statistics) -> list[Candidate]:
    """Return all hypotheses, the best first and the others by estimated risk difference."""
    # The best hypothesis depends on the labels, so the intervals must hold for all ordered pairs.
    N = space.hypothesis_count
    L = compute_required_evidence(N * (N - 1), space.delta)

    # Rows without a label count as negative in S, as 0 in the estimate, and as positive in the
    # upper limit.
    S = statistics.S
    estimated_sums = S + statistics.penalties
    largest_sums = S + 2 * statistics.penalties
    lower_sums = compute_lower_limit(S, statistics.V, L, space.is_ternary)
    upper_sums = -compute_lower_limit(-largest_sums, statistics.V, L, space.is_ternary)

    # Each row holds the value, the lower limit and the upper limit of one hypothesis.
    sums = np.column_stack([estimated_sums, lower_sums, upper_sums])
    distances = np.clip(sums / np.maximum(statistics.t, 1)[:, None], -1, 1)
    distances[statistics.t == 0] = (0, -1, 1)
    distances[space.best_index] = 0

    active_indices = set(space.indices.tolist())
    candidates = [
        Candidate(index, Estimate(*distance), survives=index in active_indices)
        for index, distance in enumerate(distances.tolist())
    ]
    best_candidate = candidates.pop(space.best_index)
    candidates.sort(key=lambda candidate: candidate.distance.value)
    return [best_candidate, *candidates]
