"""A named family of problems for one kernel."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import mpsx

from .operand import Random
from .problem import Problem, verify

Arguments = Mapping[str, Any]


@dataclass(frozen=True)
class Case:
    name: str
    kernel: str  # the name of its class
    build: Callable[..., Problem]
    variants: tuple[Arguments, ...]
    slow: bool = False

    def run(self, device: mpsx.Device) -> set[str]:
        """Returns the implementations that ran, or raises AssertionError on a wrong result."""
        rng = self.new_rng()
        return set().union(*(self.run_variant(each, rng, device) for each in self.variants))

    def new_rng(self) -> Random:
        return np.random.default_rng(zlib.crc32(self.name.encode()))

    def run_variant(self, arguments: Arguments, rng: Random, device: mpsx.Device) -> set[str]:
        call = describe_call(self.build, arguments)
        try:
            return verify(self.build(rng, **arguments), device)
        except AssertionError as error:
            raise AssertionError(f"{call}: {error}") from error
        except mpsx.Error as error:
            error.add_note(f"in {call}")
            raise


def describe_call(build: Callable[..., Problem], arguments: Arguments) -> str:
    listed = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
    return f"{build.__name__}({listed})"


def family(kernel: str, build: Callable[..., Problem], /, **defaults: Any) -> Callable[..., Case]:
    """Gives a maker of cases. Each variant's arguments go over those that its case shares."""

    def make(
        name: str, variants: Iterable[Arguments] = ({},), *, slow: bool = False, **shared: Any
    ) -> Case:
        merged = tuple({**defaults, **shared, **variant} for variant in variants)
        return Case(f"{kernel}/{name}", kernel, build, merged, slow)

    return make


def each(**choices: Iterable[Any]) -> list[Arguments]:
    """Every combination of the choices."""
    return rows(" ".join(choices), *itertools.product(*choices.values()))


def rows(names: str, *values: Iterable[Any]) -> list[Arguments]:
    """A table of arguments, under a heading of their names."""
    return [dict(zip(names.split(), row, strict=True)) for row in values]
