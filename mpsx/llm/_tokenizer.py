"""Text to tokens and back, with the model's chat template."""

import json
import numbers
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

import mpsx
from mpsx.formats import Checkpoint


def refuse(message: str) -> NoReturn:
    raise mpsx.InvalidValueError(f"the chat template refused the messages: {message}")


def render(template: str, **variables: Any) -> str:
    """A template comes with the model, so it runs in the sandbox."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.globals.update(raise_exception=refuse, strftime_now=datetime.now().strftime)
    environment.filters["tojson"] = lambda value, **options: json.dumps(
        value, **{"ensure_ascii": False, **options}
    )
    try:
        return environment.from_string(template).render(**variables)
    except mpsx.Error:
        raise
    except Exception as error:  # a template is a program, and may raise anything
        raise mpsx.InvalidValueError(f"the model's chat template failed: {error}") from error


def read_hugging_face(checkpoint: Checkpoint) -> tuple[Any, dict[str, Any]]:
    import tokenizers

    path = checkpoint.folder / "tokenizer.json"
    if not path.exists():
        raise mpsx.InvalidValueError(
            f"there is no {path}; tokenizer.model and vocab.json are not read"
        )
    tokenizer = tokenizers.Tokenizer.from_str(path.read_text("utf-8-sig"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    settings = checkpoint.read_json("special_tokens_map.json")
    settings |= checkpoint.read_json("tokenizer_config.json")
    template = settings.get("chat_template")
    if (file := checkpoint.folder / "chat_template.jinja").exists():
        template = file.read_text("utf-8-sig")
    elif isinstance(template, list):
        template = {each["name"]: each["template"] for each in template}["default"]
    return tokenizer, {"chat_template": template} | {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in settings.items()
        if name.endswith("_token") and token
    }


def checked_messages(messages: Sequence[Mapping[str, str]]) -> Sequence[Mapping[str, str]]:
    def is_message(message: object) -> bool:
        return isinstance(message, Mapping) and all(
            isinstance(message.get(key), str) for key in ("role", "content")
        )

    if not isinstance(messages, Sequence) or not all(map(is_message, messages)):
        raise mpsx.InvalidTypeError(
            'messages must be a list of dicts, each with strings for its "role" and "content"'
        )
    return messages


def checked_token(token: object) -> int:
    """An id past the vocabulary passes, and has no text: many models pad theirs."""
    if not isinstance(token, numbers.Integral) or not 0 <= int(token) < 2**32:
        raise mpsx.InvalidValueError(f"{token!r} is not a token id")
    return int(token)


class Tokenizer:
    """The tokenizer of whatever `mpsx.llm.load` takes. `chat_template` is None for a base model."""

    def __init__(self, name_or_path: str | os.PathLike[str] | Checkpoint) -> None:
        from mpsx.llm._gguf_tokenizer import read_gguf

        checkpoint = (
            name_or_path
            if isinstance(name_or_path, Checkpoint)
            else Checkpoint(name_or_path, "cpu")
        )
        try:
            read = read_gguf if checkpoint.is_gguf else read_hugging_face
            self._tokenizer, self._variables = read(checkpoint)
        except mpsx.Error:
            raise
        except Exception as error:  # the tokenizers package raises plain Exceptions
            problem = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise mpsx.InvalidValueError(
                f"the tokenizer of {checkpoint.path} is damaged: {problem}"
            ) from error
        self.chat_template: str | None = self._variables.pop("chat_template")

    def __repr__(self) -> str:
        kind = "base" if self.chat_template is None else "chat"
        return f"<mpsx.llm.Tokenizer of {self._tokenizer.get_vocab_size()} tokens, {kind}>"

    def encode(self, text: str) -> list[int]:
        """The tokens of plain text, after the start token if the model has one."""
        return self._encode(text, add_special_tokens=True)

    def encode_chat(self, messages: Sequence[Mapping[str, str]]) -> list[int]:
        """The prompt for the assistant's answer to messages, each with a "role" and a "content"."""
        if self.chat_template is None:
            raise mpsx.InvalidValueError("the model has no chat template")
        # A control token spelled out in a message is text. A seam inside it stops it from matching.
        seam = secrets.token_hex(16)
        added = self._tokenizer.get_added_tokens_decoder().values()
        controls = "|".join(re.escape(token.content) for token in added if token.special) or "(?!)"

        def defused(value: object) -> object:
            if not isinstance(value, str):
                return value
            return re.sub(controls, lambda found: found[0][0] + seam + found[0][1:], value)

        prompt = render(
            self.chat_template,
            messages=[
                {key: defused(value) for key, value in message.items()}
                for message in checked_messages(messages)
            ],
            add_generation_prompt=True,
            **self._variables,
        )
        pieces = (self._encode(piece, add_special_tokens=False) for piece in prompt.split(seam))
        return [token for piece in pieces for token in piece]

    def decode(self, ids: Iterable[int]) -> str:
        """The text of the tokens, without control tokens."""
        return str(self._tokenizer.decode(list(map(checked_token, ids))))

    def stream(self, ids: Iterable[int]) -> Iterator[str]:
        """The same as the tokens arrive, holding back only the start of a character."""
        from tokenizers.decoders import DecodeStream

        stream = DecodeStream(skip_special_tokens=True)
        for token in ids:
            if text := stream.step(self._tokenizer, checked_token(token)):
                yield text

    def _encode(self, text: str, *, add_special_tokens: bool) -> list[int]:
        if not isinstance(text, str) or re.search("[\ud800-\udfff]", text):
            raise mpsx.InvalidValueError("the text must be a str of valid Unicode")
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)
