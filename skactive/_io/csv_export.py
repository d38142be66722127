"""Export of an Oracle's labeled items."""

from collections.abc import Iterable, Sequence
from operator import itemgetter
from pathlib import Path

import numpy as np

from skactive._data.canonical import is_missing
from skactive._data.cell_parser import FactorizedColumn, factorize
from skactive._data.containers import get_column_names, iter_rows
from skactive._io.csv_writer import write_csv
from skactive._typing import Label, TableLike


def export_labels(
    path: str | Path, ids: Sequence[object], items: TableLike, labels: Sequence[Label | None]
) -> None:
    """Write a CSV file with the id, the item or its columns, and the label of each item."""
    rows = list(iter_rows(items))
    column_names = get_column_names(items)
    if column_names:
        item_headers = list(map(_format_value, column_names))
        row_values = [list(row.values()) for row in rows]
        item_columns = [
            _factorize_values(map(itemgetter(column_index), row_values))
            for column_index in range(len(column_names))
        ]
    else:
        item_headers = ["item"]
        item_columns = [_factorize_values(rows)]

    id_header = _make_unique_header("id", item_headers)
    label_header = _make_unique_header("label", item_headers)
    write_csv(
        path,
        [id_header, *item_headers, label_header],
        [_factorize_values(ids), *item_columns, _factorize_values(labels)],
    )


def _factorize_values(values: Iterable[object]) -> FactorizedColumn:
    return factorize(list(map(_format_value, values)))


def _format_value(value: object) -> str:
    # The string form of a long array omits elements.
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return "" if is_missing(value) else str(value)


def _make_unique_header(header: str, item_headers: Sequence[str]) -> str:
    """Prefix ``header`` until it differs from all ``item_headers``, ignoring case."""
    used_headers = {item_header.strip().casefold() for item_header in item_headers}
    while header in used_headers:
        header = f"oracle_{header}"
    return header
