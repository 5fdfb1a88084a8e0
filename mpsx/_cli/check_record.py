"""Decides how far the `auto` route may trust Apple's kernels, and writes that down for it."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import mpsx
from mpsx._native.library import cache_directory

LENGTH_ABOVE_ONE = re.compile(r"[2-9]\d*|1\d+")


@dataclass(frozen=True, order=True)
class Call:
    """One line of MPSX_METAL_LOG."""

    key: str
    shapes: str

    def __str__(self) -> str:
        return f"{self.key} {self.shapes}"

    @cached_property
    def kind(self) -> tuple[str, str]:
        """What like calls share: everything but their lengths above 1."""
        return self.key, LENGTH_ABOVE_ONE.sub("n", self.shapes)

    @cached_property
    def lengths(self) -> list[int]:
        return [int(length) for length in LENGTH_ABOVE_ONE.findall(self.shapes)]

    def covers(self, other: Call) -> bool:
        return self.kind == other.kind and all(map(int.__ge__, self.lengths, other.lengths))


@dataclass
class Evidence:
    passed: set[Call] = field(default_factory=set)
    failed: set[Call] = field(default_factory=set)  # in a probe, where the size is to blame
    failed_keys: set[str] = field(default_factory=set)  # in a case, where anything may be
    seconds: dict[Call, tuple[float, float]] = field(default_factory=dict)  # Apple's, portable

    def trusted(self) -> list[Call]:
        """The largest calls that passed with no failure at or below their size."""
        passed, failed = _by_kind(self.passed), _by_kind(self.failed)
        largest = []
        for kind, calls in passed.items():
            sound = [
                call
                for call in calls
                if call.key not in self.failed_keys and not any(map(call.covers, failed[kind]))
            ]
            largest += [
                call for call in sound if not any(o.covers(call) for o in sound if o != call)
            ]
        return sorted(largest)


def _by_kind(calls: Iterable[Call]) -> defaultdict[tuple[str, str], list[Call]]:
    groups = defaultdict(list)
    for call in calls:
        groups[call.kind].append(call)
    return groups


def write_record(device: mpsx.Device, evidence: Evidence) -> str:
    """Writes the file that the back end reads as it opens, and says what came of that."""
    directory = cache_directory()
    if directory is None:
        return "Nothing was recorded: there is no cache directory. Set MPSX_CACHE_DIR."
    trusted = evidence.trusted()
    lines = [f"passed {call}\n" for call in trusted]
    for call, (apple, portable) in sorted(evidence.seconds.items()):
        lines.append(f"{'slower' if portable < apple else 'faster'} {call}\n")
    path = Path(directory, device.details["check record"])
    draft = path.with_suffix(f".{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text("".join(lines))
        draft.replace(path)
    except OSError as error:
        return f"Nothing was recorded: {error}. Set MPSX_CACHE_DIR to a folder you can write."
    return (
        f"Recorded in {path}: the auto route takes {len({call.key for call in trusted})} uses of "
        "Apple's kernels, up to the sizes that passed"
        + (", except where the portable kernel was faster." if evidence.seconds else ".")
    )
