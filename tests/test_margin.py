"""Tests of the margin schedules, their solver, and their use with several labelers."""

import numpy as np
import pytest
from helpers import compute_error_rate, fit_in_chunks, make_gaussian_classes
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from skactive import MarginActiveClassifier
from skactive._solvers.linear_separator import minimize_errors, search_great_circle
from skactive.datasets import make_sphere, true_separator


def make_classifier(budget, seed=0, **params):
    return MarginActiveClassifier(
        budget, hypotheses="linear", audit=0, batch_size=20, random_state=seed, **params
    )


def make_noisy_labeler(flip_probability, rng):
    """Return a labeler for `make_sphere` that flips each label with the given probability."""

    def label_rows(rows):
        is_flipped = rng.random(len(rows)) < flip_probability
        return (rows.sum(axis=1) > 0) ^ is_flipped

    return label_rows


def compute_angle_error(separator):
    """Return the angle from the true separator, in degrees."""
    cosine = separator @ true_separator(5) / np.linalg.norm(separator)
    return np.degrees(np.arccos(cosine))


@given(st.integers(0, 1000), st.floats(0.05, np.pi))
def test_great_circle_search_matches_brute_force(seed, angle):
    rng = np.random.default_rng(seed)
    signed_rows = rng.standard_normal((30, 2))
    weights = rng.random(30)
    center, direction = np.eye(2)
    grid_angles = np.linspace(-angle, angle, 5000)
    grid_errors = weights @ (signed_rows @ [np.cos(grid_angles), np.sin(grid_angles)] <= 0)

    separator = search_great_circle(signed_rows, weights, center, direction, center, angle)

    assert separator @ center >= np.cos(angle) - 1e-9
    assert weights @ (signed_rows @ separator <= 0) <= grid_errors.min() + 1e-9


@given(st.integers(0, 1000), st.floats(0.05, 3))
def test_minimize_errors_returns_unit_vector_in_cone(seed, angle):
    rng = np.random.default_rng(seed)
    center = np.array([1.0, 0, 0, 0])
    signed_rows = rng.standard_normal((40, 4)) - center

    separator = minimize_errors(signed_rows, np.ones(40), center, angle, rng)

    assert np.linalg.norm(separator) == pytest.approx(1)
    assert separator @ center >= np.cos(angle) - 1e-9


@pytest.mark.parametrize(
    ("schedule", "alpha", "angle_ratio"),
    [("noise_adaptive", None, 0.5), ("known_noise", 0.25, 2**-0.75)],
)
def test_rounds_follow_published_schedule(schedule, alpha, angle_ratio):
    X, y = make_sphere(50_000, flip=0.1, random_state=0)
    clf = make_classifier(1000, schedule=schedule, alpha=alpha)
    # ceil(log2(1000) / 2) rounds, of 200 labels each.
    E = 5
    d = X.shape[1]

    previous_cone = None
    for k in range(1, E + 1):
        positions = clf.ask(X, 1000)
        cone = clf.tell(X, positions, y[positions]).version_space_

        assert len(positions) == 200
        assert cone.angle == pytest.approx(np.pi * angle_ratio**k)
        assert cone.band == pytest.approx(2 * cone.angle * np.sqrt(2 * E / d))
        if previous_cone is not None:
            assert np.abs(X[positions] @ previous_cone.centre).max() <= previous_cone.band
            assert cone.centre @ previous_cone.centre >= np.cos(previous_cone.angle) - 1e-9
        previous_cone = cone


@pytest.mark.slow
def test_schedules_outperform_passive_learning_on_sphere():
    angle_errors = {"passive": [], "noise_adaptive": [], "auto": []}
    for seed in range(3):
        X, y = make_sphere(100_000, flip=0.1, random_state=seed)
        passive = LogisticRegression().fit(X[:3200], y[:3200])
        angle_errors["passive"].append(compute_angle_error(passive.coef_[0]))
        for schedule in ("noise_adaptive", "auto"):
            clf = make_classifier(3200, seed, schedule=schedule).fit(X, y)
            angle_errors[schedule].append(compute_angle_error(clf.version_space_.centre))

    passive_error = np.mean(angle_errors["passive"])
    assert np.mean(angle_errors["noise_adaptive"]) < passive_error
    assert np.mean(angle_errors["auto"]) < passive_error / 4


@pytest.mark.slow
def test_auto_schedule_converges_under_tsybakov_noise():
    angle_errors = []
    for seed in range(3):
        X, y = make_sphere(100_000, alpha=0.75, random_state=seed)
        clf = make_classifier(6400).fit(X, y)
        angle_errors.append(compute_angle_error(clf.version_space_.centre))

    assert np.median(angle_errors) < 5


@pytest.mark.parametrize("chunk_size", [1, 500])
def test_published_schedule_learns_from_uncentered_stream(chunk_size):
    X, y = make_gaussian_classes(1500)
    X = X * [1, 100, 1, 1] + 50
    clf = make_classifier(200, schedule="noise_adaptive")

    with pytest.warns(UserWarning, match="budget"):
        fit_in_chunks(clf, X, y, chunk_size)

    assert compute_error_rate(clf, X, y) < 0.08


@pytest.mark.slow
@pytest.mark.parametrize("schedule", ["auto", "noise_adaptive"])
def test_most_queries_go_to_most_accurate_labeler(schedule):
    flip_probabilities = [0.3, 0.45, 0.05, 0.4, 0.2]
    best_index = np.argmin(flip_probabilities)
    query_fractions = []
    errors_with_all = []
    errors_with_best = []

    for seed in range(5):
        X, _ = make_sphere(100_000, random_state=seed)
        rng = np.random.default_rng(seed)
        labelers = [make_noisy_labeler(probability, rng) for probability in flip_probabilities]

        clf = make_classifier(1600, seed, schedule=schedule).fit(X, oracle=labelers)
        baseline = make_classifier(1600, seed, schedule=schedule).fit(X, labelers[best_index])

        assert clf.labeler_reliability_.argmax() == best_index
        query_fractions.append(np.mean(clf.query_log_["labeler"] == best_index))
        errors_with_all.append(compute_angle_error(clf.version_space_.centre))
        errors_with_best.append(compute_angle_error(baseline.version_space_.centre))

    assert np.mean(query_fractions) >= 0.7
    assert np.mean(errors_with_all) <= 2 * np.mean(errors_with_best)
