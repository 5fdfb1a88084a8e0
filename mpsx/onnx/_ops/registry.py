"""How a Python function becomes an op.

Its inputs are passed by position, and its attributes by name. So where an opset turned an attribute
into an input, one parameter takes both. An attribute that is a graph arrives as a function. A
function may also ask by name for `outputs`, which is their count, for the node's `label`, and for
`half`, the dtype that stands in for float32.

It returns one value or a tuple of them, or NotImplemented to let the node's fallback run.
"""

import inspect
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_ANY_COUNT = 2**31


@dataclass(frozen=True)
class Op:
    function: Callable[..., Any]
    since: int
    parameters: frozenset[str]
    known: Container[int]
    as_is: Container[int]
    described: Container[int]
    on_host: bool
    keeps_float32: bool

    def is_operand(self, place: int) -> bool:
        """Whether the input there is an ordinary one."""
        return not (place in self.known or place in self.as_is or place in self.described)


_OPS: dict[str, list[Op]] = {}


def _places(function: Callable[..., Any], names: str) -> Container[int]:
    """The positions of some parameters. `*rest` stands for every position from the first name's."""
    places = [function.__code__.co_varnames.index(name) for name in names.split() if name[0] != "*"]
    if "*" in names:
        return range(min(places, default=function.__code__.co_argcount), _ANY_COUNT)
    return places


def op(
    kind: str,
    *,
    since: int = 0,
    known: str = "",
    as_is: str = "",
    described: str = "",
    on_host: bool = False,
    keeps_float32: bool = False,
) -> Callable[[Function], Function]:
    """Registers a function for the opsets from `since` on. Its inputs are NDArrays, except:

    - those named in `known` must be known while tracing, and arrive as Python lists or numbers;
    - those in `as_is` may be either kind of array, or are NumPy arrays if they are `known` too;
    - those in `described` may be too, and only their shape and dtype are used;
    - if `on_host`, the rest may all be NumPy arrays.

    With `keeps_float32`, its float32 inputs are not narrowed to match those of a half type.
    """

    def register(function: Function) -> Function:
        entry = Op(
            function,
            since,
            frozenset(inspect.signature(function).parameters),
            _places(function, known),
            _places(function, as_is),
            _places(function, described),
            on_host,
            keeps_float32,
        )
        _OPS[kind] = sorted([*_OPS.get(kind, ()), entry], key=lambda each: -each.since)
        return function

    return register


def find(kind: str, opset: int) -> Op | None:
    for each in _OPS.get(kind, ()):
        if each.since <= opset:
            return each
    return None
