"""`mpsx generate`: the answer goes to standard output, and all else to standard error."""

import argparse
import json
import math
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from tqdm import tqdm

import mpsx
from mpsx import llm
from mpsx.formats import Checkpoint

# Far above what text takes. It lets an endless pipe be refused.
CHARACTERS_PER_TOKEN = 32
# The cache for many prompts takes as much memory as the weights, or this much if that is more.
LEAST_CACHE_BYTES = 1 << 30
MOST_SEQUENCES = 256
# A sequence takes the cache in blocks of this many tokens.
CACHE_BLOCK = 32


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def whole(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError("must be 0 or more")
    return int(text)


def temperature(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be 0 or more")
    return float(text)


def share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError("must be from 0 to 1")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(refuse=parser.error)
    add = parser.add_argument
    add("model", help="a Hugging Face name, a folder or a GGUF file")
    prompt = add("prompt", metavar="[prompt]", help="the text, or - to read standard input")
    prompt.required = False  # with nargs="?", argparse would not find it after an option
    add("--prompts", metavar="FILE", help="one prompt a line, or -; writes JSON Lines")
    add("--device", help="metal, cuda or cpu (default: the first present)")
    add("--quantize", choices=["int4", "int4-symmetric", "int8", "nf4"], help="as it loads")
    add(
        "--precision", choices=["exact", "fast"], default="exact", help="fast may round activations"
    )
    dtypes = ["float32", "float16", "bfloat16"]
    add("--dtype", choices=dtypes, default="float32", help="of the activations and the cache")
    add("--context", type=count, metavar="N", help="the most tokens in a prompt and its answer")
    add("--cache-tokens", type=count, metavar="N", help="with --prompts, the size of the cache")
    add("--max-tokens", type=count, default=256, metavar="N", help="(default: 256)")
    add("--temperature", type=temperature, default=0.0, metavar="T", help="(default: 0, greedy)")
    add("--top-k", type=whole, metavar="K", help="samples from the K likeliest tokens; 0 for all")
    add("--top-p", type=share, metavar="P", help="samples from the likeliest that add up to P")
    add("--seed", type=whole, help="makes sampling repeatable")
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


class Job:
    """A model's files, and the options that apply to every prompt."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.device = arguments, mpsx.device(arguments.device)
        self.checkpoint = Checkpoint(arguments.model, "cpu")
        longest = llm.Config.from_checkpoint(self.checkpoint).context
        self.limit: int = arguments.context or longest
        if self.limit > longest:
            raise mpsx.InvalidValueError(f"--context is {self.limit}, but the model's is {longest}")
        self.tokenizer = llm.Tokenizer(self.checkpoint)
        has_chat = self.tokenizer.chat_template is not None or arguments.system is not None
        self.is_raw = arguments.raw or not has_chat
        names = ("temperature", "top_k", "top_p", "seed")
        self.sampling: dict[str, Any] = {name: getattr(arguments, name) for name in names}

    def encode(self, text: str) -> list[int]:
        if self.is_raw:
            prompt = self.tokenizer.encode(text)
        else:
            prompt = self.tokenizer.encode_chat(chat(text, self.arguments.system))
        if not prompt:
            raise mpsx.InvalidValueError("the prompt is empty")
        if len(prompt) >= self.limit:
            raise mpsx.InvalidValueError(
                f"the prompt's {len(prompt)} tokens leave no room in the model's context of "
                f"{self.limit}"
            )
        return prompt

    def room_after(self, prompt: list[int]) -> int:
        return int(min(self.arguments.max_tokens, self.limit - len(prompt)))

    def load(self, context: int) -> llm.Llama:
        with tqdm(desc="loading", total=len(self.checkpoint), unit=" tensors", leave=False) as bar:
            model = llm.load(
                self.checkpoint,
                device=self.device,
                quantize=self.arguments.quantize,
                precision=self.arguments.precision,
                dtype=self.arguments.dtype,
                context=context,
                progress=lambda done, total: bar.update(),
            )
        del self.checkpoint
        return model


def answer_one(job: Job, text: str) -> int:
    prompt = job.encode(read_prompt(job.limit) if text == "-" else text)
    room = job.room_after(prompt)
    model = job.load(len(prompt) + room)

    start, times = time.perf_counter(), list[float]()
    tokens = model.generate(prompt, room, **job.sampling)
    for piece in job.tokenizer.stream(clocked(tokens, times), after=prompt if job.is_raw else ()):
        print(piece, end="", flush=True)
    print(flush=True)

    # The first token waits for the prompt, so the rate is that of the ones after it.
    rate = (len(times) - 1) / (times[-1] - times[0]) if times[1:] else 1 / (times[0] - start)
    stopped = ", stopped at the limit" if len(times) == room else ""
    print(
        f"[{job.device.name}: {len(prompt)} prompt tokens in {times[0] - start:.2f} s; "
        f"{len(times)} new{stopped}; {rate:.1f} tokens/s]",
        file=sys.stderr,
    )
    return 0


class Line:
    """A prompt from a file. One that is bad has an error, which harms no other."""

    def __init__(self, job: Job, number: int, stored: bytes) -> None:
        self.number, self.ids, self.error = number, list[int](), ""
        self.text = stored.decode("utf-8-sig", "replace")
        self.request: llm.Request | None = None
        try:
            self.ids = job.encode(stored.decode("utf-8-sig"))
        except UnicodeError:
            self.error = "the line is not UTF-8"
        except mpsx.Error as error:
            self.error = str(error)

    def record(self, job: Job) -> dict[str, Any]:
        record = {"line": self.number, "prompt": self.text}
        if self.request is None or self.request.error:
            return record | {"error": str(self.request.error) if self.request else self.error}
        tokens = self.request.tokens
        text = job.tokenizer.decode(tokens, after=self.ids if job.is_raw else ())
        return record | {"text": text, "tokens": len(tokens), "finish": self.request.finish_reason}


def read_lines(job: Job, file: BinaryIO, name: str) -> deque[Line]:
    lines, longest = deque[Line](), 4 * CHARACTERS_PER_TOKEN * max(job.limit, 1 << 15)
    for number, stored in enumerate(iter(lambda: file.readline(longest), b""), 1):
        if len(stored) == longest:
            raise mpsx.InvalidValueError(f"line {number} of {name} is over {longest} bytes long")
        if stored.strip():
            lines.append(Line(job, number, stored.removesuffix(b"\n").removesuffix(b"\r")))
    if not lines:
        raise mpsx.InvalidValueError(f"{name} has no prompts")
    return lines


def start_engine(job: Job, lengths: list[int]) -> llm.Engine:
    """For sequences that may grow to these lengths."""
    model = job.load(max(lengths))
    sequences = min(len(lengths), MOST_SEQUENCES)
    useful = sum(length + CACHE_BLOCK for length in sorted(lengths)[-sequences:])
    affordable = (
        max(model.weight_bytes, LEAST_CACHE_BYTES) * model.cache_tokens // model.cache_bytes
    )
    tokens = job.arguments.cache_tokens or max(min(useful, affordable), model.cache_tokens)
    return llm.Engine(model, cache_tokens=tokens, max_sequences=sequences)


def answer_many(job: Job, path: str) -> int:
    if path != "-":
        with open(path, "rb") as file:
            lines = read_lines(job, file, path)
    elif sys.stdin is None:
        raise mpsx.InvalidValueError("standard input is closed")
    else:
        lines = read_lines(job, sys.stdin.buffer, "standard input")
    engine = start_engine(job, [len(x.ids) + job.room_after(x.ids) if x.ids else 1 for x in lines])
    for line in lines:
        try:
            if not line.error:
                line.request = engine.add(line.ids, job.room_after(line.ids), **job.sampling)
        except mpsx.Error as error:
            line.error = str(error)

    start, total, tokens, failures = time.perf_counter(), len(lines), 0, 0
    with tqdm(desc="generating", total=total, unit=" prompts", leave=False, miniters=0) as bar:
        while lines:
            tokens += len(engine.step())
            bar.set_postfix_str(f"{tokens / (time.perf_counter() - start):.0f} tokens/s", False)
            bar.update(total - len(engine) - bar.n)
            while lines and (lines[0].request is None or lines[0].request.finish_reason):
                record = lines.popleft().record(job)
                failures += "error" in record
                bar.write(json.dumps(record), file=sys.stdout)
                sys.stdout.flush()
    rate, failed = tokens / (time.perf_counter() - start), f", {failures} failed" * bool(failures)
    print(
        f"[{job.device.name}: {total} prompts{failed}; {tokens} new tokens; {rate:.1f} tokens/s]",
        file=sys.stderr,
    )
    return int(failures > 0)


def run(arguments: argparse.Namespace) -> int:
    if (arguments.prompt is None) == (arguments.prompts is None):
        arguments.refuse("give either a prompt or --prompts FILE")
    if arguments.prompts is None:
        return answer_one(Job(arguments), arguments.prompt)
    return answer_many(Job(arguments), arguments.prompts)
