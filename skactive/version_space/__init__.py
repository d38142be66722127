"""Version spaces: the sets of hypotheses that are still consistent with the labels.

These are the types of an estimator's ``version_space_``. They do not depend on any labeler.
"""

from typing import Protocol

from skactive._typing import FloatArray, TableLike
from skactive.version_space._band import Band
from skactive.version_space._cone import Cone
from skactive.version_space._ellipsoid import Ellipsoid
from skactive.version_space._finite import FiniteSpace

__all__ = ["Band", "Cone", "Ellipsoid", "FiniteSpace", "VersionSpace"]


class VersionSpace(Protocol):
    """The interface that every ``version_space_`` implements."""

    def disagreement(self, X: TableLike) -> FloatArray:
        """Compute how much the hypotheses of the version space disagree on each row.

        Parameters
        ----------
        X : table-like of length n_samples
            Rows in any form that the estimator's ``predict`` accepts.

        Returns
        -------
        disagreement : ndarray of shape (n_samples,)
            Values in [0, 1], which are 0 outside the disagreement region.
        """
