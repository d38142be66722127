"""Classify handwritten digits from 150 labels, and compare with random sampling."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from skactive import IWALSigmaClassifier, Oracle

X, y = load_digits(return_X_y=True)
X_pool, X_test, y_pool, y_test = train_test_split(X, y, random_state=0)


def label_rows(images, ids):
    """Return the true labels, simulating a person who labels the images."""
    return y_pool[ids]


clf = IWALSigmaClassifier(budget=150, random_state=0)
pipeline = make_pipeline(StandardScaler(), clf)
pipeline.fit(X_pool, Oracle(label_rows, X_pool))

# The baseline is an SVM fitted on the same number of randomly sampled labels.
baseline_scores = []
for seed in range(10):
    indices = np.random.default_rng(seed).choice(len(X_pool), clf.n_queries_, replace=False)
    baseline = SVC(C=10).fit(X_pool[indices], y_pool[indices])
    baseline_scores.append(baseline.score(X_test, y_test))

print(f"labels used:     {clf.n_queries_} of {len(X_pool)}")
print(f"accuracy:        {pipeline.score(X_test, y_test):.1%}")
print(
    f"random sampling: {np.mean(baseline_scores):.1%} (an SVM on as many labels, mean of 10 runs)"
)
print(f"estimated error: {clf.report().error.value:.1%}")
print(f"bound:           error at most {clf.excess_risk_bound_:.1%}, with 95% confidence")
