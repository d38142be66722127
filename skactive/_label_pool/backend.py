"""The interface through which the runner ranks, samples and predicts the items of a pool."""

from typing import Protocol

from skactive._engine.loop import QueryLoop
from skactive._label_pool.acceptance_test import (
    AcceptanceParameters,
    AcceptanceStatus,
    AcceptanceTest,
)
from skactive._label_pool.config import PoolLabelingConfig
from skactive._label_pool.cost_model import ErrorProfile
from skactive._label_pool.drafts import DraftLabels
from skactive._label_pool.error_calibration import ErrorCalibrator
from skactive._label_pool.item_labels import ItemLabels
from skactive._label_pool.prediction_cache import PredictionCache
from skactive._label_pool.predictor_trainer import PredictorTrainer
from skactive._label_pool.result_columns import ResultColumns
from skactive._typing import IntArray


class LoadedItems:
    """The items that can be queried: the whole pool, or the working set of a Dask collection."""

    def __init__(
        self, loop: QueryLoop, config: PoolLabelingConfig, draft: DraftLabels | None
    ) -> None:
        self.loop = loop
        self.labels = ItemLabels(loop)
        self.trainer = PredictorTrainer(
            loop, self.labels, config.objective, draft, config.max_training_count
        )
        self.predictions = PredictionCache(self.labels, self.trainer)


class PoolBackend(Protocol):
    """The operations that need access to every row of a pool.

    A backend queries no labels. `load_candidates`, `extend_test` and `load_open_items` may replace
    ``loaded``, which invalidates all item indices and statuses obtained before the call.

    Attributes
    ----------
    is_adaptive : bool
        Whether new labels, including weak ones, can change the order and the predictions of the
        items that a test has not covered. Otherwise both are fixed when the test starts.
    job_name : str
        The key of the checkpoint. It identifies the pool, the objective and ``delta``.
    loaded : LoadedItems
        The items that can be queried now.
    test : AcceptanceTest or None
        The latest test, in terms of the items of ``loaded``.
    """

    is_adaptive: bool
    job_name: str
    loaded: LoadedItems
    test: AcceptanceTest | None

    def build_error_profile(
        self, status: AcceptanceStatus, calibrator: ErrorCalibrator
    ) -> ErrorProfile:
        """Rank the items that the running test, or else a new test, has to cover.

        Parameters
        ----------
        status : AcceptanceStatus
            The status of ``test``.
        calibrator : ErrorCalibrator
            The map from error probabilities to error rates.

        Returns
        -------
        ErrorProfile
            A weighted sample of those items.
        """

    def load_candidates(self) -> bool:
        """Load further items that may be worth labeling before a test starts.

        Returns
        -------
        bool
            Whether items were loaded, so that the plan is out of date.
        """

    def start_test(self, parameters: AcceptanceParameters) -> None:
        """Replace ``test`` by one that has covered no items.

        Parameters
        ----------
        parameters : AcceptanceParameters
            The parameters of the new test.
        """

    def extend_test(self, status: AcceptanceStatus, calibrator: ErrorCalibrator) -> None:
        """Predict and sample the next segment of the running test, and load its sampled items.

        Parameters
        ----------
        status : AcceptanceStatus
            The status of ``test``, which has no pending items.
        calibrator : ErrorCalibrator
            The map from error probabilities to error rates.
        """

    def serialize_test(self) -> bytes:
        """Serialize ``test``.

        Returns
        -------
        bytes
            The data that determines its order, its predictions and its sample.
        """

    def restore_test(self, data: bytes) -> None:
        """Replace ``test`` by a stored one.

        Parameters
        ----------
        data : bytes
            The output of `serialize_test` for the same ``job_name``.
        """

    def has_open_items(self, status: AcceptanceStatus) -> bool:
        """Return whether any item may be neither labeled nor accepted.

        Parameters
        ----------
        status : AcceptanceStatus
            The status of ``test``.

        Returns
        -------
        bool
            False only if it is certain that no item is open. The guarantee depends on this.
        """

    def estimate_open_count(self, status: AcceptanceStatus) -> float:
        """Estimate the number of open items.

        Parameters
        ----------
        status : AcceptanceStatus
            The status of ``test``.

        Returns
        -------
        float
            The estimate. Until `load_open_items` is called, it may be far too low, or even 0.
        """

    def load_open_items(self, status: AcceptanceStatus) -> IntArray:
        """Load the least confident open items of the whole pool.

        Parameters
        ----------
        status : AcceptanceStatus
            The status of ``test``, which has no pending items.

        Returns
        -------
        ndarray
            Some or all of the open items, least confident first.
        """

    def predict_rows(self, status: AcceptanceStatus) -> ResultColumns:
        """Return the result for every row. An accepted row keeps the prediction that was tested.

        Parameters
        ----------
        status : AcceptanceStatus
            The status of ``test``.

        Returns
        -------
        ResultColumns
            The label, source and confidence of each row.
        """
