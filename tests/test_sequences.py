"""Tests of invariants and of the risk bound under random sequences of calls and pool changes."""

import pickle
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    RecordingLabeler,
    assert_covers,
    compute_error_rate,
    make_binary_features,
    make_gaussian_classes,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from skactive import IWALClassifier, IWALSigmaClassifier, MarginActiveClassifier, Oracle
from skactive._estimators.internals import get_state

pytestmark = pytest.mark.filterwarnings("ignore:The budget of")

ESTIMATORS = [
    (IWALSigmaClassifier, {}),
    (IWALSigmaClassifier, {"hypotheses": "linear", "tol": 0.4}),
    (IWALClassifier, {"hypotheses": "linear", "loss": "hinge"}),
    (IWALSigmaClassifier, {"hypotheses": np.random.default_rng(0).standard_normal((20, 4))}),
    (MarginActiveClassifier, {"hypotheses": "linear"}),
    (MarginActiveClassifier, {"hypotheses": "linear", "schedule": "noise_adaptive"}),
]
GAUSSIAN_DATASET = make_gaussian_classes(2500, std=1.5)

# The errors with which an estimator may reject a step of a random sequence.
EXPECTED_ERROR_PATTERN = re.compile(
    "needs new rows|are pending|needs at least|No labels to score|no label to learn"
)

# The names of the methods of Simulation that serve as steps.
POOL_CHANGES = [
    "grow_pool",
    "shuffle_pool",
    "drop_hardest_rows",
    "drop_labeled_rows",
    "duplicate_rows",
    "replace_pool",
]
ESTIMATOR_CALLS = [
    "run_round",
    "call_ask",
    "call_tell",
    "fit_new_chunk",
    "fit_last_chunk",
    "fit_chunk_with_failure",
    "call_certify",
    "call_score",
    "raise_budget",
    "change_parameters",
    "reload_estimator",
]

# A step is a method name and a size. run_round is listed twice, so that it is drawn more often.
STEP_NAMES = [*POOL_CHANGES, *ESTIMATOR_CALLS, "run_round", "call_fit"]
STEP_SEQUENCES = st.lists(
    st.tuples(st.sampled_from(STEP_NAMES), st.integers(1, 40)), min_size=3, max_size=14
)


def drop_duplicates(indices):
    """Return the first occurrence of each index, in the original order."""
    _, first_positions = np.unique(indices, return_index=True)
    return indices[np.sort(first_positions)]


class Simulation:
    """A user who calls an estimator on a changing subset of a data set.

    Rows are identified by their index in the data set.

    Parameters
    ----------
    clf : estimator
        The estimator under test.
    dataset : tuple of (X, y)
        All rows that the simulation may use.
    label_arrays : list of arrays or None
        The labels of each labeler. By default there is one labeler, which returns y.
    store : path or None
        If given, the labelers are wrapped in Oracles with this store and with ids.
    inspects : bool
        Whether to make read-only calls, which must not affect later queries.
    checks_invariants : bool
        Whether to assert the invariants, which require that rows can be told apart.
    seed : int
        The seed for shuffling.
    pool_size : int
        The size of the initial pool.
    """

    def __init__(
        self,
        clf,
        dataset,
        label_arrays=None,
        store=None,
        inspects=False,
        checks_invariants=True,
        seed=0,
        pool_size=120,
    ):
        self.clf = clf
        self.X, self.y = dataset
        self.inspects = inspects
        self.checks_invariants = checks_invariants
        self.rng = np.random.default_rng(seed)

        self.pool = np.arange(pool_size)
        self.last_chunk = None
        self.used_row_count = pool_size

        self.labelers = [RecordingLabeler(labels) for labels in label_arrays or [self.y]]
        self.oracles = []
        if store is not None:
            self.oracles = [
                Oracle(labeler, self.X, ids=range(len(self.X)), store=store, task=str(task))
                for task, labeler in enumerate(self.labelers)
            ]

        self.pending_indices = []
        # The queried rows include the pending ones.
        self.queried_indices = []
        # The labels of certify are outside the estimator's budget.
        self.certify_label_count = 0

    @property
    def is_fitted(self):
        return self.clf.__sklearn_is_fitted__()

    def run_steps(self, steps):
        for name, size in steps:
            try:
                getattr(self, name)(size)
            except ValueError as error:
                assert EXPECTED_ERROR_PATTERN.search(str(error)), error
            if self.is_fitted:
                self.check_queries()

    # Invariants

    def check_queries(self):
        if not self.checks_invariants:
            return

        clf = self.clf
        query_count = len(self.queried_indices)
        assert len(set(self.queried_indices)) == query_count
        assert len(set(clf.query_log_["index"])) == len(clf.query_log_)

        if not self.oracles:
            assert clf.n_queries_ + len(self.pending_indices) == query_count
            assert query_count <= clf.budget + self.certify_label_count
        if self.inspects:
            assert 0 <= clf.excess_risk_bound_ <= 1
            if len(clf.classes_) > 0:
                assert set(clf.predict(self.X[:50])) <= {0, 1}

    def check_positions(self):
        if not self.checks_invariants:
            return

        expected_pending = set(self.pending_indices) & set(self.pool)
        assert sorted(self.pool[self.clf.pending_]) == sorted(expected_pending)

        if len(self.labelers) == 1:
            pool_offset = get_state(self.clf).indexer.pool_offset
            for record in self.clf.query_log_:
                position = record.index - pool_offset
                if 0 <= position < len(self.pool):
                    assert record.label == self.y[self.pool[position]]

    # Inputs

    def allocate_rows(self, count):
        """Return the indices of ``count`` rows that have not been used yet."""
        first_index = self.used_row_count
        self.used_row_count += count
        return np.arange(first_index, self.used_row_count)

    def make_labelers(self, indices):
        """Return an Oracle or a callback per labeler, for the rows at ``indices``."""
        if self.oracles:
            return [oracle[indices] for oracle in self.oracles]
        return [self.make_callback(labeler, indices) for labeler in self.labelers]

    def make_callback(self, labeler, indices):
        def label_rows(items, ids):
            self.queried_indices += indices[ids].tolist()
            return labeler(items, indices[ids].tolist())

        return label_rows

    # Changes of the pool. Every step takes a size, which some ignore.

    def grow_pool(self, size):
        self.pool = np.append(self.pool, self.allocate_rows(3 * size))

    def shuffle_pool(self, size):
        self.pool = self.rng.permutation(self.pool)

    def drop_hardest_rows(self, size):
        scores = self.X[self.pool, 1] - self.X[self.pool, 0]
        margins = np.where(self.y[self.pool], scores, -scores)
        dropped_count = min(size, len(self.pool) // 2)
        self.pool = self.pool[np.sort(np.argsort(margins)[dropped_count:])]

    def drop_labeled_rows(self, size):
        labeled_indices = [index for labeler in self.labelers for index in labeler.queried_ids]
        unlabeled_indices = self.pool[~np.isin(self.pool, labeled_indices)]
        if len(unlabeled_indices) > 10:
            self.pool = unlabeled_indices

    def duplicate_rows(self, size):
        # In the first pool that an estimator sees, duplicates are separate rows.
        if self.is_fitted and get_state(self.clf).indexer.pool_count > 0:
            self.run_round(1)
            self.pool = np.append(self.pool, self.pool[: 3 * size])

    def replace_pool(self, size):
        self.pool = self.allocate_rows(100 + size)

    # Calls of the estimator

    def call_fit(self, size):
        self.pool = drop_duplicates(self.pool)
        earlier_query_count = len(self.queried_indices)

        self.clf.fit(self.X[self.pool], self.make_labelers(self.pool))

        self.queried_indices = self.queried_indices[earlier_query_count:]
        self.pending_indices = []
        self.certify_label_count = 0
        self.check_positions()

    def call_ask(self, size):
        oracles = self.make_labelers(self.pool) if self.oracles else None

        positions = self.clf.ask(self.X[self.pool], size, oracle=oracles)

        assert len(positions) <= size
        self.pending_indices += self.pool[positions].tolist()
        self.queried_indices += self.pool[positions].tolist()
        self.check_positions()

    def call_tell(self, size):
        """Answer up to ``size`` pending rows, in reverse order."""
        present_indices = [
            index for index in dict.fromkeys(self.pending_indices) if index in self.pool
        ]
        answered_indices = present_indices[::-1][:size]
        if not answered_indices:
            return

        positions = [self.pool.tolist().index(index) for index in answered_indices]
        queried_indices = list(self.queried_indices)

        self.clf.tell(self.X[self.pool], positions, self.make_labelers(self.pool))

        # call_ask has already counted the rows that the callbacks have just appended.
        self.queried_indices = queried_indices
        self.pending_indices = [
            index for index in self.pending_indices if index not in answered_indices
        ]
        self.check_positions()

    def run_round(self, size):
        self.call_ask(size)
        self.call_tell(1000)

    def fit_new_chunk(self, size):
        self.last_chunk = self.allocate_rows(3 * size)
        self.fit_last_chunk(size)

    def fit_last_chunk(self, size):
        indices = drop_duplicates(self.pool if self.last_chunk is None else self.last_chunk)
        self.clf.partial_fit(self.X[indices], self.make_labelers(indices))

    def fit_chunk_with_failure(self, size):
        def raise_connection_error(rows):
            raise ConnectionError

        self.last_chunk = self.allocate_rows(size)
        try:
            self.clf.partial_fit(self.X[self.last_chunk], raise_connection_error)
        except ConnectionError:
            assert self.clf.stop_reason_ == "interrupted"

    def call_certify(self, size):
        if not self.is_fitted or len(self.clf.classes_) == 0:
            return

        expected_scores = self.clf.decision_function(self.X[:50])
        earlier_query_count = len(self.queried_indices)

        self.clf.certify(self.X[self.pool], self.make_labelers(self.pool)[0], budget=size)

        np.testing.assert_array_equal(self.clf.decision_function(self.X[:50]), expected_scores)
        label_count = len(self.queried_indices) - earlier_query_count
        assert label_count <= size
        self.certify_label_count += label_count
        self.check_positions()

    def call_score(self, size):
        if not self.is_fitted or not (self.inspects or self.oracles):
            return

        expected_pickle = pickle.dumps(self.clf)
        if self.oracles:
            oracle = self.oracles[0]
        else:
            oracle = Oracle(RecordingLabeler(self.y), self.X, ids=range(len(self.X)))

        assert 0 <= self.clf.score(self.X[self.pool], oracle[self.pool]) <= 1
        assert pickle.dumps(self.clf) == expected_pickle

    def raise_budget(self, size):
        self.clf.set_params(budget=self.clf.budget + size)

    def change_parameters(self, size):
        self.clf.set_params(C0=size)
        if isinstance(self.clf.hypotheses, str):
            self.clf.set_params(class_weight={1: 1 + size / 20})

    def reload_estimator(self, size):
        if self.inspects:
            self.clf = pickle.loads(pickle.dumps(self.clf))


@pytest.mark.slow
@pytest.mark.parametrize(("estimator_class", "options"), ESTIMATORS)
@given(steps=STEP_SEQUENCES, budget=st.integers(25, 90), batch_size=st.integers(1, 9))
def test_random_sequence_keeps_invariants_and_is_unaffected_by_inspection(
    estimator_class, options, steps, budget, batch_size
):
    def run_simulation(inspects):
        clf = estimator_class(budget, batch_size=batch_size, random_state=0, **options)
        simulation = Simulation(clf, GAUSSIAN_DATASET, inspects=inspects)
        simulation.run_steps(steps)
        return simulation

    inspected = run_simulation(inspects=True)
    uninspected = run_simulation(inspects=False)

    assert inspected.queried_indices == uninspected.queried_indices
    if inspected.is_fitted:
        assert list(inspected.clf.query_log_) == list(uninspected.clf.query_log_)


@pytest.mark.slow
@pytest.mark.parametrize(("estimator_class", "options"), ESTIMATORS)
@settings(max_examples=12)
@given(
    steps=STEP_SEQUENCES,
    budget=st.integers(25, 90),
    dataset=st.sampled_from([GAUSSIAN_DATASET, make_binary_features(2500)]),
)
def test_random_sequence_repeats_no_query_when_rerun_on_store(
    estimator_class, options, steps, budget, dataset
):
    _, y = dataset
    with tempfile.TemporaryDirectory() as directory:
        store = Path(directory) / "labels.db"
        simulations = [
            Simulation(estimator_class(budget, batch_size=5, **options), dataset, store=store)
            for _ in range(2)
        ]

        queried_ids = []
        for simulation in simulations:
            simulation.run_steps(steps)
            queried_ids += simulation.labelers[0].queried_ids

        assert len(queried_ids) == len(set(queried_ids))
        assert simulations[0].oracles[0].labels() == {index: y[index] for index in queried_ids}


def draw_steps(rng):
    """Return six rounds of ask and tell, each followed by a random other step."""
    names = [*POOL_CHANGES, "fit_new_chunk", "fit_last_chunk", "call_certify", "change_parameters"]
    steps = []
    for name in rng.choice(names, 6):
        steps.append(("run_round", 35))
        steps.append((name, int(rng.integers(1, 41))))
    return steps


def compute_mixture_error_rate(clf, X, label_arrays):
    """Return the error rate against the mixture of labelers to which the bound refers."""
    labeler_fractions = clf.bound_labelers_ or {0: 1}
    error_rate = 0.0
    for labeler_id, fraction in labeler_fractions.items():
        is_listed = 0 <= labeler_id < len(label_arrays)
        labels = label_arrays[labeler_id if is_listed else 0]
        error_rate += fraction * compute_error_rate(clf, X, labels)
    return error_rate


@pytest.mark.slow
@pytest.mark.parametrize("has_ids", [False, True], ids=["content", "ids"])
@pytest.mark.parametrize("case", ["continuous", "discrete", "several_labelers"])
def test_bound_covers_error_after_random_sequence(case, has_ids, tmp_path, monkeypatch):
    train_size = 4000

    slacks = []
    for seed in range(40):
        monkeypatch.setattr("secrets.randbits", lambda bits, seed=seed: seed)
        rng = np.random.default_rng(seed)
        if case == "discrete":
            X, y = make_binary_features(12_000, seed)
        else:
            X, y = make_gaussian_classes(12_000, seed=seed, std=2)

        label_arrays = [y]
        if case == "several_labelers":
            noisy_labels = y ^ (rng.random(len(y)) < 0.3)
            biased_labels = y | (X[:, 2] > 1)
            label_arrays += [noisy_labels, biased_labels]

        clf = IWALSigmaClassifier(
            200, hypotheses="linear", audit=0.5, batch_size=20, random_state=seed
        )
        simulation = Simulation(
            clf,
            (X[:train_size], y[:train_size]),
            label_arrays,
            store=tmp_path / f"{seed}.db" if has_ids else None,
            # Duplicates without ids cannot be tracked individually.
            checks_invariants=has_ids or case != "discrete",
            seed=seed,
            pool_size=600,
        )
        simulation.run_steps(draw_steps(rng))

        test_label_arrays = [labels[train_size:] for labels in label_arrays]
        error_rate = compute_mixture_error_rate(clf, X[train_size:], test_label_arrays)
        slacks.append(clf.excess_risk_bound_ - error_rate)

    assert_covers(slacks)
    assert np.median(slacks) < 0.25
