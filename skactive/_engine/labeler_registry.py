"""The labelers of a run, across calls."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from skactive._solvers.labeler_accuracy import LabelerAccuracyModel
from skactive._targets.base import AnswerNormalizer
from skactive._typing import Label
from skactive.oracle._sources import LabelSource


class LabelerRegistry:
    """The ids of a run's labelers, and the labels that they have returned.

    Labelers are numbered in order of first appearance. The registry holds no reference to any of
    them, so it can be pickled.

    Attributes
    ----------
    normalizer : AnswerNormalizer
        The validator of all labels of the run.
    accuracy_model : LabelerAccuracyModel
        The model of the most recent list of several labelers that was used for training.
    accuracy_revision : int
        The revision of the query log at the last update of labeler accuracies.
    """

    def __init__(self, normalizer: AnswerNormalizer, rng: np.random.Generator) -> None:
        self.normalizer = normalizer
        self.accuracy_model = LabelerAccuracyModel([], rng)
        self.accuracy_revision = 0
        # Both lists are indexed by labeler id.
        self._signatures: list[str] = []
        self._tokens: list[str | None] = []
        self._cached_labels: dict[Hashable, Label | None] = {}

    @property
    def labeler_count(self) -> int:
        """The number of registered labelers."""
        return len(self._signatures)

    @property
    def cached_labels(self) -> Mapping[Hashable, Label | None]:
        """The labels received so far, by cache key."""
        return self._cached_labels

    def cache_label(self, cache_key: Hashable | None, label: Label | None) -> None:
        """Remember a label for the duplicates of its row, if it has a ``cache_key``."""
        if cache_key is not None:
            self._cached_labels[cache_key] = label

    def set_normalizer(self, normalizer: AnswerNormalizer) -> None:
        self.normalizer = normalizer

    def set_accuracy_model(self, accuracy_model: LabelerAccuracyModel) -> None:
        self.accuracy_model = accuracy_model

    def set_accuracy_revision(self, revision: int) -> None:
        self.accuracy_revision = revision

    def match_by_signature(self, sources: Sequence[LabelSource]) -> list[int]:
        """Return an id per source, reusing that of a labeler with the same token or signature."""
        token_matches = [self._find_by_token(source) for source in sources]
        signature_matches = [self._find_by_signature(source) for source in sources]
        return self._assign_ids(token_matches, signature_matches)

    def match_by_labels(
        self, sources: Sequence[LabelSource], logged_labels: dict[int, dict[int, Label | None]]
    ) -> list[int]:
        """Return an id per source, reusing that of a labeler only if it is provably the same.

        Parameters
        ----------
        sources : sequence of LabelSource
            The labelers of a call.
        logged_labels : dict
            By labeler id and then by position, the logged labels of the rows of that call.
        """
        token_matches = [self._find_by_token(source) for source in sources]
        label_matches = [self._find_by_labels(source, logged_labels) for source in sources]
        return self._assign_ids(token_matches, label_matches)

    def register_labelers(self, sources: Sequence[LabelSource], labeler_ids: list[int]) -> None:
        """Make the ids that a ``match_`` method has returned permanent."""
        for source, labeler_id in zip(sources, labeler_ids, strict=True):
            if labeler_id == self.labeler_count:
                self._signatures.append(source.signature)
                self._tokens.append(source.token)
            elif source.token:
                self._tokens[labeler_id] = source.token

    def _find_by_token(self, source: LabelSource) -> list[int]:
        if source.token is None:
            return []
        return [
            labeler_id for labeler_id, token in enumerate(self._tokens) if token == source.token
        ]

    def _find_by_signature(self, source: LabelSource) -> list[int]:
        return [
            labeler_id
            for labeler_id, signature in enumerate(self._signatures)
            if signature == source.signature
        ]

    def _find_by_labels(
        self, source: LabelSource, logged_labels: dict[int, dict[int, Label | None]]
    ) -> list[int]:
        """Return the labelers whose logged labels ``source`` reproduces, those with any first."""
        ids_with_labels = sorted(logged_labels)
        ids_without_labels = [
            labeler_id
            for labeler_id in self._find_by_signature(source)
            if labeler_id not in logged_labels
        ]
        return [
            labeler_id
            for labeler_id in ids_with_labels + ids_without_labels
            if labeler_id < self.labeler_count
            and source.matches_labels(logged_labels.get(labeler_id, {}))
        ]

    def _assign_ids(
        self, first_choices: list[list[int]], second_choices: list[list[int]]
    ) -> list[int]:
        """Give each source the first of its candidate ids that is unassigned, or else a new id."""
        source_count = len(first_choices)
        new_ids = list(range(self.labeler_count, self.labeler_count + source_count))

        assigned_ids: dict[int, int] = {}
        for choices in (first_choices, second_choices, [new_ids] * source_count):
            for source_index, candidate_ids in enumerate(choices):
                for labeler_id in candidate_ids:
                    if labeler_id not in assigned_ids.values():
                        assigned_ids.setdefault(source_index, labeler_id)
                        break
        return [assigned_ids[source_index] for source_index in range(source_count)]
