"""Select the best of 20 fitted models with few labels, and save best_model.png."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from skactive import IWALSigmaClassifier
from skactive.plot import VersionSpaceDisplay

X, y = load_digits(return_X_y=True)
X_train, X_pool, y_train, y_pool = train_test_split(X, y, train_size=200, random_state=0)

models = [DecisionTreeClassifier(max_depth=depth, random_state=0) for depth in range(3, 9)]
models += [KNeighborsClassifier(n_neighbors) for n_neighbors in (1, 3, 7, 12, 20, 30)]
models += [SVC(C=C, gamma=gamma) for C in (0.5, 10) for gamma in (1e-4, 3e-4, 1e-3, 3e-3)]
for model in models:
    model.fit(X_train, y_train)

# Query labels until the selected model's error is provably within tol of the best model's.
clf = IWALSigmaClassifier(budget=None, hypotheses=models, tol=0.02, random_state=0)
clf.fit(X_pool, y_pool)

selected_index = clf.version_space_.best_index
errors = np.array([1 - model.score(X_pool, y_pool) for model in models])
excess_error = errors[selected_index] - errors.min()
print(f"selected model: {models[selected_index]}")
print(f"labels used:    {clf.n_queries_} of {len(X_pool)} (stop reason: {clf.stop_reason_})")
print(f"excess error:   {excess_error:.3f} (bound: {clf.excess_risk_bound_:.3f})")

figure, (version_space_ax, error_ax) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
VersionSpaceDisplay.from_estimator(clf, ax=version_space_ax)
remaining_indices = clf.version_space_.indices
error_ax.bar(range(len(models)), errors, color="0.75", label="eliminated")
error_ax.bar(remaining_indices, errors[remaining_indices], label="remaining")
error_ax.bar([selected_index], errors[selected_index], label="selected")
error_ax.set(xlabel="model", ylabel="error on all labels", xticks=range(0, len(models), 2))
error_ax.legend()
figure.savefig("best_model.png", dpi=80)
