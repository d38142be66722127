"""Plot the three displays for a two-dimensional problem, and save displays.png."""

import matplotlib.pyplot as plt
from sklearn.datasets import make_moons

from skactive import IWALSigmaClassifier
from skactive.plot import BoundDisplay, DisagreementDisplay, VersionSpaceDisplay

X, y = make_moons(3000, noise=0.17, random_state=0)
clf = IWALSigmaClassifier(budget=120, audit=0.3, random_state=0).fit(X, y)

figure, axes = plt.subplots(1, 3, figsize=(12, 3.8), width_ratios=[1.7, 1, 1], layout="constrained")
DisagreementDisplay.from_estimator(clf, X, ax=axes[0])
axes[0].set_title("Queried rows and disagreement region (shaded)")
VersionSpaceDisplay.from_estimator(clf, ax=axes[1])
axes[1].set_title("Size of the disagreement region")
BoundDisplay.from_estimator(clf, ax=axes[2])
axes[2].set_title("Risk bound")
figure.savefig("displays.png", dpi=90)
