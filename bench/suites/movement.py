"""Gather, slice, pad and dequantize, beside a plain copy of as many bytes and beside a peer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

import mpsx
from bench import runners
from bench.harness import OURS, Contender, Row, Setup
from bench.suites import overhead

BORDER = 8


@dataclass(frozen=True)
class Move:
    """A kernel, its sources on the host, and the same work for NumPy and for torch."""

    kernel: Callable[[], Any]
    sources: Callable[[], list[Any]]
    numpy: Callable[..., Any]  # (*sources, out)
    torch: Callable[..., Any]  # (torch, *sources, out)
    shape: tuple[int, ...]
    bytes_read: int
    packed: bool = False  # the first source holds two codes a byte

    @property
    def nbytes(self) -> int:
        return self.bytes_read + 4 * int(np.prod(self.shape))

    @cached_property
    def host(self) -> list[Any]:
        return self.sources()

    @cached_property
    def expected(self) -> Any:
        return self.numpy(*self.host, np.empty(self.shape, np.float32))

    def on_device(self, setup: Setup) -> list[mpsx.NDArray]:
        first, *rest = (mpsx.asarray(source, device=setup.device) for source in self.host)
        return [first.view(mpsx.uint4) if self.packed else first, *rest]

    def by_mpsx(self, setup: Setup) -> Contender:
        kernel, out = self.kernel(), runners.poisoned(self.shape, np.float32, setup.device)
        return runners.with_mpsx(
            setup,
            lambda buffer, sources: kernel.encode(buffer, *sources, out=out),
            [self.on_device(setup)],
            self.expected,
            1e-6,
        )

    def by_numpy(self) -> Contender:
        out = np.empty(self.shape, np.float32)
        return runners.with_numpy(
            lambda sources: self.numpy(*sources, out), [self.host], self.expected, 1e-6
        )

    def by_torch(self, setup: Setup) -> Contender:
        torch, place = runners.import_torch(setup)
        out = torch.empty(self.shape, device=place)
        return runners.with_torch(
            setup,
            lambda sources: self.torch(torch, *sources, out),
            [[runners.to_torch(setup, source) for source in self.host]],
            self.expected,
            1e-6,
        )

    def encoding(self, setup: Setup) -> Contender:
        return overhead.encoding(setup, self.kernel(), self.on_device(setup), self.expected)


def floats(*shape: int) -> Any:
    return np.random.default_rng(0).random(shape, np.float32)


def assign(out: Any, values: Any) -> Any:
    out[...] = values
    return out


def copy(count: int) -> Move:
    return Move(
        mpsx.Identity,
        lambda: [floats(count)],
        lambda x, out: assign(out, x),
        lambda torch, x, out: out.copy_(x),
        (count,),
        4 * count,
    )


def gather(rows: int, width: int) -> Move:
    return Move(
        mpsx.Gather,
        lambda: [floats(rows, width), np.random.default_rng(1).permutation(rows)],
        # NumPy's default mode goes through a buffer, so this is its faster one.
        lambda x, indices, out: np.take(x, indices, axis=0, out=out, mode="clip"),
        lambda torch, x, indices, out: torch.index_select(x, 0, indices, out=out),
        (rows, width),
        rows * (4 * width + 8),
    )


def strided_slice(rows: int, width: int) -> Move:
    return Move(
        partial(mpsx.StridedSlice, strides=(2,)),
        lambda: [floats(2 * rows, width)],
        lambda x, out: assign(out, x[::2]),
        lambda torch, x, out: out.copy_(x[::2]),
        (rows, width),
        4 * rows * width,
    )


def pad(rows: int, width: int) -> Move:
    def by_numpy(x: Any, out: Any) -> Any:  # np.pad has no `out`, and would pay for new pages
        out[:BORDER] = out[-BORDER:] = out[:, :BORDER] = out[:, -BORDER:] = 0
        out[BORDER:-BORDER, BORDER:-BORDER] = x
        return out

    return Move(
        partial(mpsx.Pad, (BORDER, BORDER), (BORDER, BORDER)),
        lambda: [floats(rows, width)],
        by_numpy,
        lambda torch, x, out: torch.nn.functional.pad(x, (BORDER,) * 4),
        (rows + 2 * BORDER, width + 2 * BORDER),
        4 * rows * width,
    )


def dequantize(rows: int, width: int, down_columns: bool = False) -> Move:
    """In groups of 32, along the rows or down the columns."""
    grouped = (-1, 32, width) if down_columns else (rows, -1, 32)
    scales = (-1, 1, width) if down_columns else (rows, -1, 1)

    def sources() -> list[Any]:
        codes = np.random.default_rng(1).integers(256, size=(rows, width // 2), dtype=np.uint8)
        return [codes, floats(rows // 32, width) if down_columns else floats(rows, width // 32)]

    def by_either(library: Any, codes: Any, scale: Any, out: Any) -> Any:
        nibbles = library.stack([codes & 15, codes >> 4], -1).reshape(grouped)
        library.multiply(nibbles, scale.reshape(scales), out=out.reshape(grouped))
        return out

    return Move(
        lambda: mpsx.AffineInt4Dequantize(mpsx.AffineQuantizationDescriptor(mpsx.uint4)),
        sources,
        partial(by_either, np),
        by_either,
        (rows, width),
        rows * (width // 2 + width // 8),
        packed=True,
    )


def bandwidth_row(setup: Setup, name: str, move: Move) -> Row:
    plain = copy(move.nbytes // 8)
    contenders: dict[str, Callable[[], Contender]] = {
        OURS: partial(move.by_mpsx, setup),
        "our copy": partial(plain.by_mpsx, setup),
        "torch's copy": partial(plain.by_torch, setup),
    }
    if setup.on_cpu:
        contenders["numpy"] = move.by_numpy
    else:
        contenders["torch"] = partial(move.by_torch, setup)
    return Row(name, contenders, nbytes=move.nbytes)


def rows(setup: Setup) -> Iterator[Row]:
    moves = {"gather": gather, "slice": strided_slice, "pad": pad, "dequantize": dequantize}
    elements = 1 << 25  # 128 MiB written, and as much read: past any cache
    for width in (256,) if setup.quick else (256, 4096):
        for name, make in moves.items():
            title = f"{name}, runs of {width // 256} KiB"
            yield bandwidth_row(setup, title, make(elements // width, width))
        title = f"dequantize down the columns, runs of {width // 256} KiB"
        yield bandwidth_row(setup, title, dequantize(elements // width, width, down_columns=True))
    for name, make in moves.items():
        small = make(4, 32)
        yield Row(
            f"{name}, encode",
            {
                OURS: partial(small.encoding, setup),
                "our matmul": partial(overhead.batched, setup, "encode"),
            },
            {"our matmul": 1},
        )
