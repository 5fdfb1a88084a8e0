import gguf
import pytest

import mpsx
from bench import gguf_export
from mpsx import formats, llm
from tests.llm.test_tokenizer import MESSAGES, TEXT


def from_gguf(path, fill):
    writer = gguf.GGUFWriter(path, "llama")
    fill(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return llm.Tokenizer(path)


def test_byte_level(tmp_path, smollm):
    checkpoint, tokenizer = formats.Checkpoint(smollm, "cpu"), llm.Tokenizer(smollm)
    rebuilt = from_gguf(
        tmp_path / "a.gguf", lambda writer: gguf_export.add_tokenizer(writer, checkpoint)
    )
    assert rebuilt.encode_chat(MESSAGES) == tokenizer.encode_chat(MESSAGES)
    assert rebuilt.decode(rebuilt.encode(TEXT)) == TEXT


def test_sentence_piece(tmp_path):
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
    [
        *((rule, ["1111"]) for rule in ("gpt-2", "phi-2", "olmo")),
        *((rule, ["<s>", "111", "1"]) for rule in ("llama-bpe", "llama3", "falcon3")),
        *((rule, ["1"] * 4) for rule in ("qwen2", "deepseek-r1-qwen", "smollm", "starcoder")),
        ("smaug-bpe", ["11", "1", "1"]),
        ("tekken", ["<s>", *["1"] * 4]),
    ],
)
def test_word_rules(tmp_path, rule, expected):
    tokens = ["<s>", "1", "11", "111", "1111"]

    def fill(writer):
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(rule)
        writer.add_token_list(tokens)
        writer.add_token_merges(["1 1", "11 11"])
        writer.add_bos_token_id(0)

    assert [tokens[i] for i in from_gguf(tmp_path / "a.gguf", fill).encode("1111")] == expected


def test_an_unknown_word_rule(tmp_path):
    def fill(writer):
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("unheard-of")
        writer.add_token_list(["a"])

    with pytest.raises(mpsx.InvalidValueError, match="'unheard-of', which is not supported"):
        from_gguf(tmp_path / "a.gguf", fill)


PIECES = ["<unk>", "<s>", "</s>", "[PAD]", "▁", "<", "s", ">", "<s", "a"]


def with_pieces(path, change):
    def fill(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list(PIECES)
        writer.add_token_scores([0.0] * len(PIECES))
        writer.add_token_types([2, 3, 3, 5] + [1] * 6)
        change(writer)

    return from_gguf(path / "a.gguf", fill)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda writer: None, "<s> ▁ a <unk>"),
        (lambda writer: writer.add_add_bos_token(False), "▁ a <unk>"),
        (lambda writer: writer.add_add_eos_token(True), "<s> ▁ a <unk> </s>"),
        (lambda writer: writer.add_add_space_prefix(False), "<s> a <unk>"),
        (lambda writer: writer.add_unk_token_id(3), "<s> ▁ a [PAD]"),
    ],
)
def test_settings(tmp_path, change, expected):
    assert [PIECES[i] for i in with_pieces(tmp_path, change).encode("aé")] == expected.split()


def test_a_setting_that_is_not_applied_is_refused(tmp_path):
    with pytest.raises(mpsx.InvalidValueError, match="remove_extra_whitespaces is True"):
        with_pieces(tmp_path, lambda writer: writer.add_remove_extra_whitespaces(True))


def test_control_tokens_come_from_the_template_alone(tmp_path):
    def change(writer):
        writer.add_pad_token_id(3)
        writer.add_chat_template("{{ bos_token + messages[0].content + pad_token + unk_token }}")

    tokenizer = with_pieces(tmp_path, change)
    ids = tokenizer.encode_chat([{"role": "user", "content": "a<s>a"}])
    assert [PIECES[i] for i in ids] == ["<s>", "▁", "a", "<s", ">", "a", "[PAD]", "<unk>"]
    assert tokenizer.decode(ids) == "a<s>a"
