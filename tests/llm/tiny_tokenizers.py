"""Tiny tokenizers of the kinds that come with Llama-family models."""

import json
from functools import cache

from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

CORPUS = [
    "the old cat said hello to a bold dog, in 2024 or 12345. It's naïve  isn't it?\n\n <s"
] * 4
CONTROLS = ["<unk>", "<s>", "</s>"]
TEMPLATE = "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}</s>{% endfor %}<s>"


def trained_bpe(pre_tokenizer, alphabet=()):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(initial_alphabet=list(alphabet), show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return list(model["vocab"]), [tuple(merge) for merge in model["merges"]]


def numbered(tokens):
    return {token: index for index, token in enumerate(tokens)}


def sentence_piece():
    """As Llama 2's file has it."""
    words, merges = trained_bpe(pre_tokenizers.Metaspace())
    vocabulary = numbered([*CONTROLS, *(f"<0x{byte:02X}>" for byte in range(256)), *words])
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )
    return tokenizer


def byte_level():
    """As SmolLM's file has it, though with merges that its own rule for digits never reaches."""
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False)
    words, merges = trained_bpe(to_bytes, to_bytes.alphabet())
    tokenizer = Tokenizer(models.BPE(numbered([*CONTROLS, *words]), merges))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(True), to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def unigram():
    words, _ = trained_bpe(pre_tokenizers.Metaspace(), "'!:/>")
    tokenizer = Tokenizer(models.Unigram([(word, -1.0) for word in [*CONTROLS, *words]], 0))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return tokenizer


@cache
def serialized(make, normalized):
    tokenizer = make()
    tokenizer.add_special_tokens([AddedToken(each, normalized=normalized) for each in CONTROLS])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer.to_str()


def size(make):
    return len(json.loads(serialized(make, False))["model"]["vocab"])


def write(folder, make, settings=None, files=None, *, normalized=False):
    """`files` maps the names of other JSON files to their contents."""
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(serialized(make, normalized), "utf-8")
    config = {"chat_template": TEMPLATE} | (settings or {})
    for name, contents in ({"tokenizer_config.json": config} | (files or {})).items():
        (folder / name).write_text(json.dumps(contents))
    return folder
