import json
import shutil

import pytest

import mpsx
from mpsx import llm
from tests.llm import tiny_tokenizers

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


def test_a_released_pickle_opens_whole(tokenizer):
    state = {"_tokenizer": tokenizer._tokenizer, "chat_template": tokenizer.chat_template}
    loaded = llm.Tokenizer.__new__(llm.Tokenizer)
    loaded.__setstate__(state | {"_variables": {"eos_token": "<|im_end|>"}})
    assert loaded.decode(loaded.encode(TEXT)) == TEXT
    assert loaded.encode_chat(MESSAGES) == tokenizer.encode_chat(MESSAGES)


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


@pytest.mark.parametrize("messages", ["Hi", None, [], ["Hi"], [{"content": b"Hi"}]], ids=str)
def test_bad_messages(tokenizer, messages):
    with pytest.raises(mpsx.InvalidTypeError, match=r"messages (must be|cannot hold a bytes)"):
        tokenizer.encode_chat(messages)


@pytest.mark.parametrize("token", [-1, 2**32, 1.0, "1"])
def test_bad_token_ids(tokenizer, token):
    for read in (tokenizer.decode, tokenizer.stream):
        with pytest.raises(mpsx.InvalidValueError, match="not a token id"):
            list(read([token]))


def with_template(folder, smollm, template):
    shutil.copy(smollm / "tokenizer.json", folder)
    settings = {"chat_template": template, "eos_token": {"content": "<|im_end|>"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return llm.Tokenizer(folder)


def test_templates_in_a_list_and_in_a_file(tmp_path, smollm):
    listed = [{"name": "default", "template": "{{ messages[0].content + eos_token }}"}]
    tokenizer = with_template(tmp_path, smollm, listed)
    assert tokenizer.encode_chat(MESSAGES) == tokenizer.encode("Be brief.<|im_end|>")
    (tmp_path / "chat_template.jinja").write_text("{{ '<é>' | tojson }}", "utf-8")
    assert tokenizer.decode(llm.Tokenizer(tmp_path).encode_chat(MESSAGES)) == '"<é>"'


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages.__class__.__base__ }}", "unsafe"),
        ("{{ raise_exception('no system role') }}", "refused the messages: no system role"),
        ("{% if %}", "template failed"),
        ("", r"tokenizer_config\.json is empty"),
        ([{"name": "rag", "template": "a"}], 'one named "default"'),
        (None, "no chat template"),
    ],
)
def test_templates_that_fail(tmp_path, smollm, template, message):
    with pytest.raises(mpsx.InvalidValueError, match=message):
        with_template(tmp_path, smollm, template).encode_chat(MESSAGES)


def test_a_missing_or_damaged_tokenizer(tmp_path):
    with pytest.raises(mpsx.InvalidValueError, match=r"there is no .*tokenizer\.json"):
        llm.Tokenizer(tmp_path)
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(mpsx.InvalidValueError, match=r"tokenizer\.json is damaged: Model missing"):
        llm.Tokenizer(tmp_path)


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json"])
def test_json_in_utf16_is_read_and_a_cut_file_is_named(tmp_path, name):
    path = tiny_tokenizers.write(tmp_path, tiny_tokenizers.byte_level) / name
    expected = llm.Tokenizer(tmp_path).encode_chat(MESSAGES)
    text = path.read_text("utf-8")
    path.write_text(text, "utf-16")
    assert llm.Tokenizer(tmp_path).encode_chat(MESSAGES) == expected
    path.write_text(text[: len(text) // 2], "utf-8")
    with pytest.raises(mpsx.InvalidValueError, match=f"{name} is cut off"):
        llm.Tokenizer(tmp_path)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", r"chat_template\.jinja is empty"),
        (b" \n", r"chat_template\.jinja is empty"),
        (b"{# nothing #}", r"chat_template\.jinja printed nothing"),
        (b"{% for m in", r"chat_template\.jinja: the chat template failed"),
        ("{{ messages }}".encode("utf-16"), r"chat_template\.jinja is not UTF-8"),
    ],
)
def test_a_bad_template_file_is_named(tmp_path, contents, message):
    tiny_tokenizers.write(tmp_path, tiny_tokenizers.byte_level)
    (tmp_path / "chat_template.jinja").write_bytes(contents)
    with pytest.raises(mpsx.InvalidValueError, match=message):
        llm.Tokenizer(tmp_path).encode_chat(MESSAGES)
