"""Labelers to pass to an `Oracle`."""

from skactive.labelers._console import ConsoleLabeler

__all__ = ["ConsoleLabeler"]
