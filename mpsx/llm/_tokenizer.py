"""Text to tokens and back, with the model's chat template."""

import numbers
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import mpsx
from mpsx.formats import Checkpoint
from mpsx.llm._detokenizer import Detokenizer, without_spare_spaces
from mpsx.llm._settings import blaming
from mpsx.llm._vocabulary import Vocabulary


def checked_text(text: object) -> str:
    if not isinstance(text, str) or re.search("[\ud800-\udfff]", text):
        raise mpsx.InvalidValueError("the text must be a str of valid Unicode")
    return text


def checked_tokens(ids: Iterable[int]) -> Iterator[int]:
    """An id past the vocabulary passes, and has no text: many models pad theirs."""
    if not isinstance(ids, Iterable):
        raise mpsx.InvalidTypeError(f"ids must be a list of integers, not {ids!r}")
    for token in ids:
        if not isinstance(token, numbers.Integral) or not 0 <= int(token) < 2**32:
            raise mpsx.InvalidValueError(f"{token!r} is not a token id")
        yield int(token)


class Tokenizer:
    """The tokenizer of whatever `mpsx.llm.load` takes. `chat_template` is None for a base model."""

    def __init__(self, name_or_path: str | os.PathLike[str] | Checkpoint) -> None:
        from mpsx.llm import _gguf_tokenizer, _hugging_face_tokenizer

        checkpoint = (
            name_or_path
            if isinstance(name_or_path, Checkpoint)
            else Checkpoint(name_or_path, "cpu")
        )
        read = _gguf_tokenizer.read if checkpoint.is_gguf else _hugging_face_tokenizer.read
        with blaming(f"the tokenizer of {checkpoint.path} is damaged"):
            vocabulary = read(checkpoint)
        self._use(vocabulary)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_vocabulary" not in state:  # a pickle from 0.1.0
            self._use(
                Vocabulary(
                    tokenizer=state["_tokenizer"],
                    named_tokens=vars(self).pop("_variables"),
                    chat_template=state["chat_template"],
                    template_file=Path("the pickled tokenizer"),
                )
            )

    def _use(self, vocabulary: Vocabulary) -> None:
        from mpsx.llm._control_tokens import ControlTokens

        self._vocabulary = vocabulary
        self._tokenizer = self._vocabulary.tokenizer
        self._added_tokens = self._tokenizer.get_added_tokens_decoder()
        self._controls = ControlTokens(self._tokenizer, self._vocabulary.chat_controls)
        self.chat_template = self._vocabulary.chat_template

    def __repr__(self) -> str:
        kind = "base" if self.chat_template is None else "chat"
        return f"<mpsx.llm.Tokenizer of {self._tokenizer.get_vocab_size()} tokens, {kind}>"

    def encode(self, text: str) -> list[int]:
        """The tokens of plain text, after the start token if the model has one."""
        with blaming("the tokenizer cannot encode the text"):
            return list(self._tokenizer.encode(checked_text(text)).ids)

    def encode_chat(self, messages: Sequence[Any]) -> list[int]:
        """The prompt for the assistant's answer to messages, which are dicts as in transformers.

        A control token that a message spells out stays text.
        """
        from mpsx.llm import _chat

        if self.chat_template is None:
            raise mpsx.InvalidValueError("the model has no chat template")
        seam = self._controls.new_seam()
        prompt = _chat.render(
            self.chat_template,
            self._vocabulary.template_file,
            _chat.prepared(messages, lambda text: self._controls.with_seams(text, seam)),
            self._vocabulary.named_tokens,
        )
        with blaming("the tokenizer cannot encode the messages"):
            return self._controls.encode(checked_text(prompt), seam)

    def decode(self, ids: Iterable[int], *, after: Iterable[int] = ()) -> str:
        """The text of the tokens, without control tokens. A broken character becomes U+FFFD.

        `after` is a prompt that they continue. Without it they start a text, and SentencePiece
        drops their first space.
        """
        return "".join(self.stream(ids, after=after))

    def stream(self, ids: Iterable[int], *, after: Iterable[int] = ()) -> Iterator[str]:
        """The same as the tokens arrive, holding back only the start of a character."""
        texts = filter(None, self._texts(ids, after))
        yield from without_spare_spaces(texts) if self._vocabulary.cleans_spaces else texts

    def _texts(self, ids: Iterable[int], after: Iterable[int]) -> Iterator[str]:
        detokenizer = Detokenizer(self._tokenizer, self._added_tokens)
        for token in checked_tokens(after):
            detokenizer.step(token)
        yield from map(detokenizer.step, checked_tokens(ids))
        yield detokenizer.flush()
