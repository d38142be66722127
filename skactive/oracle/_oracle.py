"""The `Oracle` class, which combines a labeler, its items and a label store."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray
from sklearn.utils import check_scalar

from skactive._data.containers import count_rows, take_rows
from skactive._data.partitioned import LazyRange, PartitionedRows, to_partitioned_or_indexable
from skactive._enums import QueryPurpose
from skactive._io.csv_export import export_labels
from skactive._targets.labels import LabelArray, is_blank, to_label_array
from skactive._typing import IntArray, Label, TableLike
from skactive.labelers._base import Labeler
from skactive.oracle._handle import OracleHandle
from skactive.oracle._protocol import OracleConfig
from skactive.oracle._service import LabelService
from skactive.oracle._sklearn_compat import convert_to_array


class UnusedReply(NamedTuple):
    """A response of the labeler that gave no label. See `Oracle.unused_replies`.

    Attributes
    ----------
    rows : list of int or None
        The positions of the requested items, with None for an item that is not in this Oracle.
    reply : object
        The response, as far as JSON can represent it.
    reason : {"unreadable", "misplaced", "dropped"}
        "unreadable" if the answer is not a valid label, "misplaced" if the response could not be
        aligned with the items, and "dropped" if `Oracle.drop_classes` removed the label.
    """

    rows: list[int | None]
    reply: object
    reason: str


class Oracle:
    """A source of labels that calls a labeler on demand and saves every answer.

    Pass an Oracle wherever `y` is expected. No item is sent to the labeler again once it has a
    label. Slicing an Oracle returns a view that shares the labeler and the store, and does not
    call the labeler.

    Parameters
    ----------
    labeler : callable or None
        A function that takes some of the items, and their ids if it has a parameter named `ids`.
        It returns or yields one label per item, with None to abstain. It may instead answer by id,
        with a dict or with `(id, label)` pairs in any order, and it may be async. The answers of a
        generator are saved one by one. The labeler runs in this process, one call at a time, for
        any `n_jobs`. If None, the Oracle only reads and saves labels.
    items : list, array, table or series
        The objects that the labeler receives, in the order of the rows of `X`. Containers of
        pandas, Polars, PyArrow and Dask, and Hugging Face datasets, are supported. Equal items
        share a label, unless the labeler takes `ids`.
    classes : sequence of labels, default=None
        The valid labels. Answers are matched to them regardless of case, spacing and markup. If
        None, the labeler's attribute `classes` is used, and without one any label is accepted.
    known : dict, Series or sequence, default=None
        Labels that are already available, and do not count against a budget. A dict or a Series is
        indexed by id, or by position if there are no ids. A sequence has one entry per item, with
        None for an unknown label.
    ids : sequence, default=None
        One distinct id per item. If None, an item is identified by its content.
    store : str or path, default=None
        The SQLite file in which the answers are saved. If None, a temporary file is used, which is
        kept only if the labeler fails or the script ends with an error.
    task : str, default=""
        The name of the labeling task. One store can hold several tasks for the same items.
    max_labels : int, default=None
        The maximum number of answers in the store for this task, including those of earlier runs.
        If None, there is no limit.
    retries : int, default=0
        The number of retries, with exponential backoff, after an exception or an unreadable
        answer. An answer that stays unreadable is saved as an abstention. If 0, both raise an
        exception.
    cost : float, default=1
        The cost of one answer. An integer `budget` limits the sum of these costs.
    trusted : bool, default=False
        Whether this labeler provides the ground truth in a list of labelers. Its answers then
        override those of the others, and only they are used for the bound.

    Attributes
    ----------
    n_bought : int
        The number of answers in the store for this task.
    n_unreadable : int
        The number of items that have had only unreadable answers.
    shape : tuple of int
        The number of items, as a tuple of length 1.

    Raises
    ------
    StoreError
        If `store` cannot be used, or its labels do not fit `items`, `ids` or `classes`.

    Examples
    --------
    >>> oracle = Oracle(lambda words: [len(word) > 3 for word in words], ["a", "tree", "sky"])
    >>> oracle.query([1, 2]).tolist()
    [True, False]
    >>> oracle.labels()
    {1: True, 2: False}
    """

    def __init__(
        self,
        labeler: Labeler | None,
        items: TableLike,
        *,
        classes: Sequence[Label] | None = None,
        known: TableLike | None = None,
        ids: TableLike | None = None,
        store: str | Path | None = None,
        task: str = "",
        max_labels: int | None = None,
        retries: int = 0,
        cost: float = 1,
        trusted: bool = False,
    ) -> None:
        if labeler is not None and not callable(labeler):
            raise TypeError(
                f"labeler must be a function from items to labels; got {type(labeler).__name__}."
            )
        config = _create_config(max_labels, retries, cost, trusted)
        if store is not None and str(store).strip() in ("", ":memory:"):
            raise ValueError(
                f"store must be the path of a file, or None for a temporary one; got {store!r}."
            )

        items = to_partitioned_or_indexable(items)
        if classes is None:
            classes = getattr(labeler, "classes", None)
        service = LabelService(
            labeler,
            items,
            classes=classes,
            known=known,
            ids=ids,
            store_path=store,
            task=task,
            config=config,
        )

        item_count = count_rows(items)
        is_partitioned = isinstance(items, PartitionedRows)
        item_indices = LazyRange(item_count) if is_partitioned else np.arange(item_count)
        self._handle = OracleHandle(service, item_indices)

    @property
    def n_bought(self) -> int:
        """The number of answers in the store for this task, which `max_labels` limits."""
        return self._handle.get_local_service().store.count_labels()

    @property
    def n_unreadable(self) -> int:
        """The number of items that `unreadable` returns."""
        return len(self.unreadable())

    @property
    def shape(self) -> tuple[int]:
        """The number of items, as a tuple of length 1."""
        return (len(self._handle),)

    def query(self, rows: Sequence[int] | IntArray) -> LabelArray:
        """Return the labels of some items, calling the labeler for those that have none.

        Parameters
        ----------
        rows : array-like of int of shape (n_rows,)
            The positions of the items.

        Returns
        -------
        ndarray of shape (n_rows,)
            The labels, with None for an abstention.

        Raises
        ------
        LabelLimitError
            If the labels would exceed `max_labels`. Those within the limit are saved.
        """
        return to_label_array(self._handle.query_labels(rows, QueryPurpose.LEARN))

    def for_trial(self) -> Self:
        """Return a view for comparing candidate models in your own loop.

        A model that is fitted with the view receives a stored label only if it queries that row.
        As in a scikit-learn search, each candidate then trains only on the rows that it selects,
        and no item is sent to the labeler twice.

        Returns
        -------
        Oracle
            A view that shares this Oracle's labeler, items and store.
        """
        return self._from_handle(replace(self._handle, is_trial=True))

    def labels(self) -> dict[int, Label | None]:
        """Return the stored and known labels, without calling the labeler.

        Returns
        -------
        dict
            The labels by position, with None for an abstention.
        """
        service = self._handle.get_local_service()
        cached_labels = service.get_cached_labels(self._handle.item_indices)
        return {position: cached.label for position, cached in cached_labels.items()}

    def correct(self, row: int, label: Label | None) -> None:
        """Save a label for one item, replacing any stored label. Refit a model to use it.

        Parameters
        ----------
        row : int
            The position of the item.
        label : label or None
            The new label, or None for an abstention.

        Raises
        ------
        ValueError
            If `label` is invalid, or the item's label comes from `known`.
        """
        service = self._handle.get_local_service()
        item_index = int(self._handle.item_indices[row])
        (key,) = service.get_keys([item_index])
        if key in service.known_labels:
            raise ValueError(f"The label of row {row} comes from known=. Change it there.")
        service.correct_label(item_index, label)

    def rename_classes(self, mapping: Mapping[Label, Label]) -> None:
        """Rename classes in all labels of this task.

        Parameters
        ----------
        mapping : dict
            The new name of each class to rename, as in `{"old": "new"}`. Classes that get the same
            name are merged.

        Raises
        ------
        ValueError
            If a key of `mapping` is not a class, or a new name is invalid.
        """
        if any(is_blank(name) for name in mapping.values()):
            raise ValueError(
                f"mapping must not have a blank class name; got {mapping!r}. "
                "To remove a class, call drop_classes."
            )
        self._handle.get_local_service().replace_classes(mapping)

    def drop_classes(self, classes: Sequence[Label] | Label) -> None:
        """Replace all labels of some classes with abstentions.

        `ask_again` queries those items again, and `unused_replies` lists the dropped labels.

        Parameters
        ----------
        classes : label or sequence of labels
            The classes to drop.

        Raises
        ------
        ValueError
            If one of `classes` is not a class.
        """
        if isinstance(classes, str) or not isinstance(classes, Iterable):
            classes = [classes]
        self._handle.get_local_service().replace_classes(dict.fromkeys(classes))

    def ask_again(self, rows: Iterable[int] | None = None) -> dict[int, Label | None]:
        """Query the labeler again for items with an abstention or an unreadable answer.

        An Oracle without a labeler only deletes the abstentions, so that an estimator's `ask` may
        return those items again.

        Parameters
        ----------
        rows : iterable of int, default=None
            The positions of the items. If None, all such items are queried.

        Returns
        -------
        dict
            The new labels by position. It is empty if there is no labeler.

        Raises
        ------
        ValueError
            If one of `rows` has a label.
        """
        labels = self.labels()
        if rows is None:
            abstained = {position for position, label in labels.items() if label is None}
            positions = sorted(abstained.union(self.unreadable()))
        else:
            positions = [int(row) for row in rows]

        labeled = [position for position in positions if labels.get(position) is not None]
        if labeled:
            raise ValueError(
                f"Row {labeled[0]} is labeled {labels[labeled[0]]!r}. To change that, call correct."
            )

        service = self._handle.get_local_service()
        purposes = service.delete_labels(self._handle.item_indices[positions])
        if not service.has_labeler:
            return {}
        return dict(zip(positions, self._handle.query_labels(positions, purposes), strict=True))

    def unreadable(self) -> dict[int, object]:
        """Return the items that have had only unreadable answers.

        Returns
        -------
        dict
            The most recent answer for each such item, by position.
        """
        service = self._handle.get_local_service()
        answers = service.load_unreadable_answers()
        keys = service.key_index.find_keys(self._handle.item_indices, answers)
        return {position: answers[key] for position, key in keys.items()}

    def unused_replies(self) -> list[UnusedReply]:
        """Return the responses of the labeler that did not become labels.

        Returns
        -------
        list of UnusedReply
            Named tuples `(rows, reply, reason)`, oldest first. `rows` holds the positions of the
            requested items, with None for an item that is not in this Oracle. `reason` is
            "unreadable", "misplaced" if the response could not be aligned with the items, or
            "dropped".
        """
        service = self._handle.get_local_service()
        first_positions: dict[str, int] = {}
        for position, key in service.key_index.find_keys(self._handle.item_indices).items():
            first_positions.setdefault(key, position)

        replies = []
        for keys, response, reason in service.store.load_rejected_responses():
            positions = [first_positions.get(key) for key in keys]
            if any(position is not None for position in positions):
                replies.append(UnusedReply(positions, response, reason.value))
        return replies

    def export(self, path: str | Path) -> None:
        """Write the labeled items to a CSV file.

        The columns are `id`, the item or its columns, and `label`. If the items have their own
        column `id` or `label`, the added one is named `oracle_id` or `oracle_label`.

        Parameters
        ----------
        path : str or path
            The file to write.

        Raises
        ------
        ValueError
            If `path` is the label store.
        """
        service = self._handle.get_local_service()
        if Path(path).expanduser().resolve() == service.store.path:
            raise ValueError(f"{path} is the label store. Export to another file.")

        labels = self.labels()
        item_indices = self._handle.item_indices[list(labels)].tolist()
        ids = service.key_index.get_ids(item_indices)
        export_labels(
            path,
            item_indices if ids is None else ids,
            take_rows(service.items, item_indices),
            list(labels.values()),
        )

    def __len__(self) -> int:
        return len(self._handle)

    def __getitem__(self, key: slice | Sequence[int] | IntArray) -> Self:
        return self._from_handle(self._handle.select(key))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return convert_to_array(len(self), self._handle.reject_use)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        # scikit-learn's clone copies parameters deeply. A copy must share the labeler and store.
        return self._from_handle(self._handle)

    def __repr__(self) -> str:
        return f"Oracle({len(self)} items)"

    def __skactive_handle__(self) -> OracleHandle:
        """Return the internal state. Call this through `skactive.oracle._handle.get_handle`."""
        return self._handle

    @classmethod
    def _from_handle(cls, handle: OracleHandle) -> Self:
        oracle = super().__new__(cls)
        oracle._handle = handle
        return oracle


def _create_config(
    max_labels: int | None, retries: int, cost: float, trusted: bool
) -> OracleConfig:
    """Validate the scalar parameters of an Oracle."""
    if max_labels is not None:
        check_scalar(max_labels, "max_labels", Integral, min_val=0)
    check_scalar(retries, "retries", Integral, min_val=0)

    is_number = isinstance(cost, Real) and not isinstance(cost, bool)
    if not is_number or not 0 < float(cost) < math.inf:
        raise ValueError(f"cost must be a number above 0; got {cost!r}.")

    check_scalar(trusted, "trusted", (bool, np.bool_))
    return OracleConfig(max_labels, retries, float(cost), bool(trusted))
