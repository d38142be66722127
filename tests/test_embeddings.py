"""Tests of `SentenceEncoder` with a real model."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import RecordingLabeler, compute_error_rate, make_texts
from sklearn.model_selection import GridSearchCV

from skactive import IWALSigmaClassifier, Oracle, SentenceEncoder
from skactive._cli.main import main

pytestmark = pytest.mark.embeddings

TEXTS, LABELS = make_texts(200)


@pytest.fixture(scope="module")
def default_model():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(SentenceEncoder().model)


@pytest.fixture(autouse=True)
def temporary_cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / name)


@pytest.fixture
def embedded_texts(monkeypatch):
    """Record every text that is passed to a model."""
    from sentence_transformers import SentenceTransformer

    recorded_texts = []
    original_encode = SentenceTransformer.encode

    def record_and_encode(model, texts, **options):
        recorded_texts.extend(texts)
        return original_encode(model, texts, **options)

    monkeypatch.setattr(SentenceTransformer, "encode", record_and_encode)
    return recorded_texts


def test_transform_matches_model_embeddings(default_model):
    expected = default_model.encode(["a cat", "", "a cat\n5"], normalize_embeddings=True)
    encoder = SentenceEncoder()

    list_embeddings = encoder.transform(["a cat", None, " a cat "])
    frame_embeddings = encoder.transform(pd.DataFrame({"a": ["a cat"], "b": [5]}))

    np.testing.assert_allclose(list_embeddings, expected[[0, 1, 0]], atol=1e-5)
    np.testing.assert_allclose(frame_embeddings, expected[2:], atol=1e-5)


def test_cache_embeds_each_text_once_across_search_and_fit(embedded_texts, tmp_path):
    classifier = IWALSigmaClassifier(30, encoder=SentenceEncoder(), batch_size=10, random_state=0)
    oracle = Oracle(RecordingLabeler(LABELS), TEXTS)

    GridSearchCV(classifier, {"C0": [1, 8]}, cv=2).fit(TEXTS, oracle)
    classifier.fit(TEXTS, LABELS)
    pickled = pickle.dumps(classifier)

    assert compute_error_rate(pickle.loads(pickled), TEXTS, LABELS) < 0.05
    assert sorted(embedded_texts) == sorted(TEXTS)
    predictions = classifier.predict(["claim your reward money", "dinner with my mother"])
    assert predictions.tolist() == ["spam", "ham"]
    assert b"prize" not in pickled
    assert b"prize" not in (tmp_path / "skactive" / "embeddings.db").read_bytes()


def test_cache_is_invalidated_when_model_directory_changes(default_model, embedded_texts, tmp_path):
    model_directory = tmp_path / "model"

    for _ in range(2):
        default_model.save(str(model_directory))
        SentenceEncoder(model_directory, tmp_path / "cache.db").transform(["a cat"] * 2)

    assert embedded_texts.count("a cat") == 2


def test_predict_command_uses_embeddings(tmp_path, monkeypatch, embedded_texts):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"text": TEXTS, "label": LABELS[:20] + [""] * 180})
    table.to_csv("mail.csv", index=False)

    main(["predict", "mail.csv", "--classes", "spam", "ham", "--embeddings", "-o", "out.csv"])

    assert np.mean(pd.read_csv("out.csv").label == LABELS) > 0.9
    assert sorted(embedded_texts) == sorted(TEXTS)
