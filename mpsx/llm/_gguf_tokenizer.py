"""Rebuilds a tokenizer from GGUF metadata. Importing this module imports the tokenizers package."""

from typing import Any

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    normalizers,
    pre_tokenizers,
    processors,
)
from tokenizers.models import BPE

from mpsx.formats import Checkpoint
from mpsx.llm._config import require

UNKNOWN, CONTROL, USER_DEFINED = 2, 3, 4  # token types
SPACE = "\N{LOWER ONE EIGHTH BLOCK}"


def split_words(digits: str) -> Any:
    pattern = (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    return pre_tokenizers.Split(Regex(pattern), "isolated")


def byte_level(settings: dict[str, Any], vocabulary: dict[str, int]) -> Tokenizer:
    # The file names the rule that cuts text into words, but does not hold it.
    rule = settings.get("pre")
    require("tokenizer.ggml.pre", rule, "gpt-2", "smollm", "llama-bpe", "qwen2")
    splitters = {
        "gpt-2": [],
        "smollm": [pre_tokenizers.Digits(individual_digits=True)],
        "llama-bpe": [split_words(r"\p{N}{1,3}")],
        "qwen2": [split_words(r"\p{N}")],
    }[str(rule)]
    merges = [tuple(merge.split(" ")) for merge in settings["merges"]]
    tokenizer = Tokenizer(BPE(vocabulary, merges, ignore_merges=rule == "llama-bpe"))
    if rule == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
    to_bytes = pre_tokenizers.ByteLevel(
        add_prefix_space=False, use_regex=rule in ("gpt-2", "smollm")
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splitters, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def sentence_piece(settings: dict[str, Any], vocabulary: dict[str, int]) -> Tokenizer:
    """SentencePiece joins first the pair that makes the token with the highest score."""
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(vocabulary, key=lambda token: -settings["scores"][vocabulary[token]])
        for cut in range(1, len(token))
        if token[:cut] in vocabulary and token[cut:] in vocabulary
    ]
    tokenizer = Tokenizer(BPE(vocabulary, merges, byte_fallback=True))
    prefixed = settings.get("add_space_prefix", True)
    prefix = [normalizers.Prepend(SPACE)] if prefixed else []
    tokenizer.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", SPACE)])
    steps = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", int(prefixed), 0)])
    return tokenizer


def read_gguf(checkpoint: Checkpoint) -> tuple[Any, dict[str, Any]]:
    settings = {
        name.removeprefix("tokenizer.ggml."): value for name, value in checkpoint.config.items()
    }
    require("tokenizer.ggml.model", settings.get("model"), "gpt2", "llama")
    tokens = settings["tokens"]
    build = byte_level if settings["model"] == "gpt2" else sentence_piece
    tokenizer = build(settings, {token: index for index, token in enumerate(tokens)})
    tokenizer.add_tokens(
        [
            AddedToken(token, special=kind != USER_DEFINED, normalized=False)
            for token, kind in zip(tokens, settings.get("token_type", ()), strict=False)
            if kind in (UNKNOWN, CONTROL, USER_DEFINED)
        ]
    )
    variables = {
        name: tokens[settings[f"{name}_id"]]
        for name in ("bos_token", "eos_token")
        if f"{name}_id" in settings
    }
    starts_by_default = settings["model"] == "llama" or settings.get("pre") == "llama-bpe"
    if settings.get("add_bos_token", starts_by_default):
        tokenizer.post_processor = processors.TemplateProcessing(
            single="start $A",
            special_tokens=[
                {
                    "id": "start",
                    "ids": [settings["bos_token_id"]],
                    "tokens": [variables["bos_token"]],
                }
            ],
        )
    return tokenizer, variables | {"chat_template": settings.get("tokenizer.chat_template")}
