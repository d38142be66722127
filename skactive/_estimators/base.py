"""The part of the estimator API that does not depend on the type of the target."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from math import inf
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from skactive._bounds.base import RiskBound
from skactive._bounds.report import Report
from skactive._budget import round_cost
from skactive._config import BudgetValue, ClassWeight
from skactive._data.containers import count_rows, is_dask, take_rows, to_indexable
from skactive._data.hashing import RowHasher, compute_digest
from skactive._engine.ask_tell import AskTellSession
from skactive._engine.loop import QueryLoop
from skactive._engine.loop_factory import start_certification, start_chunk, start_pool
from skactive._engine.state import LearnerState
from skactive._engine.stream_buffer import MAX_BUFFERED_CHUNK_SIZE
from skactive._enums import StopReason
from skactive._estimators import validation
from skactive._estimators.inputs import MAX_SEED, LabelInput, RawInputs, ValidatedInputs
from skactive._estimators.inspection import check_feature_names
from skactive._estimators.parameters import (
    AuditValue,
    HypothesesValue,
    RandomStateValue,
    build_run_config,
    compute_parameter_hash,
    get_fixed_parameters,
    get_public_attribute_values,
    has_finite_class,
)
from skactive._estimators.prediction import BatchPredictor, OutputFunction
from skactive._estimators.progress import show_label_progress
from skactive._models.base import Model
from skactive._preprocessing.adapters import EncoderAdapter, MatrixAdapter, create_adapter
from skactive._preprocessing.base import InputAdapter
from skactive._strategies.base import QueryStrategy
from skactive._typing import FloatArray, IntArray, Label, TableLike
from skactive.exceptions import SearchAborted
from skactive.oracle import Oracle
from skactive.oracle._request_batch import RequestBatch
from skactive.oracle._responses import parse_user_labels
from skactive.oracle._sklearn_compat import is_in_fold
from skactive.oracle._source_factory import abort_search_on_error, create_sources, is_labeler
from skactive.oracle._sources import LabelSource
from skactive.query_log import QueryLog
from skactive.version_space import VersionSpace


class LearnerHooks(NamedTuple):
    """The methods of an estimator that `skactive._estimators.internals` builds on."""

    get_state: Callable[[], LearnerState]
    get_input_adapter: Callable[[], InputAdapter]
    get_train_and_holdout_indices: Callable[[TableLike, LabelSource], tuple[IntArray, IntArray]]
    start_pool: Callable[[RawInputs, bool], QueryLoop]
    create_state: Callable[[TableLike, int], LearnerState]


class BaseActiveLearner(BaseEstimator, ABC):
    """Base class of estimators that choose which rows to label.

    It validates each call, passes the call to the engine, and exposes the engine's state as fitted
    attributes. A subclass for a type of target adds the prediction methods and implements
    `_configure_target`. A concrete estimator stores its constructor parameters, lists
    `_fixed_parameter_names` and implements `_create_components`.
    """

    budget: BudgetValue
    C0: float | None
    hypotheses: HypothesesValue
    encoder: BaseEstimator | None
    delta: float
    tol: float | None
    audit: AuditValue
    batch_size: int
    class_weight: ClassWeight
    random_state: RandomStateValue
    verbose: int

    # The parameters that only ``fit`` can apply a new value of.
    _fixed_parameter_names: ClassVar[tuple[str, ...]]

    _state: LearnerState
    _input_adapter: InputAdapter
    _fixed_parameters: dict[str, object]
    # The last budget whose exhaustion caused a warning.
    _warned_budget: BudgetValue
    # The parameter values at the last chunk that enabled the stream buffer.
    _buffering_parameters: list[object] | None = None

    @abstractmethod
    def _create_components(
        self, X: TableLike, rng: np.random.Generator
    ) -> tuple[QueryStrategy, RiskBound]:
        """Validate the parameters of the subclass, and create the components of a new run.

        Parameters
        ----------
        X : TableLike
            The validated rows of the first call.
        rng : numpy.random.Generator
            The source of all randomness in the components.

        Returns
        -------
        strategy : QueryStrategy
            Selects the rows to label, and holds the model.
        risk_bound : RiskBound
            Bounds the risk of that model.
        """

    @abstractmethod
    def _configure_target(
        self, sources: Sequence[LabelSource], classes: Sequence[Label] | None
    ) -> None:
        """Validate what a call declares about the target, and record it in the state.

        Parameters
        ----------
        sources : sequence of LabelSource
            The labelers of the call.
        classes : sequence or None
            The ``classes`` argument of `partial_fit`.
        """

    def _check_observed_labels(self) -> None:
        """Warn at the end of `fit` about parameters that do not match the observed labels."""

    def _check_stream_parameters(self) -> None:
        """Raise a ValueError if a parameter does not apply to `partial_fit`."""

    def _create_input_adapter(self, X: TableLike) -> InputAdapter:
        """Create the adapter for the user's rows, or for the output of ``encoder``."""
        return create_adapter(X)

    def fit(
        self, X: TableLike, y: LabelInput | None = None, *, oracle: LabelInput | None = None
    ) -> Self:
        """Learn from a pool, and query labels as needed. Any earlier fit is discarded.

        Parameters
        ----------
        X : table, list of texts, array, sparse matrix or Dask collection
            The unlabeled pool. It may contain numbers, categories, dates, texts and missing values.
        y : callable, Oracle, list of those, or array of shape (n_samples,), default=None
            The labeler. A callable receives rows of ``X`` in their original form, and also their
            positions if it has a parameter named ``ids``. It returns one label per row, or None
            to abstain. Of an array, only the queried entries are used.
        oracle : callable, Oracle or list of those, default=None
            The labeler as a keyword argument, instead of ``y``.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        with abort_search_on_error(y):
            with self._restore_on_error():
                inputs = RawInputs(X, self._resolve_labeler(y, oracle))
                loop = self._start_pool(inputs, reset=True)

            while self._run_loop(loop):
                loop = self._start_pool(inputs, reset=False)
            self._check_observed_labels()
        return self

    def partial_fit(
        self,
        X: TableLike,
        y: LabelInput | None = None,
        *,
        oracle: LabelInput | None = None,
        classes: Sequence[Label] | None = None,
    ) -> Self:
        """Learn from the next chunk of a stream. This may follow `fit`.

        A row that is passed a second time is not queried again, and does not count as new evidence.

        Parameters
        ----------
        X : table, list of texts, array or sparse matrix
            The chunk, with any number of rows.
        y : callable, Oracle, list of those, or array of shape (n_samples,), default=None
            The labeler, as in `fit`. Slice an Oracle to match the chunk.
        oracle : callable, Oracle or list of those, default=None
            The labeler as a keyword argument, instead of ``y``.
        classes : sequence, default=None
            All classes, if they are known. By default, classes are added as they are observed.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        can_buffer = classes is None and self._can_buffer_chunk(X, y, oracle)
        if can_buffer and self._state.try_buffer_chunk(np.asarray(X)):
            return self

        with self._restore_on_error():
            self._check_stream_parameters()
            is_first_call = not self.__sklearn_is_fitted__()
            labeler = self._resolve_labeler(y, oracle)
            X, sources = self._prepare_training(X, labeler, is_first_call, classes=classes)
            if is_first_call:
                validation.warn_if_few_encoder_rows(self.encoder, count_rows(X))

            adapter = self._input_adapter
            allow_buffering = type(adapter) is MatrixAdapter and not adapter.column_names
            hash_parameters = partial(compute_parameter_hash, self)
            loop = start_chunk(self._state, X, sources, hash_parameters, allow_buffering)

        self._run_loop(loop)
        if allow_buffering:
            self._buffering_parameters = get_public_attribute_values(self)
        self._warn_if_budget_exhausted()
        return self

    def ask(
        self,
        X: TableLike,
        n: int | None = None,
        *,
        oracle: Oracle | Sequence[Oracle] | None = None,
    ) -> IntArray:
        """Select rows to be labeled outside the estimator.

        The rows stay in `pending_`, and count against the budget, until `tell` labels them.

        Parameters
        ----------
        X : table, list of texts, array, sparse matrix or Dask collection
            The pool. Since the last call it may have grown, shrunk, been sorted or been replaced.
        n : int, default=None
            The maximum number of rows to return. The default is ``batch_size``.
        oracle : Oracle or list of Oracles, default=None
            Its saved labels are used as in `fit`, its ids identify the rows, and `tell` saves the
            answers in its store. Its labeler is not called, and may be None.

        Returns
        -------
        rows : ndarray of int
            Positions in ``X`` of rows that no earlier call returned. The array is empty if no
            row remains to be queried.
        """
        max_count = validation.check_count(self.batch_size if n is None else n, "n")
        if oracle is not None and not _contains_only_oracles(oracle):
            raise TypeError(
                f"ask calls no labeler, so oracle must be an Oracle; got {oracle!r:.100}. "
                "Pass a labeling function to tell or fit."
            )

        with self._restore_on_error():
            reset = not self.__sklearn_is_fitted__()
            loop = self._start_pool(RawInputs(X, oracle), reset, seed_from_rows=True)

        with loop:
            return AskTellSession(loop).ask(max_count)

    def tell(
        self,
        X: TableLike,
        rows: ArrayLike,
        labels: LabelInput | Mapping[int, Label | None],
        *,
        oracle: Oracle | None = None,
    ) -> Self:
        """Provide labels for rows of the pool, in any order and for any subset.

        The label of a row that `ask` did not return counts as a known label, and uses no budget.
        A second label for a row corrects the first.

        Parameters
        ----------
        X : table, list of texts, array, sparse matrix or Dask collection
            The pool in its current form.
        rows : sequence of int
            Positions in ``X``.
        labels : sequence, dict, callable, Oracle or list of labelers
            One label per row, a dict from position to label, or the labeler to query. None is an
            abstention. A row whose label is blank or NaN stays pending. If one label is invalid,
            none is recorded.
        oracle : Oracle, default=None
            The Oracle whose store saves a sequence of labels. It may be omitted if this estimator
            received it in `ask`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        has_labeler = is_labeler(labels)
        if oracle is not None and (has_labeler or not isinstance(oracle, Oracle)):
            raise TypeError(
                "tell's oracle must be one Oracle, which saves a sequence of labels. "
                "To query a labeler, pass it as labels and omit oracle."
            )

        with self._restore_on_error():
            inputs = RawInputs(X, labels if has_labeler else oracle)
            positions = validation.check_positions(rows, inputs.row_count)
            inputs.set_required_positions(positions)
            reset = not self.__sklearn_is_fitted__()
            pool = self._prepare_pool(inputs, reset, seed_from_rows=True)
            parsed_labels = {} if has_labeler else self._parse_labels(labels, inputs, positions)
            loop = self._open_pool_loop(pool)

        with loop:
            if has_labeler:
                with show_label_progress(loop, self.verbose):
                    AskTellSession(loop).fetch_labels(positions)
            else:
                AskTellSession(loop).tell(parsed_labels)
        return self

    def certify(
        self, X: TableLike, oracle: LabelInput, tol: float | None = None, budget: int | None = 200
    ) -> Self:
        """Query labels that tighten `excess_risk_bound_`, and leave the model unchanged.

        Parameters
        ----------
        X : table, list of texts, array, sparse matrix or Dask collection
            The fitted pool, whose held-out rows are then used, or new rows from the same
            distribution.
        oracle : callable, Oracle, list of those, or array of shape (n_samples,)
            The labeler for ``X``. The bound then refers to this labeler alone, so with a different
            labeler than before it restarts from zero labels.
        tol : float, default=None
            Stop once the bound is at most this value.
        budget : int or None, default=200
            The maximum number of labels to query, in addition to the estimator's own budget.

        Returns
        -------
        self : object
            The estimator.

        Raises
        ------
        NotFittedError
            If the estimator has not been trained on any label.
        """
        self._get_trained_model()
        validation.check_tol(tol)
        max_labels = inf if budget is None else validation.check_count(budget, "budget")

        inputs = RawInputs(X, self._resolve_labeler(oracle, None))
        pool = self._load_pool(inputs, self._validate_call, reset=False)
        loop = start_certification(
            self._state,
            pool.X,
            pool.sources,
            pool.working_set,
            config=build_run_config(self),
            tol=tol,
            max_labels=max_labels,
        )
        self._run_loop(loop)
        return self

    def report(self) -> Report:
        """Estimate the model's error and its performance per class, without querying labels.

        The intervals are computed from the audit labels, so `certify` narrows them.

        Returns
        -------
        report : Report
            The error and each class's precision, recall and frequency, with confidence intervals.
            For a finite class, the report ranks the hypotheses instead.

        Raises
        ------
        NotFittedError
            If the estimator has not been trained on any label.
        """
        self._get_trained_model()
        return self._state.risk_bound.build_report()

    @property
    def version_space_(self) -> VersionSpace:
        """The hypotheses that are still plausible, given the labels."""
        return self._get_state().model.get_version_space()

    @property
    def query_log_(self) -> QueryLog:
        """One record per label, in the order of arrival."""
        return self._get_state().log

    @property
    def excess_risk_bound_(self) -> float:
        """An upper bound on the model's risk minus the lowest risk in its hypothesis class.

        The bound holds with probability ``1 - delta``.
        """
        return self._get_state().risk_bound.compute_bound()

    @property
    def bound_labelers_(self) -> dict[int, float]:
        """The fraction of the bound's labels from each labeler, by its id in `query_log_`."""
        return self._get_state().risk_bound.compute_labeler_fractions()

    @property
    def n_queries_(self) -> int:
        """The number of labels queried, in this run or an earlier one, without known labels."""
        return self._get_state().log.query_count

    @property
    def cost_(self) -> float:
        """The total cost of the queried labels. A label costs 1 unless its Oracle sets ``cost``."""
        return round_cost(self._get_state().budget_tracker.total_cost)

    @property
    def stop_reason_(self) -> str:
        """The reason for which the last call stopped querying.

        It is "budget", "tol", "agreement", "one_hypothesis", "rows", "pending" or "interrupted".
        """
        return str(self._get_state().stop_reason)

    @property
    def pending_(self) -> IntArray:
        """The positions in the latest pool of the rows from `ask` that have no label yet."""
        return self._get_state().get_pending_indices()

    @property
    def labeler_reliability_(self) -> FloatArray:
        """The estimated accuracy of each of several labelers. It is 1 for a trusted labeler."""
        accuracy_model = self._get_state().labelers.accuracy_model
        if accuracy_model.labeler_count == 0:
            raise AttributeError(
                "labeler_reliability_ needs several labelers: oracle=[labeler, ...]."
            )
        return accuracy_model.expected_accuracy

    @property
    def column_kinds_(self) -> dict[object, str]:
        """The inferred type of each column, or of each output column of ``encoder``.

        The types are "number", "date", "category" and "text", and "id" and "constant" for columns
        that the model ignores.
        """
        _, vectorizer = self._get_state().model.get_sample_and_vectorizer()
        adapter = self._input_adapter.output_adapter
        return {
            adapter.get_column_name(column_index): column_type.value
            for column_index, column_type in enumerate(vectorizer.column_types)
        }

    @property
    def encoder_(self) -> BaseEstimator:
        """The fitted clone of ``encoder``."""
        encoder = self._get_input_adapter().encoder
        if encoder is None:
            raise AttributeError("encoder_ needs an encoder; got encoder=None.")
        return encoder

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state") and self._state.has_rows

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.input_tags.categorical = True
        return tags

    def __skactive_hooks__(self) -> LearnerHooks:
        """Return the developer API. Like ``__sklearn_tags__``, it is not meant for users."""
        return LearnerHooks(
            get_state=self._get_state,
            get_input_adapter=self._get_input_adapter,
            get_train_and_holdout_indices=self._get_train_and_holdout_indices,
            start_pool=self._start_pool,
            create_state=self._create_state,
        )

    # Access to the fitted state

    def _get_state(self) -> LearnerState:
        # check_is_fitted takes longer than predicting a row, so it only serves to raise the error.
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._state

    def _get_input_adapter(self) -> InputAdapter:
        self._get_state()
        return self._input_adapter

    def _get_trained_model(self) -> Model:
        """Return the model. Raise NotFittedError if it has no training label."""
        model = self._get_state().model
        if not model.can_predict:
            raise NotFittedError(
                f"This {type(self).__name__} has no label to learn from yet. Call fit or tell."
            )
        return model

    def _get_train_and_holdout_indices(
        self, X: TableLike, source: LabelSource
    ) -> tuple[IntArray, IntArray]:
        self._get_trained_model()
        X = self._validate_rows(X, reset=False)
        return self._state.get_train_and_holdout_indices(X, source)

    def _create_predictor(self, X: TableLike, compute_output: OutputFunction) -> BatchPredictor:
        """Check the column names of ``X``, and return the function that predicts its rows."""
        # Dask evaluates lazily, possibly after the model has been updated.
        model = self._get_trained_model().get_predictor(snapshot=is_dask(X))
        check_feature_names(self, X)
        return BatchPredictor(self._input_adapter, model, compute_output)

    # Validation of a call

    @contextmanager
    def _restore_on_error(self) -> Iterator[None]:
        """Restore the attributes after an error, so that a rejected refit loses no labels."""
        attributes = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = attributes
            raise

    def _resolve_labeler(self, y: LabelInput | None, oracle: LabelInput | None) -> LabelInput:
        """Return the one of ``y`` and ``oracle`` that is not None."""
        if oracle is None:
            if y is None:
                # scikit-learn's estimator checks match this wording.
                raise ValueError(
                    f"{type(self).__name__} requires y to be passed, but the target y is None. "
                    "Pass a labeling function, an Oracle or labels."
                )
            return y

        if is_in_fold():
            raise SearchAborted(
                "A search scores with y, so pass the labeler there: fit(X, Oracle(labeler, items))."
            )
        if y is not None:
            raise ValueError(
                "Pass either y or oracle, not both. Pass existing labels as Oracle(..., known=...)."
            )
        return oracle

    def _validate_call(
        self, X: TableLike, y: LabelInput | None, reset: bool
    ) -> tuple[TableLike, list[LabelSource]]:
        """Validate the parameters, the rows and the labelers, without querying any label."""
        validation.check_parameters(self)
        if not reset:
            current_parameters = get_fixed_parameters(self, self._fixed_parameter_names)
            validation.check_parameters_unchanged(self._fixed_parameters, current_parameters)

        validated_X = self._validate_rows(X, reset)
        sources = create_sources(y, X)
        if len(sources) > 1 and has_finite_class(self):
            raise ValueError(
                "Several labelers need hypotheses='auto' or 'linear', not a finite class; "
                f"got {len(sources)} labelers."
            )
        return validated_X, sources

    def _validate_rows(self, X: TableLike, reset: bool) -> TableLike:
        if reset:
            self._reset_input_adapter(X)
        check_feature_names(self, X)
        return self._input_adapter.validate(X)

    def _reset_input_adapter(self, X: TableLike) -> None:
        """Create the adapter, and set ``n_features_in_`` and ``feature_names_in_`` if defined."""
        if self.encoder is None:
            adapter = self._create_input_adapter(X)
        else:
            adapter = EncoderAdapter(X, self.encoder, self._create_input_adapter)
        self._input_adapter = adapter

        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self, name):
                delattr(self, name)
        if adapter.n_features is not None:
            self.n_features_in_ = adapter.n_features
        if adapter.column_names and all(isinstance(name, str) for name in adapter.column_names):
            self.feature_names_in_ = np.array(adapter.column_names, dtype=object)

    def _parse_labels(
        self, labels: object, inputs: RawInputs, positions: list[int]
    ) -> dict[int, Label | None]:
        """Validate the ``labels`` argument of `tell`, and return the labels by position."""
        items = take_rows(to_indexable(inputs.X), positions)
        batch = RequestBatch(positions, items, None, inputs.row_count)
        return parse_user_labels(labels, batch, self._state.labelers.normalizer, none_abstains=True)

    # Start of a run

    def _prepare_training(
        self,
        X: TableLike,
        y: LabelInput | None,
        reset: bool,
        classes: Sequence[Label] | None = None,
        seed_from_rows: bool = False,
    ) -> tuple[TableLike, list[LabelSource]]:
        """Validate a call that trains, reset the state if requested, and apply the parameters."""
        X, sources = self._validate_call(X, y, reset)
        if reset:
            seed = self._choose_seed(X, sources[0], seed_from_rows)
            self._state = self._create_state(X, seed)
            self._fixed_parameters = get_fixed_parameters(self, self._fixed_parameter_names)
            self._warned_budget = None
            self._buffering_parameters = None

        self._configure_target(sources, classes)
        self._state.configure(build_run_config(self))
        return X, sources

    def _choose_seed(self, X: TableLike, source: LabelSource, seed_from_rows: bool) -> int:
        # Even without random_state, a rerun of a script should select the rows it has labeled.
        if self.random_state is None:
            if source.store is not None:
                return source.store.salt
            if seed_from_rows:
                return compute_digest(RowHasher()(X))
        return check_random_state(self.random_state).randint(MAX_SEED)

    def _create_state(self, X: TableLike, seed: int) -> LearnerState:
        rng = np.random.default_rng(seed)
        strategy, risk_bound = self._create_components(X, rng.spawn(1)[0])
        return LearnerState(strategy, risk_bound, self._input_adapter.transform, rng, seed)

    # Pools

    def _start_pool(
        self, inputs: RawInputs, reset: bool, seed_from_rows: bool = False
    ) -> QueryLoop:
        return self._open_pool_loop(self._prepare_pool(inputs, reset, seed_from_rows))

    def _prepare_pool(
        self, inputs: RawInputs, reset: bool, seed_from_rows: bool
    ) -> ValidatedInputs:
        prepare = partial(self._prepare_training, seed_from_rows=seed_from_rows)
        return self._load_pool(
            inputs, prepare, reset, is_repeatable=seed_from_rows, search_partitions=True
        )

    def _load_pool(
        self,
        inputs: RawInputs,
        validate: Callable[
            [TableLike, LabelInput | None, bool], tuple[TableLike, list[LabelSource]]
        ],
        reset: bool,
        *,
        is_repeatable: bool = False,
        search_partitions: bool = False,
    ) -> ValidatedInputs:
        """Apply ``validate`` to a pool in memory, or to the working set of a partitioned pool.

        With ``search_partitions``, the strategy may add rows from anywhere in the pool to the
        working set. For ``is_repeatable``, see `RawInputs.prefetch_rows`.
        """
        if not inputs.is_partitioned:
            return ValidatedInputs(*validate(inputs.X, inputs.y, reset))

        previous = None if reset else self._state.working_set
        sample, required_positions = inputs.prefetch_rows(
            previous, self.random_state, is_repeatable
        )
        # A reset sees only the random sample, so every run fits an encoder on the same rows.
        validate(*inputs.select_rows(sample.pool_indices), reset)

        preprocess = self._input_adapter.validate_and_transform if search_partitions else None
        working_set = self._state.build_working_set(
            sample, inputs.partitioned_rows, required_positions, search_with=preprocess
        )
        X, sources = validate(*inputs.select_rows(working_set.pool_indices), False)
        return ValidatedInputs(X, sources, working_set)

    def _open_pool_loop(self, pool: ValidatedInputs) -> QueryLoop:
        hash_parameters = partial(compute_parameter_hash, self)
        return start_pool(self._state, pool.X, pool.sources, hash_parameters, pool.working_set)

    def _run_loop(self, loop: QueryLoop) -> bool:
        """Query until ``loop`` stops. Return whether it stopped to extend its working set."""
        with loop, show_label_progress(loop, self.verbose) as update_progress:
            return loop.run_until_stopped(self.batch_size, update_progress)

    # Streams

    def _can_buffer_chunk(
        self, X: TableLike, y: LabelInput | None, oracle: LabelInput | None
    ) -> bool:
        """Return whether a chunk may skip validation and go to the stream buffer.

        The chunk must be a small numeric array, the parameters must be unchanged, and the labeler
        must have no cached labels to import, which excludes an Oracle.
        """
        if self._buffering_parameters is None or type(X) is not np.ndarray:
            return False
        if X.shape[1:] != (self._input_adapter.n_features,) or X.dtype.kind not in "fiu":
            return False
        if not 0 < len(X) <= MAX_BUFFERED_CHUNK_SIZE or (y is not None and oracle is not None):
            return False

        labeler = oracle if y is None else y
        if type(labeler) is np.ndarray:
            is_valid_labeler = labeler.shape == X.shape[:1]
        else:
            is_valid_labeler = callable(labeler)
        return is_valid_labeler and get_public_attribute_values(self) == self._buffering_parameters

    def _warn_if_budget_exhausted(self) -> None:
        """Warn once per value of ``budget`` that a stream has stopped querying."""
        is_exhausted = (
            self._state.stop_reason == StopReason.BUDGET
            and self._state.budget_tracker.budget.is_total
        )
        if is_exhausted and self._warned_budget != self.budget:
            self._warned_budget = self.budget
            warnings.warn(
                f"The budget of {self.budget} labels is exhausted, so partial_fit queries no more "
                "labels. Increase budget, or set it to 'auto' or to a fraction of the rows.",
                stacklevel=3,
            )


def _contains_only_oracles(value: object) -> bool:
    """Return whether ``value`` is an Oracle or a non-empty list of Oracles."""
    if isinstance(value, list | tuple):
        return len(value) > 0 and all(isinstance(item, Oracle) for item in value)
    return isinstance(value, Oracle)
