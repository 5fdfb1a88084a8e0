"""Runs a command with a libmpsx whose Metal back end is built over the stand-in."""

import argparse
import os
import subprocess
import sys

from tests.standin import build


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.standin", description=__doc__)
    parser.add_argument("--sanitize", action="store_true", help="use ASan, UBSan and LSan")
    parser.add_argument("command", nargs="+", help="what to run, after --")
    arguments = parser.parse_args()
    if reason := build.why_unavailable():
        sys.exit(reason)
    try:
        environment = build.Build(arguments.sanitize).environment()
    except subprocess.CalledProcessError:
        sys.exit("the build over the stand-in failed")
    try:
        os.execvpe(arguments.command[0], arguments.command, environment)
    except OSError as error:
        sys.exit(f"cannot run {arguments.command[0]}: {error.strerror}")


main()
