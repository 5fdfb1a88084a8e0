"""Summarizes a row's outcomes as a record for JSON, and prints it."""

from typing import Any

import numpy as np

from bench import ceilings
from bench.harness import OURS, Outcome, Row, Setup

Record = dict[str, Any]


def summarize_contender(outcome: Outcome, ours: Outcome) -> Record:
    record: Record = {"status": outcome.status}
    if not outcome.samples:
        return record | {"reason": outcome.reason}
    low, median, high = np.percentile(outcome.samples, [25, 50, 75]).tolist()
    record |= {
        "seconds": median,
        "spread": (high - low) / median,
        "samples": outcome.samples,
        "error": outcome.error,
        "facts": outcome.facts,
    }
    if ours.samples and outcome is not ours:
        # Pairing the samples of each round cancels the machine's slow drifts.
        record["speedup"] = float(np.median(np.divide(outcome.samples, ours.samples)))
    return record


def summarize(suite: str, row: Row, outcomes: dict[str, Outcome], setup: Setup) -> Record:
    contenders = {
        name: summarize_contender(outcome, outcomes[OURS]) for name, outcome in outcomes.items()
    }
    record: Record = {"suite": suite, "name": row.name, "unit": row.unit, "curve": row.curve}
    if seconds := contenders[OURS].get("seconds"):
        if row.nbytes:
            record["bytes_per_second"] = row.nbytes / seconds
            record["bandwidth_ceiling"] = ceilings.bandwidth(setup)
        if row.flops:
            record["flop_per_second"] = row.flops / seconds
            record["flop_ceiling"] = ceilings.flop_rate(setup)
    return record | {"contenders": contenders}


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.4g} {unit}"
    return f"{seconds * 1e9:.4g} ns"


def describe_contender(contender: Record, unit: str | None) -> str:
    if "seconds" not in contender:
        return f"{contender['status'].upper()}: {contender['reason']}"
    parts = [f"{duration(contender['seconds']):>9} ±{contender['spread']:4.0%}"]
    if unit:
        parts.append(f"{1 / contender['seconds']:.1f} {unit}/s")
    parts.append(f"error {contender['error']:.0e}")
    if "speedup" in contender:
        parts.append(f"mpsx is {contender['speedup']:.2f}x")
    parts += [f"{name}={value}" for name, value in contender["facts"].items()]
    return "  ".join(parts)


def describe(record: Record) -> str:
    heading = [f"{record['suite']}: {record['name']}"]
    for rate, ceiling, unit in (
        ("bytes_per_second", "bandwidth_ceiling", "GB/s"),
        ("flop_per_second", "flop_ceiling", "GFLOP/s"),
    ):
        if rate in record:
            share = f", {record[rate] / record[ceiling]:.0%} of ceiling" if record[ceiling] else ""
            heading.append(f"[{record[rate] / 1e9:.1f} {unit}{share}]")
    lines = [
        f"  {name:<24}{describe_contender(contender, record['unit'])}"
        for name, contender in record["contenders"].items()
    ]
    return "\n".join(["  ".join(heading), *lines])
