"""TF-IDF features from hashed n-gram counts."""

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from skactive._preprocessing.ngram_counts import NGRAM_BUCKET_COUNT, NgramType
from skactive._preprocessing.scaling import MAX_TABLE_COLUMNS
from skactive._typing import FloatArray

# The weight of each `NgramType` in an inner product of rows. Heuristic.
_NGRAM_TYPE_WEIGHTS = (1.0, 0.4, 1.0)
# Heuristic: from this number of texts on, an n-gram that occurs in only one text is dropped.
_MIN_TEXTS_FOR_PRUNING = 100


class TfidfWeighting:
    """TF-IDF over the n-grams that occur in a sample, with a weight for each n-gram type.

    Parameters
    ----------
    counts : csr_array of shape (n_samples, TEXT_BUCKET_COUNT)
        The n-gram counts of the sample, without duplicate entries.

    Attributes
    ----------
    n_features : int
        The number of output features.
    """

    def __init__(self, counts: sparse.csr_array) -> None:
        buckets, document_frequencies = np.unique(counts.indices, return_counts=True)
        min_frequency = 2 if counts.shape[0] >= _MIN_TEXTS_FOR_PRUNING else 1
        self._buckets = buckets[document_frequencies >= min_frequency]
        # Pad with empty features, so that a small vocabulary is not scaled like a table.
        self.n_features = max(len(self._buckets), MAX_TABLE_COLUMNS + 1)

        self._tfidf = TfidfTransformer(norm=None, sublinear_tf=True)
        self._tfidf.fit(self._select_buckets(counts))

        ngram_types = np.zeros(self.n_features, dtype=int)
        ngram_types[: len(self._buckets)] = self._buckets // NGRAM_BUCKET_COUNT
        self._feature_weights = _compute_type_weights(counts)[ngram_types]

    def transform(self, counts: sparse.csr_array) -> sparse.csr_array:
        """Convert n-gram counts to rows of unit length, of shape (n_samples, n_features)."""
        features = sparse.csr_array(self._tfidf.transform(self._select_buckets(counts)))
        features.data *= self._feature_weights[features.indices]
        return normalize(features)

    def _select_buckets(self, counts: sparse.csr_array) -> sparse.csr_array:
        """Keep the columns of ``counts`` that are in the vocabulary, numbered consecutively."""
        feature_indices = self._buckets.searchsorted(counts.indices).astype(np.int32)
        # The sentinel -1 is compared with the buckets beyond the end of the vocabulary.
        is_known = np.append(self._buckets, -1)[feature_indices] == counts.indices
        indptr = np.append(0, is_known.cumsum())[counts.indptr].astype(np.int32)
        return sparse.csr_array(
            (counts.data[is_known], feature_indices[is_known], indptr),
            shape=(counts.shape[0], self.n_features),
        )


def _compute_type_weights(counts: sparse.csr_array) -> FloatArray:
    """Return the factor for the features of each `NgramType`."""
    ngram_types = counts.indices // NGRAM_BUCKET_COUNT
    totals = np.bincount(ngram_types, weights=counts.data, minlength=len(NgramType))

    # Bigrams and character n-grams come only from the prefix of a text, so their weight is
    # proportional to the fraction of the words that are in a prefix.
    prefix_fraction = totals[NgramType.WORD_BIGRAM] / max(totals[NgramType.WORD], 1)
    weights = np.sqrt(_NGRAM_TYPE_WEIGHTS) * [1, prefix_fraction, prefix_fraction]
    return weights.astype(np.float32)
