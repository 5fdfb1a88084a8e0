"""Compiled functions: which trace serves a call, and the making of new ones."""

import functools
import sys
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from mpsx._arrays.allocation import empty
from mpsx._arrays.creation import DeviceLike, asarray
from mpsx._arrays.ndarray import NDArray, wait_for_values
from mpsx._base import arguments
from mpsx._base.errors import MisuseError, SharingError
from mpsx._base.profile import ProfileEntry
from mpsx._base.public import public
from mpsx._interop import copied
from mpsx._kernels.encoding import start_noting_kernels, stop_noting_kernels
from mpsx._native.commands import CommandBuffer, Program
from mpsx._native.device import Device, device as as_device
from mpsx._native.library import is_tracing
from mpsx._tracing.cache import Cache, Entry
from mpsx._tracing.calling import Caller, Trace, begin_trace, discard_trace, end_trace, signature_of
from mpsx._tracing.trees import Structure, flatten, pattern_of, rebuild, weak_parts

Positional = tuple[Any, ...]
Named = dict[str, Any]


@public
class CompiledFunction(Caller):
    """A function that runs as one kernel, from `mpsx.compile`."""

    def __init__(self, function: Callable[..., Any], *, device: DeviceLike = None) -> None:
        if not callable(function):
            raise arguments.wrong_type(function, "what is compiled", "a function")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._name = ascii(getattr(function, "__name__", type(function).__name__))[1:-1]
        self._device = None if device is None else as_device(device)
        self._traces = Cache()

    def explain(self, *args: Any, **kwargs: Any) -> str:
        """Text: the commands that such a call runs, and the bytes of their temporaries."""
        return self._program(args, kwargs).explain()

    def profile(self, *args: Any, **kwargs: Any) -> list[ProfileEntry]:
        """Runs once, and lists a `ProfileEntry` for each command that `explain` shows."""
        return self._program(args, kwargs).profile()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> Any:
        """By name if it took its function's, and otherwise with the function. Traces are left."""
        name = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is self:
            return name
        return functools.partial(compile, device=self._device), (self._function,)

    def __repr__(self) -> str:
        return f"<mpsx.CompiledFunction {vars(self).get('_name')}>"

    def _program(self, args: Positional, kwargs: Named) -> Program:
        trace, arrays = self._find_trace(args, kwargs, None)
        wait_for_values(arrays)
        trace.device.synchronize()
        args, kwargs = rebuild(flatten((args, kwargs), []), iter(arrays))
        cb = trace.device.command_buffer()
        self.encode(cb, *args, **kwargs)
        return cb.compile()

    def _adopt(self, values: list[Any]) -> tuple[NDArray, ...]:
        """Other libraries' arrays go to the function's device, or else to the first NDArray's."""
        own = (value.device for value in values if isinstance(value, NDArray))
        device = self._device or next(own, None)
        return tuple([x if isinstance(x, NDArray) else asarray(x, device=device) for x in values])

    def _inline(self, args: Positional, kwargs: Named) -> Any:
        """A call from another function that is being traced."""
        values: list[Any] = []
        structure = flatten((args, kwargs), values)
        results, result_structure = self._call_with(structure, list(self._adopt(values)))
        return rebuild(result_structure, (result.copy() for result in results))

    def _find_trace(
        self, args: Positional, kwargs: Named, cb: object
    ) -> tuple[Trace, tuple[NDArray, ...]]:
        """The trace for these arguments, and their arrays. `cb` is None but in an encode."""
        if "_function" not in vars(self):
            raise MisuseError("this CompiledFunction was never initialized")
        if is_tracing():
            raise MisuseError(
                "a compiled function can only call another, and not encode or profile it"
            )
        values: list[Any] = []
        structure = flatten((args, kwargs), values)
        arrays = self._adopt(values) if cb is None else tuple(values)
        key = (structure, signature_of(arrays))
        entry = self._traces.find(key)
        if entry is None:
            device = cb.device if isinstance(cb, CommandBuffer) else self._device
            entry = self._make_entry(key, arrays, arrays[0].device if arrays else device)
            self._traces.add(key, entry)
        trace = entry.trace
        is_plain = not kwargs and not any(isinstance(x, tuple | list | dict) for x in args)
        is_shared = trace.device.shares_host_memory and any(type(x) is np.ndarray for x in values)
        self._use(trace, is_plain and not entry.taken.copies, is_shared)
        return trace, self._share_written(trace, values, arrays)

    def _make_entry(
        self, key: tuple[Structure, bytes], arrays: tuple[NDArray, ...], device: Device | None
    ) -> Entry:
        structure = key[0]
        expected = as_device(device)
        before = expected.allocated_bytes
        start_noting_kernels()
        try:
            with copied.collecting() as taken:
                trace = self._trace(structure, arrays, device)
        finally:
            kernels = stop_noting_kernels()
        for kernel in kernels:
            kernel._serve(trace)
        positional = structure[2][0][2]
        if len(arrays) < len(positional):
            trace.pattern = pattern_of(positional)
        forget = functools.partial(_forget, weakref.ref(self), key)
        watchers: list[object] = [weakref.ref(part(), forget) for part in weak_parts(structure)]
        allocated = max(expected.allocated_bytes - before, 0) if trace.device is expected else 0
        return Entry(trace, taken, allocated, watchers)

    def _share_written(
        self, trace: Trace, values: list[Any], arrays: tuple[NDArray, ...]
    ) -> tuple[NDArray, ...]:
        """A write to a copy of another library's array would be lost."""
        shared = list(arrays)
        for number, value in enumerate(values):
            if value is not arrays[number] and trace.writes(number):
                try:
                    shared[number] = asarray(value, device=trace.device, copy=False)
                except SharingError as error:
                    raise SharingError(
                        f"{self._name} writes to its array {number}, but {error}"
                    ) from None
        return tuple(shared)

    def _call_with(
        self, structure: Structure, arrays: list[NDArray]
    ) -> tuple[list[NDArray], Structure]:
        args, kwargs = rebuild(structure, iter(arrays))
        returned = self._function(*args, **kwargs)
        afterwards: list[Any] = []
        is_same = flatten((args, kwargs), afterwards) == structure
        if not is_same or any(a is not b for a, b in zip(afterwards, arrays, strict=True)):
            raise MisuseError(
                f"{self._name} changed a list or dict that it was given, which a compiled function "
                "cannot do; write to the arrays in it with array[...] = value, or return a new one"
            )
        results: list[NDArray] = []
        return results, flatten(returned, results, is_result=True)

    def _trace(
        self, structure: Structure, arrays: tuple[NDArray, ...], device: Device | None
    ) -> Trace:
        placeholders = begin_trace(arrays)
        try:
            results, result_structure = self._call_with(structure, placeholders)
            if not results:  # a kernel needs one
                results = [empty(0, device=device)]
            return end_trace(arrays, tuple(results), result_structure, self._name, self._latest)
        finally:
            discard_trace()


def _forget(owner: weakref.ref[CompiledFunction], key: Hashable, dead: object) -> None:
    function = owner()
    entry = function and function._traces.drop(key)
    if function and entry and entry.trace is function._latest:
        function._use(None, False, False)


class _Method:
    """A compiled function with its first argument."""

    def __init__(self, function: CompiledFunction, instance: object) -> None:
        self._function, self._instance = function, instance

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(self._instance, *args, **kwargs)

    def encode(self, cb: CommandBuffer, /, *args: Any, **kwargs: Any) -> Any:
        return self._function.encode(cb, self._instance, *args, **kwargs)

    def explain(self, *args: Any, **kwargs: Any) -> str:
        return self._function.explain(self._instance, *args, **kwargs)

    def profile(self, *args: Any, **kwargs: Any) -> list[ProfileEntry]:
        return self._function.profile(self._instance, *args, **kwargs)


@public
def compile(fn: Callable[..., Any], *, device: DeviceLike = None) -> CompiledFunction:
    """Makes one kernel of a function of arrays, with its elementwise steps fused.

    `fn` is traced once for each set of dtypes, shapes, strides and other arguments. Arguments and
    results are arrays, or tuples, lists and dicts of them. Other libraries' arrays go to `device`,
    or else to the first NDArray's.
    """
    return CompiledFunction(fn, device=device)
