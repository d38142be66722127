"""Operations on an estimator that other packages of skactive need and that are not public API."""

from functools import partial

from skactive._config import BudgetValue
from skactive._engine.loop import QueryLoop
from skactive._engine.loop_factory import start_pool
from skactive._engine.state import LearnerState
from skactive._estimators.base import BaseActiveLearner
from skactive._estimators.inputs import RawInputs
from skactive._estimators.parameters import build_run_config, compute_parameter_hash
from skactive._pool.working_set import WorkingSet
from skactive._preprocessing.base import InputAdapter
from skactive._typing import IntArray, TableLike
from skactive.oracle._source_factory import create_sources
from skactive.oracle._sources import LabelSource
from skactive.query_log import QueryRecord


def get_state(estimator: BaseActiveLearner) -> LearnerState:
    """Return the state of ``estimator``. Raise NotFittedError if it is not fitted."""
    return estimator.__skactive_hooks__().get_state()


def get_input_adapter(estimator: BaseActiveLearner) -> InputAdapter:
    """Return the adapter that validates and converts the rows of a fitted ``estimator``."""
    return estimator.__skactive_hooks__().get_input_adapter()


def get_train_and_holdout_indices(
    estimator: BaseActiveLearner, X: TableLike, source: LabelSource
) -> tuple[IntArray, IntArray]:
    """Return the positions in ``X`` that ``estimator`` was trained on, and those it held out."""
    return estimator.__skactive_hooks__().get_train_and_holdout_indices(X, source)


def start_pool_labeling(
    estimator: BaseActiveLearner, inputs: RawInputs, budget: BudgetValue, reset: bool = True
) -> QueryLoop:
    """Open a query loop for `label_pool`, and set the estimator's budget to ``budget``.

    With ``reset=False`` the estimator keeps its state, as in a second call of ``ask``.
    """
    # The loop opens first, so that a published schedule plans for the estimator's own budget.
    loop = estimator.__skactive_hooks__().start_pool(inputs, reset)
    estimator.set_params(budget=budget)
    loop.state.configure(build_run_config(estimator))
    return loop


def replay_records(
    estimator: BaseActiveLearner,
    X: TableLike,
    working_set: WorkingSet,
    records: list[QueryRecord],
) -> QueryLoop:
    """Open a loop without a labeler, on a new state that is trained on ``records`` alone.

    ``X`` holds the rows of ``working_set``. The new state has the seed of ``estimator``, which is
    left unchanged.
    """
    hooks = estimator.__skactive_hooks__()
    fitted_state = hooks.get_state()
    X = hooks.get_input_adapter().validate(X)

    state = hooks.create_state(X, fitted_state.seed)
    state.configure(build_run_config(estimator))
    hash_parameters = partial(compute_parameter_hash, estimator)
    loop = start_pool(state, X, create_sources(None, X), hash_parameters, working_set)
    loop.importer.import_records(fitted_state, records)
    return loop
