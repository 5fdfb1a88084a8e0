"""`mpsx generate --prompts`, and the options that choose tokens."""

import io
import json

import pytest


def test_each_line_gets_the_answer_that_it_gets_alone(mpsx_command, folder, tmp_path):
    prompts = ["w5 w6", "w7", "w8 " * 40 + "w9"]
    (path := tmp_path / "prompts.txt").write_text("\ufeff" + "\r\n\n".join(prompts))
    options = ["--max-tokens", 6, "--temperature", 1, "--seed", 3, "--top-k", 20, "--top-p", 0.9]
    status, out, err = mpsx_command("generate", folder, "--prompts", path, *options)
    assert status == 0
    assert "generating" in err
    assert "3 prompts; 18 new tokens" in err
    assert [json.loads(line) for line in out.splitlines()] == [
        {
            "line": 2 * index + 1,
            "prompt": prompt,
            "text": mpsx_command("generate", folder, *options, prompt)[1].removesuffix("\n"),
            "tokens": 6,
            "finish": "length",
        }
        for index, prompt in enumerate(prompts)
    ]


def test_a_bad_line_harms_no_other(mpsx_command, folder, monkeypatch):
    stored = b"w5\n\xff\n" + b"w1 " * 30 + b"\n" + b"w2 " * 15
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stored)))
    status, out, err = mpsx_command("generate", folder, "--prompts", "-", "--context", 20)
    records = [json.loads(line) for line in out.splitlines()]
    assert (status, [record.get("tokens") for record in records]) == (1, [17, None, None, 3])
    assert "not UTF-8" in records[1]["error"]
    assert "no room in the model's context of 20" in records[2]["error"]
    assert "4 prompts, 2 failed" in err


def test_top_k_top_p_and_dtype(mpsx_command, folder):
    def answer(*options):
        status, out, _ = mpsx_command("generate", folder, "w5", "--max-tokens", 4, *options)
        assert status == 0
        return out

    hot = ("--temperature", 50, "--seed", 0)
    assert answer(*hot, "--top-k", 1) == answer(*hot, "--top-p", 0) == answer() != answer(*hot)
    assert len(answer("--dtype", "bfloat16").split()) == 4


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "either a prompt or --prompts"),
        (["w1", "--prompts", "-"], "either a prompt or --prompts"),
        (["--prompts", "missing.txt"], "missing.txt"),
        (["--prompts", "/dev/null"], "has no prompts"),
        (["--prompts", "/dev/zero"], "line 1 of /dev/zero is over"),
        (["w1", "--context", 321], "the model's is 320"),
        (["w1", "--top-p", 2], "from 0 to 1"),
    ],
)
def test_bad_options(mpsx_command, folder, words, message):
    status, out, err = mpsx_command("generate", folder, *words)
    assert (status != 0, out) == (True, "")
    assert message in err
