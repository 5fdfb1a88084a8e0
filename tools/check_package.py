"""Builds an sdist and a wheel from it, and runs the demo from a clean install of each."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

from tools.libmpsx import CSRC, LIBRARY_NAME

LARGEST_WHEEL = 5_000_000
MUST_SHIP = [
    LIBRARY_NAME,
    "include/mpsx.h",
    "abi.pxd",
    "capi.pxd",
    "py.typed",
    "__init__.pyi",
    "_arrays/ndarray.pyi",
    "nn/__init__.pyi",
    "nn/_generated_kernels.py",
]


def wheel_problems(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    problems = [f"it lacks mpsx/{name}" for name in MUST_SHIP if f"mpsx/{name}" not in names]
    problems += [f"it has {name}" for name in names if not name.startswith(("mpsx/", "mpsx-"))]
    if wheel.stat().st_size > LARGEST_WHEEL:
        problems.append(f"it is over {LARGEST_WHEEL} bytes")
    return problems


def install_and_run(package: Path, place: Path) -> None:
    print(f"== {package.name}, {package.stat().st_size / 1e6:.2f} MB", flush=True)
    venv.create(place, with_pip=True)
    subprocess.run([place / "bin/pip", "install", "--quiet", package], check=True, cwd=place)
    subprocess.run([place / "bin/mpsx", "demo"], check=True, cwd=place)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        build = [sys.executable, "-m", "build", "--quiet", "--outdir", name, str(CSRC.parent)]
        subprocess.run(build, check=True, cwd=scratch)
        (wheel,), (sdist,) = scratch.glob("*.whl"), scratch.glob("*.tar.gz")
        if problems := wheel_problems(wheel):
            sys.exit(f"{wheel.name}: {'; '.join(problems)}")
        install_and_run(wheel, scratch / "from-wheel")
        install_and_run(sdist, scratch / "from-sdist")


if __name__ == "__main__":
    main()
