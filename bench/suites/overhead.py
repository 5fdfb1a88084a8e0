"""What one tiny product costs from Python. Each side pays for its own Python loop."""

import ctypes
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import mpsx
from bench import runners
from bench.harness import OURS, Contender, Row, Setup, relative_error, stopwatch

COUNT = 1000
A, B = np.random.default_rng(0).standard_normal((2, 4, 4), np.float32)
PRODUCT = A.astype(np.float64) @ B


def encoding(
    setup: Setup,
    kernel: Any,
    sources: list[Any],
    expected: Any,
    phase: str = "encode",
    count: int = COUNT,
) -> Contender:
    """`count` encodes of one or two sources onto a buffer, timing "encode", "commit" or "both"."""
    device = setup.device
    a, *others = (
        each if isinstance(each, mpsx.NDArray) else mpsx.asarray(each, device=device)
        for each in sources
    )
    b = others[0] if others else None
    out = runners.poisoned(expected.shape, np.float32, device)

    def sample() -> float:
        start = time.perf_counter()
        buffer = device.command_buffer()
        if b is None:
            for _ in range(count):
                kernel.encode(buffer, a, out=out)
        else:
            for _ in range(count):
                kernel.encode(buffer, a, b, out=out)
        encoded = time.perf_counter()
        buffer.commit()
        buffer.wait()
        del buffer
        end = time.perf_counter()
        phases = {"encode": encoded - start, "commit": end - encoded, "both": end - start}
        return phases[phase] / count

    return Contender(sample, lambda: relative_error(out.numpy(), expected), 1e-5)


def batched(setup: Setup, phase: str, count: int = COUNT) -> Contender:
    return encoding(setup, mpsx.MatrixMultiplication(), [A, B], PRODUCT, phase, count)


def from_c(setup: Setup) -> Contender:
    source, libraries = Path(__file__).parents[1] / "encode_loop.c", mpsx.get_library_dir()
    flags = [f"-I{mpsx.get_include()}", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lmpsx"]
    with tempfile.TemporaryDirectory() as folder:
        built = f"{folder}/encode_loop.so"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", built, *flags], check=True)
        library = ctypes.CDLL(built)
    library.encode_loop.restype, library.mpsx_last_error.restype = ctypes.c_double, ctypes.c_char_p
    matrices, name = np.stack([A, B, np.full_like(A, np.nan)]), str(setup.device).encode()

    def sample() -> float:
        seconds: float = library.encode_loop(name, matrices.ctypes, COUNT)
        if seconds < 0:
            raise RuntimeError(library.mpsx_last_error().decode())
        return seconds / COUNT

    return Contender(sample, lambda: relative_error(matrices[2], PRODUCT), 1e-5)


def operands(setup: Setup) -> tuple[mpsx.NDArray, mpsx.NDArray, mpsx.NDArray]:
    a, b = (mpsx.asarray(values, device=setup.device) for values in (A, B))
    return a, b, runners.poisoned((4, 4), np.float32, setup.device)


def replayed(setup: Setup) -> Contender:
    a, b, out = operands(setup)
    matmul = mpsx.MatrixMultiplication()
    return runners.with_mpsx(
        setup, lambda buffer, _: matmul.encode(buffer, a, b, out=out), range(COUNT), PRODUCT, 1e-5
    )


def one_at_a_time(setup: Setup) -> Contender:
    a, b, out = operands(setup)
    matmul, device = mpsx.MatrixMultiplication(), setup.device

    def batch() -> None:
        for _ in range(COUNT):
            buffer = device.command_buffer()
            matmul.encode(buffer, a, b, out=out)
            buffer.commit()
            buffer.wait()

    return Contender(stopwatch(batch, COUNT), lambda: relative_error(out.numpy(), PRODUCT), 1e-5)


def numpy_calls(product: Callable[..., Any]) -> Contender:
    a, b, out = A, B, np.empty_like(A)

    def batch() -> None:
        for _ in range(COUNT):
            product(a, b, out=out)

    return Contender(stopwatch(batch, COUNT), lambda: relative_error(out, PRODUCT), 1e-5)


def torch_eager(setup: Setup, calls_per_wait: int) -> Contender:
    torch, place = runners.import_torch(setup)
    a, b, out = (runners.to_torch(setup, values) for values in (A, B, np.empty_like(A)))
    product, synchronize = torch.mm, getattr(torch, place).synchronize

    def batch() -> None:
        for _ in range(calls_per_wait):
            product(a, b, out=out)
        synchronize()

    return Contender(
        stopwatch(batch, calls_per_wait), lambda: relative_error(out.cpu().numpy(), PRODUCT), 1e-5
    )


def torch_graph(setup: Setup) -> Contender:
    torch, _ = runners.import_torch(setup)
    a, b, out = (runners.to_torch(setup, values) for values in (A, B, np.empty_like(A)))
    return runners.with_torch(setup, lambda _: torch.mm(a, b, out=out), range(COUNT), PRODUCT, 1e-5)


def mlx_lazy(setup: Setup) -> Contender:
    import mlx.core as mx

    a, b = mx.array(A), mx.array(B)
    return runners.with_mlx(setup, lambda _: a @ b, range(COUNT), PRODUCT, 1e-5)


def rows(setup: Setup) -> Iterator[Row]:
    numpy: dict[str, Callable[[], Contender]] = {
        "np.matmul": partial(numpy_calls, np.matmul),
        "np.dot": partial(numpy_calls, np.dot),
    }
    yield Row(
        "4x4 matmul, encode",
        {
            OURS: partial(batched, setup, "encode"),
            "(its commit and wait)": partial(batched, setup, "commit"),
            "(from C)": partial(from_c, setup),
            **numpy,
        },
    )
    yield Row(
        "4x4 matmul, 100,000 to a buffer, with commit and wait",
        {
            OURS: partial(batched, setup, "both", 100_000),
            "10,000 to a buffer": partial(batched, setup, "both", 10_000),
        },
    )
    batch = f"4x4 matmul, {COUNT} to a buffer, with commit and wait"
    replay = "4x4 matmul, replayed"
    single = "4x4 matmul, one buffer each, with commit and wait"
    if setup.on_cpu:
        yield Row(batch, {OURS: partial(batched, setup, "both"), **numpy})
        yield Row(replay, {OURS: partial(replayed, setup), **numpy})
        yield Row(single, {OURS: partial(one_at_a_time, setup), **numpy})
        return
    peers: dict[str, Callable[[], Contender]] = {"torch eager": partial(torch_eager, setup, COUNT)}
    if setup.device.kind == "metal":
        peers["mlx"] = partial(mlx_lazy, setup)
    yield Row(batch, {OURS: partial(batched, setup, "both"), **peers})
    if setup.device.kind == "cuda":
        peers = {"torch graph": partial(torch_graph, setup)}
    yield Row(replay, {OURS: partial(replayed, setup), **peers})
    yield Row(
        single, {OURS: partial(one_at_a_time, setup), "torch eager": partial(torch_eager, setup, 1)}
    )
