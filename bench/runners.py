"""Turns a library's calls into a Contender. Every library is timed by the same host clock."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import mpsx
from bench import binding
from bench.harness import Contender, Setup, relative_error, stopwatch

# A graph this long hides the cost of launching it and of waiting for it.
GRAPH_OPERATIONS = 96


def repeated(setup: Setup, operands: Sequence[Any]) -> list[Any]:
    return list(operands) * (1 if setup.on_cpu else -(-GRAPH_OPERATIONS // len(operands)))


def poisoned(shape: tuple[int, ...], dtype: Any, device: mpsx.Device) -> mpsx.NDArray:
    """A destination full of NaN, so that an element left unwritten is an error."""
    return mpsx.asarray(np.full(shape, np.nan, dtype), device=device)


def with_mpsx(
    setup: Setup,
    encode: Callable[[mpsx.CommandBuffer, Any], mpsx.NDArray],
    operands: Sequence[Any],
    expected: Any,
    tolerance: float,
) -> Contender:
    """Replays one Program that holds `encode(buffer, operand)` for every operand."""
    operands = repeated(setup, operands)
    buffer = setup.device.command_buffer()
    results = [encode(buffer, operand) for operand in operands]
    program = buffer.compile()
    return Contender(
        stopwatch(program.run, len(operands)),
        lambda: relative_error(results[-1].numpy(), expected),
        tolerance,
        {"kernel": program.profile()[-1].implementation},
    )


def with_numpy(
    call: Callable[[Any], Any], operands: Sequence[Any], expected: Any, tolerance: float
) -> Contender:
    def batch() -> None:
        for operand in operands:
            call(operand)

    return Contender(
        stopwatch(batch, len(operands)),
        lambda: relative_error(call(operands[-1]), expected),
        tolerance,
    )


def import_torch(setup: Setup) -> tuple[Any, str]:
    """torch, with as many threads as mpsx, and its name for the device."""
    torch = binding.load_torch()
    torch.set_num_threads(mpsx.get_num_threads())
    if setup.device.kind == "cuda":
        if not torch.cuda.is_available():
            raise ImportError("torch was built without CUDA")
        torch.cuda.set_device(setup.device.index)
    return torch, {"metal": "mps"}.get(setup.device.kind, setup.device.kind)


def to_torch(setup: Setup, values: Any) -> Any:
    torch, place = import_torch(setup)
    values = np.ascontiguousarray(values)
    if values.dtype.name == "bfloat16":
        return torch.from_numpy(values.view(np.int16)).view(torch.bfloat16).to(place)
    return torch.from_numpy(values).to(place)


def with_torch(
    setup: Setup,
    call: Callable[[Any], Any],
    operands: Sequence[Any],
    expected: Any,
    tolerance: float,
    *,
    eager: bool = False,
) -> Contender:
    """On CUDA the calls are captured once and replayed as a graph, unless `eager`."""
    torch, place = import_torch(setup)
    operands = repeated(setup, operands)
    synchronize = getattr(torch, place).synchronize
    result: Any = None

    def launch() -> None:
        nonlocal result
        for operand in operands:
            result = call(operand)

    start = launch
    if place == "cuda" and not eager:
        call(operands[0])  # a library's first call allocates, which a capture forbids
        synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            launch()
        start = graph.replay

    def batch(keep_alive: object = launch) -> None:  # a graph does not hold its tensors
        start()
        synchronize()

    return Contender(
        binding.on_first_core(stopwatch(batch, len(operands))),
        lambda: relative_error(result.float().cpu().numpy(), expected),
        tolerance,
    )


def with_mlx(
    setup: Setup,
    call: Callable[[Any], Any],
    operands: Sequence[Any],
    expected: Any,
    tolerance: float,
) -> Contender:
    """Builds every operation, then evaluates them all at once."""
    import mlx.core as mx

    operands = repeated(setup, operands)
    return Contender(
        stopwatch(lambda: mx.eval([call(operand) for operand in operands]), len(operands)),
        lambda: relative_error(np.array(call(operands[-1]).astype(mx.float32)), expected),
        tolerance,
    )
