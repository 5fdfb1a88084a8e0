"""Runs the tasks of `mpsx check` in a child process, so that an abort or a hang is a finding.

The parent pickles a task to its child, and the child answers with a line of JSON.
"""

import contextlib
import json
import os
import pickle
import resource
import select
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import mpsx
from mpsx._cli.check_record import Call

MESSAGE_LINES = 8

# Gives fields of a Result, or raises AssertionError on a wrong value.
Task = Callable[[mpsx.Device], dict[str, Any]]


@dataclass(frozen=True)
class Result:
    name: str
    verdict: str = "passed"  # or wrong, raised, aborted or hung; a peer may also be absent
    message: str = ""
    implementations: list[str] = field(default_factory=list)  # those in its profiles
    seconds: float | None = None
    calls: frozenset[Call] = frozenset()  # of Apple's kernels, that it began, however it ended

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"

    @property
    def completed_calls(self) -> list[Call]:
        return sorted(call for call in self.calls if call.key in self.implementations)


class Worker:
    """A child that serves tasks until one ends badly; the next task then gets a new one."""

    def __init__(
        self, device: mpsx.Device, route: str | None, timeout: float, **variables: str
    ) -> None:
        self._device, self._timeout = f"{device.kind}:{device.index}", timeout
        self._folder = tempfile.TemporaryDirectory()
        self._log, self._output = (Path(self._folder.name, name) for name in ("log", "output"))
        # The child must import what this process did, and not an mpsx/ in the working directory.
        self._environment = dict(
            os.environ,
            PYTHONPATH=os.pathsep.join(sys.path),
            MPSX_METAL_LOG=str(self._log),
            **variables,
        )
        if route:
            self._environment["MPSX_METAL_KERNELS"] = route
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._folder.cleanup()

    def run(self, name: str, task: Task) -> Result:
        self._log.write_bytes(b"")
        self._output.write_bytes(b"")
        result = Result(name, **self._ask(task))
        if result.verdict in ("raised", "aborted", "hung"):
            self.stop()
            result = replace(result, message="\n".join([result.message, *self._last_output()]))
        lines = (line.partition(" ") for line in self._log.read_text().splitlines())
        return replace(result, calls=frozenset(Call(key, shapes) for key, _, shapes in lines))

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

    def _ask(self, task: Task) -> dict[str, Any]:
        child = self._child = self._child or self._start()
        assert child.stdin and child.stdout
        with contextlib.suppress(BrokenPipeError):  # a child that has died gives no answer below
            child.stdin.write(pickle.dumps(task))
            child.stdin.flush()
        if not select.select([child.stdout], [], [], self._timeout)[0]:
            return {"verdict": "hung", "message": f"no answer in {self._timeout:g} s"}
        if answer := child.stdout.readline():
            return dict(json.loads(answer))
        status = child.wait()
        cause = signal.Signals(-status).name if status < 0 else f"status {status}"
        return {"verdict": "aborted", "message": f"the process ended with {cause}"}

    def _last_output(self) -> list[str]:
        return self._output.read_text(errors="replace").strip().splitlines()[-MESSAGE_LINES:]


def show_progress(title: str, done: int, total: int) -> None:
    if sys.stderr.isatty():
        print(f"\r{title}: {done}/{total}", end="\r", file=sys.stderr)


def serve(device_name: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Whatever a framework prints must stay out of the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    while True:
        try:
            task = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            answer = task(mpsx.device(device_name))
        except AssertionError as error:
            answer = {"verdict": "wrong", "message": str(error)}
        except Exception as error:
            message = "".join(traceback.format_exception_only(error)).strip()
            answer = {"verdict": "raised", "message": message}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
