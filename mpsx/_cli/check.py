"""`mpsx check`: runs the conformance cases on each device and Metal route.

It records which uses of Apple's kernels passed, for the `auto` route.
"""

import argparse
import math
import os
import sys
import tempfile
import textwrap
from collections.abc import Sequence
from pathlib import Path

import mpsx
from mpsx._cli import info
from mpsx._cli.check_worker import MESSAGE_LINES, Result, Worker
from mpsx._conformance import CASES, Case
from mpsx._native.library import cache_directory

# `auto` comes last, to be run as the new record makes it.
ROUTES = ("portable", "apple", "auto")

Columns = dict[str, list[Result]]


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", help="check only this one: metal, cuda, cuda:1 or cpu")
    add("--route", choices=ROUTES, help="check only this route of Metal")
    add("-k", dest="text", default="", help="only cases with TEXT in their name; records nothing")
    add("--slow", action="store_true", help="also run the cases that need gigabytes or minutes")
    add("--timeout", type=seconds, default=300, metavar="SECONDS", help="for one case (300)")


def run_cases(
    title: str, device: mpsx.Device, route: str | None, cases: Sequence[Case], timeout: float
) -> list[Result]:
    results: list[Result] = []
    with tempfile.TemporaryDirectory() as folder:
        worker = Worker(f"{device.kind}:{device.index}", route, Path(folder))
        try:
            for case in cases:
                if sys.stderr.isatty():
                    print(f"\r{title}: {len(results)}/{len(cases)}", end="\r", file=sys.stderr)
                results.append(worker.run(case.name, timeout))
        finally:
            worker.stop()
    print(f"{title}: {tally(results)} passed", file=sys.stderr, flush=True)
    return results


def tally(results: Sequence[Result]) -> str:
    return f"{sum(result.verdict == 'passed' for result in results)}/{len(results)}"


def judge_keys(results: Sequence[Result]) -> dict[str, str]:
    """A key passes if a passing case's profile shows it, and no other case so much as began it."""
    verdicts: dict[str, str] = {}
    for result in results:
        if result.verdict == "passed":
            for key in result.apple_keys & result.implementations:
                verdicts.setdefault(key, "passed")
        else:
            verdicts.update(dict.fromkeys(result.apple_keys, "failed"))
    return dict(sorted(verdicts.items()))


def record(device: mpsx.Device, verdicts: dict[str, str]) -> str:
    """Writes the file that the back end reads as it opens, and says what came of that."""
    directory = cache_directory()
    if directory is None:
        return "Nothing was recorded: there is no cache directory. Set MPSX_CACHE_DIR."
    path = Path(directory, device.details["check record"])
    draft = path.with_suffix(f".{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text("".join(f"{verdict} {key}\n" for key, verdict in verdicts.items()))
        draft.replace(path)
    except OSError as error:
        return f"Nothing was recorded: {error}. Set MPSX_CACHE_DIR to a folder you can write."
    passed = list(verdicts.values()).count("passed")
    return (
        f"Recorded in {path}: the auto route takes the {passed} uses of Apple's kernels that "
        f"passed, and avoids the {len(verdicts) - passed} that failed."
    )


def check_metal(
    device: mpsx.Device, cases: Sequence[Case], arguments: argparse.Namespace, columns: Columns
) -> str:
    note = "Nothing was recorded, since that takes every case on the apple route."
    evidence: list[Result] = []
    for route in [arguments.route] if arguments.route else ROUTES:
        title = f"metal/{route}"
        columns[title] = run_cases(title, device, route, cases, arguments.timeout)
        evidence += columns[title]
        if "metal/apple" in columns and not arguments.text:
            note = record(device, judge_keys(evidence))
    return note


def print_table(cases: Sequence[Case], columns: Columns) -> None:
    rows = [["passed", *columns]]
    for kernel in dict.fromkeys(case.kernel for case in cases):
        row = [kernel]
        for results in columns.values():
            own = [each for case, each in zip(cases, results, strict=True) if case.kernel == kernel]
            row.append(tally(own) + ("*" if any(each.apple_keys for each in own) else ""))
        rows.append(row)
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    if any(result.apple_keys for results in columns.values() for result in results):
        print("* some of these ran on Apple's kernels")


def print_findings(columns: Columns) -> int:
    findings = [
        (title, result)
        for title, results in columns.items()
        for result in results
        if result.verdict != "passed"
    ]
    for title, result in findings:
        print(f"\n{title}: {result.case}: {result.verdict}")
        lines = result.message.splitlines()[: MESSAGE_LINES + 1]
        lines += [f"used {key}" for key in sorted(result.apple_keys)]
        print(textwrap.indent("\n".join(lines), "    "))
    return len(findings)


def run(arguments: argparse.Namespace) -> int:
    cases = [
        case for case in CASES if arguments.text in case.name and (arguments.slow or not case.slow)
    ]
    if not cases:
        raise mpsx.InvalidValueError(f"no case has {arguments.text!r} in its name")
    columns: Columns = {}
    notes = []
    for device in [mpsx.device(arguments.device)] if arguments.device else mpsx.devices():
        if device.kind == "metal":
            notes.append(check_metal(device, cases, arguments, columns))
        else:
            title = f"{device.kind}:{device.index}" if device.index else device.kind
            columns[title] = run_cases(title, device, None, cases, arguments.timeout)

    print("```")
    info.print_facts(info.gather())
    print()
    print_table(cases, columns)
    findings = print_findings(columns)
    print("```")
    for note in notes:
        print(note)
    if findings:
        print(f"Findings: {findings}. Please paste the report above into a bug.")
    else:
        print("Every case passed.")
    return int(findings > 0)
