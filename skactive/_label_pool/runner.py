"""The steps of `label_pool`: train while that saves labels, test, and label the open items.

The choice between these steps depends on estimates, and affects only the label cost.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from skactive._budget import round_cost
from skactive._data.containers import EMPTY_INDICES
from skactive._engine.loop import QueryLoop
from skactive._enums import QueryPurpose, StopReason
from skactive._estimators.progress import CostCallback
from skactive._label_pool import cost_model
from skactive._label_pool.acceptance_test import (
    AcceptanceParameters,
    AcceptanceStatus,
    Phase,
    evaluate_test,
    exceeds_abstention_limit,
    is_certified,
)
from skactive._label_pool.backend import PoolBackend
from skactive._label_pool.checkpoint import CheckpointStore
from skactive._label_pool.config import PoolLabelingConfig
from skactive._label_pool.cost_model import ErrorProfile, SamplingPlan
from skactive._label_pool.item_features import SMALL_POOL_ITEMS
from skactive._label_pool.item_labels import ABSTAINED, NO_PREDICTION, UNLABELED, ItemLabels
from skactive._label_pool.prediction_cache import PredictionCache
from skactive._label_pool.result_columns import ResultColumns
from skactive._typing import IntArray
from skactive.exceptions import LabelLimitError

# Rounding the violation limit down removes this many rows on average.
_MEAN_ROUNDING_LOSS = 0.5

# The constants below are heuristics.

# The number of labels that the query strategy selects before the first plan.
_INITIAL_LABEL_COUNT = 20
# After this many labels, the least confident items train a model of two classes as well as the
# query strategy's selection does.
_STRATEGY_LABEL_COUNT = 400

# The number of labels between two plans, as a fraction of the labels so far and as a minimum.
_STEP_FRACTION = 0.12
_MIN_STEP_SIZE = 10
# The default batch size, as a fraction of the labels so far and as a maximum.
_BATCH_FRACTION = 0.02
_MAX_BATCH_SIZE = 100

# Error rates are assumed to fall with this power of the number of labels.
_LEARNING_CURVE_EXPONENT = 0.45
# A weak label is assumed to multiply the error rate of its item by this factor.
_WEAK_LABEL_ERROR_FACTOR = 0.3

# A job that cannot be certified ends once abstentions are this fraction of a test's violations.
_ABORT_ABSTENTION_FRACTION = 0.5


class RunResult(NamedTuple):
    """The result of a run. ``is_finished`` is False if the budget ended it."""

    columns: ResultColumns
    is_finished: bool
    is_certified: bool


class _BudgetExhaustedError(Exception):
    """A label is needed, but the budget does not cover it or there is no labeler."""


class PoolLabelingRunner:
    """One run of a `label_pool` job, which resumes from the job's checkpoint if there is one.

    Parameters
    ----------
    backend : PoolBackend
        The pool.
    config : PoolLabelingConfig
        The parameters of the job.
    on_progress : callable
        A function to call with the cost so far and the projected total cost.
    """

    def __init__(
        self, backend: PoolBackend, config: PoolLabelingConfig, on_progress: CostCallback
    ) -> None:
        self._backend = backend
        self._config = config
        self._objective = config.objective
        self._on_progress = on_progress
        self._projected_cost = self._loop.account.unit_cost * self._labels.item_count

        self._checkpoint_store = CheckpointStore(self._loop, backend.job_name)
        self._calibrator, test_data = self._checkpoint_store.load_checkpoint()
        if test_data is not None:
            backend.restore_test(test_data)

    @property
    def _loop(self) -> QueryLoop:
        return self._backend.loaded.loop

    @property
    def _labels(self) -> ItemLabels:
        return self._backend.loaded.labels

    @property
    def _predictions(self) -> PredictionCache:
        return self._backend.loaded.predictions

    def run_job(self) -> RunResult:
        """Query labels until the job is finished or the budget is spent, and predict the rest."""
        try:
            self._read_cached_labels()
            while not self._is_finished(status := self._evaluate_test()):
                self._run_step(status)
        except (_BudgetExhaustedError, LabelLimitError):
            self._loop.state.set_stop_reason(StopReason.BUDGET)
        else:
            self._loop.state.set_stop_reason(StopReason.ROWS)
            self._projected_cost = 0.0
        self._report_progress()

        status = self._evaluate_test()
        columns = self._backend.predict_rows(status)
        self._loop.close()
        has_open_items = self._backend.has_open_items(status)
        return RunResult(
            columns,
            is_finished=self._is_finished(status),
            is_certified=is_certified(self._labels, self._objective, has_open_items),
        )

    # Decisions

    def _evaluate_test(self) -> AcceptanceStatus:
        return evaluate_test(self._backend.test, self._labels, self._objective)

    def _is_finished(self, status: AcceptanceStatus) -> bool:
        """Return whether the job is certified, or as complete as the abstentions allow."""
        if not self._backend.has_open_items(status) or self._should_abort(status):
            return True
        return is_certified(self._labels, self._objective, has_open_items=True)

    def _should_abort(self, status: AcceptanceStatus) -> bool:
        """Return whether abstentions prevent both certification and any useful progress."""
        if not exceeds_abstention_limit(self._labels, self._objective):
            return False
        if not self._labels.classes:
            return True
        if status.phase is not Phase.STOPPED:
            return False
        is_abstention = self._labels.codes[status.violating_items] == ABSTAINED
        return bool(is_abstention.mean() >= _ABORT_ABSTENTION_FRACTION)

    def _run_step(self, status: AcceptanceStatus) -> None:
        """Take the action that the state of the job requires, or else the cheapest one."""
        if len(status.pending_items):
            is_running = status.phase is Phase.RUNNING
            self._query_items(status.pending_items, QueryPurpose.VERIFY, until_test_ends=is_running)
            return
        if status.phase is Phase.RUNNING and not self._backend.is_adaptive:
            self._extend_test(status)
            return

        open_count = self._backend.estimate_open_count(status)
        if open_count == 0:
            # Verify the estimate before training, so that a finished job queries nothing.
            self._label_open_items(status, open_count)
            return

        initial_count = min(_INITIAL_LABEL_COUNT, self._config.max_training_count)
        if self._loop.log.training_count < initial_count and self._run_query_strategy():
            return

        self._predictions.refit_and_predict()
        if self._loop.model.can_predict and self._objective.has_examples(self._labels):
            self._run_cheapest_action(status, open_count)
            return

        if self._loop.state.labelers.normalizer.classes is None:
            self._objective.check_missing_examples(self._labels)
        self._query_training_labels(status)

    def _run_cheapest_action(self, status: AcceptanceStatus, open_count: float) -> None:
        if self._objective.rewards_violations:
            self._predictions.predict_missing(status.find_open_items(self._labels))
        profile = self._backend.build_error_profile(status, self._calibrator)
        plan = self._plan_test(status, profile)

        remaining_cost = self._loop.account.unit_cost * min(plan.label_count, open_count)
        self._projected_cost = self._loop.state.budget_tracker.total_cost + remaining_cost

        weak_label_items = self._select_weak_label_items(status, profile, plan)
        if len(weak_label_items):
            self._query_weak_labels(weak_label_items)
        elif status.has_ended and not cost_model.is_restart_cheaper(open_count, plan):
            self._label_open_items(status, open_count)
        elif self._should_train(status, profile, plan):
            self._query_training_labels(status)
        elif status.phase is Phase.RUNNING:
            self._extend_test(status)
        elif not self._backend.load_candidates():
            self._start_test(plan)

    def _plan_test(
        self, status: AcceptanceStatus, profile: ErrorProfile, found_count: float = 0.0
    ) -> SamplingPlan:
        """Plan the running test or a new one, after ``found_count`` more violations are labeled."""
        test = self._backend.test
        limit = self._objective.compute_violation_limit(self._labels, found_count)
        limit -= _MEAN_ROUNDING_LOSS
        if test is not None and status.phase is Phase.RUNNING:
            return cost_model.plan_running_test(profile, test, len(status.violating_items), limit)

        allowance = cost_model.choose_abstention_allowance(self._labels, self._objective, 0)
        return cost_model.plan_new_test(
            profile, limit - allowance, self._get_remaining_delta(), is_first=test is None
        )

    def _get_remaining_delta(self) -> float:
        test = self._backend.test
        return self._config.delta if test is None else test.parameters.remaining_delta

    def _should_train(
        self, status: AcceptanceStatus, profile: ErrorProfile, plan: SamplingPlan
    ) -> bool:
        """Return whether a step of training is expected to save more labels than it costs."""
        step_size = self._get_step_size()
        if self._backend.loaded.trainer.can_improve():
            label_count = max(self._labels.count_labeled_items(), _MIN_STEP_SIZE)
            error_factor = (1 + step_size / label_count) ** -_LEARNING_CURVE_EXPONENT
        elif self._objective.rewards_violations:
            error_factor = 1.0
        else:
            return False

        future_profile = profile.simulate_training(step_size, error_factor)
        found_count = profile.estimate_found_violations(step_size)
        future_plan = self._plan_test(status, future_profile, found_count)
        return step_size + future_plan.label_count < plan.label_count

    def _select_weak_label_items(
        self, status: AcceptanceStatus, profile: ErrorProfile, plan: SamplingPlan
    ) -> IntArray:
        """Return the least confident items without a weak label, if querying them saves cost."""
        loop = self._loop
        if not self._backend.is_adaptive or not loop.router.get_cost_effective_weak_indices():
            return EMPTY_INDICES
        if loop.account.remaining_budget < 1:
            return EMPTY_INDICES

        price = loop.get_price(QueryPurpose.LEARN)
        max_count = int(self._get_step_size() / price)
        lacks_weak_label = self._labels.weak_codes[profile.items] == UNLABELED
        indices = np.flatnonzero(lacks_weak_label)[::-1][:max_count]

        future_profile = profile.simulate_weak_labels(indices, _WEAK_LABEL_ERROR_FACTOR)
        future_plan = self._plan_test(status, future_profile)
        total_cost = price * profile.weights[indices].sum() + future_plan.label_count
        return profile.items[indices] if total_cost < plan.label_count else EMPTY_INDICES

    # Actions

    def _read_cached_labels(self) -> None:
        items = self._labels.find_cached_items()
        if len(items):
            self._labels.query_items(items, QueryPurpose.VERIFY)

    def _start_test(self, plan: SamplingPlan) -> None:
        parameters = AcceptanceParameters(
            delta=plan.delta,
            remaining_delta=self._get_remaining_delta() - plan.delta,
            acceptance_number=plan.acceptance_number,
            abstention_allowance=cost_model.choose_abstention_allowance(
                self._labels, self._objective, plan.label_count
            ),
        )
        self._backend.start_test(parameters)
        self._extend_test(self._evaluate_test())

    def _extend_test(self, status: AcceptanceStatus) -> None:
        self._backend.extend_test(status, self._calibrator)
        # Save the sample before any of it is queried, so that an interruption cannot redraw it.
        self._checkpoint_store.save_checkpoint(self._calibrator, self._backend.serialize_test())

    def _label_open_items(self, status: AcceptanceStatus, expected_count: float) -> None:
        """Query open items, unless loading them shows more than ``expected_count`` to be open."""
        items = self._backend.load_open_items(status)
        if self._backend.estimate_open_count(self._evaluate_test()) > expected_count:
            return

        if self._backend.is_adaptive:
            items = items[: self._get_step_size()]
        self._query_items(items, QueryPurpose.VERIFY)

    def _query_training_labels(self, status: AcceptanceStatus) -> None:
        """Query one step of labels, selected by the query strategy or by low confidence."""
        if self._prefers_query_strategy() and self._run_query_strategy():
            return

        items = status.find_open_items(self._labels)
        if len(items):
            items = self._predictions.sort_by_expected_violations(items)[::-1]
        else:
            items = self._backend.load_open_items(status)
        self._query_items(items[: self._get_step_size()], QueryPurpose.VERIFY)

    def _prefers_query_strategy(self) -> bool:
        labels = self._labels
        if self._backend.test is not None:
            return False
        if self._objective.rewards_violations and self._objective.has_examples(labels):
            return False
        is_small_binary_pool = len(labels.classes) <= 2 and labels.item_count <= SMALL_POOL_ITEMS
        return not is_small_binary_pool or self._loop.log.training_count < _STRATEGY_LABEL_COUNT

    def _query_weak_labels(self, items: IntArray) -> None:
        self._query_items(items, QueryPurpose.LEARN)
        self._predictions.refit_and_predict()
        self._predictions.predict_items(items)

    # Queries

    def _run_query_strategy(self) -> bool:
        """Let the estimator's strategy query one step of labels, and return whether it did."""
        if not self._can_query():
            return False

        log = self._loop.log
        initial_size = len(log)
        target_size = min(initial_size + self._get_step_size(), self._config.max_training_count)
        with self._record_outcomes():
            while len(log) < target_size:
                batch_size = int(min(self._get_batch_size(), target_size - len(log)))
                if not self._loop.run_step(batch_size):
                    break
                self._report_progress()
        return len(log) > initial_size

    def _query_items(
        self, items: IntArray, purpose: QueryPurpose, until_test_ends: bool = False
    ) -> None:
        """Query each of ``items`` once, in order and in batches."""
        _, first_indices = np.unique(items, return_index=True)
        items = items[np.sort(first_indices)]

        with self._record_outcomes():
            while len(items):
                batch_size = int(
                    min(self._get_batch_size(), self._count_affordable_labels(purpose))
                )
                if batch_size < 1:
                    raise _BudgetExhaustedError

                self._labels.query_items(items[:batch_size], purpose)
                items = items[batch_size:]
                self._report_progress()
                if until_test_ends and self._evaluate_test().has_ended:
                    break

    @contextmanager
    def _record_outcomes(self) -> Iterator[None]:
        """Update the calibrator with the predictions of the items that are labeled in the block."""
        labels = self._labels
        predictions = self._predictions
        initial_count = labels.count_labeled_items()
        items = np.flatnonzero((labels.codes == UNLABELED) & (predictions.codes != NO_PREDICTION))
        try:
            yield
        finally:
            labels.read_log()
            items = items[labels.codes[items] != UNLABELED]
            if len(items):
                self._calibrator.add_outcomes(
                    predictions.error_probabilities[items],
                    self._objective.is_violation(labels, items, predictions.codes[items]),
                    label_growth=labels.count_labeled_items() / max(initial_count, 1),
                )
                self._checkpoint_store.save_checkpoint(self._calibrator)

    def _can_query(self) -> bool:
        return all(source.can_query for source in self._loop.router.sources)

    def _count_affordable_labels(self, purpose: QueryPurpose) -> float:
        """Return the number of labels that the remaining budget covers, which may be infinite."""
        if not self._can_query():
            return 0
        return round_cost(self._loop.account.remaining_budget / self._loop.get_price(purpose))

    def _get_step_size(self) -> int:
        return max(int(_STEP_FRACTION * self._labels.count_labeled_items()), _MIN_STEP_SIZE)

    def _get_batch_size(self) -> int:
        if self._config.batch_size is not None:
            return self._config.batch_size
        return min(max(int(_BATCH_FRACTION * len(self._loop.log)), 1), _MAX_BATCH_SIZE)

    def _report_progress(self) -> None:
        cost = self._loop.state.budget_tracker.total_cost
        self._on_progress(cost, max(self._projected_cost, cost))
