"""`mpsx generate`: the answer goes to standard output, and all else to standard error."""

import argparse
import math
import sys
import time
from collections.abc import Iterable, Iterator

from tqdm import tqdm

import mpsx
from mpsx import llm
from mpsx.formats import Checkpoint

# Far above what text takes. It lets an endless pipe be refused.
CHARACTERS_PER_TOKEN = 32


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def seed(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError("must be 0 or more")
    return int(text)


def temperature(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be 0 or more")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a Hugging Face name, a folder or a GGUF file")
    add("prompt", help="the text, or - to read it from standard input")
    add("--device", help="metal, cuda or cpu (default: the first present)")
    add("--quantize", choices=["int4", "int4-symmetric", "int8", "nf4"], help="as it loads")
    add(
        "--precision", choices=["exact", "fast"], default="exact", help="fast may round activations"
    )
    add("--max-tokens", type=count, default=256, metavar="N", help="(default: 256)")
    add("--temperature", type=temperature, default=0.0, metavar="T", help="(default: 0, greedy)")
    add("--seed", type=seed, help="makes sampling repeatable")
    style = parser.add_mutually_exclusive_group()
    style.add_argument("--system", metavar="TEXT", help="a system message")
    style.add_argument(
        "--raw", action="store_true", help="continue the prompt, with no chat template"
    )


def read_prompt(context: int) -> str:
    """Standard input, without a byte order mark or the line break that ends it."""
    if sys.stdin is None:
        raise mpsx.InvalidValueError("standard input is closed")
    longest = context * CHARACTERS_PER_TOKEN
    try:
        text = sys.stdin.read(longest + 1)
        text.encode()  # Python may have let bad bytes through as surrogates
    except UnicodeError:
        raise mpsx.InvalidValueError(f"standard input is not {sys.stdin.encoding} text") from None
    if len(text) > longest:
        raise mpsx.InvalidValueError(
            f"standard input is over {longest} characters, too long for a context of {context}"
        )
    text = text.removeprefix("\N{BYTE ORDER MARK}").removesuffix("\n").removesuffix("\r")
    if not text:
        raise mpsx.InvalidValueError("standard input is empty")
    return text


def chat(text: str, system: str | None) -> list[dict[str, str]]:
    first = [] if system is None else [{"role": "system", "content": system}]
    return [*first, {"role": "user", "content": text}]


def clocked(tokens: Iterable[int], times: list[float]) -> Iterator[int]:
    for token in tokens:
        times.append(time.perf_counter())
        yield token


def run(arguments: argparse.Namespace) -> int:
    device = mpsx.device(arguments.device)
    checkpoint = Checkpoint(arguments.model, "cpu")
    limit = llm.Config.from_checkpoint(checkpoint).context
    tokenizer = llm.Tokenizer(checkpoint)
    text = read_prompt(limit) if arguments.prompt == "-" else arguments.prompt
    is_raw = arguments.raw or (tokenizer.chat_template is None and arguments.system is None)
    prompt = (
        tokenizer.encode(text) if is_raw else tokenizer.encode_chat(chat(text, arguments.system))
    )
    if not prompt:
        raise mpsx.InvalidValueError("the prompt is empty")
    if len(prompt) >= limit:
        raise mpsx.InvalidValueError(
            f"the prompt's {len(prompt)} tokens leave no room in the model's context of {limit}"
        )
    context = min(len(prompt) + arguments.max_tokens, limit)
    with tqdm(desc="loading", total=len(checkpoint), unit=" tensors", leave=False) as bar:
        model = llm.load(
            checkpoint,
            device=device,
            quantize=arguments.quantize,
            precision=arguments.precision,
            context=context,
            progress=lambda done, total: bar.update(),
        )
    del checkpoint

    start, times = time.perf_counter(), list[float]()
    room = context - len(prompt)
    tokens = model.generate(prompt, room, arguments.temperature, seed=arguments.seed)
    for piece in tokenizer.stream(clocked(tokens, times), after=prompt if is_raw else ()):
        print(piece, end="", flush=True)
    print(flush=True)

    # The first token waits for the prompt, so the rate is that of the ones after it.
    rate = (len(times) - 1) / (times[-1] - times[0]) if times[1:] else 1 / (times[0] - start)
    stopped = ", stopped at the limit" if len(times) == room else ""
    print(
        f"[{device.name}: {len(prompt)} prompt tokens in {times[0] - start:.2f} s; "
        f"{len(times)} new{stopped}; {rate:.1f} tokens/s]",
        file=sys.stderr,
    )
    return 0
