"""Compiles and analyzes every source that a Mac would build against the Apple SDK in SDKROOT.

Nothing is linked, so the SDK's headers are enough and any clang will do. Heeds CC and CFLAGS.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools import libmpsx

COMPILE = ["-c", "-o", os.devnull]
ANALYZE = ["--analyze", "--analyzer-output", "text", "-Xanalyzer", "-analyzer-werror"]
# Finds API that an older system lacks, used without @available.
AVAILABILITY = ["-fsyntax-only", "-Wunguarded-availability"]

Job = tuple[str, str, list[str]]
MACOS_JOBS: list[Job] = [
    ("compile", "arm64-apple-macos15", COMPILE),
    ("compile", "x86_64-apple-macos15", COMPILE),
    ("availability", "arm64-apple-macos11", AVAILABILITY),
    ("availability", "x86_64-apple-macos10.15", AVAILABILITY),
    ("analyze", "arm64-apple-macos15", ANALYZE),
    ("analyze", "x86_64-apple-macos15", ANALYZE),
]
# iOS 18 has the Metal and MPS of macOS 15.
IOS_JOBS: list[Job] = [
    ("compile", "arm64-apple-ios18", COMPILE),
    ("analyze", "arm64-apple-ios18", ANALYZE),
]


def jobs_for(sdk: Path) -> list[Job]:
    try:
        name = json.loads((sdk / "SDKSettings.json").read_text())["CanonicalName"]
    except (OSError, ValueError, KeyError) as error:
        sys.exit(f"{sdk} is not an Apple SDK: no name can be read from SDKSettings.json: {error}")
    return IOS_JOBS if name.startswith("iphoneos") else MACOS_JOBS


def complaints(command: list[str], source: Path) -> str:
    """What the compiler has against a file, or nothing."""
    language = libmpsx.OBJC_FLAGS if source.suffix == ".m" else []
    result = subprocess.run([*command, *language, str(source)], capture_output=True, text=True)
    return (result.stderr or f"{source}: the compiler failed\n") if result.returncode else ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", type=Path, help="check only these files")
    sources = parser.parse_args().sources or libmpsx.sources("metal")
    sdk = os.environ.get("SDKROOT")
    if not sdk:
        sys.exit("set SDKROOT to a macOS or iOS SDK; on a Mac, to $(xcrun --show-sdk-path)")
    compiler = os.environ.get("CC") or shutil.which("clang-19") or shutil.which("clang")
    if not compiler:
        sys.exit("this check needs clang")
    flags = [*libmpsx.C_FLAGS, *libmpsx.backend_flags("metal"), "-Werror", "-isysroot", sdk]
    flags += shlex.split(os.environ.get("CFLAGS", ""))

    failures = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for name, target, action in jobs_for(Path(sdk)):
            command = [*shlex.split(compiler), "-target", target, *flags, *action]
            found = list(filter(None, pool.map(complaints, [command] * len(sources), sources)))
            sys.stderr.write("".join(found))
            clean = len(sources) - len(found)
            print(f"{name} {target}: {clean} of {len(sources)} files are clean", flush=True)
            failures += len(found)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
