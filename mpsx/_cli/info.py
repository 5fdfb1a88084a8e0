"""`mpsx info`: what a bug report needs to know about this installation."""

import argparse
import json
import platform
from typing import Any

import ml_dtypes
import numpy as np

import mpsx
from mpsx._native.device import KINDS
from mpsx._native.library import abi_version


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def gather() -> dict[str, Any]:
    devices = mpsx.devices()
    absent = {}
    for kind in KINDS:
        try:
            mpsx.device(kind)
        except mpsx.Error as error:
            absent[kind] = str(error)
    return {
        "versions": {
            "mpsx": mpsx.__version__,
            "abi": abi_version(),
            "python": platform.python_version(),
            "numpy": np.__version__,
            "ml_dtypes": ml_dtypes.__version__,
        },
        "platform": platform.platform(),
        "threads": mpsx.get_num_threads(),
        "devices": [
            {"kind": each.kind, "index": each.index, "name": each.name, "details": each.details}
            for each in devices
        ],
        "absent": absent,
    }


def print_facts(facts: dict[str, Any]) -> None:
    print(", ".join(f"{name} {version}" for name, version in facts["versions"].items()))
    print(f"{facts['platform']}, {facts['threads']} threads")
    for device in facts["devices"]:
        print(f"\n{device['kind']}:{device['index']}  {device['name']}")
        for name, value in device["details"].items():
            print(f"  {name}: {value}")
    for kind, reason in facts["absent"].items():
        print(f"\n{kind}  absent: {reason}")


def run(arguments: argparse.Namespace) -> int:
    if arguments.json:
        print(json.dumps(gather(), indent=2))
    else:
        print_facts(gather())
    return 0
