"""Compiled functions: the price of a call, what fusion gains, and the memory of temporaries."""

import gc
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import mpsx
from bench import runners
from bench.harness import OURS, Contender, Row, Setup, relative_error, stopwatch
from bench.suites import overhead
from mpsx import nn

CALLS = 1000
WIDTH = 64
RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.standard_normal((3, WIDTH, WIDTH), np.float32) / math.sqrt(WIDTH)
BIASES = RANDOM.standard_normal((3, WIDTH), np.float32)
ROW = RANDOM.standard_normal((1, WIDTH), np.float32)


def hundred_ops(a: Any, b: Any) -> Any:
    for _ in range(25):
        a = abs(a @ b) * 0.25 + 1
    return a


def mlp(layers: list[Callable[[Any], Any]], relu: Callable[[Any], Any], x: Any) -> Any:
    return layers[2](relu(layers[1](relu(layers[0](x)))))


def mlp_by_numpy() -> Any:
    layers = [
        partial(lambda w, b, x: x @ w.T + b, *pair) for pair in zip(WEIGHTS, BIASES, strict=True)
    ]
    return mlp(layers, partial(np.maximum, 0), ROW.astype(np.float64))


def calling(
    call: Callable[[Any], Any],
    x: Any,
    read: Callable[[Any], Any],
    expected: Any,
    count: int = CALLS,
    facts: dict[str, Any] | None = None,
) -> Contender:
    def batch() -> None:
        for _ in range(count):
            call(x)

    def error() -> float:
        return relative_error(read(call(x)), expected)

    return Contender(stopwatch(batch, count), error, 1e-5, facts or {})


def mlp_by_mpsx(setup: Setup, from_numpy: bool = False) -> Contender:
    weights, biases = (mpsx.asarray(each, device=setup.device) for each in (WEIGHTS, BIASES))
    layers = [nn.Linear(weight, bias) for weight, bias in zip(weights, biases, strict=True)]
    function = mpsx.compile(partial(mlp, layers, nn.ReLU()), device=setup.device)
    x = ROW if from_numpy else mpsx.asarray(ROW, device=setup.device)
    return calling(function, x, mpsx.NDArray.numpy, mlp_by_numpy())


def torch_mlp(setup: Setup) -> Callable[[Any], Any]:
    torch, _ = runners.import_torch(setup)
    weights, biases = (runners.to_torch(setup, each) for each in (WEIGHTS, BIASES))
    layers = [
        partial(torch.nn.functional.linear, weight=weight, bias=bias)
        for weight, bias in zip(weights, biases, strict=True)
    ]
    return partial(mlp, layers, torch.relu)


def mlp_by_torch(setup: Setup, as_graph: bool) -> Contender:
    torch, place = runners.import_torch(setup)
    function, synchronize = torch_mlp(setup), getattr(torch, place).synchronize
    x = runners.to_torch(setup, ROW)
    run = function
    if as_graph:
        function(x)  # a library's first call allocates, which a capture forbids
        graph, given = torch.cuda.CUDAGraph(), x.clone()
        with torch.cuda.graph(graph):
            result = function(given)

        def run(x: Any, keep_alive: object = function) -> Any:
            given.copy_(x)
            graph.replay()
            return result.clone()

    def waiting(x: Any) -> Any:
        y = run(x)
        synchronize()
        return y

    return calling(run if setup.on_cpu else waiting, x, lambda y: y.cpu().numpy(), mlp_by_numpy())


def mlp_by_onnxruntime() -> Contender:
    import onnxruntime
    from onnx import numpy_helper, parser

    model = parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 20]>
        mlp (float[1, {WIDTH}] x) => (float[1, {WIDTH}] y) {{
            a = Gemm<transB = 1>(x, w0, b0)
            b = Relu(a)
            c = Gemm<transB = 1>(b, w1, b1)
            d = Relu(c)
            y = Gemm<transB = 1>(d, w2, b2)
        }}""")
    for letter, arrays in (("w", WEIGHTS), ("b", BIASES)):
        for number, values in enumerate(arrays):
            model.graph.initializer.append(numpy_helper.from_array(values, f"{letter}{number}"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = mpsx.get_num_threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return calling(partial(session.run, ["y"]), {"x": ROW}, lambda y: y[0], mlp_by_numpy())


def gelu(library: Any, x: Any) -> Any:
    return 0.5 * x * (1 + library.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def rms_norm(library: Any, x: Any, weight: Any) -> Any:
    return x / library.sqrt(library.mean(x * x, axis=-1, keepdims=True) + 1e-6) * weight


def against_a_kernel(
    setup: Setup, name: str, formula: Callable[..., Any], kernel: Any, *shapes: tuple[int, ...]
) -> Row:
    def values() -> list[Any]:
        return [np.random.default_rng(1).standard_normal(shape, np.float32) for shape in shapes]

    def expected() -> Any:
        return formula(np, *(each.astype(np.float64) for each in values()))

    def by_mpsx(encode: Callable[..., mpsx.NDArray]) -> Contender:
        sources = [mpsx.asarray(each, device=setup.device, copy=True) for each in values()]
        out = runners.poisoned(shapes[0], np.float32, setup.device)
        return runners.with_mpsx(
            setup, lambda buffer, _: encode(buffer, *sources, out=out), [None], expected(), 1e-5
        )

    def by_torch() -> Contender:
        torch, _ = runners.import_torch(setup)
        sources = [runners.to_torch(setup, each) for each in values()]
        return runners.with_torch(
            setup, lambda _: formula(torch, *sources), [None], expected(), 1e-5, eager=True
        )

    contenders = {
        OURS: partial(by_mpsx, mpsx.compile(partial(formula, mpsx)).encode),
        f"nn.{type(kernel).__name__}": partial(by_mpsx, kernel.encode),
        "torch eager": by_torch,
    }
    return Row(f"{name} in operators, {'x'.join(map(str, shapes[0]))}", contenders)


def chain(library: Any, weight: Any, x: Any) -> Any:
    for _ in range(100):
        x = library.tanh(x @ weight) + 0.5
    return x


def chain_by_mpsx(setup: Setup, lengths: range) -> Contender:
    """Calls with each number of rows in turn, and counts the memory that then stays in use."""
    device, values = setup.device, np.repeat(ROW, lengths[-1], axis=0)
    weight, x = (mpsx.asarray(each, device=device) for each in (WEIGHTS[0] / 2, values))
    gc.collect()
    before = device.allocated_bytes
    function = mpsx.compile(partial(chain, mpsx, weight))
    for length in lengths:
        function(x[:length])
    facts = {"arrays held": round((device.allocated_bytes - before) / values.nbytes, 2)}
    expected = chain(np, WEIGHTS[0] / 2, values.astype(np.float64))
    return calling(function, x, mpsx.NDArray.numpy, expected, 1, facts)


def tracing(setup: Setup, ops: int) -> Contender:
    """The first call of a function, for each of its ops."""
    a, b = (mpsx.asarray(each, device=setup.device) for each in (overhead.A, overhead.B / 4))

    def long_function(a: Any, b: Any) -> Any:
        for _ in range(ops // 100):
            a = hundred_ops(a, b)
        return a

    def first_call() -> mpsx.NDArray:
        return mpsx.compile(long_function)(a, b)

    expected = long_function(overhead.A, overhead.B / 4)
    return Contender(
        stopwatch(first_call, ops), lambda: relative_error(first_call().numpy(), expected), 1e-4
    )


def rows(setup: Setup) -> Iterator[Row]:
    sources = [overhead.A, overhead.B / 4]
    function = mpsx.compile(hundred_ops)
    yield Row(
        "100 ops, encode",
        {
            OURS: partial(overhead.encoding, setup, function, sources, hundred_ops(*sources)),
            "one matmul": partial(overhead.batched, setup, "encode"),
        },
    )
    peers: dict[str, Callable[[], Contender]] = {"torch eager": partial(mlp_by_torch, setup, False)}
    if setup.on_cpu:
        peers["onnxruntime"] = mlp_by_onnxruntime
        peers["(given a NumPy array)"] = partial(mlp_by_mpsx, setup, True)
    elif setup.device.kind == "cuda":
        peers["torch graph"] = partial(mlp_by_torch, setup, True)
    yield Row(f"three-layer MLP on 1x{WIDTH}, a call", {OURS: partial(mlp_by_mpsx, setup), **peers})
    yield against_a_kernel(setup, "tanh GELU", gelu, nn.GELU("tanh"), (1 << 22,))
    yield against_a_kernel(setup, "RMS norm", rms_norm, nn.RMSNorm(), (1024, 4096), (4096,))
    yield Row(
        f"100 products and activations on 500x{WIDTH}",
        {
            OURS: partial(chain_by_mpsx, setup, range(500, 501)),
            "(after 500 lengths)": partial(chain_by_mpsx, setup, range(1, 501)),
        },
    )
    yield Row(
        "first call of 10,000 ops, for each op",
        {OURS: partial(tracing, setup, 10_000), "(of 100,000)": partial(tracing, setup, 100_000)},
    )
