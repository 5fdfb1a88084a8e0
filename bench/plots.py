"""Draws a JSON report: `python -m bench.plots REPORT.json FOLDER`."""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

Record = dict[str, Any]


def draw_speedups(rows: list[Record]) -> Figure | None:
    """One bar for each row, against its fastest peer. Losses are orange."""
    bars = []
    for row in rows:
        # A name in parentheses is a part of mpsx's own time, and no peer.
        peers = [
            (peer["speedup"], f"{row['name']}  vs {name}")
            for name, peer in row["contenders"].items()
            if "speedup" in peer and not name.startswith("(")
        ]
        if peers and not row["curve"]:
            bars.append(min(peers))
    if not bars:
        return None
    speedups, labels = zip(*bars, strict=True)
    places = range(len(bars))
    figure = Figure(figsize=(11, 1.4 + 0.3 * len(bars)), layout="constrained")
    axes = figure.subplots()
    colours = ["tab:blue" if speedup >= 1 else "tab:orange" for speedup in speedups]
    drawn = axes.barh(places, [speedup - 1 for speedup in speedups], left=1, color=colours)
    axes.bar_label(drawn, [f"{speedup:.2f}x" for speedup in speedups], padding=3, fontsize=8)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_yticks(places, labels, fontsize=8)
    axes.set(xscale="log", xlabel="times as fast as the peer", ylim=(len(bars) - 0.4, -0.6))
    axes.set_xlim(min(*speedups, 1) / 1.5, max(*speedups, 1) * 1.6)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    return figure


def draw_curves(rows: list[Record]) -> Figure | None:
    curves: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for name, contender in row["contenders"].items():
            if row["curve"] and "seconds" in contender:
                variable, value = row["curve"]
                curves[variable][name].append((value, contender["seconds"] * 1e6))
    if not curves:
        return None
    figure = Figure(figsize=(4 * len(curves), 3.6), layout="constrained")
    panels = figure.subplots(1, len(curves), squeeze=False)[0]
    for axes, (variable, lines) in zip(panels, curves.items(), strict=True):
        for name, points in lines.items():
            axes.plot(*zip(*sorted(points), strict=True), marker="o", markersize=3, label=name)
        axes.set(xlabel=variable, ylabel="microseconds", ylim=(0, None))
        axes.legend(fontsize=7)
    return figure


def save(report: Record, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, draw in (("speedups", draw_speedups), ("sweep", draw_curves)):
        if figure := draw(report["rows"]):
            figure.suptitle(f"mpsx on {report['device']}", parse_math=False)
            figure.savefig(folder / f"{name}-{report['kind']}.png", dpi=110)


if __name__ == "__main__":
    save(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]))
