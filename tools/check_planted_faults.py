"""Shows that the Metal back end's checks can fail, by planting faults in a copy of the tree.

The extensions must have been built in place. The SDK check takes part if SDKROOT is set.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SHIM = "csrc/metal/**/*.m"
SHADERS = "csrc/gpu/kernels/**/*.h"


@dataclass(frozen=True)
class Fault:
    name: str
    right: str
    wrong: str
    places: tuple[str, ...] = (SHIM,)


FAULTS = [
    Fault("swap an axis", "sizes[mpsx_metal_dimension(rank, position)]", "sizes[position]"),
    Fault("skip a transpose", "transposeDimension:0 with", "transposeDimension:1 with"),
    Fault("drop preferPackedRows", "descriptor.preferPackedRows = YES;", ""),
    Fault("leak an object", "state->buffer = nil;", ""),
    Fault("misspell a selector", "transposeDimension:", "transposeDimensions:"),
    Fault(
        "misspell it in the stand-in too",
        "transposeDimension:",
        "transposeDimensions:",
        (SHIM, "tests/standin/include/*/*.h", "tests/standin/src/*.mm"),
    ),
    Fault("bind the wrong buffers", "is_stored ? 0 : 1, encoding)", "2, encoding)"),
    Fault("drop an address space", "constant Operand &operand", "Operand &operand", (SHADERS,)),
    Fault(
        "use a double", "float value = product.alpha", "double value = product.alpha", (SHADERS,)
    ),
    Fault(
        "declare a threadgroup array outside a kernel",
        "    Tile tile;\n",
        "    Tile tile;\n    SHARED float stray[4];\n",
        (SHADERS,),
    ),
    Fault("drop the barriers", "conflicts || is_same_command", "conflicts && is_same_command"),
    Fault("bind a source in place", "buffer->first == out->first", "false"),
    Fault("give MPS a concurrent encoder", "if (!plan->uses_mps) {", "if (true) {"),
]

CASES = "MatrixMultiplication or Identity or test_barriers"
TESTS = ["tests/metal/test_barriers.py", "tests/test_conformance.py"]
PYTEST = ["pytest", "-xq", "--capture=sys", "--device=metal", "-k", CASES, *TESTS]
SANITIZED = ["tests.standin", "--sanitize", "--"]
CHECKS = {
    "outside names": ["tools.check_apple_names"],
    "Apple's headers": [
        "tools.check_sdk",
        "csrc/metal/apple/operand.m",
        "csrc/metal/base/memory.m",
    ],
    "stand-in build": [*SANITIZED, "true"],
    "stand-in run": [*SANITIZED, sys.executable, "-m", *PYTEST],
}
COMPLAINT = re.compile(r"(?:finding|error|SUMMARY|Error|not in Apple's frameworks): .*")


def complaints(tree: Path) -> dict[str, str]:
    """The first complaint of each check that fails."""
    found: dict[str, str] = {}
    environment = {**os.environ, "MPSX_METAL_KERNELS": "apple"}
    for name, arguments in CHECKS.items():
        if name == "Apple's headers" and not os.environ.get("SDKROOT"):
            continue
        if name == "stand-in run" and "stand-in build" in found:
            continue
        command = [sys.executable, "-m", *arguments]
        result = subprocess.run(command, cwd=tree, env=environment, capture_output=True, text=True)
        if result.returncode:
            output = result.stderr + result.stdout
            found[name] = match[0] if (match := COMPLAINT.search(output)) else output[-2000:]
    return found


def complaints_with(fault: Fault, tree: Path) -> dict[str, str]:
    texts = {path: path.read_text() for place in fault.places for path in tree.glob(place)}
    originals = {path: text for path, text in texts.items() if fault.right in text}
    if not originals:
        sys.exit(f"cannot {fault.name}: the shim no longer says {fault.right!r}")
    for path, text in originals.items():
        path.write_text(text.replace(fault.right, fault.wrong))
    found = complaints(tree)
    for path, text in originals.items():
        path.write_text(text)
    return found


def main() -> int:
    missed = 0
    with tempfile.TemporaryDirectory() as directory:
        tree = Path(directory)
        shutil.copy(ROOT / "pyproject.toml", tree)
        for name in ("csrc", "bench", "mpsx", "tests", "tools", "build/apple-names"):
            if (ROOT / name).exists():
                shutil.copytree(ROOT / name, tree / name)
        if already := complaints(tree):
            sys.exit(f"the checks fail with no fault planted: {already}")
        print("no fault: every check passes", flush=True)
        for fault in FAULTS:
            found = complaints_with(fault, tree)
            missed += not found
            print(f"{fault.name}: {'caught' if found else 'MISSED'}")
            for check, complaint in found.items():
                print(f"    {check}: {complaint}", flush=True)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
