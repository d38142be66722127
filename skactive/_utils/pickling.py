"""Exclusion of cached properties from pickles."""

from functools import cached_property


def get_state_without_caches(instance: object) -> dict[str, object]:
    """Return the attributes of ``instance``, except the values of its cached properties.

    Use it in ``__getstate__``, so that a pickle does not depend on which properties were read.
    """
    return {
        name: value
        for name, value in vars(instance).items()
        if not isinstance(getattr(type(instance), name, None), cached_property)
    }
