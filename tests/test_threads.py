"""Tests that the BLAS thread limit applies during a fit and is removed afterwards."""

import itertools
import sys
from contextlib import suppress

import joblib
import pytest
from helpers import make_gaussian_classes
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_info, threadpool_limits

from skactive._utils import threads


def get_blas_thread_counts():
    """Return the distinct thread counts of the loaded BLAS libraries."""
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


@pytest.fixture(autouse=True)
def two_blas_threads():
    if not get_blas_thread_counts():
        pytest.skip("the BLAS library has no thread setting")
    with threadpool_limits(2, "blas"):
        yield


@pytest.mark.slow
def test_blas_threads_are_restored_after_threaded_search(Estimator):
    X, y = make_gaussian_classes()
    search = GridSearchCV(Estimator(30), {"C0": [1, 2, 4]}, cv=2, n_jobs=3)

    with joblib.parallel_config(backend="threading"):
        search.fit(X, y)

    assert get_blas_thread_counts() == {2}


@pytest.mark.parametrize("interrupted_step", range(1, 25))
def test_limit_blas_threads_works_after_interrupt(interrupted_step):
    steps = itertools.count(1)
    original_tracer = sys.gettrace()

    def interrupt_at_step(frame, event, arg):
        is_module_line = event == "line" and frame.f_code.co_filename == threads.__file__
        if is_module_line and next(steps) == interrupted_step:
            raise KeyboardInterrupt
        return interrupt_at_step

    sys.settrace(interrupt_at_step)
    try:
        with suppress(KeyboardInterrupt), threads.limit_blas_threads():
            pass
    finally:
        sys.settrace(original_tracer)

    with threads.limit_blas_threads():
        assert get_blas_thread_counts() == {1}
