"""The traces that a compiled function keeps, and when each one goes."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

from mpsx._interop.copied import Taken
from mpsx._tracing.calling import Trace

MOST_TRACES = 256
# What the other traces' constants may take, beyond those of the newest.
MOST_OLDER_BYTES = 32 << 20


class Entry(NamedTuple):
    trace: Trace
    taken: Taken
    allocated_bytes: int  # for its constants
    watchers: list[object]  # weak references, which drop the entry when an argument dies

    def is_current(self) -> bool:
        return not self.trace.is_stale and not any(copy.has_changed() for copy in self.taken.copies)


class Cache:
    """The least recently used entry goes first."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, Entry] = OrderedDict()
        self._lock = threading.RLock()

    def find(self, key: Hashable) -> Entry | None:
        with self._lock:
            entry = self._entries.get(key)
            if entry is not None:
                self._entries.move_to_end(key)
        return entry if entry is not None and entry.is_current() else None

    def add(self, key: Hashable, newest: Entry) -> None:
        with self._lock:
            self._entries.pop(key, None)
            counted, size = set(newest.taken.shared_bytes), 0
            for age, (old_key, entry) in enumerate(reversed(list(self._entries.items())), 1):
                shared = entry.taken.shared_bytes
                size += entry.allocated_bytes + sum(shared[at] for at in shared.keys() - counted)
                counted.update(shared)
                if age >= MOST_TRACES or size > MOST_OLDER_BYTES:
                    self._entries.pop(old_key, None)
            self._entries[key] = newest

    def drop(self, key: Hashable) -> Entry | None:
        """The collector may call this at any time, so it waits for no lock."""
        return self._entries.pop(key, None)
