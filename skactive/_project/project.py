"""An input file with its saved options and its label store."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from skactive._enums import QueryPurpose
from skactive._io.header_detection import ReadOptions
from skactive._io.readers import read_table
from skactive._io.table import FileTable, normalize_cell
from skactive._project.label_columns import (
    OutputColumnNames,
    detect_known_column,
    find_prediction_columns,
    read_labels,
)
from skactive._project.options import (
    NONE,
    ProjectOptions,
    merge_options,
    parse_classes,
    parse_goal,
)
from skactive._project.row_keys import Item, build_items, build_row_ids, to_hashable
from skactive._storage.label_store import LabelRecord, LabelStore
from skactive._targets.labels import LabelNormalizer
from skactive._typing import Label
from skactive.oracle import Oracle
from skactive.oracle._handle import get_handle

# Receives positions in the file, and returns any response that an Oracle accepts.
PositionLabeler: TypeAlias = Callable[[list[int]], object]

# Part of the store format.
_STORE_SUFFIX = ".labels.db"
# The number of most recent files that are remembered as overwritable. Heuristic.
_MAX_OVERWRITABLE_FILES = 100


class LabelCounts(NamedTuple):
    """The number of rows of a project in each state. Labeled rows include the known ones."""

    labeled: int
    known: int
    skipped: int
    pending: int


class LabelingProject:
    """An input file with its saved options and its label store.

    The constructor reads the file and validates the options, and writes nothing. Call `open_store`
    before any other method. The options are saved only once they match both the file and the store.

    Parameters
    ----------
    path : Path
        The input file. The store is the file next to it with the suffix ``.labels.db``.
    overrides : dict
        Values that replace saved options, with the keys of `ProjectOptions`. The value "none"
        clears an option.

    Attributes
    ----------
    store : LabelStore
        Holds the labels and the options.
    options : ProjectOptions
        The options in effect.
    table : FileTable
        The contents of the file.
    normalizer : LabelNormalizer
        Matches texts to the classes.
    goal : LabelingGoal or None
        The error rate or recall to certify.
    id_column, known_column : str or None
        The names of the columns that hold row ids and known labels.
    feature_columns, key_columns : list of str
        The names of the columns that the model learns from, and of those that form the items.
    output_columns : OutputColumnNames
        The names of the columns that are added to output files.
    items : list
        The normalized content of each row.
    oracle : Oracle
        Has one item per row. Set by `open_store`, like the following attributes.
    row_keys : list of str
        The store key of each row. Without ``id_column``, equal rows share a key.
    known_labels : mapping
        The labels in ``known_column``, by store key.
    orphaned_count : int
        The number of saved labels that match no row of the file.
    """

    oracle: Oracle
    row_keys: list[str]
    known_labels: Mapping[str, Label | None]
    orphaned_count: int

    def __init__(self, path: Path, overrides: dict[str, object]) -> None:
        self.store = LabelStore(path.with_suffix(_STORE_SUFFIX), task="", durable=True)
        self._saved_options = self.store.load_options()
        self.options = merge_options(self._saved_options, overrides)
        self.table = _read_input_file(path, self.options)

        classes = parse_classes(self.options.get("classes") or self.store.load_declared_classes())
        self.options["classes"] = classes
        self.normalizer = LabelNormalizer(classes)

        self.goal = parse_goal(self.options, self.normalizer)
        if overrides.get("positive", NONE) != NONE and "recall" not in self.options:
            raise ValueError("--positive names the class that --recall is for. Pass --recall too.")

        id_header = self.options.get("id")
        self.id_column = None if id_header is None else self.table.find_column(id_header)
        selected_columns = list(map(self.table.find_column, self.options.get("columns", [])))
        self.known_column = self._find_known_column(selected_columns)
        self.output_columns = OutputColumnNames.from_table(self.table, self.known_column)
        self.feature_columns = list(dict.fromkeys(selected_columns)) or self._list_data_columns()

        # A former feature column stays in the key, because labels were saved under that key.
        saved_key_columns = [
            name for name in self.options.get("keys", []) if name in self.table.names
        ]
        self.key_columns = list(dict.fromkeys([*saved_key_columns, *self.feature_columns]))
        self._row_ids = (
            None if self.id_column is None else build_row_ids(self.table, self.id_column)
        )
        self.items = build_items(self.table, self.key_columns)

    @cached_property
    def X(self) -> Any:
        """The feature columns as an Arrow table of text, so all file formats give one model."""
        import pyarrow

        arrays = []
        headers = []
        for name in self.feature_columns:
            column = self.table.factorize_column(name)
            # A lone surrogate has no UTF-8 encoding.
            texts = [text.encode(errors="replace") for text in column.uniques]
            arrays.append(pyarrow.array(texts, pyarrow.large_string()).take(column.codes))

            # A repeated header is replaced by the column's unique name.
            header = self.table.get_header(name)
            headers.append(header if normalize_cell(header) == name else name)
        return pyarrow.table(arrays, names=headers)

    def open_store(self, labeler: PositionLabeler | None = None, retries: int = 0) -> None:
        """Match the rows with the saved labels, create `oracle`, and save the options.

        Parameters
        ----------
        labeler : callable, default=None
            Labels rows by their positions in the file. With None, no label can be queried.
        retries : int, default=0
            The number of times that a failed query is repeated.
        """
        self.oracle = Oracle(
            None if labeler is None else self._adapt_labeler(labeler),
            self.items,
            classes=self.normalizer.classes,
            known=self._read_known_labels(),
            ids=self._row_ids,
            store=self.store.path,
            retries=retries,
        )
        service = get_handle(self.oracle).get_local_service()
        self.row_keys = service.get_keys(range(len(self.table)))
        self.known_labels = service.known_labels

        saved_keys = self.store.load_labels().keys()
        self.orphaned_count = len(saved_keys - set(self.row_keys))
        if saved_keys and self.orphaned_count == len(saved_keys) and not self._saved_options:
            raise ValueError(
                f"None of the {len(saved_keys)} labels in {self.store.path} matches a row of "
                f"{self.table.path}. Pass the columns that were labeled as --columns, or move the "
                "store."
            )

        self.options["columns"] = self.feature_columns
        self.options["keys"] = [
            name
            for name in self.key_columns
            if name != self.id_column or name in self.feature_columns
        ]
        self.options["sent"] = self._list_pending_keys_except(saved_keys)
        if not self.table.has_header:
            self.options["header"] = False
        self._save_options()

    def has_labels(self) -> bool:
        """Return whether any row has a saved or known label other than an abstention."""
        return any(label is not None for label in self.oracle.labels().values())

    def count_labels(self) -> LabelCounts:
        """Count the rows that are labeled, known, skipped and pending."""
        labels = self.oracle.labels()
        skipped_count = sum(label is None for label in labels.values())
        return LabelCounts(
            labeled=len(labels) - skipped_count,
            known=sum(self.row_keys[position] in self.known_labels for position in labels),
            skipped=skipped_count,
            pending=len(self.find_pending_positions()),
        )

    def save_labels(self, labels: Mapping[str, Label | None], positions: list[int]) -> None:
        """Save ``labels`` by store key, with the fingerprints of the rows at ``positions``."""
        service = get_handle(self.oracle).get_local_service()
        records = [LabelRecord(key, label, QueryPurpose.KNOWN) for key, label in labels.items()]
        self.store.save_labels(records, service.compute_fingerprints(positions))

    def find_pending_positions(self) -> list[int]:
        """Return the positions of the rows on outstanding sheets, including their duplicates."""
        pending_keys = set(self.options["sent"]) - self.known_labels.keys()
        if not pending_keys:
            return []
        return [position for position, key in enumerate(self.row_keys) if key in pending_keys]

    def mark_pending(self, positions: Iterable[int]) -> None:
        """Record that these rows are on an outstanding sheet."""
        new_keys = [self.row_keys[position] for position in positions]
        self.options["sent"] = list(dict.fromkeys([*self.options["sent"], *new_keys]))
        self._save_options()

    def clear_pending(self, keys: Collection[str]) -> None:
        """Record that the rows with these store keys have been returned."""
        self.options["sent"] = self._list_pending_keys_except(keys)
        self._save_options()

    def is_overwritable(self, file_digest: str) -> bool:
        """Return whether `mark_overwritable` was called with ``file_digest``."""
        return file_digest in self.options.get("spent", [])

    def mark_overwritable(self, file_digest: str) -> None:
        """Record that the file with this digest holds nothing that cannot be regenerated."""
        digests = [*self.options.get("spent", []), file_digest]
        self.options["spent"] = digests[-_MAX_OVERWRITABLE_FILES:]
        self._save_options()

    def _save_options(self) -> None:
        options = dict(self.options)
        if options != self._saved_options and self.store.is_writable:
            self.store.save_options(options)
            self._saved_options = options

    def _list_pending_keys_except(self, excluded_keys: Collection[str]) -> list[str]:
        return [key for key in self.options.get("sent", []) if key not in excluded_keys]

    def _find_known_column(self, selected_columns: list[str]) -> str | None:
        """Return the column of known labels, as named in the options or as detected."""
        used_columns = list(selected_columns)
        if self.id_column:
            used_columns.append(self.id_column)

        header = self.options.get("known")
        if header is None:
            return detect_known_column(self.table, self.normalizer, used_columns)
        if header == NONE:
            return None

        name = self.table.find_column(header)
        if name in used_columns:
            raise ValueError(f"The column {header!r} holds labels, so omit it from --columns.")
        return name

    def _list_data_columns(self) -> list[str]:
        """Return all columns except those of ids, labels and predictions."""
        excluded = {self.id_column, self.known_column, *find_prediction_columns(self.table)}
        names = [name for name in self.table.names if name not in excluded]
        if not names:
            raise ValueError(
                f"{self.table.path} has no column to learn from, other than ids and labels."
            )
        return names

    def _read_known_labels(self) -> dict[Any, Label]:
        """Return the labels in `known_column` by row id, or by position if there are no ids."""
        if not self.known_column:
            return {}

        answers = read_labels(self.table, self.known_column, self.normalizer)
        labels = {position: label for position, label in answers.items() if label is not None}
        if self._row_ids is not None:
            return {self._row_ids[position]: label for position, label in labels.items()}

        first_positions: dict[Hashable, int] = {}
        for position, label in labels.items():
            first_position = first_positions.setdefault(to_hashable(self.items[position]), position)
            if labels[first_position] != label:
                raise ValueError(
                    f"{self.table.format_location(position)}: line "
                    f"{self.table.line_numbers[first_position]} is the same row with another "
                    "label. Make the labels equal, or distinguish the rows with --id."
                )
        return labels

    def _adapt_labeler(self, labeler: PositionLabeler) -> Callable[..., object]:
        """Wrap ``labeler`` in a function of items, as an Oracle calls it."""

        def label_by_content(items: list[Item]) -> object:
            return labeler([self._first_positions[to_hashable(item)] for item in items])

        def label_by_id(items: list[Item], ids: list[str]) -> object:
            return labeler([self._first_positions[row_id] for row_id in ids])

        return label_by_content if self._row_ids is None else label_by_id

    @cached_property
    def _first_positions(self) -> dict[Hashable, int]:
        """The position of each row id or, without ids, of the first row with each item."""
        identities: Sequence[Hashable] = self._row_ids or list(map(to_hashable, self.items))
        positions: dict[Hashable, int] = {}
        for position, identity in enumerate(identities):
            positions.setdefault(identity, position)
        return positions


def _read_input_file(path: Path, options: ProjectOptions) -> FileTable:
    optional_headers = filter(None, [options.get("id"), options.get("known")])
    read_options = ReadOptions(
        expected_headers=(*options.get("columns", []), *optional_headers),
        has_header=options.get("header"),
        separator=options.get("separator"),
        encoding=options.get("encoding"),
        worksheet=options.get("worksheet"),
    )
    try:
        return read_table(path, read_options)
    except UnicodeError as error:
        raise ValueError(f"{error}, or pass --encoding cp1252 or --encoding utf-16.") from error
