"""The report of `mpsx check`: one set of facts, printed as text or as JSON."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from mpsx._cli import info
from mpsx._cli.check_record import Evidence
from mpsx._cli.check_worker import MESSAGE_LINES, Result

# One broken kernel fails many probes alike. The JSON has them all.
MOST_FINDINGS_OF_A_NAME = 3

Facts = dict[str, Any]


@dataclass
class Report:
    installation: Facts = field(default_factory=info.gather)
    conformance: dict[str, dict[str, Facts]] = field(default_factory=dict)  # by column and kernel
    findings: list[Facts] = field(default_factory=list)
    peers: dict[str, str | None] = field(default_factory=dict)
    speed: dict[str, dict[str, dict[str, Facts]]] = field(default_factory=dict)
    choices: list[Facts] = field(default_factory=list)
    untried_sizes: int = 0
    untimed_sizes: int = 0
    notes: list[str] = field(default_factory=list)

    def add_column(self, title: str, kernels: Sequence[str], results: Sequence[Result]) -> None:
        column = self.conformance[title] = {}
        for kernel, result in zip(kernels, results, strict=True):
            cell = column.setdefault(kernel, {"passed": 0, "run": 0, "apple": False})
            cell["passed"] += result.passed
            cell["run"] += 1
            cell["apple"] |= bool(result.calls)
        self.add_findings(title, results)

    def add_findings(self, title: str, results: Sequence[Result]) -> None:
        self.findings += [
            {
                "where": title,
                "name": result.name,
                "verdict": result.verdict,
                "message": result.message,
                "calls": [str(call) for call in sorted(result.calls)],
            }
            for result in results
            if not result.passed
        ]

    def add_speeds(self, title: str, contenders: dict[str, list[Result]]) -> None:
        for contender, results in contenders.items():
            for result in results:
                self.speed.setdefault(title, {}).setdefault(result.name, {})[contender] = {
                    "seconds": result.seconds,
                    "verdict": result.verdict,
                    "message": result.message,
                    "apple": bool(result.completed_calls),
                }
            if contender not in self.peers:
                self.add_findings(f"{title}/{contender} speed", results)

    def add_choices(self, evidence: Evidence) -> None:
        self.choices += [
            {"key": call.key, "shapes": call.shapes, "apple": apple, "portable": portable}
            for call, (apple, portable) in sorted(evidence.seconds.items())
        ]


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    print()
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    if any(cell.endswith("*") for row in rows for cell in row):
        print("* Apple's kernels ran here")


def _print_conformance(report: Report) -> None:
    def tally(cell: Facts | None) -> str:
        return f"{cell['passed']}/{cell['run']}{'*' * cell['apple']}" if cell else "-"

    columns = report.conformance.values()
    kernels = dict.fromkeys(kernel for column in columns for kernel in column)
    rows = [[kernel, *(tally(column.get(kernel)) for column in columns)] for kernel in kernels]
    _print_table([["passed", *report.conformance], *rows])
    if report.untried_sizes:
        print(f"{report.untried_sizes} sizes were left untried; a larger --budget reaches them")


def _print_speeds(title: str, workloads: dict[str, dict[str, Facts]]) -> None:
    def figure(cell: Facts) -> str:
        if cell["seconds"] is None:
            return str(cell["verdict"])
        return f"{cell['seconds'] * 1e6:,.1f}{'*' * cell['apple']}"

    rows = [[name, *map(figure, cells.values())] for name, cells in workloads.items()]
    _print_table([[f"{title}, microseconds a call", *next(iter(workloads.values()))], *rows])
    reasons = (
        f"{contender}: {cell['verdict']}: {cell['message'].partition(chr(10))[0]}"
        for cells in workloads.values()
        for contender, cell in cells.items()
        if cell["seconds"] is None
    )
    for reason in dict.fromkeys(reasons):
        print(reason)


def _print_choices(choices: Sequence[Facts]) -> None:
    ratios = defaultdict(list)
    for choice in choices:
        ratios[choice["key"].partition("[")[0]].append(choice["portable"] / choice["apple"])
    rows = [
        [
            name,
            f"{sum(ratio >= 1 for ratio in own)}/{len(own)}",
            f"{min(own):.2f} to {max(own):.2f}",
        ]
        for name, own in ratios.items()
    ]
    _print_table([["calls timed for auto", "Apple's faster", "portable time / Apple's"], *rows])


def _print_findings(findings: Sequence[Facts]) -> None:
    groups = defaultdict(list)
    for finding in findings:
        groups[f"{finding['where']}: {finding['name']}"].append(finding)
    for title, group in groups.items():
        for finding in group[:MOST_FINDINGS_OF_A_NAME]:
            print(f"\n{title}: {finding['verdict']}")
            lines = finding["message"].splitlines()[: MESSAGE_LINES + 1]
            lines += [f"used {call}" for call in finding["calls"]]
            print(textwrap.indent("\n".join(lines), "    "))
        if rest := group[MOST_FINDINGS_OF_A_NAME:]:
            print(f"\n{title}: {len(rest)} more, which --json lists")


def print_report(report: Report) -> None:
    print("```")
    info.print_facts(report.installation)
    _print_conformance(report)
    _print_findings(report.findings)
    if report.peers:
        peers = (f"{name} {version or 'not installed'}" for name, version in report.peers.items())
        print(f"\npeers: {', '.join(peers)}")
    for title, workloads in report.speed.items():
        _print_speeds(title, workloads)
    if report.choices:
        _print_choices(report.choices)
    if report.untimed_sizes:
        print(f"{report.untimed_sizes} sizes were left untimed; a larger --budget reaches them")
    print("```")
    for note in report.notes:
        print(note)
    if report.findings:
        print(f"Findings: {len(report.findings)}. Please paste the report above into a bug.")
    else:
        print("Every case passed.")
