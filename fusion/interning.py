"""Objects that exist once per value, so that comparing and hashing a deep structure costs nothing."""

import threading
import weakref
from collections.abc import Hashable
from typing import Any, TypeVar

_T = TypeVar("_T")
_instances: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
_lock = threading.RLock()


class _Interning(type):
    def __call__(cls: type[_T], *arguments: Hashable) -> _T:
        key = (cls, *arguments)
        instance: _T | None = _instances.get(key)
        if instance is None:
            fresh = type.__call__(cls, *arguments)
            with _lock:
                instance = _instances.setdefault(key, fresh)
        return instance


class Interned(metaclass=_Interning):
    """Constructing a subclass twice with equal positional arguments gives the same object."""
