"""Computation of the model's features for the items of a pool."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np

from skactive._data.containers import iter_batches
from skactive._engine.loop import QueryLoop
from skactive._features.view_set import ViewSet, concatenate_view_sets
from skactive._label_pool.item_labels import ItemLabels
from skactive._typing import IntArray, TableLike
from skactive._utils.threads import map_on_threads

# Heuristic: a pool of up to this many items has its features cached, and is predicted in full
# after each refit.
SMALL_POOL_ITEMS = 20_000
# The number of items that are preprocessed at once, which limits memory use.
_BLOCK_ITEMS = 32_768

_ResultT = TypeVar("_ResultT")
ViewFunction: TypeAlias = Callable[[TableLike], ViewSet]


class ItemFeatures:
    """The features of the loaded items, computed on demand or cached."""

    def __init__(self, loop: QueryLoop, labels: ItemLabels) -> None:
        self._loop = loop
        self._labels = labels
        self._cached_views: ViewSet | None = None

    def cache_small_pool(self) -> None:
        """Compute and keep the features of all items, if there are few."""
        transformer = self._loop.model.views
        item_count = self._labels.item_count
        if (
            self._cached_views is None
            and transformer is not None
            and item_count <= SMALL_POOL_ITEMS
        ):
            batches = self.map_batches(
                lambda items, rows: rows, np.arange(item_count), transformer.transform
            )
            self._cached_views = concatenate_view_sets(batches)

    def compute_views(self, items: IntArray) -> ViewSet:
        """Return all features of ``items``."""
        if self._cached_views is not None:
            return self._cached_views.select(items)

        rows = self._take_rows(items)
        transformer = self._loop.model.views
        return ViewSet({}, raw=rows) if transformer is None else transformer.transform(rows)

    def map_batches(
        self,
        function: Callable[[IntArray, ViewSet], _ResultT],
        items: IntArray,
        transform: ViewFunction | None,
    ) -> list[_ResultT]:
        """Call ``function`` with each batch of ``items`` and its features.

        Uncached features are computed by ``transform``, on threads. Preprocessing, and models
        without a ``transform``, stay on the calling thread, because a user's encoder or hypotheses
        may not be thread-safe.
        """
        results: list[_ResultT] = []
        for block in iter_batches(items, _BLOCK_ITEMS):
            if self._cached_views is not None or transform is None:
                for batch in iter_batches(block):
                    results.append(function(batch, self.compute_views(batch)))
            else:
                rows = self._take_rows(block)
                batches = list(zip(iter_batches(block), iter_batches(rows), strict=True))
                results += map_on_threads(partial(_process_batch, function, transform), batches)
        return results

    def _take_rows(self, items: IntArray) -> TableLike:
        return self._loop.data_source.take_rows(self._labels.positions[items])


def _process_batch(
    function: Callable[[IntArray, ViewSet], _ResultT],
    transform: ViewFunction,
    batch: tuple[IntArray, TableLike],
) -> _ResultT:
    items, rows = batch
    return function(items, transform(rows))
