"""The `PoolBackend` for a pool in memory."""

from dataclasses import replace

import numpy as np

from skactive._engine.loop import QueryLoop
from skactive._label_pool.acceptance_test import (
    AcceptanceParameters,
    AcceptanceStatus,
    AcceptanceTest,
    Phase,
    compute_item_sampling_rates,
    sample_items,
)
from skactive._label_pool.backend import LoadedItems
from skactive._label_pool.checkpoint import (
    InMemoryCheckpoint,
    build_in_memory_job_name,
    compute_segment_seed,
)
from skactive._label_pool.config import PoolLabelingConfig
from skactive._label_pool.cost_model import ErrorProfile
from skactive._label_pool.drafts import DraftLabels
from skactive._label_pool.error_calibration import ErrorCalibrator
from skactive._label_pool.item_labels import NO_PREDICTION
from skactive._label_pool.result_columns import ResultColumns, build_result_columns
from skactive._targets.labels import to_label_array
from skactive._typing import FloatArray, IntArray, Label

# Heuristic: a segment is expected to sample this fraction of the violations that remain until the
# test ends, unless that is less than one of the two minimum sizes.
_SEGMENT_VIOLATION_FRACTION = 0.5
_MIN_SEGMENT_FRACTION = 0.2
_MIN_SEGMENT_ITEMS = 10


class InMemoryBackend:
    """A backend that has all items loaded, and ranks the open ones again for each segment."""

    is_adaptive = True

    def __init__(
        self, loop: QueryLoop, config: PoolLabelingConfig, draft: DraftLabels | None
    ) -> None:
        self.loaded = LoadedItems(loop, config, draft)
        self.job_name = build_in_memory_job_name(config, self.loaded.labels)
        self.test: AcceptanceTest | None = None

        self._objective = config.objective
        self._labels = self.loaded.labels
        self._predictions = self.loaded.predictions

    def build_error_profile(
        self, status: AcceptanceStatus, calibrator: ErrorCalibrator
    ) -> ErrorProfile:
        if status.phase is Phase.RUNNING:
            all_items = status.find_open_items(self._labels)
        else:
            all_items = self._labels.find_unlabeled_items()
        all_items = self._predictions.sort_by_expected_violations(all_items)

        items = all_items[self._predictions.codes[all_items] != NO_PREDICTION]
        weights = np.full(len(items), len(all_items) / max(len(items), 1))
        return ErrorProfile(
            items,
            calibrator.predict_error_rates(self._predictions.error_probabilities[items]),
            self._labels.duplicate_counts[items],
            weights,
            loaded_weights=weights,
        )

    def load_candidates(self) -> bool:
        return False

    def start_test(self, parameters: AcceptanceParameters) -> None:
        self.test = AcceptanceTest(parameters)

    def extend_test(self, status: AcceptanceStatus, calibrator: ErrorCalibrator) -> None:
        assert self.test is not None
        parameters = self.test.parameters
        items = status.find_open_items(self._labels)
        self._predictions.predict_missing(items)
        items = self._predictions.sort_by_expected_violations(items)

        allowed_violations = self._objective.count_allowed_violations(self._labels)
        sampling_rates = compute_item_sampling_rates(
            parameters.compute_sampling_rate(allowed_violations),
            self._labels.duplicate_counts[items],
        )
        error_rates = calibrator.predict_error_rates(self._predictions.error_probabilities[items])
        violations_to_stop = parameters.acceptance_number + 1 - len(status.violating_items)
        item_count = _choose_segment_size(sampling_rates * error_rates, violations_to_stop)

        segment_seed = compute_segment_seed(self.job_name, self.test, self._labels)
        rng = np.random.default_rng([self.loaded.loop.state.seed, segment_seed])
        segment = items[:item_count]
        is_sampled = sample_items(sampling_rates[:item_count], rng)
        self.test = self.test.with_segment(segment, self._predictions.codes[segment], is_sampled)

    def serialize_test(self) -> bytes:
        assert self.test is not None
        return InMemoryCheckpoint(self.test, self._labels.classes).to_bytes()

    def restore_test(self, data: bytes) -> None:
        test, stored_classes = InMemoryCheckpoint.from_bytes(data)
        codes = self._labels.encode_labels(map(self._normalize_stored_class, stored_classes))
        self.test = replace(test, predictions=codes[test.predictions])

    def has_open_items(self, status: AcceptanceStatus) -> bool:
        return self.estimate_open_count(status) > 0

    def estimate_open_count(self, status: AcceptanceStatus) -> float:
        return len(status.find_open_items(self._labels))

    def load_open_items(self, status: AcceptanceStatus) -> IntArray:
        items = status.find_open_items(self._labels)
        return self._predictions.sort_by_expected_violations(items)[::-1]

    def predict_rows(self, status: AcceptanceStatus) -> ResultColumns:
        labels = self._labels
        predictions = self._predictions
        predicted_items = np.flatnonzero(labels.codes < 0)
        predictions.refit_and_predict()
        predictions.predict_missing(predicted_items)

        codes = predictions.codes.copy()
        if self.test is not None:
            codes[status.accepted_items] = self.test.predictions[: len(status.accepted_items)]
        is_current = codes == predictions.codes
        confidence = np.where(is_current, predictions.confidence, 1 - predictions.confidence)

        classes: list[Label | None] = list(labels.classes)
        if np.any(codes[predicted_items] == NO_PREDICTION):
            classes.append(None)
        columns = build_result_columns(to_label_array(classes), labels.codes, codes, confidence)
        return ResultColumns(*(column[labels.row_items] for column in columns))

    def _normalize_stored_class(self, label: Label) -> Label:
        """Return the current spelling of a class, which may have been declared since."""
        normalizer = self.loaded.loop.state.labelers.normalizer
        if label in normalizer.seen_labels:
            return label
        matches = normalizer.find_matches(label)
        return matches[0] if matches else label


def _choose_segment_size(detection_rates: FloatArray, violations_to_stop: int) -> int:
    """Return the size of a segment, given each item's probability of being a sampled violation."""
    expected_counts = np.cumsum(detection_rates)
    remaining_count = min(violations_to_stop, expected_counts[-1])
    return max(
        int(expected_counts.searchsorted(_SEGMENT_VIOLATION_FRACTION * remaining_count)),
        int(_MIN_SEGMENT_FRACTION * len(detection_rates)),
        _MIN_SEGMENT_ITEMS,
    )
