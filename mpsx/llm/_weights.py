"""Brings a model's tensors to the device as the kernels that hold them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

import mpsx
from mpsx.formats import ReorderedArray

Weight: TypeAlias = mpsx.NDArray | mpsx.QuantizedArray | ReorderedArray


def concatenate(arrays: Sequence[mpsx.NDArray]) -> mpsx.NDArray:
    first, rows = arrays[0], sum(array.shape[0] for array in arrays)
    result = mpsx.empty((rows, *first.shape[1:]), first.dtype, device=first.device)
    with first.device.command_buffer() as buffer:
        start = 0
        for array in arrays:
            mpsx.Identity().encode(buffer, array, out=result[start : start + array.shape[0]])
            start += array.shape[0]
    return result


def layout(weight: Weight) -> object:
    """Weights whose layouts are equal can be stacked into one."""
    if isinstance(weight, ReorderedArray):
        return layout(weight.quantized), weight.order.numpy().tobytes()
    if isinstance(weight, mpsx.NDArray):
        return weight.dtype.name
    parts: list[object] = [weight.descriptor]
    for source in weight.sources:
        if source.ndim == 1:  # a table, which every row shares
            parts.append(source.numpy().tobytes())
        elif source.shape[0] == weight.shape[0]:
            parts.append((source.dtype.name, source.shape[1:]))
        else:  # blocks that span rows
            parts.append(object())
    return parts


def stack(weights: Sequence[Any]) -> Any:
    first = weights[0]
    if len(weights) == 1:
        return first
    if isinstance(first, ReorderedArray):
        return ReorderedArray(stack([weight.quantized for weight in weights]), first.order)
    if isinstance(first, mpsx.NDArray):
        return concatenate(weights)
    sources = zip(*(weight.sources for weight in weights), strict=True)
    stacked = (parts[0] if parts[0].ndim == 1 else concatenate(parts) for parts in sources)
    return mpsx.QuantizedArray(first.descriptor, *stacked)


class Projection:
    """Linear layers that read the same input, and write their results side by side.

    Neighbours with the same layout, which is nearly always all of them, run as one product.
    """

    def __init__(
        self, weights: Sequence[Weight], bias: mpsx.NDArray | None, **options: Any
    ) -> None:
        runs: list[list[Weight]] = []
        for weight in weights:
            if runs and layout(runs[-1][0]) == layout(weight):
                runs[-1].append(weight)
            else:
                runs.append([weight])
        self.products: list[tuple[mpsx.Linear, slice, mpsx.NDArray | None]] = []
        start = 0
        for weight in map(stack, runs):
            columns, order = slice(start, start + weight.shape[0]), None
            if isinstance(weight, ReorderedArray):
                order, weight = weight.order, weight.quantized
            linear = mpsx.Linear(weight, None if bias is None else bias[columns], **options)
            self.products.append((linear, columns, order))
            start = columns.stop

    def encode(
        self,
        buffer: mpsx.CommandBuffer,
        x: mpsx.NDArray,
        *residual: mpsx.NDArray,
        out: mpsx.NDArray,
    ) -> None:
        for linear, columns, order in self.products:
            source = x if order is None else mpsx.Gather(axis=-1).encode(buffer, x, order)
            addend = (each[:, columns] for each in residual)
            linear.encode(buffer, source, *addend, out=out[:, columns])


class Weights:
    """Hands out each tensor once, checked against the shape that the config gives it."""

    def __init__(
        self,
        tensors: Mapping[str, Weight],
        device: mpsx.Device,
        dtype: Any,
        quantize: Any,
        group_size: int,
        precision: Literal["exact", "fast"],
        biased_layers: Collection[str] | None,
    ) -> None:
        self.biased_layers = biased_layers
        self.tensors, self.device, self.dtype = tensors, device, dtype
        self.quantize, self.group_size, self.precision = quantize, group_size, precision
        self.unused = set(tensors)
        self.nbytes = 0

    def _take(self, name: str, *shape: int) -> Weight:
        if name not in self.unused:
            raise mpsx.InvalidValueError(f"the model lacks the tensor {name!r}")
        self.unused.remove(name)
        weight = self.tensors[name]
        if weight.shape != shape:
            raise mpsx.InvalidValueError(
                f"{name!r} has shape {weight.shape}, where the model's config calls for {shape}"
            )
        if isinstance(weight, mpsx.NDArray) and "float" not in weight.dtype.name:
            raise mpsx.InvalidTypeError(f"{name!r} is {weight.dtype.name}, with no scales")
        return weight

    def _values(self, name: str, length: int) -> Any:
        vector = self._take(name, length)
        return (vector if isinstance(vector, mpsx.NDArray) else vector.dequantize()).numpy()

    def _bias(self, layer: str, length: int) -> Any:
        if f"{layer}.bias" not in self.unused:
            return np.zeros(length, np.float32)
        bias = self._values(f"{layer}.bias", length).astype(np.float32)
        is_expected = self.biased_layers is None or layer.split(".")[-1] in self.biased_layers
        if bias.any() and not is_expected:  # GPTQ's tools write zeros for every layer
            raise mpsx.InvalidValueError(
                f"the model has the tensor '{layer}.bias', but its config gives that layer no "
                "bias; check its model_type, attention_bias and mlp_bias"
            )
        return bias

    def vector(self, name: str, length: int) -> mpsx.NDArray:
        vector = mpsx.asarray(self._values(name, length), self.dtype, device=self.device)
        self.nbytes += vector.nbytes
        return vector

    def matrix(self, name: str, rows: int, columns: int) -> Weight:
        weight = self._take(name, rows, columns)
        if not isinstance(weight, mpsx.NDArray):
            weight = weight.to(self.device)
        elif self.quantize is not None:
            weight = mpsx.quantize(
                weight, self.quantize, group_size=self.group_size, device=self.device
            )
        else:
            weight = mpsx.asarray(weight, device=self.device)
        self.nbytes += weight.nbytes
        return weight

    def projection(self, label: str, prefix: str, columns: int, **rows: int) -> Projection:
        """The layers named by the keywords, each with that many rows."""
        layers = {prefix + name: count for name, count in rows.items()}
        weights = [self.matrix(f"{name}.weight", count, columns) for name, count in layers.items()]
        biases = np.concatenate([self._bias(name, count) for name, count in layers.items()])
        bias = mpsx.asarray(biases, self.dtype, device=self.device) if biases.any() else None
        return Projection(weights, bias, precision=self.precision, repack=True, label=label)

    def check_all_used(self) -> None:
        if self.unused:
            raise mpsx.InvalidValueError(
                f"the model has {len(self.unused)} tensors that mpsx.llm would not use, such as "
                f"{min(self.unused)!r}, so it is not a decoder that mpsx.llm can run"
            )
