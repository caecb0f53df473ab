"""Objects that exist once per value, so that comparing and hashing a deep structure costs nothing."""

import functools
import threading
import weakref
from collections.abc import Hashable
from typing import Any

_instances: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
_lock = threading.RLock()

remembered = functools.lru_cache(maxsize=16384)
"""For pure functions of interned objects: the layers of a network ask the same questions again and again."""


def intern[T](cls: type[T], *arguments: Hashable) -> T:
    """The one instance of `cls` made from these arguments; it lives only while something else holds it."""
    key = (cls, *arguments)
    instance: T | None = _instances.get(key)
    if instance is None:
        fresh = type.__call__(cls, *arguments)
        with _lock:
            instance = _instances.setdefault(key, fresh)
    return instance


class _Interning(type):
    __call__ = remembered(intern)


class Interned(metaclass=_Interning):
    """Constructing a subclass twice with equal positional arguments gives the same object.

    Recent instances are kept alive, so they must hold nothing large.
    """
