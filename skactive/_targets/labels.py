"""Validation of class labels, and matching of free-form answers to classes."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from enum import Enum
from itertools import product
from numbers import Real
from typing import TypeGuard

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from skactive._data.canonical import is_missing, unescape_formula
from skactive._targets.base import LabelArray
from skactive._typing import Label

# More distinct labels than this suggest free text or ids instead of classes. Heuristic.
MAX_CLASSES = 1000

# Markup that may surround a class name. Signs and the question mark are excluded, because they
# change the meaning of an answer.
_ENCLOSING_MARKUP = "*_`\"'“”‘’«»()[]{} "
_LEADING_MARKUP = _ENCLOSING_MARKUP + "#•"
_TRAILING_MARKUP = _ENCLOSING_MARKUP + ".,;:!。"
_TAG_OR_BULLET_PATTERN = re.compile(r"</?[a-z]+>|^- |^```[a-z]* ")

# Characters removed from each end of an answer, at most. This bounds the variants to look up.
_MAX_MARKUP_LENGTH = 12

_INTEGRAL_DECIMAL_PATTERN = re.compile(r"(-?\d+)\.0+")


class LabelCollisionError(ValueError):
    """An answer that is a valid label, but differs from an existing one only in case or spacing."""

    def __init__(self, label: str, existing_label: Label) -> None:
        super().__init__(label, existing_label)
        self.label = label
        self.existing_label = existing_label

    def __str__(self) -> str:
        return (
            f"The labels {self.existing_label!r} and {self.label!r} would become two classes. "
            "Declare the classes, as in Oracle(..., classes=[...]), and answers are matched to "
            "them; or merge them with Oracle.rename_classes."
        )


def to_label_array(labels: Iterable[Label | None]) -> LabelArray:
    """Return an array with the type of the labels, or of dtype object if some are None."""
    return np.array(list(labels))


def is_blank(answer: object) -> bool:
    """Return whether ``answer`` is a missing value or a string of only whitespace."""
    return is_missing(answer) or (isinstance(answer, str) and not answer.strip())


def check_label_array(y: object) -> LabelArray:
    """Validate a ``y`` that labels every row, and return it as an array of shape (n_samples,).

    Raises
    ------
    ValueError
        If ``y`` has several columns, missing or continuous values, or too many classes.
    """
    labels = _to_1d_array(y)
    if _has_missing_values(labels):
        raise ValueError(
            "y contains NaN, None or infinity. y must label every row; "
            "pass partial labels as Oracle(..., known=y)."
        )

    if labels.dtype == object and not isinstance(labels[0], str):
        # scikit-learn rejects an object array of numbers, so let NumPy infer their dtype.
        check_classification_targets(np.array(labels.tolist()))
    elif labels.dtype == object or labels.dtype.kind == "f":
        check_classification_targets(labels)

    if len(labels) > MAX_CLASSES and len(np.unique(labels)) > MAX_CLASSES:
        raise ValueError(f"y has more than the limit of {MAX_CLASSES} classes. Merge rare classes.")
    return labels


class LabelNormalizer:
    """The `AnswerNormalizer` of class labels.

    Parameters
    ----------
    classes : iterable of labels or None, default=None
        The declared classes, to which all answers are matched. If None, each new valid label
        becomes a class.

    Attributes
    ----------
    classes : list of labels or None
        The declared classes in sorted order.
    seen_labels : set of labels
        The declared classes and all labels accepted so far.
    """

    def __init__(self, classes: Iterable[Label] | None = None) -> None:
        if isinstance(classes, str):
            raise ValueError(f"classes must be a list of labels; got the string {classes!r}.")

        self.seen_labels: set[Label] = set()
        self._labels_by_match_key: dict[str, list[Label]] = {}
        self.classes: list[Label] | None = None
        if classes is not None:
            self.classes = sorted({self._register(_unwrap_enum(label)) for label in classes})

        # Maps an equal value of another type, such as 1.0 for 1, to the declared class.
        self._class_by_value: dict[object, Label] = {label: label for label in self.classes or ()}

    def normalize(self, answer: object) -> Label | None:
        """Return the label that a person or a model meant, or None if ``answer`` is blank.

        Raises
        ------
        LabelCollisionError
            If no classes are declared and ``answer`` is a new spelling of an earlier label.
        ValueError
            As in `validate`.
        """
        answer = _unwrap_enum(answer)
        if self._is_declared_class(answer):
            return self._class_by_value[answer]
        if is_blank(answer):
            return None
        if self.classes is not None or not isinstance(answer, str):
            return self.validate(answer)

        label = unicodedata.normalize("NFC", unescape_formula(answer.strip()))
        if label not in self.seen_labels:
            self._register(label)
            first_spelling = self._labels_by_match_key[_compute_match_key(label)][0]
            if first_spelling != label:
                raise LabelCollisionError(label, first_spelling)
        return label

    def validate(self, label: object) -> Label | None:
        """Return a label from ``y`` or a store unchanged, or the declared class that it matches.

        Raises
        ------
        ValueError
            If ``label`` is not a valid label, or does not match exactly one declared class.
        """
        if label is None:
            return None
        if self.classes is None:
            return self._register(label)
        if self._is_declared_class(label):
            return self._class_by_value[label]

        matches = self.find_matches(label)
        if len(matches) != 1:
            quantifier = "several" if matches else "none"
            raise ValueError(
                f"The answer {label!r:.200} matches {quantifier} of the classes "
                f"{to_label_array(self.classes).tolist()}. "
                "Answer with one of them, or None to abstain."
            )
        return matches[0]

    def find_matches(self, answer: object) -> list[Label]:
        """Return the classes that equal ``answer`` apart from case, spacing and markup."""
        for match_key in _generate_match_keys(answer):
            if matches := self._labels_by_match_key.get(match_key):
                return matches
        return []

    def mark_seen(self, labels: Iterable[Label]) -> None:
        """Add ``labels`` to `seen_labels`, unvalidated. Later labels must have their type."""
        self.seen_labels.update(labels)

    def _is_declared_class(self, answer: object) -> bool:
        # Only a scalar is certain to be hashable.
        return bool(self._class_by_value) and np.isscalar(answer) and answer in self._class_by_value

    def _register(self, label: object) -> Label:
        """Validate ``label``, add it to `seen_labels` and return it."""
        if not _is_label(label):
            raise ValueError(
                f"{label!r:.200} is not a label. "
                "Give one string, integer or boolean per row; a labeler abstains with None."
            )
        if label not in self.seen_labels:
            self._check_new_class(label)
            self.seen_labels.add(label)
            self._labels_by_match_key.setdefault(_compute_match_key(label), []).append(label)
        return label

    def _check_new_class(self, label: Label) -> None:
        if not isinstance(label, str) and not float(label).is_integer():
            raise ValueError(
                f"The label {label!r} is continuous. Give a class, not a score or a measurement."
            )
        earlier_label = next(iter(self.seen_labels), label)
        if isinstance(label, str) != isinstance(earlier_label, str):
            raise ValueError(
                f"The label {label!r} and the earlier label {earlier_label!r} mix text and "
                "numbers. Use one type."
            )
        if len(self.seen_labels) == MAX_CLASSES:
            raise ValueError(
                f"The label {label!r} exceeds the limit of {MAX_CLASSES} classes. "
                "Merge rare classes."
            )


def _to_1d_array(y: object) -> LabelArray:
    array_like = y if hasattr(y, "shape") else np.asarray(y)
    shape = array_like.shape
    if len(shape) == 2 and shape[1] > 1:
        raise ValueError(
            f"y has shape {shape}, but multi-label targets are not supported. Fit one per column."
        )
    # The general conversion is slow relative to a small chunk of a stream.
    if isinstance(array_like, np.ndarray) and array_like.ndim == 1:
        return array_like
    return column_or_1d(array_like, warn=True)


def _has_missing_values(labels: LabelArray) -> bool:
    if labels.dtype.kind == "f":
        return not np.isfinite(labels).all()
    return labels.dtype == object and any(is_missing(label) for label in labels)


def _is_label(value: object) -> TypeGuard[Label]:
    return isinstance(value, str | Real | np.bool_) and not is_missing(value)


def _unwrap_enum(answer: object) -> object:
    return answer.value if isinstance(answer, Enum) else answer


def _compute_match_key(label: object) -> str:
    """Return ``label`` as text with normalized case and spacing, and with "1.0" as "1"."""
    single_spaced = " ".join(str(label).split())
    text = unicodedata.normalize("NFC", single_spaced.casefold())
    integral_decimal = _INTEGRAL_DECIMAL_PATTERN.fullmatch(text)
    return integral_decimal[1] if integral_decimal else text


def _generate_match_keys(answer: object) -> Iterator[str]:
    """Yield the match key of ``answer`` with increasing amounts of markup removed.

    Markup is removed one character at a time, because a class name may itself end in punctuation.
    """
    text = _compute_match_key(answer)
    yield text
    if not isinstance(answer, str):
        return

    text = _TAG_OR_BULLET_PATTERN.sub("", text).strip()
    max_leading = min(len(text) - len(text.lstrip(_LEADING_MARKUP)), _MAX_MARKUP_LENGTH)
    max_trailing = min(len(text) - len(text.rstrip(_TRAILING_MARKUP)), _MAX_MARKUP_LENGTH)
    removed_lengths = product(range(max_leading + 1), range(max_trailing + 1))
    for leading_length, trailing_length in sorted(removed_lengths, key=sum):
        yield text[leading_length : len(text) - trailing_length]
