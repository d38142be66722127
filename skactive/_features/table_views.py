"""The views of preprocessed rows, which may combine numeric, text and categorical columns."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from skactive._features.kernel import KernelComponent, KernelPrior
from skactive._features.kernel_priors import (
    add_rare_category_component,
    build_linear_priors,
    combine_table_and_text_priors,
)
from skactive._features.multi_view import CLUSTER_VIEWS, MultiViewTransformer
from skactive._features.view_set import TEXT_VIEW_NAMES, ViewName, ViewSet
from skactive._preprocessing.scaling import Standardizer
from skactive._preprocessing.table_vectorizer import FeatureBlocks, Vectorizer, fit_vectorizer
from skactive._typing import FloatArray, Matrix, TableLike

_TEXT_CLUSTER_VIEWS = tuple(TEXT_VIEW_NAMES[name] for name in CLUSTER_VIEWS)


class ViewTransformer(ABC):
    """A map from preprocessed rows to their views, fitted to an unlabeled sample.

    A subclass is constructed from the sample and a random generator.

    Attributes
    ----------
    vectorizer : Vectorizer
        Converts the rows to the numeric features from which the views are computed.
    priors : list of KernelPrior
        The candidate priors for a kernel on the views.
    """

    vectorizer: Vectorizer
    priors: list[KernelPrior]

    @abstractmethod
    def transform(
        self, rows: TableLike, components: Sequence[KernelComponent] | None = None
    ) -> ViewSet:
        """Compute the views of some rows.

        Parameters
        ----------
        rows : table-like of length n_samples
            The preprocessed rows.
        components : sequence of KernelComponent, default=None
            If given, views that none of these components uses may be omitted.

        Returns
        -------
        views : ViewSet
            The views, with ``rows`` as their ``raw`` attribute.
        """

    @abstractmethod
    def scale_features(self, rows: TableLike) -> Matrix:
        """Compute only the standardized features, which is much faster than `transform`.

        Parameters
        ----------
        rows : table-like of length n_samples
            The preprocessed rows.

        Returns
        -------
        features : matrix of shape (n_samples, n_features)
            The numeric features, followed by any sparse ones.
        """


class NonlinearViewTransformer(ViewTransformer):
    """The views for ``hypotheses="auto"``. Text beside other columns has views of its own."""

    def __init__(self, sample: TableLike, rng: np.random.Generator) -> None:
        self.vectorizer = fit_vectorizer(sample, add_missing_indicators=True)
        blocks = self.vectorizer.transform(sample)

        self._primary = MultiViewTransformer(_get_primary_block(blocks), rng)
        self.priors = self._primary.priors

        self._text: MultiViewTransformer | None = None
        if blocks.numeric is not None and blocks.text is not None:
            self._text = MultiViewTransformer(blocks.text, rng)
            self.priors = combine_table_and_text_priors(self.priors, self._text.priors[0])

        if blocks.rare_categories is not None:
            self.priors = [add_rare_category_component(prior) for prior in self.priors]

    def transform(
        self, rows: TableLike, components: Sequence[KernelComponent] | None = None
    ) -> ViewSet:
        blocks = self.vectorizer.transform(rows)
        needs_clusters = _uses_any_view(components, CLUSTER_VIEWS)
        matrices = dict(
            self._primary.transform(_get_primary_block(blocks), needs_clusters).matrices
        )

        if self._text is not None and blocks.text is not None:
            needs_text_clusters = _uses_any_view(components, _TEXT_CLUSTER_VIEWS)
            text_views = self._text.transform(blocks.text, needs_text_clusters)
            for name, matrix in text_views.matrices.items():
                matrices[TEXT_VIEW_NAMES[name]] = matrix

        if blocks.rare_categories is not None:
            matrices[ViewName.RARE_CATEGORIES] = blocks.rare_categories.astype(self._primary.dtype)
        return ViewSet(matrices, raw=rows)

    def scale_features(self, rows: TableLike) -> Matrix:
        blocks = self.vectorizer.transform(rows)
        matrices = [self._primary.scale_features(_get_primary_block(blocks))]
        if self._text is not None and blocks.text is not None:
            matrices.append(self._text.scale_features(blocks.text))
        return _stack_columns(matrices)


class LinearViewTransformer(ViewTransformer):
    """The views for ``hypotheses="linear"``: one for each block of the vectorizer's output.

    Attributes
    ----------
    view_names : list of ViewName
        The views, in the order of their columns in `scale_features` and `encode_features`.
    """

    def __init__(self, sample: TableLike, rng: np.random.Generator) -> None:
        self.vectorizer = fit_vectorizer(sample, add_missing_indicators=False)
        blocks = self.vectorizer.transform(sample)

        self._standardizer: Standardizer | None = None
        if blocks.numeric is not None:
            self._standardizer = self.vectorizer.fit_standardizer(blocks.numeric)

        self.view_names = list(_name_blocks(blocks))
        self.priors = build_linear_priors(self.view_names, blocks.numeric)

    def transform(
        self, rows: TableLike, components: Sequence[KernelComponent] | None = None
    ) -> ViewSet:
        # Every linear kernel uses all views, so `components` cannot exclude any.
        return ViewSet(self._compute_views(rows), raw=rows)

    def scale_features(self, rows: TableLike) -> Matrix:
        return _stack_columns(list(self._compute_views(rows).values()))

    def encode_features(self, rows: TableLike) -> Matrix:
        """Compute the columns of `scale_features` without standardizing them."""
        blocks = self.vectorizer.transform(rows)
        return _stack_columns([block for block in blocks if block is not None])

    def to_input_units(
        self, slopes: FloatArray, intercepts: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Convert hyperplanes over `scale_features` to the same ones over `encode_features`.

        ``slopes`` has shape (n_hyperplanes, n_features), and ``intercepts`` (n_hyperplanes,).
        """
        if self._standardizer is None:
            return slopes, intercepts

        numeric_slopes, other_slopes = np.hsplit(slopes, [len(self._standardizer.factor)])
        numeric_slopes, intercepts = self._standardizer.to_input_units(numeric_slopes, intercepts)
        return np.column_stack([numeric_slopes, other_slopes]), intercepts

    def _compute_views(self, rows: TableLike) -> dict[ViewName, Matrix]:
        views = _name_blocks(self.vectorizer.transform(rows))
        if self._standardizer is not None:
            views[ViewName.COLUMNS] = self._standardizer.transform(views[ViewName.COLUMNS])
        return {name: view.astype(float, copy=False) for name, view in views.items()}


def _name_blocks(blocks: FeatureBlocks) -> dict[ViewName, Matrix]:
    """Return the blocks that exist, by the name of their linear view."""
    named_blocks = {
        ViewName.COLUMNS: blocks.numeric,
        ViewName.TEXT_COLUMNS: blocks.text,
        ViewName.RARE_CATEGORIES: blocks.rare_categories,
    }
    return {name: block for name, block in named_blocks.items() if block is not None}


def _get_primary_block(blocks: FeatureBlocks) -> Matrix:
    """Return the numeric features, or the text features if the input has only text."""
    primary_block = blocks.text if blocks.numeric is None else blocks.numeric
    assert primary_block is not None
    return primary_block


def _uses_any_view(components: Sequence[KernelComponent] | None, views: Sequence[ViewName]) -> bool:
    """Return whether a component uses one of ``views``. None stands for all components."""
    return components is None or any(component.view in views for component in components)


def _stack_columns(matrices: Sequence[Matrix]) -> Matrix:
    """Concatenate matrices horizontally. The result is sparse if there are several."""
    if len(matrices) == 1:
        return matrices[0]
    return sparse.hstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
