"""Tests of pools that grow, shrink, are reordered or are replaced, and of duplicate rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import (
    RecordingLabeler,
    assert_covers,
    compute_error_rate,
    fit_in_chunks,
    get_logged_indices,
    make_binary_features,
    make_gaussian_classes,
)
from scipy import sparse

from skactive import IWALSigmaClassifier, Oracle
from skactive._estimators.internals import get_state

pytestmark = pytest.mark.filterwarnings("ignore:The budget of")


def run_round(clf, X, y, indices, max_count, oracle=None):
    """Call ask and tell on the pool ``X[indices]``, and return the queried indices into X."""
    rows = clf.ask(X[indices], max_count, oracle=oracle)
    clf.tell(X[indices], rows, y[indices][rows])
    return indices[rows].tolist()


def get_logged_labels(clf):
    return clf.query_log_["label"].tolist()


@pytest.mark.slow
def test_duplicates_are_labeled_separately_if_labeler_takes_ids(Estimator, row_count, monkeypatch):
    X_test, y_test = make_binary_features(5000, 99)

    slacks = []
    for seed in range(12 if row_count == 1000 else 2):
        monkeypatch.setattr("secrets.randbits", lambda bits, seed=seed: seed)
        X, y = make_binary_features(row_count, seed)
        labeler = RecordingLabeler(y)

        clf = Estimator(batch_size=20).fit(X, Oracle(labeler, X))

        assert get_logged_labels(clf) == y[get_logged_indices(clf)].tolist()
        assert sorted(labeler.queried_ids) == sorted(get_logged_indices(clf))
        slacks.append(clf.excess_risk_bound_ - compute_error_rate(clf, X_test, y_test))
    assert_covers(slacks)


def test_oracle_without_labeler_reads_separate_labels_of_duplicates(store):
    def label_by_parity(items, ids):
        return [item_id % 2 for item_id in ids]

    Oracle(label_by_parity, ["a", "a", "a"], store=store).query([0, 1])

    assert Oracle(None, ["a", "a", "a"], store=store).labels() == {0: 0, 1: 1}


@pytest.mark.parametrize("uses_oracle", [False, True], ids=["callback", "oracle"])
@pytest.mark.parametrize("mode", ["pool", "stream"])
def test_duplicates_are_queried_once_if_labeler_sees_only_content(Estimator, uses_oracle, mode):
    distinct_rows, _ = make_gaussian_classes(60)
    X = distinct_rows[np.random.default_rng(0).integers(60, size=1000)]
    y = X[:, 0] > X[:, 1]
    queried_rows = []

    def label_rows(rows):
        queried_rows.extend(map(tuple, rows))
        return rows[:, 0] > rows[:, 1]

    labeler = Oracle(label_rows, X) if uses_oracle else label_rows
    clf = Estimator(batch_size=7, C0=1e4, random_state=0)

    if mode == "pool":
        clf.fit(X, labeler)
    else:
        for chunk in np.split(np.arange(1000), 10):
            clf.partial_fit(X[chunk], labeler[chunk] if uses_oracle else labeler)

    assert len(queried_rows) == len(set(queried_rows)) == clf.n_queries_ > 20
    assert get_logged_labels(clf) == y[get_logged_indices(clf)].tolist()
    assert compute_error_rate(clf, X, y) <= clf.excess_risk_bound_ < 0.35


def test_duplicates_are_labeled_separately_if_callback_sees_frame_index():
    X, y = make_binary_features()
    clf = IWALSigmaClassifier(100, batch_size=10, random_state=0)

    clf.fit(pd.DataFrame(X), lambda rows: y[rows.index])

    assert clf.n_queries_ == 100
    assert get_logged_labels(clf) == y[get_logged_indices(clf)].tolist()


@pytest.mark.parametrize("seed", range(5))
def test_ask_returns_no_duplicates_in_one_batch(Estimator, row_count, seed):
    distinct_rows, _ = make_gaussian_classes(60)
    duplicate_groups = np.random.default_rng(seed).permutation(row_count) % 60

    rows = Estimator(random_state=seed).ask(distinct_rows[duplicate_groups], 20)

    assert len(set(duplicate_groups[rows])) == 20


def make_chunk_labeler(labeler, chunk):
    """Wrap ``labeler`` so that it receives indices into the data set instead of into the chunk."""

    def label_chunk(rows, ids):
        return labeler(rows, chunk[ids].tolist())

    return label_chunk


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pass_count", "chunk_count", "is_shuffled"),
    [(30, 1, False), (3, 10, True), (3, 150, True)],
    ids=["one_chunk", "shuffled_chunks", "single_rows"],
)
def test_second_pass_adds_no_queries_and_no_evidence(
    Estimator, pass_count, chunk_count, is_shuffled
):
    slacks = []
    for seed in range(6):
        # The labels are independent of the rows, so the true error rate of any model is 0.5.
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((150, 100))
        labeler = RecordingLabeler(rng.integers(2, size=150))
        clf = Estimator(hypotheses="linear", batch_size=10, random_state=seed)

        for _ in range(pass_count):
            order = rng.permutation(150) if is_shuffled else np.arange(150)
            for chunk in np.split(order, chunk_count):
                clf.partial_fit(X[chunk], make_chunk_labeler(labeler, chunk))

        assert labeler.count_duplicate_queries() == 0
        assert clf.n_queries_ == len(labeler.queried_ids) <= 5 * 150**0.5
        slacks.append(clf.excess_risk_bound_ - 0.5)
    assert_covers(slacks)


def test_second_pass_in_reverse_order_adds_no_audit_rows(Estimator, row_count):
    X, y = make_gaussian_classes(row_count, std=2)
    budget = 0.001 if row_count > 1000 else 0.1
    clf = Estimator(budget, hypotheses="linear", batch_size=10, random_state=0)
    fit_in_chunks(clf, X, y, row_count // 10)
    first_query_count = clf.n_queries_
    first_audit_indices = get_logged_indices(clf, "audit")

    fit_in_chunks(clf, X[::-1], y[::-1], row_count // 4)

    assert get_logged_indices(clf, "audit") == first_audit_indices
    assert first_query_count <= clf.n_queries_ <= budget * row_count


@pytest.mark.parametrize("chunk_size", [1, 10, 500])
def test_natural_duplicates_in_stream_count_as_new_rows(chunk_size):
    X, y = make_binary_features(3000)
    clf = IWALSigmaClassifier(0.1, hypotheses="linear", audit=0.5, random_state=0)

    fit_in_chunks(clf, X, y, chunk_size)

    assert 110 < len(get_logged_indices(clf, "audit")) < 190
    assert compute_error_rate(clf, X, y) < clf.excess_risk_bound_ < 0.4


def test_repeated_discrete_chunk_counts_as_second_pass():
    X, y = make_binary_features(500)
    clf = IWALSigmaClassifier(0.2, hypotheses="linear", random_state=0)

    for _ in range(5):
        clf.partial_fit(X, y)

    queried_indices = {index % 500 for index in get_logged_indices(clf)}
    assert len(queried_indices) == clf.n_queries_ <= 100


def test_partial_fit_accepts_same_chunk_after_labeler_failure():
    X, y = make_gaussian_classes()
    labeler = RecordingLabeler(y, fail_after=5)
    oracle = Oracle(labeler, X)
    clf = IWALSigmaClassifier(random_state=0)
    with pytest.raises(ConnectionError):
        clf.partial_fit(X, oracle)

    clf.partial_fit(X, oracle)

    assert clf.n_queries_ == len(labeler.queried_ids) > 30
    assert compute_error_rate(clf, X, y) < clf.excess_risk_bound_ < 0.5


@pytest.mark.parametrize(
    "options",
    [{}, {"loss": "hinge"}, {"hypotheses": np.random.default_rng(0).standard_normal((200, 4))}],
    ids=["default", "hinge", "finite"],
)
def test_log_indices_follow_sequence_of_pool_changes(options):
    X, y = make_gaussian_classes(3000, std=2)
    rng = np.random.default_rng(0)
    clf = IWALSigmaClassifier(180, random_state=0, **options)
    queried_indices = []

    def run_and_check_round(indices):
        queried_indices.extend(run_round(clf, X, y, indices, 20))
        logged_labels = [
            (indices[record.index], record.label)
            for record in clf.query_log_
            if record.index < len(indices)
        ]
        present_indices = set(queried_indices) & set(indices.tolist())
        assert sorted(logged_labels) == sorted((index, y[index]) for index in present_indices)

    run_and_check_round(np.arange(1000))
    run_and_check_round(np.arange(1500))
    run_and_check_round(rng.permutation(1500))
    run_and_check_round(np.setdiff1d(np.arange(1500), queried_indices))
    run_and_check_round(np.arange(2000, 3000))
    run_and_check_round(np.arange(1500))
    run_and_check_round(np.tile(np.arange(1500), 2))
    run_and_check_round(rng.choice(1500, 1400, replace=False))
    run_and_check_round(np.arange(3000))

    assert len(set(queried_indices)) == len(queried_indices) == clf.n_queries_ == 180


def test_earlier_pool_repeats_no_query_and_accepts_corrections(Estimator, row_count):
    X, y = make_gaussian_classes(2 * row_count, std=2)
    first_pool = np.arange(row_count)
    second_pool = np.arange(row_count, 2 * row_count)
    clf = Estimator(300, random_state=0)

    queried_indices = []
    for indices in (first_pool, second_pool, first_pool):
        queried_indices += run_round(clf, X, y, indices, 100)

    assert len(set(queried_indices)) == 300
    assert len(get_logged_indices(clf, "audit")) == 45
    assert "255 labels" in repr(clf.version_space_)

    corrected_index = queried_indices[0]
    run_round(clf, X, y, second_pool, 1)
    clf.tell(X[first_pool], [corrected_index], [7])

    assert [record.index for record in clf.query_log_ if record.label == 7] == [corrected_index]
    assert clf.n_queries_ == len(clf.query_log_) == 300


@pytest.mark.parametrize("change", ["grown", "sorted", "labeled_rows_deleted"])
def test_changed_pool_resumes_within_budget(Estimator, row_count, change):
    X, y = make_gaussian_classes(row_count, std=1.5)
    clf = Estimator(100, random_state=0)
    indices = np.arange(row_count * 2 // 3)
    queried_indices = run_round(clf, X, y, indices, 40)

    if change == "grown":
        indices = np.arange(row_count)
    elif change == "sorted":
        indices = np.argsort(X[indices, 0])
    else:
        indices = np.setdiff1d(indices, queried_indices)

    while batch := run_round(clf, X, y, indices, 25):
        queried_indices += batch
        if change == "labeled_rows_deleted":
            indices = np.setdiff1d(indices, queried_indices)

    assert len(set(queried_indices)) == len(queried_indices) == clf.n_queries_ == 100
    assert len(get_logged_indices(clf, "audit")) == 15
    assert compute_error_rate(clf, X, y) < clf.excess_risk_bound_ < 0.55


def test_pending_positions_refer_to_last_pool():
    X, y = make_gaussian_classes()
    X_other, _ = make_gaussian_classes(seed=1)
    clf = IWALSigmaClassifier(random_state=0)
    rows = clf.ask(X, 10)
    reversed_rows = len(X) - 1 - rows

    clf.tell(X[::-1], reversed_rows[:4], y[rows[:4]])
    assert clf.pending_.tolist() == reversed_rows[4:].tolist()

    other_rows = clf.ask(X_other, 3)
    assert clf.pending_.tolist() == other_rows.tolist()

    clf.tell(X, rows[4:], y[rows[4:]])
    assert clf.n_queries_ == 10


def test_tell_accepts_any_duplicate_of_pending_row_after_shuffle():
    X, y = make_binary_features()
    clf = IWALSigmaClassifier(100, random_state=0)
    rows = clf.ask(X, 60)
    order = np.random.default_rng(0).permutation(1000)
    shuffled_rows = np.argsort(order)[rows]

    clf.tell(X[order], shuffled_rows, y[rows])

    assert len(clf.pending_) == 0
    assert clf.n_queries_ == 60
    assert get_logged_labels(clf) == y[order][get_logged_indices(clf)].tolist()


def test_ids_identify_duplicate_and_edited_rows():
    X, y = make_binary_features()
    rng = np.random.default_rng(0)
    oracle = Oracle(None, X, ids=range(1000))
    clf = IWALSigmaClassifier(120, random_state=0)

    queried_indices = []
    for _ in range(6):
        order = rng.permutation(1000)
        X_edited = X + rng.random(X.shape) / 100
        queried_indices += run_round(clf, X_edited, y, order, 20, oracle=oracle[order])

    logged_indices = order[get_logged_indices(clf)]
    assert len(set(queried_indices)) == 120
    assert sorted(logged_indices) == sorted(queried_indices) == sorted(oracle.labels())


def add_rounding_error(X):
    return X + X / 2**52


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize(
    "convert",
    [
        np.float32,
        pd.DataFrame,
        sparse.csr_array,
        np.asfortranarray,
        np.ndarray.tolist,
        add_rounding_error,
    ],
)
def test_rows_are_recognized_in_another_container(convert):
    X, y = make_gaussian_classes()
    X[X < 0] = -0.0
    clf = IWALSigmaClassifier(random_state=0)
    rows = clf.ask(X, 20)
    clf = pickle.loads(pickle.dumps(clf))

    clf.tell(convert(X[::-1]), len(X) - 1 - rows, y[rows])

    assert clf.n_queries_ == 20
    assert len(clf.pending_) == 0


def test_rows_are_distinguished_by_large_id_column():
    features, y = make_binary_features()
    X = np.column_stack([features, 10**10 + np.arange(1000)])
    rng = np.random.default_rng(0)
    clf = IWALSigmaClassifier(150, random_state=0)

    queried_indices = []
    for _ in range(5):
        order = rng.permutation(1000)
        queried_indices += run_round(clf, X, y, order, 30)

    logged_indices = order[get_logged_indices(clf)]
    assert sorted(logged_indices) == sorted(set(queried_indices)) == sorted(queried_indices)


@pytest.fixture
def sketch_capacity(monkeypatch):
    """Reduce the capacity of the frequency sketch to far below the number of rows."""
    capacity = 256
    monkeypatch.setattr("skactive._pool.frequency_sketch.CAPACITY", capacity)
    return capacity


@pytest.mark.usefixtures("sketch_capacity")
def test_grown_pool_is_recognized_beyond_sketch_capacity():
    X, y = make_gaussian_classes(6000, std=2)
    clf = IWALSigmaClassifier(100, hypotheses="linear", random_state=0)

    queried_indices = run_round(clf, X, y, np.arange(3000), 50)
    queried_indices += run_round(clf, X, y, np.arange(6000)[::-1], 50)

    assert len(set(queried_indices)) == 100
    assert len(get_logged_indices(clf, "audit")) == 15


def test_second_pass_is_recognized_beyond_sketch_capacity(sketch_capacity):
    X, y = make_gaussian_classes(6000, std=2)
    clf = IWALSigmaClassifier(0.05, hypotheses="linear", random_state=0)
    fit_in_chunks(clf, X, y, 100)
    first_audit_indices = get_logged_indices(clf, "audit")

    fit_in_chunks(clf, X, y, 100)

    queried_indices = {index % 6000 for index in get_logged_indices(clf)}
    sketch = get_state(clf).indexer.registry.novelty_detector.content_sketch
    assert get_logged_indices(clf, "audit") == first_audit_indices
    assert len(queried_indices) == clf.n_queries_ <= 300
    assert sketch.table_size <= sketch_capacity
