"""Compiles Metal source for the stand-in's MTLLibrary, with two compilers.

Clang's C++ for OpenCL checks the source, since it has Metal's address spaces and nearly its rules
for them. Plain C++ then makes the code that runs.

`shader_compiler.py CLANG [FLAG...] TARGET` makes one of two targets, or fails with the log on
standard error. DIRECTORY/functions lists the functions of the source on standard input, once that
has been checked. DIRECTORY/NAME.so then runs one kernel.
"""

import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

MSL = Path(__file__).resolve().parent / "msl"
LANGUAGE = ["-nostdinc", "-w", "-fno-exceptions", "-fno-rtti"]
LANGUAGE += ["-Xclang", "-cl-single-precision-constant"]
CPP = ["-x", "c++", "-std=c++14", *LANGUAGE]
# With only these, it has no double and no variable at program scope. Structs cannot be copied
# without the generic address space, so pointers into that are refused afterwards.
EXTENSIONS = "-all,+cl_khr_fp16,+__opencl_c_generic_address_space"
EXTENSIONS += ",+__cl_clang_non_portable_kernel_param_types"
OPENCL = ["-x", "clcpp", "-cl-std=clc++2021", "-cl-no-stdinc", "-Xclang", f"-cl-ext={EXTENSIONS}"]
OPENCL += LANGUAGE
CODE = ["-O1", "-gline-tables-only", "-mf16c", "-fno-strict-aliasing", "-fno-math-errno"]
CODE += ["-fPIC", "-shared", "-nostdlib++", "-fuse-ld=lld", "-fvisibility=hidden"]
CODE += ["-fsanitize-coverage=func,trace-loads,trace-stores", "-fno-sanitize-link-runtime"]

FUNCTION_TYPES = {"vertex": 1, "fragment": 2, "kernel": 3}
OPENCL_KEYWORDS = """
#define vertex
#define fragment
#define thread __private
#define device __global
#define constant const __constant
#define threadgroup __local
""" + "".join(
    f"#define {word} {word}_\n"  # OpenCL reserves these, and Metal does not
    for word in (
        "half",
        "global",
        "local",
        "generic",
        "pipe",
        "read_only",
        "write_only",
        "read_write",
    )
)
# ASan ignores other address spaces, so the code that runs has none.
CPP_KEYWORDS = """
#define vertex inline
#define fragment inline
#define kernel inline
#define thread
#define device
#define constant const
#define threadgroup
#define STANDIN_SHARED(name) __attribute__((used, section("standin_shared"))) \
    static const standin_shared name##_shared = {(void *)&name, sizeof name}
"""

ATTRIBUTE = re.compile(r"\[\[\s*(\w+)\s*(?:\((.*?)\))?\s*\]\]", re.S)
FUNCTION = re.compile(
    r"((?:\[\[[^\]]*\]\]\s*)*)\b(kernel|vertex|fragment)\b([^(;{]*(?:\[\[.*?\]\][^(;{]*)?)\b(\w+)\s*\("
)
LINE_MARKER = re.compile(r"^#.*$", re.M)
SCALARS = "char|uchar|short|ushort|int|uint|long|ulong|half|bfloat|float"
VECTOR_CALL = re.compile(rf"\b((?:packed_)?(?:{SCALARS})[234]|(?:metal::)?vec<[^<>]*>)\s*\(")
THREADGROUP_VARIABLES = re.compile(r"\bthreadgroup\b((?:[^;(){}=*&\[]|\[[^\]]*\])*);")
# Instrumenting unrolled code takes several times as long as it saves.
OPTIMIZATION_HINTS = re.compile(r"__attribute__\(\(always_inline\)\)|^#pragma clang loop.*", re.M)
# OpenCL gives a struct's implicit functions one address space, where Metal gives them every one.
IMPLICIT_MEMBER = re.compile(r"implicit copy .*not viable.*space|construct an object in address")
SPACES = {"device", "constant", "threadgroup", "thread"}
NO_ADDRESS_SPACE = "a pointer or reference must have an explicit address space"
GENERIC_POINTER = re.compile(
    r"(?:(?:Var|Field|Function|Typedef)Decl .* (?!used )[a-zA-Z_]\w*|CStyleCastExpr \S+ <[^']*>)"
    r" '[^'(]*__generic"
)
REFUSED_IN_THE_TREE = {
    "Metal 3.1 has no lambdas": r"LambdaExpr .*",
    "Metal has no goto": r"GotoStmt .*",
}
NEEDS_APPLE7 = re.compile(
    r"\b(?:(?:packed_)?bfloat\d?|\w*simdgroup_(?:matrix|\w+8x8)"
    r"|simd_(?:sum|product|min|max|and|or|prefix_\w+))\b"
)


class CompileError(Exception):
    pass


def run(command, text):
    return subprocess.run([*command, "-"], input=text, capture_output=True, encoding="utf-8")


def output_of(command, text):
    result = run(command, text)
    if result.returncode:
        raise CompileError(result.stderr)
    return result.stdout


def split_list(text):
    """The comma-separated items of `text`, up to the first bracket that closes nothing."""
    items, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if depth < 0:
            break
        in_template = items[-1].count("<") > items[-1].count(">")
        if character == "," and depth == 0 and not in_template:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items if item.strip()]


def declared_name(declaration):
    return re.findall(r"\w+", re.sub(r"\[.*\]", "", declaration, flags=re.S))[-1]


def as_cpp(text):
    """Rewrites what C++ has no syntax for, keeping every line where it is."""
    text = re.sub(r"\[\[\s*(kernel|vertex|fragment)\s*\]\]", r"\1", text)
    text = re.sub(r"(\[\[\s*function_constant\b.*?\]\])\s*;", r"\1 = {};", text)
    text = re.sub(r"\[\[\s*threadgroup\b", "[[threadgroup_argument", text)
    text = re.sub(r"\b(kernel\s+)(\[\[.*?\]\])", r"\2 \1", text)
    text = re.sub(r"(?<![\w.])((?:\d+\.\d*|\.\d+)(?:e[-+]?\d+)?)h\b", r"half(\1f)", text)
    return VECTOR_CALL.sub(r"standin::construct<\1>(", text)


def share_threadgroup_variables(text):
    def make_static(match):
        names = map(declared_name, split_list(LINE_MARKER.sub("", match[1])))
        return f"static {match[0]}" + "".join(f" STANDIN_SHARED({name});" for name in names)

    return THREADGROUP_VARIABLES.sub(make_static, text)


def source_lines(text):
    """The numbered lines of preprocessed text that come from the program and not its headers."""
    number, file = 0, ""
    for line in text.splitlines():
        if marker := re.match(r'# (\d+) "(.*)"', line):
            number, file = int(marker[1]), marker[2]
            continue
        if not file.startswith(str(MSL)):
            yield number, line
        number += 1


def spelling_errors(text):
    """What Metal refuses and clang's tree does not show."""
    lines = list(source_lines(text))
    own = re.findall(r"\b(?:struct|class|typename)\s+(\w+)", " ".join(line for _, line in lines))
    types = "|".join([rf"(?:{SCALARS})[234]?", r"u?int\d+_t", "bool", "void", "unsigned", *own])
    pointer = re.compile(rf"((?:\w+\s+)*)\b(?:{types})\b(?:<[^<>]*>)?((?:\s+\w+)*?)\s*[*&]")
    for number, line in lines:
        for match in pointer.finditer(line):
            after = set(match[2].split())
            is_type = after <= SPACES | {"const", "volatile"}
            if is_type and not SPACES & (after | set(match[1].split())):
                yield f":{number}", NO_ADDRESS_SPACE
        if re.search(r"\blong\s+long\b", line):
            yield f":{number}", "'long long' is not supported in Metal"


def generic_pointers(tree):
    """The program's declarations and casts that give a pointer or reference no address space."""
    file, number = "", 0
    for node in tree.splitlines():
        # The dump leaves out a file or a line that is the same as the one before.
        for place in re.finditer(r"([^\s<:]+):(\d+):\d+", node.partition("'")[0]):
            file, number = file if place[1] == "line" else place[1], place[2]
        if not file.startswith(str(MSL)) and GENERIC_POINTER.search(node):
            yield f":{number}", NO_ADDRESS_SPACE


def check_language(clang, text):
    command = [clang[0], *OPENCL, "-fsyntax-only", "-ferror-limit=0", "-Xclang", "-ast-dump"]
    result = run(command, OPENCL_KEYWORDS + text)
    reports = re.split(r"^(?=\S.*: (?:fatal )?error: )", result.stderr, flags=re.M)
    errors = [each for each in reports if "error: " in each and not IMPLICIT_MEMBER.search(each)]
    found = list(dict.fromkeys([*spelling_errors(text), *generic_pointers(result.stdout)]))
    for problem, pattern in REFUSED_IN_THE_TREE.items():
        if node := re.search(pattern, result.stdout, re.M):
            found.append(("", f"{problem}: {node[0].rpartition('> ')[2]}"))
    errors += [f"program_source{where}: error: {problem}\n" for where, problem in found]
    if errors:
        raise CompileError("".join(errors))


def functions_of(text):
    """Each entry point's name, with its type, attributes and parameters."""
    text = LINE_MARKER.sub("", text)
    return {
        match[4]: (match[2], dict(ATTRIBUTE.findall(match[1])), split_list(text[match.end() :]))
        for match in FUNCTION.finditer(text)
    }


def entry_point(name, attributes, parameters):
    """The C++ that describes a kernel to the stand-in and calls it for one thread."""
    annotations = [dict(ATTRIBUTE.findall(parameter)) for parameter in parameters]
    arguments, buffers, unbound, index = [], [], "nullptr", "-1"
    for place, (parameter, annotation) in enumerate(zip(parameters, annotations, strict=True)):
        label = f'"{declared_name(parameter)}"'
        kind = f"standin::ParameterOf<{place}, decltype({name})>::Type"
        bound = f"standin::BufferArgument<{kind}>"
        if "threadgroup_argument" in annotation:
            unbound = label
            arguments.append(f"{bound}::from(nullptr)")
        elif "buffer" in annotation or not annotation:
            index = annotation.get("buffer", f"{index} + 1")
            buffers.append((index, f"standin::describe<{bound}::Pointee>({label}, {index}), "))
            arguments.append(f"{bound}::from(launch->buffers[{index}])")
        else:
            arguments.append(f"standin::position<{kind}>(place.{next(iter(annotation))})")
    # A switch refuses an index that is used twice.
    cases = "".join(f"case {index}: static_assert({index} < 31);" for index, _ in buffers)
    return f"""
#line 1 "the parameters of {name}"
static void standin_check_indices() {{ switch (0) {{ {cases} }} }}
static void standin_run(const standin_launch *launch, unsigned index) {{
    standin::Place place(*launch, index);
    {name}({", ".join(arguments)});
}}
static const standin_parameter standin_parameters[] = {{ {"".join(b for _, b in buffers)} {{}} }};
extern "C" __attribute__((visibility("default"))) const standin_kernel standin_entry = {{
    "{name}", standin_run, standin_parameters, {unbound},
    {attributes.get("max_total_threads_per_threadgroup", 1024)},
    __start_standin_shared, __stop_standin_shared, __ehdr_start, _end}};
"""


def private_name(path):
    """Where to write a file that other processes must see whole or not at all."""
    return path.with_name(f"{path.name}.{os.getpid()}")


def publish(path, text):
    private_name(path).write_text(text, encoding="utf-8")
    private_name(path).replace(path)


def shared_file(directory, text, suffix):
    """Most kernels leave the preprocessor the same for both GPU families, and share the work."""
    return directory / (hashlib.sha256(text.encode()).hexdigest() + suffix)


def make_functions(clang, target):
    source = '#line 1 "program_source"\n' + sys.stdin.read()
    preprocess = [*clang, *CPP, "-E", f"-I{MSL}", "-include", "builtins.h"]
    text = as_cpp(output_of(preprocess, source))
    # This is above the cache, so that builds with and without sanitizers share it too.
    checked = shared_file(target.parents[2], text, ".checked")
    if not checked.exists():
        check_language(clang, text)
    constants = len(re.findall(r"\[\[\s*function_constant\b", text))
    newer = NEEDS_APPLE7.search("\n".join(line for _, line in source_lines(text)))
    listing = "".join(
        f"{name} {FUNCTION_TYPES[kind]} {constants} {newer[0] if newer else '-'}\n"
        for name, (kind, _, _) in functions_of(text).items()
    )
    target.parent.mkdir(parents=True, exist_ok=True)
    checked.touch()
    publish(target.with_name("source"), text)
    publish(target, listing)


def make_kernel(clang, target):
    text = target.with_name("source").read_text(encoding="utf-8")
    text = OPTIMIZATION_HINTS.sub("", text)
    _, attributes, parameters = functions_of(text)[target.stem]
    entry = f'#include "{MSL / "entry.h"}"\n' + entry_point(target.stem, attributes, parameters)
    unit = (
        f'#include "{MSL / "kernel_abi.h"}"\n'
        + CPP_KEYWORDS
        + share_threadgroup_variables(text)
        + entry
    )
    built = shared_file(target.parents[1], unit, ".so")
    if not built.exists():
        output_of([*clang, *CPP, *CODE, "-o", private_name(built), "-lm"], unit)
        private_name(built).replace(built)
    os.link(built, private_name(target))
    private_name(target).replace(target)


def main():
    *clang, target = sys.argv[1:]
    make = make_kernel if target.endswith(".so") else make_functions
    try:
        make(clang, Path(target))
    except CompileError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
