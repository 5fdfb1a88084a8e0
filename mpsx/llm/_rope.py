"""A model's rotary embedding. YaRN is a divisor for each frequency, and a gain."""

import math
from typing import Any

import numpy as np

from mpsx import nn
from mpsx.llm._config import Config
from mpsx.llm._settings import blaming, require_positive


def yarn(scaling: dict[str, Any], base: float, size: int) -> tuple[list[float], float]:
    """Slow pairs are slowed by the factor, fast ones are kept, and those between are blended."""
    factor, original = scaling["factor"], scaling["original_max_position_embeddings"]
    require_positive("yarn factor", factor, float)

    def pair_that_turns(times: float) -> float:
        return size * math.log(original / (times * 2 * math.pi)) / (2 * math.log(base))

    low = pair_that_turns(scaling.get("beta_fast") or 32)
    high = pair_that_turns(scaling.get("beta_slow") or 1)
    if scaling.get("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, size - 1)
    slowed = np.clip((np.arange(size // 2) - low) / (high - low or 0.001), 0, 1)

    def gain_at(strength: float) -> float:
        return 0.1 * strength * math.log(max(factor, 1)) + 1

    gain, over, under = map(scaling.get, ("attention_factor", "mscale", "mscale_all_dim"))
    if gain is None:
        gain = gain_at(over) / gain_at(under) if over and under else gain_at(1)
    require_positive("yarn attention_factor", gain, float)
    return (1 / (1 - slowed + slowed / factor)).tolist(), gain


def rotation(config: Config, is_windowed: bool) -> tuple[nn.RoPE, float]:
    """A layer's kernel, and the gain by which its queries and keys are each to be multiplied."""
    base, scaling, divisors, gain = config.rope_base, config.rope_scaling, config.rope_divisors, 1.0
    if is_windowed and config.windowed_rope_base is not None:
        base, scaling = config.windowed_rope_base, config.windowed_rope_scaling
    if scaling and scaling.get("rope_type", scaling.get("type")) == "yarn":
        with blaming("the model's yarn scaling is invalid"):
            slowed, gain = yarn(scaling, base, config.head_size)
            divisors, scaling = np.multiply(slowed, divisors or 1).tolist(), None
    interleaved = config.rope_interleaved
    return nn.RoPE(base, interleaved=interleaved, scaling=scaling, divisors=divisors), gain
