"""Enumerations whose values appear in the public API or in the label store."""

from enum import StrEnum


class _PlainStrEnum(StrEnum):
    """A string enumeration that prints as its value, since users see the members as strings."""

    def __repr__(self) -> str:
        return repr(self.value)


class QueryPurpose(_PlainStrEnum):
    """The reason for which a label is obtained.

    The values are written to the query log and to the label store, so they must not change.

    Attributes
    ----------
    LEARN
        The label trains the model.
    AUDIT
        The label evaluates the model on a random held-out row.
    RESERVE
        A known label of a held-out row that the risk bound has not used. Not in the store.
    VERIFY
        A trusted labeler relabels a weakly labeled row. It is logged and stored as LEARN.
    KNOWN
        The user supplied the label, at no cost. Not in the log.
    SCORE
        The label scores a candidate of a parameter search. Not in the log.
    CERTIFY
        An audit label that ``certify`` requests. It is logged as AUDIT.
    """

    LEARN = "learn"
    AUDIT = "audit"
    RESERVE = "reserve"
    VERIFY = "check"
    KNOWN = "known"
    SCORE = "score"
    CERTIFY = "certify"


class StopReason(_PlainStrEnum):
    """The values of ``stop_reason_``."""

    BUDGET = "budget"
    TOL = "tol"
    AGREEMENT = "agreement"
    ONE_HYPOTHESIS = "one_hypothesis"
    ROWS = "rows"
    PENDING = "pending"
    INTERRUPTED = "interrupted"
