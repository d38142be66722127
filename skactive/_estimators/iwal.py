"""Importance-weighted active learning: IWAL and IWAL-σ."""

from copy import copy
from functools import partial
from typing import ClassVar, Self, cast

import numpy as np
from sklearn.base import BaseEstimator

from skactive._bounds.base import RiskBound
from skactive._bounds.betting import BettingBound
from skactive._bounds.holdout import HoldoutBound
from skactive._config import BudgetValue, ClassWeight
from skactive._deviation_bounds import DeviationRule
from skactive._estimators.classifier import ActiveClassifier
from skactive._estimators.parameters import (
    AuditValue,
    BuiltinHypotheses,
    HypothesesValue,
    RandomStateValue,
    has_finite_class,
)
from skactive._estimators.validation import check_choice
from skactive._models.finite_model import FiniteModel
from skactive._models.kernel_model import KernelModel
from skactive._preprocessing.adapters import MatrixAdapter, PassthroughAdapter
from skactive._preprocessing.base import InputAdapter
from skactive._solvers.hypotheses import create_hypotheses
from skactive._strategies.base import QueryStrategy
from skactive._strategies.iwal_finite import FiniteIWALStrategy
from skactive._strategies.iwal_kernel import KernelIWALStrategy
from skactive._strategies.variance_reduction import VarianceReduction
from skactive._targets.classification import ClassificationTarget
from skactive._typing import TableLike
from skactive.losses import LOSSES, LossName
from skactive.version_space import Ellipsoid, FiniteSpace


class _BaseIWALClassifier(ActiveClassifier):
    """Base class of the IWAL variants, which differ in their elimination thresholds."""

    loss: LossName
    deviation: DeviationRule

    # The valid values of ``deviation``, with the default first.
    _deviation_rules: ClassVar[tuple[DeviationRule, ...]]
    _assumes_worst_case_noise: ClassVar[bool]
    _fixed_parameter_names = ("hypotheses", "loss", "deviation", "encoder", "audit", "random_state")

    def __sklearn_clone__(self) -> Self:
        """Clone all parameters except ``hypotheses``, whose classifiers must stay fitted."""
        template = copy(self).set_params(hypotheses="auto")
        cloned = super(_BaseIWALClassifier, template).__sklearn_clone__()
        return cloned.set_params(hypotheses=self.hypotheses)

    def _create_input_adapter(self, X: TableLike) -> InputAdapter:
        if not has_finite_class(self):
            return super()._create_input_adapter(X)
        if _contains_models(self.hypotheses):
            return PassthroughAdapter(X)
        return MatrixAdapter(X, allow_missing=False)

    def _create_components(
        self, X: TableLike, rng: np.random.Generator
    ) -> tuple[QueryStrategy, RiskBound]:
        check_choice(self.loss, "loss", LOSSES)
        check_choice(self.deviation, "deviation", self._deviation_rules)
        if self.deviation == "zero_one" and self.loss != "zero_one":
            raise ValueError(f"deviation='zero_one' needs loss='zero_one'; got loss={self.loss!r}.")

        if has_finite_class(self):
            return self._create_finite_components(rng)
        return self._create_kernel_components(cast(BuiltinHypotheses, self.hypotheses), rng)

    def _create_finite_components(
        self, rng: np.random.Generator
    ) -> tuple[QueryStrategy, RiskBound]:
        space = FiniteSpace(
            create_hypotheses(self.hypotheses),
            self.loss,
            self.deviation,
            self.C0,
            self.delta,
            self._input_adapter.validate_and_transform,
        )
        model = FiniteModel(space)
        risk_bound = BettingBound(model, rng)
        strategy = FiniteIWALStrategy(model, model.reorder_buffer, risk_bound.holdout, rng)
        return strategy, risk_bound

    def _create_kernel_components(
        self, hypotheses: BuiltinHypotheses, rng: np.random.Generator
    ) -> tuple[QueryStrategy, RiskBound]:
        if self.deviation != self._deviation_rules[0]:
            raise ValueError(
                f"deviation={self.deviation!r} needs a finite class; got hypotheses={hypotheses!r}."
            )

        create_space = partial(
            Ellipsoid,
            loss=self.loss,
            worst_case_noise=self._assumes_worst_case_noise,
            preprocess=self._input_adapter.validate_and_transform,
        )
        model = KernelModel(ClassificationTarget(), hypotheses, create_space, rng)
        if self.loss == "zero_one":
            return VarianceReduction(model, rng), HoldoutBound(model)
        return KernelIWALStrategy(model, rng), HoldoutBound(model)


def _contains_models(hypotheses: HypothesesValue) -> bool:
    """Return whether a finite class consists of classifiers or callables, which take raw rows."""
    if not isinstance(hypotheses, list | tuple | np.ndarray) or len(hypotheses) == 0:
        return False
    return callable(hypotheses[0]) or hasattr(hypotheses[0], "predict")


class IWALSigmaClassifier(_BaseIWALClassifier):
    """Active classifier that queries where plausible hypotheses disagree (IWAL-σ).

    The classifier keeps a version space of the hypotheses that fit the labels, and queries rows on
    which they disagree. It estimates the label noise as it learns, so on clean data it needs fewer
    labels than `IWALClassifier`. A random sample of the labels, the audit, bounds its error.

    Parameters
    ----------
    budget : "auto", int, float or None, default="auto"
        The maximum number of labels to query, including the audit. "auto" is 200 for a pool, plus
        ``5 * sqrt(n)`` for ``n`` streamed rows. An int is a total over all calls, a float is a
        fraction of the rows seen, and None is unlimited.
    C0 : float, default=None
        The scale of the threshold that eliminates hypotheses. A larger value keeps more hypotheses,
        widens the disagreement region and queries more labels. For a finite class, None is the
        published or provably valid value. Otherwise None is 8, except that a budget is then used
        up unless the prediction for every row is certain.
    hypotheses : "auto", "linear", array or list, default="auto"
        The hypothesis class. "auto" is linear separators over features that are learned from the
        unlabeled rows, and "linear" is linear separators over the columns. A finite class is an
        array of homogeneous separators, of shape (n_hypotheses, n_features), or a list of fitted
        classifiers or of callables.
    loss : {"zero_one", "hinge", "logistic", "squared"}, default="zero_one"
        The loss. With a convex loss, rows are queried at random and get importance weights. Except
        for a finite class, the loss changes neither the fitting procedure nor the bound.
    deviation : {"betting", "freedman", "modified", "zero_one"}, default="betting"
        The rule that eliminates hypotheses of a finite class. All except "betting" are from
        Shayestehmanesh (2020).
    encoder : transformer, default=None
        Converts rows to features, instead of the built-in preprocessing. A clone is fitted without
        labels on the rows of the first call.
    delta : float, default=0.05
        The probability that `excess_risk_bound_` does not hold.
    tol : float, default=None
        Stop querying once `excess_risk_bound_` is at most this value.
    audit : "auto" or float, default="auto"
        The fraction of the labels that is used for the bound instead of for training. "auto" is
        0.15, or at least 0.5 with ``tol``, or 0 for a finite class.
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
    version_space_ : Ellipsoid or FiniteSpace
        The hypotheses that are still plausible, given the labels.
    column_kinds_ : dict
        The inferred type of each column: "number", "date", "category", "text", "id" or "constant".
    feature_importances_ : ndarray of shape (n_columns,)
        The importance of each column for the predictions, in the order of `column_kinds_`.
    coef_ : ndarray of shape (n_classes, n_coefficients) or (1, n_coefficients)
        The weights, whose columns `coef_names` names. Only defined for a linear model.
    intercept_ : ndarray of shape (n_classes,) or (1,)
        The intercepts. Only defined for a linear model.
    encoder_ : transformer
        The fitted clone of ``encoder``. Only defined if ``encoder`` is set.
    n_features_in_ : int
        The number of columns of ``X``. Only defined if ``X`` has columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names of ``X``. Only defined if they are all strings.

    References
    ----------
    Shayestehmanesh (2020). *Active Learning under the Bernstein Condition for General Losses*.
    MSc thesis, University of Victoria.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from skactive import IWALSigmaClassifier
    >>> X, y = make_moons(1000, noise=0.05, random_state=0)
    >>> clf = IWALSigmaClassifier(budget=20, audit=0, random_state=0).fit(X, y)
    >>> clf.n_queries_
    20
    >>> clf.score(X, y)
    1.0
    """

    _deviation_rules = ("betting", "freedman", "modified", "zero_one")
    _assumes_worst_case_noise = False

    def __init__(
        self,
        budget: BudgetValue = "auto",
        *,
        C0: float | None = None,
        hypotheses: HypothesesValue = "auto",
        loss: LossName = "zero_one",
        deviation: DeviationRule = "betting",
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
        self.loss = loss
        self.deviation = deviation
        self.encoder = encoder
        self.delta = delta
        self.tol = tol
        self.audit = audit
        self.batch_size = batch_size
        self.class_weight = class_weight
        self.random_state = random_state
        self.verbose = verbose


class IWALClassifier(_BaseIWALClassifier):
    """Importance-weighted active classifier that assumes worst-case label noise (IWAL).

    Like `IWALSigmaClassifier`, it queries rows on which plausible hypotheses disagree. Its
    elimination threshold does not adapt to the observed noise, so it stops later on clean data.

    Parameters
    ----------
    budget : "auto", int, float or None, default="auto"
        The maximum number of labels to query, including the audit. "auto" is 200 for a pool, plus
        ``5 * sqrt(n)`` for ``n`` streamed rows. An int is a total over all calls, a float is a
        fraction of the rows seen, and None is unlimited.
    C0 : float, default=None
        The scale of the threshold that eliminates hypotheses. A larger value keeps more hypotheses,
        widens the disagreement region and queries more labels. For a finite class, None is the
        published or provably valid value. Otherwise None is 8, except that a budget is then used
        up unless the prediction for every row is certain.
    hypotheses : "auto", "linear", array or list, default="auto"
        The hypothesis class. "auto" is linear separators over features that are learned from the
        unlabeled rows, and "linear" is linear separators over the columns. A finite class is an
        array of homogeneous separators, of shape (n_hypotheses, n_features), or a list of fitted
        classifiers or of callables.
    loss : {"zero_one", "hinge", "logistic", "squared"}, default="zero_one"
        The loss. With a convex loss, rows are queried at random and get importance weights. Except
        for a finite class, the loss changes neither the fitting procedure nor the bound.
    deviation : {"hoeffding", "disagreement"}, default="hoeffding"
        The rule that eliminates hypotheses of a finite class: that of IWAL or that of IWAL-D.
    encoder : transformer, default=None
        Converts rows to features, instead of the built-in preprocessing. A clone is fitted without
        labels on the rows of the first call.
    delta : float, default=0.05
        The probability that `excess_risk_bound_` does not hold.
    tol : float, default=None
        Stop querying once `excess_risk_bound_` is at most this value.
    audit : "auto" or float, default="auto"
        The fraction of the labels that is used for the bound instead of for training. "auto" is
        0.15, or at least 0.5 with ``tol``, or 0 for a finite class.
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
    version_space_ : Ellipsoid or FiniteSpace
        The hypotheses that are still plausible, given the labels.
    column_kinds_ : dict
        The inferred type of each column: "number", "date", "category", "text", "id" or "constant".
    feature_importances_ : ndarray of shape (n_columns,)
        The importance of each column for the predictions, in the order of `column_kinds_`.
    coef_ : ndarray of shape (n_classes, n_coefficients) or (1, n_coefficients)
        The weights, whose columns `coef_names` names. Only defined for a linear model.
    intercept_ : ndarray of shape (n_classes,) or (1,)
        The intercepts. Only defined for a linear model.
    encoder_ : transformer
        The fitted clone of ``encoder``. Only defined if ``encoder`` is set.
    n_features_in_ : int
        The number of columns of ``X``. Only defined if ``X`` has columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names of ``X``. Only defined if they are all strings.

    References
    ----------
    Beygelzimer, Dasgupta and Langford (2009). *Importance Weighted Active Learning*. ICML.

    Shayestehmanesh (2020). *Active Learning under the Bernstein Condition for General Losses*.
    MSc thesis, University of Victoria.
    Section 3.3 gives the version that is implemented here.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from skactive import IWALClassifier
    >>> X, y = make_moons(1000, noise=0.05, random_state=0)
    >>> clf = IWALClassifier(budget=20, audit=0, random_state=0).fit(X, y)
    >>> clf.n_queries_
    20
    >>> clf.score(X, y)
    1.0
    """

    _deviation_rules = ("hoeffding", "disagreement")
    _assumes_worst_case_noise = True

    def __init__(
        self,
        budget: BudgetValue = "auto",
        *,
        C0: float | None = None,
        hypotheses: HypothesesValue = "auto",
        loss: LossName = "zero_one",
        deviation: DeviationRule = "hoeffding",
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
        self.loss = loss
        self.deviation = deviation
        self.encoder = encoder
        self.delta = delta
        self.tol = tol
        self.audit = audit
        self.batch_size = batch_size
        self.class_weight = class_weight
        self.random_state = random_state
        self.verbose = verbose
