"""What a trace takes from other libraries' arrays: copies, which may go stale, and memory."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

from mpsx._interop import host

_state = threading.local()


class Copy:
    """The bytes that an array had. It does not keep the array alive."""

    def __init__(self, source: Any) -> None:
        # A view is often made for the occasion, so it is its base that lasts.
        is_view = isinstance(source, np.ndarray) and isinstance(source.base, np.ndarray)
        self._owner = weakref.ref(source.base if is_view else source)
        self._window = None
        if is_view:
            described = source.view(f"V{source.itemsize}").__array_interface__
            self._window = SimpleNamespace(__array_interface__=described)
        self._bytes = self._read() if self.may_change() else None

    def may_change(self) -> bool:
        owner = self._owner()
        is_frozen = isinstance(owner, np.ndarray) and not owner.flags.writeable
        return owner is not None and not is_frozen

    def has_changed(self) -> bool:
        return self._read() not in (None, self._bytes)

    def _read(self) -> bytes | None:
        owner = self._owner()
        if owner is None:
            return None
        values = host.view_memory(owner) if self._window is None else np.asarray(self._window)
        return None if values is None else values.tobytes()


@dataclass
class Taken:
    copies: list[Copy] = field(default_factory=list)  # of sources that may yet change
    shared_bytes: dict[int, int] = field(default_factory=dict)  # by address


def note(source: object) -> None:
    """Lists and numbers, which have no weak references, are Python values like any other."""
    if (taken := getattr(_state, "taken", None)) is not None:
        with suppress(TypeError):
            taken.copies.append(Copy(source))


def note_shared(values: host.HostArray) -> None:
    if (taken := getattr(_state, "taken", None)) is not None:
        taken.shared_bytes[values.ctypes.data] = values.nbytes


@contextmanager
def collecting() -> Iterator[Taken]:
    """Outside this, the thread's notes are ignored."""
    _state.taken = taken = Taken()
    try:
        yield taken
    finally:
        _state.taken = None
    taken.copies = [copy for copy in taken.copies if copy.may_change()]
