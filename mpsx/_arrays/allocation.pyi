from collections.abc import Sequence

from mpsx._arrays.ndarray import NDArray, _Shape
from mpsx._base.dtypes import DTypeLike
from mpsx._native.device import Device

def empty(
    shape: _Shape, dtype: DTypeLike | None = None, *, device: Device | str | None = None
) -> NDArray: ...
def zeros(
    shape: _Shape, dtype: DTypeLike | None = None, *, device: Device | str | None = None
) -> NDArray: ...
def from_metal_buffer(
    handle: int,
    shape: _Shape,
    dtype: DTypeLike,
    *,
    strides: Sequence[int] | None = None,
    offset: int = 0,
    device: Device | str | None = None,
) -> NDArray: ...
def wrap(
    device: Device | str | None,
    dtype: DTypeLike,
    shape: Sequence[int],
    strides: Sequence[int] | None,
    address: int,
    read_only: bool,
    owner: object,
) -> NDArray: ...
def try_to_share(values: object, device: Device) -> NDArray | None: ...
