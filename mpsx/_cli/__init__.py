"""The `mpsx` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

import mpsx

COMMANDS = {
    "demo": "quantize a model's linear layers to int4, replay them, and compare with NumPy",
    "generate": "stream a language model's answer to a prompt",
    "bench": "time an ONNX model, beside onnxruntime if that is installed",
    "check": "run the conformance cases on every device, and with --bench time them",
    "info": "show the devices and versions, and why a back end is absent",
}
OPTIONAL_PACKAGES = ("gguf", "tokenizers", "huggingface_hub", "jinja2", "onnx", "tqdm")

FAILED, INTERRUPTED, PIPE_CLOSED = 1, 130, 141


def fail(message: object) -> int:
    print("mpsx: error:", *str(message).split(), file=sys.stderr)
    return FAILED


def dispatch(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="mpsx", description="Array kernels on command buffers, on Metal, CUDA or the CPU."
    )
    parser.add_argument("--version", action="version", version=f"mpsx {mpsx.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:  # only the command that runs pays for its imports
            module = importlib.import_module(f"mpsx._cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    arguments = parser.parse_args(words)
    status: int = arguments.run(arguments)
    return status


def prepare_streams() -> None:
    if sys.stderr is None:  # print would send what is meant for it to standard output
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    if sys.stdout is None:
        raise mpsx.InvalidValueError("standard output is closed")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def flush_output() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        # The interpreter flushes once more as it exits, and would report this again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def main(words: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if words is None else words)
    try:
        prepare_streams()
        try:
            return dispatch(words)
        finally:
            flush_output()
    except BrokenPipeError:
        return PIPE_CLOSED
    except (mpsx.Error, OSError) as error:
        return fail(error)
    except MemoryError as error:
        return fail(f"out of memory. {error}")
    except ModuleNotFoundError as error:
        if error.name not in OPTIONAL_PACKAGES:
            raise
        extra = "onnx" if words[0] == "bench" else "llm"
        return fail(f"this needs the {error.name} package: pip install 'mpsx[{extra}]'")
    except KeyboardInterrupt:
        return INTERRUPTED
