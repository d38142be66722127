"""Properties of a labeler that are determined without calling it."""

import inspect
import secrets
import weakref
from functools import partial

from skactive.labelers._base import Labeler

# Random tokens of the labelers that are alive, by id().
_tokens: dict[int, str] = {}


def accepts_ids(labeler: Labeler) -> bool:
    """Return whether ``labeler`` has an unbound parameter named ``ids``.

    The code object is read directly, because ``inspect.signature`` may evaluate annotations, which
    can fail.
    """
    function = inspect.unwrap(labeler)
    code = getattr(function, "__code__", None)
    if code is not None:
        parameter_count = code.co_argcount + code.co_kwonlyargcount
        return "ids" in code.co_varnames[:parameter_count]
    if isinstance(function, partial):
        return "ids" not in function.keywords and accepts_ids(function.func)

    # Calling a class runs its __init__, and calling an instance runs __call__.
    is_class = isinstance(function, type)
    method = function.__init__ if is_class else type(function).__call__
    return inspect.isfunction(method) and accepts_ids(method)


def get_labeler_signature(labeler: Labeler | None) -> str:
    """Return a string that is equal for functions of one definition, or instances of one class."""
    code = getattr(labeler, "__code__", None)
    if code is None:
        return type(labeler).__qualname__
    return f"{code.co_qualname}:{code.co_firstlineno}"


def assign_labeler_token(labeler: Labeler) -> str:
    """Return a string that identifies this labeler object, without keeping the object alive.

    A labeler that does not support weak references gets a new token on each call.
    """
    # Each attribute access creates a new bound method, so identify a method by its instance.
    owner = getattr(labeler, "__self__", labeler)
    token = _tokens.get(id(owner))
    if token is None:
        token = secrets.token_hex(8)
        supports_weak_references = type(owner).__weakrefoffset__ != 0
        if supports_weak_references:
            _tokens[id(owner)] = token
            weakref.finalize(owner, _tokens.pop, id(owner))

    name = getattr(labeler, "__name__", "")
    return f"{token}:{name}"
