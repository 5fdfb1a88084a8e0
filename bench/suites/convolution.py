"""ResNet-50's convolutions, and other layers of image models, beside torch: oneDNN or cuDNN."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import mpsx
from bench.comparison import Comparison, noise
from bench.harness import Row, Setup
from mpsx import nn
from mpsx._conformance.windows import convolve, pool

# Only so many of the last image's channels are checked, which keeps the reference quick.
CHECKED = 2
TO_CHANNELS_FIRST, TO_CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


@dataclass(frozen=True)
class Layer:
    inputs: int
    outputs: int
    side: int
    size: int = 1
    stride: int = 1
    groups: int = 1
    is_transposed: bool = False

    def __str__(self) -> str:
        kind = "transposed " * self.is_transposed + f"{self.groups} groups " * (self.groups > 1)
        return (
            f"{kind}{self.size}x{self.size}/{self.stride}, "
            f"{self.inputs}->{self.outputs} on {self.side}x{self.side}"
        )

    @property
    def settings(self) -> dict[str, int]:
        return {"stride": self.stride, "padding": (self.size - 1) // 2, "groups": self.groups}

    @property
    def weight_shape(self) -> tuple[int, ...]:
        pair = (self.inputs, self.outputs) if self.is_transposed else (self.outputs, self.inputs)
        return (pair[0], pair[1] // self.groups, self.size, self.size)

    @property
    def flops(self) -> int:
        side = self.side if self.is_transposed else self.side // self.stride
        return 2 * side**2 * int(np.prod(self.weight_shape))


def resnet_50() -> list[Layer]:
    layers, inputs, side = [Layer(3, 64, 224, 7, 2)], 64, 56
    for width, blocks, stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        layers.append(Layer(inputs, 4 * width, side, 1, stride))
        for step in (stride, *[1] * (blocks - 1)):
            layers += [Layer(inputs, width, side), Layer(width, width, side, 3, step)]
            inputs, side = 4 * width, side // step
            layers.append(Layer(width, inputs, side))
    return layers


OTHERS = (
    Layer(32, 32, 112, 3, groups=32),
    Layer(96, 96, 112, 3, 2, groups=96),
    Layer(384, 384, 14, 3, groups=384),
    Layer(960, 960, 7, 3, groups=960),
    Layer(96, 96, 56, 7, groups=96),
    Layer(128, 128, 56, 3, groups=32),
    Layer(256, 256, 28, 3, groups=32),
    Layer(512, 512, 14, 3, groups=32),
    Layer(1024, 1024, 7, 3, groups=32),
    Layer(64, 3, 128, 3),
    Layer(3, 768, 224, 16, 16),
    Layer(128, 64, 32, 4, 2, is_transposed=True),
)


@dataclass(frozen=True)
class Batch:
    """Channels-last arrays are made in that order, and each library then takes a view."""

    setup: Setup
    images: int
    dtype: str
    channels_last: bool

    def __str__(self) -> str:
        return f"batch {self.images}, {self.dtype}, {'NHWC' if self.channels_last else 'NCHW'}"

    def noise(self, shape: tuple[int, ...]) -> Any:
        order = TO_CHANNELS_LAST if self.channels_last else range(4)
        return noise(tuple(shape[axis] for axis in order), self.dtype)

    def view(self, x: Any) -> Any:
        permute = getattr(x, "permute", x.transpose)
        return permute(TO_CHANNELS_FIRST) if self.channels_last else x

    def encode(self, kernel: Any, buffer: mpsx.CommandBuffer, x: Any, out: Any) -> Any:
        if out is None and self.channels_last:
            shape = kernel.destination_descriptor(self.view(x)).shape
            shape = tuple(shape[axis] for axis in TO_CHANNELS_LAST)
            out = self.view(mpsx.empty(shape, self.dtype, device=x.device))
        return kernel.encode(buffer, self.view(x), out=out)

    def compare(self, *functions: Any, reference: Any) -> Comparison:
        tolerance = 1e-5 if self.dtype == "float32" else 1e-2
        checked = np.s_[-1, -CHECKED:]
        return Comparison(
            self.setup, *functions, reference=reference, checked=checked, tolerance=tolerance
        )


def convolution(batch: Batch, layer: Layer) -> Comparison:
    def make_arrays() -> list[Any]:
        x = batch.noise((batch.images, layer.inputs, layer.side, layer.side))
        return [x, batch.noise(layer.weight_shape)]

    def encode(buffer: mpsx.CommandBuffer, x: Any, weight: Any, out: Any) -> Any:
        kind: Any = nn.ConvTranspose2d if layer.is_transposed else nn.Conv2d
        return batch.encode(kind(batch.view(weight), **layer.settings), buffer, x, out)

    def by_torch(torch: Any, x: Any, weight: Any) -> Any:
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = False
        function = torch.conv_transpose2d if layer.is_transposed else torch.conv2d
        return function(batch.view(x), batch.view(weight), **layer.settings)

    def reference(x: Any, weight: Any) -> Any:
        x, weight = batch.view(x)[-1:].astype(float), batch.view(weight)
        if layer.groups == 1:
            weight = weight[:, -CHECKED:] if layer.is_transposed else weight[-CHECKED:]
        result = convolve(x, weight.astype(float), layer.is_transposed, **layer.settings)
        return result[-1, -CHECKED:]

    return batch.compare(make_arrays, encode, by_torch, reference=reference)


def pooling(batch: Batch, name: str, channels: int, side: int, *window: int) -> Row:
    def reference(x: Any) -> Any:
        settings = dict(zip(("kernel_size", "stride", "padding"), window, strict=True))
        return pool(batch.view(x)[-1, -CHECKED:].astype(float), name, **settings)

    comparison = batch.compare(
        lambda: [batch.noise((batch.images, channels, side, side))],
        lambda buffer, x, out: batch.encode(getattr(nn, name)(*window), buffer, x, out),
        lambda torch, x: getattr(torch.nn, name)(*window)(batch.view(x)),
        reference=reference,
    )
    return comparison.row(f"{name}{window}, {channels}x{side}x{side}, {batch}")


def group_norm(batch: Batch, channels: int, side: int, groups: int = 32) -> Row:
    def make_arrays() -> list[Any]:
        x = batch.noise((batch.images, channels, side, side))
        return [x, *(noise((channels,), batch.dtype, seed) for seed in (1, 2))]

    def encode(buffer: mpsx.CommandBuffer, x: Any, weight: Any, bias: Any, out: Any) -> Any:
        out = batch.view(mpsx.empty_like(x)) if out is None else out
        return nn.GroupNorm(groups).encode(buffer, batch.view(x), weight, bias, out=out)

    def reference(x: Any, *affine: Any) -> Any:
        group = batch.view(x)[-1, -channels // groups :].astype(float)
        weight, bias = (each[-CHECKED:, None, None].astype(float) for each in affine)
        return (group[-CHECKED:] - group.mean()) / np.sqrt(group.var() + 1e-5) * weight + bias

    comparison = batch.compare(
        make_arrays,
        encode,
        lambda torch, x, *affine: torch.group_norm(batch.view(x), groups, *affine),
        reference=reference,
    )
    return comparison.row(f"GroupNorm, {channels}x{side}x{side}, {batch}")


def rows(setup: Setup) -> Iterator[Row]:
    sizes = [(1, "float32"), (8, "float32")]
    if not setup.on_cpu:
        sizes = [(32, "float16"), (1, "float16"), (32, "float32")]
    network = resnet_50()
    for batch in (Batch(setup, *size, last) for size in sizes for last in (False, True)):
        for layer in (*dict.fromkeys(network), *OTHERS):
            name = f"{network.count(layer)} in ResNet-50: " * (layer in network) + str(layer)
            yield convolution(batch, layer).row(f"{name}, {batch}", batch.images * layer.flops)
        yield pooling(batch, "MaxPool2d", 64, 112, 3, 2, 1)
        yield pooling(batch, "AvgPool2d", 256, 56, 2, 2, 0)
        yield pooling(batch, "AvgPool2d", 2048, 7, 7, 1, 0)
        yield group_norm(batch, 320, 64)
