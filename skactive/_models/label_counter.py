"""Counts of the training labels in a query log."""

from collections import Counter
from typing import Self

from skactive._enums import QueryPurpose
from skactive._typing import Label
from skactive.query_log import QueryLog, QueryRecord


class LabelCounter:
    """The number of training records with each label, updated from the log at each call."""

    def __init__(self, log: QueryLog) -> None:
        self._log = log
        self._counts: Counter[Label] = Counter()
        self._distinct_labels: frozenset[Label] = frozenset()

        # The state of the log when it was last read.
        self._record_count = 0
        self._training_count = 0
        self._revision = 0

    def __reduce__(self) -> tuple[type[Self], tuple[QueryLog]]:
        # Omit the counts, so that a pickle does not depend on when they were last read.
        return type(self), (self._log,)

    def get_count(self, label: Label) -> int:
        """Return the number of training records with ``label``."""
        self._read_log()
        return self._counts[label]

    def get_distinct_labels(self) -> frozenset[Label]:
        """Return the labels that occur in training records."""
        self._read_log()
        return self._distinct_labels

    def _read_log(self) -> None:
        log = self._log
        revision_change = log.revision - self._revision
        training_count_change = log.training_count - self._training_count
        if revision_change == 0 and training_count_change == 0:
            return

        # An appended training record increments both numbers. Any other change is an amendment of
        # an earlier record, which requires a recount.
        records = self._get_training_records(self._record_count)
        if revision_change == training_count_change == len(records):
            counts = self._counts.copy()
        else:
            records = self._get_training_records(0)
            counts = Counter()
        counts.update(record.label for record in records if record.label is not None)

        if counts.keys() != self._distinct_labels:
            self._distinct_labels = frozenset(counts)
        self._record_count = len(log)
        self._counts = counts
        self._training_count = log.training_count
        self._revision = log.revision

    def _get_training_records(self, start: int) -> list[QueryRecord]:
        return [record for record in self._log[start:] if record.purpose == QueryPurpose.LEARN]
