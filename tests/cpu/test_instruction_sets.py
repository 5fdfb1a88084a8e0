import platform
import subprocess
from pathlib import Path

import pytest

import mpsx
from mpsx._conformance import CASES
from tests.rules.support import ROOT

from . import test_array_loops, test_products, test_streaming
from .support import error_from, run_with

SETS = ("portable", "avx2", "avx512bw", "avx512", "neon")


def run_every_case(isa):
    device = mpsx.device("cpu")
    assert device.details["instruction set"] == isa
    cases = [case for case in [*CASES, *test_products.CASES] if not case.slow]
    implementations = set().union(*(case.run(device) for case in cases))
    assert {name.rpartition("_")[2] for name in implementations} & {*SETS} == {isa}
    for name, test in vars(test_array_loops).items():
        if name.startswith("test_") and not hasattr(test, "pytestmark"):
            test()
    test_streaming.test_movement()
    test_streaming.test_dequantize("float32", 0)


@pytest.mark.parametrize("isa", SETS)
def test_each_set_conforms(isa):
    if refusal := error_from("mpsx.device('cpu')", MPSX_CPU_ISA=isa):
        assert isa != "portable"
        pytest.skip(refusal)
    run_with(f"import {__name__} as module; module.run_every_case({isa!r})", MPSX_CPU_ISA=isa)


def test_a_set_that_is_not_there_is_refused():
    message = error_from("mpsx.device('cpu')", MPSX_CPU_ISA="mmx")
    assert 'MPSX_CPU_ISA is "mmx"' in message
    best = run_with("print(mpsx.device('cpu').details['instruction set'])")
    assert f"only: {best}" in message
    assert message.endswith("portable")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the sets are those of x86-64")
def test_the_best_set_is_chosen_for_each_processor(tmp_path):
    program, source = tmp_path / "choose", Path(__file__).parent / "choice" / "choose.c"
    subprocess.run(["cc", f"-I{ROOT / 'csrc'}", source, "-o", program], check=True)

    def chosen(features, wanted=""):
        command = [program, *features.split()]
        return subprocess.check_output(command, env={"MPSX_CPU_ISA": wanted}, text=True)

    haswell = "avx2 fma"
    skylake = f"{haswell} avx512f avx512bw avx512dq avx512vl"
    assert chosen("") == "portable"
    assert chosen(haswell) == chosen(f"{haswell} avx512f") == "avx2"
    assert chosen(skylake) == chosen(f"{skylake} avx512vnni", "avx512bw") == "avx512bw"
    assert chosen(f"{skylake} avx512vnni") == "avx512"
    assert chosen(skylake, "avx512").endswith("has only: avx512bw, avx2, portable")
