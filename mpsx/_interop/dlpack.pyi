from typing import Self

from typing_extensions import disjoint_base

CPU: int
CUDA: int
CUDA_HOST: int
CUDA_MANAGED: int
LEGACY_STREAM: int

@disjoint_base
class Tensor:
    def __new__(cls, capsule: object, read_only: bool = False) -> Self: ...
    @property
    def address(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...] | None: ...
    @property
    def type_name(self) -> str: ...
    @property
    def device(self) -> tuple[int, int]: ...
    @property
    def read_only(self) -> bool: ...
    @property
    def is_copy(self) -> bool: ...
