"""Row functions, copies, pads and gathers where the layout is awkward, beside NumPy and torch."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import mpsx
from bench.comparison import Comparison, noise
from bench.harness import Row, Setup
from mpsx import nn

Shape = tuple[int, ...]


def _title(name: str, shape: Shape, dtype: str) -> str:
    return f"{name}, {'x'.join(map(str, shape))}, {dtype}"


def _grown(setup: Setup, shape: Shape) -> Shape:
    """A GPU needs more work to show its speed."""
    return shape if setup.on_cpu else (8 * shape[0], *shape[1:])


def row_functions(setup: Setup, shape: Shape, axis: int, dtype: str = "float32") -> Iterator[Row]:
    shape = _grown(setup, shape)
    line = tuple(slice(None) if i == axis % len(shape) else -1 for i in range(len(shape)))

    def row(name: str, encode: Any, function: Any, reference: Any, numpy: Any = None) -> Row:
        return Comparison(
            setup,
            lambda: [noise(shape, dtype)],
            encode,
            function,
            numpy,
            lambda x: reference(x[line].astype(float)),
            (-1,) * (len(shape) - 1) if numpy else line,
            1e-5 if dtype == "float32" else 1e-2,
        ).row(_title(f"{name} on axis {axis}", shape, dtype))

    def layer_norm(buffer: mpsx.CommandBuffer, x: Any, out: Any) -> Any:
        out = mpsx.empty_like(x) if out is None else out
        nn.LayerNorm().encode(buffer, mpsx.moveaxis(x, axis, -1), out=mpsx.moveaxis(out, axis, -1))
        return out

    yield row(
        "softmax",
        nn.Softmax(axis).encode,
        lambda torch, x: x.softmax(axis),
        lambda x: np.exp(x) / np.exp(x).sum(),
    )
    yield row(
        "layer norm",
        layer_norm,
        lambda torch, x: torch.layer_norm(x.movedim(axis, -1), [shape[axis]]).movedim(-1, axis),
        lambda x: (x - x.mean()) / np.sqrt(x.var() + 1e-5),
    )
    yield row(
        "argmax",
        nn.ArgMax(axis).encode,
        lambda torch, x: x.argmax(axis),
        np.argmax,
        lambda x: x.argmax(axis),
    )


def transposed(setup: Setup, shape: Shape, axes: Shape, dtype: str = "float32") -> Row:
    shape = _grown(setup, shape)
    return Comparison(
        setup,
        lambda: [noise(shape, dtype)],
        lambda buffer, x, out: mpsx.Identity().encode(buffer, x.transpose(axes), out=out),
        lambda torch, x: x.permute(axes).contiguous(),
        lambda x: x.transpose(axes).copy(),
        lambda x: x.transpose(axes)[-1],
        -1,
    ).row(_title(f"transposed copy {axes}", shape, dtype))


def concat(setup: Setup, shape: Shape, count: int, axis: int, dtype: str = "float32") -> Row:
    """The copies that `mpsx.concat` encodes."""
    shape = _grown(setup, shape)

    def encode(buffer: mpsx.CommandBuffer, *parts: Any, out: Any) -> Any:
        if out is None:
            joined = (*shape[:axis], count * shape[axis], *shape[axis + 1 :])
            out = mpsx.empty(joined, dtype, device=setup.device)
        for i, part in enumerate(parts):
            place = (*[slice(None)] * axis, slice(i * shape[axis], (i + 1) * shape[axis]))
            mpsx.Identity().encode(buffer, part, out=out[place])
        return out

    return Comparison(
        setup,
        lambda: [noise(shape, dtype).copy() for _ in range(count)],
        encode,
        lambda torch, *parts: torch.cat(parts, axis),
        lambda *parts: np.concatenate(parts, axis),
        checked=-1,
    ).row(_title(f"concat of {count} on axis {axis}", shape, dtype))


def pad(setup: Setup, shape: Shape, widths: Shape, mode: str, dtype: str = "float32") -> Row:
    """torch pads only last axes, so it gets a channels-last view of a channels-last image."""
    shape = _grown(setup, shape)
    edge_mode, torch_mode = {
        "reflect": (mpsx.EdgeMode.MIRROR, "reflect"),
        "edge": (mpsx.EdgeMode.CLAMP, "replicate"),
        "constant": (mpsx.EdgeMode.ZERO, "constant"),
    }[mode]

    def by_torch(torch: Any, x: Any) -> Any:
        sides = (max(widths),) * 4
        if widths[-1]:
            return torch.nn.functional.pad(x, sides, torch_mode)
        return torch.nn.functional.pad(x.movedim(-1, 1), sides, torch_mode).movedim(1, -1)

    return Comparison(
        setup,
        lambda: [noise(shape, dtype)],
        mpsx.Pad(widths, widths, edge_mode=edge_mode).encode,
        by_torch,
        lambda x: np.pad(x, [(width, width) for width in widths], mode),  # type: ignore[call-overload]
        checked=-1,
    ).row(_title(f"{mode} pad by {widths}", shape, dtype))


def gathers(setup: Setup, shape: Shape, axis: int, dtype: str = "float32") -> Iterator[Row]:
    shape = _grown(setup, shape)

    def arrays(index_shape: Shape) -> list[Any]:
        return [noise(shape, dtype), np.random.default_rng(0).integers(0, shape[axis], index_shape)]

    yield Comparison(
        setup,
        lambda: arrays((shape[axis],)),
        mpsx.Gather(axis).encode,
        lambda torch, x, indices: x.index_select(axis, indices),
        lambda x, indices: x.take(indices, axis),
        checked=-1,
    ).row(_title(f"take on axis {axis}", shape, dtype))
    yield Comparison(
        setup,
        lambda: arrays(shape),
        nn.GatherAlong(axis).encode,
        lambda torch, x, indices: x.gather(axis, indices),
        lambda x, indices: np.take_along_axis(x, indices, axis),
        checked=-1,
    ).row(_title(f"take_along_axis {axis}", shape, dtype))


def rows(setup: Setup) -> Iterator[Row]:
    for shape, axis in (
        ((1024, 1024), 0),
        ((4, 21, 128, 128), 1),
        ((8, 3, 224, 224), 1),
        ((8, 512, 14, 14), 1),
        ((32768, 32), 0),
        ((131072, 4), 0),
        ((262144, 4), -1),
        ((65536, 16), -1),
        ((16384, 64), -1),
    ):
        yield from row_functions(setup, shape, axis)
    yield from row_functions(setup, (4, 21, 128, 128), 1, "bfloat16")

    for dtype in ("float32", "float16", "uint8", "int64"):
        yield transposed(setup, (2048, 2048), (1, 0), dtype)
        yield transposed(setup, (8, 224, 224, 3), (0, 3, 1, 2), dtype)
        yield transposed(setup, (8, 3, 224, 224), (0, 2, 3, 1), dtype)
    yield transposed(setup, (8, 64, 56, 56), (0, 2, 3, 1))
    yield transposed(setup, (8, 512, 7, 7), (0, 2, 3, 1))
    yield transposed(setup, (8, 197, 12, 64), (0, 2, 1, 3))
    yield transposed(setup, (512, 512, 3), (1, 0, 2))
    yield transposed(setup, (65536, 4, 4), (0, 2, 1))
    yield transposed(setup, (4, 16, 2, 2, 64, 64), (0, 1, 4, 2, 5, 3))

    yield concat(setup, (1024, 1024), 2, 0)
    yield concat(setup, (1024, 1024), 2, 1)
    yield concat(setup, (8, 32, 28, 28), 8, 1)
    yield concat(setup, (16384, 32), 2, 1, "float16")
    yield concat(setup, (262144, 3), 2, 1)
    yield concat(setup, (262144, 1), 4, 1)

    for mode in ("reflect", "edge", "constant"):
        yield pad(setup, (8, 224, 224, 3), (0, 3, 3, 0), mode)
        yield pad(setup, (8, 256, 14, 14), (0, 0, 1, 1), mode)
    yield pad(setup, (8, 3, 224, 224), (0, 0, 3, 3), "reflect")
    yield pad(setup, (8, 56, 56, 64), (0, 1, 1, 0), "reflect")
    yield pad(setup, (8, 224, 224, 3), (0, 3, 3, 0), "constant", "uint8")

    for shape, axis in (((1024, 1024), 0), ((1024, 1024), 1), ((262144, 3), 0), ((262144, 3), 1)):
        yield from gathers(setup, shape, axis)
    yield from gathers(setup, (65536, 16), 0, "uint8")
