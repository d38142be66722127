"""Tests of the default model's features and solvers, mostly against slow reference formulas."""

from typing import NamedTuple

import numpy as np
import pytest
from helpers import make_gaussian_classes
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.datasets import make_moons
from sklearn.linear_model import RidgeClassifier
from sklearn.neighbors import kneighbors_graph

from skactive import IWALSigmaClassifier, PoolFeatures
from skactive._features.diffusion import DiffusionMap
from skactive._features.kernel import INTERCEPT_VARIANCE, Kernel
from skactive._features.multi_view import MultiViewTransformer
from skactive._features.neighbors import InvertedFileIndex, find_neighbors
from skactive._features.quantiles import BIN_COUNT, PiecewiseLinearEncoder, QuantileTransform
from skactive._features.spectral import compute_leading_eigenvectors
from skactive._features.table_views import LinearViewTransformer
from skactive._features.view_set import ViewName, ViewSet
from skactive._solvers import full_scale_approximation, kernel_ridge
from skactive._solvers.extra_trees import CrossFittedExtraTrees
from skactive._solvers.kernel_ridge import LowRankKernelRidge
from skactive._solvers.kernel_selection import KernelSelection
from skactive._solvers.squared_hinge import choose_hinge_steps
from skactive._solvers.stacking import StackedPosterior
from skactive._strategies.candidate_set import CandidateSet
from skactive._targets.calibration import fit_inverse_temperature, scores_to_logits
from skactive._targets.class_scores import encode_one_hot
from skactive._targets.classification import ClassificationTarget
from skactive.version_space import Ellipsoid

SEEDS = st.integers(0, 1000)
THREE_CLASSES = ClassificationTarget(declared_classes=(0, 1, 2))
TRAIN_COUNT = 30


class Problem(NamedTuple):
    """A small three-class problem, and a kernel with randomly perturbed hyperparameters."""

    transformer: MultiViewTransformer | LinearViewTransformer
    kernel: Kernel
    train_rows: ViewSet
    test_rows: ViewSet
    codes: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def make_problem(seed, transformer_class=MultiViewTransformer):
    rng = np.random.default_rng(seed)
    X, y = make_gaussian_classes(80, 3, seed)
    transformer = transformer_class(X, rng)
    prior = transformer.priors[seed % len(transformer.priors)]
    kernel = Kernel(prior, prior.theta + 0.3 * rng.standard_normal(len(prior.theta)))
    matrices = transformer.transform(X).matrices
    rows = ViewSet({name: matrix.astype(float) for name, matrix in matrices.items()})
    return Problem(
        transformer,
        kernel,
        train_rows=rows.select(slice(TRAIN_COUNT)),
        test_rows=rows.select(slice(TRAIN_COUNT, None)),
        codes=y[:TRAIN_COUNT],
        targets=encode_one_hot(y[:TRAIN_COUNT], 3),
        weights=rng.uniform(0.5, 2, TRAIN_COUNT),
    )


def fit_stacked_posterior(kernel, rows, codes, class_count):
    """Fit the ridge regression and, if it is useful, the forest, with unit sample weights."""
    target = ClassificationTarget(declared_classes=tuple(range(class_count)))
    targets = target.build_target_matrix(codes)
    weights = np.ones(len(codes))
    hinge_steps = choose_hinge_steps(kernel, len(codes))
    ridge = LowRankKernelRidge(kernel, rows, targets, weights, hinge_steps=hinge_steps)
    return StackedPosterior(ridge, target, codes).with_forest(rows, weights)


def make_irregular_columns(row_count, rng):
    """Return normal, heavy-tailed, discrete, shifted, constant and rare binary columns."""
    normal = rng.standard_normal(row_count)
    return np.column_stack(
        [normal, np.exp(9 * normal), normal.round(), 1e12 + normal, np.ones(row_count), normal > 2]
    )


@given(SEEDS, st.sampled_from([MultiViewTransformer, LinearViewTransformer]))
def test_ridge_matches_gaussian_process_regression(seed, transformer_class):
    _, kernel, train_rows, test_rows, _, targets, weights = make_problem(seed, transformer_class)
    gram = kernel(train_rows, train_rows) + np.diag(kernel.noise / weights)
    cross = kernel(test_rows, train_rows)
    expected_scores = cross @ np.linalg.solve(gram, targets)
    expected_covariance = kernel(test_rows, test_rows) - cross @ np.linalg.solve(gram, cross.T)
    expected_held_out = gram[0, 1:] @ np.linalg.solve(gram[1:, 1:], targets[1:])

    ridge = LowRankKernelRidge(kernel, train_rows, targets, weights, hinge_steps=0)
    moments = ridge.compute_moments(test_rows)

    np.testing.assert_allclose(moments.scores, expected_scores, atol=1e-5)
    np.testing.assert_allclose(ridge.predict(test_rows), moments.scores, atol=1e-5)
    np.testing.assert_allclose(moments.variance, np.diag(expected_covariance), atol=1e-5)
    np.testing.assert_allclose(ridge.held_out_scores[0], expected_held_out, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_hinge_steps_converge_to_squared_hinge_solution(seed):
    _, kernel, rows, _, _, targets, weights = make_problem(seed, LinearViewTransformer)
    scaled_columns = rows[ViewName.COLUMNS] * np.sqrt(kernel.weights[0] * kernel.relevance)
    intercept_column = np.full(TRAIN_COUNT, np.sqrt(INTERCEPT_VARIANCE))
    features = np.column_stack([scaled_columns, intercept_column])
    coef_shape = (features.shape[1], targets.shape[1])

    def compute_objective(coef):
        residuals = targets - features @ coef.reshape(coef_shape)
        hinge_losses = np.maximum(np.sign(targets) * residuals, 0)
        return weights @ np.sum(hinge_losses**2, axis=1) / kernel.noise + coef @ coef

    optimal_coef = minimize(compute_objective, np.zeros(coef_shape).ravel()).x.reshape(coef_shape)

    ridge = LowRankKernelRidge(kernel, rows, targets, weights, hinge_steps=2000)

    np.testing.assert_allclose(ridge.predict(rows), features @ optimal_coef, atol=1e-3)


@given(SEEDS)
def test_kernel_log_posterior_and_gradient_match_reference(seed):
    _, kernel, rows, _, _, targets, weights = make_problem(seed)
    prior = kernel.prior
    # Centered one-hot targets of three classes lie in a plane.
    _, _, target_axes = np.linalg.svd(targets)
    planar_targets = targets @ target_axes[:2].T

    def compute_reference(theta):
        candidate = Kernel(prior, theta)
        covariance = candidate(rows, rows) + np.diag(candidate.noise / weights)
        log_likelihood = multivariate_normal(cov=covariance).logpdf(planar_targets.T).sum()
        # The hyperparameters are the weights and the noise, followed by the relevances.
        squares = (theta - prior.theta) ** 2
        variance_squares, relevance_squares = np.split(squares, [len(prior.components) + 1])
        penalty = (prior.precision * variance_squares.sum() + relevance_squares.sum()) / 2
        return penalty - prior.log_odds - log_likelihood - TRAIN_COUNT * np.log(2 * np.pi)

    step_size = 1e-5
    expected_gradient = []
    for step in step_size * np.eye(len(kernel.theta)):
        difference = compute_reference(kernel.theta + step) - compute_reference(kernel.theta - step)
        expected_gradient.append(difference / (2 * step_size))

    value, gradient = kernel.compute_negative_log_posterior(
        rows, targets, weights, degrees_of_freedom=2
    )

    assert value == pytest.approx(compute_reference(kernel.theta))
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-4)


@given(SEEDS)
def test_candidate_set_updates_match_refit(seed):
    transformer, kernel, rows, _, codes, targets, _ = make_problem(seed)

    def fit_ridge(positions):
        labeled_rows = rows.select(np.array(positions))
        weights = np.ones(len(positions))
        return LowRankKernelRidge(kernel, labeled_rows, targets[positions], weights, hinge_steps=0)

    labeled = list(range(10))
    posterior = StackedPosterior(fit_ridge(labeled), THREE_CLASSES, codes[labeled])
    space = Ellipsoid(transformer, posterior, rows, class_weight=None, C0=None)
    unlabeled = np.arange(10, TRAIN_COUNT)
    unlabeled_rows = rows.select(unlabeled)
    moments = space.compute_moments(unlabeled_rows)
    candidates = CandidateSet(space, unlabeled, unlabeled_rows, moments, None)

    for _ in range(4):
        position = candidates.select_next(lambda position: True)
        candidates.observe_target(position, targets[position])
        labeled.append(position)

    expected = fit_ridge(labeled).compute_moments(unlabeled_rows)
    np.testing.assert_allclose(candidates.scores, expected.scores, atol=1e-5)
    np.testing.assert_allclose(candidates.covariance.diagonal(), expected.variance, atol=1e-5)


@given(SEEDS, st.integers(10, 700))
def test_find_neighbors_is_exact(seed, landmark_count):
    rng = np.random.default_rng(seed)
    points = rng.standard_normal((landmark_count + 20, 5)).astype(np.float32)
    queries, landmarks = np.split(points, [20])
    all_distances = cdist(queries, landmarks, "sqeuclidean")

    indices, distances = find_neighbors(queries, landmarks, 10)

    np.testing.assert_allclose(distances, np.sort(all_distances)[:, :10], atol=1e-4)
    np.testing.assert_allclose(distances, np.take_along_axis(all_distances, indices, 1), atol=1e-4)


@pytest.mark.parametrize(("column_count", "min_recall"), [(3, 0.99), (30, 0.7)])
def test_inverted_file_finds_most_nearest_neighbors(column_count, min_recall):
    rng = np.random.default_rng(0)
    points = rng.standard_normal((3300, column_count), dtype=np.float32)
    landmarks, queries = np.split(points, [3000])
    all_distances = cdist(queries, landmarks, "sqeuclidean")
    exact_indices = np.argsort(all_distances)[:, :10]
    index = InvertedFileIndex(landmarks, sparse.csr_array(kneighbors_graph(landmarks, 10)), rng)

    indices, distances = index.find_neighbors(queries, 10)

    assert np.allclose(distances, np.take_along_axis(all_distances, indices, 1), atol=1e-4)
    recalls = [
        np.isin(exact, row).mean() for exact, row in zip(exact_indices, indices, strict=True)
    ]
    assert np.mean(recalls) > min_recall


def test_pool_features_improve_linear_model_with_few_labels():
    X, y = make_moons(1000, noise=0.08, random_state=0)
    baseline_accuracy = RidgeClassifier().fit(X, y).score(X, y)

    features = PoolFeatures(random_state=0).fit_transform(X)
    accuracy = RidgeClassifier(0.1).fit(features[:12], y[:12]).score(features, y)

    assert accuracy > 0.95 > baseline_accuracy


@pytest.mark.parametrize(("seed", "hinge_steps"), [(0, 0), (1, 0), (2, 5)])
def test_residual_correction_recovers_full_rank_solution(seed, hinge_steps, monkeypatch):
    X, y = make_gaussian_classes(300, 3, seed, column_count=400)
    transformer = MultiViewTransformer(X, np.random.default_rng(seed))
    kernel = Kernel.from_prior(transformer.priors[0])
    train_rows = transformer.transform(X[:200])
    test_rows = transformer.transform(X[200:])
    targets = encode_one_hot(y[:200], 3)

    def compute_scores(basis_size, correction_rows):
        monkeypatch.setattr(kernel_ridge, "MAX_BASIS_SIZE", basis_size)
        monkeypatch.setattr(full_scale_approximation, "MAX_CORRECTION_ROWS", correction_rows)
        ridge = LowRankKernelRidge(
            kernel, train_rows, targets, np.ones(200), hinge_steps=hinge_steps
        )
        test_scores = ridge.predict(test_rows)
        np.testing.assert_allclose(ridge.compute_moments(test_rows).scores, test_scores, atol=1e-6)
        return np.vstack([test_scores, ridge.held_out_scores])

    exact = compute_scores(basis_size=200, correction_rows=1)
    fully_corrected = compute_scores(basis_size=50, correction_rows=200)
    partly_corrected = compute_scores(basis_size=50, correction_rows=150)
    uncorrected = compute_scores(basis_size=50, correction_rows=1)

    np.testing.assert_allclose(fully_corrected, exact, atol=1e-3)
    assert np.linalg.norm(partly_corrected - exact) < np.linalg.norm(uncorrected - exact)


def test_forest_held_out_scores_exclude_own_label():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((600, 5))
    random_codes = rng.choice([0, 2], 600)
    negative_target = encode_one_hot(np.array([0]), 3)[0, 1]

    forest = CrossFittedExtraTrees(X, random_codes, np.ones(600), THREE_CLASSES)

    training_accuracy = np.mean(forest.predict(X).argmax(axis=1) == random_codes)
    held_out_accuracy = np.mean(forest.held_out_scores.argmax(axis=1) == random_codes)
    assert training_accuracy > 0.99
    assert held_out_accuracy == pytest.approx(0.5, abs=0.07)
    # No row has class 1.
    np.testing.assert_allclose(forest.held_out_scores[:, 1], negative_target)


def test_forest_weight_is_higher_where_ridge_underfits():
    X = np.random.default_rng(0).random((600, 2))
    transformer = MultiViewTransformer(X, np.random.default_rng(0))
    kernel = Kernel.from_prior(transformer.priors[1])
    rows = transformer.transform(X)
    checkerboard_codes = (X * 5).astype(int).sum(axis=1) % 2
    noisy_linear_codes = (X.sum(axis=1) + np.sin(999 * X[:, 0]) / 2 > 1).astype(int)

    checkerboard = fit_stacked_posterior(kernel, rows, checkerboard_codes, class_count=2)
    noisy_linear = fit_stacked_posterior(kernel, rows, noisy_linear_codes, class_count=2)

    assert checkerboard.forest_weight > 0.9
    assert noisy_linear.forest_weight < 0.6


@pytest.mark.filterwarnings("error")
def test_forest_is_omitted_with_one_or_two_labels_per_class():
    X, _ = make_gaussian_classes(200)
    transformer = MultiViewTransformer(X, np.random.default_rng(0))
    kernel = Kernel.from_prior(transformer.priors[0])
    codes = np.arange(200) % 120

    posterior = fit_stacked_posterior(kernel, transformer.transform(X), codes, class_count=120)

    assert posterior.forest is None


def test_predict_matches_most_probable_class_with_forest():
    X, y = make_gaussian_classes(3000, class_count=3, std=1.5)

    clf = IWALSigmaClassifier().tell(X, range(300), y[:300])

    # `predict` evaluates the forest only on the rows whose class it could change.
    assert clf.version_space_.posterior.forest is not None
    assert np.array_equal(clf.predict(X), clf.predict_proba(X).argmax(axis=1))


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("inverse_temperature", [1, 3, 60])
def test_calibration_recovers_inverse_temperature(n_classes, inverse_temperature):
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((1200, n_classes)) / inverse_temperature
    probabilities = softmax(inverse_temperature * scores_to_logits(scores), axis=1)
    codes = (rng.random((1200, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)

    assert fit_inverse_temperature(scores, codes) == pytest.approx(inverse_temperature, rel=0.2)
    np.testing.assert_array_equal(probabilities.argmax(axis=1), scores.argmax(axis=1))


@pytest.mark.parametrize("seed", range(3))
def test_kernel_selection_chooses_additive_prior_only_for_noisy_labels(seed):
    rng = np.random.default_rng(seed)
    moons, cluster_codes = make_moons(1000, noise=0.05, random_state=seed)
    X = np.column_stack([moons, rng.random(1000) < 0.02])
    transformer = MultiViewTransformer(X, rng)
    flexible_prior, additive_prior = transformer.priors
    noisy_codes = (X[:, 0] + rng.logistic(size=1000) > 0.5).astype(int)

    def select_prior(codes):
        selection = KernelSelection.from_priors(transformer.priors)
        rows = transformer.transform(X[:80])
        targets = encode_one_hot(codes[:80], 2)
        return selection.tune(rows, targets, np.ones(80), degrees_of_freedom=1).kernel.prior

    assert select_prior(cluster_codes) == flexible_prior
    assert select_prior(noisy_codes) == additive_prior


def test_linear_model_uses_column_variances_only_if_units_may_be_shared():
    X = np.random.default_rng(0).standard_normal((2000, 40))
    is_informative = np.arange(40) < 4
    y = X[:, is_informative].sum(axis=1) > 0

    def fit_predict(scales):
        clf = IWALSigmaClassifier(18, hypotheses="linear", audit=0, random_state=0)
        return clf.fit(X * scales, y).predict(X * scales)

    unscaled = fit_predict(1)
    with_shared_unit = fit_predict(np.where(is_informative, 4, 1))
    with_mixed_units = fit_predict(np.where(is_informative, 1, 1024))

    assert np.mean(with_shared_unit == y) > np.mean(unscaled == y) + 0.1
    assert np.array_equal(with_mixed_units, unscaled)


def test_diffusion_map_relates_texts_without_common_words():
    rng = np.random.default_rng(0)
    # Even rows have three of the words 0 to 19, and odd rows three of 20 to 39. None has word 40.
    words = np.array([rng.choice(20, 3, replace=False) + 20 * (row % 2) for row in range(200)])
    X = sparse.csr_array((np.ones(600), words.ravel(), np.arange(0, 601, 3)), shape=(200, 41))
    single_words = sparse.csr_array(np.eye(41)[[0, 1, 20, 40]])

    diffusion_map, _ = DiffusionMap.fit_transform(X, rng)
    first, same_topic, other_topic, unseen = diffusion_map.transform(single_words)

    assert first @ same_topic > 0.1
    assert first @ other_topic == pytest.approx(0, abs=1e-6)
    assert not unseen.any()


def test_leading_eigenvectors_are_accurate():
    X, _ = make_moons(600, noise=0.1, random_state=0)
    directed = sparse.csr_array(kneighbors_graph(X, 10))
    adjacency = directed + directed.T
    scaling = sparse.diags_array(adjacency.sum(axis=1) ** -0.5)
    matrix = sparse.csr_array(scaling @ adjacency @ scaling)
    exact_eigenvalues = np.linalg.eigvalsh(matrix.toarray())

    eigenvalues, eigenvectors = compute_leading_eigenvectors(matrix, 100, np.random.default_rng(0))

    np.testing.assert_allclose(eigenvalues[-30:], exact_eigenvalues[-30:], atol=1e-3)
    residual_norms = np.linalg.norm(matrix @ eigenvectors - eigenvectors * eigenvalues, axis=0)
    assert residual_norms[-30:].max() < 0.01


@given(st.integers(1, 200), st.integers(0, 100))
def test_quantile_transform_matches_interpolation_per_column(sample_size, seed):
    rng = np.random.default_rng(seed)
    sample = make_irregular_columns(sample_size, rng)
    X = np.vstack([make_irregular_columns(300, rng), sample])
    quantile_indices = np.linspace(0, sample_size - 1, min(sample_size, 65)).astype(int)
    all_quantiles = np.sort(sample, axis=0)[quantile_indices]

    ranks = QuantileTransform(sample).transform(X)

    for column, quantiles in enumerate(all_quantiles.T):
        knots = np.unique(quantiles)
        mid_ranks = [np.mean(quantiles < knot) + np.mean(quantiles == knot) / 2 for knot in knots]
        expected = BIN_COUNT * np.interp(X[:, column], knots, mid_ranks)
        assert np.allclose(ranks[:, column], expected)


@pytest.mark.parametrize("columns", [[0, 1, 2, 3, 4], [1, 2], [0]])
def test_piecewise_linear_encoder_preserves_distances_of_binary_columns(columns):
    rng = np.random.default_rng(0)
    continuous = rng.random(200)
    binary = rng.random((200, 2)) < [0.03, 0.5]
    constant = np.full(200, 7)
    ternary = rng.integers(3, size=200)
    X = 4 * np.column_stack([continuous, binary, constant, ternary])[:, columns] - 1
    relevance = rng.random(len(columns))
    ranks = QuantileTransform(X).transform(X)
    full_encoding = np.clip(ranks[:, :, None] - np.arange(BIN_COUNT), 0, 1)
    expected_distances = np.sum((full_encoding - full_encoding[0]) ** 2, axis=2) @ relevance

    encoder = PiecewiseLinearEncoder(X)
    features = encoder.transform(X, float)

    distances = (features - features[0]) ** 2 @ relevance[encoder.source_columns]
    assert distances == pytest.approx(expected_distances)
