"""Whole ONNX models: beside onnxruntime on the CPU, and beside torch in a graph on a GPU."""

import copy
import itertools
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import mpsx
from bench import binding, runners
from bench.harness import OURS, Contender, Row, Setup, relative_error, stopwatch
from mpsx._cli.bench_peer import open_session

Inputs = dict[str, Any]
Runner = Callable[[Inputs], Any]  # gives the first output

_FOLDER = tempfile.TemporaryDirectory()


def minilm(name: str = "model.onnx") -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}")


def sentences(batch: int, length: int) -> Inputs:
    """The last sentence of a batch is a quarter padding."""
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, length))
    mask = np.ones_like(ids)
    mask[1:][-1:, length * 3 // 4 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def image() -> Inputs:
    return {"pixels": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}


def export(module: Any, name: str, inputs: Inputs, axes: dict[int, str]) -> str:
    torch = binding.load_torch()
    path = str(Path(_FOLDER.name, f"{name}.onnx"))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            tuple(map(torch.from_numpy, inputs.values())),
            path,
            input_names=list(inputs),
            dynamic_axes=dict.fromkeys(inputs, axes),
            dynamo=False,
        )
    return path


@cache
def resnet() -> str:
    torch = binding.load_torch()
    import transformers

    torch.manual_seed(0)
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    return export(model, "resnet", image(), {0: "batch"})


def open_ours(setup: Setup, path: str) -> Runner:
    from mpsx.onnx import load

    model = load(path, device=setup.device)
    name = model.outputs[0].name
    return lambda inputs: np.asarray(model(**inputs)[name])


def open_theirs(setup: Setup, path: str) -> Runner:
    session = open_session(path, setup.device)
    return lambda inputs: session.run(None, inputs)[0]


Opener = Callable[[Setup, str], Runner]
OPENERS: dict[str, Opener] = {OURS: open_ours, "onnxruntime": open_theirs}


def contender(
    setup: Setup, path: str, inputs: Inputs, run: Runner, sample: Callable[[], float], limit: float
) -> Contender:
    return Contender(
        sample, lambda: relative_error(run(inputs), open_theirs(setup, path)(inputs)), limit
    )


def warm_call(
    setup: Setup, opener: Opener, find: Callable[[], str], inputs: Inputs, limit: float = 1e-4
) -> Contender:
    run = opener(setup, find())
    return contender(setup, find(), inputs, run, stopwatch(lambda: run(inputs), 1), limit)


def first_call(setup: Setup, opener: Opener) -> Contender:
    path, inputs = minilm(), sentences(1, 16)
    sample = stopwatch(lambda: opener(setup, path)(inputs), 1)
    return contender(setup, path, inputs, opener(setup, path), sample, 1e-4)


def new_shape(setup: Setup, opener: Opener) -> Contender:
    """A model is opened again, off the clock, when it has seen every length."""
    path, lengths = minilm(), itertools.cycle(range(8, 25))
    run = opener(setup, path)

    def sample() -> float:
        nonlocal run
        if (length := next(lengths)) == 8:
            run = opener(setup, path)
            run(sentences(1, 7))
        inputs, start = sentences(1, length), time.perf_counter()
        run(inputs)
        return time.perf_counter() - start

    return contender(setup, path, sentences(1, 16), run, sample, 1e-4)


@cache
def bert() -> tuple[Any, str]:
    """A torch module with random weights, and its export."""
    binding.load_torch()
    from bench.torch_bert import Bert

    module = Bert().eval().requires_grad_(False)
    return module, export(module, "bert", sentences(2, 8), {0: "batch", 1: "length"})


def bert_in_torch(setup: Setup, inputs: Inputs, dtype: str) -> tuple[Any, list[Any]]:
    torch, place = runners.import_torch(setup)
    module = copy.deepcopy(bert()[0]).to(place, getattr(torch, dtype))
    return module, [runners.to_torch(setup, x) for x in inputs.values()]


@cache
def bert_result(setup: Setup, batch: int) -> Any:
    module, tensors = bert_in_torch(setup, sentences(batch, 128), "float32")
    return module(*tensors).cpu().numpy()


def our_bert(setup: Setup, batch: int) -> Contender:
    from mpsx.onnx import load

    model = load(bert()[1], device=setup.device, dtype="float16")
    arrays = [mpsx.asarray(x, device=setup.device) for x in sentences(batch, 128).values()]
    name, expected = model.outputs[0].name, bert_result(setup, batch)
    return Contender(
        stopwatch(lambda: model(*arrays), 1),
        lambda: relative_error(model(*arrays)[name].numpy(), expected),
        1e-2,
    )


def their_bert(setup: Setup, batch: int) -> Contender:
    """One replay and one wait for each call, with no copies in or out."""
    module, tensors = bert_in_torch(setup, sentences(batch, 128), "float16")
    torch, place = runners.import_torch(setup)
    result = module(*tensors)
    launch = partial(module, *tensors)
    if place == "cuda":
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = module(*tensors)
        launch = graph.replay

    def call(keep_alive: object = (module, tensors)) -> None:  # a graph does not hold its tensors
        launch()
        getattr(torch, place).synchronize()

    expected = bert_result(setup, batch)
    return Contender(
        stopwatch(call, 1), lambda: relative_error(result.float().cpu().numpy(), expected), 1e-2
    )


def rows(setup: Setup) -> Iterator[Row]:
    if not setup.on_cpu:
        for batch in (1, 64):
            builders = {OURS: our_bert, "torch": their_bert}
            contenders = {name: partial(build, setup, batch) for name, build in builders.items()}
            yield Row(f"BERT-base, float16, {batch}x128", {**contenders})
        return

    def row(title: str, build: Callable[..., Contender], *arguments: Any) -> Row:
        return Row(
            title, {name: partial(build, setup, each, *arguments) for name, each in OPENERS.items()}
        )

    quantized = partial(minilm, "model_quantized.onnx")
    for batch, length in ((1, 16), (1, 128), (8, 128)):
        inputs = sentences(batch, length)
        yield row(f"MiniLM, {batch}x{length}", warm_call, minilm, inputs)
        # It rounds its activations, so a difference in the last bit can grow to a whole step.
        yield row(f"MiniLM in int8, {batch}x{length}", warm_call, quantized, inputs, 0.15)
    yield row("ResNet-50, batch 1", warm_call, resnet, image())
    yield row("MiniLM, load and first call", first_call)
    yield row("MiniLM, a new shape", new_shape)
