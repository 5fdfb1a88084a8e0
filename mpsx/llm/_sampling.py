"""The settings of a model's generation_config.json that decide which token is chosen."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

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


# The sources of nn.Sample that follow the logits.
DRAW = (
    ("seeds", np.int64),
    ("draw_positions", np.int32),
    ("temperatures", np.float32),
    ("top_k", np.int32),
    ("top_p", np.float32),
    ("min_p", np.float32),
)
# As a penalty, it rules the token out.
BANNED = 0.0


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
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, int | float):
        return False
    if name == "repetition_penalty":
        return 1e-9 < value < 1e9  # which keeps float32 logits finite
    if name in ("top_p", "min_p"):
        return 0 <= value <= 1
    return isinstance(value, int) and (value >= 0 or name == "top_k")  # vLLM's -1 is no limit


def checked(settings: Mapping[str, Any], is_sampling: bool, **given: Any) -> dict[str, Any]:
    """The settings to apply, under any `given` one. Refuses others that would change the text."""
    if not isinstance(settings, Mapping):
        raise mpsx.InvalidTypeError(f"settings must be a dict or None, not {settings!r}")
    for name in settings:
        if name not in NEUTRAL:
            known = ", ".join(APPLIED | APPLIED_TO_SAMPLING)
            raise mpsx.InvalidValueError(f"{name!r} is not a generation setting; they are {known}")
    for name, value in given.items():
        if value is not None and not is_valid(name, value):
            raise mpsx.InvalidValueError(f"{name} cannot be {value!r}")
    settings = {**settings, **{name: value for name, value in given.items() if value is not None}}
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


class Draw(NamedTuple):
    """What nn.Sample takes for each token of a sequence, but for its position."""

    seed: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float

    @staticmethod
    def of(seed: int, temperature: float, active: Mapping[str, Any]) -> "Draw":
        settings = {**APPLIED_TO_SAMPLING, **active}
        top_k = min(max(settings["top_k"], 0), 2**31 - 1)
        return Draw(
            seed, min(float(temperature), 1e30), top_k, settings["top_p"], settings["min_p"]
        )


@dataclass(frozen=True)
class Rules:
    """The settings that edit a sequence's logits, by its tokens so far."""

    settings: Mapping[str, Any]
    prompt_length: int
    stop_tokens: Collection[int]
    vocabulary_size: int

    @staticmethod
    def of(
        active: Mapping[str, Any], prompt_length: int, stop_tokens: Collection[int], size: int
    ) -> "Rules | None":
        has_any = active.keys() & APPLIED.keys()
        return Rules({**APPLIED, **active}, prompt_length, stop_tokens, size) if has_any else None

    @property
    def read_last_token(self) -> bool:
        """Whether the host must know it to make the edits. Else they only pass it on."""
        return bool(self.settings["no_repeat_ngram_size"])

    def edits(self, ids: Sequence[int]) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """Tokens, and a penalty for each. Of a token's edits, the last counts."""
        penalty, banned = self.settings["repetition_penalty"], self.banned(ids)
        seen = np.array(ids if penalty != 1 else (), np.int64)
        penalties = np.repeat(np.array([penalty, BANNED], np.float32), [len(seen), len(banned)])
        return np.concatenate([seen, np.array(banned, np.int64)]), penalties

    def ban_all(self, ids: Sequence[int]) -> bool:
        return len(set(self.banned(ids))) == self.vocabulary_size

    def banned(self, ids: Sequence[int]) -> list[int]:
        settings, new = self.settings, len(ids) - self.prompt_length
        banned = list(settings["suppress_tokens"])
        if 0 < (size := settings["no_repeat_ngram_size"]) <= len(ids):
            ngrams = np.lib.stride_tricks.sliding_window_view(np.array(ids), size)
            banned += ngrams[(ngrams[:, :-1] == ngrams[-1, 1:]).all(axis=1), -1].tolist()
        if new == 0:
            banned += settings["begin_suppress_tokens"]
        fewest = settings["min_new_tokens"]
        if new < (settings["min_length"] - self.prompt_length if fewest is None else fewest):
            banned += self.stop_tokens
        return [token for token in banned if 0 <= token < self.vocabulary_size]
