"""A persistent cache of embeddings in an SQLite file."""

import hashlib
import sqlite3
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import numpy as np

from skactive._data.containers import iter_batches
from skactive._typing import FloatArray

# Returns the embeddings of some texts, of shape (n_texts, n_dimensions).
_EmbeddingFunction: TypeAlias = Callable[[list[str]], FloatArray]

# Texts per transaction. An interrupt loses at most one batch, and old versions of SQLite allow
# only 999 parameters per statement.
_BATCH_SIZE = 500
# Heuristic: enough time for another process to embed a batch.
_BUSY_TIMEOUT_SECONDS = 3600
# Cache format: vectors are stored as little-endian float32.
_VECTOR_DTYPE = "<f4"

# A model's tokenizer supports only one thread at a time.
_embedding_lock = threading.Lock()


class EmbeddingCache:
    """The embeddings of one model, stored by a hash of the model version and the text.

    Several threads and processes may each open the same file. The texts are not stored.

    Parameters
    ----------
    path : str, path or None
        The SQLite file, which is created if necessary. None selects ``embeddings.db`` in the
        user's cache directory for skactive.
    model_version : str
        A string that changes whenever the embeddings of the model may change.
    """

    def __init__(self, path: str | Path | None, model_version: str) -> None:
        cache_file = _get_default_path() if path is None else Path(path).expanduser()
        cache_file.parent.mkdir(parents=True, exist_ok=True)
        self._model_version = model_version
        self._connection = sqlite3.connect(cache_file, timeout=_BUSY_TIMEOUT_SECONDS)

    def load_or_compute(self, texts: list[str], embed: _EmbeddingFunction) -> FloatArray:
        """Return the embeddings of distinct ``texts``, of shape (n_texts, n_dimensions).

        ``embed`` is called only for texts that are not in the cache, and its results are stored.
        """
        self._connection.execute(
            "CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, vector BLOB NOT NULL)"
        )
        batches = iter_batches(texts, _BATCH_SIZE)
        return np.concatenate([self._load_or_compute_batch(batch, embed) for batch in batches])

    def close(self) -> None:
        """Close the connection to the file."""
        self._connection.close()

    def _load_or_compute_batch(self, texts: list[str], embed: _EmbeddingFunction) -> FloatArray:
        keys = [self._compute_key(text) for text in texts]
        vectors = self._load_vectors(keys)
        if len(vectors) < len(keys):
            with _embedding_lock, self._connection:
                # The workers of a parameter search wait here for the write lock. Load again,
                # because the worker that held the lock may have stored the same texts.
                self._connection.execute("BEGIN IMMEDIATE")
                vectors = self._load_vectors(keys)
                missing_texts = {
                    key: text for key, text in zip(keys, texts, strict=True) if key not in vectors
                }
                if missing_texts:
                    vectors |= self._compute_and_store(missing_texts, embed)

        buffer = b"".join(vectors[key] for key in keys)
        return np.frombuffer(buffer, _VECTOR_DTYPE).reshape(len(keys), -1)

    def _compute_key(self, text: str) -> bytes:
        # Cache format: another key would make all stored embeddings unreachable.
        return hashlib.blake2b(f"{self._model_version}\0{text}".encode(), digest_size=16).digest()

    def _load_vectors(self, keys: list[bytes]) -> dict[bytes, bytes]:
        placeholders = ",".join("?" * len(keys))
        query = f"SELECT key, vector FROM embeddings WHERE key IN ({placeholders})"
        return dict(self._connection.execute(query, keys))

    def _compute_and_store(
        self, texts_by_key: dict[bytes, str], embed: _EmbeddingFunction
    ) -> dict[bytes, bytes]:
        embeddings = embed(list(texts_by_key.values()))
        vectors = {
            key: embedding.astype(_VECTOR_DTYPE).tobytes()
            for key, embedding in zip(texts_by_key, embeddings, strict=True)
        }
        self._connection.executemany("INSERT INTO embeddings VALUES (?, ?)", vectors.items())
        return vectors


def _get_default_path() -> Path:
    # platformdirs is an optional dependency.
    from platformdirs import user_cache_path

    return user_cache_path("skactive") / "embeddings.db"
