"""Rebuilds a tokenizer from GGUF metadata. Imports tokenizers."""

from typing import Any, NamedTuple

from tokenizers import AddedToken, Tokenizer, decoders, normalizers, pre_tokenizers
from tokenizers.models import BPE

from mpsx.formats import Checkpoint
from mpsx.llm import _pipelines
from mpsx.llm._pipelines import LLAMA3_WORDS, QWEN2_WORDS, SPACE, TEKKEN_WORDS
from mpsx.llm._settings import require
from mpsx.llm._vocabulary import Vocabulary

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)  # token types


class WordRule(NamedTuple):
    """How text is cut into words. A file names its rule, after the first model that had it."""

    words: str | None = None
    splits_digits: bool = False
    composes_accents: bool = False
    prefers_whole_words: bool = False
    adds_start: bool = False


RULE_NAMES = {
    WordRule(): (
        "gpt-2 phi-2 gigachat a.x-4.0 mellum exaone4 mpt olmo jais trillion granite-docling"
    ),
    WordRule(splits_digits=True): "smollm starcoder refact command-r codeshell exaone minerva-7b",
    WordRule(LLAMA3_WORDS): "dbrx smaug-bpe chatglm-bpe",
    WordRule(LLAMA3_WORDS, prefers_whole_words=True): "glm4",
    WordRule(LLAMA3_WORDS, prefers_whole_words=True, adds_start=True): (
        "llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2"
    ),
    WordRule(QWEN2_WORDS): "stablelm2 hunyuan solar-open megrez kormo",
    WordRule(QWEN2_WORDS, composes_accents=True): "qwen2 deepseek-r1-qwen f2llmv2",
    WordRule(TEKKEN_WORDS, prefers_whole_words=True, adds_start=True): "tekken pixtral",
}
RULES = {name: rule for rule, names in RULE_NAMES.items() for name in names.split()}

UNSUPPORTED = (
    "metaspace.prepend_scheme",
    "normalizer.lowercase",
    "normalizer.strip_accents",
    "remove_extra_whitespaces",
)
NAMED_TOKENS = {
    "bos_token": "bos_token_id",
    "eos_token": "eos_token_id",
    "unk_token": "unknown_token_id",
    "sep_token": "seperator_token_id",  # the format's own spelling
    "pad_token": "padding_token_id",
}
SENTENCE_PIECE_DEFAULTS = {"unknown_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def byte_level(settings: dict[str, Any], vocabulary: dict[str, int], rule: WordRule) -> Tokenizer:
    merges = [tuple(merge.split(" ")) for merge in settings["merges"]]
    tokenizer = Tokenizer(BPE(vocabulary, merges, ignore_merges=rule.prefers_whole_words))
    if settings.get("normalizer.nfc", rule.composes_accents):
        tokenizer.normalizer = normalizers.NFC()
    words = _pipelines.byte_level_words(rule.words)
    if rule.splits_digits:
        words = pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), words])
    tokenizer.pre_tokenizer = words
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def sentence_piece(settings: dict[str, Any], vocabulary: dict[str, int]) -> Tokenizer:
    """SentencePiece joins first the pair that makes the token with the highest score."""
    kinds = dict(enumerate(settings.get("token_type", ())))
    words = (token for token, index in vocabulary.items() if kinds.get(index, NORMAL) == NORMAL)
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(words, key=lambda token: -settings["scores"][vocabulary[token]])
        for cut in range(1, len(token))
        if token[:cut] in vocabulary and token[cut:] in vocabulary
    ]
    unknown = settings["tokens"][settings["unknown_token_id"]]
    tokenizer = Tokenizer(
        BPE(vocabulary, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True)
    )
    prefixed = settings.get("add_space_prefix", True)
    prefix = [normalizers.Prepend(SPACE)] if prefixed else []
    tokenizer.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", SPACE)])
    tokenizer.decoder = _pipelines.sentence_piece_decoder(prefixed)
    return tokenizer


def read(checkpoint: Checkpoint) -> Vocabulary:
    settings = {
        name.removeprefix("tokenizer.ggml."): value for name, value in checkpoint.config.items()
    }
    require("tokenizer.ggml.model", settings.get("model"), "gpt2", "llama")
    for name in UNSUPPORTED:
        require(f"tokenizer.ggml.{name}", settings.get(name) or None, None)
    tokens = settings["tokens"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    if settings["model"] == "gpt2":
        require("tokenizer.ggml.pre", settings.get("pre"), *RULES)
        rule = RULES[settings["pre"]]
        tokenizer, adds_start = byte_level(settings, vocabulary, rule), rule.adds_start
    else:
        settings = SENTENCE_PIECE_DEFAULTS | settings
        tokenizer, adds_start = sentence_piece(settings, vocabulary), True
    tokenizer.add_tokens(
        [
            AddedToken(token, special=kind != USER_DEFINED, normalized=False)
            for token, kind in zip(tokens, settings.get("token_type", ()), strict=False)
            if kind in (UNKNOWN, CONTROL, USER_DEFINED, UNUSED)
        ]
    )
    # Old converters wrote -1, unsigned, for a token that the model lacks.
    named_tokens = {
        name: tokens[settings[key]]
        for name, key in NAMED_TOKENS.items()
        if settings.get(key, len(tokens)) < len(tokens)
    }
    _pipelines.surround(
        tokenizer,
        named_tokens["bos_token"] if settings.get("add_bos_token", adds_start) else None,
        named_tokens["eos_token"] if settings.get("add_eos_token") else None,
    )
    return Vocabulary(
        tokenizer=tokenizer,
        named_tokens=named_tokens,
        chat_template=settings.get("tokenizer.chat_template"),
        template_file=checkpoint.path,
        cleans_spaces=bool(settings.get("clean_spaces")),
    )
