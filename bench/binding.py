"""Gives each of torch's threads a core of its own.

Otherwise Linux in a virtual machine may wake them all on one core, where they take turns to spin.
torch then seems a hundred times slower than it is.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from unittest import mock


@contextmanager
def _cores_restored() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


@cache
def load_torch() -> Any:
    """Must come before anything else imports torch, or its threads are not bound."""
    if sys.platform != "linux":
        return __import__("torch")
    # As it loads, OpenMP binds this thread too, which every contender shares.
    with _cores_restored(), mock.patch.dict(os.environ, OMP_PROC_BIND="close"):
        return __import__("torch")


def on_first_core(sample: Callable[[], float]) -> Callable[[], float]:
    """That is the core that OpenMP leaves to the calling thread."""

    def bound() -> float:
        with _cores_restored():
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
            return sample()

    return bound if sys.platform == "linux" else sample
