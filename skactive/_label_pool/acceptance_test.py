"""The sequential acceptance test on which the guarantee of `label_pool` rests.

Procedure
    The test goes through the unlabeled rows in some order and fixes a prediction for each. It
    samples each row independently with probability p, and the sampled rows are labeled. The test
    stops at the (k + 1)-th sampled violation, where k is the acceptance number. The predictions
    before that row are accepted. All other unlabeled rows are *open*: they must be labeled, or
    pass a later test.

Validity
    The position and the prediction of a row are fixed before it is sampled. However they were
    chosen, the sampling indicators of the violations are therefore independent Bernoulli(p)
    variables. More than M violations are accepted only if M + 1 indicators are 0 before k + 1 are
    1, and `compute_sampling_rate` chooses p so that this has probability delta.

Repetition
    A new test discards what its predecessor accepted, and spends a part of that test's
    ``remaining_delta``. By the union bound, the job fails with at most the user's ``delta``.

Duplicates
    An item is sampled if any of its rows is, and one label then covers them all. This equals
    drawing the indicators of its rows up to the first 1, so each accepted violation still has
    its own 0.

Abstentions
    A row on which the labeler abstains remains a violation after it is queried. A test subtracts
    an allowance for such rows from M, and is invalidated if they exceed the allowance.

Requirements on callers
    The runner saves each segment of a test before it queries the segment's sample, and keeps
    ``delta + remaining_delta`` of a new test within what was left. A backend reports that no item
    is open only if that is certain, and returns the tested prediction for each accepted row.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from skactive._data.containers import EMPTY_INDICES
from skactive._data.random_order import compute_position_sort_keys
from skactive._label_pool.item_labels import UNLABELED, ItemLabels
from skactive._label_pool.objectives import LabelingObjective
from skactive._typing import BoolArray, FloatArray, IntArray


def compute_sampling_rate(
    max_violations: float, acceptance_number: int | IntArray, delta: float
) -> FloatArray:
    """Return the per-row sampling probability p, with the shape of ``acceptance_number``.

    At this rate, the probability that more than ``max_violations`` violations go unsampled before
    ``acceptance_number + 1`` are sampled equals ``delta``. This is a negative binomial tail,
    inverted through the incomplete beta function.
    """
    return np.asarray(betaincinv(acceptance_number + 1, max(max_violations, 0) + 1, 1 - delta))


def compute_item_sampling_rates(
    sampling_rate: float | FloatArray, duplicate_counts: IntArray | FloatArray
) -> FloatArray:
    """Return the probability that at least one of the rows of each item is sampled."""
    return 1 - (1 - np.asarray(sampling_rate)) ** duplicate_counts


def sample_items(item_sampling_rates: FloatArray, rng: np.random.Generator) -> BoolArray:
    """Return independent sampling indicators for items in memory."""
    return rng.random(len(item_sampling_rates)) < item_sampling_rates


def sample_rows(pool_indices: IntArray, sampling_rate: float, salt: int) -> BoolArray:
    """Return independent sampling indicators that any worker can recompute from ``salt``."""
    return compute_position_sort_keys(pool_indices, salt) < sampling_rate


class AcceptanceParameters(NamedTuple):
    """The parameters of a test, which are fixed before it samples any row.

    Attributes
    ----------
    delta : float
        The failure probability of this test.
    remaining_delta : float
        The failure probability that is left for later tests.
    acceptance_number : int
        The number k of sampled violations that do not stop the test.
    abstention_allowance : int
        The number of allowed violations that are reserved for abstentions.
    """

    delta: float
    remaining_delta: float
    acceptance_number: int
    abstention_allowance: int

    def compute_sampling_rate(self, allowed_violations: float) -> float:
        """Return p, given the number of violations that the objective allows."""
        max_violations = allowed_violations - self.abstention_allowance
        return float(compute_sampling_rate(max_violations, self.acceptance_number, self.delta))


@dataclass(frozen=True)
class AcceptanceTest:
    """The parameters of a test, and the sequence of items that it has covered so far.

    Attributes
    ----------
    parameters : AcceptanceParameters
        The parameters.
    items : ndarray of shape (n_items,)
        The items, in test order. Unsampled items may be omitted, since they cannot stop the test.
    predictions : ndarray of shape (n_items,)
        The code that was predicted for each of ``items``.
    sampled_indices : ndarray of shape (n_sampled,)
        The ascending indices into ``items`` of the sampled items.
    """

    parameters: AcceptanceParameters
    items: IntArray = field(default_factory=EMPTY_INDICES.copy)
    predictions: IntArray = field(default_factory=EMPTY_INDICES.copy)
    sampled_indices: IntArray = field(default_factory=EMPTY_INDICES.copy)

    def with_segment(
        self, items: IntArray, predictions: IntArray, is_sampled: BoolArray
    ) -> "AcceptanceTest":
        """Return this test with more items appended to its sequence."""
        return AcceptanceTest(
            self.parameters,
            np.concatenate([self.items, items], dtype=np.int32),
            np.concatenate([self.predictions, predictions], dtype=np.int32),
            np.append(self.sampled_indices, len(self.items) + np.flatnonzero(is_sampled)),
        )


class Phase(Enum):
    """The phases of a test."""

    NOT_STARTED = auto()
    RUNNING = auto()
    STOPPED = auto()
    INVALIDATED = auto()


class AcceptanceStatus(NamedTuple):
    """The outcome of a test, given the labels so far.

    Attributes
    ----------
    phase : Phase
        A test that has covered all items without stopping remains ``RUNNING``.
    accepted_items : ndarray
        The prefix of the test's sequence whose predictions are accepted.
    pending_items : ndarray
        The sampled items that must be labeled before more can be accepted, in test order.
    violating_items : ndarray
        The sampled items that proved to be violations.
    """

    phase: Phase
    accepted_items: IntArray = EMPTY_INDICES
    pending_items: IntArray = EMPTY_INDICES
    violating_items: IntArray = EMPTY_INDICES

    @property
    def has_ended(self) -> bool:
        """Whether a test was started and cannot be extended."""
        return self.phase in (Phase.STOPPED, Phase.INVALIDATED)

    def find_open_items(self, labels: ItemLabels) -> IntArray:
        """Return the loaded items that are neither labeled nor in ``accepted_items``."""
        is_open = labels.codes == UNLABELED
        is_open[self.accepted_items] = False
        return np.flatnonzero(is_open)


def evaluate_test(
    test: AcceptanceTest | None, labels: ItemLabels, objective: LabelingObjective
) -> AcceptanceStatus:
    """Apply the stopping rule of ``test`` to the labels so far."""
    if test is None:
        return AcceptanceStatus(Phase.NOT_STARTED)

    # If abstentions alone violate the objective, no test can certify it, so none is repeated.
    exceeds_allowance = labels.count_abstained_rows() > test.parameters.abstention_allowance
    if exceeds_allowance and not exceeds_abstention_limit(labels, objective):
        return AcceptanceStatus(Phase.INVALIDATED)

    sampled_items = test.items[test.sampled_indices]
    sampled_predictions = test.predictions[test.sampled_indices]
    is_violation = objective.is_violation(labels, sampled_items, sampled_predictions)
    violation_indices = test.sampled_indices[is_violation]

    acceptance_number = test.parameters.acceptance_number
    is_stopped = len(violation_indices) > acceptance_number
    stop_index = violation_indices[acceptance_number] if is_stopped else len(test.items)

    is_pending = (labels.codes[sampled_items] == UNLABELED) & (test.sampled_indices < stop_index)
    accepted_count = test.sampled_indices[is_pending].min(initial=stop_index)
    return AcceptanceStatus(
        Phase.STOPPED if is_stopped else Phase.RUNNING,
        accepted_items=test.items[:accepted_count],
        pending_items=sampled_items[is_pending],
        violating_items=sampled_items[is_violation],
    )


def exceeds_abstention_limit(labels: ItemLabels, objective: LabelingObjective) -> bool:
    """Return whether the abstentions alone violate the objective."""
    return labels.count_abstained_rows() > objective.count_allowed_violations(labels)


def is_certified(labels: ItemLabels, objective: LabelingObjective, has_open_items: bool) -> bool:
    """Return whether the guarantee holds.

    It holds if no item is open, or if the objective is met even when every unlabeled row is a
    violation.
    """
    slack = objective.count_allowed_violations(labels) - labels.count_abstained_rows()
    if slack < 0:
        return False
    return not has_open_items or labels.count_unlabeled_rows() <= slack
