"""The steps around a vocabulary, which files name but do not hold. Imports tokenizers."""

from typing import Any

from tokenizers import Regex, Tokenizer, decoders, pre_tokenizers, processors

SPACE = "\N{LOWER ONE EIGHTH BLOCK}"

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
BLANKS = r"\s*[\r\n]+|\s+(?!\S)|\s+"

# What counts as a word, within which alone tokens merge.
LLAMA3_WORDS = rf"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{SYMBOLS}[\r\n]*|{BLANKS}"
QWEN2_WORDS = rf"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}|{SYMBOLS}[\r\n]*|{BLANKS}"
TEKKEN_WORDS = rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}|{SYMBOLS}[\r\n/]*|{BLANKS}"


def split(words: str) -> Any:
    return pre_tokenizers.Split(Regex(words), "isolated")


def byte_level_words(words: str | None, *, prefixed: bool = False) -> Any:
    """None stands for GPT-2's words, which ByteLevel knows."""
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=prefixed, use_regex=words is None)
    return to_bytes if words is None else pre_tokenizers.Sequence([split(words), to_bytes])


def sentence_piece_decoder(prefixed: bool) -> Any:
    steps = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    return decoders.Sequence([*steps, decoders.Strip(" ", int(prefixed), 0)])


def surround(tokenizer: Tokenizer, start: str | None, end: str | None) -> None:
    """Has `encode` put these tokens before and after the text."""
    ends = {name: token for name, token in (("start", start), ("end", end)) if token}
    tokenizer.post_processor = processors.TemplateProcessing(
        single=["start"] * bool(start) + ["$A"] + ["end"] * bool(end),
        special_tokens=[
            {"id": name, "ids": [tokenizer.token_to_id(token)], "tokens": [token]}
            for name, token in ends.items()
        ],
    )
