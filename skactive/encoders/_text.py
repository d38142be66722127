"""Sentence embeddings from a pretrained sentence-transformers model."""

from collections.abc import Iterable
from contextlib import closing
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from skactive._data.canonical import is_missing
from skactive._data.cell_parser import factorize
from skactive._data.containers import check_rows, iter_rows
from skactive._typing import FloatArray, TableLike
from skactive.encoders._cache import EmbeddingCache

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

_REQUIRED_MODULES = ("sentence_transformers", "platformdirs")
# Models that stay in memory. Heuristic.
_MAX_LOADED_MODELS = 2


class SentenceEncoder(TransformerMixin, BaseEstimator):
    """A transformer from texts to sentence embeddings, for the `encoder` parameter.

    It requires the `embeddings` extra. Each distinct text is embedded once and then read from a
    cache on disk. The cells of each row of a table are joined into one text.

    Parameters
    ----------
    model : str or path, default="sentence-transformers/all-MiniLM-L6-v2"
        The name of a sentence-transformers model on the Hugging Face Hub, or a directory that
        contains one. The default model is small and fast, and supports only English.
    cache : str or path, default=None
        The SQLite file that stores the embeddings by a hash of the model name and the text. None
        selects `embeddings.db` in the user's cache directory for skactive. The file is safe to
        delete.
    """

    def __init__(self, model: str | Path = DEFAULT_MODEL, cache: str | Path | None = None) -> None:
        self.model = model
        self.cache = cache

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Return the encoder unchanged, because the model is pretrained.

        Parameters
        ----------
        X : list, array or data frame
            Ignored.
        y : object, default=None
            Ignored.

        Returns
        -------
        self : SentenceEncoder
            The encoder itself.
        """
        return self

    def transform(self, X: TableLike) -> FloatArray:
        """Compute the embedding of each row.

        The model is loaded only if a text is not in the cache.

        Parameters
        ----------
        X : list, array, series or data frame of length n_samples
            The texts. Missing cells are skipped.

        Returns
        -------
        embeddings : ndarray of shape (n_samples, n_dimensions)
            The embeddings, as float32 rows of unit length.

        Raises
        ------
        ImportError
            If the `embeddings` extra is not installed.
        ValueError
            If `X` has no rows.
        """
        _check_dependencies()
        texts, codes = factorize([_row_to_text(row) for row in iter_rows(check_rows(X))])

        source = _resolve_model_source(self.model)
        version = _get_model_version(source)
        with closing(EmbeddingCache(self.cache, version)) as cache:
            embeddings = cache.load_or_compute(texts, partial(_embed_texts, source, version))
        return embeddings[codes]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.string = True
        return tags


def _check_dependencies() -> None:
    for module_name in _REQUIRED_MODULES:
        if find_spec(module_name) is None:
            raise ImportError(
                f"SentenceEncoder needs {module_name}: "
                "pip install sentence-transformers platformdirs"
            )


def _resolve_model_source(model: str | Path) -> str:
    """Return the absolute path of a model directory, or else the name of a model on the Hub."""
    directory = Path(model).expanduser()
    return str(directory.resolve()) if directory.is_dir() else str(model)


def _get_model_version(source: str) -> str:
    """Return a string that identifies the model. It is part of the cache format.

    It includes the modification times of a directory's files, because the model in a directory
    can be trained further under the same name.
    """
    paths = sorted(Path(source).rglob("*"))
    file_versions = [(path.name, path.stat().st_mtime_ns) for path in paths if path.is_file()]
    return repr([source, *file_versions])


@lru_cache(maxsize=_MAX_LOADED_MODELS)
def _load_model(source: str, version: str) -> Any:
    """Load a model. ``version`` serves only as part of the key of the in-memory cache.

    The model is not an attribute of the encoder, so clones share it and pickles exclude it.
    """
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(source)


def _embed_texts(source: str, version: str, texts: list[str]) -> FloatArray:
    return _load_model(source, version).encode(texts, normalize_embeddings=True)


def _row_to_text(row: object) -> str:
    """Join the non-empty cells of ``row`` with newlines."""
    cells: Iterable[object]
    if isinstance(row, dict):
        cells = row.values()
    elif isinstance(row, list | tuple | np.ndarray):
        cells = row
    else:
        cells = [row]

    lines = [str(cell).strip() for cell in cells if not is_missing(cell)]
    text = "\n".join(line for line in lines if line)
    # Replace lone surrogates, which cannot be encoded as UTF-8.
    return text.encode(errors="replace").decode()
