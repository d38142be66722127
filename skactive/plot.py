"""Displays in the style of scikit-learn's visualization API. They require matplotlib."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from skactive._data.containers import to_dense
from skactive._engine.history import HistoryEntry
from skactive._enums import QueryPurpose
from skactive._estimators.internals import get_state
from skactive._typing import FloatArray, IntArray, Label, TableLike
from skactive.query_log import QueryLog
from skactive.version_space import Cone, FiniteSpace

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
except ImportError as error:
    raise ImportError("skactive.plot needs matplotlib: pip install matplotlib") from error

# The upper limit of an axis of rates, at which a marker at 1 is still fully visible.
_RATE_AXIS_LIMIT = 1.03
# The grid extends beyond the rows by this fraction of their range, on each side.
_GRID_PADDING = 0.05
# Contour levels. The first is positive, so that regions without disagreement are not filled.
_DISAGREEMENT_LEVELS = np.linspace(1e-9, 1, 9)


class BoundDisplay:
    """A plot of the bound and the estimated error during a fit.

    For a pool, the x-axis is the number of labels. For a stream it is the number of rows seen, and
    a second y-axis shows the number of labels. Each point is valid individually, but not all of
    them simultaneously: to stop at the first low bound, use the estimator's ``tol``.

    Use `from_estimator` to create a display.

    Parameters
    ----------
    rows : ndarray of shape (n_points,)
        The number of rows seen at each point.
    labels : ndarray of shape (n_points,)
        The number of labels at each point.
    bounds : ndarray of shape (n_points,)
        The value of ``excess_risk_bound_`` at each point.
    estimates : ndarray of shape (n_points,), default=None
        The estimated error at each point, or NaN where there is none. None means all NaN.

    Attributes
    ----------
    rows, labels, bounds, estimates : ndarray of shape (n_points,)
        The plotted values.
    ax_ : matplotlib Axes
        The axes with the bound.
    figure_ : matplotlib Figure
        The figure that contains the axes.
    """

    def __init__(
        self,
        rows: FloatArray,
        labels: FloatArray,
        bounds: FloatArray,
        estimates: FloatArray | None = None,
    ) -> None:
        self.rows = rows
        self.labels = labels
        self.bounds = bounds
        self.estimates = np.full(len(bounds), np.nan) if estimates is None else estimates

    @classmethod
    def from_estimator(cls, estimator: BaseEstimator, *, ax: Axes | None = None) -> Self:
        """Plot the history of a fitted estimator.

        Parameters
        ----------
        estimator : estimator or Pipeline
            A fitted skactive estimator, or a pipeline whose last step is one.
        ax : matplotlib Axes, default=None
            The axes to draw on. If None, a new figure is created.

        Returns
        -------
        display : BoundDisplay
            The display, with the plotted values.
        """
        history = _get_history(estimator)
        display = cls(
            rows=np.array([entry.row_count for entry in history], dtype=float),
            labels=np.array([entry.label_count for entry in history], dtype=float),
            bounds=np.array([entry.bound for entry in history], dtype=float),
            estimates=np.array([entry.error for entry in history], dtype=float),
        )
        return display.plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the stored values.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. If None, a new figure is created.

        Returns
        -------
        display : BoundDisplay
            This display.
        """
        ax = _create_axes() if ax is None else ax
        self.ax_ = ax
        self.figure_ = ax.figure

        # For a pool, the number of rows is constant after the initial point.
        is_stream = len(np.unique(self.rows[1:])) > 1
        has_estimates = not np.isnan(self.estimates).all()
        x = self.rows if is_stream else self.labels

        ax.plot(x, self.bounds, marker=".", color="C0", label="bound")
        if has_estimates:
            ax.plot(
                x, self.estimates, marker=".", color="C0", linestyle=":", label="estimated error"
            )
            ax.legend()
        ax.set(xlabel="rows seen" if is_stream else "labels", ylim=(0, _RATE_AXIS_LIMIT))
        ax.set_ylabel("error" if has_estimates else "excess risk", color="C0")

        if is_stream:
            label_ax = ax.twinx()
            label_ax.plot(self.rows, self.labels, color="C1")
            label_ax.set_ylabel("labels", color="C1")
            label_ax.set_ylim(bottom=0)
        return self


class VersionSpaceDisplay:
    """A plot of the size of the version space against the number of labels.

    The size is the number of active hypotheses for a finite class, the angle of the cone for a
    published margin schedule, and otherwise the percentage of rows in the disagreement region.

    Use `from_estimator` to create a display.

    Parameters
    ----------
    labels : ndarray of shape (n_points,)
        The number of labels at each point.
    sizes : ndarray of shape (n_points,)
        The size of the version space at each point.
    unit : str
        The label of the y-axis.

    Attributes
    ----------
    labels, sizes : ndarray of shape (n_points,)
        The plotted values.
    ax_ : matplotlib Axes
        The axes with the plot.
    figure_ : matplotlib Figure
        The figure that contains the axes.
    """

    def __init__(self, labels: FloatArray, sizes: FloatArray, unit: str) -> None:
        self.labels = labels
        self.sizes = sizes
        self.unit = unit

    @classmethod
    def from_estimator(cls, estimator: BaseEstimator, *, ax: Axes | None = None) -> Self:
        """Plot the history of a fitted estimator.

        Parameters
        ----------
        estimator : estimator or Pipeline
            A fitted skactive estimator, or a pipeline whose last step is one.
        ax : matplotlib Axes, default=None
            The axes to draw on. If None, a new figure is created.

        Returns
        -------
        display : VersionSpaceDisplay
            The display, with the plotted values.
        """
        history = _get_history(estimator)
        label_counts = np.array([entry.label_count for entry in history], dtype=float)
        relative_sizes = np.array([entry.version_space_size for entry in history], dtype=float)

        space = _get_final_step(estimator).version_space_
        if isinstance(space, FiniteSpace):
            full_size = space.hypothesis_count
            unit = "active hypotheses"
        elif isinstance(space, Cone):
            full_size = 180
            unit = "angle of the cone (degrees)"
        else:
            full_size = 100
            unit = "rows in the disagreement region (%)"
        return cls(label_counts, relative_sizes * full_size, unit).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the stored values.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. If None, a new figure is created.

        Returns
        -------
        display : VersionSpaceDisplay
            This display.
        """
        ax = _create_axes() if ax is None else ax
        self.ax_ = ax
        self.figure_ = ax.figure

        ax.plot(self.labels, self.sizes, marker=".")
        ax.set(xlabel="labels", ylabel=self.unit, ylim=(0, None))
        return self


class DisagreementDisplay:
    """A plot of the disagreement region, the decision boundary and the queried rows, in 2D.

    Use `from_estimator` to create a display.

    Parameters
    ----------
    X : ndarray of shape (n_samples, 2)
        The rows.
    log : QueryLog
        The queries, whose indices refer to ``X``.
    grid : pair of ndarray of shape (resolution, resolution)
        The coordinates of the grid points, as ``np.meshgrid`` returns them.
    disagreement : ndarray of shape (resolution, resolution)
        The disagreement at each grid point, in [0, 1].
    predicted : ndarray of shape (resolution, resolution)
        The predicted class at each grid point, as an index into ``classes_``.

    Attributes
    ----------
    grid : pair of ndarray of shape (resolution, resolution)
        The coordinates of the grid points.
    disagreement, predicted : ndarray of shape (resolution, resolution)
        The plotted values.
    ax_ : matplotlib Axes
        The axes with the plot.
    figure_ : matplotlib Figure
        The figure that contains the axes.
    """

    def __init__(
        self,
        X: FloatArray,
        log: QueryLog,
        grid: Sequence[FloatArray],
        disagreement: FloatArray,
        predicted: IntArray,
    ) -> None:
        self.X = X
        self.log = log
        self.grid = grid
        self.disagreement = disagreement
        self.predicted = predicted

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: TableLike,
        *,
        resolution: int = 200,
        ax: Axes | None = None,
    ) -> Self:
        """Plot the version space of a fitted estimator.

        Parameters
        ----------
        estimator : estimator or Pipeline
            A fitted skactive classifier, or a pipeline whose last step is one.
        X : array-like of shape (n_samples, 2)
            The pool, or all rows of the stream in their original order.
        resolution : int, default=200
            The number of grid points along each axis.
        ax : matplotlib Axes, default=None
            The axes to draw on. If None, a new figure is created.

        Returns
        -------
        display : DisagreementDisplay
            The display, with the plotted values.

        Raises
        ------
        ValueError
            If ``X`` does not have two columns, or lacks rows that were queried.
        """
        classifier = _get_final_step(estimator)
        points = to_dense(X)
        if points.ndim != 2 or points.shape[1] != 2:
            raise ValueError(f"X must have two columns; got shape {points.shape}.")

        max_index = max(classifier.query_log_["index"], default=0)
        if max_index >= len(points):
            raise ValueError(
                "X must hold all the rows that the estimator has seen, in their order; "
                f"got {len(points)} rows, but the query log has the index {max_index}."
            )

        grid = _build_grid(points, resolution)
        grid_rows = _convert_grid_to_rows(grid, X)
        if isinstance(estimator, Pipeline) and len(estimator) > 1:
            grid_rows = estimator[:-1].transform(grid_rows)

        grid_shape = grid[0].shape
        disagreement = classifier.version_space_.disagreement(grid_rows).reshape(grid_shape)
        predictions = classifier.predict(grid_rows)
        class_indices = np.searchsorted(classifier.classes_, predictions).reshape(grid_shape)
        return cls(points, classifier.query_log_, grid, disagreement, class_indices).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the stored values.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. If None, a new figure is created.

        Returns
        -------
        display : DisagreementDisplay
            This display.
        """
        ax = _create_axes() if ax is None else ax
        self.ax_ = ax
        self.figure_ = ax.figure

        ax.contourf(
            *self.grid, self.disagreement, levels=_DISAGREEMENT_LEVELS, cmap="Purples", alpha=0.45
        )
        # The outlines of the other classes include that of the first.
        for class_index in np.unique(self.predicted)[1:]:
            is_predicted = self.predicted == class_index
            ax.contour(*self.grid, is_predicted, levels=[0.5], colors="black", linewidths=1)

        x1, x2 = self.X.T
        ax.scatter(x1, x2, s=3, color="0.55", linewidths=0)
        for label, indices in sorted(_group_training_indices(self.log).items()):
            # matplotlib hides a legend entry that starts with "_", and parses "$" as mathematics.
            entry = f" {label}".replace("$", r"\$")
            ax.scatter(x1[indices], x2[indices], s=36, edgecolors="black", zorder=3, label=entry)
        ax.legend(title="queried")
        return self


def _get_final_step(estimator: BaseEstimator) -> BaseEstimator:
    return estimator[-1] if isinstance(estimator, Pipeline) else estimator


def _get_history(estimator: BaseEstimator) -> list[HistoryEntry]:
    return get_state(_get_final_step(estimator)).get_history()


def _create_axes() -> Axes:
    _, ax = plt.subplots(layout="constrained")
    return ax


def _build_grid(points: FloatArray, resolution: int) -> Sequence[FloatArray]:
    """Return a mesh grid that covers the padded bounding box of ``points``."""
    padding = _GRID_PADDING * np.ptp(points, axis=0)
    ticks = np.linspace(points.min(axis=0) - padding, points.max(axis=0) + padding, resolution)
    return np.meshgrid(*ticks.T)


def _convert_grid_to_rows(grid: Sequence[FloatArray], X: Any) -> TableLike:
    """Return one row per grid point: in a data frame like ``X`` if it is one, else in an array."""
    columns = [coordinates.ravel() for coordinates in grid]
    if hasattr(X, "columns"):
        return type(X)(dict(zip(X.columns, columns, strict=True)))
    return np.column_stack(columns)


def _group_training_indices(log: QueryLog) -> dict[Label, list[int]]:
    """Return the indices of the rows that were labeled for training, by label."""
    indices_by_label: dict[Label, list[int]] = {}
    for record in log:
        if record.purpose == QueryPurpose.LEARN and record.label is not None:
            indices_by_label.setdefault(record.label, []).append(record.index)
    return indices_by_label
