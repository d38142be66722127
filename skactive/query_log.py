"""The log of all labels that a model has used."""

from collections.abc import Iterator, KeysView, Mapping
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from skactive._enums import QueryPurpose
from skactive._targets.labels import to_label_array
from skactive._typing import Label
from skactive._utils.text import format_table

# The value of the column "labeler" for a label that was known without a query.
NO_LABELER = -1

# The number of records that repr shows at each end of a long log.
_REPR_EDGE_RECORD_COUNT = 5


class QueryRecord(NamedTuple):
    """One record of a `QueryLog`, whose documentation describes the fields."""

    # The name of this public column hides the method tuple.index.
    index: int  # type: ignore[assignment]
    label: Label | None = None
    probability: float = 1.0
    weight: float = 1.0
    round: int = 0
    purpose: str = QueryPurpose.LEARN.value
    labeler: int = 0


class QueryLog:
    """A table with one record per label, in order of arrival.

    `log["label"]` is a column as an array, `log[0]` is a record, and `pandas.DataFrame(log)` is
    the whole table. The columns are:

    - `index`: the position of the row in the most recent pool (past its end if the row is no
      longer in it), or among all streamed rows.
    - `label`: the label, or None for an abstention.
    - `probability`, `weight`: the probability that the row was queried, and its inverse.
    - `round`: the number of the batch.
    - `purpose`: "learn", "audit", or "reserve" for a known label that is held out until the risk
      bound needs it.
    - `labeler`: the labeler's number, or -1 for a known label. Labelers are numbered in order of
      first appearance, so those of a list are numbered by position.

    Examples
    --------
    >>> from skactive import IWALSigmaClassifier
    >>> X = [[0.0], [1.0], [2.0], [3.0]]
    >>> log = IWALSigmaClassifier(audit=0).tell(X, [0, 3], ["low", "high"]).query_log_
    >>> log["label"].tolist()
    ['low', 'high']
    >>> log[1].index, log[1].purpose
    (3, 'learn')
    """

    def __init__(self) -> None:
        self._records: list[QueryRecord] = []
        self._row_ids: list[int] = []
        # Maps a row id to the index of its last record in _records.
        self._last_record_indices: dict[int, int] = {}

        # The number of records whose label came from a labeler.
        self.query_count = 0
        # The number of records with the purpose "learn".
        self.training_count = 0
        # The number of times that an existing record was changed.
        self.amendment_count = 0
        # Increases whenever a record with the purpose "learn" is appended or amended.
        self.revision = 0

    def __len__(self) -> int:
        return len(self._records)

    def __iter__(self) -> Iterator[QueryRecord]:
        return iter(self._records)

    @overload
    def __getitem__(self, key: str) -> NDArray[Any]: ...

    @overload
    def __getitem__(self, key: int) -> QueryRecord: ...

    @overload
    def __getitem__(self, key: slice) -> list[QueryRecord]: ...

    def __getitem__(self, key: str | int | slice) -> NDArray[Any] | QueryRecord | list[QueryRecord]:
        if not isinstance(key, str):
            return self._records[key]
        if key not in QueryRecord._fields:
            raise KeyError(f"No column {key!r}; the columns are {', '.join(QueryRecord._fields)}.")

        values = [getattr(record, key) for record in self._records]
        if key == "label":
            return to_label_array(values)
        return np.array(values, dtype=QueryRecord.__annotations__[key])

    def __repr__(self) -> str:
        if len(self) <= 2 * _REPR_EDGE_RECORD_COUNT:
            rows = [_format_record(record) for record in self._records]
        else:
            head = map(_format_record, self._records[:_REPR_EDGE_RECORD_COUNT])
            tail = map(_format_record, self._records[-_REPR_EDGE_RECORD_COUNT:])
            ellipsis = ["..."] + [""] * (len(QueryRecord._fields) - 1)
            rows = [*head, ellipsis, *tail]

        audit_count = sum(record.purpose == QueryPurpose.AUDIT for record in self._records)
        title = f"QueryLog: {len(self)} labels, {audit_count} of them for the audit"
        lines = format_table(QueryRecord._fields, rows, align="right")
        return "\n".join([title, *lines])

    # The members below are internal. They identify a row by the id that RowRegistry assigns.

    @property
    def row_ids(self) -> KeysView[int]:
        """The ids of the rows that have a record."""
        return self._last_record_indices.keys()

    def get_record(self, row_id: int) -> QueryRecord | None:
        """Return the last record of a row, or None if the row has no record."""
        record_index = self._last_record_indices.get(row_id)
        return None if record_index is None else self._records[record_index]

    def iter_with_row_ids(self) -> Iterator[tuple[int, QueryRecord]]:
        """Iterate over ``(row_id, record)`` pairs, in order of arrival."""
        return zip(self._row_ids, self._records, strict=True)

    def append_record(self, row_id: int, record: QueryRecord) -> None:
        """Append a record.

        Repeating the most recent call has no effect, except that it completes a call that a
        KeyboardInterrupt has cut short.
        """
        if not self._records or self._records[-1] != record:
            self._records.append(_with_plain_purpose(record))

        record_index = len(self._records) - 1
        self._row_ids[record_index:] = [row_id]
        if self._last_record_indices.get(row_id) != record_index:
            self._add_to_counts(record)
            self._last_record_indices[row_id] = record_index

    def amend_record(self, row_id: int, record: QueryRecord) -> None:
        """Replace the last record of a row."""
        record_index = self._last_record_indices[row_id]
        old_record = self._records[record_index]
        if record == old_record:
            return

        self._records[record_index] = _with_plain_purpose(record)
        self._remove_from_counts(old_record)
        self._add_to_counts(record)
        self.amendment_count += 1

    def set_indices(self, index_by_row_id: Mapping[int, int]) -> None:
        """Replace the column "index"."""
        self._records = [
            record._replace(index=index_by_row_id[row_id])
            for row_id, record in self.iter_with_row_ids()
        ]

    def _add_to_counts(self, record: QueryRecord) -> None:
        if record.labeler != NO_LABELER:
            self.query_count += 1
        if record.purpose == QueryPurpose.LEARN:
            self.training_count += 1
            self.revision += 1

    def _remove_from_counts(self, record: QueryRecord) -> None:
        if record.labeler != NO_LABELER:
            self.query_count -= 1
        if record.purpose == QueryPurpose.LEARN:
            self.training_count -= 1


def _with_plain_purpose(record: QueryRecord) -> QueryRecord:
    """Convert a QueryPurpose to str, since data frame libraries treat enum members specially."""
    return record._replace(purpose=str(record.purpose))


def _format_record(record: QueryRecord) -> list[str]:
    return [f"{value:.3g}" if isinstance(value, float) else str(value) for value in record]
