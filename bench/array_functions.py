"""A row for a function of arrays that is written once, over any library's namespace."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import mpsx
from bench import runners
from bench.comparison import Comparison, noise
from bench.harness import Contender, Row, Setup

Shape = tuple[int, ...]


class _Torch:
    """torch, under the Array API's names."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self.permute_dims, self.max, self.min = torch.permute, torch.amax, torch.amin
        self.vecdot = lambda a, b, axis: torch.linalg.vecdot(a, b, dim=axis)
        self.astype = lambda x, dtype: x.to(dtype)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._torch, name)


class _Call(Comparison):
    """On the CPU every library allocates its result. On a GPU each replays a graph."""

    def by_mpsx(self) -> Contender:
        if not self.setup.on_cpu:
            return super().by_mpsx()
        arrays = [mpsx.asarray(x, device=self.setup.device, copy=True) for x in self.arrays]
        function = self.numpy
        assert function is not None
        return runners.with_numpy(
            lambda _: function(*arrays, xp=mpsx), [None], self.expected, self.tolerance
        )


def compare(
    setup: Setup, name: str, function: Callable[..., Any], *shapes: Shape, dtype: str = "float32"
) -> Row:
    """`function` takes a namespace and an array of each shape."""

    def make_arrays() -> list[Any]:
        if dtype == "bool":
            return [noise(shape, "int8", seed) > 0 for seed, shape in enumerate(shapes)]
        return [noise(shape, dtype, seed) for seed, shape in enumerate(shapes)]

    def reference(*arrays: Any) -> Any:
        return function(np, *(x if x.dtype.kind in "iub" else x.astype(float) for x in arrays))

    comparison = _Call(
        setup,
        make_arrays,
        mpsx.compile(partial(function, mpsx)).encode,
        lambda torch, *tensors: function(_Torch(torch), *tensors),
        lambda *arrays, xp=np: function(xp, *arrays),
        reference,
        tolerance=1e-2 if "16" in dtype + name else 1e-4,
    )
    sizes = " and ".join(dict.fromkeys("x".join(map(str, shape)) for shape in shapes))
    return comparison.row(f"{name}, {sizes}, {dtype}")
