"""`mpsx demo`: every linear layer of a model in int4, on one command buffer, beside NumPy."""

import argparse
import math
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import mpsx
from mpsx.formats import Checkpoint

GROUP_SIZE = 32
TOLERANCE = 1e-5
ROUNDS = 5
ENCODES_TIMED = 2000

# NumPy is timed on float32 copies of the weights, which a large model has no room for.
NUMPY_BYTES = 4 << 30

# The linear layers of one block of a small Llama.
GENERATED_SHAPES = [(1024, 1024), (256, 1024), (2816, 1024)] * 2 + [(1024, 2816)]
GENERATED_BLOCKS = 4


class Layer(NamedTuple):
    linear: mpsx.Linear
    x: mpsx.NDArray
    out: mpsx.NDArray


class Workload:
    """The quantized layers, with what NumPy needs to check them and to race them."""

    def __init__(self, device: mpsx.Device) -> None:
        self.device = device
        self.random = np.random.default_rng(0)
        self.layers: list[Layer] = []
        self.expected: list[Any] = []  # in float64, from the quantized weights
        self.unquantized: list[Any] = []  # from the weights as they came
        self.dense: list[tuple[Any, Any, Any]] = []  # weight, x and out for the first layers
        self.weight_count = self.source_bytes = self.quantized_bytes = 0

    def add(self, name: str, weight: Any) -> None:
        try:
            quantized = mpsx.quantize(weight, "int4", group_size=GROUP_SIZE, device=self.device)
        except mpsx.InvalidValueError as error:
            raise mpsx.InvalidValueError(f"{name!r}: {error}") from None
        x = self.random.standard_normal((1, weight.shape[1]), np.float32)
        out = np.full((1, weight.shape[0]), np.nan, np.float32)
        on_device = (mpsx.asarray(array, device=self.device, copy=True) for array in (x, out))
        self.layers.append(Layer(mpsx.Linear(quantized), *on_device))

        dense = weight.astype(np.float32)
        self.expected.append(product_by_numpy(quantized, x[0]))
        self.unquantized.append(np.einsum("nk,k->n", dense, x[0]))
        self.weight_count += weight.size
        self.source_bytes += weight.nbytes
        self.quantized_bytes += quantized.nbytes
        if 4 * self.weight_count <= NUMPY_BYTES or not self.dense:
            self.dense.append((dense, x, out))

    def encode(self, layers: list[Layer]) -> mpsx.CommandBuffer:
        buffer = self.device.command_buffer()
        for linear, x, out in layers:
            linear.encode(buffer, x, out=out)
        return buffer

    def run_numpy(self) -> None:
        for weight, x, out in self.dense:
            np.matmul(x, weight.T, out=out)


def product_by_numpy(weight: mpsx.QuantizedArray, x: Any) -> Any:
    """`weight @ x` in float64 from the codes themselves, so that no kernel checks another."""
    codes, scale, minimum = (source.numpy() for source in weight.sources)
    x = np.pad(x.astype(np.float64), (0, -x.size % GROUP_SIZE)).reshape(-1, GROUP_SIZE)
    codes = np.pad(codes, ((0, 0), (0, x.size - codes.shape[1]))).reshape(len(codes), *x.shape)
    return (scale * np.einsum("ngk,gk->ng", codes, x) + minimum * x.sum(axis=1)).sum(axis=1)


def generated_weights() -> Iterator[tuple[str, Any]]:
    random = np.random.default_rng(1)
    for index, shape in enumerate(GENERATED_SHAPES * GENERATED_BLOCKS):
        weight = random.standard_normal(shape, np.float32) / math.sqrt(shape[1])
        yield f"layer {index}", weight.astype(ml_dtypes.bfloat16)


def mapped_weights(model: str) -> Iterator[tuple[str, Any]]:
    """Every float matrix. An embedding is one of the linear layers only as the tied output head."""
    checkpoint = Checkpoint(model, "cpu", mapped=True)
    has_own_head = "lm_head.weight" in checkpoint or "output.weight" in checkpoint
    for name in checkpoint:
        if has_own_head and ("embed_tokens" in name or "token_embd" in name):
            continue
        weight = checkpoint[name]
        if not isinstance(weight, mpsx.NDArray):
            continue
        if weight.ndim == 2 and weight.size and "float" in weight.dtype.name:
            yield name, weight.numpy(copy=False)


def errors(layers: list[Layer], references: list[Any]) -> Any:
    """Each layer's relative error."""
    results = (layer.out.numpy()[0] for layer in layers)
    return np.array(
        [
            np.linalg.norm(result - reference) / (np.linalg.norm(reference) or 1)
            for result, reference in zip(results, references, strict=True)
        ]
    )


def seconds_in_turns(*contenders: Callable[[], object]) -> list[float]:
    samples: list[list[float]] = [[] for _ in contenders]
    for _ in range(ROUNDS):
        for contender, times in zip(contenders, samples, strict=True):
            time.sleep(0.15)  # OpenBLAS's threads spin for about 0.1 s after a product
            contender()
            start = time.perf_counter()
            contender()
            times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in samples]


def encode_seconds(work: Workload) -> float:
    layers = work.layers * -(-ENCODES_TIMED // len(work.layers))
    samples = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        buffer = work.encode(layers)
        samples.append((time.perf_counter() - start) / len(layers))
        del buffer  # never committed, so discarded
    return statistics.median(samples)


def show(heading: str, text: str) -> None:
    print(f"{heading:<10}{text}", flush=True)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        help="a Hugging Face name, a folder or a safetensors file (default: generated weights)",
    )
    parser.add_argument("--device", help="metal, cuda or cpu (default: the first present)")


def run(arguments: argparse.Namespace) -> int:
    model, work = arguments.model, Workload(mpsx.device(arguments.device))
    threads = f", {mpsx.get_num_threads()} threads" if work.device.kind == "cpu" else ""
    show("device", f"{work.device.name} ({work.device.kind}{threads})")
    show("weights", "generated; pass --model for real ones" if model is None else model)
    for name, weight in generated_weights() if model is None else mapped_weights(model):
        work.add(name, weight)
    if not work.layers:
        raise mpsx.InvalidValueError(f"{model} has no unquantized float matrix to quantize")
    show(
        "layers",
        f"{len(work.layers)} linear, {work.weight_count / 1e6:.1f} million weights: "
        f"{work.source_bytes / 1e6:.1f} MB became {work.quantized_bytes / 1e6:.1f} MB "
        f"of int4 in groups of {GROUP_SIZE}",
    )

    program = work.encode(work.layers).compile()
    program.run()
    worst = errors(work.layers, work.expected).max()
    rounding = np.median(errors(work.layers, work.unquantized))
    kernels = Counter(entry.implementation for entry in program.profile())
    show("kernels", ", ".join(f"{name} x{count}" for name, count in kernels.most_common()))
    show("error", f"{worst:.1e} in the worst layer, against float64 NumPy on the same int4 weights")
    show(
        "", f"{rounding:.1e} in the median layer against the unquantized ones: int4's own rounding"
    )
    if not worst <= TOLERANCE:
        raise mpsx.DeviceError(f"the error is over {TOLERANCE:g}; `mpsx check` may say why")
    show("encode", f"{encode_seconds(work) * 1e9:.0f} ns a layer, from Python")

    raced = work.layers[: len(work.dense)]
    ours, numpy = seconds_in_turns(work.encode(raced).compile().run, work.run_numpy)
    which = f"all {len(raced)}" if len(raced) == len(work.layers) else f"the first {len(raced)}"
    show("replay", f"{ours * 1e3:.3f} ms for one row through {which} layers, as one Program")
    show("numpy", f"{numpy * 1e3:.3f} ms for the same in float32 on the CPU")
    show("speed", f"{numpy / ours:.1f} times NumPy's")
    return 0
