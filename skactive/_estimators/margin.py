"""Margin-based active learning."""

import warnings
from copy import deepcopy
from functools import partial
from numbers import Integral, Real
from typing import Literal, TypeAlias, get_args

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator

from skactive._bounds.base import RiskBound
from skactive._bounds.holdout import HoldoutBound
from skactive._config import BudgetValue, ClassWeight
from skactive._data.containers import count_rows, subsample_rows
from skactive._estimators.classifier import ActiveClassifier
from skactive._estimators.inputs import MAX_SEED
from skactive._estimators.parameters import AuditValue, BuiltinHypotheses, RandomStateValue
from skactive._estimators.validation import check_choice
from skactive._models.kernel_model import KernelModel
from skactive._models.margin_model import MarginScheduleModel
from skactive._preprocessing.adapters import RawAndParsedAdapter, RawAndParsedRows
from skactive._preprocessing.base import InputAdapter
from skactive._solvers.estimator_adapter import get_weight_parameter
from skactive._strategies.base import QueryStrategy
from skactive._strategies.margin_rounds import MarginScheduleStrategy
from skactive._strategies.variance_reduction import VarianceReduction
from skactive._targets.classification import ClassificationTarget
from skactive._typing import TableLike
from skactive.version_space import Band

Schedule: TypeAlias = Literal["auto", "noise_adaptive", "known_noise"]

# The range of the number of rows in the trial fit that validates ``estimator``. Heuristic.
_MIN_TRIAL_ROWS = 20
_MAX_TRIAL_ROWS = 200


class MarginActiveClassifier(ActiveClassifier):
    """Active classifier that queries rows in a shrinking band around the decision boundary.

    The band narrows as labels arrive. The model is either the built-in one or any scikit-learn
    classifier. A random sample of the labels, the audit, bounds its error.

    Parameters
    ----------
    budget : "auto", int, float or None, default="auto"
        The maximum number of labels to query, including the audit. "auto" is 200 for a pool, plus
        ``5 * sqrt(n)`` for ``n`` streamed rows. An int is a total over all calls, a float is a
        fraction of the rows seen, and None is unlimited.
    C0 : float, default=None
        The scale of the band. A larger value widens the band, so querying stops later. With a
        published schedule, it multiplies the published width.
    hypotheses : {"auto", "linear"}, default="auto"
        The hypothesis class. "auto" is linear separators over features that are learned from the
        unlabeled rows, and "linear" is linear separators over the columns. With a published
        schedule, centered rows on the unit sphere are used unchanged in both cases.
    schedule : {"auto", "noise_adaptive", "known_noise"}, default="auto"
        How the band narrows. "auto" narrows it as fast as the labels allow. The other two are the
        published schedules, which require two classes.
    alpha : float in (0, 1), default=None
        The Tsybakov noise exponent that ``schedule="known_noise"`` assumes.
    estimator : classifier, default=None
        A scikit-learn classifier to use instead of the built-in model. It receives the rows in
        their original form, or the output of ``encoder``. If it is already fitted, it selects the
        first batch.
    encoder : transformer, default=None
        Converts rows to features, instead of the built-in preprocessing. A clone is fitted without
        labels on the rows of the first call.
    delta : float, default=0.05
        The probability that `excess_risk_bound_` does not hold.
    tol : float, default=None
        Stop querying once `excess_risk_bound_` is at most this value.
    audit : "auto" or float, default="auto"
        The fraction of the labels that is used for the bound instead of for training. "auto" is
        0.15, or at least 0.5 with ``tol``.
    batch_size : int, default=1
        The number of rows per call of the labeler.
    class_weight : dict or "balanced", default=None
        The weight of an error on each class. It shifts the decision boundary, but the bound still
        refers to the unweighted error rate.
    random_state : int, RandomState instance or None, default=None
        Controls all random choices. With None, the seed comes from the store of an `Oracle`, or
        for `ask` without an Oracle from the pool, so that a rerun selects the same rows.
    verbose : int, default=0
        If nonzero, show a progress bar with the label count, the estimated error and the bound.
        This requires tqdm.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The observed and declared classes, sorted.
    query_log_ : QueryLog
        One record per label, in the order of arrival.
    n_queries_ : int
        The number of labels queried, in this run or an earlier one, without known labels.
    cost_ : float
        The total cost of the queried labels. A label costs 1 unless its Oracle sets ``cost``.
    stop_reason_ : str
        The reason for which the last call stopped querying: "budget", "tol", "agreement",
        "one_hypothesis", "rows", "pending" or "interrupted".
    pending_ : ndarray of int
        The positions in the latest pool of the rows from `ask` that have no label yet.
    excess_risk_bound_ : float
        An upper bound on the model's risk minus the lowest risk in its hypothesis class. It holds
        with probability ``1 - delta``.
    bound_labelers_ : dict
        The fraction of the bound's labels from each labeler, by its id in `query_log_`.
    labeler_reliability_ : ndarray of shape (n_labelers,)
        The estimated accuracy of each labeler. Only defined for several labelers.
    version_space_ : Band or Cone
        The hypotheses that are still plausible, given the labels.
    column_kinds_ : dict
        The inferred type of each column: "number", "date", "category", "text", "id" or "constant".
    feature_importances_ : ndarray of shape (n_columns,)
        The importance of each column for the predictions, in the order of `column_kinds_`.
    coef_ : ndarray of shape (n_classes, n_coefficients) or (1, n_coefficients)
        The weights, whose columns `coef_names` names. Only defined for a linear model.
    intercept_ : ndarray of shape (n_classes,) or (1,)
        The intercepts. Only defined for a linear model.
    estimator_ : classifier
        The fitted clone of ``estimator``, whose classes are indices into `classes_`. Only defined
        if ``estimator`` is set.
    encoder_ : transformer
        The fitted clone of ``encoder``. Only defined if ``encoder`` is set.
    n_features_in_ : int
        The number of columns of ``X``. Only defined if ``X`` has columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names of ``X``. Only defined if they are all strings.

    References
    ----------
    Wang and Singh (2016). *Noise-adaptive Margin-based Active Learning and Lower Bounds*. AAAI.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from skactive import MarginActiveClassifier
    >>> X, y = make_moons(1000, noise=0.05, random_state=0)
    >>> clf = MarginActiveClassifier(budget=20, audit=0, random_state=0).fit(X, y)
    >>> clf.n_queries_
    20
    >>> clf.score(X, y)
    1.0
    """

    hypotheses: BuiltinHypotheses

    _fixed_parameter_names = (
        "hypotheses",
        "schedule",
        "alpha",
        "estimator",
        "encoder",
        "audit",
        "random_state",
    )

    def __init__(
        self,
        budget: BudgetValue = "auto",
        *,
        C0: float | None = None,
        hypotheses: BuiltinHypotheses = "auto",
        schedule: Schedule = "auto",
        alpha: float | None = None,
        estimator: BaseEstimator | None = None,
        encoder: BaseEstimator | None = None,
        delta: float = 0.05,
        tol: float | None = None,
        audit: AuditValue = "auto",
        batch_size: int = 1,
        class_weight: ClassWeight = None,
        random_state: RandomStateValue = None,
        verbose: int = 0,
    ) -> None:
        self.budget = budget
        self.C0 = C0
        self.hypotheses = hypotheses
        self.schedule = schedule
        self.alpha = alpha
        self.estimator = estimator
        self.encoder = encoder
        self.delta = delta
        self.tol = tol
        self.audit = audit
        self.batch_size = batch_size
        self.class_weight = class_weight
        self.random_state = random_state
        self.verbose = verbose

    @property
    def estimator_(self) -> BaseEstimator:
        """The fitted clone of ``estimator``, whose classes are indices into `classes_`."""
        version_space = self.version_space_
        if not isinstance(version_space, Band) or version_space.estimator is None:
            raise AttributeError(
                "estimator_ needs an estimator, and at least 10 labels of two or more classes."
            )
        return version_space.estimator

    def _create_input_adapter(self, X: TableLike) -> InputAdapter:
        if self.estimator is None:
            return super()._create_input_adapter(X)
        return RawAndParsedAdapter(X)

    def _check_stream_parameters(self) -> None:
        if self.schedule != "auto" and not isinstance(self.budget, Integral):
            raise ValueError(
                f"schedule={self.schedule!r} plans its rounds in advance, so a stream needs an int "
                f"budget; got budget={self.budget!r}."
            )

    def _create_components(
        self, X: TableLike, rng: np.random.Generator
    ) -> tuple[QueryStrategy, RiskBound]:
        check_choice(self.hypotheses, "hypotheses", get_args(BuiltinHypotheses))
        self._check_schedule()

        if self.schedule == "auto":
            kernel_model = self._create_kernel_model(X, rng)
            return VarianceReduction(kernel_model, rng), HoldoutBound(kernel_model)

        preprocess = self._input_adapter.validate_and_transform
        schedule_model = MarginScheduleModel(self.hypotheses, self.alpha, preprocess, rng)
        return MarginScheduleStrategy(schedule_model), HoldoutBound(schedule_model)

    def _check_schedule(self) -> None:
        """Validate ``schedule`` and the parameters that depend on it."""
        check_choice(self.schedule, "schedule", get_args(Schedule))
        if self.schedule == "known_noise":
            if not (isinstance(self.alpha, Real) and 0 < float(self.alpha) < 1):
                raise ValueError(
                    f"schedule='known_noise' needs an alpha in (0, 1); got {self.alpha!r}."
                )
        elif self.alpha is not None:
            raise ValueError(
                f"alpha only applies to schedule='known_noise'; got schedule={self.schedule!r}."
            )

        if self.schedule != "auto" and self.estimator is not None:
            raise ValueError(
                f"schedule={self.schedule!r} fits its own linear separator. Omit estimator, or use "
                "schedule='auto'."
            )

    def _create_kernel_model(self, X: TableLike, rng: np.random.Generator) -> KernelModel:
        base_estimator = None
        warm_start_estimator = None
        if self.estimator is not None:
            _check_base_estimator(self.estimator, self.class_weight)
            base_estimator = _clone_with_seed(self.estimator, int(rng.integers(MAX_SEED)))
            self._run_trial_fit(base_estimator, X)
            if len(getattr(self.estimator, "classes_", ())) > 1:
                warm_start_estimator = deepcopy(self.estimator)

        create_space = partial(
            Band,
            preprocess=self._input_adapter.validate_and_transform,
            base_estimator=base_estimator,
            warm_start_estimator=warm_start_estimator,
        )
        return KernelModel(ClassificationTarget(), self.hypotheses, create_space, rng)

    def _run_trial_fit(self, estimator: BaseEstimator, X: TableLike) -> None:
        """Fit a clone on synthetic labels, so that it rejects bad input before any query."""
        if count_rows(X) < _MIN_TRIAL_ROWS:
            return

        rows = self._input_adapter.transform(subsample_rows(X, _MAX_TRIAL_ROWS))
        assert isinstance(rows, RawAndParsedRows)
        labels = np.arange(count_rows(rows.raw)) % 2
        # The labels are unrelated to the rows, so the fit need not converge.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            clone(estimator).fit(rows.raw, labels)


def _check_base_estimator(estimator: BaseEstimator, class_weight: ClassWeight) -> None:
    if not (hasattr(estimator, "__sklearn_tags__") and is_classifier(estimator)):
        raise ValueError(f"estimator must be a scikit-learn classifier; got {estimator!r}.")
    if isinstance(estimator, FrozenEstimator):
        raise ValueError(
            "estimator is a FrozenEstimator, which cannot learn from the labels. Pass the "
            "classifier that it wraps."
        )
    if class_weight is not None and not get_weight_parameter(estimator):
        raise ValueError(
            f"class_weight needs an estimator whose fit takes sample_weight; got {estimator!r}."
        )


def _clone_with_seed(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    """Return a clone in which ``seed`` replaces every ``random_state`` that is None."""
    cloned = clone(estimator)
    seeds = {
        name: seed
        for name, value in cloned.get_params().items()
        if name.endswith("random_state") and value is None
    }
    cloned.set_params(**seeds)
    return cloned
