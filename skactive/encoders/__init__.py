"""Pretrained transformers for the ``encoder`` parameter."""

from skactive.encoders._text import SentenceEncoder

__all__ = ["SentenceEncoder"]
