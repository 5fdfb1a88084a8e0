import json
import re
import sys

import numpy as np
import onnx
import pytest

from mpsx._cli import bench
from tests.onnx.support import build, floats

from .test_commands import without_extras


@pytest.fixture
def model(tmp_path):
    text = """(int64[batch, length] ids, float[batch, length, 1] weights) => (float[] y) {
        x = Gather(table, ids) weighted = Mul(x, weights) [project] y = MatMul(weighted, w)
    }"""
    onnx.save(build(text, table=floats(10, 32), w=floats(32, 16)), tmp_path / "a model.onnx")
    return tmp_path / "a model.onnx"


@pytest.fixture
def run(mpsx_command, model):
    return lambda *words: mpsx_command("bench", model, "--device", "cpu", "--seconds", 0, *words)


@pytest.mark.parametrize(
    ("words", "shape"),
    [([], [1, 1]), (["--shape", "ids=2x7"], [2, 7]), (["--shape", "length=9"], [1, 9])],
)
def test_json(run, monkeypatch, words, shape):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    status, out, err = run("--json", *words)
    report = json.loads(out)
    assert (status, err, report["onnxruntime"]) == (0, "", None)
    assert report["inputs"] == {"ids": shape, "weights": [*shape, 1]}
    assert 0 < report["latency"]["p50"] <= report["latency"]["p99"]
    assert report["memory"]["weights"] == (10 + 16) * 32 * 4
    assert "project" in [each["slowest_node"] for each in report["slowest"]]


def test_beside_onnxruntime(run):
    try:
        bench.bench_peer.import_onnxruntime()
    except ImportError as error:
        pytest.skip(str(error))
    for options, (least, most) in [([], (0, 1e-4)), (["--quantize", "int4"], (1e-2, 10))]:
        status, out, _ = run("--shape", "ids=2x7", *options)
        assert status == 0
        assert least <= float(re.search(r"largest difference is (\S+)", out)[1]) < most
        assert "times as fast" in out


def test_a_long_load_draws_progress(run, monkeypatch):
    monkeypatch.setattr(bench, "QUIET_SECONDS", 0)
    status, out, err = run("--json")
    assert status == 0
    assert "loading" in err
    assert json.loads(out)["load_seconds"] > 0


@pytest.mark.parametrize(
    ("shape", "status", "message"),
    [
        ("idz=1x2", 1, r"'idz' is neither one of the inputs \['ids', 'weights'\]"),
        ("weights=1x2x3", 1, r"'weights' must have the shape \('batch', 'length', 1\)"),
        ("ids=99999999999x99999999999", 1, "input 'ids' of shape"),
        ("ids=1,2", 2, "must be like input_ids=1x128"),
    ],
)
def test_a_wrong_shape(run, shape, status, message):
    result = run("--shape", shape)
    assert result[:2] == (status, "")
    assert re.search(message, result[2])


def test_a_foreign_file(run, model):
    model.write_text("not a model")
    status, _, err = run()
    assert status == 1
    assert re.fullmatch(r"mpsx: error: .*a model\.onnx: .* not an ONNX model.*\n", err)


def test_the_missing_extra_is_named():
    result = without_extras("bench", "model.onnx")
    assert re.fullmatch(r"mpsx: error: .* pip install 'mpsx\[onnx\]'\n", result.stderr)


def test_differences_that_have_no_size():
    special = np.array([np.nan, np.inf, 1])
    assert bench.largest_difference(special, special + 0.5) == 0.5
    assert bench.largest_difference(special, special[::-1]) == np.inf
    assert bench.largest_difference(special, special[:1]) == np.inf
