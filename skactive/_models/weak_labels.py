"""Extraction of the weak and the trusted label of each training row from a query log."""

from collections.abc import Collection, Mapping

import numpy as np

from skactive._enums import QueryPurpose
from skactive._models.base import get_labels
from skactive._solvers.weak_label_model import MISSING_CODE, WeakLabelObservations
from skactive._targets.base import TargetType
from skactive.query_log import QueryLog, QueryRecord


def collect_weak_labels(
    log: QueryLog,
    training_records: Mapping[int, QueryRecord],
    weak_labeler_ids: Collection[int],
    target: TargetType,
) -> WeakLabelObservations | None:
    """Return the observations for the weak-label model, or None if that model does not apply.

    ``training_records`` holds the last record of each training row, by row id. If a row has two
    records, the last one is from a trusted labeler.
    """
    if not weak_labeler_ids or not target.is_multiclass:
        return None

    weak_records = {
        row_id: record
        for row_id, record in log.iter_with_row_ids()
        if record.labeler in weak_labeler_ids
        and record.purpose == QueryPurpose.LEARN
        and record.label is not None
        and row_id in training_records
    }
    if not weak_records:
        return None

    first_records = [weak_records.get(row_id, last) for row_id, last in training_records.items()]
    last_records = training_records.values()
    first_codes = target.encode_labels(get_labels(first_records))
    last_codes = target.encode_labels(get_labels(last_records))
    has_weak_label = [row_id in weak_records for row_id in training_records]
    has_trusted_label = [record.labeler not in weak_labeler_ids for record in last_records]
    return WeakLabelObservations(
        labeler_ids=np.array([record.labeler for record in first_records]),
        weak_codes=np.where(has_weak_label, first_codes, MISSING_CODE),
        trusted_codes=np.where(has_trusted_label, last_codes, MISSING_CODE),
    )
