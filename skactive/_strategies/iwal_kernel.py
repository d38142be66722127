"""The sampling step of IWAL under a convex loss, for a class that is not finite.

As in Algorithm 1 of Shayestehmanesh (2020), row ``x_t`` is queried if ``Q_t ~ Bernoulli(P_t)`` is
1, and its label gets the importance weight ``1 / P_t``. There are two differences:

- The maximum loss difference ``P_t`` of equation 3.1 is taken over an `Ellipsoid` around the ridge
  solution, instead of over the active hypotheses of a finite class.
- In a stream, ``P_t`` is scaled down to the query rate that the budget allows.

The guarantees of the thesis do not apply. The risk bound comes from the audit.
"""

from collections import deque
from math import inf

import numpy as np

from skactive._enums import StopReason
from skactive._models.kernel_model import KernelModel
from skactive._pool.data_source import DataSource, PoolSource, StreamSource
from skactive._strategies.base import QueryStrategy, SelectedRow

# A block has the number of rows before it divided by this, so that its query probabilities do not
# come from a stale acquisition model. Heuristic.
_BLOCK_SIZE_DIVISOR = 10
# In rows. Heuristic.
_MIN_BLOCK_SIZE = 10
_MAX_BLOCK_SIZE = 4000


class KernelIWALStrategy(QueryStrategy):
    """Rejection sampling that visits each row once, for as long as the pool is unchanged.

    Parameters
    ----------
    model : KernelModel
        The model, whose acquisition model gives ``P_t``.
    rng : numpy.random.Generator
        The source of the Bernoulli draws ``Q_t``.
    """

    model: KernelModel

    def __init__(self, model: KernelModel, rng: np.random.Generator) -> None:
        self.model = model
        self._rng = rng
        self._reset(pool_digest=None, query_rate=inf)

    def start_pool(self, pool: PoolSource, planned_label_count: float) -> None:
        if pool.new_count or pool.digest != self._pool_digest:
            self._reset(pool_digest=pool.digest, query_rate=inf)

    def start_chunk(self, chunk: StreamSource, planned_label_count: float) -> None:
        self._reset(pool_digest=None, query_rate=chunk.query_rate)

    def select_rows(
        self, source: DataSource, max_count: int, available_budget: float
    ) -> list[SelectedRow]:
        probability_scale = min(self._query_rate * available_budget, 1)
        selected_rows: list[SelectedRow] = []
        while len(selected_rows) < max_count:
            needed_count = max_count - len(selected_rows)
            while len(self._sampled_rows) < needed_count and self._cursor < len(source.queue):
                self._sample_block(source, probability_scale)
            if not self._sampled_rows:
                break

            while self._sampled_rows and len(selected_rows) < max_count:
                position, probability = self._sampled_rows.popleft()
                # The row may have been labeled through `tell` since it was sampled.
                if source.is_selectable(position):
                    selected_rows.append(self.mark_selected(source, position, probability))
        return selected_rows

    def get_stop_reason(self, source: DataSource) -> StopReason:
        return StopReason.ROWS

    def _reset(self, pool_digest: int | None, query_rate: float) -> None:
        self._pool_digest = pool_digest
        self._query_rate = query_rate
        self._cursor = 0
        # The position and P_t of each row with Q_t = 1 that has not been returned yet.
        self._sampled_rows: deque[tuple[int, float]] = deque()

    def _sample_block(self, source: DataSource, probability_scale: float) -> None:
        """Draw ``Q_t`` for the next block of the queue, and keep the rows for which it is 1."""
        t = source.index_offset + self._cursor
        block_size = min(max(t // _BLOCK_SIZE_DIVISOR, _MIN_BLOCK_SIZE), _MAX_BLOCK_SIZE)
        positions = source.queue[self._cursor : self._cursor + block_size]
        self._cursor += len(positions)

        space = self.model.get_acquisition_model()
        P = np.full(len(positions), float(probability_scale))
        if self.model.target.has_distinct_labels:
            P *= space.compute_disagreement(source.take_rows(positions))
        Q = self._rng.random(len(positions)) < P

        is_sampled = Q & source.get_selectable_mask(positions)
        self._sampled_rows.extend(
            zip(positions[is_sampled].tolist(), P[is_sampled].tolist(), strict=True)
        )
