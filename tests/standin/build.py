"""Builds the stand-in and a libmpsx over it, under build/, and says how to run with them."""

import fcntl
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tools import libmpsx

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
SUPPORTED = (sys.platform, platform.machine()) == ("linux", "x86_64")
CLANG = shutil.which("clang-19")
PACKAGES = "clang-19 lld-19 llvm-19 libclang-rt-19-dev libblocksruntime-dev libobjc-12-dev"

OBJC = ["-fblocks", "-fobjc-exceptions", f"-I{HERE / 'include'}"]
# libobjc runs the stand-in's classes. Clang refuses ARC for it, but not for ObjFW's runtime, whose
# messages are the same.
STANDIN_FLAGS = [*OBJC, "-fobjc-runtime=gcc", "-fno-objc-arc", "-std=gnu++20", "-fno-exceptions"]
STANDIN_FLAGS += ["-fPIC", "-mf16c", "-Wall", "-Werror", "-Wno-objc-missing-super-calls"]
CLIENT_FLAGS = [*OBJC, "-fobjc-runtime=objfw", "-fexceptions", "-Wno-unused-command-line-argument"]
CLIENT_LINK = ["-Wl,--wrap=__objc_exec_class,--wrap=objc_msg_lookup", "-lobjc", "-lBlocksRuntime"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-shared-libasan"]
SHADER_SANITIZERS = [
    "-fsanitize=address,alignment,bounds,signed-integer-overflow",
    "-fno-sanitize-recover=all",
]
ASAN_OPTIONS = [
    "allocator_may_return_null=1",
    "detect_stack_use_after_return=0",  # fibers would need a fake stack each
    "leak_check_at_exit=0",  # the stand-in asks for one in processes that open a device
    "malloc_context_size=2",  # so a suppression matches only the code that called malloc
]


def why_unavailable():
    if not SUPPORTED:
        return "the Metal stand-in runs on x86-64 Linux only"
    if not CLANG:
        return f"the Metal stand-in needs clang-19: apt-get install {PACKAGES}"
    return None


class Build:
    def __init__(self, sanitize=False):
        self.sanitize = sanitize
        self.directory = ROOT / "build" / ("standin-sanitized" if sanitize else "standin")
        self.compiler = [CLANG, "-O1", "-gline-tables-only", *(SANITIZERS if sanitize else [])]

    def standin(self):
        """Builds the frameworks as one unit, which spares parsing the C++ library for each file."""
        unit = self.directory / "frameworks" / "all.mm"
        includes = "".join(f'#include "{path}"\n' for path in sorted(HERE.glob("src/*.mm")))
        with self._locked():
            libmpsx.write_if_changed(unit, includes)
            objects = libmpsx.compile_objects([unit], self.compiler + STANDIN_FLAGS, unit.parent)
            return self._link("libstandin.so", objects, ["-lstdc++", "-lobjc", "-lBlocksRuntime"])

    def library(self):
        standin = self.standin()
        files = [*libmpsx.sources("metal"), libmpsx.embed_kernels("metal", self.directory)]
        # The CPU back end is not on trial here, and its kernels take minutes to instrument.
        cpu = [path for path in files if path.is_relative_to(libmpsx.CSRC / "cpu")]
        objects = Build(sanitize=False)._compile(cpu)
        objects += self._compile([path for path in files if path not in cpu])
        link = [*CLIENT_LINK, f"-Wl,-rpath,{self.directory}"]
        with self._locked():
            return self._link(libmpsx.LIBRARY_NAME, [*objects, standin], link)

    def shader_settings(self):
        """The variables that tell the stand-in how to compile shaders and where to keep them."""
        compiler = HERE / "shader_compiler.py"
        clang = [CLANG, *(SHADER_SANITIZERS if self.sanitize else [])]
        command = shlex.join([sys.executable, "-ISX", "utf8", str(compiler), *clang])
        script = self.directory / "compile-shader"
        with self._locked():
            libmpsx.write_if_changed(script, f'#!/bin/sh\nexec {command} "$@"\n').chmod(0o755)

        digest = hashlib.sha256(shlex.join([CLANG, *SHADER_SANITIZERS]).encode())
        for path in [compiler, *sorted(HERE.glob("msl/*"))]:
            digest.update(path.read_bytes())
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mpsx-standin"
        return {
            "MPSX_STANDIN_SHADER_COMPILER": str(script),
            "MPSX_STANDIN_SHADER_CACHE": str(cache / digest.hexdigest()[:16] / self.directory.name),
        }

    def environment(self):
        """This process's environment, changed so that mpsx has a Metal device."""
        environment = {**os.environ, **self.shader_settings(), "LD_PRELOAD": str(self.library())}
        if self.sanitize:
            ask = [CLANG, "-print-file-name=libclang_rt.asan-x86_64.so"]
            runtime = subprocess.check_output(ask, text=True).strip()
            environment["LD_PRELOAD"] = f"{runtime}:{environment['LD_PRELOAD']}"
            environment["PYTHONMALLOC"] = "malloc"  # LSan cannot see into Python's own arenas
            for name, options in {
                "ASAN_OPTIONS": ASAN_OPTIONS,
                "LSAN_OPTIONS": [f"suppressions='{HERE / 'lsan.supp'}'", "print_suppressions=0"],
                "UBSAN_OPTIONS": ["print_stacktrace=1"],
            }.items():
                environment[name] = ":".join([*options, os.environ.get(name, "")])
        return environment

    def _compile(self, files):
        flags = [flag for flag in libmpsx.C_FLAGS if not flag.startswith("-O")]
        command = [*self.compiler, *flags, *libmpsx.backend_flags("metal"), *CLIENT_FLAGS]
        with self._locked():
            return libmpsx.compile_objects(files, command, self.directory / "libmpsx")

    def _link(self, name, inputs, flags):
        library = self.directory / name
        built = library.stat().st_mtime if library.exists() else 0
        if any(path.stat().st_mtime > built for path in inputs):
            # lld replaces the file, so processes that have the old one loaded are unharmed.
            shared = ["-fuse-ld=lld", "-shared", f"-Wl,-soname,{name},--no-undefined", "-lm"]
            subprocess.run([*self.compiler, *inputs, *shared, *flags, "-o", library], check=True)
        return library

    @contextmanager
    def _locked(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        with open(self.directory / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
