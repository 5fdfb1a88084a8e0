"""What `Program.profile` reports."""

from typing import NamedTuple

from mpsx._base.public import public


@public
class ProfileEntry(NamedTuple):
    """One command of a Program: its op, the kernels that ran, seconds, and its kernel's label."""

    op: str
    implementation: str
    time: float
    label: str | None
