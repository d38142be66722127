"""Run other active-learning libraries ("peers") as their documentation recommends."""

import warnings

import numpy as np
from river import active, linear_model, multiclass, neighbors, optim
from scipy.special import softmax
from skactiveml import pool, stream
from skactiveml.classifier import SklearnClassifier
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from vowpalwabbit import Workspace

from .protocol import BATCH_SIZE, CHECKPOINTS

MARGIN_MODELS = ("lr", "svc", "et")
COLD_START_LABELS = 30  # Labels selected by a cold-start strategy before margin sampling.
COLD_START_STRATEGIES = {"typiclust+margin": pool.TypiClust, "maxherding+margin": pool.MaxHerding}
# Each name is "strategy/model", and is a key in the cache of learning curves.
POOL_PEERS = [
    "random/lr",
    "badge/lr",
    "margin/lr",
    "margin/svc",
    "margin/rf",
    "typiclust+margin/lr",
    "typiclust+margin/svc",
    "typiclust+margin/rf",
    "maxherding+margin/et",
]


class RankingSVC(SVC):
    """An SVC that ranks rows by margin: faster and more stable on few labels than Platt scaling."""

    def predict_proba(self, X):
        """Return the softmax of the decision function."""
        scores = self.decision_function(X)
        if scores.ndim == 1:
            scores = np.outer(scores, [-1, 1])
        return softmax(scores, axis=1)


def make_estimator(model_name, X, seed):
    """Return an unfitted scikit-learn classifier: "lr", "svc", "rf" or "et"."""
    # Rows of about unit norm, such as embeddings, need weaker regularization.
    has_small_norm = np.square(X[:1000]).sum(axis=1).mean() < 2
    estimators = {
        "lr": LogisticRegression(C=10 if has_small_norm else 1, max_iter=200),
        "svc": RankingSVC(C=10, gamma=1 / (X.shape[1] * X[:4000].var())),
        "rf": RandomForestClassifier(50, random_state=seed),
        "et": ExtraTreesClassifier(100, random_state=seed),
    }
    return estimators[model_name]


def make_activeml_classifier(model_name, X, y, seed):
    """Return ``make_estimator``'s classifier wrapped for scikit-activeml."""
    estimator = make_estimator(model_name, X, seed)
    return SklearnClassifier(estimator, classes=np.unique(y), random_state=seed)


def run_activeml_pool(peer_name, X, y, seed, budget=CHECKPOINTS[-1], batch_size=BATCH_SIZE):
    """Yield the label count and the fitted scikit-activeml classifier after each batch."""
    strategy_name, model_name = peer_name.split("/")
    clf = make_activeml_classifier(model_name, X, y, seed)
    y_known = np.full(len(y), np.nan)
    # scikit-activeml warns at every fit on fewer than two classes.
    with warnings.catch_warnings(action="ignore"):
        for label_count in range(0, min(budget, len(y) - batch_size + 1), batch_size):
            model_arguments = {}
            if strategy_name in COLD_START_STRATEGIES and label_count < COLD_START_LABELS:
                strategy = COLD_START_STRATEGIES[strategy_name](random_state=seed)
            elif strategy_name == "random" or label_count == 0:
                strategy = pool.RandomSampling(random_state=seed)
            elif strategy_name == "badge":
                strategy = pool.Badge(random_state=seed)
                model_arguments = {"clf": clf, "fit_clf": False}
            else:
                strategy = pool.UncertaintySampling("margin_sampling", random_state=seed)
                model_arguments = {"clf": clf, "fit_clf": False}
            indices = strategy.query(X, y_known, batch_size=batch_size, **model_arguments)
            y_known[indices] = y[indices]
            yield label_count + batch_size, clf.fit(X, y_known)


def fit_activeml_sequentially(peer_name, X, y, seed, budget):
    """Return a scikit-activeml classifier fitted on labels queried one at a time."""
    steps = list(run_activeml_pool(peer_name, X, y, seed, budget, batch_size=1))
    _, clf = steps[-1]
    return clf


def predict_activeml(clf, X):
    """Return the most probable class index according to a scikit-activeml classifier."""
    with warnings.catch_warnings(action="ignore"):
        return clf.predict_proba(X).argmax(axis=1)


def compute_margins(model, X):
    """Return the highest class score minus the second highest, for each row."""
    if hasattr(model, "predict_proba"):
        scores = model.predict_proba(X)
    else:
        scores = model.decision_function(X)
    if scores.ndim == 1:
        return np.abs(scores)
    sorted_scores = np.sort(scores)
    return sorted_scores[:, -1] - sorted_scores[:, -2]


def run_margin_sampling(model, X, y, seed, budgets):
    """Yield ``model``, refitted in place, and the queried indices at each budget.

    This reimplements scikit-activeml's margin sampling, which rejects sparse input and takes
    hours on large budgets. A batch is ``BATCH_SIZE`` rows or a tenth of the labels so far,
    whichever is larger.
    """
    random_order = np.random.default_rng(seed).permutation(len(y))
    queried = random_order[: 2 * BATCH_SIZE]
    while len(np.unique(y[queried])) < 2:
        queried = random_order[: len(queried) + BATCH_SIZE]

    # scikit-learn warns about solver convergence and about the number of classes.
    with warnings.catch_warnings(action="ignore"):
        for budget in budgets:
            while len(queried) < budget:
                model.fit(X[queried], y[queried])
                margins = compute_margins(model, X)
                margins[queried] = np.inf
                batch_size = min(max(BATCH_SIZE, len(queried) // 10), budget - len(queried))
                queried = np.append(queried, np.argsort(margins)[:batch_size])
            yield model.fit(X[queried], y[queried]), queried


def fit_activeml_stream(strategy_name, model_name, X, y, seed, budget):
    """Return a scikit-activeml classifier fitted on a stream, one row at a time."""
    # scikit-activeml's budget is a fraction, so it depends on the length of the stream.
    strategy = getattr(stream, strategy_name)(budget=budget / len(y), random_state=seed)
    with warnings.catch_warnings(action="ignore"):
        queried = list(range(BATCH_SIZE))
        clf = make_activeml_classifier(model_name, X, y, seed).fit(X[queried], y[queried])
        for index in range(BATCH_SIZE, len(y)):
            selected = strategy.query(X[[index]], clf=clf)
            strategy.update(X[[index]], selected)
            if len(selected) > 0 and len(queried) < budget:
                queried.append(index)
                clf.fit(X[queried], y[queried])
    return clf


def to_river_rows(X):
    """Convert an array to river's format: one dict per row."""
    return [dict(enumerate(row)) for row in X.tolist()]


def make_river_model(model_name, y):
    """Return an unfitted river classifier: "sgd", "adagrad" or "knn"."""
    if model_name == "knn":
        return neighbors.KNNClassifier(5, engine=neighbors.LazySearch(window_size=1000))
    optimizer = optim.AdaGrad(0.3) if model_name == "adagrad" else None
    model = linear_model.LogisticRegression(optimizer)
    return model if y.max() == 1 else multiclass.OneVsRestClassifier(model)


def fit_river_stream(model_name, rows, y, seed, budget):
    """Return a river classifier fitted by entropy sampling on ``to_river_rows`` output."""
    sampler = active.EntropySampler(make_river_model(model_name, y), seed=seed)
    label_count = 0
    for row, label in zip(rows, y.tolist(), strict=True):
        if label_count >= budget:
            break
        if label_count < BATCH_SIZE or sampler.query_one(row)[1]:
            sampler.learn_one(row, label)
            label_count += 1
    return sampler.classifier


def to_vw_examples(X, y=None):
    """Convert an array and optional binary labels to Vowpal Wabbit's text format."""
    labels = [""] * len(X) if y is None else 2 * y - 1
    examples = []
    for label, row in zip(labels, X.tolist(), strict=True):
        features = " ".join(f"{index}:{value:.5g}" for index, value in enumerate(row))
        examples.append(f"{label} | {features}")
    return examples


def fit_vw_stream(examples, budget, mellowness):
    """Run Vowpal Wabbit's simulated active learning on labeled binary ``examples``."""
    workspace = Workspace(f"--active --simulation --mellowness {mellowness} --quiet")
    if budget is None:
        for example in examples:
            workspace.learn(example)
        return workspace

    label_count = 0
    for example in examples:
        previous_weight = workspace.get_weighted_examples()
        workspace.learn(example)
        # Only a queried example adds its importance weight to the total.
        if workspace.get_weighted_examples() > previous_weight:
            label_count += 1
        if label_count == budget:
            break
    return workspace
