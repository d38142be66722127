"""A weighted sum of kernels over the views, with hyperparameters fitted by marginal likelihood.

See Rasmussen and Williams (2006), *Gaussian Processes for Machine Learning*, section 5.4.1.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.optimize import minimize
from scipy.special import softmax

from skactive._data.containers import count_rows, get_batch_slices, is_sparse, to_dense
from skactive._features.view_set import ViewName, ViewSet
from skactive._typing import FloatArray, IntArray, Matrix
from skactive._utils.pickling import get_state_without_caches

# The prior variance of the intercept, which is a constant term of the kernel. Chosen empirically.
INTERCEPT_VARIANCE = 0.3

# Bounds on the natural logarithms of the hyperparameters. Chosen empirically.
_LOG_WEIGHT_BOUNDS = (-5, 3)
_LOG_RELEVANCE_BOUNDS = (-8, 8)
_LOG_NOISE_BOUNDS = (-4.5, 1)
# For a linear model, labels near the decision boundary resemble pure noise. Without the lower
# maximum, the optimizer would attribute all of the signal to noise.
_LINEAR_LOG_NOISE_BOUNDS = (-4.5, -1.5)

# Stopping criteria of L-BFGS-B. Heuristic: each optimization starts from the last result.
_MAX_ITERATIONS = 10
_RELATIVE_TOLERANCE = 1e-4

# The size of a batch of the kernel matrix. Heuristic: the cells fit in the CPU cache.
_CELLS_PER_BATCH = 1 << 17
_MIN_ROWS_PER_BATCH = 256

# Exponents are clipped at this value, since arithmetic on subnormal numbers is slow.
MIN_EXPONENT = -30


class KernelComponent(NamedTuple):
    """One term of a sum kernel.

    Attributes
    ----------
    view : ViewName
        The view on which the term is computed.
    rate : float or None
        The term is the Gaussian kernel ``exp(-rate * |a - b|**2 / 2)``, or the inner product of
        ``a`` and ``b`` if ``rate`` is None.
    weight : float
        The prior median of the term's weight.
    """

    view: ViewName
    rate: float | None
    weight: float = 0.15


class KernelPrior(NamedTuple):
    """The components of a kernel, and a normal prior on the logarithms of its hyperparameters.

    Attributes
    ----------
    components : tuple of KernelComponent
        The terms of the kernel.
    relevance : tuple of float
        The prior median of each column's relevance. Empty if all columns have the same, fixed one.
    noise : float
        The prior median of the noise variance.
    precision : float
        The prior precision of the log weights and of the log noise.
    log_odds : float
        The log odds of this prior relative to the other priors for the same views.
    is_linear : bool
        Whether the kernel is linear in the input columns.
    relevance_precision : float
        The prior precision of the log relevances.
    rank_source_columns : tuple of int
        The column from which each feature of the view ``RANKS`` is computed.
    """

    components: tuple[KernelComponent, ...]
    relevance: tuple[float, ...] = ()
    noise: float = 0.1
    precision: float = 0.3
    log_odds: float = 0.0
    is_linear: bool = False
    relevance_precision: float = 1.0
    rank_source_columns: tuple[int, ...] = ()

    @property
    def theta(self) -> FloatArray:
        """The prior mean of `Kernel.theta`."""
        weights = [component.weight for component in self.components]
        return np.log([*weights, self.noise, *self.relevance])


@dataclass(frozen=True)
class Kernel:
    """A weighted sum of linear and Gaussian kernels, plus `INTERCEPT_VARIANCE`.

    Attributes
    ----------
    prior : KernelPrior
        The components, and the prior on ``theta``.
    theta : ndarray of shape (n_components + 1 + n_columns,)
        The logarithms of the component weights, of the noise variance and of the unnormalized
        column relevances, in that order.
    """

    prior: KernelPrior
    theta: FloatArray

    @classmethod
    def from_prior(cls, prior: KernelPrior) -> Self:
        """Create the kernel whose hyperparameters are the prior mean."""
        return cls(prior, prior.theta)

    def __getstate__(self) -> dict[str, object]:
        return get_state_without_caches(self)

    @property
    def components(self) -> tuple[KernelComponent, ...]:
        """The terms of the sum."""
        return self.prior.components

    @property
    def is_linear(self) -> bool:
        """Whether the kernel is linear in the input columns."""
        return self.prior.is_linear

    @property
    def is_tabular(self) -> bool:
        """Whether the kernel is nonlinear and has a relevance for each column."""
        return bool(self.prior.relevance) and not self.is_linear

    @cached_property
    def weights(self) -> list[float]:
        """The weight of each component."""
        return np.exp(self.theta[: len(self.components)]).tolist()

    @cached_property
    def noise(self) -> float:
        """The noise variance of a target with sample weight 1."""
        return float(np.exp(self.theta[len(self.components)]))

    @cached_property
    def relevance(self) -> FloatArray:
        """The weight of each column in inner products and squared distances, with mean 1."""
        log_relevance = self.theta[len(self.components) + 1 :]
        if len(log_relevance) == 0:
            return log_relevance
        return softmax(log_relevance) * len(log_relevance)

    @cached_property
    def _source_columns(self) -> dict[ViewName, IntArray]:
        """The source column of each feature, for the views that are weighted by relevance."""
        source_columns: dict[ViewName, IntArray] = {}
        if self.prior.relevance:
            source_columns[ViewName.COLUMNS] = np.arange(len(self.prior.relevance))
        if self.prior.rank_source_columns:
            source_columns[ViewName.RANKS] = np.array(self.prior.rank_source_columns, dtype=int)
        return source_columns

    def __call__(self, A: ViewSet, B: ViewSet) -> FloatArray:
        """Compute the kernel matrix, of shape (n_samples_A, n_samples_B), without the noise."""
        return PartialKernel(self, B)(A)

    def compute_diagonal(self, rows: ViewSet) -> FloatArray:
        """Compute the diagonal of ``self(rows, rows)``: a scalar if no component is linear."""
        total: float | FloatArray = 0.0
        for component, weight in zip(self.components, self.weights, strict=True):
            if component.rate is None:
                squared_norms = self.compute_weighted_norms(component.view, rows[component.view])
                total = total + weight * squared_norms
            else:
                total = total + weight
        return np.asarray(total) + INTERCEPT_VARIANCE

    def count_dimensions(self, rows: ViewSet) -> float:
        """Return the dimension of the feature space, intercept included. It may be infinite."""
        if any(component.rate is not None for component in self.components):
            return np.inf
        return 1 + sum(rows[component.view].shape[1] for component in self.components)

    def apply_relevance(self, view: ViewName, features: Matrix) -> Matrix:
        """Multiply each feature of a view by the relevance of its source column."""
        if view not in self._source_columns:
            return features
        return to_dense(features) * self._get_feature_weights(view, features)

    def compute_weighted_norms(self, view: ViewName, features: Matrix) -> FloatArray:
        """Compute the squared norm of each row of a view, with features weighted by relevance."""
        if view not in self._source_columns:
            return compute_squared_norms(features)
        return (features * features) @ self._get_feature_weights(view, features)

    def _get_feature_weights(self, view: ViewName, features: Matrix) -> FloatArray:
        return self.relevance.astype(features.dtype)[self._source_columns[view]]

    def optimize_hyperparameters(
        self, rows: ViewSet, targets: FloatArray, sample_weight: FloatArray, degrees_of_freedom: int
    ) -> tuple["Kernel", float]:
        """Find the maximum a posteriori ``theta``, starting from the current value.

        The parameters are those of `compute_negative_log_posterior`.

        Returns
        -------
        kernel : Kernel
            A new kernel with the optimized ``theta``.
        negative_log_posterior : float
            The value of the objective at that ``theta``.
        """

        def compute_objective(theta: FloatArray) -> tuple[float, FloatArray]:
            kernel = Kernel(self.prior, theta)
            return kernel.compute_negative_log_posterior(
                rows, targets, sample_weight, degrees_of_freedom
            )

        bounds = [
            *[_LOG_WEIGHT_BOUNDS] * len(self.components),
            _LINEAR_LOG_NOISE_BOUNDS if self.is_linear else _LOG_NOISE_BOUNDS,
            *[_LOG_RELEVANCE_BOUNDS] * len(self.relevance),
        ]
        result = minimize(
            compute_objective,
            self.theta,
            method="L-BFGS-B",
            jac=True,
            bounds=bounds,
            options={"maxiter": _MAX_ITERATIONS, "ftol": _RELATIVE_TOLERANCE},
        )
        return Kernel(self.prior, result.x), float(result.fun)

    def compute_negative_log_posterior(
        self, rows: ViewSet, targets: FloatArray, sample_weight: FloatArray, degrees_of_freedom: int
    ) -> tuple[float, FloatArray]:
        """Compute the negative log posterior of ``theta``, up to a constant, and its gradient.

        Parameters
        ----------
        rows : ViewSet
            The labeled rows.
        targets : ndarray of shape (n_samples, n_outputs)
            The target matrix.
        sample_weight : ndarray of shape (n_samples,)
            The noise variance of a row is `noise` divided by its weight.
        degrees_of_freedom : int
            The dimension of the space that the rows of ``targets`` span.

        Returns
        -------
        value : float
            The negative log posterior.
        gradient : ndarray of the same shape as ``theta``
            Its gradient.
        """
        terms = list(PartialKernel(self, rows).iter_terms(rows))
        noise_variances = self.noise / sample_weight
        covariance = sum(terms) + np.diag(noise_variances) + INTERCEPT_VARIANCE
        inverse_cholesky = compute_inverse_cholesky(covariance)
        inverse = inverse_cholesky.T @ inverse_cholesky
        dual_coef = inverse @ targets

        # The negative log marginal likelihood: equation 5.8, summed over the outputs.
        data_fit = np.vdot(dual_coef, targets) / 2
        complexity = -degrees_of_freedom * np.log(np.diag(inverse_cholesky)).sum()

        # Its derivative with respect to each entry of the covariance, and then to theta: equation
        # 5.9. The derivative of a term with respect to its log weight is the term itself.
        entry_gradient = (degrees_of_freedom * inverse - dual_coef @ dual_coef.T) / 2
        entry_gradient = entry_gradient.astype(terms[0].dtype)
        gradient = [float(np.vdot(entry_gradient, term)) for term in terms]
        gradient.append(float(np.diag(entry_gradient) @ noise_variances))
        if self.prior.relevance:
            gradient.extend(self._compute_log_relevance_gradient(rows, terms, entry_gradient))

        prior_value, prior_gradient = self._compute_prior_penalty()
        value = data_fit + complexity - self.prior.log_odds + prior_value
        return value, np.array(gradient) + prior_gradient

    def _compute_prior_penalty(self) -> tuple[float, FloatArray]:
        """Compute the negative log density of the prior, up to a constant, and its gradient."""
        deviation = self.theta - self.prior.theta
        precision = np.full(len(deviation), self.prior.precision)
        precision[len(self.components) + 1 :] = self.prior.relevance_precision
        return float(precision @ deviation**2 / 2), precision * deviation

    def _compute_log_relevance_gradient(
        self, rows: ViewSet, terms: list[FloatArray], entry_gradient: FloatArray
    ) -> FloatArray:
        """Apply the chain rule from the entries of the kernel matrix to the log relevances."""
        column_count = len(self.relevance)
        gradient = np.zeros(column_count)
        for view, source_columns in self._source_columns.items():
            features = to_dense(rows[view])
            feature_gradient = self._compute_feature_gradient(view, features, terms, entry_gradient)
            gradient += np.bincount(source_columns, feature_gradient, minlength=column_count)

        # Multiply by the Jacobian of the scaled softmax in `relevance`.
        return self.relevance * (gradient - np.mean(gradient * self.relevance))

    def _compute_feature_gradient(
        self,
        view: ViewName,
        features: FloatArray,
        terms: list[FloatArray],
        entry_gradient: FloatArray,
    ) -> FloatArray:
        """Compute the gradient with respect to the weight of each feature of one view.

        For a feature with values ``a`` and ``b``, the derivative of a linear term is
        ``weight * a * b``, and that of a Gaussian term is ``-rate * term * (a - b)**2 / 2``.
        """
        linear_factor = 0.0
        gaussian_factors = np.zeros_like(entry_gradient)
        for component, weight, term in zip(self.components, self.weights, terms, strict=True):
            if component.view != view:
                continue
            if component.rate is None:
                linear_factor += weight
            else:
                gaussian_factors += component.rate * term

        product_factors = entry_gradient * (linear_factor + gaussian_factors)
        square_factors = np.sum(entry_gradient * gaussian_factors, axis=1)
        product_part = np.sum((product_factors @ features) * features, axis=0)
        return product_part - square_factors @ features**2


class PartialKernel:
    """The function ``A -> kernel(A, B)``, with the parts that depend only on ``B`` precomputed."""

    def __init__(self, kernel: Kernel, B: ViewSet) -> None:
        self._kernel = kernel
        self._first_view = kernel.components[0].view
        self._weighted_components = list(zip(kernel.components, kernel.weights, strict=True))

        # For each view of B: the features times their relevance, of shape (n_features, n_samples).
        self._transposed: dict[ViewName, Matrix] = {}
        # For each view of B that has a Gaussian term: half of the squared norms.
        self._half_norms: dict[ViewName, FloatArray] = {}
        for view, rate, _ in kernel.components:
            if view not in self._transposed:
                features = kernel.apply_relevance(view, B[view])
                self._transposed[view] = features.T.tocsr() if is_sparse(features) else features.T
            if rate is not None and view not in self._half_norms:
                self._half_norms[view] = kernel.compute_weighted_norms(view, B[view]) / 2

        column_count = max(count_rows(B[self._first_view]), 1)
        self._batch_size = max(_CELLS_PER_BATCH // column_count, _MIN_ROWS_PER_BATCH)

    def __call__(self, A: ViewSet) -> FloatArray:
        """Compute the kernel matrix, of shape (n_samples_A, n_samples_B)."""
        batches = get_batch_slices(A[self._first_view], self._batch_size)
        if len(batches) <= 1:
            return self._sum_terms(A)

        results = []
        for batch in batches:
            rows = ViewSet({view: A[view][batch] for view in self._transposed})
            results.append(self._sum_terms(rows))
        return np.concatenate(results)

    def iter_terms(self, A: ViewSet) -> Iterator[FloatArray]:
        """Yield the weighted matrix of each component, of shape (n_samples_A, n_samples_B)."""
        products: dict[ViewName, FloatArray] = {}
        exponents: dict[ViewName, FloatArray] = {}
        for (view, rate, _), weight in self._weighted_components:
            if view not in products:
                products[view] = to_dense(A[view] @ self._transposed[view])
            if rate is None:
                yield weight * products[view]
                continue

            if view not in exponents:
                exponents[view] = self._compute_exponents(view, A[view], products[view])
            term = _compute_gaussian(exponents[view], rate)
            term *= weight
            yield term

    def build_expansion(self, coef: FloatArray) -> Callable[[ViewSet], FloatArray]:
        """Return the function ``A -> self(A) @ coef``, for ``coef`` of shape (n_samples_B, k).

        The linear components are collapsed into primal coefficients, so that their cost does not
        depend on the number of rows of ``B``.
        """
        primal_coef: dict[ViewName, Matrix] = {}
        dual_coef_by_rate: dict[ViewName, list[tuple[float, FloatArray]]] = {}
        for (view, rate, _), weight in self._weighted_components:
            transposed = self._transposed[view]
            weighted_coef = weight * coef
            if rate is not None:
                dual_coef = weighted_coef.astype(transposed.dtype)
                dual_coef_by_rate.setdefault(view, []).append((rate, dual_coef))
            elif is_sparse(transposed):
                # Most primal coefficients of a sparse view are 0.
                primal_coef[view] = (transposed @ sparse.csr_array(weighted_coef)).tocsr()
            else:
                primal_coef[view] = (transposed @ weighted_coef).astype(transposed.dtype)

        intercept = INTERCEPT_VARIANCE * coef.sum(axis=0)

        def compute_scores(A: ViewSet) -> FloatArray:
            scores = intercept + np.zeros((count_rows(A[self._first_view]), 1))
            for view, view_coef in primal_coef.items():
                scores += to_dense(A[view] @ view_coef)
            for view, gaussians in dual_coef_by_rate.items():
                for batch in get_batch_slices(A[view], self._batch_size):
                    scores[batch] += self._sum_gaussians(view, A[view][batch], gaussians)
            return scores

        return compute_scores

    def _sum_terms(self, A: ViewSet) -> FloatArray:
        # Each term is added as soon as it is computed, while it is still in the CPU cache.
        terms = self.iter_terms(A)
        total = next(terms)
        for term in terms:
            total += term
        total += INTERCEPT_VARIANCE
        return total

    def _sum_gaussians(
        self, view: ViewName, features: Matrix, gaussians: list[tuple[float, FloatArray]]
    ) -> FloatArray | int:
        """Sum the scores of the Gaussian terms of one view, given their rates and coefficients."""
        products = to_dense(features @ self._transposed[view])
        exponents = self._compute_exponents(view, features, products)
        return sum(_compute_gaussian(exponents, rate) @ coef for rate, coef in gaussians)

    def _compute_exponents(
        self, view: ViewName, features: Matrix, products: FloatArray
    ) -> FloatArray:
        """Compute ``-|a - b|**2 / 2`` for all pairs of rows, given their inner products."""
        exponents = products - self._half_norms[view]
        exponents -= self._kernel.compute_weighted_norms(view, features)[:, None] / 2
        return exponents


def compute_inverse_cholesky(matrix: FloatArray) -> FloatArray:
    """Compute the inverse of the lower Cholesky factor of a positive definite matrix."""
    inverse, _ = lapack.dtrtri(np.linalg.cholesky(matrix), lower=True)
    return inverse


def compute_squared_norms(X: Matrix) -> FloatArray:
    """Compute the squared Euclidean norm of each row."""
    if is_sparse(X):
        return np.asarray(X.multiply(X).sum(axis=1), dtype=X.dtype).ravel()
    return np.einsum("ij,ij->i", X, X)


def _compute_gaussian(exponents: FloatArray, rate: float) -> FloatArray:
    """Compute ``exp(rate * exponents)`` with a single allocation."""
    result = rate * exponents
    result.clip(MIN_EXPONENT, 0, out=result)
    return np.exp(result, out=result)
