"""Chooses a token on the host, under the settings of a model's generation_config.json."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpsx

# Each table gives the value at which a setting changes nothing.
APPLIED: dict[str, Any] = {
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "min_length": 0,
    "min_new_tokens": None,  # even 0 takes the place of min_length
    "suppress_tokens": [],
    "begin_suppress_tokens": [],
}
APPLIED_TO_SAMPLING: dict[str, Any] = {"top_k": 0, "top_p": 1.0, "min_p": 0.0}
REFUSED: dict[str, Any] = {
    "bad_words_ids": [],
    "constraints": [],
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1.0,
    "exponential_decay_length_penalty": None,
    "force_words_ids": [],
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "guidance_scale": 1.0,
    "num_beams": 1,
    "penalty_alpha": 0.0,
    "sequence_bias": [],
    "stop_strings": [],
    "token_healing": False,
    "watermarking_config": None,
    "penalty_last_n": -1,  # of GGUF
}
REFUSED_IN_SAMPLING: dict[str, Any] = {
    "epsilon_cutoff": 0.0,
    "eta_cutoff": 0.0,
    "top_h": None,
    "typical_p": 1.0,
    "mirostat": 0,  # of GGUF
    "xtc_probability": 0.0,  # of GGUF
}
NEUTRAL = APPLIED | APPLIED_TO_SAMPLING | REFUSED | REFUSED_IN_SAMPLING


def in_effect(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that could change which token is chosen."""
    return {
        name: value
        for name, value in settings.items()
        if name in NEUTRAL and value is not None and value != NEUTRAL[name]
    }


def is_valid(name: str, value: Any) -> bool:
    if name.endswith("suppress_tokens"):
        return isinstance(value, list | tuple) and all(type(each) is int for each in value)
    if not isinstance(value, int | float):
        return False
    if name == "repetition_penalty":
        return 1e-9 < value < 1e9  # which keeps float32 logits finite
    if name in ("top_p", "min_p"):
        return 0 <= value <= 1
    return isinstance(value, int) and (value >= 0 or name == "top_k")  # vLLM's -1 is no limit


def checked(settings: Mapping[str, Any], is_sampling: bool) -> dict[str, Any]:
    """The settings to apply. Refuses any other that would change the text."""
    if not isinstance(settings, Mapping):
        raise mpsx.InvalidTypeError(f"settings must be a dict or None, not {settings!r}")
    for name in settings:
        if name not in NEUTRAL:
            known = ", ".join(APPLIED | APPLIED_TO_SAMPLING)
            raise mpsx.InvalidValueError(f"{name!r} is not a generation setting; they are {known}")
    relevant = NEUTRAL if is_sampling else APPLIED | REFUSED
    active = {name: value for name, value in in_effect(settings).items() if name in relevant}
    for name, value in active.items():
        if name in REFUSED or name in REFUSED_IN_SAMPLING:
            raise mpsx.InvalidValueError(
                f"the generation setting {name} is {value!r}, which is not supported; remove it "
                "from the model's generation config, or pass generate() settings without it"
            )
        if not is_valid(name, value):
            raise mpsx.InvalidValueError(f"the generation setting {name} cannot be {value!r}")
    return active


class Sampler:
    """Chooses each token of one sequence from finite logits."""

    def __init__(
        self,
        settings: Mapping[str, Any],
        temperature: float,
        seed: int | None,
        prompt: Sequence[int],
        stop_tokens: Collection[int],
    ) -> None:
        active = checked(settings, temperature > 0)
        self.is_plain_greedy = not active and not temperature
        self.settings = APPLIED | APPLIED_TO_SAMPLING | active
        self.temperature, self.random = temperature, np.random.default_rng(seed)
        self.prompt_length, self.stop_tokens = len(prompt), stop_tokens
        self.tokens: list[int] = []
        self.seen = np.empty(0, np.int64)
        self.followers: dict[tuple[int, ...], set[int]] = {}
        self.extend(prompt)

    def choose(self, logits: NDArray[np.float32]) -> int:
        """Overwrites `logits`."""
        penalty, repeated = self.settings["repetition_penalty"], logits[self.seen]
        logits[self.seen] = np.where(repeated < 0, repeated * penalty, repeated / penalty)
        logits[[token for token in self.banned() if 0 <= token < len(logits)]] = -np.inf
        token = self.draw(logits) if self.temperature else int(logits.argmax())
        if logits[token] == -np.inf:
            raise mpsx.InvalidValueError("the generation settings rule out every token")
        self.extend([token])
        return token

    def extend(self, tokens: Sequence[int]) -> None:
        if self.settings["repetition_penalty"] != 1:
            self.seen = np.append(self.seen, tokens)
        for token in tokens:
            if self.settings["no_repeat_ngram_size"]:
                self.followers.setdefault(self.ngram_start(), set()).add(token)
            self.tokens.append(token)

    def ngram_start(self) -> tuple[int, ...]:
        """The tokens that would make an n-gram with the next one."""
        start = len(self.tokens) + 1 - self.settings["no_repeat_ngram_size"]
        return tuple(self.tokens[max(start, 0) :])

    def banned(self) -> list[int]:
        settings, new = self.settings, len(self.tokens) - self.prompt_length
        banned = [*settings["suppress_tokens"], *self.followers.get(self.ngram_start(), ())]
        if new == 0:
            banned += settings["begin_suppress_tokens"]
        fewest = settings["min_new_tokens"]
        if new < (settings["min_length"] - self.prompt_length if fewest is None else fewest):
            banned += self.stop_tokens
        return banned

    def draw(self, logits: NDArray[np.float32]) -> int:
        """The largest logit after Gumbel noise is a draw from the softmax."""
        tokens = self.candidates(logits)
        noisy = logits[tokens] + self.temperature * self.random.gumbel(size=len(tokens))
        return int(tokens[noisy.argmax()])

    def candidates(self, logits: NDArray[np.float32]) -> NDArray[np.intp]:
        """The tokens that pass top_k, then top_p, then min_p."""
        top_k, top_p, min_p = (self.settings[name] for name in ("top_k", "top_p", "min_p"))
        tokens = np.arange(len(logits))
        if 0 < top_k < len(logits):
            tokens = np.flatnonzero(logits >= np.partition(logits, -top_k)[-top_k])
        if (top_p == 1 and min_p == 0) or logits.max() == -np.inf:
            return tokens
        weights = np.exp((logits[tokens].astype(np.float64) - logits.max()) / self.temperature)
        total = weights.sum()
        # All the tokens below this weight together are within what top_p drops: no need to sort.
        kept = np.flatnonzero(weights >= max((1 - top_p) * total / len(logits), min_p))
        kept = kept[np.argsort(-weights[kept])]
        return tokens[kept[: np.searchsorted(weights[kept].cumsum(), top_p * total) + 1]]
