"""The parts of `mpsx check` that need no Metal device."""

import json
import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import mpsx
from mpsx._cli import check_bench, check_peers
from mpsx._cli.check_record import Call, Evidence
from mpsx._cli.check_report import Report, print_report
from mpsx._conformance import CASES, sizes
from mpsx._conformance.gradients import gather_gradient, matmul_gradient
from mpsx._conformance.problem import verify


def calls(key, *shapes):
    return {Call(key, each) for each in shapes}


def test_trust_ends_below_any_failure():
    evidence = Evidence(
        passed=calls("a", "4x4", "8x8", "99x99", "4x50", "1x9", "99x99T") | calls("b", "4x4"),
        failed=calls("a", "9x9"),
        failed_keys={"b"},
    )
    assert set(evidence.trusted()) == calls("a", "8x8", "4x50", "1x9", "99x99T")


def test_a_result_that_nobody_looks_at_vouches_for_nothing():
    assert sizes.vouches_for(gather_gradient, "MPSNDArrayGatherGradient[f32]")
    assert not sizes.vouches_for(gather_gradient, "MPSNDArrayGather[f32]")
    assert not sizes.vouches_for(matmul_gradient, "MPSNDArrayMatrixMultiplication[f32,f32>f32]")


def probes_of(name, index=0):
    (case,) = (case for case in CASES if case.name == name)
    return list(sizes.probes(case.build, case.variants[index]))


def test_probes_reach_the_edges_of_the_envelope():
    shapes = [probe.arguments["a"] for probe in probes_of("MatrixMultiplication/float32-plain")]
    assert max(k for _, k in shapes) == 28672
    batches = probes_of("MatrixMultiplication/float32-batches", 1)
    assert max(probe.arguments["a"][0] for probe in batches) == 65536
    images = [probe.arguments["shape"] for probe in probes_of("Pad/clamp-image")]
    assert list(np.max(images, axis=0)) == [64, 16384 - 3, 16384 - 3, 2048]  # 3 are padding
    assert max(map(math.prod, images)) <= sizes.LARGE


def test_a_repeated_product_has_the_right_answer():
    (case,) = (case for case in CASES if case.name == "Linear/int4")
    problem = sizes.product_probe(case.build, case.variants[-2], 100, 256, 90).problem()
    assert problem.expected.shape == (100, 90)
    verify(problem, mpsx.device("cpu"))


def shrunk(workload):
    probe = workload.probe
    if probe.repeats:
        probe = sizes.product_probe(probe.build, probe.arguments, 40, 256, 64)
    else:
        probe = replace(probe, arguments={**probe.arguments, "shape": (32, 128)})
    return replace(workload, probe=probe)


WORKLOADS = [shrunk(workload) for workload in check_bench.WORKLOADS]


@pytest.mark.parametrize("peer", ["mlx", "torch"])
def test_peers_do_the_same_work(peer, monkeypatch):
    pytest.importorskip(peer)
    monkeypatch.setattr(check_bench, "TABLE_SECONDS", 0)
    answers = {w.name: check_bench.time_peer(peer, w, mpsx.device("cpu")) for w in WORKLOADS}
    untimed = [name for name, answer in answers.items() if "seconds" not in answer]
    assert untimed == (["Dequantize int4 2048x2048"] if peer == "torch" else [])


@pytest.mark.parametrize("workload", [WORKLOADS[0], WORKLOADS[-1]], ids=lambda each: each.operation)
def test_a_wrong_peer_is_not_timed(workload, monkeypatch):
    pytest.importorskip("torch")
    read = check_peers.Torch.read
    monkeypatch.setattr(check_peers.Torch, "read", lambda *arguments: -read(*arguments))
    with pytest.raises(AssertionError):
        check_bench.time_peer("torch", workload, mpsx.device("cpu"))


def test_bench_reports_the_same_figures_as_text_and_json(mpsx_command, monkeypatch, capsys):
    monkeypatch.setattr(check_bench, "WORKLOADS", WORKLOADS)
    monkeypatch.setattr(check_bench, "PEERS", {"no-such-peer": None})
    words = ["check", "--device", "cpu", "--bench", "-k", "Identity/float32-plain"]
    status, out, _ = mpsx_command(*words, "--json")
    report = json.loads(out)
    assert (status, report["findings"], report["peers"]) == (0, [], {"no-such-peer": None})
    assert report["conformance"] == {"cpu": {"Identity": {"passed": 1, "run": 1, "apple": False}}}
    ((name, contenders),) = report["speed"]["cpu"].items()
    assert list(contenders) == ["mpsx"]

    print_report(Report(**report))
    text = capsys.readouterr().out
    assert f"{name}  {contenders['mpsx']['seconds'] * 1e6:,.1f}\n" in text
    assert "no-such-peer not installed" in text


def test_check_itself_imports_no_peer():
    code = "import sys, mpsx._cli.check; sys.exit(bool({'mlx', 'torch'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
