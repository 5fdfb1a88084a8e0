"""Runs a chat template on messages, with what transformers gives it. Imports jinja2."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np
from jinja2 import Template, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

import mpsx

REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


class GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training, and prints nothing itself."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


def refuse(message: str) -> NoReturn:
    raise mpsx.InvalidValueError(f"the chat template refused the messages: {message}")


def to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    """Jinja's own escapes HTML and sorts the keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


@lru_cache(maxsize=8)
def compiled(template: str) -> Template:
    """A template comes with the model, so it runs in the sandbox."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, GenerationTag]
    )
    environment.filters["tojson"] = to_json
    return environment.from_string(template)


def plain(value: Any, convert: Callable[[str], str]) -> Any:
    """A copy made of JSON's types, so that a template can call nothing of the caller's."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        return convert(str.__str__(value))  # an enum member's value, not its name
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Mapping):
        return {plain(key, convert): plain(item, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, convert) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return plain(dataclasses.asdict(value), convert)
    if hasattr(value, "model_dump"):  # pydantic's, as the OpenAI client returns
        return plain(value.model_dump(), convert)
    raise mpsx.InvalidTypeError(f"messages cannot hold a {type(value).__name__}")


def normalized(message: dict[str, Any]) -> dict[str, Any]:
    """Templates test whether a key is there, and disagree on the name for reasoning."""
    message = {key: value for key, value in message.items() if value is not None}
    if reasoning := [message[key] for key in REASONING_KEYS if key in message]:
        return {"thinking": reasoning[0]} | message | {"reasoning_content": reasoning[0]}
    return message


def prepared(messages: Sequence[Any], convert: Callable[[str], str]) -> list[dict[str, Any]]:
    """The messages as templates expect them, with `convert` applied to every string."""
    expected = 'messages must be a list of one or more dicts, as in {"role": ..., "content": ...}'
    if not isinstance(messages, Sequence) or not messages:
        raise mpsx.InvalidTypeError(expected)
    try:
        copies = [plain(message, convert) for message in messages]
    except RecursionError:
        raise mpsx.InvalidValueError("messages are nested too deeply") from None
    if not all(isinstance(message, dict) for message in copies):
        raise mpsx.InvalidTypeError(expected)
    return list(map(normalized, copies))


def render(
    template: str, origin: object, messages: list[dict[str, Any]], named_tokens: dict[str, str]
) -> str:
    if not template.strip():
        raise mpsx.InvalidValueError(f"the chat template in {origin} is empty")
    try:
        prompt = compiled(template).render(
            named_tokens,
            messages=messages,
            tools=None,
            documents=None,
            add_generation_prompt=True,
            raise_exception=refuse,
            strftime_now=lambda format: datetime.now().strftime(format),
        )
    except mpsx.Error:
        raise
    except Exception as error:  # a template is a program, and may raise anything
        raise mpsx.InvalidValueError(f"{origin}: the chat template failed: {error}") from error
    if not prompt:
        raise mpsx.InvalidValueError(f"the chat template in {origin} printed nothing")
    return prompt
