"""The function `label_pool`, the validation of its arguments, and its result."""

import warnings
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from skactive._budget import Budget
from skactive._data.containers import is_dask, to_indexable
from skactive._data.partitioned import PartitionedRows
from skactive._engine.loop import QueryLoop
from skactive._estimators import validation
from skactive._estimators.classifier import ActiveClassifier
from skactive._estimators.inputs import LabelInput, RawInputs
from skactive._estimators.internals import start_pool_labeling
from skactive._estimators.iwal import IWALSigmaClassifier
from skactive._estimators.progress import show_cost_progress
from skactive._label_pool.backend import LoadedItems, PoolBackend
from skactive._label_pool.config import MAX_TRAINING_LABELS, PoolLabelingConfig
from skactive._label_pool.drafts import DraftLabels, PartitionedDrafts, parse_drafts
from skactive._label_pool.item_labels import ORACLE
from skactive._label_pool.memory_backend import InMemoryBackend
from skactive._label_pool.objectives import ErrorRateObjective, LabelingObjective, RecallObjective
from skactive._label_pool.partitioned_backend import PartitionedBackend
from skactive._label_pool.result_columns import ResultColumns
from skactive._label_pool.runner import PoolLabelingRunner, RunResult
from skactive._targets.labels import LabelNormalizer
from skactive._typing import FloatArray, Label, TableLike
from skactive.oracle._sources import ArrayLabelSource, LabelSource

_DEFAULT_ERROR = 0.02


@dataclass(frozen=True, eq=False, repr=False)
class LabeledPool:
    """The result of `label_pool`.

    If the pool is a Dask collection, `labels`, `source` and `confidence` are Dask arrays.

    Attributes
    ----------
    labels : ndarray of shape (n_samples,)
        The label of each row. If the labeler has returned no label at all, every entry is None.
    source : ndarray of shape (n_samples,)
        `"oracle"` for a label that was queried or known, and `"model"` for a prediction.
    confidence : ndarray of shape (n_samples,)
        The estimated probability that each label is correct, which is 1 for the source
        `"oracle"`. The guarantee does not cover these estimates.
    certified : bool
        Whether the guarantee holds. It is False if the budget ran out or the labeler abstained
        too often.
    n_queries : int
        The number of queried labels, including those of earlier runs.
    cost : float
        The cost of those labels, in the units of the Oracles' `cost`.
    estimator : estimator or Pipeline
        A clone of the `estimator` argument, trained on those labels.
    """

    labels: NDArray[Any]
    source: NDArray[np.str_]
    confidence: FloatArray
    certified: bool
    n_queries: int
    cost: float
    estimator: BaseEstimator

    def __repr__(self) -> str:
        # Counting the sources of a Dask array would compute it.
        if is_dask(self.source):
            summary = f"{self.n_queries} labels queried"
        else:
            summary = f"{np.count_nonzero(self.source == ORACLE)} from the oracle"
        return f"LabeledPool({len(self.labels)} rows, {summary}, certified={self.certified})"


def label_pool(
    X: TableLike,
    oracle: LabelInput,
    error: float | None = None,
    *,
    recall: float | None = None,
    positive: Label | None = None,
    draft: TableLike | None = None,
    draft_confidence: TableLike | None = None,
    estimator: BaseEstimator | None = None,
    delta: float = 0.05,
    budget: int | float | None = None,
    batch_size: int | None = None,
    random_state: int | np.random.RandomState | None = None,
    verbose: int = 0,
) -> LabeledPool:
    """Label every row to a guaranteed error rate or recall, with as few queries as possible.

    The function trains a model for as long as that is expected to save queries, tests the
    predictions on a random sample, and queries the rows that the test does not accept. The
    guarantee needs no assumption about the rows, the model or the drafts.

    Parameters
    ----------
    X : table, list of texts, array, sparse matrix or Dask collection
        The pool.
    oracle : callable, Oracle, list of those, or array of shape (n_samples,)
        The labeler, as in `fit`. If an Oracle has a store, a repeated call resumes the job.
    error : float, default=None
        The maximum fraction of the labels that differ from the labeler's. If both `error` and
        `recall` are None, it is 0.02.
    recall : float, default=None
        The minimum fraction of the class `positive` that the labeler must have labeled. It cannot
        be combined with `error`.
    positive : label, default=None
        The class to which `recall` refers.
    draft : sequence of shape (n_samples,), default=None
        Inexpensive labels, such as a language model's, with None for a row that has none.
    draft_confidence : sequence of shape (n_samples,), default=None
        Numbers on any scale that are larger for more reliable drafts.
    estimator : estimator or Pipeline, default=None
        A skactive classifier, or a Pipeline that ends in one. Its own `budget`, if set, limits the
        labels that its query strategy selects. The default is `IWALSigmaClassifier()`.
    delta : float, default=0.05
        The probability with which the guarantee may fail.
    budget : int or float, default=None
        The maximum cost, including earlier runs, in labels or in the units of the Oracles' `cost`.
        A float is a fraction of the rows. None sets no limit.
    batch_size : int, default=None
        The number of rows per call of the labeler. By default it is the estimator's `batch_size`
        if that exceeds 1, and otherwise grows from 1 to 100 with the number of labels.
    random_state : int or RandomState, default=None
        The seed. With None, it is the estimator's `random_state`, or else comes from the store.
    verbose : int, default=0
        If nonzero, show a progress bar with the current and the projected cost. It requires tqdm.

    Returns
    -------
    LabeledPool
        The label, source and confidence of each row, and whether the guarantee holds.

    Raises
    ------
    ValueError
        If an argument is invalid, or if `positive` or the drafts match none of the classes.
    TypeError
        If `estimator` is not a skactive classifier or a Pipeline that ends in one.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> X, y = make_moons(5000, noise=0.1, random_state=0)
    >>> result = label_pool(X, y, error=0.05, random_state=0)
    >>> result.certified, result.n_queries < 300, bool((result.labels != y).mean() <= 0.05)
    (True, True, True)
    """
    objective = _create_objective(error, recall, positive)
    validation.check_pool_labeling(oracle, delta, budget, batch_size)
    estimator = IWALSigmaClassifier() if estimator is None else clone(estimator)
    classifier = _configure_classifier(estimator, random_state)
    inputs = RawInputs(X if is_dask(X) else to_indexable(X), oracle)
    drafts = _validate_drafts(draft, draft_confidence, inputs)

    if isinstance(estimator, Pipeline) and len(estimator) > 1:
        transformer = estimator[:-1]
        inputs.apply_transformer(transformer, classifier.random_state)
        # A Pipeline with `memory` fits clones of its steps.
        estimator.steps[:-1] = transformer.steps

    if batch_size is None and classifier.batch_size > 1:
        batch_size = classifier.batch_size
    max_training_count = _compute_max_training_count(classifier, inputs.row_count)
    config = PoolLabelingConfig(objective, delta, batch_size, max_training_count, budget)

    with show_cost_progress(verbose or classifier.verbose) as on_progress:
        backend = _create_backend(classifier, inputs, config, drafts)
        _check_class_names(backend.loaded, positive)
        runner = PoolLabelingRunner(backend, config, on_progress)
        try:
            result = runner.run_job()
            # A warning filter can turn a warning into an exception.
            _warn_about_result(result, backend.loaded, objective)
        except BaseException as failure:
            _persist_labels(backend.loaded.loop, failure)
            raise

    columns = result.columns
    if is_dask(X) and not inputs.is_partitioned:
        partitions = PartitionedRows.from_collection(X)
        columns = ResultColumns(*map(partitions.to_aligned_dask_array, columns))
    return LabeledPool(
        *columns, result.is_certified, classifier.n_queries_, classifier.cost_, estimator
    )


def _create_objective(
    error: float | None, recall: float | None, positive: Label | None
) -> LabelingObjective:
    if recall is None:
        if positive is not None:
            raise ValueError(
                f"positive={positive!r} names the class for recall, but recall is None. "
                "Pass both, or neither."
            )
        error = _DEFAULT_ERROR if error is None else error
        return ErrorRateObjective(validation.check_error(error))

    if error is not None:
        raise ValueError(
            f"Pass either error or recall; got error={error!r} and recall={recall!r}. "
            "For both, call label_pool twice with the same Oracle."
        )
    recall = validation.check_recall(recall)
    positive_class = LabelNormalizer().normalize(positive)
    if positive_class is None:
        raise ValueError(f"recall={recall!r} needs positive, the class to find; got {positive!r}.")
    return RecallObjective(recall, positive_class)


def _configure_classifier(
    estimator: BaseEstimator, random_state: int | np.random.RandomState | None
) -> ActiveClassifier:
    """Return the last step of ``estimator``, with its audit disabled."""
    classifier = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    if not isinstance(classifier, ActiveClassifier):
        raise TypeError(
            "estimator must be one of skactive's classifiers, or a Pipeline that ends in one; got "
            f"{classifier!r:.100}. To use another, pass MarginActiveClassifier(estimator=...)."
        )

    validation.check_parameters(classifier)
    if classifier.audit not in ("auto", 0) or classifier.tol is not None:
        raise ValueError(
            "label_pool has a test of its own, so leave the estimator's audit and tol at their "
            f"defaults; got audit={classifier.audit!r} and tol={classifier.tol!r}."
        )

    if random_state is not None:
        classifier.set_params(random_state=random_state)
    return classifier.set_params(audit=0)


def _validate_drafts(
    draft: TableLike | None, confidence: TableLike | None, inputs: RawInputs
) -> PartitionedDrafts | DraftLabels | None:
    if inputs.is_partitioned:
        return PartitionedDrafts.from_arguments(draft, confidence, inputs.row_count)
    return parse_drafts(draft, confidence, inputs.row_count)


def _compute_max_training_count(classifier: ActiveClassifier, row_count: int) -> float:
    if classifier.budget == "auto":
        return MAX_TRAINING_LABELS
    allowance = Budget.from_value(classifier.budget).compute_allowance(row_count, inf)
    return min(allowance, MAX_TRAINING_LABELS)


def _create_backend(
    classifier: ActiveClassifier,
    inputs: RawInputs,
    config: PoolLabelingConfig,
    drafts: PartitionedDrafts | DraftLabels | None,
) -> PoolBackend:
    if isinstance(drafts, PartitionedDrafts):
        return PartitionedBackend(classifier, inputs, config, drafts)
    return InMemoryBackend(start_pool_labeling(classifier, inputs, config.budget), config, drafts)


def _check_class_names(loaded: LoadedItems, positive: Label | None) -> None:
    """Raise if a labeler's classes are known and match neither ``positive`` nor any draft."""
    draft = loaded.trainer.draft
    draft_names = [] if draft is None else draft.encoding.names

    for source in loaded.loop.router.sources:
        classes = _get_known_classes(source, loaded.labels.row_count)
        if classes is None:
            continue

        normalizer = LabelNormalizer(classes)
        if positive is not None and not normalizer.find_matches(positive):
            raise ValueError(f"positive={positive!r} is not among the classes {classes!r:.200}.")
        if draft_names and not any(map(normalizer.find_matches, draft_names)):
            raise ValueError(
                f"No draft names one of the classes {classes!r:.200}. "
                f"The first draft is {draft_names[0]!r:.100}."
            )


def _get_known_classes(source: LabelSource, row_count: int) -> list[Label] | None:
    """Return the classes of an array with a label for every row, or else the declared classes."""
    if isinstance(source, ArrayLabelSource) and source.row_count == row_count:
        return np.unique(source.y).tolist()
    return source.classes


def _warn_about_result(
    result: RunResult, loaded: LoadedItems, objective: LabelingObjective
) -> None:
    labels = loaded.labels
    if result.is_finished and not result.is_certified:
        warnings.warn(
            f"The labeler abstained on {labels.count_abstained_rows()} rows, but {objective.name} "
            f"allows only {objective.count_allowed_violations(labels)} wrong or missed rows, so "
            "the result is not certified. Label those rows, for example with Oracle.ask_again, "
            "and call label_pool again.",
            stacklevel=3,
        )
    if result.is_finished and not objective.has_examples(labels):
        warnings.warn(
            f"No row was found for {objective.name}. The labels are {labels.classes!r:.200}.",
            stacklevel=3,
        )
    if loaded.trainer.ignores_draft():
        warnings.warn(
            f"No draft names one of the classes {labels.classes!r:.200}, so none was used.",
            stacklevel=3,
        )


def _persist_labels(loop: QueryLoop, failure: BaseException) -> None:
    """Have each labeler save its labels, since the caller receives no estimator that holds them."""
    positions = loop.pool.to_positions(loop.log["index"]).tolist()
    for source, labeler_id in zip(loop.router.sources, loop.router.labeler_ids, strict=True):
        label_by_position = {
            position: record.label
            for position, record in zip(positions, loop.log, strict=True)
            if record.labeler == labeler_id
        }
        source.persist_after_failure(label_by_position, failure)
