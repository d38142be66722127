"""The model of the published margin schedules, which narrows a cone of separators in rounds."""

from collections.abc import Mapping, Sequence
from math import inf, pi
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import expit

from skactive._config import ClassWeight, RunConfig
from skactive._data.containers import concatenate_rows
from skactive._features.multi_view import MAX_FIT_ROWS
from skactive._models.base import Model, ModelSummary, get_labels
from skactive._models.feature_learner import REFERENCE_ROW_COUNT
from skactive._models.fit_cache import FitCache
from skactive._models.refit_schedule import POOL_SCHEDULE
from skactive._pool.data_source import DataSource, PoolSource, StreamSource
from skactive._pool.reservoir import ReservoirSample
from skactive._preprocessing.table_vectorizer import Vectorizer
from skactive._solvers.labeler_accuracy import LabelLikelihoods
from skactive._solvers.linear_separator import fit_logistic_regression, minimize_errors
from skactive._targets.class_scores import compute_expected_confusion
from skactive._targets.classification import ClassificationTarget
from skactive._targets.labels import to_label_array
from skactive._typing import FloatArray, Label, Preprocessor, TableLike
from skactive.query_log import QueryRecord
from skactive.version_space._cone import (
    Cone,
    UnitSphereTransform,
    band_width,
    cone_angle,
    count_rounds,
)

# During the first round, the transform is refitted when the rows have grown by this factor.
_TRANSFORM_GROWTH_FACTOR = POOL_SCHEDULE.feature_growth_factor

# A round with less than this fraction of its labels would give a worse separator than the previous
# round. Heuristic.
_MIN_ROUND_FRACTION = 0.5

# Logits per unit of margin, at least. With a slope of 0, all scores would be tied.
_MIN_SLOPE = 1e-3


class _Fit(NamedTuple):
    """The cone if the current round ended now, and the logits per unit of margin."""

    cone: Cone
    slope: float


class MarginScheduleModel(Model):
    """A binary model in which each round fits a separator within the cone of the previous round.

    Parameters
    ----------
    hypotheses : {"auto", "linear"}
        Whether the separators act on learned features or on the columns.
    alpha : float or None
        The noise exponent of the schedule, or None if it is unknown.
    preprocess : callable
        Converts the rows that a user passes to the version space.
    rng : numpy.random.Generator
        The generator for the sample of unlabeled rows and for the seed of the fits.

    Attributes
    ----------
    cone : Cone or None
        The result of the last completed round. None during the first round.
    """

    # Fitted when the first unlabeled rows arrive.
    _sphere: UnitSphereTransform

    def __init__(
        self,
        hypotheses: Literal["auto", "linear"],
        alpha: float | None,
        preprocess: Preprocessor,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(ClassificationTarget())
        self._hypotheses = hypotheses
        self._alpha = alpha
        self._preprocess = preprocess
        self._rng = rng
        self._seed = int(rng.integers(2**63))

        self._C0: float | None = None
        self._class_weight: ClassWeight = None
        self._planned_label_count = 1

        self._sample = ReservoirSample(MAX_FIT_ROWS)
        self._row_count_at_transform_fit = 0

        # By row id, in order of selection. The current round begins at index _round_start.
        self._training_rows: dict[int, TableLike] = {}
        self._round_start = 0
        self._completed_round_count = 0
        self.cone: Cone | None = None
        self._fit_cache: FitCache[_Fit] = FitCache()

    @property
    def can_predict(self) -> bool:
        return self._sample.seen_count > 0 and super().can_predict

    @property
    def training_row_count(self) -> int:
        """The number of rows that were selected for training, with or without a label."""
        return len(self._training_rows)

    @property
    def round_end(self) -> int:
        """The `training_row_count` at which the current round is complete."""
        round_number = self._completed_round_count + 1
        return self._planned_label_count * round_number // self._planned_round_count

    @property
    def is_last_round(self) -> bool:
        """Whether the current round is the last of the schedule."""
        return self._completed_round_count + 1 >= self._planned_round_count

    def set_planned_label_count(self, label_count: int) -> None:
        """Set ``T``, the number of labels that the schedule divides into rounds."""
        self._planned_label_count = label_count

    def has_pending_labels(self) -> bool:
        """Return whether a row of the current round is still unanswered."""
        round_row_ids = list(self._training_rows)[self._round_start :]
        return any(self.log.get_record(row_id) is None for row_id in round_row_ids)

    def end_round(self) -> None:
        """Set `cone` from the labels of the current round, and start the next round."""
        self.cone = self.get_version_space()
        self._round_start = self.training_row_count
        self._completed_round_count += 1

    def configure(self, config: RunConfig) -> None:
        self._C0 = config.C0
        self._class_weight = config.class_weight
        self._fit_cache.clear()

    def declare_classes(self, classes: Sequence[Label]) -> None:
        _check_binary(classes)
        super().declare_classes(classes)

    def start_pool(self, pool: PoolSource) -> None:
        if self.cone is None:
            self._sample.add_pool(pool)
            self._refit_transform_if_due()

    def start_chunk(self, chunk: StreamSource) -> None:
        if self.cone is None:
            self._sample.add_chunk(chunk, self._rng)
            self._refit_transform_if_due()

    def add_training_rows(self, positions: Mapping[int, int], data_source: DataSource) -> None:
        self._training_rows |= {
            row_id: data_source.take_row(position) for row_id, position in positions.items()
        }

    def process_new_records(self) -> None:
        _check_binary(self.target.classes)

    def cancel_query(self, row_id: int) -> None:
        self._training_rows.pop(row_id, None)

    def get_version_space(self) -> Cone:
        return self._get_fit().cone

    def compute_scores(self, X: TableLike) -> FloatArray:
        cone, slope = self._get_fit()
        logits = slope * cone.compute_margins(X)
        if len(self.target.classes) != 2:
            return np.ones((len(logits), 1))
        return np.column_stack([-logits, logits])

    def predict_proba(self, X: TableLike) -> FloatArray:
        scores = self.compute_scores(X)
        return expit(scores) if scores.shape[1] == 2 else scores

    def summarize(self, *, refit: bool) -> ModelSummary:
        probabilities = self.predict_proba(self._sample.get_rows()[:REFERENCE_ROW_COUNT])
        confusion = compute_expected_confusion(probabilities, probabilities.argmax(axis=1))
        version_space_size = 1.0 if self.cone is None else self.cone.angle / pi
        return ModelSummary(self.predict, version_space_size, confusion)

    def compute_hyperplanes(self) -> tuple[FloatArray, FloatArray]:
        if self._hypotheses != "linear":
            return super().compute_hyperplanes()
        cone, slope = self._get_fit()
        coef, intercept = cone.sphere.compute_hyperplane(slope * cone.centre)
        return np.vstack([-coef, coef]), np.append(-intercept, intercept)

    def get_sample_and_vectorizer(self) -> tuple[TableLike, Vectorizer]:
        return self._sample.get_rows(), self._sphere.vectorizer

    def compute_label_likelihoods(self) -> LabelLikelihoods:
        if self.cone is None:
            return super().compute_label_likelihoods()
        records, signed_rows = self._compute_signed_rows(start=0)
        is_correct = signed_rows @ self.cone.centre > 0
        return LabelLikelihoods(
            labeler_ids=np.array([record.labeler for record in records]),
            probabilities=is_correct[None].astype(float),
            n_classes=2,
        )

    @property
    def _planned_round_count(self) -> int:
        return count_rounds(self._planned_label_count)

    def _refit_transform_if_due(self) -> None:
        row_count = self._sample.seen_count
        min_row_count = _TRANSFORM_GROWTH_FACTOR * self._row_count_at_transform_fit
        if row_count > 0 and row_count >= min_row_count:
            rng = np.random.default_rng(self._seed)
            self._sphere = UnitSphereTransform(
                self._sample.get_rows(), self._hypotheses, self._preprocess, rng
            )
            self._row_count_at_transform_fit = row_count

    def _compute_signed_rows(self, start: int) -> tuple[list[QueryRecord], FloatArray]:
        """Return the labeled records from training row ``start`` on, and ``y * x`` for each."""
        records = []
        rows = []
        for row_id in list(self._training_rows)[start:]:
            record = self.log.get_record(row_id)
            if record is not None and record.label is not None:
                records.append(record)
                rows.append(self._training_rows[row_id])

        if not records:
            # Transform one row to obtain the number of features.
            return [], self._sphere.transform(self._sample.get_rows()[:1])[:0]
        is_positive = to_label_array(get_labels(records)) == self.class_labels[-1]
        signs = np.where(is_positive, 1, -1)
        return records, signs[:, None] * self._sphere.transform(concatenate_rows(rows))

    def _get_fit(self) -> _Fit:
        cache_key = (
            self.log.revision,
            self._completed_round_count,
            self._planned_label_count,
            self._row_count_at_transform_fit,
            tuple(self.labeler_weights.items()),
        )
        return self._fit_cache.get_or_compute(cache_key, self._compute_fit)

    def _compute_fit(self) -> _Fit:
        records, signed_rows = self._compute_signed_rows(self._round_start)
        if self.cone is None:
            # The initial cone contains all separators, so its axis is arbitrary.
            cone = Cone(self._sphere, np.eye(signed_rows.shape[1])[0], pi, inf)
            min_label_count = 0.0
        else:
            cone = self.cone
            min_label_count = _MIN_ROUND_FRACTION * (self.round_end - self._round_start)
        if records and len(records) >= min_label_count:
            cone = self._shrink_cone(cone, records, signed_rows)

        _, all_signed_rows = self._compute_signed_rows(start=0)
        margins = all_signed_rows @ cone.centre
        (slope,) = fit_logistic_regression(margins[:, None], np.ones(len(margins)))
        return _Fit(cone, max(float(slope), _MIN_SLOPE))

    def _shrink_cone(self, cone: Cone, records: list[QueryRecord], signed_rows: FloatArray) -> Cone:
        """Return the next cone, centered on the best separator within ``cone``."""
        class_weights = self.target.compute_sample_weights(get_labels(records), self._class_weight)
        weights = self._compute_record_weights(records) * class_weights

        # Use a separate generator, so that a fit for a prediction does not change later queries.
        rng = np.random.default_rng([self._seed, self._completed_round_count])
        separator = minimize_errors(signed_rows, weights, cone.centre, cone.angle, rng)

        angle = cone_angle(self._completed_round_count + 1, self._alpha)
        band = band_width(angle, self._planned_round_count, len(separator))
        if self._C0 is not None:
            band *= self._C0
        return Cone(self._sphere, separator, angle, band)


def _check_binary(classes: Sequence[Label]) -> None:
    if len(classes) > 2:
        raise ValueError(
            f"A published schedule needs two classes; got {to_label_array(classes).tolist()}. "
            "Use schedule='auto'."
        )
