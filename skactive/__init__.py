"""Active learning for scikit-learn, with risk bounds and a persistent label store."""

from skactive._bounds.report import Candidate, Estimate, Report
from skactive._estimators.iwal import IWALClassifier, IWALSigmaClassifier
from skactive._estimators.margin import MarginActiveClassifier
from skactive._features.pool_features import PoolFeatures
from skactive._label_pool.api import LabeledPool, label_pool
from skactive.encoders import SentenceEncoder
from skactive.exceptions import LabelLimitError, SearchAborted, StoreError
from skactive.labelers import ConsoleLabeler
from skactive.oracle import Oracle
from skactive.query_log import QueryLog
from skactive.version_space import Band, Cone, Ellipsoid, FiniteSpace

__version__ = "0.2.0"
__all__ = [
    "Band",
    "Candidate",
    "Cone",
    "ConsoleLabeler",
    "Ellipsoid",
    "Estimate",
    "FiniteSpace",
    "IWALClassifier",
    "IWALSigmaClassifier",
    "LabelLimitError",
    "LabeledPool",
    "MarginActiveClassifier",
    "Oracle",
    "PoolFeatures",
    "QueryLog",
    "Report",
    "SearchAborted",
    "SentenceEncoder",
    "StoreError",
    "label_pool",
]
