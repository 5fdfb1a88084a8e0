"""Keeps the control tokens that a message spells out as text. Imports tokenizers.

A seam, which is a string that no text holds, goes inside each spelling so that it cannot match.
The seams are taken out after the template's own control tokens are found, and before words are.
"""

import re
import secrets
from collections.abc import Collection
from typing import Any

from tokenizers import Tokenizer
from tokenizers.pre_tokenizers import PreTokenizer, Sequence


class ControlTokens:
    def __init__(self, tokenizer: Tokenizer, others: Collection[str]) -> None:
        self.tokenizer = tokenizer
        self.spellings = {
            index: token.content
            for index, token in tokenizer.get_added_tokens_decoder().items()
            if token.special or token.content in others
        }
        texts = self.spellings.values()
        self.starts = {text[:length] for text in texts for length in range(1, len(text))}
        self.longest = max(map(len, texts), default=0)
        # Matches the first character alone, so that spellings which overlap are all found.
        rests: dict[str, list[str]] = {}
        for text in texts:
            rests.setdefault(re.escape(text[0]), []).append(re.escape(text[1:]))
        self.pattern = "|".join(f"{first}(?={'|'.join(rest)})" for first, rest in rests.items())

    @staticmethod
    def new_seam() -> str:
        """Digits, which a template's filters leave as they are."""
        return f"{secrets.randbits(128):039}"

    def with_seams(self, text: str, seam: str) -> str:
        text = re.sub(self.pattern or "(?!)", lambda first: first[0] + seam, text)
        # The template may trim this string and join it to another that ends the spelling.
        end = len(text.rstrip())
        tails = (text[start:end] for start in range(max(end - self.longest, 0), end))
        if any(tail in self.starts and not tail.isalnum() for tail in tails):
            return text[:end] + seam + text[end:]
        return text

    def encode(self, prompt: str, seam: str) -> list[int]:
        if seam not in prompt:
            return list(self.tokenizer.encode(prompt, add_special_tokens=False).ids)
        encoding = self.seam_removing_twin(seam).encode(prompt, add_special_tokens=False)
        ids = []
        for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            if token in self.spellings and seam in prompt[start:end]:  # merges made it of text
                letters = map(self.tokenizer.model.tokenize, self.spellings[token])
                ids += [piece.id for pieces in letters for piece in pieces]
            else:
                ids.append(token)
        return ids

    def seam_removing_twin(self, seam: str) -> Tokenizer:
        """Shares the vocabulary, so it is quick to make."""
        original = self.tokenizer
        twin = Tokenizer(original.model)
        steps = [PreTokenizer.custom(SeamRemover(seam))]
        if original.normalizer is not None:
            twin.normalizer = original.normalizer
        if original.pre_tokenizer is not None:
            steps.append(original.pre_tokenizer)
        twin.pre_tokenizer = Sequence(steps)
        twin.add_tokens([token for _, token in sorted(original.get_added_tokens_decoder().items())])
        twin.encode_special_tokens = original.encode_special_tokens
        return twin


class SeamRemover:
    def __init__(self, seam: str) -> None:
        self.seam = seam

    def pre_tokenize(self, pieces: Any) -> None:
        pieces.normalize(lambda piece: piece.replace(self.seam, ""))
