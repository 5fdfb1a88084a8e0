"""llama.cpp's Q4_0 of a model, behind the same two calls as an mpsx.llm model."""

import ctypes
import hashlib
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np

import mpsx
from bench import gguf_export
from mpsx.formats import Checkpoint

CACHE = Path("build/bench")


def quantized_file(model: str) -> Path:
    """Made once by llama.cpp's own quantizer, which picks the type of the embedding itself."""
    checkpoint = Checkpoint(model, "cpu", mapped=True)
    digest = hashlib.sha256(bytes(checkpoint.path.resolve())).hexdigest()[:16]
    path = CACHE / f"{digest}-{llama_cpp.__version__}-Q4_0.gguf"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            source, result = Path(folder, "source.gguf"), Path(folder, "result.gguf")
            gguf_export.export(checkpoint, source)
            settings = llama_cpp.llama_model_quantize_default_params()
            settings.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
            with llama_cpp.suppress_stdout_stderr(disable=False):
                failed = llama_cpp.llama_model_quantize(
                    bytes(source), bytes(result), ctypes.byref(settings)
                )
            if failed:
                raise RuntimeError(f"llama.cpp could not quantize {model}")
            result.rename(path)
    return path


class LlamaCppModel:
    def __init__(self, model: str, context: int, *, flash_attention: bool) -> None:
        path, threads = quantized_file(model), mpsx.get_num_threads()
        self.weight_bytes = sum(tensor.n_bytes for tensor in gguf.GGUFReader(path).tensors)
        self.options: dict[str, Any] = {
            "model_path": str(path),
            "n_ctx": context,
            "n_threads": threads,
            "n_threads_batch": threads,
            "flash_attn": flash_attention,
            "verbose": False,
        }
        self.model = llama_cpp.Llama(**self.options)

    def logits(self, ids: Sequence[int]) -> Any:
        model = llama_cpp.Llama(**self.options, logits_all=True)
        model.eval(ids)
        return model.scores[: len(ids)]

    def generate(
        self, ids: Sequence[int], max_tokens: int, *, stop_tokens: Collection[int], settings: object
    ) -> Iterator[int]:
        """Greedy, without the wrapper's samplers or its copies of the logits."""
        self.model.reset()
        for _ in range(max_tokens):
            self.model.eval(ids)
            last = llama_cpp.llama_get_logits_ith(self.model.ctx, -1)
            ids = [int(np.ctypeslib.as_array(last, (self.model.n_vocab(),)).argmax())]
            yield ids[0]
            if ids[0] in stop_tokens:
                return
