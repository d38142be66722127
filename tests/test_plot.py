"""Tests of the displays in skactive.plot."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import fit_in_chunks, make_gaussian_classes
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skactive import IWALSigmaClassifier, MarginActiveClassifier
from skactive.plot import BoundDisplay, DisagreementDisplay, VersionSpaceDisplay


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "clf",
    [
        IWALSigmaClassifier(60),
        IWALSigmaClassifier(60, hypotheses=np.random.default_rng(0).standard_normal((50, 2))),
        MarginActiveClassifier(60, schedule="noise_adaptive"),
    ],
)
def test_displays_accept_pipeline(clf):
    X, y = make_gaussian_classes(400, column_count=2)
    frame = pd.DataFrame(X, columns=["a", "b"])
    pipeline = make_pipeline(StandardScaler(), clf.set_params(random_state=0)).fit(frame, y)

    bounds = BoundDisplay.from_estimator(pipeline).bounds
    sizes = VersionSpaceDisplay.from_estimator(pipeline).sizes
    disagreement = DisagreementDisplay.from_estimator(pipeline, frame, resolution=20).disagreement

    assert bounds[[0, -1]].tolist() == [1, clf.excess_risk_bound_]
    assert sizes[-1] < sizes[0]
    assert disagreement.shape == (20, 20)


def test_bound_display_counts_rows_of_stream():
    X, y = make_gaussian_classes()
    clf = fit_in_chunks(IWALSigmaClassifier(), X, y, chunk_size=50)

    assert BoundDisplay.from_estimator(clf).ax_.get_xlabel() == "rows seen"
