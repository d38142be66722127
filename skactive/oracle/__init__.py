"""The `Oracle`, which connects a labeler to a label store."""

from skactive.oracle._oracle import Oracle

__all__ = ["Oracle"]
