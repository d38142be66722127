"""Tests that no response of a labeler, or argument of ``tell``, loses or misaligns a label."""

import asyncio
import enum
import functools
import random
import signal
import sys
import time
import traceback
from collections import Counter
from email.utils import formatdate
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import get_logged_indices, make_gaussian_classes
from hypothesis import given
from hypothesis import strategies as st
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier

from skactive import IWALSigmaClassifier, Oracle
from skactive._targets.labels import LabelNormalizer

X, y = make_gaussian_classes(1000, std=1.5)
CLASS_NAMES = ["billing", "delivery"]
STRING_LABELS = np.array(CLASS_NAMES)[y]
WORDS = [f"word{index}" for index in range(10)]


def make_classifier(budget=40, **params):
    return IWALSigmaClassifier(budget, hypotheses="linear", C0=1e4, random_state=0, **params)


def label_by_id(items, ids):
    return y[ids]


def label_as_uppercase(words):
    return [word.upper() for word in words]


def get_logged_labels(classifier):
    return {record.index: record.label for record in classifier.query_log_}


# Alignment


def omit_second_answer(answers):
    return answers[:1] + answers[2:]


def prepend_extra_answer(answers):
    return ["x", *answers]


@pytest.mark.parametrize("container", [list, iter, np.array], ids=["list", "generator", "array"])
@pytest.mark.parametrize("misalign", [omit_second_answer, prepend_extra_answer])
def test_response_of_wrong_length_is_stored_but_not_used(container, misalign, store):
    def labeler(words):
        return container(misalign(label_as_uppercase(words)))

    with pytest.raises(ValueError, match="10"):
        Oracle(labeler, WORDS, store=store).query(range(10))

    reopened = Oracle(label_as_uppercase, WORDS, store=store)
    expected_labels = label_as_uppercase(WORDS)
    assert reopened.labels() == {}
    assert reopened.unused_replies() == [(list(range(10)), misalign(expected_labels), "misplaced")]
    assert reopened.query(range(10)).tolist() == expected_labels


def test_short_generator_without_oracle_logs_no_label():
    def labeler(rows, ids):
        return iter(y[ids][1:].tolist())

    classifier = make_classifier(batch_size=10)

    with pytest.raises(ValueError, match="9 answers for 10 rows") as exception_info:
        classifier.fit(X, labeler)

    assert len(classifier.query_log_) == 0
    assert "Not used" in exception_info.value.__notes__[0]


def test_response_of_wrong_length_is_retried_item_by_item(sleep_durations):
    def labeler(words):
        return [word.upper() for word in words if word != "word3"]

    oracle = Oracle(labeler, WORDS, retries=1)

    labels = oracle.query(range(10))

    assert labels.tolist() == [None if index == 3 else f"WORD{index}" for index in range(10)]
    assert oracle.unreadable() == {3: ""}


async def label_asynchronously(items, ids):
    await asyncio.sleep(0)
    return y[ids]


async def yield_pairs_asynchronously(items, ids):
    for item_id in reversed(ids):
        await asyncio.sleep(0)
        yield item_id, y[item_id]


def label_with_unrelated_index(items, ids):
    return pd.Series(y, index=np.arange(5000, 6000)).iloc[ids]


LABELERS_BY_RESPONSE_TYPE = {
    "dict": lambda items, ids: {item_id: y[item_id] for item_id in sorted(ids)},
    "dict from JSON": lambda items, ids: {str(item_id): y[item_id] for item_id in sorted(ids)},
    "pairs": lambda items, ids: [(item_id, y[item_id]) for item_id in sorted(ids)],
    "yielded pairs": lambda items, ids: ((item_id, y[item_id]) for item_id in sorted(ids)),
    "sorted Series": lambda items, ids: pd.Series(y).loc[sorted(ids)],
    "Series with default index": lambda items, ids: pd.Series(y[ids]),
    "Series with unrelated index": label_with_unrelated_index,
    "polars": lambda items, ids: pl.Series(y[ids]),
    "pyarrow": lambda items, ids: pa.array(y[ids]),
    "async": label_asynchronously,
    "async generator": yield_pairs_asynchronously,
    "partial": functools.partial(lambda labels, items, ids: labels[ids], y),
}


@pytest.mark.parametrize("use_oracle", [False, True], ids=["callable", "oracle"])
@pytest.mark.parametrize("response_type", LABELERS_BY_RESPONSE_TYPE)
def test_response_type_is_aligned_with_rows(response_type, use_oracle):
    function = LABELERS_BY_RESPONSE_TYPE[response_type]
    labeler = Oracle(function, X) if use_oracle else function

    classifier = make_classifier(batch_size=8).fit(X, labeler)

    assert classifier.query_log_["label"].tolist() == y[get_logged_indices(classifier)].tolist()
    assert classifier.n_queries_ == 40


def test_async_labeler_reuses_event_loop_and_supports_nesting():
    event_loops = set()

    async def inner_labeler(words):
        return [len(word) for word in words]

    async def outer_labeler(words, ids):
        event_loops.add(asyncio.get_running_loop())
        return Oracle(inner_labeler, WORDS).query(ids)

    async def query_inside_running_loop():
        oracle = Oracle(outer_labeler, WORDS)
        return [oracle.query([position])[0] for position in range(3)]

    assert asyncio.run(query_inside_running_loop()) == [5, 5, 5]
    assert len(event_loops) == 1


def test_omitted_ids_are_requested_once_more():
    requested_ids = []

    def labeler(words, ids):
        omitted_ids = {4} if requested_ids else {2, 4}
        requested_ids.append(ids)
        pairs = zip(ids, words, strict=True)
        return {item_id: word for item_id, word in pairs if item_id not in omitted_ids}

    labels = Oracle(labeler, WORDS).query(range(6))

    assert labels.tolist() == [*WORDS[:4], None, WORDS[5]]
    assert requested_ids == [[0, 1, 2, 3, 4, 5], [2, 4]]


def test_response_with_mostly_unknown_ids_gives_no_label():
    def label_by_batch_index(words, ids):
        return dict(enumerate(words))

    oracle = Oracle(label_by_batch_index, WORDS)

    with pytest.raises(ValueError, match="not the id of an item"):
        oracle.query([9, 8, 7, 1])

    assert oracle.labels() == {}


@pytest.fixture
def shuffled_frame():
    return pd.DataFrame({"x": X[:, 0], "truth": STRING_LABELS}).sample(frac=1, random_state=0)


def test_series_from_labeler_is_aligned_by_index(shuffled_frame):
    oracle = Oracle(lambda rows: rows.sort_values("x")["truth"], shuffled_frame)

    assert oracle.query(range(500)).tolist() == shuffled_frame.truth[:500].tolist()


def test_series_in_tell_is_aligned_by_index(shuffled_frame):
    features = shuffled_frame[["x"]]
    classifier = make_classifier()
    rows = classifier.ask(features, 20)

    classifier.tell(features, rows, shuffled_frame.iloc[rows].sort_index().truth)

    expected_labels = shuffled_frame.truth.iloc[get_logged_indices(classifier)]
    assert classifier.query_log_["label"].tolist() == expected_labels.tolist()


def test_known_series_is_aligned_by_index():
    ids = [f"id{index}" for index in range(1000)]
    known = pd.Series(y, index=ids).sample(frac=1, random_state=0)

    all_labels = Oracle(None, X, ids=ids, known=known).labels()
    some_labels = Oracle(None, X, ids=ids, known=known[:3]).labels()

    assert all_labels == dict(enumerate(y))
    assert some_labels == {ids.index(item_id): known[item_id] for item_id in known.index[:3]}


def test_known_series_with_ambiguous_index_is_rejected():
    permutation = np.random.default_rng(0).permutation(1000)

    with pytest.raises(ValueError, match="by its index or by its order"):
        Oracle(None, X, ids=permutation, known=pd.Series(y))
    with pytest.raises(ValueError, match="by its index or by its order"):
        Oracle(None, X, known=pd.Series(y, index=permutation))


def test_known_rejects_conflicting_labels_of_duplicates():
    with pytest.raises(ValueError, match="Rows 0 and 2 .* 'yes' and 'no'"):
        Oracle(None, ["a", "b", "a"], known=["yes", None, "no"])


# Validation


@pytest.mark.parametrize(
    "container",
    [list, pd.Series, lambda labels: pl.Series([*labels[:3], None])],
    ids=["list", "pandas", "polars"],
)
def test_tell_leaves_blank_entries_pending(container):
    classifier = make_classifier(audit=0)
    rows = classifier.ask(X, 4)

    classifier.tell(X, rows, container(["yes", "", "no ", np.nan]))

    assert classifier.classes_.tolist() == ["no", "yes"]
    assert classifier.pending_.tolist() == rows[[1, 3]].tolist()

    classifier.tell(X, rows[[1, 3]], [None, " "])

    assert classifier.query_log_["label"].tolist() == ["yes", "no", None]


@pytest.mark.parametrize("invalid_label", [3.5, "Yes"])
def test_tell_reports_row_of_invalid_label_and_changes_nothing(invalid_label):
    classifier = make_classifier()
    rows = classifier.ask(X, 3)

    with pytest.raises(ValueError, match=f"Row {rows[2]}: "):
        classifier.tell(X, rows, ["yes", "no", invalid_label])

    assert len(classifier.query_log_) == 0
    assert len(classifier.pending_) == 3
    assert classifier.tell(X, rows, [1, 0, 1]).n_queries_ == 3


def test_blank_answers_are_abstentions():
    oracle = Oracle(lambda words: pd.Series([" a ", "", None, "b"]), WORDS)

    assert oracle.query([5, 6, 7, 8]).tolist() == ["a", None, None, "b"]


def test_labels_that_differ_in_case_are_reported_and_saved(store):
    def labeler(rows, ids):
        positive_labels = np.where(np.array(ids) % 2, "Yes", "yes")
        return np.where(y[ids], positive_labels, "no").tolist()

    oracle = Oracle(labeler, X, store=store)
    message = "'[Yy]es' and '[Yy]es' would become two classes.*classes="

    with pytest.raises(ValueError, match=message):
        make_classifier().fit(X, oracle)

    assert {"Yes", "yes"} <= set(oracle.labels().values())
    with pytest.raises(ValueError, match="two classes"):
        make_classifier().fit(X, Oracle(None, X, store=store))

    classifier = make_classifier().fit(X, Oracle(labeler, X, store=store, classes=["yes", "no"]))

    assert classifier.classes_.tolist() == ["no", "yes"]


@pytest.mark.parametrize(
    ("answer", "expected_matches"),
    [
        ("**Billing**", ["billing"]),
        ('"billing".', ["billing"]),
        ("`BILLING`\n", ["billing"]),
        ("- Billing", ["billing"]),
        ("<b>Billing</b>", ["billing"]),
        ("**C++**", ["C++"]),
        ("c.", ["C"]),
        ("(none)", ["(none)"]),
        ("'+", ["+"]),
        ("*>50K*", [">50K"]),
        ("not billing", []),
        ("billing?", []),
        ("Sure! billing", []),
        ("C-", []),
        ("50K", []),
        ("**", []),
    ],
)
def test_class_matching_ignores_only_markup(answer, expected_matches):
    normalizer = LabelNormalizer(["billing", "C", "C++", "(none)", "+", ">50K", "<=50K"])

    assert normalizer.find_matches(answer) == expected_matches


def test_enum_answers_are_converted_to_their_values(store):
    Color = enum.Enum("Color", {"RED": "red", "BLUE": "blue"}, type=str)
    colors = list(Color)
    expected_labels = np.array(["red", "blue"])[y]

    def labeler(rows, ids):
        return [colors[y[item_id]] for item_id in ids]

    for classes in (None, colors):
        classifier = make_classifier().fit(X, Oracle(labeler, X, classes=classes, store=store))
        assert np.mean(classifier.predict(X) == expected_labels) > 0.8


def test_labeler_needs_no_inspectable_signature():
    def labeler(rows, ids):
        return y[ids]

    # inspect.signature now fails, as it does for an annotation that cannot be evaluated.
    labeler.__signature__ = "invalid"

    assert Oracle(labeler, X).query([3]).tolist() == [y[3]]
    assert Oracle(y.take, np.arange(1000)).query([3]).tolist() == [y[3]]
    assert Oracle(np.sign, np.array([-2, 3])).query([0, 1]).tolist() == [-1, 1]


# Retries


class UnreliableLabeler:
    """A labeler that yields pairs, and at random gives an invalid answer, raises or omits an item.

    Attributes
    ----------
    valid_answers : dict
        The true label of each id that got a valid answer.
    invalid_answers : list of str
        The invalid answers, in order.
    duplicate_query_count : int
        The number of requests for an id that already had a valid answer.
    """

    INVALID_ANSWERS = ("Sure! Here you go.", "", "42")

    def __init__(self, labels, seed, invalid_rate=0.02, failure_rate=0.05, omission_rate=0.02):
        self.labels = labels
        self.rng = random.Random(seed)
        self.invalid_rate = invalid_rate
        self.failure_rate = failure_rate
        self.omission_rate = omission_rate
        self.valid_answers = {}
        self.invalid_answers = []
        self.duplicate_query_count = 0

    def __call__(self, items, ids):
        self.duplicate_query_count += len(self.valid_answers.keys() & set(ids))
        for item_id in reversed(ids):
            if self.rng.random() < self.failure_rate:
                raise ConnectionError("429")
            if self.rng.random() >= self.omission_rate:
                yield item_id, self._answer_item(item_id)

    def _answer_item(self, item_id):
        if self.rng.random() < self.invalid_rate:
            answer = self.INVALID_ANSWERS[item_id % 3]
            self.invalid_answers.append(answer)
            return answer

        label = self.labels[item_id]
        self.valid_answers[item_id] = label
        return f"**{label.title()}**" if item_id % 2 else label


@pytest.mark.parametrize("batch_size", [1, 10, 100])
def test_retries_reach_budget_with_unreliable_labeler(batch_size, sleep_durations, store):
    labeler = UnreliableLabeler(STRING_LABELS, seed=0)
    oracle = Oracle(labeler, X, classes=CLASS_NAMES, store=store, retries=3)

    classifier = make_classifier(300, batch_size=batch_size).fit(X, oracle)

    assert oracle.labels() == labeler.valid_answers == get_logged_labels(classifier)
    assert len(labeler.valid_answers) == 300
    assert labeler.duplicate_query_count == 0
    assert oracle.n_unreadable == 0
    assert labeler.invalid_answers
    assert [unused.reply for unused in oracle.unused_replies()] == labeler.invalid_answers


def test_unreadable_answers_become_abstentions_until_ask_again(sleep_durations, store):
    call_counts = Counter()
    special_answers = {"word1": "Sure!", "word2": None, "word3": "refund"}

    def labeler(words):
        call_counts.update(words)
        return [special_answers.get(word, "billing") for word in words]

    for _ in range(2):
        oracle = Oracle(labeler, WORDS, classes=["billing"], store=store, retries=2)
        assert oracle.query(range(4)).tolist() == ["billing", None, None, None]

    assert call_counts == {"word0": 1, "word1": 3, "word2": 1, "word3": 3}
    assert 0.3 < sleep_durations[0] < 0.5 < sleep_durations[1] < 1
    assert oracle.n_unreadable == 2
    assert oracle.unreadable() == {1: "Sure!", 3: "refund"}

    special_answers.clear()
    oracle = Oracle(labeler, WORDS, classes=["billing", "refund"], store=store)

    assert oracle.ask_again(oracle.unreadable()) == {1: "billing", 3: "refund"}
    assert oracle.ask_again() == {2: "billing"}
    # The stored answer "refund" matches the new class, so the labeler was not called for it.
    assert call_counts["word3"] == 3
    assert oracle.n_unreadable == 0
    with pytest.raises(ValueError, match="call correct"):
        oracle.ask_again([0])


@pytest.mark.parametrize("batch_size", [1, 30])
@pytest.mark.parametrize(
    "rates", [(1, 0, 0), (0, 1, 0), (0, 0, 1)], ids=["invalid", "failure", "omission"]
)
def test_fit_stops_if_labeler_never_gives_valid_answer(rates, batch_size, sleep_durations):
    labeler = UnreliableLabeler(STRING_LABELS, 0, *rates)
    oracle = Oracle(labeler, X, classes=CLASS_NAMES, retries=2)

    with pytest.raises((ConnectionError, ValueError), match="429|no readable answer"):
        make_classifier(300, batch_size=batch_size).fit(X, oracle)

    assert oracle.n_bought < 10


def set_retry_after_attribute(error, seconds):
    error.retry_after = seconds


def set_retry_after_header(error, seconds):
    error.headers = {"Retry-After": str(seconds)}


def set_retry_after_date_in_response(error, seconds):
    date = formatdate(time.time() + seconds, usegmt=True)
    error.response = SimpleNamespace(headers={"retry-after": date})


@pytest.mark.parametrize(
    "set_retry_after",
    [set_retry_after_attribute, set_retry_after_header, set_retry_after_date_in_response],
)
def test_retry_delay_follows_retry_after(set_retry_after, sleep_durations):
    def labeler(words):
        if sleep_durations:
            return words
        error = RuntimeError("rate limit")
        set_retry_after(error, seconds=20)
        raise error

    labels = Oracle(labeler, WORDS, retries=1).query([0])

    assert labels.tolist() == ["word0"]
    assert sleep_durations == [pytest.approx(20, abs=2)]


# Meta-estimators


@pytest.mark.parametrize(
    "meta_estimator",
    [CalibratedClassifierCV, OneVsRestClassifier, OneVsOneClassifier, TunedThresholdClassifierCV],
)
def test_meta_estimator_rejects_oracle_with_remedy(meta_estimator):
    oracle = Oracle(label_by_id, X)

    with pytest.raises(TypeError, match="FrozenEstimator"):
        meta_estimator(make_classifier()).fit(X, oracle)

    assert oracle.n_bought == 0


def test_frozen_classifier_can_be_calibrated_on_queried_rows():
    oracle = Oracle(label_by_id, X)
    frozen = FrozenEstimator(make_classifier().fit(X[:900], oracle[:900]))
    rows = np.arange(900, 1000)

    calibrated = CalibratedClassifierCV(frozen).fit(X[rows], oracle.query(rows))

    assert calibrated.score(X, y) > 0.8


# Interrupts


class InterruptingLabeler:
    """Labelers that start a timer at their first answer, and a handler that simulates Ctrl-C."""

    def __init__(self, rng):
        self.rng = rng
        self.reset()

    def reset(self):
        self.answered_ids = set()
        self.has_started_timer = False

    def return_labels(self, rows, ids):
        labels = y[ids]
        # An interrupt can lose an answer only shortly after the labeler has given it.
        if not self.has_started_timer:
            self.has_started_timer = True
            signal.setitimer(signal.ITIMER_REAL, 10 ** self.rng.uniform(-5, -2.5))
        self.answered_ids.update(ids)
        return labels

    def yield_labels(self, rows, ids):
        for item_id in ids:
            yield self.return_labels(rows, [item_id])[0]

    async def return_labels_async(self, rows, ids):
        return self.return_labels(rows, ids)

    def handle_alarm(self, signal_number, frame):
        """Raise KeyboardInterrupt, or restart the timer while a labeler is still running."""
        labelers = (self.return_labels, self.yield_labels, self.return_labels_async)
        running_codes = {caller.f_code for caller, _ in traceback.walk_stack(frame)}
        is_in_labeler = any(labeler.__code__ in running_codes for labeler in labelers)
        # On Python 3.14, an interrupt can leave a lock in threadpoolctl held, which would block
        # the next fit.
        is_in_threadpoolctl = any(
            code.co_filename.endswith("threadpoolctl.py") for code in running_codes
        )
        if not is_in_labeler and not is_in_threadpoolctl:
            raise KeyboardInterrupt
        signal.setitimer(signal.ITIMER_REAL, 3e-4)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
@pytest.mark.filterwarnings(
    "ignore::pytest.PytestUnraisableExceptionWarning", "ignore:coroutine .* never awaited"
)
@pytest.mark.parametrize(
    ("method_name", "use_oracle"),
    [
        ("return_labels", True),
        ("yield_labels", True),
        ("return_labels_async", True),
        ("return_labels", False),
    ],
    ids=["list", "generator", "async", "callable"],
)
def test_interrupt_at_random_time_loses_no_answer(method_name, use_oracle, store):
    rng = random.Random(0)
    interrupter = InterruptingLabeler(rng)
    labeler = getattr(interrupter, method_name)
    interrupt_count = 0

    original_handler = signal.signal(signal.SIGALRM, interrupter.handle_alarm)
    try:
        while interrupt_count < 200:
            interrupter.reset()
            classifier = make_classifier(60, batch_size=3, audit=0)
            oracle = Oracle(labeler, X[:80], store=store, task=str(rng.random()))
            try:
                classifier.fit(X[:80], oracle if use_oracle else labeler)
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                interrupt_count += 1

            kept_labels = oracle.labels() if use_oracle else get_logged_labels(classifier)
            assert kept_labels == {item_id: y[item_id] for item_id in interrupter.answered_ids}
            assert len(set(get_logged_indices(classifier))) == len(classifier.query_log_)
    finally:
        signal.signal(signal.SIGALRM, original_handler)


@given(interrupted_call=st.integers(1, 400))
def test_interrupt_at_any_function_call_loses_no_answer(interrupted_call):
    """Python checks for Ctrl-C when it enters a function, so simulate it at each such point."""
    call_count = 0

    def trace_call(frame, event, argument):
        nonlocal call_count
        call_count += 1
        if call_count == interrupted_call:
            raise KeyboardInterrupt

    def labeler(rows, ids):
        sys.settrace(trace_call)
        return y[ids]

    oracle = Oracle(labeler, X[:20])
    original_tracer = sys.gettrace()

    try:
        oracle.query(range(5))
    except KeyboardInterrupt:
        assert call_count == interrupted_call
    finally:
        sys.settrace(original_tracer)

    assert oracle.labels() == dict(enumerate(y[:5]))
