"""`mpsx bench`: the report goes to standard output, and progress to standard error."""

import argparse
import json
import math
import resource
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

import mpsx
from mpsx._cli import bench_peer
from mpsx.onnx import Model, TensorInfo, load

Shape = tuple[int, ...]
Report = dict[str, Any]

PERCENTILES = (50, 90, 99)
FEWEST_RUNS = 5
SLOWEST_SHOWN = 8
QUIET_SECONDS = 0.5  # a shorter load draws no progress


def named_shape(text: str) -> tuple[str, Shape]:
    name, _, lengths = text.rpartition("=")
    parts = lengths.split("x") if lengths else []
    if not name or not all(part.isdecimal() for part in parts):
        raise argparse.ArgumentTypeError("must be like input_ids=1x128")
    return name, tuple(map(int, parts))


def duration(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be 0 or more")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL.onnx")
    add(
        "--shape",
        type=named_shape,
        action="append",
        default=[],
        metavar="NAME=1x128",
        help="an input's shape, or the length of a named axis; repeatable (default: lengths of 1)",
    )
    add("--device", help="metal, cuda or cpu (default: the first present)")
    add("--dtype", choices=["float16", "bfloat16"], help="run a float32 model in that type")
    add("--quantize", choices=["int4", "int4-symmetric", "int8", "nf4"], help="as it loads")
    add("--seconds", type=duration, default=2.0, metavar="S", help="to time for (default: 2)")
    add("--json", action="store_true", help="print one JSON object")


def choose_shapes(inputs: Sequence[TensorInfo], given: Mapping[str, Shape]) -> dict[str, Shape]:
    """An axis takes the length that an axis of the same name was given, or else 1."""
    names = [info.name for info in inputs]
    axes = sorted({axis for info in inputs for axis in info.shape or () if isinstance(axis, str)})
    lengths: dict[object, int] = {}
    for name, shape in given.items():
        if name in names:
            lengths.update(zip(inputs[names.index(name)].shape or (), shape, strict=False))
        elif name in axes and len(shape) == 1:
            lengths[name] = shape[0]
        else:
            raise mpsx.InvalidValueError(
                f"--shape {name!r} is neither one of the inputs {names}, "
                f"nor one length for one of the axes {axes}"
            )
    lengths[None] = 1
    shapes = {}
    for name, _, declared in inputs:
        if declared is None and name not in given:
            raise mpsx.InvalidValueError(f"the file gives input {name!r} no shape; use --shape")
        usual = (axis if isinstance(axis, int) else lengths.get(axis, 1) for axis in declared or ())
        shapes[name] = given.get(name, tuple(usual))
    return shapes


def make_input(info: TensorInfo, shape: Shape, random: np.random.Generator) -> Any:
    """Normal floats, and otherwise ones, which suit tokens, masks and lengths alike."""
    dtype = info.dtype or mpsx.float32
    try:
        if mpsx.isdtype(dtype, "real floating"):
            return np.asarray(random.standard_normal(shape, np.float32), dtype.dtype)
        return np.ones(shape, dtype.dtype)
    except ValueError as error:
        raise mpsx.InvalidValueError(f"input {info.name!r} of shape {shape}: {error}") from error


def time_runs(call: Callable[[], object], seconds: float) -> Report:
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(samples) < FEWEST_RUNS:
        call()
        samples.append(time.perf_counter() - start)
    found = np.percentile(samples, PERCENTILES).tolist()
    return {"runs": len(samples)} | {f"p{p}": x for p, x in zip(PERCENTILES, found, strict=True)}


def slowest_commands(entries: Sequence[mpsx.ProfileEntry]) -> list[Report]:
    """Commands of one op and implementation count together, under the slowest one's node."""
    groups = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: -entry.time):
        groups[entry.op, entry.implementation].append(entry)
    totals = Counter({key: sum(entry.time for entry in group) for key, group in groups.items()})
    return [
        {
            "op": key[0],
            "implementation": key[1],
            "count": len(groups[key]),
            "seconds": seconds,
            "share": seconds / (totals.total() or 1),
            "slowest_node": groups[key][0].label,
        }
        for key, seconds in totals.most_common(SLOWEST_SHOWN)
    ]


def largest_difference(ours: Any, theirs: Any) -> float:
    """Infinite if the shapes differ, or if only one of two elements is NaN."""
    ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
    if ours.shape != theirs.shape:
        return math.inf
    differs = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    gaps = abs(ours[differs] - theirs[differs])
    return math.inf if np.isnan(gaps).any() else float(gaps.max(initial=0))


def compare(
    arguments: argparse.Namespace, inputs: Mapping[str, Any], results: Mapping[str, Any]
) -> Report | None:
    """None if onnxruntime is not installed."""
    try:
        version = bench_peer.import_onnxruntime().__version__
    except ImportError:
        return None
    try:
        session = bench_peer.open_session(arguments.model, mpsx.device(arguments.device))
        expected = session.run(list(results), inputs)
    except Exception as error:  # its errors have no other base
        return {"version": version, "error": " ".join(str(error).split())}
    gap = max(map(largest_difference, (x.numpy() for x in results.values()), expected))
    return {
        "version": version,
        "provider": session.get_providers()[0],
        "latency": time_runs(lambda: session.run(None, inputs), arguments.seconds),
        "largest_difference": gap if gap < math.inf else None,
    }


def load_with_progress(arguments: argparse.Namespace) -> Model:
    with tqdm(desc="loading", unit=" tensors", leave=False, delay=QUIET_SECONDS) as bar:

        def advance(done: int, total: int) -> None:
            bar.total = total
            bar.update()

        options = {name: vars(arguments)[name] for name in ("device", "dtype", "quantize")}
        return load(arguments.model, progress=advance, **options)


def measure(arguments: argparse.Namespace) -> Report:
    device, start = mpsx.device(arguments.device), time.perf_counter()
    model = load_with_progress(arguments)
    load_seconds = time.perf_counter() - start
    shapes, random = choose_shapes(model.inputs, dict(arguments.shape)), np.random.default_rng(0)
    inputs = {info.name: make_input(info, shapes[info.name], random) for info in model.inputs}

    def call() -> object:  # from the host and back to it, as onnxruntime's `run` is
        return [np.asarray(result) for result in model(**inputs).values()]

    before, start = device.allocated_bytes, time.perf_counter()
    results = model(**inputs)
    first_seconds, working = time.perf_counter() - start, device.allocated_bytes - before
    latency = time_runs(call, arguments.seconds)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "device": device.name,
        "threads": mpsx.get_num_threads(),
        "inputs": shapes,
        "load_seconds": load_seconds,
        "first_call_seconds": first_seconds,
        "latency": latency,
        "memory": {
            "weights": model.nbytes,
            "working": max(working, 0),
            "process_peak": peak if sys.platform == "darwin" else peak * 1024,
        },
        "slowest": slowest_commands(model.profile(**inputs)),
        "onnxruntime": compare(arguments, inputs, results),
    }


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{3 if seconds < 1e-2 else 1}f} ms"


def describe_latency(latency: Report) -> str:
    times = ", ".join(f"p{p} {milliseconds(latency[f'p{p}'])}" for p in PERCENTILES)
    return f"{times}, over {latency['runs']} runs"


def describe_peer(peer: Report | None, median: float) -> list[str]:
    if peer is None:
        return ["not installed"]
    if "error" in peer:
        return [f"{peer['version']} cannot run it: {peer['error']!a}"]
    gap = peer["largest_difference"]
    return [
        f"{peer['version']}, {peer['provider']}: {describe_latency(peer['latency'])}",
        f"mpsx is {peer['latency']['p50'] / median:.2f} times as fast",
        "the results differ in shape, or in where they are not finite"
        if gap is None
        else f"the largest difference is {gap:.2g}",
    ]


def describe(report: Report) -> str:
    memory = {name: f"{count / 1e6:.1f} MB" for name, count in report["memory"].items()}
    sections = {
        "device": [f"{report['device']}, {report['threads']} threads on the CPU"],
        "inputs": [f"{name!r} {shape}" for name, shape in report["inputs"].items()],
        "load": [milliseconds(report["load_seconds"])],
        "first call": [milliseconds(report["first_call_seconds"])],
        "latency": [describe_latency(report["latency"])],
        "memory": [
            f"{memory['weights']} of weights, {memory['working']} of temporaries and results; "
            f"the process peaked at {memory['process_peak']}"
        ],
        "slowest": [
            f"{each['share']:4.0%} {milliseconds(each['seconds']):>10}  {each['count']} x "
            f"{each['op']} ({each['implementation']})  {each['slowest_node'] or ''}".rstrip()
            for each in report["slowest"]
        ],
        "onnxruntime": describe_peer(report["onnxruntime"], report["latency"]["p50"]),
    }
    return "\n".join(
        f"{'' if index else heading:<13}{line}"
        for heading, lines in sections.items()
        for index, line in enumerate(lines)
    )


def run(arguments: argparse.Namespace) -> int:
    report = measure(arguments)
    print(json.dumps(report, indent=1) if arguments.json else describe(report))
    return 0
