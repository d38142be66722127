"""The hypotheses with nearly minimal squared loss: an ellipsoid around the ridge solution."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import softmax

from skactive._data.containers import get_batch_slices, to_indexable
from skactive._features.kernel import INTERCEPT_VARIANCE
from skactive._features.table_views import LinearViewTransformer, ViewTransformer
from skactive._features.view_set import ViewSet
from skactive._solvers.kernel_ridge import LowRankKernelRidge, Moments
from skactive._solvers.stacking import StackedPosterior
from skactive._targets.base import CodeArray, TargetType
from skactive._targets.class_scores import compute_expected_confusion
from skactive._typing import FloatArray, Preprocessor, TableLike
from skactive._utils.pickling import get_state_without_caches
from skactive._utils.threads import map_on_threads
from skactive.losses import LOSSES, LossName

# The C0 that None stands for. Chosen empirically.
_DEFAULT_C0 = 8.0

# The next four thresholds apply at the default C0 and scale with sqrt(C0). Chosen empirically.
# In logits. Once no row has a smaller margin, more labels gain at most a few tenths of a
# percentage point of accuracy.
_STOPPING_MARGIN = 2.0
# In logits.
_MAX_RADIUS = 6.0
# The disagreement region holds at least this fraction of the rows, and at least the following
# multiple of the error rate. It then contains about 90% of the errors.
_MIN_REGION_FRACTION = 0.2
_REGION_FRACTION_PER_ERROR = 3.0

# The standard deviation of a uniformly random binary label, divided by that of a label with an
# error rate of 1/60.
_WORST_CASE_NOISE_FACTOR = 4.0
# The fraction of a pool that may remain uncertain when C0 is a quarter of the default. Heuristic.
_UNCERTAIN_FRACTION = 0.01
# With fewer labels, large margins may only mean that a class has not been seen yet. Heuristic.
_SMALL_SAMPLE_LABEL_COUNT = 100

# Floors on the standard deviation of a margin, in logits. Chosen empirically.
ACQUISITION_STD_FLOOR = 1.8
_STANDARDIZATION_STD_FLOOR = 0.45

# The smallest positive query probability, which limits importance weights to 50.
_MIN_QUERY_PROBABILITY = 0.02
# The floor on the held-out error, which limits the worst-case variance factor to 10.
_MIN_HELD_OUT_ERROR = 0.1

# Floors that avoid a division by zero or the logarithm of zero.
EPSILON = 1e-12
_MIN_THRESHOLD_SCALE = 1e-9


@dataclass(frozen=True, repr=False, eq=False)
class Ellipsoid:
    """The version space of IWAL and IWAL-σ for ``hypotheses="auto"`` and ``"linear"``.

    Its hypotheses are taken to disagree on the rows whose margin, the difference between the two
    largest calibrated logits, is below `radius`. The ellipsoid determines when querying stops. It
    gives no guarantee: the bound comes from the audit.
    """

    views: ViewTransformer
    posterior: StackedPosterior
    # A sample of the pool or stream, over which averages and quantiles are estimated.
    reference_rows: ViewSet
    # One weight per class, "balanced" or None.
    class_weight: FloatArray | str | None
    C0: float | None
    # The labeled fraction of the population from which `reference_rows` was drawn.
    labeled_fraction: float = 0.0
    loss: LossName = "zero_one"
    # True for IWAL. IWAL-σ estimates the noise instead.
    worst_case_noise: bool = False
    # Converts the rows that a user passes to `disagreement`.
    preprocess: Preprocessor = to_indexable

    def __repr__(self) -> str:
        return f"Ellipsoid(radius={self.radius:.2f} logits, {self._format_summary()})"

    def __getstate__(self) -> dict[str, object]:
        return get_state_without_caches(self)

    @cached_property
    def radius(self) -> float:
        """The margin, in logits, below which a row is in the disagreement region.

        As under a bounded disagreement coefficient, the fraction of rows in the region is a
        multiple of the estimated error rate.
        """
        scale = self._threshold_scale
        error_rate = 1 - softmax(self._reference_logits, axis=1).max(axis=1).mean()
        min_fraction = _MIN_REGION_FRACTION * max(self._small_sample_factor, 1)
        region_fraction = scale * max(min_fraction, _REGION_FRACTION_PER_ERROR * error_rate)

        # The labeled rows had some of the smallest margins before the model was fitted to them.
        unlabeled_fraction = np.clip(region_fraction - self.labeled_fraction, 0, 1)
        radius = np.quantile(self._compute_reference_margins(), unlabeled_fraction)

        max_radius = scale * _MAX_RADIUS * (1 + self._small_sample_factor**2)
        return float(np.clip(radius, scale * _STOPPING_MARGIN, max_radius))

    @property
    def centre(self) -> FloatArray:
        """The coefficients of the hypothesis at the center of the ellipsoid.

        The shape is (n_classes, n_coefficients), or (n_coefficients,) for two classes. There is
        one coefficient per feature if ``hypotheses="linear"``, and otherwise one per basis row of
        the kernel.
        """
        if self.ridge.kernel.is_linear:
            coef, _ = self.compute_hyperplanes()
        else:
            coef = self.ridge.coef.T
        return coef if self._target.n_outputs > 2 else coef[1]

    @property
    def disputed(self) -> float:
        """The fraction of the rows that are in the disagreement region."""
        return float(np.mean(self._compute_reference_margins() < self.radius))

    def disagreement(self, X: TableLike) -> FloatArray:
        """Compute how much the hypotheses of the version space disagree on each row.

        Parameters
        ----------
        X : table-like of length n_samples
            Rows in any form that the estimator's ``predict`` accepts.

        Returns
        -------
        disagreement : ndarray of shape (n_samples,)
            Values in [0, 1]. For the zero-one loss, the value is 1 on the decision boundary and 0
            outside the disagreement region. For a convex loss, it is the query probability.
        """
        return self.compute_disagreement(self.preprocess(X))

    @property
    def ridge(self) -> LowRankKernelRidge:
        """The ridge regression at the center of the ellipsoid."""
        return self.posterior.ridge

    @property
    def uses_builtin_model(self) -> bool:
        """Whether `posterior`, and no estimator of the user's, provides the scores."""
        return True

    @property
    def stopping_margin(self) -> float:
        """The margin, in logits, above which a row is no reason to continue querying."""
        margin = self._threshold_scale * _STOPPING_MARGIN * (1 + self._small_sample_factor**2)
        return _WORST_CASE_NOISE_FACTOR * margin if self.worst_case_noise else margin

    @property
    def max_uncertain_fraction(self) -> float:
        """The fraction of a pool that may be below `stopping_margin` when querying stops.

        It is positive if ``C0`` is below the default, since label noise keeps some rows on the
        decision boundary however small the margin is.
        """
        inverse_scale = 1 / max(self._threshold_scale, _MIN_THRESHOLD_SCALE)
        return _UNCERTAIN_FRACTION * max(inverse_scale - 1, 0)

    @cached_property
    def logit_offsets(self) -> FloatArray:
        """The centered logarithms of the class weights, of shape (n_classes,)."""
        if self.class_weight is None:
            return np.zeros(self._target.n_outputs, dtype=np.float32)

        if isinstance(self.class_weight, str):
            # The labeled rows are not a random sample, so the model estimates the class priors.
            weights = 1 / softmax(self._reference_logits, axis=1).mean(axis=0)
        else:
            weights = self.class_weight
        log_weights = np.log(np.maximum(weights, EPSILON))
        return log_weights - log_weights.mean()

    @cached_property
    def reference_scores(self) -> FloatArray:
        """The uncalibrated scores of `reference_rows`, of shape (n_samples, n_outputs)."""
        return self._compute_acquisition_scores(self.reference_rows)

    def with_fitted_estimator(
        self, rows: TableLike, codes: CodeArray, sample_weight: FloatArray
    ) -> Self:
        """Return the version space with the user's estimator, if any, fitted to labeled rows.

        Parameters
        ----------
        rows : table-like of length n_samples
            The preprocessed labeled rows.
        codes : ndarray of shape (n_samples,)
            Their encoded labels.
        sample_weight : ndarray of shape (n_samples,)
            Their weights.

        Returns
        -------
        space : Ellipsoid
            This instance, since only a `Band` can have an estimator.
        """
        return self

    def compute_disagreement(self, rows: TableLike) -> FloatArray:
        """Compute `disagreement` for rows that are already preprocessed."""
        if self.loss == "zero_one":
            return self._map_over_batches(self._compute_zero_one_disagreement, rows)
        return self._map_over_batches(self._compute_query_probabilities, rows)

    def compute_scores(self, rows: TableLike) -> FloatArray:
        """Compute calibrated logits with class weights, of shape (n_samples, n_outputs).

        For a linear kernel the calibration is linearized, so that the result is linear too.
        """
        scores = self._map_over_batches(self.posterior.predict, rows)
        calibration = self.posterior.calibration
        if self.ridge.kernel.is_linear:
            return calibration.mean_slope * scores + self.logit_offsets
        return calibration.compute_logits(scores) + self.logit_offsets

    def compute_decision_scores(self, rows: TableLike) -> FloatArray:
        """Compute scores with the same argmax as `compute_scores`, faster where possible."""
        if self.class_weight is None and self.uses_builtin_model:
            return self._map_over_batches(self.posterior.predict_decision_scores, rows)
        return self.compute_scores(rows)

    def predict_proba(self, rows: TableLike) -> FloatArray:
        """Compute the class probabilities of preprocessed rows, of shape (n_samples, n_classes)."""
        logits = self.compute_scores(rows)
        if self.ridge.kernel.is_linear:
            calibration = self.posterior.calibration
            logits = calibration.compute_logits(logits / calibration.mean_slope)
        return softmax(logits, axis=1)

    def predict_proba_from_views(self, rows: ViewSet) -> FloatArray:
        """Compute the class probabilities of rows whose views are available."""
        logits = self.posterior.calibration.compute_logits(self.posterior.predict(rows))
        return softmax(logits + self.logit_offsets, axis=1)

    def compute_moments(self, rows: ViewSet) -> Moments:
        """Compute the uncalibrated scores by which rows are selected, and their variance.

        Class weights are not applied. They move the decision threshold, but the most informative
        rows are still those where the classes are equally probable.
        """
        return self.posterior.compute_moments(rows)

    def compute_calibrated_margins(self, scores: FloatArray) -> FloatArray:
        """Convert the scores of `compute_moments` to margins in logits, of shape (n_samples,)."""
        return self._target.compute_margins(self.posterior.calibration.compute_logits(scores))

    def compute_standardized_margins(self, scores: FloatArray, variance: FloatArray) -> FloatArray:
        """Compute each row's distance from the decision boundary, in standard deviations."""
        margin_std = self._compute_margin_std(variance, _STANDARDIZATION_STD_FLOOR)
        return self._target.compute_margins(scores) / margin_std

    def compute_log_uncertainty(self, scores: FloatArray, variance: FloatArray) -> FloatArray:
        """Compute the log of a weight that is 1 on the decision boundary and decays with margin.

        The decay is faster for more classes, since all margins are then smaller.
        """
        margin_std = self._compute_margin_std(variance, ACQUISITION_STD_FLOOR)
        standardized_margins = self._target.compute_margins(scores) / margin_std
        return -np.sqrt(self._target.degrees_of_freedom) * standardized_margins**2

    def compute_hyperplanes(self) -> tuple[FloatArray, FloatArray]:
        """Express `compute_scores` as a linear function of the vectorizer's features.

        This requires ``hypotheses="linear"``. It returns the slopes, of shape
        (n_outputs, n_features), and the intercepts, of shape (n_outputs,).
        """
        assert isinstance(self.views, LinearViewTransformer)
        ridge = self.ridge
        kernel = ridge.kernel
        scale = self.posterior.calibration.mean_slope

        slopes_by_view = []
        for component, weight in zip(kernel.components, kernel.weights, strict=True):
            basis = kernel.apply_relevance(component.view, ridge.basis[component.view])
            slopes_by_view.append(scale * weight * (basis.T @ ridge.coef).T)

        intercepts = scale * INTERCEPT_VARIANCE * ridge.coef.sum(axis=0) + self.logit_offsets
        return self.views.to_input_units(np.column_stack(slopes_by_view), intercepts)

    def compute_predicted_fractions(self) -> FloatArray:
        """Estimate the fraction of rows predicted as each class, without class weights."""
        row_count, class_count = self._reference_logits.shape
        predictions = self._reference_logits.argmax(axis=1)
        return np.bincount(predictions, minlength=class_count) / row_count

    def compute_expected_confusion(self) -> FloatArray:
        """Estimate the fraction of rows with each pair of true and predicted class.

        Class weights affect only the predicted class.
        """
        decision_scores = self._reference_logits
        if self.class_weight is not None:
            decision_scores = self.compute_scores(self.reference_rows.raw)

        probabilities = softmax(self._reference_logits, axis=1)
        return compute_expected_confusion(probabilities, decision_scores.argmax(axis=1))

    @property
    def _target(self) -> TargetType:
        return self.posterior.target

    @property
    def _threshold_scale(self) -> float:
        """The factor by which ``C0`` scales the default thresholds."""
        return 1.0 if self.C0 is None else float(np.sqrt(self.C0 / _DEFAULT_C0))

    @property
    def _small_sample_factor(self) -> float:
        """A factor that widens the thresholds, inversely proportional to the number of labels."""
        return _SMALL_SAMPLE_LABEL_COUNT / max(self.ridge.n_samples, 1)

    @cached_property
    def _reference_logits(self) -> FloatArray:
        return self.posterior.calibration.compute_logits(self.reference_scores)

    def _compute_reference_margins(self) -> FloatArray:
        return self._target.compute_margins(self._reference_logits)

    def _compute_acquisition_scores(self, rows: ViewSet) -> FloatArray:
        """Compute uncalibrated scores without class weights, on the scale of `posterior`."""
        return self.posterior.predict(rows)

    def _compute_margin_std(self, variance: FloatArray, std_floor: float) -> FloatArray:
        """Compute the standard deviation of a margin, adding ``std_floor`` logits in quadrature.

        A margin is the difference of two scores with the given ``variance``. Without the floor,
        queries concentrate on the boundary, where labels are pure noise, and learning stalls.
        """
        floor_in_scores = std_floor / self.posterior.calibration.inverse_temperature
        return np.sqrt(2 * variance + floor_in_scores**2)

    def _compute_zero_one_disagreement(self, rows: ViewSet) -> FloatArray:
        margins = self.compute_calibrated_margins(self._compute_acquisition_scores(rows))
        return np.maximum(1 - margins / max(self.radius, EPSILON), 0).astype(float)

    def _compute_query_probabilities(self, rows: ViewSet) -> FloatArray:
        """Compute IWAL's query probability: the range of a convex loss over the ellipsoid."""
        scores, variance, _ = self.compute_moments(rows)

        # IWAL widens the ellipsoid as if the labels were unpredictable.
        variance_factor = 1.0
        if self.worst_case_noise:
            variance_factor = 1 / np.clip(self.posterior.held_out_error, _MIN_HELD_OUT_ERROR, 1)
        radius_in_stds = self._threshold_scale * np.sqrt(2 * _DEFAULT_C0 * variance_factor)

        # Convert to the scale of y * f(x), on which a perfect fit has the margin 1.
        scale = 1 / self._target.target_scale
        margins = scale * self._target.compute_margins(scores)
        half_widths = scale * radius_in_stds * np.sqrt(2 * variance)
        lower = margins - half_widths
        upper = margins + half_widths

        # The loss decreases with the margin, whose sign depends on the label.
        loss = LOSSES[self.loss]
        loss_range = np.maximum(loss(lower) - loss(upper), loss(-upper) - loss(-lower))
        probabilities = np.clip(loss_range, _MIN_QUERY_PROBABILITY, 1)
        return np.where(loss_range > 0, probabilities, 0).astype(float)

    def _map_over_batches(
        self, function: Callable[[ViewSet], FloatArray], rows: TableLike
    ) -> FloatArray:
        """Apply ``function`` to the views of preprocessed rows, in parallel batches."""
        components = self.ridge.kernel.components

        def process_batch(batch: slice) -> FloatArray:
            return function(self.views.transform(rows[batch], components))

        return np.concatenate(map_on_threads(process_batch, get_batch_slices(rows)))

    def _format_summary(self) -> str:
        return f"{self.ridge.n_samples} labels, {self.disputed:.0%} of rows disputed"
