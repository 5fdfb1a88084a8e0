"""Checks each contender's result, then times the contenders in turns."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import mpsx

OURS = "mpsx"

LONGEST_PAUSE_SECONDS = 0.5


@dataclass(frozen=True)
class Setup:
    device: mpsx.Device
    quick: bool
    model: str
    text: Path

    @property
    def on_cpu(self) -> bool:
        return self.device.kind == "cpu"

    def copies(self, nbytes: int) -> int:
        """How many copies of a weight to rotate over, so that none is in cache at its turn."""
        beyond_cache = (128 if self.on_cpu else 256) << 20
        return max(2, -(-beyond_cache // nbytes))


@dataclass(frozen=True)
class Contender:
    sample: Callable[[], float]  # runs a batch, and gives the seconds for one operation
    error: Callable[[], float]  # of the result that the last batch left
    tolerance: float
    facts: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Row:
    """One piece of work, and who does it."""

    name: str
    contenders: dict[str, Callable[[], Contender]]
    unit: str | None = None  # shows a rate, as of tokens, beside the time
    nbytes: int = 0
    flops: int = 0
    curve: tuple[str, float] | None = None  # the plot that this row is a point of, and where


@dataclass
class Outcome:
    status: str = "measured"  # or missing, wrong, failed
    reason: str = ""
    error: float | None = None
    samples: list[float] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)


def relative_error(got: Any, expected: Any) -> float:
    got, expected = np.asarray(got), np.asarray(expected)
    if got.shape != expected.shape:
        return float("inf")
    if np.array_equal(got, expected):
        return 0.0
    expected = expected.astype(np.float64)
    return float(np.linalg.norm(got.astype(np.float64) - expected) / np.linalg.norm(expected))


def stopwatch(batch: Callable[[], object], operations: int) -> Callable[[], float]:
    def sample() -> float:
        start = time.perf_counter()
        batch()
        return (time.perf_counter() - start) / operations

    return sample


def admit(build: Callable[[], Contender], outcome: Outcome) -> Contender | None:
    """Builds a contender and runs it once. Only one whose result is right goes on to be timed."""
    try:
        contender = build()
        contender.sample()
        outcome.error, outcome.facts = contender.error(), contender.facts
    except ImportError as error:
        outcome.status, outcome.reason = "missing", str(error)
        return None
    except Exception as error:  # one contender's failure must not cost the others their rows
        outcome.status, outcome.reason = "failed", f"{type(error).__name__}: {error}"
        return None
    if not outcome.error <= contender.tolerance:
        outcome.status = "wrong"
        outcome.reason = f"error {outcome.error:.2g} is over {contender.tolerance:.2g}"
        return None
    return contender


def wait_until_idle() -> None:
    """The last contender's threads may spin on, and would take cores from the next."""
    deadline = time.perf_counter() + LONGEST_PAUSE_SECONDS
    while time.perf_counter() < deadline:
        used = time.process_time()
        time.sleep(0.02)
        if time.process_time() - used < 0.001:
            return


def take_turn(contender: Contender, seconds: float) -> float:
    deadline = time.perf_counter() + seconds
    samples = [contender.sample()]
    while time.perf_counter() < deadline:
        samples.append(contender.sample())
    return statistics.median(samples)


def measure(row: Row, setup: Setup) -> dict[str, Outcome]:
    outcomes = {name: Outcome() for name in row.contenders}
    admitted = [
        (contender, outcomes[name])
        for name, build in row.contenders.items()
        if (contender := admit(build, outcomes[name]))
    ]
    rounds = 3 if setup.quick else 9
    turn_seconds = 0.04 if setup.on_cpu else 0.01
    for _ in range(rounds):
        for contender, outcome in admitted:
            if setup.on_cpu:
                wait_until_idle()
            outcome.samples.append(take_turn(contender, turn_seconds))
        admitted.reverse()  # so that nobody always follows the same neighbour
    return outcomes
