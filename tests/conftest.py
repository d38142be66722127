import os
import time
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from skactive import IWALClassifier, IWALSigmaClassifier, MarginActiveClassifier

os.environ["MPLBACKEND"] = "Agg"
# The workers of pytest-xdist inherit this variable, and already use all cores.
os.environ["OMP_NUM_THREADS"] = "1"
settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(
    params=[
        IWALSigmaClassifier,
        pytest.param(IWALClassifier, marks=pytest.mark.slow),
        MarginActiveClassifier,
    ],
    ids=lambda cls: cls.__name__,
)
def Estimator(request):
    return request.param


@pytest.fixture(params=[1000, pytest.param(200_000, marks=pytest.mark.large)])
def row_count(request):
    """Return the size of a pool."""
    return request.param


@pytest.fixture
def store(tmp_path):
    return tmp_path / "labels.db"


@pytest.fixture
def sleep_durations(monkeypatch):
    """Record the Oracle's retry delays, in seconds, instead of sleeping."""
    seconds = []
    monkeypatch.setattr(
        "skactive.oracle._client.time", SimpleNamespace(sleep=seconds.append, time=time.time)
    )
    return seconds


@pytest.fixture(autouse=True)
def fixed_salt(monkeypatch):
    """Fix the salt of new stores, which would otherwise make runs differ."""
    monkeypatch.setattr("secrets.randbits", lambda bits: 0)


@pytest.fixture(scope="session")
def digits():
    """Return X_pool, X_test, y_pool and y_test of the digits data."""
    return train_test_split(*load_digits(return_X_y=True), random_state=0)
