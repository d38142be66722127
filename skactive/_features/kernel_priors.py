"""Candidate kernel priors for each type of input. The marginal likelihood selects among them.

All weights, rates, precisions and log odds in this module were chosen empirically.
"""

from collections.abc import Collection, Sequence

import numpy as np

from skactive._data.containers import to_dense
from skactive._features.kernel import KernelComponent, KernelPrior
from skactive._features.quantiles import PiecewiseLinearEncoder
from skactive._features.view_set import TEXT_VIEW_NAMES, ViewName
from skactive._preprocessing.scaling import MAX_TABLE_COLUMNS
from skactive._typing import FloatArray, Matrix

# The flexible prior has those of these components whose views exist.
_FLEXIBLE_COMPONENTS = (
    KernelComponent(ViewName.COLUMNS, rate=None),
    KernelComponent(ViewName.COLUMNS, rate=2.0),
    KernelComponent(ViewName.RANKS, rate=1.0),
    KernelComponent(ViewName.RANKS, rate=4.0),
    KernelComponent(ViewName.WHITENED, rate=1.0),
    KernelComponent(ViewName.GRAPH, rate=None),
    KernelComponent(ViewName.MIXTURES, rate=None),
    KernelComponent(ViewName.DIFFUSION, rate=None),
)
# Replaces the first of them for sparse input: a single word is more informative than a pixel.
_SPARSE_LINEAR_COMPONENT = KernelComponent(ViewName.COLUMNS, rate=None, weight=0.6)
# An additive model: a sum of one piecewise-linear function per column.
_ADDITIVE_COMPONENT = KernelComponent(ViewName.RANKS, rate=None)

# The additive prior suits records of people and firms. Their labels are noisy and depend on a few
# columns, and their clusters are uninformative.
_ADDITIVE_PRIOR_COMPONENTS = (
    KernelComponent(ViewName.COLUMNS, rate=None, weight=0.1),
    KernelComponent(ViewName.RANKS, rate=1.0, weight=0.1),
    _ADDITIVE_COMPONENT._replace(weight=0.07),
)
_ADDITIVE_PRIOR_NOISE = 0.3
_ADDITIVE_PRIOR_PRECISION = 2.0
# Such records usually have both numeric and binary columns.
_ADDITIVE_LOG_ODDS_IF_MIXED = 2.0
_ADDITIVE_LOG_ODDS_IF_UNMIXED = -1.5

# A numeric column has the higher relevance, since a categorical one becomes many binary columns.
_BINARY_RELEVANCE = 1.0
_NUMERIC_RELEVANCE = 5.0

# Components for the part of the input that a prior treats as secondary.
_SECONDARY_TEXT_COMPONENT = KernelComponent(ViewName.TEXT_COLUMNS, rate=None, weight=0.1)
_SECONDARY_TABLE_COMPONENTS = (
    KernelComponent(ViewName.COLUMNS, rate=None, weight=0.05),
    KernelComponent(ViewName.RANKS, rate=1.0, weight=0.05),
)
_RARE_CATEGORY_COMPONENT = KernelComponent(ViewName.RARE_CATEGORIES, rate=None, weight=0.05)

_LINEAR_PRIMARY_WEIGHT = 1.0
_LINEAR_SECONDARY_WEIGHT = 0.2
_LINEAR_RELEVANCE_PRECISION = 0.3

# Columns may share a unit if their largest standard deviation is more than the first factor times
# the median one, and at most the second factor times the smallest one.
_MIN_STD_RATIO_TO_MEDIAN = 1.25
_MAX_STD_RATIO_TO_MIN = 20
_SHARED_UNIT_LOG_ODDS = 2.0
# Added to relevances that are proportional to the variance, so that none is 0.
_RELEVANCE_OFFSET = 0.02


def build_linear_priors(views: Sequence[ViewName], table: Matrix | None) -> list[KernelPrior]:
    """Build the priors for ``hypotheses="linear"``.

    The first view has the largest weight. If the unscaled columns of ``table`` may share a unit,
    a second prior makes the relevance of each proportional to its variance.
    """
    primary_view, *secondary_views = views
    components = (
        KernelComponent(primary_view, None, _LINEAR_PRIMARY_WEIGHT),
        *(KernelComponent(view, None, _LINEAR_SECONDARY_WEIGHT) for view in secondary_views),
    )
    prior = KernelPrior(components, is_linear=True, relevance_precision=_LINEAR_RELEVANCE_PRECISION)
    if table is None or table.shape[1] > MAX_TABLE_COLUMNS:
        return [prior]

    uniform_prior = prior._replace(relevance=(1.0,) * table.shape[1])
    stds = to_dense(table).std(axis=0, dtype=float)
    if not _may_share_unit(stds[stds > 0]):
        return [uniform_prior]

    relevance = stds**2 / np.mean(stds**2) + _RELEVANCE_OFFSET
    shared_unit_prior = prior._replace(
        relevance=tuple(relevance.tolist()), log_odds=_SHARED_UNIT_LOG_ODDS
    )
    return [uniform_prior, shared_unit_prior]


def build_wide_priors(views: Collection[ViewName]) -> list[KernelPrior]:
    """Build the prior for pixels, embeddings and words, whose columns are equally relevant."""
    components = _get_flexible_components(views)
    if ViewName.DIFFUSION in views:
        components = (_SPARSE_LINEAR_COMPONENT, *components[1:])
    return [KernelPrior(components)]


def build_table_priors(
    views: Collection[ViewName], rank_encoder: PiecewiseLinearEncoder
) -> list[KernelPrior]:
    """Build the flexible and the additive prior for a table, with a relevance for each column."""
    relevance = np.where(rank_encoder.is_binary, _BINARY_RELEVANCE, _NUMERIC_RELEVANCE)
    flexible_prior = KernelPrior(
        components=(*_get_flexible_components(views), _ADDITIVE_COMPONENT),
        relevance=tuple(relevance.tolist()),
        rank_source_columns=tuple(rank_encoder.source_columns.tolist()),
    )

    is_mixed = rank_encoder.has_mixed_columns
    additive_prior = flexible_prior._replace(
        components=_ADDITIVE_PRIOR_COMPONENTS,
        noise=_ADDITIVE_PRIOR_NOISE,
        precision=_ADDITIVE_PRIOR_PRECISION,
        log_odds=_ADDITIVE_LOG_ODDS_IF_MIXED if is_mixed else _ADDITIVE_LOG_ODDS_IF_UNMIXED,
    )
    return [flexible_prior, additive_prior]


def combine_table_and_text_priors(
    table_priors: list[KernelPrior], text_prior: KernelPrior
) -> list[KernelPrior]:
    """Build priors in which the text is secondary to the table, and one in which it is primary."""
    priors = [_add_component(prior, _SECONDARY_TEXT_COMPONENT) for prior in table_priors]

    text_components = [
        component._replace(view=TEXT_VIEW_NAMES[component.view])
        for component in text_prior.components
    ]
    priors.append(text_prior._replace(components=(*text_components, *_SECONDARY_TABLE_COMPONENTS)))
    return priors


def add_rare_category_component(prior: KernelPrior) -> KernelPrior:
    """Return a copy of ``prior`` with a linear component for the rare categories."""
    return _add_component(prior, _RARE_CATEGORY_COMPONENT)


def _add_component(prior: KernelPrior, component: KernelComponent) -> KernelPrior:
    return prior._replace(components=(*prior.components, component))


def _get_flexible_components(views: Collection[ViewName]) -> tuple[KernelComponent, ...]:
    return tuple(component for component in _FLEXIBLE_COMPONENTS if component.view in views)


def _may_share_unit(stds: FloatArray) -> bool:
    """Return whether columns with these positive standard deviations may have the same unit.

    Nearly equal values indicate standardized columns, whose variances carry no information.
    """
    if len(stds) < 2:
        return False
    is_standardized = stds.max() <= _MIN_STD_RATIO_TO_MEDIAN * np.median(stds)
    return bool(not is_standardized and stds.max() <= _MAX_STD_RATIO_TO_MIN * stds.min())
