"""`mpsx check --bench`: times each route and peer, once its result has been found right."""

import contextlib
import importlib.metadata
import statistics
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import mpsx
from mpsx._cli.check_peers import PEERS, AbsentError
from mpsx._cli.check_trials import Trials, vouched_calls
from mpsx._cli.check_worker import Result, Worker, show_progress
from mpsx._conformance.arrays import gather, identity
from mpsx._conformance.codes import INT4
from mpsx._conformance.operand import TRANSPOSED, Operand, Placed
from mpsx._conformance.problem import ROUNDOFF, Problem, verify
from mpsx._conformance.quantized import dequantize, linear
from mpsx._conformance.sizes import Probe, product_probe

# A batch of calls shares one wait for the device.
MOST_CALLS, BATCH_SECONDS = 16, 0.02
FEWEST_BATCHES = 3
# How long one contender is timed: for the report's table, and for a choice of route.
TABLE_SECONDS, CHOICE_SECONDS = 0.2, 0.03
# Peers may sum in the operands' own type.
PEER_ROUNDOFFS = 32


@dataclass(frozen=True)
class Workload:
    name: str
    kernel: str
    operation: str  # the peers' method
    probe: Probe


def _workloads() -> Iterator[Workload]:
    int4 = replace(INT4, group=64, floats="bfloat16")
    for dtype, coding, m, side in [
        ("float32", None, 1, 4096),
        ("float32", None, 512, 1024),
        ("float16", None, 512, 1024),
        ("bfloat16", None, 512, 1024),
        ("bfloat16", int4, 1, 4096),
        ("bfloat16", int4, 512, 1024),
    ]:
        arguments = {"x": (m, side), "n": side, "dtype": dtype, "coding": coding}
        probe = product_probe(linear, arguments, m, side, side)
        name = f"Linear {'int4' if coding else dtype} {m}x{side}x{side}"
        yield Workload(name, "Linear", "int4" if coding else "dense", probe)
    square = {"shape": (2048, 2048)}
    probe = Probe(dequantize, {**square, "coding": int4})
    yield Workload("Dequantize int4 2048x2048", "AffineInt4Dequantize", "dequantize", probe)
    probe = Probe(gather, {**square, "indices": (2048,)})
    yield Workload("Gather float32 2048x2048", "Gather", "gather", probe)
    probe = Probe(identity, {**square, "layout": TRANSPOSED})
    yield Workload("Transpose float32 2048x2048", "Identity", "transpose", probe)


WORKLOADS = list(_workloads())


def seconds_per_call(prepare: Callable[[int], Callable[[], object]], duration: float) -> float:
    """The median, by the host's clock. What `prepare(n)` gives makes n calls, and waits."""

    def sample(batch: Callable[[], object]) -> float:
        start = time.perf_counter()
        batch()
        return time.perf_counter() - start

    single = prepare(1)
    single()
    calls = max(1, min(MOST_CALLS, int(BATCH_SECONDS / sample(single))))
    batch = prepare(calls)
    samples: list[float] = []
    while len(samples) < FEWEST_BATCHES or sum(samples) < duration:
        samples.append(sample(batch))
    return statistics.median(samples) / calls


def _place(operand: Operand, device: mpsx.Device) -> mpsx.NDArray:
    return Placed(operand, device).array


def time_mpsx(probe: Probe, duration: float, device: mpsx.Device) -> dict[str, Any]:
    problem = probe.problem()
    implementations = sorted(verify(problem, device))
    kernel = problem.kernel(*(_place(each, device) for each in problem.held), device=device)
    sources = [_place(each, device) for each in problem.sources]
    out = _place(Operand(problem.expected, problem.out_dtype, problem.out_layout), device)

    def prepare(calls: int) -> Callable[[], object]:
        cb = device.command_buffer()
        for _ in range(calls):
            problem.encode(kernel, cb, *sources, out=out)
        return cb.compile().run

    return {"implementations": implementations, "seconds": seconds_per_call(prepare, duration)}


def _check_peer(got: Any, problem: Problem) -> None:
    expected = problem.expected
    if got.shape != expected.shape:
        raise AssertionError(f"the result has the shape {got.shape}, not {expected.shape}")
    if problem.tolerance is None:
        if not np.array_equal(got, expected, equal_nan=True):
            raise AssertionError("the result has other values than the source")
        return
    error = np.linalg.norm(got - expected) / np.linalg.norm(expected)
    bound = max(problem.tolerance.relative, PEER_ROUNDOFFS * ROUNDOFF[problem.out_dtype])
    if not error <= bound:
        raise AssertionError(f"the relative error is {error:.3g}, over {bound:.3g}")


def time_peer(name: str, workload: Workload, device: mpsx.Device) -> dict[str, Any]:
    try:
        peer = PEERS[name](device)
        problem = workload.probe.problem()
        operation = getattr(peer, workload.operation)(*problem.sources, *problem.held)
    except (ImportError, AbsentError) as error:
        return {"verdict": "absent", "message": str(error)}
    _check_peer(peer.read(operation()), problem)

    def prepare(calls: int) -> Callable[[], object]:
        return lambda: peer.finish([operation() for _ in range(calls)])

    return {"seconds": seconds_per_call(prepare, TABLE_SECONDS)}


def peer_versions() -> dict[str, str | None]:
    """None for a peer that is not installed."""
    versions: dict[str, str | None] = dict.fromkeys(PEERS)
    for name in PEERS:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def time_workloads(
    device: mpsx.Device, routes: Sequence[str | None], kernels: Collection[str], timeout: float
) -> dict[str, list[Result]]:
    """Each contender's results. All do one workload before any does the next."""
    peers = [name for name, version in peer_versions().items() if version]
    workloads = [each for each in WORKLOADS if each.kernel in kernels]
    with contextlib.ExitStack() as stack:
        workers = {route or "mpsx": Worker(device, route, timeout) for route in routes}
        workers |= {name: Worker(device, None, timeout) for name in peers}
        results: dict[str, list[Result]] = {name: [] for name in workers}
        for worker in workers.values():
            stack.enter_context(worker)
        for done, workload in enumerate(workloads):
            show_progress(f"{device.kind} speed", done, len(workloads))
            for name, worker in workers.items():
                task = partial(time_mpsx, workload.probe, TABLE_SECONDS)
                if name in peers:
                    task = partial(time_peer, name, workload)
                results[name].append(worker.run(workload.name, task))
    return results


def time_choices(
    device: mpsx.Device, trials: Trials, kernels: Collection[str], timeout: float, seconds: float
) -> dict[str, list[Result]]:
    """Times Apple's kernels against the portable ones, for `auto`, and gives each route's failures.

    `kernels` are those whose portable cases all passed, since no other may win.
    """
    deadline = time.monotonic() + seconds
    probes = [(each.kernel, each.probe) for each in WORKLOADS]
    probes += [(each.kernel, each.probe) for each in trials.passed if each.probe.is_timed]
    failures: dict[str, list[Result]] = {"apple": [], "portable": []}
    with Worker(device, "apple", timeout) as apple, Worker(device, "portable", timeout) as portable:
        for done, (kernel, probe) in enumerate(probes):
            show_progress("metal/choices", done, len(probes))
            if kernel not in kernels:
                continue
            if time.monotonic() >= deadline:
                trials.untimed += 1
                continue
            task = partial(time_mpsx, probe, CHOICE_SECONDS)
            results = {"apple": apple.run(kernel, task), "portable": portable.run(kernel, task)}
            trials.weigh(probe, results["apple"])
            theirs, ours = results["apple"].seconds, results["portable"].seconds
            if theirs and ours:
                for call in vouched_calls(probe.build, results["apple"]):
                    trials.evidence.seconds[call] = theirs, ours
            for route, result in results.items():
                if not result.passed:
                    failures[route].append(replace(result, message=f"{probe}: {result.message}"))
    return failures
