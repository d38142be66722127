"""Inspection of the call stack, which lets an Oracle be the ``y`` of a scikit-learn search.

No other module inspects the stack. scikit-learn treats ``y`` as plain data: it passes the same
object to splitters, estimators and metrics, and calls only ``shape``, ``__getitem__`` and
``__array__`` on it, with the same arguments from every caller. An Oracle must nevertheless
distinguish three things, for which scikit-learn has no hook:

Whether the caller is a fold (`is_in_fold`)
    In a fold, an error must become `SearchAborted`, since any ``Exception`` would become a NaN
    score, and a candidate must not train on the labels that other candidates have queried. A fold
    calls ``fit(X[train], y[train])`` exactly as a user does, and slices ``y`` exactly as
    ``train_test_split`` does. Metadata routing passes only what the user supplies.

Who converts the Oracle to an array (`convert_to_array`)
    For an integer ``cv``, scikit-learn makes contiguous folds unless ``np.asarray(y)`` looks like
    classes, and a halving search rejects any other ``y``. A metric would silently score against
    those same pseudo-classes. They all call ``np.asarray(y)``, so no single array serves them.
    ``StratifiedKFold`` also needs a class with at least ``n_splits`` rows, and does not pass
    ``n_splits`` to ``y``.

Which search a fold belongs to (`SearchTracker`)
    When a search is aborted, its queued and running folds must stop querying, while a new search
    with the same Oracle must work. A fold receives no reference to its search, and the only
    access to ``y`` that every search makes at its start is to read ``shape``.

Only module and function names are compared; nothing private is imported. tests/test_search.py pins
the behavior for every supported version of scikit-learn.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from skactive._typing import IntArray

NO_LABELS_MESSAGE = (
    "An Oracle holds no labels until they are queried, so it cannot be used as an array. Score "
    "with the default scoring or skactive.metrics.make_scorer(...), and use only pipeline steps "
    "that need no y."
)
_META_ESTIMATOR_MESSAGE = (
    "An Oracle holds no labels until they are queried, and this estimator needs all of them. Fit "
    "the active classifier first; it supports multiple classes by itself. To calibrate it or tune "
    "a threshold, wrap it in FrozenEstimator and fit that on other rows, as in "
    "fit(X[rows], oracle.query(rows))."
)

# Prefixes of module names.
_MODEL_SELECTION_MODULE = "sklearn.model_selection"
_SPLITTER_MODULE = "sklearn.model_selection._split"
_SEARCH_MODULE = "sklearn.model_selection._search"
_METRICS_MODULE = "sklearn.metrics"
_META_ESTIMATOR_MODULES = (
    "sklearn.calibration",
    "sklearn.ensemble",
    "sklearn.model_selection._classification_threshold",
    "sklearn.multiclass",
    "sklearn.multioutput",
    "sklearn.preprocessing._label",
    "sklearn.semi_supervised",
)
# These modules convert an array on behalf of their caller.
_INTERMEDIATE_MODULES = ("skactive.", "numpy", "sklearn.utils", "sklearn.externals")

# The prefix of _fit_and_score and _fit_and_predict, which run one fold.
_FOLD_FUNCTION_PREFIX = "_fit_and_"

# Rows per pseudo-class. Heuristic: scikit-learn warns of a regression target if there are more
# classes than half the rows.
_MIN_PSEUDO_CLASS_SIZE = 20

# Heuristic: enough to mix a sorted pool, while the splitter's loop over classes stays short.
_MAX_PSEUDO_CLASSES = 200


def is_in_fold() -> bool:
    """Return whether this thread is fitting or scoring a fold of a search or cross-validation."""
    return any(map(_is_fold_frame, _iter_frames(inspect.currentframe())))


def convert_to_array(row_count: int, reject: Callable[[str], NoReturn]) -> NDArray[Any]:
    """Return the array that stands for an Oracle's labels, which depends on the calling module.

    Parameters
    ----------
    row_count : int
        The length of the Oracle.
    reject : callable
        Raises an error with the given message. It is called when real labels are needed.

    Returns
    -------
    ndarray of shape (row_count,)
        Pseudo-classes for a splitter or a search. For other callers, placeholders that call
        ``reject`` when they are used as labels.
    """
    module_name = _find_calling_module()
    if module_name.startswith(_SPLITTER_MODULE):
        # Stratifying on blocks of adjacent rows draws each fold from the whole pool.
        min_class_size = max(_MIN_PSEUDO_CLASS_SIZE, _find_split_count())
        class_count = int(np.clip(row_count // min_class_size, 1, _MAX_PSEUDO_CLASSES))
        return _create_pseudo_classes(row_count, class_count)
    if module_name.startswith(_SEARCH_MODULE):
        # A halving search makes its first round proportional to the number of classes.
        return _create_pseudo_classes(row_count, class_count=2)

    if module_name.startswith(_META_ESTIMATOR_MODULES):
        reject(_META_ESTIMATOR_MESSAGE)
    if module_name.startswith(_METRICS_MODULE):
        reject(NO_LABELS_MESSAGE)
    return np.full(row_count, _UnqueriedLabel(reject), dtype=object)


class SearchTracker:
    """The ids of the searches that use one Oracle, and the reasons for which they were aborted.

    A search's id is the number of searches that were aborted before it started, so concurrent
    searches share an id and are aborted together.
    """

    def __init__(self) -> None:
        self._abort_reasons: dict[int, str] = {}
        # The searches that were running at the most recent abort.
        self._aborted_frames: set[FrameType] = set()

    def get_current_id(self) -> int:
        """Return the id of the search to which a fold that starts now belongs."""
        abort_count = len(self._abort_reasons)
        if abort_count == 0:
            return 0

        running_frames = _find_running_searches()
        has_new_search = not running_frames <= self._aborted_frames
        # A worker thread can start a queued fold even after its search has raised the error.
        is_aborted_search_active = bool(running_frames) or is_in_fold()
        if is_aborted_search_active and not has_new_search:
            return abort_count - 1
        return abort_count

    def get_abort_reason(self, search_id: int) -> str | None:
        """Return the reason for which a search was aborted, or None if it was not."""
        return self._abort_reasons.get(search_id)

    def abort(self, search_id: int, reason: str) -> None:
        """Mark a search as aborted. Only the first reason is kept."""
        if search_id not in self._abort_reasons:
            self._aborted_frames = _find_running_searches()
            self._abort_reasons.setdefault(search_id, reason)


class _UnqueriedLabel:
    """An element of ``np.asarray(oracle)``, which raises an error when it is used as a label."""

    def __init__(self, reject: Callable[[str], NoReturn]) -> None:
        self._reject = reject

    def _reject_operation(self, *operands: object) -> NoReturn:
        self._reject(NO_LABELS_MESSAGE)

    __eq__ = __ne__ = __lt__ = __gt__ = __le__ = __ge__ = _reject_operation
    __hash__ = __bool__ = __int__ = __float__ = _reject_operation

    def __repr__(self) -> str:
        return "<not queried>"


def _create_pseudo_classes(row_count: int, class_count: int) -> IntArray:
    """Return class indices that divide the rows into contiguous blocks of nearly equal size."""
    return np.arange(row_count) * class_count // row_count


def _find_calling_module() -> str:
    """Return the name of the innermost module on the stack that is not an intermediate one."""
    module_names = map(_get_module_name, _iter_frames(inspect.currentframe()))
    return next((name for name in module_names if not name.startswith(_INTERMEDIATE_MODULES)), "")


def _find_split_count() -> int:
    """Return ``n_splits`` of the splitter on the stack, or 0 if there is none."""
    splitters = (
        frame.f_locals.get("self")
        for frame in _iter_frames(inspect.currentframe())
        if _get_module_name(frame).startswith(_SPLITTER_MODULE)
    )
    return max((getattr(splitter, "n_splits", 0) for splitter in splitters), default=0)


def _find_running_searches() -> set[FrameType]:
    """Return the outermost frame of each search that a thread of this process has started."""
    search_frames = set()
    for innermost_frame in sys._current_frames().values():
        frames = list(filter(_is_model_selection_frame, _iter_frames(innermost_frame)))
        # In a worker thread, the outermost frame is a fold of another thread's search.
        if frames and not _is_fold_frame(frames[-1]):
            search_frames.add(frames[-1])
    return search_frames


def _is_fold_frame(frame: FrameType) -> bool:
    is_fold_function = frame.f_code.co_name.startswith(_FOLD_FUNCTION_PREFIX)
    return is_fold_function and _is_model_selection_frame(frame)


def _is_model_selection_frame(frame: FrameType) -> bool:
    return _get_module_name(frame).startswith(_MODEL_SELECTION_MODULE)


def _get_module_name(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def _iter_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield ``frame`` and its callers, from the innermost to the outermost."""
    while frame is not None:
        yield frame
        frame = frame.f_back
