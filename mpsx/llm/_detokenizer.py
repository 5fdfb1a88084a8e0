"""Turns tokens into text one at a time, in linear time, and losing nothing."""

import codecs
import re
from collections.abc import Iterable, Iterator
from typing import Any

REPLACEMENT = "\N{REPLACEMENT CHARACTER}"
BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")

# Byte-level tokens spell a visible byte as itself, and the others, in order, from U+0100.
VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
INVISIBLE = [byte for byte in range(256) if byte not in VISIBLE]
BYTE_OF_LETTER = {chr(byte): byte for byte in VISIBLE} | {
    chr(0x100 + index): byte for index, byte in enumerate(INVISIBLE)
}


class Detokenizer:
    """The text of one sequence.

    The tokenizers package decodes to characters, so one broken byte spoils its neighbours. Here
    every token becomes bytes, and Python's incremental decoder makes the characters.
    """

    def __init__(self, tokenizer: Any, added_tokens: dict[int, Any]) -> None:
        self.tokenizer, self.added_tokens = tokenizer, added_tokens
        self.decoder = tokenizer.decoder
        self.previous: list[str] = []
        self.characters = codecs.getincrementaldecoder("utf-8")("replace")

    def step(self, token: int) -> str:
        """Holds back the start of a character. Control tokens and unused ids have no text."""
        piece, added = self.tokenizer.id_to_token(token), self.added_tokens.get(token)
        if piece is None or (added is not None and added.special):
            return ""
        # Whether a token starts with a space may depend on the one before it.
        text = self.joined([*self.previous, piece])[len(self.joined(self.previous)) :]
        if REPLACEMENT not in text:
            self.previous = [piece]
            return self.characters.decode(text.encode())
        self.previous = ["a"]  # any whole character
        if byte := BYTE_TOKEN.fullmatch(piece):
            return self.characters.decode(bytes.fromhex(byte[1]))
        if REPLACEMENT in piece:
            return self.characters.decode(text.encode())
        if added is not None:  # its letters are not bytes
            return self.characters.decode(piece.encode())
        return self.characters.decode(bytes(BYTE_OF_LETTER[letter] for letter in piece))

    def flush(self) -> str:
        return self.characters.decode(b"", final=True)

    def joined(self, pieces: list[str]) -> str:
        return str(self.decoder.decode(pieces)) if self.decoder and pieces else " ".join(pieces)


def without_spare_spaces(texts: Iterable[str]) -> Iterator[str]:
    """Closes up English punctuation, for tokenizers that put a space between all their words."""
    held = ""
    for text in texts:
        held += text
        if held and " " not in held[-4:]:  # no pattern can be under way
            yield closed_up(held)
            held = ""
    if held:
        yield closed_up(held)


def closed_up(text: str) -> str:
    for spaced in (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"):
        text = text.replace(spaced, spaced.strip())
    return text
