"""Makes the tokenizer that transformers makes of a folder. Imports tokenizers."""

import json
import re
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, decoders, normalizers, pre_tokenizers

import mpsx
from mpsx.formats import Checkpoint
from mpsx.llm import _pipelines
from mpsx.llm._settings import blaming, flag, require
from mpsx.llm._tokenizer_settings import (
    CLASS_TOKENS,
    NAMED_TOKENS,
    read_settings,
    spelling,
    tokenizer_class,
)
from mpsx.llm._vocabulary import Vocabulary

# The classes that run tokenizer.json as it is.
PLAIN_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend", "PythonBackend", "BloomTokenizer")
SENTENCE_PIECE_CLASSES = ("LlamaTokenizer", "CodeLlamaTokenizer", "GemmaTokenizer")
TOKEN_OPTIONS = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")


def parse(stored: dict[str, Any]) -> Tokenizer:
    try:
        return Tokenizer.from_str(json.dumps(stored))
    except Exception as error:  # whose position is in this copy, and not in the file
        raise ValueError(re.sub(r" at line \d+ column \d+", "", str(error))) from None


def rebuilding_class(name: str, stored: dict[str, Any]) -> str | None:
    """The class, if it replaces the file's steps. One for another kind of vocabulary cannot."""
    if name in PLAIN_CLASSES:
        return None
    if name not in CLASS_TOKENS:
        raise mpsx.InvalidValueError(
            f"the model's tokenizer_class is {name!r}, which is not supported; set it to "
            '"PreTrainedTokenizerFast" in tokenizer_config.json to run tokenizer.json as it is'
        )
    is_byte_level = '"ByteLevel"' in json.dumps(
        [stored.get("pre_tokenizer"), stored.get("decoder")]
    )
    fits = "merges" in stored["model"] and is_byte_level != (name in SENTENCE_PIECE_CLASSES)
    return name if fits else None


def rebuild(stored: dict[str, Any], name: str, settings: dict[str, Any]) -> Tokenizer:
    """The file's vocabulary and start token, between the steps of the class."""
    is_sentence_piece = name in SENTENCE_PIECE_CLASSES
    model = {key: stored["model"].get(key) for key in ("vocab", "merges", "unk_token")}
    model |= {"type": "BPE", "byte_fallback": is_sentence_piece, "fuse_unk": is_sentence_piece}
    bare: dict[str, Any] = stored | {"model": model, "normalizer": None, "added_tokens": []}
    tokenizer = parse(bare)
    prefixed = flag(settings, "add_prefix_space", is_sentence_piece)
    if name == "GemmaTokenizer":
        tokenizer.normalizer = normalizers.Replace(" ", _pipelines.SPACE)
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
        tokenizer.decoder = _pipelines.sentence_piece_decoder(False)
    elif is_sentence_piece:
        after_every_control = name == "LlamaTokenizer" and flag(settings, "legacy")
        scheme = "never" if not prefixed else "always" if after_every_control else "first"
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
        tokenizer.decoder = _pipelines.sentence_piece_decoder(prefixed or name != "LlamaTokenizer")
    else:
        if name != "GPT2Tokenizer":
            tokenizer.normalizer = normalizers.NFC()
        words = _pipelines.QWEN2_WORDS if name == "Qwen2Tokenizer" else None
        tokenizer.pre_tokenizer = _pipelines.byte_level_words(words, prefixed=prefixed)
        tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def added_token(token: str | dict[str, Any], **changes: bool) -> AddedToken:
    options: dict[str, Any] = ({"content": token} if isinstance(token, str) else token) | changes
    return AddedToken(**{key: options[key] for key in TOKEN_OPTIONS if key in options})


def special_tokens(settings: dict[str, Any]) -> tuple[dict[str, Any], list[Any]]:
    """The tokens that have a name, such as bos_token, and those that have none."""
    named = {
        name: settings[name]
        for name in [*NAMED_TOKENS, *settings]
        if name.endswith("_token") and isinstance(settings.get(name), str | dict) and settings[name]
    }
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    return (named | extra, []) if isinstance(extra, dict) else (named, extra)


def numbered_tokens(
    checkpoint: Checkpoint, stored: dict[str, Any], settings: dict[str, Any], specials: list[Any]
) -> dict[int, Any]:
    if "added_tokens_decoder" in settings:
        return {int(index): token for index, token in settings["added_tokens_decoder"].items()}
    special_texts = set(map(spelling, specials))
    return {
        index: {"content": text, "special": text in special_texts}
        for text, index in checkpoint.read_json("added_tokens.json").items()
    } | {token["id"]: token for token in stored.get("added_tokens", [])}


def add_tokens(
    tokenizer: Tokenizer, numbered: dict[int, Any], named: dict[str, Any], extra: list[Any]
) -> None:
    named_texts = set(map(spelling, named.values()))
    tokenizer.add_tokens(
        [
            added_token(token, special=True)
            if spelling(token) in named_texts
            else added_token(token)
            for _, token in sorted(numbered.items())
        ]
    )
    for index, token in numbered.items():
        if (given := tokenizer.token_to_id(spelling(token))) != index:
            raise mpsx.InvalidValueError(
                f"the tokenizer's files give the added token {spelling(token)!r} the id {index}, "
                f"but its place in the vocabulary is {given}; check added_tokens_decoder"
            )
    known = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    unknown = (token for token in [*named.values(), *extra] if spelling(token) not in known)
    tokenizer.add_tokens([added_token(token, special=True) for token in unknown])


def chat_template(checkpoint: Checkpoint, settings: dict[str, Any]) -> tuple[str | None, Path]:
    file = checkpoint.folder / "chat_template.jinja"
    if (stored := checkpoint.read_bytes(file.name)) is not None:
        try:
            return stored.decode("utf-8-sig"), file
        except UnicodeError as error:
            raise mpsx.InvalidValueError(f"{file} is not UTF-8: {error}") from None
    file, template = checkpoint.folder / "tokenizer_config.json", settings.get("chat_template")
    if isinstance(template, list):
        template = {each["name"]: each["template"] for each in template}
    if isinstance(template, dict):
        template = template.get("default", template)
    if not isinstance(template, str | None):
        raise mpsx.InvalidValueError(
            f'the chat_template in {file} must be a string, or several with one named "default"'
        )
    return template, file


def cleans_spaces(stored: dict[str, Any], settings: dict[str, Any]) -> bool:
    """transformers spares BPE, whose spaces are the model's own, unless it is told twice."""
    insists = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"
    is_bpe = "merges" in stored["model"]
    is_wanted = flag(settings, "clean_up_tokenization_spaces")
    return is_wanted and (not is_bpe or flag(settings, insists))


def chat_controls(settings: dict[str, Any], texts: list[str], template: str) -> list[str]:
    if not flag(settings, "sanitize_control_tokens"):
        return []
    if (listed := settings.get("chat_control_tokens")) is not None:
        return [text for text in texts if text in listed]
    return [text for text in texts if text.strip() and text in template]


def read(checkpoint: Checkpoint) -> Vocabulary:
    path = checkpoint.folder / "tokenizer.json"
    if checkpoint.read_bytes(path.name) is None:
        raise mpsx.InvalidValueError(
            f"there is no {path}; tokenizer.model and vocab.json are not read"
        )
    stored, settings = checkpoint.read_json(path.name), read_settings(checkpoint)
    require("fast_tokenizer_files", settings.get("fast_tokenizer_files"), None)
    class_name = tokenizer_class(checkpoint, settings)
    with blaming(f"{path} is damaged"):
        name = rebuilding_class(class_name, stored)
        tokenizer = rebuild(stored, name, settings) if name else parse(stored)

    named, extra = special_tokens(CLASS_TOKENS.get(name or "", {}) | settings)
    numbered = numbered_tokens(checkpoint, stored, settings, [*named.values(), *extra])
    add_tokens(tokenizer, numbered, named, extra)
    named_tokens = {key: spelling(token) for key, token in named.items()}
    if name in ("CodeLlamaTokenizer", "GPTNeoXTokenizer"):  # which overrule the file's start token
        start = named_tokens.get("bos_token") if name == "CodeLlamaTokenizer" else None
        _pipelines.surround(tokenizer, start, None)
    # Mistral's large vocabulary, Tekken, was first published with another model's word rule.
    is_tekken = (
        checkpoint.config.get("model_type") == "mistral" and tokenizer.get_vocab_size() > 1e5
    )
    if is_tekken and flag(settings, "fix_mistral_regex"):
        tokenizer.pre_tokenizer = _pipelines.byte_level_words(_pipelines.TEKKEN_WORDS)
    tokenizer.encode_special_tokens = flag(settings, "split_special_tokens")
    tokenizer.no_truncation()
    tokenizer.no_padding()

    template, template_file = chat_template(checkpoint, settings)
    return Vocabulary(
        tokenizer=tokenizer,
        named_tokens=named_tokens,
        chat_template=template,
        template_file=template_file,
        chat_controls=chat_controls(settings, [*map(spelling, numbered.values())], template or ""),
        cleans_spaces=cleans_spaces(stored, settings),
    )
