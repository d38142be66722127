"""Import of labels that this run did not query: known labels, and labels from a store."""

from copy import deepcopy

from skactive._budget import Account
from skactive._engine.label_recorder import LabelRecorder
from skactive._engine.labeler_router import CachedLabel, LabelerRouter, LabelResponse
from skactive._engine.state import LearnerState
from skactive._enums import QueryPurpose
from skactive._pool.data_source import DataSource, PoolSource
from skactive.query_log import QueryRecord

# Until a class has this many training labels, a cached label of that class is worth more to the
# model than to the risk bound. Heuristic.
_MIN_LABELS_PER_CLASS = 10


class LabelImporter:
    """The rules that decide whether a cached label is used for training or held out.

    A cached label never changes which rows the risk bound samples. The label of a held-out row is
    withheld from the model, unless its class has too few training labels. In that case the model
    trains on it, and an audit that samples the row counts it as an error.

    Parameters
    ----------
    state : LearnerState
        The state of the run.
    data_source : DataSource
        The rows of the call.
    router : LabelerRouter
        The labelers of the call.
    account : Account
        The account that is charged for stored labels.
    imports_stored_labels : bool
        Whether to import stored labels as well as known ones.
    """

    def __init__(
        self,
        state: LearnerState,
        data_source: DataSource,
        router: LabelerRouter,
        account: Account,
        imports_stored_labels: bool,
    ) -> None:
        self._state = state
        self._data_source = data_source
        self._router = router
        self._account = account
        self._imports_stored_labels = imports_stored_labels
        self._recorder = LabelRecorder(state, data_source)

    def import_cached_labels(self) -> None:
        """Log and charge the router's cached labels."""
        cached_labels = self._router.cached_labels
        if not cached_labels:
            return

        self._router.register_labelers()
        self._discard_weak_holdout_labels()

        # A label that an audit requested must not reach the model through a duplicate of its row.
        audited_groups = {
            self._data_source.get_duplicate_group(position)
            for position, cached_label in cached_labels.items()
            if cached_label.purpose in (QueryPurpose.AUDIT, QueryPurpose.CERTIFY)
            and self._is_held_out(position)
        }

        # Held-out rows come last, so they are used for training only if a class still lacks labels.
        for position in sorted(cached_labels, key=self._is_held_out):
            self._import_cached_label(position, cached_labels[position], audited_groups)
        self._recorder.notify_readers()

    def import_known_label(self, response: LabelResponse) -> None:
        """Log a label that the user has supplied at no cost."""
        if self._state.strategy.accepts_external_rows and self._should_train_on(response):
            self._recorder.add_training_label(response)
        else:
            self._recorder.add_reserve_label(response)

    def import_records(self, earlier_state: LearnerState, records: list[QueryRecord]) -> None:
        """Train on the ``records`` of another run on the same pool, and adopt its classes."""
        assert isinstance(self._data_source, PoolSource)
        model = self._state.model
        self._state.labelers.set_normalizer(deepcopy(earlier_state.labelers.normalizer))
        model.set_weak_labelers(earlier_state.model.weak_labeler_ids)
        model.declare_classes(earlier_state.model.target.declared_classes)

        positions = self._data_source.to_positions([record.index for record in records])
        self._recorder.add_records(positions.tolist(), records)
        self._recorder.notify_readers()

    def _import_cached_label(
        self, position: int, cached_label: CachedLabel, audited_groups: set[int]
    ) -> None:
        response = self._router.create_cached_response(position, cached_label)
        if self._recorder.is_pending(position):
            self._recorder.record_response(response)
        elif self._overrides_weak_record(position, cached_label):
            self._train_on_stored_label(response)
        elif self._is_redundant(position):
            return
        elif cached_label.purpose == QueryPurpose.KNOWN:
            self.import_known_label(response)
        elif self._imports_stored_labels and cached_label.purpose != QueryPurpose.SCORE:
            is_audited = self._data_source.get_duplicate_group(position) in audited_groups
            self._import_stored_label(response, cached_label.purpose, is_audited)

    def _import_stored_label(
        self, response: LabelResponse, purpose: QueryPurpose, is_audited: bool
    ) -> None:
        """Charge for a stored label, whether it is used for training or awaits the audit."""
        position = response.position
        if not is_audited and self._should_train_on(response):
            weak_label = self._router.overridden_labels.get(position)
            if weak_label is not None:
                weak_response = self._router.create_cached_response(position, weak_label)
                self._train_on_stored_label(weak_response)
            self._train_on_stored_label(response)
        elif self._is_held_out(position) and purpose != QueryPurpose.CERTIFY:
            self._charge_label(response, QueryPurpose.AUDIT)

    def _train_on_stored_label(self, response: LabelResponse) -> None:
        self._recorder.add_training_label(response)

        is_trusted = response.labeler_id not in self._state.model.weak_labeler_ids
        if self._router.weak_indices and is_trusted:
            self._charge_label(response, QueryPurpose.VERIFY)
        else:
            self._charge_label(response, QueryPurpose.LEARN)

    def _charge_label(self, response: LabelResponse, purpose: QueryPurpose) -> None:
        tracker = self._state.budget_tracker
        tracker.charge_once(self._account, purpose, response.cost, response.cache_key)

    def _discard_weak_holdout_labels(self) -> None:
        """Drop the cached weak labels of held-out rows, since an audit needs trusted labels."""
        if not self._router.weak_indices:
            return

        holdout_ids = set(self._state.risk_bound.get_holdout_row_ids().tolist())
        for position in self._data_source.locate_rows(holdout_ids).values():
            self._router.discard_weak_label(position)

    def _overrides_weak_record(self, position: int, cached_label: CachedLabel) -> bool:
        """Return whether a trusted label is cached for a row that has a weak training label."""
        if not self._router.weak_indices or self._router.is_weak(cached_label):
            return False

        record = self._recorder.get_record(position)
        return (
            record is not None
            and record.purpose == QueryPurpose.LEARN
            and record.labeler in self._state.model.weak_labeler_ids
        )

    def _is_redundant(self, position: int) -> bool:
        """Return whether a row is already logged, or is a duplicate of a training row."""
        is_logged = self._recorder.get_record(position) is not None
        return is_logged or self._data_source.is_training_duplicate(position)

    def _is_held_out(self, position: int) -> bool:
        """Return whether a row is tracked, which for a row without a query means held out."""
        row_id = self._data_source.get_row_id(position)
        return row_id is not None and row_id not in self._state.queries.interrupted

    def _should_train_on(self, response: LabelResponse) -> bool:
        if not self._is_held_out(response.position):
            return True
        if response.label is None:
            return False
        return self._state.model.get_label_count(response.label) < _MIN_LABELS_PER_CLASS
