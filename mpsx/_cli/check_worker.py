"""Runs conformance cases in a process of their own, so that an abort or a hang is a finding.

The parent writes a case's name on a line, and the child answers with a line of JSON.
"""

import contextlib
import json
import os
import resource
import select
import signal
import subprocess
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path

import mpsx
from mpsx._conformance import CASES

MESSAGE_LINES = 8


@dataclass(frozen=True)
class Result:
    case: str
    verdict: str  # passed, wrong, raised, aborted or hung
    message: str
    implementations: frozenset[str]  # those in its profiles, if it passed
    apple_keys: frozenset[str]  # the uses of Apple's kernels that it began, however it ended


class Worker:
    """A child that serves cases until one ends badly; the next case then gets a new one."""

    def __init__(self, device: str, route: str | None, folder: Path) -> None:
        self._device = device
        self._keys, self._output = folder / "keys", folder / "output"
        # The child must import what this process did, and not an mpsx/ in the working directory.
        self._environment = dict(
            os.environ, PYTHONPATH=os.pathsep.join(sys.path), MPSX_METAL_LOG=str(self._keys)
        )
        if route:
            self._environment["MPSX_METAL_KERNELS"] = route
        self._child: subprocess.Popen[bytes] | None = None

    def run(self, case: str, timeout: float) -> Result:
        self._keys.write_bytes(b"")
        self._output.write_bytes(b"")
        verdict, message, implementations = self._ask(case, timeout)
        if verdict not in ("passed", "wrong"):
            self.stop()
            message = "\n".join([message, *self._last_output()])
        keys = frozenset(self._keys.read_text().split())
        return Result(case, verdict, message, frozenset(implementations), keys)

    def stop(self) -> None:
        if self._child:
            with contextlib.suppress(BrokenPipeError), self._child:
                self._child.kill()
            self._child = None

    def _start(self) -> subprocess.Popen[bytes]:
        with self._output.open("ab") as output:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, self._device],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                env=self._environment,
            )

    def _ask(self, case: str, timeout: float) -> tuple[str, str, list[str]]:
        child = self._child = self._child or self._start()
        assert child.stdin and child.stdout
        with contextlib.suppress(BrokenPipeError):  # a child that has died gives no answer below
            child.stdin.write(f"{case}\n".encode())
            child.stdin.flush()
        if not select.select([child.stdout], [], [], timeout)[0]:
            return "hung", f"no answer in {timeout:g} s", []
        if answer := child.stdout.readline():
            verdict, message, implementations = json.loads(answer)
            return verdict, message, implementations
        status = child.wait()
        cause = signal.Signals(-status).name if status < 0 else f"status {status}"
        return "aborted", f"the process ended with {cause}", []

    def _last_output(self) -> list[str]:
        return self._output.read_text(errors="replace").strip().splitlines()[-MESSAGE_LINES:]


def serve(device_name: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Whatever a framework prints must stay out of the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    cases = {case.name: case for case in CASES}
    for line in sys.stdin:
        try:
            implementations = cases[line.rstrip("\n")].run(mpsx.device(device_name))
            answer = ("passed", "", sorted(implementations))
        except AssertionError as error:
            answer = ("wrong", str(error), [])
        except Exception as error:
            answer = ("raised", "".join(traceback.format_exception_only(error)).strip(), [])
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
