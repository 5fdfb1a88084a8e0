"""A quantized weight whose columns are stored in another order."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

import mpsx
from mpsx._arrays.creation import DeviceLike
from mpsx._base.public import public


@public
@dataclass(frozen=True, eq=False)
class ReorderedArray:
    """GPTQ's act-order: column i of `quantized` is column `order[i]` of the weight.

    The weight's own groups are scattered, and sorting the columns brings them together. So
    `x @ weight.T` is `Linear(w.quantized)(Gather(axis=-1)(x, w.order))`.
    """

    quantized: mpsx.QuantizedArray
    order: mpsx.NDArray

    def __post_init__(self) -> None:
        if not np.array_equal(np.sort(self.order.numpy()), np.arange(self.shape[-1])):
            raise mpsx.InvalidValueError(
                f"the order must name each of the weight's {self.shape[-1]} columns once"
            )

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the weight."""
        return self.quantized.shape

    @property
    def nbytes(self) -> int:
        """The bytes of the codes, the extras and the order."""
        return self.quantized.nbytes + self.order.nbytes

    def to(self, device: DeviceLike) -> "ReorderedArray":
        """The same weight on `device`."""
        order = mpsx.asarray(self.order.numpy(), device=mpsx.device(device))
        return ReorderedArray(self.quantized.to(order.device), order)

    def dequantize(self) -> mpsx.NDArray:
        """The weight in float32, with its columns where they belong."""
        return mpsx.Gather(axis=-1)(self.quantized.dequantize(), np.argsort(self.order.numpy()))


Weight: TypeAlias = mpsx.NDArray | mpsx.QuantizedArray | ReorderedArray
