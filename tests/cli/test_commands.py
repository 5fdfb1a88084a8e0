import json
import re
import subprocess
import sys

import numpy as np
import pytest

from mpsx import llm
from mpsx._cli import demo


def without_extras(*words):
    extras = ["safetensors", "gguf", "tokenizers", "huggingface_hub", "jinja2", "tqdm", "torch"]
    extras += ["onnx"]
    code = (
        f"import sys, runpy; sys.modules.update(dict.fromkeys({extras})); runpy.run_module('mpsx')"
    )
    return subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)


def test_demo_needs_no_extras():
    result = without_extras("demo", "--device", "cpu")
    assert result.returncode == 0, result.stderr
    headings = re.findall(r"^\w+", result.stdout, re.MULTILINE)
    assert " ".join(headings) == "device weights layers kernels error encode replay numpy speed"


def test_a_missing_extra_is_named():
    result = without_extras("generate", "model", "prompt")
    assert result.returncode == 1
    assert re.fullmatch(r"mpsx: error: .* pip install 'mpsx\[llm\]'\n", result.stderr)


def test_demo_on_a_file(mpsx_command, folder, monkeypatch):
    monkeypatch.setattr(demo, "ROUNDS", 1)
    status, out, _ = mpsx_command(
        "demo", "--model", folder / "model.safetensors", "--device", "cpu"
    )
    assert status == 0
    assert "15 linear" in out  # the embedding is not one
    assert 0 < float(re.search(r"error +(\S+)", out)[1]) < 1e-5


def test_demo_fails_on_a_wrong_result(mpsx_command, folder, monkeypatch):
    right = demo.product_by_numpy
    monkeypatch.setattr(demo, "product_by_numpy", lambda *operands: right(*operands) * 1.001)
    status, out, err = mpsx_command("demo", "--model", folder)
    assert status == 1
    assert "error is over" in err
    assert "speed" not in out


def test_check_runs_in_a_clone_that_was_never_built(mpsx_command, tmp_path, monkeypatch):
    (tmp_path / "mpsx").mkdir()
    (tmp_path / "mpsx/__init__.py").write_text("raise ImportError('no compiled modules')")
    monkeypatch.chdir(tmp_path)
    status, out, _ = mpsx_command("check", "--device", "cpu", "-k", "CustomKernel/plain")
    assert (status, out.splitlines()[-1]) == (0, "Every case passed.")


def test_info(mpsx_command):
    facts = json.loads(mpsx_command("info", "--json")[1])
    present = {device["kind"] for device in facts["devices"]}
    assert "cpu" in present
    assert facts["versions"].keys() == {"mpsx", "abi", "python", "numpy", "ml_dtypes"}
    assert facts["absent"].keys() == {"metal", "cuda", "cpu"} - present
    status, out, _ = mpsx_command("info")
    assert status == 0
    assert all(text in out for text in [np.__version__, *facts["absent"].values()])


@pytest.mark.parametrize(
    ("options", "prompt"),
    [([], [1, 7, 8, 2]), (["--raw"], [7, 8]), (["--system", "w9"], [1, 9, 1, 7, 8, 2])],
)
def test_generate(mpsx_command, folder, options, prompt):
    status, out, err = mpsx_command("generate", folder, "w7 w8", "--max-tokens", 6, *options)
    assert status == 0
    assert out.split() == [f"w{token}" for token in llm.load(folder).generate(prompt, 6)]
    assert "loading" in err
    assert re.search(r"6 new.* [\d.]+ tokens/s\]\n$", err)


def test_generate_stops_at_the_end_of_the_context(mpsx_command, folder):
    status, out, err = mpsx_command("generate", folder, "w7 " * 319, "--raw")
    assert (status, len(out.split())) == (0, 1)
    assert "stopped at the limit" in err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["demo", "--device", "abacus"], "abacus"),
        (["demo", "--model", "{}/absent"], "no such file"),
        (["demo", "--model", "{}/config.json"], "not a safetensors file"),
        (["generate", "{}", "w7 " * 400], "context of 320"),
        (["generate", "{}", "", "--raw"], "empty"),
        (["generate", "{}", "\udcff"], "valid Unicode"),
    ],
)
def test_errors_are_one_line(mpsx_command, folder, words, message):
    status, _, err = mpsx_command(*(word.format(folder) for word in words))
    assert status == 1
    assert re.fullmatch(f"mpsx: error: .*{message}.*\n", err)


@pytest.mark.parametrize(
    "words",
    [[], ["dance"], ["generate", "m"], ["generate", "m", "p", "--temperature", "nan"]],
)
def test_usage_errors(mpsx_command, words):
    status, _, err = mpsx_command(*words)
    assert status == 2
    assert err.startswith("usage: mpsx")
