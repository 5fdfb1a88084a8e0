"""What `Program.profile` reports."""

from typing import NamedTuple


class ProfileEntry(NamedTuple):
    """One command of a Program: its op, the kernels that ran, seconds, and its kernel's label."""

    op: str
    implementation: str
    time: float
    label: str | None
