"""Runs the cases, and then probes each kind of call that they made of Apple's kernels."""

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import mpsx
from mpsx._cli.check_record import Call, Evidence
from mpsx._cli.check_worker import Result, Worker, show_progress
from mpsx._conformance import CASES, Case, sizes
from mpsx._conformance.operand import Random
from mpsx._conformance.problem import verify
from mpsx._conformance.sizes import Probe


@functools.lru_cache(maxsize=1)
def _open_case(name: str) -> tuple[Case, Random]:
    """A case's variants draw from one generator, as they do in Case.run."""
    case = next(case for case in CASES if case.name == name)
    return case, case.new_rng()


def _verify_variant(name: str, index: int, device: mpsx.Device) -> dict[str, Any]:
    case, rng = _open_case(name)
    return {"implementations": sorted(case.run_variant(case.variants[index], rng, device))}


def verify_probe(probe: Probe, device: mpsx.Device) -> dict[str, Any]:
    return {"implementations": sorted(verify(probe.problem(), device))}


def vouched_calls(build: sizes.Builder, result: Result) -> list[Call]:
    return [call for call in result.completed_calls if sizes.vouches_for(build, call.key)]


@dataclass(frozen=True)
class Trial:
    kernel: str
    example: int  # which variant it stretches
    probe: Probe


@dataclass
class Trials:
    evidence: Evidence = field(default_factory=Evidence)
    # The first variant that passed with each kind of call.
    examples: dict[tuple[str, str], tuple[Case, int]] = field(default_factory=dict)
    passed: list[Trial] = field(default_factory=list)
    # Probes that there was no time for.
    untried: int = 0
    untimed: int = 0

    def run_case(self, worker: Worker, case: Case) -> Result:
        """Each variant runs alone, so that its failure costs no other use of a kernel."""
        results = []
        for index in range(len(case.variants)):
            result = worker.run(case.name, functools.partial(_verify_variant, case.name, index))
            results.append(result)
            for call in vouched_calls(case.build, result):
                self.evidence.passed.add(call)
                self.examples.setdefault(call.kind, (case, index))
            if not result.passed:
                self.evidence.failed_keys |= {call.key for call in result.calls}
            if result.verdict == "hung":
                break
        whole = Result(case.name, calls=frozenset().union(*(each.calls for each in results)))
        return next((each for each in results if not each.passed), whole)

    def weigh(self, probe: Probe, result: Result) -> None:
        if result.passed:
            self.evidence.passed.update(vouched_calls(probe.build, result))
        else:
            self.evidence.failed |= result.calls

    def run_probes(self, device: mpsx.Device, timeout: float, seconds: float) -> list[Result]:
        """Starts none after `seconds`. A size that is left untried is left untrusted."""
        deadline = time.monotonic() + seconds
        trials = self._plan()
        results = []
        dead_ends = set()
        # Products must reach Apple's kernel whole, and not cut up to spare the display.
        work = str(sizes.MOST_MULTIPLY_ADDS)
        with Worker(device, "apple", timeout, MPSX_METAL_BUFFER_WORK=work) as worker:
            for done, trial in enumerate(trials):
                show_progress("metal/sizes", done, len(trials))
                path = trial.example, trial.probe.direction
                if path in dead_ends:
                    continue
                if time.monotonic() >= deadline:
                    self.untried += 1
                    continue
                result = worker.run(trial.kernel, functools.partial(verify_probe, trial.probe))
                self.weigh(trial.probe, result)
                if not result.passed:
                    dead_ends.add(path)
                    worker.stop()  # a kernel that ran out of bounds may have harmed the process
                    result = replace(result, message=f"{trial.probe}: {result.message}")
                elif result.completed_calls:
                    self.passed.append(trial)
                results.append(result)
        return results

    def _plan(self) -> Sequence[Trial]:
        examples = {
            (case.name, index): case
            for (key, _), (case, index) in self.examples.items()
            if key not in self.evidence.failed_keys
        }
        trials: dict[str, Trial] = {}
        for number, ((_, index), case) in enumerate(examples.items()):
            for probe in sizes.probes(case.build, case.variants[index]):
                trials.setdefault(str(probe), Trial(case.kernel, number, probe))
        return sorted(trials.values(), key=lambda trial: trial.probe.round)
