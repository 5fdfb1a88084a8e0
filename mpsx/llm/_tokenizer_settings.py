"""Reads the files around tokenizer.json as transformers does, without the tokenizers package."""

from typing import Any

from mpsx.formats import Checkpoint

NAMED_TOKENS = [f"{name}_token" for name in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]

SENTENCE_PIECE_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
GPT2_TOKENS = dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>")

# The classes that take only the vocabulary from tokenizer.json, with their default tokens.
CLASS_TOKENS = {
    "LlamaTokenizer": SENTENCE_PIECE_TOKENS,
    "CodeLlamaTokenizer": SENTENCE_PIECE_TOKENS
    | {
        "prefix_token": "▁<PRE>",
        "middle_token": "▁<MID>",
        "suffix_token": "▁<SUF>",
        "eot_token": "▁<EOT>",
        "fill_token": "<FILL_ME>",
    },
    "GemmaTokenizer": {
        f"{name}_token": f"<{name}>" for name in ("bos", "eos", "unk", "pad", "mask")
    },
    "Qwen2Tokenizer": dict.fromkeys(("eos_token", "unk_token", "pad_token"), "<|endoftext|>"),
    "GPT2Tokenizer": GPT2_TOKENS,
    "GPTNeoXTokenizer": GPT2_TOKENS | {"pad_token": "<|padding|>"},
}
USUAL_CLASSES: dict[Any, str] = {
    "gemma3_text": "GemmaTokenizer",
    **dict.fromkeys(("qwen2", "qwen3", "qwen3_moe"), "Qwen2Tokenizer"),
}


def read_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    """special_tokens_map.json is the older file, and counts only beside an older config."""
    settings = checkpoint.read_json("tokenizer_config.json")
    if "added_tokens_decoder" not in settings:
        settings |= checkpoint.read_json("special_tokens_map.json")
    return settings


def tokenizer_class(checkpoint: Checkpoint, settings: dict[str, Any]) -> str:
    """Many Mistral and Qwen2 models name the wrong class, so transformers overrules them."""
    architecture = checkpoint.config.get("model_type")
    named = settings.get("tokenizer_class") or checkpoint.config.get("tokenizer_class")
    if not named or (architecture in ("mistral", "qwen2") and "auto_map" not in settings):
        return USUAL_CLASSES.get(architecture, "TokenizersBackend")
    return str(named).removesuffix("Fast")


def spelling(token: str | dict[str, Any]) -> str:
    return str(token["content"]) if isinstance(token, dict) else token


def end_token(checkpoint: Checkpoint) -> int | None:
    """The id of the tokenizer's eos_token, if it has one."""
    settings = read_settings(checkpoint)
    defaults = CLASS_TOKENS.get(tokenizer_class(checkpoint, settings), {})
    if not (token := (defaults | settings).get("eos_token")):
        return None
    for index, added in settings.get("added_tokens_decoder", {}).items():
        if spelling(added) == spelling(token):
            return int(index)
    stored = checkpoint.read_json("tokenizer.json")
    vocabulary = stored.get("model", {}).get("vocab", {})
    if isinstance(vocabulary, list):  # Unigram's pairs of a token and its score
        vocabulary = {text: index for index, (text, _) in enumerate(vocabulary)}
    added_ids = {added["content"]: added["id"] for added in stored.get("added_tokens", [])}
    ids: dict[str, int] = checkpoint.read_json("added_tokens.json") | vocabulary | added_ids
    return ids.get(spelling(token))
