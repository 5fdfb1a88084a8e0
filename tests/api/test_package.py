"""The public surface: what importing does, docstrings, stubs, and objects never initialized."""

import enum
import inspect
import subprocess
import sys
import sysconfig
import typing
from pathlib import Path

import pytest

import mpsx

ROOT = Path(__file__).resolve().parents[2]
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (mpsx, mpsx.nn, mpsx.bnns, mpsx.formats, mpsx.llm)
    for name in dir(module)
    if not inspect.ismodule(getattr(module, name))
}
CLASSES = {
    name: value
    for name, value in PUBLIC.items()
    if isinstance(value, type) and not issubclass(value, Exception | enum.Enum | tuple)
}
# The classes that hold the library's handles, or hand values to it.
OVER_HANDLES = [
    name
    for name, cls in CLASSES.items()
    if cls is not mpsx.DType
    if name.rpartition(".")[0] in ("mpsx", "mpsx.nn")
]


SHADOWING = ["abs", "all", "any", "compile", "max", "min", "pow", "round", "sum"]


def members(cls):
    return [name for name in dir(cls) if not name.startswith("_")]


def printed_by(code):
    """The words that a new interpreter prints."""
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_import_leaves_out_what_is_slow():
    loaded = printed_by("import sys, mpsx; print(*sys.modules)")
    assert "mpsx._native.library" in loaded
    assert not loaded & {"ml_dtypes", "mpsx._kernels", "mpsx.nn", "mpsx.llm", "mpsx.formats"}


def test_dir_lists_what_is_not_yet_loaded():
    listed = printed_by("import mpsx; print(*dir(mpsx))")
    assert listed == {*mpsx.__all__, *SHADOWING, "bnns", "formats", "llm", "nn", "onnx"}
    with pytest.raises(AttributeError, match="no attribute 'Linnear'"):
        _ = mpsx.Linnear


@pytest.mark.parametrize("module", [mpsx.nn, mpsx.bnns, mpsx.formats, mpsx.llm])
def test_dir_of_a_submodule_lists_public_names_alone(module):
    assert dir(module) == module.__all__
    own = [getattr(module, name) for name in dir(module) if name != "Linear"]
    assert all(member.__module__.startswith(module.__name__) for member in own)
    assert mpsx.nn.Linear is mpsx.Linear


def test_a_star_import_leaves_the_builtins_alone():
    assert printed_by("from mpsx import *; print(sum([1, 2]), max(1, 4), exp.__name__)") == {
        "3",
        "4",
        "exp",
    }


def test_threads_load_names_at_once():
    code = """
import mpsx
from concurrent.futures import ThreadPoolExecutor
names = [*mpsx.__all__, "nn", "bnns"]
loaded = list(ThreadPoolExecutor(len(names)).map(lambda name: getattr(mpsx, name), names))
print(all(value is getattr(mpsx, name) for name, value in zip(names, loaded)))
"""
    assert printed_by(code) == {"True"}


def test_pickles_name_no_private_module():
    """The compiled classes cannot be renamed, and none of them pickles by its own name."""
    for name, value in PUBLIC.items():
        if isinstance(value, type) and not name.startswith(("mpsx.llm.", "mpsx.nn.Linear")):
            is_compiled = not inspect.getfile(inspect.getmodule(value)).endswith(".py")
            assert is_compiled or f"{value.__module__}.{value.__name__}" == name


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
def test_import_leaves_the_gil_off():
    code = "import sys, mpsx.nn, mpsx.capi; sys.exit(sys._is_gil_enabled())"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_everything_public_has_a_docstring():
    missing = [name for name, value in PUBLIC.items() if not (value is None or value.__doc__)]
    for name, cls in CLASSES.items():
        for member_name in members(cls):
            member = getattr(cls, member_name)
            is_method_or_property = hasattr(member, "__get__")
            if is_method_or_property and not member.__doc__:
                missing.append(f"{name}.{member_name}")
    assert missing == []


def test_tools_can_read_every_signature():
    methods = [getattr(cls, name) for cls in CLASSES.values() for name in members(cls)]
    for function in filter(inspect.isroutine, [*PUBLIC.values(), *methods]):
        if callable(function):  # which a documented field is not
            inspect.signature(function)
            typing.get_type_hints(function)
    assert list(inspect.signature(mpsx.empty).parameters) == ["shape", "dtype", "device"]


def test_every_class_has_its_own_repr():
    assert [name for name, cls in CLASSES.items() if cls.__repr__ is object.__repr__] == []


def test_stubs_match_the_compiled_modules(tmp_path):
    pytest.importorskip("mypy")
    stubs = Path(mpsx.__file__).parent.glob("*/[a-z]*.pyi")
    modules = [f"mpsx.{stub.parent.name}.{stub.stem}" for stub in stubs]
    # Checking the rest of the package is mypy's own job.
    config = tmp_path / "mypy.ini"
    skipped = "mpsx.bnns.*,mpsx.formats.*,mpsx.llm.*,mpsx.onnx.*"
    config.write_text(f"[mypy]\nfollow_imports = silent\n[mypy-{skipped}]\nfollow_imports = skip")
    # What Cython adds to a module, and a table that the modules import.
    allowed = tmp_path / "allowed"
    allowed.write_text(r"mpsx\.[\w.]+\.(__pyx_capi__|__test__|BY_CODE)")
    options = ["--mypy-config-file", config, "--allowlist", allowed]
    command = [sys.executable, "-m", "mypy.stubtest", *options, *modules]
    run = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert modules
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize(
    ("name", "builtin"),
    [
        ("InvalidValueError", ValueError),
        ("InvalidTypeError", TypeError),
        ("OutOfRangeError", IndexError),
        ("SharingError", BufferError),
        ("OutOfMemoryError", MemoryError),
        ("MisuseError", RuntimeError),
        ("DeviceError", RuntimeError),
        ("DeviceLostError", mpsx.DeviceError),
        ("UnavailableError", RuntimeError),
        ("CompileError", RuntimeError),
    ],
)
def test_errors_are_also_builtins(name, builtin):
    assert issubclass(getattr(mpsx, name), mpsx.Error)
    assert issubclass(getattr(mpsx, name), builtin)


@pytest.mark.parametrize("name", sorted(OVER_HANDLES))
def test_an_object_never_initialized_works_or_raises(name):
    cls = CLASSES[name]
    subclass = type("Subclass", (cls,), {"__init__": lambda self: None})
    for blank in (cls.__new__(cls), subclass()):
        for member_name in members(cls):
            try:
                member = getattr(blank, member_name)
                if callable(member) and can_take_no_arguments(member):
                    member()
            except mpsx.Error:
                pass


def can_take_no_arguments(function):
    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    return True


@pytest.mark.parametrize(
    "name", ["NDArray", "Device", "CommandQueue", "CommandBuffer", "Program", "GradientState"]
)
def test_handles_say_where_they_come_from(name):
    with pytest.raises(mpsx.InvalidTypeError, match="get a"):
        getattr(mpsx, name)()
