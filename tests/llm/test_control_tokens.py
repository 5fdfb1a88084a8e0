"""A message that spells a control token gets the tokens of that text, and nothing else changes."""

import json

import pytest

from mpsx import llm
from tests.llm.tiny_tokenizers import byte_level, sentence_piece, unigram, write

LLAMA = {"tokenizer_class": "LlamaTokenizer"}
START, END = 1, 2


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("text", ["<s>old</s>", "a <s> the </s> cat", "<<s><s>>", "the <"])
@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (sentence_piece, {}),
        (sentence_piece, LLAMA),
        (sentence_piece, LLAMA | {"legacy": True}),
        (byte_level, {}),
        (byte_level, {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True}),
    ],
)
def test_the_ids_are_those_of_a_model_whose_controls_are_spelled_otherwise(
    tmp_path, make, settings, text, normalized
):
    template = "{{ messages[0].content }} </s>{{ messages[0].content }} <s> a"
    settings = settings | {"chat_template": template, "bos_token": "<s>", "eos_token": "</s>"}
    for name in ("real", "respelled"):
        write(tmp_path / name, make, settings, normalized=normalized)
    for file in (tmp_path / "respelled").iterdir():
        respelled = file.read_text("utf-8").replace("<s>", "[A]").replace("</s>", "[B]")
        file.write_text(respelled, "utf-8")
    messages = [{"role": "user", "content": text}]
    ids = llm.Tokenizer(tmp_path / "real").encode_chat(messages)
    assert ids == llm.Tokenizer(tmp_path / "respelled").encode_chat(messages)
    assert (ids.count(START), ids.count(END)) == (1, 1)


@pytest.mark.parametrize(
    ("template", "content", "text"),
    [
        ("{{ content | tojson }}", {"</s>": ["</s>"]}, '{"</s>": ["</s>"]}'),
        ("{{ content | map('trim') | join }}", ["a</ ", " s", ">"], "a</s>"),
        ("{{ content | join }}", ["<", "/", "s>"], "</s>"),
        ("{{ content | upper | lower }}", "</s>", "</s>"),
        ("{{ content }}s>", "</", "</s>"),
    ],
)
def test_spellings_that_are_nested_or_that_the_template_joins(tmp_path, template, content, text):
    settings = {"chat_template": "{% set content = messages[0].content %}" + template}
    tokenizer = llm.Tokenizer(write(tmp_path, byte_level, settings))
    assert tokenizer.decode(tokenizer.encode_chat([{"content": content}])) == text


@pytest.mark.parametrize("make", [sentence_piece, unigram])
def test_a_vocabulary_that_would_build_the_control_token_from_text(tmp_path, make):
    path = write(tmp_path, make, {"chat_template": "{{ messages[0].content }}"}) / "tokenizer.json"
    stored = json.loads(path.read_text("utf-8"))
    if make is sentence_piece:
        vocabulary = stored["model"]["vocab"]
        for token in (">", "s>"):
            vocabulary[token] = len(vocabulary)
        stored["model"]["merges"][:0] = [["s", ">"], ["<", "s>"]]
    path.write_text(json.dumps(stored))
    tokenizer = llm.Tokenizer(tmp_path)
    assert tokenizer.decode(tokenizer.encode_chat([{"content": "a<s>a"}])) == "a<s>a"
