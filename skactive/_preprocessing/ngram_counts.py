"""Hashed counts of the words, word bigrams and character n-grams of texts.

Hashing needs no vocabulary, so a fitted model contains no text.
"""

import re
import unicodedata
from enum import IntEnum
from itertools import chain, pairwise

import numpy as np
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher

from skactive._data.canonical import is_missing, unescape_formula
from skactive._data.cell_parser import UNSPACED_SCRIPT_PATTERN, FactorizedColumn, factorize


class NgramType(IntEnum):
    """A type of n-gram. The value is the index of its block of hash buckets."""

    WORD = 0
    WORD_BIGRAM = 1
    CHARACTER_NGRAM = 2


# Hash buckets per n-gram type. This is the default of scikit-learn's FeatureHasher.
NGRAM_BUCKET_COUNT = 1 << 20
# Hash buckets per text column.
TEXT_BUCKET_COUNT = len(NgramType) * NGRAM_BUCKET_COUNT

# Characters. Heuristic: these n-grams match across inflections, compounds and typing errors.
_CHARACTER_NGRAM_LENGTH = 4
# Leading tokens that yield bigrams and character n-grams. Heuristic: later tokens would cost time
# and memory without improving accuracy.
_PREFIX_TOKEN_COUNT = 60

# Accents and Indic vowel signs, at which \w alone would split a word.
_COMBINING_MARKS = r"\u0300-\u036f\u0900-\u0dff"
# A token is a word or a single other character. Each character of an unspaced script is a token.
_TOKEN_PATTERN = re.compile(rf"(?:(?!{UNSPACED_SCRIPT_PATTERN.pattern})[\w{_COMBINING_MARKS}])+|\S")
# A faster equivalent for ASCII text.
_ASCII_TOKEN_PATTERN = re.compile(r"\w+|\S")

_HASHER = FeatureHasher(
    NGRAM_BUCKET_COUNT, input_type="string", alternate_sign=False, dtype=np.float32
)


def count_ngrams(columns: list[FactorizedColumn]) -> sparse.csr_array:
    """Count the n-grams in each cell of some text columns.

    All columns are processed together, because the overhead of each SciPy call dominates the time
    for a small chunk.

    Returns
    -------
    counts : csr_array of shape (n_samples, len(columns) * TEXT_BUCKET_COUNT)
        One block of buckets per column and `NgramType`. A bucket may have duplicate entries.
    """
    documents = [_tokenize(cell) for column in columns for cell in column.uniques]
    prefixes = [tokens[:_PREFIX_TOKEN_COUNT] for tokens in documents]
    # The empty start token gives the first word, often the most informative, a bigram of its own.
    bigrams = (map(" ".join, pairwise(["", *tokens])) for tokens in prefixes)
    blocks = [
        sparse.csr_array(_HASHER.transform(documents)),
        sparse.csr_array(_HASHER.transform(bigrams)),
        _count_character_ngrams(prefixes),
    ]
    document_counts = sparse.hstack(blocks, format="csr")

    # Look up the document of each cell, and put the cells of a row side by side.
    column_offsets = np.cumsum([0, *(len(column.uniques) for column in columns[:-1])])
    document_indices = np.column_stack([column.codes for column in columns]) + column_offsets
    cell_counts = document_counts[document_indices.ravel()]
    return cell_counts.reshape(len(document_indices), -1).tocsr()


def _tokenize(cell: object) -> list[str]:
    text = "" if is_missing(cell) else unescape_formula(str(cell))
    if text.isascii():
        return _ASCII_TOKEN_PATTERN.findall(text.lower())

    # Replace lone surrogates, which cannot be encoded as UTF-8.
    text = text.encode(errors="replace").decode()
    return _TOKEN_PATTERN.findall(unicodedata.normalize("NFKC", text).casefold())


def _count_character_ngrams(documents: list[list[str]]) -> sparse.csr_array:
    """Count the character n-grams of each list of tokens. Each distinct token is hashed once."""
    words, codes = factorize(list(chain.from_iterable(documents)))
    # The extra word is there because FeatureHasher rejects empty input.
    word_counts = _HASHER.transform(map(_split_into_ngrams, [*words, ""]))

    # Merge the rows of each document's tokens by dropping row boundaries. A sparse product would
    # take time proportional to the number of buckets.
    token_counts = word_counts[codes]
    document_offsets = np.cumsum([0, *map(len, documents)])
    return sparse.csr_array(
        (token_counts.data, token_counts.indices, token_counts.indptr[document_offsets]),
        shape=(len(documents), NGRAM_BUCKET_COUNT),
    )


def _split_into_ngrams(word: str) -> list[str]:
    padded = f" {word} "
    ngram_count = len(padded) - _CHARACTER_NGRAM_LENGTH + 1
    return [padded[start : start + _CHARACTER_NGRAM_LENGTH] for start in range(ngram_count)]
