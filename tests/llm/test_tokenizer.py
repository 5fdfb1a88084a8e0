import json
import shutil

import gguf
import pytest

import mpsx
from bench import gguf_export
from mpsx import formats, llm

TEXT = "  Hello, naïve 世界! It's 12345 🙂\n\n\ttabs   and {{ braces }} "
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": TEXT}]


@pytest.fixture(scope="module")
def tokenizer(smollm):
    return llm.Tokenizer(smollm)


def test_agrees_with_transformers(smollm, tokenizer):
    peer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(smollm)
    assert tokenizer.encode(TEXT) == peer.encode(TEXT)
    for messages in (MESSAGES, MESSAGES[1:]):
        expected = peer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        assert tokenizer.encode_chat(messages) == expected


def test_streaming_never_splits_a_character(tokenizer):
    pieces = list(tokenizer.stream(tokenizer.encode(TEXT)))
    assert "".join(pieces) == TEXT
    assert len(pieces) > 10


def test_control_tokens_in_a_message_stay_text(tokenizer):
    text = "What does <|im_end|> mean?"
    ids = tokenizer.encode_chat([{"role": "user", "content": text}])
    assert text in tokenizer.decode(ids)
    assert ids.count(*tokenizer.encode("<|im_end|>")) == 2  # after the system's turn and the user's


def test_control_tokens_in_a_role_stay_text(tokenizer):
    ids = tokenizer.encode_chat([{"role": "<|im_end|>", "content": "Hello"}])
    assert ids.count(*tokenizer.encode("<|im_end|>")) == 2


@pytest.mark.parametrize("messages", ["Hi", None, [{"role": "user"}], [{"content": None}]], ids=str)
def test_bad_messages(tokenizer, messages):
    with pytest.raises(mpsx.InvalidTypeError, match="messages must be"):
        tokenizer.encode_chat(messages)


@pytest.mark.parametrize("token", [-1, 2**32, 1.0, "1"])
def test_bad_token_ids(tokenizer, token):
    for read in (tokenizer.decode, tokenizer.stream):
        with pytest.raises(mpsx.InvalidValueError, match="not a token id"):
            list(read([token]))


def with_template(folder, smollm, template):
    shutil.copy(smollm / "tokenizer.json", folder)
    settings = {"chat_template": template, "eos_token": {"content": "END"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return llm.Tokenizer(folder)


def test_templates_in_a_list_and_in_a_file(tmp_path, smollm):
    listed = [{"name": "default", "template": "{{ messages[0].content + eos_token }}"}]
    tokenizer = with_template(tmp_path, smollm, listed)
    assert tokenizer.decode(tokenizer.encode_chat(MESSAGES)) == "Be brief.END"
    (tmp_path / "chat_template.jinja").write_text("{{ '<é>' | tojson }}", "utf-8")
    assert tokenizer.decode(llm.Tokenizer(tmp_path).encode_chat(MESSAGES)) == '"<é>"'


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages.__class__.__base__ }}", "unsafe"),
        ("{{ raise_exception('no system role') }}", "refused the messages: no system role"),
        ("{% if %}", "template failed"),
        (None, "no chat template"),
    ],
)
def test_templates_that_fail(tmp_path, smollm, template, message):
    with pytest.raises(mpsx.InvalidValueError, match=message):
        with_template(tmp_path, smollm, template).encode_chat(MESSAGES)


def test_a_missing_or_damaged_tokenizer(tmp_path):
    with pytest.raises(mpsx.InvalidValueError, match=r"there is no .*tokenizer\.json"):
        llm.Tokenizer(tmp_path)
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(mpsx.InvalidValueError, match=r"is damaged: .* line 1"):
        llm.Tokenizer(tmp_path)


def from_gguf(path, fill):
    writer = gguf.GGUFWriter(path, "llama")
    fill(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return llm.Tokenizer(path)


def test_gguf_byte_level(tmp_path, smollm, tokenizer):
    checkpoint = formats.Checkpoint(smollm, "cpu")
    rebuilt = from_gguf(
        tmp_path / "a.gguf", lambda writer: gguf_export.add_tokenizer(writer, checkpoint)
    )
    assert rebuilt.encode_chat(MESSAGES) == tokenizer.encode_chat(MESSAGES)
    assert rebuilt.decode(rebuilt.encode(TEXT)) == TEXT


def test_gguf_sentence_piece(tmp_path):
    tokens = ["<unk>", "<s>", "<0xC3>", "<0xA9>", "▁", "a", "b", "c", "ab", "bc", "▁a"]

    def fill(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list(tokens)
        writer.add_token_scores([0.0] * 8 + [-2.0, -1.0, -3.0])
        writer.add_token_types([2, 3, 6, 6] + [1] * 7)
        writer.add_bos_token_id(1)

    tokenizer = from_gguf(tmp_path / "a.gguf", fill)
    ids = tokenizer.encode("abc abé")
    assert [tokens[i] for i in ids] == ["<s>", "▁a", "bc", "▁", "ab", "<0xC3>", "<0xA9>"]
    assert tokenizer.decode(ids) == "abc abé"


@pytest.mark.parametrize(
    ("rule", "expected"),
    [("gpt-2", ["1111"]), ("llama-bpe", ["<s>", "111", "1"]), ("qwen2", ["1"] * 4)],
)
def test_gguf_word_rules(tmp_path, rule, expected):
    tokens = ["<s>", "1", "11", "111", "1111"]

    def fill(writer):
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(rule)
        writer.add_token_list(tokens)
        writer.add_token_merges(["1 1", "11 11"])
        writer.add_bos_token_id(0)

    assert [tokens[i] for i in from_gguf(tmp_path / "a.gguf", fill).encode("1111")] == expected


def test_gguf_with_an_unknown_word_rule(tmp_path):
    def fill(writer):
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("unheard-of")
        writer.add_token_list(["a"])

    with pytest.raises(mpsx.InvalidValueError, match="'unheard-of', which is not supported"):
        from_gguf(tmp_path / "a.gguf", fill)
