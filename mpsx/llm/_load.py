"""Makes a Llama from a Hugging Face name, a folder or a GGUF file."""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import mpsx
from mpsx.formats import Checkpoint
from mpsx.llm._config import Config
from mpsx.llm._model import Llama
from mpsx.llm._weights import Weight

# The parts of GGUF's tensor names, as Hugging Face spells them.
GGUF_NAMES = {
    "token_embd": "model.embed_tokens",
    "blk": "model.layers",
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
    "ffn_gate_inp": "mlp.gate",
    "ffn_gate_exps": "mlp.experts.gate_proj",
    "ffn_up_exps": "mlp.experts.up_proj",
    "ffn_down_exps": "mlp.experts.down_proj",
    "output_norm": "model.norm",
    "output": "lm_head",
}
GEMMA_NAMES = GGUF_NAMES | {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}
MLX_NAMES = {"switch_mlp": "experts"}

# Rotary frequencies, which the config settles.
NOT_WEIGHTS = ("rotary_emb.inv_freq", "rope_freqs.weight")


class Tensors(Mapping[str, Weight]):
    """A checkpoint's weights under Hugging Face's names, telling `progress` of each one read."""

    def __init__(
        self, checkpoint: Checkpoint, progress: Callable[[int, int], object] | None
    ) -> None:
        self.checkpoint, self.progress, self.read = checkpoint, progress, set[str]()
        is_gemma = checkpoint.config.get("general.architecture") == "gemma3"
        spelling = (GEMMA_NAMES if is_gemma else GGUF_NAMES) if checkpoint.is_gguf else MLX_NAMES
        self.names = {
            ".".join(spelling.get(part, part) for part in name.split(".")): name
            for name in checkpoint
            if not name.endswith(NOT_WEIGHTS)
        }

    def __getitem__(self, name: str) -> Weight:
        weight = self.checkpoint[self.names[name]]
        if self.progress and name not in self.read:
            self.read.add(name)
            self.progress(len(self.read), len(self))
        return weight

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def load(
    name_or_path: str | os.PathLike[str] | Checkpoint,
    *,
    device: mpsx.Device | str | None = None,
    quantize: str | None = None,
    precision: Literal["exact", "fast"] = "exact",
    group_size: int = 32,
    dtype: Any = mpsx.float32,
    context: int | None = None,
    cache_tokens: int | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Llama:
    """Loads a Hugging Face name, a folder or a GGUF file, in any format of `mpsx.formats`.

    `progress(done, total)` is called for each tensor. The other options are those of `Llama`.
    """
    device = mpsx.device(device)
    # Weights are read on the host, so that only their quantized form reaches a GPU.
    checkpoint = (
        name_or_path if isinstance(name_or_path, Checkpoint) else Checkpoint(name_or_path, "cpu")
    )
    return Llama(
        Config.from_checkpoint(checkpoint),
        Tensors(checkpoint, progress),
        device=device,
        quantize=quantize,
        precision=precision,
        group_size=group_size,
        dtype=dtype,
        context=context,
        cache_tokens=cache_tokens,
    )
