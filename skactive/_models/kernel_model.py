"""The default model: an ellipsoid around a ridge solution, in a kernel learned from the rows."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.special import softmax

from skactive._config import ClassWeight, RunConfig
from skactive._features.kernel import Kernel
from skactive._features.table_views import ViewTransformer
from skactive._features.view_set import ViewSet
from skactive._models.acquisition import AcquisitionState
from skactive._models.base import Model, ModelSummary, get_labels
from skactive._models.feature_learner import FeatureLearner
from skactive._models.fit_cache import FitCache
from skactive._models.predictor import KernelPredictor
from skactive._models.training_set import TrainingSet
from skactive._models.weak_labels import collect_weak_labels
from skactive._pool.data_source import DataSource, PoolSource, StreamSource
from skactive._preprocessing.table_vectorizer import Vectorizer
from skactive._solvers.drift_detection import count_labels_since_drift
from skactive._solvers.kernel_ridge import LowRankKernelRidge
from skactive._solvers.kernel_selection import KernelSelection
from skactive._solvers.labeler_accuracy import LabelLikelihoods
from skactive._solvers.squared_hinge import choose_hinge_steps
from skactive._solvers.stacking import StackedPosterior
from skactive._solvers.weak_label_model import WeakLabelPosterior
from skactive._targets.base import CodeArray, LabelArray, TargetType
from skactive._targets.calibration import compute_noise_free_probabilities
from skactive._typing import FloatArray, TableLike
from skactive._utils.threads import limit_blas_threads
from skactive.version_space import Ellipsoid

# After drift, the earlier labels of a class are excluded if it has this many new ones. Heuristic.
_MIN_LABELS_AFTER_DRIFT = 3

# Takes the first six fields of `Ellipsoid`: the views, the posterior, the reference rows, the class
# weights, C0 and the labeled fraction.
SpaceFactory: TypeAlias = Callable[
    [ViewTransformer, StackedPosterior, ViewSet, FloatArray | str | None, float | None, float],
    Ellipsoid,
]


class _Fit(NamedTuple):
    """A version space, with the intermediate results from which the next fit can start."""

    space: Ellipsoid
    training_views: ViewSet
    kernel_selection: KernelSelection


class KernelModel(Model):
    """A kernel ridge model that is refitted on a schedule.

    A query strategy selects rows with the *acquisition model*, which may lack the latest labels.
    Only `get_acquisition_model` replaces it and keeps the tuned kernels. The version space is
    fitted to all labels on demand, starting from those kernels, and is only memoized. Predictions
    therefore never change which rows are queried.

    Parameters
    ----------
    target : TargetType
        The type of the labels.
    hypotheses : {"auto", "linear"}
        Whether to learn nonlinear or only linear features.
    create_space : callable
        The constructor of the version space.
    rng : numpy.random.Generator
        The generator for the sample of unlabeled rows and for the features.

    Attributes
    ----------
    C0 : float or None
        The estimator's parameter, as last configured.
    """

    def __init__(
        self,
        target: TargetType,
        hypotheses: Literal["auto", "linear"],
        create_space: SpaceFactory,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(target)
        self._create_space = create_space

        self.C0: float | None = None
        self._class_weight: ClassWeight = None
        self._has_tolerance = False

        self._feature_learner = FeatureLearner(hypotheses == "linear", rng)
        self._training_set = TrainingSet(self.log, self._feature_learner)
        self._acquisition = AcquisitionState(self.log, target)
        self._kernel_selection = KernelSelection()
        self._warm_start_cache: FitCache[_Fit] = FitCache()
        self._cold_start_cache: FitCache[_Fit] = FitCache()

    @property
    def can_predict(self) -> bool:
        # The first rows of a stream may all be held out for the audit.
        return self.seen_row_count > 0 and super().can_predict

    @property
    def views(self) -> ViewTransformer:
        return self._feature_learner.fitted.views

    @property
    def kernel(self) -> Kernel:
        return self._kernel_selection.kernel

    @property
    def seen_row_count(self) -> int:
        """The number of rows so far that were available for training."""
        return self._feature_learner.seen_row_count

    @property
    def training_row_count(self) -> int:
        """The number of rows that were selected for training, with or without a label."""
        return self._training_set.row_count

    @property
    def last_acquisition_model(self) -> Ellipsoid | None:
        """The last result of `get_acquisition_model`, or None if it has been invalidated."""
        return self._acquisition.space

    @property
    def acquisition_revision(self) -> int:
        """The revision of the log to which the acquisition model was fitted."""
        return self._acquisition.revision

    @property
    def refit_interval(self) -> int:
        """The number of new labels after which the acquisition model is stale."""
        schedule = self._feature_learner.schedule
        return schedule.compute_refit_interval(
            self._acquisition.revision, self._feature_learner.is_linear
        )

    def configure(self, config: RunConfig) -> None:
        if (config.C0, config.class_weight) != (self.C0, self._class_weight):
            self.C0 = config.C0
            self._class_weight = config.class_weight
            self._discard_fits()
        self._has_tolerance = config.tol is not None

    def start_pool(self, pool: PoolSource) -> None:
        self._feature_learner.add_pool(pool)
        self._refit_features_if_due()

    def start_chunk(self, chunk: StreamSource) -> None:
        self._feature_learner.add_chunk(chunk)
        self._refit_features_if_due()

    def add_training_rows(self, positions: Mapping[int, int], data_source: DataSource) -> None:
        new_row_ids = self._training_set.add_rows(positions, data_source)
        self._acquisition.add_unlearned_rows(new_row_ids)

    def process_new_records(self) -> None:
        """Do nothing: the next fit reads the log."""

    def cancel_query(self, row_id: int) -> None:
        """Do nothing: a fit ignores rows without a label."""

    def get_acquisition_model(self, refit: bool = False) -> Ellipsoid:
        """Return the acquisition model, after a refit if it is stale or ``refit`` is True."""
        space = self._acquisition.space
        if space is not None and not refit and not self.is_acquisition_model_stale():
            return space

        has_new_labels = self._acquisition.revision != self.log.revision
        if self._feature_learner.schedule.is_stream and has_new_labels:
            self._exclude_rows_before_drift()
        fit = self._fit_and_cache_views()
        self._kernel_selection = fit.kernel_selection
        self._acquisition.set_model(fit.space, self.target)
        return fit.space

    def is_acquisition_model_stale(self) -> bool:
        """Return whether `get_acquisition_model` would refit."""
        return (
            self._acquisition.space is None
            or self.has_target_changed()
            or self.log.revision >= self._acquisition.revision + self.refit_interval
        )

    def has_target_changed(self) -> bool:
        """Return whether a class was declared or first observed since the acquisition fit."""
        return self._acquisition.target != self.target

    def get_unlearned_rows(self, max_count: int) -> ViewSet | None:
        """Return the latest selected rows whose labels the acquisition model lacks, if any."""
        row_ids = self._acquisition.unlearned_row_ids[-max_count:]
        return self._training_set.transform_rows(row_ids) if row_ids else None

    def get_training_data(self) -> tuple[TableLike, CodeArray]:
        """Return the labeled training rows, before the view transformer, and their codes."""
        records = self._training_set.get_records()
        codes = self.target.encode_labels(get_labels(records.values()))
        return self._training_set.get_raw_rows(records), codes

    def get_version_space(self) -> Ellipsoid:
        # A rerun from a label store tunes the kernels from their priors. Do the same if tol is set,
        # so that a rerun meets a tolerance that was met before without further queries.
        if self._has_tolerance and not self._feature_learner.schedule.is_stream:
            return self._get_cold_start_fit().space
        return self._get_warm_start_fit().space

    def compute_scores(self, X: TableLike) -> FloatArray:
        return self.get_predictor().compute_scores(X)

    def predict_proba(self, X: TableLike) -> FloatArray:
        return self.get_predictor().predict_proba(X)

    def get_predictor(self, snapshot: bool = False) -> KernelPredictor:
        # A version space is immutable, so every predictor is a snapshot.
        return KernelPredictor(self.get_version_space(), self.target)

    def get_probability_function(self) -> Callable[[ViewSet], FloatArray]:
        if len(self.target.classes) < 2:
            return super().get_probability_function()
        # Refit the acquisition model, so that the next fit starts from the kernels of this one.
        return self.get_acquisition_model(refit=True).predict_proba_from_views

    def get_out_of_sample_probabilities(self) -> tuple[list[int], FloatArray]:
        posterior = self._fit_and_cache_views().space.posterior
        logits = posterior.calibration.compute_logits(posterior.held_out_scores)
        probabilities = softmax(logits[:, : len(self.target.classes)], axis=1)
        indices = [record.index for record in self._training_set.get_records().values()]
        return indices, probabilities

    def summarize(self, *, refit: bool) -> ModelSummary:
        if refit:
            space = self.get_version_space()
        elif self._acquisition.space is None or self.has_target_changed():
            space = self._get_warm_start_fit().space
        else:
            space = self._acquisition.space

        target = self.target

        def predict(X: TableLike) -> LabelArray:
            return target.decode_scores(space.compute_scores(X))

        confusion = (
            space.compute_expected_confusion() if len(target.classes) > 1 else np.ones((1, 1))
        )
        return ModelSummary(predict, space.disputed, confusion)

    def compute_hyperplanes(self) -> tuple[FloatArray, FloatArray]:
        if not self._feature_learner.is_linear:
            return super().compute_hyperplanes()
        return self.get_version_space().compute_hyperplanes()

    def get_sample_and_vectorizer(self) -> tuple[TableLike, Vectorizer]:
        return self._feature_learner.get_sample(), self.views.vectorizer

    @limit_blas_threads()
    def compute_label_likelihoods(self) -> LabelLikelihoods:
        weak_posterior = self._fit_weak_label_posterior()
        if weak_posterior is not None:
            return weak_posterior.compute_label_likelihoods()

        posterior = self._fit_and_cache_views().space.posterior
        records = self._training_set.get_records()
        if not records or not posterior.target.is_multiclass:
            return super().compute_label_likelihoods()

        class_probabilities = compute_noise_free_probabilities(posterior.held_out_scores)
        return LabelLikelihoods(
            labeler_ids=np.array([record.labeler for record in records.values()], dtype=int),
            probabilities=class_probabilities[:, np.arange(len(records)), posterior.codes],
            n_classes=len(self.target.classes),
        )

    @limit_blas_threads()
    def select_rows_to_verify(self, row_ids: Collection[int], max_count: int) -> list[int]:
        weak_posterior = self._fit_weak_label_posterior()
        if weak_posterior is None:
            return []

        # A row on which a trusted labeler has abstained is not offered for verification again.
        last_labeler_ids = {
            row_id: record.labeler for row_id, record in self.log.iter_with_row_ids()
        }
        training_row_ids = list(self._training_set.get_records())
        is_unverified = [
            row_id in row_ids and last_labeler_ids[row_id] in self.weak_labeler_ids
            for row_id in training_row_ids
        ]
        if not any(is_unverified):
            return []

        indices = weak_posterior.select_rows_to_verify(np.flatnonzero(is_unverified), max_count)
        return [training_row_ids[index] for index in indices]

    def _refit_features_if_due(self) -> None:
        if self._feature_learner.is_refit_due():
            self._feature_learner.refit()
            self._training_set.discard_views()
            self._kernel_selection = self._kernel_selection.with_priors(self.views.priors)
            self._discard_fits()

    def _discard_fits(self) -> None:
        self._acquisition.invalidate()
        self._warm_start_cache.clear()
        self._cold_start_cache.clear()

    def _get_cache_key(self) -> tuple[object, ...]:
        """Return the inputs of a fit that can change without a call of `_discard_fits`."""
        return (
            self.log.revision,
            self._training_set.row_count,
            self._training_set.excluded_count,
            len(self._declared_target.declared_classes),
            self._feature_learner.has_seen_pool,
            self.weak_labeler_ids,
            tuple(self.labeler_weights.items()),
        )

    def _get_warm_start_fit(self) -> _Fit:
        """Return the fit to all labels that starts from the kernels of the acquisition model."""
        return self._warm_start_cache.get_or_compute(
            self._get_cache_key(), lambda: self._compute_fit(self._kernel_selection)
        )

    def _get_cold_start_fit(self) -> _Fit:
        """Return the fit to all labels that starts from the kernel priors."""
        return self._cold_start_cache.get_or_compute(
            self._get_cache_key(),
            lambda: self._compute_fit(KernelSelection.from_priors(self.views.priors)),
        )

    def _fit_and_cache_views(self) -> _Fit:
        """Return the warm-start fit, and keep the views that it computed for later fits."""
        fit = self._get_warm_start_fit()
        self._training_set.cache_views(fit.training_views)
        return fit

    @limit_blas_threads()
    def _compute_fit(self, kernel_selection: KernelSelection) -> _Fit:
        """Fit a version space to all labels, without changing the state of the model."""
        target = self.target
        records = self._training_set.get_records()
        training_views = self._training_set.compute_views()
        rows = self._training_set.select_views(training_views, records)
        codes = target.encode_labels(get_labels(records.values()))
        weights = self._compute_record_weights(records.values())

        observations = collect_weak_labels(self.log, records, self.weak_labeler_ids, target)
        if observations is not None:
            weak_posterior = WeakLabelPosterior(
                observations, kernel_selection.kernel, rows, target.n_outputs
            )
            codes = weak_posterior.codes
            weights = weights * weak_posterior.weights

        targets = target.build_target_matrix(codes)
        kernel_selection = kernel_selection.tune(rows, targets, weights, target.degrees_of_freedom)
        kernel = kernel_selection.kernel
        hinge_steps = choose_hinge_steps(kernel, len(codes)) if target.supports_hinge_loss else 0
        ridge = LowRankKernelRidge(kernel, rows, targets, weights, hinge_steps=hinge_steps)

        posterior = StackedPosterior(ridge, target, codes)
        # A model of only a stream has no forest, which would double the running time.
        if self._feature_learner.has_seen_pool:
            posterior = posterior.with_forest(rows, weights)

        space = self._build_space(posterior).with_fitted_estimator(rows.raw, codes, weights)
        return _Fit(space, training_views, kernel_selection)

    def _build_space(self, posterior: StackedPosterior) -> Ellipsoid:
        views, reference_rows = self._feature_learner.fitted
        class_weight = posterior.target.resolve_class_weight(self._class_weight)
        labeled_fraction = posterior.ridge.n_samples / self.seen_row_count
        return self._create_space(
            views, posterior, reference_rows, class_weight, self.C0, labeled_fraction
        )

    def _fit_weak_label_posterior(self) -> WeakLabelPosterior | None:
        """Fit only the weak-label model, which takes a fraction of the time of a full fit."""
        target = self.target
        records = self._training_set.get_records()
        observations = collect_weak_labels(self.log, records, self.weak_labeler_ids, target)
        if observations is None:
            return None

        training_views = self._training_set.compute_views()
        self._training_set.cache_views(training_views)
        rows = self._training_set.select_views(training_views, records)
        return WeakLabelPosterior(observations, self.kernel, rows, target.n_outputs)

    @limit_blas_threads()
    def _exclude_rows_before_drift(self) -> None:
        """Exclude the labels from before a change point, for the classes observed since then."""
        if not self.target.is_multiclass:
            return
        posterior = self._get_warm_start_fit().space.posterior
        recent_count = count_labels_since_drift(posterior.ridge, posterior.codes)
        if recent_count == 0:
            return

        records = list(self._training_set.get_records().items())
        recent_label_counts = Counter(record.label for _, record in records[-recent_count:])
        self._training_set.exclude_rows(
            row_id
            for row_id, record in records[:-recent_count]
            if recent_label_counts[record.label] >= _MIN_LABELS_AFTER_DRIFT
        )
        self._kernel_selection = KernelSelection.from_priors(self.views.priors)
