from typing import Any, Never, Self

from typing_extensions import disjoint_base

from mpsx._arrays.ndarray import NDArray
from mpsx._base.dtypes import DType
from mpsx._native.commands import CommandBuffer
from mpsx._native.device import Device

@disjoint_base
class Handle:
    @property
    def parameters(self) -> dict[str, Any]: ...
    @property
    def device(self) -> Device | None: ...
    @property
    def variants(self) -> dict[Device, Handle]: ...
    def bind(self, parameters: dict[str, Any], device: Device | None) -> Self: ...

@disjoint_base
class GradientState:
    def __init__(self, *args: Never, **kwargs: Never) -> None: ...
    @property
    def temporary(self) -> bool: ...

class GatherGradientState(GradientState): ...

@disjoint_base
class Kernel:
    @property
    def _handle(self) -> Handle: ...
    def _serve(self, trace: object) -> None: ...
    def _swap_handle(self, new: Handle, expected: Handle | None) -> bool: ...
    def _describe(
        self, device: Device, sources: tuple[NDArray, ...], state: GradientState | None
    ) -> tuple[tuple[int, ...], DType]: ...

class ForwardKernel(Kernel):
    def encode(
        self,
        cb: CommandBuffer,
        /,
        *sources: NDArray,
        out: NDArray | None = None,
        state: GradientState | None = None,
    ) -> NDArray: ...
    def encode_with_state(
        self, cb: CommandBuffer, /, *sources: NDArray, temporary: bool = False
    ) -> tuple[NDArray, GradientState]: ...
    def _run(
        self, device: Device, sources: tuple[NDArray, ...], out: NDArray | None
    ) -> NDArray: ...
    def _new_state(self, device: Device, sources: tuple[NDArray, ...]) -> GradientState: ...

class GradientKernel(Kernel):
    def encode(
        self,
        cb: CommandBuffer,
        /,
        *sources: NDArray,
        gradient: NDArray,
        state: GradientState,
        out: NDArray | None = None,
        accumulate: bool = False,
    ) -> NDArray: ...

def start_noting_kernels() -> None: ...
def stop_noting_kernels() -> list[Kernel]: ...
