"""One piece of work on some arrays, written once for each library."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

import mpsx
from bench import runners
from bench.harness import OURS, Contender, Row, Setup


@lru_cache(maxsize=4)
def noise(shape: tuple[int, ...], dtype: str = "float32", seed: int = 0) -> Any:
    """Gaussian floats, or integers from the dtype's whole range."""
    rng, host = np.random.default_rng(seed), getattr(mpsx, dtype).dtype
    if host.kind in "iu":
        return rng.integers(np.iinfo(host).min, np.iinfo(host).max, shape, host)
    return rng.standard_normal(shape, np.float32).astype(host)


@dataclass(frozen=True)
class Comparison:
    """Each function takes the arrays, which are contiguous, in its own library's type."""

    setup: Setup
    make_arrays: Callable[[], list[Any]]
    encode: Callable[..., mpsx.NDArray]  # after a command buffer
    torch: Callable[..., Any] | None  # after the module
    numpy: Callable[..., Any] | None = None  # only on the CPU
    reference: Callable[..., Any] | None = None  # of the checked part; by default NumPy's
    checked: Any = ...
    tolerance: float = 1e-5

    @cached_property
    def arrays(self) -> list[Any]:
        return self.make_arrays()

    @cached_property
    def expected(self) -> Any:
        if self.reference is None and self.numpy is not None:
            return self.numpy(*self.arrays)[self.checked].copy()
        assert self.reference is not None
        return self.reference(*self.arrays)

    def by_mpsx(self) -> Contender:
        arrays = [mpsx.asarray(x, device=self.setup.device) for x in self.arrays]
        with self.setup.device.command_buffer() as first:
            out = self.encode(first, *arrays, out=None)
        return runners.with_mpsx(
            self.setup,
            lambda buffer, _: self.encode(buffer, *arrays, out=out)[self.checked],
            [None],
            self.expected,
            self.tolerance,
        )

    def by_torch(self) -> Contender:
        torch, _ = runners.import_torch(self.setup)
        tensors, function = [runners.to_torch(self.setup, x) for x in self.arrays], self.torch
        assert function is not None
        return runners.with_torch(
            self.setup,
            lambda _: function(torch, *tensors)[self.checked],
            [None],
            self.expected,
            max(self.tolerance, 1e-4),
        )

    def by_numpy(self) -> Contender:
        function = self.numpy
        assert function is not None
        return runners.with_numpy(
            lambda _: function(*self.arrays)[self.checked],
            [None],
            self.expected,
            max(self.tolerance, 1e-3),
        )

    def row(self, name: str, flops: int = 0) -> Row:
        contenders = {OURS: self.by_mpsx}
        if self.torch is not None:
            contenders["torch"] = self.by_torch
        if self.numpy is not None and self.setup.on_cpu:
            contenders["numpy"] = self.by_numpy
        return Row(name, contenders, flops=flops)
