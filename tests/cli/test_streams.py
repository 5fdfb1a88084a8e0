"""What the command reads and writes, however its standard streams are set up."""

import io
import os
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.formats.packing import write_folder
from tests.llm import small


def pipe_in(monkeypatch, data, errors="strict"):
    stream = data and io.TextIOWrapper(io.BytesIO(data), "utf-8", errors, newline="\n")
    monkeypatch.setattr(sys, "stdin", stream)


def respell(folder, spelling):
    """Gives the model SentencePiece's spaces, and words that keep any stray character."""
    words = {f"▁{spelling}{index}": index for index in range(200)}
    tokenizer = Tokenizer(models.WordLevel(words, f"▁{spelling}0"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.save(str(folder / "tokenizer.json"))


@pytest.mark.parametrize("data", [b"w7 w8", b"w7 w8\n", b"\xef\xbb\xbfw7 w8\r\n"])
def test_a_dash_reads_the_prompt_from_standard_input(mpsx_command, folder, monkeypatch, data):
    respell(folder, "w")
    pipe_in(monkeypatch, data)
    piped, typed = (
        mpsx_command("generate", folder, prompt, "--max-tokens", 6)[:2] for prompt in ("-", "w7 w8")
    )
    assert piped == typed
    assert len(piped[1].split()) == 6


@pytest.mark.parametrize(
    ("data", "errors", "message"),
    [
        (None, "strict", "is closed"),
        (b"\n", "strict", "is empty"),
        (b"caf\xe9", "strict", "is not utf-8 text"),
        (b"caf\xe9", "surrogateescape", "is not utf-8 text"),
        (b"y\n" * 10**5, "strict", "is over 10240 characters"),
    ],
    ids=["closed", "empty", "Latin-1", "Latin-1 in the C locale", "endless"],
)
def test_bad_standard_input(mpsx_command, folder, monkeypatch, data, errors, message):
    pipe_in(monkeypatch, data, errors)
    status, out, err = mpsx_command("generate", folder, "-")
    assert (status, out) == (1, "")
    assert re.fullmatch(f"mpsx: error: standard input {message}.*\n", err)


@pytest.mark.parametrize(("options", "start"), [(["--raw"], " w"), ([], "w")])
def test_a_continuation_keeps_its_first_space(mpsx_command, folder, options, start):
    respell(folder, "w")
    assert mpsx_command("generate", folder, "w7", "--max-tokens", 2, *options)[1].startswith(start)


def test_a_nan_in_a_weight(mpsx_command, folder):
    weights = small.tensors()
    weights["model.layers.0.mlp.up_proj.weight"][3, 4] = np.nan
    status, out, err = mpsx_command("generate", write_folder(folder, weights), "w7")
    assert (status, out) == (1, "")
    assert "logits are not finite" in err


def in_a_shell(words, redirection="", stdout=subprocess.PIPE, **environment):
    command = shlex.join([sys.executable, "-m", "mpsx", *map(str, words)])
    return subprocess.run(
        f"{command} {redirection}",
        shell=True,
        stdout=stdout,
        stderr=subprocess.PIPE,
        encoding="latin-1",
        env=os.environ | {"PYTHONUNBUFFERED": ""} | environment,
    )


def generating(folder):
    return ["generate", folder, "w7", "--max-tokens", 2, "--device", "cpu"]


def test_characters_that_standard_output_cannot_hold_are_escaped(folder):
    respell(folder, "é世")
    result = in_a_shell(generating(folder), PYTHONIOENCODING="latin-1")
    assert result.returncode == 0, result.stderr
    assert re.fullmatch(r"é\\u4e16\d+ é\\u4e16\d+\n", result.stdout)


def test_a_closed_standard_error_leaves_the_answer_alone(folder):
    result = in_a_shell(generating(folder), "2>&-")
    assert result.returncode == 0
    assert re.fullmatch(r"w\d+ w\d+\n", result.stdout)


@pytest.mark.parametrize("words", [generating, lambda folder: ["--version"]])
@pytest.mark.parametrize(
    ("redirection", "message"),
    [(">&-", "standard output is closed"), ("1</dev/null", "Bad file descriptor")],
)
def test_standard_output_that_cannot_be_written(folder, words, redirection, message):
    result = in_a_shell(words(folder), redirection)
    assert result.returncode == 1
    assert re.search(f"mpsx: error: .*{message}\n\\Z", result.stderr)


def test_a_reader_that_has_gone(folder):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        result = in_a_shell(generating(folder), stdout=pipe)
    assert result.returncode == 141
    assert "rror" not in result.stderr
