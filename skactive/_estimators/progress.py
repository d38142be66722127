"""The progress bars that ``verbose`` enables."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf, isnan
from time import monotonic
from typing import Any, TypeAlias

from skactive._engine.loop import QueryLoop
from skactive._engine.state import LearnerState

# Receives the cost so far and the projected total cost.
CostCallback: TypeAlias = Callable[[float, float], None]

# Each update of the displayed error and bound requires a refit. Heuristic.
_METRICS_INTERVAL_SECONDS = 0.5
_COST_BAR_FORMAT = "{percentage:3.0f}%|{bar}| cost {n:,.0f} of about {total:,.0f} [{elapsed}]"


@contextmanager
def show_label_progress(loop: QueryLoop, verbose: int) -> Iterator[Callable[[], None]]:
    """Show the label count, the error and the bound. Yield a function to call after each batch."""
    if not verbose:
        yield lambda: None
        return

    state = loop.state
    total_count = _estimate_total_count(loop)
    with _create_bar(
        total=total_count, initial=state.log.query_count, desc="labels", unit="label"
    ) as bar:
        next_metrics_time = 0.0

        def update_bar(force_metrics: bool = False) -> None:
            nonlocal next_metrics_time
            is_due = force_metrics or monotonic() >= next_metrics_time
            if is_due and state.model.can_predict:
                bar.set_postfix(_format_metrics(state), refresh=False)
                next_metrics_time = monotonic() + _METRICS_INTERVAL_SECONDS
            bar.update(state.log.query_count - bar.n)

        yield update_bar
        update_bar(force_metrics=True)


@contextmanager
def show_cost_progress(verbose: int) -> Iterator[CostCallback]:
    """Show the cost so far against the projected total. Yield a function that updates both."""
    if not verbose:
        yield lambda cost, projected_cost: None
        return

    with _create_bar(total=1, bar_format=_COST_BAR_FORMAT) as bar:

        def update_bar(cost: float, projected_cost: float) -> None:
            bar.total = projected_cost or 1
            # A sum of increments could exceed the total by a rounding error.
            bar.n = 0
            bar.update(cost)

        yield update_bar


def _estimate_total_count(loop: QueryLoop) -> int | None:
    """Return the label count at which the budget is exhausted, or None if it is unknown."""
    remaining_budget = loop.account.remaining_audit_budget
    costs = {source.cost for source in loop.router.sources}
    if remaining_budget == inf or len(costs) != 1:
        return None
    return loop.log.query_count + len(loop.state.queries.pending) + int(remaining_budget)


def _format_metrics(state: LearnerState) -> dict[str, str]:
    entry = state.measure_progress()
    metrics = {"error": entry.error, "bound": entry.bound}
    return {name: f"{value:.3f}" for name, value in metrics.items() if not isnan(value)}


def _create_bar(**options: object) -> Any:
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise ImportError("verbose needs tqdm: pip install tqdm") from error
    return tqdm(**options)
