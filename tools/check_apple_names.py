"""Checks that the Metal stand-in declares only what Apple's frameworks have.

Its classes, protocols, selectors, enum values, structs and functions are compared with two sets of
bindings that others generated from Apple's SDK. They are read as text, and nothing in them is run.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = ROOT / "build" / "apple-names"
NATIVESCRIPT_VERSION, PYOBJC_VERSION = "0.4.0", "12.2.2"
FRAMEWORKS = ["Runtime", "Foundation", "Metal", "MetalPerformanceShaders"]

ENCODINGS = {"NSUInteger": "Q", "NSInteger": "q"}

Method = tuple[bool, str, int]  # whether it is the class's own, its name, its argument count
Verdicts = Iterator[tuple[str, bool]]


@dataclass
class Interface:
    parents: list[str] = field(default_factory=list)
    methods: set[Method] = field(default_factory=set)


class NativeScript:
    """TypeScript declarations, where a selector's parts are joined in camel case."""

    def __init__(self) -> None:
        archive = PACKAGES / f"nativescript-macos-node-api-{NATIVESCRIPT_VERSION}.tgz"
        if not archive.exists():
            package = f"@nativescript/macos-node-api@{NATIVESCRIPT_VERSION}"
            subprocess.run(["npm", "pack", "--loglevel=error", package], cwd=PACKAGES, check=True)
        wanted = {f"package/types/{name}.d.ts" for name in FRAMEWORKS}
        with tarfile.open(archive) as files:
            opened = (files.extractfile(member) for member in files if member.name in wanted)
            text = "".join(file.read().decode() for file in opened if file)

        self.functions = set(re.findall(r"^declare function (\w+)", text, re.M))
        self.bodies: dict[tuple[str, str], str] = {}
        self.interfaces: dict[tuple[str, str], Interface] = {}
        declaration = r"^declare (class|interface|const) (\w+)([^\n]*) \{$(.*?)^\}"
        for kind, name, heading, body in re.findall(declaration, text, re.M | re.S):
            self.bodies[kind, name] = body
            parents = re.findall(r"\w+", re.sub(r"<.*?>|extends|implements", "", heading))
            self.interfaces[kind, name] = Interface(parents, set(self._methods(body)))

    @staticmethod
    def _methods(body: str) -> Iterator[Method]:
        member = r"^  (static )?(?:readonly )?(\w+)\??(?:<.*?any>)?(\(.*|:.*)$"
        for static, name, rest in re.findall(member, body, re.M):
            # Callbacks' parameters are called p1, p2 and so on.
            arguments = re.findall(r"[(,] ?(?!this:|p\d+:)[\w$]+: ", rest)
            yield bool(static), name, len(arguments)

    def lineage(self, kind: str, name: str) -> Iterator[tuple[str, Interface]]:
        """A class or protocol, and all that it inherits from or adopts."""
        if interface := self.interfaces.get((kind, name)):
            yield name, interface
            for place, parent in enumerate(interface.parents):
                yield from self.lineage(kind if place == 0 else "interface", parent)


def pyobjc_metadata() -> str:
    """The enum values and struct encodings of PyObjC's Metal and MPS."""
    text = ""
    for name in ("Metal", "MetalPerformanceShaders"):
        pattern = f"pyobjc_framework_{name.lower()}-{PYOBJC_VERSION}-*.whl"
        if not any(PACKAGES.glob(pattern)):
            download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
            download += ["--only-binary=:all:", "--platform=macosx_11_0_universal2"]
            download += ["--python-version=3.11", f"pyobjc-framework-{name}=={PYOBJC_VERSION}"]
            subprocess.run(download, cwd=PACKAGES, check=True)
        with zipfile.ZipFile(next(PACKAGES.glob(pattern))) as wheel:
            text += wheel.read(f"{name}/_metadata.py").decode()
    return text


def methods_of(body: str) -> Iterator[tuple[str, str]]:
    """The sign and the selector of each method that an interface's body declares."""
    for statement in filter(str.strip, body.split(";")):
        bare = statement
        while (shorter := re.sub(r"\([^()]*\)", " ", bare)) != bare:
            bare = shorter
        words = re.findall(r"[-+@]|\w+:?", bare)
        if words[0] in "-+":
            yield words[0], "".join(word for word in words if word.endswith(":")) or words[1]
        elif "@property(readonly)" in statement:
            yield "-", words[-1]
        else:
            raise ValueError(f"cannot read this declaration: {statement.strip()}")


def check_interfaces(headers: str, outside: NativeScript) -> Verdicts:
    def protocol_name(name: str) -> str:
        return "NSObjectProtocol" if name == "NSObject" else name

    interface = r"^@(interface|protocol) (\w+)([^;\n]*)$(?:\s*Class isa;\s*\})?(.*?)^@end"
    for kind, name, heading, body in re.findall(interface, headers, re.M | re.S):
        key = ("interface", protocol_name(name)) if kind == "protocol" else ("class", name)
        lineage = dict(outside.lineage(*key))
        yield f"@{kind} {name}", bool(lineage)
        for parent in re.findall(r": (\w+)", heading):
            yield f"{name} derives from {parent}", list(lineage)[1:2] == [parent]
        for protocol in re.findall(r"<(\w+)>", heading):
            yield f"{name} adopts {protocol}", protocol_name(protocol) in lineage
        for sign, selector in methods_of(body):
            first, *rest = selector.split(":")
            joined = first + "".join(part[:1].upper() + part[1:] for part in rest)
            wanted = (sign == "+", joined, len(rest))
            found = any(wanted in ancestor.methods for ancestor in lineage.values())
            yield f"{sign}[{name} {selector}]", found


def check_enums(headers: str, outside: NativeScript, pyobjc: str) -> Verdicts:
    for enum, body in re.findall(r"\benum (\w*).*?\{(.*?)\}", headers, re.S):
        members = re.findall(r"(\w+): (-?\d+),", outside.bodies.get(("const", enum), ""))
        for constant in filter(str.strip, body.split(",")):
            name, _, written = constant.split()
            value = int(written, 0)
            # NativeScript drops the prefix that the names share, and may give a value as signed.
            found = any(name.endswith(end) and int(n) % 2**32 == value for end, n in members)
            yield f"{name} = {written}", found and f"${name}@{value}$" in pyobjc


def check_structs(headers: str, outside: NativeScript, pyobjc: str) -> Verdicts:
    for name, body in re.findall(r"\bstruct (\w*) ?\{(.*?)\}", headers, re.S):
        kind, *fields = re.findall(r"[\w\[\]]+", body)  # the fields of each have one type
        theirs = re.findall(r"^  (\w+):", outside.bodies.get(("class", name), ""), re.M)
        yield f"the fields of {name}", [each.partition("[")[0] for each in fields] == theirs
        if not name.startswith("_NS"):
            code = ENCODINGS[kind]
            lengths = [each.partition("[")[2].rstrip("]") for each in fields]
            encoding = "".join(f"[{length}{code}]" if length else code for length in lengths)
            yield f"the layout of {name}", f'b"{{{name}={encoding}}}"' in pyobjc


def check(headers: str, outside: NativeScript, pyobjc: str) -> Verdicts:
    yield from check_interfaces(headers, outside)
    yield from check_enums(headers, outside, pyobjc)
    yield from check_structs(headers, outside, pyobjc)
    for name in re.findall(r"^FOUNDATION_EXPORT .*?(\w+)\(", headers, re.M):
        yield f"{name}()", name in outside.functions


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    default = ROOT / "tests" / "standin" / "include"
    parser.add_argument("include", nargs="?", type=Path, default=default, help="the headers")
    paths = sorted(parser.parse_args().include.glob("*/*.h"))
    if not paths:
        parser.error("there are no headers there")
    headers = "".join(path.read_text() for path in paths)
    PACKAGES.mkdir(parents=True, exist_ok=True)
    verdicts = dict(check(headers, NativeScript(), pyobjc_metadata()))
    unknown = [claim for claim, confirmed in verdicts.items() if not confirmed]
    for claim in unknown:
        print(f"not in Apple's frameworks: {claim}", file=sys.stderr)
    print(f"{len(verdicts) - len(unknown)} of the stand-in's {len(verdicts)} names are Apple's")
    return 1 if unknown else 0


if __name__ == "__main__":
    sys.exit(main())
