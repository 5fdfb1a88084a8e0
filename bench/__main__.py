"""Times mpsx beside its peers. Exits with 1 if a result of mpsx was wrong or could not be had."""

import argparse
import gc
import importlib
import importlib.metadata
import json
import platform
import sys
from pathlib import Path

import mpsx
from bench import report
from bench.harness import OURS, Setup, measure

SUITES = (
    "overhead",
    "compiled",
    "int4",
    "movement",
    "decode",
    "many_sequences",
    "gemm",
    "layers",
    "generation_kernels",
    "cpu_attention",
    "onnx_models",
    "elementwise",
    "reductions",
    "convolution",
    "networks",
    "ordering",
    "layouts",
    "sweep",
    "threads",
)
PEERS = {"numpy", "torch", "onnxruntime", "mlx", "llama_cpp_python"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)}; all by default")
    add("--device", help="metal, cuda or cpu; the first present by default")
    add("-k", dest="words", action="append", metavar="TEXT", help="only rows with TEXT; repeatable")
    add("--list", action="store_true", help="name the rows without running them")
    add("--quick", action="store_true", help="3 rounds in place of 9")
    add("--json", type=Path, metavar="FILE", help="write every figure and sample there")
    add("--plots", type=Path, metavar="FOLDER", help="draw the figures there; needs matplotlib")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="for decode on the CPU")
    add("--text", type=Path, default="/usr/share/common-licenses/GPL-3", help="for perplexity")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite named {', '.join(sorted(unknown))}; choose from {SUITES}")
    return arguments


def describe_machine(device: mpsx.Device) -> report.Record:
    installed = {package.name: package.version for package in importlib.metadata.distributions()}
    return {
        "device": device.name,
        "kind": device.kind,
        "details": device.details,
        "threads": mpsx.get_num_threads(),
        "python": platform.python_version(),
        "peers": {name: installed[name] for name in sorted(PEERS & installed.keys())},
    }


def main() -> int:
    arguments = parse_arguments()
    setup = Setup(mpsx.device(arguments.device), arguments.quick, arguments.model, arguments.text)
    machine = describe_machine(setup.device)
    print("; ".join(f"{name}: {value}" for name, value in machine.items()), flush=True)
    if arguments.json:
        arguments.json.parent.mkdir(parents=True, exist_ok=True)
    records: list[report.Record] = []
    for suite in arguments.suites or SUITES:
        for row in importlib.import_module(f"bench.suites.{suite}").rows(setup):
            if arguments.words and not any(word in row.name for word in arguments.words):
                continue
            if arguments.list:
                print(f"{suite}: {row.name}")
                continue
            records.append(report.summarize(suite, row, measure(row, setup), setup))
            print(report.describe(records[-1]), flush=True)
            if arguments.json:  # after every row, so that a run cut short keeps what it has
                arguments.json.write_text(json.dumps(machine | {"rows": records}, indent=1))
            gc.collect()
    if arguments.plots:
        from bench import plots

        plots.save(machine | {"rows": records}, arguments.plots)
    return int(any(record["contenders"][OURS]["status"] != "measured" for record in records))


if __name__ == "__main__":
    sys.exit(main())
