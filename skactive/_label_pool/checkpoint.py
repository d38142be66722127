"""Storage of an acceptance test, so that a later call resumes it.

The job names, the seed strings and the array names in this module are part of the store format.
"""

import io
import json
from typing import NamedTuple

import numpy as np

from skactive._data.hashing import hash_text
from skactive._engine.loop import QueryLoop
from skactive._label_pool.acceptance_test import AcceptanceParameters, AcceptanceTest
from skactive._label_pool.config import PoolLabelingConfig
from skactive._label_pool.error_calibration import ErrorCalibrator
from skactive._label_pool.item_labels import ItemLabels
from skactive._typing import BoolArray, IntArray, Label


class CheckpointStore:
    """The checkpoint of one job, in the store of the first trusted labeler if it has one."""

    def __init__(self, loop: QueryLoop, job_name: str) -> None:
        source = loop.router.sources[loop.router.trusted_indices[0]]
        self._store = source.store if source.resumes_from_store else None
        self._job_name = job_name

    def load_checkpoint(self) -> tuple[ErrorCalibrator, bytes | None]:
        """Return the job's calibrator, and its serialized test if one has been started."""
        stored = None
        if self._store is not None:
            stored = self._store.progress.load_checkpoint(self._job_name)
        if stored is None:
            return ErrorCalibrator(), None
        return ErrorCalibrator.from_json(stored.outcomes), stored.test_data

    def save_checkpoint(self, calibrator: ErrorCalibrator, test_data: bytes | None = None) -> None:
        """Save the calibrator, and replace the serialized test unless ``test_data`` is None."""
        if self._store is not None and self._store.is_writable:
            self._store.progress.save_checkpoint(self._job_name, calibrator.to_json(), test_data)


class InMemoryCheckpoint(NamedTuple):
    """A test of a pool in memory, with its whole sequence of items and predictions.

    Attributes
    ----------
    test : AcceptanceTest
        The test.
    classes : list
        The classes to which the codes in ``test.predictions`` refer.
    """

    test: AcceptanceTest
    classes: list[Label]

    @classmethod
    def from_bytes(cls, data: bytes) -> "InMemoryCheckpoint":
        """Deserialize the output of `to_bytes`."""
        with np.load(io.BytesIO(data)) as arrays:
            parameters = _parse_parameters(arrays["terms"].tolist())
            test = AcceptanceTest(parameters, arrays["items"], arrays["guesses"], arrays["draws"])
            return cls(test, json.loads(str(arrays["classes"])))

    def to_bytes(self) -> bytes:
        """Serialize the checkpoint as a NumPy archive."""
        buffer = io.BytesIO()
        np.savez(
            buffer,
            terms=list(self.test.parameters),
            classes=json.dumps(self.classes, default=np.generic.item),
            items=self.test.items,
            guesses=self.test.predictions,
            draws=self.test.sampled_indices,
        )
        return buffer.getvalue()


class TrainingRows(NamedTuple):
    """The pool indices of the rows whose trusted and weak labels a model is trained on."""

    trusted_indices: IntArray
    weak_indices: IntArray


class PartitionedCheckpoint(NamedTuple):
    """A test of a Dask collection, as the inputs from which its sequence can be recomputed.

    Attributes
    ----------
    parameters : AcceptanceParameters
        The parameters of the test.
    sampling_rate : float
        The probability with which each row is sampled.
    salt : int
        The seed of the sampling indicators.
    excluded_indices : ndarray
        The pool indices of the rows that were labeled before the test, and are not sampled.
    training_rows : TrainingRows
        The rows from which the predictions and their order are learned.
    """

    parameters: AcceptanceParameters
    sampling_rate: float
    salt: int
    excluded_indices: IntArray
    training_rows: TrainingRows

    @classmethod
    def from_bytes(cls, data: bytes) -> "PartitionedCheckpoint":
        """Deserialize the output of `to_bytes`."""
        with np.load(io.BytesIO(data)) as arrays:
            *parameter_values, sampling_rate = arrays["terms"].tolist()
            return cls(
                _parse_parameters(parameter_values),
                sampling_rate,
                int(arrays["salt"]),
                arrays["known"],
                TrainingRows(arrays["judged"], arrays["heard"]),
            )

    def to_bytes(self) -> bytes:
        """Serialize the checkpoint as a NumPy archive."""
        buffer = io.BytesIO()
        np.savez(
            buffer,
            terms=[*self.parameters, self.sampling_rate],
            salt=np.uint64(self.salt),
            known=self.excluded_indices,
            judged=self.training_rows.trusted_indices,
            heard=self.training_rows.weak_indices,
        )
        return buffer.getvalue()


def build_in_memory_job_name(config: PoolLabelingConfig, labels: ItemLabels) -> str:
    """Return a job name that does not depend on the order of the rows."""
    return f"{_describe_guarantee(config)}, items={labels.compute_digest():x}"


def build_partitioned_job_name(
    config: PoolLabelingConfig, labels: ItemLabels, is_in_sample: BoolArray
) -> str:
    """Return a job name that depends only on the random sample within the working set."""
    sample_digest = labels.hashes[labels.row_items[is_in_sample]].sum()
    return f"{_describe_guarantee(config)}, rows={labels.row_count}, sample={sample_digest:x}"


def compute_segment_seed(prefix: str, test: AcceptanceTest, labels: ItemLabels) -> int:
    """Return a seed that differs for each segment of each test, so no indicator is reused."""
    progress = (test.parameters.remaining_delta, len(test.items))
    return hash_text(f"{prefix}, {progress}, {labels.count_labeled_items()}")


def _describe_guarantee(config: PoolLabelingConfig) -> str:
    return f"{config.objective.name}, delta={config.delta!r}"


def _parse_parameters(values: list[float]) -> AcceptanceParameters:
    delta, remaining_delta, acceptance_number, abstention_allowance = values
    return AcceptanceParameters(
        delta, remaining_delta, int(acceptance_number), int(abstention_allowance)
    )
