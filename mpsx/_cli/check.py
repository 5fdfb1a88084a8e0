"""`mpsx check`: runs the conformance cases on each device and Metal route, and may time them.

It records how far Apple's kernels passed, and where they were faster, for the `auto` route.
"""

import argparse
import dataclasses
import json
import math
import sys
from collections.abc import Sequence

import mpsx
from mpsx._cli import check_bench
from mpsx._cli.check_record import write_record
from mpsx._cli.check_report import Report, print_report
from mpsx._cli.check_trials import Trials
from mpsx._cli.check_worker import Result, Worker, show_progress
from mpsx._conformance import CASES, Case

# `auto` comes last, to be run as the new record makes it.
ROUTES = ("portable", "apple", "auto")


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
    add("--bench", action="store_true", help="also time each route, beside MLX and PyTorch")
    add("--json", action="store_true", help="print the report as one JSON object")
    add("--timeout", type=seconds, default=300, metavar="SECONDS", help="for one problem (300)")
    add(
        "--budget",
        type=seconds,
        default=600,
        metavar="SECONDS",
        help="for trying Apple's kernels at other sizes, and again for timing them (600)",
    )


@dataclasses.dataclass
class DeviceCheck:
    device: mpsx.Device
    cases: Sequence[Case]
    options: argparse.Namespace
    report: Report
    trials: Trials = dataclasses.field(default_factory=Trials)

    @property
    def title(self) -> str:
        return self.device.kind + (f":{self.device.index}" if self.device.index else "")

    def run(self) -> None:
        if self.device.kind == "metal":
            self._check_metal([self.options.route] if self.options.route else ROUTES)
        else:
            self._run_cases(None)
            self._time_workloads([None])

    def _check_metal(self, routes: Sequence[str]) -> None:
        note = "Nothing was recorded, since that takes every case on the apple route."
        records = "apple" in routes and not self.options.text
        for route in routes:
            self._run_cases(route)
            if route == "apple":
                self._run_probes()
                if self.options.bench and "portable" in routes:
                    self._time_choices()
            if records and route != "portable":
                note = write_record(self.device, self.trials.evidence)
        self._time_workloads(routes)
        if records and self.options.bench:
            note = write_record(self.device, self.trials.evidence)
        self.report.notes.append(note)

    def _add_column(self, title: str, kernels: Sequence[str], results: Sequence[Result]) -> None:
        self.report.add_column(title, kernels, results)
        passed = sum(result.passed for result in results)
        print(f"{title}: {passed}/{len(results)} passed", file=sys.stderr, flush=True)

    def _run_cases(self, route: str | None) -> None:
        title = f"{self.title}/{route}" if route else self.title
        results: list[Result] = []
        with Worker(self.device, route, self.options.timeout) as worker:
            for case in self.cases:
                show_progress(title, len(results), len(self.cases))
                results.append(self.trials.run_case(worker, case))
        self._add_column(title, [case.kernel for case in self.cases], results)

    def _run_probes(self) -> None:
        results = self.trials.run_probes(self.device, self.options.timeout, self.options.budget)
        self._add_column("metal/sizes", [result.name for result in results], results)
        self.report.untried_sizes = self.trials.untried

    def _time_choices(self) -> None:
        portable = self.report.conformance["metal/portable"]
        sound = [kernel for kernel, cell in portable.items() if cell["passed"] == cell["run"]]
        failures = check_bench.time_choices(
            self.device, self.trials, sound, self.options.timeout, self.options.budget
        )
        for route, results in failures.items():
            self.report.add_findings(f"metal/{route} sizes", results)
        self.report.add_choices(self.trials.evidence)
        self.report.untimed_sizes = self.trials.untimed

    def _time_workloads(self, routes: Sequence[str | None]) -> None:
        if not self.options.bench:
            return
        kernels = {case.kernel for case in self.cases}
        contenders = check_bench.time_workloads(self.device, routes, kernels, self.options.timeout)
        self.report.add_speeds(self.title, contenders)
        for results in contenders.values():
            for failure in (result for result in results if not result.passed):
                self.trials.evidence.failed |= failure.calls


def run(arguments: argparse.Namespace) -> int:
    cases = [
        case for case in CASES if arguments.text in case.name and (arguments.slow or not case.slow)
    ]
    if not cases:
        raise mpsx.InvalidValueError(f"no case has {arguments.text!r} in its name")
    report = Report(peers=check_bench.peer_versions() if arguments.bench else {})
    for device in [mpsx.device(arguments.device)] if arguments.device else mpsx.devices():
        DeviceCheck(device, cases, arguments, report).run()
    if arguments.json:
        print(json.dumps(dataclasses.asdict(report), indent=2))
    else:
        print_report(report)
    return int(bool(report.findings))
