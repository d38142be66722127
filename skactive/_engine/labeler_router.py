"""Routing of one call's queries to its labelers."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from math import inf
from typing import NamedTuple, TypeAlias

from skactive._engine.labeler_registry import LabelerRegistry
from skactive._enums import QueryPurpose
from skactive._solvers.labeler_accuracy import LabelerAccuracyModel
from skactive._typing import HashArray, Label
from skactive.oracle._sources import LabelSource
from skactive.query_log import NO_LABELER

# A cost may exceed the available amount by this factor, since sums of costs are rounded.
_COST_TOLERANCE_FACTOR = 1 + 1e-5

# The purposes for which the label of a weak labeler suffices.
_WEAK_LABEL_PURPOSES = (QueryPurpose.LEARN, QueryPurpose.KNOWN)


class LabelResponse(NamedTuple):
    """A label for one row, with its origin.

    Attributes
    ----------
    position : int
        The position of the row.
    label : label or None
        The label, or None for an abstention.
    labeler_id : int
        The id of the labeler, or `NO_LABELER` for a label that was known without a query.
    cache_key : hashable or None
        The key under which the label is charged once, if other rows or calls could share it.
    cost : float
        The cost of the label.
    """

    position: int
    label: Label | None
    labeler_id: int = NO_LABELER
    cache_key: Hashable | None = None
    cost: float = 0.0


ResponseCallback: TypeAlias = Callable[[LabelResponse], None]


class CachedLabel(NamedTuple):
    """A known or stored label, which a source provides without calling its labeler."""

    label: Label | None
    purpose: QueryPurpose
    source_index: int


class LabelerRouter:
    """The label sources of one call, and the choice between them.

    If any source is trusted, the others are weak and provide only training labels. If none is
    trusted, all are treated as trusted. No labeler is called for a label that a suitable source
    has cached, or has returned for a duplicate.

    Parameters
    ----------
    sources : sequence of LabelSource
        The label sources.
    labeler_ids : list of int
        The id of each source.
    registry : LabelerRegistry
        The labelers of the run.

    Attributes
    ----------
    primary_source : LabelSource
        The first source, which provides the rows' external ids and random order.
    trusted_indices : list of int
        The indices in ``sources`` of the trusted labelers.
    weak_indices : list of int
        The indices in ``sources`` of the weak labelers.
    unit_cost : float
        The highest cost of a trusted label, which is the unit of the budget.
    accuracy_model : LabelerAccuracyModel
        The estimated accuracy of each source.
    """

    def __init__(
        self, sources: Sequence[LabelSource], labeler_ids: list[int], registry: LabelerRegistry
    ) -> None:
        self.sources = sources
        self.labeler_ids = labeler_ids
        self.primary_source = sources[0]
        self._registry = registry

        self.trusted_indices = find_trusted_indices(sources)
        self.weak_indices = [
            index for index in range(len(sources)) if index not in self.trusted_indices
        ]
        self.unit_cost = max(sources[index].cost for index in self.trusted_indices)

        self.accuracy_model = registry.accuracy_model
        if self.accuracy_model.labeler_ids != labeler_ids:
            self.accuracy_model = LabelerAccuracyModel(labeler_ids, registry.accuracy_model.rng)

        self._cached_labels: dict[int, CachedLabel] = {}
        self._overridden_labels: dict[int, CachedLabel] = {}
        self.load_cached_labels()

    @property
    def trusted_labeler_ids(self) -> list[int]:
        """The ids of the trusted labelers."""
        return [self.labeler_ids[index] for index in self.trusted_indices]

    @property
    def weak_labeler_ids(self) -> list[int]:
        """The ids of the weak labelers."""
        return [self.labeler_ids[index] for index in self.weak_indices]

    @property
    def duplicates_may_differ(self) -> bool:
        """Whether any labeler can tell equal rows apart."""
        return any(source.duplicates_may_differ for source in self.sources)

    def register_labelers(self) -> None:
        """Make the labeler ids permanent.

        This is deferred until a labeler is used, since the labels for ``ask`` may come from
        another labeler than the one that was passed to it.
        """
        self._registry.register_labelers(self.sources, self.labeler_ids)

    def get_duplicate_groups(self, content_hashes: HashArray) -> HashArray | None:
        """Return equal numbers for duplicates, or None if any labeler tells all rows apart."""
        groups_by_source = [source.get_duplicate_groups(content_hashes) for source in self.sources]
        if any(groups is None for groups in groups_by_source):
            return None
        return groups_by_source[0]

    def create_response(
        self, source_index: int, position: int, label: Label | None
    ) -> LabelResponse:
        """Attribute a label to a source, at that source's cost."""
        return LabelResponse(
            position,
            label,
            self.labeler_ids[source_index],
            self._get_cache_key(source_index, position),
            self.sources[source_index].cost,
        )

    # Cached labels

    @property
    def cached_labels(self) -> Mapping[int, CachedLabel]:
        """The cached label of each position that has one. Trusted labels take precedence."""
        return self._cached_labels

    @property
    def overridden_labels(self) -> Mapping[int, CachedLabel]:
        """The cached weak label of each position that also has a trusted one."""
        return self._overridden_labels

    def load_cached_labels(self) -> None:
        """Read the known and the stored labels of all sources."""
        normalizer = self._registry.normalizer
        for source_index in self.trusted_indices + self.weak_indices:
            stored_labels = self.sources[source_index].get_cached_labels()
            for position, (label, purpose) in stored_labels.items():
                cached_label = CachedLabel(normalizer.normalize(label), purpose, source_index)
                preferred_label = self._cached_labels.setdefault(position, cached_label)
                if self.is_weak(cached_label) and not self.is_weak(preferred_label):
                    self._overridden_labels[position] = cached_label

    def discard_weak_label(self, position: int) -> None:
        """Remove a position from `cached_labels` if its label is from a weak labeler."""
        cached_label = self._cached_labels.get(position)
        if cached_label is not None and self.is_weak(cached_label):
            del self._cached_labels[position]

    def is_weak(self, cached_label: CachedLabel) -> bool:
        return cached_label.source_index in self.weak_indices

    def create_cached_response(self, position: int, cached_label: CachedLabel) -> LabelResponse:
        """Convert a cached label to a response. A stored label has a cost; a known one is free."""
        if cached_label.purpose == QueryPurpose.KNOWN:
            return self._create_free_response(
                cached_label.source_index, position, cached_label.label
            )
        return self.create_response(cached_label.source_index, position, cached_label.label)

    def find_free_response(self, position: int, purpose: QueryPurpose) -> LabelResponse | None:
        """Return the known label of a row, or the label of a duplicate, if it suits ``purpose``."""
        source_indices = self.trusted_indices
        if purpose in _WEAK_LABEL_PURPOSES:
            source_indices = self.trusted_indices + self.weak_indices

        cached_label = self._cached_labels.get(position)
        if (
            cached_label is not None
            and cached_label.purpose == QueryPurpose.KNOWN
            and cached_label.source_index in source_indices
        ):
            return self.create_cached_response(position, cached_label)

        # Computing a cache key may require hashing the row, so skip it if nothing can match.
        received_labels = self._registry.cached_labels
        if not received_labels:
            return None
        for source_index in source_indices:
            cache_key = self._get_cache_key(source_index, position)
            if cache_key in received_labels:
                label = received_labels[cache_key]
                return self._create_free_response(source_index, position, label)
        return None

    def _create_free_response(
        self, source_index: int, position: int, label: Label | None
    ) -> LabelResponse:
        # A weak label keeps its labeler's id, so that it is never mistaken for a trusted one.
        if source_index in self.weak_indices:
            return LabelResponse(position, label, self.labeler_ids[source_index])
        return LabelResponse(position, label)

    def _get_cache_key(self, source_index: int, position: int) -> Hashable | None:
        source = self.sources[source_index]
        cache_key = source.get_cache_key(position)
        # Only the keys of a source with a store are unique across labelers.
        if cache_key is None or source.store is not None:
            return cache_key
        return self.labeler_ids[source_index], cache_key

    # Selecting a labeler

    def get_trusted_quota(self) -> float:
        """Return the number of labels that the trusted labelers may still provide.

        If the quotas of all labelers are used up, the result is inf, so that the next query is
        made and raises LabelLimitError.
        """
        quotas = self._get_quotas()
        if not any(quotas):
            return inf
        return sum(quotas[index] for index in self.trusted_indices)

    def get_max_cost(self, purpose: QueryPurpose, available_cost: float = inf) -> float:
        """Return the highest cost among the labelers that may receive the next query."""
        source_indices = self._find_eligible_sources(purpose, available_cost, self._get_quotas())
        return max(self.sources[index].cost for index in source_indices)

    def get_cost_effective_weak_indices(self) -> list[int]:
        """Return the weak labelers that provide more information per cost than a trusted one."""
        quotas = self._get_quotas()
        information = self.accuracy_model.information
        return [
            index
            for index in self.weak_indices
            if quotas[index] and self.sources[index].cost < information[index] * self.unit_cost
        ]

    def _get_quotas(self) -> list[float]:
        # A single labeler receives every query, and raises an error itself at its limit.
        if len(self.sources) == 1:
            return [inf]
        return [source.get_remaining_quota() for source in self.sources]

    def _find_eligible_sources(
        self, purpose: QueryPurpose, available_cost: float, quotas: list[float]
    ) -> list[int]:
        """Return the first tier of labelers with a quota, restricted to affordable ones if any."""
        tiers = [self.trusted_indices]
        if self.weak_indices and purpose in _WEAK_LABEL_PURPOSES:
            cost_effective_indices = self.get_cost_effective_weak_indices()
            tiers = [cost_effective_indices, self.trusted_indices, self.weak_indices]

        for max_cost in (available_cost * _COST_TOLERANCE_FACTOR, inf):
            for tier in tiers:
                eligible_indices = [
                    index
                    for index in tier
                    if quotas[index] and self.sources[index].cost <= max_cost
                ]
                if eligible_indices:
                    return eligible_indices
        return self.trusted_indices

    def _assign_source(
        self, position: int, purpose: QueryPurpose, available_cost: float, quotas: list[float]
    ) -> int:
        """Return the index of the source for one query, and decrement its entry in ``quotas``."""
        if len(self.sources) == 1:
            return 0

        # A labeler is drawn even if the label is cached, so that a rerun makes the same draws.
        eligible_indices = self._find_eligible_sources(purpose, available_cost, quotas)
        costs = [self.sources[index].cost for index in eligible_indices]
        source_index = self.accuracy_model.select_labeler(eligible_indices, costs)

        cached_label = self._cached_labels.get(position)
        if cached_label is not None and (
            purpose in _WEAK_LABEL_PURPOSES or not self.is_weak(cached_label)
        ):
            return cached_label.source_index

        quotas[source_index] = max(quotas[source_index] - 1, 0)
        return source_index

    # Querying

    def query_labels(
        self,
        purposes: dict[int, QueryPurpose],
        available_costs: dict[int, float],
        on_response: ResponseCallback,
    ) -> None:
        """Query the labelers.

        Parameters
        ----------
        purposes : dict
            The purpose of each query, by position.
        available_costs : dict
            The cost reserved for each query, by position.
        on_response : callable
            Receives each response, and must add it to the registry's cache. It must be
            idempotent, since it may receive a response twice after an exception.
        """
        purposes_by_source: dict[int, dict[int, QueryPurpose]] = {}
        duplicate_positions = []
        seen_keys: set[Hashable] = set()
        quotas = self._get_quotas()
        for position, purpose in purposes.items():
            cache_key = self.primary_source.get_cache_key(position)
            if cache_key is not None and cache_key in seen_keys and not self.duplicates_may_differ:
                duplicate_positions.append(position)
                continue

            seen_keys.add(cache_key)
            source_index = self._assign_source(position, purpose, available_costs[position], quotas)
            stored_purpose = QueryPurpose.LEARN if purpose == QueryPurpose.VERIFY else purpose
            purposes_by_source.setdefault(source_index, {})[position] = stored_purpose

        self.register_labelers()
        for source_index in sorted(purposes_by_source):
            self._query_source(source_index, purposes_by_source[source_index], on_response)

        for position in duplicate_positions:
            response = self.find_free_response(position, purposes[position])
            if response is None:
                self.query_labels({position: purposes[position]}, available_costs, on_response)
            else:
                on_response(response)

    def _query_source(
        self, source_index: int, purposes: dict[int, QueryPurpose], on_response: ResponseCallback
    ) -> None:
        labels: dict[int, Label | None] = {}

        def deliver_labels() -> None:
            for position, label in labels.items():
                on_response(self.create_response(source_index, position, label))

        try:
            self.sources[source_index].query_labels(purposes, self._registry.normalizer, labels)
            deliver_labels()
        except BaseException:
            # Unlike a finally clause, this also completes a delivery that was itself interrupted.
            deliver_labels()
            raise


def find_trusted_indices(sources: Sequence[LabelSource]) -> list[int]:
    """Return the indices of the trusted sources, or of all sources if none is trusted."""
    trusted_indices = [index for index, source in enumerate(sources) if source.trusted]
    return trusted_indices or list(range(len(sources)))
