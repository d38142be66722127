"""The risk bound for classes that are not finite, from an audit of random held-out rows.

Suppose that ``k`` of ``n`` audited rows count as errors. With probability ``1 - delta``, the error
rate, and hence the excess error, is at most the exact binomial limit (Clopper and Pearson 1934)

    U(k, n, delta) = the p at which P[Binomial(n, p) <= k] = delta.

Under ``tol`` and in ``certify``, the limit is examined repeatedly, and an `AlphaSpendingSchedule`
divides ``delta`` among those interim analyses.

Pools and a stream are sampled at different rates. Either both samples are thinned to one rate, or
they are strata with the fractions ``w_s`` of all rows, and by the union bound

    error <= sum over s of w_s * U(k_s, n_s, w_s * delta).
"""

from collections.abc import Callable, Iterable
from functools import partial
from math import ceil, inf
from typing import NamedTuple

import numpy as np

from skactive._bounds.audit_samples import PoolSample, StreamSample
from skactive._bounds.base import CertifyRequest, RiskBound
from skactive._bounds.binomial import (
    AlphaSpendingSchedule,
    compute_upper_limit,
    count_labels_to_certify,
)
from skactive._bounds.classification_metrics import AuditSample, ConfusionEstimator
from skactive._bounds.report import Estimate, Report
from skactive._budget import Account, StreamAccount
from skactive._config import RunConfig
from skactive._data.containers import EMPTY_INDICES, concatenate_rows
from skactive._data.random_order import MAX_HOLDOUT_ROWS
from skactive._enums import QueryPurpose
from skactive._models.base import Model, ModelSummary, PredictFunction
from skactive._pool.data_source import DataSource, PoolSource, StreamSource
from skactive._pool.row_registry import ABSENT
from skactive._strategies.base import SelectedRow
from skactive._typing import IntArray, Label, TableLike
from skactive.query_log import QueryRecord

# The maximum number of new rows that one call of certify holds out. Heuristic.
_MAX_CERTIFY_ROW_COUNT = 100_000
# The minimum number of audit labels if there is no budget to take a fraction of. Heuristic.
_MIN_AUDIT_SIZE_WITHOUT_BUDGET = 30
# A sample with this fraction of unlabeled rows gives no useful bound. Heuristic.
_MAX_UNLABELED_FRACTION = 0.5


class _Stratum(NamedTuple):
    """A random sample of a subpopulation that has the fraction ``weight`` of all rows."""

    weight: float
    row_ids: list[int]


class HoldoutBound(RiskBound):
    """An upper confidence limit on the error rate of random rows that the model never trains on.

    A sampled row counts as an error if the model predicts it incorrectly, if the model was trained
    on it after all, or if its label cannot be obtained.

    Parameters
    ----------
    model : Model
        The model whose risk is bounded.
    """

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._log = model.log
        self._schedule = AlphaSpendingSchedule()
        # The tolerance of the next interim analysis, if this call has one.
        self._tol: float | None = None
        # The number of audit labels requested from pools, including those of discarded audits.
        self._requested_count = 0
        self._pool_sample = PoolSample(self._log)
        self._stream_sample = StreamSample()
        # A preprocessed copy of each sampled row, to predict on.
        self._rows_by_id: dict[int, TableLike] = {}
        # An ordered set of the stored rows that may still need a label.
        self._unlabeled_row_ids: dict[int, None] = {}

    @property
    def row_count(self) -> int:
        return self._pool_sample.population_size + self._stream_sample.population_size

    @property
    def sampling_rate(self) -> float:
        return self._stream_sample.sampling_rate

    def configure(self, config: RunConfig) -> None:
        self._delta = config.delta
        self._audit_fraction = config.audit_fraction

    def start_pool(self, pool: PoolSource, account: Account) -> None:
        self.holdout.release_temporary_rows(pool)
        if pool.new_count and self._audit_fraction:
            size = self._compute_holdout_size(pool, account.remaining_budget)
            self.holdout.add_batch(pool, pool.get_new_positions()[:size], permanent_count=size)
        pool.exclude_from_queue(self.holdout.row_ids)

        label_count = self._compute_audit_size(account) - self._requested_count
        self._enqueue_pool(pool, max(label_count, 1))

    def start_chunk(self, chunk: StreamSource, account: StreamAccount) -> None:
        self.holdout.enqueue_chunk(EMPTY_INDICES)
        self._tol = None
        sample = self._stream_sample
        sample.start_chunk(chunk.new_count, self._audit_fraction * account.sustained_query_rate)

        positions = np.flatnonzero((chunk.sort_keys < sample.sampling_rate) & chunk.is_new)
        if not len(positions):
            return
        for row_id in sample.evict_rows():
            del self._rows_by_id[row_id]
            self._unlabeled_row_ids.pop(row_id, None)
        for position in positions.tolist():
            row_id = self._store_row(chunk, position)
            sample.add_row(row_id, float(chunk.sort_keys[position]))

    def validate_certification(
        self, request: CertifyRequest, present_row_ids: IntArray, new_count: int
    ) -> None:
        is_usable = partial(self._can_tighten_bound, request.budget)
        usable_count = self.holdout.count_usable_rows(present_row_ids, is_usable)
        usable_count += min(new_count, _MAX_CERTIFY_ROW_COUNT)

        sampled_ids = self._pool_sample.row_ids if request.continues_audit else []
        present_ids = np.intersect1d(sampled_ids, present_row_ids).tolist()
        if not usable_count and not any(map(self._needs_label, present_ids)):
            raise self._create_no_rows_error()

        if request.tol is not None:
            max_label_count = len(sampled_ids) + min(request.budget, usable_count)
            self._validate_label_count(request.tol, max_label_count)

    def start_certification(self, pool: PoolSource, request: CertifyRequest) -> None:
        if pool.new_count:
            positions = pool.get_new_positions()[:_MAX_CERTIFY_ROW_COUNT]
            permanent_count = self._compute_holdout_size(pool, 0) if self._audit_fraction else 0
            self.holdout.add_batch(pool, positions, permanent_count)
        self._enqueue_pool(pool, request.budget)

        if not request.continues_audit:
            self._reset_audit(pool.population_size)
        self._schedule.start_next_analysis(self._count_audited_rows())

    def validate_tolerance(self, tol: float, account: Account) -> None:
        holdout_count = len(self._pool_sample.row_ids) + self.holdout.available_count
        max_label_count = account.get_max_audit_count(self._audit_fraction, holdout_count)
        self._validate_label_count(tol, max_label_count)

    def count_required_labels(self, account: Account) -> int:
        if not self.holdout.available_count:
            return 0
        return int(min(self._count_remaining_labels(account), account.remaining_audit_budget))

    def count_due_labels(self, account: Account, batch_size: int) -> int:
        target_count = round(self._audit_fraction * (account.spent + batch_size))
        return min(max(target_count - self._requested_count, 0), batch_size)

    def count_extra_labels(self, account: Account) -> int:
        return int(min(self.holdout.available_count, max(account.remaining_budget, 0)))

    def peek_positions(self, max_count: int) -> list[int]:
        queue_indices = self._peek_queue_indices(max_count)
        if not len(queue_indices):
            return []
        return self._get_positions(queue_indices).tolist()

    def sample_rows(self, source: DataSource, max_count: int) -> list[SelectedRow]:
        # Sampled rows may be labeled already, so continue until one needs a query.
        while len(queue_indices := self._peek_queue_indices(max_count)):
            selected_rows = self._sample_queue_prefix(source, queue_indices)
            if selected_rows:
                return selected_rows
        return []

    def sample_cached_rows(
        self, source: DataSource, account: Account, is_cached: Callable[[int], bool]
    ) -> list[SelectedRow]:
        if self._tol is None:
            max_count = self._count_remaining_labels(account)
        else:
            max_count = self._limit_to_next_analysis(self.holdout.available_count)
        if not max_count:
            return []

        positions = self.holdout.peek_positions(MAX_HOLDOUT_ROWS).tolist()
        cached_indices = [
            queue_index
            for queue_index, position in enumerate(positions)
            if position != ABSENT and is_cached(position)
        ][:max_count]

        # Rows that joined the pool after the earlier run have no cached label, and count as errors
        # if they are skipped. So sample the prefix of the queue that allows the lowest limit.
        limits = [self._compute_best_case_limit(added_count=0, added_missing_count=0)]
        for cached_count, queue_index in enumerate(cached_indices, start=1):
            prefix_length = queue_index + 1
            missing_count = prefix_length - cached_count
            limits.append(self._compute_best_case_limit(prefix_length, missing_count))
        best_count = int(np.argmin(limits))
        if not best_count:
            return []
        return self._sample_queue_prefix(source, np.array(cached_indices[:best_count]))

    def locate_outstanding_rows(self, source: DataSource) -> dict[int, int]:
        # A stream calls this for every chunk, and usually has no such row.
        if not self._unlabeled_row_ids:
            return {}
        return source.locate_rows(self._find_unlabeled_row_ids())

    def update(self) -> None:
        self._pool_sample.update()
        self._unlabeled_row_ids = self._find_unlabeled_row_ids()

    def compute_bound(self, predict: PredictFunction | None = None) -> float:
        if not self.model.can_predict:
            return 1.0
        return self._compute_limit(self._choose_strata(), predict or self.model.predict)

    def test_tolerance(self, tol: float) -> bool:
        self._tol = tol
        schedule = self._schedule
        schedule.start_sequential_testing()

        sample_size = self._count_audited_rows()
        is_due = sample_size >= schedule.compute_next_sample_size(tol, self._delta)
        if is_due or schedule.has_passed:
            schedule.record_result(sample_size, has_passed=self.compute_bound() <= tol)
        return schedule.has_passed

    def estimate_error(self, summary: ModelSummary) -> Estimate:
        return self._create_confusion_estimator(summary).estimate_error()

    def build_report(self) -> Report:
        summary = self.model.summarize(refit=True)
        return self._create_confusion_estimator(summary).build_report(self._delta)

    def get_supporting_records(self) -> list[QueryRecord]:
        records: list[QueryRecord] = []
        for stratum in self._choose_strata():
            records += self._get_audit_records(stratum.row_ids).values()
        return records

    def get_holdout_row_ids(self) -> IntArray:
        stream_row_ids = np.array(self._stream_sample.stored_row_ids, dtype=int)
        return np.append(self.holdout.row_ids, stream_row_ids)

    # The size of the audit

    def _compute_holdout_size(self, pool: PoolSource, label_budget: float) -> int:
        """Return the default holdout size, or more if the audit of ``label_budget`` needs it."""
        audit_size = round(self._audit_fraction * min(max(label_budget, 0), pool.new_count))
        if label_budget == inf:
            audit_size = min(audit_size, MAX_HOLDOUT_ROWS)
        size = max(audit_size, pool.count_holdout_rows())
        # At least one row remains for training.
        return min(size, pool.row_count - 1)

    def _compute_audit_size(self, account: Account) -> int:
        """Return the planned number of audit labels from pools, independently of those labels."""
        fraction = self._audit_fraction
        if account.limit < inf:
            return round(fraction * min(account.limit, account.row_count))
        training_cost = account.get_cost_in_labels(QueryPurpose.LEARN, QueryPurpose.VERIFY)
        return max(ceil(training_cost * fraction / (1 - fraction)), _MIN_AUDIT_SIZE_WITHOUT_BUDGET)

    def _count_remaining_labels(self, account: Account) -> int:
        remaining_count = max(self._compute_audit_size(account) - self._requested_count, 0)
        return min(remaining_count, self.holdout.available_count)

    def _count_audited_rows(self) -> int:
        """Return the sample size by which interim analyses are scheduled."""
        return self._pool_sample.count_resolved_rows() + self._stream_sample.added_count

    def _limit_to_next_analysis(self, max_count: int) -> int:
        """Shorten a batch so that the next analysis has the same size for any batch size."""
        if self._tol is None:
            return max_count
        sampled_count = len(self._pool_sample.row_ids) + self._stream_sample.added_count
        deficit = self._schedule.compute_next_sample_size(self._tol, self._delta) - sampled_count
        return min(max_count, deficit) if deficit > 0 else max_count

    def _validate_label_count(self, tol: float, max_label_count: float) -> None:
        required_count = count_labels_to_certify(tol, self._delta)
        if max_label_count < required_count:
            raise ValueError(
                f"tol={tol} needs at least {required_count} audit labels even if none shows an "
                f"error, but budget, audit and the number of rows allow {int(max_label_count)}. "
                "Increase tol, budget or audit, or pass more rows."
            )

    def _can_tighten_bound(self, label_count: float, missing_fraction: float) -> bool:
        """Return whether further labels outweigh the missing rows that are sampled with them."""
        if missing_fraction >= _MAX_UNLABELED_FRACTION:
            return False
        added_count = min(label_count, MAX_HOLDOUT_ROWS) / (1 - missing_fraction)
        new_limit = self._compute_best_case_limit(added_count, missing_fraction * added_count)
        return new_limit < self._compute_best_case_limit(added_count=0, added_missing_count=0)

    def _compute_best_case_limit(self, added_count: float, added_missing_count: float) -> float:
        """Return the limit of an extended pool sample in which only missing rows are errors."""
        k = self._pool_sample.missing_count + added_missing_count
        n = len(self._pool_sample.row_ids) + added_count
        return compute_upper_limit(k, n, self._delta)

    # Sampling

    def _reset_audit(self, pool_population_size: int) -> None:
        self._pool_sample = PoolSample(self._log, pool_population_size)
        self._stream_sample = StreamSample()
        self._rows_by_id = {}
        self._unlabeled_row_ids = {}

    def _enqueue_pool(self, pool: PoolSource, label_count: float) -> None:
        """Queue the held-out rows of ``pool`` on which ``label_count`` labels are worthwhile."""
        self.holdout.enqueue_pool(pool, partial(self._can_tighten_bound, label_count))
        self._pool_sample.start_pool(pool)
        self._tol = None

    def _peek_queue_indices(self, max_count: int) -> IntArray:
        """Return the indices, in the holdout queue, of the next rows that the pool contains."""
        return self.holdout.peek_present_indices(self._limit_to_next_analysis(max_count))

    def _get_positions(self, queue_indices: IntArray) -> IntArray:
        return self.holdout.peek_positions(queue_indices[-1] + 1)[queue_indices]

    def _sample_queue_prefix(
        self, source: DataSource, queue_indices: IntArray
    ) -> list[SelectedRow]:
        """Sample the queue up to the last of ``queue_indices``, and return the rows to query.

        The rows between ``queue_indices`` count as missing.
        """
        positions = self._get_positions(queue_indices)
        row_ids = self.holdout.pop_rows(queue_indices[-1] + 1)
        missing_row_ids = np.delete(row_ids, queue_indices)
        self._pool_sample.add_rows(row_ids.tolist(), missing_row_ids.tolist())
        self._requested_count += len(queue_indices)

        source.cache_rows(positions, source.take_rows(positions))
        selected_rows = []
        for position in positions.tolist():
            row_id = self._store_row(source, position)
            if self._needs_label(row_id):
                selected_rows.append(SelectedRow(row_id, position))
        return selected_rows

    def _store_row(self, source: DataSource, position: int) -> int:
        """Mark a row as selected, keep a copy to predict on later, and return the row's id."""
        row_id = source.mark_selected(position)
        self._rows_by_id[row_id] = source.take_row(position)
        self._unlabeled_row_ids[row_id] = None
        return row_id

    def _needs_label(self, row_id: int) -> bool:
        if row_id not in self._rows_by_id:
            return False
        record = self._log.get_record(row_id)
        # The known label of a held-out row becomes an audit label by being requested.
        return record is None or record.purpose == QueryPurpose.RESERVE

    def _find_unlabeled_row_ids(self) -> dict[int, None]:
        return dict.fromkeys(filter(self._needs_label, self._unlabeled_row_ids))

    # The limit

    @property
    def _has_pool_and_stream(self) -> bool:
        return self._pool_sample.population_size > 0 and self._stream_sample.population_size > 0

    @property
    def _analysis_delta(self) -> float:
        """The part of ``delta`` for the current analysis."""
        return self._delta * self._schedule.delta_fraction

    def _get_uniform_sample(self) -> list[int]:
        """Return the row ids of the pool sample and the stream sample, thinned to one rate."""
        pool_row_ids = self._pool_sample.get_resolved_row_ids()
        if not self._has_pool_and_stream:
            return pool_row_ids + self._stream_sample.get_row_ids()

        pool_size = self._pool_sample.population_size
        rate = min(self._stream_sample.sampling_rate, len(pool_row_ids) / pool_size)
        return pool_row_ids[: round(rate * pool_size)] + self._stream_sample.get_row_ids(rate)

    def _choose_strata(self) -> list[_Stratum]:
        """Return one uniform sample or two strata, whichever allows the lower limit.

        The choice does not depend on the labels, so it spends none of ``delta``.
        """
        combined = [_Stratum(1.0, self._get_uniform_sample())]
        if not self._has_pool_and_stream:
            return combined

        pool_weight = self._pool_sample.population_size / self.row_count
        stream_weight = self._stream_sample.population_size / self.row_count
        separate = [
            _Stratum(pool_weight, self._pool_sample.get_resolved_row_ids()),
            _Stratum(stream_weight, self._stream_sample.get_row_ids()),
        ]
        return min(combined, separate, key=partial(self._compute_limit, predict=None))

    def _compute_limit(self, strata: list[_Stratum], predict: PredictFunction | None) -> float:
        """Return the limit for ``predict``, or for a model without errors if that is None."""
        limit = 0.0
        for weight, row_ids in strata:
            n = len(row_ids)
            records = self._get_audit_records(row_ids)
            unlabeled_count = sum(self._log.get_record(row_id) is None for row_id in row_ids)
            if not records or unlabeled_count >= _MAX_UNLABELED_FRACTION * n:
                limit += weight
                continue

            correct_count = (
                len(records) if predict is None else self._count_correct(records, predict)
            )
            k = n - correct_count
            limit += weight * compute_upper_limit(k, n, self._analysis_delta * weight)
        return min(limit, 1.0)

    def _count_correct(self, records: dict[int, QueryRecord], predict: PredictFunction) -> int:
        """Return the number of labels that ``predict`` matches. It matches no abstention."""
        labels_by_id = _get_labels(records)
        if not labels_by_id:
            return 0
        predictions = self._predict_rows(labels_by_id, predict)
        losses = self.model.target.compute_losses(list(labels_by_id.values()), predictions)
        return int(np.count_nonzero(losses == 0))

    def _create_confusion_estimator(self, summary: ModelSummary) -> ConfusionEstimator:
        row_ids = self._get_uniform_sample()
        labels_by_id = _get_labels(self._get_audit_records(row_ids))
        sample = AuditSample(
            labels=list(labels_by_id.values()),
            predictions=self._predict_rows(labels_by_id, summary.predict) if labels_by_id else [],
            unknown_count=len(row_ids) - len(labels_by_id),
        )
        classes = self.model.class_labels.tolist()
        return ConfusionEstimator(classes, summary.expected_confusion, sample, self._analysis_delta)

    def _get_audit_records(self, row_ids: list[int]) -> dict[int, QueryRecord]:
        """Return the records, by row id, of the stored rows that the model was not trained on."""
        records = {}
        for row_id in row_ids:
            record = self._log.get_record(row_id) if row_id in self._rows_by_id else None
            if record is not None and record.purpose != QueryPurpose.LEARN:
                records[row_id] = record
        return records

    def _predict_rows(self, row_ids: Iterable[int], predict: PredictFunction) -> list[Label]:
        return predict(concatenate_rows([self._rows_by_id[row_id] for row_id in row_ids])).tolist()


def _get_labels(records: dict[int, QueryRecord]) -> dict[int, Label]:
    """Return the labels of ``records`` by row id, without the abstentions."""
    return {row_id: record.label for row_id, record in records.items() if record.label is not None}
