"""Compiles csrc/ into the one shared library that every extension links."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CSRC = Path(__file__).resolve().parent.parent / "csrc"
IS_MACOS = sys.platform == "darwin"
LIBRARY_NAME = "libmpsx.dylib" if IS_MACOS else "libmpsx.so"

C_FLAGS = [
    "-std=gnu11",
    "-O3",
    "-fPIC",
    "-pthread",
    "-fvisibility=hidden",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-D_GNU_SOURCE",
    "-Wall",
    "-Werror=switch",
    "-Wextra",
    "-Wshadow",
    "-Wstrict-prototypes",
    "-Wmissing-prototypes",
    f"-I{CSRC}",
]
OBJC_FLAGS = ["-fobjc-arc", "-fobjc-arc-exceptions"]
FRAMEWORKS = ["Foundation", "Metal", "MetalPerformanceShaders", "Accelerate"]


def native_gpu() -> str:
    """The GPU back end that this platform gets."""
    return "metal" if IS_MACOS else "cuda"


def _gpu_directories(gpu: str | None) -> list[Path]:
    return [CSRC / "gpu", CSRC / gpu] if gpu else []


def sources(gpu: str | None) -> list[Path]:
    """The C and Objective-C files of a build with that GPU back end, or with none."""
    directories = [CSRC / "core", CSRC / "cpu", *_gpu_directories(gpu)]
    files = [path for directory in directories for path in directory.rglob("*.[cm]")]
    return sorted([*CSRC.glob("*.c"), *files])


def backend_flags(gpu: str | None) -> list[str]:
    return [f"-DMPSX_WITH_{gpu.upper()}"] if gpu else []


def embed_kernels(gpu: str | None, build_directory: Path) -> Path:
    """Writes the C file that defines mpsx_embedded_source, and returns its path."""
    directories = _gpu_directories(gpu)
    files = sorted(path for directory in directories for path in directory.glob("kernels/**/*.*"))
    shared = [CSRC / "core/base" / name for name in ("formulas.h", "noise.h")]
    files += sorted([*CSRC.glob("core/base/*_table.h"), *shared])
    lines = ['#include <string.h>\n#include "core/base/system.h"']
    lines.append("const char *mpsx_embedded_source(const char *path) {\n(void)path;")
    for path in files:
        text = "".join(f"\\{byte:03o}" for byte in path.read_bytes())
        lines.append(f'if (!strcmp(path, "{path.relative_to(CSRC).as_posix()}")) return "{text}";')
    lines.append("return NULL;\n}\n")
    return write_if_changed(build_directory / "embedded_sources.c", "\n".join(lines))


def compile_objects(
    files: Sequence[Path], command: Sequence[str], build_directory: Path
) -> list[Path]:
    """Compiles, in parallel, each file that is newer than its object or has new flags."""
    stamp = write_if_changed(build_directory / "command", shlex.join(command))

    def compile_one(source: Path) -> Path:
        target = build_directory / f"{'_'.join(source.parts[-4:])}.o"
        if _is_stale(target, stamp):
            language = OBJC_FLAGS if source.suffix == ".m" else []
            arguments = [*language, "-MMD", "-c", str(source), "-o", str(target)]
            subprocess.run([*command, *arguments], check=True)
        return target

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(compile_one, files))


def build(library: Path, build_directory: Path) -> None:
    """Builds this platform's library, heeding CC, CFLAGS, LDFLAGS and ARCHFLAGS."""
    gpu = native_gpu()
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))
    compiler += _environment_flags("ARCHFLAGS")
    files = [*sources(gpu), embed_kernels(gpu, build_directory)]
    flags = [*C_FLAGS, *backend_flags(gpu), *_environment_flags("CFLAGS")]
    objects = compile_objects(files, [*compiler, *flags], build_directory)

    if IS_MACOS:
        link = ["-dynamiclib", "-install_name", f"@rpath/{LIBRARY_NAME}"]
        link += [word for name in FRAMEWORKS for word in ("-framework", name)]
    else:
        link = ["-shared", f"-Wl,-soname,{LIBRARY_NAME},--no-undefined", "-pthread", "-lm", "-ldl"]
    link += _environment_flags("LDFLAGS")
    library.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run([*compiler, *map(str, objects), *link, "-o", str(library)], check=True)


def _environment_flags(name: str) -> list[str]:
    return shlex.split(os.environ.get(name, ""))


def write_if_changed(path: Path, text: str) -> Path:
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return path


def _is_stale(target: Path, stamp: Path) -> bool:
    rule = target.with_suffix(".d")
    if not (target.exists() and rule.exists()):
        return True
    _, *inputs = shlex.split(rule.read_text().replace("\\\n", " "))
    built = target.stat().st_mtime
    paths = [stamp, *map(Path, inputs)]
    return any(not path.exists() or path.stat().st_mtime > built for path in paths)
