"""Brings a model's tensors to the device as the kernels that hold them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

import mpsx
from mpsx import nn
from mpsx.formats import ReorderedArray
from mpsx.llm._config import Config

Weight: TypeAlias = mpsx.NDArray | mpsx.QuantizedArray | ReorderedArray

HEAD = "lm_head.weight"
# Those that take an importance into account.
FITTED_SCHEMES = ("int4", "int4-symmetric")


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
        elif source.shape[: weight.ndim - 1] == weight.shape[:-1]:
            parts.append((source.dtype.name, source.shape[weight.ndim - 1 :]))
        else:  # blocks that span rows
            parts.append(object())
    return parts


def stack(weights: Sequence[Any]) -> Any:
    """Along their rows."""
    first = weights[0]
    if len(weights) == 1:
        return first
    if isinstance(first, ReorderedArray):
        return ReorderedArray(stack([weight.quantized for weight in weights]), first.order)
    if isinstance(first, mpsx.NDArray):
        return mpsx.concat(list(weights), axis=-2)
    sources = zip(*(weight.sources for weight in weights), strict=True)
    stacked = (
        parts[0] if parts[0].ndim == 1 else mpsx.concat(parts, axis=first.ndim - 2)
        for parts in sources
    )
    return mpsx.QuantizedArray(first.descriptor, *stacked)


def as_matrices(weight: Any, count: int) -> Any:
    """Cuts a stack of matrices apart, along a new first axis."""
    if isinstance(weight, mpsx.NDArray):
        return weight.reshape(count, -1, weight.shape[1])
    descriptor = weight.descriptor
    descriptor.block_shape = descriptor.block_shape and (1, *descriptor.block_shape)
    sources = (x if x.ndim == 1 else x.reshape(count, -1, *x.shape[1:]) for x in weight.sources)
    return mpsx.QuantizedArray(descriptor, *sources)


class Norm:
    def __init__(self, weight: mpsx.NDArray, eps: float) -> None:
        self.weight, self.kernel = weight, nn.RMSNorm(eps=eps)

    def __call__(self, x: mpsx.NDArray, out: mpsx.NDArray | None = None) -> mpsx.NDArray:
        return self.kernel(x, self.weight, out=out)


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
        self.width = start

    def __call__(self, x: mpsx.NDArray, dtype: mpsx.DType | None = None) -> mpsx.NDArray:
        out = mpsx.empty((len(x), self.width), dtype or x.dtype, device=x.device)
        for linear, columns, order in self.products:
            linear(x if order is None else x[:, order], out=out[:, columns])
        return out


class Weights:
    """Hands out each tensor once, checked against the shape that the config gives it."""

    def __init__(
        self,
        config: Config,
        tensors: Mapping[str, Weight],
        device: mpsx.Device,
        dtype: Any,
        quantize: Any = None,
        group_size: int = 32,
        precision: Literal["exact", "fast"] = "exact",
        importance: Callable[[str], object] = lambda product: None,
    ) -> None:
        """`importance` gives that argument of `mpsx.quantize`, for a product's prefix and label."""
        if not mpsx.isdtype(dtype := mpsx.empty(0, dtype, device=device).dtype, "real floating"):
            raise mpsx.InvalidTypeError(f"dtype must be float32, float16 or bfloat16, not {dtype}")
        self.config, self.importance = config, importance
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
        biased = self.config.biased_layers
        is_expected = biased is None or layer.split(".")[-1] in biased
        if bias.any() and not is_expected:  # GPTQ's tools write zeros for every layer
            raise mpsx.InvalidValueError(
                f"the model has the tensor '{layer}.bias', but its config gives that layer no "
                "bias; check its model_type, attention_bias and mlp_bias"
            )
        return bias

    def norm(self, layer: str, length: int) -> Norm:
        config = self.config
        values = self._values(f"{layer}.weight", length).astype(np.float32) + config.norm_offset
        # A half type would round away much of a small weight that is added to 1.
        dtype = mpsx.float32 if config.norm_offset else self.dtype
        weight = mpsx.asarray(values, dtype, device=self.device)
        self.nbytes += weight.nbytes
        return Norm(weight, config.norm_eps)

    def _place(self, weights: Sequence[Weight], scheme: Any, product: str = "") -> list[Any]:
        """The matrices of one product."""
        is_fitted = scheme in FITTED_SCHEMES and any(isinstance(x, mpsx.NDArray) for x in weights)
        options: dict[str, Any] = {"group_size": self.group_size, "device": self.device}
        options["importance"] = self.importance(product) if is_fitted else None

        def place(weight: Weight) -> Weight:
            if not isinstance(weight, mpsx.NDArray):
                return weight.to(self.device)
            if scheme is None:
                return mpsx.asarray(weight, device=self.device)
            return mpsx.quantize(weight, scheme, **options)

        placed = [place(weight) for weight in weights]
        self.nbytes += sum(weight.nbytes for weight in placed)
        return placed

    def _projection(
        self, label: str, prefix: str, columns: int, rows: dict[str, int], scheme: Any
    ) -> Projection:
        layers = {prefix + name: count for name, count in rows.items()}
        taken = [self._take(f"{name}.weight", count, columns) for name, count in layers.items()]
        weights = self._place(taken, scheme, prefix + label)
        biases = np.concatenate([self._bias(name, count) for name, count in layers.items()])
        bias = mpsx.asarray(biases, self.dtype, device=self.device) if biases.any() else None
        return Projection(weights, bias, precision=self.precision, repack=True, label=label)

    def projection(self, label: str, prefix: str, columns: int, /, **rows: int) -> Projection:
        """The layers named by the keywords, each with that many rows."""
        return self._projection(label, prefix, columns, rows, self.quantize)

    @property
    def _vocabulary_scheme(self) -> Any:
        """The embedding and the head lose much at 4 bits."""
        return "int8" if self.quantize in (*FITTED_SCHEMES, "nf4") else self.quantize

    def embedding(self) -> nn.Embedding:
        name, config = "model.embed_tokens.weight", self.config
        if config.ties_embeddings and name not in self.unused and HEAD in self.unused:
            name = HEAD  # a file may keep a tied matrix under either name
        table = self._take(name, config.vocabulary_size, config.hidden_size)
        return nn.Embedding(*self._place([table], self._vocabulary_scheme))

    def head(self, embedding: nn.Embedding) -> Projection:
        if self.config.ties_embeddings and HEAD not in self.unused:
            return Projection([embedding.weight], None, precision=self.precision, label="head")
        rows = {"lm_head": self.config.vocabulary_size}
        return self._projection("head", "", self.config.hidden_size, rows, self._vocabulary_scheme)

    def router(self, layer: str, rows: int, columns: int) -> Callable[[mpsx.NDArray], mpsx.NDArray]:
        """It is tiny and decides much, so it is not quantized, and gives float32."""
        return partial(
            self._projection("router", "", columns, {layer: rows}, None), dtype=mpsx.float32
        )

    def experts(
        self, label: str, prefix: str, count: int, columns: int, /, **rows: int
    ) -> nn.IndexedLinear:
        """As `projection`. A file has a tensor for each label, layer, or layer of an expert."""
        if f"{prefix}{label}_proj" in self.unused:
            parts = [self._take(f"{prefix}{label}_proj", count, sum(rows.values()), columns)]
        elif f"{prefix}{next(iter(rows))}.weight" in self.unused:
            parts = [self._take(f"{prefix}{x}.weight", count, rows[x], columns) for x in rows]
        else:
            parts = [
                self._take(f"{prefix}{expert}.{name}.weight", height, columns)
                for expert in range(count)
                for name, height in rows.items()
            ]
        first = layout(parts[0])
        if isinstance(parts[0], ReorderedArray) or any(layout(x) != first for x in parts[1:]):
            raise mpsx.InvalidValueError(
                f"the tensors of {prefix}* are not all stored one way, or are in GPTQ's "
                "act-order, which is not supported for experts"
            )
        weight = stack(parts)
        weight = as_matrices(weight, count) if weight.ndim == 2 else weight
        (weight,) = self._place([weight], self.quantize, prefix + label)
        return nn.IndexedLinear(weight, precision=self.precision, label=label)

    def check_all_used(self) -> None:
        if self.unused:
            raise mpsx.InvalidValueError(
                f"the model has {len(self.unused)} tensors that mpsx.llm would not use, such as "
                f"{min(self.unused)!r}, so it is not a decoder that mpsx.llm can run"
            )
