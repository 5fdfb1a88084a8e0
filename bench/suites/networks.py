"""Whole image models, each one compiled function, beside torch in both of its layouts."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

import mpsx
from bench import runners
from bench.comparison import noise
from bench.harness import OURS, Contender, Row, Setup
from bench.suites.convolution import Layer
from mpsx import nn
from mpsx._conformance.windows import convolve, pool


class Library:
    """The layers that the networks are written in. A batch norm is folded into each bias."""

    xp: Any

    def __init__(self, convert: Callable[[Any], Any], dtype: str) -> None:
        self.convert, self.dtype = convert, dtype
        self.held: dict[Layer, tuple[Any, Any]] = {}

    def parameters(self, layer: Layer) -> tuple[Any, Any]:
        if layer not in self.held:
            weight = noise(layer.weight_shape) / np.sqrt(np.prod(layer.weight_shape[1:]))
            weight, bias = (x.astype(self.dtype) for x in (weight, noise((layer.outputs,)) / 10))
            self.held[layer] = self.convert(weight), self.convert(bias)
        return self.held[layer]

    def convolve(
        self, x: Any, outputs: int, size: int = 1, stride: int = 1, groups: int = 1
    ) -> Any:
        layer = Layer(x.shape[1], outputs, x.shape[2], size, stride, groups)
        return self.apply(x, *self.parameters(layer), layer.settings)

    def apply(self, x: Any, weight: Any, bias: Any, settings: dict[str, int]) -> Any:
        raise NotImplementedError

    def max_pool(self, x: Any) -> Any:
        raise NotImplementedError

    def relu(self, x: Any) -> Any:
        return self.xp.maximum(x, 0)


class Ours(Library):
    xp = mpsx

    def apply(self, x: Any, weight: Any, bias: Any, settings: dict[str, Any]) -> Any:
        return nn.Conv2d(weight, bias, **settings)(x)

    def max_pool(self, x: Any) -> Any:
        return nn.MaxPool2d(3, 2, 1)(x)


class Reference(Library):
    xp = np

    def apply(self, x: Any, weight: Any, bias: Any, settings: dict[str, int]) -> Any:
        return convolve(x, weight, False, **settings) + bias[:, None, None]

    def max_pool(self, x: Any) -> Any:
        return pool(x, "MaxPool2d", 3, stride=2, padding=1)


class Torch(Library):
    def apply(self, x: Any, weight: Any, bias: Any, settings: dict[str, int]) -> Any:
        return self.xp.conv2d(x, weight, bias, **settings)

    def max_pool(self, x: Any) -> Any:
        return self.xp.max_pool2d(x, 3, 2, 1)

    def relu(self, x: Any) -> Any:
        return x.relu_()


def resnet_50(library: Library, x: Any, groups: int = 1) -> Any:
    """With 32 groups it is ResNeXt-50, whose blocks are twice as wide inside."""
    x = library.max_pool(library.relu(library.convolve(x, 64, 7, 2)))
    for width, blocks, stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        inner = width if groups == 1 else 2 * width
        for block, step in enumerate((stride, *[1] * (blocks - 1))):
            skipped = x if block else library.convolve(x, 4 * width, 1, step)
            x = library.relu(library.convolve(x, inner))
            x = library.relu(library.convolve(x, inner, 3, step, groups))
            x = library.relu(library.convolve(x, 4 * width) + skipped)
    return library.xp.mean(x, axis=(2, 3))


def mobilenet_2(library: Library, x: Any) -> Any:
    clip = library.xp.clip
    x = clip(library.convolve(x, 32, 3, 2), 0, 6)
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for outputs, blocks, stride in stages:
        for block, step in enumerate((stride, *[1] * (blocks - 1))):
            wide = x if outputs == 16 else clip(library.convolve(x, 6 * x.shape[1]), 0, 6)
            wide = clip(library.convolve(wide, wide.shape[1], 3, step, wide.shape[1]), 0, 6)
            x = library.convolve(wide, outputs) + x if block else library.convolve(wide, outputs)
    return library.xp.mean(clip(library.convolve(x, 1280), 0, 6), axis=(2, 3))


NETWORKS: dict[str, Callable[[Library, Any], Any]] = {
    "ResNet-50": resnet_50,
    "ResNeXt-50": partial(resnet_50, groups=32),
    "MobileNetV2": mobilenet_2,
}


def row(setup: Setup, name: str, images: int, dtype: str) -> Row:
    """The images come channels-first, but for torch's second layout. The last one is checked."""
    network, shape = NETWORKS[name], (images, 3, 224, 224)
    tolerance = 1e-4 if dtype == "float32" else 1e-2

    @cache
    def expected() -> Any:
        library = Reference(lambda x: x.astype(float), dtype)
        return network(library, noise(shape, dtype)[-1:].astype(float))[-1]

    def by_mpsx() -> Contender:
        library = Ours(partial(mpsx.asarray, device=setup.device), dtype)
        x = library.convert(noise(shape, dtype))
        out, compiled = network(library, x), mpsx.compile(partial(network, library))
        out[...] = np.nan
        return runners.with_mpsx(
            setup,
            lambda buffer, _: compiled.encode(buffer, x, out=out)[-1],
            [None],
            expected(),
            tolerance,
        )

    def by_torch(layout: str) -> Contender:
        torch, _ = runners.import_torch(setup)
        torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False

        def convert(values: Any) -> Any:
            tensor = runners.to_torch(setup, values)
            return tensor.to(memory_format=getattr(torch, layout)) if tensor.ndim == 4 else tensor

        library, x = Torch(convert, dtype), convert(noise(shape, dtype))
        library.xp = torch
        return runners.with_torch(
            setup, lambda _: network(library, x)[-1], [None], expected(), tolerance
        )

    contenders: dict[str, Callable[[], Contender]] = {
        OURS: by_mpsx,
        "torch": partial(by_torch, "contiguous_format"),
        "torch, channels last": partial(by_torch, "channels_last"),
    }
    return Row(f"{name}, batch {images}, {dtype}", contenders)


def rows(setup: Setup) -> Iterator[Row]:
    sizes = [(1, "float32"), (8, "float32")]
    if not setup.on_cpu:
        sizes = [(32, "float16"), (1, "float16"), (32, "float32")]
    for size in sizes:
        yield from (row(setup, name, *size) for name in NETWORKS)
