"""Tiny tokenizers beside transformers, for every setting and shape of message that it reads."""

import dataclasses
import enum
import inspect
import json
import re

import pytest

import mpsx
from mpsx import llm
from tests.llm import tiny_tokenizers
from tests.llm.tiny_tokenizers import CONTROLS, byte_level, sentence_piece, size, unigram, write

transformers = pytest.importorskip("transformers")

TEXTS = [
    "",
    "the old cat",
    " the  dog said 12345 in  2024 ",
    "<s>the</s> old <s> cat<|endoftext|>",
    "nai\N{COMBINING DIAERESIS}ve 世界 🙂\n\n\tIT'S",
    "a <new> cat<new>dog bold old [X] [Y]",
    "it is n't , is it ? it ' s a cat . it 's",
]
CHAT = [{"role": "system", "content": "the cat"}, {"role": "user", "content": " hello <new> 12"}]
LLAMA, QWEN2, GPT2, PLAIN = (
    {"tokenizer_class": name}
    for name in ("LlamaTokenizer", "Qwen2Tokenizer", "GPT2Tokenizer", "PreTrainedTokenizerFast")
)
INSISTS = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"


def added(make, *tokens):
    entries = [{"content": each, "special": True, "normalized": False} for each in CONTROLS]
    ids = [0, 1, 2, *range(size(make), size(make) + len(tokens))]
    return {"added_tokens_decoder": dict(zip(map(str, ids), [*entries, *tokens], strict=True))}


def case(make, settings, model_type="llama", **files):
    files = {f"{name}.json": contents for name, contents in files.items()}
    files["config.json"] = {"model_type": model_type} | files.get("config.json", {})
    name = f"{make.__name__} {model_type} {settings} {[*files][:-1]}"
    return pytest.param(make, settings, files, id=re.sub(r"[{}']|tokenizer_class", "", name)[:110])


CASES = [
    case(sentence_piece, {}),
    case(sentence_piece, PLAIN | {"legacy": False, "add_prefix_space": False}),
    case(sentence_piece, LLAMA),
    case(sentence_piece, LLAMA | {"legacy": False}),
    case(sentence_piece, LLAMA | {"legacy": True}),
    case(sentence_piece, LLAMA | {"legacy": None, "add_prefix_space": None}),
    case(sentence_piece, LLAMA | {"add_prefix_space": False}),
    case(sentence_piece, LLAMA | {"add_bos_token": False, "add_eos_token": True}),
    case(sentence_piece, LLAMA | {"split_special_tokens": True}),
    case(sentence_piece, LLAMA | {"legacy": False}, "mistral"),
    case(sentence_piece, {"tokenizer_class": "LlamaTokenizerFast"}, "qwen3"),
    case(sentence_piece, {}, config=LLAMA),
    case(sentence_piece, {"tokenizer_class": "GemmaTokenizer"}, "gemma3_text"),
    case(sentence_piece, {}, "gemma3_text"),
    case(byte_level, {}, "qwen3_moe"),
    case(sentence_piece, {"tokenizer_class": "CodeLlamaTokenizer", "legacy": True}),
    case(sentence_piece, LLAMA | added(sentence_piece, {"content": "<new>", "special": False})),
    case(sentence_piece, PLAIN | added(sentence_piece, {"content": "<new>", "normalized": True})),
    case(sentence_piece, LLAMA, added_tokens={"<new>": size(sentence_piece)}),
    case(sentence_piece, LLAMA | {"clean_up_tokenization_spaces": True}),
    case(sentence_piece, LLAMA | {"clean_up_tokenization_spaces": True, INSISTS: True}),
    case(byte_level, PLAIN | {"add_prefix_space": True, "model_max_length": 4}),
    case(byte_level, GPT2),
    case(byte_level, GPT2 | {"add_prefix_space": True}),
    case(byte_level, {"tokenizer_class": "GPTNeoXTokenizer"}),
    case(byte_level, QWEN2 | {"add_prefix_space": True}),
    case(byte_level, LLAMA, "qwen2"),
    case(byte_level, {}, "qwen3"),
    case(byte_level, PLAIN, "qwen3"),
    case(byte_level, added(byte_level, {"content": "<new>", "lstrip": True, "rstrip": True})),
    case(byte_level, added(byte_level, {"content": "<new>", "single_word": True, "special": True})),
    case(
        byte_level, added(byte_level, {"content": "[X]", "special": False}) | {"pad_token": "[X]"}
    ),
    case(byte_level, {"bos_token": "[Y]", "eos_token": "old", "unk_token": "[X]"}),
    case(byte_level, {"sep_token": "[Y]", "cls_token": "[X]", "mask_token": "old"}),
    case(byte_level, {"image_token": "[X]", "extra_special_tokens": {"audio_token": "[Y]"}}),
    case(byte_level, {"additional_special_tokens": ["[X]", "[Y]"]}),
    case(byte_level, {"extra_special_tokens": ["[Y]"], "additional_special_tokens": ["[X]"]}),
    case(byte_level, {"eos_token": "[X]"}, special_tokens_map={"eos_token": {"content": "[Y]"}}),
    case(byte_level, added(byte_level), special_tokens_map={"eos_token": "[Y]"}),
    case(unigram, PLAIN),
    case(unigram, PLAIN | {"clean_up_tokenization_spaces": True}),
]


def peer_chat(peer, messages, **options):
    return peer.apply_chat_template(
        messages, add_generation_prompt=True, return_dict=False, **options
    )


@pytest.mark.parametrize(("make", "settings", "files"), CASES)
def test_ids_and_text(tmp_path, make, settings, files):
    names = "{{ bos_token }} {{ eos_token }} {{ pad_token }} {{ image_token }} {{ add_eos_token }}"
    write(tmp_path, make, settings | {"chat_template": tiny_tokenizers.TEMPLATE + names}, files)
    ours, peer = llm.Tokenizer(tmp_path), transformers.AutoTokenizer.from_pretrained(tmp_path)
    for text in TEXTS:
        ids = ours.encode(text)
        assert ids == peer.encode(text)
        assert ours.decode(ids) == peer.decode(ids, skip_special_tokens=True)
    chat = json.loads(json.dumps(CHAT).replace("<new>", ""))
    assert ours.encode_chat(chat) == peer_chat(peer, chat)


def test_a_class_for_another_kind_of_vocabulary_leaves_the_file_as_it_is(tmp_path):
    """DeepSeek's models name one. transformers 5.17 loses their spaces, so it is no reference."""
    ours = llm.Tokenizer(write(tmp_path / "ours", byte_level, LLAMA))
    peer = transformers.AutoTokenizer.from_pretrained(write(tmp_path / "peer", byte_level, PLAIN))
    assert list(map(ours.encode, TEXTS)) == list(map(peer.encode, TEXTS))


# What tokenizes batches, names files, or is read only by code that is no longer there.
WITHOUT_EFFECT = """
    padding_side truncation_side max_len model_input_names verbose backend files_loaded
    name_or_path processor_class response_template response_schema errors trim_offsets
    use_default_system_prompt vocab merges vocab_file gguf_file tokenizer_file tokenizer_object
    tokenizer tokenizer_padding tokenizer_truncation post_processor unk_id
    model_specific_special_tokens
"""
TESTED_BELOW = "chat_template sanitize_control_tokens chat_control_tokens fix_mistral_regex"


def test_every_setting_that_transformers_reads_has_a_case():
    keys = set(transformers.PreTrainedTokenizerBase.SPECIAL_TOKENS_ATTRIBUTES)
    for name in ("PreTrainedTokenizerBase", "TokenizersBackend", *LLAMA.values(), *QWEN2.values()):
        start = getattr(transformers, name).__init__
        keys |= set(re.findall(r'kwargs\.(?:pop|get)\(\s*"([a-z]\w*)"', inspect.getsource(start)))
        keys |= inspect.signature(start).parameters.keys() - {"self", "args", "kwargs"}
    covered = {key for each in CASES for key in each.values[1]}
    assert {"legacy", "split_special_tokens"} <= keys
    assert keys - covered - {*WITHOUT_EFFECT.split(), *TESTED_BELOW.split()} == set()


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"tokenizer_class": "T5Tokenizer"}, "tokenizer_class is 'T5Tokenizer'"),
        ({"fast_tokenizer_files": ["tokenizer.4.0.0.json"]}, "fast_tokenizer_files"),
        ({"added_tokens_decoder": {"9999": {"content": "<new>"}}}, "added_tokens_decoder"),
        (LLAMA | {"legacy": "false"}, "legacy"),
    ],
)
def test_refusals(tmp_path, settings, name):
    with pytest.raises(mpsx.InvalidValueError, match=name):
        llm.Tokenizer(write(tmp_path, sentence_piece, settings))


def test_the_corrected_word_rule_of_large_mistral_vocabularies(tmp_path):
    config = {"config.json": {"model_type": "mistral"}}
    path = write(tmp_path, byte_level, PLAIN | {"fix_mistral_regex": True}, config)
    stored = json.loads((path / "tokenizer.json").read_text("utf-8"))
    stored["pre_tokenizer"]["pretokenizers"][1]["use_regex"] = False
    stored["pre_tokenizer"]["pretokenizers"][0]["individual_digits"] = False
    stored["model"]["vocab"] |= {f"<{n}>": n for n in range(size(byte_level), 100_001)}
    (path / "tokenizer.json").write_text(json.dumps(stored))
    peer = transformers.AutoTokenizer.from_pretrained(path)
    assert llm.Tokenizer(path).encode(TEXTS[2]) == peer.encode(TEXTS[2])


@pytest.mark.parametrize("listed", [None, [], ["<new>"]])
def test_tokens_that_a_model_keeps_out_of_messages(tmp_path, listed):
    settings = added(byte_level, {"content": "<new>", "special": False}) | {
        "sanitize_control_tokens": True,
        "chat_control_tokens": listed,
        "chat_template": "<new>" + tiny_tokenizers.TEMPLATE,
    }
    ids = llm.Tokenizer(write(tmp_path, byte_level, settings)).encode_chat(CHAT)
    assert ids.count(size(byte_level)) == (2 if listed == [] else 1)


@dataclasses.dataclass
class Message:
    role: str
    content: str
    name: str | None = None


class Role(enum.StrEnum):
    USER = "user"


class Reply:
    def model_dump(self):
        return {"role": "assistant", "content": "hello", "tool_calls": None}


CALL = {"type": "function", "function": {"name": "add", "arguments": {"b": [1.5, None], "a": "<é"}}}
MESSAGES = {
    "parts": [{"role": "user", "content": [{"type": "text", "text": "the cat"}]}],
    "tool calls": [
        {"role": "assistant", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": 7, "content": {"sum": True}},
    ],
    "other keys": ({"from": "human", "value": "hello"},),
    "an enum": [{"role": Role.USER, "content": ""}],
}
# transformers 5.17 hands these to the template as they are.
NORMALIZED_MESSAGES = {
    "nulls": [{"role": "assistant", "content": None, "tool_calls": None}],
    "reasoning": [{"role": "assistant", "content": "a", "reasoning": "b"}, {"thinking": "c"}],
    "objects": [Message("user", "the cat"), Reply()],
}


@pytest.mark.parametrize("name", [*MESSAGES, *NORMALIZED_MESSAGES])
def test_shapes_of_message(tmp_path, name):
    if name in NORMALIZED_MESSAGES and not hasattr(
        transformers.utils.chat_template_utils, "_alias_reasoning_fields"
    ):
        pytest.skip("this transformers does not normalize messages")
    messages = (MESSAGES | NORMALIZED_MESSAGES)[name]
    write(tmp_path, byte_level, PLAIN | {"chat_template": "{{ messages | tojson }}"})
    peer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert llm.Tokenizer(tmp_path).encode_chat(messages) == peer_chat(peer, messages)


@pytest.mark.parametrize(
    "template",
    [
        "{% if tools is not none %}tools{% endif %}{{ tools is defined }}{{ documents }}",
        "{{ add_generation_prompt }} {{ enable_thinking is defined }} {{ chat_template }}",
        "{% set a = 1 %}{% generation %}\n{% set a = 2 %}{{ a }}{% endgeneration %}\n{{ a }}",
        "a {%- generation -%} {{ messages[0].content }} {%- endgeneration -%} b",
        "{% for m in messages %}\n  {% if loop.last %}{% break %}{% endif %}\n{{ m }}{% endfor %}",
        "{{ {'b': 'é<', 'a': 1} | tojson(indent=1, sort_keys=true) }}{{ 'é' | tojson(true) }}",
        "{{ [1, 2] | tojson(separators=(',', ':')) }} {{ strftime_now(format='%Y') | length }}",
        "{% set n = namespace(a=dict(b=1)) %}{% set n.c = 2 %}{{ n.a }}{{ n.c }}\r\n\n",
        [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}],
    ],
)
def test_what_a_template_is_given(tmp_path, template):
    write(tmp_path, byte_level, PLAIN | {"chat_template": template})
    peer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert llm.Tokenizer(tmp_path).encode_chat(CHAT) == peer_chat(peer, CHAT)
